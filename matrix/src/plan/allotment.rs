//! Which cells a budgeted plan runs and which it spares, and why. `crate::budget` decides it.
//!
//! It names only what the history knew. A row, suite or test that it does not name runs.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Allotment {
    /// As it was asked for, such as `25%` or `2h`.
    pub budget: String,
    pub seed: String,
    /// The commit that it was planned for.
    pub commit: Option<String>,
    /// The pull request's own commit, where that is a test merge. A job may check out either.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub head: Option<String>,
    /// What a full run costs by the history, what the budget allows, and what this plan costs. All count start-up.
    pub full_ms: u64,
    pub budget_ms: u64,
    pub planned_ms: u64,
    /// The rows that start no job.
    pub idle_rows: Vec<String>,
    pub suites: Vec<AllottedSuite>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AllottedSuite {
    pub name: String,
    /// Whether it can only run whole or not at all.
    pub is_whole: bool,
    /// Sorted. Where the history came from JUnit, they are spelled as JUnit does: compare them by `test_id::dotted`.
    pub tests: Vec<String>,
    /// By row, a letter for each of `tests`.
    pub rows: BTreeMap<String, Choices>,
}

/// What a plan does with one cell. Where several reasons hold, the last of this list is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Choice {
    /// The row did not have the test. If it does now, it runs.
    Unknown,
    Spared,
    Drawn,
    /// The one row on which the test is sure to run.
    Guaranteed,
    /// It was skipped here, which costs next to nothing. On a row that starts no job it is neither run nor spared.
    WasSkipped,
    /// The history has no complete run of this suite on this row.
    NoHistory,
    Everywhere,
    RuleChanged,
    FileChanged,
    FailedInPullRequest,
}

impl Choice {
    const LETTERS: [(Self, u8); 10] = [
        (Self::Unknown, b'?'),
        (Self::Spared, b'.'),
        (Self::Drawn, b'd'),
        (Self::Guaranteed, b'g'),
        (Self::WasSkipped, b's'),
        (Self::NoHistory, b'n'),
        (Self::Everywhere, b'e'),
        (Self::RuleChanged, b'r'),
        (Self::FileChanged, b'c'),
        (Self::FailedInPullRequest, b'f'),
    ];

    /// Whether the plan counts on the cell, if its row starts a job.
    pub fn is_planned(self) -> bool {
        self > Self::Spared
    }

    /// Whether something about this cell has it run, whatever that costs.
    pub fn is_forced(self) -> bool {
        use Choice::{Everywhere, FailedInPullRequest, FileChanged, NoHistory, RuleChanged};
        matches!(self, NoHistory | Everywhere | RuleChanged | FileChanged | FailedInPullRequest)
    }

    /// Whether it is the draw that decides this cell.
    pub(crate) fn is_open(self) -> bool {
        matches!(self, Self::Spared | Self::Drawn | Self::Guaranteed)
    }

    /// Why the cell was chosen or spared.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Unknown => "the history does not have it on this row",
            Self::Spared => "the budget went to other cells",
            Self::Drawn => "it was drawn",
            Self::Guaranteed => "every test runs on some row that votes",
            Self::WasSkipped => "it was skipped here, which costs next to nothing",
            Self::NoHistory => "the history has no complete run of this suite on this row",
            Self::Everywhere => "a rule has it run everywhere",
            Self::RuleChanged => "one of its rules changed",
            Self::FileChanged => "its file, or a conftest.py above it, changed",
            Self::FailedInPullRequest => "it has failed here in this pull request",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
#[schemars(with = "String")]
pub struct Choices(pub Vec<Choice>);

impl Choices {
    /// That of the test number `test`.
    pub fn get(&self, test: usize) -> Choice {
        self.0.get(test).copied().unwrap_or(Choice::Unknown)
    }
}

impl From<Choices> for String {
    fn from(Choices(choices): Choices) -> Self {
        choices.into_iter().map(|choice| char::from(Choice::LETTERS[choice as usize].1)).collect()
    }
}

impl TryFrom<String> for Choices {
    type Error = &'static str;

    fn try_from(letters: String) -> Result<Self, Self::Error> {
        let choice =
            |letter| Choice::LETTERS.iter().find(|&&(_, own)| own == letter).map(|it| it.0);
        letters
            .bytes()
            .map(choice)
            .collect::<Option<_>>()
            .map(Self)
            .ok_or("a cell has an unknown letter")
    }
}

impl Allotment {
    pub fn suite(&self, name: &str) -> Option<&AllottedSuite> {
        self.suites.iter().find(|suite| suite.name == name)
    }

    pub fn is_idle(&self, row: &str) -> bool {
        self.idle_rows.iter().any(|idle| idle == row)
    }

    pub fn spares_any(&self) -> bool {
        let mut rows = self.suites.iter().flat_map(|suite| suite.rows.values());
        rows.any(|Choices(choices)| choices.contains(&Choice::Spared))
    }

    /// Whether the guarantees alone cost more than the budget.
    pub fn is_over_budget(&self) -> bool {
        self.planned_ms > self.budget_ms
    }
}
