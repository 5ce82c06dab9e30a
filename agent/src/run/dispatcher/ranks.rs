//! Puts the results of several ranks together. Each rank runs every test, and the worst result stands.
//!
//! pytest's ranks run in lockstep: none starts a test until all have finished the last. GoogleTest's cannot
//! be held back, so a rank that leaves a test early meets its peers in the wrong collective. After such a
//! failure, later ones are not believed: those tests stay pending, and run again in fresh ranks.

use std::time::Duration;

use gpumatrix_matrix::headline::headline;
use gpumatrix_matrix::observation::{Observation, Outcome};
use gpumatrix_matrix::rule::Expectation;
use gpumatrix_matrix::verdict::judge;
use indexmap::IndexMap;

use super::Time;
use super::table::{ProcessResult, TestId};

/// How long the ranks that are there wait for another, if it is known to be missing and if not.
const JOIN_TIME: Duration = Duration::from_mins(1);
const UNKNOWN_JOIN_TIME: Duration = Duration::from_secs(2);

struct RankResult {
    rank: usize,
    attempts: ProcessResult,
    /// When it was first seen to fail.
    failed_at: Option<Time>,
    is_final: bool,
}

pub(super) struct Ranks {
    pub(super) count: Option<usize>,
    pub(super) join_by: Time,
    is_lockstep: bool,
    /// The tests that some ranks have a result for, and others not yet.
    open: IndexMap<TestId, Vec<RankResult>>,
    /// The first failure that may have left peers waiting, and when it came.
    first_failure: Option<(TestId, Time)>,
}

impl Ranks {
    pub(super) fn new(is_lockstep: bool) -> Self {
        Self {
            count: None,
            join_by: Time::ZERO,
            is_lockstep,
            open: IndexMap::new(),
            first_failure: None,
        }
    }

    /// For the next launch, which is expected to have as many.
    pub(super) fn reset(&mut self) {
        *self = Self { count: self.count, ..Self::new(self.is_lockstep) };
    }

    pub(super) fn join(&mut self, count: Option<usize>, now: Time) {
        self.count = self.count.or(count);
        self.join_by = now + if self.count.is_some() { JOIN_TIME } else { UNKNOWN_JOIN_TIME };
    }

    pub(super) fn has_all(&self, joined: usize, now: Time) -> bool {
        self.count.is_some_and(|count| joined >= count) || now >= self.join_by
    }

    /// A test that some ranks have failed and others not, with the time of the first failure.
    pub(super) fn lone_failure(&self) -> Option<(TestId, Time)> {
        let (test, _) = self.first_failure?;
        let failures = self.open.get(&test).map_or(0, |results| {
            results.iter().filter(|result| result.failed_at.is_some()).count()
        });
        self.first_failure.filter(|_| Some(failures) != self.count || !self.is_lockstep)
    }

    /// Takes what is known of a rank's test while it still runs.
    pub(super) fn observe(&mut self, test: TestId, rank: usize, seen: &Observation, now: Time) {
        if has_failed(seen) {
            self.update(
                test,
                rank,
                ProcessResult { is_cut_short: true, ..ProcessResult::of(seen.clone()) },
                now,
            );
        }
    }

    /// Takes a rank's result. Returns the test's, once it was the last to be missing.
    pub(super) fn finish(
        &mut self,
        test: TestId,
        rank: usize,
        attempts: ProcessResult,
        now: Time,
    ) -> Option<ProcessResult> {
        self.update(test, rank, attempts, now).is_final = true;
        let finals = self.open[&test].iter().filter(|result| result.is_final).count();
        // Whether a failure is to be believed depends on the tests before it, which may still be open.
        let must_wait =
            !self.is_lockstep && self.open[&test].iter().any(|result| result.failed_at.is_some());
        if must_wait || self.count.is_none_or(|count| finals < count) {
            return None;
        }
        if self.is_lockstep {
            self.first_failure = None;
        }
        self.open.shift_remove(&test).map(combine)
    }

    fn update(
        &mut self,
        test: TestId,
        rank: usize,
        attempts: ProcessResult,
        now: Time,
    ) -> &mut RankResult {
        let failed_at = has_failed(&attempts.seen).then_some(now);
        self.first_failure = self.first_failure.or(failed_at.map(|now| (test, now)));
        let results = self.open.entry(test).or_default();
        let position = results.iter().position(|result| result.rank == rank).unwrap_or_else(|| {
            results.push(RankResult {
                rank,
                attempts: ProcessResult::of(Observation::default()),
                failed_at,
                is_final: false,
            });
            results.len() - 1
        });
        let result = &mut results[position];
        // Under `--gtest_repeat`, a rank may finish a test again before another has finished it once.
        if !(result.is_final && has_failed(&result.attempts.seen)) {
            (result.attempts, result.failed_at) =
                (attempts, failed_at.map(|now| result.failed_at.unwrap_or(now)));
        }
        result
    }

    /// All ranks have gone. Returns the failures that are to be believed. The other open tests stay pending.
    pub(super) fn close(&mut self) -> Vec<(TestId, ProcessResult)> {
        let mut failed = Vec::new();
        for (test, results) in std::mem::take(&mut self.open) {
            let failures = results.iter().filter(|result| result.failed_at.is_some());
            let places: Vec<_> = failures.map(|result| &result.attempts.seen.location).collect();
            let Some(first) = places.first() else { continue };
            let are_in_step =
                Some(places.len()) == self.count && places.iter().all(|place| place == first);
            failed.push((test, ProcessResult { is_cut_short: true, ..combine(results) }));
            if !are_in_step {
                break;
            }
        }
        failed
    }
}

/// An xfail mark may hold for one rank only, so it is no reason to end the others.
fn has_failed(seen: &Observation) -> bool {
    seen.outcome == Outcome::Failed
}

/// Names the rank in each failure's message.
pub(super) fn labelled(mut seen: Observation, rank: Option<usize>) -> Observation {
    if let Some(rank) = rank {
        for failure in &mut seen.failures {
            failure.message = format!("rank {rank}: {}", failure.message);
        }
    }
    seen
}

/// The worst result, with the failures of all ranks in the order in which they arrived.
fn combine(mut results: Vec<RankResult>) -> ProcessResult {
    results.sort_by_key(|result| result.failed_at.unwrap_or(Time::MAX));
    let severity = |seen: &Observation| judge(&[seen], &Expectation::default());
    let mut whole: Option<ProcessResult> = None;
    for RankResult { rank, attempts, .. } in results {
        let reruns = attempts.reruns.into_iter().map(|rerun| labelled(rerun, Some(rank))).collect();
        let own = ProcessResult { reruns, seen: labelled(attempts.seen, Some(rank)), ..attempts };
        let Some(whole) = &mut whole else {
            whole = Some(own);
            continue;
        };
        whole.reruns.extend(own.reruns);
        whole.elapsed = whole.elapsed.max(own.elapsed);
        whole.is_cut_short |= own.is_cut_short;
        if let Some(first) = whole.seen.failures.first().cloned() {
            for mut failure in own.seen.failures {
                // The verdict shows this one's message, which must still lead with what went wrong first.
                if failure.kind.is_fatal() && failure.kind != first.kind {
                    failure.message = format!("{}; then {}", headline(&first), failure.message);
                }
                whole.seen.failures.push(failure);
            }
        } else if severity(&own.seen) > severity(&whole.seen) {
            whole.seen = own.seen;
        }
    }
    whole.expect("a test is open only while some rank has a result")
}
