//! Any command that writes JUnit files, such as ctest or nextest.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use gpumatrix_matrix::config::Suite;
use gpumatrix_matrix::ending::Ending;
use gpumatrix_matrix::junit;
use gpumatrix_matrix::problem::ProblemKind;
use gpumatrix_matrix::report::{Closing, SessionInfo};
use miette::miette;

use super::{Harness, Turn};
use crate::run::context::Run;

/// How harnesses say that some tests failed: most, make, ctest, Catch2, nextest and cargo.
const TESTS_FAILED: [i32; 6] = [1, 2, 8, 42, 100, 101];

/// Whether the command visibly leaves the remaining tests out after a failure, even one that a rule excuses.
fn stops_at_a_failure(command: &[String]) -> bool {
    const FAIL_FAST: [&str; 7] = [
        "-x",
        "--exitfirst",
        "--maxfail",
        "--stop-on-failure",
        "--fail-fast",
        "--gtest_fail_fast",
        "-ec",
    ];
    let words: Vec<_> = command.iter().flat_map(|word| word.split([' ', '=', ';', '\n'])).collect();
    let is_errexit = words
        .windows(2)
        .any(|pair| ["set", "sh", "bash"].contains(&pair[0]) && pair[1].starts_with("-e"));
    is_errexit
        || words.iter().any(|word| FAIL_FAST.contains(word))
        || words.contains(&"nextest") && !words.contains(&"--no-fail-fast")
}

pub(crate) struct Junit {
    /// Absolute globs.
    patterns: Vec<String>,
}

impl Junit {
    pub(super) fn new(suite: &Suite) -> miette::Result<Self> {
        let folder = glob::Pattern::escape(&crate::origin::real(&suite.cwd).to_string_lossy());
        let patterns = suite.junit.iter().map(|pattern| {
            glob::Pattern::new(pattern)
                .map_err(|error| miette!("--junit {pattern}: {}", error.msg))?;
            Ok(Path::new(&folder).join(pattern).to_string_lossy().into_owned())
        });
        Ok(Self { patterns: patterns.collect::<miette::Result<_>>()? })
    }

    /// Each matching file with what would show that it has been written again.
    fn files(patterns: &[String]) -> BTreeMap<PathBuf, (Option<SystemTime>, u64)> {
        let paths = patterns.iter().flat_map(|pattern| glob::glob(pattern)).flatten().flatten();
        let stamped = paths.filter_map(|path| {
            let metadata = path.metadata().ok().filter(std::fs::Metadata::is_file)?;
            Some((path, (metadata.modified().ok(), metadata.len())))
        });
        stamped.collect()
    }
}

impl Harness for Junit {
    async fn launch(&self, run: &Run<'_>, _: Turn<'_>) {
        let before = Self::files(&self.patterns);
        let Some(mut tree) = run.spawn(run.command(None)) else { return };
        let limit = run.settings.arguments.timeout;
        let ending = match limit {
            Some(limit) => {
                tokio::time::timeout(limit, run.wait(&mut tree)).await.map_err(|_| limit)
            }
            None => Ok(run.wait(&mut tree).await),
        };
        tree.finish().await;

        let (stale, written): (Vec<_>, Vec<_>) = Self::files(&self.patterns)
            .into_iter()
            .partition(|(path, stamp)| before.get(path) == Some(stamp));
        let mut shows_failures = false;
        for (path, _) in &written {
            let info = SessionInfo {
                harness: "junit".into(),
                folder: run.relative_folder(&run.settings.suite.cwd),
                arguments: run.settings.suite.command.clone(),
                ..SessionInfo::default()
            };
            shows_failures |= junit::import(path, info, &mut run.report.borrow_mut());
        }
        for (pattern, given) in self.patterns.iter().zip(&run.settings.suite.junit) {
            let matching = Self::files(std::slice::from_ref(pattern));
            if matching.iter().all(|file| stale.iter().any(|(path, _)| path == file.0)) {
                let left_over = if matching.is_empty() {
                    ""
                } else {
                    "; those that match are from an earlier run"
                };
                run.problem(
                    ProblemKind::NothingRan,
                    format!("the command wrote no JUnit file matching {given}{left_over}"),
                );
            }
        }
        let stops_early = stops_at_a_failure(&run.settings.suite.command);
        let script_failure = ending.ok().filter(|&ending| stops_early && ending != Ending::SUCCESS);
        run.closing.set(Closing { command: ending.ok(), script_failure });
        match ending {
            Ok(Ending::SUCCESS) => {}
            Ok(Ending::Code(code)) if shows_failures && TESTS_FAILED.contains(&code) => {}
            Ok(ending) => run.command_failed(format!(
                "the command ended with {ending}, which its JUnit files do not explain"
            )),
            Err(limit) => run.command_failed(format!(
                "the command did not finish in {}",
                humantime::format_duration(limit)
            )),
        }
    }
}
