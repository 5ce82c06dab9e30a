//! Whether a session gets another round, which tests that has, and which launches it takes.

use gpumatrix_matrix::test_id;
use gpumatrix_matrix::text::counted;
use indexmap::IndexMap;

use super::output::Command;
use super::process::LaunchState;
use super::schedule::{Group, Schedule};
use super::session::{Round, SessionId};
use super::table::{Test, TestId, TestStage};
use super::{Dispatcher, State};
use crate::harness::event::{LaunchId, Purpose, Slot};

/// Tests of different kinds never share a round. The least kind goes first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct RoundKind {
    /// It runs when the other workers have gone, and with them their GPU memory.
    is_exclusive: bool,
    /// Its failure would explain the exit code of a sanitizer that has found something in another test.
    may_mask_a_checker: bool,
    /// It runs to tell a skip from a failure, which another test's crash would prevent again.
    is_inconclusive: bool,
    /// It has passed beside a failure, and runs again to show that it had no part in the exit code.
    is_recheck: bool,
}

impl Dispatcher<'_> {
    pub(super) fn launch(&mut self, purpose: Purpose, reason: &str) {
        let id = LaunchId(self.launch_count);
        self.launch_count += 1;
        self.out.explain(&format!("launch {} starts {reason}", id.0));
        self.launches.insert(id, LaunchState::new(purpose.clone(), self.now));
        self.out.commands.push(Command::Launch(id, purpose));
    }

    /// Starts what the main session needs next, or else ends the run once all launches have.
    pub(super) fn launch_what_is_due(&mut self) {
        let main = self
            .main
            .filter(|&main| self.state == State::Running && self.sessions[main].can_restart);
        match main {
            Some(main) if self.settings.kind.lists_first() => self.launch_batches(main),
            Some(main) if self.launches.is_empty() => self.launch_command_again(main),
            _ => {}
        }
        if self.launches.is_empty() {
            self.close();
        }
    }

    fn launch_command_again(&mut self, id: SessionId) {
        let session = &mut self.sessions[id];
        let has_progressed = session.progress() > session.round.progress;
        let reason = if !session.is_listed && session.has_more_work() {
            session.round.progress = session.progress();
            "collecting again in a fresh process, without that file".to_owned()
        } else if session.has_more_work() {
            self.begin_round(id)
        } else if session.needs_final_outputs
            && session.is_listed
            && has_progressed
            && session.halt.is_none()
        {
            session.round = Round { tests: Vec::new(), progress: session.progress() };
            "closing the session in a fresh process, for its outputs and gates".to_owned()
        } else {
            return;
        };
        self.out.say(&reason);
        self.forget_runners(id);
        self.sessions[id].needs_final_outputs = true;
        self.launch(Purpose::Command, &format!("afresh: {reason}"));
    }

    fn forget_runners(&mut self, id: SessionId) {
        let session = &mut self.sessions[id];
        session.start_count += 1;
        session.runners.clear();
        session.is_assigned = false;
        if let Some(ranks) = &mut session.ranks {
            ranks.reset();
        }
    }

    /// For a harness that is given its tests with each launch.
    fn launch_batches(&mut self, id: SessionId) {
        self.fill_slots(id);
        let session = &self.sessions[id];
        let is_first = !session.is_resumed() && session.is_listed && session.goes_on();
        if !self.launches.is_empty() || !(is_first || session.has_more_work()) {
            return;
        }
        let reason = self.begin_round(id);
        if !is_first {
            self.out.say(&reason);
        }
        self.forget_runners(id);
        let session = &self.sessions[id];
        if session.schedule.is_some() {
            self.fill_slots(id);
        } else if !session.round.tests.is_empty() {
            self.launch_batch(id, &session.round.tests.clone(), None);
        }
    }

    fn fill_slots(&mut self, id: SessionId) {
        for slot in (0..self.sessions[id].schedule.as_ref().map_or(0, Schedule::workers)).map(Slot)
        {
            let is_in_slot = |launch: &LaunchState| match launch.purpose {
                Purpose::Tests { slot: taken, .. } => taken == Some(slot),
                _ => false,
            };
            let session = &mut self.sessions[id];
            if session.goes_on()
                && !self.launches.values().any(is_in_slot)
                && let Some(batch) = session.schedule.as_mut().and_then(Schedule::take_batch)
            {
                self.launch_batch(id, &batch, Some(slot));
            }
        }
    }

    fn launch_batch(&mut self, id: SessionId, batch: &[TestId], slot: Option<Slot>) {
        let purpose = Purpose::Tests { tests: self.sessions[id].tests.keys(batch), slot };
        let place = slot.map(|slot| format!(" in slot {}", slot.0)).unwrap_or_default();
        self.launch(purpose, &format!("to run {}{place}", counted(batch.len(), "test")));
    }

    /// Chooses the next round's tests, and says what the round is for.
    pub(super) fn begin_round(&mut self, id: SessionId) -> String {
        let session = &mut self.sessions[id];
        session.tests.requeue_retries();
        let pulls =
            session.pool.as_ref().filter(|pool| pool.how.pulls).map(|pool| pool.how.workers);
        let workers = pulls.or((self.settings.kind.lists_first() && self.settings.jobs > 1)
            .then_some(self.settings.jobs));
        let has_checker = self.settings.kind.can_mask_a_checker();
        let own_kind = |test: &Test| RoundKind {
            is_exclusive: workers.is_some_and(|workers| workers > 1)
                && test.expectation.is_exclusive(),
            may_mask_a_checker: has_checker
                && (test.expectation.xfail().is_some() || test.state.retries > 0),
            is_recheck: test.state.is_rechecked,
            is_inconclusive: !test.state.inconclusive.is_empty(),
        };
        let tests = &session.tests;
        let pending = tests.in_stage(TestStage::Pending);
        // A tie goes with its least kind. An exclusive test in it then waits for the others to pause.
        let mut by_tie = IndexMap::<_, RoundKind>::new();
        let first_of_tie = |test: TestId| tests[test].tie.as_ref().map_or(test, |tie| tie[0]);
        for &test in &pending {
            let kind = own_kind(&tests[test]);
            by_tie
                .entry(first_of_tie(test))
                .and_modify(|least| *least = kind.min(*least))
                .or_insert(kind);
        }
        let kind = by_tie.values().copied().min().unwrap_or_default();
        let chosen: Vec<_> =
            pending.into_iter().filter(|&test| by_tie[&first_of_tie(test)] == kind).collect();

        let retried = chosen.iter().filter(|&&test| tests[test].state.retries > 0).count();
        let reason = describe_round(chosen.len(), retried, kind);
        let workers = workers.map(|workers| if kind.is_exclusive { 1 } else { workers });
        let schedule = workers
            .map(|workers| Schedule::new(self.groups(id, &chosen), workers, pulls.is_some()));
        let session = &mut self.sessions[id];
        (session.schedule, session.round) =
            (schedule, Round { tests: chosen, progress: session.progress() });
        reason
    }

    /// The tests by tie, or else by class or module.
    pub(super) fn groups(&self, id: SessionId, chosen: &[TestId]) -> Vec<Group> {
        let (tests, timings) = (&self.sessions[id].tests, &self.settings.timings);
        let mut groups = IndexMap::<_, Group>::new();
        for &test in chosen {
            let Test { id, tie, .. } = &tests[test];
            let name = match tie {
                Some(tie) => (Some(tie[0]), ""),
                None => (None, test_id::group(id)),
            };
            let group = groups.entry(name).or_insert_with(|| Group::new(tie.is_some()));
            group.push(test, timings.seconds(id), timings.failed(id));
        }
        groups.into_values().collect()
    }
}

fn describe_round(tests: usize, retried: usize, kind: RoundKind) -> String {
    let noun = match kind {
        RoundKind { is_recheck: true, .. } => {
            let passed = counted(tests, "passed test");
            return format!(
                "running {passed} again, since an expected failure may hide another cause of the exit code"
            );
        }
        RoundKind { is_inconclusive: true, .. } => "inconclusive test",
        RoundKind { is_exclusive: true, .. } => "exclusive test",
        RoundKind { may_mask_a_checker: true, .. } => "xfailed test",
        _ => "test",
    };
    let (failures, rest) = (counted(retried, "failure"), counted(tests - retried, noun));
    match (retried, tests - retried) {
        (0, _) => format!("going on with {rest} in a fresh process"),
        (_, 0) => format!("trying {failures} again in a fresh process"),
        _ => format!("trying {failures} again, and going on with {rest} in a fresh process"),
    }
}
