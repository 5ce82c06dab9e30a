//! Each row's progress: a live bar on a terminal, and a line for each start and end in a log.

use std::cell::Cell;
use std::convert::Infallible;
use std::fmt::Display;
use std::time::Duration;

use gpumatrix_agent::serve::Tail;
use gpumatrix_host::console;
use gpumatrix_matrix::redact::Redactor;
use gpumatrix_matrix::report::Record;
use gpumatrix_matrix::text::one_line;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::folder::RowFolder;

const REFRESH: Duration = Duration::from_millis(200);
const BAR: &str = "{bar:24} {pos:>6}/{len:6} {elapsed:>4} {prefix} {wide_msg}";

pub(super) struct Progress {
    bars: MultiProgress,
    rows: usize,
    redactor: Redactor,
    closed: Cell<usize>,
}

impl Progress {
    pub(super) fn new(rows: usize, redactor: Redactor) -> Self {
        Self { bars: MultiProgress::new(), rows, redactor, closed: Cell::new(0) }
    }

    /// Prints a line above the bars.
    pub(super) fn say(&self, message: impl Display) {
        self.bars.suspend(|| console::say(message));
    }

    /// Shows how the row's reports grow while `work` goes on.
    pub(super) async fn follow<T>(
        &self,
        row: &str,
        folder: &RowFolder,
        work: impl Future<Output = T>,
    ) -> T {
        if self.bars.is_hidden() {
            self.say(format_args!("{row}: started"));
            return work.await;
        }
        let style = ProgressStyle::with_template(BAR).expect("a valid template");
        let bar = ProgressBar::new(0).with_style(style).with_prefix(row.to_owned());
        let bar = self.bars.add(bar.with_message("starting"));
        let mut tail = Tail::new(folder.reports());
        // Those of an earlier attempt.
        tail.new_lines();
        let outcome = tokio::select! {
            outcome = work => outcome,
            never = advance(&bar, tail) => match never {},
        };
        bar.finish_and_clear();
        outcome
    }

    /// Says how a row ended.
    pub(super) fn close(&self, row: &str, outcome: &Result<(), String>) {
        self.closed.update(|closed| closed + 1);
        let how = match outcome {
            Ok(()) => "finished".into(),
            Err(cause) => self.redactor.text(cause, 1000),
        };
        self.say(format_args!("{row}: {how} ({} of {})", self.closed.get(), self.rows));
    }
}

async fn advance(bar: &ProgressBar, mut tail: Tail) -> Infallible {
    loop {
        for (_, lines) in tail.new_lines() {
            for record in lines.lines().flat_map(serde_json::from_str) {
                match record {
                    Record::Tests { ids, .. } => bar.inc_length(ids.len() as u64),
                    Record::Result(attempt) if !attempt.retry => bar.inc(1),
                    Record::Report(header) => bar.set_message(one_line(&header.suite, 100)),
                    _ => {}
                }
            }
        }
        bar.tick();
        tokio::time::sleep(REFRESH).await;
    }
}
