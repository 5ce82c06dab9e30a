//! Connects the dispatcher to the world: carries out its commands, and feeds it what happens.

use futures_util::FutureExt;
use futures_util::future::{Fuse, FusedFuture};
use gpumatrix_host::console::say;
use gpumatrix_matrix::report::ReportWriter;
use tokio::time::{Instant, sleep_until};

use super::dispatcher::{Command, Dispatcher, Input, Refusal};
use crate::harness::Harness;
use crate::harness::event::Event;
use crate::probe::check_health;
use crate::process::{Orphans, Signals};

pub(super) struct Driver<'a> {
    pub(super) harness: &'a mut Harness,
    pub(super) report: &'a mut ReportWriter,
    pub(super) signals: &'a mut Signals,
    /// How many GPUs the probe found.
    pub(super) gpus: usize,
    pub(super) is_verbose: bool,
}

impl Driver<'_> {
    /// Runs until the dispatcher has finished. Returns why it refused the command, if it did.
    pub(super) async fn drive(&mut self, dispatcher: &mut Dispatcher<'_>) -> Option<Refusal> {
        let (began, mut orphans) = (Instant::now(), Orphans::adopt());
        let mut gpu_check = std::pin::pin!(Fuse::terminated());
        let mut timer = std::pin::pin!(sleep_until(began));
        let (mut refusal, mut has_report_failed) = (None, false);
        loop {
            for command in dispatcher.take_commands() {
                match command {
                    Command::Launch(id, purpose) => self.harness.launch(id, purpose),
                    Command::Tell(process, instruction) => self.harness.tell(process, instruction),
                    Command::Interrupt(launch, signal) => self.harness.interrupt(launch, signal),
                    Command::Kill(launch) => self.harness.kill(launch),
                    Command::CheckGpus => gpu_check.set(check_health(self.gpus).fuse()),
                    Command::Record(record) => self.report.write(record),
                    Command::MaskSecrets(variables) => self.report.redactor.learn(variables),
                    Command::ReserveIds(ids) => self.report.reserve_ids(&ids),
                    Command::Say(text) => say(text),
                    Command::Explain(text) if self.is_verbose => say(text),
                    Command::Explain(_) => {}
                    Command::Refuse(cause) => refusal = Some(cause),
                }
            }
            self.report.flush();
            if dispatcher.is_finished() {
                return refusal;
            }

            let deadline = dispatcher.next_deadline().and_then(|time| began.checked_add(time));
            if let Some(deadline) = deadline {
                timer.as_mut().reset(deadline);
            }
            let input = if !has_report_failed && self.report.error().is_some() {
                has_report_failed = true;
                Input::ReportFailed
            } else {
                tokio::select! {
                    event = self.harness.next_event() => Input::Harness(event),
                    () = &mut timer, if deadline.is_some() => Input::Deadline,
                    signal = self.signals.next() => Input::Signal(signal),
                    trouble = &mut gpu_check, if !gpu_check.is_terminated() => Input::GpusChecked(trouble),
                    () = orphans.reap() => continue,
                }
            };
            if matches!(input, Input::Harness(Event::LaunchEnded(..))) && self.harness.is_idle() {
                // While another launch runs, there is no telling whose an orphan is.
                orphans.kill();
            }
            dispatcher.handle(began.elapsed(), input);
        }
    }
}
