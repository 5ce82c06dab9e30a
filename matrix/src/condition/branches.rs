//! The separate ways in which a condition can hold.
//!
//! `os == "windows" and (wsl or gpu.cc in [7.5, 8.0])` has three branches, each of them an `and` of
//! terms. A machine that meets one says nothing about the machines that meet the others.

use regex_syntax::ast::{self, Alternation, Ast};

use super::{Check, Condition, Expression, Operator};

/// Each `and` of `or`s multiplies the branches.
const MOST_BRANCHES: usize = 1024;

/// Terms and negated terms that must all hold.
type Branch = Vec<Condition>;

impl Condition {
    /// Conditions with no alternatives in them, whose `or` is this one. `None` if there are too many.
    pub fn branches(&self) -> Option<Vec<Self>> {
        let each = branches(self, true)?.into_iter().map(|mut terms| match terms.len() {
            0 => Self::Constant(true),
            1 => terms.remove(0),
            _ => Self::All(terms),
        });
        Some(each.collect())
    }
}

/// The ways in which `condition` can come out as `wanted`.
fn branches(condition: &Condition, wanted: bool) -> Option<Vec<Branch>> {
    let found = match (condition, wanted) {
        (Condition::Constant(value), _) if *value == wanted => vec![Branch::new()],
        (Condition::Constant(_), _) => Vec::new(),
        (Condition::Not(inner), _) => branches(inner, !wanted)?,
        (Condition::Term(..), false) => vec![vec![condition.clone().negated()]],
        (Condition::Term(fact, check), true) => {
            let checks = alternatives(check)?.into_iter();
            checks.map(|check| vec![Condition::Term(fact.clone(), check)]).collect()
        }
        (Condition::Any(parts), true) | (Condition::All(parts), false) => {
            let mut either = Vec::new();
            for part in parts {
                either.extend(branches(part, wanted)?);
            }
            either
        }
        (Condition::All(parts), true) | (Condition::Any(parts), false) => {
            let mut all = vec![Branch::new()];
            for part in parts {
                all = both(&all, &branches(part, wanted)?)?;
            }
            all
        }
    };
    (found.len() <= MOST_BRANCHES).then_some(found)
}

fn both(left: &[Branch], right: &[Branch]) -> Option<Vec<Branch>> {
    if left.len() * right.len() > MOST_BRANCHES {
        return None;
    }
    let mut pairs = Vec::new();
    for first in left {
        pairs.extend(right.iter().map(|second| [&first[..], second].concat()));
    }
    Some(pairs)
}

/// A list has one for each value, and a regular expression one for each side of a `|`.
fn alternatives(check: &Check) -> Option<Vec<Check>> {
    match check {
        Check::In(literals) => Some(
            literals.iter().map(|value| Check::Compare(Operator::Equal, value.clone())).collect(),
        ),
        Check::Matches(expression) => {
            let texts = without_alternations(expression.clone().into())?.into_iter();
            texts.map(|text| Expression::try_from(text).ok().map(Check::Matches)).collect()
        }
        Check::IsSet | Check::Compare(..) => Some(vec![check.clone()]),
    }
}

/// `A(1|8)00` gives `A(1)00` and `A(8)00`.
fn without_alternations(expression: String) -> Option<Vec<String>> {
    let (mut pending, mut done) = (vec![expression], Vec::new());
    while let Some(text) = pending.pop() {
        let tree = ast::parse::Parser::new().parse(&text).ok()?;
        let Some(Alternation { span, asts }) = first_alternation(&tree) else {
            done.push(text);
            continue;
        };
        let (before, after) = (&text[..span.start.offset], &text[span.end.offset..]);
        for side in asts.iter().rev().map(Ast::span) {
            pending.push([before, &text[side.start.offset..side.end.offset], after].concat());
        }
        if pending.len() + done.len() > MOST_BRANCHES {
            return None;
        }
    }
    Some(done)
}

fn first_alternation(tree: &Ast) -> Option<&Alternation> {
    match tree {
        Ast::Alternation(alternation) => Some(alternation),
        Ast::Group(group) => first_alternation(&group.ast),
        Ast::Concat(concat) => concat.asts.iter().find_map(first_alternation),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::condition::Vocabulary;

    fn of(text: &str) -> Option<Vec<String>> {
        let branches = Condition::parse(text, &Vocabulary::default()).unwrap().branches()?;
        Some(branches.iter().map(Condition::to_string).collect())
    }

    #[test]
    fn every_spelling_of_an_alternative_makes_a_branch() {
        for (text, expected) in [
            ("true", &["true"][..]),
            ("wsl and not tegra", &["wsl and not tegra"]),
            ("not (wsl and gpu.tma)", &["not wsl", "not gpu.tma"]),
            ("not (wsl or tegra)", &["not wsl and not tegra"]),
            ("display and (wsl or tegra)", &["display and wsl", "display and tegra"]),
            ("gpu.cc in [7.5, 8.0]", &["gpu.cc == 7.5", "gpu.cc == 8.0"]),
            (
                "gpu.name matches 'A(1|8)00|[T|]4'",
                &[
                    r#"gpu.name matches "A(1)00""#,
                    r#"gpu.name matches "A(8)00""#,
                    r#"gpu.name matches "[T|]4""#,
                ],
            ),
        ] {
            assert_eq!(of(text).unwrap(), expected);
        }
    }

    #[test]
    fn too_many_branches_are_not_listed() {
        assert_eq!(of(&["(wsl or tegra)"; 40].join(" and ")), None);
        assert_eq!(of(&format!("gpu.name matches '{}'", "(a|b)".repeat(40))), None);
    }
}
