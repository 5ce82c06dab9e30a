//! How long each process and launch may take, and what happens then.

use std::time::Duration;

use gpumatrix_matrix::exit_status::ExitStatus;
use gpumatrix_matrix::text::counted;

use super::process::{KillReason, LaunchState, Process, ProcessStage, Role};
use super::session::SessionId;
use super::{Dispatcher, SIGKILL, Time};
use crate::harness::Kind;
use crate::harness::event::{ExitInfo, LaunchId, ProcessId, Purpose};

/// A launcher may have packages to install before the harness starts.
const LEAST_START_UP: Duration = Duration::from_mins(1);
/// The process that is stuck should be the one to be named, not one that waits for it.
const SLACK: Duration = Duration::from_secs(2);
/// How long the other ranks get to finish a test that one has failed.
const RANK_GRACE: Duration = Duration::from_secs(5);

/// A process that is stuck in the driver outlives its kill, and is given up after this.
const TIME_TO_DIE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub(super) enum Overdue {
    /// With the limit that it has outlasted.
    Process(ProcessId, Duration),
    Launch(LaunchId),
    Ranks(SessionId),
}

impl Dispatcher<'_> {
    pub(super) fn deadlines(&self) -> Vec<(Time, Overdue)> {
        let mut deadlines = Vec::new();
        for (&id, process) in &self.processes {
            deadlines.extend(
                self.process_deadline(process)
                    .map(|(time, limit)| (time, Overdue::Process(id, limit))),
            );
            if self.runners(process.session).next().is_some_and(|(first, _)| first == id) {
                deadlines.extend(
                    self.grace_deadline(process.session)
                        .map(|time| (time, Overdue::Ranks(process.session))),
                );
            }
        }
        for (&id, launch) in &self.launches {
            deadlines
                .extend(self.launch_deadline(id, launch).map(|time| (time, Overdue::Launch(id))));
        }
        deadlines
    }

    fn process_deadline(&self, process: &Process) -> Option<(Time, Duration)> {
        let patience = self.settings.patience();
        if process.is_dying() {
            return Some((process.last_heard + TIME_TO_DIE, TIME_TO_DIE));
        } else if process.is_debugged || process.wait.is_some() {
            return None;
        } else if let Some(attempt) = &process.attempt {
            return Some((attempt.deadline, attempt.limit));
        } else if matches!(process.stage, ProcessStage::Collecting(_))
            || process.role == Role::Runner && self.sessions[process.session].ranks.is_none()
        {
            return Some((process.last_heard.saturating_add(patience), patience));
        }
        // It may be waiting for another process of its session, so it has time while any is busy.
        let mut others = self.processes.values().filter(|other| other.session == process.session);
        let is_busy = others.any(|other| other.attempt.is_some() || other.is_dying());
        let slack = if process.role == Role::Controller { 2 * SLACK } else { SLACK };
        let deadline = self.sessions[process.session]
            .last_heard
            .saturating_add(patience)
            .saturating_add(slack);
        (!is_busy).then_some((deadline, patience))
    }

    /// When to give up on ranks that seem to wait in a collective for one that has failed.
    fn grace_deadline(&self, id: SessionId) -> Option<Time> {
        let session = &self.sessions[id];
        let (failed_test, since) = session.ranks.as_ref()?.lone_failure()?;
        if self.runners(id).any(|(_, rank)| rank.is_dying() || rank.is_debugged) {
            return None;
        }
        let running = |rank: &ProcessId| Some(self.processes.get(rank)?.attempt.as_ref()?.test);
        let tests: Vec<_> = session.runners.iter().map(running).collect();
        let is_out_of_step = tests.iter().any(|test| *test != tests[0]);
        (is_out_of_step || tests[0] == Some(failed_test))
            .then(|| since.max(session.last_heard) + RANK_GRACE)
    }

    fn launch_deadline(&self, id: LaunchId, launch: &LaunchState) -> Option<Time> {
        if launch.status.is_some() || self.processes.keys().any(|process| process.launch == id) {
            return None;
        } else if launch.is_killed {
            return Some(launch.idle_since + TIME_TO_DIE);
        }
        let limit = match self.settings.kind {
            Kind::Junit => self.settings.timeout?,
            // A script may spend as long as it likes between sessions.
            Kind::Pytest { may_be_whole } if !may_be_whole || launch.is_script => return None,
            _ if launch.has_had_a_process => self.settings.patience(),
            _ => self.settings.patience().max(LEAST_START_UP),
        };
        Some(launch.idle_since.saturating_add(limit))
    }

    pub(super) fn enforce_deadlines(&mut self) {
        // One at a time, since what is done about one may settle the others.
        let earliest = self.deadlines().into_iter().min_by_key(|(time, _)| *time);
        if let Some((_, what)) = earliest.filter(|(time, _)| *time <= self.now) {
            match what {
                Overdue::Process(id, _) if self.processes[&id].is_dying() => {
                    if !self.processes[&id].is_worker() {
                        self.kill_launch(id.launch);
                    }
                    self.on_gone(id, ExitInfo::default());
                }
                Overdue::Launch(id) if self.launches[&id].is_killed => {
                    self.on_launch_ended(id, ExitStatus::Signal(SIGKILL));
                }
                Overdue::Process(id, limit) => self.time_out(id, limit),
                Overdue::Ranks(session) => {
                    let ranks = counted(self.runners(session).count(), "rank");
                    self.out.say(&format!(
                        "a rank has failed, and its peers seem to wait for it: ending {ranks}"
                    ));
                    self.abandon_ranks(session);
                }
                Overdue::Launch(id) => self.time_out_launch(id),
            }
        }
    }

    fn time_out(&mut self, id: ProcessId, limit: Duration) {
        let process = &self.processes[&id];
        let (session, test) =
            (process.session, process.attempt.as_ref().map(|attempt| attempt.test));
        let was_leaving = process.is_leaving();
        self.kill(id, KillReason::Timeout(limit));
        if self.sessions[session].ranks.is_some() && !was_leaving {
            // Any of the ranks in that test may be the one that the others wait for, so each shows its stacks.
            let is_in_it = |rank: &Process| {
                rank.attempt.as_ref().is_some_and(|attempt| Some(attempt.test) == test)
            };
            for rank in self
                .runners(session)
                .filter(|(_, rank)| is_in_it(rank))
                .map(|(id, _)| id)
                .collect::<Vec<_>>()
            {
                self.kill(rank, KillReason::Timeout(limit));
            }
            self.abandon_ranks(session);
        }
    }

    fn time_out_launch(&mut self, id: LaunchId) {
        let message = match (self.settings.kind, self.settings.timeout, &self.launches[&id].purpose)
        {
            (Kind::Junit, Some(limit), _) => {
                format!("the command did not finish in {}", humantime::format_duration(limit))
            }
            (_, _, Purpose::List) => "the command hung while it listed its tests".to_owned(),
            _ => "the command hung while no test process was running".to_owned(),
        };
        self.command_failed(message);
        self.was_stopped = true;
        self.kill_launch(id);
    }
}
