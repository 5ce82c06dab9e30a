//! Which earlier runs a matrix may be compared with, and in what order.
//!
//! They are the runs of its base branch whose commit it contains. The order is that of the commits and not of
//! the clock, since an old commit can be run again. [`ancestry`] lists those commits, and [`artifacts`] and
//! [`store`] walk down that list. `gpumatrix_matrix::compare::BaselineSearch` picks each row's baseline on the way.

mod ancestry;
pub(crate) mod artifacts;
pub(crate) mod misses;
pub(crate) mod store;

use gpumatrix_host::console::say;
use gpumatrix_matrix::compare::BaselineSearch;
use gpumatrix_matrix::matrix::{Changes, Matrix};
use gpumatrix_matrix::report::Origin;

use self::ancestry::Ancestry;
use crate::github::GitHub;
use crate::github::event::{Event, PullRequest};

/// How many matrices one search opens at most.
const MOST_OPENED: usize = 30;
const AT_LIMIT: &str = "the search for baselines has reached its limit, so some rows may have none";

/// What a matrix builds on.
pub(crate) struct Base<'a> {
    origin: &'a Origin,
    /// The base branch, unless that is the default one. Where it has no run to offer, the default one's are next.
    other_branch: Option<String>,
    default_branch: Option<String>,
    /// `None` where neither git nor GitHub can tell.
    ancestry: Option<Ancestry<'a>>,
}

impl<'a> Base<'a> {
    /// `pull` is the pull request, if the caller has already asked for it.
    pub(crate) async fn of(
        matrix: &'a Matrix,
        github: Option<&'a GitHub>,
        event: &Event,
        pull: Option<&PullRequest>,
    ) -> Self {
        let origin = &matrix.origin;
        let head = event.commit().or(pull.map(|pull| pull.head.sha.clone()));
        let tested = origin.commit.as_deref();
        let ancestry = if event.is_about_another_run() {
            Ancestry::of_claim(github, tested, head.as_deref()).await
        } else {
            Ancestry::of(github, tested, head.as_deref()).await
        };
        let branch = match pull {
            Some(pull) => Some(pull.base.branch.clone()),
            None => base_branch(github, event, origin).await,
        };
        let default_branch = event.text("/repository/default_branch").map(str::to_owned);
        let other_branch = branch.filter(|branch| Some(branch) != default_branch.as_ref());
        Self { origin, other_branch, default_branch, ancestry }
    }

    /// Whether `earlier` is of this very run, or by all that is known of a later one.
    fn is_not_before(&self, earlier: &Origin) -> bool {
        let is_attempt = earlier.run_id.is_some()
            && (earlier.run_id, &earlier.commit) == (self.origin.run_id, &self.origin.commit);
        earlier == self.origin || is_attempt || earlier.run_id.is_some_and(|it| self.is_later(it))
    }

    /// With no ancestry to go by, ids tell which workflow run began first. A re-run keeps its id.
    fn is_later(&self, run: u64) -> bool {
        self.ancestry.is_none() && self.origin.run_id.is_some_and(|own| run > own)
    }

    fn finish(&self, search: BaselineSearch) -> Result<Option<Changes>, String> {
        let mut changes = search.finish()?;
        if let Some(changes) = &mut changes {
            let has_other_commit = changes
                .baselines
                .iter()
                .any(|baseline| baseline.origin.commit != self.origin.commit);
            changes.may_be_newer = self.ancestry.is_none() && has_other_commit;
        }
        Ok(changes)
    }
}

/// The branch that the commit is to be merged into, or else the one that it was pushed to.
async fn base_branch(github: Option<&GitHub>, event: &Event, origin: &Origin) -> Option<String> {
    if let Some(branch) = event.base_branch() {
        return Some(branch.to_owned());
    }
    let Some(github) = github else { return event.pushed_branch() };
    let asked = async {
        let named = origin.pull_request.filter(|_| !event.is_about_another_run());
        match event.pull_request_number(github).await?.or(named) {
            Some(number) => github.pull_request(number).await.map(|pull| Some(pull.base.branch)),
            None => Ok(event.pushed_branch()),
        }
    };
    asked.await.unwrap_or_else(|error| {
        say(format_args!("the base branch is not known, so the default one stands in: {error}"));
        None
    })
}
