//! The end of a conversation: who is to blame if the process died, and what its exit status means.

use std::time::Duration;

use gpumatrix_matrix::ending::Ending;
use gpumatrix_matrix::observation::{Failure, FailureKind, Observation, Phase};
use tokio::time::{sleep, timeout};

use super::super::launch::{Death, take_stacks};
use super::{Conversation, Flight, Occupation, Silence};
use crate::console::say_plain;

/// Python gets up to ten of these to write its stacks, on a busy machine.
const DUMP_TIME: Duration = Duration::from_millis(300);
/// How long the command gets to end after its pytest has.
const EXIT_TIME: Duration = Duration::from_secs(3);

/// pytest's exit statuses.
const TESTS_FAILED: i32 = 1;
const INTERRUPTED: i32 = 2;
const NO_TESTS: i32 = 5;

impl Conversation<'_, '_> {
    pub(super) fn said_goodbye(&mut self, status: Option<i32>) {
        let was_dismissed = matches!(self.occupation, Occupation::Dismissed);
        self.occupation = Occupation::Leaving;
        if self.flight.take().is_some() {
            self.invocation.running.update(|running| running - 1);
        }
        self.gpu = None;
        if self.is_worker {
            return;
        }
        self.invocation.status.set(status);
        self.session.exit.set(status.or(self.session.exit.get()));
        let had_fault = self.invocation.had_fault.get();
        let has_failures = !self.invocation.troubled.borrow().is_empty();
        match status {
            None => self
                .launch
                .fail("pytest stopped before its session began: see its own message".into()),
            Some(0 | NO_TESTS) => {}
            Some(TESTS_FAILED | INTERRUPTED)
                if has_failures || self.invocation.had_collection_error.get() => {}
            // pytest counts a dead worker as a failure even where a rule expects it.
            Some(TESTS_FAILED) if had_fault => {}
            // Fixtures and xdist have their own troubles with a process that is dead or poisoned.
            Some(_) if had_fault && has_failures => {}
            Some(status) => self
                .launch
                .fail(format!("pytest ended with exit code {status}, which no test explains")),
        }
        // Whatever made pytest leave tests of its own accord would make the next process do so too.
        let has_left_tests = match self.launch.turn.lane {
            Some(_) => !was_dismissed,
            None => !self.session.pending().is_empty(),
        };
        let could_not_collect =
            self.invocation.had_collection_error.get() && status == Some(INTERRUPTED);
        if could_not_collect
            || has_left_tests && !had_fault && !self.session.has_reached_max_failures()
        {
            self.session.is_halted.set(true);
        }
    }

    pub(super) async fn conclude(mut self, silence: Silence) {
        let fault = match (silence, &self.occupation) {
            (Silence::Closed, Occupation::Leaving) => return,
            (Silence::Closed, _) => FailureKind::Crash,
            (Silence::Hung, _) => FailureKind::Timeout,
            (Silence::Garbled(cause), _) => {
                self.invocation.process.kill();
                self.session.is_halted.set(true);
                return self.launch.fail(format!(
                    "the pytest plugin sent something that the agent does not understand: {cause}"
                ));
            }
        };
        self.invocation.had_fault.set(true);
        if self.invocation.is_direct && !self.is_worker {
            self.run.owed_junit.set(self.junit.take());
        }
        let phase = match (&self.flight, &self.occupation) {
            (Some(flight), _) => flight.phase,
            (None, Occupation::Starting | Occupation::Collecting(_)) => Phase::Collect,
            (None, _) => Phase::Teardown,
        };
        let failure = if fault == FailureKind::Timeout {
            self.end_hang(phase).await
        } else {
            self.explain_crash(phase).await
        };
        if self.launch.turn.lane.is_none() && !failure.trace.is_empty() {
            // pytest would have printed this itself.
            say_plain(format_args!("\n{}", failure.trace));
        }
        match (self.flight.take(), std::mem::replace(&mut self.occupation, Occupation::Dismissed)) {
            (Some(Flight { test, since, mut seen, .. }), _) => {
                seen.add_failure(failure);
                self.land(test, since.elapsed(), seen).await;
            }
            // The test that poisoned it has the blame for how it ends.
            (None, _) if self.run.is_stopping() || self.is_poisoned => {}
            // The leader collects every file, and has the same thing to tell.
            (None, Occupation::Collecting(_))
                if !self.launch.turn.leads && !self.session.is_listed.get() => {}
            (None, Occupation::Collecting(file))
                if self.launch.turn.leads && !self.session.is_listed.get() =>
            {
                self.record_uncollected(&file, "", &Observation::failed(failure));
                self.session.avoided.borrow_mut().push(file);
            }
            (None, occupation) => {
                let what = if fault == FailureKind::Timeout { "hung" } else { "died" };
                let when = match occupation {
                    Occupation::Starting => "while it started".to_owned(),
                    Occupation::Collecting(file) => {
                        format!("while it collected {}", self.namer.file(&file))
                    }
                    Occupation::Testing if !self.session.pending().is_empty() => {
                        "between two tests".to_owned()
                    }
                    _ => "while it shut down".to_owned(),
                };
                self.launch.fail(
                    format!("pytest {what} {when}: {}\n{}", failure.message, failure.trace)
                        .trim_end()
                        .to_owned(),
                );
            }
        }
    }

    fn note_death(&self, ending: Option<Ending>) {
        if !self.is_worker {
            self.invocation.death.set(Some(ending.map_or(Death::Unknown, Death::By)));
        }
    }

    async fn end_hang(&self, phase: Phase) -> Failure {
        self.process.dump_stacks();
        for _ in 0..10 {
            sleep(DUMP_TIME).await;
            if self.stacks.metadata().is_ok_and(|file| file.len() > 0) {
                break;
            }
        }
        // xdist would replace a worker that hung outside a test with one that hangs the same way.
        let (culprit, limit) = match &self.flight {
            Some(flight) => (&self.process, self.session.timeout(self.run, flight.test)),
            None => (&self.invocation.process, self.run.patience()),
        };
        culprit.kill();
        self.note_death(None);
        Failure { trace: take_stacks(&self.stacks), ..Failure::timed_out(phase, limit) }
    }

    async fn explain_crash(&self, phase: Phase) -> Failure {
        let mut ending = self.process.ending();
        if ending.is_none() && self.invocation.is_direct && !self.is_worker {
            ending = timeout(EXIT_TIME, self.launch.ending.wait()).await.ok().copied();
        }
        // It may only have lost its line, and must not go on unseen.
        self.process.kill();
        let trace = take_stacks(&self.stacks);
        // A launcher in between has an exit code of its own for a signal.
        let ending = match (ending, Ending::from_fault_dump(&trace)) {
            (Some(Ending::Code(1..)) | None, Some(dumped)) => Some(dumped),
            (ending, _) => ending,
        };
        self.note_death(ending);
        let how = ending.map_or("without a word, as by os._exit or a kill".to_owned(), |ending| {
            format!("with {ending}")
        });
        Failure {
            trace,
            ..Failure::fatal(
                FailureKind::Crash,
                phase,
                format!("the process died in {} {how}", phase.name()),
            )
        }
    }
}
