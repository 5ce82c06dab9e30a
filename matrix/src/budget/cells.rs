//! The table that a budget fills in: for each suite, its tests × the plan's rows, and the units that they form.

use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexMap;

use super::experience::{Experience, PastColumn, PastSuite};
use crate::config::Config;
use crate::facts::catalog;
use crate::plan::{AllottedSuite, Choice, Choices, Plan, PlannedRow};
use crate::test_id;
use crate::verdict::Verdict;

/// How good a place a cell is for its test's one sure run.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Grade {
    #[default]
    Absent,
    Skipped,
    HasNoVote,
    Runs,
    Passes,
}

#[derive(Clone, Copy)]
pub(super) struct Cell {
    pub(super) grade: Grade,
    pub(super) choice: Choice,
    ms: u32,
}

pub(super) struct RowState<'a> {
    pub(super) planned: &'a PlannedRow,
    pub(super) startup_ms: u64,
    /// Whether it must start a job even with no cell to run.
    pub(super) is_needed: bool,
    pub(super) starts: bool,
}

pub(super) struct SuiteCells<'a> {
    pub(super) past: &'a PastSuite,
    pub(super) is_whole: bool,
    /// For each row, where its results come from.
    pub(super) columns: Vec<Option<&'a PastColumn>>,
    /// Test by test, with one for each row.
    cells: Vec<Cell>,
}

/// Tests that run on a row together or not at all.
pub(super) struct Unit {
    pub(super) suite: usize,
    pub(super) tests: Vec<usize>,
}

pub(super) struct Family {
    pub(super) suite: usize,
    pub(super) name: String,
    /// A part of [`Cells::units`].
    pub(super) units: Range<usize>,
}

pub(super) struct Cells<'a> {
    pub(super) rows: Vec<RowState<'a>>,
    pub(super) suites: Vec<SuiteCells<'a>>,
    /// Family by family, and in each by id, so that neighbours follow each other.
    pub(super) units: Vec<Unit>,
    pub(super) families: Vec<Family>,
}

impl<'a> Cells<'a> {
    /// Every cell that ran is spared to begin with. `None` if the history has none.
    pub(super) fn new(experience: &'a Experience, plan: &'a Plan, config: &Config) -> Option<Self> {
        let mut cells =
            Self { rows: Vec::new(), suites: Vec::new(), units: Vec::new(), families: Vec::new() };
        for past in experience.suites.values() {
            let suite = SuiteCells::new(past, experience, plan, config);
            if suite.columns.iter().any(Option::is_some) {
                cells.add_units(&suite);
                cells.suites.push(suite);
            }
        }
        for (number, planned) in plan.rows.iter().enumerate() {
            let past = &experience.rows[&planned.id];
            let columns: Vec<_> =
                cells.suites.iter().filter_map(|suite| suite.columns[number]).collect();
            let is_known = |name: &String| {
                past.skips(name, config) || columns.iter().any(|it| it.of.suite.name == *name)
            };
            let configured = planned.startup.map_or(0, |startup| startup.as_millis() as u64);
            let own_ms: u64 = columns.iter().map(|column| u64::from(column.startup_ms)).sum();
            cells.rows.push(RowState {
                planned,
                startup_ms: past.setup_ms.map_or(configured, u64::from) + own_ms,
                is_needed: columns.is_empty()
                    || !planned
                        .suites
                        .iter()
                        .all(|it| is_known(it) && !is_up_to_the_job(it, config)),
                starts: false,
            });
        }
        (cells.test_ms() > 0).then_some(cells)
    }

    fn add_units(&mut self, suite: &SuiteCells) {
        let (tests, number) = (&suite.past.suite.tests, self.suites.len());
        let whole = [(0..tests.len()).collect()];
        let ties = if suite.is_whole { &whole[..] } else { &suite.past.suite.ties };
        let mut tie_of = vec![None; tests.len()];
        for (index, tie) in ties.iter().enumerate() {
            for &test in tie.iter().filter(|&&test| test < tests.len()) {
                tie_of[test] = Some(index);
            }
        }
        // A unit is known by its tie, or else by its test.
        let mut units = IndexMap::<_, Vec<usize>>::new();
        for (test, tie) in tie_of.into_iter().enumerate() {
            units.entry(tie.ok_or(test)).or_default().push(test);
        }
        let mut families = IndexMap::<_, Vec<Unit>>::new();
        for members in units.into_values() {
            let family = families.entry(test_id::family(&tests[members[0]])).or_default();
            family.push(Unit { suite: number, tests: members });
        }
        for (name, units) in families {
            let start = self.units.len();
            self.units.extend(units);
            self.families.push(Family { suite: number, name, units: start..self.units.len() });
        }
    }

    fn of_unit(&self, unit: usize, row: usize) -> impl Iterator<Item = Cell> {
        let Unit { suite, tests } = &self.units[unit];
        tests.iter().map(move |&test| self.suites[*suite].of_test(test)[row])
    }

    /// The strongest reason among its tests.
    pub(super) fn choice(&self, unit: usize, row: usize) -> Choice {
        let choices = self.of_unit(unit, row).map(|cell| cell.choice);
        choices.filter(|&choice| choice != Choice::WasSkipped).max().unwrap_or(Choice::Unknown)
    }

    /// Gives `choice` to those of its tests that ran on the row, and have no reason of their own to run.
    pub(super) fn choose(&mut self, unit: usize, row: usize, choice: Choice) {
        let Unit { suite, tests } = &self.units[unit];
        for &test in tests {
            let cell = &mut self.suites[*suite].of_test_mut(test)[row];
            if cell.choice.is_open() {
                cell.choice = choice;
            }
        }
    }

    /// What choosing it adds to the cost of a row that starts.
    pub(super) fn ms(&self, unit: usize, row: usize) -> u64 {
        let ran = self.of_unit(unit, row).filter(|cell| cell.choice != Choice::WasSkipped);
        ran.map(|cell| u64::from(cell.ms)).sum()
    }

    /// For each row, the time of the cells whose choice is `wanted`.
    pub(super) fn ms_by_row(&self, wanted: impl Fn(Choice) -> bool) -> Vec<u64> {
        let mut sums = vec![0; self.rows.len()];
        for cells in self.suites.iter().flat_map(|suite| suite.cells.chunks(suite.columns.len())) {
            for (sum, cell) in sums.iter_mut().zip(cells) {
                *sum += if wanted(cell.choice) { u64::from(cell.ms) } else { 0 };
            }
        }
        sums
    }

    pub(super) fn test_ms(&self) -> u64 {
        self.ms_by_row(|_| true).iter().sum()
    }

    pub(super) fn full_ms(&self) -> u64 {
        self.test_ms() + self.rows.iter().map(|row| row.startup_ms).sum::<u64>()
    }

    pub(super) fn planned_ms(&self) -> u64 {
        let each = self.rows.iter().zip(self.ms_by_row(Choice::is_planned));
        each.filter(|(row, _)| row.starts).map(|(row, ms)| row.startup_ms + ms).sum()
    }

    pub(super) fn allotted_suites(&self) -> Vec<AllottedSuite> {
        let allotted = |suite: &SuiteCells| {
            let tests = &suite.past.suite.tests;
            let rows = self.rows.iter().enumerate().filter_map(|(number, row)| {
                let choices: Vec<_> =
                    (0..tests.len()).map(|test| suite.of_test(test)[number].choice).collect();
                let has_any = choices.iter().any(|&choice| choice != Choice::Unknown);
                has_any.then(|| (row.planned.id.clone(), Choices(choices)))
            });
            let name = suite.past.suite.name.clone();
            AllottedSuite {
                name,
                is_whole: suite.is_whole,
                tests: tests.clone(),
                rows: rows.collect(),
            }
        };
        self.suites.iter().map(allotted).collect()
    }
}

/// Whether the suite's `when` asks about a variable. That can differ from run to run, so only the job can tell.
fn is_up_to_the_job(suite: &str, config: &Config) -> bool {
    let when = config.suites.get(suite).and_then(|suite| suite.when.as_ref());
    when.is_some_and(|when| {
        when.facts().iter().any(|fact| catalog::argument(fact, "env").is_some())
    })
}

impl<'a> SuiteCells<'a> {
    fn new(
        past: &'a Arc<PastSuite>,
        experience: &'a Experience,
        plan: &Plan,
        config: &Config,
    ) -> Self {
        let (name, tests) = (&past.suite.name, &past.suite.tests);
        let configured = config.suites.get(name);
        let absent = Cell { grade: Grade::Absent, choice: Choice::Unknown, ms: 0 };
        let mut suite = Self {
            past,
            is_whole: configured.is_some_and(|suite| !suite.junit.is_empty()),
            columns: vec![None; plan.rows.len()],
            cells: vec![absent; tests.len() * plan.rows.len()],
        };
        let mut without_history = Vec::new();
        for (number, row) in plan.rows.iter().enumerate() {
            let known = &experience.rows[&row.id];
            // A new epoch says that the suite is no longer what it was.
            let is_current =
                |column: &&PastColumn| configured.is_none_or(|it| it.epoch == column.epoch);
            match known.columns.get(name).filter(is_current) {
                _ if !row.suites.is_empty() && !row.suites.contains(name) => {}
                _ if known.skips(name, config) => {}
                Some(column) => suite.fill(number, row.required, column),
                None if row.suites.is_empty() && known.was_complete => {}
                None => without_history.push(number),
            }
        }
        if !without_history.is_empty() {
            suite.estimate(&without_history);
        }
        suite
    }

    fn fill(&mut self, row: usize, votes: bool, column: &'a PastColumn) {
        self.columns[row] = Some(column);
        let tests = &self.past.suite.tests;
        let pairs = if std::ptr::eq(self.past, &raw const *column.of) {
            (0..tests.len()).map(|test| (Some(test), Some(test))).collect()
        } else {
            test_id::pair(tests, &column.of.suite.tests)
        };
        for (test, old) in pairs.into_iter().filter_map(|(test, old)| test.zip(old)) {
            let (verdict, ms) = column.cells[old];
            let (grade, choice) = match verdict {
                None | Some(Verdict::Deselected) => continue,
                Some(Verdict::Skipped) => (Grade::Skipped, Choice::WasSkipped),
                Some(_) if !votes => (Grade::HasNoVote, Choice::Spared),
                Some(Verdict::Passed) => (Grade::Passes, Choice::Spared),
                Some(_) => (Grade::Runs, Choice::Spared),
            };
            // A test of under a millisecond is not free.
            let ms = if grade == Grade::Skipped { ms } else { ms.max(1) };
            self.of_test_mut(test)[row] = Cell { grade, choice, ms };
        }
    }

    /// Rows with no history run every test, at what it costs on the others.
    fn estimate(&mut self, rows: &[usize]) {
        let known = self.columns.iter().flatten().count().max(1) as u64;
        for cells in self.cells.chunks_mut(self.columns.len()) {
            let ms = (cells.iter().map(|cell| u64::from(cell.ms)).sum::<u64>() / known) as u32;
            for &row in rows {
                cells[row] = Cell { grade: Grade::Absent, choice: Choice::NoHistory, ms };
            }
        }
    }

    /// One for each row.
    pub(super) fn of_test(&self, test: usize) -> &[Cell] {
        &self.cells[test * self.columns.len()..][..self.columns.len()]
    }

    pub(super) fn of_test_mut(&mut self, test: usize) -> &mut [Cell] {
        &mut self.cells[test * self.columns.len()..][..self.columns.len()]
    }

    /// The rows on which the test may have its one sure run. There are none if it runs nowhere, or runs on one already.
    pub(super) fn places_to_guarantee(&self, test: usize) -> Vec<usize> {
        let cells = self.of_test(test);
        let best = cells.iter().map(|cell| cell.grade).max().filter(|&best| best > Grade::Skipped);
        let rows: Vec<_> = (0..cells.len()).filter(|&row| Some(cells[row].grade) == best).collect();
        let is_settled = rows.iter().any(|&row| cells[row].choice >= Choice::Guaranteed);
        if is_settled { Vec::new() } else { rows }
    }
}
