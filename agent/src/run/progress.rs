//! Progress under `-j`, where the workers' own consoles are hidden: a bar on a terminal, lines in a log.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::time::{Duration, Instant};

use gpumatrix_matrix::text::with_commas;
use gpumatrix_matrix::verdict::{Counts, Verdict};
use indicatif::{ProgressBar, ProgressStyle};

use crate::console::say;

const LONGEST_SILENCE: Duration = Duration::from_secs(30);

pub(crate) struct Progress {
    /// Without `-j` there is none, and the harness shows its own progress.
    bar: Option<ProgressBar>,
    counts: Cell<Counts>,
    last_line: Cell<Instant>,
    notes: RefCell<HashSet<String>>,
}

impl Progress {
    pub(super) fn new(is_shown: bool) -> Self {
        let style = || {
            ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {wide_msg}")
                .expect("a valid template")
        };
        let bar =
            is_shown.then(|| ProgressBar::new(0).with_style(style()).with_message("collecting"));
        bar.iter()
            .filter(|bar| !bar.is_hidden())
            .for_each(|bar| bar.enable_steady_tick(Duration::from_millis(250)));
        Self {
            bar,
            counts: Cell::default(),
            last_line: Cell::new(Instant::now()),
            notes: RefCell::default(),
        }
    }

    pub(super) fn expect(&self, tests: usize) {
        self.bar.iter().for_each(|bar| bar.inc_length(tests as u64));
    }

    pub(super) fn finished(&self, is_retry: bool, verdict: Verdict) {
        let Some(bar) = self.bar.as_ref().filter(|_| !is_retry) else { return };
        let mut counts = self.counts.get();
        counts.add(verdict);
        self.counts.set(counts);
        bar.inc(1);
        let (done, all) = (bar.position(), bar.length().unwrap_or(0).max(1));
        if !bar.is_hidden() {
            bar.set_message(counts.to_string());
        } else if done * 10 / all > (done - 1) * 10 / all
            || self.last_line.get().elapsed() > LONGEST_SILENCE
        {
            self.last_line.set(Instant::now());
            say(format_args!(
                "{}/{}: {counts}",
                with_commas(done as usize),
                with_commas(all as usize)
            ));
        }
    }

    /// Lets `print` write without tearing the bar.
    pub(crate) fn suspend(&self, print: impl FnOnce()) {
        match &self.bar {
            Some(bar) => bar.suspend(print),
            None => print(),
        }
    }

    /// Holds a note back until the end, where it does not break into the harness's output.
    pub(crate) fn note_once(&self, note: String) {
        self.notes.borrow_mut().insert(note);
    }

    pub(super) fn close(&self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
        let mut notes: Vec<_> = self.notes.take().into_iter().collect();
        notes.sort();
        notes.into_iter().for_each(say);
    }
}
