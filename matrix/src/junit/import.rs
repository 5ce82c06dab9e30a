//! Turns a JUnit file into a session of a report.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Read};
use std::path::Path;

use super::{Found, read};
use crate::names::Names;
use crate::observation::Outcome;
use crate::problem::Problem;
use crate::report::{Attempt, Record, ReportWriter, SessionInfo};

/// A record for each test would double the lines of the report.
const ATTEMPTS_AT_ONCE: usize = 100;

/// Adds the `file` that is at `path` to `report` as a session, and says whether any test failed for good.
pub fn import(
    path: &Path,
    file: io::Result<impl Read>,
    info: SessionInfo,
    report: &mut ReportWriter,
) -> bool {
    let session = report.next_session();
    report.write(Record::Session(Box::new(info)));
    let mut batch = Batch { session, ids: Vec::new(), attempts: Vec::new() };
    let mut failing = HashSet::new();
    let each = |found: Found| match found {
        Found::Test { id, .. } => batch.ids.push(id.to_owned()),
        Found::Attempt { test, ms, retry, seen } => {
            if matches!(seen.outcome, Outcome::Failed | Outcome::XpassedStrict) {
                failing.insert(test);
            } else if retry && seen.outcome == Outcome::Passed {
                failing.remove(&test);
            }
            batch.attempts.push(Attempt { session, test, ms, retry, seen });
            if batch.attempts.len() == ATTEMPTS_AT_ONCE {
                batch.write(report);
            }
        }
    };
    let imported = file
        .map_err(|error| error.to_string())
        .and_then(|file| read(file, &mut Names::default(), each).map_err(|flaw| flaw.to_string()));
    batch.write(report);
    if let Err(cause) = imported {
        report.write(Record::Problem(Problem::unreadable(path, cause)));
    }
    report.write(Record::SessionEnd { session, exit: None, startup_ms: 0 });
    !failing.is_empty()
}

struct Batch {
    session: u32,
    ids: Vec<String>,
    attempts: Vec<Attempt>,
}

impl Batch {
    fn write(&mut self, report: &mut ReportWriter) {
        let ids = std::mem::take(&mut self.ids);
        if !ids.is_empty() {
            report.write(Record::tests(self.session, ids, BTreeMap::new()));
        }
        for attempt in self.attempts.drain(..) {
            report.write(Record::Result(attempt));
        }
    }
}
