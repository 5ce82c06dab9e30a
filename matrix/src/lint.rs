//! What can be seen to be wrong with a config without any hardware.

use std::collections::BTreeSet;

use crate::condition::Condition;
use crate::config::Config;
use crate::plan::PlannedRow;
use crate::rule::{Effect, Rule, RuleSet};

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lint {
    /// False for what may well be meant.
    pub is_error: bool,
    pub message: String,
}

fn error(message: String) -> Lint {
    Lint { is_error: true, message }
}

pub fn check(config: &Config) -> Vec<Lint> {
    let mut lints: Vec<_> = config.rules.iter().filter_map(impossible).collect();
    let rules = RuleSet::new(config.rules.clone());
    let mut pairs = BTreeSet::new();
    for (narrow, rule) in config.rules.iter().enumerate() {
        // A pattern that matches another one's text matches all that the other does.
        let patterns = rule
            .selector
            .tests
            .iter()
            .map(String::as_str)
            .chain(rule.selector.tests.is_empty().then_some("*"));
        let mut covering = patterns.map(|pattern| rules.naming(pattern));
        let all = covering.next().map(|first| {
            covering.fold(first, |all, next| {
                all.into_iter().filter(|rule| next.contains(rule)).collect()
            })
        });
        for wide in
            all.into_iter().flatten().map(|wide| wide as usize).filter(|&wide| wide != narrow)
        {
            let lint = overlap(&config.rules[wide], rule);
            lints.extend(
                lint.filter(|lint| {
                    pairs.insert((wide.min(narrow), wide.max(narrow), lint.is_error))
                }),
            );
        }
    }
    for (index, row) in config.rows.iter().enumerate() {
        let expected =
            Condition::All(row.expect.iter().map(|expect| expect.condition.clone()).collect());
        if expected.is_satisfiable() == Some(false) {
            lints.push(error(format!(
                "row {}: impossible: no machine can meet `{expected}`",
                row.id
            )));
        }
        if let Some(twin) = config.rows[..index].iter().find(|earlier| are_twins(earlier, row)) {
            lints.push(error(format!(
                "row {}: duplicate of row {}: only their ids differ",
                row.id, twin.id
            )));
        }
    }
    lints
}

fn are_twins(a: &PlannedRow, b: &PlannedRow) -> bool {
    let says_anything = !a.keys.is_empty() || !a.runs_on.is_empty();
    says_anything
        && a.keys == b.keys
        && *b == PlannedRow { id: b.id.clone(), required: b.required, ..a.clone() }
}

fn impossible(rule: &Rule) -> Option<Lint> {
    let is_impossible = |condition: &Condition| {
        !matches!(condition, Condition::Constant(_)) && condition.is_satisfiable() == Some(false)
    };
    let what = match (&rule.effect, &rule.when) {
        (Effect::Skip, Condition::Not(requirement)) if is_impossible(requirement) => {
            format!("no machine can meet `{requirement}`, so these tests never run")
        }
        (_, when) if is_impossible(when) => {
            format!("no machine can meet `{when}`, so this rule never applies")
        }
        _ => return None,
    };
    Some(error(format!("{}: impossible condition: {what}", rule.source)))
}

/// `wide` names every test that `narrow` names.
fn overlap(wide: &Rule, narrow: &Rule) -> Option<Lint> {
    let takes_in = |wide: &[String], narrow: &[String]| {
        wide.is_empty() || !narrow.is_empty() && narrow.iter().all(|name| wide.contains(name))
    };
    if !takes_in(&wide.selector.suites, &narrow.selector.suites)
        || !takes_in(&wide.selector.markers, &narrow.selector.markers)
    {
        return None;
    }
    let both = Condition::All(vec![wide.when.clone(), narrow.when.clone()]);
    let (is_error, what) = match (&wide.effect, &narrow.effect) {
        (Effect::Skip, Effect::Skip | Effect::Xfail { .. })
        | (Effect::Xfail { .. }, Effect::Xfail { .. })
            if both.is_satisfiable() != Some(true) =>
        {
            return None;
        }
        (Effect::Skip, Effect::Skip | Effect::Xfail { .. }) if narrow.when.implies(&wide.when) => {
            (true, "which skips these tests wherever this rule would apply".into())
        }
        (Effect::Skip, Effect::Xfail { .. }) if wide.source != narrow.source => {
            (false, format!("whose skip wins where `{both}`"))
        }
        (Effect::Xfail { fails, .. }, Effect::Xfail { fails: other, .. }) if fails == other => {
            (true, format!("which expects the same failure where `{both}`"))
        }
        _ => return None,
    };
    Some(Lint {
        is_error,
        message: format!("{}: overlaps the rule at {}, {what}", narrow.source, wide.source),
    })
}
