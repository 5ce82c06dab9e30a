//! The commits that a tested commit contains, newest first, beginning with itself.
//!
//! A whole clone knows them. A workflow's checkout has one commit, so there GitHub is asked, a hundred at a time.
//! A pull request's test merge has the base branch of that moment as a parent. The payload's `base.sha` can lag
//! behind it, and is not used.

use gpumatrix_host::console::say;
use gpumatrix_host::origin::git;

use crate::github::commits::Commit;
use crate::github::event::is_commit;
use crate::github::{ApiError, GitHub, Pages};

const MOST_FROM_GITHUB: usize = 1000;
const MOST_FROM_GIT: usize = 20_000;

pub(super) struct Ancestry<'a> {
    commits: Vec<Commit>,
    /// The rest of GitHub's list.
    more: Option<Pages<'a>>,
}

impl<'a> Ancestry<'a> {
    /// That of `tested`. A job may have made that commit itself, and then that of `head` is the next best.
    pub(super) async fn of(
        github: Option<&'a GitHub>,
        tested: Option<&str>,
        head: Option<&str>,
    ) -> Option<Self> {
        let head = head.filter(|&head| Some(head) != tested);
        for commit in tested.into_iter().chain(head) {
            if let Some(ancestry) = Self::read(github, commit).await {
                return Some(ancestry);
            }
        }
        None
    }

    /// For a fork's matrix, which could name any commit. Only a test merge of `head` is believed.
    pub(super) async fn of_claim(
        github: Option<&'a GitHub>,
        claimed: Option<&str>,
        head: Option<&str>,
    ) -> Option<Self> {
        let head = head?;
        if let Some(claimed) = claimed.filter(|&claimed| claimed != head)
            && let Some(ancestry) = Self::read(github, claimed).await
            && ancestry.commits[0].parents.iter().any(|parent| parent == head)
        {
            return Some(ancestry);
        }
        Self::read(github, head).await
    }

    async fn read(github: Option<&'a GitHub>, commit: &str) -> Option<Self> {
        if !is_commit(commit) {
            return None;
        }
        if let Some(commits) = from_git(commit) {
            return Some(Self { commits, more: None });
        }
        let mut ancestry = Self { commits: Vec::new(), more: Some(github?.commits_from(commit)) };
        match ancestry.get(0).await {
            Ok(first) => first.map(|_| ancestry),
            Err(error) => {
                say(format_args!("what commit {commit} contains is not known: {error}"));
                None
            }
        }
    }

    /// The commit at `position`, or `None` beyond the first commit or the limit.
    pub(super) async fn get(&mut self, position: usize) -> Result<Option<Commit>, ApiError> {
        while position >= self.commits.len() && self.commits.len() < MOST_FROM_GITHUB {
            let Some(pages) = &mut self.more else { break };
            let Some(page) = pages.next::<Vec<Commit>>().await? else { break };
            self.commits.extend(page);
        }
        Ok(self.commits.get(position).cloned())
    }

    pub(super) async fn contains(&mut self, sha: &str) -> Result<bool, ApiError> {
        let mut position = 0;
        while let Some(commit) = self.get(position).await? {
            if commit.sha == sha {
                return Ok(true);
            }
            position += 1;
        }
        Ok(false)
    }
}

/// `None` unless the current folder is in a whole clone that has `commit`.
fn from_git(commit: &str) -> Option<Vec<Commit>> {
    let here = ".".as_ref();
    if git(here, &["rev-parse", "--is-shallow-repository"])?.trim() != "false" {
        return None;
    }
    let limit = format!("--max-count={MOST_FROM_GIT}");
    let list = git(here, &["rev-list", "--timestamp", "--parents", &limit, commit, "--"])?;
    let parse = |line: &str| {
        let mut words = line.split(' ').map(str::to_owned);
        let time = words.next()?.parse().ok();
        Some(Commit { time, sha: words.next()?, parents: words.collect() })
    };
    list.lines().map(parse).collect::<Option<Vec<_>>>().filter(|commits| !commits.is_empty())
}
