//! Judges every attempt, and lays the results out as test × row.

use std::collections::{BTreeMap, BTreeSet};

use fixedbitset::FixedBitSet;
use foldhash::HashMap;
use indexmap::IndexSet;
use rayon::prelude::*;

use super::job::{Attempt, Job, Kinship, Session};
use super::roster::Member;
use super::spellings::Tests;
use crate::matrix::{Cell, Challenge, Column, Invocation, ResultId, Suite, TestResult};
use crate::observation::{Observation, Outcome};
use crate::report::Source;
use crate::rule::{Expectation, RuleSet};
use crate::verdict::judge;

type Results = IndexSet<TestResult, foldhash::fast::RandomState>;

fn intern(results: &mut Results, result: TestResult) -> ResultId {
    ResultId::at(results.insert_full(result).0)
}

/// Takes the attempts out of the `roster`, row by row, so that they and the cells are never all in memory together.
pub(super) fn judge_all(
    roster: &mut [Member],
    tests: &Tests,
    rules: &RuleSet,
    own_rules_only: bool,
) -> (Vec<Suite>, Vec<TestResult>) {
    let naming = tests.ids.par_iter().map(|id| rules.naming(id)).collect();
    let bench = Bench { tests, rules, naming, own_rules_only };
    let judged = roster.par_iter_mut().map(|member| {
        let judged = bench.row(member);
        for job in &mut member.jobs {
            job.observations = Vec::new();
            job.sessions.iter_mut().for_each(|session| session.attempts = Vec::new());
        }
        judged
    });
    let judged: Vec<_> = judged.collect();

    let mut results = Results::default();
    let mut suites = BTreeMap::<String, Vec<Packed>>::new();
    for (row, (columns, own_results)) in judged.into_iter().enumerate() {
        // Joining repeats leaves results behind that no cell has.
        let mut own_results: Vec<_> = own_results.into_iter().map(Some).collect();
        let mut numbers = vec![None; own_results.len()];
        for (suite, mut packed) in columns {
            packed.column.row = row;
            for cell in &mut packed.column.cells {
                let Some(own) = cell.result.map(ResultId::index) else { continue };
                if let Some(result) = own_results[own].take() {
                    numbers[own] = Some(intern(&mut results, result));
                }
                cell.result = numbers[own];
            }
            suites.entry(suite).or_default().push(packed);
        }
    }
    let suites = suites
        .into_iter()
        .map(|(name, columns)| suite(&name, columns, tests, markers(&name, roster, tests)));
    (suites.collect(), results.into_iter().collect())
}

fn markers(suite: &str, roster: &[Member], tests: &Tests) -> BTreeMap<String, BTreeSet<usize>> {
    let jobs =
        roster.iter().flat_map(|member| &member.jobs).filter(|job| job.header.suite == suite);
    let mut markers = BTreeMap::<_, BTreeSet<_>>::new();
    for session in jobs.flat_map(|job| &job.sessions) {
        for (marker, marked) in &session.markers {
            let names = marked.iter().filter_map(|&test| session.names.get(test as usize));
            markers
                .entry(marker.clone())
                .or_default()
                .extend(names.map(|&name| tests.of_name[name as usize] as usize));
        }
    }
    markers
}

/// A column with cells only for the `tests` that its row has, out of those of all suites.
struct Packed {
    column: Column,
    tests: FixedBitSet,
}

impl Packed {
    fn new(mut column: Column) -> Self {
        let mut tests = FixedBitSet::with_capacity(column.cells.len());
        tests.extend((0..column.cells.len()).filter(|&test| column.cells[test].result.is_some()));
        column.cells.retain(|cell| cell.result.is_some());
        column.cells.shrink_to_fit();
        Self { column, tests }
    }
}

/// A suite of the tests that any of its columns has.
fn suite(
    name: &str,
    columns: Vec<Packed>,
    tests: &Tests,
    markers: BTreeMap<String, BTreeSet<usize>>,
) -> Suite {
    let mut own = FixedBitSet::new();
    for packed in &columns {
        own.union_with(&packed.tests);
    }
    let own: Vec<_> = own.ones().collect();
    let renumbered = |test: usize| own.binary_search(&test).ok();
    let columns = columns.into_iter().map(|Packed { mut column, tests }| {
        if column.cells.len() < own.len() {
            let mut cells = column.cells.into_iter();
            let cell =
                |&test: &usize| if tests[test] { cells.next() } else { Some(Cell::default()) };
            column.cells = own.iter().filter_map(cell).collect();
        }
        column.challenges.retain_mut(|challenge| {
            renumbered(challenge.test).map(|test| challenge.test = test).is_some()
        });
        column
    });
    Suite {
        name: name.to_owned(),
        tests: own.iter().map(|&test| tests.ids[test].clone()).collect(),
        markers: markers
            .into_iter()
            .map(|(marker, marked)| (marker, marked.into_iter().filter_map(renumbered).collect()))
            .collect(),
        columns: columns.collect(),
    }
}

struct Bench<'a> {
    tests: &'a Tests,
    rules: &'a RuleSet,
    /// For each test, the rules that name it.
    naming: Vec<Vec<u32>>,
    own_rules_only: bool,
}

impl Bench<'_> {
    /// A row's column for each suite, with cells that refer to the results returned beside them.
    fn row(&self, member: &Member) -> (Vec<(String, Packed)>, Results) {
        let mut columns = BTreeMap::<&str, Column>::new();
        let mut results = Results::default();
        let mut is_reported = vec![false; self.tests.ids.len()];
        // Only the last sum of a test's repeats is kept among the results.
        let mut repeats = HashMap::<(&str, usize), TestResult>::default();
        for job in &member.jobs {
            let column = columns.entry(&job.header.suite).or_insert_with(|| Column {
                row: 0,
                sessions: Vec::new(),
                challenges: Vec::new(),
                cells: vec![Cell::default(); self.tests.ids.len()],
            });
            for session in &job.sessions {
                if job.stands_alone() {
                    let info = session.info.clone();
                    column.sessions.push(Invocation {
                        harness: info.harness,
                        folder: info.folder,
                        arguments: info.arguments,
                    });
                }
                self.session(job, session, &mut results, |name, cell, results| {
                    let test = self.tests.of_name[name] as usize;
                    is_reported[test] |= job.input.is_report;
                    let is_same_run = job.kinship == Kinship::Copy
                        || job.kinship == Kinship::Beside && !self.tests.is_guess[name];
                    let first = &mut column.cells[test];
                    match first.result {
                        _ if is_same_run && is_reported[test] => {}
                        None => *first = cell,
                        Some(_) => {
                            let result = |cell: Cell| &results[cell.result.unwrap().index()];
                            let sum = repeats.entry((&job.header.suite, test));
                            add_repeat(sum.or_insert_with(|| result(*first).clone()), result(cell));
                            first.ms = first.ms.max(cell.ms);
                        }
                    }
                });
            }
            if job.header.shard.is_some() || job.header.source == Source::Unverified {
                // Shards are one session between them, however many there are.
                column.sessions = std::mem::take(&mut column.sessions)
                    .into_iter()
                    .collect::<IndexSet<_>>()
                    .into_iter()
                    .collect();
            }
        }
        for ((suite, test), sum) in repeats {
            if let Some(column) = columns.get_mut(suite) {
                column.cells[test].result = Some(intern(&mut results, sum));
            }
        }
        for job in &member.challenges {
            if let Some(column) = columns.get_mut(job.header.suite.as_str()) {
                column.challenges.extend(self.challenges(job));
            }
        }
        let packed =
            columns.into_iter().map(|(suite, column)| (suite.to_owned(), Packed::new(column)));
        (packed.collect(), results)
    }

    /// What the tests did, with no rule to excuse it.
    fn challenges(&self, job: &Job) -> Vec<Challenge> {
        let chains = job.sessions.iter().flat_map(|session| {
            session.attempts.chunk_by(|a, b| a.test == b.test).map(move |chain| (session, chain))
        });
        let each = chains.map(|(session, chain)| {
            let result = result_of(chain, job, &Expectation::default());
            let test = self.tests.of_name[session.names[chain[0].test as usize] as usize] as usize;
            Challenge { test, verdict: result.verdict(), reason: result.reason(&[]) }
        });
        each.collect()
    }

    fn session(
        &self,
        job: &Job,
        session: &Session,
        results: &mut Results,
        mut place: impl FnMut(usize, Cell, &Results),
    ) {
        let facts = job.facts(session);
        let has_all = !self.own_rules_only || job.header.rules == self.rules.rules();
        let in_force = self.rules.rules().iter().map(|rule| {
            (has_all || job.header.rules.contains(rule))
                && rule.is_in_force(&job.header.suite, &facts)
        });
        let in_force: Vec<_> = in_force.collect();
        // Nearly every test has one attempt and no rule, and shares its observation with many others.
        let mut plain_results = HashMap::default();
        let is_imported = session.info.harness == "junit";
        let mut remaining = &session.attempts[..];
        for (number, &name) in (0..).zip(&session.names) {
            let test = self.tests.of_name[name as usize] as usize;
            let attempts;
            (attempts, remaining) = remaining
                .split_at(remaining.iter().take_while(|attempt| attempt.test == number).count());
            let has_marker = |marker: &str| {
                session
                    .markers
                    .get(marker)
                    .is_some_and(|tests| tests.binary_search(&number).is_ok())
            };
            let mut expectation = self.rules.expectation(&self.naming[test], &in_force, has_marker);
            expectation.is_after_the_fact = is_imported;
            let chains = attempts
                .chunk_by(|_, next| next.retry)
                .chain(attempts.is_empty().then_some(attempts));
            for chain in chains {
                let mut judged = || Some(intern(results, result_of(chain, job, &expectation)));
                let result = match chain {
                    [only] if expectation.is_empty() => {
                        *plain_results.entry(only.observation).or_insert_with(judged)
                    }
                    _ => judged(),
                };
                let ms = chain.iter().map(|attempt| attempt.ms).max().unwrap_or(0);
                place(name as usize, Cell { result, ms }, results);
            }
        }
    }
}

fn result_of(chain: &[Attempt], job: &Job, expectation: &Expectation) -> TestResult {
    let attempts: Vec<_> =
        chain.iter().map(|attempt| &job.observations[attempt.observation as usize]).collect();
    // JUnit writes a failed attempt that was rerun as if it had passed.
    let is_last_failed = attempts.last().is_some_and(|last| last.outcome == Outcome::Failed);
    let failed = attempts.iter().filter(|attempt| {
        is_last_failed
            || matches!(attempt.outcome, Outcome::Failed | Outcome::Xfailed | Outcome::XfailCalled)
    });
    let (judgement, failed_tries) = (judge(&attempts, expectation), failed.count() as u32);
    let mut result = TestResult {
        judgement,
        tries: chain.len() as u32,
        failed_tries,
        attempts: Vec::with_capacity(1),
    };
    add_distinct(&mut result.attempts, attempts);
    // The failure to show is one that no rule excuses.
    for attempt in &mut result.attempts {
        attempt.failures.sort_by_key(|failure| expectation.excuse(failure).is_some());
    }
    result
}

fn add_distinct<'a>(
    kept: &mut Vec<Observation>,
    attempts: impl IntoIterator<Item = &'a Observation>,
) {
    /// A test that is repeated a thousand times and fails differently each time says no more.
    const MAX_ATTEMPTS: usize = 20;
    for attempt in attempts {
        if kept.len() < MAX_ATTEMPTS && !kept.contains(attempt) {
            kept.push(attempt.clone());
        }
    }
}

/// Across sessions, repeats and reports of equal attempt, the worst verdict wins.
fn add_repeat(sum: &mut TestResult, repeat: &TestResult) {
    let (tries, failed_tries) = (sum.tries + repeat.tries, sum.failed_tries + repeat.failed_tries);
    let replaced =
        (repeat.judgement > sum.judgement).then(|| std::mem::replace(sum, repeat.clone()));
    // Another session's pass must not be taken for the story of a test that never finished.
    if !sum.attempts.is_empty() {
        add_distinct(&mut sum.attempts, &replaced.as_ref().unwrap_or(repeat).attempts);
    }
    (sum.tries, sum.failed_tries) = (tries, failed_tries);
}
