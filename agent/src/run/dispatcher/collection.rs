//! From a process's collection to its assignment: which tests the session has, and which are that process's to run.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use gpumatrix_matrix::headline::headline;
use gpumatrix_matrix::observation::{Observation, Outcome};
use gpumatrix_matrix::problem::ProblemKind;
use gpumatrix_matrix::report::{Digest, Record};
use gpumatrix_matrix::ties;

use super::output::Command;
use super::process::{ProcessStage, Role, Wait};
use super::session::{Halt, Session, SessionId};
use super::table::{ProcessResult, TestId, TestTable};
use super::{Dispatcher, shard};
use crate::harness::event::{
    Assignment, Instruction, ListedTest, Listing, ProcessId, TestKey, TestRules,
};
use crate::run::share::Share;

impl Dispatcher<'_> {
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
        let is_batch = self.settings.kind.lists_first() && role == Role::Runner;
        if is_batch || !process.is_before_its_tests() {
            // It runs a test that it never listed.
            let mut unknown = listing.selected;
            unknown.retain(|test| session.tests.find(&test.key).is_none());
            let added = session.tests.add(unknown, &self.settings, &mut self.out);
            let rules = rules_for(&session.tests, added.into_iter());
            return self
                .out
                .tell(id, Instruction::Assign(Assignment { rules, ..Assignment::default() }));
        }
        process.stage = ProcessStage::Testing;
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

    /// Takes the collection that counts, of which a plan, a shard or a challenge keeps its part.
    fn list(&mut self, id: SessionId, listing: Listing) {
        let Listing { selected, ties, left_out, sources } = listing;
        let (settings, out, session) = (&self.settings, &mut self.out, &mut self.sessions[id]);
        session.is_listed = true;
        session.first_keys = selected.iter().map(|test| test.key.clone()).collect();
        let has_only_deselected =
            left_out.iter().all(|(_, seen)| seen.outcome == Outcome::Deselected);
        if selected.is_empty() && has_only_deselected && session.tests.ids().next().is_none() {
            out.problem(ProblemKind::NothingRan, "a session had no test to run");
        }

        let collected = selected.iter().chain(left_out.iter().map(|(test, _)| test));
        out.commands.push(Command::ReserveIds(collected.map(|test| test.id.clone()).collect()));

        let groups = ties::join(selected.len(), &ties);
        let [(selected, groups), (spared, spared_groups)] =
            split_off_spared(selected, groups, settings.share.as_ref());
        session.has_spared = !spared.is_empty();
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
        let spared = session.tests.add(spared, settings, out);
        tie(&mut session.tests, &spared, &spared_groups);
        for test in spared {
            session.tests.settle(test, Observation::new(Outcome::LeftOut, ""), out);
        }

        if settings.challenged.is_none() {
            let (listed, reasons): (Vec<_>, Vec<_>) = left_out.into_iter().unzip();
            for (test, seen) in session.tests.add(listed, settings, out).into_iter().zip(reasons) {
                session.tests.settle(test, seen, out);
            }
        }
        out.commands.extend(groups_record(&session.tests, sources).map(Command::Record));
        // pytest skips these itself, so that its own outputs have them.
        for test in added.into_iter().filter(|_| !settings.kind.takes_instructions()) {
            if let Some((_, rule)) = session.tests[test].expectation.skip() {
                session.tests.settle(
                    test,
                    Observation::new(Outcome::SkippedByRule, rule.explanation()),
                    out,
                );
            }
        }
        let facts = std::slice::from_ref(&session.tests.facts);
        if settings.expect.iter().any(|it| it.is_met(settings.machine, facts) == Some(false)) {
            session.halt(Halt::UnexpectedMachine);
        }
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
            if !self.is_stopping()
                && (!are_all_here
                    || self.runners(session_id).any(|(_, runner)| runner.is_before_its_tests()))
            {
                return;
            }
            self.settle_on_runners(session_id);
        }

        let (process, session) = (&self.processes[&id], &self.sessions[session_id]);
        let tests = &session.tests;
        let run = self.tests_to_run(session, is_worker);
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
        let lacks_results = process.lacks.iter().any(is_replayed);
        let assignment = Assignment {
            run: run.map(|run| tests.keys(&run)),
            replay: replay.collect(),
            rules: rules_for(tests, tests.ids()),
            asks_to_run: session.ranks.is_some() || is_worker && !session.do_workers_pull(),
        };
        self.sessions[session_id].lacks_results |= lacks_results;
        self.answer(id, Instruction::Assign(assignment));
    }

    /// `None` leaves the harness its own selection and order.
    fn tests_to_run(&self, session: &Session, is_worker: bool) -> Option<Vec<TestId>> {
        let (tests, round) = (&session.tests, &session.round.tests);
        let is_whole = !self.settings.takes_part_only(session) && session.halt.is_none();
        if !is_worker {
            // A rank's own order may differ from the first's.
            let keeps_its_own = is_whole && !session.is_resumed() && session.ranks.is_none();
            let pending = round.iter().copied().filter(|&test| tests.is_pending(test));
            return (!keeps_its_own).then(|| pending.collect());
        }
        if session.do_workers_pull() {
            // It asks for each test, so this only tells the console how many there are.
            return (!is_whole)
                .then(|| tests.ids().filter(|&test| !tests[test].state.is_settled).collect());
        }
        // xdist demands the same list of every worker, whenever it starts.
        (!is_whole || session.is_resumed()).then(|| round.clone())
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
            ProcessResult::of(Observation::new(Outcome::NotRun, reason)),
            0,
            &mut self.out,
        );
    }
}

fn rules_for(table: &TestTable, tests: impl Iterator<Item = TestId>) -> Vec<(TestKey, TestRules)> {
    tests.filter_map(|test| Some((table[test].key.clone(), table.rules(test)?))).collect()
}

/// The tests that run and those that are spared, each with their `groups`. A tie runs whole if any of it is wanted.
fn split_off_spared(
    tests: Vec<ListedTest>,
    groups: Vec<usize>,
    share: Option<&Share>,
) -> [(Vec<ListedTest>, Vec<usize>); 2] {
    let Some(share) = share else { return [(tests, groups), <_>::default()] };
    let wanted = tests.iter().zip(&groups).filter(|(test, _)| share.wants(&test.id));
    let running: HashSet<_> = wanted.map(|(_, &group)| group).collect();
    let (runs, spared): (Vec<_>, Vec<_>) = tests
        .into_iter()
        .zip(groups)
        .partition(|(test, group)| running.contains(group) || !share.spares(&test.id));
    [runs.into_iter().unzip(), spared.into_iter().unzip()]
}

/// The session's ties and source files, if it has any.
fn groups_record(table: &TestTable, sources: Vec<(TestKey, Arc<str>)>) -> Option<Record> {
    let ties = table.ids().filter_map(|test| table[test].tie.as_ref().filter(|tie| tie[0] == test));
    let ties: Vec<_> = ties.map(|tie| tie.iter().map(|test| test.0).collect()).collect();
    let mut files = BTreeMap::<_, Vec<_>>::new();
    for (key, file) in sources {
        if let Some(test) = table.find(&key) {
            files.entry(file.to_string()).or_default().push(test.0);
        }
    }
    (!ties.is_empty() || !files.is_empty()).then_some(Record::Groups {
        session: table.number,
        ties,
        files,
    })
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
