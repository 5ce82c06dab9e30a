//! Whether a matrix agrees with what GitHub says of the workflow run.
//!
//! A job can fail and leave no report, or only the good one of an earlier attempt. And a row with no vote
//! fails its job too, which must not pass for the failure of another job.

use std::collections::HashMap;

use crate::matrix::Matrix;
use crate::problem::{Problem, ProblemKind};
use crate::verdict::Status;

/// How all test jobs together ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Conclusion<'a> {
    Success,
    Failure,
    /// Such as `cancelled` or `skipped`, which no test brings about.
    Other(&'a str),
}

impl<'a> From<&'a str> for Conclusion<'a> {
    fn from(word: &'a str) -> Self {
        match word {
            "success" => Self::Success,
            "failure" => Self::Failure,
            other => Self::Other(other),
        }
    }
}

pub enum JobsOfRows {
    NotAsked,
    /// GitHub was asked, and this is why it did not say.
    Unknown(String),
    /// By each word in the name of a job: whether any such job failed.
    Failed(HashMap<String, bool>),
}

pub fn check_jobs(matrix: &mut Matrix, conclusion: Conclusion, jobs: &JobsOfRows) {
    let word = match conclusion {
        Conclusion::Success => return,
        Conclusion::Failure => "failure",
        Conclusion::Other(word) => word,
    };
    let standings = matrix.standings();
    if matrix.status_given(&standings) != Status::Passed {
        return;
    }
    let has_failed = |row: &str| match jobs {
        JobsOfRows::Failed(jobs) => jobs.get(row).copied(),
        JobsOfRows::NotAsked | JobsOfRows::Unknown(_) => None,
    };
    let mut is_explained = false;
    for (row, standing) in matrix.rows.iter_mut().zip(standings) {
        if row.votes() && has_failed(&row.id) == Some(true) {
            let message = "its job did not succeed, and no report says why";
            row.add_problems([Problem::new(ProblemKind::Infrastructure, message)]);
            is_explained = true;
        }
        is_explained |= conclusion == Conclusion::Failure
            && standing.status != Status::Passed
            && has_failed(&row.id) != Some(false);
    }
    let why = match jobs {
        JobsOfRows::Unknown(cause) => format!("which of them failed is not known: {cause}"),
        _ if is_explained => return,
        _ => "no report says why".to_owned(),
    };
    let message = format!("the test jobs ended as `{word}`, and {why}");
    matrix.problems.push(Problem::new(ProblemKind::Infrastructure, message));
}

/// A persistent runner may still have the matrix of an earlier run, when this run's `merge` has failed.
pub fn check_run(matrix: &mut Matrix, own_runs: &[u64]) {
    let is_sweep = matrix.origin.event.as_deref() == Some("sweep");
    let run = matrix.origin.run_id.filter(|_| !is_sweep && !own_runs.is_empty());
    if let Some(run) = run.filter(|run| !own_runs.contains(run)) {
        let message =
            format!("the matrix is of workflow run {run}; merge this run's reports first");
        matrix.problems.push(Problem::new(ProblemKind::Missing, message));
    }
}
