//! Finds each row's baseline: the latest earlier matrix in which that row was complete.
//!
//! The caller offers earlier matrices, newest first, and each costs it a download. Three things keep that short:
//!
//! - A matrix remembers which earlier ones did not have a row complete. So a row that has been broken for a
//!   month leads straight back to its last good run.
//! - A row that has no report has nothing to compare. It only needs what the last search knew, to pass it on.
//! - A row or suite that several matrices have never heard of is new.
//!
//! Sizes do not wait for a complete run: an incomplete one passes on those that it was held to.

use std::collections::{HashMap, HashSet};

use indexmap::{IndexMap, IndexSet};

use crate::completeness::{KeptSize, sizes_to_keep};
use crate::matrix::{Baseline, ChangeKind, Changes, Drift, Matrix, Row, TestChange};
use crate::problem::ProblemKind;
use crate::test_id;

/// How many matrices that were passed over are remembered for each row.
const MOST_REMEMBERED: usize = 1000;

pub struct BaselineSearch<'a> {
    matrix: &'a Matrix,
    /// After this many matrices without it, a row or suite counts as new.
    misses_until_new: usize,
    rows: IndexMap<&'a str, RowSearch<'a>>,
    changes: Changes,
    sizes: IndexMap<(String, String), KeptSize>,
    /// For each of the matrix's suites and tests, whether an earlier matrix has it.
    old_tests: Vec<Vec<bool>>,
    /// Drift that a run after the baseline has already shown.
    known_drift: Vec<Drift>,
    /// Why a matrix could not be read.
    trouble: Option<String>,
}

#[derive(Default)]
struct RowSearch<'a> {
    has_report: bool,
    has_baseline: bool,
    /// Whether an earlier matrix has told what its own search found for the row.
    has_inherited: bool,
    suites_without_size: HashSet<&'a str>,
    /// How many matrices would have had the row, or one of those suites, if it were not new.
    misses: usize,
    /// The keys of the matrices in which it is known not to be complete.
    passed_over: IndexSet<String>,
}

impl RowSearch<'_> {
    fn is_open(&self, misses_until_new: usize) -> bool {
        let needs_baseline = !self.has_baseline && (self.has_report || !self.has_inherited);
        (needs_baseline || !self.suites_without_size.is_empty()) && self.misses < misses_until_new
    }
}

impl<'a> BaselineSearch<'a> {
    pub fn new(matrix: &'a Matrix, misses_until_new: usize) -> Self {
        let mut rows = IndexMap::new();
        for row in &matrix.rows {
            let search = RowSearch { has_report: row.source.is_some(), ..RowSearch::default() };
            rows.insert(row.id.as_str(), search);
        }
        for suite in &matrix.suites {
            for (row, _) in matrix.columns_by_row(suite) {
                rows[row].suites_without_size.insert(suite.name.as_str());
            }
        }
        Self {
            matrix,
            misses_until_new,
            rows,
            changes: Changes::default(),
            sizes: IndexMap::new(),
            old_tests: matrix.suites.iter().map(|suite| vec![false; suite.tests.len()]).collect(),
            known_drift: Vec::new(),
            trouble: None,
        }
    }

    pub fn is_done(&self) -> bool {
        !self.rows.values().any(|row| row.is_open(self.misses_until_new))
    }

    /// Whether the matrix that its history calls `key` may be of use.
    pub fn wants(&self, key: &str) -> bool {
        self.rows
            .values()
            .any(|row| row.is_open(self.misses_until_new) && !row.passed_over.contains(key))
    }

    pub fn has_sizes(&self) -> bool {
        !self.sizes.is_empty()
    }

    /// Takes the next older matrix, and says whether it is the baseline of any row.
    pub fn add(&mut self, key: &str, earlier: &Matrix) -> bool {
        // Nothing says that such a matrix had not shrunk.
        let is_unchecked =
            earlier.problems.iter().any(|it| it.kind == ProblemKind::UnreadableBaseline);
        let complete = if is_unchecked { HashSet::new() } else { earlier.complete_rows() };
        let theirs: HashSet<_> = earlier.rows.iter().map(|row| row.id.as_str()).collect();
        self.add_sizes(earlier);
        for (&id, row) in &mut self.rows {
            if complete.contains(id) {
                row.misses += usize::from(!row.suites_without_size.is_empty());
                continue;
            }
            row.passed_over.insert(key.to_owned());
            if !theirs.contains(id) {
                row.misses += usize::from(would_have_had(earlier, self.matrix, id));
            } else if let Some(changes) = &earlier.changes {
                row.has_inherited = true;
                row.passed_over.extend(changes.passed_over.get(id).into_iter().flatten().cloned());
            }
        }
        let is_baseline = self.compare(earlier, &complete);
        if let Some(changes) = &earlier.changes {
            let is_waiting = |row: &str| self.rows.get(row).is_some_and(|row| !row.has_baseline);
            self.known_drift.extend(changes.drift.iter().filter(|it| is_waiting(&it.row)).cloned());
        }
        is_baseline
    }

    /// Takes a matrix that the user has named. It is the baseline of every row that reported in it, and was spared nothing.
    pub(super) fn add_given(&mut self, given: &Matrix) {
        self.add_sizes(given);
        let mut usable: HashSet<_> = given.reported_rows().map(|row| row.id.as_str()).collect();
        for (row, column) in given.suites.iter().flat_map(|suite| given.columns_by_row(suite)) {
            if given.has_spared_tests(column) {
                usable.remove(row);
            }
        }
        self.compare(given, &usable);
        self.changes.baseline = given.origin.clone();
    }

    /// Takes nothing from `earlier` but the sizes that it holds later runs to.
    pub fn add_sizes(&mut self, earlier: &Matrix) {
        for kept in sizes_to_keep(earlier, self.matrix) {
            let Some(row) = self.rows.get_mut(kept.size.row.as_str()) else { continue };
            let was_lacking = row.suites_without_size.remove(kept.size.suite.as_str());
            // A suite that a row gave up before its baseline is not missed.
            if row.has_baseline && !was_lacking {
                continue;
            }
            let place = (kept.size.row.clone(), kept.size.suite.clone());
            if self.sizes.get(&place).is_none_or(|newer| newer.gives_way_to(&kept)) {
                self.sizes.insert(place, kept);
            }
        }
    }

    /// Notes a matrix that is no row's baseline, such as that of a cancelled run.
    pub fn rule_out(&mut self, key: &str) {
        for row in self.rows.values_mut() {
            row.passed_over.insert(key.to_owned());
        }
    }

    /// Notes that a matrix could not be read, which may have been the baseline.
    pub fn note_trouble(&mut self, cause: String) {
        self.trouble.get_or_insert(cause);
    }

    /// Makes `earlier` the baseline of those `usable` rows that have none yet, and says whether there are any.
    fn compare(&mut self, earlier: &Matrix, usable: &HashSet<&str>) -> bool {
        let mut rows = Vec::new();
        let mut is_baseline = false;
        for (&id, row) in &mut self.rows {
            if !row.has_baseline && usable.contains(id) {
                (row.has_baseline, is_baseline) = (true, true);
                rows.extend(row.has_report.then_some(id));
            }
        }
        // A test that a later, incomplete run of the base branch has is not added either.
        if !rows.is_empty() || self.changes.baselines.is_empty() {
            self.note_tests_of(earlier);
        }
        if rows.is_empty() {
            return is_baseline;
        }
        let old_rows: HashMap<_, &Row> = earlier.rows.iter().map(|row| (&row.id, row)).collect();
        let chosen: HashSet<_> = rows.iter().copied().collect();
        for row in self.matrix.rows.iter().filter(|row| chosen.contains(row.id.as_str())) {
            let drift = super::drift(&row.id, &old_rows[&row.id].machine, &row.machine);
            self.changes.drift.extend(drift);
        }
        self.changes.tests.extend(super::test_changes(earlier, self.matrix, &chosen));
        if self.changes.baselines.is_empty() {
            self.changes.baseline = earlier.origin.clone();
        }
        let rows = rows.into_iter().map(str::to_owned).collect();
        self.changes.baselines.push(Baseline { origin: earlier.origin.clone(), rows });
        true
    }

    fn note_tests_of(&mut self, earlier: &Matrix) {
        for (suite, is_old) in self.matrix.suites.iter().zip(&mut self.old_tests) {
            let Some(old) = earlier.suite(&suite.name) else { continue };
            for pair in test_id::pair(&suite.tests, &old.tests) {
                if let (Some(test), Some(_)) = pair {
                    is_old[test] = true;
                }
            }
        }
    }

    /// Those that no earlier matrix has. Of a test that is only on rows with no baseline, that is not known.
    fn added_tests(&self) -> Vec<TestChange> {
        let mut added = Vec::new();
        for (suite, is_old) in self.matrix.suites.iter().zip(&self.old_tests) {
            for test in (0..suite.tests.len()).filter(|&test| !is_old[test]) {
                let entries = self.matrix.across_rows(suite, test);
                let rows: Vec<_> = entries.map(|entry| entry.row.id.clone()).collect();
                if rows.iter().any(|row| self.rows[row.as_str()].has_baseline) {
                    added.push(TestChange {
                        kind: ChangeKind::Added,
                        suite: suite.name.clone(),
                        test: suite.tests[test].clone(),
                        rows,
                        was: None,
                    });
                }
            }
        }
        added
    }

    /// `None` if there is no baseline yet. It is an error if a size is lacking that an unreadable matrix may have.
    pub fn finish(mut self) -> Result<Option<Changes>, String> {
        let lacks_size = |row: &Row| {
            let search = &self.rows[row.id.as_str()];
            row.votes() && !search.suites_without_size.is_empty() && search.misses == 0
        };
        let is_in_doubt = self.sizes.is_empty() || self.matrix.rows.iter().any(lacks_size);
        match self.trouble.take() {
            Some(cause) if is_in_doubt => Err(cause),
            _ if self.sizes.is_empty() && self.changes.baselines.is_empty() => Ok(None),
            _ => Ok(Some(self.into_changes())),
        }
    }

    pub(super) fn into_changes(self) -> Changes {
        let added = self.added_tests();
        let mut changes = self.changes;
        let mut alone = HashSet::new();
        for (id, row) in self.rows {
            if row.has_report && !row.has_baseline {
                changes.rows_without_baseline.push(id.to_owned());
                alone.insert(id);
            }
            if !row.passed_over.is_empty() {
                let keys = row.passed_over.into_iter().take(MOST_REMEMBERED).collect();
                changes.passed_over.insert(id.to_owned(), keys);
            }
        }
        if !alone.is_empty() {
            changes.tests.extend(super::test_changes(&Matrix::default(), self.matrix, &alone));
        }
        changes.tests.extend(added);
        changes.tests = joined(changes.tests);
        for drift in &mut changes.drift {
            drift.is_known = self.known_drift.iter().any(|known| {
                (&known.row, &known.fact, &known.after) == (&drift.row, &drift.fact, &drift.after)
            });
        }
        changes.sizes = self.sizes.into_values().map(|kept| kept.size).collect();
        changes
    }
}

/// Whether `earlier`, which lacks `row`, would have had it if it had existed then.
/// That of another tier, of a subset or of no rows says nothing about it.
fn would_have_had(earlier: &Matrix, matrix: &Matrix, row: &str) -> bool {
    let was_unknown = !earlier.left_out.is_empty() && !earlier.left_out.iter().any(|it| it == row);
    earlier.planned
        && earlier.tier == matrix.tier
        && !earlier.rows.is_empty()
        && (!earlier.is_partial || was_unknown)
}

/// One entry for each test and kind of change, though its rows have different baselines.
fn joined(mut changes: Vec<TestChange>) -> Vec<TestChange> {
    changes.sort_by(|a, b| (&a.suite, &a.test, a.kind).cmp(&(&b.suite, &b.test, b.kind)));
    changes.dedup_by(|next, first| {
        let is_same =
            (&next.suite, &next.test, next.kind) == (&first.suite, &first.test, first.kind);
        if is_same {
            first.rows.append(&mut next.rows);
        }
        is_same
    });
    changes
}
