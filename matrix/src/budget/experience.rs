//! What earlier runs tell a budget. It keeps only the last complete run of each suite on each row.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::earlier::EarlierRuns;
use crate::config::Config;
use crate::facts::Facts;
use crate::matrix::{Column, FaultLog, Matrix, Row, Suite, TestResult};
use crate::plan::{Plan, PlannedRow};
use crate::rule::Rule;
use crate::verdict::Verdict;

pub struct Experience {
    pub fault_log: FaultLog,
    /// Each of the plan's rows.
    pub(super) rows: HashMap<String, PastRow>,
    /// By suite, as its newest run has them. A test that only older runs have may be gone.
    pub(super) suites: BTreeMap<String, Arc<PastSuite>>,
    /// The commits that the last results are of.
    pub commits: Vec<String>,
    pub(super) pull_request: EarlierRuns,
}

#[derive(Default)]
pub(super) struct PastRow {
    pub(super) columns: HashMap<String, PastColumn>,
    /// Those whose `when` was false.
    skipped_suites: HashSet<String>,
    /// As its newest results have it.
    machine: Facts,
    /// Whether the plan names no suites for it, so that its last complete run tells which it has.
    has_any_suites: bool,
    pub(super) setup_ms: Option<u32>,
    /// Whether it has had a run in which nothing was missing, so that its suites are known.
    pub(super) was_complete: bool,
}

/// A suite without its columns, and the rules that it ran under.
pub(super) struct PastSuite {
    pub(super) suite: Suite,
    pub(super) rules: Vec<Rule>,
}

pub(super) struct PastColumn {
    pub(super) of: Arc<PastSuite>,
    pub(super) machine: Facts,
    pub(super) epoch: u32,
    pub(super) startup_ms: u32,
    /// For each test of the suite, its verdict and its milliseconds.
    pub(super) cells: Vec<(Option<Verdict>, u32)>,
}

impl Experience {
    pub fn new(plan: &Plan) -> Self {
        Self {
            fault_log: FaultLog::default(),
            rows: plan.rows.iter().map(|row| (row.id.clone(), PastRow::new(row))).collect(),
            suites: BTreeMap::new(),
            commits: Vec::new(),
            pull_request: EarlierRuns::default(),
        }
    }

    /// Takes the results that no matrix so far has had. So give it the newest first. Faults go to `fault_log`.
    pub fn add_results(&mut self, matrix: &Matrix) {
        for suite in &matrix.suites {
            let mut shared = None;
            for column in suite.columns.iter().filter(|column| matrix.is_complete(suite, column)) {
                let row = matrix.row(column);
                let Some(past) = self.rows.get_mut(&row.id) else { continue };
                if past.knows(&suite.name) || past.has_any_suites && past.was_complete {
                    continue;
                }
                if past.columns.is_empty() {
                    past.machine = row.machine.clone();
                }
                let of = shared.get_or_insert_with(|| PastSuite::of(matrix, suite));
                past.columns.insert(suite.name.clone(), PastColumn::of(matrix, column, of));
            }
            let Some(shared) = shared else { continue };
            self.suites.entry(suite.name.clone()).or_insert(shared);
            self.commits
                .extend(matrix.origin.commit.clone().filter(|it| !self.commits.contains(it)));
        }
        let columns = matrix.suites.iter().flat_map(|suite| &suite.columns);
        let budgeted: HashSet<_> =
            columns.filter(|it| matrix.has_spared_tests(it)).map(|it| &matrix.row(it).id).collect();
        for row in matrix
            .reported_rows()
            .filter(|row| row.problems.is_empty() && !budgeted.contains(&row.id))
        {
            if let Some(past) = self.rows.get_mut(&row.id).filter(|past| !past.columns.is_empty()) {
                past.add(row);
            }
        }
    }

    /// Whether older matrices could add no results.
    pub fn has_all_results(&self, plan: &Plan) -> bool {
        let is_known = |row: &PlannedRow| {
            let past = &self.rows[&row.id];
            if row.suites.is_empty() {
                past.was_complete
            } else {
                row.suites.iter().all(|it| past.knows(it))
            }
        };
        plan.rows.iter().all(is_known)
    }

    /// Takes the earlier runs of this pull request, oldest first.
    pub fn add_run_of_pull_request(&mut self, matrix: &Matrix) {
        self.pull_request.add(matrix);
    }
}

impl PastRow {
    fn new(planned: &PlannedRow) -> Self {
        Self { has_any_suites: planned.suites.is_empty(), ..Self::default() }
    }

    /// Whether the suite's `when` is false here. It may have changed, so the history's own answer will not do.
    pub(super) fn skips(&self, suite: &str, config: &Config) -> bool {
        config.suites.get(suite).is_some_and(|suite| suite.is_skipped_on(&self.machine))
    }

    fn knows(&self, suite: &str) -> bool {
        self.columns.contains_key(suite) || self.skipped_suites.contains(suite)
    }

    fn add(&mut self, row: &Row) {
        if !self.was_complete {
            self.skipped_suites.extend(row.skipped_suites.iter().cloned());
        }
        self.setup_ms = self.setup_ms.or(row.setup_ms);
        self.was_complete = true;
    }
}

impl PastSuite {
    fn of(matrix: &Matrix, suite: &Suite) -> Arc<Self> {
        let Suite { name, tests, markers, ties, files, columns: _ } = suite;
        let (name, tests, markers) = (name.clone(), tests.clone(), markers.clone());
        let suite = Suite {
            name,
            tests,
            markers,
            ties: ties.clone(),
            files: files.clone(),
            columns: Vec::new(),
        };
        Arc::new(Self { suite, rules: matrix.rules.clone() })
    }
}

impl PastColumn {
    fn of(matrix: &Matrix, column: &Column, of: &Arc<PastSuite>) -> Self {
        let cells = column.cells.iter();
        Self {
            of: of.clone(),
            machine: matrix.row(column).machine.clone(),
            epoch: column.epoch,
            startup_ms: column.startup_ms,
            cells: cells
                .map(|&cell| (matrix.result(cell).map(TestResult::verdict), cell.ms))
                .collect(),
        }
    }
}
