//! Whether a suite has shrunk on a row: it lost a session, or ran fewer than half of its tests.
//!
//! A library that fails to load turns 2,000 tests into one skip, and nothing fails. Only the baseline shows it.
//!
//! What a budget spared is no loss, and a suite with spared tests sets no size.
//!
//! A matrix passes the size that it was held to on to later ones, wherever it fell short of that size or had
//! no report. Otherwise one bad night would set the standard. Raising the suite's `epoch` starts afresh.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;

use super::spared;
use crate::matrix::{
    Changes, Column, Invocation, LostSession, Matrix, Note, NoteKind, Size, Suite, TestResult,
};
use crate::plan::Plan;
use crate::problem::{Problem, ProblemKind};
use crate::test_id;
use crate::text::{counted, with_commas};

/// A size that an earlier matrix holds later ones to.
pub(crate) struct KeptSize {
    pub(crate) size: Size,
    /// Whether it is only what an incomplete run came to, which had no size to pass on.
    is_stopgap: bool,
}

impl KeptSize {
    pub(crate) fn gives_way_to(&self, older: &Self) -> bool {
        self.is_stopgap
            && self.size.epoch == older.size.epoch
            && (!older.is_stopgap || older.size.tests > self.size.tests)
    }
}

/// The sizes that `baseline` holds `matrix` to. Tests that a rule has begun to skip are taken off.
pub(crate) fn sizes_to_keep(baseline: &Matrix, matrix: &Matrix) -> Vec<KeptSize> {
    if baseline.problems.iter().any(|problem| problem.kind == ProblemKind::UnreadableBaseline) {
        // Nothing says that it had not shrunk itself.
        return Vec::new();
    }
    let inherited = baseline.changes.iter().flat_map(|changes| &changes.sizes);
    let mut sizes = IndexMap::new();
    for size in inherited {
        let kept = KeptSize { size: size.clone(), is_stopgap: false };
        sizes.insert((size.row.as_str(), size.suite.as_str()), kept);
    }
    for old_suite in &baseline.suites {
        let suite = matrix.suite(&old_suite.name);
        let pairs =
            suite.map(|suite| test_id::pair(&suite.tests, &old_suite.tests)).unwrap_or_default();
        let columns: HashMap<_, _> =
            suite.iter().flat_map(|it| matrix.columns_by_row(it)).collect();
        for old in old_suite.columns.iter().filter(|old| !baseline.has_spared_tests(old)) {
            let (row, name) = (baseline.row(old), old_suite.name.as_str());
            let fell_short = row.problems.iter().any(|problem| problem.concerns(name))
                || baseline.has_unfinished_tests(old);
            let passes_on = fell_short
                && sizes.get(&(&*row.id, name)).is_some_and(|kept| kept.size.epoch == old.epoch);
            if !passes_on {
                let kept = KeptSize { size: size_of(baseline, name, old), is_stopgap: fell_short };
                sizes.insert((&row.id, name), kept);
            }
            let Some((suite, new)) = suite.zip(columns.get(&*row.id)) else { continue };
            let is_excused = |&&(now, before): &&(Option<usize>, Option<usize>)| {
                let counted = match before.and_then(|test| baseline.result(old.cells[test])) {
                    // Which tests made up an inherited size is not known.
                    result if passes_on => !result.is_some_and(TestResult::was_skipped_by_rule),
                    result => result.is_some_and(TestResult::was_started),
                };
                let id = before.map_or("", |test| &old_suite.tests[test]);
                counted && is_skipped_by_rule(matrix, suite, new, now, id)
            };
            let size = &mut sizes[&(&*row.id, name)].size;
            size.tests = size.tests.saturating_sub(pairs.iter().filter(is_excused).count());
        }
    }
    sizes.into_values().collect()
}

fn size_of(matrix: &Matrix, suite: &str, column: &Column) -> Size {
    Size {
        row: matrix.row(column).id.clone(),
        suite: suite.to_owned(),
        epoch: column.epoch,
        tests: matrix.tests_run_in(column),
        sessions: unpaired(&column.sessions, &column.idle_sessions),
    }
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

/// Gives a matrix the outcome of the search for its baseline, and holds it to that baseline's sizes.
pub fn check_baseline<Error>(
    matrix: &mut Matrix,
    search: Result<Option<Changes>, Error>,
    plan: Option<&Plan>,
) {
    if matrix.asks_for_no_rows && matrix.rows.is_empty() {
        return;
    }
    matrix.lacks_baseline = matches!(search, Ok(None));
    match search {
        Ok(Some(changes)) => check_sizes(matrix, changes, plan),
        Ok(None) => {}
        // A server's error can quote the request with its credentials, so it stays out of the matrix.
        Err(_) => {
            let message =
                "the baseline cannot be read, so a suite may have shrunk; the job's log says why";
            matrix.problems.push(Problem::new(ProblemKind::UnreadableBaseline, message));
        }
    }
}

fn check_sizes(matrix: &mut Matrix, mut changes: Changes, plan: Option<&Plan>) {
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

    let presumed = spared::presumed_to_run(matrix);

    let (mut found, mut notes) = (Vec::new(), Vec::new());
    for size in &changes.sizes {
        let (at, Size { row: id, suite, .. }) = (rows[&size.row], size);
        let row = &matrix.rows[at];
        let is_other_trouble = |it: &Problem| it.concerns(suite) && it.kind != ProblemKind::Shrunk;
        if row.source.is_none() || row.problems.iter().any(is_other_trouble) {
            continue;
        }
        let column = columns.get(&(&**id, &**suite));
        let spared = column.map_or(0, |column| matrix.tests_spared_in(column));
        if spared > 0 && column.is_some_and(|column| column.sessions.is_empty()) {
            continue;
        }
        let mut now = column.map(|column| size_of(matrix, suite, column));
        let ran_or_spared = now.as_ref().map_or(0, |now| now.tests + spared);
        if let Some(now) = &mut now {
            now.tests += presumed.get(&(&**id, &**suite)).unwrap_or(&spared);
        }
        if now.is_none() && row.skipped_suites.contains(suite) {
            let message = "it ran in the baseline, and its `when` is now false".to_owned();
            notes.push(Note {
                row: id.clone(),
                suite: suite.clone(),
                kind: NoteKind::SuiteSkipped,
                message,
            });
            continue;
        }
        if let Some(Size { epoch, .. }) = now.as_ref().filter(|now| now.epoch != size.epoch) {
            let message = format!(
                "sizes are not compared: the epoch is {epoch}, and the baseline's is {}",
                size.epoch
            );
            notes.push(Note {
                row: id.clone(),
                suite: suite.clone(),
                kind: NoteKind::OtherEpoch,
                message,
            });
            continue;
        }
        let mut lost = unpaired(&size.sessions, now.as_ref().map_or(&[], |now| &now.sessions));
        if spared > 0 && column.is_some_and(|column| column.is_imported()) {
            // A session that is spared whole writes no JUnit.
            lost.clear();
        }
        if let Some(mut message) = shrinkage(size, now.as_ref(), lost.len()) {
            if spared > 0 {
                message = format!(
                    "{message}. Spared tests count as the planned ones did; {}",
                    spared::REMEDY
                );
            }
            found.push((at, Problem::new(ProblemKind::Shrunk, message).in_suite(suite)));
        } else if row.votes() && ran_or_spared < size.tests {
            *changes.lost_tests.entry(id.clone()).or_default() += size.tests - ran_or_spared;
        }
        let described = |session| LostSession { row: id.clone(), suite: suite.clone(), session };
        changes.lost_sessions.extend(lost.into_iter().map(described));
    }
    // Were it passed on, every later run would say that the suite has just stopped.
    let skipped = notes.iter().filter(|note| note.kind == NoteKind::SuiteSkipped);
    let skipped: HashSet<_> = skipped.map(|note| (&note.row, &note.suite)).collect();
    changes.sizes.retain(|size| !skipped.contains(&(&size.row, &size.suite)));
    for (at, problem) in found {
        matrix.rows[at].add_problems([problem]);
    }
    if !changes.passed_over.is_empty() {
        // For a row that is complete here, the next search goes no further.
        let complete = matrix.complete_rows();
        changes.passed_over.retain(|row, _| !complete.contains(row.as_str()));
    }
    matrix.notes.retain(|note| !matches!(note.kind, NoteKind::OtherEpoch | NoteKind::SuiteSkipped));
    matrix.notes.extend(notes);
    matrix.changes = Some(changes);
}

fn shrinkage(before: &Size, now: Option<&Size>, lost_sessions: usize) -> Option<String> {
    let Some(now) = now else {
        return Some(
            "no report, though the baseline has one; if that is meant, list the row's suites"
                .into(),
        );
    };
    let loss = if now.tests * 2 < before.tests {
        format!("{} ran, down from {}", counted(now.tests, "test"), with_commas(before.tests))
    } else if lost_sessions > 0 {
        format!("{} of the baseline ran no test", counted(lost_sessions, "session"))
    } else {
        return None;
    };
    let epoch = before.epoch.saturating_add(1);
    Some(format!("{loss}; look for a new skip, or if this is meant, give the suite epoch: {epoch}"))
}

/// Those of `sessions` that have no counterpart among `others`.
fn unpaired(sessions: &[Invocation], others: &[Invocation]) -> Vec<Invocation> {
    let (mut left, mut others): (_, Vec<_>) = (sessions.to_vec(), others.iter().collect());
    // Arguments change with seeds and temporary paths, so what is left over is paired by folder.
    let likenesses: [fn(&Invocation, &Invocation) -> bool; 2] =
        [|a, b| a == b, |a, b| a.folder == b.folder || a.harness != b.harness];
    for is_counterpart in likenesses {
        left.retain(|session| {
            let counterpart = others.iter().position(|other| is_counterpart(other, session));
            counterpart.map(|counterpart| others.swap_remove(counterpart)).is_none()
        });
    }
    left
}
