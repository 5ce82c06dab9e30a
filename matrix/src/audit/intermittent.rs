//! Tests that go back and forth on one row.

use std::collections::BTreeMap;

use super::auditor::Auditor;
use super::evidence::{KnownTest, Sample};
use super::finding::{Finding, Kind};
use super::series::{Series, Sign, Track, Trend};
use crate::matrix::TestResult;
use crate::observation::Outcome;
use crate::text::some_of;
use crate::verdict::Verdict;

impl Auditor<'_> {
    /// Of the tests that no xfail covers.
    pub(super) fn intermittent_failures(&self) -> Vec<Finding> {
        let tests = self.evidence.tests_that_had(has_failed).into_iter();
        tests.filter_map(|test| self.intermittent_test(test)).collect()
    }

    fn intermittent_test(&self, test: KnownTest) -> Option<Finding> {
        let (mut tracks, mut example) = (Vec::new(), None);
        for row in self.rows_with(test) {
            let samples = self.evidence.samples(test, row);
            let Some(failure) = samples.clone().find(|own| own.result.is_some_and(has_failed))
            else {
                continue;
            };
            let series = Series::of(samples.map(sign), self.options.min_runs);
            if series.trend == Trend::Intermittent {
                tracks.push(Track { test, row, series });
                example.get_or_insert(failure);
            }
        }
        let example = example?;
        let next_step = match example.verdict() {
            Some(Verdict::Flaky) => "fix it; trying it again only hides the failure",
            _ => "fix it, or mark it `flaky`",
        };
        Some(Finding {
            location: example.location().map(str::to_owned),
            reason: example.reason(),
            ..self.intermittent(&tracks, next_step)?
        })
    }

    /// The finding, if any of `tracks` is intermittent.
    pub(super) fn intermittent(&self, tracks: &[Track], next_step: &str) -> Option<Finding> {
        let (mut tests, mut rates) = (Vec::new(), BTreeMap::<_, (usize, usize)>::new());
        for Track { test, row, series } in tracks {
            if series.trend == Trend::Intermittent {
                let (failures, tries) = rates.entry(*row).or_default();
                *failures += series.failures;
                *tries += series.failures + series.passes;
                tests.push(*test);
            }
        }
        if tests.is_empty() {
            return None;
        }
        let each = rates.iter().map(|(&row, (failures, tries))| {
            let (percent, row) = (failures * 100 / tries, &self.evidence.row(row).id);
            format!("{failures} of {tries} times ({percent}%) on {row}")
        });
        let evidence = format!("failed {}", some_of(&each.collect::<Vec<_>>(), 5));
        Some(Finding {
            tests: self.test_ids(tests),
            rows: self.row_ids(rates.into_keys()),
            ..Finding::new(Kind::Intermittent, evidence, next_step)
        })
    }
}

fn has_failed(result: &TestResult) -> bool {
    result.verdict().is_failure() || result.verdict() == Verdict::Flaky
}

fn sign(sample: Sample) -> Sign {
    let unruled = sample.result.filter(|result| result.judgement.rule.is_none());
    Sign::of(unruled, |attempt| attempt.outcome == Outcome::Failed)
}
