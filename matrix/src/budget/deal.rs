//! Draws the cells, and fits their total to the budget.
//!
//! A family's tests are dealt like cards, not drawn one by one. Each row gains credit by its chance with every test,
//! and a test goes to the rows with the most, which then pay for it. So a few neighbours cover many rows.

use std::f64::consts::GOLDEN_RATIO;

use super::cells::Cells;
use crate::plan::Choice;

/// Without it the deal would repeat exactly, and could keep step with a test's parameters.
const JITTER: f64 = 0.3;

/// Numbers that depend on nothing but the seed.
pub(super) struct Random {
    seed: u64,
    count: u64,
    /// The seed, if it is a number, as a pull request's is.
    number: Option<u32>,
}

impl Random {
    pub(super) fn new(seed: &str) -> Self {
        Self {
            seed: xxhash_rust::xxh3::xxh3_64(seed.as_bytes()),
            count: 0,
            number: seed.parse().ok(),
        }
    }

    /// Between 0 and 1.
    pub(super) fn fraction(&mut self) -> f64 {
        self.count += 1;
        let bits = xxhash_rust::xxh3::xxh3_64_with_seed(&self.count.to_le_bytes(), self.seed);
        ((bits >> 12) as f64 + 0.5) / (1_u64 << 52) as f64
    }

    /// Rolls that lie evenly round a circle, which each next number turns by the golden angle.
    ///
    /// So over a few pull requests in a row, each of them has been the highest.
    pub(super) fn in_turns(&mut self, count: usize) -> Vec<f64> {
        let turn = self
            .number
            .map_or_else(|| self.fraction(), |number| (f64::from(number) + 0.5) * GOLDEN_RATIO);
        let places = Self::new("").shuffled(count).into_iter();
        places.map(|place| (turn + place as f64 / count as f64).fract()).collect()
    }

    fn shuffled(&mut self, count: usize) -> Vec<usize> {
        let mut order: Vec<_> = (0..count).collect();
        order.sort_by_cached_key(|_| self.fraction().to_bits());
        order
    }
}

/// `chances` are for each family and row.
pub(super) fn draw(cells: &mut Cells, chances: &[Vec<f64>], random: &mut Random) {
    for (family, chances) in chances.iter().enumerate() {
        let mut credits: Vec<_> = chances.iter().map(|_| random.fraction()).collect();
        // How many cells the family is owed. The fraction carries over to its next unit.
        let mut owed = random.fraction();
        for unit in cells.families[family].units.clone() {
            let mut ranked = Vec::new();
            for row in rows_with(cells, unit, Choice::Spared) {
                credits[row] += chances[row];
                owed += chances[row];
                ranked.push((credits[row] + JITTER * random.fraction(), row));
            }
            ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
            let ranked: Vec<_> = ranked.into_iter().map(|(_, row)| row).collect();
            guarantee(cells, unit, &ranked);

            let (sure, others): (Vec<_>, Vec<_>) =
                ranked.into_iter().partition(|&row| cells.choice(unit, row) == Choice::Guaranteed);
            let drawn = &others[..(owed as usize).saturating_sub(sure.len()).min(others.len())];
            for &row in drawn {
                cells.choose(unit, row, Choice::Drawn);
            }
            for &row in sure.iter().chain(drawn) {
                credits[row] -= 1.0;
            }
            owed = (owed - (sure.len() + drawn.len()) as f64).max(-1.0);
        }
    }
}

/// The rows that start, and have that choice for the unit.
fn rows_with(cells: &Cells, unit: usize, choice: Choice) -> Vec<usize> {
    (0..cells.rows.len())
        .filter(|&row| cells.rows[row].starts && cells.choice(unit, row) == choice)
        .collect()
}

/// Gives each of a unit's tests its sure run, on the first of the `ranked` rows that is a good place for it.
fn guarantee(cells: &mut Cells, unit: usize, ranked: &[usize]) {
    for member in 0..cells.units[unit].tests.len() {
        let (suite, test) = (cells.units[unit].suite, cells.units[unit].tests[member]);
        let places = cells.suites[suite].places_to_guarantee(test);
        if let Some(&row) = ranked.iter().find(|row| places.binary_search(row).is_ok()) {
            cells.choose(unit, row, Choice::Guaranteed);
        }
    }
}

/// The draw hits the budget only on average. This takes cells away or adds them, a unit at a time.
pub(super) fn fit(cells: &mut Cells, budget_ms: u64, random: &mut Random) {
    let order = random.shuffled(cells.units.len());
    take_back(cells, &order, budget_ms, random);
    move_to_cheaper_rows(cells, &order, budget_ms);
    top_up(cells, &order, budget_ms, random);

    let chosen = cells.ms_by_row(|choice| matches!(choice, Choice::Drawn | Choice::Guaranteed));
    for (row, ms) in cells.rows.iter_mut().zip(chosen) {
        row.starts &= row.is_needed || ms > 0;
    }
    top_up(cells, &order, budget_ms, random);
}

fn any_of(rows: &[usize], random: &mut Random) -> Option<usize> {
    rows.get((random.fraction() * rows.len() as f64) as usize).copied()
}

fn take_back(cells: &mut Cells, order: &[usize], budget_ms: u64, random: &mut Random) {
    let (mut spent, mut open) = (cells.planned_ms(), order.to_vec());
    while !open.is_empty() {
        open.retain(|&unit| {
            let drawn =
                if spent > budget_ms { rows_with(cells, unit, Choice::Drawn) } else { Vec::new() };
            let Some(row) = any_of(&drawn, random) else { return false };
            cells.choose(unit, row, Choice::Spared);
            spent -= cells.ms(unit, row);
            true
        });
    }
}

/// If the sure runs alone are too much, they go where they take the least time.
fn move_to_cheaper_rows(cells: &mut Cells, order: &[usize], budget_ms: u64) {
    let mut spent = cells.planned_ms();
    for &unit in order {
        if spent <= budget_ms {
            return;
        }
        for row in rows_with(cells, unit, Choice::Guaranteed) {
            cells.choose(unit, row, Choice::Spared);
            spent -= cells.ms(unit, row);
        }
        let mut ranked = rows_with(cells, unit, Choice::Spared);
        // Among equals, the units must still spread over the rows.
        let turn = unit % ranked.len().max(1);
        ranked.rotate_left(turn);
        ranked.sort_by_key(|&row| cells.ms(unit, row));
        guarantee(cells, unit, &ranked);
        spent += rows_with(cells, unit, Choice::Guaranteed)
            .iter()
            .map(|&row| cells.ms(unit, row))
            .sum::<u64>();
    }
}

fn top_up(cells: &mut Cells, order: &[usize], budget_ms: u64, random: &mut Random) {
    let (mut left, mut open) = (budget_ms.saturating_sub(cells.planned_ms()), order.to_vec());
    while !open.is_empty() && left > 0 {
        open.retain(|&unit| {
            let mut spared =
                if left > 0 { rows_with(cells, unit, Choice::Spared) } else { Vec::new() };
            spared.retain(|&row| cells.ms(unit, row) <= left);
            let Some(row) = any_of(&spared, random) else { return false };
            cells.choose(unit, row, Choice::Drawn);
            left -= cells.ms(unit, row);
            true
        });
    }
}
