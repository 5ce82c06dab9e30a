//! The tests of one session, and where each of them stands. It outlives the processes that run them.

use std::cell::{Cell, Ref, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use gpumatrix_matrix::facts::Facts;
use gpumatrix_matrix::observation::{Observation, Outcome, Phase};
use gpumatrix_matrix::problem::ProblemKind;
use gpumatrix_matrix::report::{Attempt, Digest, Record, SessionInfo};
use gpumatrix_matrix::rule::Expectation;
use gpumatrix_matrix::verdict::{Judgement, Verdict, judge};

use super::context::Run;
use crate::console::say;

/// Keeps the lines of a report short.
const IDS_PER_RECORD: usize = 1000;

/// A test as its harness lists it.
pub(crate) struct Listed {
    pub(crate) id: String,
    /// Tells it from its repeats, and finds it again in another process.
    pub(crate) key: String,
    /// What a process has to collect to have it.
    pub(crate) file: Rc<Path>,
    pub(crate) markers: Vec<Rc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Pending,
    Done,
    /// It failed, and may be tried again.
    Retryable,
    Failed,
    /// It took a process down, and never starts again.
    Blamed,
}

pub(crate) struct Test<'a> {
    pub(crate) id: String,
    pub(crate) file: Rc<Path>,
    pub(crate) expectation: Expectation<'a>,
    pub(crate) stage: Stage,
    retries: u32,
}

#[derive(Default)]
struct Ledger<'a> {
    tests: Vec<Test<'a>>,
    by_key: HashMap<String, usize>,
    failing: BTreeSet<usize>,
}

pub(crate) struct Session<'a> {
    number: u32,
    facts: Facts,
    in_force: Vec<bool>,
    ledger: RefCell<Ledger<'a>>,
    max_failures: Option<usize>,
    /// Whether the one authoritative collection is in.
    pub(crate) is_listed: Cell<bool>,
    /// Whether the harness chose to stop, which a fresh process must not undo.
    pub(crate) is_halted: Cell<bool>,
    /// Files whose collection crashed or hung.
    pub(crate) avoided: RefCell<Vec<PathBuf>>,
    pub(crate) exit: Cell<Option<i32>>,
    /// How many attempts have ended.
    pub(crate) attempts: Cell<usize>,
}

impl<'a> Session<'a> {
    pub(crate) fn open(
        run: &Run<'a>,
        mut info: SessionInfo,
        max_failures: Option<usize>,
    ) -> Rc<Self> {
        if run.settings.arguments.gpu_per_worker && run.settings.gpus > 1 {
            info.python.set("gpu.count", 1);
            info.python.set("gpu.p2p", false);
        }
        let mut facts = run.settings.machine.clone();
        facts.overlay(&info.python);
        let number = run.report.borrow().next_session();
        run.record(Record::Session(Box::new(info)));
        Rc::new(Self {
            number,
            in_force: run
                .rules
                .rules()
                .iter()
                .map(|rule| rule.is_in_force(&run.settings.name, &facts))
                .collect(),
            facts,
            ledger: RefCell::default(),
            max_failures,
            is_listed: Cell::new(false),
            is_halted: Cell::new(false),
            avoided: RefCell::default(),
            exit: Cell::new(None),
            attempts: Cell::new(0),
        })
    }

    pub(crate) fn close(&self, run: &Run) {
        if !self.is_listed.get() && !run.is_stopping() {
            run.problem(
                ProblemKind::NothingRan,
                "a session ended before it had collected its tests",
            );
        }
        run.record(Record::SessionEnd { session: self.number, exit: self.exit.get() });
    }

    pub(crate) fn tests(&self) -> Ref<'_, [Test<'a>]> {
        Ref::map(self.ledger.borrow(), |ledger| &ledger.tests[..])
    }

    pub(crate) fn find(&self, key: &str) -> Option<usize> {
        self.ledger.borrow().by_key.get(key).copied()
    }

    /// Takes the authoritative collection, of which a shard keeps its part.
    pub(crate) fn list(&self, run: &Run<'a>, mut tests: Vec<Listed>) {
        self.is_listed.set(true);
        let mut share = None;
        if let Some(challenged) = &run.settings.challenged {
            tests.retain(|test| challenged.contains(&test.id));
        } else if let Some(shard) = run.settings.arguments.shard {
            // Dealt from the sorted ids, so that neither order nor timings can make two jobs disagree.
            let ids: BTreeSet<_> = tests.iter().map(|test| test.id.clone()).collect();
            let dealt = ids.iter().skip(shard.index as usize - 1).step_by(shard.count as usize);
            let own: BTreeSet<_> = dealt.map(String::as_str).collect();
            tests.retain(|test| own.contains(test.id.as_str()));
            share = Some((Digest::of(ids.iter().map(String::as_str)), Digest::of(own)));
        }
        run.progress.expect(tests.len());
        self.add(run, tests);
        if let Some((whole, own)) = share {
            run.record(Record::Share { session: self.number, whole, own });
        }
        if run.settings.expect.iter().any(|expect| {
            expect
                .condition
                .evaluate(run.settings.machine)
                .or_else(|| expect.condition.evaluate(&self.facts))
                == Some(false)
        }) {
            self.is_halted.set(true);
        }
    }

    /// Adds tests and returns their numbers.
    pub(crate) fn add(&self, run: &Run<'a>, tests: Vec<Listed>) -> std::ops::Range<usize> {
        let mut ledger = self.ledger.borrow_mut();
        let first = ledger.tests.len();
        let mut undecided = BTreeSet::new();
        let mut tests = tests.into_iter().peekable();
        while tests.peek().is_some() {
            let (mut ids, mut markers) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
            for test in tests.by_ref().take(IDS_PER_RECORD) {
                let number = ledger.tests.len();
                let has_marker = |marker: &str| test.markers.iter().any(|own| **own == *marker);
                let naming = run.rules.naming(&test.id);
                let mut expectation = run.rules.expectation(&naming, &self.in_force, has_marker);
                expectation.lift(|rule| run.lifts(&test.id, &rule.explanation()));
                undecided.extend(
                    naming.into_iter().filter(|&rule| {
                        run.rules.rules()[rule as usize].covers_markers(has_marker)
                    }),
                );
                test.markers.iter().for_each(|marker| {
                    markers.entry(marker.to_string()).or_default().push(number as u32);
                });
                ids.push(test.id.clone());
                ledger.by_key.insert(test.key, number);
                ledger.tests.push(Test {
                    id: test.id,
                    file: test.file,
                    expectation,
                    stage: Stage::Pending,
                    retries: 0,
                });
            }
            run.record(Record::Tests { session: self.number, ids, markers });
        }
        for rule in undecided.into_iter().map(|rule| &run.rules.rules()[rule as usize]) {
            if rule.covers_suite(&run.settings.name) && rule.when.evaluate(&self.facts).is_none() {
                run.progress.note_once(format!(
                    "the rule at {} does not apply: {}",
                    rule.source,
                    rule.when.evidence(&self.facts)
                ));
            }
        }
        first..ledger.tests.len()
    }

    /// Records something that will never start, such as a deselected test or a module that does not import.
    pub(crate) fn add_settled(&self, run: &Run<'a>, listed: Vec<Listed>, seen: &Observation) {
        for test in self.add(run, listed) {
            self.write(run, test, Duration::ZERO, false, seen.clone());
        }
    }

    pub(crate) fn pending(&self) -> Vec<usize> {
        let tests = self.tests();
        (0..tests.len()).filter(|&test| tests[test].stage == Stage::Pending).collect()
    }

    pub(crate) fn has_reached_max_failures(&self) -> bool {
        self.max_failures.is_some_and(|most| self.ledger.borrow().failing.len() >= most)
    }

    /// Whether any further test may start.
    pub(crate) fn goes_on(&self, run: &Run) -> bool {
        !(run.is_stopping() || self.is_halted.get() || self.has_reached_max_failures())
    }

    pub(crate) fn timeout(&self, run: &Run, test: usize) -> Duration {
        self.tests()[test].expectation.timeout().unwrap_or(run.timeout())
    }

    pub(crate) fn start(&self, run: &Run, test: usize) {
        run.record(Record::Start {
            session: self.number,
            test: test as u32,
            at: run.since.elapsed().as_millis() as u64,
        });
    }

    /// The reason of the rule under which this failure is no failure, if there is one.
    pub(crate) fn excuse(&self, run: &Run, test: usize, seen: Observation) -> Option<String> {
        let judgement = judge(
            &[&seen.sanitized(&run.report.borrow().redactor)],
            &self.tests()[test].expectation,
        );
        let rule = judgement
            .rule
            .filter(|_| matches!(judgement.verdict, Verdict::Xfailed | Verdict::Skipped))?;
        Some(run.rules.rules()[rule as usize].explanation())
    }

    /// Records an attempt. `is_rerun` says that the harness itself tried the test again.
    pub(crate) async fn finish(
        &self,
        run: &Run<'a>,
        test: usize,
        elapsed: Duration,
        is_rerun: bool,
        mut seen: Observation,
    ) -> Judgement {
        if seen.is_fatal() {
            let id = self.tests()[test].id.clone();
            run.check_gpus(&format!("during {id}")).await;
        }
        // A signal or a lost GPU makes tests fail through no fault of their own.
        if let Some(failure) = seen.failures.last().filter(|_| run.is_stopping()) {
            let headline = gpumatrix_matrix::cause::headline(failure);
            seen = Observation::new(
                Outcome::NotRun,
                format!("the run was stopped during this test: {headline}"),
            );
        }
        let was_retried = self.tests()[test].retries > 0;
        let failure = seen.failures.last().map(gpumatrix_matrix::cause::headline);
        let is_fatal = seen.is_fatal();
        let judgement = self.write(run, test, elapsed, is_rerun || was_retried, seen);
        run.progress.finished(is_rerun || was_retried, judgement.verdict);
        if let Some(failure) =
            failure.filter(|_| is_fatal || run.is_parallel() && judgement.verdict.is_failure())
        {
            let line = format!(
                "{} {}: {failure}",
                judgement.verdict.words().to_uppercase(),
                self.tests()[test].id
            );
            run.progress.suspend(|| say(run.report.borrow().redactor.text(&line, 2000)));
        }
        judgement
    }

    fn write(
        &self,
        run: &Run,
        test: usize,
        elapsed: Duration,
        retry: bool,
        seen: Observation,
    ) -> Judgement {
        let seen = seen.sanitized(&run.report.borrow().redactor);
        let mut ledger = self.ledger.borrow_mut();
        let entry = &mut ledger.tests[test];
        let judgement = judge(&[&seen], &entry.expectation);
        let allowed = run.settings.arguments.retries.max(entry.expectation.retries(&seen.failures));
        // A teardown may be that of a whole module or session, which this one test would not bring about again.
        let can_recur =
            seen.failures.iter().all(|failure| matches!(failure.phase, Phase::Setup | Phase::Call));
        entry.stage = match judgement.verdict {
            _ if seen.is_fatal() || entry.stage == Stage::Blamed => Stage::Blamed,
            Verdict::Failed if entry.retries < allowed && can_recur => Stage::Retryable,
            Verdict::Failed => Stage::Failed,
            _ => Stage::Done,
        };
        if judgement.verdict.is_failure() {
            ledger.failing.insert(test);
        } else if retry {
            ledger.failing.remove(&test);
        }
        self.attempts.set(self.attempts.get() + 1);
        let ms = u32::try_from(elapsed.as_millis()).unwrap_or(u32::MAX);
        run.record(Record::Result(Attempt {
            session: self.number,
            test: test as u32,
            ms,
            retry,
            seen,
        }));
        judgement
    }

    /// Makes the failures that may be tried again pending, and says how many there are.
    pub(crate) fn requeue_failures(&self) -> usize {
        let Ledger { tests, failing, .. } = &mut *self.ledger.borrow_mut();
        let before = failing.len();
        failing.retain(|&test| {
            let test = &mut tests[test];
            if test.stage == Stage::Retryable {
                (test.stage, test.retries) = (Stage::Pending, test.retries + 1);
            }
            test.stage != Stage::Pending
        });
        before - failing.len()
    }
}
