//! Whether a matrix agrees with what GitHub says of the workflow run.
//!
//! A job can fail and leave no report, or only the good one of an earlier attempt. And a row with no vote
//! fails its job too, which must not pass for the failure of another job.

use std::collections::HashMap;

use super::JobStatuses;
use crate::matrix::Matrix;
use crate::plan::MOST_JOBS;
use crate::problem::{Problem, ProblemKind};
use crate::verdict::Status;

const UNEXPLAINED: &str = "no report says why";

/// How all test jobs together ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Conclusion<'a> {
    Success,
    /// With the number of results that say so. Each stands for at least one failed job.
    Failure(usize),
    /// Such as `cancelled` or `skipped`, which no test brings about.
    Other(&'a str),
}

impl<'a> Conclusion<'a> {
    /// Takes one result, or several as `join` or `toJSON` lists them.
    ///
    /// GitHub refuses an empty matrix, so a workflow must skip one job for each of its `empty_matrices`.
    pub fn of(text: &'a str, empty_matrices: usize) -> Self {
        let words = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        if let Some(other) = words.iter().find(|it| !["success", "failure", "skipped"].contains(it))
        {
            return Self::Other(other);
        }
        let failures = words.iter().filter(|&&word| word == "failure").count();
        let skips = words.iter().filter(|&&word| word == "skipped").count();
        match (failures, skips > empty_matrices) {
            _ if words.is_empty() => Self::Other(text),
            (0, false) => Self::Success,
            (0, true) => Self::Other("skipped"),
            (_, false) => Self::Failure(failures),
            // A failure that keeps other jobs from running is not excused by having no vote.
            (_, true) => Self::Other("failure"),
        }
    }
}

pub enum JobsOfRows {
    NotAsked,
    /// GitHub was asked, and this is why it did not say.
    Unknown(String),
    Failed {
        /// Of all the run's jobs.
        count: usize,
        /// By each word in the name of a job: whether any such job failed.
        by_word: HashMap<String, bool>,
    },
}

/// Call [`super::check_job_statuses`] first, where there are `statuses`.
pub fn check_jobs(
    matrix: &mut Matrix,
    conclusion: Conclusion,
    jobs: &JobsOfRows,
    statuses: &JobStatuses,
) {
    matrix.was_cancelled |= conclusion == Conclusion::Other("cancelled");
    let standings = matrix.standings();
    let is_green = matrix.status_given(&standings) == Status::Passed;
    let (word, why) = match conclusion {
        Conclusion::Success => return,
        Conclusion::Other("skipped") if matrix.asks_for_no_rows || has_emptied_job(matrix) => {
            return;
        }
        // Whatever else is wrong, the stored matrix must show that it is not of a whole run.
        Conclusion::Other("cancelled") if !is_green => {
            ("cancelled", "so results may be missing".into())
        }
        _ if !is_green => return,
        Conclusion::Other(word) => (word, format!("and {UNEXPLAINED}")),
        Conclusion::Failure(_) if let JobsOfRows::Unknown(cause) = jobs => {
            ("failure", format!("and which of them failed is not known: {cause}"))
        }
        Conclusion::Failure(at_least) => {
            if blame_named_rows(matrix, jobs) || is_explained(matrix, at_least, jobs, statuses) {
                return;
            }
            ("failure", format!("and {UNEXPLAINED}"))
        }
    };
    let message = format!("the test jobs ended as `{word}`, {why}");
    matrix.problems.push(Problem::new(ProblemKind::Infrastructure, message));
}

/// A workflow has a test job for every 256 rows, and a budget may leave the last with none.
fn has_emptied_job(matrix: &Matrix) -> bool {
    let idle = matrix.allotment.as_ref().map_or(0, |allotment| allotment.idle_rows.len());
    let started = matrix.reported_rows().count();
    started.div_ceil(MOST_JOBS) < (started + idle).div_ceil(MOST_JOBS)
}

impl JobsOfRows {
    /// `None` unless a job has the row's id in its name.
    fn has_failed(&self, row: &str) -> Option<bool> {
        match self {
            Self::Failed { by_word, .. } => by_word.get(row).copied(),
            Self::NotAsked | Self::Unknown(_) => None,
        }
    }
}

/// Gives a problem to each row that votes and that a failed job is named after. Says whether there was one.
fn blame_named_rows(matrix: &mut Matrix, jobs: &JobsOfRows) -> bool {
    let mut is_found = false;
    for row in &mut matrix.rows {
        if row.votes() && jobs.has_failed(&row.id) == Some(true) {
            let message = format!("its job did not succeed, and {UNEXPLAINED}");
            row.add_problems([Problem::new(ProblemKind::Infrastructure, message)]);
            is_found = true;
        }
    }
    is_found
}

/// Whether all the jobs that failed can be those of rows with no vote. All other rows have passed.
fn is_explained(
    matrix: &Matrix,
    at_least: usize,
    jobs: &JobsOfRows,
    statuses: &JobStatuses,
) -> bool {
    let rows = matrix.rows.iter().zip(matrix.standings());
    let failing: Vec<_> =
        rows.filter(|(_, it)| it.status != Status::Passed).map(|(row, _)| &row.id).collect();
    if statuses.is_empty() {
        return failing.iter().filter(|row| jobs.has_failed(row) != Some(false)).count()
            >= at_least;
    }
    // The jobs speak for themselves, so they can be counted. One that was lost is known only by its name.
    let mut told = statuses.unsuccessful();
    told.retain(|ended| failing.iter().any(|row| ended.rows.contains(*row)));
    let lost = failing.iter().filter(|row| {
        jobs.has_failed(row) == Some(true) && !told.iter().any(|it| it.rows.contains(**row))
    });
    let failed = match jobs {
        JobsOfRows::Failed { count, .. } => at_least.max(*count),
        JobsOfRows::NotAsked | JobsOfRows::Unknown(_) => at_least,
    };
    told.len() + lost.count() >= failed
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
