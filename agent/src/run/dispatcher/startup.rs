//! A process has connected: which session it belongs to, in which role, and whether it may run at all.

use std::collections::{BTreeMap, BTreeSet};

use gpumatrix_matrix::report::{Record, SessionInfo};
use gpumatrix_matrix::text::counted;

use super::Dispatcher;
use super::output::Refusal;
use super::process::{Process, ProcessStage, Role};
use super::ranks::Ranks;
use super::session::{Pool, Session, SessionId};
use super::table::TestTable;
use crate::harness::event::{
    Distribution, Greeting, Instruction, ProcessId, Purpose, Slot, Welcome,
};

impl Dispatcher<'_> {
    pub(super) fn on_connected(&mut self, id: ProcessId, greeting: &Greeting) {
        let Some((session_id, role)) = self.place(id, greeting) else {
            return self.out.tell(id, Instruction::Kill { wants_stacks: false });
        };
        let is_described_by_another =
            self.processes.values().any(|other| other.session == session_id);
        let session = &mut self.sessions[session_id];
        let mut process = Process::new(session_id, role, self.now);
        (process.is_debugged, process.avoids) = (greeting.is_debugged, session.avoided.len());
        process.has_checker = greeting.has_checker;
        process.is_of_first_round = session.tests.progress == 0;
        session.last_heard = self.now;
        if role == Role::Runner {
            let peers = session.runners.iter().filter(|other| other.launch == id.launch).count();
            process.rank = Some(greeting.rank.map_or(peers, |rank| rank.number));
            session.runners.push(id);
            if greeting.rank.is_some() || peers > 0 || session.ranks.is_some() {
                let ranks = session
                    .ranks
                    .get_or_insert_with(|| Ranks::new(self.settings.kind.takes_instructions()));
                ranks.join(greeting.rank.and_then(|rank| rank.count), self.now);
            }
        }
        if let Some(launch) = self.launches.get_mut(&id.launch) {
            launch.has_had_a_process = true;
            launch.has_ranks |= session.ranks.is_some();
        }

        let wants_workers = self.settings.jobs > 1 && !self.settings.kind.lists_first();
        let workers = (wants_workers && greeting.can_start_workers).then_some(self.settings.jobs);
        if wants_workers && workers.is_none() && !session.is_resumed() {
            self.out.say("-j needs pytest-xdist (`pip install pytest-xdist`), so the tests run in one process");
        }
        session.launches_workers |=
            workers.is_some() && role == Role::Runner && greeting.is_behind_launcher;
        let welcome = Welcome {
            wants_description: !session.is_described && !is_described_by_another,
            workers,
            launches_workers: session.launches_workers && role == Role::Runner,
            is_resumed: session.is_resumed(),
            journal: process.rank.filter(|_| session.can_restart),
            avoid: session.avoided.clone(),
        };
        self.out.explain(&format!("process {id} is {}", describe(&process, session, greeting)));
        self.out.tell(id, Instruction::Welcome(welcome));
        self.processes.insert(id, process);
    }

    /// The session and the role of a new process. `None` if it must not run.
    fn place(&mut self, id: ProcessId, greeting: &Greeting) -> Option<(SessionId, Role)> {
        if let Some((controller, slot)) = greeting.worker {
            return Some((self.processes.get(&controller)?.session, Role::Worker(slot)));
        }
        let launch = self.launches.get(&id.launch)?;
        let is_whole = greeting.is_whole_command && !launch.has_had_a_process;
        let role = if launch.purpose == Purpose::List { Role::Lister } else { Role::Runner };
        let is_batch = matches!(launch.purpose, Purpose::Tests { .. });
        if self.settings.jobs > 1
            && let Some(refusal) = self.objection_to_jobs(id, greeting, is_whole)
        {
            self.refuse(refusal);
            return None;
        }
        if is_batch {
            return Some((self.main?, role));
        } else if let Some(session) = self.session_awaiting_rank(id, greeting) {
            return Some((session, role));
        } else if let Some(main) = self.main.filter(|_| is_whole) {
            return Some((main, role));
        }

        let session = self.sessions.add(Session {
            arguments: greeting.arguments.clone(),
            max_failures: greeting.max_failures,
            can_restart: is_whole,
            needs_final_outputs: is_whole && role == Role::Runner,
            start_count: 1,
            ..Session::default()
        });
        if is_whole {
            self.main = Some(session);
        } else {
            // Even a command that began as one pytest is a script now, and a script is never run twice.
            self.launches.get_mut(&id.launch)?.is_script = true;
            if let Some(main) = self.main {
                self.sessions[main].can_restart = false;
            }
        }
        Some((session, role))
    }

    fn objection_to_jobs(
        &self,
        id: ProcessId,
        greeting: &Greeting,
        is_whole: bool,
    ) -> Option<Refusal> {
        let has_company = self.processes.keys().any(|other| other.launch == id.launch);
        if greeting.rank.is_some() || greeting.is_whole_command && has_company {
            Some(Refusal::JobsWithRanks)
        } else if !is_whole {
            Some(Refusal::JobsWithScript)
        } else {
            greeting.asks_for_workers.then_some(Refusal::JobsWithWorkers)
        }
    }

    /// The session of the same launch and arguments, if its runners have not been given their tests yet.
    fn session_awaiting_rank(&self, id: ProcessId, greeting: &Greeting) -> Option<SessionId> {
        if greeting.rank.is_none() && !greeting.is_whole_command || greeting.asks_for_workers {
            return None;
        }
        let number = greeting.rank.map(|rank| rank.number);
        let peers = self
            .processes
            .iter()
            .filter(|(other, peer)| other.launch == id.launch && peer.role == Role::Runner);
        peers.map(|(_, peer)| peer.session).find(|&candidate| {
            let session = &self.sessions[candidate];
            let is_taken = self.runners(candidate).any(|(_, runner)| runner.rank == number);
            !session.is_assigned && session.arguments == greeting.arguments && !is_taken
        })
    }

    /// The session's runners that are still connected.
    pub(super) fn runners(
        &self,
        session: SessionId,
    ) -> impl Iterator<Item = (ProcessId, &Process)> + Clone {
        self.sessions[session].runners.iter().filter_map(|id| Some((*id, self.processes.get(id)?)))
    }

    pub(super) fn on_described(&mut self, id: ProcessId, mut info: SessionInfo) {
        let Some(process) = self.processes.get(&id) else { return };
        if self.settings.hides_gpus {
            info.python.set("gpu.count", 1);
            info.python.set("gpu.p2p", false);
        }
        let mut facts = self.settings.machine.clone();
        facts.overlay(&info.python);
        let number = self.sessions.iter().filter(|session| session.is_described).count() as u32;
        let session = &mut self.sessions[process.session];
        (session.tests, session.is_described) =
            (TestTable::new(number, facts, &self.settings), true);
        session.last_heard = self.now;
        self.out.record(Record::Session(info.into()));
    }

    pub(super) fn on_distributing(&mut self, id: ProcessId, how: Distribution) {
        let Some(process) = self.processes.get_mut(&id) else { return };
        (process.role, process.stage) = (Role::Controller, ProcessStage::Testing);
        let session_id = process.session;
        let session = &mut self.sessions[session_id];
        // Each rank of `mpiexec pytest -n 2` has workers of its own, so it is a session of its own.
        session.ranks = None;
        let occupied: BTreeSet<_> = (0..how.workers).map(Slot).collect();
        let (replaceable, culprits) = (BTreeSet::new(), BTreeMap::new());
        session.pool =
            Some(Pool { controller: id, how, occupied: occupied.clone(), replaceable, culprits });
        let order = if how.pulls { "gpumatrix" } else { "xdist" };
        self.out.explain(&format!(
            "process {id} controls {}, and {order} hands out the tests",
            counted(how.workers, "worker")
        ));
        for slot in occupied {
            self.start_worker(session_id, slot);
        }
    }
}

/// For `--verbose`.
fn describe(process: &Process, session: &Session, greeting: &Greeting) -> String {
    let what = match process.role {
        Role::Worker(slot) => return format!("the worker in slot {}", slot.0),
        _ if !session.can_restart => "one session of a script, which is never run twice",
        _ if greeting.is_behind_launcher => "the whole command, behind a launcher",
        _ => "the whole command",
    };
    match process.rank.filter(|_| session.ranks.is_some()) {
        Some(rank) => format!("rank {rank} of {what}"),
        None => what.to_owned(),
    }
}
