//! Reports and JUnit files in, one matrix out.
//!
//! 1. [`file`] reads each of the [`inputs`] into numbered tests and observations.
//! 2. [`runs`] sets aside the reports of other workflow runs, and second copies.
//! 3. [`roster`] decides which row each file stands for, and [`attempts`] which files a re-run has replaced.
//! 4. [`spellings`] joins the spellings of each test, [`judging`] gives every attempt its verdict, and
//!    [`grid`] lays the rows side by side.
//! 5. [`problems`] says what is wrong with the files that came, and [`crate::completeness`] what did not come.
//!
//! The result does not depend on the order of the inputs.

mod attempts;
mod file;
mod grid;
mod inputs;
mod judging;
mod problems;
mod roster;
mod runs;
mod sessions;
mod spellings;

use std::io::{self, Read};
use std::path::Path;

pub use inputs::{Input, Inputs};
pub use runs::Runs;

use crate::completeness;
use crate::config::Config;
use crate::matrix::{MAX_CELLS, Matrix, NoteKind};
use crate::plan::Plan;
use crate::redact::Redactor;
use crate::rule::RuleSet;
use crate::text::with_commas;
use crate::verdict::Status;

#[derive(Clone, Copy)]
pub struct MergeOptions<'a> {
    /// Without one, nothing can be known to be missing.
    pub plan: Option<&'a Plan>,
    /// Where it has no file, each report is judged by the rules that it ran under.
    pub config: &'a Config,
    pub runs: Runs<'a>,
    pub redactor: &'a Redactor,
    /// Whether a job is judging its own report, so that the other shards are not its concern.
    pub is_one_job: bool,
}

/// Why the inputs do not make one matrix.
#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum MergeError {
    #[error("the reports are of different commits: {}", .0.join("; "))]
    #[diagnostic(help("merge the reports of one commit, and remove older ones from the folder"))]
    DifferentCommits(Vec<String>),
    #[error("{} rows and {} tests make more than {} cells", with_commas(*rows), with_commas(*tests), with_commas(MAX_CELLS))]
    #[diagnostic(help(
        "each JUnit file directly under PATH is a row; put those of one machine in a folder of their own"
    ))]
    TooLarge { rows: usize, tests: usize },
}

/// Merges the `inputs`, for each of which `open` gives a reader. One that cannot be read becomes a problem of the matrix.
pub fn merge<R: Read>(
    inputs: Inputs,
    open: impl Fn(&Path) -> io::Result<R> + Sync,
    options: &MergeOptions,
) -> Result<Matrix, MergeError> {
    let Inputs { files, mut problems, absent, lost_rows } = inputs;
    let asks_for_no_rows = options.plan.is_some_and(|plan| plan.asks_for_no_rows);
    if !asks_for_no_rows {
        problems.extend(absent);
    }
    let config = options.config;
    let ((readings, names), given_rules) = rayon::join(
        || file::read_all(files, &open, options),
        || config.path.is_some().then(|| RuleSet::new(config.rules.clone())),
    );
    let mut files = Vec::new();
    for reading in readings {
        match reading {
            Ok(file) => files.extend(file),
            Err(problem) => problems.push(problem),
        }
    }
    if options.is_one_job {
        // A challenge, too, has something to say of itself.
        for file in &mut files {
            file.header.is_challenge = false;
        }
    }

    let (files, mut notes) = runs::select(files, options.runs);
    let origin = runs::common_origin(&files)?;
    let mut roster = roster::assign(files, options);
    for row in &mut roster {
        notes.extend(attempts::drop_replaced(row, &names));
    }
    let uses_own_rules = given_rules.is_none();
    let rules = given_rules.unwrap_or_else(|| RuleSet::new(roster::recorded_rules(&roster)));
    let tests = spellings::join(names, &rules, options.redactor);
    if roster.len() * tests.len() > MAX_CELLS {
        return Err(MergeError::TooLarge { rows: roster.len(), tests: tests.len() });
    }

    let rows: Vec<_> = roster.iter().map(roster::RowFiles::row).collect();
    let judge = judging::Judge { tests: &tests, rules: &rules, uses_own_rules, config };
    let earlier_failures = roster.iter().flat_map(|row| judge.earlier_failures(row)).collect();
    let (suites, results) = grid::lay_out(&mut roster, &rows, &judge);
    let mut matrix = Matrix {
        origin,
        planned: false,
        is_partial: options.plan.is_some_and(|plan| plan.is_partial),
        asks_for_no_rows,
        was_cancelled: false,
        left_out: options
            .plan
            .filter(|it| it.is_partial)
            .map_or_else(Vec::new, |it| it.left_out.clone()),
        tier: options.plan.and_then(|plan| plan.tier.clone()),
        rows,
        suites,
        results,
        rules: rules.rules().to_vec(),
        problems,
        notes,
        earlier_failures,
        lacks_baseline: false,
        changes: None,
        allotment: None,
        fault_log: None,
    };
    problems::add(&mut matrix, &roster, lost_rows, options);
    let is_shard = roster.iter().flat_map(|row| &row.files).any(|file| file.header.shard.is_some());
    if !options.is_one_job {
        completeness::check(&mut matrix, options.plan);
    } else if !is_shard {
        completeness::check_one_job(&mut matrix);
    }
    if matrix.notes.iter().any(|note| note.kind == NoteKind::NotReplaced)
        && matrix.status() == Status::Passed
    {
        // All that outlived its re-run was an expected failure.
        matrix.notes.retain(|note| note.kind != NoteKind::NotReplaced);
    }
    problems::mask(&mut matrix, options.redactor);
    Ok(matrix)
}
