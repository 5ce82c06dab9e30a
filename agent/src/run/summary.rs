//! What a job says when it ends.

use std::path::Path;

use gpumatrix_matrix::matrix::{Entry, Matrix};
use gpumatrix_matrix::text::{counted, with_commas};
use gpumatrix_matrix::verdict::{Counts, Verdict};

use crate::console::{say, say_plain};

const MOST_LISTED: usize = 20;

/// `with_traces` is for runs in which no harness has shown its failures.
pub fn print(matrix: &Matrix, report: &Path, with_traces: bool) {
    let failures = matrix.entries_with(|result| result.verdict().is_failure());
    if with_traces {
        for cause in
            gpumatrix_matrix::cause::group(failures.iter().copied()).iter().take(MOST_LISTED)
        {
            let Entry { test, result, .. } = cause.entries[0];
            let others = cause.entries.len() - 1;
            say_plain(format_args!(
                "\n=== {test}{}",
                if others > 0 {
                    format!(" and {} like it", counted(others, "test"))
                } else {
                    String::new()
                }
            ));
            if let Some(failure) = result.failure() {
                say_plain(if failure.trace.is_empty() { &failure.message } else { &failure.trace });
            }
            result
                .attempts
                .iter()
                .take(1)
                .filter(|attempt| !attempt.output.is_empty())
                .for_each(|attempt| say_plain(&attempt.output));
        }
    }
    // What the harness's own summary does not show for what it is.
    let notable = matrix.entries_with(|result| match result.verdict() {
        Verdict::Failed => with_traces,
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
    matrix.all_problems().for_each(|(_, problem)| say(&problem.message));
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
