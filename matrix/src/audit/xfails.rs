//! Weighs one xfail, be it a rule, a mark or a `pytest.xfail()` call: is it stale, too broad, or unsteady?

use std::collections::{BTreeMap, BTreeSet};

use super::auditor::{AuditedRule, Auditor};
use super::evidence::KnownRow;
use super::finding::{Finding, Kind};
use super::gaps::{Gap, caveat, listed};
use super::series::{Track, Trend};
use crate::text::{counted, some_of};

/// An xfail, with all that is known of it.
pub(super) struct Xfail<'a> {
    pub(super) form: Form<'a>,
    /// Test by test: where it applies, or used to fire.
    pub(super) tracks: Vec<Track>,
    pub(super) gaps: Vec<Gap>,
}

#[derive(Clone, Copy)]
pub(super) enum Form<'a> {
    Rule(&'a AuditedRule<'a>),
    Mark,
    Call,
}

impl Auditor<'_> {
    pub(super) fn weigh(&self, xfail: &Xfail) -> Vec<Finding> {
        let advice = "keep it, but not as a strict xfail; or use `flaky`";
        let findings =
            [self.stale(xfail), self.broad(xfail), self.intermittent(&xfail.tracks, advice)];
        findings.into_iter().flatten().collect()
    }

    /// The finding, if some of its tests pass wherever they were tried.
    fn stale(&self, xfail: &Xfail) -> Option<Finding> {
        let Xfail { form, tracks, gaps } = xfail;
        let (mut passing, mut others) = (Vec::new(), Vec::new());
        for of_one_test in tracks.chunk_by(|a, b| a.test == b.test) {
            // A test that is silent on a row may be hiding a failure there.
            let is_stale = of_one_test.iter().all(|track| track.series.trend == Trend::Passing);
            if is_stale { &mut passing } else { &mut others }.extend(of_one_test);
        }
        if passing.is_empty() {
            return None;
        }
        let (mut kind, mut edit) = (Kind::StaleXfail, None);
        let next_step = match form {
            Form::Rule(_) if gaps.iter().any(Gap::affects_heard_tests) => {
                kind = Kind::NotExercised;
                format!("keep it for {}", listed(gaps))
            }
            Form::Rule(_) if others.iter().any(is_failing) => {
                "take these tests out of the rule; its others still need it".into()
            }
            Form::Rule(_) if !others.is_empty() => {
                "take these tests out of the rule; its others may still need it".into()
            }
            Form::Rule(_) if !gaps.is_empty() => {
                format!("take these tests out of the rule, and keep it for {}", listed(gaps))
            }
            Form::Rule(rule) => {
                edit = Some(rule.edit(None));
                "remove it".into()
            }
            // One call in a helper serves many tests, and stays as long as any needs it.
            Form::Mark | Form::Call if !others.is_empty() => return None,
            Form::Mark | Form::Call if gaps.is_empty() => "remove it".into(),
            Form::Mark | Form::Call => format!("remove it, unless it is for {}", listed(gaps)),
        };
        let rows = self.row_ids(passing.iter().map(|track| track.row));
        let evidence = format!("{}{}", passes(&passing, rows.len()), caveat(gaps));
        Some(Finding {
            tests: self.test_ids(passing.iter().map(|track| track.test)),
            rows,
            edit,
            ..Finding::new(kind, evidence, next_step)
        })
    }

    /// The finding, if all of its tests pass on some rows, and some still fail on others.
    fn broad(&self, xfail: &Xfail) -> Option<Finding> {
        let Xfail { form, tracks, gaps } = xfail;
        let failing_rows: BTreeSet<_> =
            tracks.iter().filter(|track| is_failing(track)).map(|track| track.row).collect();
        // A call only fires where the error occurs, so it is never too broad.
        if failing_rows.is_empty() || matches!(form, Form::Call) {
            return None;
        }
        let mut all_pass = BTreeMap::<KnownRow, bool>::new();
        for track in tracks {
            *all_pass.entry(track.row).or_insert(true) &= track.series.trend == Trend::Passing;
        }
        let (passing_rows, other_rows): (Vec<KnownRow>, Vec<KnownRow>) =
            all_pass.keys().partition(|row| all_pass[row]);
        if passing_rows.is_empty() {
            return None;
        }
        let mut conditions = self.separating(&other_rows, &passing_rows);
        let mut edit = None;
        if let Form::Rule(audited) = form {
            for condition in &mut conditions {
                *condition = audited.rule.when.clone().and(condition.clone());
            }
            let is_certain = gaps.is_empty()
                && other_rows.len() == failing_rows.len()
                && tracks.iter().all(|track| track.series.trend != Trend::Silent);
            if is_certain && let Some(best) = conditions.first() {
                edit = Some(audited.edit(Some(best.clone())));
            }
        }
        let passing: Vec<_> = tracks.iter().filter(|track| all_pass[&track.row]).copied().collect();
        let evidence = format!(
            "{}, and still fails on {}{}",
            passes(&passing, passing_rows.len()),
            some_of(&self.row_ids(failing_rows), 5),
            caveat(gaps)
        );
        let next_step = match conditions.first() {
            None => "no fact separates them".into(),
            Some(best) if gaps.is_empty() => format!("narrow it to `xfail: {best}`"),
            Some(best) => format!("narrow it to `xfail: {best}`, but keep it for {}", listed(gaps)),
        };
        Some(Finding {
            tests: self.test_ids(tracks.iter().map(|track| track.test)),
            rows: self.row_ids(passing_rows),
            conditions,
            edit,
            ..Finding::new(Kind::BroadXfail, evidence, next_step)
        })
    }
}

fn is_failing(track: &Track) -> bool {
    matches!(track.series.trend, Trend::Failing | Trend::Intermittent)
}

/// What all of the `passing` tracks have shown.
fn passes(passing: &[Track], rows: usize) -> String {
    let least_streak = passing.iter().map(|track| track.series.streak).min().unwrap_or(0);
    format!(
        "passed in each of the last {} on {}",
        counted(least_streak, "run"),
        counted(rows, "row")
    )
}
