use std::path::PathBuf;

use gpumatrix_host::console::say;
use gpumatrix_host::reports::merge;
use gpumatrix_host::{block_on, environment, files, load, origin};
use gpumatrix_matrix::config::Config;
use gpumatrix_matrix::matrix::{Changes, Matrix};
use gpumatrix_matrix::merge::MergeOptions;
use gpumatrix_matrix::plan::Plan;
use gpumatrix_matrix::problem::ProblemKind;
use gpumatrix_matrix::verdict::Status;
use miette::miette;

use super::show::{Format, show};
use crate::history::Store;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Reports, JUnit files, and folders to search for them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    plan: PlanArgs,
    #[command(flatten)]
    keeping: Keeping,
    /// Where to write the matrix
    #[arg(short, long, value_name = "MATRIX")]
    output: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(clap::Args)]
pub(crate) struct PlanArgs {
    /// The rows and suites that must have reported [default: the config's]
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    /// Expect only the config's rows of this tier
    #[arg(long, value_name = "NAME", conflicts_with = "plan")]
    tier: Option<String>,
}

impl PlanArgs {
    pub(crate) fn is_given(&self) -> bool {
        self.plan.is_some() || self.tier.is_some()
    }

    pub(crate) fn load(&self, config: &Config) -> miette::Result<Option<Plan>> {
        match &self.plan {
            Some(path) => Ok(Some(load::plan(path)?)),
            None => config.plan(self.tier.as_deref()).map_err(|cause| miette!("{cause}")),
        }
    }
}

/// What a new matrix is compared with, and where it is kept.
#[derive(clap::Args)]
pub(crate) struct Keeping {
    /// An earlier matrix to compare with [default: the history's latest of the default branch]
    #[arg(long, value_name = "MATRIX")]
    baseline: Option<PathBuf>,
    /// Store the matrix there: a folder, or s3://BUCKET/PREFIX [default: the config's]
    #[arg(long, value_name = "URL")]
    history: Option<String>,
}

impl Keeping {
    pub(crate) fn history<'a>(&'a self, config: &'a Config) -> Option<&'a str> {
        // Workflows upload artifacts themselves.
        self.history
            .as_deref()
            .or(config.history.as_deref().filter(|history| !history.starts_with("artifacts:")))
    }

    /// Opens both before the work, so that a mistake in either costs nothing.
    pub(crate) fn open(
        &self,
        history: Option<&str>,
    ) -> miette::Result<(Option<Matrix>, Option<Store>)> {
        Ok((
            self.baseline.as_deref().map(load::matrix).transpose()?,
            history.map(Store::create).transpose()?,
        ))
    }
}

/// Compares and stores `matrix`. The status says whether that worked, which is no reason to lose the results.
pub(crate) async fn keep(
    matrix: &mut Matrix,
    baseline: Option<Matrix>,
    store: Option<&Store>,
) -> Status {
    matrix.changes = match (baseline, store) {
        (Some(baseline), _) => Some(Changes::between(&baseline, matrix)),
        (None, Some(store)) => store
            .compare(matrix)
            .await
            .map_err(|error| say(format_args!("no baseline: {error}")))
            .unwrap_or_default(),
        (None, None) => None,
    };
    match store {
        Some(store) if let Err(error) = store.put(matrix).await => {
            say(format_args!("the matrix is not in the history: {error}"));
            Status::Incomplete
        }
        _ => Status::Passed,
    }
}

pub(crate) fn execute(arguments: &Args, config: &Config) -> miette::Result<Status> {
    let inputs = arguments.paths.iter().chain(&arguments.plan.plan).map(PathBuf::as_path);
    super::refuse_to_overwrite(arguments.output.as_deref(), inputs.chain(config.files()))?;
    let plan = arguments.plan.load(config)?;
    let history = arguments.keeping.history(config);
    let (baseline, store) = arguments.keeping.open(history)?;
    let mut matrix = merged(&arguments.paths, plan.as_ref(), config)?;
    let kept = block_on(async { Ok(keep(&mut matrix, baseline, store.as_ref()).await) })?;
    if let Some(path) = &arguments.output {
        files::save_matrix(&matrix, path)?;
    }
    if !matches!(arguments.format, Format::Text) {
        diagnose(&matrix);
    }
    let status = show(&matrix, arguments.format, config, history);
    // Freeing a million cells one by one would only delay the exit.
    std::mem::forget(matrix);
    Ok(status?.max(kept))
}

pub(crate) fn merged(
    paths: &[PathBuf],
    plan: Option<&Plan>,
    config: &Config,
) -> miette::Result<Matrix> {
    let options = MergeOptions {
        plan,
        is_one_job: false,
        rules: config.path.as_ref().map(|_| &config.rules[..]),
        default_suite: config.default_suite(),
        redactor: &environment::redactor(),
    };
    let mut matrix = merge(paths, &options)?;
    if matrix.origin.time == 0 {
        // Bare JUnit says nothing of itself, so the job that merges it speaks for it.
        matrix.origin = origin::detect(".".as_ref());
    }
    Ok(matrix)
}

/// What the text format would have said, for whoever reads only the log.
fn diagnose(matrix: &Matrix) {
    for (row, problem) in matrix.all_problems() {
        let row = row
            .filter(|_| problem.kind != ProblemKind::Unreadable)
            .map(|row| format!("{}: ", row.id));
        let suite = problem
            .suite
            .as_ref()
            .filter(|_| problem.kind == ProblemKind::Missing)
            .map(|suite| format!(" (suite {suite})"));
        say(format_args!(
            "{}{}{}",
            row.unwrap_or_default(),
            problem.message,
            suite.unwrap_or_default()
        ));
    }
    if !matrix.planned {
        say("there is no plan, so gpumatrix cannot know whether a row is missing");
    }
}
