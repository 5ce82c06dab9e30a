//! The commands that the dispatcher gives, and what it has to say.

use std::collections::BTreeSet;

use gpumatrix_matrix::problem::{Problem, ProblemKind};
use gpumatrix_matrix::redact::Redactor;
use gpumatrix_matrix::report::Record;
use gpumatrix_matrix::text::some_of;

use crate::harness::event::{Instruction, LaunchId, ProcessId, Purpose};

/// Enough for a stack dump.
const LONGEST_SAID: usize = 16 << 10;

#[derive(Debug)]
pub(in crate::run) enum Command {
    Launch(LaunchId, Purpose),
    Tell(ProcessId, Instruction),
    /// With the signal that stopped the run.
    Interrupt(LaunchId, &'static str),
    Kill(LaunchId),
    CheckGpus,
    Record(Record),
    /// Variables whose secrets the report must mask too.
    MaskSecrets(Vec<(String, String)>),
    /// All that a session collected, before any of it is recorded.
    ReserveIds(Vec<String>),
    Say(String),
    /// Says this only under `--verbose`.
    Explain(String),
    Refuse(Refusal),
}

/// Wrong usage that shows only once the command has started.
#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub(in crate::run) enum Refusal {
    #[error("{0}")]
    CannotStart(String),
    #[error("-j needs a command that is one pytest or one GoogleTest program")]
    #[diagnostic(help("in a script, wrap each pytest in `gpumatrix run -j N --`"))]
    JobsWithScript,
    #[error("-j and xdist's -n both start workers")]
    #[diagnostic(help("drop one of them; `-n 0` overrides an `-n` in addopts"))]
    JobsWithWorkers,
    #[error("-j does not work with ranks, each of which must run every test")]
    #[diagnostic(help("drop -j; --shard splits such a suite among jobs"))]
    JobsWithRanks,
}

pub(super) struct Output {
    pub(super) commands: Vec<Command>,
    pub(super) redactor: Redactor,
    /// The messages of the problems that have been recorded.
    pub(super) problems: Vec<String>,
    /// These wait until the end, where they do not break into the harness's output.
    notes: BTreeSet<String>,
    /// How many processes ended without their teardown, and the fixtures that they left.
    lost_teardowns: usize,
    lost_fixtures: BTreeSet<String>,
}

impl Output {
    pub(super) fn new(redactor: Redactor) -> Self {
        let (notes, lost_fixtures) = (BTreeSet::new(), BTreeSet::new());
        Self {
            commands: Vec::new(),
            redactor,
            problems: Vec::new(),
            notes,
            lost_teardowns: 0,
            lost_fixtures,
        }
    }

    pub(super) fn tell(&mut self, process: ProcessId, instruction: Instruction) {
        self.commands.push(Command::Tell(process, instruction));
    }

    pub(super) fn record(&mut self, record: Record) {
        self.commands.push(Command::Record(record));
    }

    pub(super) fn mask_secrets(&mut self, variables: Vec<(String, String)>) {
        self.redactor.learn(variables.iter().map(|(name, value)| (name, value)));
        self.commands.push(Command::MaskSecrets(variables));
    }

    /// Many workers or ranks may have the same thing to tell.
    pub(super) fn problem(&mut self, kind: ProblemKind, message: impl Into<String>) {
        let message = self.redactor.text(&message.into(), LONGEST_SAID);
        if !self.problems.contains(&message) {
            self.problems.push(message.clone());
            self.record(Record::Problem(Problem::new(kind, message)));
        }
    }

    pub(super) fn say(&mut self, text: &str) {
        self.commands.push(Command::Say(self.redactor.text(text, LONGEST_SAID)));
    }

    pub(super) fn explain(&mut self, text: &str) {
        self.commands.push(Command::Explain(self.redactor.text(text, LONGEST_SAID)));
    }

    pub(super) fn note(&mut self, note: String) {
        self.notes.insert(note);
    }

    pub(super) fn note_lost_teardown(&mut self, fixtures: Vec<String>) {
        self.lost_teardowns += 1;
        self.lost_fixtures.extend(fixtures);
    }

    pub(super) fn say_notes(&mut self) {
        if self.lost_teardowns > 0 {
            let whose = match self.lost_teardowns {
                1 => "1 process".to_owned(),
                count => format!("{count} processes"),
            };
            let fixtures: Vec<_> = self.lost_fixtures.iter().collect();
            let which = match &fixtures[..] {
                [] => String::new(),
                fixtures => format!(" (fixtures: {})", some_of(fixtures, 8)),
            };
            self.note(format!("the session's teardown was lost in {whose}, with whatever it would have checked{which}"));
        }
        for note in std::mem::take(&mut self.notes) {
            self.say(&note);
        }
    }
}
