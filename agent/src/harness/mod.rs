//! The harnesses: pytest, GoogleTest, and any command that writes JUnit.
//!
//! A harness only translates. It starts the command when the dispatcher says so, turns what its test
//! framework reports into [`Event`]s, and turns [`Instruction`]s into what that framework understands.
//! It never decides who is to blame or what runs next.
//!
//! To add one, write a module with a `launch` function that sends the events of [`event`], and add it to
//! [`Kind`]. If it lists its tests first and can run any subset, as GoogleTest does, it gets resuming,
//! retries, `-j` and shards from the dispatcher.

pub(crate) mod event;
mod gtest;
mod junit;
mod launch;
pub(crate) mod pytest;
mod rank;

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use event::{Event, Instruction, LaunchId, ProcessId, Purpose, Summary};
use gpumatrix_host::files;
use gpumatrix_matrix::config::{HarnessKind, Suite};
use gpumatrix_matrix::report::ReportWriter;
use launch::{Control, Line, Outbox};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

pub(crate) use launch::Context;

/// What a command is taken for, before it runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    /// Also any command that is none of the others, since it may be a script that starts pytest.
    Pytest {
        /// Whether it looks like one pytest. Only the process itself can say whether it is.
        may_be_whole: bool,
    },
    Gtest {
        /// Whether a launcher, a built-in sanitizer or its own `main` may add failures of its own to the exit code.
        has_checker: bool,
    },
    Junit,
}

impl Kind {
    pub(crate) fn of(suite: &Suite) -> miette::Result<Self> {
        if !suite.junit.is_empty() {
            return junit::patterns(suite).map(|_| Self::Junit);
        }
        let may_be_whole = pytest::may_be_whole(&suite.command);
        if suite.harness == Some(HarnessKind::Pytest) || suite.harness.is_none() && may_be_whole {
            return Ok(Self::Pytest { may_be_whole });
        }
        Ok(match gtest::find_program(suite) {
            Some(program) => Self::Gtest { has_checker: program.has_checker },
            None if suite.harness.is_some() || gtest::has_flags(suite) => {
                Self::Gtest { has_checker: true }
            }
            None => Self::Pytest { may_be_whole },
        })
    }

    /// Whether it lists its tests in a launch of its own, and is then given some with each launch.
    pub(crate) fn lists_first(self) -> bool {
        matches!(self, Self::Gtest { .. })
    }

    /// Whether its processes ask before they act. They can then be held back, apply the rules' skips
    /// themselves, and keep expected failures out of their exit status.
    pub(crate) fn takes_instructions(self) -> bool {
        matches!(self, Self::Pytest { .. })
    }

    /// Whether an expected failure gives the exit code that a sanitizer around it would give for a finding.
    pub(crate) fn can_mask_a_checker(self) -> bool {
        self == Self::Gtest { has_checker: true }
    }

    pub(crate) fn describe(self) -> &'static str {
        match self {
            Self::Pytest { may_be_whole: true } => "pytest",
            Self::Pytest { may_be_whole: false } => "a script, whose pytest sessions are recorded",
            Self::Gtest { has_checker: false } => "a GoogleTest program",
            Self::Gtest { has_checker: true } => {
                "a GoogleTest program, with a launcher, a sanitizer or a `main` of its own"
            }
            Self::Junit => "a command that writes JUnit files",
        }
    }
}

enum Adapter {
    Pytest(Arc<pytest::Pytest>),
    Gtest(Arc<gtest::Gtest>),
    Junit(junit::Junit),
}

/// The harness of one run of one suite, with the launches that it has running.
pub(crate) struct Harness {
    context: Arc<Context>,
    adapter: Adapter,
    launches: HashMap<LaunchId, UnboundedSender<Control>>,
    sender: UnboundedSender<Event>,
    events: UnboundedReceiver<Event>,
}

impl Harness {
    pub(crate) fn new(kind: Kind, context: Context) -> miette::Result<Self> {
        let no_scratch = |error: io::Error| {
            miette::miette!("nothing can be written to the temporary folder: {error}")
        };
        let context = Arc::new(context);
        let adapter = match kind {
            Kind::Pytest { .. } => {
                Adapter::Pytest(pytest::Pytest::new(context.clone()).map_err(no_scratch)?.into())
            }
            Kind::Gtest { has_checker } => Adapter::Gtest(
                gtest::Gtest::new(context.clone(), has_checker).map_err(no_scratch)?.into(),
            ),
            Kind::Junit => Adapter::Junit(junit::Junit::new(context.clone())?),
        };
        let (sender, events) = unbounded_channel();
        Ok(Self { context, adapter, launches: HashMap::new(), sender, events })
    }

    pub(crate) fn launch(&mut self, id: LaunchId, purpose: Purpose) {
        let (control, controls) = unbounded_channel();
        self.launches.insert(id, control);
        let outbox = Outbox { launch: id, events: self.sender.clone() };
        let line = Line { outbox: outbox.clone(), controls };
        let started = match &self.adapter {
            Adapter::Pytest(pytest) => pytest::launch(pytest, &purpose, line),
            Adapter::Gtest(gtest) => gtest::launch(gtest, purpose, line),
            Adapter::Junit(junit) => junit.launch(line),
        };
        if let Err(error) = started {
            let Suite { command, cwd, .. } = &self.context.suite;
            let folder = files::real(cwd);
            outbox.cannot_start(format!(
                "`{}` cannot be started in {}: {error}",
                command[0],
                folder.display()
            ));
        }
    }

    /// Can be given up and called again without losing an event.
    pub(crate) async fn next_event(&mut self) -> Event {
        let event = self.events.recv().await.expect("the harness itself holds a sender");
        if let Event::LaunchEnded(id, _) | Event::CannotStart(id, _) = &event {
            self.launches.remove(id);
        }
        event
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.launches.is_empty()
    }

    pub(crate) fn tell(&self, process: ProcessId, instruction: Instruction) {
        self.control(process.launch, Control::Tell(process.number, instruction));
    }

    pub(crate) fn interrupt(&self, launch: LaunchId, signal: &'static str) {
        self.control(launch, Control::Interrupt(signal));
    }

    pub(crate) fn kill(&self, launch: LaunchId) {
        self.control(launch, Control::Kill);
    }

    /// A launch that has ended needs no telling.
    fn control(&self, launch: LaunchId, control: Control) {
        if let Some(sender) = self.launches.get(&launch) {
            let _ = sender.send(control);
        }
    }

    /// Does what is left once every launch has ended: imports the command's files, or writes those that it asked for.
    pub(crate) fn finish(&self, summary: &mut Summary, report: &mut ReportWriter) {
        match &self.adapter {
            Adapter::Pytest(_) => {}
            Adapter::Gtest(gtest) => gtest.write_output(summary, report),
            Adapter::Junit(junit) => junit.import(summary, report),
        }
    }

    /// The seeds that all processes share, for `--verbose`.
    pub(crate) fn seeds(&self) -> Option<String> {
        match &self.adapter {
            Adapter::Pytest(pytest) => Some(pytest.describe_seeds()),
            _ => None,
        }
    }

    /// The JUnit file that pytest was asked for.
    pub(crate) fn junit_file(&self) -> Option<PathBuf> {
        match &self.adapter {
            Adapter::Pytest(pytest) => pytest.junit_file.get().cloned(),
            _ => None,
        }
    }
}
