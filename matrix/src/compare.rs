//! How a matrix differs from an earlier one, row by row. None of it changes a verdict.

use std::collections::{BTreeMap, HashMap, HashSet};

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
        let old_rows: HashMap<_, _> = baseline.reported_rows().map(|row| (&row.id, row)).collect();
        for row in matrix.reported_rows() {
            match old_rows.get(&row.id) {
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
            let old = baseline.suite(&suite.name).unwrap_or(&nothing);
            Comparison { baseline, matrix, old, suite }.add_tests(&mut changes.tests);
        }
        changes.sizes = sizes_to_keep(baseline, matrix);
        changes
    }

    /// Compares whatever has no baseline yet with an `older` matrix.
    fn fill_in(&mut self, older: &Matrix, matrix: &Matrix) {
        let Self { tests, drift, mut sizes, rows_without_baseline, .. } =
            Self::between(older, matrix);
        let open: HashSet<_> = self.rows_without_baseline.iter().cloned().collect();
        for mut change in tests.into_iter().filter(|change| change.kind != ChangeKind::Added) {
            change.rows.retain(|row| open.contains(row));
            self.tests.extend((!change.rows.is_empty()).then_some(change));
        }
        self.drift.extend(drift.into_iter().filter(|drift| open.contains(&drift.row)));
        let (lacking, sized_rows) = (
            self.without_size(matrix),
            self.sizes.iter().map(|it| &it.row).collect::<HashSet<_>>(),
        );
        // A suite that a row gave up long ago is not missed.
        sizes.retain(|it| {
            !sized_rows.contains(&it.row) || lacking.contains(&(&*it.row, &*it.suite))
        });
        self.sizes.extend(sizes);
        self.rows_without_baseline =
            rows_without_baseline.into_iter().filter(|row| open.contains(row)).collect();
    }

    /// Each (row, suite) of `matrix` that is not held to any size.
    fn without_size<'a>(&self, matrix: &'a Matrix) -> HashSet<(&'a str, &'a str)> {
        let sized: HashSet<_> = self.sizes.iter().map(|size| (&*size.row, &*size.suite)).collect();
        let all = matrix
            .suites
            .iter()
            .flat_map(|suite| matrix.columns_by_row(suite).map(|(row, _)| (row, &*suite.name)));
        all.filter(|column| !sized.contains(column)).collect()
    }
}

/// Goes back through earlier matrices, until each (row, suite) has been compared with its latest result.
pub struct BaselineSearch<'a> {
    matrix: &'a Matrix,
    changes: Option<Changes>,
    /// Why one could not be read.
    trouble: Option<String>,
}

impl<'a> BaselineSearch<'a> {
    pub fn new(matrix: &'a Matrix) -> Self {
        Self { matrix, changes: None, trouble: None }
    }

    pub fn add(&mut self, earlier: &Matrix) {
        if let Some(changes) = &mut self.changes {
            return changes.fill_in(earlier, self.matrix);
        }
        let own: HashSet<_> = self.matrix.rows.iter().map(|row| &row.id).collect();
        if earlier.reported_rows().any(|row| own.contains(&row.id)) {
            self.changes = Some(Changes::between(earlier, self.matrix));
        }
    }

    pub fn pass_over(&mut self, cause: String) {
        self.trouble.get_or_insert(cause);
    }

    pub fn is_done(&self) -> bool {
        self.changes.as_ref().is_some_and(|changes| {
            changes.rows_without_baseline.is_empty() && changes.without_size(self.matrix).is_empty()
        })
    }

    /// `None` if there is no baseline yet. It is an error if only one that cannot be read may have had any size.
    pub fn finish(self) -> Result<Option<Changes>, String> {
        match self.trouble {
            Some(cause) if self.changes.as_ref().is_none_or(|it| it.sizes.is_empty()) => Err(cause),
            _ => Ok(self.changes),
        }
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
        let old_columns: HashMap<_, _> = self.baseline.columns_by_row(self.old).collect();
        let columns = self.matrix.columns_by_row(self.suite);
        let columns: Vec<_> = columns.map(|(row, column)| (column, old_columns.get(row))).collect();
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
