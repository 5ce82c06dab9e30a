//! The files to merge, and what their paths say of them.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::problem::Problem;
use crate::report;

#[derive(Default)]
pub struct Inputs {
    pub files: Vec<Input>,
    /// What went wrong in the search for them.
    pub problems: Vec<Problem>,
    /// Each place that is not there, or holds no file to merge.
    pub absent: Vec<Problem>,
    /// By row: why a sweep did not get all of its reports.
    pub lost_rows: BTreeMap<String, String>,
}

pub struct Input {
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
    /// The file at `path`, which was found under `root`. `None` if it is of no interest.
    pub fn new(root: &Path, path: &Path) -> Option<Self> {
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
        let folder =
            path.strip_prefix(root).ok()?.parent().and_then(|folders| folders.iter().next());
        let folder = folder.map(|folder| folder.to_string_lossy().into_owned());
        Some(Self { path: path.to_owned(), is_report, was_named, root: root.to_owned(), folder })
    }

    /// The row of a JUnit file that no report claims: its folder, or else its stem.
    pub(super) fn bare_row(&self) -> String {
        self.folder
            .clone()
            .unwrap_or_else(|| self.path.file_stem().unwrap_or_default().to_string_lossy().into())
    }
}
