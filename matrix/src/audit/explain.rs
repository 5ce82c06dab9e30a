//! One test's story: its verdict on every row, why, and when that began.

use schemars::JsonSchema;
use serde::Serialize;

use super::evidence::{Evidence, Sample};
use crate::compare::drift;
use crate::matrix::Drift;
use crate::pattern::PatternSet;
use crate::report::Origin;
use crate::rule::RuleSet;
use crate::verdict::Verdict;

#[derive(Debug, Serialize, JsonSchema)]
pub struct Explanation {
    pub suite: String,
    pub test: String,
    pub rows: Vec<RowStory>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct RowStory {
    pub row: String,
    pub verdict: Verdict,
    pub reason: String,
    pub location: Option<String>,
    /// The latest run that has the test on this row.
    pub origin: Origin,
    /// Each rule that names the test, whether it applied here, and the facts behind that.
    pub rules: Vec<String>,
    /// Oldest first. Of unmerged code, only the latest run is here.
    pub history: Vec<Verdict>,
    pub flip: Option<Flip>,
}

/// The first run that had the present verdict, after one that had another.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Flip {
    pub from: Verdict,
    pub last_before: Origin,
    pub first_after: Origin,
    /// The facts that changed between the two.
    pub drift: Vec<Drift>,
}

/// The tests that `pattern` names, or if it names none, those whose id contains it. At most `limit`, and how many in all.
pub fn explain(evidence: &Evidence, pattern: &str, limit: usize) -> (Vec<Explanation>, usize) {
    let patterns = PatternSet::new(&[pattern, &format!("*::{pattern}"), &format!("*{pattern}*")]);
    let closeness = evidence
        .tests
        .iter()
        .enumerate()
        .filter_map(|(number, test)| Some((*patterns.matching(&test.id).first()?, number)));
    let matches: Vec<_> = closeness.collect();
    let closest = matches.iter().map(|&(closeness, _)| closeness).min();
    let tests: Vec<_> = matches
        .into_iter()
        .filter(|&(closeness, _)| Some(closeness) == closest)
        .map(|(_, test)| test)
        .collect();
    let rules = RuleSet::new(evidence.latest_rules.clone());
    let explanations = tests.iter().take(limit).map(|&test| Explanation {
        suite: evidence.tests[test].suite.clone(),
        test: evidence.tests[test].id.clone(),
        rows: (0..evidence.rows.len())
            .filter_map(|row| story(evidence, &rules, test, row))
            .collect(),
    });
    (explanations.collect(), tests.len())
}

fn story(evidence: &Evidence, rules: &RuleSet, test: usize, row: usize) -> Option<RowStory> {
    let verdict =
        |sample: &Sample| sample.result.map_or(Verdict::NotRun, crate::matrix::TestResult::verdict);
    let mut samples: Vec<_> =
        evidence.samples(test, row).filter(|sample| sample.result.is_some()).collect();
    let latest = *samples.first()?;
    samples.retain(|sample| {
        std::ptr::eq(sample.run, latest.run) || sample.run.origin.is_of_default_branch()
    });
    let since = samples.iter().take_while(|sample| verdict(sample) == verdict(&latest)).count();
    let id = &evidence.rows[row].id;
    let described = evidence.tests[test].selected_by(rules).into_iter().map(|index| {
        let rule = &rules.rules()[index as usize];
        let facts = &latest.visit.facts;
        let applies = if rule.when.holds(facts) || latest.rule() == Some(rule) {
            "applies"
        } else {
            "does not apply"
        };
        format!("{} ({}) {applies}: {}", rule.source, rule.spelled(), rule.when.evidence(facts))
            .trim_end_matches(": ")
            .to_owned()
    });
    Some(RowStory {
        row: id.clone(),
        verdict: verdict(&latest),
        reason: latest.reason(),
        location: latest.location().map(str::to_owned),
        origin: Origin { outside_ci: latest.visit.outside_ci, ..latest.run.origin.clone() },
        rules: described.collect(),
        history: samples.iter().rev().map(verdict).collect(),
        flip: samples.get(since).map(|before| Flip {
            from: verdict(before),
            last_before: before.run.origin.clone(),
            first_after: samples[since - 1].run.origin.clone(),
            drift: drift(id, &before.visit.facts, &samples[since - 1].visit.facts),
        }),
    })
}
