//! Finds the shortest conditions that tell one set of machines from another.
//!
//! A condition of up to three terms is always `term and REST` or `term or REST`, so the search peels
//! off one term at a time. It is exhaustive, and its cost grows steeply with the number of machines.
//!
//! So it looks at a sample. Where nothing separates the sample, nothing separates them all. What does
//! is tried on every machine, and the machines that it gets wrong join the sample for another round.
//! The sample has at most 128 machines, so the whole cost is linear in their number.

use std::collections::BTreeSet;

use indexmap::IndexMap;

use super::{Check, Condition, Literal, Operator};
use crate::facts::catalog::{self, CATALOG, FactType};
use crate::facts::{Facts, Value};
use crate::version;

/// Some machines of the sample, a bit for each.
type MachineSet = u128;

const LARGEST_SAMPLE: usize = MachineSet::BITS as usize;
/// How many machines of each side the sample starts with, and how many a round may add.
const SAMPLE_STEP: usize = 16;
const MOST_TERMS: usize = 3;
const MOST_ALTERNATIVES: usize = 6;
/// Enough candidates to hold the best few, since terms are tried best first.
const MOST_CANDIDATES: usize = 2000;
/// On a small fleet many facts move together. These make the likeliest explanations.
const TELLING: [&str; 10] = [
    "ptx.loadable",
    "os",
    "gpu.driver_model",
    "wsl",
    "gpu.ipc.memory",
    "tegra",
    "arch",
    "gpu.tma",
    "driver.cuda",
    "gpu.cc",
];

/// A machine, and whether the condition is to hold on it.
#[derive(Clone, Copy)]
struct Example<'a> {
    facts: &'a Facts,
    is_inside: bool,
}

impl Example<'_> {
    fn refutes(self, condition: &Condition) -> bool {
        condition.evaluate(self.facts) != Some(self.is_inside)
    }
}

/// The shortest conditions that are true on all of `inside` and false on all of `outside`, best first.
///
/// Empty if no condition of up to three terms is. A fact that is unknown on a machine decides nothing there.
/// Among more than 128 machines the search may miss a condition, but never gives a wrong one.
pub fn separating(inside: &[&Facts], outside: &[&Facts]) -> Vec<Condition> {
    if inside.is_empty() || outside.is_empty() {
        return Vec::new();
    }
    let (mut examples, mut sample) = (Vec::new(), Vec::new());
    for (machines, is_inside) in [(inside, true), (outside, false)] {
        let side: Vec<_> = machines.iter().map(|&facts| Example { facts, is_inside }).collect();
        sample.extend(spread(&side, SAMPLE_STEP));
        examples.extend(side);
    }
    loop {
        let candidates = shortest(&sample);
        let best = alternatives(candidates.iter());
        let mut wrong = examples.clone();
        wrong.retain(|example| best.iter().any(|condition| example.refutes(condition)));
        if wrong.is_empty() {
            return best;
        }
        let room = LARGEST_SAMPLE - sample.len();
        if room == 0 {
            return alternatives(candidates.iter().filter(|condition| {
                !wrong.iter().chain(&examples).any(|example| example.refutes(condition))
            }));
        }
        sample.extend(spread(&wrong, room.min(SAMPLE_STEP)));
    }
}

/// At most `count` of `examples`, from all over the list, since neighbours tend to be alike.
fn spread<'a>(examples: &[Example<'a>], count: usize) -> Vec<Example<'a>> {
    let count = count.min(examples.len());
    (0..count).map(|step| examples[step * examples.len() / count]).collect()
}

/// The first few of `conditions`, of which no two ask about the same facts.
fn alternatives<'a>(conditions: impl Iterator<Item = &'a Condition>) -> Vec<Condition> {
    let mut seen = BTreeSet::new();
    let distinct =
        conditions.filter(|condition| seen.insert(BTreeSet::from_iter(condition.facts())));
    distinct.take(MOST_ALTERNATIVES).cloned().collect()
}

/// The conditions with the fewest terms that are right about all of `sample`, best first.
fn shortest(sample: &[Example]) -> Vec<Condition> {
    let (mut inside, mut outside) = (0, 0);
    for (bit, example) in sample.iter().enumerate() {
        let side: &mut MachineSet = if example.is_inside { &mut inside } else { &mut outside };
        *side |= 1 << bit;
    }
    let splits = splits(sample);
    let splits: Vec<_> = splits.iter().collect();
    for terms in 1..=MOST_TERMS {
        let mut found = solve(&splits, inside, outside, terms);
        if !found.is_empty() {
            found.sort_by_key(|&(rank, _)| rank);
            return found.into_iter().map(|(_, condition)| condition).collect();
        }
    }
    Vec::new()
}

/// A condition with its rank, where lower is better.
type Ranked = (usize, Condition);

/// The terms that divide the sample in one way. On any other machine of it they are unknown.
struct Split {
    true_on: MachineSet,
    false_on: MachineSet,
    /// Best first.
    terms: Vec<Ranked>,
}

impl Split {
    fn covers(&self, machines: MachineSet) -> bool {
        machines & !self.true_on == 0
    }

    fn spares(&self, machines: MachineSet) -> bool {
        machines & !self.false_on == 0
    }
}

/// The conditions of exactly `terms` terms that are true on `inside` and false on `outside`.
fn solve(splits: &[&Split], inside: MachineSet, outside: MachineSet, terms: usize) -> Vec<Ranked> {
    if terms == 1 {
        let exact = splits.iter().filter(|split| split.covers(inside) && split.spares(outside));
        return exact.flat_map(|split| split.terms.clone()).collect();
    }
    // A term that is joined by `and` must cover the inside, and one joined by `or` must spare the outside.
    let mut joinable = splits.to_vec();
    joinable.retain(|split| split.covers(inside) || split.spares(outside));
    let for_rest = if terms == 2 { &joinable } else { splits };
    let mut found = Vec::new();
    for split in &joinable {
        let with_and = split.covers(inside);
        let rests = match (with_and, split.spares(outside)) {
            (true, false) if outside & split.false_on != 0 => {
                solve(for_rest, inside, outside & !split.false_on, terms - 1)
            }
            (false, true) if inside & split.true_on != 0 => {
                solve(for_rest, inside & !split.true_on, outside, terms - 1)
            }
            _ => continue,
        };
        let (rank, term) = &split.terms[0];
        for (rest_rank, rest) in rests {
            found.push((rank + rest_rank, joined(term.clone(), rest, with_and)));
        }
        if found.len() > MOST_CANDIDATES {
            break;
        }
    }
    found
}

fn joined(term: Condition, rest: Condition, with_and: bool) -> Condition {
    match (rest, with_and) {
        (Condition::All(parts), true) => Condition::All([vec![term], parts].concat()),
        (Condition::Any(parts), false) => Condition::Any([vec![term], parts].concat()),
        (rest, true) => Condition::All(vec![term, rest]),
        (rest, false) => Condition::Any(vec![term, rest]),
    }
}

/// Every way in which one term can divide `sample`, best first.
fn splits(sample: &[Example]) -> Vec<Split> {
    // Nobody could act on a condition of raw attributes, and a row's id explains nothing.
    let names: BTreeSet<_> = sample
        .iter()
        .flat_map(|example| example.facts.known.keys())
        .filter(|&name| name != "row.id" && !name.starts_with("gpu.attribute("))
        .collect();
    let mut terms = Vec::new();
    for name in names {
        let (values, holders) = values_of(name, sample);
        if values.len() < 2 {
            continue;
        }
        for term in questions(name, &values) {
            let (mut true_on, mut false_on) = (0, 0);
            for &machines in &holders {
                // The machines that share a value all answer as the first of them does.
                match term.evaluate(sample[machines.trailing_zeros() as usize].facts) {
                    Some(true) => true_on |= machines,
                    Some(false) => false_on |= machines,
                    None => {}
                }
            }
            terms.push((rank(name, &term), term, (true_on, false_on)));
        }
    }
    terms.sort_by_key(|&(rank, ..)| rank);
    let mut alike = IndexMap::<_, Vec<Ranked>>::new();
    for (rank, term, sides) in terms {
        alike.entry(sides).or_default().push((rank, term));
    }
    let each = alike.into_iter();
    each.map(|((true_on, false_on), terms)| Split { true_on, false_on, terms }).collect()
}

/// The distinct values of the fact `name`, and the machines that have each.
fn values_of<'a>(name: &str, sample: &[Example<'a>]) -> (Vec<&'a Value>, Vec<MachineSet>) {
    let (mut values, mut holders) = (Vec::new(), Vec::new());
    for (bit, example) in sample.iter().enumerate() {
        let Some(value) = example.facts.get(name) else { continue };
        if let Some(known) = values.iter().position(|&known| known == value) {
            holders[known] |= 1 << bit;
        } else {
            values.push(value);
            holders.push(1 << bit);
        }
    }
    (values, holders)
}

/// How unlikely a term is as an explanation.
fn rank(name: &str, term: &Condition) -> usize {
    let listed =
        catalog::lookup(name).and_then(|own| CATALOG.iter().position(|spec| spec.name == own.name));
    let of_fact = match TELLING.iter().position(|&telling| telling == name) {
        Some(position) => position,
        None if ["gpu.memory_gib", "container", "display"].contains(&name) => 100,
        None => TELLING.len() + listed.unwrap_or(CATALOG.len()),
    };
    let of_form = match term {
        Condition::Term(_, Check::Compare(Operator::NotEqual, _)) => 60,
        Condition::Term(_, Check::Compare(Operator::Equal, Literal::Number(_))) => 1,
        _ => 0,
    };
    2 * of_fact + of_form
}

/// Every way in which one term can split these values of a fact.
fn questions(name: &str, values: &[&Value]) -> Vec<Condition> {
    let Some(kind) = catalog::lookup(name).map(|spec| spec.kind) else { return Vec::new() };
    let is_set = Condition::Term(name.to_owned(), Check::IsSet);
    let mut terms = Vec::new();
    if kind == FactType::Bool
        || matches!(kind, FactType::Package | FactType::Loose) && values.contains(&&Value::Absent)
    {
        terms.extend([is_set.clone(), is_set.negated()]);
    }
    for value in values.iter().filter(|value| !matches!(value, Value::Absent | Value::Bool(_))) {
        let text = value.to_string();
        let parts: Vec<_> = version::parts(&text).iter().map(u64::to_string).collect();
        let literals = match kind {
            FactType::Number => vec![Literal::Number(text)],
            // The shortest spelling that makes a split comes first, and so is the one that is shown.
            FactType::Version | FactType::Package => {
                let shortest = if name == "driver.version" { 1 } else { parts.len().clamp(1, 2) };
                (shortest..=parts.len())
                    .map(|length| Literal::Number(parts[..length].join(".")))
                    .collect()
            }
            FactType::Loose if version::is_version(&text) => vec![Literal::Number(text)],
            _ => vec![Literal::Text(text)],
        };
        for literal in literals {
            let operators =
                [Operator::Less, Operator::AtLeast, Operator::Equal, Operator::NotEqual];
            let fitting = operators
                .into_iter()
                .filter(|operator| !operator.orders() || matches!(literal, Literal::Number(_)));
            terms.extend(
                fitting.map(|operator| Condition::compare(name, operator, literal.clone())),
            );
        }
    }
    terms
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::condition::Vocabulary;

    /// A number that looks random, and is the same on every run.
    fn noise(machine: usize, purpose: u64) -> u64 {
        xxhash_rust::xxh3::xxh3_64_with_seed(&(machine as u64).to_le_bytes(), purpose)
    }

    /// Nearly every machine has a driver of its own.
    fn fleet() -> Vec<Facts> {
        let each = (0..3000).map(|number| {
            let mut facts = Facts::default();
            facts.set("driver.version", format!("{}.{}", 500 + noise(number, 0) % 90, number));
            for (purpose, flag) in (1..).zip(["wsl", "gpu.tma", "gpu.mig", "gpu.vmm"]) {
                facts.set(flag, noise(number, purpose).is_multiple_of(2));
            }
            facts
        });
        each.collect()
    }

    fn best(fleet: &[Facts], is_inside: impl Fn(usize) -> bool) -> Option<Condition> {
        let (mut inside, mut outside) = (Vec::new(), Vec::new());
        for (number, facts) in fleet.iter().enumerate() {
            if is_inside(number) { &mut inside } else { &mut outside }.push(facts);
        }
        separating(&inside, &outside).into_iter().next()
    }

    #[test]
    fn a_planted_condition_is_found_among_thousands_of_machines() {
        let fleet = fleet();
        for text in [
            "gpu.mig",
            "driver.version < 537",
            "wsl and driver.version >= 571",
            "gpu.tma and (wsl or driver.version < 512)",
        ] {
            let planted = Condition::parse(text, &Vocabulary::default()).unwrap();
            let found = best(&fleet, |number| planted.holds(&fleet[number])).expect(text);
            assert_eq!(found.terms().len(), planted.terms().len(), "{found}");
            assert!(
                fleet.iter().all(|facts| found.holds(facts) == planted.holds(facts)),
                "{found}"
            );
        }
    }

    #[test]
    fn what_fits_only_a_sample_is_not_proposed() {
        let fleet = fleet();
        assert_eq!(best(&fleet, |number| noise(number, 9).is_multiple_of(3)), None);
        // `wsl` would do, but for one machine whose twin is on the other side.
        let mut fleet = fleet;
        fleet[2999] = fleet[1234].clone();
        let is_wsl = |number: usize| fleet[number].get("wsl") == Some(&Value::Bool(true));
        assert_eq!(best(&fleet, |number| is_wsl(number) != (number == 2999)), None);
    }
}
