//! Where a project's minutes go, and what a budget would have caught of its own failures.
//!
//! A [`Study`] is given the runs oldest first, and keeps only what the next run needs.
//!
//! - [`spending`] keeps the first and the last time of each cell, and adds them up.
//! - [`replay`] plans each run from those before it, and looks whether its new [`failures`] were planned.
//! - [`fixed_rows`] is what the plans are measured against.

mod failures;
mod fixed_rows;
mod replay;
mod spending;

use schemars::JsonSchema;
use serde::Serialize;

pub use replay::{ENOUGH_FAILURES, Miss, Replayed};
pub use spending::{Breakdown, Item, Point, SetupSource};

use self::replay::Replay;
use self::spending::Spending;
use crate::config::Config;
use crate::matrix::Matrix;
use crate::plan::Budget;
use crate::verdict::Verdict;

/// What `cost` finds. Times are summed over all rows.
#[derive(Serialize, JsonSchema)]
pub struct Cost {
    /// How many full runs were read.
    pub runs: usize,
    /// Runs under a budget, which count for nothing here.
    pub budgeted_runs: usize,
    #[serde(flatten)]
    pub breakdown: Breakdown,
    /// One for each budget that was asked about.
    pub replays: Vec<Replayed>,
}

pub struct Study<'a> {
    config: &'a Config,
    of_default_branch: Spending,
    /// Shown only if the default branch has no run.
    of_others: Spending,
    replay: Replay,
    runs: usize,
    budgeted_runs: usize,
}

impl<'a> Study<'a> {
    pub fn new(config: &'a Config, budgets: &[Budget]) -> Self {
        Self {
            config,
            of_default_branch: Spending::default(),
            of_others: Spending::default(),
            replay: Replay::new(budgets),
            runs: 0,
            budgeted_runs: 0,
        }
    }

    /// Takes the next run, which is no older than any so far.
    pub fn add(&mut self, matrix: Matrix) {
        let has_spared = matrix.results.iter().any(|result| result.verdict() == Verdict::LeftOut);
        if has_spared || matrix.rows.iter().any(|row| matrix.is_idle(row)) {
            self.budgeted_runs += 1;
            return;
        }
        self.runs += 1;
        self.replay.judge(&matrix, &self.of_default_branch, self.config);
        if matrix.origin.is_of_default_branch() {
            self.of_default_branch.add(&matrix, self.config);
            self.replay.learn(matrix);
        } else if self.of_default_branch.is_empty() {
            self.of_others.add(&matrix, self.config);
        }
    }

    pub fn finish(self) -> Cost {
        let spending =
            if self.of_default_branch.is_empty() { self.of_others } else { self.of_default_branch };
        Cost {
            runs: self.runs,
            budgeted_runs: self.budgeted_runs,
            breakdown: spending.into_breakdown(self.config),
            replays: self.replay.finish(),
        }
    }
}

fn configured_startup(config: &Config, row: &str) -> Option<std::time::Duration> {
    config.rows.iter().find(|configured| configured.id == row)?.startup
}
