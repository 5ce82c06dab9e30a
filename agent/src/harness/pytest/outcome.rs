//! Turns pytest's report of each phase into one observation.

use gpumatrix_matrix::observation::{Failure, FailureKind, Observation, Outcome, Phase};

use super::naming::Namer;
use super::protocol::PhaseReport;

/// What one phase says by itself.
pub(super) fn observation(report: PhaseReport, namer: &mut Namer) -> Observation {
    let mut seen = Observation::default();
    observe(&mut seen, report, namer);
    seen
}

/// Adds what a phase did to what is known of an attempt.
pub(super) fn observe(seen: &mut Observation, report: PhaseReport, namer: &mut Namer) {
    let PhaseReport {
        phase,
        outcome,
        xfail,
        called,
        strict_xpass,
        subtest,
        message,
        trace,
        output,
        place,
    } = report;
    let phase = match phase.as_deref() {
        Some("collect") => Phase::Collect,
        Some("call") => Phase::Call,
        Some("teardown") => Phase::Teardown,
        _ => Phase::Setup,
    };
    let location = place
        .map(|(path, line)| format!("{}:{}", namer.file(&path), line.unwrap_or(0)))
        .unwrap_or_default();
    let message = if message.is_empty() { trace.trim() } else { message.trim() }.to_owned();
    let failure = Failure::raised(phase, message, trace);
    let told = match (outcome.as_str(), xfail) {
        // A mark would excuse even a hang.
        ("skipped", Some(_)) if failure.kind == FailureKind::Timeout => {
            Observation::failed(failure)
        }
        ("passed" | "skipped", _) if subtest => return,
        ("passed", None) => return,
        ("passed", Some(reason)) => Observation::new(Outcome::Xpassed, reason),
        ("skipped", Some(reason)) => {
            let outcome = if called { Outcome::XfailCalled } else { Outcome::Xfailed };
            Observation::new(outcome, reason.trim_start_matches("reason: "))
        }
        ("skipped", None) => Observation::new(
            Outcome::Skipped,
            failure.message.trim_start_matches("Skipped").trim_start_matches(": "),
        ),
        _ => match strict_xpass {
            Some(reason) => Observation::new(Outcome::XpassedStrict, reason),
            None => Observation::failed(failure),
        },
    };
    match (seen.outcome, told.outcome) {
        (Outcome::Failed, _) => seen.failures.extend(told.failures),
        (Outcome::Passed, Outcome::Skipped) if phase == Phase::Teardown => {}
        (Outcome::Passed, _) | (_, Outcome::Failed) => *seen = Observation { location, ..told },
        _ => {}
    }
    // Each phase's sections include those of the phases before it.
    if !output.is_empty() {
        seen.output = output;
    }
}
