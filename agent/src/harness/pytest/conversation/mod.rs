//! The agent's side of one pytest process, from its hello until its line goes dead.

mod ending;
mod greeting;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use gpumatrix_matrix::observation::{Failure, FailureKind, Observation, Outcome, Phase};
use gpumatrix_matrix::problem::ProblemKind;
use gpumatrix_matrix::verdict::Status;
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout_at};

use super::launch::{Invocation, Launch, WHOLE_GPU};
use super::naming::Namer;
use super::outcome::observe;
use super::protocol::{Account, Directions, Listing, Message, Orders, Step};
use crate::probe::sticky_error;
use crate::process::{Channel, Member};
use crate::run::context::Run;
use crate::run::session::{Listed, Session, Stage};

pub(super) async fn converse(launch: &Launch<'_, '_>, channel: Channel, number: usize) {
    if let Some(mut conversation) = greeting::greet(launch, Line::new(channel), number).await {
        let silence = conversation.follow().await;
        conversation.conclude(silence).await;
    }
}

struct Line {
    channel: BufReader<Channel>,
    /// Part of a message stays here when a wait for the rest is given up.
    buffer: Vec<u8>,
}

/// Why no more messages come.
enum Silence {
    Closed,
    Hung,
    Garbled(String),
}

impl Line {
    fn new(channel: Channel) -> Self {
        Self { channel: BufReader::with_capacity(1 << 16, channel), buffer: Vec::new() }
    }

    async fn receive(&mut self) -> Result<Message, Silence> {
        let _ = self.channel.read_until(b'\n', &mut self.buffer).await;
        if !self.buffer.ends_with(b"\n") {
            return Err(Silence::Closed);
        }
        let message = serde_json::from_slice(&self.buffer)
            .map_err(|error| Silence::Garbled(error.to_string()));
        self.buffer.clear();
        message
    }

    /// A process that cannot take its answer has died, as the next read will show.
    async fn answer(&mut self, answer: impl Serialize) {
        let mut line = serde_json::to_vec(&answer).unwrap_or_else(|_| b"null".into());
        line.push(b'\n');
        let _ = self.channel.write_all(&line).await;
    }
}

/// The attempt that is running.
struct Flight {
    test: usize,
    since: Instant,
    phase: Phase,
    seen: Observation,
    poison: Option<String>,
}

/// What a process has been doing outside its tests.
enum Occupation {
    Starting,
    Collecting(PathBuf),
    Testing,
    /// It has been told that no work is left.
    Dismissed,
    /// It has said goodbye.
    Leaving,
}

struct Conversation<'c, 'a> {
    run: &'c Run<'a>,
    launch: &'c Launch<'c, 'a>,
    invocation: Rc<Invocation<'a>>,
    session: Rc<Session<'a>>,
    line: Line,
    process: Rc<Member>,
    stacks: PathBuf,
    namer: Namer,
    is_worker: bool,
    is_debugged: bool,
    may_repeat: bool,
    /// The JUnit file that pytest is to write.
    junit: Option<PathBuf>,
    /// The session's number for each of the process's items, and the reverse.
    tests: Vec<Option<usize>>,
    items: HashMap<usize, usize>,
    import_errors: HashMap<PathBuf, String>,
    occupation: Occupation,
    flight: Option<Flight>,
    /// The test that failed last, which a rerun plugin may start again at once.
    just_failed: Option<usize>,
    is_poisoned: bool,
    /// A share of [`Invocation::gpu`], or all of it.
    gpu: Option<OwnedSemaphorePermit>,
}

impl Conversation<'_, '_> {
    async fn follow(&mut self) -> Silence {
        loop {
            let handled = match timeout_at(self.deadline(), self.line.receive()).await {
                Ok(Ok(message)) => {
                    self.handle(message).await.map_err(|what| Silence::Garbled(what.into()))
                }
                Ok(Err(silence)) => Err(silence),
                Err(_) if Instant::now() < self.deadline() => continue,
                Err(_) => Err(Silence::Hung),
            };
            self.invocation.last_sign_of_life.set(Instant::now());
            if let Err(silence) = handled {
                return silence;
            }
        }
    }

    /// Outside a test, a process has time for as long as its xdist controller or workers are busy.
    fn deadline(&self) -> Instant {
        // The process that is stuck should be the one to be named, not one that waits for it.
        const SLACK: Duration = Duration::from_secs(2);
        let patience = self.run.patience();
        match (&self.flight, &self.occupation) {
            _ if self.is_debugged => Instant::now() + patience,
            (Some(flight), _) => flight.since + self.session.timeout(self.run, flight.test),
            _ if self.invocation.running.get() > 0 => Instant::now() + patience,
            (None, Occupation::Collecting(_)) => self.invocation.last_sign_of_life.get() + patience,
            (None, _) => self.invocation.last_sign_of_life.get() + patience + SLACK,
        }
    }

    fn test(&self, item: usize) -> Result<Option<usize>, &'static str> {
        self.tests.get(item).copied().ok_or("no such item")
    }

    async fn handle(&mut self, message: Message) -> Result<(), &'static str> {
        match message {
            Message::Hello(_) => return Err("a second hello"),
            Message::Collecting(file) => self.occupation = Occupation::Collecting(file),
            Message::Uncollected { file, name, account } => {
                let mut seen = Observation::default();
                observe(&mut seen, account, &mut self.namer);
                let excuse = self.record_uncollected(&file, &name, &seen);
                self.line.answer(excuse).await;
            }
            Message::Collected(listing) => {
                // A worker's items mean nothing until the leader has listed the session's.
                if let Some(lane) = self
                    .launch
                    .turn
                    .lane
                    .filter(|_| !self.launch.turn.leads && !listing.tests.is_empty())
                {
                    lane.schedule.opened().await;
                }
                let directions = self.collected(listing)?;
                self.give_up_on_strays().await;
                self.line.answer(directions).await;
            }
            Message::Next(()) => {
                let step = self.next_step().await;
                self.line.answer(step).await;
            }
            Message::MayRun(item) => {
                let may_run = self.may_run(self.test(item)?).await;
                self.line.answer(may_run).await;
            }
            Message::Start(item) => {
                self.start(self.test(item)?.ok_or("a test started that was not to")?);
            }
            Message::Phase(phase) => self.flight.iter_mut().for_each(|flight| flight.phase = phase),
            Message::Judge(account) => {
                let excuse = self.excuse(account);
                self.line.answer(excuse).await;
            }
            Message::ContextError(code) => {
                let poison = sticky_error(code).map(|error| {
                    format!("the CUDA context is unusable after this test: {error} ({code})")
                });
                self.is_poisoned |= poison.is_some();
                self.flight.iter_mut().for_each(|flight| flight.poison.clone_from(&poison));
                self.line.answer(poison).await;
            }
            Message::PhaseEnded(account) => {
                if let Some(flight) = &mut self.flight {
                    observe(&mut flight.seen, account, &mut self.namer);
                }
            }
            Message::MayLift(reason) => {
                let is_lifted = self.flight.as_ref().is_some_and(|flight| {
                    self.run.lifts(&self.session.tests()[flight.test].id, &reason)
                });
                self.line.answer(is_lifted).await;
            }
            Message::StrayError(trace) => {
                let cause = trace
                    .lines()
                    .rfind(|line| line.starts_with("E  "))
                    .unwrap_or_default()
                    .trim_start_matches("E ")
                    .trim();
                self.run.command_failed(format!(
                    "a session's fixture failed in teardown: {cause}\n{trace}"
                ));
            }
            Message::WillRetry(()) => {
                let will_retry = self.will_retry();
                self.line.answer(will_retry).await;
            }
            Message::Finish(ms, body_passed) => {
                self.finish(Duration::from_millis(ms), body_passed).await;
            }
            Message::End(status) => self.said_goodbye(status),
        }
        Ok(())
    }

    /// Only the leader's collection counts, of which each xdist worker tells the same story.
    ///
    /// Returns the reason of a rule that excuses a failure.
    fn record_uncollected(
        &mut self,
        file: &Path,
        name: &str,
        seen: &Observation,
    ) -> Option<String> {
        let listed = self.namer.node(file.into(), name, None);
        let key = listed.key.clone();
        if self.launch.turn.leads && self.session.find(&key).is_none() {
            self.session.add_settled(self.run, vec![listed], seen);
        }
        let failure = seen.failures.first()?;
        let excuse = self
            .session
            .find(&key)
            .and_then(|test| self.session.excuse(self.run, test, seen.clone()));
        if excuse.is_none() && !failure.kind.is_fatal() {
            self.invocation.had_collection_error.set(true);
            self.import_errors.insert(file.to_owned(), gpumatrix_matrix::cause::headline(failure));
        }
        excuse
    }

    fn will_retry(&self) -> bool {
        let troubled = self.invocation.troubled.borrow();
        let is_clean = self.invocation.is_direct
            && !self.is_worker
            && !self.invocation.had_collection_error.get();
        is_clean
            && !troubled.is_empty()
            && troubled.iter().all(|&test| self.session.tests()[test].stage == Stage::Retryable)
    }

    fn collected(&mut self, listing: Listing) -> Result<Directions, &'static str> {
        let (selected, first) = (listing.selected, self.tests.len());
        let mut listed = self.namer.items(listing)?;
        let keys: Vec<_> = listed.iter().map(|item| item.key.clone()).collect();
        let is_late =
            matches!(self.occupation, Occupation::Testing) && self.launch.turn.lane.is_none();
        self.occupation = Occupation::Testing;
        if let Some(lane) = self.launch.turn.lane {
            lane.collected.borrow_mut().extend(listed.iter().map(|item| item.file.clone()));
        }
        if self.launch.turn.leads && !self.session.is_listed.get() {
            let deselected = listed.split_off(selected.min(listed.len()));
            self.take_collection(listed, deselected);
        } else if is_late {
            // A plugin runs an item that it never collected.
            self.session.add(self.run, listed);
        }
        self.tests.extend(keys.iter().map(|key| self.session.find(key)));
        self.items
            .extend((first..self.tests.len()).filter_map(|item| Some((self.tests[item]?, item))));

        let tests = self.session.tests();
        let own = || (first..self.tests.len()).filter_map(|item| Some((item, self.tests[item]?)));
        let orders =
            own().filter(|&(_, test)| !tests[test].expectation.is_empty()).map(|(item, test)| {
                let expectation = &tests[test].expectation;
                let orders = Orders {
                    skip: expectation.skip().map(|(_, rule)| rule.explanation()),
                    xfail: expectation.xfail().map(|(_, rule)| rule.explanation()),
                    timeout: expectation.timeout().map(|timeout| timeout.as_secs_f64()),
                };
                (item, orders)
            });
        let keep = match &self.launch.assignment {
            _ if self.launch.turn.lane.is_some() => None,
            _ if self.session.is_halted.get() => Some(Vec::new()),
            Some(assigned) => Some(
                own().filter(|(_, test)| assigned.contains(test)).map(|(item, _)| item).collect(),
            ),
            None => self.run.takes_part_only().then(|| {
                own().map(|(item, _)| item).filter(|&item| item < first + selected).collect()
            }),
        };
        Ok(Directions {
            keep,
            orders: orders.collect(),
            must_ask: self.is_worker
                || self.launch.assignment.is_some() && self.launch.turn.lane.is_none(),
        })
    }

    fn take_collection(&self, selected: Vec<Listed>, deselected: Vec<Listed>) {
        if selected.is_empty() && self.session.tests().is_empty() {
            self.run.problem(ProblemKind::NothingRan, "a pytest session had no test to run");
        }
        self.session.list(self.run, selected);
        self.session.add_settled(
            self.run,
            if self.run.is_challenge() { Vec::new() } else { deselected },
            &Observation::new(Outcome::Deselected, ""),
        );
    }

    async fn next_step(&mut self) -> Option<Step> {
        let lane = self.launch.turn.lane?;
        if self.launch.turn.leads && !lane.schedule.is_open() {
            lane.schedule.fill(self.run, &self.session, false);
        }
        while let Some(test) = lane.peek(self.run, &self.session).await {
            if let Some(&item) = self.items.get(&test) {
                lane.take();
                return Some(Step::Run(
                    item,
                    lane.upcoming().and_then(|next| self.items.get(&next).copied()),
                ));
            }
            let file = self.session.tests()[test].file.clone();
            if lane.collected.borrow_mut().insert(file.clone()) {
                return Some(Step::Collect(file.to_path_buf()));
            }
            lane.take();
            // The file may have been imported too late. A later process imports it before any test.
            if !self.launch.turn.is_first {
                self.give_up_on(test).await;
            }
        }
        self.occupation = Occupation::Dismissed;
        None
    }

    /// What a resuming process was given and did not find, the next one would not find either.
    async fn give_up_on_strays(&self) {
        let Some(assigned) =
            self.launch.assignment.as_ref().filter(|_| self.launch.turn.lane.is_none())
        else {
            return;
        };
        for test in self
            .session
            .pending()
            .into_iter()
            .filter(|test| assigned.contains(test) && !self.items.contains_key(test))
        {
            self.give_up_on(test).await;
        }
    }

    async fn give_up_on(&self, test: usize) {
        let reason = match self.import_errors.get(&*self.session.tests()[test].file) {
            Some(error) => format!("a second process could not import its file: {error}"),
            None => "a second process did not collect this id; is it made from an address or a random value?".into(),
        };
        self.session
            .finish(
                self.run,
                test,
                Duration::ZERO,
                false,
                Observation::new(Outcome::NotRun, reason),
            )
            .await;
    }

    async fn may_run(&mut self, test: Option<usize>) -> bool {
        self.gpu = None;
        let Some(test) = test else { return false };
        let gpu = self.invocation.gpu.clone();
        let is_exclusive = self.session.tests()[test].expectation.is_exclusive();
        let held = gpu.acquire_many_owned(if is_exclusive { WHOLE_GPU } else { 1 }).await.ok();
        // After a crash xdist hands out the culprit again, and any test whose end it had not heard of.
        let stage = self.session.tests()[test].stage;
        // The dead worker's last lines may not have been read yet, so the stage alone will not do.
        let is_first = self.invocation.granted.borrow_mut().insert(test);
        let may_run = self.session.goes_on(self.run)
            && (stage == Stage::Pending && is_first || self.may_repeat && stage != Stage::Blamed);
        self.gpu = held.filter(|_| may_run);
        may_run
    }

    fn start(&mut self, test: usize) {
        self.session.start(self.run, test);
        let flight = Flight {
            test,
            since: Instant::now(),
            phase: Phase::Setup,
            seen: Observation::default(),
            poison: None,
        };
        if self.flight.replace(flight).is_none() {
            self.invocation.running.update(|running| running + 1);
        }
    }

    fn excuse(&mut self, account: Account) -> Option<String> {
        let mut seen = Observation::default();
        observe(&mut seen, account, &mut self.namer);
        self.session.excuse(self.run, self.flight.as_ref()?.test, seen)
    }

    async fn finish(&mut self, elapsed: Duration, body_passed: bool) {
        let Some(Flight { test, mut seen, poison, .. }) = self.flight.take() else { return };
        let is_skipped_by_rule = self.session.tests()[test].expectation.skip().is_some();
        match seen.outcome {
            Outcome::Skipped if is_skipped_by_rule => {
                seen = Observation::new(Outcome::SkippedByRule, seen.reason);
            }
            Outcome::Passed if !body_passed => {
                seen = Observation::new(
                    Outcome::NotRun,
                    "pytest reported no result for the test's body",
                );
            }
            _ => {}
        }
        if let Some(poison) = poison {
            seen.add_failure(Failure::fatal(FailureKind::Poison, Phase::Teardown, poison));
            self.invocation.had_fault.set(true);
        }
        self.land(test, elapsed, seen).await;
    }

    /// Records the end of the attempt that was in flight.
    async fn land(&mut self, test: usize, elapsed: Duration, seen: Observation) {
        let is_rerun = self.just_failed == Some(test);
        self.just_failed = (seen.outcome == Outcome::Failed).then_some(test);
        // pytest counts its own strict XPASS as a failure, but it is told of no rule's.
        let is_own_xpass = seen.outcome == Outcome::XpassedStrict;
        let judgement = self.session.finish(self.run, test, elapsed, is_rerun, seen).await;
        let mut troubled = self.invocation.troubled.borrow_mut();
        if judgement.status() == Status::Failed || is_own_xpass {
            troubled.insert(test);
        } else if is_rerun {
            troubled.remove(&test);
        }
        self.invocation.running.update(|running| running - 1);
        self.gpu = None;
    }
}
