//! Kleene's three-valued logic: `None` is unknown, and stays so unless the rest decides.

use std::cmp::Ordering;
use std::ops::Bound::{Included, Unbounded};

use super::{Check, Condition, Literal, Operator};
use crate::facts::catalog::{self, FactType};
use crate::facts::{Facts, Value};
use crate::version;

/// How the name of a fact starts whose value is the answer to a condition.
const ANSWER: &str = "unmasked: ";

impl Condition {
    pub fn evaluate(&self, facts: &Facts) -> Option<bool> {
        match self {
            Self::Constant(value) => Some(*value),
            Self::Term(fact, check) => check.evaluate(facts.get(fact)?),
            Self::Not(inner) => inner.evaluate(facts).map(|value| !value),
            Self::All(parts) => decided_by(false, parts.iter().map(|part| part.evaluate(facts))),
            Self::Any(parts) => decided_by(true, parts.iter().map(|part| part.evaluate(facts))),
        }
    }

    /// As `evaluate`, for the facts of a report: where masking changed the answer, they have the real one.
    pub fn answer(&self, facts: &Facts) -> Option<bool> {
        let first = facts.known.range::<str, _>((Included(ANSWER), Unbounded)).next();
        let has_answers = first.is_some_and(|(name, _)| name.starts_with(ANSWER));
        match has_answers.then(|| facts.known.get(&self.answer_name())).flatten() {
            Some(&Value::Bool(answer)) => Some(answer),
            Some(_) => None,
            None => self.evaluate(facts),
        }
    }

    pub(crate) fn answer_name(&self) -> String {
        format!("{ANSWER}{self}")
    }

    /// Known to be true. Unknown is not.
    pub fn holds(&self, facts: &Facts) -> bool {
        self.answer(facts) == Some(true)
    }

    /// The values that facts must have for the condition to hold, as far as it spells them out.
    pub fn implied_values(&self) -> Vec<(String, Value)> {
        let is_flag =
            |fact: &str| catalog::lookup(fact).is_some_and(|spec| spec.kind == FactType::Bool);
        let (fact, value) = match self {
            Self::All(parts) => return parts.iter().flat_map(Self::implied_values).collect(),
            Self::Term(fact, Check::IsSet) if is_flag(fact) => (fact, Value::Bool(true)),
            Self::Not(inner) => match &**inner {
                Self::Term(fact, Check::IsSet) if is_flag(fact) => (fact, Value::Bool(false)),
                _ => return Vec::new(),
            },
            Self::Term(fact, Check::Compare(Operator::Equal, literal)) => {
                (fact, literal.value_of(fact))
            }
            _ => return Vec::new(),
        };
        vec![(fact.clone(), value)]
    }

    /// The facts behind the result: `gpu.tma is false, os is linux`.
    pub fn evidence(&self, facts: &Facts) -> String {
        self.facts().into_iter().map(|fact| facts.describe(fact)).collect::<Vec<_>>().join(", ")
    }
}

fn decided_by(decisive: bool, values: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let mut result = Some(!decisive);
    for value in values {
        match value {
            Some(value) if value == decisive => return Some(decisive),
            Some(_) => {}
            None => result = None,
        }
    }
    result
}

impl Check {
    pub(crate) fn evaluate(&self, value: &Value) -> Option<bool> {
        match self {
            Self::IsSet => Some(value.is_set()),
            Self::In(literals) => Some(literals.iter().any(|literal| equals(value, literal))),
            Self::Matches(expression) => {
                Some(*value != Value::Absent && expression.is_match(&value.to_string()))
            }
            Self::Compare(Operator::Equal, literal) => Some(equals(value, literal)),
            Self::Compare(Operator::NotEqual, literal) => Some(!equals(value, literal)),
            Self::Compare(_, _) if *value == Value::Absent => Some(false),
            Self::Compare(Operator::Less, literal) => order(value, literal).map(Ordering::is_lt),
            Self::Compare(Operator::AtMost, literal) => order(value, literal).map(Ordering::is_le),
            Self::Compare(Operator::Greater, literal) => order(value, literal).map(Ordering::is_gt),
            Self::Compare(Operator::AtLeast, literal) => order(value, literal).map(Ordering::is_ge),
        }
    }
}

impl Literal {
    /// The value that `fact` has when it equals this literal.
    pub(crate) fn value_of(&self, fact: &str) -> Value {
        let is_number = catalog::lookup(fact).is_some_and(|spec| spec.kind == FactType::Number);
        match self {
            Self::Bool(value) => Value::Bool(*value),
            Self::Number(text) if is_number && let Ok(number) = text.parse() => {
                Value::Decimal(number)
            }
            Self::Number(text) | Self::Text(text) => Value::Text(text.clone()),
        }
    }
}

fn equals(value: &Value, literal: &Literal) -> bool {
    match literal {
        Literal::Bool(wanted) => value.is_set() == *wanted,
        Literal::Number(_) => order(value, literal) == Some(Ordering::Equal),
        Literal::Text(wanted) => {
            *value != Value::Absent && value.to_string().eq_ignore_ascii_case(wanted)
        }
    }
}

fn order(value: &Value, literal: &Literal) -> Option<Ordering> {
    let Literal::Number(literal) = literal else { return None };
    match value {
        Value::Text(text) => version::compare(text, literal),
        _ => value.as_number()?.partial_cmp(&literal.parse().ok()?),
    }
}
