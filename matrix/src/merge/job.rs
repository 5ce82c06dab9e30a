//! One input file, read into numbers: tests refer to shared names, attempts to shared observations.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Mutex;

use indexmap::IndexSet;

use super::MergeOptions;
use super::inputs::{Input, unreadable};
use super::names::Names;
use crate::facts::Facts;
use crate::junit::{self, Unusable};
use crate::observation::{Observation, Outcome};
use crate::problem::{Problem, ProblemKind};
use crate::redact::Redactor;
use crate::report::{self, Closing, Digest, Header, Record, SessionInfo};

/// Past this many failures in one file, the matrix keeps their messages and not their traces.
const MAX_TRACES: usize = 200;

pub(super) struct Job {
    pub(super) input: Input,
    pub(super) header: Header,
    pub(super) sessions: Vec<Session>,
    pub(super) observations: Vec<Observation>,
    pub(super) problems: Vec<Problem>,
    pub(super) closing: Option<Closing>,
    pub(super) kinship: Kinship,
}

/// How a JUnit file stands to the reports. A report stands alone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kinship {
    Alone,
    /// It is of the same job as a report, and may or may not be of the same command.
    Beside,
    /// A report says that its own session wrote it.
    Copy,
}

#[derive(Default)]
pub(super) struct Session {
    pub(super) info: SessionInfo,
    /// The number of each test's name in [`Names`].
    pub(super) names: Vec<u32>,
    pub(super) markers: BTreeMap<String, Vec<u32>>,
    /// Sorted by test, and then in the order in which they happened.
    pub(super) attempts: Vec<Attempt>,
    /// The whole collection, and this shard's part.
    pub(super) share: Option<(Digest, Digest)>,
    pub(super) is_closed: bool,
    ids: Vec<String>,
}

#[derive(Clone, Copy)]
pub(super) struct Attempt {
    pub(super) test: u32,
    pub(super) observation: u32,
    pub(super) ms: u32,
    pub(super) retry: bool,
}

impl Job {
    pub(super) fn stands_alone(&self) -> bool {
        self.kinship == Kinship::Alone
    }

    /// The facts that rules see in `session`.
    pub(super) fn facts(&self, session: &Session) -> Facts {
        let mut facts = self.header.machine.clone();
        facts.overlay(&session.info.python);
        facts
    }
}

/// `None` for a file that turns out to be none of our business.
pub(super) fn read(
    input: Input,
    options: &MergeOptions,
    names: &Mutex<Names>,
) -> Result<Option<Job>, Problem> {
    let file = File::open(&input.path).map_err(|error| unreadable(&input.path, error))?;
    let mut builder = Builder::new(options.redactor);
    let flaw = if input.is_report {
        report::read(file, |record| builder.add(record)).err()
    } else {
        builder.header = Some(Header::bare(
            options.redactor.name(&input.bare_row()).into_owned(),
            options.default_suite.to_owned(),
        ));
        let info = SessionInfo { harness: "junit".into(), ..SessionInfo::default() };
        builder.sessions.push(Session { info, is_closed: true, ..Session::default() });
        let flaw = junit::read(file, 0, |record| {
            builder.add(record).expect("JUnit's records are in order");
        })
        .err();
        if !input.was_named && flaw == Some(Unusable::OtherRoot("coverage".into())) {
            return Ok(None);
        }
        builder.closing = Some(Closing::default());
        flaw.map(|flaw| flaw.to_string())
    };
    let flaw = flaw.map(|flaw| unreadable(&input.path, flaw));
    let Builder { header, mut sessions, observations, mut problems, closing, .. } = builder;
    let Some(header) = header else {
        return Err(flaw.unwrap_or_else(|| unreadable(&input.path, "it is not a gpumatrix report")));
    };
    if flaw.is_none() && (closing.is_none() || sessions.iter().any(|session| !session.is_closed)) {
        let message = format!(
            "{}: it is cut off: the job ended before it wrote its closing record",
            input.path.display()
        );
        problems.push(Problem::new(ProblemKind::CutOff, message));
    }
    problems.extend(flaw);
    for session in &mut sessions {
        let ids = std::mem::take(&mut session.ids);
        session.names =
            names.lock().unwrap_or_else(std::sync::PoisonError::into_inner).number(&ids);
        session.attempts.sort_by_key(|attempt| attempt.test);
        session.attempts.shrink_to_fit();
        session.markers.values_mut().for_each(|tests| tests.sort_unstable());
    }
    let observations = observations.into_iter().collect();
    Ok(Some(Job {
        input,
        header,
        sessions,
        observations,
        problems,
        closing,
        kinship: Kinship::Alone,
    }))
}

struct Builder<'a> {
    redactor: &'a Redactor,
    header: Option<Header>,
    sessions: Vec<Session>,
    /// The first is a plain pass.
    observations: IndexSet<Observation, foldhash::fast::RandomState>,
    traces: usize,
    problems: Vec<Problem>,
    closing: Option<Closing>,
}

impl<'a> Builder<'a> {
    fn new(redactor: &'a Redactor) -> Self {
        let observations = std::iter::once(Observation::default()).collect();
        Self {
            redactor,
            header: None,
            sessions: Vec::new(),
            observations,
            traces: 0,
            problems: Vec::new(),
            closing: None,
        }
    }

    fn session(&mut self, number: u32) -> Result<&mut Session, String> {
        self.sessions
            .get_mut(number as usize)
            .ok_or_else(|| format!("there is no session {number}"))
    }

    fn add(&mut self, record: Record) -> Result<(), String> {
        match record {
            _ if self.closing.is_some() => return Err("it follows the closing record".into()),
            Record::Report(_) if self.header.is_some() => {
                return Err("a second report starts here".into());
            }
            Record::Report(header) => self.header = Some(*header),
            Record::Session(info) => {
                self.sessions.push(Session { info: *info, ..Session::default() });
            }
            Record::Tests { session, ids, markers } => {
                let session = self.session(session)?;
                session.ids.extend(ids);
                for (marker, tests) in markers {
                    session.markers.entry(marker).or_default().extend(tests);
                }
            }
            Record::Share { session, whole, own } => {
                self.session(session)?.share = Some((whole, own));
            }
            Record::Start { .. } => {}
            Record::Result(report::Attempt { session, test, ms, retry, seen }) => {
                let observation = self.number(seen);
                let session = self.session(session)?;
                if test as usize >= session.ids.len() {
                    return Err(format!("there is no test {test}"));
                }
                session.attempts.push(Attempt { test, observation, ms, retry });
            }
            Record::Problem(problem) => self.problems.push(problem),
            Record::SessionEnd { session, .. } => self.session(session)?.is_closed = true,
            Record::End(closing) => self.closing = Some(closing),
        }
        Ok(())
    }

    fn number(&mut self, mut observation: Observation) -> u32 {
        if observation.outcome == Outcome::Passed && observation.failures.is_empty() {
            return 0;
        }
        // Most skips are repeats, and redaction leaves nearly all of them as they are.
        if let Some(known) = self.observations.get_index_of(&observation) {
            return known as u32;
        }
        if !observation.failures.is_empty() {
            observation.outcome = Outcome::Failed;
            self.traces += 1;
            if self.traces > MAX_TRACES && !observation.is_fatal() {
                observation.drop_details();
            }
        }
        self.observations.insert_full(observation.sanitized(self.redactor)).0 as u32
    }
}
