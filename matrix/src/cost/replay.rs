//! Plans each full run as if it had had a budget, and looks whether a cell of each new failure was planned.
//!
//! A run is judged before it is learnt from, since its digest of faults has its own. The plan has the rows, rules
//! and epochs of that run, so that a rule which was written after a miss does not catch it. A matrix does not say
//! which files changed, so none has.

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::Serialize;

use super::failures::{KnownFailures, NewFailure};
use super::fixed_rows;
use super::spending::Spending;
use crate::budget::{self, ChangedFiles, Experience, Request};
use crate::config::Config;
use crate::matrix::{FaultLog, Matrix, Role, Row};
use crate::plan::{Allotment, AllottedTests, Budget, Choice, Plan, PlannedRow};
use crate::report::Origin;

/// With fewer, the share that is caught may be off by more than 20 points.
pub const ENOUGH_FAILURES: usize = 25;
const MOST_TESTS_OF_A_MISS: usize = 20;

/// How one budget would have done.
#[derive(Default, Serialize, JsonSchema)]
pub struct Replayed {
    pub budget: String,
    /// Each is the tests that began to fail in one run on the same rows.
    pub failures: usize,
    pub caught: usize,
    /// By the best fixed rows within the same cost.
    pub caught_by_fixed_rows: usize,
    pub too_few_to_tell: bool,
    /// The runs with a new failure. No other is planned.
    pub runs: usize,
    /// In how many of those the guarantees cost more than the budget.
    pub runs_over_budget: usize,
    /// What those runs cost in full, and as planned.
    pub full_ms: u64,
    pub planned_ms: u64,
    /// Oldest first.
    pub misses: Vec<Miss>,
}

#[derive(Serialize, JsonSchema)]
pub struct Miss {
    pub run: Origin,
    pub suite: String,
    /// The first 20 of `test_count`.
    pub tests: Vec<String>,
    pub test_count: usize,
    pub rows: Vec<String>,
}

pub(super) struct Replay {
    budgets: Vec<(Budget, Replayed)>,
    /// Oldest first, each with only the complete columns that no later one has.
    last_results: Vec<Matrix>,
    fault_log: FaultLog,
    known: KnownFailures,
}

impl Replay {
    pub(super) fn new(budgets: &[Budget]) -> Self {
        let start = |&budget: &Budget| {
            (budget, Replayed { budget: budget.to_string(), ..Replayed::default() })
        };
        Self {
            budgets: budgets.iter().map(start).collect(),
            last_results: Vec::new(),
            fault_log: FaultLog::default(),
            known: KnownFailures::default(),
        }
    }

    /// `spending` is that of the earlier runs.
    pub(super) fn judge(&mut self, matrix: &Matrix, spending: &Spending, config: &Config) {
        if self.budgets.is_empty() {
            return;
        }
        let Some(plan) = plan_of(matrix, config) else { return };
        let mut failures = self.known.new_in(matrix);
        failures.retain(|failure| failure.rows.iter().any(|row| plan.row(row).is_some()));
        if failures.is_empty() {
            return;
        }
        let mut experience = Experience::new(&plan);
        experience.fault_log = self.fault_log.clone();
        for earlier in self.last_results.iter().rev() {
            experience.add_results(earlier);
        }
        let (rows, config) = (row_costs(&plan, spending, config), config_of(matrix, config));
        let origin = &matrix.origin;
        let seed = origin.pull_request.map(|number| number.to_string()).or(origin.commit.clone());
        let (seed, changed) = (seed.unwrap_or(origin.time.to_string()), ChangedFiles::default());

        for (budget, replayed) in &mut self.budgets {
            let request = Request { budget: *budget, seed: &seed, commit: None, changed: &changed };
            // With no history the run would have been a full one, which says nothing of a budget.
            if let Ok(allotment) = budget::allot(&experience, &plan, &config, &request) {
                let same_cost = allotment.budget_ms.max(allotment.planned_ms);
                let fixed = fixed_rows::best(&rows, &self.fault_log, same_cost);
                replayed.add(origin, &failures, &allotment, &fixed);
            }
        }
    }

    /// Takes the next run of the default branch.
    pub(super) fn learn(&mut self, mut matrix: Matrix) {
        if self.budgets.is_empty() {
            return;
        }
        self.known.learn(&matrix);
        self.fault_log.add(&matrix);
        // A run that was merged again later may carry the faults of runs after it.
        self.fault_log.faults.retain(|fault| fault.time <= matrix.origin.time);

        let mut complete = HashSet::new();
        for suite in &matrix.suites {
            let columns = matrix.columns_by_row(suite).filter(|it| matrix.is_complete(suite, it.1));
            complete.extend(columns.map(|(row, _)| (suite.name.clone(), row.to_owned())));
        }
        for earlier in &mut self.last_results {
            retain_columns(earlier, |place| !complete.contains(place));
        }
        retain_columns(&mut matrix, |place| complete.contains(place));
        self.last_results.push(Matrix { changes: None, fault_log: None, ..matrix });
        self.last_results.retain(|matrix| !matrix.suites.is_empty());
    }

    pub(super) fn finish(self) -> Vec<Replayed> {
        let each = self.budgets.into_iter().map(|(_, replayed)| Replayed {
            too_few_to_tell: replayed.failures < ENOUGH_FAILURES,
            ..replayed
        });
        each.collect()
    }
}

impl Replayed {
    fn add(
        &mut self,
        run: &Origin,
        failures: &[NewFailure],
        allotment: &Allotment,
        fixed: &[&str],
    ) {
        self.runs += 1;
        self.runs_over_budget += usize::from(allotment.is_over_budget());
        self.full_ms += allotment.full_ms;
        self.planned_ms += allotment.planned_ms;
        for failure @ NewFailure { suite, tests, rows } in failures {
            self.failures += 1;
            self.caught_by_fixed_rows += usize::from(rows.iter().any(|row| fixed.contains(row)));
            if is_caught(failure, allotment) {
                self.caught += 1;
                continue;
            }
            self.misses.push(Miss {
                run: run.clone(),
                suite: (*suite).to_owned(),
                tests: tests.iter().take(MOST_TESTS_OF_A_MISS).map(|&it| it.to_owned()).collect(),
                test_count: tests.len(),
                rows: rows.iter().map(|&row| row.to_owned()).collect(),
            });
        }
    }
}

/// A row that starts a job runs all that it is not spared.
fn is_caught(failure: &NewFailure, allotment: &Allotment) -> bool {
    let allotted = allotment.suite(failure.suite).map(AllottedTests::new);
    let is_spared =
        |test, row| allotted.as_ref().is_some_and(|it| it.choice(test, row) == Choice::Spared);
    let mut started = failure
        .rows
        .iter()
        .filter(|row| !allotment.is_idle(row) && !allotment.spares_suite(failure.suite, row));
    started.any(|row| failure.tests.iter().any(|test| !is_spared(test, row)))
}

/// `is_kept` is asked about each suite and row.
fn retain_columns(matrix: &mut Matrix, is_kept: impl Fn(&(String, String)) -> bool) {
    for suite in &mut matrix.suites {
        let name = &suite.name;
        suite.columns.retain(|it| is_kept(&(name.clone(), matrix.rows[it.row.0].id.clone())));
    }
    matrix.suites.retain(|suite| !suite.columns.is_empty());
}

/// The rows and suites that the run had.
fn plan_of(matrix: &Matrix, config: &Config) -> Option<Plan> {
    let planned = |row: &Row| {
        let suites = matrix.suites.iter();
        let own = suites.filter(|suite| matrix.columns_by_row(suite).any(|(id, _)| id == row.id));
        PlannedRow {
            suites: own.map(|suite| suite.name.clone()).collect(),
            required: row.votes(),
            startup: super::configured_startup(config, &row.id),
            ..PlannedRow::new(row.id.clone(), <_>::default())
        }
    };
    let rows: Vec<_> =
        matrix.rows.iter().filter(|it| it.role != Role::Extra).map(planned).collect();
    Plan::new(&rows, &[], None, None).ok()
}

/// Today's suites, with the run's own epochs and rules.
fn config_of(matrix: &Matrix, today: &Config) -> Config {
    let mut suites = today.suites.clone();
    for (name, suite) in &mut suites {
        let columns = matrix.suite(name).into_iter().flat_map(|suite| &suite.columns);
        suite.epoch = columns.map(|column| column.epoch).max().unwrap_or(suite.epoch);
    }
    Config { suites, rules: matrix.rules.clone(), ..Config::default() }
}

/// Nobody would pick a row that has never been complete.
fn row_costs<'a>(plan: &'a Plan, spending: &Spending, config: &Config) -> Vec<(&'a str, u64)> {
    let each = plan.rows.iter().map(|row| Some((&*row.id, spending.row_ms(&row.id, config)?)));
    each.flatten().collect()
}
