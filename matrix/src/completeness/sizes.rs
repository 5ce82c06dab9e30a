//! Whether a suite has shrunk on a row: it lost a session, or ran fewer than half of its tests.
//!
//! A library that fails to load turns 2,000 tests into one skip, and nothing fails. Only the baseline shows it.
//!
//! A matrix passes the size that it was held to on to later ones, wherever it fell short of that size or had
//! no report. Otherwise one bad night would set the standard. Raising the suite's `epoch` starts afresh.

use std::collections::HashMap;

use crate::matrix::{Column, Invocation, LostSession, Matrix, Size, Suite, TestResult};
use crate::plan::Plan;
use crate::problem::{Problem, ProblemKind};
use crate::test_id;
use crate::text::{counted, with_commas};

/// The sizes that `baseline` holds `matrix` to. Tests that a rule has begun to skip are taken off.
pub(crate) fn sizes_to_keep(baseline: &Matrix, matrix: &Matrix) -> Vec<Size> {
    let inherited = baseline.changes.iter().flat_map(|changes| &changes.sizes);
    let mut sizes: indexmap::IndexMap<_, _> =
        inherited.map(|size| ((size.row.as_str(), size.suite.as_str()), size.clone())).collect();
    for old_suite in &baseline.suites {
        let suite = matrix.suite(&old_suite.name);
        let pairs = suite.map(|suite| test_id::pair(&suite.tests, &old_suite.tests));
        let columns: HashMap<_, _> =
            suite.iter().flat_map(|it| matrix.columns_by_row(it)).collect();
        for old in &old_suite.columns {
            let row = baseline.row(old);
            let own = Size {
                row: row.id.clone(),
                suite: old_suite.name.clone(),
                epoch: old.epoch,
                tests: baseline.tests_run_in(old),
                sessions: old.sessions.clone(),
            };
            let size = sizes.entry((&row.id, &old_suite.name)).or_insert_with(|| own.clone());
            if size.epoch != old.epoch || !row.problems.iter().any(|it| it.concerns(&own.suite)) {
                *size = own;
            }
            if let (Some(suite), Some(pairs), Some(new)) = (suite, &pairs, columns.get(&*row.id)) {
                let ran = |test: usize| {
                    baseline.result(old.cells[test]).is_some_and(|it| it.verdict().ran())
                };
                let excused = pairs.iter().filter(|&&(now, before)| {
                    before.is_some_and(|before| {
                        ran(before)
                            && is_skipped_by_rule(matrix, suite, new, now, &old_suite.tests[before])
                    })
                });
                size.tests = size.tests.saturating_sub(excused.count());
            }
        }
    }
    sizes.into_values().collect()
}

/// Whether a rule skips the test `id`, or the file that it would have come from. `test` is its number in `suite`.
fn is_skipped_by_rule(
    matrix: &Matrix,
    suite: &Suite,
    column: &Column,
    test: Option<usize>,
    id: &str,
) -> bool {
    let result = |test: usize| matrix.result(column.cells[test]);
    let of_file = || result(suite.find(test_id::file(id)?)?);
    test.and_then(result).or_else(of_file).is_some_and(TestResult::was_skipped_by_rule)
}

/// Holds a matrix that has been compared with a baseline to the baseline's sizes.
pub fn check_sizes(matrix: &mut Matrix, plan: Option<&Plan>) {
    let Some(mut changes) = matrix.changes.take() else { return };
    let planned: HashMap<_, _> =
        plan.iter().flat_map(|it| &it.rows).map(|it| (&it.id, it)).collect();
    let rows: HashMap<_, _> =
        matrix.rows.iter().enumerate().map(|(at, row)| (&row.id, at)).collect();
    // A row or suite that the plan no longer wants was taken away on purpose.
    changes.sizes.retain(|size| {
        let wanted = planned.get(&size.row).map_or(&[][..], |row| &row.suites);
        rows.contains_key(&size.row) && (wanted.is_empty() || wanted.contains(&size.suite))
    });
    let columns = matrix.suites.iter().flat_map(|suite| {
        matrix.columns_by_row(suite).map(|(row, column)| ((row, suite.name.as_str()), column))
    });
    let columns: HashMap<_, _> = columns.collect();

    let mut found = Vec::new();
    (changes.lost_sessions, changes.fewer_tests) = (Vec::new(), 0);
    for size in &changes.sizes {
        let Some(&at) = rows.get(&size.row) else { continue };
        let (row, column) = (&matrix.rows[at], columns.get(&(&*size.row, &*size.suite)));
        let has_other_trouble = row
            .problems
            .iter()
            .any(|it| it.concerns(&size.suite) && it.kind != ProblemKind::Shrunk);
        if has_other_trouble
            || row.source.is_none()
            || column.is_some_and(|it| it.epoch != size.epoch)
        {
            continue;
        }
        let ran = column.map_or(0, |column| matrix.tests_run_in(column));
        let lost = lost_sessions(&size.sessions, column.map_or(&[], |column| &column.sessions));
        match shrinkage(size, column.is_some(), ran, lost.len()) {
            Some(message) => {
                found.push((at, Problem::new(ProblemKind::Shrunk, message).in_suite(&size.suite)));
            }
            None if row.votes() => {
                changes.fewer_tests = changes.fewer_tests.max(size.tests.saturating_sub(ran));
            }
            None => {}
        }
        changes.lost_sessions.extend(lost.into_iter().map(|session| LostSession {
            row: size.row.clone(),
            suite: size.suite.clone(),
            session: session.clone(),
        }));
    }
    for (at, problem) in found {
        matrix.rows[at].add_problems([problem]);
    }
    matrix.changes = Some(changes);
}

fn shrinkage(size: &Size, is_reported: bool, ran: usize, lost_sessions: usize) -> Option<String> {
    let remedy =
        format!("if that is meant, set the suite's `epoch` to {}", size.epoch.saturating_add(1));
    if !is_reported {
        Some(
            "no report, though the baseline has one; if that is meant, list the row's `suites`"
                .into(),
        )
    } else if ran * 2 < size.tests {
        Some(format!(
            "{} ran, down from {}; {remedy}",
            counted(ran, "test"),
            with_commas(size.tests)
        ))
    } else if lost_sessions > 0 {
        Some(format!("it lacks {} of the baseline; {remedy}", counted(lost_sessions, "session")))
    } else {
        None
    }
}

/// Those of `before` that have no twin in `now`.
fn lost_sessions<'a>(before: &'a [Invocation], now: &[Invocation]) -> Vec<&'a Invocation> {
    let (mut lost, mut unpaired): (Vec<_>, Vec<_>) =
        (before.iter().collect(), now.iter().collect());
    // Arguments change with seeds and temporary paths, so what is left over is paired by folder.
    let likenesses: [fn(&Invocation, &Invocation) -> bool; 2] =
        [|a, b| a == b, |a, b| a.folder == b.folder || a.harness != b.harness];
    for is_twin in likenesses {
        lost.retain(|session| {
            let twin = unpaired.iter().position(|other| is_twin(other, session));
            twin.map(|twin| unpaired.swap_remove(twin)).is_none()
        });
    }
    lost
}
