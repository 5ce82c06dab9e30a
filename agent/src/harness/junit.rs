//! Any command that writes JUnit files, such as ctest or nextest.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use gpumatrix_matrix::config::Suite;
use gpumatrix_matrix::ending::Ending;
use gpumatrix_matrix::junit;
use gpumatrix_matrix::problem::ProblemKind;
use gpumatrix_matrix::report::SessionInfo;
use miette::miette;

use super::{Harness, Turn};
use crate::run::context::Run;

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
    fn files(&self) -> BTreeMap<PathBuf, (Option<SystemTime>, u64)> {
        let paths =
            self.patterns.iter().flat_map(|pattern| glob::glob(pattern)).flatten().flatten();
        let stamped = paths.filter_map(|path| {
            let metadata = path.metadata().ok().filter(std::fs::Metadata::is_file)?;
            Some((path, (metadata.modified().ok(), metadata.len())))
        });
        stamped.collect()
    }
}

impl Harness for Junit {
    async fn launch(&self, run: &Run<'_>, _: Turn<'_>) {
        let before = self.files();
        let Some(mut tree) = run.spawn(run.command(None)) else { return };
        let limit = run.settings.arguments.timeout;
        let ending = match limit {
            Some(limit) => {
                tokio::time::timeout(limit, run.wait(&mut tree)).await.map_err(|_| limit)
            }
            None => Ok(run.wait(&mut tree).await),
        };
        tree.finish().await;

        let (stale, written): (Vec<_>, Vec<_>) =
            self.files().into_iter().partition(|(path, stamp)| before.get(path) == Some(stamp));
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
        if written.is_empty() {
            let left_over =
                if stale.is_empty() { "" } else { "; those that match are from an earlier run" };
            run.problem(
                ProblemKind::NothingRan,
                format!(
                    "the command wrote no JUnit file matching {}{left_over}",
                    run.settings.suite.junit.join(", ")
                ),
            );
        }
        match ending {
            Ok(Ending::SUCCESS) => {}
            // Shells report a signal as 128 and more, and no harness means "some tests failed" by that.
            Ok(Ending::Code(1..126)) if shows_failures => {}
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
