//! Whether the results explain each exit code. One that they do not is a failure of the command.
//!
//! There are two to account for: the status that a harness says it exits with, and the one with which its
//! launch really ends. A coverage gate fails the first, and a sanitizer around the harness only the second.

use gpumatrix_matrix::exit_status::ExitStatus;
use gpumatrix_matrix::problem::ProblemKind;
use gpumatrix_matrix::text::counted;

use super::process::{DeclaredExit, Exit, Handover, LaunchState, Process, ProcessStage};
use super::session::{Halt, SessionId};
use super::table::TestStage;
use super::{Dispatcher, SIGKILL};
use crate::harness::event::{ExitInfo, HarnessStatus, LaunchId, ProcessId, Purpose, TestKey};

const NEVER_TWICE: &str =
    "a script is never run twice; wrap each pytest in it with `gpumatrix run --` instead";

/// How well the results account for a launch's status, from worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Explanation {
    None,
    /// A failure or a fault does, but a sanitizer's finding in a test that passed would look the same.
    Possible,
    Certain,
}

impl Explanation {
    fn describe(self) -> &'static str {
        match self {
            Self::None => "not explained",
            Self::Possible => "explained by a failure, which may hide a launcher's own",
            Self::Certain => "explained by how its processes ended",
        }
    }
}

/// The signal that `status` stands for. Shells and launchers pass one on as a code.
fn passed_on_signal(status: ExitStatus) -> Option<i32> {
    match status {
        ExitStatus::Signal(signal) => Some(signal),
        ExitStatus::Code(code @ 129..=159) => Some(code - 128),
        ExitStatus::Code(code @ 241..=254) => Some(256 - code),
        ExitStatus::Code(_) => None,
    }
}

/// Whether `process` said that it would exit with `status`.
fn has_declared(launch: &LaunchState, process: &Process, status: ExitStatus) -> bool {
    match process.declared_exit {
        DeclaredExit::BeforeItsSession => true,
        // A worker's process exits with 0 whatever its session says.
        DeclaredExit::Status(own) if own.code != 0 && !process.is_worker() => {
            // Scripts, tox and torchrun turn any failure into 1.
            let is_flattened =
                (launch.is_script || launch.has_ranks) && status == ExitStatus::Code(1);
            status == ExitStatus::Code(own.code) || is_flattened
        }
        _ => false,
    }
}

impl Dispatcher<'_> {
    pub(super) fn on_exiting(&mut self, id: ProcessId, status: Option<HarnessStatus>) {
        let process = self.processes.get_mut(&id).expect("it has just been heard");
        (process.stage, process.attempt, process.granted) = (ProcessStage::Leaving, None, None);
        process.declared_exit = status.map_or(DeclaredExit::BeforeItsSession, DeclaredExit::Status);
        let session = &mut self.sessions[process.session];
        if self.settings.kind.takes_instructions() && process.handover == Handover::NotAsked {
            session.halt(Halt::StoppedEarly);
        }
        if !process.is_worker() {
            session.exit = status.map(|status| status.code).or(session.exit);
            // A fresh process that stops before its tests has not replayed the earlier ones.
            let has_everything = match process.handover {
                Handover::NotAsked => !session.is_resumed(),
                Handover::ToAnother => false,
                Handover::IsLast => true,
            };
            session.needs_final_outputs &= !has_everything;
        }
    }

    pub(super) fn on_launch_ended(&mut self, id: LaunchId, status: ExitStatus) {
        let left: Vec<_> =
            self.processes.keys().copied().filter(|process| process.launch == id).collect();
        for process in left {
            self.on_gone(process, ExitInfo::default());
        }
        if let Some(main) = self.main {
            self.close_ranks(main);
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
            let how = if launch.is_killed {
                "was ended by gpumatrix".to_owned()
            } else {
                format!("ended with {status}")
            };
            self.out.explain(&format!("launch {} {how}", id.0));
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
                self.judge_launch_status(id, &launch, status);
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
            .filter(|&test| tests.is_pending(test) && tests[test].state.inconclusive.is_empty())
            .collect();
        let groups = if left.len() < batch.len() { self.groups(main, &left) } else { Vec::new() };
        if let Some(schedule) = &mut self.sessions[main].schedule {
            schedule.put_first(groups);
        }
    }

    fn judge_harness_status(&mut self, process: &Process) {
        let message = match process.declared_exit {
            DeclaredExit::BeforeItsSession => {
                "pytest stopped before its session began: see its own message".to_owned()
            }
            DeclaredExit::Status(status)
                if status.is_failure && !self.explains_harness_status(process, status) =>
            {
                let who = if process.is_worker() { "a worker's session" } else { "a session" };
                let example =
                    if status.code == 1 { ", for a coverage gate or the like" } else { "" };
                format!(
                    "{who} ended with exit code {}, which no test explains: see its own output{example}",
                    status.code
                )
            }
            _ => return,
        };
        self.command_failed(message);
    }

    fn explains_harness_status(&self, process: &Process, status: HarnessStatus) -> bool {
        let session = &self.sessions[process.session];
        let is_red = session.tests.failing() > 0 || session.tests.has_strict_xpass;
        if process.is_worker() && process.handover != Handover::ToAnother {
            // xdist ignores it, and so do we under the user's own `-n`.
            return true;
        }
        if process.is_poisoned && is_red {
            // Fixtures and plugins have their own troubles in a poisoned process.
            return true;
        }
        // Such a harness also counts the failures that a rule expects, and so does xdist for a dead worker.
        let counts_expected_failures = !self.settings.kind.takes_instructions()
            || session.has_lost_a_process
                && session.pool.as_ref().is_some_and(|pool| !pool.how.pulls);
        status.is_due_to_tests && (is_red || counts_expected_failures)
    }

    fn judge_launch_status(&mut self, id: LaunchId, launch: &LaunchState, status: ExitStatus) {
        // A harness explains by itself why it never connected, and `--junit` judges by its files.
        if launch.is_killed || status == ExitStatus::SUCCESS || launch.gone.is_empty() {
            return;
        }
        let is_copy = matches!(launch.purpose, Purpose::Worker { .. });
        let answerable = launch.gone.iter().filter(|(process, _)| is_copy || !process.is_worker());
        let explanations =
            answerable.map(|(process, exit)| self.explanation(launch, process, *exit, status));
        let explanation = explanations.max().unwrap_or(Explanation::None);
        self.out.explain(&format!("the status of launch {} is {}", id.0, explanation.describe()));
        if explanation == Explanation::None {
            let who = if is_copy { "a worker's launcher" } else { "the command" };
            let why =
                if launch.is_script { "none of its sessions explains" } else { "no test explains" };
            self.command_failed(format!("{who} ended with {status}, which {why}"));
        } else if launch.is_script {
            self.closing.script_failure = Some(status);
        } else if explanation == Explanation::Possible {
            self.recheck(launch, status);
        }
    }

    /// How well the way in which `process` ended accounts for its launch's `status`, which is not a success.
    fn explanation(
        &self,
        launch: &LaunchState,
        process: &Process,
        exit: Exit,
        status: ExitStatus,
    ) -> Explanation {
        let is_red_anyway = self.sessions[process.session].tests.failed_for_good() > 0;
        let had_trouble = exit != Exit::Regular || process.is_poisoned || launch.has_ranks;
        if is_red_anyway && had_trouble {
            return Explanation::Certain;
        }
        let is_signal =
            |signal| passed_on_signal(status) == Some(signal) || status == ExitStatus::Code(signal);
        let unless_checker =
            if process.has_checker { Explanation::Possible } else { Explanation::Certain };
        match exit {
            // A harness that takes no instructions is killed together with its launcher.
            Exit::Killed if is_signal(SIGKILL) && self.settings.kind.takes_instructions() => {
                Explanation::Certain
            }

            Exit::Died(Some(ExitStatus::Signal(signal))) if is_signal(signal) => {
                Explanation::Certain
            }
            // All that we know of how it died may be this very status.
            Exit::Died(own) if own.is_none_or(|own| own == status) || launch.has_ranks => {
                if passed_on_signal(status).is_some() {
                    Explanation::Certain
                } else {
                    unless_checker
                }
            }
            Exit::Died(_) => Explanation::None,
            Exit::Regular if process.is_poisoned && passed_on_signal(status).is_some() => {
                Explanation::Certain
            }
            Exit::Regular if !has_declared(launch, process, status) => Explanation::None,
            // Its status leaves out the failures that a rule or a retry may clear.
            Exit::Regular if self.settings.kind.takes_instructions() => Explanation::Certain,
            Exit::Regular | Exit::Killed => unless_checker,
        }
    }

    /// The tests that passed in this launch run once more by themselves, and that launch must end well.
    fn recheck(&mut self, launch: &LaunchState, status: ExitStatus) {
        let Some(main) = self.main else { return };
        let tests = &mut self.sessions[main].tests;
        if tests.failed_for_good() > 0 {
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
        } else if is_green
            && pending.is_empty()
            && session.needs_final_outputs
            && session.can_restart
        {
            self.out.problem(
                ProblemKind::NothingRan,
                "no process closed the session, so its gates were never applied",
            );
        }
        if let Some(halt) = session.halt.filter(|_| !pending.is_empty()) {
            self.out.note(format!(
                "{} did not run: {}",
                counted(pending.len(), "test"),
                halt.describe()
            ));
        } else if !session.can_restart {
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
