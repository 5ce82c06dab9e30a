//! The config's `xfail` rules: where each applies, and what its tests have done there.

use super::auditor::{AuditedRule, Auditor};
use super::evidence::{KnownRow, KnownTest, Sample};
use super::finding::Finding;
use super::gaps::Gap;
use super::presence::Presence;
use super::series::{Series, Sign, Track, Trend};
use super::xfails::{Form, Xfail};
use crate::rule::{Effect, FailureFilter, Rule};
use crate::test_id;
use crate::verdict::Verdict;

/// What an xfail rule has to do with one test on one row.
enum Bearing {
    /// The row does not have the test, or does not meet the condition.
    Nothing,
    /// Another rule keeps the test from running there.
    SkippedByRule,
    Applies(Series),
}

impl Auditor<'_> {
    pub(super) fn xfail_rules(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for audited in &self.rules {
            if let Effect::Xfail { fails, .. } = &audited.rule.effect {
                let found = self.weigh(&self.xfail_of(audited, fails));
                findings.extend(found.into_iter().map(|finding| finding.about(audited.rule)));
            }
        }
        findings
    }

    fn xfail_of<'r>(&self, audited: &'r AuditedRule, fails: &FailureFilter) -> Xfail<'r> {
        let (mut tracks, mut gaps) = (Vec::new(), Vec::new());
        for &test in &audited.tests {
            let (tracks_before, mut is_skipped) = (tracks.len(), false);
            for &row in &self.rows {
                match self.bearing(audited.rule, fails, test, row) {
                    Bearing::Nothing => {}
                    Bearing::SkippedByRule => is_skipped = true,
                    Bearing::Applies(series) => tracks.push(Track { test, row, series }),
                }
            }
            // A module's tests speak for it, and one without any is among the unopened files.
            let id = &self.evidence.test(test).id;
            if is_skipped && tracks.len() == tracks_before && test_id::file(id) != Some(id) {
                gaps.push(Gap::Test(id.clone()));
            }
        }
        // Gaps only qualify a finding, and without a pass there is none to qualify.
        if tracks.iter().any(|track| track.series.trend == Trend::Passing) {
            let heard = tracks.iter().filter(|track| track.series.trend != Trend::Silent);
            let heard: Vec<_> = heard.map(|track| (track.test, track.row)).collect();
            gaps.extend(self.gaps(audited, &heard));
            let passing = tracks.iter().filter(|track| track.series.trend == Trend::Passing);
            gaps.extend(passing.filter_map(|track| self.skipping_session(track.test, track.row)));
        }
        Xfail { form: Form::Rule(audited), tracks, gaps }
    }

    fn bearing(
        &self,
        rule: &Rule,
        fails: &FailureFilter,
        test: KnownTest,
        row: KnownRow,
    ) -> Bearing {
        match self.evidence.presence(test, row) {
            Presence::Present | Presence::Uncertain => {}
            Presence::Hidden(module) if rule.when.holds(&self.evidence.row(row).facts) => {
                let is_ruled_out = is_skipped_by_rule(module);
                return if is_ruled_out {
                    Bearing::SkippedByRule
                } else {
                    Bearing::Applies(Series::SILENT)
                };
            }
            Presence::Spared if rule.when.answer(&self.evidence.row(row).facts) != Some(false) => {
                return Bearing::Applies(Series::SILENT);
            }
            Presence::Hidden(_) | Presence::Spared | Presence::Absent => return Bearing::Nothing,
        }
        let Some(latest) = self.evidence.latest(test, row) else { return Bearing::Nothing };
        // A probe that failed last night does not take the row out of the rule.
        match self.evidence.results(test, row).find_map(|sample| sample.meets(rule)) {
            Some(true) if is_skipped_by_rule(latest) => Bearing::SkippedByRule,
            Some(true) => {
                let signs =
                    self.evidence.samples(test, row).map(|sample| sign(rule, fails, sample));
                Bearing::Applies(Series::of(signs, self.options.min_runs))
            }
            // The rule may be meant for this very failure.
            None if latest.ran() && !latest.verdict().is_some_and(Verdict::is_pass) => {
                Bearing::Applies(Series::SILENT)
            }
            Some(false) | None => Bearing::Nothing,
        }
    }
}

fn is_skipped_by_rule(sample: Sample) -> bool {
    sample.rule().is_some_and(|rule| rule.effect == Effect::Skip)
}

fn sign(rule: &Rule, fails: &FailureFilter, sample: Sample) -> Sign {
    // A pass from before the row met the condition, under an older driver say, is beside the point.
    if sample.meets(rule) != Some(true) {
        return Sign::Silence;
    }
    Sign::of(sample.result, |attempt| attempt.failures.iter().any(|failure| fails.accepts(failure)))
}
