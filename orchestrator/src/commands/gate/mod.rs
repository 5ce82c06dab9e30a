//! `gate`: all that the last job of a workflow does, in one step.
//!
//! 1. [`gather`] fetches the reports of every attempt, with what each job said of its own end.
//! 2. They are merged under the plan, with the budget that the jobs ran under, and held to the jobs' results and to the baseline.
//! 3. The matrix is uploaded, to be a later baseline and a fork's comment, and then published.
//!
//! Once the arguments are accepted, whatever goes wrong still ends in a comment that says so.

mod gather;

use gpumatrix_host::console::{print_text, say};
use gpumatrix_host::files::read_text;
use gpumatrix_host::{block_on, environment, origin};
use gpumatrix_matrix::completeness::{self, Conclusion, JobStatus, JobStatuses};
use gpumatrix_matrix::config::{Config, HistoryPlace};
use gpumatrix_matrix::matrix::Matrix;
use gpumatrix_matrix::merge::{self, Inputs, MergeOptions, Runs};
use gpumatrix_matrix::plan::Plan;
use gpumatrix_matrix::problem::{Problem, ProblemKind};
use gpumatrix_matrix::verdict::Status;
use gpumatrix_templates::text;
use miette::{IntoDiagnostic, bail};

use super::baseline::BaselineArgs;
use super::job_results;
use super::merge::RulesArgs;
use super::plan::JobSelection;
use super::publisher::{PublishArgs, Publisher};
use super::shared_plan;
use crate::github::artifact_service::ArtifactService;
use crate::github::artifacts::{MATRIX_ARTIFACT, REPORT_ARTIFACTS};
use crate::github::event::Event;
use crate::github::{GitHub, archive};
use crate::history::Store;
use gather::{Files, Gathered};

const NOTHING_UPLOADED: &str =
    "no job uploaded a report: either none ran, or they lack the action before `gpumatrix run`";

#[derive(clap::Args)]
#[command(mut_arg("history", |history| history.help(
    "Take the baseline from there, and store the matrix there: a folder, or s3://BUCKET/PREFIX [default: the config's if it is in reach, or else the artifacts]"
)))]
pub(crate) struct Args {
    #[command(flatten)]
    selection: JobSelection,
    #[command(flatten)]
    publish: PublishArgs,
    #[command(flatten)]
    baseline: BaselineArgs,
    #[command(flatten)]
    rules: RulesArgs,
}

pub(crate) fn execute(arguments: &Args, config: &Config) -> miette::Result<Status> {
    let mut plan = arguments.selection.plan(config)?;
    let templates = super::templates(config)?;
    let artifact = &arguments.publish.artifact;
    if artifact.starts_with(REPORT_ARTIFACTS) {
        bail!("--artifact must not start with `{REPORT_ARTIFACTS}`, as those with reports do");
    }
    block_on(async {
        let service = ArtifactService::from_environment()?;
        let github = GitHub::of_repository()?;
        let history = history(arguments, config).await;
        let baseline = arguments.baseline.open(Some(&history))?;

        let Gathered { mut inputs, files, statuses } = gather::gather(&service).await;
        let is_silent =
            inputs.files.is_empty() && inputs.problems.is_empty() && statuses.is_empty();
        if is_silent && !plan.rows.is_empty() {
            inputs.problems.push(Problem::new(ProblemKind::Missing, NOTHING_UPLOADED));
        }
        let shared = shared_plan::add_allotment(&service, &mut plan).await;
        let mut matrix = merged(inputs, files, &plan, config, &arguments.rules)?;
        matrix.problems.extend(shared.problem(&matrix));
        let event = Event::from_environment();
        // The tracking issue is about whatever was tested, and a check is about this run's commit.
        if let Err(cause) = job_results::check_commit(&matrix, &event)
            && !arguments.publish.issue
        {
            matrix.problems.push(Problem::new(ProblemKind::Mismatch, cause));
        }
        let run = github.as_ref().zip(environment::run_id());
        let statuses = identified(statuses, config, run).await;
        completeness::check_job_statuses(&mut matrix, &statuses);
        if let Some(results) = &arguments.publish.jobs {
            let conclusion = Conclusion::of(results, arguments.selection.empty_matrices());
            job_results::check_jobs(&mut matrix, conclusion, &statuses, run).await;
        }
        let kept = baseline.compare_and_store(&mut matrix, Some(&plan), config).await;
        let uploaded = upload(&service, artifact, &matrix).await;
        if let Err(error) = &uploaded {
            say(format_args!("the matrix was not uploaded as `{artifact}`: {error}"));
        }
        print_text(&text::summary(&matrix))?;

        let mut publisher = Publisher {
            arguments: &arguments.publish,
            history: Some(&history),
            config,
            templates: &templates,
            event: &event,
            matrix,
            has_failed: uploaded.is_err(),
        };
        match &github {
            Some(github) => {
                let target = publisher.target(github).await;
                publisher.publish(github, target).await?;
            }
            None => publisher.summarize_only()?,
        }
        Ok(publisher.status().max(kept))
    })
}

/// Where the baseline comes from. Every gate uploads its matrix, so the artifacts can stand in for the config's place.
async fn history(arguments: &Args, config: &Config) -> String {
    if let Some(given) = &arguments.baseline.history {
        return given.clone();
    }
    let artifact = &arguments.publish.artifact;
    let own_artifacts = format!("artifacts:{artifact}");
    let Some(place) = &config.history else { return own_artifacts };
    if let HistoryPlace::Artifacts(_) = HistoryPlace::of(place) {
        // A gate with artifacts of its own, such as the nightly one, has rows of its own.
        return if artifact == MATRIX_ARTIFACT { place.clone() } else { own_artifacts };
    }
    // A fork has no keys to a bucket, and a hosted runner lacks the folder.
    if let Err(error) = Store::check_reach(place).await {
        say(format_args!(
            "the config's history is out of reach, so the artifacts stand in: {error}"
        ));
        return own_artifacts;
    }
    place.clone()
}

/// Takes the `files`, so that their memory is free afterwards.
#[expect(clippy::needless_pass_by_value)]
fn merged(
    inputs: Inputs,
    files: Files,
    plan: &Plan,
    config: &Config,
    rules: &RulesArgs,
) -> miette::Result<Matrix> {
    let runs = environment::workflow_runs();
    let options = MergeOptions {
        plan: Some(plan),
        config: rules.config(config),
        runs: if runs.is_empty() { Runs::Latest } else { Runs::These(&runs) },
        redactor: &environment::redactor(config),
        is_one_job: false,
    };
    let open = |path: &_| files.open(path);
    let mut matrix = merge::merge(inputs, open, &options).or_else(|error| {
        let problems = vec![Problem::new(ProblemKind::Unreadable, error.to_string())];
        merge::merge(Inputs { problems, ..Inputs::default() }, open, &options)
    })?;
    if matrix.origin.time == 0 {
        // No report says what was tested.
        matrix.origin = origin::detect(".".as_ref());
    }
    Ok(matrix)
}

/// Finds the row of each job that wrote no report, and the jobs' names if they are needed.
async fn identified(
    mut all: Vec<JobStatus>,
    config: &Config,
    run: Option<(&GitHub, u64)>,
) -> JobStatuses {
    for ended in all.iter_mut().filter(|ended| ended.rows.is_empty()) {
        // Any job may use the action, so its matrix need not be a row.
        let row = config.row(&ended.given_row, ended.runner_os.as_deref(), read_text);
        ended.rows.extend(row.ok().map(|row| row.id));
    }
    let mut statuses = JobStatuses { all, ..JobStatuses::default() };
    if let Some((github, run)) = run.filter(|_| statuses.needs_names()) {
        match github.job_names(run).await {
            Ok(names) => statuses.names = names,
            Err(error) => say(format_args!("which job was run again is not known: {error}")),
        }
    }
    statuses
}

async fn upload(service: &ArtifactService, name: &str, matrix: &Matrix) -> miette::Result<()> {
    let mut file = Vec::new();
    matrix.encode(&mut file).into_diagnostic()?;
    let archive = archive::pack(&[("matrix.gmx".to_owned(), file)]).into_diagnostic()?;
    Ok(service.replace(name, &archive).await?)
}
