//! Each row's progress: live on a terminal, and a line for each start and end in a log.

use std::cell::Cell;
use std::time::Duration;

use gpumatrix_agent::serve::Tail;
use gpumatrix_host::console::say;
use gpumatrix_host::environment;
use gpumatrix_matrix::report::Record;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::folder::RowFolder;

const REFRESH: Duration = Duration::from_millis(200);

pub(super) struct Board {
    bars: MultiProgress,
    rows: usize,
    closed: Cell<usize>,
}

impl Board {
    pub(super) fn new(rows: usize) -> Self {
        Self { bars: MultiProgress::new(), rows, closed: Cell::new(0) }
    }

    pub(super) fn suspend(&self, print: impl FnOnce()) {
        self.bars.suspend(print);
    }

    /// Shows how the row's reports grow while `work` goes on.
    pub(super) async fn follow<T>(
        &self,
        row: &str,
        folder: &RowFolder,
        work: impl Future<Output = T>,
    ) -> T {
        if self.bars.is_hidden() {
            say(format_args!("{row}: started"));
            return work.await;
        }
        let style = ProgressStyle::with_template(
            "{bar:24} {pos:>6}/{len:6} {elapsed:>4} {prefix} {wide_msg}",
        )
        .expect("a valid template");
        let bar = self.bars.add(
            ProgressBar::new(0)
                .with_style(style)
                .with_prefix(row.to_owned())
                .with_message("starting"),
        );
        let mut tail = Tail::new(folder.reports());
        // Those of an earlier attempt.
        tail.news();
        let watch = async {
            loop {
                for record in tail
                    .news()
                    .iter()
                    .flat_map(|(_, lines)| lines.lines())
                    .flat_map(serde_json::from_str)
                {
                    match record {
                        Record::Tests { ids, .. } => bar.inc_length(ids.len() as u64),
                        Record::Result(attempt) if !attempt.retry => bar.inc(1),
                        Record::Report(header) => {
                            bar.set_message(gpumatrix_matrix::text::one_line(&header.suite, 100));
                        }
                        _ => {}
                    }
                }
                bar.tick();
                tokio::time::sleep(REFRESH).await;
            }
        };
        let outcome = tokio::select! {
            outcome = work => outcome,
            never = watch => never,
        };
        bar.finish_and_clear();
        outcome
    }

    pub(super) fn close(&self, row: &str, outcome: &Result<(), String>) {
        self.closed.update(|closed| closed + 1);
        let how = outcome
            .as_ref()
            .err()
            .map_or("finished".into(), |cause| environment::redactor().text(cause, 1000));
        self.suspend(|| say(format_args!("{row}: {how} ({} of {})", self.closed.get(), self.rows)));
    }
}
