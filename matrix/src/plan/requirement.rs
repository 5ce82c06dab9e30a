//! Whether a runner is what its row expects.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::condition::Condition;
use crate::facts::{Facts, Value};
use crate::problem::{Problem, ProblemKind};

/// Something that a runner must be, to stand for its row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Requirement {
    pub condition: Condition,
    /// The row's key and value that ask for it, unless it was written as a condition.
    pub key: Option<(String, String)>,
}

impl Requirement {
    /// Whether a runner meets it, or `None` if that is unknown. Each of `sessions` includes the machine's facts.
    ///
    /// Only what the `machine` leaves open is put to them, such as Python's version. Then one must meet it,
    /// and none may refute it.
    pub fn is_met(&self, machine: &Facts, sessions: &[Facts]) -> Option<bool> {
        self.condition.answer(self.deciding(machine, sessions))
    }

    /// The problem, unless the runner is known to meet it.
    pub(crate) fn unmet(&self, machine: &Facts, sessions: &[Facts]) -> Option<Problem> {
        let facts = self.deciding(machine, sessions);
        (!self.condition.holds(facts))
            .then(|| Problem::new(ProblemKind::Mismatch, self.mismatch(facts)))
    }

    fn deciding<'a>(&self, machine: &'a Facts, sessions: &'a [Facts]) -> &'a Facts {
        if self.condition.answer(machine).is_some() {
            return machine;
        }
        let saying = |answer| sessions.iter().find(|facts| self.condition.answer(facts) == answer);
        saying(Some(false)).or_else(|| saying(Some(true))).or(sessions.first()).unwrap_or(machine)
    }

    fn mismatch(&self, facts: &Facts) -> String {
        let found = self.condition.facts().first().and_then(|fact| facts.get(fact));
        let evidence = self.condition.evidence(facts);
        match (&self.key, found) {
            (Some((key, wanted)), Some(Value::Text(found)))
                if !wanted.contains(char::is_lowercase) =>
            {
                format!("wanted {wanted}, found {} ({key})", found.to_uppercase())
            }
            (Some((key, wanted)), Some(found)) => format!("wanted {wanted}, found {found} ({key})"),
            (Some((key, wanted)), None) => format!("wanted {wanted} ({key}), but {evidence}"),
            (None, _) => format!("wanted {}, found that {evidence}", self.condition),
        }
    }
}

impl From<Condition> for Requirement {
    fn from(condition: Condition) -> Self {
        Self { condition, key: None }
    }
}
