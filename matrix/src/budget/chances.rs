//! The chance that a family's tests run on a row.
//!
//! ```text
//! chance ∝ √(the family's faults ÷ the family's time) × how much likelier this row is for the family's faults
//! ```
//!
//! A large family needs a smaller share, since one fault breaks more of its tests. Each rate is what was seen over
//! what was expected, with one made-up fault on both sides, so that little evidence moves it little. What is expected
//! of a family comes from its parent (the folder or module around it), and what of that from the whole project.

use std::collections::HashMap;

use super::cells::{Cells, Family};
use crate::matrix::{Fault, FaultLog};
use crate::plan::Choice;

/// A fault counts half as much once this many later runs have had faults.
const HALF_LIFE: f64 = 20.0;
/// A run with more faults than this shares their weight out.
const MOST_WEIGHT_OF_A_RUN: f64 = 10.0;
/// The part of the budget that is spread evenly over all cells, with no fault known and with very many.
/// At the first, 16 runs at 25% reach 95% of the cells.
const EVEN_SHARES: (f64, f64) = (0.8, 0.1);
/// With this many faults, the even share is halfway between them.
const FAULTS_TO_TRUST: f64 = 5.0;

/// The weighted faults of a family, a parent or the project.
#[derive(Clone)]
struct Tally {
    faults: f64,
    /// For each row: the faults on it, and how many it would have had if all rows were alike.
    seen: Vec<f64>,
    expected: Vec<f64>,
}

impl Tally {
    fn new(rows: usize) -> Self {
        Self { faults: 0.0, seen: vec![0.0; rows], expected: vec![0.0; rows] }
    }

    fn add(&mut self, other: &Self, weight: f64) {
        self.faults += other.faults * weight;
        for row in 0..self.seen.len() {
            self.seen[row] += other.seen[row] * weight;
            self.expected[row] += other.expected[row] * weight;
        }
    }

    /// Corrects what was believed of a row by what this tally has seen.
    fn row_rate(&self, row: usize, believed: f64) -> f64 {
        believed * (self.seen[row] + 1.0) / (self.expected[row] * believed + 1.0)
    }
}

pub(super) struct FaultRates<'a> {
    /// How much likelier each row is to have a fault than the average one.
    pub(super) rows: Vec<f64>,
    /// The weight of all faults.
    evidence: f64,
    mean_of_a_family: f64,
    /// By suite and name.
    families: HashMap<(&'a str, &'a str), Tally>,
    parents: HashMap<(&'a str, &'a str), Tally>,
}

fn parent(family: &str) -> &str {
    family.rsplit_once('.').map_or(family, |(parent, _)| parent)
}

impl<'a> FaultRates<'a> {
    pub(super) fn new(log: &'a FaultLog, cells: &Cells) -> Self {
        let empty = Tally::new(cells.rows.len());
        let (mut project, mut evidence) = (empty.clone(), 0.0);
        let (mut families, mut parents) = (HashMap::<_, Tally>::new(), HashMap::<_, Tally>::new());
        for (age, run) in log.faults.chunk_by(|a, b| a.time == b.time).enumerate() {
            let weight = (-(age as f64) / HALF_LIFE).exp2()
                * (MOST_WEIGHT_OF_A_RUN / run.len() as f64).min(1.0);
            for fault in run {
                let own = tally_of(fault, log, cells);
                project.add(&own, weight);
                evidence += weight;
                for family in &fault.families {
                    let share = weight / fault.families.len() as f64;
                    families
                        .entry((&*fault.suite, &**family))
                        .or_insert_with(|| empty.clone())
                        .add(&own, share);
                    parents
                        .entry((&*fault.suite, parent(family)))
                        .or_insert_with(|| empty.clone())
                        .add(&own, share);
                }
            }
        }
        Self {
            rows: (0..cells.rows.len()).map(|row| project.row_rate(row, 1.0)).collect(),
            evidence,
            mean_of_a_family: (project.faults + 1.0) / cells.families.len() as f64,
            families,
            parents,
        }
    }

    pub(super) fn even_share(&self) -> f64 {
        let (most, least) = EVEN_SHARES;
        least + (most - least) / (1.0 + self.evidence / FAULTS_TO_TRUST)
    }

    /// For each row. The family takes `ms` on all of them, and its parent has `siblings` families.
    fn weights(&self, suite: &str, family: &str, siblings: usize, ms: f64) -> Vec<f64> {
        let (of_parent, own) =
            (self.parents.get(&(suite, parent(family))), self.families.get(&(suite, family)));
        let faults = |tally: Option<&Tally>| tally.map_or(0.0, |tally| tally.faults);
        let mean = self.mean_of_a_family;
        let expected = mean * (faults(of_parent) + 1.0) / (mean * siblings as f64 + 1.0);
        let rate = expected * (faults(own) + 1.0) / (expected + 1.0);
        let each = self.rows.iter().enumerate().map(|(row, &of_project)| {
            let tallies = [of_parent, own].into_iter().flatten();
            (rate / ms).sqrt()
                * tallies.fold(of_project, |believed, tally| tally.row_rate(row, believed))
        });
        each.collect()
    }
}

/// A fault on many rows, or in many tests, would be caught anyway, and counts for less.
fn tally_of(fault: &Fault, log: &FaultLog, cells: &Cells) -> Tally {
    let mut tally = Tally::new(cells.rows.len());
    tally.faults = 1.0 / (fault.tests.max(1) as f64).sqrt();
    for (number, row) in cells.rows.iter().enumerate().filter(|_| !fault.rows.is_empty()) {
        if fault.rows.contains(&row.planned.id) {
            tally.seen[number] = 1.0 / fault.rows.len() as f64;
        }
        if log.rows.get(&row.planned.id).is_some_and(|&first| first <= fault.time) {
            tally.expected[number] = 1.0 / fault.of_rows.max(1) as f64;
        }
    }
    tally
}

/// What is still to be decided of one family, row by row.
struct Open {
    ms: Vec<f64>,
    weights: Vec<f64>,
}

impl Open {
    fn chances(&self, scale: f64, floor: f64) -> Vec<f64> {
        let chance =
            |&weight: &f64| if weight > 0.0 { (weight * scale).clamp(floor, 1.0) } else { 0.0 };
        let mut chances: Vec<_> = self.weights.iter().map(chance).collect();
        // Each test runs somewhere.
        let (sum, all): (f64, f64) = (chances.iter().sum(), self.weights.iter().sum());
        if sum < 1.0 && all > 0.0 {
            for (chance, weight) in chances.iter_mut().zip(&self.weights) {
                *chance += (1.0 - sum) * weight / all;
            }
        }
        chances
    }
}

/// For each family, its chance on each row. Together they spend what the budget has left, and `even_ms` of it evenly.
pub(super) fn of_families(
    cells: &Cells,
    rates: &FaultRates,
    budget_ms: u64,
    even_ms: f64,
) -> Vec<Vec<f64>> {
    let mut siblings = HashMap::<_, usize>::new();
    for family in &cells.families {
        *siblings.entry((family.suite, parent(&family.name))).or_default() += 1;
    }
    let open_of = |family: &Family| {
        let mut ms = vec![0.0; cells.rows.len()];
        for unit in family.units.clone() {
            for (row, sum) in ms.iter_mut().enumerate() {
                if cells.rows[row].starts && cells.choice(unit, row) == Choice::Spared {
                    *sum += cells.ms(unit, row) as f64;
                }
            }
        }
        let (suite, siblings) =
            (&cells.suites[family.suite], siblings[&(family.suite, parent(&family.name))]);
        let mut weights =
            rates.weights(&suite.past.suite.name, &family.name, siblings, ms.iter().sum());
        for (weight, _) in weights.iter_mut().zip(&ms).filter(|(_, ms)| **ms <= 0.0) {
            *weight = 0.0;
        }
        Open { ms, weights }
    };
    let open: Vec<_> = cells.families.iter().map(open_of).collect();

    let left = budget_ms.saturating_sub(cells.planned_ms()) as f64;
    let all: f64 = open.iter().flat_map(|family| &family.ms).sum();
    let floor = (even_ms.min(left) / all.max(1.0)).min(1.0);
    let cost = |scale: f64| -> f64 {
        let of_family = |it: &Open| {
            it.chances(scale, floor).iter().zip(&it.ms).map(|(p, ms)| p * ms).sum::<f64>()
        };
        open.iter().map(of_family).sum()
    };
    // The cost grows with the scale, whose exponent is found by halving.
    let (mut low, mut high) = (-20.0_f64, 60.0_f64);
    for _ in 0..20 {
        let middle = low.midpoint(high);
        if cost(middle.exp2()) > left { high = middle } else { low = middle }
    }
    open.iter().map(|family| family.chances(low.exp2(), floor)).collect()
}
