//! `lit --xunit-xml-output`. Every bad result is a `<failure>`, whose text opens with how the test's script ended:
//!
//! ```text
//! Exit Code: -9
//! Timeout: Reached timeout of 60 seconds
//! ```

use super::Meaning;
use crate::junit::case::{Child, Tag};
use crate::observation::{FailureKind, Outcome};

pub(super) fn meaning(child: &Child) -> Option<Meaning> {
    match (child.tag, child.message.as_str()) {
        // Also after `--max-failures` and `--max-time`.
        (Tag::Skipped, "User interrupt") => {
            Some(Meaning::ended(Outcome::NotRun, "lit stopped before this test"))
        }
        (Tag::Skipped, "Test not selected (--filter, --max-tests)") => {
            Some(Meaning::ended(Outcome::Deselected, &child.message))
        }
        (Tag::Failure, _) => failure(child.bare_text()?),
        _ => None,
    }
}

fn failure(text: &str) -> Option<Meaning> {
    // Older versions quote the script first.
    let ending = match text.strip_prefix("Script:\n--\n") {
        Some(rest) => rest.split_once("\n--\n")?.1,
        None => text,
    };
    let mut lines = ending.lines();
    let code: i64 = lines.next()?.strip_prefix("Exit Code: ")?.parse().ok()?;
    let timeout = lines.next().and_then(|line| line.strip_prefix("Timeout: "));
    match (code, timeout) {
        // A script that succeeds is a bad result only under `XFAIL`.
        (0, _) => Some(Meaning::ended(Outcome::XpassedStrict, "marked XFAIL")),
        (_, Some(timeout)) => Some(Meaning::fatal(FailureKind::Timeout, timeout)),
        // Minus the number of the signal.
        (..0, None) => Some(Meaning::fatal(FailureKind::Crash, ending)),
        _ => None,
    }
}
