//! Writes a report. Every record passes through here, and has its secrets masked here.

use std::cell::OnceCell;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use super::{Attempt, Header, Record};
use crate::diagnostic::FileError;
use crate::facts::Facts;
use crate::mask;
use crate::redact::Redactor;
use crate::rule::RuleSet;

pub struct ReportWriter {
    path: PathBuf,
    file: BufWriter<Box<dyn Write + Send>>,
    pub redactor: Redactor,
    /// The first write that failed. Nothing is written after it, so the report stays a true prefix.
    error: Option<io::Error>,
    /// How many tests each session has so far.
    test_counts: Vec<u32>,
    ids: mask::Ids,
    /// With its real facts.
    header: Header,
    masked_machine: Facts,
    /// The header's, ready to match ids. Most reports never need that.
    rules: OnceCell<RuleSet>,
}

impl ReportWriter {
    /// Starts a report in `file`, which people know by `path`.
    pub fn new(
        path: PathBuf,
        file: impl Write + Send + 'static,
        header: Header,
        redactor: Redactor,
    ) -> Self {
        let file = BufWriter::new(Box::new(file) as _);
        let mut writer = Self {
            path,
            file,
            redactor,
            error: None,
            test_counts: Vec::new(),
            ids: mask::Ids::default(),
            header: header.clone(),
            masked_machine: Facts::default(),
            rules: OnceCell::new(),
        };
        writer.write(Record::Report(Box::new(header)));
        writer.flush();
        writer
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The number that the next session record will get.
    pub fn next_session(&self) -> u32 {
        self.test_counts.len() as u32
    }

    /// Tells of all tests that were collected, so that a masked id is the same in whichever shard it comes.
    pub fn reserve_ids(&mut self, ids: &[String]) {
        self.ids.reserve(ids.iter().map(String::as_str), &self.redactor);
    }

    pub fn write(&mut self, mut record: Record) {
        if self.error.is_none() {
            self.mask(&mut record);
            let written = serde_json::to_writer(&mut self.file, &record).map_err(io::Error::from);
            self.error = written.and_then(|()| self.file.write_all(b"\n")).err();
        }
    }

    pub fn flush(&mut self) {
        if self.error.is_none() {
            self.error = self.file.flush().err();
        }
    }

    /// Why the report stopped growing, if it did.
    pub fn error(&self) -> Option<FileError> {
        self.error
            .as_ref()
            .map(|error| FileError::new(&self.path, format!("cannot be written: {error}")))
    }

    fn mask(&mut self, record: &mut Record) {
        let (redactor, rules) = (&self.redactor, &self.header.rules);
        let expected = self.header.expect.iter().map(|expect| &expect.condition);
        let conditions = rules.iter().map(|rule| &rule.when).chain(expected);
        match record {
            Record::Report(header) => {
                redactor.arguments(&mut header.command);
                let nothing = (&Facts::default(), &Facts::default());
                header.machine = mask::facts(&header.machine, nothing, redactor, conditions);
                self.masked_machine = header.machine.clone();
            }
            Record::Session(session) => {
                self.test_counts.push(0);
                redactor.arguments(&mut session.arguments);
                let machine = (&self.header.machine, &self.masked_machine);
                session.python = mask::facts(&session.python, machine, redactor, conditions);
            }
            Record::Tests { session, ids, real_matches, .. } => {
                let count = &mut self.test_counts[*session as usize];
                for id in ids {
                    let masked = self.ids.mask(id, redactor);
                    if masked != *id {
                        let rules = self.rules.get_or_init(|| RuleSet::new(rules.clone()));
                        real_matches.insert(*count, rules.real_matches(id, &masked));
                        *id = masked.into_owned();
                    }
                    *count += 1;
                }
            }
            Record::Result(Attempt { seen, .. }) => {
                *seen = mask::observation(std::mem::take(seen), redactor, rules);
            }
            Record::Problem(problem) => {
                problem.message = redactor.text(&problem.message, mask::MAX_TEXT_BYTES);
            }
            Record::Groups { files, .. } => {
                for (file, tests) in std::mem::take(files) {
                    files.entry(redactor.name(&file).into_owned()).or_default().extend(tests);
                }
            }
            Record::Share { .. }
            | Record::Start { .. }
            | Record::SessionEnd { .. }
            | Record::End(_) => {}
        }
    }
}
