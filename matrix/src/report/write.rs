//! Writes a report. Every record passes through here, and is redacted here.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use super::{Attempt, Header, Record};
use crate::diagnostic::FileError;
use crate::facts::{Facts, Value};
use crate::redact::Redactor;

const MAX_TEXT_BYTES: usize = 16 << 10;

pub struct ReportWriter {
    path: PathBuf,
    file: BufWriter<Box<dyn Write + Send>>,
    pub redactor: Redactor,
    /// The first write that failed. Nothing is written after it, so the report stays a true prefix.
    error: Option<io::Error>,
    sessions: u32,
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
        let mut writer = Self { path, file, redactor, error: None, sessions: 0 };
        writer.write(Record::Report(Box::new(header)));
        writer.flush();
        writer
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The number that the next session record will get.
    pub fn next_session(&self) -> u32 {
        self.sessions
    }

    pub fn write(&mut self, record: Record) {
        if self.error.is_none() {
            self.sessions += u32::from(matches!(record, Record::Session(_)));
            let record = sanitized(record, &self.redactor);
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
}

fn sanitized(mut record: Record, redactor: &Redactor) -> Record {
    let redact = |text: &mut String| *text = redactor.text(text, MAX_TEXT_BYTES);
    let redact_facts = |facts: &mut Facts| {
        let texts = facts.known.values_mut().filter_map(|value| match value {
            Value::Text(text) => Some(text),
            _ => None,
        });
        texts.chain(facts.unknown.values_mut()).for_each(redact);
    };
    match &mut record {
        Record::Report(header) => {
            redactor.arguments(&mut header.command);
            redact_facts(&mut header.machine);
        }
        Record::Session(session) => {
            redactor.arguments(&mut session.arguments);
            redact_facts(&mut session.python);
        }
        Record::Tests { ids, .. } => {
            for id in ids {
                *id = redactor.name(id).into_owned();
            }
        }
        Record::Result(Attempt { seen, .. }) => *seen = std::mem::take(seen).sanitized(redactor),
        Record::Problem(problem) => redact(&mut problem.message),
        Record::Share { .. }
        | Record::Start { .. }
        | Record::SessionEnd { .. }
        | Record::End(_) => {}
    }
    record
}
