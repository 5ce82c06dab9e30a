//! The order of work under `-j`.
//!
//! Tests go out in groups, a class or else a module: last time's failures first, then the longest.
//! A group that would be the long pole is split beforehand, and one that turns out to be is shared
//! with a worker that has nothing left.

use std::cell::{Cell, RefCell};
use std::collections::{HashSet, VecDeque};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use gpumatrix_matrix::test_id;
use indexmap::IndexMap;
use tokio::sync::SetOnce;
use tokio::time::Instant;

use super::context::Run;
use super::session::{Session, Stage};

/// Less than this is not worth setting up a class's fixtures a second time.
const WORTH_SHARING: f64 = 1.5;
/// How often a worker with nothing to do looks for a group that has become worth sharing.
const LOOK_AGAIN: Duration = Duration::from_millis(50);

/// A test with the seconds that it took last time, if it is known.
type Job = (usize, Option<f64>);

struct Group {
    jobs: VecDeque<Job>,
    file: Rc<Path>,
    seconds: f64,
    failed_before: bool,
}

/// A group that a worker is going through.
struct Claim {
    group: Group,
    since: Instant,
    started: u32,
}

impl Claim {
    /// How long the tests that have not started should take, going by the pace so far where nothing better is known.
    fn seconds_left(&self) -> f64 {
        let pace = self.since.elapsed().as_secs_f64() / f64::from(self.started.max(1));
        self.group.jobs.iter().map(|&(_, seconds)| seconds.unwrap_or(pace)).sum()
    }

    /// The first test that has not started is spoken for: the worker keeps its fixtures for it.
    fn can_be_shared(&self) -> bool {
        self.group.jobs.len() > 1
    }
}

#[derive(Default)]
pub(crate) struct Schedule {
    queue: RefCell<VecDeque<Group>>,
    claims: RefCell<IndexMap<usize, Claim>>,
    /// The time that all lanes would need, were the work spread perfectly.
    ideal: Cell<f64>,
    is_open: SetOnce<()>,
}

impl Schedule {
    /// Queues the pending tests, and says how many lanes they can use.
    ///
    /// Tests that need the GPU to themselves wait until they are all that is left and `may_be_alone`.
    pub(crate) fn fill(&self, run: &Run, session: &Session, may_be_alone: bool) -> usize {
        let tests = session.tests();
        let (exclusive, shared): (Vec<_>, Vec<_>) =
            session.pending().into_iter().partition(|&test| tests[test].expectation.is_exclusive());
        let (pending, lanes) = if shared.is_empty() && may_be_alone {
            (exclusive, 1)
        } else {
            (shared, run.settings.arguments.jobs.get().into())
        };
        let timings = &run.settings.timings;
        let mut groups = IndexMap::<_, Vec<Job>>::new();
        for &test in &pending {
            groups
                .entry(test_id::group(&tests[test].id))
                .or_default()
                .push((test, timings.seconds(&tests[test].id)));
        }
        let known: Vec<_> = groups.values().flatten().filter_map(|&(_, seconds)| seconds).collect();
        let usual =
            if known.is_empty() { 1.0 } else { known.iter().sum::<f64>() / known.len() as f64 };
        let length =
            |jobs: &[Job]| jobs.iter().map(|&(_, seconds)| seconds.unwrap_or(usual)).sum::<f64>();
        let ideal = groups.values().map(|jobs| length(jobs)).sum::<f64>() / lanes as f64;
        let pieces = groups.into_values().flat_map(|jobs| {
            let is_long_pole = !known.is_empty() && length(&jobs) > ideal.max(WORTH_SHARING);
            if is_long_pole { split(jobs, ideal / 2.0, usual) } else { vec![jobs] }
        });
        let groups = pieces.map(|jobs| Group {
            file: tests[jobs[0].0].file.clone(),
            seconds: length(&jobs),
            failed_before: jobs.iter().any(|&(test, _)| timings.failed(&tests[test].id)),
            jobs: jobs.into(),
        });
        let mut groups: Vec<_> = groups.collect();
        groups.sort_by(|a, b| {
            b.failed_before.cmp(&a.failed_before).then(b.seconds.total_cmp(&a.seconds))
        });
        self.queue.replace(groups.into());
        self.ideal.set(ideal);
        self.open();
        pending.len().clamp(1, lanes)
    }

    /// Lets the workers ask for tests, be there any or not.
    pub(crate) fn open(&self) {
        let _ = self.is_open.set(());
    }

    pub(crate) fn is_open(&self) -> bool {
        self.is_open.initialized()
    }

    pub(crate) fn has_work(&self) -> bool {
        !self.queue.borrow().is_empty()
    }

    /// The next group, unless one that is nearly as pressing lies in a file that the worker has already.
    fn pop(&self, collected: &HashSet<Rc<Path>>) -> Option<Group> {
        let mut queue = self.queue.borrow_mut();
        let first = queue.front()?;
        let is_short = first.seconds < self.ideal.get() / 10.0;
        let is_as_pressing = |group: &Group| {
            group.failed_before == first.failed_before
                && (is_short || group.seconds > first.seconds * 0.8)
        };
        let at_hand = queue
            .iter()
            .take_while(|group| is_as_pressing(group))
            .position(|group| collected.contains(&group.file));
        queue.remove(at_hand.unwrap_or(0))
    }

    /// The latter half of the claim that has the most left to do, if that is worth it.
    fn share(&self) -> Option<Group> {
        let mut claims = self.claims.borrow_mut();
        let left = claims
            .values_mut()
            .filter(|claim| claim.can_be_shared())
            .map(|claim| (claim.seconds_left(), claim));
        let (seconds, claim) = left
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .filter(|&(seconds, _)| seconds >= WORTH_SHARING)?;
        let jobs = claim.group.jobs.split_off(claim.group.jobs.len() / 2);
        Some(Group {
            jobs,
            file: claim.group.file.clone(),
            seconds: seconds / 2.0,
            failed_before: false,
        })
    }
}

/// Cuts `jobs` into runs of about `seconds` each, in their own order.
fn split(jobs: Vec<Job>, seconds: f64, usual: f64) -> Vec<Vec<Job>> {
    let mut pieces: Vec<Vec<Job>> = Vec::new();
    let mut filled = f64::INFINITY;
    for job in jobs {
        let length = job.1.unwrap_or(usual);
        if filled + length > seconds {
            pieces.push(Vec::new());
            filled = 0.0;
        }
        filled += length;
        pieces.last_mut().into_iter().for_each(|piece| piece.push(job));
    }
    pieces
}

/// One worker's place in a schedule. It outlasts the worker's processes.
pub(crate) struct Lane<'s> {
    pub(crate) schedule: &'s Schedule,
    pub(crate) index: usize,
    /// The files that the lane's current process has collected.
    pub(crate) collected: RefCell<HashSet<Rc<Path>>>,
    taken: Cell<usize>,
}

impl<'s> Lane<'s> {
    pub(super) fn new(schedule: &'s Schedule, index: usize) -> Self {
        Self { schedule, index, collected: RefCell::default(), taken: Cell::new(0) }
    }

    pub(super) fn taken(&self) -> usize {
        self.taken.get()
    }

    /// The test that the lane would take next. `None` when nothing is left for it.
    pub(crate) async fn peek(&self, run: &Run<'_>, session: &Session<'_>) -> Option<usize> {
        self.schedule.is_open.wait().await;
        while session.goes_on(run) {
            if let Some(test) = self.upcoming() {
                return Some(test);
            }
            let group =
                self.schedule.pop(&self.collected.borrow()).or_else(|| self.schedule.share());
            if let Some(group) = group {
                self.schedule
                    .claims
                    .borrow_mut()
                    .insert(self.index, Claim { group, since: Instant::now(), started: 0 });
            } else if self.schedule.claims.borrow().values().any(Claim::can_be_shared) {
                tokio::time::sleep(LOOK_AGAIN).await;
            } else {
                break;
            }
        }
        None
    }

    /// The next test of the lane's own group.
    pub(crate) fn upcoming(&self) -> Option<usize> {
        Some(self.schedule.claims.borrow().get(&self.index)?.group.jobs.front()?.0)
    }

    pub(crate) fn take(&self) -> Option<usize> {
        let mut claims = self.schedule.claims.borrow_mut();
        let claim = claims.get_mut(&self.index)?;
        if claim.started == 0 {
            claim.since = Instant::now();
        }
        let (test, _) = claim.group.jobs.pop_front()?;
        claim.started += 1;
        self.taken.set(self.taken.get() + 1);
        Some(test)
    }

    /// After a process has ended: what it had claimed goes back to the front of the queue.
    pub(super) fn give_back(&self, run: &Run) {
        self.collected.take();
        let claim = self.schedule.claims.borrow_mut().swap_remove(&self.index);
        if let Some((Claim { mut group, .. }, session)) = claim.zip(run.resumable.get()) {
            group.jobs.retain(|&(test, _)| session.tests()[test].stage == Stage::Pending);
            if !group.jobs.is_empty() {
                self.schedule.queue.borrow_mut().push_front(group);
            }
        }
    }
}
