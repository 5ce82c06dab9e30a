//! What a test's passes and failures on one row, over time, amount to.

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

impl Series {
    /// `signs` are newest first.
    pub(super) fn of(signs: impl Iterator<Item = Sign> + Clone, min_runs: usize) -> Self {
        let streak = signs.clone().take_while(|&sign| sign == Sign::Pass).count();
        let was_flaky = signs.clone().any(|sign| sign == Sign::Both);
        let passed: Vec<bool> = (signs.flat_map(|sign| match sign {
            Sign::Pass => &[true][..],
            Sign::Failure => &[false],
            Sign::Both => &[true, false],
            Sign::Silence => &[],
        }))
        .copied()
        .collect();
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
        let sign = |c| {
            [('.', Sign::Pass), ('x', Sign::Failure)]
                .into_iter()
                .find(|&(own, _)| own == c)
                .map_or(Sign::Silence, |(_, sign)| sign)
        };
        Series::of(history.chars().rev().map(sign), 3).trend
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
