//! meson's `testlog.junit.xml`. Its children have no attributes, and at most one fixed sentence.

use super::Meaning;
use crate::junit::case::{Child, Tag};
use crate::observation::{FailureKind, Outcome};

pub(super) fn meaning(child: &Child) -> Option<Meaning> {
    let text = child.bare_text()?;
    Some(match (child.tag, text) {
        (Tag::Failure, "Test unexpectedly passed.") => Meaning::ended(Outcome::XpassedStrict, text),
        (Tag::Error, "Test did not finish before configured timeout.") => {
            Meaning::fatal(FailureKind::Timeout, text)
        }
        (Tag::Error, "Test was interrupted by user.")
        | (Tag::Skipped, "Test output was not parsed.") => Meaning::ended(Outcome::NotRun, text),
        _ => return None,
    })
}
