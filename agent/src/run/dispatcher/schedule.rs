//! The order of a round's tests among several workers.
//!
//! Tests go out in groups, a class or else a module: last time's failures first, then the longest. A worker
//! *claims* a group and goes through it in order. A group that would be the long pole is cut up beforehand,
//! and one that turns out to be is shared with the next worker that is free. A tied group stays whole.
//!
//! With no timings the groups with the fewest tests go first, which leaves work for the end that is easy to share.

use std::collections::{BTreeMap, VecDeque};

use super::Time;
use super::table::TestId;
use crate::harness::event::Slot;

/// Less than this many seconds is not worth setting up a class's fixtures a second time.
const WORTH_SHARING: f64 = 1.0;
/// With no timings, and no way to share a group later, one with more tests than this may be cut up.
const MANY_TESTS: f64 = 100.0;

#[derive(Clone, Copy)]
struct Entry {
    test: TestId,
    /// What it took last time.
    seconds: Option<f64>,
}

pub(super) struct Group {
    entries: VecDeque<Entry>,
    is_tied: bool,
    failed_before: bool,
}

impl Group {
    pub(super) fn new(is_tied: bool) -> Self {
        Self { entries: VecDeque::new(), is_tied, failed_before: false }
    }

    pub(super) fn push(&mut self, test: TestId, seconds: Option<f64>, failed_before: bool) {
        self.entries.push_back(Entry { test, seconds });
        self.failed_before |= failed_before;
    }

    /// `usual` stands in for a test's time where that is unknown.
    fn length(&self, usual: f64) -> f64 {
        self.entries.iter().map(|entry| entry.seconds.unwrap_or(usual)).sum()
    }

    /// Cuts it into runs of about `length` each, in their own order.
    fn cut(self, length: f64, usual: f64) -> Vec<Self> {
        let (mut pieces, mut filled) = (Vec::new(), 0.0);
        let mut piece = Self::new(false);
        for Entry { test, seconds } in self.entries {
            if filled + seconds.unwrap_or(usual) > length && !piece.entries.is_empty() {
                pieces.push(std::mem::replace(&mut piece, Self::new(false)));
                filled = 0.0;
            }
            filled += seconds.unwrap_or(usual);
            piece.push(test, seconds, self.failed_before);
        }
        pieces.push(piece);
        pieces
    }
}

/// A group that a worker is going through.
struct Claim {
    group: Group,
    started: u32,
    /// When the first of its tests started.
    since: Time,
    /// When the one that is running started, and how long it took last time.
    current: Option<(Time, Option<f64>)>,
}

impl Claim {
    /// The seconds that the running test and each waiting one should still take.
    ///
    /// Where nothing better is known, that goes by the group's pace so far.
    fn seconds_left(&self, now: Time) -> impl Iterator<Item = f64> {
        let pace = now.saturating_sub(self.since).as_secs_f64() / f64::from(self.started.max(1));
        let running = match self.current {
            Some((since, Some(seconds))) => {
                (seconds - now.saturating_sub(since).as_secs_f64()).max(seconds / 4.0)
            }
            Some((_, None)) => pace / 2.0,
            None => 0.0,
        };
        std::iter::once(running)
            .chain(self.group.entries.iter().map(move |entry| entry.seconds.unwrap_or(pace)))
    }

    fn can_be_shared(&self) -> bool {
        !self.group.is_tied && self.current.is_some() && !self.group.entries.is_empty()
    }
}

pub(super) enum Offer {
    Test(TestId),
    /// Another worker's group may still become worth sharing.
    NothingYet,
    Nothing,
}

pub(super) struct Taken {
    pub(super) is_first_of_group: bool,
    pub(super) following: Option<TestId>,
}

pub(super) struct Schedule {
    queue: VecDeque<Group>,
    /// The length of all that is queued.
    queued: f64,
    claims: BTreeMap<Slot, Claim>,
    workers: usize,
    /// What a test usually takes, if any has a timing. Otherwise lengths count tests, and not seconds.
    usual: Option<f64>,
    /// The seconds that finished tests took, and how many they are.
    done: (f64, f64),
}

impl Schedule {
    /// `can_share` says that workers take one test at a time, and not whole batches.
    pub(super) fn new(groups: Vec<Group>, workers: usize, can_share: bool) -> Self {
        let entries = groups.iter().flat_map(|group| &group.entries);
        let known: Vec<_> = entries.filter_map(|entry| entry.seconds).collect();
        let usual = (!known.is_empty()).then(|| known.iter().sum::<f64>() / known.len() as f64);
        let unit = usual.unwrap_or(1.0);
        let queued: f64 = groups.iter().map(|group| group.length(unit)).sum();
        let share = queued / workers as f64;
        let least_to_cut = match usual {
            Some(_) => 2.0 * WORTH_SHARING,
            None if can_share => f64::INFINITY,
            None => MANY_TESTS,
        };
        let mut pieces = Vec::new();
        for group in groups {
            if workers > 1 && !group.is_tied && group.length(unit) > (share / 2.0).max(least_to_cut)
            {
                pieces.extend(group.cut((share / 4.0).max(WORTH_SHARING), unit));
            } else {
                pieces.push(group);
            }
        }
        // A worker can still take over part of a large group, but not of a long test in a small one.
        let smallest_first = usual.is_none() && can_share;
        let urgency = |group: &Group| {
            let length = group.length(unit);
            if smallest_first && !group.is_tied { -length } else { length }
        };
        let mut pieces: Vec<_> = pieces.into_iter().map(|group| (urgency(&group), group)).collect();
        pieces.sort_by(|(a_urgency, a), (b_urgency, b)| {
            b.failed_before.cmp(&a.failed_before).then(b_urgency.total_cmp(a_urgency))
        });
        let queue: VecDeque<_> = pieces.into_iter().map(|(_, group)| group).collect();
        let most_useful =
            queue.iter().map(|group| if group.is_tied { 1 } else { group.entries.len() }).sum();
        Self {
            queue,
            queued,
            claims: BTreeMap::new(),
            workers: workers.min(most_useful),
            usual,
            done: (0.0, 0.0),
        }
    }

    /// How many workers it can keep busy.
    pub(super) fn workers(&self) -> usize {
        self.workers
    }

    pub(super) fn has_work(&self) -> bool {
        !self.queue.is_empty()
    }

    pub(super) fn put_first(&mut self, groups: Vec<Group>) {
        for group in groups.into_iter().rev().filter(|group| !group.entries.is_empty()) {
            self.queued += group.length(self.usual.unwrap_or(1.0));
            self.queue.push_front(group);
        }
    }

    fn pop(&mut self) -> Option<Group> {
        let group = self.queue.pop_front()?;
        self.queued -= group.length(self.usual.unwrap_or(1.0));
        Some(group)
    }

    /// The tests for one process that is given them all at once. Batches shrink as the queue does, so that
    /// few processes start and all end together.
    pub(super) fn take_batch(&mut self) -> Option<Vec<TestId>> {
        let enough =
            if self.workers > 1 { self.queued / (2 * self.workers) as f64 } else { f64::INFINITY };
        let (before, mut batch) = (self.queued, Vec::new());
        while (batch.is_empty() || before - self.queued < enough)
            && let Some(group) = self.pop()
        {
            batch.extend(group.entries.iter().map(|entry| entry.test));
        }
        (!batch.is_empty()).then_some(batch)
    }

    /// The test that the slot's worker would get next. It has finished its last one.
    pub(super) fn offer(&mut self, slot: Slot, now: Time) -> Offer {
        if let Some(claim) = self.claims.get_mut(&slot) {
            if let Some((since, _)) = claim.current.take() {
                self.done =
                    (self.done.0 + now.saturating_sub(since).as_secs_f64(), self.done.1 + 1.0);
            }
            if let Some(next) = claim.group.entries.front() {
                return Offer::Test(next.test);
            }
        }
        self.claims.remove(&slot);
        match self.share(now).or_else(|| self.pop()) {
            Some(group) => {
                let first = group.entries[0].test;
                self.claims.insert(slot, Claim { group, started: 0, since: now, current: None });
                Offer::Test(first)
            }
            None if self.claims.values().any(Claim::can_be_shared) => Offer::NothingYet,
            None => Offer::Nothing,
        }
    }

    /// The slot's worker starts the test that it was offered.
    pub(super) fn take(&mut self, slot: Slot, now: Time) -> Taken {
        let claim = self.claims.get_mut(&slot).expect("an offer comes with a claim");
        let entry = claim.group.entries.pop_front().expect("an offer comes with a test");
        claim.started += 1;
        claim.current = Some((now, entry.seconds));
        let following = claim.group.entries.front().map(|entry| entry.test);
        Taken { is_first_of_group: claim.started == 1, following }
    }

    /// What the slot's worker had claimed goes back to the front of the queue.
    pub(super) fn release(&mut self, slot: Slot) {
        let claim = self.claims.remove(&slot);
        self.put_first(Vec::from_iter(claim.map(|claim| claim.group)));
    }

    /// The latter half of the claim that has the most left to do, if all else would be done before it.
    fn share(&mut self, now: Time) -> Option<Group> {
        let left = |claim: &Claim| claim.seconds_left(now).sum::<f64>();
        let pace = if self.usual.is_some() { 1.0 } else { self.done.0 / self.done.1.max(1.0) };
        let everything = self.claims.values().map(left).sum::<f64>() + self.queued * pace;
        let fair_share =
            if self.queue.is_empty() { 0.0 } else { everything / (self.claims.len() + 1) as f64 };
        let shareable = self.claims.values_mut().filter(|claim| claim.can_be_shared());
        let (all, claim) =
            shareable.map(|claim| (left(claim), claim)).max_by(|(a, _), (b, _)| a.total_cmp(b))?;

        let (mut given, mut kept) = (0.0, claim.group.entries.len());
        for seconds in claim.seconds_left(now).skip(1).collect::<Vec<_>>().into_iter().rev() {
            if kept < claim.group.entries.len() && given + seconds > all * 0.6 {
                break;
            }
            (given, kept) = (given + seconds, kept - 1);
        }
        let is_worth_it = all > fair_share && given.min(all - given) >= WORTH_SHARING;
        is_worth_it
            .then(|| Group { entries: claim.group.entries.split_off(kept), ..Group::new(false) })
    }
}
