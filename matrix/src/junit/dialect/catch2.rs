//! Catch2's `junit` reporter. A child's text is a heading, what happened, and `at file:line`.

use super::Meaning;
use crate::junit::case::{Child, Tag};
use crate::observation::{FailureKind, Outcome, Phase};

/// What Catch2 says when it catches a fatal signal. doctest has the same words.
pub(super) const SIGNALS: [&str; 8] = [
    "SIGABRT - Abort (abnormal termination) signal",
    "SIGFPE - Floating point error signal",
    "SIGILL - Illegal instruction signal",
    "SIGINT - Terminal interrupt signal",
    "SIGSEGV - Segmentation violation signal",
    "SIGSEGV - Stack overflow",
    "SIGTERM - Termination request signal",
    "Divide by zero error",
];

/// Whether this is the mark that stands beside the failures of a `[!mayfail]` or `[!shouldfail]` test.
pub(in crate::junit) fn allows_failure(child: &Child) -> bool {
    child.tag == Tag::Skipped && child.message == "TEST_CASE tagged with !mayfail"
}

pub(super) fn meaning(child: &Child) -> Option<Meaning> {
    if allows_failure(child) {
        return Some(Meaning::ended(Outcome::Xfailed, "tagged [!mayfail] or [!shouldfail]"));
    }
    if let Some(signal) = signal(child) {
        return Some(Meaning::fatal(FailureKind::Crash, signal));
    }
    if child.tag == Tag::Skipped {
        let (reason, location) = under("SKIPPED", child)?.rsplit_once("\nat ")?;
        return Some(Meaning::skipped(location, reason));
    }
    // `FAIL` and an exception have no expression to put in the message.
    let words = under("FAILED:", child).filter(|_| child.message.is_empty())?;
    Some(Meaning::failed(Phase::Call, words.trim()))
}

/// The signal that ended the program, if this child tells of one.
pub(super) fn signal(child: &Child) -> Option<&str> {
    let words = under("FAILED:", child).filter(|_| child.tag == Tag::Error)?;
    words.lines().find(|line| SIGNALS.contains(line))
}

fn under<'a>(heading: &str, child: &'a Child) -> Option<&'a str> {
    child.text.trim().strip_prefix(heading).filter(|rest| rest.starts_with('\n'))
}
