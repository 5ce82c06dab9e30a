use std::path::PathBuf;
use std::sync::LazyLock;

use gpumatrix_host::console::say;
use gpumatrix_host::reports;
use gpumatrix_host::{block_on, environment, files, load, origin};
use gpumatrix_matrix::config::{Config, HistoryPlace};
use gpumatrix_matrix::matrix::Matrix;
use gpumatrix_matrix::merge::{MergeOptions, Runs};
use gpumatrix_matrix::plan::Plan;
use gpumatrix_matrix::problem::ProblemKind;
use gpumatrix_matrix::verdict::Status;
use miette::miette;

use super::baseline::BaselineArgs;
use super::show::{Format, show};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Reports, JUnit files, and folders to search for them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    plan: PlanArgs,
    #[command(flatten)]
    baseline: BaselineArgs,
    /// Count the reports of this workflow run. It can be repeated [default: this run, or else the latest]
    #[arg(long = "run", value_name = "ID")]
    runs: Vec<u64>,
    #[command(flatten)]
    rules: RulesArgs,
    /// Where to write the matrix
    #[arg(short, long, value_name = "MATRIX")]
    output: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(clap::Args)]
pub(crate) struct RulesArgs {
    /// Judge each report by the rules and epoch that it ran under, not by this checkout's. The rows stay the plan's
    #[arg(long)]
    own_rules: bool,
}

impl RulesArgs {
    /// The config to merge with. Where there is none, `merge` takes the rules that each report carries, as data.
    pub(crate) fn config<'a>(&self, ours: &'a Config) -> &'a Config {
        static NONE: LazyLock<Config> = LazyLock::new(Config::default);
        if self.own_rules { &NONE } else { ours }
    }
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

pub(crate) fn execute(arguments: &Args, config: &Config) -> miette::Result<Status> {
    let inputs = arguments.paths.iter().chain(&arguments.plan.plan).map(PathBuf::as_path);
    super::refuse_to_overwrite(arguments.output.as_deref(), inputs.chain(config.files()))?;
    let plan = arguments.plan.load(config)?;
    let history = arguments.baseline.history(config);
    let own_runs = environment::workflow_runs();
    let wanted = if arguments.runs.is_empty() { &own_runs } else { &arguments.runs };
    let options = MergeOptions {
        plan: plan.as_ref(),
        config: arguments.rules.config(config),
        runs: if wanted.is_empty() { Runs::Latest } else { Runs::These(wanted) },
        redactor: &environment::redactor(config),
        is_one_job: false,
    };
    let (matrix, kept) = block_on(async {
        let baseline = arguments.baseline.open(history)?;
        let mut matrix = reports::merge(reports::find(&arguments.paths), &options)?;
        if matrix.origin.time == 0 {
            // Bare JUnit says nothing of itself, so the job that merges it speaks for it.
            matrix.origin = origin::detect(".".as_ref());
        }
        if matrix.origin.run_id.is_some() && !arguments.runs.is_empty() {
            // The run that chose the reports answers for them.
            matrix.origin.run_id = own_runs.first().copied().or(matrix.origin.run_id);
        }
        let kept = baseline.compare_and_store(&mut matrix, plan.as_ref(), config).await;
        Ok((matrix, kept))
    })?;
    if let Some(path) = &arguments.output {
        files::save_matrix(&matrix, path)?;
    }
    if !matches!(arguments.format, Format::Text) {
        diagnose(&matrix);
    }
    // The page would download a month of artifacts for its trends.
    let history = history.filter(|it| !matches!(HistoryPlace::of(it), HistoryPlace::Artifacts(_)));
    let status = show(&matrix, arguments.format, config, history);
    // Freeing a million cells one by one would only delay the exit.
    std::mem::forget(matrix);
    Ok(status?.max(kept))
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
    for note in &matrix.notes {
        say(format_args!("{}: {}", note.row, note.message));
    }
    if !matrix.planned {
        say("there is no plan, so gpumatrix cannot know whether a row is missing");
    }
}
