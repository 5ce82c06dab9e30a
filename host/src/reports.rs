//! Reports on disk: where a job writes its own, and how `merge` finds those of all jobs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

use gpumatrix_matrix::config::Config;
use gpumatrix_matrix::diagnostic::FileError;
use gpumatrix_matrix::matrix::Matrix;
use gpumatrix_matrix::merge::{self, Input, Inputs, MergeError, MergeOptions, Runs};
use gpumatrix_matrix::problem::Problem;
use gpumatrix_matrix::redact::Redactor;
use gpumatrix_matrix::report::{EXTENSION, Header, ReportWriter};
use walkdir::WalkDir;

use crate::environment::variable;

/// Starts a report of this job in `folder`, beside any that are there.
pub fn create(
    folder: &Path,
    header: Header,
    redactor: Redactor,
) -> Result<ReportWriter, FileError> {
    let shard =
        header.shard.map(|shard| format!(".{}of{}", shard.index, shard.count)).unwrap_or_default();
    let (prefix, suffix) =
        (format!("{}.{}{shard}.", header.row, header.suite), format!(".{EXTENSION}"));
    let create = || {
        fs::create_dir_all(folder)?;
        // The random part keeps the reports of several jobs apart when their artifacts share a folder.
        let file = tempfile::Builder::new()
            .prefix(&prefix)
            .suffix(&suffix)
            .make_in(folder, |path| File::create_new(path))?;
        file.keep().map_err(|error| error.error)
    };
    let (file, path) = create()
        .map_err(|error| FileError::new(folder, format!("cannot hold a report: {error}")))?;
    let path = folder.join(path.file_name().unwrap_or_default());
    let header = Header {
        job: variable("GITHUB_JOB"),
        runner: variable("RUNNER_NAME"),
        job_start: variable("GPUMATRIX_JOB_START").and_then(|start| start.parse().ok()),
        invocation: Some(format!("{:016x}", RandomState::new().hash_one(&path))),
        ..header
    };
    Ok(ReportWriter::new(path, file, header, redactor))
}

/// Merges what [`find`] has found. A file that cannot be read becomes a problem of the matrix.
pub fn merge(inputs: Inputs, options: &MergeOptions) -> Result<Matrix, MergeError> {
    merge::merge(inputs, |path| File::open(path), options)
}

/// A report's matrix by itself, judged by the rules that it ran under.
pub fn own_matrix(report: &Path) -> Result<Matrix, MergeError> {
    let options = MergeOptions {
        is_one_job: true,
        plan: None,
        config: &Config::default(),
        runs: Runs::All,
        redactor: &Redactor::default(),
    };
    merge(find(&[report.to_owned()]), &options)
}

/// The files at or under `paths`, in the order of their real paths, each once.
pub fn find(paths: &[PathBuf]) -> Inputs {
    let (mut files, mut problems, mut absent) = (BTreeMap::new(), Vec::new(), Vec::new());
    for root in paths {
        let mut is_empty = true;
        for entry in WalkDir::new(root).follow_links(true) {
            match entry {
                Ok(entry) if entry.file_type().is_dir() => {}
                Ok(entry) => {
                    if let Some(input) = Input::new(root, entry.path()) {
                        files.entry(crate::files::real(entry.path())).or_insert(input);
                        is_empty = false;
                    }
                }
                Err(error) => {
                    let cause =
                        error.io_error().map_or_else(|| error.to_string(), ToString::to_string);
                    let list = if root.exists() { &mut problems } else { &mut absent };
                    list.push(Problem::unreadable(error.path().unwrap_or(root), cause));
                    is_empty = false;
                }
            }
        }
        if is_empty {
            let cause = "it holds no report (*.jsonl) and no JUnit file (*.xml)";
            absent.push(Problem::unreadable(root, cause));
        }
    }
    Inputs { files: files.into_values().collect(), problems, absent, ..Inputs::default() }
}
