//! Holds a matrix to what GitHub says of the run: its commit, and how its test jobs ended.

use std::collections::HashMap;

use gpumatrix_host::environment;
use gpumatrix_matrix::completeness::{self, Conclusion, JobStatuses, JobsOfRows};
use gpumatrix_matrix::matrix::Matrix;
use gpumatrix_matrix::verdict::Status;

use crate::github::GitHub;
use crate::github::event::Event;

/// Whether the matrix is of the commit that would get the check.
pub(super) fn check_commit(matrix: &Matrix, event: &Event) -> Result<(), String> {
    let (Some(expected), Some(found)) = (event.commit(), &matrix.origin.commit) else {
        return Ok(());
    };
    let is_of_test_merge =
        !event.is_second_stage() && environment::variable("GITHUB_SHA").as_ref() == Some(found);
    if matrix.origin.is_of(&expected) || is_of_test_merge {
        return Ok(());
    }
    let found = gpumatrix_matrix::text::one_line(found, 64);
    Err(format!("the matrix is of commit {found}, but this run is about {expected}"))
}

/// Holds the matrix to the `conclusion` of the test jobs. `run` is where to ask about them.
pub(super) async fn check_jobs(
    matrix: &mut Matrix,
    conclusion: Conclusion<'_>,
    statuses: &JobStatuses,
    run: Option<(&GitHub, u64)>,
) {
    // Only the jobs themselves tell whether it was just a row with no vote that failed.
    let is_in_doubt =
        matches!(conclusion, Conclusion::Failure(_)) && matrix.status() == Status::Passed;
    let jobs = match run {
        Some((github, run)) if is_in_doubt => jobs_of_rows(github, run).await,
        _ => JobsOfRows::NotAsked,
    };
    completeness::check_jobs(matrix, conclusion, &jobs, statuses);
}

async fn jobs_of_rows(github: &GitHub, run: u64) -> JobsOfRows {
    let jobs = match github.jobs(run).await {
        Ok(jobs) => jobs,
        Err(error) => return JobsOfRows::Unknown(error.to_string()),
    };
    let mut by_word = HashMap::new();
    for job in &jobs {
        for word in job.words() {
            *by_word.entry(word.to_owned()).or_default() |= job.has_failed();
        }
    }
    JobsOfRows::Failed { count: jobs.iter().filter(|job| job.has_failed()).count(), by_word }
}
