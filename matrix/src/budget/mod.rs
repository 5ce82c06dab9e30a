//! Which cells to run when a run may cost only part of the full one.
//!
//! A hardware fault usually breaks several neighbouring tests, on few rows. So each test runs on rows of its own,
//! and neighbours are dealt to different rows. A *family* is the tests of one class or module. A *unit* is what
//! must run together: a test, tied tests, or a suite that can only run whole.
//!
//! 1. [`experience`] keeps what the history knows: each cell's last result and time, and the faults found.
//!    [`earlier`] keeps what has failed in this pull request.
//! 2. [`cells`] lays that out for the plan's rows, and [`forced`] marks what has to run whatever it costs.
//! 3. [`starts`] picks the rows that are worth their start-up.
//! 4. [`chances`] gives each family a chance on each row, by its time and by where faults have been.
//! 5. [`deal`] draws the cells by those chances, and then fits the total to the budget.
//!
//! docs/budget.md has the guarantees, and how well this does on real faults.

mod cells;
mod chances;
mod changed;
mod deal;
mod earlier;
mod experience;
mod forced;
mod starts;

pub use changed::ChangedFiles;
pub use experience::Experience;

use self::cells::Cells;
use self::chances::FaultRates;
use self::deal::Random;
use crate::config::Config;
use crate::plan::{Allotment, Budget, Plan};

pub struct Request<'a> {
    pub budget: Budget,
    pub seed: &'a str,
    /// The commit that the plan is for.
    pub commit: Option<&'a str>,
    pub changed: &'a ChangedFiles,
}

/// The history has no complete run of any of the plan's rows, so everything runs.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the history has no complete run of these rows")]
pub struct NoHistory;

/// The same inputs give the same allotment.
pub fn allot(
    experience: &Experience,
    plan: &Plan,
    config: &Config,
    request: &Request,
) -> Result<Allotment, NoHistory> {
    let mut cells = Cells::new(experience, plan, config).ok_or(NoHistory)?;
    forced::mark(&mut cells, experience, config, request.changed);
    let full_ms = cells.full_ms();
    let budget_ms = request.budget.ms(full_ms);
    let rates = FaultRates::new(&experience.fault_log, &cells);

    let mut random = Random::new(request.seed);
    let least_ms =
        rates.even_share() * cells.test_ms() as f64 * (budget_ms as f64 / full_ms as f64);
    starts::choose(&mut cells, budget_ms, least_ms as u64, &rates, &mut random);
    let chances = chances::of_families(&cells, &rates, budget_ms, least_ms);
    deal::draw(&mut cells, &chances, &mut random);
    deal::fit(&mut cells, budget_ms, &mut random);

    Ok(Allotment {
        budget: request.budget.to_string(),
        seed: request.seed.to_owned(),
        commit: request.commit.map(str::to_owned),
        head: None,
        full_ms,
        budget_ms,
        planned_ms: cells.planned_ms(),
        idle_rows: cells
            .rows
            .iter()
            .filter(|row| !row.starts)
            .map(|row| row.planned.id.clone())
            .collect(),
        suites: cells.allotted_suites(),
    })
}
