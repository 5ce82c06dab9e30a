//! How a matrix differs from an earlier one, row by row. None of it changes a verdict.

use std::collections::BTreeMap;

use crate::completeness::sizes_to_keep;
use crate::facts::Facts;
use crate::headline::signature;
use crate::matrix::{
    ChangeKind, Changes, Column, Drift, FormerXfail, Matrix, Suite, TestChange, TestResult,
};
use crate::test_id;
use crate::verdict::Verdict;

impl Changes {
    pub fn between(baseline: &Matrix, matrix: &Matrix) -> Self {
        let mut changes = Self { baseline: baseline.origin.clone(), ..Self::default() };
        for row in matrix.rows.iter().filter(|row| row.source.is_some()) {
            match baseline.rows.iter().find(|old| old.id == row.id && old.source.is_some()) {
                Some(old) => changes.drift.extend(drift(&row.id, &old.machine, &row.machine)),
                None => changes.rows_without_baseline.push(row.id.clone()),
            }
        }
        let nothing = Suite {
            name: String::new(),
            tests: Vec::new(),
            markers: BTreeMap::new(),
            columns: Vec::new(),
        };
        for suite in &matrix.suites {
            let old = baseline.suites.iter().find(|old| old.name == suite.name).unwrap_or(&nothing);
            Comparison { baseline, matrix, old, suite }.add_tests(&mut changes.tests);
        }
        changes.sizes = sizes_to_keep(baseline, matrix);
        changes
    }

    /// Compares the rows that have no baseline yet with an `earlier` matrix, and says whether all have one now.
    pub fn add_baseline(changes: &mut Option<Self>, earlier: &Matrix, matrix: &Matrix) -> bool {
        match changes {
            Some(changes) => changes.fill_in(earlier, matrix),
            None => *changes = Some(Self::between(earlier, matrix)),
        }
        changes.as_ref().is_some_and(|changes| changes.rows_without_baseline.is_empty())
    }

    fn fill_in(&mut self, older: &Matrix, matrix: &Matrix) {
        let Self { tests, drift, mut sizes, rows_without_baseline, .. } =
            Self::between(older, matrix);
        let open = std::mem::take(&mut self.rows_without_baseline);
        for mut change in tests.into_iter().filter(|change| change.kind != ChangeKind::Added) {
            change.rows.retain(|row| open.contains(row));
            self.tests.extend((!change.rows.is_empty()).then_some(change));
        }
        self.drift.extend(drift.into_iter().filter(|drift| open.contains(&drift.row)));
        sizes.retain(|size| {
            open.contains(&size.row) && !self.sizes.iter().any(|known| known.row == size.row)
        });
        self.sizes.extend(sizes);
        self.rows_without_baseline =
            open.into_iter().filter(|row| rows_without_baseline.contains(row)).collect();
    }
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
        (before != after).then(|| Drift { row: row.to_owned(), fact: name.clone(), before, after })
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
    fn add_tests(&self, changes: &mut Vec<TestChange>) {
        let row_of = |column: &Column| self.matrix.row(column);
        let columns: Vec<_> = self
            .suite
            .columns
            .iter()
            .map(|column| (column, self.baseline.column(self.old, &row_of(column).id)))
            .collect();
        for (new, old) in test_id::pair(&self.suite.tests, &self.old.tests) {
            let mut kinds = BTreeMap::<_, (Vec<String>, Option<&TestResult>)>::new();
            for &(column, old_column) in &columns {
                let now = new.and_then(|test| self.matrix.result(column.cells[test]));
                let before = old
                    .zip(old_column)
                    .and_then(|(test, column)| self.baseline.result(column.cells[test]));
                // On a row that is incomplete, a test that is not there may simply not have been reached.
                let kind = kind(before, now)
                    .filter(|&kind| kind != ChangeKind::Gone || row_of(column).problems.is_empty());
                let is_added = old.is_none() && now.is_some();
                for kind in kind.into_iter().chain(is_added.then_some(ChangeKind::Added)) {
                    kinds
                        .entry(kind)
                        .or_insert((Vec::new(), before))
                        .0
                        .push(row_of(column).id.clone());
                }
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
