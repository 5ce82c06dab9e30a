//! What each test job says of its own end, beside its reports.
//!
//! Good reports do not show that a job did all that it should: a later `pip install`, or a test step that
//! does not use gpumatrix, may have failed. So the action's post step records the job's status.
//!
//! A job that did not succeed counts until a later attempt has run it again. It is known by its key in the
//! workflow and its row. A reusable workflow that is called twice makes *twins*, which have both in common.
//! Only their names tell them apart; without those, all twins must have run again.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use crate::matrix::Matrix;
use crate::problem::{Problem, ProblemKind};
use crate::text::one_line;
use crate::verdict::Status;

#[derive(Debug, Serialize, Deserialize)]
pub struct JobStatus {
    /// Its key in the workflow.
    pub job: String,
    /// `job.check_run_id`, which is another in each attempt. An older runner does not tell it.
    pub id: Option<u64>,
    pub attempt: u32,
    /// Its row as the action was given it: an id, `toJSON(matrix)` or nothing.
    pub given_row: String,
    /// `RUNNER_OS`, which tells apart rows that differ only in their platform.
    pub runner_os: Option<String>,
    /// The ids of the rows that it stands for: those of its reports, or else the given one.
    pub rows: BTreeSet<String>,
    pub has_reports: bool,
    /// `job.status`: `success`, `failure` or `cancelled`.
    pub status: String,
}

impl JobStatus {
    pub fn is_success(&self) -> bool {
        self.status == "success"
    }
}

/// Those of all attempts of a workflow run.
#[derive(Default)]
pub struct JobStatuses {
    pub all: Vec<JobStatus>,
    /// By [`JobStatus::id`]. They matter only if [`JobStatuses::needs_names`].
    pub names: HashMap<u64, String>,
}

impl JobStatuses {
    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Whether a job that did not succeed may have run again, and only the jobs' names can tell.
    pub fn needs_names(&self) -> bool {
        // Counting is not enough: a twin that lost its runner has left no status.
        self.all.iter().filter(|it| !it.is_success()).any(|ended| {
            self.like(ended).iter().any(|other| other.attempt > ended.attempt && other.id.is_some())
        })
    }

    /// The jobs that did not succeed, and have not run again since.
    pub(super) fn unsuccessful(&self) -> Vec<&JobStatus> {
        self.all.iter().filter(|it| !it.is_success() && !self.was_run_again(it)).collect()
    }

    fn was_run_again(&self, ended: &JobStatus) -> bool {
        let mut by_attempt = BTreeMap::<u32, usize>::new();
        for other in self.like(ended) {
            *by_attempt.entry(other.attempt).or_default() += 1;
        }
        let twins = by_attempt.range(..=ended.attempt).map(|(_, &count)| count).max().unwrap_or(1);
        by_attempt.iter().any(|(&attempt, &count)| attempt > ended.attempt && count >= twins)
    }

    /// All that may be the same job as `ended`, itself included.
    fn like(&self, ended: &JobStatus) -> Vec<&JobStatus> {
        let mut alike: Vec<_> = self.all.iter().collect();
        alike.retain(|it| it.job == ended.job && it.given_row == ended.given_row);
        alike.retain(|it| it.runner_os == ended.runner_os);
        // A job that ran no tests is not the re-run of one that did.
        alike.retain(|it| it.has_reports || !ended.has_reports);
        let name = |it: &JobStatus| self.names.get(&it.id?);
        if alike.iter().all(|it| name(it).is_some()) {
            alike.retain(|it| name(it) == name(ended));
        }
        alike
    }
}

/// Gives a problem to each row whose job did not succeed. A job that is no row of the matrix has no say.
pub fn check_job_statuses(matrix: &mut Matrix, statuses: &JobStatuses) {
    let (standings, unsuccessful) = (matrix.standings(), statuses.unsuccessful());
    for (row, standing) in matrix.rows.iter_mut().zip(standings) {
        let own: Vec<_> = unsuccessful.iter().filter(|it| it.rows.contains(&row.id)).collect();
        for ended in own {
            let is_failure = ended.status == "failure";
            // Failed tests say enough, but "no report" does not.
            if is_failure && ended.has_reports && standing.status != Status::Passed {
                continue;
            }
            let message = format!(
                "its job `{}` ended as `{}` in attempt {}{}",
                one_line(&ended.job, 100),
                one_line(&ended.status, 20),
                ended.attempt,
                if is_failure { ", and no report says why" } else { "" }
            );
            row.add_problems([Problem::new(ProblemKind::Infrastructure, message)]);
        }
    }
}
