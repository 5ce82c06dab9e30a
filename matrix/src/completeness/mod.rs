//! Whether a matrix has all that it should. Every command asks here, so that they cannot disagree.
//!
//! | Function | Holds the matrix to |
//! |---|---|
//! | [`check`] | A plan: its rows, their suites, what they expect of a runner, and what its budget spared |
//! | [`check_baseline`] | Its baseline, from which no suite may have shrunk |
//! | [`check_job_statuses`] | How each test job says that it ended |
//! | [`check_jobs`] | How GitHub says that the test jobs ended |
//! | [`check_run`] | The workflow run that publishes it |
//!
//! None of them takes a problem or a vote away, so a matrix that somebody else merged can be checked again.

mod job_statuses;
mod jobs;
mod sizes;
mod spared;

use std::collections::{BTreeMap, BTreeSet, HashMap};

pub use job_statuses::{JobStatus, JobStatuses, check_job_statuses};
pub use jobs::{Conclusion, JobsOfRows, check_jobs, check_run};
pub use sizes::check_baseline;
pub(crate) use sizes::{KeptSize, sizes_to_keep};

use crate::facts::Facts;
use crate::matrix::{Column, Matrix, NoteKind, ReportFacts, Role, Row, RowIndex, TestResult};
use crate::plan::{Allotment, Plan, PlannedRow, SecondHand};
use crate::problem::{Problem, ProblemKind};
use crate::report::Source;
use crate::verdict::Verdict;

/// By row, the suites for which a report of another workflow run came.
type OtherRuns = BTreeMap<String, BTreeSet<String>>;

/// Makes each row that `plan` requires vote, and adds what any row lacks. No vote is taken away.
pub fn check(matrix: &mut Matrix, plan: Option<&Plan>) {
    match spared::allotment(matrix, plan) {
        Ok(allotment) => {
            check_rows(matrix, plan, Some(&allotment));
            spared::check(matrix, &allotment);
            matrix.allotment = Some(allotment);
        }
        Err(why) => {
            check_rows(matrix, plan, None);
            spared::refuse(matrix, &why);
        }
    }
}

/// For a job that judges its own report. Whether it was right to leave tests out is for the merge to say.
pub(crate) fn check_one_job(matrix: &mut Matrix) {
    check_rows(matrix, None, None);
}

fn check_rows(matrix: &mut Matrix, plan: Option<&Plan>, allotment: Option<&Allotment>) {
    matrix.planned |= plan.is_some();
    matrix.asks_for_no_rows = plan.is_some_and(|plan| plan.asks_for_no_rows);
    let mut other_runs = OtherRuns::new();
    for note in matrix.notes.iter().filter(|note| note.kind == NoteKind::OtherRun) {
        other_runs.entry(note.row.clone()).or_default().insert(note.suite.clone());
    }
    let unplanned = if plan.is_none() { rows_of(&other_runs) } else { Vec::new() };
    let wanted = plan.map_or(&unplanned, |plan| &plan.rows);
    let places = add_missing_rows(matrix, wanted);
    if let Some(allotment) = allotment {
        spared::fill(matrix, allotment);
    }

    let mut columns = vec![Vec::new(); matrix.rows.len()];
    for suite in &matrix.suites {
        for column in &suite.columns {
            columns[column.row.0].push((suite.name.as_str(), column));
        }
    }
    let mut found = vec![Vec::new(); matrix.rows.len()];
    for planned in wanted {
        let Some(&RowIndex(row)) = places.get(&planned.id) else { continue };
        let mut started = columns[row].clone();
        started.retain(|(_, it)| !it.sessions.is_empty() || !matrix.has_spared_tests(it));
        found[row] = mismatches(planned, &matrix.rows[row], &started);
        if !matrix.rows[row].problems.iter().any(|it| it.kind == ProblemKind::Infrastructure) {
            let mut missing =
                missing_suites(planned, &matrix.rows[row], &started, &other_runs, &places);
            missing.retain(|problem| {
                !allotment.is_some_and(|it| spared::excuses(it, &planned.id, problem))
            });
            found[row].extend(missing);
        }
    }
    for (row, found) in found.iter_mut().enumerate() {
        for &(suite, column) in &columns[row] {
            let mut known = matrix.rows[row].problems.iter().chain(&*found);
            if !known.any(|problem| problem.concerns(suite)) {
                found.extend(nothing_ran(matrix, column).map(|problem| problem.in_suite(suite)));
            }
        }
    }
    for (row, found) in matrix.rows.iter_mut().zip(found) {
        row.add_problems(found);
    }

    let is_explained =
        matrix.asks_for_no_rows || matrix.rows.is_empty() && !matrix.problems.is_empty();
    let problem = Problem::no_voting_row();
    if !matrix.rows.iter().any(Row::votes) && !is_explained && !matrix.problems.contains(&problem) {
        matrix.problems.push(problem);
    }
}

/// Without a plan, what reported in another run is all that shows what this one lacks.
fn rows_of(other_runs: &OtherRuns) -> Vec<PlannedRow> {
    let each = other_runs.iter().map(|(row, suites)| PlannedRow {
        suites: suites.iter().cloned().collect(),
        // Any kind of report will do.
        declared: Some(Facts::default()),
        ..PlannedRow::new(row.clone(), <_>::default())
    });
    each.collect()
}

/// Returns the place of every row.
fn add_missing_rows(matrix: &mut Matrix, wanted: &[PlannedRow]) -> HashMap<String, RowIndex> {
    let each = matrix.rows.iter().enumerate().map(|(at, row)| (row.id.clone(), RowIndex(at)));
    let mut places: HashMap<_, _> = each.collect();
    for planned in wanted.iter().filter(|row| row.required) {
        let RowIndex(row) = *places.entry(planned.id.clone()).or_insert_with(|| {
            matrix.rows.push(Row::unreported(planned));
            RowIndex(matrix.rows.len() - 1)
        });
        matrix.rows[row].role = Role::Required;
    }
    places
}

fn missing_suites(
    planned: &PlannedRow,
    row: &Row,
    columns: &[(&str, &Column)],
    other_runs: &OtherRuns,
    places: &HashMap<String, RowIndex>,
) -> Vec<Problem> {
    let missing = |suite: Option<&String>| {
        let turned_away = SecondHand::ALL
            .into_iter()
            .find(|how| places.contains_key(&how.extra_row(&planned.id)))
            .map(SecondHand::refusal);
        let suites = other_runs.get(&*planned.id);
        let of_another_run =
            suites.is_some_and(|all| suite.is_none_or(|suite| all.contains(suite)));
        let message = match turned_away {
            Some(cause) => format!("no report: {cause}"),
            None if of_another_run => "no report of this workflow run".to_owned(),
            None => "no report".to_owned(),
        };
        Problem { suite: suite.cloned(), ..Problem::new(ProblemKind::Missing, message) }
    };
    if planned.suites.is_empty() && columns.is_empty() {
        return vec![missing(None)];
    }
    let is_reported = |suite: &String| columns.iter().any(|(name, _)| name == suite);
    let wanted = planned.suites.iter().filter(|suite| !row.skipped_suites.contains(suite));
    wanted.filter(|suite| !is_reported(suite)).map(Some).map(missing).collect()
}

/// What the row expects and one of its runners is not, or is not known to be.
fn mismatches(planned: &PlannedRow, row: &Row, columns: &[(&str, &Column)]) -> Vec<Problem> {
    let mut problems = Vec::new();
    let second_hand = SecondHand::of(row.source == Some(Source::Declared), row.outside_ci);
    if second_hand.is_some_and(|how| !planned.accepts(how)) {
        let message = "its report is declared or from outside CI, which this row does not allow";
        problems.push(Problem::new(ProblemKind::Mismatch, message));
    }
    let like_the_row = [ReportFacts::default()];
    for (_, column) in columns.iter().filter(|_| !planned.expect.is_empty()) {
        for report in if column.facts.is_empty() { &like_the_row[..] } else { &column.facts } {
            let machine = row.machine.patched(&report.machine);
            let sessions: Vec<_> = report.sessions.iter().map(|own| machine.patched(own)).collect();
            problems.extend(planned.expect.iter().filter_map(|it| it.unmet(&machine, &sessions)));
        }
    }
    problems
}

/// A suite in which no test ran shows nothing, unless the rules meant it so.
fn nothing_ran(matrix: &Matrix, column: &Column) -> Option<Problem> {
    let mut selected = matrix.results_in(column).filter(|it| it.verdict() != Verdict::Deselected);
    let message = if selected.clone().any(|result| result.verdict() != Verdict::Skipped) {
        return None;
    } else if selected.clone().next().is_none() {
        "no test was selected"
    } else if selected.all(TestResult::was_skipped_by_rule) {
        return None;
    } else {
        "no test ran: all were skipped, and not by rules"
    };
    Some(Problem::new(ProblemKind::NothingRan, message))
}
