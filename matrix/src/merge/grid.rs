//! Lays the judged rows side by side, as test × row for each suite.

use std::collections::{BTreeMap, BTreeSet};

use fixedbitset::FixedBitSet;
use foldhash::HashSet;
use rayon::prelude::*;

use super::judging::{Judge, Results};
use super::roster::RowFiles;
use super::spellings::{TestId, Tests};
use crate::matrix::{Cell, Column, ResultId, Row, RowIndex, Suite, TestResult};

/// Takes the attempts out of the `roster`, row by row, so that they and the cells are never all in memory together.
pub(super) fn lay_out(
    roster: &mut [RowFiles],
    rows: &[Row],
    judge: &Judge,
) -> (Vec<Suite>, Vec<TestResult>) {
    let judged = roster.par_iter_mut().enumerate().map(|(index, row)| {
        let suites: BTreeSet<_> = row.files.iter().map(|file| file.header.suite.clone()).collect();
        let (mut columns, mut results) = (Vec::new(), Results::default());
        for suite in suites {
            let place = (RowIndex(index), &*row, &rows[index].machine);
            let column = judge.column(place, &suite, &mut results);
            columns.push((suite, Packed::new(column)));
        }
        for file in &mut row.files {
            file.drop_attempts();
        }
        (columns, results)
    });
    let judged: Vec<_> = judged.collect();

    let mut results = Results::default();
    let mut suites = BTreeMap::<String, Vec<Packed>>::new();
    for (columns, own_results) in judged {
        // Joining repeats leaves results behind that no cell has.
        let mut own_results: Vec<_> = own_results.into_vec().into_iter().map(Some).collect();
        let mut shared_ids = vec![None; own_results.len()];
        for (suite, mut packed) in columns {
            for cell in &mut packed.column.cells {
                let Some(own) = cell.result.map(ResultId::index) else { continue };
                if let Some(result) = own_results[own].take() {
                    shared_ids[own] = Some(results.intern(result));
                }
                cell.result = shared_ids[own];
            }
            suites.entry(suite).or_default().push(packed);
        }
    }
    let suites = suites.into_iter().map(|(name, columns)| {
        let groups = Groups::of(&name, roster, judge.tests);
        suite(name, columns, judge.tests, &groups)
    });
    (suites.collect(), results.into_vec())
}

/// The sets of tests that a suite's sessions tell of, on all rows together.
#[derive(Default)]
struct Groups {
    markers: BTreeMap<String, BTreeSet<TestId>>,
    files: BTreeMap<String, BTreeSet<TestId>>,
    ties: HashSet<Vec<TestId>>,
}

impl Groups {
    fn of(suite: &str, roster: &[RowFiles], tests: &Tests) -> Self {
        let files = roster.iter().flat_map(|row| &row.files).filter(|it| it.header.suite == suite);
        let mut groups = Self::default();
        for session in files.flat_map(|file| &file.sessions) {
            let test = |&number: &u32| Some(tests.of(*session.names.get(number as usize)?));
            for (all, own) in
                [(&mut groups.markers, &session.markers), (&mut groups.files, &session.files)]
            {
                for (name, members) in own {
                    all.entry(name.clone()).or_default().extend(members.iter().filter_map(test));
                }
            }
            groups
                .ties
                .extend(session.ties.iter().map(|tie| tie.iter().filter_map(test).collect()));
        }
        groups
    }
}

/// A column with cells only for the `tests` that its row has, out of those of all suites.
struct Packed {
    column: Column,
    tests: FixedBitSet,
}

impl Packed {
    fn new(mut column: Column) -> Self {
        let mut tests = FixedBitSet::with_capacity(column.cells.len());
        tests.extend((0..column.cells.len()).filter(|&test| column.cells[test].result.is_some()));
        column.cells.retain(|cell| cell.result.is_some());
        column.cells.shrink_to_fit();
        Self { column, tests }
    }

    /// The column with a cell for each of the suite's `own` tests.
    fn unpack(self, own: &[TestId]) -> Column {
        let Self { mut column, tests } = self;
        if column.cells.len() < own.len() {
            let mut cells = column.cells.into_iter();
            let cell = |test: &TestId| {
                if tests[test.index()] { cells.next() } else { Some(Cell::default()) }
            };
            column.cells = own.iter().filter_map(cell).collect();
        }
        column.challenges.retain_mut(|challenge| {
            let place = own.binary_search(&TestId::at(challenge.test));
            place.map(|place| challenge.test = place).is_ok()
        });
        column
    }
}

/// A suite of the tests that any of its columns has.
fn suite(name: String, columns: Vec<Packed>, tests: &Tests, groups: &Groups) -> Suite {
    let mut own = FixedBitSet::new();
    for packed in &columns {
        own.union_with(&packed.tests);
    }
    let own: Vec<_> = own.ones().map(TestId::at).collect();
    let place = |test: &TestId| own.binary_search(test).ok();
    let by_place = |sets: &BTreeMap<String, BTreeSet<TestId>>| {
        let each =
            sets.iter().map(|(name, set)| (name.clone(), set.iter().filter_map(place).collect()));
        each.collect()
    };
    let ties: Vec<_> =
        groups.ties.iter().map(|tie| tie.iter().filter_map(place).collect()).collect();
    Suite {
        name,
        tests: own.iter().map(|&test| tests.id(test).to_owned()).collect(),
        markers: by_place(&groups.markers),
        ties: crate::ties::disjoint(own.len(), &ties),
        files: by_place(&groups.files),
        columns: columns.into_iter().map(|packed| packed.unpack(&own)).collect(),
    }
}
