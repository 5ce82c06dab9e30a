//! Picks the rows that start a job.
//!
//! A fault on a row that does not start is never caught, so as many start as can, until their start-ups take half
//! of the budget. Where not all fit, they are drawn, and rows that have had faults come first more often.

use super::cells::Cells;
use super::chances::FaultRates;
use super::deal::Random;
use crate::plan::Choice;

/// A row's weight in the draw is its rate of faults to this power, so that rows with many nearly always start.
const RATE_POWER: i32 = 3;

/// `least_ms` is what must be left for tests.
pub(super) fn choose(
    cells: &mut Cells,
    budget_ms: u64,
    least_ms: u64,
    rates: &FaultRates,
    random: &mut Random,
) {
    // Sorting by this key draws without replacement, in proportion to the weight.
    let draws = random.in_turns(cells.rows.len());
    let keys: Vec<_> = rates
        .rows
        .iter()
        .zip(draws)
        .map(|(rate, draw)| -draw.ln() / rate.powi(RATE_POWER))
        .collect();
    let mut order: Vec<_> = (0..cells.rows.len()).collect();
    order.sort_by(|&a, &b| keys[a].total_cmp(&keys[b]));

    let mut spent = start_those_needed(cells, &order);
    if spent > budget_ms {
        // The draw may have begun with a slow row.
        let times = cells.ms_by_row(|_| true);
        order.sort_by_key(|&row| cells.rows[row].startup_ms + times[row]);
        spent = start_those_needed(cells, &order);
    }

    let skips = cells.ms_by_row(|choice| choice == Choice::WasSkipped);
    let started = cells.rows.iter().filter(|row| row.starts);
    let mut startups: u64 = started.map(|row| row.startup_ms).sum();
    let most_startups = (budget_ms / 2).min(budget_ms.saturating_sub(least_ms));
    let mut missing_ms = budget_ms.saturating_sub(capacity(cells));
    let times = cells.ms_by_row(|_| true);
    for number in order {
        let row = &mut cells.rows[number];
        let cost = row.startup_ms + skips[number];
        // Past the limit, a row is still worth it if those so far cannot use up the budget.
        let is_worth_it = startups + row.startup_ms <= most_startups || missing_ms > cost;
        if !row.starts && is_worth_it && (spent + cost <= budget_ms || cost == 0) {
            row.starts = true;
            (spent, startups) = (spent + cost, startups + row.startup_ms);
            missing_ms = missing_ms.saturating_sub(row.startup_ms + times[number]);
        }
    }
}

/// What the rows that start would cost if they ran everything.
fn capacity(cells: &Cells) -> u64 {
    let each = cells.rows.iter().zip(cells.ms_by_row(|_| true));
    each.filter(|(row, _)| row.starts).map(|(row, ms)| row.startup_ms + ms).sum()
}

/// Starts the rows that must, and the first in `order` that give every test a place. Returns the least that they cost.
fn start_those_needed(cells: &mut Cells, order: &[usize]) -> u64 {
    let mut ranks = vec![0; order.len()];
    for (rank, &row) in order.iter().enumerate() {
        ranks[row] = rank;
        cells.rows[row].starts = cells.rows[row].is_needed;
    }
    let mut cheapest_ms = 0;
    for unit in 0..cells.units.len() {
        let (suite, mut taken) = (&cells.suites[cells.units[unit].suite], Vec::new());
        for &test in &cells.units[unit].tests {
            let places = suite.places_to_guarantee(test);
            if places.iter().any(|row| taken.contains(row)) {
                continue;
            }
            let started = places.iter().filter(|&&row| cells.rows[row].starts);
            let cheapest = started.min_by_key(|&&row| cells.ms(unit, row));
            if let Some(&row) = cheapest.or_else(|| places.iter().min_by_key(|&&row| ranks[row])) {
                cells.rows[row].starts = true;
                cheapest_ms += cells.ms(unit, row);
                taken.push(row);
            }
        }
    }
    cells.planned_ms() + cheapest_ms
}
