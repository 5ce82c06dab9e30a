//! GoogleTest's `--gtest_output=xml`.
//!
//! It writes a test that never started as a pass or a skip. What gives such a test away is its timestamp,
//! which is still zero: the start of 1970, in local time.

use super::is_location;
use crate::junit::case::CaseStatus;

/// The status of every case in the file that `--gtest_list_tests` writes.
pub(in crate::junit) const ONLY_LISTED: CaseStatus =
    CaseStatus::NotRun("GoogleTest only listed this test");

/// Whether a `<testsuites>` with these attributes is a listing, which counts no failures and takes no time.
pub(in crate::junit) fn is_listing(name: &str, failures: &str, time: &str) -> bool {
    name == "AllTests" && failures.is_empty() && time.is_empty()
}

pub(in crate::junit) fn is_zero(timestamp: &str) -> bool {
    // A board with no clock also lives in 1970, but seldom starts a test on the minute.
    (timestamp.starts_with("1970-01-01T") || timestamp.starts_with("1969-12-31T"))
        && (timestamp.ends_with(":00.000") || timestamp.ends_with(":00"))
}

/// The status of a case whose timestamp is zero, unless it was really disabled or skipped.
///
/// `suite_was_stopped` is whether its suite never started either, or has failures.
pub(in crate::junit) fn unstarted(
    result: &str,
    time: &str,
    suite_was_stopped: bool,
) -> Option<CaseStatus> {
    let reason = match result {
        "completed" => "GoogleTest never started it: a global Environment skipped or failed",
        // As after `--gtest_fail_fast`, or a failure in a global Environment.
        "skipped" if suite_was_stopped => "GoogleTest never started it, after a failure",
        // Since 1.14, which writes `0.`, a `GTEST_SKIP` in `SetUpTestSuite` looks the same.
        "skipped" if time == "0" => "GoogleTest never started it: SetUpTestSuite failed",
        _ => return None,
    };
    Some(CaseStatus::NotRun(reason))
}

/// Splits off the `file:line` that is a message's first line.
pub(super) fn split_location(message: &str) -> (&str, &str) {
    match message.split_once('\n') {
        Some(("unknown file", rest)) => ("", rest),
        Some((first, rest)) if is_location(first) => (first, rest),
        _ => ("", message),
    }
}
