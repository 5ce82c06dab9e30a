//! What all processes of one suite's run share. Everything happens on one thread.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::rc::Rc;
use std::time::{Duration, Instant};

use gpumatrix_matrix::config::{ListedSkips, Suite};
use gpumatrix_matrix::facts::Facts;
use gpumatrix_matrix::plan::Requirement;
use gpumatrix_matrix::problem::{Problem, ProblemKind};
use gpumatrix_matrix::report::{Closing, Record, ReportWriter};
use gpumatrix_matrix::rule::RuleSet;
use tokio::process::Command;
use tokio::sync::{OnceCell, watch};

use super::RunArgs;
use super::history::Timings;
use super::progress::Progress;
use super::session::Session;
use crate::process::Tree;
use crate::{console, origin, probe};

const DEFAULT_TIMEOUT: Duration = Duration::from_mins(10);
/// However short the tests' time-out, imports and shutdown get this long.
const LEAST_PATIENCE: Duration = Duration::from_secs(10);
/// Through these a test could change the rest of the job, or act in its name.
pub(crate) const WITHHELD: &[&str] = &[
    "GITHUB_ENV",
    "GITHUB_OUTPUT",
    "GITHUB_PATH",
    "GITHUB_STATE",
    "GITHUB_STEP_SUMMARY",
    "GITHUB_TOKEN",
    "GH_TOKEN",
    "ACTIONS_RUNTIME_TOKEN",
    "ACTIONS_ID_TOKEN_REQUEST_TOKEN",
    "ACTIONS_ID_TOKEN_REQUEST_URL",
];

pub(crate) struct Settings<'a> {
    pub(crate) arguments: &'a RunArgs,
    pub(crate) name: String,
    pub(crate) suite: Suite,
    /// Where test ids start.
    pub(crate) root: PathBuf,
    pub(crate) machine: &'a Facts,
    pub(crate) expect: &'a [Requirement],
    pub(crate) mentioned: Vec<&'a str>,
    pub(crate) timings: Timings,
    /// For a run of `--challenge-skips`: the only tests to run.
    pub(crate) challenged: Option<HashSet<String>>,
    pub(crate) liftable: &'a [ListedSkips],
    /// Whether nothing has run yet, so that a command which cannot start is wrong usage.
    pub(crate) is_first: bool,
    pub(crate) gpus: usize,
    /// Whether the GPUs are real, and so can be lost.
    pub(crate) watches_gpus: bool,
}

/// How far the run is from going on as usual.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Course {
    Running,
    /// Nothing new starts, no test is blamed, and processes are asked to stop.
    Stopping,
    /// Processes are ended.
    Aborting,
}

pub(crate) struct Run<'a> {
    pub(crate) settings: Settings<'a>,
    pub(crate) rules: &'a RuleSet,
    pub(crate) report: RefCell<ReportWriter>,
    pub(crate) since: Instant,
    pub(crate) progress: Progress,
    /// The session that is the whole command, and so can go on in a fresh process.
    pub(crate) resumable: OnceCell<Rc<Session<'a>>>,
    pub(crate) closing: Cell<Closing>,
    /// The JUnit file that pytest was asked for, once no single process can write all of it.
    pub(crate) owed_junit: Cell<Option<PathBuf>>,
    pub(crate) was_interrupted: Cell<bool>,
    course: watch::Sender<Course>,
    refusal: Cell<Option<miette::Report>>,
}

impl<'a> Run<'a> {
    pub(super) fn new(settings: Settings<'a>, rules: &'a RuleSet, report: ReportWriter) -> Self {
        Self {
            progress: Progress::new(settings.arguments.jobs.get() > 1),
            settings,
            rules,
            report: RefCell::new(report),
            since: Instant::now(),
            resumable: OnceCell::new(),
            closing: Cell::default(),
            owed_junit: Cell::default(),
            was_interrupted: Cell::new(false),
            course: watch::Sender::new(Course::Running),
            refusal: Cell::default(),
        }
    }

    pub(crate) fn is_parallel(&self) -> bool {
        self.settings.arguments.jobs.get() > 1
    }

    pub(crate) fn is_challenge(&self) -> bool {
        self.settings.challenged.is_some()
    }

    /// Whether this run lifts the skip of `test` that has `reason`.
    pub(crate) fn lifts(&self, test: &str, reason: &str) -> bool {
        self.is_challenge()
            && self.settings.liftable.iter().any(|listed| listed.matches(test, reason))
    }

    /// Whether some of the tests that the command selects are not to run here.
    pub(crate) fn takes_part_only(&self) -> bool {
        self.is_challenge() || self.settings.arguments.shard.is_some()
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.settings.arguments.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    /// How long a harness may be silent outside a test.
    pub(crate) fn patience(&self) -> Duration {
        self.timeout().max(LEAST_PATIENCE)
    }

    /// Writes and flushes a record. Tests whose results cannot be kept are not worth running.
    pub(crate) fn record(&self, record: Record) {
        let mut report = self.report.borrow_mut();
        report.write(record);
        report.flush();
        if report.error().is_some() {
            self.steer(Course::Aborting);
        }
    }

    pub(crate) fn problem(&self, kind: ProblemKind, message: impl Into<String>) {
        self.record(Record::Problem(Problem::new(kind, message)));
    }

    /// The command did not do as it should. Once the run is stopping, that is to be expected.
    pub(crate) fn command_failed(&self, message: impl Into<String>) {
        if !self.is_stopping() {
            self.problem(ProblemKind::CommandFailed, message);
        }
    }

    /// Ends the run as wrong usage, unless an earlier suite has run.
    pub(crate) fn refuse(&self, error: miette::Report) {
        if self.settings.is_first {
            self.refusal.set(Some(error));
        } else {
            self.command_failed(error.to_string());
        }
        self.steer(Course::Aborting);
    }

    pub(super) fn take_refusal(&self) -> Option<miette::Report> {
        self.refusal.take()
    }

    pub(crate) fn steer(&self, course: Course) {
        self.course.send_modify(|current| *current = course.max(*current));
    }

    pub(crate) fn is_stopping(&self) -> bool {
        *self.course.borrow() != Course::Running
    }

    pub(crate) async fn reaches(&self, course: Course) {
        let _ = self.course.subscribe().wait_for(|&current| current >= course).await;
    }

    /// Checks the GPUs, and ends the run if they are lost.
    pub(crate) async fn check_gpus(&self, when: &str) {
        if !self.settings.watches_gpus || self.is_stopping() {
            return;
        }
        let trouble = tokio::select! {
            trouble = probe::check_health(self.settings.gpus) => trouble,
            () = self.reaches(Course::Stopping) => None,
        };
        if let Some(trouble) = trouble {
            self.problem(ProblemKind::NoGpu, format!("the GPU was lost {when}: {trouble}"));
            self.steer(Course::Aborting);
        }
    }

    /// The suite's command, for the worker of `lane` if there are several.
    pub(crate) fn command(&self, lane: Option<usize>) -> Command {
        let Suite { command: words, cwd, .. } = &self.settings.suite;
        let mut command = Command::new(crate::process::program(&words[0], cwd));
        command.args(&words[1..]).current_dir(cwd);
        for name in WITHHELD {
            command.env_remove(name);
        }
        if console::is_github_actions() {
            // On one stream, nothing can overtake the line that pauses workflow commands.
            command.stderr(std::io::stdout());
        }
        if lane.is_some() {
            command.stdin(Stdio::null());
        }
        if self.settings.arguments.gpu_per_worker && self.settings.gpus > 0 {
            let index = lane.unwrap_or(0) % self.settings.gpus;
            let listed = origin::variable("CUDA_VISIBLE_DEVICES")
                .and_then(|list| Some(list.split(',').nth(index)?.trim().to_owned()));
            command.env("CUDA_VISIBLE_DEVICES", listed.unwrap_or_else(|| index.to_string()));
        }
        command
    }

    /// Starts `command`. If it cannot start, the run ends.
    pub(crate) fn spawn(&self, command: Command) -> Option<Tree> {
        let Suite { command: words, cwd, .. } = &self.settings.suite;
        let explain = |error| {
            let message = format!(
                "`{}` cannot be started in {}: {error}",
                words[0],
                origin::real(cwd).display()
            );
            if self.report.borrow().next_session() == 0 {
                self.refuse(miette::miette!("{message}"));
            } else {
                self.command_failed(message);
            }
        };
        Tree::spawn(command).map_err(explain).ok()
    }

    /// Waits for the child of `tree`, and passes on any order to stop.
    pub(crate) async fn wait(&self, tree: &mut Tree) -> gpumatrix_matrix::ending::Ending {
        tokio::select! {
            ending = tree.wait() => return ending,
            () = self.reaches(Course::Stopping) => {}
        }
        // At a terminal, Ctrl-C has reached them already, and a second one would cut off pytest's summary.
        if !std::io::IsTerminal::is_terminal(&std::io::stderr()) {
            tree.interrupt();
        }
        tokio::select! {
            ending = tree.wait() => return ending,
            () = self.reaches(Course::Aborting) => tree.kill(),
        }
        tree.wait().await
    }

    /// `folder` from the repository's root.
    pub(crate) fn relative_folder(&self, folder: &Path) -> String {
        let folder = origin::real(folder);
        match folder.strip_prefix(&self.settings.root).unwrap_or(&folder).to_string_lossy() {
            relative if relative.is_empty() => ".".into(),
            relative => relative.replace('\\', "/"),
        }
    }
}
