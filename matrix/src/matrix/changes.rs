//! How a matrix differs from its baseline, as the matrix stores it. `crate::compare` finds it out.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Invocation;
use crate::report::Origin;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Changes {
    /// The newest of `baselines`.
    pub baseline: Origin,
    /// What each row was compared with, newest first.
    #[serde(default)]
    pub baselines: Vec<Baseline>,
    /// Whether it could not be found out that the tested commit contains those of the baselines.
    #[serde(default)]
    pub may_be_newer: bool,
    pub tests: Vec<TestChange>,
    pub lost_sessions: Vec<LostSession>,
    pub rows_without_baseline: Vec<String>,
    pub drift: Vec<Drift>,
    /// What each (row, suite) is held to.
    #[serde(default)]
    pub sizes: Vec<Size>,
    /// For each row that votes, how many tests it falls short of that by, without being incomplete.
    #[serde(default)]
    pub lost_tests: BTreeMap<String, usize>,
    /// For each incomplete row, the earlier matrices in which it was not complete either, by their names in the
    /// history. The next search need not open them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub passed_over: BTreeMap<String, Vec<String>>,
}

/// An earlier run, and the rows that were compared with it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Baseline {
    pub origin: Origin,
    pub rows: Vec<String>,
}

/// How much a suite ran on a row, the last time that it was complete.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Size {
    pub row: String,
    pub suite: String,
    pub epoch: u32,
    pub tests: usize,
    pub sessions: Vec<Invocation>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TestChange {
    pub kind: ChangeKind,
    pub suite: String,
    pub test: String,
    pub rows: Vec<String>,
    pub was: Option<FormerXfail>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FormerXfail {
    pub reason: String,
    pub location: Option<String>,
}

/// It ran in the baseline, and nothing like it ran now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LostSession {
    pub row: String,
    pub suite: String,
    pub session: Invocation,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Added,
    /// It fails now, as it did in the baseline on the same row.
    KnownFailure,
    NewFailure,
    Fixed,
    NowRuns,
    NowSkipped,
    Gone,
    /// A `pytest.xfail()` call that fired in the baseline, in a test that now passes.
    XfailNowPasses,
    XfailNowSkipped,
}

/// A fact that has another value on the same row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Drift {
    pub row: String,
    pub fact: String,
    pub before: String,
    pub after: String,
    /// Whether an incomplete run since the baseline has already shown it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_known: bool,
}

impl Changes {
    pub fn of_kind(&self, kind: ChangeKind) -> impl Iterator<Item = &TestChange> {
        self.tests.iter().filter(move |change| change.kind == kind)
    }
}
