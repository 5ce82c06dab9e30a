//! One run of one suite's command, from opening its report to the summary.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Instant;

use gpumatrix_host::console::{CommandsPaused, say};
use gpumatrix_host::files::write_whole;
use gpumatrix_host::reports::own_matrix;
use gpumatrix_host::{environment, origin, reports};
use gpumatrix_matrix::config::{Config, Suite};
use gpumatrix_matrix::facts::catalog::{self, FactGroup};
use gpumatrix_matrix::facts::{Device, Facts, Value};
use gpumatrix_matrix::junit;
use gpumatrix_matrix::matrix::Matrix;
use gpumatrix_matrix::plan::{Allotment, PlannedRow};
use gpumatrix_matrix::problem::{Problem, ProblemKind};
use gpumatrix_matrix::report::{Digest, Header, Record, ReportWriter, Source};
use gpumatrix_matrix::rule::RuleSet;
use gpumatrix_matrix::verdict::{Counts, Status};

use super::dispatcher::{DEFAULT_TIMEOUT, Dispatcher, Settings};
use super::driver::Driver;
use super::history::{History, Timings};
use super::share::Share;
use super::{RunArgs, summary};
use crate::harness::event::Summary;
use crate::harness::{Context, Harness, Kind};
use crate::probe::{self, Machine};
use crate::process::Signals;

/// This machine as one row, with what all suites of a `run` share.
pub(super) struct RowRun<'a> {
    arguments: &'a RunArgs,
    config: &'a Config,
    row: PlannedRow,
    allotment: Option<Allotment>,
    probe_ms: u32,
    source: Source,
    machine: Facts,
    devices: Vec<Device>,
    /// Why no test may start.
    obstacle: Option<Problem>,
}

#[derive(Clone)]
pub(super) struct SuiteRun<'a> {
    pub(super) name: &'a str,
    pub(super) suite: &'a Suite,
    pub(super) kind: Kind,
    pub(super) baseline: Option<&'a Matrix>,
    /// Whether nothing has run yet, so that a command which cannot run is wrong usage.
    pub(super) is_first: bool,
    /// For `--challenge-skips`: the only tests to run.
    pub(super) challenged: Option<HashSet<String>>,
}

pub(super) struct SuiteResult {
    /// Of its report alone.
    pub(super) matrix: Matrix,
    pub(super) status: Status,
    pub(super) was_interrupted: bool,
    pub(super) can_run_again: bool,
}

impl<'a> RowRun<'a> {
    pub(super) async fn probe(
        arguments: &'a RunArgs,
        config: &'a Config,
        row: PlannedRow,
        declared: Option<Facts>,
        allotment: Option<Allotment>,
    ) -> Self {
        let began = Instant::now();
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
            allotment,
            probe_ms: began.elapsed().as_millis() as u32,
            source,
            machine: sheet.facts,
            devices: sheet.devices,
            obstacle,
        }
    }

    /// Whether the suite is to run here. If not, it says why.
    pub(super) fn is_for(&self, name: &str, suite: &Suite) -> bool {
        // A machine that is broken, or is not the row's, must leave a report that says so.
        let is_in_order = self.obstacle.is_none() && !self.is_mismatched();
        match &suite.when {
            Some(when) if is_in_order && suite.is_skipped_on(&self.machine) => {
                let evidence =
                    environment::redactor(self.config).text(&when.evidence(&self.machine), 1000);
                say(format_args!(
                    "the suite `{name}` is not for this row: it needs `{when}`, and {evidence}"
                ));
                false
            }
            _ => true,
        }
    }

    /// Whether the machine is not what the row says. What only a session can tell is left for later.
    fn is_mismatched(&self) -> bool {
        let is_of_session =
            |fact: &&str| catalog::lookup(fact).is_some_and(|spec| spec.group == FactGroup::Python);
        self.row.expect.iter().any(|expect| match expect.is_met(&self.machine, &[]) {
            Some(holds) => !holds,
            None => !expect.condition.facts().iter().any(is_of_session),
        })
    }

    fn header(&self, SuiteRun { name, suite, challenged, is_first, .. }: &SuiteRun) -> Header {
        Header {
            probe_ms: if *is_first { self.probe_ms } else { 0 },
            is_challenge: challenged.is_some(),
            shard: self.arguments.shard,
            attempt: self.arguments.job.attempt,
            epoch: suite.epoch,
            runs_to_end: suite.runs_to_end,
            skipped_suites: self.config.skipped_suites(&self.machine),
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

    /// `None` if all of the suite is to run.
    fn share(&self, run: &SuiteRun) -> Option<Share<'_>> {
        let allotment = self.allotment.as_ref().filter(|_| run.challenged.is_none())?;
        Share::of(allotment, run.name, &self.row.id)
    }

    fn gpu_count(&self) -> usize {
        self.machine.get("gpu.count").and_then(Value::as_number).unwrap_or(0.0) as usize
    }

    /// What `CUDA_VISIBLE_DEVICES` says for each GPU, if each worker is to see only one.
    fn gpus_for_workers(&self, suite: &Suite) -> Vec<String> {
        let count = if self.arguments.gpu_per_worker { self.gpu_count() } else { 0 };
        if let Some(own) = suite.env.get("CUDA_VISIBLE_DEVICES") {
            return own.split(',').map(|gpu| gpu.trim().to_owned()).take(count).collect();
        }
        let visible = environment::variable("CUDA_VISIBLE_DEVICES").unwrap_or_default();
        let mut listed = visible.split(',').map(str::trim).filter(|gpu| !gpu.is_empty());
        (0..count)
            .map(|index| listed.next().map_or_else(|| index.to_string(), str::to_owned))
            .collect()
    }

    pub(super) async fn run_suite(
        &self,
        run: SuiteRun<'_>,
        signals: &mut Signals,
    ) -> miette::Result<SuiteResult> {
        let root = origin::repository_root(&run.suite.cwd, self.config);
        let history = History::locate(&root, run.name, &self.row.id);
        let header = self.header(&run);
        let mut harness = Harness::new(run.kind, self.context(&run, &header, root))?;
        let mut report = reports::create(
            &self.arguments.job.output,
            header,
            environment::redactor(self.config),
        )?;
        let mut finished = Summary::default();
        if let Some(obstacle) = &self.obstacle {
            report.write(Record::Problem(obstacle.clone()));
        } else if let Some(share) =
            self.share(&run).filter(|it| it.is_spared_whole && run.kind == Kind::Junit)
        {
            say(format_args!("the plan spares the suite `{}` on this row", run.name));
            share.report_all_as_spared(&mut report);
        } else if !self.is_mismatched() {
            finished = self
                .dispatch(&run, history.recall(run.baseline), &mut harness, &mut report, signals)
                .await?;
            harness.finish(&mut finished, &mut report);
        }
        report.write(Record::End(finished.closing));
        report.flush();
        if let Some(error) = report.error() {
            say(error);
        }

        let matrix = own_matrix(report.path())?;
        let mut status = matrix.status();
        if run.challenged.is_some() {
            let counts: Counts = matrix.standings().iter().map(|standing| standing.counts).sum();
            say(format_args!("challenged: {counts}; report: {}", report.path().display()));
        } else {
            if finished.has_partial_outputs {
                status = status.max(make_up_for_outputs(&matrix, harness.junit_file()));
            }
            history.remember(&matrix);
            summary::print(&matrix, report.path(), matches!(run.kind, Kind::Gtest { .. }));
        }
        Ok(SuiteResult {
            matrix,
            status,
            was_interrupted: finished.was_interrupted,
            can_run_again: finished.can_run_again,
        })
    }

    fn context(&self, run: &SuiteRun, header: &Header, root: PathBuf) -> Context {
        Context {
            suite: run.suite.clone(),
            root,
            machine: self.machine.clone(),
            mentioned: self.config.mentioned_facts().into_iter().map(str::to_owned).collect(),
            timeout: self.arguments.timeout.unwrap_or(DEFAULT_TIMEOUT),
            gpus: self.gpus_for_workers(run.suite),
            shard_seed: self
                .arguments
                .shard
                .map(|_| Digest::of(header.origin.commit.as_deref()).hash as u32),
            is_challenge: run.challenged.is_some(),
        }
    }

    /// Runs the tests. `Err` is for wrong usage, which leaves no report.
    async fn dispatch(
        &self,
        run: &SuiteRun<'_>,
        timings: Timings,
        harness: &mut Harness,
        report: &mut ReportWriter,
        signals: &mut Signals,
    ) -> miette::Result<Summary> {
        let (rules, gpus) = (RuleSet::new(self.config.rules.clone()), self.gpu_count());
        let settings = Settings {
            suite: run.name,
            kind: run.kind,
            rules: &rules,
            machine: &self.machine,
            expect: &self.row.expect,
            timeout: self.arguments.timeout,
            retries: self.arguments.retries,
            jobs: self.arguments.jobs,
            shard: self.arguments.shard,
            share: self.share(run),
            challenged: run.challenged.clone(),
            liftable: &self.config.challenge,
            timings,
            watches_gpus: self.source == Source::Probed && gpus > 0,
            hides_gpus: self.arguments.gpu_per_worker && gpus > 1,
        };
        if self.arguments.verbose {
            say(format_args!("the suite `{}` is taken for {}", run.name, run.kind.describe()));
            if let Some(seeds) = harness.seeds() {
                say(seeds);
            }
        }
        let _paused = CommandsPaused::under_actions();
        let mut dispatcher = Dispatcher::start(settings, report.redactor.clone());
        let mut driver =
            Driver { harness, report, signals, gpus, is_verbose: self.arguments.verbose };
        match driver.drive(&mut dispatcher).await {
            Some(refusal) if run.is_first => {
                let _ = std::fs::remove_file(report.path());
                return Err(refusal.into());
            }
            Some(refusal) => {
                report.write(Record::Problem(Problem::new(
                    ProblemKind::CommandFailed,
                    refusal.to_string(),
                )));
            }
            None => {}
        }
        Ok(dispatcher.into_summary())
    }
}

/// No pytest had all the results when it wrote its files. The JUnit file is the one that we can write ourselves.
fn make_up_for_outputs(matrix: &Matrix, junit_file: Option<PathBuf>) -> Status {
    say(
        "no pytest process saw the whole run to its end, so files such as its HTML report and `--lf` may lack tests",
    );
    let Some(file) = junit_file else { return Status::Passed };
    match write_whole(&file, |out| junit::write(matrix, out)) {
        Ok(()) => {
            say(format_args!(
                "{} is written from the report, and lacks properties",
                file.display()
            ));
            Status::Passed
        }
        Err(error) => {
            say(error);
            Status::Incomplete
        }
    }
}
