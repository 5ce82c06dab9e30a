//! The search for baselines among workflow artifacts.
//!
//! A workflow's token may make 1,000 requests an hour, for the whole repository. So the lists of commits and
//! of artifacts are read only as far as needed, and nothing is downloaded that a list or a run rules out.

use std::collections::HashMap;

use gpumatrix_host::console::say;
use gpumatrix_matrix::compare::BaselineSearch;
use gpumatrix_matrix::config::Config;
use gpumatrix_matrix::matrix::{Changes, Matrix};

use super::{AT_LIMIT, Base, MOST_OPENED};
use crate::github::artifacts::{Artifact, ArtifactPages};
use crate::github::runs::WorkflowRun;
use crate::github::{ApiError, GitHub};

/// After this many matrices without it, a row or suite counts as new.
const MISSES_UNTIL_NEW: usize = 5;
/// How many workflow runs are asked about, one by one.
const MOST_RUNS: usize = 100;
/// A server that is down is not asked about every artifact.
const MOST_FAILURES: usize = 5;

/// Compares each row of `matrix` with its baseline among the artifacts called `name`.
/// Each baseline goes to `visit`.
pub(crate) async fn compare(
    github: &GitHub,
    name: &str,
    base: Base<'_>,
    matrix: &Matrix,
    config: &Config,
    visit: &mut dyn FnMut(Matrix),
) -> Result<Option<Changes>, String> {
    let mut walk = Walk {
        github,
        base,
        trusted_dispatch: &config.trusted_dispatch,
        search: BaselineSearch::new(matrix, MISSES_UNTIL_NEW),
        visit,
        listing: github.list_artifacts("actions", name),
        unvisited: Vec::new(),
        runs_asked: 0,
        opened: 0,
        failures: 0,
        cancelled_runs: None,
        latest_cancelled: None,
    };
    match walk.all_branches().await {
        Ok(()) => {}
        // A token that may not read artifacts never has a baseline.
        Err(error) if error.is_refusal() && walk.opened == 0 => {
            say(format_args!("no baseline: {error}"));
            return Ok(None);
        }
        Err(error) => walk.trouble(&error),
    }
    walk.base.finish(walk.search)
}

struct Walk<'a> {
    github: &'a GitHub,
    base: Base<'a>,
    trusted_dispatch: &'a [String],
    search: BaselineSearch<'a>,
    visit: &'a mut dyn FnMut(Matrix),
    listing: ArtifactPages<'a>,
    /// What has been listed and may still be of use, newest first.
    unvisited: Vec<Artifact>,
    runs_asked: usize,
    opened: usize,
    failures: usize,
    /// By id. Cancelled runs come in series, so after the first they are asked for all at once.
    cancelled_runs: Option<HashMap<u64, WorkflowRun>>,
    latest_cancelled: Option<Artifact>,
}

impl Walk<'_> {
    async fn all_branches(&mut self) -> Result<(), ApiError> {
        let other = self.base.other_branch.clone();
        if let Some(branch) = &other {
            self.branch(branch).await?;
        }
        // Only ancestry can show that a run of the default branch is part of another branch's past.
        if !self.is_over() && (other.is_none() || self.base.ancestry.is_some()) {
            let default = match self.base.default_branch.clone() {
                Some(branch) => branch,
                None => self.github.default_branch().await?,
            };
            if Some(&default) != other.as_ref() {
                self.branch(&default).await?;
            }
        }
        // If every run is cancelled, as by a job that always times out, a suite that shrank must still be red.
        if let Some(artifact) = self.latest_cancelled.take().filter(|_| !self.search.has_sizes())
            && let Some(matrix) = self.open(&artifact).await
        {
            self.search.add_sizes(&matrix);
        }
        if !self.search.is_done() && self.is_over() {
            say(AT_LIMIT);
        }
        Ok(())
    }

    fn is_over(&self) -> bool {
        self.search.is_done()
            || self.opened >= MOST_OPENED
            || self.runs_asked >= MOST_RUNS
            || self.failures >= MOST_FAILURES
    }

    /// Visits the artifacts of `branch` commit by commit, or with no ancestry page by page.
    async fn branch(&mut self, branch: &str) -> Result<(), ApiError> {
        let is_of_branch = |artifact: &mut Artifact| artifact.is_from_branch(branch);
        for position in 0.. {
            let is_used_up = self.listing.has_ended()
                && !self.unvisited.iter().any(|it| it.is_from_branch(branch) && self.wants(it));
            if self.is_over() || is_used_up {
                break;
            }
            let next: Vec<_> = if let Some(ancestry) = &mut self.base.ancestry {
                let Some(commit) = ancestry.get(position).await? else { break };
                // No artifact is older than its commit.
                while !self.listing.reaches_back_to(commit.time) {
                    self.unvisited.extend(self.listing.next_page().await?);
                }
                let is_next =
                    |it: &mut Artifact| is_of_branch(it) && it.is_from_commit(&commit.sha);
                self.unvisited.extract_if(.., is_next).collect()
            } else {
                self.unvisited.extend(self.listing.next_page().await?);
                self.unvisited.extract_if(.., is_of_branch).collect()
            };
            for artifact in next {
                if !self.is_over() && self.wants(&artifact) {
                    self.consider(artifact, branch).await;
                }
            }
        }
        Ok(())
    }

    fn wants(&self, artifact: &Artifact) -> bool {
        let run = artifact.run();
        Some(run) != self.base.origin.run_id
            && !self.base.is_later(run)
            && self.search.wants(&artifact.id.to_string())
    }

    async fn consider(&mut self, artifact: Artifact, branch: &str) {
        let key = artifact.id.to_string();
        let run = match self.run_of(&artifact).await {
            Ok(run) => run,
            Err(error) => return self.trouble(&error),
        };
        if !run.vouches_for(&artifact, self.trusted_dispatch) {
            self.search.rule_out(&key);
        } else if run.was_cancelled_before(&artifact) {
            self.search.rule_out(&key);
            self.latest_cancelled.get_or_insert(artifact);
            if self.cancelled_runs.is_none() {
                // Without the list, each run is asked about.
                let runs = self.github.cancelled_runs(branch).await.unwrap_or_default();
                self.cancelled_runs = Some(runs.into_iter().map(|run| (run.id, run)).collect());
            }
        } else if let Some(matrix) = self.open(&artifact).await
            && self.search.add(&key, &matrix)
        {
            (self.visit)(matrix);
        }
    }

    async fn run_of(&mut self, artifact: &Artifact) -> Result<WorkflowRun, ApiError> {
        if let Some(run) = self.cancelled_runs.as_ref().and_then(|runs| runs.get(&artifact.run())) {
            return Ok(run.clone());
        }
        self.runs_asked += 1;
        self.github.workflow_run(artifact.run()).await
    }

    /// Its matrix, unless that is unreadable, of code that the tested commit lacks, or of this run.
    async fn open(&mut self, artifact: &Artifact) -> Option<Matrix> {
        self.opened += 1;
        let matrix =
            self.github.matrix_in(artifact).await.map_err(|error| self.trouble(&error)).ok()?;
        let origin = &matrix.origin;
        // A dispatched run is listed under its branch's tip, whatever commit it was told to test.
        if origin.event.as_deref() == Some("workflow_dispatch")
            && let Some((ancestry, tested)) =
                self.base.ancestry.as_mut().zip(origin.commit.as_ref())
            && !ancestry.contains(tested).await.map_err(|error| self.trouble(&error)).ok()?
        {
            return None;
        }
        (origin.pull_request.is_none() && !self.base.is_not_before(origin)).then_some(matrix)
    }

    fn trouble(&mut self, error: &ApiError) {
        say(format_args!("passing over {error}"));
        self.search.note_trouble(error.to_string());
        self.failures += 1;
    }
}
