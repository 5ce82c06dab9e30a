//! How a matrix differs from an earlier one, row by row. None of it changes a verdict.

mod misses;
mod search;

use std::collections::{BTreeMap, HashMap, HashSet};

pub use misses::Misses;
pub use search::BaselineSearch;

use crate::facts::Facts;
use crate::headline::signature;
use crate::matrix::{
    ChangeKind, Changes, Column, Drift, FormerXfail, Matrix, Suite, TestChange, TestResult,
};
use crate::test_id;
use crate::verdict::Verdict;

impl Changes {
    /// Compares each row that reported in both. [`BaselineSearch`] is for a history of several.
    pub fn between(baseline: &Matrix, matrix: &Matrix) -> Self {
        let mut search = BaselineSearch::new(matrix, 1);
        search.add_given(baseline);
        search.into_changes()
    }
}

/// The tests whose verdicts on these `rows` are worth a word, next to those of `baseline`.
fn test_changes(baseline: &Matrix, matrix: &Matrix, rows: &HashSet<&str>) -> Vec<TestChange> {
    let nothing = Suite {
        name: String::new(),
        tests: Vec::new(),
        markers: BTreeMap::new(),
        ties: Vec::new(),
        files: BTreeMap::new(),
        columns: Vec::new(),
    };
    let mut changes = Vec::new();
    for suite in &matrix.suites {
        let old = baseline.suite(&suite.name).unwrap_or(&nothing);
        Comparison { baseline, matrix, old, suite }.add_tests(rows, &mut changes);
    }
    changes
}

/// The facts that differ between two looks at one row. One that became unknown has drifted too.
pub fn drift(row: &str, before: &Facts, after: &Facts) -> Vec<Drift> {
    let shown = |facts: &Facts, name: &str| {
        facts
            .known
            .get(name)
            .map(ToString::to_string)
            .or_else(|| facts.unknown.get(name).map(|_| "unknown".into()))
    };
    // A package that is built from the commit has a new version every time.
    let is_rebuilt = |name: &str| {
        name.starts_with("package(")
            && after.text(name).is_some_and(|version| version.contains("+g"))
    };
    let names = after
        .known
        .keys()
        .chain(after.unknown.keys())
        .filter(|name| !name.starts_with("gpu.attribute(") && !is_rebuilt(name));
    let each = names.filter_map(|name| {
        let (before, after) = (shown(before, name)?, shown(after, name)?);
        (before != after).then(|| Drift {
            row: row.to_owned(),
            fact: name.clone(),
            before,
            after,
            is_known: false,
        })
    });
    let mut drift: Vec<_> = each.collect();
    drift.sort_by_key(|drift| drift.fact.starts_with("package("));
    drift
}

struct Comparison<'a> {
    baseline: &'a Matrix,
    matrix: &'a Matrix,
    old: &'a Suite,
    suite: &'a Suite,
}

impl Comparison<'_> {
    fn add_tests(&self, rows: &HashSet<&str>, changes: &mut Vec<TestChange>) {
        let row_of = |column: &Column| self.matrix.row(column);
        let old_columns: HashMap<_, _> = self.baseline.columns_by_row(self.old).collect();
        let columns = self.matrix.columns_by_row(self.suite);
        let columns: Vec<_> = columns
            .map(|(row, column)| (column, old_columns.get(row), rows.contains(row)))
            .collect();
        for (new, old) in test_id::pair(&self.suite.tests, &self.old.tests) {
            let mut kinds = BTreeMap::<_, (Vec<String>, Option<&TestResult>)>::new();
            let mut has_untried_failure = false;
            for &(column, old_column, is_compared) in &columns {
                let now = new.and_then(|test| self.matrix.result(column.cells[test]));
                let before = old
                    .zip(old_column)
                    .and_then(|(test, column)| self.baseline.result(column.cells[test]));
                has_untried_failure |= before.is_some_and(|it| it.verdict().is_failure())
                    && now.is_some_and(|it| it.verdict() == Verdict::LeftOut);
                if !is_compared {
                    continue;
                }
                // On a row that is incomplete, a test that is not there may simply not have been reached.
                let kind = kind(before, now)
                    .filter(|&kind| kind != ChangeKind::Gone || row_of(column).problems.is_empty());
                if let Some(kind) = kind {
                    kinds
                        .entry(kind)
                        .or_insert((Vec::new(), before))
                        .0
                        .push(row_of(column).id.clone());
                }
            }
            if has_untried_failure {
                kinds.remove(&ChangeKind::Fixed);
            }
            changes.extend(kinds.into_iter().map(|(kind, (rows, before))| {
                let xfail = before.filter(|before| before.verdict() == Verdict::Xfailed);
                TestChange {
                    kind,
                    suite: self.suite.name.clone(),
                    test: new
                        .map(|test| &self.suite.tests[test])
                        .or(old.map(|test| &self.old.tests[test]))
                        .cloned()
                        .unwrap_or_default(),
                    rows,
                    was: xfail.map(|xfail| FormerXfail {
                        reason: self.baseline.reason(xfail),
                        location: self.baseline.location(xfail).map(str::to_owned),
                    }),
                }
            }));
        }
    }
}

fn kind(before: Option<&TestResult>, now: Option<&TestResult>) -> Option<ChangeKind> {
    use Verdict::{Deselected, Passed, Skipped, Xfailed};
    let cause = |result: &TestResult| (result.verdict(), result.failure().map(signature));
    match (before.map(TestResult::verdict), now.map(TestResult::verdict)) {
        (was, Some(verdict)) if verdict.is_failure() => {
            let is_known = was == Some(verdict) && before.map(cause) == now.map(cause);
            Some(if is_known { ChangeKind::KnownFailure } else { ChangeKind::NewFailure })
        }
        (Some(was), Some(Passed)) if was.is_failure() => Some(ChangeKind::Fixed),
        (Some(Xfailed), Some(Skipped)) => Some(ChangeKind::XfailNowSkipped),
        (Some(was), Some(Skipped | Deselected)) if was.ran() => Some(ChangeKind::NowSkipped),
        (Some(was), None) if was.ran() => Some(ChangeKind::Gone),
        (Some(Skipped), Some(Passed | Xfailed)) => Some(ChangeKind::NowRuns),
        (Some(Xfailed), Some(Passed)) => Some(ChangeKind::XfailNowPasses),
        _ => None,
    }
}
