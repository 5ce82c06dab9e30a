//! The answers that processes wait for: whether a test may start, which is next, and who takes over.
//!
//! An answer that is not due yet is simply not given. That is how an exclusive test gets the GPU to
//! itself, and how ranks start each test together.

use std::time::Duration;

use super::process::{Handover, Process, ProcessStage, Role, Wait};
use super::schedule::Offer;
use super::session::{Halt, SessionId};
use super::table::{TestId, TestStage};
use super::{Dispatcher, Time};
use crate::harness::event::{Instruction, ProcessId, Slot, Step};

/// How often a worker with nothing to do looks for a group that has become worth sharing.
const LOOK_AGAIN: Duration = Duration::from_millis(100);

impl Dispatcher<'_> {
    pub(super) fn answer_waiting(&mut self) {
        let waiting = self
            .processes
            .iter()
            .filter(|(_, process)| process.wait.is_some() && !process.is_dying());
        for id in waiting.map(|(id, _)| *id).collect::<Vec<_>>() {
            // Answering one rank answers all.
            match self.processes[&id].wait {
                Some(Wait::Assignment) => self.assign(id),
                Some(Wait::Permission(test)) if self.processes[&id].is_worker() => {
                    self.permit_worker(id, test);
                }
                Some(Wait::Permission(test)) => self.permit_ranks(id, test),
                Some(Wait::NextTest(time)) if time <= self.now => self.hand_out(id),
                Some(Wait::HandOver) => self.hand_over(id),
                Some(Wait::Replacement(slot)) => self.replace(id, slot),
                Some(Wait::NextTest(_)) | None => {}
            }
        }
    }

    /// When an answer may become due although nothing has happened.
    pub(super) fn next_look(&self) -> Option<Time> {
        let each = self.processes.values().filter_map(|process| match process.wait? {
            Wait::NextTest(time) => {
                Some(if time > self.now { time } else { self.now + LOOK_AGAIN })
            }
            Wait::Assignment => Some(self.sessions[process.session].ranks.as_ref()?.join_by)
                .filter(|&time| time > self.now),
            _ => None,
        });
        each.min()
    }

    pub(super) fn answer(&mut self, id: ProcessId, instruction: Instruction) {
        let process = self.processes.get_mut(&id).expect("it is waiting");
        (process.wait, process.last_heard) = (None, self.now);
        self.sessions[process.session].last_heard = self.now;
        self.out.tell(id, instruction);
    }

    fn may_run_more(&self, process: &Process) -> bool {
        !self.is_stopping() && !process.is_poisoned && self.sessions[process.session].goes_on()
    }

    /// Lets a process run `step`'s test, or tells it no.
    fn grant(&mut self, id: ProcessId, step: Option<(TestId, Step)>) {
        let process = self.processes.get_mut(&id).expect("it is waiting");
        let session = &mut self.sessions[process.session];
        session.exclusive_waiter.take_if(|waiter| *waiter == id);
        process.granted = step.as_ref().map(|(test, _)| *test);
        process.is_dismissed |= step.is_none();
        let retries_last = process
            .finished
            .last()
            .is_some_and(|&last| session.tests[last].state.stage == TestStage::Retry);
        self.answer(id, Instruction::Next { run: step.map(|(_, step)| step), retries_last });
    }

    /// For a process that has chosen `test` itself.
    fn permit(&mut self, id: ProcessId, test: Option<TestId>) {
        let tests = &self.sessions[self.processes[&id].session].tests;
        let step = test.map(|test| {
            (
                test,
                Step {
                    test: tests[test].key.clone(),
                    following: None,
                    passed_elsewhere: Vec::new(),
                },
            )
        });
        self.grant(id, step);
    }

    /// Whether `test` must wait, because it or a test that is running needs the GPU to itself.
    fn must_wait(&mut self, id: ProcessId, test: TestId) -> bool {
        let session_id = self.processes[&id].session;
        let session = &mut self.sessions[session_id];
        if session.exclusive_waiter.is_some_and(|waiter| waiter != id) {
            return true;
        }
        let is_exclusive = session.tests[test].expectation.is_exclusive();
        session.exclusive_waiter = is_exclusive.then_some(id);
        let running = self.processes.values().filter(|other| other.session == session_id);
        running
            .filter_map(|other| other.granted)
            .any(|other| is_exclusive || session.tests[other].expectation.is_exclusive())
    }

    /// For a worker whose controller hands out the tests.
    fn permit_worker(&mut self, id: ProcessId, test: Option<TestId>) {
        let process = &self.processes[&id];
        let session = &self.sessions[process.session];
        let repeats = session.pool.as_ref().is_some_and(|pool| pool.how.repeats);
        // After a crash xdist hands out the culprit again, perhaps before we have heard how its worker ended.
        let is_taken = |test| {
            self.processes
                .values()
                .any(|other| other.session == process.session && other.granted == Some(test))
        };
        let test = test.filter(|&test| {
            let is_due = repeats || session.tests.is_pending(test) && !is_taken(test);
            self.may_run_more(process) && !session.tests[test].state.is_blamed && is_due
        });
        if test.is_none_or(|test| !self.must_wait(id, test)) {
            self.permit(id, test);
        }
    }

    /// A rank that went on by itself would meet its peers in the wrong collective.
    fn permit_ranks(&mut self, id: ProcessId, test: Option<TestId>) {
        let session_id = self.processes[&id].session;
        let ranks: Vec<_> = self.runners(session_id).collect();
        if ranks
            .iter()
            .any(|(_, rank)| rank.is_dying() || rank.wait.is_none() && !rank.is_leaving())
        {
            return;
        }
        let are_all_ready = ranks.len() == self.sessions[session_id].runners.len()
            && ranks.iter().all(|(_, rank)| {
                rank.wait == Some(Wait::Permission(test)) && self.may_run_more(rank)
            });
        let asking =
            ranks.iter().filter(|(_, rank)| matches!(rank.wait, Some(Wait::Permission(_))));
        for rank in asking.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.permit(rank, test.filter(|_| are_all_ready));
        }
    }

    /// For a worker that asks which test is next.
    fn hand_out(&mut self, id: ProcessId) {
        let process = &self.processes[&id];
        let (session_id, Role::Worker(slot)) = (process.session, process.role) else {
            return self.grant(id, None);
        };
        loop {
            let may_run_more = self.may_run_more(&self.processes[&id]);
            let schedule = self.sessions[session_id].schedule.as_mut().filter(|_| may_run_more);
            let test =
                match schedule.map_or(Offer::Nothing, |schedule| schedule.offer(slot, self.now)) {
                    Offer::Test(test) => test,
                    Offer::NothingYet => {
                        self.processes.get_mut(&id).expect("it is waiting").wait =
                            Some(Wait::NextTest(self.now + LOOK_AGAIN));
                        self.sessions[session_id].exclusive_waiter.take_if(|waiter| *waiter == id);
                        return;
                    }
                    Offer::Nothing => {
                        self.give_back(session_id, slot);
                        return self.grant(id, None);
                    }
                };
            let is_lacking = self.processes[&id].lacks.contains(&test);
            if !is_lacking && self.must_wait(id, test) {
                return;
            }
            let session = &mut self.sessions[session_id];
            let taken =
                session.schedule.as_mut().expect("it has just made an offer").take(slot, self.now);
            if is_lacking {
                self.give_up_on(id, test);
                continue;
            }
            let tests = &session.tests;
            let tie = tests[test]
                .tie
                .iter()
                .filter(|_| taken.is_first_of_group)
                .flat_map(|tie| tie.iter().copied());
            let passed: Vec<_> = tie.filter(|&other| tests.has_passed(other)).collect();
            let following = taken.following.map(|following| tests[following].key.clone());
            let step = Step {
                test: tests[test].key.clone(),
                following,
                passed_elsewhere: tests.keys(&passed),
            };
            return self.grant(id, Some((test, step)));
        }
    }

    /// What the slot's worker had claimed goes back to the front of the queue.
    pub(super) fn give_back(&mut self, id: SessionId, slot: Slot) {
        if let Some(schedule) = &mut self.sessions[id].schedule {
            schedule.release(slot);
        }
    }

    pub(super) fn on_loop_ended(&mut self, id: ProcessId, is_cut_short: bool) {
        let process = self.processes.get_mut(&id).expect("it has just been heard");
        (process.stage, process.wait) = (ProcessStage::Leaving, Some(Wait::HandOver));
        (process.attempt, process.granted) = (None, None);
        let session = &mut self.sessions[process.session];
        let mut has_stopped_early = is_cut_short;
        if let (Role::Worker(slot), Some(pool)) = (process.role, &mut session.pool) {
            has_stopped_early |= pool.how.pulls && !process.is_dismissed;
            if process.is_poisoned {
                pool.replaceable.insert(slot);
            }
        }
        if has_stopped_early {
            session.halt(Halt::StoppedEarly);
        }
    }

    /// Tells a process that has run its last test whether another will write the final outputs.
    fn hand_over(&mut self, id: ProcessId) {
        let process = &self.processes[&id];
        let session_id = process.session;
        if process.role == Role::Runner
            && self.runners(session_id).any(|(_, rank)| !rank.is_leaving())
        {
            return;
        }
        let was_stopped_by_us = self.runners(session_id).any(|(_, rank)| rank.is_poisoned);
        let session = &mut self.sessions[session_id];
        let has_left_tests = session.round.tests.iter().any(|&test| session.tests.is_pending(test));
        if process.role == Role::Runner && has_left_tests && !was_stopped_by_us && session.goes_on()
        {
            session.halt(Halt::StoppedEarly);
        }
        let hands_over = match process.role {
            // Under the user's own `-n`, a worker's exit status counts no more than it does without us.
            Role::Worker(_) => self.settings.jobs > 1,
            _ => session.can_restart && session.has_more_work() && !self.is_stopping(),
        };
        let is_ours = self.settings.jobs > 1
            || self.sessions[session_id].is_resumed()
            || self.settings.takes_part_only(&self.sessions[session_id]);
        let ran_no_test = is_ours && process.finished.is_empty();
        self.processes.get_mut(&id).expect("it is waiting").handover =
            if hands_over { Handover::ToAnother } else { Handover::IsLast };
        let has_spared = self.sessions[session_id].has_spared;
        self.answer(id, Instruction::HandOver { hands_over, ran_no_test, has_spared });
    }
}
