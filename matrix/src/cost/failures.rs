//! Which failures of a run are new.
//!
//! A matrix says so only if it was merged with a baseline, so the default branch's failures are followed here too.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;

use crate::matrix::{ChangeKind, Matrix, Suite};
use crate::report::Digest;
use crate::test_id;

/// The tests of a suite that began to fail in one run on exactly the same rows.
pub(super) struct NewFailure<'a> {
    pub(super) suite: &'a str,
    pub(super) tests: Vec<&'a str>,
    pub(super) rows: Vec<&'a str>,
}

#[derive(Default)]
pub(super) struct KnownFailures {
    /// By suite and row, the dotted tests that failed when they last ran there on the default branch.
    failing: HashMap<String, HashMap<String, HashSet<String>>>,
    /// A pull request that is pushed again shows the same failure again. These have been counted.
    of_branches: HashSet<(Option<u64>, Option<String>, u64)>,
}

impl KnownFailures {
    /// Where no earlier run has the suite on a row, it is not known that a failure there is new.
    pub(super) fn new_in<'a>(&mut self, matrix: &'a Matrix) -> Vec<NewFailure<'a>> {
        let mut of_baseline = HashSet::new();
        for change in matrix.changes.iter().flat_map(|it| it.of_kind(ChangeKind::KnownFailure)) {
            of_baseline.extend(change.rows.iter().map(|row| (&change.suite, &change.test, row)));
        }
        let mut groups = IndexMap::<_, Vec<&str>>::new();
        for (suite, test) in matrix.tests_with(|result| result.verdict().is_failure()) {
            let (id, dotted) = (&suite.tests[test], test_id::dotted(&suite.tests[test]));
            let Some(by_row) = self.failing.get(&suite.name) else { continue };
            let newly = matrix.across_rows(suite, test).filter(|entry| {
                entry.result.verdict().is_failure()
                    && by_row.get(&entry.row.id).is_some_and(|failing| !failing.contains(&dotted))
                    && !of_baseline.contains(&(&suite.name, id, &entry.row.id))
            });
            let rows: Vec<_> = newly.map(|entry| entry.row.id.as_str()).collect();
            if !rows.is_empty() {
                groups.entry((suite.name.as_str(), rows)).or_default().push(id);
            }
        }
        let each =
            groups.into_iter().map(|((suite, rows), tests)| NewFailure { suite, tests, rows });
        each.filter(|failure| self.is_first_on_its_branch(matrix, failure)).collect()
    }

    fn is_first_on_its_branch(&mut self, matrix: &Matrix, failure: &NewFailure) -> bool {
        let NewFailure { suite, tests, rows } = failure;
        let hash = Digest::of(tests.iter().chain(rows).chain([suite]).copied()).hash;
        let origin = &matrix.origin;
        origin.is_of_default_branch()
            || self.of_branches.insert((origin.pull_request, origin.branch.clone(), hash))
    }

    /// Takes the next run of the default branch.
    pub(super) fn learn(&mut self, matrix: &Matrix) {
        for suite in &matrix.suites {
            self.learn_suite(matrix, suite);
        }
    }

    fn learn_suite(&mut self, matrix: &Matrix, suite: &Suite) {
        let dotted: Vec<_> = suite.tests.iter().map(|id| test_id::dotted(id)).collect();
        let by_row = self.failing.entry(suite.name.clone()).or_default();
        for (row, column) in matrix.columns_by_row(suite) {
            let failing = by_row.entry(row.to_owned()).or_default();
            for (test, &cell) in dotted.iter().zip(&column.cells) {
                let Some(result) = matrix.result(cell) else { continue };
                if result.verdict().is_failure() {
                    failing.insert(test.clone());
                } else if result.verdict().ran() {
                    failing.remove(test);
                }
            }
        }
    }
}
