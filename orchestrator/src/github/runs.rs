//! Workflow runs: what started them, and how they ended.

use gpumatrix_host::console::say;
use serde::Deserialize;

use super::artifacts::Artifact;
use super::client::seconds;
use super::{ApiError, GitHub};

/// A job that outlasts the cancellation of its run is ended by force after five minutes.
const SECONDS_TO_CANCEL: u64 = 15 * 60;

#[derive(Deserialize)]
struct Page {
    workflow_runs: Vec<WorkflowRun>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct WorkflowRun {
    pub(crate) id: u64,
    event: String,
    /// That of its workflow's file, perhaps with `@REF`.
    path: Option<String>,
    conclusion: Option<String>,
    updated_at: Option<String>,
}

impl WorkflowRun {
    /// Whether it tested its own branch. If not, the log says that `artifact` is passed over.
    ///
    /// A dispatched run is listed under a branch but may have run a pull request's code, unless its workflow is `trusted`.
    pub(crate) fn vouches_for(&self, artifact: &Artifact, trusted: &[String]) -> bool {
        let file = self.path.as_deref().and_then(|path| path.strip_prefix(".github/workflows/"));
        let file = file.and_then(|file| file.split('@').next());
        let why = match self.event.as_str() {
            "push" | "schedule" => return true,
            _ if !self.is_dispatched() => "it is of neither a push nor a schedule",
            _ if trusted.iter().any(|name| Some(name.as_str()) == file) => return true,
            _ => "it is of a dispatched run, whose workflow is not under `trusted_dispatch`",
        };
        say(format_args!("passing over artifact {}: {why}", artifact.id));
        false
    }

    pub(crate) fn is_dispatched(&self) -> bool {
        self.event == "workflow_dispatch"
    }

    /// Whether it had been cancelled when it uploaded `artifact`.
    ///
    /// A night that reports without its offline runner is cancelled too, but hours later, when that job gives up.
    pub(crate) fn was_cancelled_before(&self, artifact: &Artifact) -> bool {
        let ended = self.updated_at.as_deref().and_then(seconds);
        let went_on = ended.zip(artifact.time()).is_some_and(|(ended, uploaded)| {
            self.event != "push" && ended > uploaded + SECONDS_TO_CANCEL
        });
        self.conclusion.as_deref() == Some("cancelled") && !went_on
    }
}

impl GitHub {
    pub(crate) async fn workflow_run(&self, id: u64) -> Result<WorkflowRun, ApiError> {
        self.get(&self.route(format!("actions/runs/{id}"))).await
    }

    /// The latest hundred of `branch`, of any workflow.
    pub(crate) async fn cancelled_runs(&self, branch: &str) -> Result<Vec<WorkflowRun>, ApiError> {
        let route = self.route_with("actions/runs", &[("branch", branch), ("status", "cancelled")]);
        let page: Option<Page> = self.paged(&route).next().await?;
        Ok(page.map(|page| page.workflow_runs).unwrap_or_default())
    }
}
