//! The run that is being planned: its commit, its event and its pull request.

use gpumatrix_host::console::say;
use gpumatrix_host::origin;
use gpumatrix_matrix::report::Origin;
use serde_json::Value;

use crate::github::GitHub;
use crate::github::event::Event;

pub(super) const FULL_RUN_LABEL: &str = "gpumatrix-full";

pub(super) struct Run {
    pub(super) origin: Origin,
    pub(super) event: Event,
    pub(super) github: Option<GitHub>,
    /// As GitHub has it now, or else as the event had it. A re-run keeps the old event.
    pub(super) pull_request: Value,
}

impl Run {
    pub(super) async fn find() -> miette::Result<Self> {
        let (origin, event) = (origin::detect(".".as_ref()), Event::from_environment());
        let github = GitHub::of_repository()?;
        let mut pull_request = event.payload["pull_request"].clone();
        if let Some((github, number)) = github.as_ref().zip(origin.pull_request) {
            match github.get(&github.route(format!("pulls/{number}"))).await {
                Ok(current) => pull_request = current,
                Err(error) => say(format_args!("the pull request's labels are not known: {error}")),
            }
        }
        Ok(Self { origin, event, github, pull_request })
    }

    pub(super) fn has_label(&self) -> bool {
        let all = [&self.pull_request, &self.event.payload["pull_request"]];
        let mut labels = all.into_iter().filter_map(|pull| pull["labels"].as_array()).flatten();
        labels.any(|label| {
            label["name"].as_str().is_some_and(|name| name.eq_ignore_ascii_case(FULL_RUN_LABEL))
        })
    }
}
