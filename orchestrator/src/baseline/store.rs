//! The search for baselines in a folder or a bucket. An object's name tells its commit, time and tier.

use gpumatrix_host::console::say;
use gpumatrix_matrix::compare::BaselineSearch;
use gpumatrix_matrix::matrix::{Changes, Matrix};
use gpumatrix_matrix::report::Origin;

use super::{AT_LIMIT, Base, MOST_OPENED};
use crate::github::ApiError;
use crate::history::{Store, Stored, tier_of};

/// After this many matrices without it, a row or suite counts as new. Several workflows may share a history.
const MISSES_UNTIL_NEW: usize = 20;
/// How far back the search goes where names do not show which matrices are too new.
const MOST_BY_TIME: usize = 200;

/// Compares each row of `matrix` with its baseline in `store`. Its own tier comes first. Each baseline goes to `visit`.
pub(crate) async fn compare(
    store: &Store,
    base: Base<'_>,
    matrix: &Matrix,
    visit: &mut dyn FnMut(Matrix),
) -> Result<Option<Changes>, String> {
    let all = store.list().await.map_err(|error| error.to_string())?;
    let (own_tier, others): (Vec<_>, Vec<_>) =
        all.iter().partition(|it| it.tier == tier_of(matrix));
    let search = BaselineSearch::new(matrix, MISSES_UNTIL_NEW);
    let mut walk = Walk { store, base, search, visit, opened: 0, latest_cancelled: None };
    let tiers = [own_tier, others];
    // A name does not tell the branch, so it takes ancestry to find another branch's among all pull requests'.
    if walk.base.other_branch.is_some() && walk.base.ancestry.is_some() {
        walk.tier_by_tier(&tiers, |it| it.is_unmerged && it.commit.is_some()).await;
    }
    walk.tier_by_tier(&tiers, |it| !it.is_unmerged).await;
    // If every run is cancelled, as by a job that always times out, a suite that shrank must still be red.
    if let Some(cancelled) = walk.latest_cancelled.take().filter(|_| !walk.search.has_sizes()) {
        walk.search.add_sizes(&cancelled);
    }
    if walk.is_over() && !walk.search.is_done() {
        say(AT_LIMIT);
    }
    walk.base.finish(walk.search)
}

struct Walk<'a> {
    store: &'a Store,
    base: Base<'a>,
    search: BaselineSearch<'a>,
    visit: &'a mut dyn FnMut(Matrix),
    /// How many that could have been a baseline have been read.
    opened: usize,
    latest_cancelled: Option<Matrix>,
}

impl Walk<'_> {
    fn is_over(&self) -> bool {
        self.search.is_done() || self.opened >= MOST_OPENED
    }

    async fn tier_by_tier(&mut self, tiers: &[Vec<&Stored>], is_candidate: fn(&Stored) -> bool) {
        for tier in tiers {
            let candidates = tier.iter().copied().filter(|it| is_candidate(it)).collect();
            if let Err(error) = self.all_of(candidates).await {
                self.search.note_trouble(error.to_string());
            }
        }
    }

    /// Visits `candidates`, which are newest first, in the order of their commits where that is known.
    async fn all_of(&mut self, candidates: Vec<&Stored>) -> Result<(), ApiError> {
        let has_place = |it: &&Stored| it.commit.is_some() && self.base.ancestry.is_some();
        let (mut by_commit, mut by_time): (Vec<_>, Vec<_>) =
            candidates.into_iter().partition(has_place);
        let mut position = 0;
        while !by_commit.is_empty() && !self.is_over() {
            let Some(ancestry) = &mut self.base.ancestry else { break };
            let Some(commit) = ancestry.get(position).await? else { break };
            let is_next = |it: &mut &Stored| it.commit.as_ref() == Some(&commit.sha);
            for stored in by_commit.extract_if(.., is_next).collect::<Vec<_>>() {
                // An older commit's run counts even if it began after ours.
                if position > 0 || stored.time < self.base.origin.time {
                    self.consider(stored).await?;
                }
            }
            position += 1;
        }
        by_time.retain(|stored| stored.time < self.base.origin.time);
        for stored in by_time.into_iter().take(MOST_BY_TIME) {
            self.consider(stored).await?;
        }
        Ok(())
    }

    async fn consider(&mut self, stored: &Stored) -> Result<(), ApiError> {
        let key = stored.key.filename().unwrap_or_default();
        if self.is_over() || !self.search.wants(key) {
            return Ok(());
        }
        match self.store.read_one(stored).await {
            Some(earlier) if self.may_be_baseline(&earlier.origin).await? => {
                if earlier.was_cancelled {
                    self.search.rule_out(key);
                    self.latest_cancelled.get_or_insert(earlier);
                    return Ok(());
                }
                self.opened += 1;
                if self.search.add(key, &earlier) {
                    (self.visit)(earlier);
                }
            }
            None if stored.is_ours => self.search.note_trouble(format!(
                "{} in {} is damaged or out of reach",
                stored.key, self.store.url
            )),
            _ => {}
        }
        Ok(())
    }

    async fn may_be_baseline(&mut self, earlier: &Origin) -> Result<bool, ApiError> {
        let is_of_base = earlier.is_of_default_branch()
            || !earlier.is_proposal()
                && earlier.branch.is_some()
                && earlier.branch == self.base.other_branch;
        if !is_of_base || self.base.is_not_before(earlier) {
            return Ok(false);
        }
        match (&mut self.base.ancestry, &earlier.commit) {
            (Some(ancestry), Some(commit)) => ancestry.contains(commit).await,
            _ => Ok(true),
        }
    }
}
