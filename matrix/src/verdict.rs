//! The one function from what happened and what was expected to a verdict.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::observation::{Failure, FailureKind, Observation, Outcome, Phase};
use crate::rule::{Effect, Expectation, RuleIndex};

/// In order of severity: where a test has several verdicts, the greatest stands.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Deselected,
    /// A budgeted plan spared it. It is evidence of nothing.
    LeftOut,
    Skipped,
    Passed,
    Xfailed,
    Flaky,
    Xpassed,
    NotRun,
    Failed,
    TimedOut,
    Crashed,
    Poisoned,
}

impl Verdict {
    /// In the order in which summaries list them.
    pub const ALL: [Self; 12] = [
        Self::Passed,
        Self::Skipped,
        Self::Deselected,
        Self::Xfailed,
        Self::Xpassed,
        Self::Flaky,
        Self::Failed,
        Self::Crashed,
        Self::TimedOut,
        Self::Poisoned,
        Self::NotRun,
        Self::LeftOut,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::LeftOut => "left_out",
            Self::Deselected => "deselected",
            Self::Skipped => "skipped",
            Self::Passed => "passed",
            Self::Xfailed => "xfailed",
            Self::Flaky => "flaky",
            Self::Xpassed => "xpassed",
            Self::NotRun => "not_run",
            Self::Failed => "failed",
            Self::TimedOut => "timed_out",
            Self::Crashed => "crashed",
            Self::Poisoned => "poisoned",
        }
    }

    /// For prose: `timed out`.
    pub fn words(self) -> String {
        self.name().replace('_', " ")
    }

    pub fn is_failure(self) -> bool {
        self >= Self::Failed
    }

    pub fn ran(self) -> bool {
        !matches!(self, Self::LeftOut | Self::Deselected | Self::Skipped | Self::NotRun)
    }

    pub fn is_pass(self) -> bool {
        matches!(self, Self::Passed | Self::Xpassed)
    }
}

impl From<FailureKind> for Verdict {
    fn from(kind: FailureKind) -> Self {
        match kind {
            FailureKind::Failure | FailureKind::Error => Self::Failed,
            FailureKind::Crash => Self::Crashed,
            FailureKind::Timeout => Self::TimedOut,
            FailureKind::Poison => Self::Poisoned,
        }
    }
}

/// How a run or a matrix stands as a whole, from best to worst.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Passed,
    /// All else is well, but a strict xfail passed.
    Xpassed,
    Incomplete,
    Failed,
}

impl Status {
    pub fn words(self) -> &'static str {
        match self {
            Self::Passed => "as expected",
            Self::Xpassed => "a strict xfail passed",
            Self::Incomplete => "incomplete",
            Self::Failed => "failed",
        }
    }

    pub fn exit_code(self) -> u8 {
        match self {
            Self::Passed => 0,
            Self::Failed => 1,
            Self::Xpassed => 3,
            Self::Incomplete => 4,
        }
    }
}

/// A verdict with its grounds. The order is the verdict's, with strict above lenient.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Judgement {
    pub verdict: Verdict,
    /// For `xpassed`: whether the xfail demanded a failure.
    pub strict: bool,
    /// The rule that decided.
    pub rule: Option<RuleIndex>,
}

impl Judgement {
    fn plain(verdict: Verdict) -> Self {
        Self { verdict, strict: false, rule: None }
    }

    pub fn status(self) -> Status {
        match self.verdict {
            verdict if verdict.is_failure() => Status::Failed,
            Verdict::NotRun => Status::Incomplete,
            Verdict::Xpassed if self.strict => Status::Xpassed,
            _ => Status::Passed,
        }
    }
}

/// Judges a first attempt together with its retries.
pub fn judge(attempts: &[&Observation], expectation: &Expectation) -> Judgement {
    // JUnit writes a failed attempt that was rerun as if it had passed.
    let any_failed = attempts.iter().any(|attempt| attempt.outcome == Outcome::Failed);
    let telling =
        attempts.iter().filter(|attempt| !any_failed || attempt.outcome != Outcome::Passed);
    let worst = telling.map(|attempt| judge_one(attempt, expectation)).max();
    let Some((worst, (last, earlier))) = worst.zip(attempts.split_last()) else {
        return Judgement::plain(Verdict::NotRun);
    };
    let recovered = any_failed
        && last.outcome == Outcome::Passed
        && !earlier.iter().any(|attempt| attempt.is_fatal());
    if recovered && worst.verdict != Verdict::Skipped {
        Judgement::plain(Verdict::Flaky).max(judge_one(last, expectation))
    } else {
        worst
    }
}

fn judge_one(observation: &Observation, expectation: &Expectation) -> Judgement {
    let by_rule = |verdict, rule| Judgement { verdict, strict: false, rule: Some(rule) };
    // An imported result may come from a test that the agent would not have started, and a module that
    // is to be skipped need not import. Anything else that failed did so in spite of the skip.
    let is_moot = |failure: &Failure| {
        !failure.kind.is_fatal()
            && (expectation.is_after_the_fact || failure.phase == Phase::Collect)
    };
    let is_covered = match observation.outcome {
        Outcome::Skipped | Outcome::SkippedByRule => true,
        Outcome::Failed => observation.failures.iter().all(is_moot),
        _ => expectation.is_after_the_fact,
    };
    match (observation.outcome, expectation.skip().filter(|_| is_covered)) {
        (Outcome::NotRun, _) => Judgement::plain(Verdict::NotRun),
        (Outcome::LeftOut, _) => Judgement::plain(Verdict::LeftOut),
        (Outcome::Deselected, _) => Judgement::plain(Verdict::Deselected),
        (_, Some((rule, _))) => by_rule(Verdict::Skipped, rule),
        (Outcome::Skipped | Outcome::SkippedByRule, _) => Judgement::plain(Verdict::Skipped),
        (Outcome::Xfailed | Outcome::XfailCalled, _) => Judgement::plain(Verdict::Xfailed),
        (Outcome::XpassedStrict, _) => {
            Judgement { strict: true, ..Judgement::plain(Verdict::Xpassed) }
        }
        (Outcome::Passed | Outcome::Xpassed, _) => match expectation.xfail() {
            Some((index, rule)) => Judgement {
                strict: matches!(rule.effect, Effect::Xfail { strict: true, .. }),
                ..by_rule(Verdict::Xpassed, index)
            },
            None if observation.outcome == Outcome::Xpassed => Judgement::plain(Verdict::Xpassed),
            None => Judgement::plain(Verdict::Passed),
        },
        (Outcome::Failed, _) => {
            let each =
                observation.failures.iter().map(|failure| match expectation.excuse(failure) {
                    Some((rule, _)) => by_rule(Verdict::Xfailed, rule),
                    None => Judgement::plain(failure.kind.into()),
                });
            each.max().unwrap_or(Judgement::plain(Verdict::Failed))
        }
    }
}

/// How many cells have each verdict.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, JsonSchema)]
#[schemars(with = "std::collections::BTreeMap<Verdict, usize>")]
pub struct Counts([usize; Verdict::ALL.len()]);

impl Counts {
    pub fn add(&mut self, verdict: Verdict) {
        self.0[verdict as usize] += 1;
    }

    pub fn of(&self, verdict: Verdict) -> usize {
        self.0[verdict as usize]
    }

    pub fn matching(&self, wanted: impl Fn(Verdict) -> bool) -> usize {
        Verdict::ALL
            .into_iter()
            .filter(|&verdict| wanted(verdict))
            .map(|verdict| self.of(verdict))
            .sum()
    }
}

impl std::iter::Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts
            .fold(Self::default(), |sum, next| Self(std::array::from_fn(|i| sum.0[i] + next.0[i])))
    }
}

impl std::fmt::Display for Counts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let present = Verdict::ALL.into_iter().filter(|&verdict| self.of(verdict) > 0);
        let parts: Vec<_> = present
            .map(|verdict| {
                format!("{} {}", crate::text::with_commas(self.of(verdict)), verdict.words())
            })
            .collect();
        f.write_str(&if parts.is_empty() { "no results".to_owned() } else { parts.join(", ") })
    }
}

impl Serialize for Counts {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(Verdict::ALL.map(|verdict| (verdict, self.of(verdict))))
    }
}
