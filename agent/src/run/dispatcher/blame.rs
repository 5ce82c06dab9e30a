//! What a result or the end of a process means for a test.
//!
//! A process that dies or hangs takes the blame to the test that it is running, or to the file that it is
//! collecting. If there is neither, the command has failed with no test to blame. Before a test is blamed
//! the GPUs are checked, since a lost GPU is no test's fault.

use std::time::Duration;

use gpumatrix_matrix::headline::headline;
use gpumatrix_matrix::observation::{Failure, FailureKind, Observation, Outcome, Phase};
use gpumatrix_matrix::problem::ProblemKind;
use gpumatrix_matrix::report::Record;

use super::output::Command;
use super::process::{
    DeclaredExit, Exit, Handover, KillReason, LaunchState, Process, ProcessStage, Role, RunningTest,
};
use super::ranks::Ranks;
use super::session::{Halt, SessionId};
use super::table::{ProcessResult, TestId};
use super::{Dispatcher, State};
use crate::harness::event::{
    ExitInfo, Instruction, LaunchId, ListedTest, ProcessId, Purpose, TestKey, TestResult,
};

pub(super) struct HeldResult {
    session: SessionId,
    test: TestId,
    attempts: ProcessResult,
}

impl Dispatcher<'_> {
    pub(super) fn on_started(&mut self, id: ProcessId, key: &TestKey, phase: Phase) {
        let process = self.processes.get_mut(&id).expect("it has just been heard");
        let session = &self.sessions[process.session];
        let Some(test) = session.tests.find(key) else { return };
        let began = process
            .attempt
            .as_ref()
            .filter(|attempt| attempt.test == test)
            .map(|attempt| attempt.began);
        // Of several ranks, one speaks for all.
        if began.is_none()
            && phase != Phase::Teardown
            && (session.ranks.is_none() || session.runners.first() == Some(&id))
        {
            let at = self.now.as_millis() as u64;
            self.out.record(Record::Start { session: session.tests.number, test: test.0, at });
        }
        let limit =
            session.tests[test].expectation.timeout().unwrap_or(self.settings.test_timeout());
        let (began, deadline) = (began.unwrap_or(self.now), self.now.saturating_add(limit));
        process.attempt =
            Some(RunningTest { test, began, limit, deadline, phase, seen: Observation::default() });
        process.stage = ProcessStage::Testing;
    }

    pub(super) fn on_observed(&mut self, id: ProcessId, seen: Observation) {
        let process = self.processes.get_mut(&id).expect("it has just been heard");
        let Some(attempt) = &mut process.attempt else { return };
        if let (Some(ranks), Some(rank)) = (&mut self.sessions[process.session].ranks, process.rank)
        {
            ranks.observe(attempt.test, rank, &seen, self.now);
        }
        attempt.seen = seen;
    }

    pub(super) fn on_finished(&mut self, id: ProcessId, result: TestResult) {
        let process = self.processes.get_mut(&id).expect("it has just been heard");
        let tests = &mut self.sessions[process.session].tests;
        let Some(test) = tests.find(&result.test) else { return };
        let is_running = process.attempt.as_ref().is_some_and(|attempt| attempt.test == test);
        if is_running && process.kill_reason.is_some() {
            return;
        }
        let began =
            process.attempt.take_if(|_| is_running).map_or(self.now, |attempt| attempt.began);
        process.granted.take_if(|granted| *granted == test);
        process.finished.push(test);
        process.is_poisoned |=
            result.seen.failures.iter().any(|failure| failure.kind == FailureKind::Poison);
        // If an inconclusive test does not skip now, it had failed, and no pass erases that.
        let seen = match tests[test].state.inconclusive.get(&process.rank) {
            Some((_, earlier)) if result.seen.outcome == Outcome::Passed => earlier.clone(),
            _ => result.seen,
        };
        let elapsed = result.elapsed.unwrap_or(self.now.saturating_sub(began));
        let (session, rank) = (process.session, process.rank);
        self.take_result(
            session,
            rank,
            test,
            ProcessResult { reruns: result.reruns, seen, elapsed, is_cut_short: false },
        );
    }

    /// The test stays pending, and a fresh process will tell. If that cannot either, it counts as failed.
    pub(super) fn on_inconclusive(&mut self, id: ProcessId, result: TestResult) {
        let Process { session, rank, .. } = self.processes[&id];
        let tests = &mut self.sessions[session].tests;
        let Some(test) = tests.find(&result.test) else { return };
        match tests[test].state.inconclusive.get(&rank) {
            Some((launch, _)) if *launch == id.launch => {}
            None if tests.is_pending(test) => {
                tests[test].state.inconclusive.insert(rank, (id.launch, result.seen));
                tests.progress += 1;
            }
            _ => self.on_finished(id, result),
        }
    }

    /// Takes one process's result. That of a rank waits for those of its peers.
    fn take_result(
        &mut self,
        id: SessionId,
        rank: Option<usize>,
        test: TestId,
        attempts: ProcessResult,
    ) {
        let whole = match (&mut self.sessions[id].ranks, rank) {
            (Some(ranks), Some(rank)) => ranks.finish(test, rank, attempts, self.now),
            _ => Some(attempts),
        };
        if let Some(attempts) = whole {
            self.conclude_test(id, test, attempts);
        }
    }

    fn conclude_test(&mut self, session: SessionId, test: TestId, attempts: ProcessResult) {
        let result = HeldResult { session, test, attempts };
        if !(result.attempts.seen.is_fatal() && self.settings.watches_gpus) || self.is_stopping() {
            return self.record(result);
        }
        if self.held.is_empty() {
            self.out.commands.push(Command::CheckGpus);
        }
        self.held.push(result);
    }

    pub(super) fn on_gpus_checked(&mut self, trouble: Option<String>) {
        if let Some(trouble) = trouble.filter(|_| !self.is_stopping()) {
            let when = match self.held.first() {
                Some(held) => format!("during {}", self.sessions[held.session].tests[held.test].id),
                None => "by the end of the run".to_owned(),
            };
            self.out.problem(ProblemKind::NoGpu, format!("the GPU was lost {when}: {trouble}"));
            self.abort();
        }
        self.release_held();
        if self.state == State::Closing {
            self.finish();
        }
    }

    pub(super) fn release_held(&mut self) {
        for result in std::mem::take(&mut self.held) {
            self.record(result);
        }
    }

    fn record(&mut self, HeldResult { session, test, mut attempts }: HeldResult) {
        // A signal or a lost GPU makes tests fail through no fault of their own.
        if let Some(failure) = attempts.seen.failures.last().filter(|_| self.is_stopping()) {
            let reason = format!("the run was stopped during this test: {}", headline(failure));
            attempts.seen = Observation::new(Outcome::NotRun, reason);
        }
        let fatal = attempts.seen.failures.iter().find(|failure| failure.kind.is_fatal()).cloned();
        let session = &mut self.sessions[session];
        let verdict = session.tests.record(test, attempts, self.settings.retries, &mut self.out);
        if let Some(failure) = fatal {
            // No later process will show the stacks of a script's test.
            let stacks =
                if session.can_restart || session.pool.is_some() { "" } else { &failure.trace };
            let (verdict, id) = (verdict.words().to_uppercase(), &session.tests[test].id);
            self.out.say(&format!("{verdict} {id}: {}\n{stacks}", headline(&failure)));
        }
    }

    pub(super) fn kill(&mut self, id: ProcessId, reason: KillReason) {
        let Some(process) = self.processes.get_mut(&id).filter(|process| !process.is_dying())
        else {
            return;
        };
        (process.kill_reason, process.last_heard) = (Some(reason), self.now);
        self.out.explain(&format!("process {id} is ended: {}", reason.describe()));
        self.out.tell(id, Instruction::Kill { wants_stacks: reason != KillReason::Abandoned });
    }

    pub(super) fn kill_launch(&mut self, id: LaunchId) {
        let Some(launch) = self.launches.get_mut(&id).filter(|launch| !launch.is_killed) else {
            return;
        };
        (launch.is_killed, launch.idle_since) = (true, self.now);
        for (_, process) in self.processes.iter_mut().filter(|(process, _)| process.launch == id) {
            if !process.is_dying() {
                (process.kill_reason, process.last_heard) = (Some(KillReason::Abandoned), self.now);
            }
        }
        self.out.commands.push(Command::Kill(id));
    }

    /// The other ranks cannot go on without this one, and nothing that they now say is their own doing.
    pub(super) fn abandon_ranks(&mut self, id: SessionId) {
        if self.sessions[id].ranks.is_some() {
            for rank in self.sessions[id].runners.clone() {
                self.kill(rank, KillReason::Abandoned);
            }
        }
    }

    pub(super) fn on_disconnected(&mut self, id: ProcessId) {
        let process = self.processes.get_mut(&id).expect("it has just been heard");
        process.is_disconnected = true;
        let session = process.session;
        if !process.is_leaving() {
            self.abandon_ranks(session);
        }
    }

    pub(super) fn on_gone(&mut self, id: ProcessId, exit_info: ExitInfo) {
        let mut process = self.processes.remove(&id).expect("it has just been heard");
        let session_id = process.session;
        let exit = match (process.kill_reason, process.declared_exit, exit_info.status) {
            (Some(_), ..) => Exit::Killed,
            (None, DeclaredExit::None, status) | (None, _, status @ Some(_)) => Exit::Died(status),
            (None, _, None) => Exit::Regular,
        };
        self.out.explain(&format!("process {id} {}", exit.describe()));
        self.sessions[session_id].exclusive_waiter.take_if(|waiter| *waiter == id);
        let has_run_a_test = process.attempt.is_some() || !process.finished.is_empty();
        let has_lost_teardown =
            exit != Exit::Regular && !process.is_leaving() || process.is_poisoned;
        if exit != Exit::Regular {
            self.on_lost(&mut process, &exit_info);
        }
        if has_lost_teardown && has_run_a_test && !self.is_stopping() {
            self.out.note_lost_teardown(exit_info.fixtures);
        }
        if process.role == Role::Controller {
            self.abandon_workers(id, session_id, exit);
        }
        let session = &self.sessions[session_id];
        let have_all_come =
            session.ranks.as_ref().is_some_and(|ranks| ranks.count <= Some(session.runners.len()));
        if have_all_come && self.runners(session_id).next().is_none() {
            self.close_ranks(session_id);
        }
        if let Some(launch) = self.launches.get_mut(&id.launch) {
            launch.idle_since = self.now;
            launch.gone.push((process, exit));
        }
    }

    /// No rank will say more, so the failures that not all of them got to are recorded.
    pub(super) fn close_ranks(&mut self, id: SessionId) {
        let unfinished = self.sessions[id].ranks.as_mut().map(Ranks::close);
        for (test, result) in unfinished.unwrap_or_default() {
            self.conclude_test(id, test, result);
        }
    }

    /// The process has died, or has been killed.
    fn on_lost(&mut self, process: &mut Process, exit_info: &ExitInfo) {
        let (session_id, was_leaving) = (process.session, process.is_leaving());
        let attempt = process.attempt.take();
        let failure = cause_of_death(process, attempt.as_ref(), exit_info);
        if !was_leaving && process.role == Role::Runner {
            self.abandon_ranks(session_id);
        }
        let session = &mut self.sessions[session_id];
        session.has_lost_a_process = true;
        let is_listed = session.is_listed;
        let is_rank_of_failed_job = session.ranks.is_some() && session.tests.failing() > 0;
        let (mut culprit, mut has_progressed) = (None, !process.finished.is_empty());
        match (failure, attempt, &process.stage) {
            (None, ..) => {}
            (Some(failure), Some(RunningTest { test, began, mut seen, .. }), _) => {
                seen.add_failure(failure);
                seen.output.push_str(&exit_info.output);
                let attempts = ProcessResult {
                    elapsed: self.now.saturating_sub(began),
                    is_cut_short: true,
                    ..ProcessResult::of(seen)
                };
                self.take_result(session_id, process.rank, test, attempts);
                (culprit, has_progressed) = (Some(test), true);
            }
            // The test that poisoned it has the blame. A launcher ends all ranks once one has exited with an error.
            _ if process.is_poisoned
                || was_leaving && is_rank_of_failed_job
                || self.is_stopping() => {}
            (Some(failure), None, ProcessStage::Collecting(file)) if !is_listed => {
                self.blame_file(session_id, file.clone(), failure);
                has_progressed = self.sessions[session_id].avoided.len() > process.avoids;
            }
            // Another worker has blamed that file already, and a third has collected without it.
            (_, _, ProcessStage::Collecting(file)) if self.is_newly_avoided(process, file) => {
                has_progressed = true;
            }
            (Some(failure), None, stage) => {
                let message = without_a_test(&failure, stage, &exit_info.output);
                self.command_failed(message);
            }
        }

        let session = &mut self.sessions[session_id];
        match (process.role, &mut session.pool) {
            (Role::Worker(slot), Some(pool)) if !was_leaving => {
                pool.culprits.extend(culprit.map(|test| (slot, test)));
                if has_progressed {
                    pool.replaceable.insert(slot);
                }
                // xdist replaces a worker of its own accord if it hands out the tests.
                if !pool.how.pulls {
                    self.start_worker(session_id, slot);
                }
                self.give_back(session_id, slot);
            }
            (Role::Controller, _) => session.halt(Halt::LostLastProcess),
            (Role::Runner, _) if process.handover == Handover::IsLast => {
                session.halt(Halt::LostLastProcess);
            }
            _ => {}
        }
    }

    fn is_newly_avoided(&self, process: &Process, file: &ListedTest) -> bool {
        self.sessions[process.session].avoided[process.avoids..]
            .iter()
            .any(|(path, _)| *path == file.file)
    }

    fn blame_file(&mut self, id: SessionId, file: ListedTest, failure: Failure) {
        let session = &mut self.sessions[id];
        if session.avoided.iter().any(|(path, _)| *path == file.file) {
            return;
        }
        self.out.say(&format!("{}: {}", file.id, failure.message));
        let (path, seen) = (file.file.clone(), Observation::failed(failure));
        let known = session.tests.find(&file.key);
        let test = known
            .unwrap_or_else(|| session.tests.add(vec![file], &self.settings, &mut self.out)[0]);
        session.avoided.push((path, session.tests.fault(test, &seen, Duration::ZERO, &self.out)));
        session.tests.settle(test, seen, &mut self.out);
    }

    /// Ends the copies that still wait for a controller that has gone, and every worker if it died.
    fn abandon_workers(&mut self, controller: ProcessId, session: SessionId, exit: Exit) {
        let is_waiting = |launch: &LaunchState| {
            !launch.has_had_a_process
                && matches!(launch.purpose, Purpose::Worker { controller: of, .. } if of == controller)
        };
        for id in self
            .launches
            .iter()
            .filter(|(_, launch)| is_waiting(launch))
            .map(|(id, _)| *id)
            .collect::<Vec<_>>()
        {
            self.kill_launch(id);
        }
        let workers = self
            .processes
            .iter()
            .filter(|(_, worker)| worker.session == session && worker.is_worker());
        let busy = workers.filter(|(_, worker)| exit != Exit::Regular || !worker.is_leaving());
        for id in busy.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.kill(id, KillReason::Abandoned);
        }
    }
}

/// `None` if it was ended for another's sake.
fn cause_of_death(
    process: &Process,
    attempt: Option<&RunningTest>,
    exit_info: &ExitInfo,
) -> Option<Failure> {
    let phase = match attempt {
        Some(attempt) => attempt.phase,
        None if process.is_before_its_tests() => Phase::Collect,
        None => Phase::Teardown,
    };
    let failure = match (process.kill_reason, exit_info.own_timeout) {
        (Some(KillReason::Abandoned), _) => return None,
        (Some(KillReason::Timeout(limit)), _) | (None, Some(limit)) => {
            Failure::timed_out(phase, limit)
        }
        (None, None) => {
            let how = match exit_info.status {
                Some(status) => format!("with {status}"),
                None => "without a word, as by os._exit or a kill".to_owned(),
            };
            Failure::fatal(
                FailureKind::Crash,
                phase,
                format!("the process died in {} {how}", phase.name()),
            )
        }
    };
    Some(Failure { trace: exit_info.stacks.clone(), ..failure })
}

fn without_a_test(failure: &Failure, stage: &ProcessStage, output: &str) -> String {
    let what = if failure.kind == FailureKind::Timeout { "hung" } else { "died" };
    let when = match stage {
        ProcessStage::Starting => "before its tests, outside any test file".to_owned(),
        ProcessStage::Collecting(file) => format!("while it collected {}", file.id),
        ProcessStage::Testing => "outside any test".to_owned(),
        ProcessStage::Leaving => "while it shut down".to_owned(),
    };
    let message =
        format!("a test process {what} {when}: {}\n{}{output}", failure.message, failure.trace);
    message.trim_end().to_owned()
}
