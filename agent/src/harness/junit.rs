//! Any command that writes JUnit files, such as ctest or nextest.
//!
//! Nothing is heard of its tests while it runs. The files that it wrote are imported once it has ended.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use gpumatrix_host::files;
use gpumatrix_matrix::config::Suite;
use gpumatrix_matrix::exit_status::ExitStatus;
use gpumatrix_matrix::junit;
use gpumatrix_matrix::problem::{Problem, ProblemKind};
use gpumatrix_matrix::report::{Record, ReportWriter, SessionInfo};
use miette::miette;

use super::event::Summary;
use super::launch::{Context, Launch, Line};

/// How harnesses say that some tests failed: most, make, ctest, Catch2, nextest and cargo.
const TESTS_FAILED: [i32; 6] = [1, 2, 8, 42, 100, 101];

/// The suite's globs, made absolute.
pub(super) fn patterns(suite: &Suite) -> miette::Result<Vec<String>> {
    let folder = glob::Pattern::escape(&files::real(&suite.cwd).to_string_lossy());
    let patterns = suite.junit.iter().map(|pattern| {
        glob::Pattern::new(pattern).map_err(|error| miette!("--junit {pattern}: {}", error.msg))?;
        Ok(Path::new(&folder).join(pattern).to_string_lossy().into_owned())
    });
    patterns.collect()
}

/// Files, each with what would show that it has been written again.
type Stamps = BTreeMap<PathBuf, (Option<SystemTime>, u64)>;

fn stamps(patterns: &[String]) -> Stamps {
    let paths = patterns.iter().flat_map(|pattern| glob::glob(pattern)).flatten().flatten();
    let stamped = paths.filter_map(|path| {
        let metadata = path.metadata().ok().filter(std::fs::Metadata::is_file)?;
        Some((path, (metadata.modified().ok(), metadata.len())))
    });
    stamped.collect()
}

pub(super) struct Junit {
    context: Arc<Context>,
    patterns: Vec<String>,
    before: Stamps,
}

impl Junit {
    pub(super) fn new(context: Arc<Context>) -> miette::Result<Self> {
        let patterns = patterns(&context.suite)?;
        Ok(Self { context, before: stamps(&patterns), patterns })
    }

    pub(super) fn launch(&self, line: Line) -> io::Result<()> {
        let mut launch = Launch::start(self.context.command(None), line)?;
        tokio::spawn(async move {
            let status = launch.wait().await;
            launch.tree.finish().await;
            launch.outbox.ended(status);
        });
        Ok(())
    }

    /// Adds the files that the command wrote to the report, and asks whether they explain how it ended.
    pub(super) fn import(&self, summary: &Summary, report: &mut ReportWriter) {
        let suite = &self.context.suite;
        let mut written = stamps(&self.patterns);
        written.retain(|path, stamp| self.before.get(path) != Some(stamp));
        let mut shows_failures = false;
        for path in written.keys() {
            let folder = self.context.relative_folder(&suite.cwd);
            let info = SessionInfo {
                python: self.context.suite_facts(),
                ..SessionInfo::imported(folder, suite.command.clone())
            };
            shows_failures |= junit::import(path, std::fs::File::open(path), info, report);
        }
        for (pattern, given) in self.patterns.iter().zip(&suite.junit) {
            let matching = stamps(std::slice::from_ref(pattern));
            if !matching.keys().any(|path| written.contains_key(path)) {
                let left_over = if matching.is_empty() {
                    ""
                } else {
                    "; those that match are from an earlier run"
                };
                let message =
                    format!("the command wrote no JUnit file matching {given}{left_over}");
                report.write(Record::Problem(Problem::new(ProblemKind::NothingRan, message)));
            }
        }

        let failure = summary.closing.command.filter(|&status| status != ExitStatus::SUCCESS);
        let Some(status) = failure.filter(|_| !summary.was_stopped) else { return };
        if !(shows_failures && TESTS_FAILED.map(ExitStatus::Code).contains(&status)) {
            let message =
                format!("the command ended with {status}, which its JUnit files do not explain");
            report.write(Record::Problem(Problem::new(ProblemKind::CommandFailed, message)));
        }
    }
}
