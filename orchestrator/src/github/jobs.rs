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
    #[serde(default)]
    id: u64,
    name: String,
    status: String,
    conclusion: Option<String>,
}

impl WorkflowJob {
    /// The words of its name, of which one may be its row's id.
    pub(crate) fn words(&self) -> impl Iterator<Item = &str> {
        self.name.split([' ', '(', ')', ','])
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.status == "completed"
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

    /// The names of the jobs of all attempts, by their ids.
    pub(crate) async fn job_names(&self, run: u64) -> Result<HashMap<u64, String>, ApiError> {
        let mut names = HashMap::new();
        let route = self.route(format!("actions/runs/{run}/jobs?filter=all"));
        self.pages(&route, |Page { jobs }| {
            names.extend(jobs.into_iter().map(|job| (job.id, job.name)));
            true
        })
        .await?;
        Ok(names)
    }
}
