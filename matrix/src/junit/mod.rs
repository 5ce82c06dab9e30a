//! JUnit XML, a lossy format that every tool writes a little differently.

mod case;
mod read;
mod write;

use std::fs::File;
use std::path::Path;

pub use read::{Unusable, read};
pub use write::write;

use crate::observation::Outcome;
use crate::problem::{Problem, ProblemKind};
use crate::report::{Record, ReportWriter, SessionInfo};

/// Adds the file at `path` to `report` as a session, and says whether any test failed for good.
pub fn import(path: &Path, info: SessionInfo, report: &mut ReportWriter) -> bool {
    let session = report.next_session();
    let mut failing = std::collections::HashSet::new();
    report.write(Record::Session(Box::new(info)));
    let imported = File::open(path).map_err(|error| error.to_string()).and_then(|file| {
        let each = |record: Record| {
            if let Record::Result(attempt) = &record {
                if matches!(attempt.seen.outcome, Outcome::Failed | Outcome::XpassedStrict) {
                    failing.insert(attempt.test);
                } else if attempt.retry && attempt.seen.outcome == Outcome::Passed {
                    failing.remove(&attempt.test);
                }
            }
            report.write(record);
        };
        read(file, session, each).map_err(|flaw| flaw.to_string())
    });
    if let Err(cause) = imported {
        report.write(Record::Problem(Problem::new(
            ProblemKind::Unreadable,
            format!("{}: {cause}", path.display()),
        )));
    }
    report.write(Record::SessionEnd { session, exit: None });
    !failing.is_empty()
}
