//! One start of the user's command, as every harness needs it.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use gpumatrix_host::{environment, files};
use gpumatrix_matrix::config::Suite;
use gpumatrix_matrix::exit_status::ExitStatus;
use gpumatrix_matrix::facts::{Facts, Value};
use gpumatrix_matrix::problem::{Problem, ProblemKind};
use tokio::process::Command;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};

use super::event::{Event, Instruction, LaunchId, ProcessEvent, ProcessId, Slot};
use crate::probe;
use crate::process::{Tree, WITHHELD, program};

/// What a harness needs to know of the run.
pub(crate) struct Context {
    pub(crate) suite: Suite,
    /// Where test ids start.
    pub(crate) root: PathBuf,
    pub(crate) machine: Facts,
    /// The facts that the config mentions.
    pub(crate) mentioned: Vec<String>,
    pub(crate) timeout: Duration,
    /// Under `--gpu-per-worker`: the GPUs that the slots take in turn.
    pub(crate) gpus: Vec<String>,
    /// For a shard: a random seed that all shards of this commit have.
    pub(crate) shard_seed: Option<u32>,
    pub(crate) is_challenge: bool,
}

impl Context {
    /// The suite's command, for `slot` if it runs beside others.
    pub(super) fn command(&self, slot: Option<Slot>) -> Command {
        let Suite { command: words, cwd, env, .. } = &self.suite;
        let mut command = Command::new(program(&words[0], cwd, self.variable("PATH")));
        command.args(&words[1..]).current_dir(cwd).envs(env);
        for name in WITHHELD {
            command.env_remove(name);
        }
        if environment::is_github_actions() {
            // On one stream, nothing can overtake the line that pauses workflow commands.
            command.stderr(io::stdout());
        }
        if slot.is_some() {
            command.stdin(Stdio::null());
        }
        if let Some(gpu) = self.gpus.iter().cycle().nth(slot.map_or(0, |slot| slot.0)) {
            command.env("CUDA_VISIBLE_DEVICES", gpu);
        }
        command
    }

    pub(super) fn variable(&self, name: &str) -> Option<OsString> {
        suite_variable(&self.suite, name)
    }

    /// The `env` facts that the suite's own variables change.
    pub(super) fn suite_facts(&self) -> Facts {
        let mentioned: Vec<_> = self.mentioned.iter().map(String::as_str).collect();
        let mut facts = probe::variables(&mentioned, |name| self.suite.env.get(name).cloned());
        facts.known.retain(|_, value| *value != Value::Absent);
        facts
    }

    /// `folder` from the repository's root.
    pub(super) fn relative_folder(&self, folder: &Path) -> String {
        let folder = files::real(folder);
        match folder.strip_prefix(&self.root).unwrap_or(&folder).to_string_lossy() {
            relative if relative.is_empty() => ".".into(),
            relative => relative.replace('\\', "/"),
        }
    }
}

/// A variable as the suite's command gets it.
pub(super) fn suite_variable(suite: &Suite, name: &str) -> Option<OsString> {
    suite.env.get(name).map(OsString::from).or_else(|| std::env::var_os(name))
}

/// The dispatcher's wishes for a launch.
pub(super) enum Control {
    /// For the process with this number.
    Tell(usize, Instruction),
    /// Asks every process to stop, as Ctrl-C would. The run has been stopped by this signal.
    Interrupt(&'static str),
    Kill,
}

/// Where a launch sends its events.
#[derive(Clone)]
pub(super) struct Outbox {
    pub(super) launch: LaunchId,
    pub(super) events: UnboundedSender<Event>,
}

impl Outbox {
    /// Nobody listens once the run is over.
    fn send(&self, event: Event) {
        let _ = self.events.send(event);
    }

    pub(super) fn process(&self, number: usize, event: ProcessEvent) {
        self.send(Event::Process(ProcessId { launch: self.launch, number }, event));
    }

    pub(super) fn problem(&self, kind: ProblemKind, message: impl Into<String>) {
        self.send(Event::Problem(Problem::new(kind, message)));
    }

    pub(super) fn ended(&self, status: ExitStatus) {
        self.send(Event::LaunchEnded(self.launch, status));
    }

    pub(super) fn cannot_start(&self, message: String) {
        self.send(Event::CannotStart(self.launch, message));
    }
}

/// The two ends of a launch's line to the dispatcher.
pub(super) struct Line {
    pub(super) outbox: Outbox,
    pub(super) controls: UnboundedReceiver<Control>,
}

pub(super) struct Launch {
    pub(super) tree: Tree,
    pub(super) outbox: Outbox,
    /// Whether the dispatcher has ended it, and so knows why it ended.
    pub(super) was_stopped: bool,
    controls: UnboundedReceiver<Control>,
}

pub(super) enum LaunchEvent {
    Instruction(usize, Instruction),
    Exited(ExitStatus),
}

impl Launch {
    pub(super) fn start(command: Command, line: Line) -> io::Result<Self> {
        let Line { outbox, controls } = line;
        Ok(Self { tree: Tree::spawn(command)?, outbox, was_stopped: false, controls })
    }

    /// Waits for the command to exit or for an instruction, and meanwhile passes on any order to stop.
    pub(super) async fn next(&mut self) -> LaunchEvent {
        loop {
            let control = tokio::select! {
                status = self.tree.wait() => return LaunchEvent::Exited(status),
                Some(control) = self.controls.recv() => control,
            };
            match control {
                Control::Tell(number, instruction) => {
                    return LaunchEvent::Instruction(number, instruction);
                }
                // At a terminal, Ctrl-C has reached them already, and a second one would cut off pytest's summary.
                Control::Interrupt("SIGINT") if io::stderr().is_terminal() => {}
                Control::Interrupt(_) => self.tree.interrupt(),
                Control::Kill => self.tree.kill(),
            }
            self.was_stopped = true;
        }
    }

    /// Waits for the command to exit, where no process of it takes instructions.
    pub(super) async fn wait(&mut self) -> ExitStatus {
        loop {
            if let LaunchEvent::Exited(status) = self.next().await {
                return status;
            }
        }
    }
}
