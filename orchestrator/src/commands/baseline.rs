//! What a new matrix is compared with, and where it is kept. Every command that makes one shares this.

use std::path::PathBuf;

use gpumatrix_host::console::say;
use gpumatrix_host::load;
use gpumatrix_matrix::completeness::check_baseline;
use gpumatrix_matrix::config::{Config, HistoryPlace};
use gpumatrix_matrix::matrix::{Changes, FaultLog, Matrix};
use gpumatrix_matrix::plan::Plan;
use gpumatrix_matrix::verdict::Status;

use crate::baseline::{self, Base, misses};
use crate::github::GitHub;
use crate::github::event::{Event, PullRequest};
use crate::history::{self, Store};

#[derive(clap::Args)]
pub(crate) struct BaselineArgs {
    /// An earlier matrix to compare with [default: for each row, its latest complete run in the history]
    #[arg(long, value_name = "MATRIX")]
    baseline: Option<PathBuf>,
    /// Store the matrix there: a folder, or s3://BUCKET/PREFIX. `artifacts:` only gives a baseline [default: the config's]
    #[arg(long, value_name = "URL")]
    pub(super) history: Option<String>,
}

pub(crate) struct Baseline {
    given: Option<Matrix>,
    store: Option<Store>,
    /// Their name. Workflows upload artifacts themselves.
    artifacts: Option<(GitHub, String)>,
}

impl BaselineArgs {
    pub(crate) fn history<'a>(&'a self, config: &'a Config) -> Option<&'a str> {
        self.history.as_deref().or(config.history.as_deref())
    }

    /// Opens everything before the work, so that a mistake costs nothing.
    pub(crate) fn open(&self, history: Option<&str>) -> miette::Result<Baseline> {
        let given = self.baseline.as_deref().map(load::matrix).transpose()?;
        let mut baseline = Baseline { given, store: None, artifacts: None };
        let Some(history) = history else { return Ok(baseline) };
        if let HistoryPlace::Artifacts(name) = HistoryPlace::of(history) {
            let name = history::artifact_name(name)?.to_owned();
            let github = GitHub::of_repository()?;
            if github.is_none() && baseline.given.is_none() {
                say("no baseline: artifacts need GITHUB_TOKEN and GITHUB_REPOSITORY");
            }
            baseline.artifacts = github.map(|github| (github, name));
        } else {
            baseline.store = Some(Store::create(history)?);
        }
        Ok(baseline)
    }
}

impl Baseline {
    /// The status says whether storing worked, which is no reason to lose the results.
    pub(crate) async fn compare_and_store(
        &self,
        matrix: &mut Matrix,
        plan: Option<&Plan>,
        config: &Config,
    ) -> Status {
        let mut fault_log = FaultLog::default();
        let mut learn = |earlier: Matrix| fault_log.add(&earlier);
        if let Some(baseline) = &self.given {
            let changes = Changes::between(baseline, matrix);
            check_baseline(matrix, Ok::<_, ()>(Some(changes)), plan);
            misses::note_from_given(baseline, matrix);
        } else if let Some(store) = &self.store {
            // It only tells the base branch and the ancestry, so a store does without it if it must.
            let github = GitHub::of_repository().map_err(say).ok().flatten();
            let base = Base::of(matrix, github.as_ref(), &Event::from_environment(), None).await;
            let search = baseline::store::compare(store, base, matrix, &mut learn).await;
            check_baseline(matrix, search.map_err(say), plan);
        } else if let Some((github, name)) = &self.artifacts {
            let event = Event::from_environment();
            let artifacts = ArtifactHistory { github, name, config, event: &event, pull: None };
            artifacts.hold_to_baseline(matrix, plan, &mut learn).await;
        }
        if let Some(store) = &self.store {
            misses::note_from_store(store, matrix).await;
        }
        if matrix.origin.is_of_default_branch()
            && (self.store.is_some() || self.artifacts.is_some())
        {
            fault_log.add_run(matrix);
            matrix.fault_log = Some(fault_log);
        }
        match &self.store {
            Some(store) if let Err(error) = store.put(matrix).await => {
                say(format_args!("the matrix is not in the history: {error}"));
                Status::Incomplete
            }
            _ => Status::Passed,
        }
    }
}

/// The artifacts called `name`, as the run of `event` sees them.
pub(super) struct ArtifactHistory<'a> {
    pub(super) github: &'a GitHub,
    pub(super) name: &'a str,
    pub(super) config: &'a Config,
    pub(super) event: &'a Event,
    /// The pull request, if the caller has already asked for it.
    pub(super) pull: Option<&'a PullRequest>,
}

impl ArtifactHistory<'_> {
    /// Gives `matrix` its changes, and the problems that they show. Each baseline goes to `visit`.
    pub(super) async fn hold_to_baseline(
        &self,
        matrix: &mut Matrix,
        plan: Option<&Plan>,
        visit: &mut dyn FnMut(Matrix),
    ) {
        let Self { github, name, config, event, pull } = *self;
        let base = Base::of(matrix, Some(github), event, pull).await;
        let search = baseline::artifacts::compare(github, name, base, matrix, config, visit).await;
        check_baseline(matrix, search.map_err(say), plan);
        misses::note_from_artifacts(github, name, matrix).await;
    }
}
