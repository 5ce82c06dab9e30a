//! Matrices in workflow artifacts. An archive is only ever read in memory, within limits.

use gpumatrix_host::console::say;
use gpumatrix_matrix::matrix::{MAGIC, Matrix};
use http::Method;
use serde::Deserialize;

use super::archive::{Archive, MOST_BYTES};
use super::client::{root_cause, seconds};
use super::{ApiError, GitHub, Pages};

/// The name under which workflows upload their matrix.
pub(crate) const MATRIX_ARTIFACT: &str = "gpumatrix-matrix";
/// How the name of every artifact with reports starts.
pub(crate) const REPORT_ARTIFACTS: &str = "gpumatrix-report-";
/// The file in such an artifact that says how its job ended.
pub(crate) const STATUS_FILE: &str = "gpumatrix-job.json";
/// Those of pull requests have the same name as the base branch's, and are most of the list.
const MOST_LISTED: usize = 2000;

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
    /// The id of the workflow run that uploaded it.
    pub(crate) fn run(&self) -> u64 {
        self.workflow_run.as_ref().map_or(0, |run| run.id)
    }

    /// When it was uploaded, in seconds since 1970.
    pub(crate) fn time(&self) -> Option<u64> {
        seconds(self.created_at.as_deref()?)
    }

    /// A fork can have a branch called `main` too, and put what it likes in its artifacts.
    pub(crate) fn is_from_branch(&self, branch: &str) -> bool {
        self.workflow_run.as_ref().is_some_and(|run| {
            run.head_branch.as_deref() == Some(branch)
                && run.head_repository_id == run.repository_id
        })
    }

    /// That of its run, in whichever repository.
    pub(crate) fn branch(&self) -> Option<&str> {
        self.workflow_run.as_ref()?.head_branch.as_deref()
    }

    pub(crate) fn is_from_commit(&self, commit: &str) -> bool {
        self.workflow_run.as_ref().is_some_and(|run| run.head_sha.as_deref() == Some(commit))
    }
}

/// The artifacts of one name, which GitHub lists from the newest back.
pub(crate) struct ArtifactPages<'a> {
    pages: Pages<'a>,
    name: &'a str,
    listed: usize,
    /// The time of the last that was listed.
    reached: Option<u64>,
    has_expired: bool,
}

impl ArtifactPages<'_> {
    pub(crate) fn has_ended(&self) -> bool {
        self.pages.has_ended() || self.has_expired || self.listed >= MOST_LISTED
    }

    /// Whether all that were uploaded since `time` have been listed.
    pub(crate) fn reaches_back_to(&self, time: Option<u64>) -> bool {
        self.has_ended() || self.reached.zip(time).is_some_and(|(reached, time)| reached < time)
    }

    /// Newest first, without the expired ones.
    pub(crate) async fn next_page(&mut self) -> Result<Vec<Artifact>, ApiError> {
        if self.has_ended() {
            return Ok(Vec::new());
        }
        let page: Option<Page> = self.pages.next().await?;
        let mut artifacts = page.map(|page| page.artifacts).unwrap_or_default();
        self.listed += artifacts.len();
        self.reached = artifacts.last().and_then(Artifact::time);
        self.has_expired = artifacts.iter().all(|artifact| artifact.expired);
        artifacts.retain(|artifact| artifact.name == self.name && !artifact.expired);
        sort_newest_first(&mut artifacts);
        Ok(artifacts)
    }
}

/// Ids are not quite in the order of time.
fn sort_newest_first(artifacts: &mut [Artifact]) {
    artifacts.sort_by(|a, b| (&b.created_at, b.id).cmp(&(&a.created_at, a.id)));
}

impl GitHub {
    /// `scope` is `actions`, or `actions/runs/ID`.
    pub(crate) fn list_artifacts<'a>(&'a self, scope: &str, name: &'a str) -> ArtifactPages<'a> {
        let pages = self.paged(&self.route(format!("{scope}/artifacts?name={name}")));
        ArtifactPages { pages, name, listed: 0, reached: None, has_expired: false }
    }

    /// At least the `enough` latest `wanted` artifacts called `name` under `scope`, newest first.
    pub(crate) async fn artifacts(
        &self,
        scope: &str,
        name: &str,
        enough: usize,
        wanted: impl Fn(&Artifact) -> bool,
    ) -> Result<Vec<Artifact>, ApiError> {
        let (mut listing, mut found) = (self.list_artifacts(scope, name), Vec::new());
        while found.len() < enough && !listing.has_ended() {
            found.extend(listing.next_page().await?.into_iter().filter(&wanted));
        }
        sort_newest_first(&mut found);
        Ok(found)
    }

    /// The artifacts called `name` of a pull request's `branch`, which is in `repository` and was `opened` at that time.
    pub(crate) async fn artifacts_of_head(
        &self,
        name: &str,
        branch: &str,
        repository: Option<u64>,
        opened: Option<&str>,
    ) -> Result<Vec<Artifact>, ApiError> {
        let is_of_head = |artifact: &Artifact| {
            artifact.workflow_run.as_ref().is_some_and(|run| {
                run.head_branch.as_deref() == Some(branch)
                    && repository.is_none_or(|id| run.head_repository_id == Some(id))
            })
        };
        let (mut listing, mut found) = (self.list_artifacts("actions", name), Vec::new());
        while !listing.reaches_back_to(opened.and_then(seconds)) {
            found.extend(listing.next_page().await?.into_iter().filter(is_of_head));
        }
        Ok(found)
    }

    /// `None` unless it is of a push, a schedule or a `trusted` workflow's dispatch.
    pub(crate) async fn merged_matrix_in(
        &self,
        artifact: &Artifact,
        trusted: &[String],
    ) -> Result<Option<Matrix>, ApiError> {
        let run = self.workflow_run(artifact.run()).await?;
        if !run.vouches_for(artifact, trusted) {
            return Ok(None);
        }
        let matrix = self.matrix_in(artifact).await?;
        Ok((!run.is_dispatched() || !matrix.origin.is_proposal()).then_some(matrix))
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
        unzip(archive).map_err(failed)
    }
}

fn unzip(archive: Vec<u8>) -> Result<Matrix, String> {
    let archive = Archive::open(archive)?;
    for index in 0..archive.names().len() {
        let file = archive.read(index).map_err(|error| error.to_string())?;
        if file.starts_with(MAGIC.as_bytes()) {
            return Matrix::decode(&file[..]);
        }
    }
    Err("it holds no matrix".into())
}
