//! Errors in what a command is given: a file that cannot be used, or a place in a file or argument.

use std::ops::Range;
use std::path::{Path, PathBuf};

use miette::{Diagnostic, NamedSource, SourceSpan};

use crate::text::{bounded, counted};

const LONGEST_QUOTED_LINE: usize = 1000;
/// Each error that quotes a text has a copy of it.
const LONGEST_QUOTED_TEXT: usize = 1 << 20;
const MAX_SHOWN_MISTAKES: usize = 100;
/// The others get a line each.
const MAX_QUOTED_MISTAKES: usize = 10;

/// What is wrong with part of a text, before it is known which file that text is in.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct SpanError {
    pub message: String,
    pub span: Range<usize>,
    pub help: Option<String>,
    /// Other mistakes in the same text, which do not depend on this one.
    pub further: Vec<SpanError>,
}

impl SpanError {
    pub fn new(span: Range<usize>, message: impl Into<String>) -> Self {
        Self { message: message.into(), span, help: None, further: Vec::new() }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Every value, or else the errors as one. It stops asking for results once it has enough errors to show.
    pub(crate) fn gather<T>(
        results: impl IntoIterator<Item = Result<T, Self>>,
    ) -> Result<Vec<T>, Self> {
        let (mut values, mut errors) = (Vec::new(), Vec::new());
        for result in results {
            match result {
                Ok(value) => values.push(value),
                Err(error) => errors.extend(error.each()),
            }
            if errors.len() > MAX_SHOWN_MISTAKES {
                break;
            }
        }
        let mut errors = errors.into_iter();
        errors.next().map_or(Ok(values), |first| Err(Self { further: errors.collect(), ..first }))
    }

    /// Both values, or else the errors of both.
    pub(crate) fn both<A, B>(a: Result<A, Self>, b: Result<B, Self>) -> Result<(A, B), Self> {
        match (a, b) {
            (Err(mut first), Err(second)) => {
                first.further.extend(second.each());
                Err(first)
            }
            (a, b) => Ok((a?, b?)),
        }
    }

    fn each(mut self) -> impl Iterator<Item = Self> {
        let further = std::mem::take(&mut self.further);
        std::iter::once(self).chain(further)
    }

    /// Places the mistakes in `text`, which is known to the user as `name`.
    pub fn within(self, name: &str, text: &str) -> InputError {
        InputError::join(self.each().map(|error| error.alone_within(name, text)))
            .expect_err("there is at least one")
    }

    fn alone_within(self, name: &str, text: &str) -> InputError {
        let start = text.floor_char_boundary(self.span.start);
        let end = text.ceil_char_boundary(self.span.end).max(start);
        let line = line_of(text, start);
        // miette quotes whole lines, and panics on a mark past column 65,535, as in minified JSON.
        let mut quoted = text.split('\n').take(line_of(text, end) + 1).skip(line.saturating_sub(2));
        let is_quotable = text.len() <= LONGEST_QUOTED_TEXT
            && quoted.all(|line| line.len() <= LONGEST_QUOTED_LINE);
        let column = text[..start].chars().rev().take_while(|&c| c != '\n').count() + 1;
        let place =
            if is_quotable { format!("{name}:{line}") } else { format!("{name}:{line}:{column}") };
        InputError::Located(Box::new(Located {
            message: format!("{place}: {}", bounded(&self.message, LONGEST_QUOTED_LINE)),
            text: is_quotable.then(|| NamedSource::new(name, text.to_owned())),
            span: (start..end).into(),
            help: self.help,
        }))
    }
}

/// The line, counted from 1, that holds the byte at `offset`.
pub(crate) fn line_of(text: &str, offset: usize) -> usize {
    1 + memchr::memchr_iter(b'\n', &text.as_bytes()[..offset.min(text.len())]).count()
}

/// Something that the user wrote cannot be used.
#[derive(Debug, thiserror::Error, Diagnostic)]
pub enum InputError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    #[diagnostic(transparent)]
    Located(Box<Located>),
    #[error(transparent)]
    #[diagnostic(transparent)]
    Several(Several),
}

/// Mistakes that do not depend on each other, in the order of their lines.
#[derive(Debug, thiserror::Error, Diagnostic)]
pub struct Several {
    #[related]
    shown: Vec<InputError>,
    /// How many were found. One mistake in a YAML anchor is found at each use, and shown once.
    found: usize,
}

impl std::fmt::Display for Several {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let more = if self.found > MAX_SHOWN_MISTAKES { ", and there may be more" } else { "" };
        write!(f, "found {}{more}", counted(self.shown.len(), "mistake"))
    }
}

impl InputError {
    /// Every value, or else the errors as one. It stops asking for results once it has enough errors to show.
    pub(crate) fn gather<T>(
        results: impl IntoIterator<Item = Result<T, Self>>,
    ) -> Result<Vec<T>, Self> {
        let (mut values, mut errors, mut found) = (Vec::new(), Vec::new(), 0);
        for result in results {
            match result {
                Ok(value) => values.push(value),
                Err(error) => {
                    found += error.found();
                    errors.push(error);
                }
            }
            if found > MAX_SHOWN_MISTAKES {
                break;
            }
        }
        Self::join(errors).map(|()| values)
    }

    /// The `errors` as one, if there are any.
    pub fn join(errors: impl IntoIterator<Item = Self>) -> Result<(), Self> {
        let (mut shown, mut found) = (Vec::new(), 0);
        for error in errors {
            found += error.found();
            match error {
                Self::Several(several) => shown.extend(several.shown),
                single => shown.push(single),
            }
        }
        shown.sort_by_key(Self::offset);
        shown.dedup_by_key(|error| (error.offset(), error.to_string()));
        shown.truncate(MAX_SHOWN_MISTAKES);
        for error in shown.iter_mut().skip(MAX_QUOTED_MISTAKES) {
            if let Self::Located(located) = error {
                located.text = None;
            }
        }
        match found {
            0 => Ok(()),
            1 => Err(shown.remove(0)),
            _ => Err(Self::Several(Several { shown, found })),
        }
    }

    fn found(&self) -> usize {
        if let Self::Several(several) = self { several.found } else { 1 }
    }

    fn offset(&self) -> usize {
        if let Self::Located(located) = self { located.span.offset() } else { 0 }
    }
}

#[derive(Debug, thiserror::Error, Diagnostic)]
#[error("{message}")]
pub struct Located {
    message: String,
    #[source_code]
    text: Option<NamedSource<String>>,
    #[label]
    span: SourceSpan,
    #[help]
    help: Option<String>,
}

impl Diagnostic for Box<Located> {
    fn help<'a>(&'a self) -> Option<Box<dyn std::fmt::Display + 'a>> {
        self.as_ref().help()
    }

    fn source_code(&self) -> Option<&dyn miette::SourceCode> {
        self.as_ref().source_code()
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = miette::LabeledSpan> + '_>> {
        self.as_ref().labels()
    }
}

/// The most that a config, matrix, plan, facts or template file may hold.
pub const MAX_TEXT_BYTES: u64 = 16 << 20;

/// A file that could not be used, and why.
#[derive(Debug, thiserror::Error, miette::Diagnostic)]
#[error("{}: {cause}", path.display())]
pub struct FileError {
    pub path: PathBuf,
    pub cause: String,
}

impl FileError {
    pub fn new(path: &Path, cause: impl std::fmt::Display) -> Self {
        Self { path: path.to_owned(), cause: cause.to_string() }
    }
}

/// The refusal of a stored format that a later release wrote.
pub fn newer_format(what: &str, version: impl std::fmt::Display) -> String {
    format!(
        "this {what} has format version {version}, which is newer than this gpumatrix reads; upgrade gpumatrix"
    )
}
