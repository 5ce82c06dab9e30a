//! What is being tested, and on whose behalf, from git and the CI's environment.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use gpumatrix_matrix::config::Config;
use gpumatrix_matrix::report::{Digest, Origin, USUAL_DEFAULT_BRANCHES};
use serde_json::Value;

use crate::environment::{event_payload, now, run_id, variable};
use crate::files::real;

/// The folder from which test ids start: the git checkout that holds `folder`, or what stands in for one.
pub fn repository_root(folder: &Path, config: &Config) -> PathBuf {
    let folder = real(folder);
    let checkout = folder.ancestors().find(|above| above.join(".git").exists()).map(Path::to_owned);
    // In a container without git, actions/checkout unpacks an archive.
    let workspace = || {
        variable("GITHUB_WORKSPACE")
            .map(|path| real(path.as_ref()))
            .filter(|path| folder.starts_with(path))
    };
    let configured = || {
        config.path.as_ref().map(|_| real(config.folder())).filter(|path| folder.starts_with(path))
    };
    // A sweep brings the source without its `.git`.
    let brought =
        variable("GPUMATRIX_ROOT").map(PathBuf::from).filter(|path| folder.starts_with(path));
    brought
        .or(checkout)
        .or_else(workspace)
        .or_else(configured)
        .unwrap_or_else(|| real(Path::new(".")))
}

/// The origin of a job that tests the checkout at `folder`.
pub fn detect(folder: &Path) -> Origin {
    let payload = event_payload();
    let pull_request = &payload["pull_request"];
    let text = |value: &Value| value.as_str().map(str::to_owned);
    let given = variable("GPUMATRIX_COMMIT");
    let (checked_out, local_branch) = given.is_none().then(|| git_head(folder)).flatten().unzip();
    let branch = text(&pull_request["head"]["ref"])
        .or_else(|| variable("GITHUB_REF_NAME"))
        .or(local_branch.flatten());
    let copied = || copied_pull_request(branch.as_ref()?);
    let is_on = |name| {
        variable(name).is_some_and(|value| !["false", "0"].contains(&value.to_lowercase().as_str()))
    };
    let outside_ci = !["CI", "GITHUB_ACTIONS", "JENKINS_URL", "TF_BUILD"].into_iter().any(is_on);
    // In CI, what differs from the commit is the build's doing.
    let uncommitted = (outside_ci && checked_out.is_some())
        .then(|| {
            git(
                folder,
                &["diff", "--no-ext-diff", "HEAD", "--", ":/", ":(top,exclude)*gpumatrix.yml"],
            )
        })
        .flatten()
        .filter(|difference| !difference.is_empty());
    Origin {
        outside_ci,
        uncommitted: uncommitted.map(|difference| format!("{:x}", Digest::of([&*difference]).hash)),
        commit: given.or(checked_out).or_else(|| variable("GITHUB_SHA")),
        head: text(&pull_request["head"]["sha"]),
        pull_request: pull_request["number"]
            .as_u64()
            .or_else(copied)
            .or_else(|| variable("GPUMATRIX_PR")?.parse().ok()),
        default_branch: text(&payload["repository"]["default_branch"]),
        branch,
        event: variable("GITHUB_EVENT_NAME"),
        run_id: run_id(),
        time: now(),
    }
}

/// NVIDIA's copy-pr-bot tests pull request N by pushing it to the branch `pull-request/N`.
pub fn copied_pull_request(branch: &str) -> Option<u64> {
    branch.trim_start_matches("refs/heads/").strip_prefix("pull-request/")?.parse().ok()
}

/// The commit that is checked out, and its branch. A detached commit of the default branch has none.
fn git_head(folder: &Path) -> Option<(String, Option<String>)> {
    let output = git(folder, &["rev-parse", "HEAD", "--abbrev-ref", "HEAD"])?;
    let (commit, branch) = output.trim().split_once('\n')?;
    let is_merged = || {
        let holders =
            git(folder, &["branch", "--all", "--contains", "HEAD", "--format=%(refname:short)"]);
        holders.is_some_and(|holders| {
            holders
                .lines()
                .any(|name| USUAL_DEFAULT_BRANCHES.contains(&name.trim_start_matches("origin/")))
        })
    };
    Some((commit.trim().to_owned(), (branch != "HEAD" || !is_merged()).then(|| branch.to_owned())))
}

/// What git prints, if it succeeds.
pub fn git(folder: &Path, arguments: &[&str]) -> Option<String> {
    let output = Command::new("git")
        .args(arguments)
        .current_dir(folder)
        .stderr(Stdio::null())
        .output()
        .ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}
