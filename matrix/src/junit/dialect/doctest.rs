//! The `junit` reporter of doctest, the C++ framework. An `<error>` has a keyword as its message.

use super::{Meaning, catch2};
use crate::junit::case::{Child, Tag};
use crate::observation::{FailureKind, Outcome, Phase};

pub(super) fn meaning(child: &Child) -> Option<Meaning> {
    let (keyword, text) = error(child)?;
    Some(match keyword {
        "should_fail" if text == "Should have failed, but didn't" => {
            Meaning::ended(Outcome::XpassedStrict, text)
        }
        "timeout" if text.starts_with("Test case exceeded time limit") => {
            Meaning::fatal(FailureKind::Timeout, text)
        }
        _ if is_signal(keyword, text) => Meaning::fatal(FailureKind::Crash, text),
        "exception" | "should_fail" | "abort_after" => {
            Meaning::failed(Phase::Call, format!("{keyword}: {text}"))
        }
        _ => return None,
    })
}

/// A signal ends the program, and so does `--abort-after`.
pub(super) fn ends_the_program(child: &Child) -> bool {
    error(child).is_some_and(|(keyword, text)| keyword == "abort_after" || is_signal(keyword, text))
}

fn error(child: &Child) -> Option<(&str, &str)> {
    (child.tag == Tag::Error && child.kind.is_empty()).then(|| (&*child.message, child.text.trim()))
}

fn is_signal(keyword: &str, text: &str) -> bool {
    keyword == "exception" && catch2::SIGNALS.contains(&text)
}
