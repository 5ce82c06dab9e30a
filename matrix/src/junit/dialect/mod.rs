//! What each tool means by the children of a `<testcase>`.
//!
//! JUnit has only `<failure>`, `<error>` and `<skipped>`, so tools tell the rest in fixed strings: a
//! `<skipped>` of ctest's may be a failure, and a `<failure>` of lit's may be a pass. A file seldom names its
//! writer, so each dialect is asked in turn, and answers only for its own strings. What none of them knows is
//! a plain failure or skip. A pass has no children, and never comes here.
//!
//! To add a dialect, give it a file with a `meaning` function, list it in [`DIALECTS`], and add a test that
//! runs the real tool to `agent/tests/agent/junit_tools.rs`.

pub(super) mod catch2;
pub(super) mod ctest;
mod doctest;
pub(super) mod gtest;
mod lit;
mod meson;
pub(super) mod nextest;
pub(super) mod ours;
pub(super) mod pytest;

use super::case::{Case, Child, Tag};
use crate::observation::{Failure, FailureKind, Observation, Outcome, Phase};

/// What one child says of its test.
pub(super) enum Meaning {
    /// Its trace is left empty: that is the child's text.
    Failed(Failure),
    /// Anything but a failure.
    Ended(Observation),
}

impl Meaning {
    fn failed(phase: Phase, message: impl Into<String>) -> Self {
        Self::Failed(Failure::raised(phase, message.into(), String::new()))
    }

    fn fatal(kind: FailureKind, message: impl Into<String>) -> Self {
        Self::Failed(Failure::fatal(kind, Phase::Call, message.into()))
    }

    fn ended(outcome: Outcome, reason: impl Into<String>) -> Self {
        Self::Ended(Observation::new(outcome, reason))
    }

    fn skipped(location: &str, reason: &str) -> Self {
        let skip = Observation::new(Outcome::Skipped, reason.trim());
        Self::Ended(Observation { location: location.to_owned(), ..skip })
    }
}

/// Those that go by `type` come first, since a message or text may quote another tool.
const DIALECTS: [fn(&Child) -> Option<Meaning>; 7] = [
    ours::meaning,
    nextest::meaning,
    pytest::meaning,
    catch2::meaning,
    doctest::meaning,
    meson::meaning,
    lit::meaning,
];

pub(super) fn meaning(child: &Child, case: &Case) -> Meaning {
    ctest::meaning(child, case)
        .or_else(|| DIALECTS.iter().find_map(|dialect| dialect(child)))
        .unwrap_or_else(|| match child.tag {
            Tag::Skipped => plain_skip(child),
            _ => Meaning::failed(Phase::Call, plain_message(child)),
        })
}

/// Whether the program ended at this child, and so never wrote the tests that were still to run.
pub(super) fn ends_the_program(child: &Child) -> bool {
    catch2::signal(child).is_some() || doctest::ends_the_program(child)
}

fn plain_skip(child: &Child) -> Meaning {
    let words = if child.message.is_empty() { &child.text } else { &child.message };
    let (location, reason) = gtest::split_location(words);
    Meaning::skipped(location, reason)
}

/// A failure's message, or else its text, or else its type.
fn plain_message(child: &Child) -> &str {
    let message = match child.message.as_str() {
        "" => child.text.trim(),
        message => gtest::split_location(message).1,
    };
    if message.is_empty() { &child.kind } else { message }
}

/// Whether `text` is `file:line`.
fn is_location(text: &str) -> bool {
    text.rsplit_once(':')
        .is_some_and(|(file, line)| !file.contains(' ') && line.parse::<u32>().is_ok())
}
