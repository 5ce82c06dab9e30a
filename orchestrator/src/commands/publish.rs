//! `publish`: takes a matrix from a file or from the run that has ended, checks it, and has it published.

use std::path::PathBuf;

use gpumatrix_host::console::{print_text, say};
use gpumatrix_host::environment::is_github_actions;
use gpumatrix_host::{block_on, environment, load};
use gpumatrix_matrix::completeness::{self, Conclusion, JobStatuses};
use gpumatrix_matrix::config::Config;
use gpumatrix_matrix::matrix::Matrix;
use gpumatrix_matrix::problem::{Problem, ProblemKind};
use gpumatrix_matrix::verdict::Status;
use gpumatrix_templates::markdown::COMMENT_BYTES;
use miette::{bail, miette};

use super::baseline::ArtifactHistory;
use super::job_results::{check_commit, check_jobs};
use super::merge::PlanArgs;
use super::publisher::{PublishArgs, Publisher};
use crate::github::GitHub;
use crate::github::event::{Event, PullRequest};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A file that `merge -o` wrote [default on workflow_run: the artifact of the run that ended]
    matrix: Option<PathBuf>,
    /// Print the comment, and send nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    common: PublishArgs,
    /// The history behind the issue's findings [default: the config's, the sweeps' or the artifacts]
    #[arg(long, value_name = "URL")]
    history: Option<String>,
    #[command(flatten)]
    plan: PlanArgs,
}

pub(crate) fn execute(arguments: &Args, config: &Config) -> miette::Result<Status> {
    let templates = super::templates(config)?;
    let event = Event::from_environment();
    if let Some(why) = event.why_nothing_ran().filter(|_| arguments.matrix.is_none()) {
        say(format_args!("{why}, so there is no result to publish"));
        return Ok(Status::Passed);
    }
    block_on(async {
        let is_offline = arguments.dry_run && arguments.matrix.is_some();
        let github = if is_offline { None } else { GitHub::of_repository()? };
        let matrix = trusted_matrix(arguments, config, &event, github.as_ref()).await?;
        let mut publisher = Publisher {
            arguments: &arguments.common,
            history: arguments.history.as_deref(),
            config,
            templates: &templates,
            event: &event,
            matrix,
            has_failed: false,
        };
        match github {
            _ if arguments.dry_run && publisher.keeps_issue() => {
                print_text(&publisher.morning_report(None).await?.body)?;
            }
            _ if arguments.dry_run => print_text(&publisher.text(COMMENT_BYTES)?)?,
            Some(github) => {
                let target = publisher.target(&github).await;
                add_baseline(&mut publisher, &github, target.pull.as_ref(), &arguments.plan)
                    .await?;
                publisher.publish(&github, target).await?;
            }
            None if is_github_actions()
                || environment::variable("GITHUB_STEP_SUMMARY").is_some() =>
            {
                publisher.summarize_only()?;
            }
            None => drop(GitHub::required()?),
        }
        Ok(publisher.status())
    })
}

/// The matrix, held to our own plan if it comes from a run that a fork may have controlled.
async fn trusted_matrix(
    arguments: &Args,
    config: &Config,
    event: &Event,
    github: Option<&GitHub>,
) -> miette::Result<Matrix> {
    let mut matrix = match (&arguments.matrix, github, event.number("/workflow_run/id")) {
        (Some(path), ..) => load::matrix(path)?,
        (None, Some(github), Some(run)) => {
            let artifacts = github
                .artifacts(
                    &format!("actions/runs/{run}"),
                    &arguments.common.artifact,
                    usize::MAX,
                    |_| true,
                )
                .await?;
            github.first_matrix(&artifacts).await.unwrap_or_else(|| Matrix {
                problems: vec![Problem::new(
                    ProblemKind::Missing,
                    format!("the run left no readable artifact `{}`", arguments.common.artifact),
                )],
                ..Matrix::default()
            })
        }
        _ => bail!(
            "name a MATRIX: only with a token, on the event workflow_run, is there a run to take it from"
        ),
    };
    check_commit(&matrix, event).map_err(|cause| miette!("{cause}"))?;
    if event.is_second_stage() {
        (matrix.planned, matrix.changes) = (false, None);
    }
    let runs = environment::workflow_runs();
    completeness::check_run(&mut matrix, &runs);
    if let Some(plan) = arguments
        .plan
        .load(config)?
        .filter(|_| event.is_second_stage() || arguments.plan.is_given())
    {
        completeness::check(&mut matrix, Some(&plan));
    }
    let results = arguments.common.jobs.as_deref().or(event.text("/workflow_run/conclusion"));
    if let Some(results) = results {
        let run = github.zip(runs.last().copied());
        check_jobs(&mut matrix, Conclusion::of(results, 0), &JobStatuses::default(), run).await;
    }
    Ok(matrix)
}

/// A matrix that was merged without a baseline gets one.
async fn add_baseline(
    publisher: &mut Publisher<'_>,
    github: &GitHub,
    pull: Option<&PullRequest>,
    plan: &PlanArgs,
) -> miette::Result<()> {
    if publisher.matrix.changes.is_some() || !is_github_actions() && publisher.is_of_sweep() {
        return Ok(());
    }
    let Publisher { arguments, config, event, .. } = *publisher;
    let plan = plan.load(config)?;
    let artifacts = ArtifactHistory { github, name: &arguments.artifact, config, event, pull };
    artifacts.hold_to_baseline(&mut publisher.matrix, plan.as_ref(), &mut drop).await;
    Ok(())
}
