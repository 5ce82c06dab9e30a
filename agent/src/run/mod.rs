//! `run`: one job, from the probe to the closed report.
//!
//! For each suite, the [`dispatcher`] decides what happens, and the [`driver`] makes it happen through a
//! harness. The exit code then comes from merging the report, as `merge` would.
//!
//! Imports go one way: `run` uses `harness`, and both use `probe`.

mod args;
mod dispatcher;
mod driver;
mod history;
mod share;
mod suite;
pub mod summary;

use std::collections::HashSet;

use gpumatrix_host::console::say;
use gpumatrix_host::load;
use gpumatrix_matrix::config::{Config, Suite};
use gpumatrix_matrix::plan::PlannedRow;
use gpumatrix_matrix::text::{counted, suggestion};
use gpumatrix_matrix::verdict::{Status, Verdict};
use miette::{IntoDiagnostic, bail};

pub use args::{JobArgs, RunArgs};

use crate::harness::Kind;
use crate::process::Signals;
use dispatcher::Refusal;
use suite::{RowRun, SuiteResult, SuiteRun};

pub async fn run(arguments: &RunArgs, config: &Config) -> miette::Result<Status> {
    let row = arguments.job.row(config)?;
    let declared = arguments.job.declared(&row)?;
    let baseline = arguments.baseline.as_deref().map(load::matrix).transpose()?;
    let mut suites = Vec::new();
    for (name, suite) in chosen_suites(arguments, config, &row)? {
        let kind = kind_of(&suite, arguments)?;
        suites.push((name, suite, kind));
    }
    let allotment = share::allotment(arguments.plan.as_deref(), &suites[0].1.cwd)?;
    let mut signals = Signals::listen().into_diagnostic()?;
    let row_run = tokio::select! {
        row_run = RowRun::probe(arguments, config, row, declared, allotment) => row_run,
        signal = signals.next() => {
            say(format_args!("stopped by {signal} during the probe"));
            return Ok(Status::Incomplete);
        }
    };
    suites.retain(|(name, suite, _)| row_run.is_for(name, suite));
    if suites.is_empty() && arguments.job.suite.is_none() {
        say("no suite is for this row, so it has no report");
        return Ok(Status::Incomplete);
    }
    let mut status = Status::Passed;
    for (index, (name, suite, kind)) in suites.iter().enumerate() {
        let baseline = baseline.as_ref();
        let run =
            SuiteRun { name, suite, kind: *kind, baseline, is_first: index == 0, challenged: None };
        let mut outcome = row_run.run_suite(run.clone(), &mut signals).await?;
        status = status.max(outcome.status);
        if arguments.challenge_skips
            && !outcome.was_interrupted
            && let Some(challenged) = challenged(&outcome, config)
        {
            let run = SuiteRun { challenged: Some(challenged), is_first: false, ..run };
            outcome = row_run.run_suite(run, &mut signals).await?;
        }
        if outcome.was_interrupted {
            return Ok(status.max(Status::Incomplete));
        }
    }
    Ok(status)
}

/// What the suite's command is, if the options can go with that.
fn kind_of(suite: &Suite, arguments: &RunArgs) -> miette::Result<Kind> {
    let kind = Kind::of(suite)?;
    match kind {
        Kind::Junit if arguments.jobs > 1 || arguments.shard.is_some() || arguments.retries > 0 => {
            bail!(
                help = "use the harness's own options for that",
                "-j, --shard and --retries do not work with --junit"
            )
        }
        Kind::Pytest { may_be_whole: false } if arguments.jobs > 1 => {
            Err(Refusal::JobsWithScript.into())
        }
        _ => Ok(kind),
    }
}

/// The skipped tests that the config lists, if there are any and they can be run again.
fn challenged(outcome: &SuiteResult, config: &Config) -> Option<HashSet<String>> {
    let skipped =
        outcome.matrix.entries_with(|result| result.verdict() == Verdict::Skipped).into_iter();
    let listed = skipped.filter(|entry| {
        config
            .challenge
            .iter()
            .any(|listed| listed.matches(entry.test, &outcome.matrix.reason(entry.result)))
    });
    let tests: HashSet<_> = listed.map(|entry| entry.test.to_owned()).collect();
    match (tests.len(), outcome.can_run_again) {
        (0, _) => say("no skip is challenged: none here is listed under `challenge` in the config"),
        (_, false) => say(
            "no skip is challenged: that needs a command that is one pytest or one GoogleTest program",
        ),
        (count, true) => {
            say(format_args!("challenging the skips of {}, with no vote", counted(count, "test")));
        }
    }
    (!tests.is_empty() && outcome.can_run_again).then_some(tests)
}

/// The command that was given, or else the config's for `--suite`, or else all of the row's.
fn chosen_suites(
    arguments: &RunArgs,
    config: &Config,
    row: &PlannedRow,
) -> miette::Result<Vec<(String, Suite)>> {
    let overridden = |mut suite: Suite| {
        if !arguments.junit.is_empty() {
            suite.junit.clone_from(&arguments.junit);
        }
        suite.runs_to_end |= arguments.runs_to_end;
        Suite { harness: arguments.harness.or(suite.harness), ..suite }
    };
    if !arguments.command.is_empty() {
        let name = arguments.job.suite(config);
        let configured = config.suites.get(name).cloned().unwrap_or_default();
        let command = arguments.command.clone();
        // What the config says of its own command does not hold for this one.
        let suite =
            Suite { command, cwd: ".".into(), junit: Vec::new(), harness: None, ..configured };
        return Ok(vec![(name.to_owned(), overridden(suite))]);
    }
    let names: Vec<_> = match &arguments.job.suite {
        Some(name) => vec![name],
        None if row.suites.is_empty() => config.suites.keys().collect(),
        None => row.suites.iter().collect(),
    };
    if names.is_empty() {
        bail!(
            help = "for example: gpumatrix run -- pytest tests",
            "there is no command to run, and no suite in the config"
        );
    }
    let each = names.into_iter().map(|name| match config.suites.get(name) {
        Some(suite) if suite.command.is_empty() => {
            bail!(help = "give one after `--`", "the suite `{name}` has no command")
        }
        Some(suite) => Ok((name.clone(), overridden(suite.clone()))),
        None => bail!(
            help = suggestion(name, config.suites.keys().map(String::as_str)),
            "unknown suite `{name}`"
        ),
    });
    each.collect()
}
