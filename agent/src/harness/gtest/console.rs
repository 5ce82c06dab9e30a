//! A program's standard output: passes it on, and keeps what each failing test printed.
//!
//! The default printer's banners mark where a test's output starts and ends. Where there is no result
//! stream, they also tell which test is running.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Seek, Write};

use gpumatrix_matrix::text::bounded;

use super::listing::TestList;

/// A test's output beyond this is dropped from the middle. The report keeps less still.
const MOST_OUTPUT: usize = 64 << 10;

const SKIPPED: &str = "[  SKIPPED ] ";

/// A test's output need not end in a newline, and the banner may be coloured.
fn after<'a>(line: &'a str, banner: &str) -> Option<&'a str> {
    Some(line.split_once(banner)?.1.trim_start_matches("\x1b[m"))
}

pub(super) enum Banner {
    Run(String),
    Ok,
    Failed,
    Skipped,
}

pub(super) struct Console {
    /// Holds the output of a launch that runs beside others, so that it is shown in one piece.
    spool: Option<File>,
    running: Option<String>,
    /// Since the last banner.
    latest: String,
    by_test: HashMap<String, String>,
    /// The tests that any rank has shown as skipped.
    shown_skipped: HashSet<String>,
}

impl Console {
    pub(super) fn new(is_spooled: bool) -> io::Result<Self> {
        let spool = is_spooled.then(tempfile::tempfile).transpose()?;
        Ok(Self {
            spool,
            running: None,
            latest: String::new(),
            by_test: HashMap::new(),
            shown_skipped: HashSet::new(),
        })
    }

    pub(super) fn take_line(&mut self, line: &[u8], list: &TestList) -> Option<Banner> {
        // A console that is closed or full is no reason to stop the tests.
        let _ = match &mut self.spool {
            Some(spool) => spool.write_all(line),
            None => io::stdout().write_all(line),
        };
        let line = String::from_utf8_lossy(line);
        let skipped =
            after(&line, SKIPPED).and_then(|rest| rest.rsplit_once(" (")).map(|(name, _)| name);
        self.shown_skipped
            .extend(skipped.filter(|name| list.tests.contains_key(*name)).map(str::to_owned));
        let banner = self.banner(&line, list);
        match &banner {
            Some(Banner::Run(name)) => {
                (self.running, self.latest) = (Some(name.clone()), String::new());
            }
            Some(Banner::Ok) => (self.running, self.latest) = (None, String::new()),
            Some(Banner::Failed | Banner::Skipped) => {
                self.by_test
                    .extend(self.running.take().zip(Some(std::mem::take(&mut self.latest))));
            }
            None => {
                self.latest.push_str(&line);
                if self.latest.len() > 2 * MOST_OUTPUT {
                    self.latest = bounded(&self.latest, MOST_OUTPUT).into_owned();
                }
            }
        }
        banner
    }

    fn banner(&self, line: &str, list: &TestList) -> Option<Banner> {
        let Some(running) = &self.running else {
            let name = after(line, "[ RUN      ] ")?.trim_end_matches(['\r', '\n']);
            return list.tests.contains_key(name).then(|| Banner::Run(name.to_owned()));
        };
        let endings = [
            ("[       OK ] ", Banner::Ok),
            ("[  FAILED  ] ", Banner::Failed),
            (SKIPPED, Banner::Skipped),
        ];
        endings.into_iter().find_map(|(text, banner)| {
            // A parameter's value or the time may follow the name.
            after(line, text)?
                .strip_prefix(running)?
                .starts_with([' ', ',', '\r', '\n'])
                .then_some(banner)
        })
    }

    pub(super) fn output_of(&self, test: &str) -> &str {
        self.by_test.get(test).map_or("", String::as_str)
    }

    pub(super) fn has_shown_skipped(&self, test: &str) -> bool {
        self.shown_skipped.contains(test)
    }

    pub(super) fn latest(&self) -> &str {
        &self.latest
    }

    pub(super) fn close(&mut self) {
        if let Some(spool) = &mut self.spool {
            let _ = spool.rewind().and_then(|()| io::copy(spool, &mut io::stdout()));
        }
        let _ = io::stdout().flush();
    }
}
