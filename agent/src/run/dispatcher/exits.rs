//! Whether the results explain each exit code. One that they do not is a failure of the command.
//!
//! There are two to account for: the status that a harness says it exits with, and the one with which its
//! launch really ends. A coverage gate fails the first, and a sanitizer around the harness only the second.

use gpumatrix_matrix::exit_status::ExitStatus;
use gpumatrix_matrix::problem::ProblemKind;
use gpumatrix_matrix::text::counted;

use super::Dispatcher;
use super::process::{Exit, Farewell, Launch, Process, Role, Stage};
use super::session::SessionId;
use super::table::Stage as TestStage;
use crate::harness::Kind;
use crate::harness::event::{Departure, HarnessStatus, LaunchId, ProcessId, Purpose, TestKey};

const NEVER_TWICE: &str =
    "a script is never run twice; wrap each pytest in it with `gpumatrix run --` instead";

impl Dispatcher<'_> {
    pub(super) fn on_exiting(&mut self, id: ProcessId, status: Option<HarnessStatus>) {
        let process = self.processes.get_mut(&id).expect("it has just been heard");
        (process.stage, process.attempt, process.granted) = (Stage::Leaving, None, None);
        process.farewell = status.map_or(Farewell::BeforeItsSession, Farewell::Status);
        let session = &mut self.sessions[process.session];
        if !self.settings.lists_first() {
            // It never got to its tests, and the next process would not either.
            session.is_halted |= process.hands_over.is_none();
        }
        if !process.is_worker() {
            session.exit = status.map(|status| status.code).or(session.exit);
            // A fresh process that stops before its tests has not replayed the earlier ones.
            let has_everything =
                process.hands_over.map_or(session.launches == 1, |hands_over| !hands_over);
            session.needs_last_word &= !has_everything;
        }
    }

    pub(super) fn on_launch_ended(&mut self, id: LaunchId, status: ExitStatus) {
        let left: Vec<_> =
            self.processes.keys().copied().filter(|process| process.launch == id).collect();
        for process in left {
            self.on_gone(process, Departure::default());
        }
        if let Some(launch) = self.launches.get_mut(&id) {
            launch.status = Some(status);
        }
    }

    /// Judges the launches that have ended, now that all their results are in.
    pub(super) fn conclude_launches(&mut self) {
        while let Some((&id, _)) = self.launches.iter().find(|(_, launch)| launch.status.is_some())
        {
            let launch = self.launches.remove(&id).expect("it was just found");
            let status = launch.status.expect("it was just found");
            self.out.explain(&format!("launch {} ended with {status}", id.0));
            match &launch.purpose {
                // The controller would wait for this worker for ever.
                Purpose::Worker { controller, .. }
                    if !launch.has_had_a_process && self.processes.contains_key(controller) =>
                {
                    self.kill_launch(controller.launch);
                }
                Purpose::Worker { .. } | Purpose::List => {}
                Purpose::Command => {
                    self.closing.command = Some(status).filter(|_| !launch.is_killed);
                }
                Purpose::Tests { tests, .. } => {
                    self.closing.command = Some(status).filter(|_| !launch.is_killed);
                    self.return_batch(tests);
                }
            }
            if !self.is_stopping() {
                for (process, _) in &launch.gone {
                    self.judge_harness_status(process);
                }
                self.judge_launch_status(&launch, status);
            }
        }
    }

    /// Under `-j`, what a launch left of its batch need not wait for the next round, if it did any of it.
    fn return_batch(&mut self, batch: &[TestKey]) {
        let Some(main) = self.main else { return };
        let tests = &self.sessions[main].tests;
        let left: Vec<_> = batch
            .iter()
            .filter_map(|key| tests.find(key))
            .filter(|&test| tests.is_pending(test) && tests[test].state.doubts.is_empty())
            .collect();
        let groups = if left.len() < batch.len() { self.groups(main, &left) } else { Vec::new() };
        if let Some(schedule) = &mut self.sessions[main].schedule {
            schedule.put_first(groups);
        }
    }

    fn judge_harness_status(&mut self, process: &Process) {
        let status = match process.farewell {
            Farewell::Status(status) if status.is_failure => status,
            Farewell::BeforeItsSession => {
                return self.command_failed(
                    "pytest stopped before its session began: see its own message",
                );
            }
            _ => return,
        };
        let session = &self.sessions[process.session];
        let is_red = session.tests.failing() > 0 || session.tests.has_strict_xpass;
        // xdist counts a dead worker as a failure even where a rule expects it.
        let has_lost_a_worker =
            session.has_lost_a_process && session.pool.as_ref().is_some_and(|pool| !pool.how.pulls);
        let is_explained = match process.role {
            Role::Worker(_) if process.hands_over != Some(true) => true,
            // Fixtures and plugins have their own troubles in a poisoned process.
            _ if process.is_poisoned && is_red => true,
            _ if !status.is_due_to_tests => false,
            // GoogleTest knows nothing of rules and retries, so it also counts failures that are none to us.
            _ if self.settings.lists_first() => true,
            _ => is_red || has_lost_a_worker,
        };
        if !is_explained {
            let who = if process.is_worker() { "a worker's session" } else { "a session" };
            self.command_failed(format!(
                "{who} ended with exit code {}, which no test explains: see its own output, for a coverage gate or the like",
                status.code
            ));
        }
    }

    fn judge_launch_status(&mut self, launch: &Launch, status: ExitStatus) {
        // A harness explains by itself why it never connected, and `--junit` judges by its files.
        if launch.is_killed || status == ExitStatus::SUCCESS || launch.gone.is_empty() {
            return;
        }
        let is_copy = matches!(launch.purpose, Purpose::Worker { .. });
        let mut answerable =
            launch.gone.iter().filter(|(process, _)| is_copy || !process.is_worker());
        if !answerable.any(|(process, exit)| self.explains(launch, process, *exit, status)) {
            let who = if is_copy { "a worker's launcher" } else { "the command" };
            let why =
                if launch.is_script { "none of its sessions explains" } else { "no test explains" };
            self.command_failed(format!("{who} ended with {status}, which {why}"));
        } else if launch.is_script {
            self.closing.script_failure = Some(status);
        } else if self.settings.kind == (Kind::Gtest { has_checker: true }) {
            self.recheck(launch, status);
        }
    }

    /// Whether the way in which `process` ended accounts for its launch's `status`, which is not a success.
    fn explains(&self, launch: &Launch, process: &Process, exit: Exit, status: ExitStatus) -> bool {
        let is_red_anyway = self.sessions[process.session].tests.failed_for_good() > 0;
        match (exit, process.farewell) {
            _ if is_red_anyway
                && (exit != Exit::Regular || process.is_poisoned || launch.has_ranks) =>
            {
                true
            }
            (Exit::Killed | Exit::Died(None), _) | (_, Farewell::BeforeItsSession) => true,
            (Exit::Died(_), _) if launch.has_ranks => true,
            // Shells and launchers pass a signal on as a code.
            (Exit::Died(Some(ExitStatus::Signal(signal))), _) => {
                status == ExitStatus::Signal(signal)
                    || [signal, 128 + signal, 256 - signal].map(ExitStatus::Code).contains(&status)
            }
            (Exit::Died(Some(own)), _) => own == status,
            _ if process.is_poisoned && matches!(status, ExitStatus::Signal(_)) => true,
            // A worker's process exits with 0 whatever its session says.
            (_, Farewell::Status(own)) if own.code != 0 && !process.is_worker() => {
                // Scripts, tox and torchrun turn any failure into 1.
                let is_flattened =
                    (launch.is_script || launch.has_ranks) && status == ExitStatus::Code(1);
                status == ExitStatus::Code(own.code) || is_flattened
            }
            _ => false,
        }
    }

    /// A failure that a rule or a retry may clear has explained this exit code, but so might a sanitizer's finding
    /// in a test that passed. Those tests run once more without it, and that launch must end well.
    fn recheck(&mut self, launch: &Launch, status: ExitStatus) {
        let Some(main) = self.main else { return };
        let tests = &mut self.sessions[main].tests;
        if tests.failed_for_good() > 0 || launch.gone.iter().any(|(_, exit)| *exit != Exit::Regular)
        {
            return;
        }
        let mut passed: Vec<_> =
            launch.gone.iter().flat_map(|(process, _)| &process.finished).copied().collect();
        passed.retain(|&test| tests.has_passed(test) && tests[test].state.stage == TestStage::Done);
        if passed.iter().any(|&test| tests[test].state.is_rechecked) {
            let message = format!(
                "whether the command's {status} is only due to expected failures cannot be told"
            );
            return self.out.problem(ProblemKind::NothingRan, message);
        }
        for test in passed {
            (tests[test].state.stage, tests[test].state.is_rechecked) = (TestStage::Pending, true);
        }
    }

    /// At the end of the run: says what a session still lacks, where no verdict does.
    pub(super) fn check_session_is_whole(&mut self, id: SessionId) {
        let session = &self.sessions[id];
        let pending = session.tests.in_stage(TestStage::Pending);
        let is_green = session.tests.failing() == 0 && self.out.problems.is_empty();
        if !session.is_listed {
            self.out.problem(
                ProblemKind::NothingRan,
                "a session ended before it had collected its tests",
            );
        } else if is_green && pending.iter().any(|&test| session.tests[test].state.is_rechecked) {
            self.out.problem(
                ProblemKind::NothingRan,
                "an exit code that expected failures may have hidden was never checked",
            );
        } else if is_green && pending.is_empty() && session.needs_last_word && session.can_restart {
            self.out.problem(
                ProblemKind::NothingRan,
                "no process closed the session, so its gates were never applied",
            );
        }
        if !session.can_restart {
            let unfinished = if session.has_lost_a_process { pending.len() } else { 0 };
            let unretried = session.tests.in_stage(TestStage::Retry).len();
            for (count, what) in
                [(unfinished, "did not run"), (unretried, "failed and had no retry")]
            {
                if count > 0 {
                    self.out.note(format!("{} {what}: {NEVER_TWICE}", counted(count, "test")));
                }
            }
        }
    }
}
