//! The cells that have failed in the earlier runs of a pull request, and have not passed since.

use std::collections::{HashMap, HashSet};

use crate::matrix::Matrix;
use crate::test_id;
use crate::verdict::Verdict;

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Place {
    pub(super) suite: String,
    /// In dotted form.
    pub(super) test: String,
    pub(super) row: String,
}

#[derive(Default)]
pub(super) struct EarlierRuns {
    /// With the time of the latest, and the test's id as it was spelled.
    failures: HashMap<Place, (u64, String)>,
}

impl EarlierRuns {
    /// Give it the oldest first. Otherwise a cell may stay that has passed since.
    pub(super) fn add(&mut self, matrix: &Matrix) {
        self.forget_those_that_pass(matrix);
        let time = matrix.origin.time;
        // A pass on a retry or in a re-run does not show that the change is innocent.
        let has_failed = |verdict: Verdict| {
            verdict.is_failure() || matches!(verdict, Verdict::Xpassed | Verdict::Flaky)
        };
        let entries = matrix.entries_with(|result| has_failed(result.verdict()));
        let now = entries.iter().map(|entry| (&entry.suite.name, entry.test, &entry.row.id));
        let replaced = matrix
            .earlier_failures
            .iter()
            .filter_map(|it| Some((&it.suite, it.test.as_deref()?, &it.row)));
        for (suite, test, row) in now.chain(replaced) {
            let place =
                Place { suite: suite.clone(), test: test_id::dotted(test), row: row.clone() };
            let (latest, _) = self.failures.entry(place).or_insert_with(|| (time, test.to_owned()));
            *latest = time.max(*latest);
        }
    }

    fn forget_those_that_pass(&mut self, matrix: &Matrix) {
        let open: HashSet<_> = self.failures.keys().map(|place| place.test.clone()).collect();
        for suite in matrix.suites.iter().filter(|_| !open.is_empty()) {
            for (number, test) in suite.tests.iter().map(|id| test_id::dotted(id)).enumerate() {
                let entries = matrix.across_rows(suite, number).filter(|_| open.contains(&test));
                for entry in entries.filter(|entry| entry.result.verdict() == Verdict::Passed) {
                    let place = Place {
                        suite: suite.name.clone(),
                        test: test.clone(),
                        row: entry.row.id.clone(),
                    };
                    if self
                        .failures
                        .get(&place)
                        .is_some_and(|&(failed, _)| failed < matrix.origin.time)
                    {
                        self.failures.remove(&place);
                    }
                }
            }
        }
    }

    /// Each with its test's id.
    pub(super) fn failing(&self) -> Vec<(&Place, &str)> {
        self.failures.iter().map(|(place, (_, id))| (place, id.as_str())).collect()
    }
}
