//! The order of work under `-j`.
//!
//! Tests go out in groups, a class or else a module: last time's failures first, then the longest.
//! A group that would be the long pole is split beforehand, and one that turns out to be is shared
//! with the next worker that is free.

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
const WORTH_SHARING: f64 = 1.0;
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
    started: u32,
    /// When the first of its tests started.
    since: Instant,
    /// When the one that is running started, and how long it took last time.
    current: (Instant, Option<f64>),
}

impl Claim {
    fn new(group: Group) -> Self {
        Self { group, started: 0, since: Instant::now(), current: (Instant::now(), None) }
    }

    /// The seconds that the running test and each waiting one should still take.
    ///
    /// Where nothing better is known, that goes by the group's pace so far.
    fn seconds_left(&self) -> impl Iterator<Item = f64> {
        let pace = if self.started == 0 {
            0.0
        } else {
            self.since.elapsed().as_secs_f64() / f64::from(self.started)
        };
        let (since, seconds) = self.current;
        let running = seconds.map_or(pace / 2.0, |seconds| {
            (seconds - since.elapsed().as_secs_f64()).max(seconds / 4.0)
        });
        std::iter::once(running)
            .chain(self.group.jobs.iter().map(move |&(_, seconds)| seconds.unwrap_or(pace)))
    }

    /// A worker that has yet to start keeps its first test, for which it may be collecting a file.
    fn kept(&self) -> usize {
        usize::from(self.started == 0)
    }

    fn can_be_shared(&self) -> bool {
        self.group.jobs.len() > self.kept()
    }
}

#[derive(Default)]
pub(crate) struct Schedule {
    queue: RefCell<VecDeque<Group>>,
    claims: RefCell<IndexMap<usize, Claim>>,
    /// The time that all lanes would need, were the work spread perfectly.
    ideal: Cell<f64>,
    /// Whether the groups' seconds are measured, rather than a count of their tests.
    is_timed: Cell<bool>,
    /// The seconds that finished tests took, and how many they are.
    done: Cell<(f64, f64)>,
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
            let is_long_pole = !known.is_empty() && length(&jobs) > ideal.max(2.0 * WORTH_SHARING);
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
        self.is_timed.set(!known.is_empty());
        self.open();
        pending.len().clamp(1, lanes)
    }

    /// Lets the workers ask for tests, be there any or not.
    pub(crate) fn open(&self) {
        let _ = self.is_open.set(());
    }

    pub(crate) async fn opened(&self) {
        self.is_open.wait().await;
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

    /// The latter half of the claim that has the most left to do, if all else would be done before it.
    fn share(&self) -> Option<Group> {
        let (mut claims, queue) = (self.claims.borrow_mut(), self.queue.borrow());
        let left = |claim: &Claim| claim.seconds_left().sum::<f64>();
        let (claimed, lanes) = (claims.values().map(left).sum::<f64>(), claims.len().max(1) as f64);
        let pace = || {
            let (seconds, tests) = self.done.get();
            seconds / tests.max(1.0)
        };
        let queued = queue.iter().map(|group| group.seconds).sum::<f64>()
            * if self.is_timed.get() { 1.0 } else { pace() };
        let fair_share = if queue.is_empty() { 0.0 } else { (claimed + queued) / lanes };

        let claim = claims
            .values_mut()
            .filter(|claim| claim.can_be_shared())
            .max_by(|a, b| left(a).total_cmp(&left(b)))?;
        let each: Vec<_> = claim.seconds_left().collect();
        let all: f64 = each.iter().sum();
        let given = |cut: usize| each[cut + 1..].iter().sum::<f64>();
        let cuts: Vec<_> = (claim.kept()..claim.group.jobs.len()).collect();
        let cut = cuts[cuts.partition_point(|&cut| given(cut) > all * 0.6).min(cuts.len() - 1)];
        (all > fair_share && given(cut).min(all - given(cut)) >= WORTH_SHARING).then(|| Group {
            jobs: claim.group.jobs.split_off(cut),
            file: claim.group.file.clone(),
            seconds: given(cut),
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
    running_since: Cell<Option<Instant>>,
}

impl<'s> Lane<'s> {
    pub(super) fn new(schedule: &'s Schedule, index: usize) -> Self {
        Self {
            schedule,
            index,
            collected: RefCell::default(),
            taken: Cell::new(0),
            running_since: Cell::new(None),
        }
    }

    pub(super) fn taken(&self) -> usize {
        self.taken.get()
    }

    /// The test that the lane would take next. `None` when nothing is left for it.
    pub(crate) async fn peek(&self, run: &Run<'_>, session: &Session<'_>) -> Option<usize> {
        self.schedule.opened().await;
        self.note_finished();
        while session.goes_on(run) {
            if let Some(test) = self.upcoming() {
                return Some(test);
            }
            self.schedule.claims.borrow_mut().swap_remove(&self.index);
            let group =
                self.schedule.share().or_else(|| self.schedule.pop(&self.collected.borrow()));
            if let Some(group) = group {
                self.schedule.claims.borrow_mut().insert(self.index, Claim::new(group));
            } else if self.schedule.claims.borrow().values().any(Claim::can_be_shared) {
                tokio::time::sleep(LOOK_AGAIN).await;
            } else {
                break;
            }
        }
        None
    }

    fn note_finished(&self) {
        if let Some(since) = self.running_since.take() {
            self.schedule
                .done
                .update(|(seconds, tests)| (seconds + since.elapsed().as_secs_f64(), tests + 1.0));
        }
    }

    /// The next test of the lane's own group, unless another worker takes it first.
    pub(crate) fn upcoming(&self) -> Option<usize> {
        Some(self.schedule.claims.borrow().get(&self.index)?.group.jobs.front()?.0)
    }

    pub(crate) fn take(&self) -> Option<usize> {
        let mut claims = self.schedule.claims.borrow_mut();
        let claim = claims.get_mut(&self.index)?;
        if claim.started == 0 {
            claim.since = Instant::now();
        }
        let (test, seconds) = claim.group.jobs.pop_front()?;
        claim.started += 1;
        claim.current = (Instant::now(), seconds);
        self.running_since.set(Some(Instant::now()));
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
