//! Finds the reports and JUnit files under the paths given to `merge`.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::problem::{Problem, ProblemKind};
use crate::report;

pub(super) struct Input {
    pub(super) path: PathBuf,
    pub(super) is_report: bool,
    /// Whether the user named this very file.
    pub(super) was_named: bool,
    /// The path that it was found under, or the folder of a named file.
    pub(super) root: PathBuf,
    /// The folder directly under `root` that holds it, if any. Each artifact has its own.
    pub(super) folder: Option<String>,
}

impl Input {
    /// The row of a JUnit file that no report claims: its folder, or else its stem.
    pub(super) fn bare_row(&self) -> String {
        self.folder
            .clone()
            .unwrap_or_else(|| self.path.file_stem().unwrap_or_default().to_string_lossy().into())
    }
}

pub(super) fn unreadable(path: &Path, cause: impl std::fmt::Display) -> Problem {
    Problem::new(ProblemKind::Unreadable, format!("{}: {cause}", path.display()))
}

/// The files in the order of their real paths, each once.
pub(super) fn find(paths: &[PathBuf]) -> (Vec<Input>, Vec<Problem>) {
    let (mut inputs, mut problems) = (BTreeMap::new(), Vec::new());
    for root in paths {
        let mut is_empty = true;
        for entry in WalkDir::new(root).follow_links(true) {
            let input = match entry {
                Ok(entry) if entry.file_type().is_dir() => None,
                Ok(entry) => input(root, entry.path()),
                Err(error) => {
                    let cause =
                        error.io_error().map_or_else(|| error.to_string(), ToString::to_string);
                    problems.push(unreadable(error.path().unwrap_or(root), cause));
                    is_empty = false;
                    None
                }
            };
            if let Some(input) = input {
                is_empty = false;
                inputs
                    .entry(input.path.canonicalize().unwrap_or_else(|_| input.path.clone()))
                    .or_insert(input);
            }
        }
        if is_empty {
            problems
                .push(unreadable(root, "it holds no report (*.jsonl) and no JUnit file (*.xml)"));
        }
    }
    (inputs.into_values().collect(), problems)
}

fn input(root: &Path, path: &Path) -> Option<Input> {
    let has_extension = |wanted| {
        path.extension().is_some_and(|found| found.eq_ignore_ascii_case(OsStr::new(wanted)))
    };
    let (is_report, was_named) = (has_extension(report::EXTENSION), path == root);
    // Archives made on macOS put a `._name` of metadata beside each file.
    let is_metadata = path.file_name()?.as_encoded_bytes().starts_with(b"._");
    if !was_named && (is_metadata || !is_report && !has_extension("xml")) {
        return None;
    }
    let root = if was_named { path.parent()? } else { root };
    let folder = path.strip_prefix(root).ok()?.parent().and_then(|folders| folders.iter().next());
    let folder = folder.map(|folder| folder.to_string_lossy().into_owned());
    Some(Input { path: path.to_owned(), is_report, was_named, root: root.to_owned(), folder })
}
