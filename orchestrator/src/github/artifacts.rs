//! Matrices in workflow artifacts. An archive is only ever read in memory, within limits.

use std::io::{BufRead, BufReader, Cursor};

use gpumatrix_host::console::say;
use gpumatrix_matrix::compare::BaselineSearch;
use gpumatrix_matrix::matrix::{Changes, MAGIC, Matrix};
use gpumatrix_matrix::report::Origin;
use http::Method;
use serde::Deserialize;

use super::client::root_cause;
use super::{ApiError, GitHub};

/// The name under which workflows upload their matrix.
pub(crate) const MATRIX_ARTIFACT: &str = "gpumatrix-matrix";
const MOST_BYTES: usize = 256 << 20;
const MOST_ENTRIES: usize = 1000;
const MOST_LISTED: usize = 1000;
/// How many of the latest artifacts are opened in the search for one matrix.
const MOST_TRIED: usize = 5;

#[derive(Deserialize)]
struct Page {
    artifacts: Vec<Artifact>,
}

#[derive(Deserialize)]
pub(crate) struct Artifact {
    pub(crate) id: u64,
    name: String,
    #[serde(default)]
    expired: bool,
    created_at: Option<String>,
    workflow_run: Option<Producer>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Producer {
    id: u64,
    repository_id: Option<u64>,
    head_repository_id: Option<u64>,
    head_branch: Option<String>,
    head_sha: Option<String>,
}

impl Artifact {
    /// A fork can have a branch called `main` too, and put what it likes in its artifacts.
    pub(crate) fn is_from_branch(&self, branch: &str) -> bool {
        self.workflow_run.as_ref().is_some_and(|run| {
            run.head_branch.as_deref() == Some(branch)
                && run.head_repository_id == run.repository_id
        })
    }

    pub(crate) fn is_from_commit(&self, commit: &str) -> bool {
        self.workflow_run.as_ref().is_some_and(|run| run.head_sha.as_deref() == Some(commit))
    }
}

impl GitHub {
    /// At least the `enough` latest `wanted` artifacts called `name` under `scope`, newest first.
    pub(crate) async fn artifacts(
        &self,
        scope: &str,
        name: &str,
        enough: usize,
        wanted: impl Fn(&Artifact) -> bool,
    ) -> Result<Vec<Artifact>, ApiError> {
        let (mut found, mut listed) = (Vec::new(), 0);
        self.pages(&self.route(format!("{scope}/artifacts?name={name}")), |page: Page| {
            listed += page.artifacts.len();
            found.extend(
                page.artifacts.into_iter().filter(|artifact| {
                    artifact.name == name && !artifact.expired && wanted(artifact)
                }),
            );
            found.len() < enough && listed < MOST_LISTED
        })
        .await?;
        // Ids are not in the order of time.
        found.sort_by(|a, b| (&b.created_at, b.id).cmp(&(&a.created_at, a.id)));
        Ok(found)
    }

    /// Gives `visit` the latest matrices of `branch`, newest first, for as long as it wants more.
    ///
    /// Those of pull requests that ran from the branch are left out, and so are those of the run `of` itself.
    pub(crate) async fn baselines(
        &self,
        branch: &str,
        name: &str,
        of: &Origin,
        mut visit: impl FnMut(Result<Matrix, ApiError>) -> bool,
    ) -> Result<(), ApiError> {
        let artifacts = self
            .artifacts("actions", name, MOST_TRIED, |artifact| artifact.is_from_branch(branch))
            .await?;
        let is_own =
            |other: &Origin| other == of || other.run_id.is_some_and(|run| of.run_id == Some(run));
        for artifact in artifacts.iter().take(MOST_TRIED) {
            let wants_more = match self.merged_matrix_in(artifact).await {
                Ok(Some(matrix))
                    if matrix.origin.pull_request.is_none() && !is_own(&matrix.origin) =>
                {
                    visit(Ok(matrix))
                }
                Ok(_) => true,
                Err(error) => {
                    say(format_args!("passing over {error}"));
                    visit(Err(error))
                }
            };
            if !wants_more {
                break;
            }
        }
        Ok(())
    }

    /// Compares each row with the latest matrix in which it reported, of `branch` or else the default one.
    pub(crate) async fn compare(
        &self,
        branch: Option<&str>,
        name: &str,
        matrix: &Matrix,
    ) -> Result<Option<Changes>, String> {
        let mut search = BaselineSearch::new(matrix);
        let searched = async {
            let branch = match branch {
                Some(branch) => branch.to_owned(),
                None => self.default_branch().await?,
            };
            self.baselines(&branch, name, &matrix.origin, |earlier| {
                match earlier {
                    Ok(earlier) => search.add(&earlier),
                    Err(error) => search.pass_over(error.to_string()),
                }
                !search.is_done()
            })
            .await
        };
        match searched.await {
            Ok(()) => search.finish(),
            // A token that may not read artifacts never has a baseline.
            Err(error) if error.is_refusal() => {
                say(format_args!("no baseline: {error}"));
                Ok(None)
            }
            Err(error) => Err(error.to_string()),
        }
    }

    /// `None` unless it is of a push or a schedule. A dispatched run is listed under the default branch, but may have run a pull request's code.
    pub(crate) async fn merged_matrix_in(
        &self,
        artifact: &Artifact,
    ) -> Result<Option<Matrix>, ApiError> {
        let run = artifact.workflow_run.as_ref().map_or(0, |run| run.id);
        let run: serde_json::Value = self.get(&self.route(format!("actions/runs/{run}"))).await?;
        if run["event"] != "push" && run["event"] != "schedule" {
            say(format_args!(
                "passing over artifact {}: it is of neither a push nor a schedule",
                artifact.id
            ));
            return Ok(None);
        }
        self.matrix_in(artifact).await.map(Some)
    }

    /// The matrix in the first of `artifacts`. If that is damaged, an older one must not speak for it.
    pub(crate) async fn first_matrix(&self, artifacts: &[Artifact]) -> Option<Matrix> {
        self.matrix_in(artifacts.first()?).await.map_err(say).ok()
    }

    pub(crate) async fn matrix_in(&self, artifact: &Artifact) -> Result<Matrix, ApiError> {
        let failed = |cause| ApiError::other(format!("artifact {}", artifact.id), cause);
        let reply = self
            .send(
                Method::GET,
                &self.route(format!("actions/artifacts/{}/zip", artifact.id)),
                None,
                true,
            )
            .await?;
        let address = reply.header("location").and_then(|address| self.base.join(address).ok());
        let address = address.ok_or_else(|| {
            failed(format!("expected an address to download from, got {}", reply.status))
        })?;
        let mut archive = Vec::new();
        let download = async {
            let mut response = self.http.get(address).send().await?.error_for_status()?;
            while let Some(chunk) = response.chunk().await?.filter(|_| archive.len() <= MOST_BYTES)
            {
                archive.extend_from_slice(&chunk);
            }
            Ok::<_, reqwest::Error>(())
        };
        // The address is a credential for a minute, and stays out of the log.
        download.await.map_err(|error| failed(root_cause(&error.without_url())))?;
        if archive.len() > MOST_BYTES {
            return Err(failed(format!("it is larger than {} MiB", MOST_BYTES >> 20)));
        }
        unzip(&archive).map_err(failed)
    }
}

fn unzip(archive: &[u8]) -> Result<Matrix, String> {
    let mut archive =
        zip::ZipArchive::new(Cursor::new(archive)).map_err(|error| error.to_string())?;
    if archive.len() > MOST_ENTRIES {
        return Err(format!("it has more than {MOST_ENTRIES} files"));
    }
    for index in 0..archive.len() {
        let mut file = BufReader::new(archive.by_index(index).map_err(|error| error.to_string())?);
        if file.fill_buf().is_ok_and(|start| start.starts_with(MAGIC.as_bytes())) {
            return Matrix::decode(file);
        }
    }
    Err("it holds no matrix".into())
}
