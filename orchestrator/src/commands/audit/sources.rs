//! Finds and reads the project's Python files.

use std::path::{Path, PathBuf};

use gpumatrix_host::console::say;
use gpumatrix_host::files::{read_opening, real};
use gpumatrix_host::origin::repository_root;
use gpumatrix_matrix::audit::{Evidence, SourceFile, Sources};
use gpumatrix_matrix::config::Config;
use gpumatrix_matrix::diagnostic::MAX_TEXT_BYTES;
use gpumatrix_matrix::test_id;
use gpumatrix_matrix::text::slashed;
use miette::bail;
use rayon::prelude::*;
use walkdir::WalkDir;

/// The Python files under `folders`, or without any, those of the repository.
pub(super) fn read(
    folders: &[PathBuf],
    evidence: &Evidence,
    config: &Config,
) -> miette::Result<Sources> {
    let root = repository_root(config.folder(), config);
    let mut paths = Vec::new();
    for folder in folders {
        if !folder.is_dir() {
            bail!("--sources {}: no such folder", folder.display());
        }
        paths.extend(python_files(&real(folder)));
    }
    if folders.is_empty() && is_project(&root, evidence, config) {
        paths = python_files(&real(&root));
    }
    let files: Vec<_> = paths.par_iter().filter_map(|path| parse(path, &root)).collect();
    Ok(files.into_iter().collect())
}

/// With neither a config nor a checkout, the current folder may be anything, such as a home.
fn is_project(root: &Path, evidence: &Evidence, config: &Config) -> bool {
    config.path.is_some()
        || root.join(".git").exists()
        || evidence.files().take(100).any(|file| root.join(file).is_file())
}

fn python_files(folder: &Path) -> Vec<PathBuf> {
    let entries = WalkDir::new(folder).into_iter().filter_entry(|entry| {
        entry.depth() == 0 || !entry.file_type().is_dir() || !is_foreign(entry.path())
    });
    let paths = entries.flatten().map(walkdir::DirEntry::into_path);
    paths
        .filter(|path| path.extension().is_some_and(|found| found == "py") && path.is_file())
        .collect()
}

/// Whether a folder holds what was installed or built, and not what the project wrote.
fn is_foreign(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with('.')
        || ["site-packages", "node_modules", "build", "target"].contains(&&*name)
        || folder.join("pyvenv.cfg").exists()
}

/// `root` is where the ids of files that are not installed start.
fn parse(path: &Path, root: &Path) -> Option<SourceFile> {
    let base = test_id::installed_in(path).unwrap_or(root);
    let name = slashed(path.strip_prefix(base).unwrap_or(path));
    match read_opening(path, MAX_TEXT_BYTES) {
        Ok(text) => Some(SourceFile::parse(name, &text)),
        Err(error) => {
            say(format_args!("passing over {error}"));
            None
        }
    }
}
