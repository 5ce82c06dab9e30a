//! Reads as little of a history as a budget needs.
//!
//! The default branch's matrices are read newest first, until every row's last results are known. The first usually
//! has them all, and carries the faults of those before it. Matrices that no such digest covers are read one by one.
//! In a store, results come from the plan's own tier first, since another may select other tests.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::path::Path;

use gpumatrix_host::load;
use gpumatrix_matrix::budget::Experience;
use gpumatrix_matrix::config::{Config, HistoryPlace};
use gpumatrix_matrix::matrix::{FaultLog, Matrix};
use gpumatrix_matrix::plan::Plan;
use miette::miette;

use super::run::Run;
use crate::github::GitHub;
use crate::history::{self, Store, Stored};

/// A row that none of this many runs has is new.
const MOST_FOR_RESULTS: usize = 30;
/// Each costs three requests.
const MOST_ARTIFACTS: usize = 10;
/// A pull request with more earlier runs than this runs in full, since one of the others may have had a failure.
const MOST_OF_A_PULL_REQUEST: usize = 100;

pub(super) struct Learning<'a> {
    plan: &'a Plan,
    config: &'a Config,
    run: &'a Run,
    last: Option<NonZeroUsize>,
    experience: Experience,
    /// How many matrices of the default branch it has had.
    count: usize,
}

impl<'a> Learning<'a> {
    pub(super) fn new(
        plan: &'a Plan,
        config: &'a Config,
        run: &'a Run,
        last: Option<NonZeroUsize>,
    ) -> Self {
        Self { plan, config, run, last, experience: Experience::new(plan), count: 0 }
    }

    pub(super) async fn from(
        mut self,
        baseline: Option<Matrix>,
        place: Option<&str>,
    ) -> miette::Result<Experience> {
        if let Some(baseline) = baseline {
            self.take_given(&baseline);
        }
        let Some(place) = place else { return Ok(self.experience) };
        match HistoryPlace::of(place) {
            HistoryPlace::Artifacts(name) => {
                let github = self
                    .run
                    .github
                    .as_ref()
                    .ok_or(miette!("artifacts need GITHUB_TOKEN and GITHUB_REPOSITORY"))?;
                self.read_artifacts(github, history::artifact_name(name)?).await?;
            }
            HistoryPlace::Folder(path) if Path::new(path).is_file() => {
                self.take_given(&load::matrix(path.as_ref())?);
            }
            _ => self.read_store(&Store::open(place)?).await?,
        }
        Ok(self.experience)
    }

    /// A matrix that was named is learnt from, whatever its branch.
    fn take_given(&mut self, matrix: &Matrix) {
        self.take_if_of_pull_request(matrix);
        self.take(matrix);
    }

    fn take(&mut self, matrix: &Matrix) {
        if self.wants_results() {
            self.experience.add_results(matrix);
        }
        self.take_faults(matrix);
    }

    fn take_faults(&mut self, matrix: &Matrix) {
        match self.last {
            Some(_) => self.experience.fault_log.add_run(matrix),
            None => self.experience.fault_log.add(matrix),
        }
        self.count += 1;
    }

    fn is_of_pull_request(&self, matrix: &Matrix) -> bool {
        let number = self.run.origin.pull_request;
        number.is_some() && matrix.origin.pull_request == number
    }

    fn take_if_of_pull_request(&mut self, matrix: &Matrix) {
        if self.is_of_pull_request(matrix) {
            self.experience.add_run_of_pull_request(matrix);
        }
    }

    fn wants_results(&self) -> bool {
        self.count < MOST_FOR_RESULTS && !self.experience.has_all_results(self.plan)
    }

    fn is_full(&self) -> bool {
        self.last.is_some_and(|last| self.count >= last.get())
    }

    async fn read_store(&mut self, store: &Store) -> miette::Result<()> {
        let (unmerged, merged): (Vec<_>, Vec<_>) =
            store.list().await?.into_iter().partition(|it| it.is_unmerged);
        let (mut runs, mut own) = (Vec::new(), Vec::new());
        let left = self.last.map_or(usize::MAX, |last| last.get().saturating_sub(self.count));
        for stored in &merged {
            if stored.is_ours {
                runs.push(stored.clone());
            } else if let Some(matrix) = store.read_one(stored).await {
                // A file that was put there by hand tells its kind, tier and time only when it is read.
                let (time, tier) = (matrix.origin.time, history::tier_of(&matrix));
                if self.is_of_pull_request(&matrix) {
                    own.push((time, stored));
                } else if matrix.origin.is_of_default_branch() {
                    runs.push(Stored { time, tier, ..stored.clone() });
                    if self.last.is_none() {
                        self.take_faults(&matrix);
                    }
                }
            }
        }
        runs.sort_by_key(|run| Reverse(run.time));
        runs.truncate(left);
        self.read_runs(store, runs).await;

        let Some(number) = self.run.origin.pull_request else { return Ok(()) };
        own.extend(
            unmerged.iter().filter(|it| it.pull_request == Some(number)).map(|it| (it.time, it)),
        );
        let mut own = within_limit(own)?;
        // Earlier releases left the number out of the name.
        let untold = unmerged.iter().filter(|it| it.pull_request.is_none()).take(MOST_FOR_RESULTS);
        own.extend(untold.map(|it| (it.time, it)));
        own.sort_by_key(|&(time, _)| time);
        for (_, stored) in own {
            match store.read_one(stored).await {
                Some(matrix) => self.take_if_of_pull_request(&matrix),
                None if stored.pull_request.is_some() => {
                    miette::bail!("an earlier run of this pull request is damaged")
                }
                None => {}
            }
        }
        Ok(())
    }

    /// `runs` are of the default branch, newest first.
    async fn read_runs(&mut self, store: &Store, mut runs: Vec<Stored>) {
        let tier = history::tier_name(self.plan.tier.as_deref());
        runs.sort_by_key(|run| run.tier != tier);
        // By tier, the time from which on a digest has had every run.
        let mut digested = HashMap::new();
        for (place, run) in runs.iter().enumerate() {
            let is_digested = digested.get(&run.tier).is_some_and(|&since| since <= run.time);
            let wants_faults = self.last.is_some() || run.is_ours && !is_digested;
            let wants_results =
                place < MOST_FOR_RESULTS && !self.experience.has_all_results(self.plan);
            if !wants_faults && !wants_results {
                continue;
            }
            let matrix = store.read_one(run).await;
            let Some(matrix) = matrix.filter(|it| it.origin.is_of_default_branch()) else {
                continue;
            };
            if wants_results {
                self.experience.add_results(&matrix);
            }
            if wants_faults {
                self.take_faults(&matrix);
                digested.extend(
                    matrix
                        .fault_log
                        .as_ref()
                        .and_then(FaultLog::since)
                        .map(|since| (&run.tier, since)),
                );
            }
        }
    }

    async fn read_artifacts(&mut self, github: &GitHub, name: &str) -> miette::Result<()> {
        let branch = match self.run.origin.default_branch.clone() {
            Some(branch) => branch,
            None => github.default_branch().await?,
        };
        let most = self.last.map_or(MOST_ARTIFACTS, NonZeroUsize::get);
        let mut has_digest = false;
        for artifact in github
            .artifacts("actions", name, most, |it| it.is_from_branch(&branch))
            .await?
            .iter()
            .take(most)
        {
            if self.is_full() || has_digest && !self.wants_results() {
                break;
            }
            if let Some(matrix) = github
                .merged_matrix_in(artifact, &self.config.trusted_dispatch)
                .await?
                .filter(|it| it.origin.pull_request.is_none())
            {
                self.take(&matrix);
                has_digest |= matrix.fault_log.is_some() && self.last.is_none();
            }
        }

        let Some(head) =
            self.run.origin.branch.as_deref().filter(|_| self.run.origin.pull_request.is_some())
        else {
            return Ok(());
        };
        let opened = self.run.pull_request["created_at"].as_str();
        let repository = self.run.pull_request["head"]["repo"]["id"]
            .as_u64()
            .filter(|_| self.run.event.name != "push");
        for artifact in
            within_limit(github.artifacts_of_head(name, head, repository, opened).await?)?
                .into_iter()
                .rev()
        {
            self.take_if_of_pull_request(&github.matrix_in(&artifact).await?);
        }
        Ok(())
    }
}

fn within_limit<T>(runs: Vec<T>) -> miette::Result<Vec<T>> {
    if runs.len() > MOST_OF_A_PULL_REQUEST {
        miette::bail!("this pull request has had more than {MOST_OF_A_PULL_REQUEST} runs");
    }
    Ok(runs)
}
