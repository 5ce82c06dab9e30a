//! A failure in one line: its *headline* for people, and its *signature* for telling whether two are alike.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::exit_status::ExitStatus;
use crate::observation::Failure;
use crate::text::{one_line, visible};

const LONGEST_HEADLINE: usize = 240;

/// A failure in one line.
pub fn headline(failure: &Failure) -> String {
    let line = one_line(&opening(&failure.message), LONGEST_HEADLINE);
    match ExitStatus::quoted_in(&failure.message).map(|status| status.to_string()) {
        Some(crash) if !line.contains(&crash) => format!("{crash}: {line}"),
        _ if line.is_empty() => "failed without a message".into(),
        _ => line,
    }
}

/// The first line, with the next where the first only introduces it.
fn opening(message: &str) -> String {
    let message = visible(message);
    let mut lines = message.lines().map(str::trim).filter(|line| !line.is_empty());
    match lines.next().unwrap_or_default() {
        // GoogleTest puts its own word on a line before the test's.
        first if first == "Failed" || first.starts_with("rank ") && first.ends_with(": Failed") => {
            [first].into_iter().chain(lines.next()).collect::<Vec<_>>().join(": ")
        }
        first if first.ends_with(':') => format!("{first} {}", lines.next().unwrap_or_default()),
        first => first.to_owned(),
    }
}

pub(crate) fn signature(failure: &Failure) -> String {
    static VARYING: LazyLock<Regex> = LazyLock::new(|| {
        let kept = r"(?<code>(?i:error|errno|code|status|signal)[ :=]+-?\d+)";
        let varying = r"\[(?u:.*)\]|(?:/tmp/|\\Temp\\)(?u:[^ '\x22]*)|\b0x[[:xdigit:]]+|-?\b\d+(?:\.\d+)?(?:e[-+]?\d+)?";
        Regex::new(&format!("(?-u){kept}|{varying}")).expect("a valid regex")
    });
    if let Some(crash) = ExitStatus::quoted_in(&failure.message) {
        return crash.to_string();
    }
    let line = opening(&failure.message);
    let masked = VARYING.replace_all(&line, |found: &Captures| {
        found.name("code").map_or("#", |code| code.as_str()).to_owned()
    });
    one_line(&masked, LONGEST_HEADLINE)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observation::Phase;

    fn failure(message: &str) -> Failure {
        Failure::raised(Phase::Call, message.into(), String::new())
    }

    #[test]
    fn numbers_and_addresses_do_not_split_a_cause_but_names_and_codes_do() {
        let same = |a, b| signature(&failure(a)) == signature(&failure(b));
        assert!(same("OOM: 12 bytes at 0x7f00 [1, 2]", "OOM: 4096 bytes at 0x7fab [3]\nmore"));
        assert!(!same("CUDA error 700", "CUDA error 2"));
        assert!(!same("no attribute 'float16'", "no attribute 'float32'"));
        assert!(!same("AssertionError: \nArrays differ", "AssertionError: \nShapes differ"));
    }

    #[test]
    fn a_child_that_crashed_on_windows_is_decoded() {
        let headline = headline(&failure("AssertionError: assert 3221225477 == 0"));
        assert_eq!(headline, "0xC0000005 access violation: AssertionError: assert 3221225477 == 0");
    }
}
