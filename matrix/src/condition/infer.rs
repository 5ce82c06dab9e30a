//! Finds the shortest conditions that tell one set of machines from another.
//!
//! Every question that splits the machines becomes a term with two bit sets: where it is true and
//! where it is false. A condition of up to three terms is always `term and REST` or `term or REST`,
//! so the search peels off one term at a time, and it is exhaustive.

use std::collections::BTreeSet;

use fixedbitset::FixedBitSet;
use indexmap::IndexMap;

use super::{Check, Condition, Literal, Operator};
use crate::facts::catalog::{self, CATALOG, FactType};
use crate::facts::{Facts, Value};
use crate::version;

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

/// The shortest conditions that are true on all of `inside` and false on all of `outside`, best first.
///
/// Empty if no condition of up to three terms is. A fact that is unknown on a machine decides nothing there.
pub fn separating(inside: &[&Facts], outside: &[&Facts]) -> Vec<Condition> {
    if inside.is_empty() || outside.is_empty() {
        return Vec::new();
    }
    let machines = [inside, outside].concat();
    let splits = splits(&machines);
    let among = |range| {
        let mut set = FixedBitSet::with_capacity(machines.len());
        set.insert_range(range);
        set
    };
    let (inside, outside) = (among(0..inside.len()), among(inside.len()..machines.len()));
    let mut found = (1..=MOST_TERMS)
        .map(|terms| solve(&splits, &inside, &outside, terms))
        .find(|found| !found.is_empty())
        .unwrap_or_default();
    found.sort_by_key(|&(rank, _)| rank);
    let mut seen = BTreeSet::new();
    let is_new = |condition: &Condition| {
        seen.insert(condition.facts().into_iter().map(str::to_owned).collect::<BTreeSet<_>>())
    };
    found
        .into_iter()
        .map(|(_, condition)| condition)
        .filter(is_new)
        .take(MOST_ALTERNATIVES)
        .collect()
}

/// A condition with its rank, where lower is better.
type Ranked = (usize, Condition);
/// By where they are true and where false, the terms that split the machines alike.
type Splits = IndexMap<(FixedBitSet, FixedBitSet), Vec<Ranked>>;

fn solve(
    splits: &Splits,
    inside: &FixedBitSet,
    outside: &FixedBitSet,
    terms: usize,
) -> Vec<Ranked> {
    let mut found = Vec::new();
    for ((true_on, false_on), alike) in splits {
        let (covers, spares) = (inside.is_subset(true_on), outside.is_subset(false_on));
        let without = |set: &FixedBitSet, settled| {
            let mut rest = set.clone();
            rest.difference_with(settled);
            rest
        };
        let rests = match (covers, spares, terms) {
            (true, true, 1) => {
                found.extend(alike.iter().cloned());
                continue;
            }
            (true, false, 2..) if !outside.is_disjoint(false_on) => {
                solve(splits, inside, &without(outside, false_on), terms - 1)
            }
            (false, true, 2..) if !inside.is_disjoint(true_on) => {
                solve(splits, &without(inside, true_on), outside, terms - 1)
            }
            _ => continue,
        };
        let (rank, term) = &alike[0];
        found.extend(
            rests
                .into_iter()
                .map(|(rest_rank, rest)| (rank + rest_rank, joined(term.clone(), rest, covers))),
        );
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

fn splits(machines: &[&Facts]) -> Splits {
    // Nobody could act on a condition of raw attributes, and a row's id explains nothing.
    let is_useful = |name: &&str| *name != "row.id" && !name.starts_with("gpu.attribute(");
    let names: BTreeSet<_> = machines
        .iter()
        .flat_map(|facts| facts.known.keys())
        .map(String::as_str)
        .filter(is_useful)
        .collect();
    let mut terms = Vec::new();
    for name in names {
        let mut values: Vec<&Value> = Vec::new();
        for value in machines.iter().filter_map(|facts| facts.get(name)) {
            if !values.contains(&value) {
                values.push(value);
            }
        }
        if values.len() > 1 {
            terms
                .extend(questions(name, &values).into_iter().map(|term| (rank(name, &term), term)));
        }
    }
    terms.sort_by_key(|&(rank, _)| rank);
    let mut splits = Splits::new();
    for (rank, term) in terms {
        let (mut true_on, mut false_on) = (
            FixedBitSet::with_capacity(machines.len()),
            FixedBitSet::with_capacity(machines.len()),
        );
        for (index, facts) in machines.iter().enumerate() {
            match term.evaluate(facts) {
                Some(true) => true_on.insert(index),
                Some(false) => false_on.insert(index),
                None => {}
            }
        }
        splits.entry((true_on, false_on)).or_default().push((rank, term));
    }
    splits
}

fn rank(name: &str, term: &Condition) -> usize {
    let listed = || {
        CATALOG
            .iter()
            .position(|spec| catalog::lookup(name).is_some_and(|own| own.name == spec.name))
    };
    let of_fact = match TELLING.iter().position(|&telling| telling == name) {
        Some(position) => position,
        None if ["gpu.memory_gib", "container", "display"].contains(&name) => 100,
        None => TELLING.len() + listed().unwrap_or(CATALOG.len()),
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
