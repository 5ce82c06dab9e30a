//! Whether any machine could meet a condition.
//!
//! Only a few values of each fact can matter: those that the condition names, and their neighbours.
//! The search tries them fact by fact, and three-valued logic cuts it short.

use std::sync::LazyLock;

use super::{Check, Condition, Literal, Vocabulary};
use crate::facts::catalog::{self, FactType};
use crate::facts::{Facts, Value};
use crate::version;

/// After this many terms have been evaluated, the answer is "cannot tell".
const MOST_WORK: usize = 1_000_000;

/// What holds of every real machine.
static LAWS: LazyLock<Vec<Condition>> = LazyLock::new(|| {
    let laws = [
        r#"os == "linux" or not (wsl or tegra or gpu.driver_model == "none")"#,
        r#"os == "windows" or wsl or gpu.driver_model == "none""#,
        r#"arch == "aarch64" or not tegra"#,
        "gpu.cc >= 9 or not (gpu.tma or gpu.cluster_launch)",
        // sm_100 is 10.0, and is sometimes written as 100.
        "gpu.cc < 30",
        "gpu.count >= 0 and (gpu.count >= 2 or not gpu.p2p)",
    ];
    laws.into_iter()
        .map(|law| Condition::parse(law, &Vocabulary::default()).expect("a valid condition"))
        .collect()
});

impl Condition {
    /// `None` where that depends on a regular expression, or takes too long to find out.
    pub fn is_satisfiable(&self) -> Option<bool> {
        let own = self.facts();
        let bears_on_it = |law: &&Self| law.facts().iter().any(|fact| own.contains(fact));
        let whole = Self::All(
            std::iter::once(self).chain(LAWS.iter().filter(bears_on_it)).cloned().collect(),
        );
        let terms = whole.terms();
        let choices = whole.facts().into_iter().filter_map(|fact| {
            let checks: Vec<_> =
                terms.iter().filter(|(name, _)| *name == fact).map(|&(_, check)| check).collect();
            Some((fact, candidates(fact, &checks)?))
        });
        let mut steps = MOST_WORK / terms.len().max(50);
        search(&whole, &choices.collect::<Vec<_>>(), &mut Facts::default(), &mut steps)
    }

    /// Whether `other` is certain to hold wherever this does.
    pub fn implies(&self, other: &Self) -> bool {
        self == other
            || Self::All(vec![self.clone(), other.clone().negated()]).is_satisfiable()
                == Some(false)
    }
}

/// Whether some choice of values, for the facts that are not yet set, makes `condition` hold.
fn search(
    condition: &Condition,
    choices: &[(&str, Vec<Value>)],
    facts: &mut Facts,
    steps: &mut usize,
) -> Option<bool> {
    *steps = steps.checked_sub(1)?;
    let answer = condition.evaluate(facts);
    let (None, [(fact, values), rest @ ..]) = (answer, choices) else { return answer };
    let mut result = Some(false);
    for value in values {
        facts.set(fact, value.clone());
        match search(condition, rest, facts, steps) {
            Some(true) => return Some(true),
            Some(false) => {}
            None => result = None,
        }
    }
    facts.known.remove(*fact);
    result
}

/// Values that between them give every combination of answers to `checks`.
fn candidates(fact: &str, checks: &[&Check]) -> Option<Vec<Value>> {
    let kind = catalog::lookup(fact)?.kind;
    let mut values: Vec<Value> = match kind {
        FactType::Bool => return Some(vec![true.into(), false.into()]),
        FactType::Choice(choices) => {
            return Some(choices.iter().map(|&choice| choice.into()).collect());
        }
        FactType::Package | FactType::Loose => vec![Value::Absent, "other".into(), "0".into()],
        FactType::Text => vec!["other".into()],
        FactType::Version => vec!["0".into()],
        FactType::Number => Vec::new(),
    };
    for check in checks {
        let literals = match check {
            Check::IsSet => &[][..],
            Check::Compare(_, literal) => std::slice::from_ref(literal),
            Check::In(literals) => literals,
            Check::Matches(_) => return None,
        };
        for literal in literals {
            let value = literal.value_of(fact);
            match (value.as_number(), literal) {
                (Some(number), _) => {
                    let step = if fact == "gpu.memory_gib" { 0.001 } else { 1.0 };
                    values.extend([number - step, number + step].map(Value::Decimal));
                }
                (None, Literal::Number(text)) => {
                    let mut next = version::parts(text);
                    if let Some(last) = next.last_mut() {
                        *last = last.saturating_add(1);
                    }
                    values
                        .push(next.iter().map(u64::to_string).collect::<Vec<_>>().join(".").into());
                }
                _ => {}
            }
            values.push(value);
        }
    }
    Some(values)
}
