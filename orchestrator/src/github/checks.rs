//! The check on a commit: a check run where the token may make one, and otherwise a commit status.

use gpumatrix_host::console::say;
use gpumatrix_host::environment;
use gpumatrix_matrix::matrix::Matrix;
use gpumatrix_matrix::text::one_line;
use gpumatrix_matrix::verdict::Status;
use gpumatrix_templates::annotations::annotations;
use serde_json::{Value, json};

use super::{ApiError, GitHub};

pub(crate) struct Check<'a> {
    pub(crate) name: &'a str,
    pub(crate) commit: &'a str,
    pub(crate) matrix: &'a Matrix,
    pub(crate) summary: &'a str,
    /// The workflow run's page.
    pub(crate) url: Option<String>,
}

impl GitHub {
    pub(crate) async fn put_check(&self, check: Check<'_>) -> Result<(), ApiError> {
        let Check { name, commit, matrix, summary, url } = check;
        let mut title = gpumatrix_templates::title(matrix);
        // Branch protection takes `neutral` for a pass, so it will not do for "cannot know".
        let (conclusion, state) = match matrix.status() {
            Status::Passed if matrix.planned => ("success", "success"),
            Status::Passed => {
                title = "Nothing failed, but without a plan rows may be missing".into();
                ("action_required", "pending")
            }
            Status::Incomplete => ("failure", "error"),
            Status::Failed | Status::Xpassed => ("failure", "failure"),
        };
        let id = format!("gpumatrix-{}-{}", environment::now(), std::process::id());
        let mut run = json!({
            "name": name, "head_sha": commit, "external_id": id, "status": "completed", "conclusion": conclusion,
            "output": {"title": title, "summary": summary, "annotations": annotations(matrix)},
        });
        let mut status =
            json!({"state": state, "context": name, "description": one_line(&title, 139)});
        if let Some(url) = url {
            (run["details_url"], status["target_url"]) = (json!(url), json!(url));
        }
        let exists = async || {
            let listed: Value = self
                .get(&self.route(format!(
                    "commits/{commit}/check-runs?filter=all&per_page=100&check_name={name}"
                )))
                .await?;
            Ok(listed["check_runs"]
                .as_array()
                .is_some_and(|runs| runs.iter().any(|run| run["external_id"] == id)))
        };
        let mut created = self.create(&self.route("check-runs"), &run, exists).await;
        if created.as_ref().is_err_and(|error| error.is(422)) {
            run["output"] = json!({"title": title, "summary": title});
            created = self.create(&self.route("check-runs"), &run, exists).await;
        }
        match created {
            Err(error) if error.is_refusal() || error.is(422) => {
                say(format_args!("{error}; setting a commit status instead"));
                self.post(&self.route(format!("statuses/{commit}")), &status).await
            }
            created => created,
        }
    }
}
