//! The jobs of a workflow run. The API tells no matrix values, so a job is known by its row's id in its name.

use std::collections::HashMap;

use serde::Deserialize;

use super::{ApiError, GitHub};

#[derive(Deserialize)]
struct Page {
    jobs: Vec<WorkflowJob>,
}

#[derive(Deserialize)]
pub(crate) struct WorkflowJob {
    check_run_url: Option<String>,
    pub(crate) name: String,
    status: String,
    conclusion: Option<String>,
    pub(crate) completed_at: Option<String>,
    runner_name: Option<String>,
}

impl WorkflowJob {
    /// What the job itself knows as `job.check_run_id`.
    fn check_run_id(&self) -> Option<u64> {
        self.check_run_url.as_ref()?.rsplit('/').next()?.parse().ok()
    }

    /// The words of its name, of which one may be its row's id.
    pub(crate) fn words(&self) -> impl Iterator<Item = &str> {
        self.name.split([' ', '(', ')', ','])
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.status == "completed"
    }

    /// Whether it is running, and not known to be on another runner than `runner`.
    pub(crate) fn may_be_running_on(&self, runner: Option<&str>) -> bool {
        let names = self.runner_name.as_deref().zip(runner);
        self.status == "in_progress" && names.is_none_or(|(theirs, ours)| theirs == ours)
    }

    pub(crate) fn was_skipped(&self) -> bool {
        self.conclusion.as_deref() == Some("skipped")
    }

    pub(crate) fn has_failed(&self) -> bool {
        matches!(self.conclusion.as_deref(), Some("failure" | "cancelled" | "timed_out"))
    }
}

impl GitHub {
    /// Each in its latest attempt.
    pub(crate) async fn jobs(&self, run: u64) -> Result<Vec<WorkflowJob>, ApiError> {
        let mut all = Vec::new();
        let route = self.route(format!("actions/runs/{run}/jobs"));
        self.pages(&route, |Page { jobs }| {
            all.extend(jobs);
            true
        })
        .await?;
        Ok(all)
    }

    /// The names of the jobs of all attempts, by the ids of their check runs.
    pub(crate) async fn job_names(&self, run: u64) -> Result<HashMap<u64, String>, ApiError> {
        let mut names = HashMap::new();
        let route = self.route(format!("actions/runs/{run}/jobs?filter=all"));
        self.pages(&route, |Page { jobs }| {
            names.extend(jobs.into_iter().filter_map(|job| Some((job.check_run_id()?, job.name))));
            true
        })
        .await?;
        Ok(names)
    }
}
