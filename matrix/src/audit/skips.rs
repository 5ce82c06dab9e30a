//! Skips that `run --challenge-skips` has shown to be too broad.
//!
//! A *challenge* runs a skipped test with its skip lifted. A skip is needless on a row only if every
//! test that it holds back there passed its challenge.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use indexmap::IndexMap;

use super::auditor::{AuditedRule, Auditor};
use super::evidence::{KnownRow, KnownTest, Sample};
use super::finding::{Finding, Kind};
use super::gaps::{Gap, caveat, listed};
use super::presence::Presence;
use crate::rule::Effect;
use crate::rule::RuleIndex;
use crate::text::{counted, some_of};
use crate::verdict::Verdict;

/// A rule of the config, or a skip in the tests' own code.
#[derive(PartialEq, Eq, Hash)]
enum Skip<'a> {
    Rule(RuleIndex),
    InCode { reason: String, location: Option<&'a str> },
}

/// What came of the challenges of one test on one row. A row has the least of its tests'.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Challenged {
    Failed,
    Untried,
    /// So many times in a row.
    Passed(usize),
}

/// Test by test: where one skip is in force, and what came of lifting it.
type Trial = Vec<(KnownTest, KnownRow, Challenged)>;

impl Auditor<'_> {
    pub(super) fn broad_skips(&self) -> Vec<Finding> {
        let mut challenges = HashMap::<_, Vec<Verdict>>::default();
        for &row in &self.rows {
            for (_, visit) in self.evidence.visits(row) {
                for &(test, verdict) in &visit.challenges {
                    challenges.entry((test, row)).or_default().push(verdict);
                }
            }
        }
        if challenges.is_empty() {
            return Vec::new();
        }
        let mut skip_rules = HashMap::<_, Vec<&AuditedRule>>::default();
        for audited in self.rules.iter().filter(|audited| audited.rule.effect == Effect::Skip) {
            for &test in &audited.tests {
                skip_rules.entry(test).or_default().push(audited);
            }
        }
        let mut trials = IndexMap::<Skip, Trial>::new();
        for test in self.evidence.tests_that_had(|result| result.verdict() == Verdict::Skipped) {
            let rules = skip_rules.get(&test).map_or(&[][..], Vec::as_slice);
            for row in self.rows_with(test) {
                let latest = self.evidence.latest(test, row);
                if let Some(skip) = latest.and_then(|sample| skip_behind(sample, rules)) {
                    let verdicts = challenges.get(&(test, row)).map_or(&[][..], Vec::as_slice);
                    trials.entry(skip).or_default().push((test, row, Challenged::of(verdicts)));
                }
            }
        }
        trials.into_iter().filter_map(|(skip, trial)| self.of_trial(skip, &trial)).collect()
    }

    fn of_trial(&self, skip: Skip, trial: &Trial) -> Option<Finding> {
        let tried: Vec<_> = trial
            .iter()
            .filter(|&&(.., outcome)| outcome != Challenged::Untried)
            .map(|&(test, row, _)| (test, row))
            .collect();
        let tests: BTreeSet<_> = tried.iter().map(|&(test, _)| test).collect();
        let rows = self.sort_rows(trial, &tests);
        let least_streak = rows.least_streak?;
        let gaps = match skip {
            Skip::Rule(index) => self.gaps_of_skip(&self.rules[index.index()], &tried),
            Skip::InCode { .. } => {
                self.row_gaps(&tests.iter().map(|&test| &*self.evidence.test(test).suite).collect())
            }
        };
        let untried_tests = trial.iter().map(|&(test, ..)| test).filter(|own| !tests.contains(own));
        let untried_tests = self.test_ids(untried_tests).into_iter().map(Gap::Test);
        let gaps: Vec<_> = untried_tests.chain(gaps).collect();

        let still_skipping = [&rows.failing[..], &rows.untried].concat();
        let conditions =
            self.separating(&[&rows.running[..], &rows.passing].concat(), &still_skipping);
        let next_step = match conditions.first() {
            None if !still_skipping.is_empty() => "no fact separates them".into(),
            None if gaps.is_empty() => {
                "remove the skip, unless it guards hardware that the fleet lacks".into()
            }
            None => format!("keep the skip only for {}", listed(&gaps)),
            Some(best) if gaps.is_empty() => format!("replace the skip with `requires: {best}`"),
            Some(best) => {
                format!(
                    "replace the skip with `requires: {best}`, but keep it for {}",
                    listed(&gaps)
                )
            }
        };
        let evidence = self.describe_challenges(&rows) + &caveat(&gaps);
        let is_certain =
            gaps.is_empty() && rows.untried.is_empty() && least_streak >= self.options.min_runs;
        let mut finding = Finding {
            tests: self.test_ids(tests),
            rows: self.row_ids(rows.passing),
            conditions,
            ..Finding::new(Kind::BroadSkip, evidence, next_step)
        };
        match skip {
            Skip::Rule(index) => {
                let audited = &self.rules[index.index()];
                if is_certain && let Some(best) = finding.conditions.first() {
                    let narrowed = audited.rule.when.clone().and(best.clone().negated());
                    finding.edit = Some(audited.edit(Some(narrowed)));
                }
                Some(finding.about(audited.rule))
            }
            Skip::InCode { reason, location } => {
                Some(Finding { reason, location: location.map(str::to_owned), ..finding })
            }
        }
    }

    /// Sorts the rows by what they show of `tests`, which are those that were challenged somewhere.
    fn sort_rows(&self, trial: &Trial, tests: &BTreeSet<KnownTest>) -> SortedRows {
        let mut outcomes = BTreeMap::new();
        for &(_, row, outcome) in trial.iter().filter(|(test, ..)| tests.contains(test)) {
            let least = outcomes.entry(row).or_insert(outcome);
            *least = outcome.min(*least);
        }
        let mut rows = SortedRows::default();
        for &row in &self.rows {
            match outcomes.get(&row) {
                Some(&Challenged::Passed(streak)) => {
                    rows.passing.push(row);
                    rows.least_streak = Some(streak.min(rows.least_streak.unwrap_or(streak)));
                }
                Some(Challenged::Failed) => rows.failing.push(row),
                Some(Challenged::Untried) => rows.untried.push(row),
                None => {
                    let latest = tests.iter().filter_map(|&test| self.evidence.latest(test, row));
                    let verdicts: BTreeSet<_> = latest.filter_map(Sample::verdict).collect();
                    if verdicts.contains(&Verdict::Skipped) {
                        rows.untried.push(row);
                    } else if verdicts.into_iter().any(Verdict::is_pass) {
                        rows.running.push(row);
                    }
                }
            }
        }
        rows
    }

    /// What a skip rule covers beyond the tests that were `tried`, each with its row.
    fn gaps_of_skip(&self, audited: &AuditedRule, tried: &[(KnownTest, KnownRow)]) -> Vec<Gap> {
        let mut gaps = self.gaps(audited, tried);
        let tried: BTreeSet<_> = tried.iter().copied().collect();
        for &row in &self.rows {
            if !audited.rule.when.holds(&self.evidence.row(row).facts) {
                continue;
            }
            // Another skip, or the module's, may have kept a test of the rule from its challenge.
            let untried = audited.tests.iter().find(|&&test| {
                !tried.contains(&(test, row))
                    && !matches!(self.evidence.presence(test, row), Presence::Absent)
            });
            gaps.extend(untried.map(|&test| self.gap_at(test, row)));
        }
        gaps
    }

    fn describe_challenges(&self, rows: &SortedRows) -> String {
        let mut parts =
            vec![format!("passes when challenged on {}", counted(rows.passing.len(), "row"))];
        for (rows, what) in [(&rows.failing, "fails on"), (&rows.untried, "was not challenged on")]
        {
            if !rows.is_empty() {
                parts.push(format!("{what} {}", some_of(&self.row_ids(rows.iter().copied()), 5)));
            }
        }
        parts.join(", and ")
    }
}

#[derive(Default)]
struct SortedRows {
    /// The skip is not in force there, and the tests pass.
    running: Vec<KnownRow>,
    passing: Vec<KnownRow>,
    failing: Vec<KnownRow>,
    untried: Vec<KnownRow>,
    /// The fewest passes in a row on any of the `passing` rows.
    least_streak: Option<usize>,
}

impl Challenged {
    /// `verdicts` are newest first. One that did not run was cut short, or met another skip.
    fn of(verdicts: &[Verdict]) -> Self {
        let streak = verdicts.iter().take_while(|verdict| verdict.is_pass()).count();
        match verdicts.iter().find(|verdict| verdict.ran()) {
            _ if streak > 0 => Self::Passed(streak),
            Some(verdict) if !verdict.is_pass() => Self::Failed,
            _ => Self::Untried,
        }
    }
}

/// The skip that decided `sample`, unless it was a rule that is no longer among `rules`.
fn skip_behind<'a>(sample: Sample<'a>, rules: &[&AuditedRule]) -> Option<Skip<'a>> {
    if sample.verdict() != Some(Verdict::Skipped) {
        return None;
    }
    if sample.rule().is_none() {
        return Some(Skip::InCode { reason: sample.reason(), location: sample.location() });
    }
    let audited = rules.iter().find(|audited| sample.was_decided_by(audited.rule))?;
    Some(Skip::Rule(audited.index))
}
