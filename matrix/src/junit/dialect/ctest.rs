//! `ctest --output-junit`. A child's message is the status that ctest shows on its console.
//!
//! A test that ctest could not start is a `<skipped>`, though ctest itself counts it as failed.

use super::Meaning;
use crate::junit::case::{Case, Child, Tag};
use crate::observation::{FailureKind, Phase};

/// These mean the same in a file whose class names a script has rewritten.
const COULD_NOT_START: [&str; 5] = [
    "Unable to find executable",
    "Required Files Missing",
    "Fixture dependency failed",
    "Insufficient resources",
    "Failed to change working directory",
];

/// The signals that ctest has words for. It calls the others by name, as in `SIGTRAP`.
const SIGNALS: [&str; 9] = [
    "SEGFAULT",
    "ILLEGAL",
    "NUMERICAL",
    "INTERRUPT",
    "OTHER_FAULT",
    "Bus error",
    "Subprocess aborted",
    "Subprocess killed",
    "Subprocess terminated",
];

/// Whether ctest wrote the case that has these attributes. GoogleTest's differ in having a `result`.
pub(in crate::junit) fn wrote(class: &str, name: &str, status: &str, result: &str) -> bool {
    matches!(status, "fail" | "notrun") && result.is_empty() && class == name
}

pub(super) fn meaning(child: &Child, case: &Case) -> Option<Meaning> {
    let message = child.message.as_str();
    if !child.kind.is_empty() {
        return None;
    }
    if child.tag == Tag::Skipped {
        // ctest's own test for a real skip: `SKIP_RETURN_CODE=77` or `SKIP_REGULAR_EXPRESSION_MATCHED`.
        let is_no_skip = case.is_ctest && !message.is_empty() && !message.starts_with("SKIP_");
        let has_failed = is_no_skip || COULD_NOT_START.contains(&message);
        return has_failed.then(|| Meaning::failed(Phase::Setup, message));
    }
    // On Windows, an exception that ctest has no word for is `Exit code 0xc0000409`.
    let is_other_fault =
        ["SIG", "Signal ", "Exit code 0x"].iter().any(|it| message.starts_with(it));
    Some(match message {
        // ctest says no more than this, and leaves the rest to the test's output.
        "Failed" => failed_with_output(case),
        // Before 3.27 it does not say even that.
        "" if case.is_ctest && child.text.is_empty() => failed_with_output(case),
        "BAD_COMMAND" => Meaning::failed(Phase::Setup, message),
        "Timeout" => Meaning::fatal(FailureKind::Timeout, message),
        _ if SIGNALS.contains(&message) || case.is_ctest && is_other_fault => {
            Meaning::fatal(FailureKind::Crash, message.trim())
        }
        _ => return None,
    })
}

fn failed_with_output(case: &Case) -> Meaning {
    Meaning::failed(Phase::Call, format!("Failed: {}", case.output.trim()))
}
