//! `run`: one job, from the probe to the closed report.
//!
//! The [`supervisor`] launches a harness until the work is done. The harness tells a [`session`]
//! what it sees, and the session writes the report. The exit code comes from merging that report.

mod args;
pub(crate) mod context;
mod history;
mod progress;
pub(crate) mod schedule;
pub(crate) mod session;
pub mod summary;
mod supervisor;

use std::collections::HashSet;
use std::path::Path;
use std::slice;

use gpumatrix_matrix::config::{Config, Suite};
use gpumatrix_matrix::facts::catalog::{self, FactGroup};
use gpumatrix_matrix::facts::{Device, Facts, Value};
use gpumatrix_matrix::matrix::Matrix;
use gpumatrix_matrix::merge::{MergeOptions, merge};
use gpumatrix_matrix::plan::PlannedRow;
use gpumatrix_matrix::problem::{Problem, ProblemKind};
use gpumatrix_matrix::redact::Redactor;
use gpumatrix_matrix::report::{Header, Record, ReportWriter, Source};
use gpumatrix_matrix::rule::RuleSet;
use gpumatrix_matrix::text::{counted, suggestion};
use gpumatrix_matrix::verdict::{Status, Verdict};
use miette::{IntoDiagnostic, bail};

pub use args::{JobArgs, RunArgs};
use context::{Run, Settings};
use history::History;

use crate::console::{CommandsPaused, say};
use crate::harness::AnyHarness;
use crate::origin;
use crate::probe::{self, Machine};
use crate::process::Signals;

/// What all suites of one `run` share.
struct Job<'a> {
    arguments: &'a RunArgs,
    config: &'a Config,
    row: PlannedRow,
    source: Source,
    machine: Facts,
    devices: Vec<Device>,
    /// Why no test may start.
    obstacle: Option<Problem>,
}

pub async fn run(arguments: &RunArgs, config: &Config) -> miette::Result<Status> {
    let row = config.row(&arguments.job.row)?;
    config.slip_in_row(&row.id).into_iter().for_each(say);
    let declared = arguments.job.declared(&row)?;
    let baseline = arguments.baseline.as_deref().map(Matrix::open).transpose()?;
    let mut suites = Vec::new();
    for (name, suite) in chosen_suites(arguments, config, &row)? {
        let harness = AnyHarness::for_suite(&suite, arguments)?;
        suites.push((name, suite, harness));
    }
    let mut signals = Signals::listen().into_diagnostic()?;
    let job = tokio::select! {
        job = Job::prepare(arguments, config, row, declared) => job,
        signal = signals.next() => {
            say(format_args!("stopped by {signal} during the probe"));
            return Ok(Status::Incomplete);
        }
    };
    let mut status = Status::Passed;
    for (index, (name, suite, harness)) in suites.into_iter().enumerate() {
        let pass = Pass {
            name: &name,
            suite: &suite,
            harness: &harness,
            baseline: baseline.as_ref(),
            is_first: index == 0,
            challenged: None,
        };
        let mut outcome = job.run_suite(pass.clone(), &mut signals).await?;
        status = status.max(outcome.matrix.status());
        if arguments.challenge_skips
            && !outcome.was_interrupted
            && let Some(challenged) = challenged(&outcome, config)
        {
            outcome = job
                .run_suite(
                    Pass { challenged: Some(challenged), is_first: false, ..pass },
                    &mut signals,
                )
                .await?;
        }
        if outcome.was_interrupted {
            return Ok(status.max(Status::Incomplete));
        }
    }
    Ok(status)
}

/// One run of one suite's command.
#[derive(Clone)]
struct Pass<'p> {
    name: &'p str,
    suite: &'p Suite,
    harness: &'p AnyHarness,
    baseline: Option<&'p Matrix>,
    is_first: bool,
    challenged: Option<HashSet<String>>,
}

struct Outcome {
    /// Of its report alone.
    matrix: Matrix,
    was_interrupted: bool,
    can_run_again: bool,
}

/// The skipped tests that the config lists, if there are any and they can be run again.
fn challenged(outcome: &Outcome, config: &Config) -> Option<HashSet<String>> {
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
        Suite { harness: arguments.harness.or(suite.harness), ..suite }
    };
    if !arguments.command.is_empty() {
        let suite =
            Suite { command: arguments.command.clone(), cwd: ".".into(), ..Suite::default() };
        return Ok(vec![(arguments.job.suite(config).to_owned(), overridden(suite))]);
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

impl<'a> Job<'a> {
    async fn prepare(
        arguments: &'a RunArgs,
        config: &'a Config,
        row: PlannedRow,
        declared: Option<Facts>,
    ) -> Self {
        let source = if declared.is_some() { Source::Declared } else { Source::Probed };
        let Machine { sheet, trouble, .. } = probe::for_row(&row, declared, config).await;
        let needs_gpu = !arguments.allow_no_gpu && !row.expects_no_gpu();
        let obstacle = trouble.filter(|_| needs_gpu).map(|trouble| {
            let message =
                format!("no working GPU: {trouble}. To run without one, pass --allow-no-gpu");
            Problem::new(ProblemKind::NoGpu, message)
        });
        Self {
            arguments,
            config,
            row,
            source,
            machine: sheet.facts,
            devices: sheet.devices,
            obstacle,
        }
    }

    /// Whether the machine is not what the row says. What only a session can tell is left for later.
    fn is_mismatched(&self) -> bool {
        let is_of_session =
            |fact: &&str| catalog::lookup(fact).is_some_and(|spec| spec.group == FactGroup::Python);
        self.row.expect.iter().any(|expect| match expect.condition.evaluate(&self.machine) {
            Some(holds) => !holds,
            None => !expect.condition.facts().iter().any(is_of_session),
        })
    }

    fn header(&self, Pass { name, suite, challenged, .. }: &Pass) -> Header {
        Header {
            is_challenge: challenged.is_some(),
            shard: self.arguments.shard,
            attempt: self.arguments.job.attempt,
            source: self.source,
            origin: origin::detect(&suite.cwd),
            command: suite.command.clone(),
            machine: self.machine.clone(),
            devices: self.devices.clone(),
            expect: self.row.expect.clone(),
            rules: self.config.rules.clone(),
            ..Header::bare(self.row.id.clone(), (*name).to_owned())
        }
    }

    async fn run_suite(&self, pass: Pass<'_>, signals: &mut Signals) -> miette::Result<Outcome> {
        let report = ReportWriter::create(
            &self.arguments.job.output,
            self.header(&pass),
            Redactor::from_environment(),
        )?;
        let Pass { name, suite, harness, baseline, is_first, challenged } = pass;
        let path = report.path().to_owned();
        let root = origin::repository_root(&suite.cwd, self.config);
        let history = History::locate(&root, name, &self.row.id);
        let gpus = self.machine.get("gpu.count").and_then(Value::as_number).unwrap_or(0.0) as usize;
        let settings = Settings {
            arguments: self.arguments,
            timings: if self.arguments.jobs.get() > 1 {
                history.recall(baseline)
            } else {
                <_>::default()
            },
            name: name.to_owned(),
            suite: suite.clone(),
            challenged,
            liftable: &self.config.challenge,
            is_first,
            root,
            machine: &self.machine,
            expect: &self.row.expect,
            mentioned: self.config.mentioned_facts(),
            gpus,
            watches_gpus: self.source == Source::Probed && gpus > 0,
        };
        let rules = RuleSet::new(self.config.rules.clone());
        let run = Run::new(settings, &rules, report);
        if let Some(obstacle) = &self.obstacle {
            run.problem(obstacle.kind, &obstacle.message);
        } else if !self.is_mismatched() {
            let _paused = CommandsPaused::under_actions();
            supervisor::supervise(&run, harness, signals).await;
        }
        if let Some(refusal) = run.take_refusal() {
            let _ = std::fs::remove_file(&path);
            return Err(refusal);
        }
        run.record(Record::End(run.closing.get()));
        run.report.borrow().error().into_iter().for_each(say);

        let (was_interrupted, can_run_again) =
            (run.was_interrupted.get(), run.resumable.get().is_some());
        let matrix = own_matrix(&path)?;
        if run.is_challenge() {
            say(format_args!(
                "challenged: {}; report: {}",
                matrix
                    .standings()
                    .iter()
                    .map(|standing| standing.counts)
                    .sum::<gpumatrix_matrix::verdict::Counts>(),
                path.display()
            ));
            return Ok(Outcome { matrix, was_interrupted, can_run_again });
        }
        if let Some(junit) = run.owed_junit.take() {
            gpumatrix_matrix::files::write_whole(&junit, |out| {
                gpumatrix_matrix::junit::write(&matrix, out)
            })
            .unwrap_or_else(say);
        }
        history.remember(&matrix);
        summary::print(&matrix, &path, run.is_parallel());
        Ok(Outcome { matrix, was_interrupted, can_run_again })
    }
}

/// A report's matrix by itself, judged by the rules that it ran under.
pub fn own_matrix(report: &Path) -> miette::Result<Matrix> {
    let options = MergeOptions {
        is_one_job: true,
        plan: None,
        rules: None,
        default_suite: "",
        redactor: &Redactor::default(),
    };
    Ok(merge(slice::from_ref(&report.to_owned()), &options)?)
}
