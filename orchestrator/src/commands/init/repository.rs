//! Finds the repository that `init` is run in, its files and its default branch, without the network.

use std::path::{Path, PathBuf};

use gpumatrix_host::origin::git;
use gpumatrix_matrix::report::USUAL_DEFAULT_BRANCHES;
use gpumatrix_matrix::survey::WORKFLOWS_FOLDER;
use gpumatrix_matrix::text::slashed;
use gpumatrix_templates::starter::advice::DefaultBranch;
use walkdir::{DirEntry, WalkDir};

/// Scripts and matrix files lie near the top.
const MOST_DEPTH: usize = 5;
/// Folders that hold what was built or installed.
const PASSED_OVER: [&str; 6] = [".git", ".pixi", ".tox", "node_modules", "site-packages", "target"];

/// The git checkout that holds `folder`, or else the nearest folder with workflows, or else `folder` itself.
pub(super) fn root(folder: &Path) -> PathBuf {
    let nearest_with = |name| folder.ancestors().find(|above| above.join(name).exists());
    nearest_with(".git").or_else(|| nearest_with(WORKFLOWS_FOLDER)).unwrap_or(folder).to_owned()
}

pub(super) fn files(root: &Path) -> Vec<String> {
    let is_ours = |entry: &DirEntry| {
        let is_other_checkout = entry.file_type().is_dir() && entry.path().join(".git").exists();
        entry.depth() == 0
            || !is_other_checkout && !PASSED_OVER.iter().any(|name| entry.file_name() == *name)
    };
    let entries = WalkDir::new(root)
        .max_depth(MOST_DEPTH)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(is_ours);
    // A folder that cannot be listed only makes the advice less complete.
    let files = entries.flatten().filter(|entry| entry.path().is_file());
    files.filter_map(|entry| entry.path().strip_prefix(root).ok().map(slashed)).collect()
}

pub(super) fn default_branch(root: &Path) -> DefaultBranch {
    let ask = |arguments: &[&str]| git(root, arguments).unwrap_or_default();
    let remotes = ask(&["remote"]);
    for remote in ["origin"].into_iter().chain(remotes.lines()) {
        let head = ask(&["symbolic-ref", &format!("refs/remotes/{remote}/HEAD")]);
        if let Some(name) = head.trim().strip_prefix(&format!("refs/remotes/{remote}/")) {
            return DefaultBranch { name: name.to_owned(), source: Some(format!("{remote}/HEAD")) };
        }
    }
    let (branches, current) = (
        ask(&["branch", "--all", "--format=%(refname:short)"]),
        ask(&["branch", "--show-current"]),
    );
    let exists =
        |name: &&str| branches.lines().any(|branch| branch.trim_start_matches("origin/") == *name);
    let usual = USUAL_DEFAULT_BRANCHES.into_iter().find(exists);
    let name = usual.or(current.lines().next()).unwrap_or(USUAL_DEFAULT_BRANCHES[0]);
    DefaultBranch { name: name.to_owned(), source: None }
}
