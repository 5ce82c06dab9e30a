//! The merged result: test × row, with each row's facts.

mod changes;
mod complete;
mod faults;
mod file;

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use changes::{
    Baseline, ChangeKind, Changes, Drift, FormerXfail, LostSession, Size, TestChange,
};
pub use faults::{Fault, FaultLog};
pub use file::MAGIC;

use crate::facts::{Device, Facts};
use crate::observation::{Failure, Observation, Outcome};
use crate::plan::{Allotment, PlannedRow};
use crate::problem::Problem;
use crate::report::{Origin, Source};
use crate::rule::Rule;
use crate::verdict::{Counts, Judgement, Status, Verdict};

/// Each takes 8 bytes, even where a row lacks that test of its suite.
pub(crate) const MAX_CELLS: usize = 250_000_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Matrix {
    pub origin: Origin,
    /// Whether a plan or config said which rows to expect.
    pub planned: bool,
    pub tier: Option<String>,
    /// Whether the plan had only some of the tier's rows.
    #[serde(default)]
    pub is_partial: bool,
    /// The rows that such a plan knew of and did not ask for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<String>,
    /// Whether the plan was an explicit `[]`.
    #[serde(default)]
    pub asks_for_no_rows: bool,
    /// Whether its workflow's test jobs were cancelled. It is then no row's baseline.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_cancelled: bool,
    pub rows: Vec<Row>,
    pub suites: Vec<Suite>,
    /// Each distinct result once. Cells refer to them.
    pub results: Vec<TestResult>,
    pub rules: Vec<Rule>,
    /// Those that belong to no one row.
    pub problems: Vec<Problem>,
    #[serde(default)]
    pub notes: Vec<Note>,
    #[serde(default)]
    pub earlier_failures: Vec<EarlierFailure>,
    /// Whether a baseline was looked for, and there is none.
    #[serde(default)]
    pub lacks_baseline: bool,
    /// How it differs from the baseline that it was merged with.
    pub changes: Option<Changes>,
    /// That of its plan, if that had a budget.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allotment: Option<Allotment>,
    /// The faults of this run and of those before it, if it was merged into a history.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault_log: Option<FaultLog>,
}

/// What a reader should know of how a (row, suite) was judged. It has no bearing on the status.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Note {
    pub row: String,
    pub suite: String,
    pub kind: NoteKind,
    pub message: String,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum NoteKind {
    /// A report of another workflow run was set aside.
    OtherRun,
    /// A later attempt did not cover an earlier one, so both count.
    NotReplaced,
    /// The epoch is not the baseline's, so sizes are not compared.
    OtherEpoch,
    /// The baseline has the suite, and its `when` is now false.
    SuiteSkipped,
    /// A new failure is in a cell that an earlier, budgeted run had spared.
    WasSpared,
}

/// A failure or problem of an attempt that a later one has replaced.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct EarlierFailure {
    pub row: String,
    pub suite: String,
    pub attempt: u32,
    /// `None` where no test was to blame.
    pub test: Option<String>,
    pub message: String,
}

/// A place in [`Matrix::rows`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RowIndex(pub usize);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub id: String,
    pub role: Role,
    /// `None` for a planned row that never reported.
    pub source: Option<Source>,
    /// Whether it has results that came with no exit code, from JUnit alone.
    pub unverified: bool,
    pub outside_ci: bool,
    pub attempt: u32,
    /// When its last job started, as in [`Origin::time`]. It tells a new run from the same one merged again.
    pub time: u64,
    /// From the start of its job to its first `run`, where the job told. Those of several jobs add up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub setup_ms: Option<u32>,
    pub machine: Facts,
    pub devices: Vec<Device>,
    /// The suites whose `when` was false in each of its jobs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skipped_suites: Vec<String>,
    pub problems: Vec<Problem>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The only role that votes.
    Required,
    /// Planned with `required: false`.
    Optional,
    /// Left out of the plan, or reported from where the plan does not allow.
    Extra,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Suite {
    pub name: String,
    /// Ids, sorted.
    pub tests: Vec<String>,
    /// The numbers of the tests that carry each pytest marker.
    pub markers: BTreeMap<String, Vec<usize>>,
    /// The numbers of tests that need each other. No test is in two of these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ties: Vec<Vec<usize>>,
    /// The numbers of the tests in each source file, for harnesses whose ids do not name it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, Vec<usize>>,
    pub columns: Vec<Column>,
}

/// One suite on one row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub row: RowIndex,
    /// Sizes are compared only within one.
    #[serde(default)]
    pub epoch: u32,
    /// How long it took to get to its first test: the probe, the interpreter's start and the collection.
    #[serde(default)]
    pub startup_ms: u32,
    pub sessions: Vec<Invocation>,
    /// Those of `sessions` in which the suite itself skipped every test.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub idle_sessions: Vec<Invocation>,
    /// Of each distinct report. Empty where all have the row's facts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub facts: Vec<ReportFacts>,
    pub challenges: Vec<Challenge>,
    /// One for each of the suite's tests.
    #[serde(skip)]
    pub cells: Vec<Cell>,
}

/// The facts of one report, as patches: the machine's of the row's, and each session's of the machine's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReportFacts {
    pub machine: Facts,
    pub sessions: Vec<Facts>,
}

/// What a skipped test did when its skip was lifted. It has no vote.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Challenge {
    /// An index into [`Suite::tests`].
    pub test: usize,
    pub verdict: Verdict,
    pub reason: String,
}

/// How a session was started.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Invocation {
    pub harness: String,
    pub folder: String,
    pub arguments: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cell {
    pub(crate) result: Option<ResultId>,
    pub ms: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TestResult {
    pub judgement: Judgement,
    /// Every distinct attempt, with those behind the verdict first.
    pub attempts: Vec<Observation>,
    /// How many attempts there were, and how many of them failed or xfailed.
    pub tries: u32,
    pub failed_tries: u32,
}

impl Cell {
    /// `None` where the row does not have the test.
    pub fn result(self) -> Option<ResultId> {
        self.result
    }
}

/// A place in [`Matrix::results`]. It counts from 1, so that an `Option` of it takes no more room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ResultId(NonZeroU32);

impl ResultId {
    pub(crate) fn at(index: usize) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index as u32))
    }

    pub fn index(self) -> usize {
        self.0.get() as usize - 1
    }

    /// As files have it: from 1, with 0 for no result.
    pub fn encode(id: Option<Self>) -> u32 {
        id.map_or(0, |id| id.0.get())
    }

    fn decode(number: u32) -> Option<Self> {
        NonZeroU32::new(number).map(Self)
    }
}

/// A cell with its place.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub suite: &'a Suite,
    pub column: &'a Column,
    pub test: &'a str,
    pub row: &'a Row,
    pub result: &'a TestResult,
    pub ms: u32,
}

impl Matrix {
    pub fn result(&self, cell: Cell) -> Option<&TestResult> {
        self.results.get(cell.result?.index())
    }

    /// The results of the suite's test number `test`, on the rows that have it.
    pub fn across_rows<'a>(
        &'a self,
        suite: &'a Suite,
        test: usize,
    ) -> impl Iterator<Item = Entry<'a>> + Clone {
        suite.columns.iter().filter_map(move |column| {
            let cell = column.cells[test];
            let (result, row) = (self.result(cell)?, self.row(column));
            Some(Entry { suite, column, test: &suite.tests[test], row, result, ms: cell.ms })
        })
    }

    pub fn row(&self, column: &Column) -> &Row {
        &self.rows[column.row.0]
    }

    pub fn reported_rows(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(|row| row.source.is_some())
    }

    pub fn suite(&self, name: &str) -> Option<&Suite> {
        self.suites.iter().find(|suite| suite.name == name)
    }

    /// The suite's columns, each with the id of its row.
    pub fn columns_by_row<'a>(
        &'a self,
        suite: &'a Suite,
    ) -> impl Iterator<Item = (&'a str, &'a Column)> {
        suite.columns.iter().map(|column| (self.row(column).id.as_str(), column))
    }

    pub fn results_in<'a>(
        &'a self,
        column: &'a Column,
    ) -> impl Iterator<Item = &'a TestResult> + Clone {
        column.cells.iter().filter_map(|&cell| self.result(cell))
    }

    pub(crate) fn tests_run_in(&self, column: &Column) -> usize {
        self.results_in(column).filter(|result| result.was_started()).count()
    }

    /// The suite and number of the test `id`.
    pub fn find(&self, suite: &str, id: &str) -> Option<(&Suite, usize)> {
        let suite = self.suite(suite)?;
        Some((suite, suite.find(id)?))
    }

    /// Every cell, test by test.
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let tests = self
            .suites
            .iter()
            .flat_map(|suite| (0..suite.tests.len()).map(move |test| (suite, test)));
        tests.flat_map(|(suite, test)| self.across_rows(suite, test))
    }

    /// The tests that have a `wanted` result on some row, found without visiting each result's text.
    pub fn tests_with(&self, wanted: impl Fn(&TestResult) -> bool) -> Vec<(&Suite, usize)> {
        let is_wanted: Vec<_> = self.results.iter().map(wanted).collect();
        let each_suite = self.suites.iter().flat_map(|suite| {
            let mut found = vec![false; suite.tests.len()];
            for column in &suite.columns {
                for (found, cell) in found.iter_mut().zip(&column.cells) {
                    *found |= cell.result.is_some_and(|result| is_wanted[result.index()]);
                }
            }
            found
                .into_iter()
                .enumerate()
                .filter(|&(_, found)| found)
                .map(move |(test, _)| (suite, test))
        });
        each_suite.collect()
    }

    /// The cells whose result is `wanted`, test by test.
    pub fn entries_with(&self, wanted: impl Fn(&TestResult) -> bool) -> Vec<Entry<'_>> {
        let entries = self
            .tests_with(&wanted)
            .into_iter()
            .flat_map(|(suite, test)| self.across_rows(suite, test));
        entries.filter(|entry| wanted(entry.result)).collect()
    }

    /// The counts and status of each row, in the order of [`Matrix::rows`].
    pub fn standings(&self) -> Vec<Standing> {
        let of_problems =
            |row: &Row| Standing { counts: Counts::default(), status: worst_of(&row.problems) };
        let mut standings: Vec<_> = self.rows.iter().map(of_problems).collect();
        for column in self.suites.iter().flat_map(|suite| &suite.columns) {
            let standing = &mut standings[column.row.0];
            for result in self.results_in(column) {
                standing.counts.add(result.verdict());
                standing.status = standing.status.max(result.judgement.status());
            }
        }
        standings
    }

    pub fn status(&self) -> Status {
        self.status_given(&self.standings())
    }

    /// For a caller that already has the [`Matrix::standings`].
    pub fn status_given(&self, standings: &[Standing]) -> Status {
        let voting = self.rows.iter().zip(standings).filter(|(row, _)| row.votes());
        voting.map(|(_, standing)| standing.status).fold(worst_of(&self.problems), Status::max)
    }

    pub fn all_problems(&self) -> impl Iterator<Item = (Option<&Row>, &Problem)> {
        let of_rows = self
            .rows
            .iter()
            .flat_map(|row| row.problems.iter().map(move |problem| (Some(row), problem)));
        self.problems.iter().map(|problem| (None, problem)).chain(of_rows)
    }

    /// The rule that decided a result.
    pub fn rule(&self, result: &TestResult) -> Option<&Rule> {
        result.rule(&self.rules)
    }

    pub fn reason(&self, result: &TestResult) -> String {
        result.reason(&self.rules)
    }

    pub fn location<'a>(&'a self, result: &'a TestResult) -> Option<&'a str> {
        result.location(&self.rules)
    }
}

fn worst_of(problems: &[Problem]) -> Status {
    problems.iter().map(|problem| problem.kind.status()).max().unwrap_or_default()
}

#[derive(Clone, Copy, Debug)]
pub struct Standing {
    pub counts: Counts,
    pub status: Status,
}

impl Suite {
    /// The number of the test `id`.
    pub fn find(&self, id: &str) -> Option<usize> {
        self.tests.binary_search_by(|test| test.as_str().cmp(id)).ok()
    }
}

impl Column {
    /// Whether all that it has came from JUnit.
    pub(crate) fn is_imported(&self) -> bool {
        !self.sessions.is_empty() && self.sessions.iter().all(|session| session.harness == "junit")
    }
}

impl Row {
    pub(crate) fn unreported(planned: &PlannedRow) -> Self {
        Self {
            id: planned.id.clone(),
            role: Role::Required,
            source: None,
            unverified: false,
            outside_ci: false,
            attempt: 0,
            time: 0,
            setup_ms: None,
            machine: planned.facts(),
            devices: Vec::new(),
            skipped_suites: Vec::new(),
            problems: Vec::new(),
        }
    }

    pub(crate) fn add_problems(&mut self, problems: impl IntoIterator<Item = Problem>) {
        self.problems.extend(problems);
        self.problems.sort();
        self.problems.dedup();
    }

    pub fn votes(&self) -> bool {
        self.role == Role::Required
    }
}

impl TestResult {
    pub fn verdict(&self) -> Verdict {
        self.judgement.verdict
    }

    fn rule<'a>(&self, rules: &'a [Rule]) -> Option<&'a Rule> {
        rules.get(self.judgement.rule?.index())
    }

    /// Why it is what it is, in a line.
    pub(crate) fn reason(&self, rules: &[Rule]) -> String {
        match (self.rule(rules), self.failure(), self.attempts.first()) {
            _ if self.verdict() == Verdict::LeftOut => "the plan spared it".into(),
            (Some(rule), _, _) => rule.explanation(),
            (_, Some(failure), _)
                if self.verdict() == Verdict::Flaky || self.verdict().is_failure() =>
            {
                crate::headline::headline(failure)
            }
            (_, _, Some(attempt)) => attempt.reason.clone(),
            (_, _, None) => "collected, but never finished".into(),
        }
    }

    /// `file:line` of the rule, skip, xfail or failure behind it.
    pub(crate) fn location<'a>(&'a self, rules: &'a [Rule]) -> Option<&'a str> {
        let of_attempt = || self.attempts.first().map(|attempt| attempt.location.as_str());
        self.rule(rules)
            .map(|rule| rule.source.as_str())
            .or_else(of_attempt)
            .filter(|place| !place.is_empty())
    }

    /// The first failure of the kind that the verdict names, or else the first of any.
    pub fn failure(&self) -> Option<&Failure> {
        let mut failures = self.attempts.iter().flat_map(|attempt| &attempt.failures);
        failures
            .clone()
            .find(|failure| Verdict::from(failure.kind) == self.verdict())
            .or_else(|| failures.next())
    }

    /// As [`Verdict::ran`], but for pytest's `xfail(run=False)`, which is a skip by another name.
    pub(crate) fn was_started(&self) -> bool {
        let is_unrun =
            |it: &Observation| it.outcome == Outcome::Xfailed && it.reason.starts_with("[NOTRUN]");
        self.verdict().ran() && !self.attempts.iter().all(is_unrun)
    }

    pub fn was_skipped_by_rule(&self) -> bool {
        let by_agent =
            self.attempts.iter().any(|attempt| attempt.outcome == Outcome::SkippedByRule);
        self.verdict() == Verdict::Skipped && (self.judgement.rule.is_some() || by_agent)
    }
}
