//! Whether a session gets another round, which tests that has, and which launches it takes.

use gpumatrix_matrix::test_id;
use gpumatrix_matrix::text::counted;
use indexmap::IndexMap;

use super::output::Command;
use super::process::Launch;
use super::schedule::{Group, Schedule};
use super::session::{Round, SessionId};
use super::table::{Stage, Test, TestId};
use super::{Dispatcher, State};
use crate::harness::Kind;
use crate::harness::event::{LaunchId, Purpose, Slot};

/// Tests of different classes never share a round. The rounds come in this order.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Class {
    /// It runs when the other workers have gone, and with them their GPU memory.
    is_exclusive: bool,
    /// Its failure would explain the exit code of a sanitizer that has found something in another test.
    may_mask_a_checker: bool,
    /// It runs to tell a skip from a failure, which another test's crash would prevent again.
    is_in_doubt: bool,
}

impl Dispatcher<'_> {
    pub(super) fn launch(&mut self, purpose: Purpose, reason: &str) {
        let id = LaunchId(self.launch_count);
        self.launch_count += 1;
        self.out.explain(&format!("launch {} starts {reason}", id.0));
        self.launches.insert(id, Launch::new(purpose.clone(), self.now));
        self.out.commands.push(Command::Launch(id, purpose));
    }

    /// The controller starts the worker, unless it must run behind the launcher.
    pub(super) fn start_worker(&mut self, id: SessionId, slot: Slot) {
        let session = &mut self.sessions[id];
        let Some(pool) = &mut session.pool else { return };
        pool.occupied.insert(slot);
        let purpose = Purpose::Worker { controller: pool.controller, slot };
        if session.launches_workers && !self.is_stopping() {
            self.launch(
                purpose,
                &format!("as the worker in slot {}, behind its own launcher", slot.0),
            );
        }
    }

    /// Starts what the main session needs next, or else ends the run once all launches have.
    pub(super) fn launch_what_is_due(&mut self) {
        let main = self
            .main
            .filter(|&main| self.state == State::Running && self.sessions[main].can_restart);
        match main {
            Some(main) if self.settings.lists_first() => self.launch_batches(main),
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
        } else if session.needs_last_word
            && session.is_listed
            && has_progressed
            && !session.is_halted
        {
            session.round = Round { tests: Vec::new(), progress: session.progress() };
            "closing the session in a fresh process, for its outputs and gates".to_owned()
        } else {
            return;
        };
        self.out.say(&reason);
        self.forget_runners(id);
        self.sessions[id].needs_last_word = true;
        self.launch(Purpose::Command, &format!("for {reason}"));
    }

    fn forget_runners(&mut self, id: SessionId) {
        let session = &mut self.sessions[id];
        session.launches += 1;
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
        let is_first = session.launches == 1 && session.is_listed && session.goes_on();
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
            let is_in_slot = |launch: &Launch| matches!(launch.purpose, Purpose::Tests { slot: Some(taken), .. } if taken == slot);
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
        let workers = pulls
            .or((self.settings.lists_first() && self.settings.jobs > 1)
                .then_some(self.settings.jobs));
        let has_checker = self.settings.kind == Kind::Gtest { has_checker: true };
        let own_class = |test: &Test| Class {
            is_exclusive: workers.is_some_and(|workers| workers > 1)
                && test.expectation.is_exclusive(),
            may_mask_a_checker: has_checker
                && (test.expectation.xfail().is_some() || test.state.retries > 0),
            is_in_doubt: !test.state.doubts.is_empty(),
        };
        let tests = &session.tests;
        let pending = tests.in_stage(Stage::Pending);
        // A tie goes with its first class. An exclusive test in it then waits for the others to pause.
        let mut by_tie = IndexMap::<_, Class>::new();
        let first_of_tie = |test: TestId| tests[test].tie.as_ref().map_or(test, |tie| tie[0]);
        for &test in &pending {
            let class = own_class(&tests[test]);
            by_tie
                .entry(first_of_tie(test))
                .and_modify(|least| *least = class.min(*least))
                .or_insert(class);
        }
        let class = by_tie.values().copied().min().unwrap_or_default();
        let chosen: Vec<_> =
            pending.into_iter().filter(|&test| by_tie[&first_of_tie(test)] == class).collect();

        let retried = chosen.iter().filter(|&&test| tests[test].state.retries > 0).count();
        let rechecked = chosen.iter().filter(|&&test| tests[test].state.is_rechecked).count();
        let reason = describe_round(chosen.len(), retried, rechecked, class);
        let workers = workers.map(|workers| if class.is_exclusive { 1 } else { workers });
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

fn describe_round(tests: usize, retried: usize, rechecked: usize, class: Class) -> String {
    let mut parts = Vec::new();
    if rechecked > 0 {
        let passed = counted(rechecked, "passed test");
        parts.push(format!("checking the exit code of {passed} apart from the failed ones"));
    }
    if retried > 0 {
        parts.push(format!("trying {} again", counted(retried, "failure")));
    }
    if tests > retried + rechecked {
        let kind = match class {
            Class { is_in_doubt: true, .. } => "inconclusive test",
            Class { is_exclusive: true, .. } => "exclusive test",
            Class { may_mask_a_checker: true, .. } => "xfailed test",
            _ => "test",
        };
        parts.push(format!("going on with {}", counted(tests - retried - rechecked, kind)));
    }
    format!("{} in a fresh process", parts.join(", and "))
}
