//! What one `<testcase>` means, in the dialects of pytest, GoogleTest, ctest, nextest and Surefire.

use crate::observation::{Failure, FailureKind, Observation, Outcome, Phase};

#[derive(Default)]
pub(super) struct Case {
    pub(super) ms: u32,
    pub(super) disabled: bool,
    pub(super) marked_failed: bool,
    pub(super) children: Vec<Child>,
    pub(super) output: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tag {
    Failure,
    Error,
    Skipped,
    /// A failed attempt before the one that passed.
    Flaky,
    /// A further attempt at a test that failed every time.
    Rerun,
}

pub(super) struct Child {
    pub(super) tag: Tag,
    pub(super) kind: String,
    pub(super) message: String,
    pub(super) text: String,
}

/// The parts of `classname::name`, or of the tool's own spelling where it has one.
pub(super) fn id<'a>(
    class: &'a str,
    name: &'a str,
    is_gtest: bool,
    has_status: bool,
) -> [&'a str; 3] {
    // ctest repeats the name. pytest has no `status`, and may well have test_a.py::test_a.
    if class.is_empty() || name.is_empty() || has_status && class == name {
        ["", "", name]
    } else {
        [class, if is_gtest { "." } else { "::" }, name]
    }
}

/// Seconds, with a decimal point or comma and perhaps separators between thousands.
pub(super) fn milliseconds(time: &str) -> u32 {
    let seconds = time.parse::<f64>().or_else(|_| {
        let (whole, fraction) = time.trim().rsplit_once([',', '.']).unwrap_or((time.trim(), ""));
        format!("{}.{fraction}", whole.replace([',', '.', ' '], "")).parse()
    });
    (seconds.unwrap_or(0.0) * 1000.0).round() as u32
}

impl Case {
    /// Gives `attempt` each of the case's attempts in order.
    pub(super) fn attempts(self, mut attempt: impl FnMut(Observation)) {
        let mut main = Observation::default();
        if self.disabled {
            main = Observation::new(Outcome::Skipped, "disabled");
        }
        let mut reruns = Vec::new();
        for child in self.children {
            match child.tag {
                Tag::Flaky => attempt(Observation::failed(child.failure(""))),
                Tag::Rerun => reruns.push(Observation::failed(child.failure(""))),
                _ if child.is_failure() => main.add_failure(child.failure(&self.output)),
                _ if main.outcome == Outcome::Failed => {}
                Tag::Skipped => main = child.skip(),
                Tag::Failure | Tag::Error => main = child.unexpected_pass().unwrap_or(main),
            }
        }
        if self.marked_failed && main.outcome != Outcome::Failed {
            main.add_failure(Failure::raised(
                Phase::Call,
                "its status is failed".into(),
                String::new(),
            ));
        }
        if main.outcome == Outcome::Failed {
            main.location = last_line_location(&main.failures[0].trace);
            main.output = self.output;
        }
        attempt(main);
        reruns.into_iter().for_each(attempt);
    }
}

impl Child {
    pub(super) fn is_failure(&self) -> bool {
        let message = self.message.as_str();
        match self.tag {
            // ctest lists these as failed on its console.
            Tag::Skipped => {
                ["Unable to find executable", "Fixture dependency failed", "Required Files Missing"]
                    .contains(&message)
            }
            _ => self.unexpected_pass().is_none(),
        }
    }

    fn unexpected_pass(&self) -> Option<Observation> {
        Observation::unexpected_pass(if self.kind == "UnexpectedSuccess" {
            "Unexpected success"
        } else {
            &self.message
        })
    }

    fn skip(self) -> Observation {
        if self.kind == "pytest.xfail" || self.kind.eq_ignore_ascii_case("xfail") {
            return Observation::new(Outcome::Xfailed, self.message);
        }
        let (location, reason) = if self.kind == "pytest.skip" {
            (
                self.text.split_once(": ").map_or("", |(location, _)| location).to_owned(),
                self.message,
            )
        } else if let Some(module_skip) =
            module_skip(&self.text).filter(|_| self.message == "collection skipped")
        {
            module_skip
        } else {
            let (location, reason) =
                split_location(if self.message.is_empty() { &self.text } else { &self.message });
            (location.to_owned(), reason.trim().to_owned())
        };
        Observation { location, ..Observation::new(Outcome::Skipped, reason) }
    }

    fn failure(self, output: &str) -> Failure {
        let in_fixture = |prefix| Some(self.message.strip_prefix(prefix)?.trim_end_matches('"'));
        let (phase, message) = if let Some(message) = in_fixture("failed on setup with \"") {
            (Phase::Setup, message.to_owned())
        } else if let Some(message) = in_fixture("failed on teardown with \"") {
            (Phase::Teardown, message.to_owned())
        } else {
            match self.message.as_str() {
                "collection failure" => (Phase::Collect, last_exception(&self.text)),
                "" => (Phase::Call, self.text.trim().to_owned()),
                // ctest says no more than this, and leaves the rest to the test's output.
                "Failed" => (Phase::Call, format!("Failed: {}", output.trim())),
                message if self.tag == Tag::Skipped => (Phase::Setup, message.to_owned()),
                message => (Phase::Call, split_location(message).1.to_owned()),
            }
        };
        let fatal = match (self.kind.as_str(), message.as_str()) {
            ("test timeout", _) | (_, "Timeout") => Some(FailureKind::Timeout),
            ("test abort", _)
            | (
                _,
                "SEGFAULT" | "ILLEGAL" | "NUMERICAL" | "Subprocess aborted" | "Subprocess killed"
                | "Bus error",
            ) => Some(FailureKind::Crash),
            (_, message)
                if message.starts_with("worker '")
                    && message.contains("' crashed while running") =>
            {
                Some(FailureKind::Crash)
            }
            _ => None,
        };
        let message = match message {
            _ if message.is_empty() => self.kind,
            // pytest leaves the exception's name off a failed `assert`.
            _ if message.starts_with("assert ") => format!("AssertionError: {message}"),
            _ => message,
        };
        match fatal {
            Some(kind) => {
                Failure { trace: self.text, ..Failure::fatal(kind, Phase::Call, message) }
            }
            None => Failure::raised(phase, message, self.text),
        }
    }
}

/// Reads pytest's `('/path.py', 2, 'Skipped: reason')`.
fn module_skip(text: &str) -> Option<(String, String)> {
    let (path, rest) = text.strip_prefix("('")?.split_once("', ")?;
    let (line, quoted) = rest.split_once(", ")?;
    let reason =
        quoted.strip_suffix(')')?.trim_matches(['\'', '"']).trim_start_matches("Skipped: ");
    Some((format!("{path}:{line}"), reason.to_owned()))
}

/// Splits off the `file:line` that GoogleTest puts on a message's first line.
fn split_location(message: &str) -> (&str, &str) {
    match message.split_once('\n') {
        Some(("unknown file", rest)) => ("", rest),
        Some((first, rest)) if is_location(first) => (first, rest),
        _ => ("", message),
    }
}

fn is_location(text: &str) -> bool {
    text.rsplit_once(':')
        .is_some_and(|(file, line)| !file.contains(' ') && line.parse::<u32>().is_ok())
}

/// pytest closes a traceback with `file:line: Exception`.
fn last_line_location(trace: &str) -> String {
    let location = trace.lines().next_back().and_then(|line| line.rsplit_once(": "));
    location
        .map(|(location, _)| location)
        .filter(|location| is_location(location))
        .unwrap_or_default()
        .to_owned()
}

/// The exception that ends a pytest traceback, where its lines start with `E`.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_read_as_any_locale_writes_them() {
        for (time, ms) in [
            ("1.5", 1500),
            ("1,5", 1500),
            ("1,234.5", 1_234_500),
            ("1.234,5", 1_234_500),
            ("", 0),
            ("-1", 0),
        ] {
            assert_eq!(milliseconds(time), ms, "{time}");
        }
    }
}
