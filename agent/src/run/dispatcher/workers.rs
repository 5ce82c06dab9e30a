//! Which workers a controller starts.
//!
//! A controller reports each worker that has gone, and waits to hear which are to start. One that died with
//! work left is replaced. When the last has gone, the next round begins in fresh workers.

use super::Dispatcher;
use super::process::{Exit, LaunchState, Role};
use super::schedule::Schedule;
use super::session::SessionId;
use crate::harness::event::{Instruction, ProcessId, Purpose, Slot};

impl Dispatcher<'_> {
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

    /// Tells a controller what became of a worker's test, and which workers to start.
    pub(super) fn replace(&mut self, id: ProcessId, slot: Slot) {
        let session_id = self.processes[&id].session;
        let mut in_slot = self
            .processes
            .values()
            .filter(|other| other.session == session_id && other.role == Role::Worker(slot));
        // The controller may have heard of its end before we have.
        if in_slot.any(|worker| !worker.is_leaving()) {
            return;
        }
        let Some(start) = self.workers_to_start(session_id, slot) else { return };
        let session = &mut self.sessions[session_id];
        let Some(pool) = &mut session.pool else { return };
        pool.occupied.remove(&slot);
        pool.replaceable.remove(&slot);
        let fault =
            pool.culprits.remove(&slot).and_then(|test| session.tests[test].state.fault.clone());
        for &slot in &start {
            self.start_worker(session_id, slot);
        }
        self.answer(id, Instruction::Replace { fault, start });
    }

    /// `None` if that cannot be said until other workers have exited.
    fn workers_to_start(&mut self, id: SessionId, vacated: Slot) -> Option<Vec<Slot>> {
        let session = &self.sessions[id];
        let pool = session.pool.as_ref()?;
        let has_work = session.schedule.as_ref().map_or(!session.is_listed, Schedule::has_work);
        if self.is_stopping() {
            return Some(Vec::new());
        } else if pool.replaceable.contains(&vacated) && has_work && session.goes_on() {
            self.out.explain(&format!("the worker in slot {} is replaced", vacated.0));
            return Some(vec![vacated]);
        } else if pool.occupied.iter().any(|&other| other != vacated) || !session.is_listed {
            return Some(Vec::new());
        }

        let mut copies = self
            .launches
            .values()
            .filter(|launch| matches!(launch.purpose, Purpose::Worker { .. }));
        if !session.has_more_work() {
            // How the launcher of a dead worker ends may yet call for a recheck.
            let has_lost_its_worker =
                |launch: &LaunchState| launch.gone.iter().any(|(_, exit)| *exit != Exit::Regular);
            return (!copies.any(has_lost_its_worker)).then(Vec::new);
        }
        if copies.next().is_some()
            || self.processes.values().any(|other| other.session == id && other.is_worker())
        {
            return None;
        }
        let reason = self.begin_round(id);
        self.out.say(&reason);
        Some(
            (0..self.sessions[id].schedule.as_ref().map_or(0, Schedule::workers))
                .map(Slot)
                .collect(),
        )
    }
}
