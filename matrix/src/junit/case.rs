//! One `<testcase>` as the file has it, before anyone asks what it means.

#[derive(Default)]
pub(super) struct Case {
    pub(super) ms: u32,
    pub(super) status: CaseStatus,
    pub(super) is_ctest: bool,
    pub(super) children: Vec<Child>,
    /// Its `<system-out>` and `<system-err>`.
    pub(super) output: String,
}

/// What a case's attributes say of it, apart from its children.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum CaseStatus {
    #[default]
    Ran,
    Disabled,
    Failed,
    /// It was to run and did not, for this reason.
    NotRun(&'static str),
}

impl CaseStatus {
    /// Reads the attributes `status` and `result`.
    pub(super) fn new(status: &str, result: &str) -> Self {
        let is_one_of = |words: &[&str]| words.iter().any(|word| status.eq_ignore_ascii_case(word));
        if is_one_of(&["fail", "failed", "failure", "error"]) {
            Self::Failed
        } else if is_one_of(&["disabled", "notrun", "skipped"]) || result == "skipped" {
            Self::Disabled
        } else {
            Self::Ran
        }
    }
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

/// An element that tells how its case ended: `<TAG type="KIND" message="MESSAGE">TEXT</TAG>`.
pub(super) struct Child {
    pub(super) tag: Tag,
    pub(super) kind: String,
    pub(super) message: String,
    pub(super) text: String,
}

impl Child {
    /// Its text, if it has neither a type nor a message.
    pub(super) fn bare_text(&self) -> Option<&str> {
        (self.kind.is_empty() && self.message.is_empty()).then(|| self.text.trim())
    }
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
