//! The commits of the repository, and of its forks' pull requests.

use serde::Deserialize;
use serde_json::Value;

use super::client::seconds;
use super::{GitHub, Pages};

#[derive(Clone, Deserialize)]
#[serde(from = "Listed")]
pub(crate) struct Commit {
    pub(crate) sha: String,
    pub(crate) parents: Vec<String>,
    /// When it was committed, in seconds since 1970.
    pub(crate) time: Option<u64>,
}

#[derive(Deserialize)]
struct Listed {
    sha: String,
    #[serde(default)]
    parents: Vec<Parent>,
    #[serde(default)]
    commit: Value,
}

#[derive(Deserialize)]
struct Parent {
    sha: String,
}

impl From<Listed> for Commit {
    fn from(Listed { sha, parents, commit }: Listed) -> Self {
        Self {
            sha,
            parents: parents.into_iter().map(|parent| parent.sha).collect(),
            time: commit["committer"]["date"].as_str().and_then(seconds),
        }
    }
}

impl GitHub {
    /// Pages of [`Commit`], as `git log` would list them.
    pub(crate) fn commits_from(&self, commit: &str) -> Pages<'_> {
        self.paged(&self.route_with("commits", &[("sha", commit)]))
    }
}
