//! Waits for the test jobs of this workflow run, in a job that cannot `need` them because a runner may be offline.
//!
//! The wait is over when each row's jobs have ended. But a job's name may not hold its row's id, and after a failed
//! `plan` the jobs never come to exist. So it is also over when every other job of the run has ended.
//! GitHub lists a job only once those that it needs have ended, so that must be seen twice, with a pause between.

use std::collections::HashMap;
use std::time::Duration;

use gpumatrix_host::block_on;
use gpumatrix_host::console::say;
use gpumatrix_host::environment::{run_id, variable};
use gpumatrix_matrix::config::{Config, parse_duration};
use gpumatrix_matrix::plan::Plan;
use gpumatrix_matrix::text::{one_line, some_of};
use gpumatrix_matrix::verdict::Status;
use miette::miette;
use tokio::time::{Instant, sleep};

use super::merge::PlanArgs;
use crate::github::GitHub;
use crate::github::jobs::WorkflowJob;

/// The token of a workflow may make 1,000 requests an hour, for the whole repository.
const LOOK_EVERY: Duration = Duration::from_mins(1);
/// The pause where the last job did not succeed, so that hardly any will follow it.
const LOOK_AGAIN_SOON: Duration = Duration::from_secs(10);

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
        let mut watch = Watch::new(&plan, variable("RUNNER_NAME"));
        loop {
            let next = match github.jobs(run).await {
                Ok(jobs) => watch.look_at(&jobs),
                Err(error) if error.is_refusal() => return Err(error.into()),
                Err(error) => {
                    say(error);
                    Next::LookAgainIn(LOOK_EVERY)
                }
            };
            let pause = match next {
                Next::RowsHaveEnded => return Ok(Status::Passed),
                Next::RunHasEnded => {
                    say("every other job of the run has ended");
                    return Ok(Status::Passed);
                }
                Next::LookAgainIn(pause) => pause,
            };
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() {
                say(format_args!(
                    "the deadline has passed without {}",
                    some_of(&watch.awaited, 20)
                ));
                return Ok(Status::Passed);
            }
            say(format_args!("waiting for {}", some_of(&watch.awaited, 5)));
            sleep(pause.min(arguments.deadline / 4).min(left)).await;
        }
    })
}

#[derive(Debug, PartialEq)]
enum Next {
    RowsHaveEnded,
    RunHasEnded,
    LookAgainIn(Duration),
}

struct Watch {
    rows: Vec<String>,
    /// The runner of the job that waits.
    runner: Option<String>,
    /// The rows that have not ended, or where no job is named after any, the jobs.
    awaited: Vec<String>,
    /// How many jobs there were at the last look, if all others had ended.
    quiet_with: Option<usize>,
}

impl Watch {
    fn new(plan: &Plan, runner: Option<String>) -> Self {
        let rows: Vec<_> = plan.rows.iter().map(|row| row.id.clone()).collect();
        Self { awaited: rows.clone(), rows, runner, quiet_with: None }
    }

    fn look_at(&mut self, jobs: &[WorkflowJob]) -> Next {
        // A row may have several jobs, such as one for each shard.
        let mut have_ended = HashMap::new();
        for job in jobs {
            for word in job.words() {
                *have_ended.entry(word).or_insert(true) &= job.has_ended();
            }
        }
        self.awaited.clone_from(&self.rows);
        self.awaited.retain(|row| have_ended.get(row.as_str()) != Some(&true));
        if self.awaited.is_empty() {
            return Next::RowsHaveEnded;
        }

        let mut others: Vec<_> = jobs.iter().filter(|job| !job.has_ended()).collect();
        if let Some(own) =
            others.iter().position(|job| job.may_be_running_on(self.runner.as_deref()))
        {
            others.remove(own);
        }
        if !others.is_empty() || jobs.is_empty() {
            if !jobs.is_empty()
                && !self.rows.iter().any(|row| have_ended.contains_key(row.as_str()))
            {
                self.awaited = others.iter().map(|job| one_line(&job.name, 100)).collect();
            }
            self.quiet_with = None;
            return Next::LookAgainIn(LOOK_EVERY);
        }
        if self.quiet_with.replace(jobs.len()) == Some(jobs.len()) {
            return Next::RunHasEnded;
        }
        let last = jobs.iter().filter(|job| job.has_ended()).max_by_key(|job| &job.completed_at);
        let is_dead_end = last.is_some_and(|job| job.has_failed() || job.was_skipped());
        Next::LookAgainIn(if is_dead_end { LOOK_AGAIN_SOON } else { LOOK_EVERY })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const LATER: Next = Next::LookAgainIn(LOOK_EVERY);

    /// What follows each look, for the rows `a` and `b`. A job is `NAME:STATE`, and `report` is the one that waits.
    fn looks(lists: &[&str]) -> Vec<Next> {
        let job = |text: &str| {
            let (name, state) = text.split_once(':').unwrap();
            let has_ended = !["queued", "in_progress"].contains(&state);
            let status = if has_ended { "completed" } else { state };
            let job = json!({"name": name, "status": status, "conclusion": has_ended.then_some(state), "runner_name": name});
            serde_json::from_value(job).unwrap()
        };
        let (rows, runner) = (vec!["a".into(), "b".into()], Some("report".into()));
        let mut watch = Watch { rows, runner, awaited: Vec::new(), quiet_with: None };
        lists
            .iter()
            .map(|list| watch.look_at(&list.split(", ").map(job).collect::<Vec<_>>()))
            .collect()
    }

    #[test]
    fn jobs_that_will_never_exist_are_not_waited_for() {
        for ended in
            ["plan:failure", "plan:success, test:skipped", "test a:success, test:cancelled"]
        {
            let jobs = format!("{ended}, report:in_progress");
            let expected = [Next::LookAgainIn(LOOK_AGAIN_SOON), Next::RunHasEnded];
            assert_eq!(looks(&[&jobs, &jobs]), expected, "{ended}");
        }
    }

    #[test]
    fn the_gap_before_the_next_jobs_appear_is_not_the_end() {
        let planned = "plan:success, report:in_progress";
        let built = format!("{planned}, build:success");
        let testing = format!("{built}, py3.12:queued");
        let tested = format!("{built}, py3.12:success");
        assert_eq!(
            looks(&[planned, &built, &testing, &testing, &tested, &tested]),
            [LATER, LATER, LATER, LATER, LATER, Next::RunHasEnded]
        );
    }

    #[test]
    fn another_runners_job_is_not_taken_for_our_own() {
        assert_eq!(looks(&["py3.12:in_progress"; 2]), [LATER, LATER]);
    }

    #[test]
    fn a_row_has_ended_with_its_last_shard_whatever_else_runs() {
        let rest = "test (a 1):success, test b:failure, docs:queued, report:in_progress";
        let lists = ["in_progress", "success"].map(|state| format!("test (a 2):{state}, {rest}"));
        assert_eq!(looks(&[&lists[0], &lists[1]]), [LATER, Next::RowsHaveEnded]);
    }
}
