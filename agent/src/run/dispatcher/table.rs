//! The tests of one session, and where each of them stands. Every result is recorded here.
//!
//! A test is `Pending` until it has a result. It is then `Done`, or waits for a `Retry`, which makes it
//! pending again in the next round.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Duration;

use gpumatrix_matrix::facts::Facts;
use gpumatrix_matrix::mask;
use gpumatrix_matrix::observation::{Observation, Outcome, Phase};
use gpumatrix_matrix::report::{Attempt, IDS_PER_RECORD, Record};
use gpumatrix_matrix::rule::{Expectation, RuleSet};
use gpumatrix_matrix::verdict::{Judgement, Verdict, judge};

use super::Settings;
use super::output::Output;
use crate::harness::event::{Fault, LaunchId, ListedTest, TestKey, TestRules, TestSummary};

/// A test's number in its session, which the report uses too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct TestId(pub(super) u32);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum TestStage {
    #[default]
    Pending,
    Retry,
    Done,
}

pub(super) struct Test<'a> {
    pub(super) id: String,
    pub(super) key: TestKey,
    pub(super) file: Arc<str>,
    pub(super) expectation: Expectation<'a>,
    /// The tests that it must share a process with, itself included, in their order.
    pub(super) tie: Option<Arc<[TestId]>>,
    pub(super) state: TestState,
}

#[derive(Default)]
pub(super) struct TestState {
    pub(super) stage: TestStage,
    /// Whether no process is to start it: it is deselected, say, or a file that failed to import.
    pub(super) is_settled: bool,
    /// Whether it took a process down. It never starts again.
    pub(super) is_blamed: bool,
    /// Whether it has passed, and runs once more for the sake of an exit code.
    pub(super) is_rechecked: bool,
    /// Whether it has passed, and runs once more before the retry of a later test in its tie.
    precedes_a_retry: bool,
    pub(super) retries: u32,
    /// What the harness's outputs are to say, since its process could not tell them.
    pub(super) fault: Option<Fault>,
    /// For each rank: what may have been a failure or a skip, and in which launch.
    pub(super) inconclusive: BTreeMap<Option<usize>, (LaunchId, Observation)>,
    /// Its latest attempt, after those that led to it as a retry. A lone pass is not kept.
    attempts: Vec<Observation>,
    /// Of any repeats before those attempts: the worst, and what it rests on.
    earlier: Option<(Judgement, Observation)>,
    judgement: Option<Judgement>,
    elapsed: Duration,
}

/// One process's result for a test, or that of all ranks together.
pub(super) struct ProcessResult {
    /// The failed attempts that the harness itself tried again.
    pub(super) reruns: Vec<Observation>,
    pub(super) seen: Observation,
    pub(super) elapsed: Duration,
    /// Whether a process ended before it had reported this.
    pub(super) is_cut_short: bool,
}

impl ProcessResult {
    pub(super) fn of(seen: Observation) -> Self {
        Self { reruns: Vec::new(), seen, elapsed: Duration::ZERO, is_cut_short: false }
    }
}

#[derive(Default)]
pub(super) struct TestTable<'a> {
    /// The session's number in the report.
    pub(super) number: u32,
    pub(super) facts: Facts,
    rules: Option<&'a RuleSet>,
    in_force: Vec<bool>,
    tests: Vec<Test<'a>>,
    by_key: HashMap<TestKey, TestId>,
    failing: BTreeSet<TestId>,
    /// The files with a failure that waits for its retry.
    retrying_files: HashSet<Arc<str>>,
    /// Whether the harness itself counts an unexpected pass as a failure.
    pub(super) has_strict_xpass: bool,
    /// How many results pending tests have had.
    pub(super) progress: usize,
}

impl<'a> TestTable<'a> {
    pub(super) fn new(number: u32, facts: Facts, settings: &Settings<'a>) -> Self {
        let rules = settings.rules.rules().iter();
        let in_force = rules.map(|rule| rule.is_in_force(settings.suite, &facts)).collect();
        Self { number, facts, rules: Some(settings.rules), in_force, ..Self::default() }
    }

    pub(super) fn find(&self, key: &TestKey) -> Option<TestId> {
        self.by_key.get(key).copied()
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = TestId> + use<> {
        (0..self.tests.len() as u32).map(TestId)
    }

    pub(super) fn keys(&self, tests: &[TestId]) -> Vec<TestKey> {
        tests.iter().map(|&test| self[test].key.clone()).collect()
    }

    pub(super) fn in_stage(&self, stage: TestStage) -> Vec<TestId> {
        self.ids().filter(|&test| self[test].state.stage == stage).collect()
    }

    pub(super) fn is_pending(&self, test: TestId) -> bool {
        self[test].state.stage == TestStage::Pending
    }

    pub(super) fn has_unfinished(&self) -> bool {
        self.tests.iter().any(|test| test.state.stage != TestStage::Done)
    }

    /// How many tests have a failure as their verdict so far.
    pub(super) fn failing(&self) -> usize {
        self.failing.len()
    }

    /// How many of those no retry can clear.
    pub(super) fn failed_for_good(&self) -> usize {
        self.failing.iter().filter(|&&test| self[test].state.stage == TestStage::Done).count()
    }

    pub(super) fn has_passed(&self, test: TestId) -> bool {
        let state = &self[test].state;
        state.judgement.is_some()
            && state.attempts.last().is_none_or(|last| last.outcome == Outcome::Passed)
    }

    pub(super) fn has_result(&self, test: TestId) -> bool {
        self[test].state.judgement.is_some()
    }

    /// Adds tests to the session and to the report.
    pub(super) fn add(
        &mut self,
        listed: Vec<ListedTest>,
        settings: &Settings<'a>,
        out: &mut Output,
    ) -> Vec<TestId> {
        let (rules, first) = (settings.rules, self.tests.len());
        let mut named_rules = BTreeSet::new();
        let mut listed = listed.into_iter().peekable();
        while listed.peek().is_some() {
            let (mut ids, mut markers) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
            for test in listed.by_ref().take(IDS_PER_RECORD) {
                let ListedTest { id, key, file, markers: own } = test;
                let number = TestId(self.tests.len() as u32);
                let has_marker = |marker: &str| own.iter().any(|own| **own == *marker);
                let naming = rules.naming(&id);
                let mut expectation = rules.expectation(&naming, &self.in_force, has_marker);
                expectation.lift(|rule| settings.lifts(&id, &rule.explanation()));
                named_rules.extend(
                    naming
                        .into_iter()
                        .filter(|&rule| rules.rules()[rule.index()].covers_markers(has_marker)),
                );
                for marker in &own {
                    markers.entry(marker.to_string()).or_default().push(number.0);
                }
                ids.push(id.clone());
                self.by_key.insert(key.clone(), number);
                self.tests.push(Test {
                    id,
                    key,
                    file,
                    expectation,
                    tie: None,
                    state: TestState::default(),
                });
            }
            out.record(Record::tests(self.number, ids, markers));
        }
        for rule in named_rules.into_iter().map(|rule| &rules.rules()[rule.index()]) {
            if rule.covers_suite(settings.suite) && rule.when.evaluate(&self.facts).is_none() {
                let evidence = rule.when.evidence(&self.facts);
                out.note(format!("the rule at {} does not apply: {evidence}", rule.source));
            }
        }
        self.ids().skip(first).collect()
    }

    /// Records the result of a test that no process is to start.
    pub(super) fn settle(&mut self, test: TestId, seen: Observation, out: &mut Output) {
        (self[test].state.stage, self[test].state.is_settled) = (TestStage::Done, true);
        self.record(test, ProcessResult::of(seen), 0, out);
    }

    fn masked(&self, seen: Observation, out: &Output) -> Observation {
        mask::observation(seen, &out.redactor, self.rules.map_or(&[], RuleSet::rules))
    }

    /// The reason of the rule under which this failure is no failure, if there is one.
    pub(super) fn excuse(&self, test: TestId, seen: Observation, out: &Output) -> Option<String> {
        let judgement = judge(&[&self.masked(seen, out)], &self[test].expectation);
        let rule = judgement
            .rule
            .filter(|_| matches!(judgement.verdict, Verdict::Xfailed | Verdict::Skipped))?;
        Some(self.rules?.rules()[rule.index()].explanation())
    }

    /// What the harness's outputs should say of a result that it never saw.
    pub(super) fn fault(
        &self,
        test: TestId,
        seen: &Observation,
        elapsed: Duration,
        out: &Output,
    ) -> Fault {
        let parts =
            seen.failures.iter().flat_map(|failure| [failure.message.as_str(), &failure.trace]);
        let details = parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n");
        let excuse = self.excuse(test, seen.clone(), out);
        Fault {
            text: if details.is_empty() { seen.reason.clone() } else { details },
            excuse,
            seconds: elapsed.as_secs_f64(),
        }
    }

    pub(super) fn rules(&self, test: TestId) -> Option<TestRules> {
        let Test { expectation, state, .. } = &self[test];
        let earlier = state.attempts.iter().flat_map(|attempt| &attempt.failures).next();
        (!expectation.is_empty() || earlier.is_some()).then(|| TestRules {
            skip: expectation.skip().map(|(_, rule)| rule.explanation()),
            xfail: expectation.xfail().map(|(_, rule)| rule.explanation()),
            timeout: expectation.timeout().map(|timeout| timeout.as_secs_f64()),
            earlier_failure: earlier.map(|failure| {
                format!("it failed before, and did not pass its retry: {}", failure.message)
            }),
        })
    }

    /// Records a result, and moves the test to its next stage.
    pub(super) fn record(
        &mut self,
        test: TestId,
        attempts: ProcessResult,
        retries: u32,
        out: &mut Output,
    ) -> Verdict {
        let ProcessResult { reruns, mut seen, elapsed, is_cut_short } = attempts;
        if seen.outcome == Outcome::Skipped
            && !self[test].state.is_settled
            && self[test].expectation.skip().is_some()
        {
            seen = Observation::new(Outcome::SkippedByRule, seen.reason);
        }
        let seen = self.masked(seen, out);
        let reruns: Vec<_> = reruns.into_iter().map(|rerun| self.masked(rerun, out)).collect();
        let fault = is_cut_short.then(|| self.fault(test, &seen, elapsed, out));
        let was_pending = self.is_pending(test);
        let is_repeat = self[test].state.is_rechecked || self[test].state.precedes_a_retry;
        let is_first_or_retry = was_pending && !is_repeat;
        let next = if is_first_or_retry {
            self.stage_after(test, &seen, retries)
        } else {
            TestStage::Done
        };
        if next == TestStage::Retry && seen.outcome == Outcome::Failed {
            self.retrying_files.insert(self[test].file.clone());
        }
        self.progress += usize::from(was_pending);
        self.has_strict_xpass |= seen.outcome == Outcome::XpassedStrict;

        let Test { expectation, state, .. } = &mut self.tests[test.0 as usize];
        if !is_first_or_retry && let Some(judgement) = state.judgement {
            state.earlier = Some((judgement, state.deciding_attempt()));
            state.attempts.clear();
        }
        (state.stage, state.elapsed, state.fault) = (next, elapsed, fault);
        state.is_blamed |= seen.is_fatal();
        state.inconclusive.clear();
        let count = reruns.len() + 1;
        for (number, seen) in (1..).zip(reruns.into_iter().chain([seen])) {
            let ms = if number == count {
                u32::try_from(elapsed.as_millis()).unwrap_or(u32::MAX)
            } else {
                0
            };
            let retry = !state.attempts.is_empty();
            state.attempts.push(without_details(&seen));
            out.record(Record::Result(Attempt {
                session: self.number,
                test: test.0,
                ms,
                retry,
                seen,
            }));
        }
        let latest = judge(&state.attempts.iter().collect::<Vec<_>>(), expectation);
        if state.attempts == [Observation::default()] {
            state.attempts = Vec::new();
        }
        let judgement = state.earlier.as_ref().map_or(latest, |(earlier, _)| latest.max(*earlier));
        state.judgement = Some(judgement);
        if judgement.verdict.is_failure() {
            self.failing.insert(test);
        } else {
            self.failing.remove(&test);
        }
        latest.verdict
    }

    fn stage_after(&self, id: TestId, seen: &Observation, retries: u32) -> TestStage {
        let test = &self[id];
        // It may have stood down because a test before it failed, and that one may yet pass.
        let follows_a_retry = |other: &Test| self.retrying_files.contains(&other.file);
        let waits_for_a_retry = match (seen.outcome, &test.tie) {
            (Outcome::Skipped, Some(tie)) => {
                !self.retrying_files.is_empty()
                    && tie.iter().any(|&other| follows_a_retry(&self[other]))
            }
            // As in the `incremental` recipe of pytest's manual.
            (Outcome::XfailCalled, _) => follows_a_retry(test),
            _ => false,
        };
        // A teardown may be that of a whole module or session, which this one test would not bring about again.
        let can_recur =
            seen.failures.iter().all(|failure| matches!(failure.phase, Phase::Setup | Phase::Call));
        let allowed = retries.max(test.expectation.retries(&seen.failures));
        let deserves_retry = judge(&[seen], &test.expectation).verdict == Verdict::Failed
            && can_recur
            && test.state.retries < allowed;
        if deserves_retry || waits_for_a_retry { TestStage::Retry } else { TestStage::Done }
    }

    /// Makes the tests that wait for a retry pending, and those that passed before them in their ties.
    ///
    /// A failure may come from the state that those left, and would look flaky without them.
    pub(super) fn requeue_retries(&mut self) {
        self.retrying_files.clear();
        let mut ties = BTreeMap::new();
        for test in self.in_stage(TestStage::Retry) {
            self[test].state.stage = TestStage::Pending;
            if self.failing.remove(&test) {
                self[test].state.retries += 1;
            }
            if let Some(tie) = &self[test].tie {
                ties.insert(tie[0], tie.clone());
            }
        }
        for tie in ties.into_values() {
            let last = tie.iter().rposition(|&test| self.is_pending(test) && self.has_result(test));
            for &test in &tie[..last.unwrap_or(0)] {
                if !self.is_pending(test) && self.has_passed(test) {
                    self[test].state.stage = TestStage::Pending;
                    self[test].state.precedes_a_retry = true;
                }
            }
        }
    }

    pub(super) fn into_summaries(self) -> Vec<TestSummary> {
        let each = self.tests.into_iter().map(|Test { id, state, .. }| TestSummary {
            id,
            verdict: state.judgement.map_or(Verdict::NotRun, |judgement| judgement.verdict),
            elapsed: state.elapsed,
            seen: state.deciding_attempt(),
        });
        each.collect()
    }
}

impl TestState {
    /// The attempt that the verdict rests on.
    fn deciding_attempt(&self) -> Observation {
        let failed = self.attempts.iter().rfind(|attempt| attempt.outcome == Outcome::Failed);
        match (&self.earlier, self.judgement) {
            (_, None) => Observation::new(Outcome::NotRun, ""),
            (Some((earlier, seen)), Some(judgement)) if *earlier == judgement => seen.clone(),
            _ => failed.or(self.attempts.last()).cloned().unwrap_or_default(),
        }
    }
}

/// All that a verdict depends on.
fn without_details(seen: &Observation) -> Observation {
    let mut seen = seen.clone();
    seen.drop_details();
    seen
}

impl<'a> Index<TestId> for TestTable<'a> {
    type Output = Test<'a>;

    fn index(&self, test: TestId) -> &Test<'a> {
        &self.tests[test.0 as usize]
    }
}

impl IndexMut<TestId> for TestTable<'_> {
    fn index_mut(&mut self, test: TestId) -> &mut Self::Output {
        &mut self.tests[test.0 as usize]
    }
}
