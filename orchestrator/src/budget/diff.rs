//! The files that a change touches, from git or, for a shallow checkout, from GitHub.

use std::collections::BTreeSet;
use std::path::Path;

use gpumatrix_host::console::say;
use gpumatrix_host::environment::variable;
use gpumatrix_host::origin::git;
use miette::miette;
use serde::Deserialize;

use super::run::Run;
use crate::github::GitHub;
use crate::github::event::is_commit;

/// GitHub's lists stop here, without a word.
const MOST_OF_A_PULL_REQUEST: usize = 3000;
const MOST_OF_A_COMPARISON: usize = 300;

/// What test runs and installs leave in a checkout, and nobody has told git to ignore.
const LEFTOVER_FOLDERS: [&str; 3] = ["__pycache__/", ".pytest_cache/", "site-packages/"];
const LEFTOVER_ENDINGS: [&str; 6] = [".gmx", ".jsonl", ".json", ".xml", ".html", ".log"];

#[derive(Deserialize)]
struct File {
    filename: String,
    previous_filename: Option<String>,
}

#[derive(Deserialize)]
struct Comparison {
    #[serde(default)]
    files: Vec<File>,
}

/// What the working tree has changed since it parted from `revision`.
pub(super) fn since(revision: &str) -> miette::Result<Vec<String>> {
    since_parting(revision).ok_or_else(|| {
        miette!(
            help = "a shallow checkout may lack it: fetch more, or leave --since out for a pull request",
            "--since: git knows no commit that `{revision}` and HEAD have in common"
        )
    })
}

fn since_parting(revision: &str) -> Option<Vec<String>> {
    let base = git(Path::new("."), &["merge-base", "--end-of-options", revision, "HEAD"])?;
    differing_from(base.trim())
}

/// With the files that git does not track yet.
fn differing_from(commit: &str) -> Option<Vec<String>> {
    let here = Path::new(".");
    let changed =
        git(here, &["diff", "--name-only", "--no-renames", "--no-relative", "-z", commit, "--"])?;
    let new =
        git(here, &["ls-files", "--others", "--exclude-standard", "--full-name", "-z", ":/"])?;
    let is_source = |path: &&str| {
        !LEFTOVER_FOLDERS.iter().any(|folder| path.contains(folder))
            && !LEFTOVER_ENDINGS.iter().any(|ending| path.ends_with(ending))
    };
    Some(
        changed
            .split_terminator('\0')
            .chain(new.split_terminator('\0').filter(is_source))
            .map(str::to_owned)
            .collect(),
    )
}

/// What differs from the `commits` that the history's results are of, if git has them all.
pub(super) fn from_history(commits: &[String]) -> Option<Vec<String>> {
    let each =
        commits.iter().map(|commit| differing_from(Some(commit).filter(|it| is_commit(it))?));
    let lists = each.collect::<Option<Vec<_>>>().filter(|lists| !lists.is_empty())?;
    Some(lists.concat())
}

/// The test files below each conftest.py among `paths`. JUnit's ids need not show which folders they lie in.
pub(super) fn tests_below_conftests(paths: &[String]) -> Vec<String> {
    let conftests = paths.iter().filter_map(|path| path.strip_suffix("/conftest.py"));
    let folders: BTreeSet<_> = conftests.map(|folder| format!(":(top,literal){folder}/")).collect();
    let list = |folder: &String| git(Path::new("."), &["ls-files", "--full-name", "-z", folder]);
    let listed: String = folders.iter().filter_map(list).collect();
    let is_test = |path: &&str| path.strip_suffix(".py").is_some_and(|it| it.contains("test"));
    listed.split_terminator('\0').filter(is_test).map(str::to_owned).collect()
}

/// What the pull request changes, and what else differs from the `commits` that the history's results are of.
///
/// A pull request that is behind or ahead of those has other tests than they had, though it did not touch them.
pub(super) async fn of_pull_request(
    run: &Run,
    number: u64,
    commits: &[String],
) -> Result<Vec<String>, String> {
    let base =
        run.pull_request["base"]["sha"].as_str().filter(|sha| is_commit(sha)).map(str::to_owned);
    let branch = run.event.base_branch().map(str::to_owned).or_else(|| variable("GITHUB_BASE_REF"));
    let names = branch.iter().flat_map(|branch| [format!("origin/{branch}"), branch.clone()]);
    let mut paths =
        match (base.into_iter().chain(names).find_map(|base| since_parting(&base)), &run.github) {
            (Some(paths), _) => paths,
            (None, Some(github)) => {
                let route = github.route(format!("pulls/{number}/files"));
                paths_of(
                    github.list(&route).await.map_err(|error| error.to_string())?,
                    MOST_OF_A_PULL_REQUEST,
                )?
            }
            (None, None) => {
                return Err("git lacks the base, and there is no GITHUB_TOKEN; give --since".into());
            }
        };
    for commit in commits.iter().filter(|commit| is_commit(commit)) {
        match (differing_from(commit), &run.github, run.origin.commit.as_deref()) {
            (Some(more), ..) => paths.extend(more),
            (None, Some(github), Some(own)) if is_commit(own) => {
                paths.extend(between(github, commit, own).await?);
            }
            _ => say(format_args!(
                "git lacks {commit}, which the history is of, so only the pull request's own changes count"
            )),
        }
    }
    Ok(paths)
}

/// GitHub compares one way only.
async fn between(github: &GitHub, one: &str, other: &str) -> Result<Vec<String>, String> {
    let mut paths = Vec::new();
    for (base, head) in [(one, other), (other, one)] {
        let compared =
            github.get(&github.route(format!("compare/{base}...{head}?per_page=1"))).await;
        let Comparison { files } = compared.map_err(|error| error.to_string())?;
        paths.extend(paths_of(files, MOST_OF_A_COMPARISON)?);
    }
    Ok(paths)
}

fn paths_of(files: Vec<File>, limit: usize) -> Result<Vec<String>, String> {
    if files.len() >= limit {
        return Err(format!("GitHub lists no more than {limit} changed files"));
    }
    Ok(files
        .into_iter()
        .flat_map(|file| file.previous_filename.into_iter().chain([file.filename]))
        .collect())
}
