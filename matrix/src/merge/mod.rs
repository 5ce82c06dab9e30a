//! Reports and JUnit files in, one matrix out.
//!
//! 1. [`job`] reads each of the [`inputs`] into numbered tests and observations.
//! 2. [`roster`] drops replaced attempts, and decides which row each job stands for.
//! 3. [`spellings`] joins the spellings of each test, and [`grid`] judges every attempt.
//! 4. [`completeness`] says what is missing.
//!
//! The result does not depend on the order of the inputs.

mod completeness;
mod grid;
mod inputs;
mod job;
mod roster;
mod spellings;

use std::io::{self, Read};
use std::path::Path;

pub use inputs::{Input, Inputs};

use crate::matrix::{MAX_CELLS, Matrix};
use crate::plan::Plan;
use crate::redact::Redactor;
use crate::rule::{Rule, RuleSet};
use crate::text::with_commas;

pub struct MergeOptions<'a> {
    /// Without one, nothing can be known to be missing.
    pub plan: Option<&'a Plan>,
    /// Without any, each report is judged by the rules that it ran under.
    pub rules: Option<&'a [Rule]>,
    /// The suite of bare JUnit files.
    pub default_suite: &'a str,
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

/// Merges the `inputs`, each of which `open` gives a reader for. One that cannot be read becomes a problem of the matrix.
pub fn merge<R: Read>(
    inputs: Inputs,
    open: impl Fn(&Path) -> io::Result<R> + Sync,
    options: &MergeOptions,
) -> Result<Matrix, MergeError> {
    let Inputs { files, mut problems } = inputs;
    let ((read, names), given_rules) = rayon::join(
        || job::read_all(files, &open, options),
        || options.rules.map(|rules| RuleSet::new(rules.to_vec())),
    );
    let mut jobs = Vec::new();
    for job in read {
        match job {
            Ok(job) => jobs.extend(job),
            Err(problem) => problems.push(problem),
        }
    }
    if options.is_one_job {
        // A challenge, too, has something to say of itself.
        for job in &mut jobs {
            job.header.is_challenge = false;
        }
    }
    let origin = roster::common_origin(&jobs)?;
    let mut roster = roster::assign(jobs, options.plan);
    let rules = given_rules.unwrap_or_else(|| RuleSet::new(roster::recorded_rules(&roster)));
    let tests = spellings::join(names.into_ids(), options.redactor);
    if roster.len() * tests.ids.len() > MAX_CELLS {
        return Err(MergeError::TooLarge { rows: roster.len(), tests: tests.ids.len() });
    }
    let (suites, results) = grid::judge_all(&mut roster, &tests, &rules, options.rules.is_none());
    let mut matrix = Matrix {
        origin,
        planned: options.plan.is_some(),
        is_partial: options.plan.is_some_and(|plan| plan.is_partial),
        tier: options.plan.and_then(|plan| plan.tier.clone()),
        rows: roster.iter().map(roster::Member::row).collect(),
        suites,
        results,
        rules: rules.rules().to_vec(),
        problems,
        changes: None,
    };
    completeness::check(&mut matrix, &roster, options);
    Ok(matrix)
}
