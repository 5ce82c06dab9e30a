use std::collections::HashSet;
use std::time::Duration;

use gpumatrix_host::block_on;
use gpumatrix_host::console::say;
use gpumatrix_host::environment::run_id;
use gpumatrix_matrix::config::{Config, parse_duration};
use gpumatrix_matrix::text::some_of;
use gpumatrix_matrix::verdict::Status;
use miette::miette;
use tokio::time::{Instant, sleep};

use super::merge::PlanArgs;
use crate::github::GitHub;
use crate::github::jobs::WorkflowJob;

/// The token of a workflow may make 1,000 requests an hour, for the whole repository.
const LOOK_EVERY: Duration = Duration::from_mins(1);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    plan: PlanArgs,
    /// How long to wait at most
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    deadline: Duration,
}

/// It succeeds at the deadline too: the merge that follows says which rows are missing.
pub(crate) fn execute(arguments: &Args, config: &Config) -> miette::Result<Status> {
    let plan =
        arguments.plan.load(config)?.ok_or_else(|| miette!("there are no rows to wait for"))?;
    let run = run_id().ok_or_else(|| miette!("GITHUB_RUN_ID must be set"))?;
    block_on(async {
        let (github, deadline) = (GitHub::required()?, Instant::now() + arguments.deadline);
        loop {
            let mut waiting: Vec<_> = plan.rows.iter().map(|row| row.id.as_str()).collect();
            match github.jobs(run).await {
                Err(error) if error.is_refusal() => return Err(error.into()),
                Err(error) => say(error),
                Ok(jobs) => {
                    let ended = jobs.iter().filter(|job| job.has_ended());
                    let words: HashSet<_> = ended.flat_map(WorkflowJob::words).collect();
                    waiting.retain(|row| !words.contains(row));
                }
            }
            if waiting.is_empty() {
                return Ok(Status::Passed);
            }
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() {
                say(format_args!("the deadline has passed without {}", some_of(&waiting, 20)));
                return Ok(Status::Passed);
            }
            say(format_args!("waiting for {}", some_of(&waiting, 5)));
            sleep(LOOK_EVERY.min(arguments.deadline / 4).min(left)).await;
        }
    })
}
