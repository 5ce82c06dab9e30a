//! pytest with its plugins, and the writers for Python's unittest.

use super::{Meaning, is_location};
use crate::junit::case::{CaseStatus, Child, Tag};
use crate::observation::{FailureKind, Observation, Outcome, Phase};

pub(in crate::junit) const SKIP: &str = "pytest.skip";
pub(in crate::junit) const XFAIL: &str = "pytest.xfail";
/// The status of the nameless, empty case that pytest leaves when it is interrupted.
pub(in crate::junit) const INTERRUPTED: CaseStatus =
    CaseStatus::NotRun("pytest was interrupted during this test");

/// Whether a `<testsuite>` or `<testsuites>` of this name is pytest's. `junit_suite_name` changes only the
/// first, and older versions do not name the second.
pub(in crate::junit) fn names_its_suite(name: &str) -> bool {
    matches!(name, "pytest" | "pytest tests")
}

pub(super) fn meaning(child: &Child) -> Option<Meaning> {
    match child.tag {
        Tag::Skipped => skip(child),
        _ => unexpected_pass(child).map(Meaning::Ended).or_else(|| failure(child)),
    }
}

fn skip(child: &Child) -> Option<Meaning> {
    if child.kind == XFAIL || child.kind.eq_ignore_ascii_case("xfail") {
        Some(Meaning::ended(Outcome::Xfailed, &child.message))
    } else if child.kind == SKIP {
        let location = child.text.split_once(": ").map_or("", |(location, _)| location);
        Some(Meaning::skipped(location, &child.message))
    } else if child.message == "collection skipped" {
        module_skip(&child.text)
    } else {
        None
    }
}

/// Reads `('/path.py', 2, 'Skipped: reason')`.
fn module_skip(text: &str) -> Option<Meaning> {
    let (path, rest) = text.strip_prefix("('")?.split_once("', ")?;
    let (line, quoted) = rest.split_once(", ")?;
    let reason =
        quoted.strip_suffix(')')?.trim_matches(['\'', '"']).trim_start_matches("Skipped: ");
    Some(Meaning::skipped(&format!("{path}:{line}"), reason))
}

fn unexpected_pass(child: &Child) -> Option<Observation> {
    let is_unittest = child.kind == "UnexpectedSuccess";
    Observation::unexpected_pass(if is_unittest { "Unexpected success" } else { &child.message })
}

fn failure(child: &Child) -> Option<Meaning> {
    let in_fixture = |prefix| Some(child.message.strip_prefix(prefix)?.trim_end_matches('"'));
    if let Some(message) = in_fixture("failed on setup with \"") {
        Some(exception(Phase::Setup, message))
    } else if let Some(message) = in_fixture("failed on teardown with \"") {
        Some(exception(Phase::Teardown, message))
    } else if child.message == "collection failure" {
        Some(exception(Phase::Collect, &last_exception(&child.text)))
    } else if is_bare_assert(&child.message) || is_worker_crash(&child.message) {
        Some(exception(Phase::Call, &child.message))
    } else {
        None
    }
}

fn exception(phase: Phase, message: &str) -> Meaning {
    if is_worker_crash(message) {
        Meaning::fatal(FailureKind::Crash, message)
    } else if is_bare_assert(message) {
        Meaning::failed(phase, format!("AssertionError: {message}"))
    } else {
        Meaning::failed(phase, message)
    }
}

/// pytest leaves the exception's name off a failed `assert`.
fn is_bare_assert(message: &str) -> bool {
    message.starts_with("assert ")
}

/// What pytest-xdist says of the test that took a worker down.
fn is_worker_crash(message: &str) -> bool {
    message.starts_with("worker '") && message.contains("' crashed while running")
}

/// pytest closes a traceback with `file:line: Exception`.
pub(in crate::junit) fn location(trace: &str) -> String {
    match trace.lines().next_back().and_then(|line| line.rsplit_once(": ")) {
        Some((location, _)) if is_location(location) => location.to_owned(),
        _ => String::new(),
    }
}

/// The exception that ends a traceback, where its lines start with `E`.
fn last_exception(trace: &str) -> String {
    let marked = trace.lines().rev().skip_while(|line| !line.starts_with("E  "));
    let mut lines: Vec<_> =
        marked.map_while(|line| line.strip_prefix("E  ")).map(str::trim).collect();
    lines.reverse();
    // A syntax error quotes the source before it names itself.
    let named = lines
        .iter()
        .position(|line| line.split(':').next().is_some_and(|name| name.ends_with("Error")));
    if lines.is_empty() { trace.trim().to_owned() } else { lines[named.unwrap_or(0)..].join("\n") }
}
