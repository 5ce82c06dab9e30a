//! Which rows and columns have all their results, and which were cut short or spared by a budget.
//!
//! This only reads what a matrix says. [`crate::completeness`] decides whether that is enough for its plan.

use std::collections::HashSet;

use super::{Column, Matrix, Row, Suite};
use crate::verdict::{Status, Verdict};

impl Matrix {
    /// The ids of the rows that have all their results, whether or not those are failures. None is spared any.
    pub fn complete_rows(&self) -> HashSet<&str> {
        let is_whole =
            |row: &&Row| row.problems.iter().all(|it| it.kind.status() != Status::Incomplete);
        let mut rows: HashSet<_> =
            self.reported_rows().filter(is_whole).map(|row| row.id.as_str()).collect();
        for (row, column) in self.suites.iter().flat_map(|suite| self.columns_by_row(suite)) {
            if self.has_unfinished_tests(column) || self.has_spared_tests(column) {
                rows.remove(row);
            }
        }
        rows
    }

    /// Whether one row has all its results of `suite`, whatever became of its other suites.
    pub(crate) fn is_complete(&self, suite: &Suite, column: &Column) -> bool {
        !self.row(column).problems.iter().any(|problem| problem.concerns(&suite.name))
            && !self.has_unfinished_tests(column)
            && !self.has_spared_tests(column)
    }

    pub(crate) fn has_unfinished_tests(&self, column: &Column) -> bool {
        self.results_in(column).any(|result| result.verdict() == Verdict::NotRun)
    }

    /// Whether any cell is `left_out`. There are far fewer results than cells, so this is quick.
    pub fn has_spared_cells(&self) -> bool {
        self.results.iter().any(|result| result.verdict() == Verdict::LeftOut)
    }

    pub fn has_spared_tests(&self, column: &Column) -> bool {
        self.has_spared_cells()
            && self.results_in(column).any(|result| result.verdict() == Verdict::LeftOut)
    }

    pub(crate) fn tests_spared_in(&self, column: &Column) -> usize {
        if !self.has_spared_cells() {
            return 0;
        }
        self.results_in(column).filter(|result| result.verdict() == Verdict::LeftOut).count()
    }

    /// Whether the row started no job, because its plan spared it.
    pub fn is_idle(&self, row: &Row) -> bool {
        row.source.is_none()
            && row.problems.is_empty()
            && self.allotment.as_ref().is_some_and(|allotment| allotment.is_idle(&row.id))
    }
}
