//! What is wrong with a run, other than the verdict of a test.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::verdict::Status;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum ProblemKind {
    /// The command failed or hung with no test to blame.
    CommandFailed,
    /// A planned row, suite or shard has no report.
    Missing,
    /// The runner is not what its row says, or cannot be shown to be.
    Mismatch,
    /// The runner has no working GPU, or lost it.
    NoGpu,
    /// A sweep could not reach the machine, or lost it.
    Infrastructure,
    Unreadable,
    /// A report or session ends before its closing record.
    CutOff,
    Interrupted,
    /// No session, no test, or none that ran.
    NothingRan,
    /// The shards do not add up to one collection.
    Shards,
    /// Against the baseline, a suite lost a session or more than half of its tests.
    Shrunk,
    /// There is a baseline, but it could not be read.
    UnreadableBaseline,
    NoVotingRow,
    /// The plan does not excuse what a budget left out, or what it planned did not run.
    LeftOut,
}

impl ProblemKind {
    pub fn status(self) -> Status {
        if self == Self::CommandFailed { Status::Failed } else { Status::Incomplete }
    }
}

#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct Problem {
    pub kind: ProblemKind,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suite: Option<String>,
}

impl Problem {
    pub fn new(kind: ProblemKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), suite: None }
    }

    pub fn unreadable(path: &std::path::Path, cause: impl std::fmt::Display) -> Self {
        Self::new(ProblemKind::Unreadable, format!("{}: {cause}", path.display()))
    }

    pub(crate) fn no_voting_row() -> Self {
        Self::new(ProblemKind::NoVotingRow, "no row votes, so nothing shows that the tests pass")
    }

    /// Whether it is about that suite, or about the whole row.
    pub fn concerns(&self, suite: &str) -> bool {
        self.suite.as_ref().is_none_or(|own| own == suite)
    }

    pub fn in_suite(self, suite: &str) -> Self {
        Self { suite: Some(suite.to_owned()), ..self }
    }
}
