//! Makes the attempts at a test from one `<testcase>`.
//!
//! A case is one attempt, and its worst child stands. Surefire and nextest put further attempts inside it:
//! a `<flakyFailure>` came before the case's own result, and a `<rerunFailure>` after.

use super::case::{Case, CaseStatus, Child, Tag};
use super::dialect::{self, Meaning};
use crate::observation::{Failure, Observation, Outcome, Phase};

/// Gives `attempt` each of the case's attempts in order.
pub(super) fn each(mut case: Case, mut attempt: impl FnMut(Observation)) {
    let mut main = match case.status {
        CaseStatus::Ran | CaseStatus::Failed => Observation::default(),
        CaseStatus::Disabled => Observation::new(Outcome::Skipped, "disabled"),
        CaseStatus::NotRun(reason) => Observation::new(Outcome::NotRun, reason),
    };
    let may_fail = case.children.iter().any(dialect::catch2::allows_failure);
    let mut reruns = Vec::new();
    for child in std::mem::take(&mut case.children) {
        match (child.tag, dialect::meaning(&child, &case)) {
            (Tag::Flaky, meaning) => attempt(failed_attempt(meaning, child)),
            (Tag::Rerun, meaning) => reruns.push(failed_attempt(meaning, child)),
            (_, Meaning::Failed(failure)) if may_fail && !failure.kind.is_fatal() => {}
            (_, Meaning::Failed(failure)) => {
                main.add_failure(Failure { trace: child.text, ..failure });
            }
            (_, Meaning::Ended(seen)) if severity(&seen) >= severity(&main) => main = seen,
            (_, Meaning::Ended(_)) => {}
        }
    }
    if case.status == CaseStatus::Failed && main.outcome != Outcome::Failed {
        let message = "its status is failed".into();
        main.add_failure(Failure::raised(Phase::Call, message, String::new()));
    }
    if main.outcome == Outcome::Failed {
        main.location = dialect::pytest::location(&main.failures[0].trace);
        main.output = case.output;
    }
    attempt(main);
    for rerun in reruns {
        attempt(rerun);
    }
}

/// Whether a child of `case` tells of a failure.
pub(super) fn any_failed(case: &Case) -> bool {
    case.children.iter().any(|child| matches!(dialect::meaning(child, case), Meaning::Failed(_)))
}

/// An attempt that the tool retried has failed, whatever its words.
fn failed_attempt(meaning: Meaning, child: Child) -> Observation {
    Observation::failed(match meaning {
        Meaning::Failed(failure) => Failure { trace: child.text, ..failure },
        Meaning::Ended(_) => Failure::raised(Phase::Call, child.message, child.text),
    })
}

fn severity(seen: &Observation) -> u8 {
    match seen.outcome {
        Outcome::Passed => 0,
        Outcome::Skipped | Outcome::SkippedByRule | Outcome::Deselected | Outcome::LeftOut => 1,
        Outcome::Xfailed | Outcome::XfailCalled => 2,
        Outcome::Xpassed | Outcome::XpassedStrict => 3,
        Outcome::NotRun => 4,
        Outcome::Failed => 5,
    }
}
