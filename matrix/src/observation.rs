//! What happened in one attempt at a test, before anyone judges it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::condition::Expression;
use crate::text::same;

/// What the harness itself made of an attempt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    #[default]
    Passed,
    Skipped,
    /// Left out by the agent, because a rule said so.
    SkippedByRule,
    Deselected,
    /// Not started, because a budgeted plan spared it.
    LeftOut,
    /// Failed under the suite's own xfail mark or decorator.
    Xfailed,
    /// Called `pytest.xfail()`.
    XfailCalled,
    Xpassed,
    XpassedStrict,
    /// See [`Observation::failures`] for how.
    Failed,
    NotRun,
}

impl Outcome {
    pub fn ran(self) -> bool {
        !matches!(
            self,
            Self::Skipped | Self::SkippedByRule | Self::Deselected | Self::LeftOut | Self::NotRun
        )
    }
}

/// The ways to fail, which a rule's `fails` names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    /// An ordinary failure in the test's body.
    Failure,
    /// A failure outside the body: in a fixture, or during collection.
    Error,
    Crash,
    Timeout,
    Poison,
}

impl FailureKind {
    /// Whether the test took its process down with it.
    pub fn is_fatal(self) -> bool {
        !matches!(self, Self::Failure | Self::Error)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Collect,
    Setup,
    Call,
    Teardown,
}

impl Phase {
    pub fn name(self) -> &'static str {
        match self {
            Self::Collect => "collection",
            Self::Setup => "setup",
            Self::Call => "call",
            Self::Teardown => "teardown",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    pub kind: FailureKind,
    pub phase: Phase,
    /// The exception with its message, or how the process ended.
    pub message: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub trace: String,
    /// For the `message`s of rules that the stored message would answer wrongly, being masked or cut.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub real_matches: RealMatches,
}

/// Whether each pattern or regular expression matches a text as it was before it was masked.
pub type RealMatches = BTreeMap<String, bool>;

impl Failure {
    /// A failure that a harness reported as an exception.
    pub fn raised(phase: Phase, message: String, trace: String) -> Self {
        let is_pytest_timeout = ["Failed: Timeout >", "Failed: Timeout (>"]
            .iter()
            .any(|start| message.starts_with(start));
        let kind = match phase {
            _ if is_pytest_timeout => FailureKind::Timeout,
            Phase::Call => FailureKind::Failure,
            _ => FailureKind::Error,
        };
        Self { trace, ..Self::fatal(kind, phase, message) }
    }

    pub fn fatal(kind: FailureKind, phase: Phase, message: String) -> Self {
        Self { kind, phase, message, trace: String::new(), real_matches: RealMatches::new() }
    }

    /// Whether `expression` matches the real message.
    pub fn matches(&self, expression: &Expression) -> bool {
        let recorded = self.real_matches.get(expression.as_str()).copied();
        recorded.unwrap_or_else(|| expression.is_match(&self.message))
    }

    pub fn timed_out(phase: Phase, limit: std::time::Duration) -> Self {
        let message =
            format!("timed out after {} in {}", humantime::format_duration(limit), phase.name());
        Self::fatal(FailureKind::Timeout, phase, message)
    }
}

#[derive(Clone, Debug, Default, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[expect(clippy::derived_hash_with_manual_eq, reason = "it is the derived one, only faster")]
pub struct Observation {
    pub outcome: Outcome,
    /// Why it was skipped, expected to fail or not run.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// `file:line` of the skip, xfail or failure.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub location: String,
    /// Several where subtests or a teardown failed too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<Failure>,
    /// What a failing test printed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub output: String,
}

impl PartialEq for Observation {
    fn eq(&self, other: &Self) -> bool {
        let Self { outcome, reason, location, failures, output } = self;
        *outcome == other.outcome
            && same(reason, &other.reason)
            && same(location, &other.location)
            && *failures == other.failures
            && same(output, &other.output)
    }
}

impl Observation {
    pub fn new(outcome: Outcome, reason: impl Into<String>) -> Self {
        Self { outcome, reason: reason.into(), ..Self::default() }
    }

    pub fn failed(failure: Failure) -> Self {
        Self { outcome: Outcome::Failed, failures: vec![failure], ..Self::default() }
    }

    /// The strict XPASS that pytest or unittest dressed up as a failure with this message, if it is one.
    pub fn unexpected_pass(message: &str) -> Option<Self> {
        let of_unittest = || {
            Some(message.trim_start_matches("Failed: "))
                .filter(|rest| rest.starts_with("Unexpected success"))
        };
        let reason = message.strip_prefix("[XPASS(strict)]").or_else(of_unittest)?;
        Some(Self::new(Outcome::XpassedStrict, reason.trim()))
    }

    pub fn add_failure(&mut self, failure: Failure) {
        self.outcome = Outcome::Failed;
        self.reason.clear();
        self.failures.push(failure);
    }

    pub fn is_fatal(&self) -> bool {
        self.failures.iter().any(|failure| failure.kind.is_fatal())
    }

    /// Keeps what verdicts and causes need, and frees the rest.
    pub fn drop_details(&mut self) {
        self.output = String::new();
        for failure in &mut self.failures {
            failure.trace = String::new();
        }
    }
}
