//! The merged result: test × row, with each row's facts.

mod file;

use serde::{Deserialize, Serialize};

use crate::changes::Changes;
use crate::facts::{Device, Facts};
use crate::observation::{Failure, Observation, Outcome};
use crate::problem::Problem;
use crate::report::{Origin, Source};
use crate::rule::Rule;
use crate::verdict::{Counts, Judgement, Status, Verdict};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Matrix {
    pub origin: Origin,
    /// Whether a plan or config said which rows to expect.
    pub planned: bool,
    pub tier: Option<String>,
    pub rows: Vec<Row>,
    pub suites: Vec<Suite>,
    /// Each distinct result once. Cells refer to them.
    pub results: Vec<TestResult>,
    pub rules: Vec<Rule>,
    /// Those that belong to no one row.
    pub problems: Vec<Problem>,
    /// How it differs from the baseline that it was merged with.
    pub changes: Option<Changes>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub id: String,
    pub role: Role,
    /// `None` for a planned row that never reported.
    pub source: Option<Source>,
    pub outside_ci: bool,
    pub machine: Facts,
    pub devices: Vec<Device>,
    pub problems: Vec<Problem>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    pub columns: Vec<Column>,
}

/// One suite on one row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    /// An index into [`Matrix::rows`].
    pub row: usize,
    pub sessions: Vec<Invocation>,
    /// One for each of the suite's tests.
    #[serde(skip)]
    pub cells: Vec<Cell>,
}

/// How a session was started.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Invocation {
    pub harness: String,
    pub folder: String,
    pub arguments: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cell {
    /// An index into [`Matrix::results`], plus one. Zero where the row does not have the test.
    pub(crate) result: u32,
    pub ms: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TestResult {
    pub judgement: Judgement,
    /// Every distinct attempt, with those behind the verdict first.
    pub attempts: Vec<Observation>,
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
        self.results.get((cell.result as usize).checked_sub(1)?)
    }

    /// The results of the suite's test number `test`, on the rows that have it.
    pub fn across_rows<'a>(
        &'a self,
        suite: &'a Suite,
        test: usize,
    ) -> impl Iterator<Item = Entry<'a>> + Clone {
        suite.columns.iter().filter_map(move |column| {
            let cell = column.cells[test];
            let (result, row) = (self.result(cell)?, &self.rows[column.row]);
            Some(Entry { suite, column, test: &suite.tests[test], row, result, ms: cell.ms })
        })
    }

    pub fn column<'a>(&self, suite: &'a Suite, row: &str) -> Option<&'a Column> {
        suite.columns.iter().find(|column| self.rows[column.row].id == row)
    }

    /// The suite and number of the test `id`.
    pub fn find(&self, suite: &str, id: &str) -> Option<(&Suite, usize)> {
        let suite = self.suites.iter().find(|known| known.name == suite)?;
        Some((suite, suite.tests.binary_search_by(|test| test.as_str().cmp(id)).ok()?))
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
        let is_wanted: Vec<_> =
            std::iter::once(false).chain(self.results.iter().map(wanted)).collect();
        let each_suite = self.suites.iter().flat_map(|suite| {
            let mut found = vec![false; suite.tests.len()];
            for column in &suite.columns {
                found
                    .iter_mut()
                    .zip(&column.cells)
                    .for_each(|(found, cell)| *found |= is_wanted[cell.result as usize]);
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
            let standing = &mut standings[column.row];
            for result in column.cells.iter().filter_map(|&cell| self.result(cell)) {
                standing.counts.add(result.verdict());
                standing.status = standing.status.max(result.judgement.status());
            }
        }
        standings
    }

    pub fn status(&self) -> Status {
        let voting = self.rows.iter().zip(self.standings()).filter(|(row, _)| row.votes());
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
        self.rules.get(result.judgement.rule? as usize)
    }

    /// Why a result is what it is, in a line.
    pub fn reason(&self, result: &TestResult) -> String {
        match (self.rule(result), result.failure(), result.attempts.first()) {
            (Some(rule), _, _) => rule.explanation(),
            (_, Some(failure), _)
                if result.verdict() > Verdict::Xfailed && result.verdict() != Verdict::Xpassed =>
            {
                crate::cause::headline(failure)
            }
            (_, _, Some(attempt)) => attempt.reason.clone(),
            (_, _, None) => "collected, but never finished".into(),
        }
    }

    /// `file:line` of the rule, skip, xfail or failure behind a result.
    pub fn location<'a>(&'a self, result: &'a TestResult) -> Option<&'a str> {
        let of_attempt = || result.attempts.first().map(|attempt| attempt.location.as_str());
        self.rule(result)
            .map(|rule| rule.source.as_str())
            .or_else(of_attempt)
            .filter(|place| !place.is_empty())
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

impl Row {
    pub fn votes(&self) -> bool {
        self.role == Role::Required
    }
}

impl TestResult {
    pub fn verdict(&self) -> Verdict {
        self.judgement.verdict
    }

    /// The first failure of the kind that the verdict names, or else the first of any.
    pub fn failure(&self) -> Option<&Failure> {
        let mut failures = self.attempts.iter().flat_map(|attempt| &attempt.failures);
        failures
            .clone()
            .find(|failure| Verdict::from(failure.kind) == self.verdict())
            .or_else(|| failures.next())
    }

    pub fn was_skipped_by_rule(&self) -> bool {
        let by_agent =
            self.attempts.iter().any(|attempt| attempt.outcome == Outcome::SkippedByRule);
        self.verdict() == Verdict::Skipped && (self.judgement.rule.is_some() || by_agent)
    }
}
