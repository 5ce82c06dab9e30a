//! What can be seen to be wrong with a config without any hardware.

use std::collections::{BTreeSet, HashMap};

use crate::condition::Condition;
use crate::config::{Config, Suite, suites_left};
use crate::facts::catalog::{self, FactGroup};
use crate::plan::PlannedRow;
use crate::rule::{Effect, Rule, RuleIndex, RuleSet};
use crate::text::with_commas;

/// Each pair of rules takes a search for a machine that meets both.
const MOST_PAIRS: usize = 200_000;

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
    lints.extend(overlaps(&config.rules));
    lints.extend(config.suites.iter().filter_map(|(name, suite)| useless_when(name, suite)));
    for tier in config.budgets.keys().filter(|_| !config.rows.is_empty()) {
        lints.extend(config.plan(Some(tier)).err().map(|cause| error(format!("budget: {cause}"))));
    }
    let mut alike = HashMap::<_, Vec<&PlannedRow>>::new();
    for row in &config.rows {
        let expected =
            Condition::All(row.expect.iter().map(|expect| expect.condition.clone()).collect());
        if expected.is_satisfiable() == Some(false) {
            lints.push(error(format!(
                "row {}: impossible: no machine can meet `{expected}`",
                row.id
            )));
        }
        if let Some(label) = row.runs_on.iter().find(|label| label.contains('{')) {
            lints.push(error(format!(
                "row {}: it has no key for what is in braces in the label `{label}`",
                row.id
            )));
        }
        if !config.suites.is_empty() && suites_left(row, &config.suites).is_empty() {
            lints.push(error(format!("row {}: the `when` of each of its suites is false", row.id)));
        }
        let earlier = alike.entry((&row.keys, &row.runs_on)).or_default();
        if let Some(duplicate) = earlier.iter().find(|earlier| are_duplicates(earlier, row)) {
            lints.push(error(format!(
                "row {}: duplicate of row {}: only their ids differ",
                row.id, duplicate.id
            )));
        }
        earlier.push(row);
    }
    lints
}

fn useless_when(name: &str, suite: &Suite) -> Option<Lint> {
    let when = suite.when.as_ref()?;
    let is_of_session =
        |fact: &&str| catalog::lookup(fact).is_some_and(|spec| spec.group == FactGroup::Python);
    if let Some(fact) = when.facts().into_iter().find(is_of_session) {
        return Some(error(format!(
            "suite {name}: `{fact}` is known only once the suite runs, so its `when` cannot use it; ask for a key of the row"
        )));
    }
    let is_impossible =
        !matches!(when, Condition::Constant(_)) && when.is_satisfiable() == Some(false);
    is_impossible
        .then(|| error(format!("suite {name}: impossible condition: no machine can meet `{when}`")))
}

fn overlaps(rules: &[Rule]) -> Vec<Lint> {
    let set = RuleSet::new(rules.to_vec());
    let pairs = (0..rules.len())
        .flat_map(|narrow| wider(&set, narrow).into_iter().map(move |wide| (wide, narrow)));
    let clashing =
        pairs.filter(|&(wide, narrow)| can_clash(&rules[wide].effect, &rules[narrow].effect));
    let pairs: Vec<_> = clashing.take(MOST_PAIRS + 1).collect();
    if pairs.len() > MOST_PAIRS {
        return vec![error(format!(
            "more than {} pairs of skips and xfails name the same tests, which is too many to compare",
            with_commas(MOST_PAIRS)
        ))];
    }
    let mut seen = BTreeSet::new();
    let each = pairs.into_iter().filter_map(|(wide, narrow)| {
        let is_new = |lint: &Lint| seen.insert((wide.min(narrow), wide.max(narrow), lint.is_error));
        overlap(&rules[wide], &rules[narrow]).filter(is_new)
    });
    each.collect()
}

fn can_clash(wide: &Effect, narrow: &Effect) -> bool {
    match (wide, narrow) {
        (Effect::Skip, Effect::Skip | Effect::Xfail { .. }) => true,
        (Effect::Xfail { fails, .. }, Effect::Xfail { fails: other, .. }) => fails == other,
        _ => false,
    }
}

/// The other rules that select every test that the rule number `narrow` does.
fn wider(set: &RuleSet, narrow: usize) -> Vec<usize> {
    let own = &set.rules()[narrow].selector;
    // A pattern that matches another one's text matches all that the other does.
    let patterns = own.tests.iter().map(String::as_str).chain(own.tests.is_empty().then_some("*"));
    let naming_all = patterns.map(|pattern| set.naming(pattern)).reduce(|mut all, next| {
        all.retain(|rule| next.contains(rule));
        all
    });
    let takes_in = |wide: &[String], narrow: &[String]| {
        wide.is_empty() || !narrow.is_empty() && narrow.iter().all(|name| wide.contains(name))
    };
    let others =
        naming_all.into_iter().flatten().map(RuleIndex::index).filter(|&wide| wide != narrow);
    let wider = others.filter(|&wide| {
        let wide = &set.rules()[wide].selector;
        takes_in(&wide.suites, &own.suites) && takes_in(&wide.markers, &own.markers)
    });
    wider.collect()
}

fn are_duplicates(a: &PlannedRow, b: &PlannedRow) -> bool {
    let says_anything = !a.keys.is_empty() || !a.runs_on.is_empty();
    says_anything
        && a.keys == b.keys
        && *b
            == PlannedRow {
                id: b.id.clone(),
                required: b.required,
                values: b.values.clone(),
                ..a.clone()
            }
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

/// `wide` selects every test that `narrow` does, and their effects can clash.
fn overlap(wide: &Rule, narrow: &Rule) -> Option<Lint> {
    let both = Condition::All(vec![wide.when.clone(), narrow.when.clone()]);
    let (is_error, what) = match (&wide.effect, &narrow.effect) {
        _ if both.is_satisfiable() != Some(true) => return None,
        (Effect::Skip, _) if narrow.when.implies(&wide.when) => {
            (true, "which skips these tests wherever this rule would apply".into())
        }
        (Effect::Skip, Effect::Xfail { .. }) if wide.source != narrow.source => {
            (false, format!("whose skip wins where `{both}`"))
        }
        (Effect::Xfail { .. }, _) => {
            (true, format!("which expects the same failure where `{both}`"))
        }
        _ => return None,
    };
    Some(Lint {
        is_error,
        message: format!("{}: overlaps the rule at {}, {what}", narrow.source, wide.source),
    })
}
