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
use crate::mask;
use crate::names::Names;
use crate::observation::{Observation, Outcome, RealMatches};
use crate::problem::{Problem, ProblemKind};
use crate::report::{self, Closing, Digest, Header, Record, SessionInfo};

/// Past this many failures in one file, the matrix keeps their messages and not their traces.
const MAX_TRACES: usize = 200;
/// Each keeps its own copy of every id.
const MAX_READERS: usize = 6;

pub(super) struct ResultFile {
    pub(super) input: Input,
    pub(super) header: Header,
    pub(super) sessions: Vec<Session>,
    pub(super) observations: Vec<Observation>,
    pub(super) problems: Vec<Problem>,
    pub(super) closing: Option<Closing>,
    pub(super) relation: Relation,
    /// The probe, and the time that each session took to get to its first test.
    pub(super) startup_ms: u32,
}

/// How a JUnit file stands to the reports. A report is independent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Relation {
    Independent,
    /// It is of the same job as a report, and may or may not be of the same command.
    SameJob,
    /// A report says that its own session wrote it.
    SameSession,
}

/// A place in the names that all files share.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct NameId(u32);

impl NameId {
    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

/// A place in the observations of one file.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ObservationId(u32);

/// Its tests go by the numbers that the report gives them.
#[derive(Default, PartialEq)]
pub(super) struct Session {
    pub(super) info: SessionInfo,
    pub(super) names: Vec<NameId>,
    pub(super) real_matches: BTreeMap<u32, RealMatches>,
    pub(super) markers: BTreeMap<String, Vec<u32>>,
    pub(super) ties: Vec<Vec<u32>>,
    pub(super) files: BTreeMap<String, Vec<u32>>,
    /// Sorted by test, and then in the order in which they happened.
    pub(super) attempts: Vec<Attempt>,
    /// The whole collection, and this shard's part.
    pub(super) share: Option<(Digest, Digest)>,
    pub(super) is_closed: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Attempt {
    pub(super) test: u32,
    pub(super) observation: ObservationId,
    pub(super) ms: u32,
    pub(super) retry: bool,
}

impl ResultFile {
    pub(super) fn is_independent(&self) -> bool {
        self.relation == Relation::Independent
    }

    /// The facts that rules see in `session`.
    pub(super) fn facts(&self, session: &Session) -> Facts {
        self.header.machine.with(&session.info.python)
    }

    pub(super) fn observation(&self, attempt: &Attempt) -> &Observation {
        &self.observations[attempt.observation.0 as usize]
    }

    pub(super) fn drop_attempts(&mut self) {
        self.observations = Vec::new();
        for session in &mut self.sessions {
            session.attempts = Vec::new();
        }
    }

    /// Whether `other` is the same report, and has all that this one has.
    pub(super) fn is_repeated_by(&self, other: &Self) -> bool {
        let is_cut_off_copy =
            self.closing.is_none() && other.closing.is_some() && self.header.invocation.is_some();
        let is_whole_copy = self.sessions == other.sessions
            && (&self.problems, self.closing) == (&other.problems, other.closing);
        self.header == other.header
            && other.observations.starts_with(&self.observations)
            && (is_cut_off_copy || is_whole_copy)
    }
}

impl Session {
    /// Each test's number, name and attempts.
    pub(super) fn tests(&self) -> impl Iterator<Item = (u32, NameId, &[Attempt])> {
        let mut remaining = &self.attempts[..];
        (0..).zip(&self.names).map(move |(number, &name)| {
            let count = remaining.iter().take_while(|attempt| attempt.test == number).count();
            let attempts;
            (attempts, remaining) = remaining.split_at(count);
            (number, name, attempts)
        })
    }

    pub(super) fn has_marker(&self, test: u32, marker: &str) -> bool {
        self.markers.get(marker).is_some_and(|tests| tests.binary_search(&test).is_ok())
    }
}

/// `None` for a file that turns out to be none of our business.
type Reading = Result<Option<ResultFile>, Problem>;

/// What each of `inputs` holds, in their order, and the names that they refer to.
pub(super) fn read_all<R: Read>(
    inputs: Vec<Input>,
    open: impl Fn(&Path) -> io::Result<R> + Sync,
    options: &MergeOptions,
) -> (Vec<Reading>, Vec<String>) {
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
        let files = readings.iter_mut().flat_map(|(_, reading)| reading.iter_mut().flatten());
        for session in files.flat_map(|file| &mut file.sessions) {
            for name in &mut session.names {
                *name = NameId(numbers[name.index()]);
            }
        }
        all.extend(readings);
    }
    (all.into_values().collect(), names.into_ids())
}

fn read(
    file: io::Result<impl Read>,
    input: Input,
    options: &MergeOptions,
    names: &mut Names,
) -> Reading {
    let file = file.map_err(|error| Problem::unreadable(&input.path, error))?;
    let mut builder = Builder::new(options);
    let flaw = if input.is_report {
        report::read(file, |record| builder.add(record, names)).err()
    } else {
        builder.header =
            Some(Header::bare(input.bare_row(), options.config.default_suite().to_owned()));
        let info = SessionInfo::imported(String::new(), Vec::new());
        let mut session = Session { info, is_closed: true, ..Session::default() };
        let each = |found: Found| match found {
            Found::Test { name, .. } => session.names.push(NameId(name)),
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
    let Builder { header, mut sessions, observations, mut problems, closing, startup_ms, .. } =
        builder;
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
        for tests in session.markers.values_mut() {
            tests.sort_unstable();
        }
    }
    let observations = observations.into_iter().collect();
    Ok(Some(ResultFile {
        startup_ms: startup_ms.saturating_add(header.probe_ms),
        input,
        header,
        sessions,
        observations,
        problems,
        closing,
        relation: Relation::Independent,
    }))
}

struct Builder<'a> {
    options: &'a MergeOptions<'a>,
    header: Option<Header>,
    sessions: Vec<Session>,
    /// The first is a plain pass.
    observations: IndexSet<Observation, foldhash::fast::RandomState>,
    traces: usize,
    problems: Vec<Problem>,
    closing: Option<Closing>,
    startup_ms: u32,
}

impl<'a> Builder<'a> {
    fn new(options: &'a MergeOptions) -> Self {
        let observations = std::iter::once(Observation::default()).collect();
        Self {
            options,
            header: None,
            sessions: Vec::new(),
            observations,
            traces: 0,
            problems: Vec::new(),
            closing: None,
            startup_ms: 0,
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
            Record::Tests { session, ids, markers, real_matches } => {
                let session = self.session(session)?;
                session.names.extend(ids.iter().map(|id| NameId(names.number(id))));
                session.real_matches.extend(real_matches);
                for (marker, tests) in markers {
                    session.markers.entry(marker).or_default().extend(tests);
                }
            }
            Record::Share { session, whole, own } => {
                self.session(session)?.share = Some((whole, own));
            }
            Record::Groups { session, ties, files } => {
                let session = self.session(session)?;
                session.ties.extend(ties);
                session.files.extend(files);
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
            Record::SessionEnd { session, startup_ms, .. } => {
                self.session(session)?.is_closed = true;
                self.startup_ms = self.startup_ms.saturating_add(startup_ms);
            }
            Record::End(closing) => self.closing = Some(closing),
        }
        Ok(())
    }

    fn number(&mut self, mut observation: Observation) -> ObservationId {
        if observation.outcome == Outcome::Passed && observation.failures.is_empty() {
            return ObservationId(0);
        }
        // Most skips are repeats, and redaction leaves nearly all of them as they are.
        if let Some(known) = self.observations.get_index_of(&observation) {
            return ObservationId(known as u32);
        }
        if !observation.failures.is_empty() {
            observation.outcome = Outcome::Failed;
            self.traces += 1;
            if self.traces > MAX_TRACES && !observation.is_fatal() {
                observation.drop_details();
            }
        }
        let MergeOptions { config, redactor, .. } = self.options;
        let recorded = self.header.as_ref().filter(|_| config.path.is_none());
        let rules = recorded.map_or(&config.rules, |header| &header.rules);
        let masked = mask::observation(observation, redactor, rules);
        ObservationId(self.observations.insert_full(masked).0 as u32)
    }
}
