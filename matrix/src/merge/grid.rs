//! Judges every attempt, and lays the results out as test × row.

use std::collections::BTreeMap;

use foldhash::HashMap;
use indexmap::IndexSet;
use rayon::prelude::*;

use super::job::{Attempt, Job, Session};
use super::names::Tests;
use super::roster::Member;
use crate::matrix::{Cell, Column, Invocation, Suite, TestResult};
use crate::observation::Observation;
use crate::report::Source;
use crate::rule::{Expectation, RuleSet};
use crate::verdict::judge;

type Results = IndexSet<TestResult, foldhash::fast::RandomState>;

pub(super) fn judge_all(
    roster: &[Member],
    tests: &Tests,
    rules: &RuleSet,
    own_rules_only: bool,
) -> (Vec<Suite>, Vec<TestResult>) {
    let naming = tests.ids.par_iter().map(|id| rules.naming(id)).collect();
    let bench = Bench { tests, rules, naming, own_rules_only };
    let judged: Vec<_> = roster.par_iter().map(|member| bench.row(member)).collect();

    let mut results = Results::default();
    let mut suites = BTreeMap::<&str, Vec<Column>>::new();
    for (row, (columns, own_results)) in judged.into_iter().enumerate() {
        let numbers =
            own_results.into_iter().map(|result| results.insert_full(result).0 as u32 + 1);
        let numbers: Vec<_> = std::iter::once(0).chain(numbers).collect();
        for (suite, mut column) in columns {
            column.cells.iter_mut().for_each(|cell| cell.result = numbers[cell.result as usize]);
            suites.entry(suite).or_default().push(Column { row, ..column });
        }
    }
    let suites =
        suites.into_iter().map(|(name, columns)| without_foreign_tests(name, columns, tests));
    (suites.collect(), results.into_iter().collect())
}

/// Columns are judged over the tests of all suites. This keeps those that the suite has.
fn without_foreign_tests(name: &str, mut columns: Vec<Column>, tests: &Tests) -> Suite {
    let is_own: Vec<_> = (0..tests.ids.len())
        .map(|test| columns.iter().any(|column| column.cells[test].result != 0))
        .collect();
    for column in columns.iter_mut().filter(|_| is_own.contains(&false)) {
        column.cells = column
            .cells
            .iter()
            .zip(&is_own)
            .filter_map(|(&cell, &own)| own.then_some(cell))
            .collect();
    }
    let tests =
        tests.ids.iter().zip(is_own).filter(|&(_, own)| own).map(|(id, _)| id.clone()).collect();
    Suite { name: name.to_owned(), tests, columns }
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
    fn row<'m>(&self, member: &'m Member) -> (BTreeMap<&'m str, Column>, Results) {
        let mut columns = BTreeMap::<&str, Column>::new();
        let mut results = Results::default();
        let mut is_reported = vec![false; self.tests.ids.len()];
        for job in &member.jobs {
            let column = columns.entry(&job.header.suite).or_insert_with(|| Column {
                row: 0,
                sessions: Vec::new(),
                cells: vec![Cell::default(); self.tests.ids.len()],
            });
            for session in &job.sessions {
                if !job.is_beside_report {
                    let info = session.info.clone();
                    column.sessions.push(Invocation {
                        harness: info.harness,
                        folder: info.folder,
                        arguments: info.arguments,
                    });
                }
                self.session(job, session, &mut results, |test, cell, results| {
                    is_reported[test] |= job.input.is_report;
                    if !(job.is_beside_report && is_reported[test]) {
                        column.cells[test] = combined(column.cells[test], cell, results);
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
        (columns, results)
    }

    fn session(
        &self,
        job: &Job,
        session: &Session,
        results: &mut Results,
        mut place: impl FnMut(usize, Cell, &mut Results),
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
            let expectation = self.rules.expectation(&self.naming[test], &in_force, has_marker);
            let chains = attempts
                .chunk_by(|_, next| next.retry)
                .chain(attempts.is_empty().then_some(attempts));
            for chain in chains {
                let mut judged =
                    || results.insert_full(result_of(chain, job, &expectation)).0 as u32 + 1;
                let result = match chain {
                    [only] if expectation.is_empty() => {
                        *plain_results.entry(only.observation).or_insert_with(judged)
                    }
                    _ => judged(),
                };
                let ms = chain.iter().map(|attempt| attempt.ms).max().unwrap_or(0);
                place(test, Cell { result, ms }, results);
            }
        }
    }
}

fn result_of(chain: &[Attempt], job: &Job, expectation: &Expectation) -> TestResult {
    let attempts: Vec<_> =
        chain.iter().map(|attempt| &job.observations[attempt.observation as usize]).collect();
    let mut result =
        TestResult { judgement: judge(&attempts, expectation), attempts: distinct(attempts) };
    // The failure to show is one that no rule excuses.
    for attempt in &mut result.attempts {
        attempt.failures.sort_by_key(|failure| expectation.excuse(failure).is_some());
    }
    result
}

fn distinct<'a>(attempts: impl IntoIterator<Item = &'a Observation>) -> Vec<Observation> {
    /// A test that is repeated a thousand times and fails differently each time says no more.
    const MAX_ATTEMPTS: usize = 20;
    attempts.into_iter().collect::<IndexSet<_>>().into_iter().take(MAX_ATTEMPTS).cloned().collect()
}

/// Across sessions, repeats and reports of equal attempt, the worst verdict wins.
fn combined(old: Cell, new: Cell, results: &mut Results) -> Cell {
    let ms = old.ms.max(new.ms);
    if old.result == 0 || old.result == new.result {
        return Cell { ms, ..new };
    }
    let [first, second] = [old, new].map(|cell| &results[cell.result as usize - 1]);
    let (worse, better) =
        if second.judgement > first.judgement { (second, first) } else { (first, second) };
    // Another session's pass must not be taken for the story of a test that never finished.
    let lesser = better.attempts.iter().filter(|_| !worse.attempts.is_empty());
    let result = TestResult {
        judgement: worse.judgement,
        attempts: distinct(worse.attempts.iter().chain(lesser)),
    };
    Cell { result: results.insert_full(result).0 as u32 + 1, ms }
}
