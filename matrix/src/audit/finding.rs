//! What the audit reports, and the edit to the config that may follow from it.

use schemars::JsonSchema;
use serde::Serialize;

use crate::condition::Condition;
use crate::rule::Rule;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    StaleXfail,
    BroadXfail,
    BroadSkip,
    Intermittent,
    DeadRule,
    NeverRuns,
    SingleRow,
    NotExercised,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::StaleXfail => "stale_xfail",
            Self::BroadXfail => "broad_xfail",
            Self::BroadSkip => "broad_skip",
            Self::Intermittent => "intermittent",
            Self::DeadRule => "dead_rule",
            Self::NeverRuns => "never_runs",
            Self::SingleRow => "single_row",
            Self::NotExercised => "not_exercised",
        }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Finding {
    pub kind: Kind,
    /// `file:line` of the rule, mark, call or skip.
    pub location: Option<String>,
    pub reason: String,
    pub issue: Option<String>,
    pub tests: Vec<String>,
    pub rows: Vec<String>,
    /// In numbers.
    pub evidence: String,
    pub next_step: String,
    /// A better condition, and then any that are as good.
    pub conditions: Vec<Condition>,
    /// What `--fix` would do to the config.
    #[serde(skip)]
    pub edit: Option<Edit>,
}

impl Finding {
    pub(super) fn new(kind: Kind, evidence: String, next_step: impl Into<String>) -> Self {
        Self {
            kind,
            location: None,
            reason: String::new(),
            issue: None,
            tests: Vec::new(),
            rows: Vec::new(),
            evidence,
            next_step: next_step.into(),
            conditions: Vec::new(),
            edit: None,
        }
    }

    pub(super) fn about(self, rule: &Rule) -> Self {
        Self {
            location: Some(rule.source.clone()),
            reason: rule.explanation(),
            issue: rule.issue.clone(),
            ..self
        }
    }
}

/// A change to one rule of the config.
#[derive(Clone, Debug)]
pub struct Edit {
    pub(super) rule: Rule,
    /// The rule's place among the config's rules. Several can share a line, or be the same.
    pub(super) position: usize,
    /// Where the rule is to apply from now on. `None` removes it.
    pub(super) narrowed: Option<Condition>,
}
