//! Whether a budgeted run did what its plan said, and whether the plan excuses what it left out.
//!
//! `left_out` is green only under the allotment that spared the cell. A plan also rests on the history, which a
//! change can make untrue, so these are incomplete as well:
//!
//! - A planned cell is missing, while the test is spared on another row.
//! - A spared test ran on no row that votes, because it was skipped wherever it was planned.
//! - All that was drawn for a row was skipped there.

use std::collections::HashMap;

use crate::matrix::{Cell, Column, MAX_CELLS, Matrix, ResultId, RowIndex, Suite, TestResult};
use crate::observation::{Observation, Outcome};
use crate::plan::{Allotment, AllottedSuite, AllottedTests, Choice, Choices, Plan};
use crate::problem::{Problem, ProblemKind};
use crate::rule::Expectation;
use crate::text::{counted, one_line};
use crate::verdict::{Verdict, judge};

pub(super) const REMEDY: &str =
    "for a full run, add the label `gpumatrix-full` and re-run all jobs, or plan without --budget";

/// Why no allotment excuses a cell.
#[derive(Debug, thiserror::Error)]
pub(super) enum NoAllotment {
    #[error("there is no plan; merge with the --plan that the jobs ran under")]
    NoPlan,
    #[error(
        "this plan has no budget; use the --plan that the jobs ran under. `publish --tier` takes a `budget` for that tier in the config"
    )]
    NoBudget,
    #[error("the plan is for another commit, {0}")]
    OtherCommit(String),
}

/// The allotment that the matrix is held to. Its own is only a claim, which the config must allow.
pub(super) fn allotment(matrix: &Matrix, plan: Option<&Plan>) -> Result<Allotment, NoAllotment> {
    let plan = plan.ok_or(NoAllotment::NoPlan)?;
    let own = matrix.allotment.as_ref().filter(|_| plan.allows_budget);
    let allotment = plan.allotment.as_ref().or(own).ok_or(NoAllotment::NoBudget)?;
    match matrix.origin.other_commit_of(allotment) {
        Some(commit) => Err(NoAllotment::OtherCommit(one_line(commit, 64))),
        None => Ok(allotment.clone()),
    }
}

/// Gives a problem to each suite and row with cells that were left out.
pub(super) fn refuse(matrix: &mut Matrix, why: &NoAllotment) {
    let mut found = Vec::new();
    for suite in &matrix.suites {
        for column in &suite.columns {
            let spared = matrix.tests_spared_in(column);
            if spared > 0 {
                let count = counted(spared, "test");
                found.push((
                    column.row,
                    problem(suite, format!("a budget left out {count}, but {why}")),
                ));
            }
        }
    }
    if matches!(why, NoAllotment::OtherCommit(_)) {
        let unreported = matrix.rows.iter().enumerate().filter(|(_, row)| row.source.is_none());
        let problem = Problem::new(ProblemKind::LeftOut, format!("no row is spared, since {why}"));
        found.extend(unreported.map(|(row, _)| (RowIndex(row), problem.clone())));
    }
    add(matrix, found);
}

/// Makes `left_out` the spared cells of which no report could tell: those of suites that were not started, and
/// of JUnit. The agent does tell, so a test that its report lacks was not collected.
pub(super) fn fill(matrix: &mut Matrix, allotment: &Allotment) {
    let tests: usize = matrix.suites.iter().map(|suite| suite.tests.len()).sum();
    if tests.saturating_mul(matrix.rows.len()) > MAX_CELLS {
        // No merge has made such a matrix.
        return;
    }
    let mut left_out = None;
    for suite in &mut matrix.suites {
        let Some(allotted) = allotment.suite(&suite.name) else { continue };
        let places = places(suite, allotted);
        for (index, row) in matrix.rows.iter().enumerate() {
            let Some(choices) = allotted.rows.get(&row.id) else { continue };
            let is_spared = |test: &usize| choice(choices, places[*test]) == Choice::Spared;
            let at = match suite.columns.binary_search_by_key(&index, |column| column.row.0) {
                Ok(at) if suite.columns[at].is_imported() => at,
                Err(at)
                    if allotment.spares_suite(&suite.name, &row.id)
                        && !row.skipped_suites.contains(&suite.name)
                        && (0..places.len()).any(|test| is_spared(&test)) =>
                {
                    suite.columns.insert(at, unstarted(RowIndex(index), places.len()));
                    at
                }
                _ => continue,
            };
            for test in (0..places.len()).filter(is_spared) {
                let cell = &mut suite.columns[at].cells[test];
                if cell.result.is_none() {
                    cell.result =
                        Some(*left_out.get_or_insert_with(|| left_out_in(&mut matrix.results)));
                }
            }
        }
    }
}

/// Whether the report that is `missing` on `row` was never to come.
pub(super) fn excuses(allotment: &Allotment, row: &str, missing: &Problem) -> bool {
    let is_spared = |suite: &str| allotment.spares_suite(suite, row);
    match &missing.suite {
        Some(suite) => is_spared(suite),
        None => allotment.is_idle(row) && allotment.suites.iter().all(|it| is_spared(&it.name)),
    }
}

fn unstarted(row: RowIndex, tests: usize) -> Column {
    Column {
        row,
        epoch: 0,
        startup_ms: 0,
        sessions: Vec::new(),
        idle_sessions: Vec::new(),
        facts: Vec::new(),
        challenges: Vec::new(),
        cells: vec![Cell::default(); tests],
    }
}

fn left_out_in(results: &mut Vec<TestResult>) -> ResultId {
    let known = results.iter().position(|result| result.verdict() == Verdict::LeftOut);
    ResultId::at(known.unwrap_or_else(|| {
        let seen = Observation::new(Outcome::LeftOut, "");
        let judgement = judge(&[&seen], &Expectation::default());
        results.push(TestResult { judgement, attempts: vec![seen], tries: 1, failed_tries: 0 });
        results.len() - 1
    }))
}

/// Holds each cell to its choice. It comes after the other checks, whose problems it does not repeat.
pub(super) fn check(matrix: &mut Matrix, allotment: &Allotment) {
    let mut found = Vec::new();
    for suite in &matrix.suites {
        let check = SuiteCheck::of(matrix, suite, allotment);
        for column in &suite.columns {
            let each = check.problems(column).into_iter();
            found.extend(each.map(|message| (column.row, problem(suite, message))));
        }
    }
    add(matrix, found);
    let mut voting = matrix.rows.iter().filter(|row| row.votes());
    if voting.all(|row| row.source.is_none() && row.problems.is_empty())
        && matrix.problems.is_empty()
        && !matrix.asks_for_no_rows
    {
        let message = "the plan spares every row that votes, so nothing shows that the tests pass";
        matrix.problems.push(Problem::new(ProblemKind::LeftOut, message));
    }
    for allotted in &allotment.suites {
        let problem = ran_nowhere(matrix, allotted).filter(|it| !matrix.problems.contains(it));
        matrix.problems.extend(problem);
    }
}

/// One suite of a matrix, beside what was planned for it.
struct SuiteCheck<'a> {
    matrix: &'a Matrix,
    suite: &'a Suite,
    allotment: &'a Allotment,
    allotted: Option<&'a AllottedSuite>,
    /// For each of the suite's tests, its place among the allotted ones.
    places: Vec<Option<usize>>,
    /// For each allotted test, whether any row is spared it.
    is_spared: Vec<bool>,
}

impl<'a> SuiteCheck<'a> {
    fn of(matrix: &'a Matrix, suite: &'a Suite, allotment: &'a Allotment) -> Self {
        let allotted = allotment.suite(&suite.name);
        let places = allotted.map_or_else(|| vec![None; suite.tests.len()], |it| places(suite, it));
        let is_spared = allotted.map(|it| spared_anywhere(it, |_| true)).unwrap_or_default();
        Self { matrix, suite, allotment, allotted, places, is_spared }
    }

    fn choices(&self, column: &Column) -> Option<&'a Choices> {
        self.allotted?.rows.get(&self.matrix.row(column).id)
    }

    /// Each test that the column has, with its result and what was planned for it.
    fn cells(&self, column: &'a Column) -> impl Iterator<Item = (usize, &TestResult, Choice)> {
        let choices = self.choices(column);
        column.cells.iter().enumerate().filter_map(move |(test, &cell)| {
            let choice = choices.map_or(Choice::Unknown, |it| choice(it, self.places[test]));
            Some((test, self.matrix.result(cell)?, choice))
        })
    }

    fn problems(&self, column: &'a Column) -> Vec<String> {
        let mut messages = Vec::new();
        let wanted = self.cells(column).filter(|&(_, result, choice)| {
            result.verdict() == Verdict::LeftOut && choice != Choice::Spared
        });
        if let Some(tests) = such_as(wanted.map(|(test, ..)| &self.suite.tests[test])) {
            messages.push(format!(
                "this plan does not spare what the job left out: {tests}; merge with the plan that it ran under"
            ));
        }
        let row = self.matrix.row(column);
        if row
            .problems
            .iter()
            .any(|it| it.concerns(&self.suite.name) && it.kind != ProblemKind::LeftOut)
            || self.allotment.spares_suite(&self.suite.name, &row.id)
        {
            return messages;
        }
        if let Some(tests) = such_as(self.missing(column)) {
            messages.push(format!(
                "planned here, but missing or deselected: {tests}; if that is meant, {REMEDY}"
            ));
        } else if self.matrix.has_spared_tests(column)
            && self.matrix.tests_run_in(column) == 0
            && self.skipped_draws(column) > 0
        {
            messages.push(format!(
                "no test ran: all that were planned here were skipped, and not by rules; {REMEDY}"
            ));
        }
        messages
    }

    /// A test that is spared nowhere is as in a full run, and may have been deleted.
    fn missing(&self, column: &'a Column) -> Vec<&'a String> {
        let Some((allotted, choices)) = self.allotted.zip(self.choices(column)) else {
            return Vec::new();
        };
        let mut is_there = vec![false; allotted.tests.len()];
        for (test, result, choice) in self.cells(column) {
            if let Some(place) = self.places[test] {
                is_there[place] |=
                    result.verdict() != Verdict::Deselected || choice == Choice::WasSkipped;
            }
        }
        // Without a history, it is not known that the row has the test.
        let is_due = |choice: Choice| choice.is_planned() && choice != Choice::NoHistory;
        let missing = (0..is_there.len())
            .filter(|&test| !is_there[test] && self.is_spared[test] && is_due(choices.get(test)));
        missing.map(|test| &allotted.tests[test]).collect()
    }

    /// How many tests were chosen because they used to run here, and were now skipped by the suite itself.
    fn skipped_draws(&self, column: &'a Column) -> usize {
        let skipped = self.cells(column).filter(|&(_, result, choice)| {
            matches!(choice, Choice::Drawn | Choice::Guaranteed)
                && result.verdict() == Verdict::Skipped
                && !result.was_skipped_by_rule()
        });
        skipped.count()
    }
}

/// The tests that a row which votes was spared, and that no such row ran.
fn ran_nowhere(matrix: &Matrix, allotted: &AllottedSuite) -> Option<Problem> {
    let voting = || matrix.rows.iter().filter(|row| row.votes());
    if voting().flat_map(|row| &row.problems).any(|problem| problem.concerns(&allotted.name)) {
        return None;
    }
    let suite = matrix.suite(&allotted.name);
    let is_really_spared =
        |id: &str| voting().any(|row| row.id == id && !row.skipped_suites.contains(&allotted.name));
    let mut is_open = spared_anywhere(allotted, is_really_spared);
    if let Some(suite) = suite {
        for (test, place) in places(suite, allotted).into_iter().enumerate() {
            let Some(place) = place.filter(|&place| is_open[place]) else { continue };
            let mut entries = matrix.across_rows(suite, test).filter(|entry| entry.row.votes());
            let has_run = entries.clone().any(|entry| entry.result.verdict() > Verdict::Skipped);
            // A job may run more than its share.
            let was_tried_everywhere = entries.clone().next().is_some()
                && entries.all(|entry| entry.result.verdict() != Verdict::LeftOut);
            is_open[place] = !has_run && !was_tried_everywhere;
        }
    }
    let open = allotted.tests.iter().zip(is_open).filter(|&(_, is_open)| is_open);
    let tests = such_as(open.map(|(id, _)| id))?;
    let message =
        format!("spared on some rows, and skipped on the others, so never run: {tests}; {REMEDY}");
    Some(Problem::new(ProblemKind::LeftOut, message).in_suite(&allotted.name))
}

/// By row and suite: how many of the spared tests would have run, going by those that were planned.
///
/// If a library fails to load and nine in ten planned tests skip, then so would nine in ten of the spared ones.
pub(super) fn presumed_to_run(matrix: &Matrix) -> HashMap<(&str, &str), usize> {
    let mut counts = HashMap::new();
    let Some(allotment) = &matrix.allotment else { return counts };
    for suite in &matrix.suites {
        let check = SuiteCheck::of(matrix, suite, allotment);
        for (row, column) in matrix.columns_by_row(suite) {
            let (spared, ran) = (matrix.tests_spared_in(column), matrix.tests_run_in(column));
            let presumed = match check.skipped_draws(column) {
                0 => spared,
                skipped => spared * ran / (ran + skipped),
            };
            counts.insert((row, suite.name.as_str()), presumed);
        }
    }
    counts
}

fn places(suite: &Suite, allotted: &AllottedSuite) -> Vec<Option<usize>> {
    let tests = AllottedTests::new(allotted);
    suite.tests.iter().map(|id| tests.find(id)).collect()
}

fn choice(choices: &Choices, place: Option<usize>) -> Choice {
    place.map_or(Choice::Unknown, |place| choices.get(place))
}

/// For each allotted test, whether one of the `wanted` rows is spared it.
fn spared_anywhere(allotted: &AllottedSuite, wanted: impl Fn(&str) -> bool) -> Vec<bool> {
    let mut is_spared = vec![false; allotted.tests.len()];
    for (_, Choices(choices)) in allotted.rows.iter().filter(|(row, _)| wanted(row)) {
        for (is_spared, &choice) in is_spared.iter_mut().zip(choices) {
            *is_spared |= choice == Choice::Spared;
        }
    }
    is_spared
}

/// `3 tests, such as a.py::b`, if there are any.
fn such_as<'a>(tests: impl IntoIterator<Item = &'a String>) -> Option<String> {
    let mut tests = tests.into_iter();
    let first = one_line(tests.next()?, 200);
    Some(match tests.count() {
        0 => first,
        more => format!("{}, such as {first}", counted(more + 1, "test")),
    })
}

fn problem(suite: &Suite, message: String) -> Problem {
    Problem::new(ProblemKind::LeftOut, message).in_suite(&suite.name)
}

fn add(matrix: &mut Matrix, found: Vec<(RowIndex, Problem)>) {
    for (RowIndex(row), problem) in found {
        matrix.rows[row].add_problems([problem]);
    }
}
