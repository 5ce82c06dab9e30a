//! Writes a report. Every record passes through here, and is redacted here.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use super::{Attempt, EXTENSION, Header, Record};
use crate::facts::{Facts, Value};
use crate::files::FileError;
use crate::redact::Redactor;

const MAX_TEXT_BYTES: usize = 16 << 10;

pub struct ReportWriter {
    path: PathBuf,
    file: BufWriter<File>,
    pub redactor: Redactor,
    /// The first write that failed. Nothing is written after it, so the report stays a true prefix.
    error: Option<io::Error>,
    sessions: u32,
}

impl ReportWriter {
    /// Starts a report in `folder`, beside any that are there.
    pub fn create(folder: &Path, header: Header, redactor: Redactor) -> Result<Self, FileError> {
        let shard = header
            .shard
            .map(|shard| format!(".{}of{}", shard.index, shard.count))
            .unwrap_or_default();
        // The random part keeps the reports of several jobs apart when their artifacts share a folder.
        let prefix = format!("{}.{}{shard}.", header.row, header.suite);
        let (file, path) = fs::create_dir_all(folder)
            .and_then(|()| {
                let suffix = format!(".{EXTENSION}");
                tempfile::Builder::new()
                    .prefix(&prefix)
                    .suffix(&suffix)
                    .make_in(folder, |path| File::create_new(path))
            })
            .and_then(|file| file.keep().map_err(|error| error.error))
            .map_err(|error| FileError::new(folder, format!("cannot hold a report: {error}")))?;
        let path = folder.join(path.file_name().unwrap_or_default());
        let mut writer =
            Self { path, file: BufWriter::new(file), redactor, error: None, sessions: 0 };
        writer.write(Record::Report(Box::new(header)));
        writer.flush();
        Ok(writer)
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
