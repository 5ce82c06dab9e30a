//! What a job says when it ends.

use std::path::Path;

use gpumatrix_host::console::say;
use gpumatrix_matrix::matrix::{Entry, Matrix};
use gpumatrix_matrix::text::with_commas;
use gpumatrix_matrix::verdict::{Counts, Verdict};

const MOST_LISTED: usize = 20;

/// `lists_failures` is for runs in which no one process has shown all failures.
pub fn print(matrix: &Matrix, report: &Path, lists_failures: bool) {
    // What the harness's own summary does not show for what it is.
    let notable = matrix.entries_with(|result| match result.verdict() {
        Verdict::Failed => lists_failures,
        Verdict::NotRun => !result.attempts.is_empty(),
        verdict => verdict >= Verdict::Flaky,
    });
    for Entry { test, result, .. } in notable.iter().take(MOST_LISTED) {
        let place =
            matrix.rule(result).map(|rule| format!(" ({})", rule.source)).unwrap_or_default();
        say(format_args!(
            "{} {test}{}{place}",
            result.verdict().words(),
            Some(matrix.reason(result))
                .filter(|reason| !reason.is_empty())
                .map(|reason| format!(": {reason}"))
                .unwrap_or_default()
        ));
    }
    if notable.len() > MOST_LISTED {
        say(format_args!("and {} more", with_commas(notable.len() - MOST_LISTED)));
    }
    for (_, problem) in matrix.all_problems() {
        say(&problem.message);
    }
    let standings = matrix.standings();
    let counts: Counts = standings.iter().map(|standing| standing.counts).sum();
    let status = matrix.status_given(&standings);
    say(format_args!(
        "{counts}; {} (exit {}); report: {}",
        status.words(),
        status.exit_code(),
        report.display()
    ));
}
