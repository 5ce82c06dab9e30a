use std::path::PathBuf;

use clap::{Args as _, FromArgMatches};
use gpumatrix_agent::run::RunArgs;
use gpumatrix_host::console::say;
use gpumatrix_host::{block_on, files, origin};
use gpumatrix_host::{environment, reports};
use gpumatrix_matrix::config::{Config, HistoryPlace};
use gpumatrix_matrix::matrix::Matrix;
use gpumatrix_matrix::merge::{Inputs, MergeOptions, Runs};
use gpumatrix_matrix::report::Origin;
use gpumatrix_matrix::text::some_of;
use gpumatrix_matrix::verdict::Status;
use miette::{bail, miette};

use super::baseline::BaselineArgs;
use super::plan::Selection;
use super::show::{Format, show};
use crate::history;
use crate::sweep::{self, Folder, RowFolder};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    selection: Selection,
    /// The folder for the reports, the logs and matrix.gmx. An earlier sweep's are replaced
    #[arg(short, long, value_name = "DIR", default_value = "gpumatrix-sweep")]
    output: PathBuf,
    /// Run only the rows that the sweep in that folder did not finish
    #[arg(long)]
    resume: bool,
    /// Afterwards, run the skipped tests that the config lists under `challenge`, with no vote
    #[arg(long)]
    challenge_skips: bool,
    #[command(flatten)]
    baseline: BaselineArgs,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Further options for each row's `run`, such as `-j 8`
    #[arg(last = true, value_name = "RUN_OPTIONS")]
    options: Vec<String>,
}

pub(crate) fn execute(arguments: &Args, config: &Config) -> miette::Result<Status> {
    check_options(&arguments.options)?;
    let mut plan = arguments.selection.plan(config)?;
    let unreachable: Vec<_> =
        plan.rows.extract_if(.., |row| row.launch.route.is_none()).map(|row| row.id).collect();
    if plan.rows.is_empty() {
        bail!(help = "give rows a `launch` in gpumatrix.yml", "there is no row to sweep");
    } else if config.suites.is_empty() {
        bail!(help = "list them under `suites` in gpumatrix.yml", "there is no suite to run");
    } else if !unreachable.is_empty() {
        say(format_args!(
            "leaving out the rows that have no `launch`: {}",
            some_of(&unreachable, 5)
        ));
    }
    plan.left_out.extend(unreachable);
    let usual = config.folder().join(history::DEFAULT_FOLDER).to_string_lossy().into_owned();
    // Nobody would upload a sweep's matrix.
    let is_writable = |place: &&str| !matches!(HistoryPlace::of(place), HistoryPlace::Artifacts(_));
    let history = arguments.baseline.history(config).filter(is_writable).unwrap_or(&usual);
    let baseline = arguments.baseline.open(Some(history))?;
    let origin = Origin { event: Some("sweep".into()), ..origin::detect(config.folder()) };
    let folder = Folder::open(&arguments.output, &origin, config, arguments.resume)?;
    let mut options = arguments.options.clone();
    options.extend(arguments.challenge_skips.then(|| "--challenge-skips".to_owned()));

    let (matrix, kept) = block_on(async {
        let lost_rows = sweep::run(
            &plan.rows,
            config,
            &folder,
            &origin,
            &options,
            matches!(HistoryPlace::of(history), HistoryPlace::Bucket { .. }),
        )
        .await?;
        let rows = plan.rows.iter().map(|row| folder.row(&row.id));
        let folders: Vec<_> =
            rows.filter(RowFolder::has_reports).map(|row| row.reports()).collect();
        let inputs =
            Inputs { lost_rows: lost_rows.into_iter().collect(), ..reports::find(&folders) };
        let options = MergeOptions {
            plan: Some(&plan),
            config,
            runs: Runs::All,
            redactor: &environment::redactor(config),
            is_one_job: false,
        };
        let mut matrix = Matrix { origin, ..reports::merge(inputs, &options)? };
        let kept = baseline.compare_and_store(&mut matrix, Some(&plan), config).await;
        Ok((matrix, kept))
    })?;
    let saved = files::save_matrix(&matrix, &folder.matrix()).map(|()| {
        say(format_args!("matrix: {}", folder.matrix().display()));
        Status::Passed
    });
    let shown = show(&matrix, arguments.format, config, Some(history));
    // Exit 2 would say that nothing was run.
    let delivered = [saved.map_err(miette::Report::from), shown]
        .map(|outcome| outcome.map_err(say).unwrap_or(Status::Incomplete));
    Ok(delivered.into_iter().fold(matrix.status().max(kept), Status::max))
}

/// A mistake here would otherwise cost a start on every machine.
fn check_options(options: &[String]) -> miette::Result<()> {
    let parser = RunArgs::augment_args(clap::Command::new("run").no_binary_name(true));
    let run = parser
        .try_get_matches_from(options)
        .and_then(|matches| RunArgs::from_arg_matches(&matches));
    let run = run.map_err(|error| {
        miette!(
            "in the options for `run`, {}",
            error.to_string().lines().next().unwrap_or_default()
        )
    })?;
    if !run.command.is_empty() || run.shard.is_some() {
        bail!("a sweep runs the config's suites whole, so it takes neither a command nor --shard");
    }
    Ok(())
}
