//! What a test's passes and failures on one row, over time, amount to.
//!
//! Each run gives a [`Sign`], and the signs together a [`Trend`]. With `.` for a pass and `x` for a
//! failure, oldest first, `xx...` is passing, `...xx` is failing and `x.x` is intermittent.

use super::evidence::{KnownRow, KnownTest};
use crate::matrix::TestResult;
use crate::observation::{Observation, Outcome};

/// One run's word on a test.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sign {
    Pass,
    Failure,
    /// It failed and passed within the one job.
    Both,
    /// It was skipped, crashed, failed in another way, or its row is missing.
    Silence,
}

impl Sign {
    /// The word of one result, where `is_expected` says which attempts are the failure in question.
    pub(super) fn of(
        result: Option<&TestResult>,
        is_expected: impl Fn(&Observation) -> bool,
    ) -> Self {
        let Some(result) = result.filter(|result| result.verdict().ran()) else {
            return Self::Silence;
        };
        let has_passed = result.attempts.iter().any(is_pass);
        if result.attempts.iter().any(is_expected) {
            let has_recovered = has_passed && result.failed_tries < result.tries;
            return if has_recovered { Self::Both } else { Self::Failure };
        }
        let mut telling =
            result.attempts.iter().filter(|attempt| attempt.outcome != Outcome::Skipped);
        if has_passed && telling.all(is_pass) { Self::Pass } else { Self::Silence }
    }
}

fn is_pass(attempt: &Observation) -> bool {
    matches!(attempt.outcome, Outcome::Passed | Outcome::Xpassed | Outcome::XpassedStrict)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Trend {
    /// No run says anything.
    Silent,
    /// It passed in each of the last `min_runs` runs.
    Passing,
    /// It passes of late, but not for long enough, or the last runs are silent.
    Unsettled,
    Failing,
    Intermittent,
}

#[derive(Clone, Copy)]
pub(super) struct Series {
    pub(super) trend: Trend,
    pub(super) passes: usize,
    pub(super) failures: usize,
    /// How many of the latest runs in a row it passed.
    pub(super) streak: usize,
}

/// The series of one test on one row.
#[derive(Clone, Copy)]
pub(super) struct Track {
    pub(super) test: KnownTest,
    pub(super) row: KnownRow,
    pub(super) series: Series,
}

impl Series {
    pub(super) const SILENT: Self =
        Self { trend: Trend::Silent, passes: 0, failures: 0, streak: 0 };

    /// `signs` are newest first.
    pub(super) fn of(signs: impl Iterator<Item = Sign>, min_runs: usize) -> Self {
        let signs: Vec<_> = signs.collect();
        let streak = signs.iter().take_while(|&&sign| sign == Sign::Pass).count();
        let was_flaky = signs.contains(&Sign::Both);
        let mut passed = Vec::with_capacity(signs.len());
        for sign in signs {
            match sign {
                Sign::Pass => passed.push(true),
                Sign::Failure => passed.push(false),
                Sign::Both => passed.extend([true, false]),
                Sign::Silence => {}
            }
        }
        let spells: Vec<_> = passed.chunk_by(PartialEq::eq).collect();
        let inner = spells.get(1..spells.len().saturating_sub(1)).unwrap_or_default();
        // A few passes prove little of a test that has passed that often between failures before.
        let longest_lull =
            inner.iter().filter(|spell| spell[0]).map(|spell| spell.len()).max().unwrap_or(0);
        // One spell of failures between passes was a break and its fix.
        let goes_back_and_forth = !matches!(inner, [] | [[false, false, ..]]);
        let trend = match passed.first() {
            None => Trend::Silent,
            _ if streak >= min_runs && streak > 2 * longest_lull => Trend::Passing,
            _ if was_flaky || goes_back_and_forth => Trend::Intermittent,
            Some(false) => Trend::Failing,
            Some(true) => Trend::Unsettled,
        };
        let failures = passed.iter().filter(|&&passed| !passed).count();
        Self { trend, passes: passed.len() - failures, failures, streak }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `history` is oldest first: `.` a pass, `x` a failure, `s` silence.
    fn trend(history: &str) -> Trend {
        let signs = history.chars().rev().map(|letter| match letter {
            '.' => Sign::Pass,
            'x' => Sign::Failure,
            _ => Sign::Silence,
        });
        Series::of(signs, 3).trend
    }

    #[test]
    fn only_enough_real_passes_are_passing() {
        assert_eq!(["...", "xx...", "x.x...", "x...x......."].map(trend), [Trend::Passing; 4]);
        assert_eq!(["..", "xx..", "...s", "x.s..", "..xxx."].map(trend), [Trend::Unsettled; 5]);
        assert_eq!(["x", "...xx", "xxs"].map(trend), [Trend::Failing; 3]);
        assert_eq!(["x.x", ".x.", "x...x..."].map(trend), [Trend::Intermittent; 3]);
        assert_eq!(trend("sss"), Trend::Silent);
    }
}
