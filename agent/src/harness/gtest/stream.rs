//! GoogleTest's result stream: lines such as `event=TestEnd&passed=1&elapsed_time=3ms`, over TCP.

use std::time::Duration;

use percent_encoding::percent_decode_str;

#[derive(Debug, PartialEq)]
pub(super) enum Notice {
    SuiteStarted(String),
    /// The name within its suite.
    TestStarted(String),
    Message(Message),
    /// A skipped test has not passed either.
    TestEnded {
        passed: bool,
        elapsed: Option<Duration>,
    },
    /// A suite or program has passed unless something in it failed.
    SuiteEnded {
        passed: bool,
    },
    ProgramEnded {
        passed: bool,
    },
}

/// What a failed assertion, `GTEST_SKIP()` or `SUCCEED()` says. The stream does not say which it was.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Message {
    pub(super) file: String,
    pub(super) line: i64,
    pub(super) text: String,
}

impl Message {
    /// From what the default printer wrote, where there is no stream: `file.cc(12): error: ` or the like, and the text.
    pub(super) fn from_console(output: &str) -> Self {
        let signs = [": Failure", ": error: ", ": Skipped"];
        let (before, text) =
            signs.iter().find_map(|sign| output.split_once(sign)).unwrap_or(("", output));
        let place = before.lines().next_back().unwrap_or_default().trim_end_matches(')');
        let (file, line) = place.rsplit_once([':', '(']).unwrap_or_default();
        Self { file: file.to_owned(), line: line.parse().unwrap_or(0), text: text.to_owned() }
    }

    pub(super) fn location(&self) -> String {
        if self.file.is_empty() { String::new() } else { format!("{}:{}", self.file, self.line) }
    }

    /// Whether it opens as only GoogleTest's own failures do. A failure may also open in any other way.
    pub(super) fn is_worded_as_failure(&self) -> bool {
        const OPENINGS: [&str; 10] = [
            "Failed\n",
            "Value of: ",
            "Expected: ",
            "Expected equality of these values:",
            "The difference between ",
            "C++ exception with description ",
            "Unknown C++ exception thrown in ",
            "Death test: ",
            "Actual function call count doesn't match ",
            "\nUnexpected mock function call",
        ];
        self.text == "Failed"
            || self.text.contains(") evaluates to false, where\n")
            || OPENINGS.iter().any(|opening| self.text.starts_with(opening))
    }
}

/// `None` for a line that says nothing of use.
pub(super) fn parse(line: &str) -> Option<Notice> {
    let line = line.strip_suffix('\n')?.strip_prefix("event=")?;
    let (event, fields) = line.split_once('&').unwrap_or((line, ""));
    let field = |name: &str| {
        fields.split('&').find_map(|field| field.strip_prefix(name)?.strip_prefix('='))
    };
    let decoded = |name| Some(percent_decode_str(field(name)?).decode_utf8_lossy().into_owned());
    // Names are not encoded, and may hold a `&`.
    let name = fields.strip_prefix("name=").map(str::to_owned);
    let passed = field("passed") == Some("1");
    Some(match event {
        "TestCaseStart" => Notice::SuiteStarted(name?),
        "TestStart" => Notice::TestStarted(name?),
        "TestPartResult" => Notice::Message(Message {
            file: decoded("file")?,
            line: field("line")?.parse().ok()?,
            text: decoded("message")?,
        }),
        "TestEnd" => {
            let ms = field("elapsed_time").and_then(|time| time.strip_suffix("ms")?.parse().ok());
            Notice::TestEnded { passed, elapsed: ms.map(Duration::from_millis) }
        }
        "TestCaseEnd" => Notice::SuiteEnded { passed },
        "TestProgramEnd" => Notice::ProgramEnded { passed },
        _ => return None,
    })
}
