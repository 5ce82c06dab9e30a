//! What the dispatcher knows of each process and each launch.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use gpumatrix_matrix::exit_status::ExitStatus;
use gpumatrix_matrix::observation::{Observation, Phase};

use super::Time;
use super::session::SessionId;
use super::table::TestId;
use crate::harness::event::{HarnessStatus, ListedTest, Purpose, Slot};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    /// Runs a list of tests by itself: plain pytest, a GoogleTest program, or one rank of either.
    Runner,
    /// Only lists the tests.
    Lister,
    /// Runs no test. It starts workers, and writes the outputs for all of them.
    Controller,
    Worker(Slot),
}

#[derive(Debug, Default)]
pub(super) enum ProcessStage {
    #[default]
    Starting,
    Collecting(ListedTest),
    Testing,
    /// It will run no further test.
    Leaving,
}

/// An answer that a process is waiting for. It has no deadline meanwhile.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Wait {
    Assignment,
    /// For a test of its own choice, which is `None` if the session does not have it.
    Permission(Option<TestId>),
    /// It is not considered again before this time.
    NextTest(Time),
    HandOver,
    Replacement(Slot),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum KillReason {
    /// It has outlasted this limit.
    Timeout(Duration),
    /// It cannot go on without another process, which has failed or ended.
    Abandoned,
}

impl KillReason {
    pub(super) fn describe(self) -> String {
        match self {
            Self::Timeout(limit) => {
                format!("it has outlasted {}", humantime::format_duration(limit))
            }
            Self::Abandoned => "it cannot go on without a process that has failed".to_owned(),
        }
    }
}

/// The test that a process is running.
pub(super) struct RunningTest {
    pub(super) test: TestId,
    pub(super) began: Time,
    pub(super) limit: Duration,
    /// A plugin's rerun gets the whole time-out again.
    pub(super) deadline: Time,
    pub(super) phase: Phase,
    pub(super) seen: Observation,
}

/// What a process has said of its end.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum DeclaredExit {
    #[default]
    None,
    BeforeItsSession,
    Status(HarnessStatus),
}

/// Who writes the session's final outputs, and answers for its failed tests.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Handover {
    /// The process has not come to the end of its tests.
    NotAsked,
    ToAnother,
    IsLast,
}

pub(super) struct Process {
    pub(super) session: SessionId,
    pub(super) role: Role,
    pub(super) rank: Option<usize>,
    pub(super) is_debugged: bool,
    /// Whether something around it may put failures of its own into the exit code.
    pub(super) has_checker: bool,
    /// Whether it started before any test of its session, and so must collect the same ones as the first.
    pub(super) is_of_first_round: bool,
    /// How many files it was told to avoid.
    pub(super) avoids: usize,
    pub(super) stage: ProcessStage,
    pub(super) wait: Option<Wait>,
    pub(super) last_heard: Time,
    /// The session's tests that it did not collect, and the errors of its files that failed to import.
    pub(super) lacks: HashSet<TestId>,
    pub(super) import_errors: HashMap<Arc<str>, String>,
    /// The test that it has been allowed to run, and has not finished.
    pub(super) granted: Option<TestId>,
    pub(super) attempt: Option<RunningTest>,
    pub(super) finished: Vec<TestId>,
    pub(super) is_poisoned: bool,
    /// Whether it has been told to run no further test.
    pub(super) is_dismissed: bool,
    pub(super) handover: Handover,
    pub(super) declared_exit: DeclaredExit,
    pub(super) is_disconnected: bool,
    pub(super) kill_reason: Option<KillReason>,
}

impl Process {
    pub(super) fn new(session: SessionId, role: Role, now: Time) -> Self {
        Self {
            session,
            role,
            rank: None,
            is_debugged: false,
            has_checker: false,
            is_of_first_round: false,
            avoids: 0,
            stage: ProcessStage::Starting,
            wait: None,
            last_heard: now,
            lacks: HashSet::new(),
            import_errors: HashMap::new(),
            granted: None,
            attempt: None,
            finished: Vec::new(),
            is_poisoned: false,
            is_dismissed: false,
            handover: Handover::NotAsked,
            declared_exit: DeclaredExit::None,
            is_disconnected: false,
            kill_reason: None,
        }
    }

    pub(super) fn is_worker(&self) -> bool {
        matches!(self.role, Role::Worker(_))
    }

    pub(super) fn is_leaving(&self) -> bool {
        matches!(self.stage, ProcessStage::Leaving)
    }

    pub(super) fn is_before_its_tests(&self) -> bool {
        matches!(self.stage, ProcessStage::Starting | ProcessStage::Collecting(_))
    }

    /// Whether it is only a matter of time until it is gone.
    pub(super) fn is_dying(&self) -> bool {
        self.is_disconnected || self.kill_reason.is_some()
    }
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Exit {
    /// After it had said that it would.
    Regular,
    Died(Option<ExitStatus>),
    Killed,
}

impl Exit {
    pub(super) fn describe(self) -> String {
        match self {
            Self::Regular => "has finished".to_owned(),
            Self::Died(Some(status)) => format!("has died with {status}"),
            Self::Died(None) => "has died".to_owned(),
            Self::Killed => "has been ended".to_owned(),
        }
    }
}

pub(super) struct LaunchState {
    pub(super) purpose: Purpose,
    /// Since when it has had no connected process.
    pub(super) idle_since: Time,
    pub(super) has_had_a_process: bool,
    /// Whether it has shown that it does more than run one session.
    pub(super) is_script: bool,
    /// Whether it has more than one rank.
    pub(super) has_ranks: bool,
    pub(super) is_killed: bool,
    pub(super) gone: Vec<(Process, Exit)>,
    pub(super) status: Option<ExitStatus>,
}

impl LaunchState {
    pub(super) fn new(purpose: Purpose, now: Time) -> Self {
        Self {
            purpose,
            idle_since: now,
            has_had_a_process: false,
            is_script: false,
            has_ranks: false,
            is_killed: false,
            gone: Vec::new(),
            status: None,
        }
    }
}
