//! Judges the attempts of one row, into a column for each of its suites.

use std::collections::BTreeMap;

use foldhash::HashMap;
use indexmap::IndexSet;

use super::file::{Attempt, NameId, Relation, ResultFile, Session};
use super::roster::RowFiles;
use super::sessions::{facts_beyond, invocations};
use super::spellings::{TestId, Tests};
use crate::config::Config;
use crate::facts::Facts;
use crate::mask::MaskedIds;
use crate::matrix::{Cell, Challenge, Column, EarlierFailure, ResultId, RowIndex, TestResult};
use crate::observation::{Observation, Outcome};
use crate::rule::{Expectation, RuleSet};
use crate::verdict::{Verdict, judge};

/// Each distinct result once.
#[derive(Default)]
pub(super) struct Results(IndexSet<TestResult, foldhash::fast::RandomState>);

impl Results {
    pub(super) fn intern(&mut self, result: TestResult) -> ResultId {
        ResultId::at(self.0.insert_full(result).0)
    }

    fn get(&self, id: ResultId) -> &TestResult {
        &self.0[id.index()]
    }

    pub(super) fn into_vec(self) -> Vec<TestResult> {
        self.0.into_iter().collect()
    }
}

/// The verdict of one run of a test, with its retries.
struct Judged {
    name: NameId,
    result: ResultId,
    ms: u32,
}

pub(super) struct Judge<'a> {
    pub(super) tests: &'a Tests,
    pub(super) rules: &'a RuleSet,
    /// Whether each file is judged only by the rules that it ran under.
    pub(super) uses_own_rules: bool,
    pub(super) config: &'a Config,
}

impl Judge<'_> {
    /// One suite on one row, with a cell for each of the tests of all suites. They refer to `results`.
    pub(super) fn column(
        &self,
        (index, row, machine): (RowIndex, &RowFiles, &Facts),
        suite: &str,
        results: &mut Results,
    ) -> Column {
        let files: Vec<_> = row.files.iter().filter(|file| file.header.suite == suite).collect();
        let challenges = row.challenges.iter().filter(|file| file.header.suite == suite);
        let epochs = files.iter().map(|file| file.header.epoch);
        let configured = self.config.suites.get(suite).map(|suite| suite.epoch);
        let startups =
            files.iter().filter(|file| file.is_independent()).map(|file| file.startup_ms);
        Column {
            row: index,
            epoch: epochs.chain(configured).max().unwrap_or(0),
            startup_ms: startups.fold(0, u32::saturating_add),
            sessions: invocations(&files, |_, _| true),
            idle_sessions: invocations(&files, |file, session| self.is_idle(file, session)),
            facts: facts_beyond(machine, &files),
            challenges: challenges.flat_map(|file| self.challenges(file)).collect(),
            cells: self.cells(&files, results),
        }
    }

    fn cells(&self, files: &[&ResultFile], results: &mut Results) -> Vec<Cell> {
        let mut cells = vec![Cell::default(); self.tests.len()];
        let mut is_reported = vec![false; self.tests.len()];
        let masked = self.masked_ids(files);
        // Only the last sum of a test's repeats is kept among the results.
        let mut repeats = BTreeMap::<TestId, TestResult>::new();
        for file in files {
            let mut place = |Judged { name, result, ms }, results: &Results| {
                let test = self.tests.of(name);
                is_reported[test.index()] |=
                    file.input.is_report && results.get(result).verdict() != Verdict::LeftOut;
                let is_known = is_reported[test.index()];
                let is_copy = match file.relation {
                    Relation::Independent => false,
                    Relation::SameJob => is_known && !self.tests.is_guess(name),
                    Relation::SameSession => is_known || masked.hide(self.tests.stored_id(test)),
                };
                if is_copy {
                    return;
                }
                let cell = &mut cells[test.index()];
                cell.ms = cell.ms.max(ms);
                match cell.result {
                    None => cell.result = Some(result),
                    Some(first) => {
                        let sum = repeats.entry(test).or_insert_with(|| results.get(first).clone());
                        add_repeat(sum, results.get(result));
                    }
                }
            };
            for session in &file.sessions {
                self.session(file, session, results, &mut place);
            }
        }
        for (test, sum) in repeats {
            cells[test.index()].result = Some(results.intern(sum));
        }
        cells
    }

    /// Whether the suite itself skipped all of a session's tests. A shard's may all be of one kind.
    fn is_idle(&self, file: &ResultFile, session: &Session) -> bool {
        let mut outcomes = session.attempts.iter().map(|attempt| file.observation(attempt).outcome);
        if outcomes.any(|outcome| outcome.ran() || outcome == Outcome::LeftOut)
            || file.header.shard.is_some()
        {
            return false;
        }
        let mut is_meant = false;
        self.session(file, session, &mut Results::default(), |judged, results| {
            is_meant |= results.get(judged.result).was_skipped_by_rule();
        });
        !is_meant
    }

    /// A session's own JUnit file has the real ids of the tests that the report has masked.
    fn masked_ids(&self, files: &[&ResultFile]) -> MaskedIds {
        let has_junit = files.iter().any(|file| file.relation == Relation::SameSession);
        let reports = files.iter().filter(|file| has_junit && file.input.is_report);
        let names = reports.flat_map(|file| &file.sessions).flat_map(|session| &session.names);
        MaskedIds::among(names.map(|&name| self.tests.stored_id(self.tests.of(name))))
    }

    /// What failed in the attempts that have been replaced. JUnit beside a report would repeat it unmasked.
    pub(super) fn earlier_failures(&self, row: &RowFiles) -> Vec<EarlierFailure> {
        let mut failures = IndexSet::new();
        for file in row.replaced.iter().filter(|file| file.is_independent()) {
            let failure = |test: Option<&str>, message| EarlierFailure {
                row: row.id.clone(),
                suite: file.header.suite.clone(),
                attempt: file.header.attempt,
                test: test.map(str::to_owned),
                message,
            };
            failures.extend(file.problems.iter().map(|it| failure(None, it.message.clone())));
            for session in &file.sessions {
                self.session(file, session, &mut Results::default(), |judged, results| {
                    let result = results.get(judged.result);
                    if result.verdict().is_failure() {
                        let test = self.tests.id(self.tests.of(judged.name));
                        failures.insert(failure(Some(test), result.reason(self.rules.rules())));
                    }
                });
            }
        }
        failures.into_iter().collect()
    }

    /// What the tests did, with no rule to excuse it.
    fn challenges(&self, file: &ResultFile) -> Vec<Challenge> {
        let tests = file.sessions.iter().flat_map(Session::tests);
        let each =
            tests.filter(|(.., attempts)| !attempts.is_empty()).map(|(_, name, attempts)| {
                let result = result_of(attempts, file, &Expectation::default());
                let test = self.tests.of(name).index();
                Challenge { test, verdict: result.verdict(), reason: result.reason(&[]) }
            });
        each.collect()
    }

    fn session(
        &self,
        file: &ResultFile,
        session: &Session,
        results: &mut Results,
        mut place: impl FnMut(Judged, &Results),
    ) {
        let facts = file.facts(session);
        let has_all = !self.uses_own_rules || file.header.rules == self.rules.rules();
        let in_force = self.rules.rules().iter().map(|rule| {
            (has_all || file.header.rules.contains(rule))
                && rule.is_in_force(&file.header.suite, &facts)
        });
        let in_force: Vec<_> = in_force.collect();
        // Nearly every test has one attempt and no rule, and shares its observation with many others.
        let mut plain_results = HashMap::default();
        let is_imported = session.info.is_imported();
        for (number, name, attempts) in session.tests() {
            let test = self.tests.of(name);
            let unmasked = session.real_matches.get(&number);
            let unmasked =
                unmasked.map(|real| self.rules.naming_masked(self.tests.stored_id(test), real));
            let naming = unmasked.as_deref().unwrap_or(self.tests.rules_naming(test));
            let has_marker = |marker: &str| session.has_marker(number, marker);
            let mut expectation = self.rules.expectation(naming, &in_force, has_marker);
            expectation.is_after_the_fact = is_imported;
            let never_ran = attempts.is_empty().then_some(attempts);
            for run in attempts.chunk_by(|_, next| next.retry).chain(never_ran) {
                let mut judged = || results.intern(result_of(run, file, &expectation));
                let result = match run {
                    [only] if expectation.is_empty() => {
                        *plain_results.entry(only.observation).or_insert_with(judged)
                    }
                    _ => judged(),
                };
                let ms = run.iter().map(|attempt| attempt.ms).max().unwrap_or(0);
                place(Judged { name, result, ms }, results);
            }
        }
    }
}

fn result_of(chain: &[Attempt], file: &ResultFile, expectation: &Expectation) -> TestResult {
    let attempts: Vec<_> = chain.iter().map(|attempt| file.observation(attempt)).collect();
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
    // To be left out is no try, and no part of the test's story.
    if [&*sum, repeat].iter().any(|result| result.verdict() == Verdict::LeftOut) {
        if repeat.judgement > sum.judgement {
            sum.clone_from(repeat);
        }
        return;
    }
    let (tries, failed_tries) = (sum.tries + repeat.tries, sum.failed_tries + repeat.failed_tries);
    let replaced =
        (repeat.judgement > sum.judgement).then(|| std::mem::replace(sum, repeat.clone()));
    // Another session's pass must not be taken for the story of a test that never finished.
    if !sum.attempts.is_empty() {
        add_distinct(&mut sum.attempts, &replaced.as_ref().unwrap_or(repeat).attempts);
    }
    (sum.tries, sum.failed_tries) = (tries, failed_tries);
}
