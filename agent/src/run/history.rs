//! How long each test took last time, and whether it failed: from `--baseline`, or the last run here.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use gpumatrix_host::environment::variable;
use gpumatrix_host::files::write_whole;
use gpumatrix_matrix::matrix::{Entry, Matrix};
use gpumatrix_matrix::report::Digest;
use gpumatrix_matrix::test_id;
use serde::{Deserialize, Serialize};

/// Milliseconds and whether it failed, by the dotted form of each id, so that JUnit can be a baseline too.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Timings(HashMap<String, (u32, bool)>);

impl Timings {
    pub(super) fn seconds(&self, id: &str) -> Option<f64> {
        // Even a test that takes no time costs a little to hand out.
        self.0.get(&test_id::dotted(id)).map(|&(ms, _)| f64::from(ms.max(1)) / 1000.0)
    }

    pub(super) fn failed(&self, id: &str) -> bool {
        self.0.get(&test_id::dotted(id)).is_some_and(|&(_, failed)| failed)
    }

    /// Goes by `row` where it has the test, and otherwise by the slowest row.
    fn learn(&mut self, matrix: &Matrix, suite: &str, row: &str) {
        let has_suite = matrix.suites.iter().any(|known| known.name == suite);
        for suite in matrix.suites.iter().filter(|known| known.name == suite || !has_suite) {
            for test in 0..suite.tests.len() {
                let tried = |entry: &Entry| {
                    entry.result.verdict().ran()
                        || entry.result.verdict() == gpumatrix_matrix::verdict::Verdict::Skipped
                };
                let telling = matrix
                    .across_rows(suite, test)
                    .filter(tried)
                    .max_by_key(|entry| (entry.row.id == row, entry.ms));
                if let Some(entry) = telling {
                    self.0.insert(
                        test_id::dotted(entry.test),
                        (entry.ms, entry.result.verdict().is_failure()),
                    );
                }
            }
        }
    }
}

/// The timings of one suite in one checkout. They are only a hint, so failing to keep them is no error.
pub(super) struct History {
    file: Option<PathBuf>,
    suite: String,
    row: String,
}

impl History {
    pub(super) fn locate(root: &Path, suite: &str, row: &str) -> Self {
        let cache =
            (variable("XDG_CACHE_HOME").or_else(|| variable("LOCALAPPDATA")).map(PathBuf::from))
                .or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let checkout = Digest::of([&*root.to_string_lossy()]).hash;
        let file = cache.map(|cache| {
            cache.join("gpumatrix").join(format!("timings-{checkout:x}-{suite}.json"))
        });
        Self { file, suite: suite.to_owned(), row: row.to_owned() }
    }

    pub(super) fn recall(&self, baseline: Option<&Matrix>) -> Timings {
        let stored = self
            .file
            .as_ref()
            .and_then(|file| serde_json::from_slice(&std::fs::read(file).ok()?).ok());
        let mut timings: Timings = stored.unwrap_or_default();
        if let Some(baseline) = baseline {
            timings.learn(baseline, &self.suite, &self.row);
        }
        timings
    }

    pub(super) fn remember(&self, matrix: &Matrix) {
        if let Some(file) = self.file.as_ref().filter(|_| !matrix.results.is_empty()) {
            let timings = self.recall(Some(matrix));
            let _ = write_whole(file, |out| Ok(serde_json::to_writer(out, &timings)?));
        }
    }
}
