//! What the dispatcher knows of each session: its tests, its current round and who works on it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use super::Time;
use super::ranks::Ranks;
use super::schedule::Schedule;
use super::table::{TestId, TestTable};
use crate::harness::event::{Distribution, Fault, ProcessId, Slot, TestKey};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct SessionId(usize);

#[derive(Default)]
pub(super) struct Session<'a> {
    pub(super) tests: TestTable<'a>,
    pub(super) arguments: Vec<String>,
    pub(super) max_failures: Option<usize>,
    /// Whether it is the whole command, so that a launch gives it fresh processes.
    pub(super) can_restart: bool,
    /// Whether its facts are in.
    pub(super) is_described: bool,
    /// Whether its first collection is in, which is the one that counts.
    pub(super) is_listed: bool,
    /// What that collection selected, other shards' tests included.
    pub(super) first_keys: HashSet<TestKey>,
    /// Whether the plan has left out any of those.
    pub(super) has_spared: bool,
    /// Why no further test is to start, in this process or in a fresh one.
    pub(super) halt: Option<Halt>,
    /// Files whose collection crashed or hung.
    pub(super) avoided: Vec<(Arc<str>, Fault)>,
    pub(super) round: Round,
    /// The order of the round's tests, where several processes share them.
    pub(super) schedule: Option<Schedule>,
    pub(super) pool: Option<Pool>,
    /// Whether each of its workers is a launch of ours.
    pub(super) launches_workers: bool,
    /// The runners of the current launch. One that comes before they have their tests is another rank.
    pub(super) runners: Vec<ProcessId>,
    pub(super) is_assigned: bool,
    pub(super) ranks: Option<Ranks>,
    /// The worker whose exclusive test is next. No other test starts until it has.
    pub(super) exclusive_waiter: Option<ProcessId>,
    /// How many rounds have started the command afresh, the first included.
    pub(super) start_count: usize,
    /// Whether a process has yet to write the outputs of the whole session, and apply its gates.
    pub(super) needs_final_outputs: bool,
    /// Whether a fresh process could not replay every earlier result.
    pub(super) lacks_results: bool,
    pub(super) has_lost_a_process: bool,
    pub(super) last_heard: Time,
    /// How long it took to get to its first test.
    pub(super) startup: Option<Time>,
    /// The harness's own status, from the last process that gave one.
    pub(super) exit: Option<i32>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Halt {
    /// Whatever made the harness stop of its own accord would make the next process do so too.
    StoppedEarly,
    LostLastProcess,
    UnexpectedMachine,
}

impl Halt {
    pub(super) fn describe(self) -> &'static str {
        match self {
            Self::StoppedEarly => "the harness stopped of its own accord; see its own output",
            Self::LostLastProcess => "the process that was to finish the session has died",
            Self::UnexpectedMachine => "the session is not what the row expects",
        }
    }
}

#[derive(Default)]
pub(super) struct Round {
    pub(super) tests: Vec<TestId>,
    /// [`Session::progress`] when it began.
    pub(super) progress: usize,
}

/// The workers of a controller.
pub(super) struct Pool {
    pub(super) controller: ProcessId,
    pub(super) how: Distribution,
    /// The slots whose worker the controller has not yet reported down.
    pub(super) occupied: BTreeSet<Slot>,
    /// The slots whose worker got something done before it had to go, so that another is worth starting.
    pub(super) replaceable: BTreeSet<Slot>,
    /// The test that took each slot's worker down.
    pub(super) culprits: BTreeMap<Slot, TestId>,
}

impl Session<'_> {
    pub(super) fn halt(&mut self, reason: Halt) {
        self.halt.get_or_insert(reason);
    }

    pub(super) fn is_resumed(&self) -> bool {
        self.start_count > 1
    }

    /// Whether it has workers that ask us for each test, and not their controller.
    pub(super) fn do_workers_pull(&self) -> bool {
        self.pool.as_ref().is_some_and(|pool| pool.how.pulls)
    }

    /// Grows with everything that brings the session nearer to its end.
    pub(super) fn progress(&self) -> usize {
        self.tests.progress + self.avoided.len()
    }

    /// Whether a further test of this round may start.
    pub(super) fn goes_on(&self) -> bool {
        self.halt.is_none() && self.max_failures.is_none_or(|most| self.tests.failing() < most)
    }

    /// Whether another round would have something to do, and a chance of doing it.
    pub(super) fn has_more_work(&self) -> bool {
        let has_work = !self.is_listed || self.tests.has_unfinished();
        self.halt.is_none()
            && has_work
            && self.progress() > self.round.progress
            && self.max_failures.is_none_or(|most| self.tests.failed_for_good() < most)
    }

    /// A controller has no earlier reports to replay.
    pub(super) fn has_partial_outputs(&self) -> bool {
        self.needs_final_outputs || self.lacks_results || self.pool.is_some() && self.is_resumed()
    }
}

#[derive(Default)]
pub(super) struct Sessions<'a>(Vec<Session<'a>>);

impl<'a> Sessions<'a> {
    pub(super) fn add(&mut self, session: Session<'a>) -> SessionId {
        self.0.push(session);
        SessionId(self.0.len() - 1)
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = SessionId> + use<> {
        (0..self.0.len()).map(SessionId)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Session<'a>> {
        self.0.iter()
    }

    /// Call it when a test starts. A session's start-up begins where the one before it was last heard.
    pub(super) fn note_start(&mut self, id: SessionId, now: Time) {
        let began = self.0[..id.0].last().map_or(Time::ZERO, |before| before.last_heard);
        self[id].startup.get_or_insert(now.saturating_sub(began));
    }

    pub(super) fn take(&mut self, id: SessionId) -> Session<'a> {
        std::mem::take(&mut self[id])
    }
}

impl<'a> Index<SessionId> for Sessions<'a> {
    type Output = Session<'a>;

    fn index(&self, id: SessionId) -> &Session<'a> {
        &self.0[id.0]
    }
}

impl IndexMut<SessionId> for Sessions<'_> {
    fn index_mut(&mut self, id: SessionId) -> &mut Self::Output {
        &mut self.0[id.0]
    }
}
