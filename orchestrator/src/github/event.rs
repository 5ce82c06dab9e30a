//! Which commit and pull request a workflow run is about. None of it comes from an artifact.

use gpumatrix_host::environment::{event_payload, variable};
use gpumatrix_host::origin::copied_pull_request;
use serde::Deserialize;
use serde_json::Value;

use super::comments::Stamp;
use super::{ApiError, GitHub};

pub(crate) struct Event {
    pub(crate) name: String,
    pub(crate) payload: Value,
}

#[derive(Deserialize)]
pub(crate) struct PullRequest {
    pub(crate) number: u64,
    pub(crate) head: Tip,
    pub(crate) base: Tip,
}

#[derive(Deserialize)]
pub(crate) struct Tip {
    #[serde(default)]
    pub(crate) sha: String,
    #[serde(rename = "ref", default)]
    pub(crate) branch: String,
    #[serde(default)]
    repo: Value,
}

impl Event {
    pub(crate) fn from_environment() -> Self {
        Self { name: variable("GITHUB_EVENT_NAME").unwrap_or_default(), payload: event_payload() }
    }

    pub(crate) fn text(&self, pointer: &str) -> Option<&str> {
        self.payload.pointer(pointer)?.as_str()
    }

    pub(crate) fn number(&self, pointer: &str) -> Option<u64> {
        self.payload.pointer(pointer)?.as_u64()
    }

    /// Whether this run only reports on another one, which may have run a fork's code.
    pub(crate) fn is_second_stage(&self) -> bool {
        self.name == "workflow_run"
    }

    /// Whether the matrix at hand is another run's, and so only that run's claim.
    pub(crate) fn is_about_another_run(&self) -> bool {
        self.is_second_stage() || self.name == "issue_comment"
    }

    /// Why the run that this one follows up has tested nothing, and has not failed either.
    ///
    /// Such a run gets no verdict. Its commit keeps any that it has, and a required check stays pending.
    pub(crate) fn why_nothing_ran(&self) -> Option<&'static str> {
        match self.text("/workflow_run/conclusion")? {
            // GitHub calls a fork's run completed while it waits, and completes it again after the approval.
            "action_required" => Some("the run awaits a maintainer's approval"),
            "skipped" => Some("every job of the run was skipped"),
            _ => None,
        }
    }

    /// The commit that the check belongs on, where the event settles it. A test merge must never get one.
    pub(crate) fn commit(&self) -> Option<String> {
        match self.name.as_str() {
            "pull_request" | "pull_request_target" => {
                self.text("/pull_request/head/sha").map(str::to_owned)
            }
            "workflow_run" => self.text("/workflow_run/head_sha").map(str::to_owned),
            "push" | "merge_group" => variable("GITHUB_SHA"),
            _ => None,
        }
    }

    /// The branch that the commit is to be merged into, where the payload says.
    pub(crate) fn base_branch(&self) -> Option<&str> {
        let pointers = ["/pull_request/base/ref", "/merge_group/base_ref"];
        pointers
            .into_iter()
            .find_map(|pointer| self.text(pointer))
            .map(|branch| branch.trim_start_matches("refs/heads/"))
    }

    /// The branch that was pushed to, unless that is the copy of a pull request.
    pub(crate) fn pushed_branch(&self) -> Option<String> {
        let pushed = variable("GITHUB_REF").filter(|_| self.name == "push")?;
        let branch = pushed.strip_prefix("refs/heads/")?;
        copied_pull_request(branch).is_none().then(|| branch.to_owned())
    }

    /// The run that tested `commit`.
    pub(crate) fn stamp(&self, commit: Option<&str>) -> Stamp {
        let number = |pointer, name| {
            self.number(pointer).or_else(|| variable(name)?.parse().ok()).unwrap_or(0)
        };
        let run = (
            number("/workflow_run/id", "GITHUB_RUN_ID"),
            number("/workflow_run/run_attempt", "GITHUB_RUN_ATTEMPT"),
        );
        Stamp { commit: commit.unwrap_or("-").to_owned(), run }
    }

    pub(crate) fn run_url(&self, repository: &str) -> Option<String> {
        let (id, _) = self.stamp(None).run;
        Some(format!("{}/{repository}/actions/runs/{id}", variable("GITHUB_SERVER_URL")?))
            .filter(|_| id > 0)
    }

    pub(crate) async fn pull_request_number(
        &self,
        github: &GitHub,
    ) -> Result<Option<u64>, ApiError> {
        if !self.is_second_stage() {
            let copied = || {
                copied_pull_request(
                    &variable("GITHUB_REF").or_else(|| variable("GITHUB_REF_NAME"))?,
                )
            };
            return Ok(self.number("/pull_request/number").or_else(copied));
        }
        let run = |field: &str| self.text(&format!("/workflow_run/{field}")).unwrap_or_default();
        let source = run("head_repository/full_name");
        if let Some(number) =
            copied_pull_request(run("head_branch")).filter(|_| source == github.repository)
        {
            return Ok(Some(number));
        }
        // The payload's own list of pull requests is empty for a fork.
        let head =
            format!("{}:{}", source.split('/').next().unwrap_or_default(), run("head_branch"));
        let open: Vec<PullRequest> =
            github.list(&github.route_with("pulls", &[("head", &head)])).await?;
        let is_ours = |pull: &PullRequest| {
            pull.head.sha == run("head_sha") && pull.head.repo["full_name"] == source
        };
        Ok(open.into_iter().find(is_ours).map(|pull| pull.number))
    }
}

impl GitHub {
    pub(crate) async fn default_branch(&self) -> Result<String, ApiError> {
        let repository: Value = self.get(&format!("/repos/{}", self.repository)).await?;
        Ok(repository["default_branch"].as_str().unwrap_or("main").to_owned())
    }

    /// For a commit of the default branch, the one that was merged to bring it there.
    pub(crate) async fn pull_requests_with(
        &self,
        commit: &str,
    ) -> Result<Vec<PullRequest>, ApiError> {
        self.get(&self.route(format!("commits/{commit}/pulls"))).await
    }

    pub(crate) async fn pull_request(&self, number: u64) -> Result<PullRequest, ApiError> {
        self.get(&self.route(format!("pulls/{number}"))).await
    }
}

/// A full commit id, which is safe in a route and in a marker.
pub(crate) fn is_commit(text: &str) -> bool {
    [40, 64].contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
