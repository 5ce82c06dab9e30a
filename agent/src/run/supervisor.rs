//! Launches a harness, again and again, until no test is left that may start.

use std::time::Duration;

use futures_util::future::join_all;
use gpumatrix_matrix::problem::ProblemKind;
use gpumatrix_matrix::text::counted;

use super::context::{Course, Run};
use super::schedule::{Lane, Schedule};
use crate::console::say;
use crate::harness::{AnyHarness, Harness, Turn};
use crate::process::Signals;

/// After a signal, pytest gets this long for its summary. Actions allows 7.5 s in all.
const GRACE: Duration = Duration::from_secs(2);
/// A process that is stuck in the driver cannot be ended, and is not waited for.
const LAST_WAIT: Duration = Duration::from_millis(1500);

pub(super) async fn supervise(run: &Run<'_>, harness: &AnyHarness, signals: &mut Signals) {
    let work = async {
        match harness {
            AnyHarness::Pytest(harness) => work(run, harness).await,
            AnyHarness::Gtest(harness) => work(run, harness).await,
            AnyHarness::Junit(harness) => work(run, harness).await,
        }
        run.check_gpus("by the end of the run").await;
    };
    let interruption = async {
        let signal = signals.next().await;
        run.was_interrupted.set(true);
        run.problem(ProblemKind::Interrupted, format!("the run was stopped by {signal}"));
        run.steer(Course::Stopping);
        let _ = tokio::time::timeout(GRACE, signals.next()).await;
        run.steer(Course::Aborting);
        tokio::time::sleep(LAST_WAIT).await;
    };
    tokio::select! {
        biased;
        () = interruption => {}
        () = work => {}
    }
    run.progress.close();
    if let Some(session) = run.resumable.get() {
        session.close(run);
    }
}

async fn work(run: &Run<'_>, harness: &impl Harness) {
    wave(run, harness, true).await;
    let Some(session) = run.resumable.get() else { return };
    let mut avoided = 0;
    while !session.is_listed.get()
        && session.goes_on(run)
        && session.avoided.borrow().len() > avoided
    {
        avoided = session.avoided.borrow().len();
        run.progress.suspend(|| say("collecting again in a fresh process, without that file"));
        wave(run, harness, true).await;
    }
    while !run.is_stopping() && !session.is_halted.get() {
        let pending = session.pending().len();
        if pending > 0 && session.goes_on(run) {
            run.progress.suspend(|| {
                say(format_args!("going on with {} in a fresh process", counted(pending, "test")));
            });
        } else {
            let failures = session.requeue_failures();
            if failures == 0 || !session.goes_on(run) {
                break;
            }
            run.progress.suspend(|| {
                say(format_args!(
                    "trying {} again in a fresh process",
                    counted(failures, "failure")
                ));
            });
        }
        let before = session.attempts.get();
        wave(run, harness, false).await;
        if session.attempts.get() == before {
            break;
        }
    }
}

/// One process, or with `-j` one on each lane, where a process that dies is replaced.
async fn wave(run: &Run<'_>, harness: &impl Harness, is_first: bool) {
    if !run.is_parallel() {
        return harness.launch(run, Turn { lane: None, is_first, leads: is_first }).await;
    }
    let schedule = Schedule::default();
    let mut lanes = usize::from(run.settings.arguments.jobs.get());
    if let Some(session) = run.resumable.get().filter(|_| !is_first) {
        lanes = schedule.fill(run, session, true);
    }
    let each = (0..lanes).map(async |index| {
        let lane = Lane::new(&schedule, index);
        let mut leads = is_first && index == 0;
        loop {
            let before = lane.taken();
            harness.launch(run, Turn { lane: Some(&lane), is_first, leads }).await;
            if std::mem::take(&mut leads) {
                schedule.open();
            }
            lane.give_back(run);
            let goes_on = run.resumable.get().is_some_and(|session| session.goes_on(run));
            if !goes_on || lane.taken() == before || !schedule.has_work() {
                break;
            }
        }
    });
    join_all(each).await;
}
