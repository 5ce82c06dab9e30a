//! How a matrix differs from an earlier one, row by row. None of it changes a verdict or the status.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::facts::Facts;
use crate::headline::signature;
use crate::matrix::{
    ChangeKind, Changes, Column, Drift, FormerXfail, Invocation, LostSession, Matrix, Suite,
    TestChange, TestResult,
};
use crate::test_id::dotted;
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
        changes.lost_sessions = lost_sessions(baseline, matrix);
        changes
    }

    /// Compares the rows that have no baseline yet with those of an `older` matrix.
    pub fn fill_in(&mut self, older: &Matrix, matrix: &Matrix) {
        let Self { tests, drift, lost_sessions, rows_without_baseline, .. } =
            Self::between(older, matrix);
        let open = std::mem::take(&mut self.rows_without_baseline);
        for mut change in tests.into_iter().filter(|change| change.kind != ChangeKind::Added) {
            change.rows.retain(|row| open.contains(row));
            self.tests.extend((!change.rows.is_empty()).then_some(change));
        }
        self.drift.extend(drift.into_iter().filter(|drift| open.contains(&drift.row)));
        self.lost_sessions
            .extend(lost_sessions.into_iter().filter(|lost| open.contains(&lost.row)));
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

fn lost_sessions(baseline: &Matrix, matrix: &Matrix) -> Vec<LostSession> {
    let mut lost = Vec::new();
    for (old_suite, old) in baseline
        .suites
        .iter()
        .flat_map(|suite| suite.columns.iter().map(move |column| (suite, column)))
    {
        let row = &baseline.rows[old.row].id;
        if !matrix.rows.iter().any(|known| known.id == *row && known.source.is_some()) {
            continue;
        }
        let suite = matrix.suites.iter().find(|suite| suite.name == old_suite.name);
        let mut unmatched: Vec<_> = suite
            .and_then(|suite| matrix.column(suite, row))
            .iter()
            .flat_map(|column| &column.sessions)
            .collect();
        let mut missing: Vec<_> = old.sessions.iter().collect();
        // Arguments change with seeds and temporary paths, so what is left over is paired by folder.
        for is_twin in [
            |a: &Invocation, b: &Invocation| a == b,
            |a: &Invocation, b: &Invocation| a.folder == b.folder || a.harness != b.harness,
        ] {
            missing.retain(|session| {
                unmatched
                    .iter()
                    .position(|new| is_twin(new, session))
                    .map(|twin| unmatched.remove(twin))
                    .is_none()
            });
        }
        lost.extend(missing.into_iter().map(|session| LostSession {
            row: row.clone(),
            suite: old_suite.name.clone(),
            session: session.clone(),
        }));
    }
    lost
}

struct Comparison<'a> {
    baseline: &'a Matrix,
    matrix: &'a Matrix,
    old: &'a Suite,
    suite: &'a Suite,
}

impl Comparison<'_> {
    fn add_tests(&self, changes: &mut Vec<TestChange>) {
        let row_of = |column: &Column| &self.matrix.rows[column.row];
        let columns: Vec<_> = self
            .suite
            .columns
            .iter()
            .map(|column| (column, self.baseline.column(self.old, &row_of(column).id)))
            .collect();
        for (new, old) in pair_tests(&self.suite.tests, &self.old.tests) {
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

/// The numbers of each test in `new` and in `old`, which are sorted. Either may spell it as JUnit does.
pub(crate) fn pair_tests(new: &[String], old: &[String]) -> Vec<(Option<usize>, Option<usize>)> {
    let (mut pairs, mut next) = (Vec::with_capacity(new.len()), 0);
    let mut unpaired = HashMap::default();
    for (number, id) in new.iter().enumerate() {
        while old.get(next).is_some_and(|old| old < id) {
            unpaired.insert(dotted(&old[next]), next);
            next += 1;
        }
        let twin = Some(next).filter(|&next| old.get(next) == Some(id));
        next += usize::from(twin.is_some());
        pairs.push((Some(number), twin));
    }
    unpaired.extend((next..old.len()).map(|number| (dotted(&old[number]), number)));
    for (number, (_, twin)) in pairs.iter_mut().enumerate().filter(|(_, (_, twin))| twin.is_none())
    {
        *twin = unpaired.remove(&dotted(&new[number]));
    }
    let mut gone: Vec<_> = unpaired.into_values().collect();
    gone.sort_unstable();
    pairs.extend(gone.into_iter().map(|number| (None, Some(number))));
    pairs
}
