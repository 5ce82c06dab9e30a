//! One input file, read into numbers: tests refer to shared names, attempts to shared observations.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use indexmap::IndexSet;
use rayon::prelude::*;

use super::MergeOptions;
use super::inputs::Input;
use crate::facts::Facts;
use crate::junit::{self, Found, Unusable};
use crate::names::Names;
use crate::observation::{Observation, Outcome};
use crate::problem::{Problem, ProblemKind};
use crate::redact::Redactor;
use crate::report::{self, Closing, Digest, Header, Record, SessionInfo};

/// Past this many failures in one file, the matrix keeps their messages and not their traces.
const MAX_TRACES: usize = 200;
/// Each keeps its own copy of every id.
const MAX_READERS: usize = 6;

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
type Reading = Result<Option<Job>, Problem>;

/// What each of `inputs` holds, in their order, and the names that they refer to.
pub(super) fn read_all<R: Read>(
    inputs: Vec<Input>,
    open: impl Fn(&Path) -> io::Result<R> + Sync,
    options: &MergeOptions,
) -> (Vec<Reading>, Names) {
    let readers = inputs.len().min(rayon::current_num_threads()).min(MAX_READERS);
    let queue = Mutex::new(inputs.into_iter().enumerate());
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    let shares = (0..readers).into_par_iter().map(|_| {
        let mut names = Names::default();
        let readings = std::iter::from_fn(next)
            .map(|(place, input)| (place, read(open(&input.path), input, options, &mut names)));
        (readings.collect::<Vec<_>>(), names)
    });

    let (mut all, mut names) = (BTreeMap::new(), Names::default());
    for (mut readings, own_names) in shares.collect::<Vec<_>>() {
        let numbers = names.absorb(own_names);
        let jobs = readings.iter_mut().flat_map(|(_, reading)| reading.iter_mut().flatten());
        for session in jobs.flat_map(|job| &mut job.sessions) {
            session.names.iter_mut().for_each(|name| *name = numbers[*name as usize]);
        }
        all.extend(readings);
    }
    (all.into_values().collect(), names)
}

fn read(
    file: io::Result<impl Read>,
    input: Input,
    options: &MergeOptions,
    names: &mut Names,
) -> Reading {
    let file = file.map_err(|error| Problem::unreadable(&input.path, error))?;
    let mut builder = Builder::new(options.redactor);
    let flaw = if input.is_report {
        report::read(file, |record| builder.add(record, names)).err()
    } else {
        builder.header = Some(Header::bare(
            options.redactor.name(&input.bare_row()).into_owned(),
            options.default_suite.to_owned(),
        ));
        let info = SessionInfo { harness: "junit".into(), ..SessionInfo::default() };
        let mut session = Session { info, is_closed: true, ..Session::default() };
        let each = |found: Found| match found {
            Found::Test { name, .. } => session.names.push(name),
            Found::Attempt { test, ms, retry, seen } => {
                session.attempts.push(Attempt {
                    test,
                    observation: builder.number(seen),
                    ms,
                    retry,
                });
            }
        };
        let flaw = junit::read(file, names, each).err();
        builder.sessions.push(session);
        if !input.was_named && flaw == Some(Unusable::OtherRoot("coverage".into())) {
            return Ok(None);
        }
        builder.closing = Some(Closing::default());
        flaw.map(|flaw| flaw.to_string())
    };
    let flaw = flaw.map(|flaw| Problem::unreadable(&input.path, flaw));
    let Builder { header, mut sessions, observations, mut problems, closing, .. } = builder;
    let Some(header) = header else {
        return Err(flaw
            .unwrap_or_else(|| Problem::unreadable(&input.path, "it is not a gpumatrix report")));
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
        session.names.shrink_to_fit();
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

    fn add(&mut self, record: Record, names: &mut Names) -> Result<(), String> {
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
                session.names.extend(ids.iter().map(|id| names.number(id)));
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
                if test as usize >= session.names.len() {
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
