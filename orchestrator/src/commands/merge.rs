use std::path::PathBuf;

use gpumatrix_agent::console::say;
use gpumatrix_agent::origin;
use gpumatrix_matrix::changes::Changes;
use gpumatrix_matrix::config::Config;
use gpumatrix_matrix::matrix::Matrix;
use gpumatrix_matrix::merge::{MergeOptions, merge};
use gpumatrix_matrix::plan::Plan;
use gpumatrix_matrix::problem::ProblemKind;
use gpumatrix_matrix::redact::Redactor;
use gpumatrix_matrix::verdict::Status;
use miette::miette;

use super::show::{Format, show};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Reports, JUnit files, and folders to search for them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The rows and suites that must have reported [default: the config's]
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    /// Expect only the config's rows of this tier
    #[arg(long, value_name = "NAME", conflicts_with = "plan")]
    tier: Option<String>,
    /// An earlier matrix to compare with
    #[arg(long, value_name = "MATRIX")]
    baseline: Option<PathBuf>,
    /// Where to write the matrix
    #[arg(short, long, value_name = "MATRIX")]
    output: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub(crate) fn execute(arguments: &Args, config: &Config) -> miette::Result<Status> {
    let plan = match &arguments.plan {
        Some(path) => Some(Plan::read(path)?),
        None => config.plan(arguments.tier.as_deref()).map_err(|cause| miette!("{cause}"))?,
    };
    let baseline = arguments.baseline.as_deref().map(Matrix::open).transpose()?;
    let mut matrix = merged(&arguments.paths, plan.as_ref(), config)?;
    matrix.changes = baseline.map(|baseline| Changes::between(&baseline, &matrix));
    if let Some(path) = &arguments.output {
        matrix.save(path)?;
    }
    if !matches!(arguments.format, Format::Text) {
        diagnose(&matrix);
    }
    let status = show(&matrix, arguments.format, config);
    // Freeing a million cells one by one would only delay the exit.
    std::mem::forget(matrix);
    status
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
        redactor: &Redactor::from_environment(),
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
