//! Skips that `run --challenge-skips` has shown to be too broad.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;

use super::{Auditor, Edit, Finding, Kind};
use crate::condition::Condition;
use crate::rule::{Effect, Rule};
use crate::text::{counted, some_of};
use crate::verdict::Verdict;

/// One skip, with what came of lifting it.
#[derive(Default)]
struct Trial<'a> {
    location: Option<&'a str>,
    tests: BTreeSet<usize>,
    /// For each row, the fewest passes in a row that any of the tests has there.
    streaks: BTreeMap<usize, usize>,
}

impl Auditor<'_> {
    pub(super) fn broad_skips(&self) -> Vec<Finding> {
        let mut verdicts = BTreeMap::<_, Vec<_>>::new();
        for (test, row, challenge) in self.evidence.runs.iter().flat_map(|run| &run.challenges) {
            // Another skip was still in force, or the challenge was cut short.
            if challenge.verdict.ran() && self.rows.contains(row) {
                verdicts.entry((*test, *row)).or_default().push(challenge.verdict);
            }
        }
        let mut trials = IndexMap::<_, Trial>::new();
        for ((test, row), verdicts) in verdicts {
            let latest = self.evidence.latest(test, row);
            let Some(sample) = latest.filter(|sample| {
                sample.result.is_some_and(|result| result.verdict() == Verdict::Skipped)
            }) else {
                continue;
            };
            let is_same = |rule: &Rule| {
                sample.rule().is_some_and(|then| {
                    (&then.selector, &then.when) == (&rule.selector, &rule.when)
                        && rule.effect == Effect::Skip
                })
            };
            let rule = self.rules.rules().iter().position(is_same);
            if rule.is_none() && sample.rule().is_some() {
                continue;
            }
            let trial = trials.entry((rule, sample.reason(), sample.location())).or_default();
            trial.location = sample.location();
            trial.tests.insert(test);
            let streak = verdicts.iter().take_while(|verdict| verdict.is_pass()).count();
            trial
                .streaks
                .entry(row)
                .and_modify(|least| *least = streak.min(*least))
                .or_insert(streak);
        }
        trials
            .into_iter()
            .filter_map(|((rule, reason, _), trial)| self.of_trial(rule, reason, &trial))
            .collect()
    }

    fn of_trial(
        &self,
        rule_index: Option<usize>,
        reason: String,
        trial: &Trial,
    ) -> Option<Finding> {
        let (passing, failing): (Vec<usize>, Vec<usize>) =
            trial.streaks.keys().partition(|row| trial.streaks[row] > 0);
        let least_streak = passing.iter().map(|row| trial.streaks[row]).min()?;
        let others = self.rows.iter().copied().filter(|row| !trial.streaks.contains_key(row));
        let latest = |row| {
            trial.tests.iter().filter_map(move |&test| {
                self.evidence.samples(test, row).find_map(|sample| Some(sample.result?.verdict()))
            })
        };
        let untried: Vec<_> = others
            .clone()
            .filter(|&row| latest(row).any(|verdict| verdict == Verdict::Skipped))
            .collect();
        let working: Vec<_> = others
            .filter(|&row| !untried.contains(&row) && latest(row).any(Verdict::is_pass))
            .chain(passing.iter().copied())
            .collect();
        let conditions = self.separating(&working, &[&failing[..], &untried].concat());

        let mut evidence = format!("passes when challenged on {}", counted(passing.len(), "row"));
        for (rows, what) in [(&failing, "fails on"), (&untried, "was not challenged on")] {
            if !rows.is_empty() {
                evidence = format!(
                    "{evidence}, and {what} {}",
                    some_of(&self.row_ids(rows.iter().copied()), 5)
                );
            }
        }
        let next_step = match conditions.first() {
            Some(best) => format!("replace the skip with `requires: {best}`"),
            None if failing.is_empty() && untried.is_empty() => {
                "remove the skip, unless it guards hardware that the fleet lacks".into()
            }
            None => "no fact separates them".into(),
        };
        let rule = rule_index.map(|index| &self.rules.rules()[index]);
        let is_certain = |rule: &&Rule| {
            let has_all_tests = rule_index.is_some_and(|index| {
                self.selected[index].iter().all(|test| trial.tests.contains(test))
            });
            has_all_tests
                && untried.is_empty()
                && least_streak >= self.options.min_runs
                && self.unheard_rows(&rule.when).is_empty()
        };
        let narrowed = |(rule, best): (&Rule, &Condition)| Edit {
            rule: rule.clone(),
            narrowed: Some(rule.when.clone().and(best.clone().negated())),
        };
        let finding = Finding {
            location: trial.location.map(str::to_owned),
            reason,
            tests: self.test_ids(trial.tests.iter().copied()),
            rows: self.row_ids(passing),
            edit: rule.filter(is_certain).zip(conditions.first()).map(narrowed),
            conditions,
            ..Finding::new(Kind::BroadSkip, evidence, next_step)
        };
        Some(match rule {
            Some(rule) => finding.about(rule),
            None => finding,
        })
    }
}
