//! Names the suites of the test commands, and finds the steps that run tests only on some runs.
//!
//! The baseline holds a row to the tests that it ran before. So a step that one run takes and the next skips
//! turns the gate red, unless its tests are a suite whose `when` says the same as the step's `if`.

use indexmap::IndexSet;

use super::calls::{self, TestCall};
use super::test_jobs::TestJob;
use super::workflow::Step;
use super::{Repository, translate};

/// What can differ between rows, but not between two runs of one.
const OF_THE_ROW: [&str; 2] = ["matrix.", "runner."];
/// What can differ between two runs of one row.
const CHANGING: [&str; 5] = ["env.", "vars.", "steps.", "needs.", "github."];

/// A step that runs tests, with an `if` that can differ between two runs of one row.
pub struct OccasionalStep {
    pub file: String,
    pub line: u32,
    /// The parts of its `if` that can differ between runs or rows.
    pub condition: String,
    /// The same in the config's words, if it is simple enough.
    pub when: Option<String>,
    /// The suite that it seems to run, if no step runs that one every time.
    pub suite: Option<String>,
    /// Whether its job has no test step without such an `if`.
    pub may_leave_no_report: bool,
}

/// Gives each call its folder's name as its suite. That is worth it only where the folders differ.
pub(super) fn name(calls: &mut [TestCall]) {
    if calls.iter().any(|call| call.folder != calls[0].folder) {
        for call in calls.iter_mut().filter(|call| !call.is_wrapped) {
            call.suite.clone_from(&call.folder);
        }
    }
}

/// A step that leads to some of the adopted calls.
pub(super) struct TestStep<'a> {
    pub(super) test: &'a TestJob<'a>,
    pub(super) step: &'a Step,
    /// The suites that it seems to run. `None` is that of calls which name none.
    suites: IndexSet<Option<&'a str>>,
}

impl<'a> TestStep<'a> {
    pub(super) fn all_of(
        test: &'a TestJob<'a>,
        adopted: &'a [TestCall],
        repository: &Repository,
    ) -> Vec<Self> {
        let read = |step: &'a Step| {
            let found = calls::of_step(step, test.job, &test.workflow.path, repository);
            let is_found = |call: &&TestCall| {
                found.iter().any(|own| own.file == call.file && own.line == call.line)
            };
            let reached = adopted.iter().filter(is_found).map(|call| call.suite.as_deref());
            Self { test, step, suites: picked(step, reached.collect()) }
        };
        test.job.steps.iter().map(read).filter(|step| !step.suites.is_empty()).collect()
    }
}

pub(super) fn occasional_steps(steps: &[TestStep]) -> Vec<OccasionalStep> {
    let (constant, occasional): (Vec<_>, Vec<_>) =
        steps.iter().partition(|it| parts_with(it.step, &CHANGING).is_empty());
    let describe = |TestStep { test, step, suites }: &TestStep| {
        // Every row must report a listed suite, so its `when` must also say on which rows it runs.
        let parts = parts_with(step, &[&CHANGING[..], &OF_THE_ROW].concat());
        let when: Option<Vec<_>> = parts.iter().map(|part| translate::when(part)).collect();
        // A `when` would stop the suite in those steps too.
        let is_shared = constant.iter().any(|other| other.suites.contains(&suites[0]));
        OccasionalStep {
            file: test.workflow.path.clone(),
            line: step.line,
            condition: parts.join(" && "),
            when: when.map(|parts| parts.join(" and ")),
            suite: suites[0].filter(|_| suites.len() == 1 && !is_shared).map(str::to_owned),
            may_leave_no_report: constant.iter().all(|other| other.test.name() != test.name()),
        }
    };
    occasional.into_iter().map(describe).collect()
}

/// The parts of the step's `if` that must hold, and read one of `contexts`.
fn parts_with<'a>(step: &'a Step, contexts: &[&str]) -> Vec<&'a str> {
    let Some(condition) = &step.condition else { return Vec::new() };
    let parts =
        if condition.contains("||") { vec![&**condition] } else { condition.split("&&").collect() };
    let reads_one = |part: &&str| contexts.iter().any(|context| part.contains(context));
    parts.into_iter().map(str::trim).filter(reads_one).collect()
}

/// The suites that the step's arguments pick, as `run-tests core` picks `cuda_core`, or else all that it reaches.
fn picked<'a>(step: &Step, reached: IndexSet<Option<&'a str>>) -> IndexSet<Option<&'a str>> {
    let script = step.run.as_ref().map_or("", |run| &run.text);
    let is_named = |name: &str| {
        let last_word = name.rsplit(['_', '-']).next();
        script.split_whitespace().skip(1).any(|word| word == name || Some(word) == last_word)
    };
    let named: IndexSet<_> =
        reached.iter().copied().filter(|suite| suite.is_some_and(is_named)).collect();
    if named.is_empty() { reached } else { named }
}
