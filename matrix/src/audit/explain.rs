//! One test's story: its verdict on every row, why, and when that began.

use schemars::JsonSchema;
use serde::Serialize;

use super::evidence::{Evidence, KnownRow, KnownTest, Sample, Test};
use crate::compare::drift;
use crate::matrix::Drift;
use crate::pattern::PatternSet;
use crate::plan::{AllottedTests, Choice};
use crate::report::Origin;
use crate::rule::{Rule, RuleSet};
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
    /// If that run had a budget: why the cell was chosen or spared.
    pub budget: Option<String>,
    /// Each rule that names the test, whether it applied here, and the facts behind that.
    pub rules: Vec<String>,
    /// Oldest first. Of unmerged code, only the latest run is here. Runs that spared the test are not.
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
    let tests = closest_matches(evidence, pattern);
    let rules = RuleSet::new(evidence.latest_rules().to_vec());
    let explanations = tests.iter().take(limit).map(|&test| Explanation {
        suite: evidence.test(test).suite.clone(),
        test: evidence.test(test).id.clone(),
        rows: evidence.rows().filter_map(|row| story(evidence, &rules, test, row)).collect(),
    });
    (explanations.collect(), tests.len())
}

fn closest_matches(evidence: &Evidence, pattern: &str) -> Vec<KnownTest> {
    // From the closest reading to the loosest.
    let readings = PatternSet::new(&[pattern, &format!("*::{pattern}"), &format!("*{pattern}*")]);
    let mut matches: [Vec<KnownTest>; 3] = Default::default();
    for test in evidence.tests() {
        if let Some(&reading) = readings.matching(&evidence.test(test).id).first() {
            matches[reading].push(test);
        }
    }
    matches.into_iter().find(|tests| !tests.is_empty()).unwrap_or_default()
}

fn story(evidence: &Evidence, rules: &RuleSet, test: KnownTest, row: KnownRow) -> Option<RowStory> {
    let mut results = evidence.samples_with_spared(test, row).filter(|it| it.result.is_some());
    let latest = results.next()?;
    let merged = results.filter(|sample| sample.run.origin.is_of_default_branch());
    let samples: Vec<_> =
        std::iter::once(latest).chain(merged).filter(|it| !it.is_spared()).collect();
    let id = &evidence.row(row).id;
    let selecting = evidence.test(test).selected_by(rules).into_iter();
    Some(RowStory {
        row: id.clone(),
        verdict: latest.verdict()?,
        reason: latest.reason(),
        location: latest.location().map(str::to_owned),
        origin: Origin { outside_ci: latest.visit.outside_ci, ..latest.run.origin.clone() },
        budget: why_chosen(latest, evidence.test(test), id),
        rules: selecting.map(|index| describe(&rules.rules()[index.index()], latest)).collect(),
        history: samples.iter().rev().filter_map(|sample| sample.verdict()).collect(),
        flip: latest_flip(id, &samples),
    })
}

/// `chosen: it was drawn`
fn why_chosen(sample: Sample, test: &Test, row: &str) -> Option<String> {
    let suite = sample.run.allotment.as_ref()?.suite(&test.suite);
    let choice = suite.map_or(Choice::Unknown, |it| AllottedTests::new(it).choice(&test.id, row));
    Some(match (choice, sample.is_spared()) {
        (Choice::Spared, true) => format!("spared: {}", choice.reason()),
        (Choice::Spared, false) => "spared by the plan, but the job ran it".into(),
        (_, true) => format!("left out by the job, though chosen: {}", choice.reason()),
        (_, false) => format!("chosen: {}", choice.reason()),
    })
}

/// `gpumatrix.yml:3 (xfail: wsl) applies: wsl is true`
fn describe(rule: &Rule, sample: Sample) -> String {
    let applies = if sample.meets(rule) == Some(true) { "applies" } else { "does not apply" };
    let claim = format!("{} ({}) {applies}", rule.source, rule.spelled());
    let facts = rule.when.evidence(&sample.visit.facts);
    if facts.is_empty() { claim } else { format!("{claim}: {facts}") }
}

/// `samples` are newest first.
fn latest_flip(row: &str, samples: &[Sample]) -> Option<Flip> {
    let [after, before] = samples.array_windows().find(|[a, b]| a.verdict() != b.verdict())?;
    Some(Flip {
        from: before.verdict()?,
        last_before: before.run.origin.clone(),
        first_after: after.run.origin.clone(),
        drift: drift(row, &before.visit.facts, &after.visit.facts),
    })
}
