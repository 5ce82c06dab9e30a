//! From a process's greeting to its assignment: which session it belongs to, and which tests are its to run.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use gpumatrix_matrix::cause::headline;
use gpumatrix_matrix::observation::{Observation, Outcome};
use gpumatrix_matrix::problem::ProblemKind;
use gpumatrix_matrix::report::{Digest, Record, SessionInfo};
use gpumatrix_matrix::text::counted;

use super::output::{Command, Refusal};
use super::process::{Process, Role, Stage, Wait};
use super::ranks::Ranks;
use super::session::{Pool, Session, SessionId};
use super::table::{Attempts, TestId, TestTable};
use super::{Dispatcher, shard};
use crate::harness::event::{
    Assignment, Distribution, Greeting, Instruction, ListedTest, Listing, Orders, ProcessId,
    Purpose, Slot, TestKey, Welcome,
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
        process.is_of_first_round = session.tests.progress == 0;
        session.last_heard = self.now;
        if role == Role::Runner {
            let peers = session.runners.iter().filter(|other| other.launch == id.launch).count();
            process.rank = Some(greeting.rank.map_or(peers, |rank| rank.number));
            session.runners.push(id);
            if greeting.rank.is_some() || peers > 0 || session.ranks.is_some() {
                let ranks =
                    session.ranks.get_or_insert_with(|| Ranks::new(!self.settings.lists_first()));
                ranks.join(greeting.rank.and_then(|rank| rank.count), self.now);
            }
        }
        if let Some(launch) = self.launches.get_mut(&id.launch) {
            launch.has_had_a_process = true;
            launch.has_ranks |= session.ranks.is_some();
        }

        let wants_workers = self.settings.jobs > 1 && !self.settings.lists_first();
        let workers = (wants_workers && greeting.can_start_workers).then_some(self.settings.jobs);
        if wants_workers && workers.is_none() && session.launches == 1 {
            self.out.say("-j needs pytest-xdist (`pip install pytest-xdist`), so the tests run in one process");
        }
        session.launches_workers |=
            workers.is_some() && role == Role::Runner && greeting.is_behind_launcher;
        let welcome = Welcome {
            wants_description: !session.is_described && !is_described_by_another,
            workers,
            launches_workers: session.launches_workers && role == Role::Runner,
            is_resumed: session.launches > 1,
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
            needs_last_word: is_whole && role == Role::Runner,
            launches: 1,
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

    pub(super) fn on_described(
        &mut self,
        id: ProcessId,
        mut info: SessionInfo,
        environment: BTreeMap<String, String>,
    ) {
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
        self.out.redactor.learn(environment.clone());
        self.out.commands.push(Command::MaskSecrets(environment));
        self.out.record(Record::Session(info.into()));
    }

    pub(super) fn on_distributing(&mut self, id: ProcessId, how: Distribution) {
        let Some(process) = self.processes.get_mut(&id) else { return };
        (process.role, process.stage) = (Role::Controller, Stage::Testing);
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

    pub(super) fn on_not_collected(&mut self, id: ProcessId, file: ListedTest, seen: &Observation) {
        let process = self.processes.get_mut(&id).expect("it has just been heard");
        let session = &mut self.sessions[process.session];
        let (key, path) = (file.key.clone(), file.file.clone());
        if !session.is_listed && session.tests.find(&key).is_none() {
            let test = session.tests.add(vec![file], &self.settings, &mut self.out)[0];
            session.tests.settle(test, seen.clone(), &mut self.out);
        }
        let known = session.tests.find(&key).filter(|_| !seen.failures.is_empty());
        let excuse = known.and_then(|test| session.tests.excuse(test, seen.clone(), &self.out));
        if let Some(failure) = seen.failures.first() {
            process.import_errors.insert(path, headline(failure));
        }
        self.out.tell(id, Instruction::Excuse(excuse));
    }

    pub(super) fn on_collected(&mut self, id: ProcessId, listing: Listing) {
        let process = self.processes.get_mut(&id).expect("it has just been heard");
        let (session_id, role) = (process.session, process.role);
        let session = &mut self.sessions[session_id];
        let is_batch = self.settings.lists_first() && role == Role::Runner;
        if is_batch || !matches!(process.stage, Stage::Starting | Stage::Collecting(_)) {
            // It runs a test that it never listed.
            let mut unknown = listing.selected;
            unknown.retain(|test| session.tests.find(&test.key).is_none());
            let added = session.tests.add(unknown, &self.settings, &mut self.out);
            let orders = orders_for(&session.tests, added.into_iter());
            return self
                .out
                .tell(id, Instruction::Assign(Assignment { orders, ..Assignment::default() }));
        }
        process.stage = Stage::Testing;
        process.wait = (role != Role::Lister).then_some(Wait::Assignment);
        if !session.is_listed {
            self.list(session_id, listing);
            if role != Role::Lister {
                self.begin_round(session_id);
            }
            return;
        }

        let collected: HashSet<_> = listing.selected.iter().map(|test| &test.key).collect();
        let tests = &session.tests;
        process.lacks = tests
            .ids()
            .filter(|&test| !tests[test].state.is_settled && !collected.contains(&tests[test].key))
            .collect();
        let extra = listing.selected.iter().find(|test| !session.first_keys.contains(&test.key));
        if let Some(extra) = extra.filter(|_| process.is_of_first_round) {
            let message = format!(
                "processes collected different tests: only some have {}, so it did not run",
                extra.id
            );
            self.out.problem(ProblemKind::NothingRan, message);
        }
    }

    /// Takes the collection that counts, of which a shard or a challenge keeps its part.
    fn list(&mut self, id: SessionId, listing: Listing) {
        let Listing { selected, ties, left_out } = listing;
        let (settings, out, session) = (&self.settings, &mut self.out, &mut self.sessions[id]);
        session.is_listed = true;
        session.first_keys = selected.iter().map(|test| test.key.clone()).collect();
        let has_only_deselected =
            left_out.iter().all(|(_, seen)| seen.outcome == Outcome::Deselected);
        if selected.is_empty() && has_only_deselected && session.tests.ids().next().is_none() {
            out.problem(ProblemKind::NothingRan, "a session had no test to run");
        }

        let groups = shard::join(selected.len(), &ties);
        let is_own = match (&settings.challenged, settings.shard) {
            (Some(challenged), _) => {
                selected.iter().map(|test| challenged.contains(&test.id)).collect()
            }
            (None, Some(shard)) => shard::membership(&selected, &groups, shard),
            (None, None) => vec![true; selected.len()],
        };
        let share = settings.shard.filter(|_| settings.challenged.is_none()).map(|_| {
            let own =
                selected.iter().zip(&is_own).filter(|(_, is_own)| **is_own).map(|(test, _)| test);
            Record::Share {
                session: session.tests.number,
                whole: digest(selected.iter()),
                own: digest(own),
            }
        });
        let (own, groups): (Vec<_>, Vec<_>) = selected
            .into_iter()
            .zip(groups)
            .zip(is_own)
            .filter_map(|(pair, is_own)| is_own.then_some(pair))
            .unzip();
        let added = session.tests.add(own, settings, out);
        tie(&mut session.tests, &added, &groups);
        out.commands.extend(share.map(Command::Record));

        if settings.challenged.is_none() {
            let (listed, reasons): (Vec<_>, Vec<_>) = left_out.into_iter().unzip();
            for (test, seen) in session.tests.add(listed, settings, out).into_iter().zip(reasons) {
                session.tests.settle(test, seen, out);
            }
        }
        // pytest skips these itself, so that its own outputs have them.
        for test in added.into_iter().filter(|_| settings.lists_first()) {
            if let Some((_, rule)) = session.tests[test].expectation.skip() {
                session.tests.settle(
                    test,
                    Observation::new(Outcome::SkippedByRule, rule.explanation()),
                    out,
                );
            }
        }
        session.is_halted |= settings.expect.iter().any(|expect| {
            let holds = expect.condition.evaluate(settings.machine);
            holds.or_else(|| expect.condition.evaluate(&session.tests.facts)) == Some(false)
        });
    }

    /// Tells a process which tests are its to run. Ranks are told together, once all have collected.
    pub(super) fn assign(&mut self, id: ProcessId) {
        let process = &self.processes[&id];
        let (session_id, is_worker) = (process.session, process.is_worker());
        let session = &self.sessions[session_id];
        if !is_worker && !session.is_assigned {
            let are_all_here = session
                .ranks
                .as_ref()
                .is_none_or(|ranks| ranks.has_all(session.runners.len(), self.now));
            let is_collecting =
                |runner: &Process| matches!(runner.stage, Stage::Starting | Stage::Collecting(_));
            if !self.is_stopping()
                && (!are_all_here
                    || self.runners(session_id).any(|(_, runner)| is_collecting(runner)))
            {
                return;
            }
            self.settle_on_runners(session_id);
        }

        let session = &self.sessions[session_id];
        let (tests, round) = (&session.tests, &session.round.tests);
        let pulls = session.pool.as_ref().is_some_and(|pool| pool.how.pulls);
        let is_as_selected = !self.settings.takes_part_only() && !session.is_halted;
        let run: Option<Vec<_>> = match (is_worker, pulls) {
            (true, true) => (!is_as_selected)
                .then(|| tests.ids().filter(|&test| !tests[test].state.is_settled).collect()),
            // xdist demands the same list of every worker, whenever it starts.
            (true, false) => (!is_as_selected || session.launches > 1).then(|| round.clone()),
            // A rank's own order may differ from the first's.
            (false, _) if is_as_selected && session.launches == 1 && session.ranks.is_none() => {
                None
            }
            (false, _) => {
                Some(round.iter().copied().filter(|&test| tests.is_pending(test)).collect())
            }
        };
        let is_replayed = |&test: &TestId| {
            !is_worker
                && !tests[test].state.is_settled
                && tests.has_result(test)
                && !tests.is_pending(test)
        };
        let replay = tests
            .ids()
            .filter(is_replayed)
            .map(|test| (tests[test].key.clone(), tests[test].state.fault.clone()));
        let assignment = Assignment {
            run: run.map(|run| tests.keys(&run)),
            replay: replay.collect(),
            orders: orders_for(tests, tests.ids()),
            asks_to_run: session.ranks.is_some() || is_worker && !pulls,
        };
        self.answer(id, Instruction::Assign(assignment));
    }

    /// No further rank joins, and a test that any of the runners lacks is given up.
    fn settle_on_runners(&mut self, id: SessionId) {
        let session = &mut self.sessions[id];
        session.is_assigned = true;
        if let Some(ranks) = &mut session.ranks {
            ranks.count = Some(session.runners.len());
        }
        for test in session.round.tests.clone() {
            let lacking =
                self.runners(id).find(|(_, runner)| runner.lacks.contains(&test)).map(|(id, _)| id);
            if let Some(runner) = lacking {
                self.give_up_on(runner, test);
            }
        }
    }

    /// What one process was given and did not collect, the next would not collect either.
    pub(super) fn give_up_on(&mut self, id: ProcessId, test: TestId) {
        let process = &self.processes[&id];
        let tests = &mut self.sessions[process.session].tests;
        let reason = match process.import_errors.get(&tests[test].file) {
            Some(error) => format!("a second process could not import its file: {error}"),
            None => "a second process did not collect this id; is it made from an address or a random value?".into(),
        };
        tests.record(
            test,
            Attempts::of(Observation::new(Outcome::NotRun, reason)),
            0,
            &mut self.out,
        );
    }
}

fn orders_for(table: &TestTable, tests: impl Iterator<Item = TestId>) -> Vec<(TestKey, Orders)> {
    tests.filter_map(|test| Some((table[test].key.clone(), table.orders(test)?))).collect()
}

/// Repeats of a test count once.
fn digest<'a>(tests: impl Iterator<Item = &'a ListedTest>) -> Digest {
    Digest::of(tests.map(|test| test.id.as_str()).collect::<BTreeSet<_>>())
}

/// Ties together the `tests` that have the same number in `groups`.
fn tie(table: &mut TestTable, tests: &[TestId], groups: &[usize]) {
    let mut members = BTreeMap::<_, Vec<_>>::new();
    for (&test, group) in tests.iter().zip(groups) {
        members.entry(group).or_default().push(test);
    }
    for tie in members.into_values().filter(|tie| tie.len() > 1).map(Arc::<[TestId]>::from) {
        for &test in tie.iter() {
            table[test].tie = Some(tie.clone());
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
