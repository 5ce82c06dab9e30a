//! Where faults have been found: a digest of all earlier runs, which each matrix of the default branch carries.
//!
//! So the latest matrix alone tells a budget where to look, even after the earlier ones have expired.

use std::collections::{BTreeMap, HashSet};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{ChangeKind, Matrix, Suite};
use crate::report::Digest;
use crate::test_id;
use crate::verdict::Verdict;

const MOST_FAULTS: usize = 1000;
const MOST_OF_ONE_RUN: usize = 100;
/// A fault in more families says nothing about any of them.
const MOST_FAMILIES: usize = 50;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FaultLog {
    /// When each row first reported, as in [`crate::report::Origin::time`].
    pub rows: BTreeMap<String, u64>,
    /// Newest first.
    pub faults: Vec<Fault>,
}

/// The tests that began to fail in one run on exactly the same rows, or a family's xfails on only some rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    /// The same in every run that shows this fault.
    pub id: u64,
    /// Of the first of those runs.
    pub time: u64,
    /// Empty if it was on every row, and so says nothing about any.
    pub rows: Vec<String>,
    /// How many rows reported the suite.
    pub of_rows: usize,
    pub suite: String,
    /// See [`test_id::family`].
    pub families: Vec<String>,
    pub tests: usize,
}

impl FaultLog {
    /// The time of the oldest run that it knows.
    pub fn since(&self) -> Option<u64> {
        self.rows.values().copied().min()
    }

    /// Adds all that a matrix knows, in any order and any number of times.
    pub fn add(&mut self, matrix: &Matrix) {
        match &matrix.fault_log {
            Some(log) => self.join(log.clone()),
            None => self.add_run(matrix),
        }
    }

    /// Adds the faults of this one run.
    pub fn add_run(&mut self, matrix: &Matrix) {
        let mut faults: Vec<_> =
            matrix.suites.iter().flat_map(|suite| faults_in(matrix, suite)).collect();
        let known: HashSet<_> = self.faults.iter().map(|fault| fault.id).collect();
        // The old ones only get an earlier time, and must not crowd the new ones out.
        faults.sort_by_key(|fault| (known.contains(&fault.id), fault.id));
        faults.truncate(MOST_OF_ONE_RUN);
        let rows = matrix.reported_rows().map(|row| (row.id.clone(), matrix.origin.time)).collect();
        self.join(Self { rows, faults });
    }

    fn join(&mut self, other: Self) {
        for (row, time) in other.rows {
            self.rows.entry(row).and_modify(|first| *first = time.min(*first)).or_insert(time);
        }
        self.faults.extend(other.faults);
        self.faults.sort_by_key(|fault| (fault.id, fault.time));
        self.faults.dedup_by_key(|fault| fault.id);
        self.faults.sort_by_key(|fault| std::cmp::Reverse(fault.time));
        self.faults.truncate(MOST_FAULTS);
    }
}

fn faults_in(matrix: &Matrix, suite: &Suite) -> Vec<Fault> {
    let known = matrix.changes.iter().flat_map(|changes| changes.of_kind(ChangeKind::KnownFailure));
    let known = known.filter(|change| change.suite == suite.name);
    let known: HashSet<_> = known
        .flat_map(|change| change.rows.iter().map(|row| (change.test.as_str(), row)))
        .collect();

    // By rows, and for xfails by family too: they stay, so each family's must count once however the others change.
    let mut groups = IndexMap::<_, Vec<&str>>::new();
    let is_faulty = |verdict: Verdict| verdict.is_failure() || verdict == Verdict::Xfailed;
    let faulty = matrix.tests_with(|result| is_faulty(result.verdict()));
    for (_, test) in faulty.into_iter().filter(|(own, _)| own.name == suite.name) {
        let id = suite.tests[test].as_str();
        let (mut failed, mut xfailed, mut has_passed) = (Vec::new(), Vec::new(), false);
        for entry in matrix.across_rows(suite, test) {
            match entry.result.verdict() {
                Verdict::Xfailed => xfailed.push(&entry.row.id),
                verdict if verdict.is_failure() && !known.contains(&(id, &entry.row.id)) => {
                    failed.push(&entry.row.id);
                }
                verdict => has_passed |= verdict.is_pass(),
            }
        }
        if !failed.is_empty() {
            groups.entry((failed, None)).or_default().push(id);
        }
        if !xfailed.is_empty() && has_passed {
            groups.entry((xfailed, Some(test_id::family(id)))).or_default().push(id);
        }
    }

    let each = groups.into_iter().map(|((rows, family_of_xfails), tests)| {
        let names =
            family_of_xfails.as_deref().map_or_else(|| tests.clone(), |family| vec![family]);
        let parts =
            names.into_iter().chain(rows.iter().map(|row| row.as_str())).chain([&*suite.name]);
        let families: indexmap::IndexSet<_> =
            tests.iter().map(|test| test_id::family(test)).collect();
        let is_everywhere = rows.len() == suite.columns.len();
        Fault {
            id: Digest::of(parts).hash,
            time: matrix.origin.time,
            rows: if is_everywhere { Vec::new() } else { rows.into_iter().cloned().collect() },
            of_rows: suite.columns.len(),
            suite: suite.name.clone(),
            families: if families.len() > MOST_FAMILIES {
                Vec::new()
            } else {
                families.into_iter().collect()
            },
            tests: tests.len(),
        }
    });
    each.collect()
}
