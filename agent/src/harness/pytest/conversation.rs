//! Translates for one pytest process, from its hello until its line goes dead.
//!
//! Messages become events, and instructions become answers. All that it remembers is how the process
//! numbers its items, and what the running test's phases have said so far.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use gpumatrix_matrix::exit_status::ExitStatus;
use gpumatrix_matrix::observation::{Failure, FailureKind, Observation, Outcome, Phase};
use gpumatrix_matrix::problem::ProblemKind;
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep, timeout};

use super::command::{Shape, shape};
use super::greeting::Connection;
use super::naming::{Namer, NoSuchItem};
use super::outcome::{observation, observe};
use super::protocol::{self, Hello, Item, Message, VERSION};
use crate::harness::event::{
    Assignment, ExitInfo, Fault, HarnessStatus, Instruction, Listing, ProcessEvent, TestKey,
    TestResult,
};
use crate::probe::sticky_error;
use crate::process::{Channel, Member};

/// Python gets up to ten of these to write its stacks, on a busy machine.
const DUMP_TIME: Duration = Duration::from_millis(300);
/// How long the command gets to end after its pytest has.
const EXIT_TIME: Duration = Duration::from_secs(3);
/// pytest's exit statuses.
const TESTS_FAILED: i32 = 1;
const INTERRUPTED: i32 = 2;
const NO_TESTS: i32 = 5;

pub(super) async fn converse(
    channel: Channel,
    mut instructions: UnboundedReceiver<Instruction>,
    connection: Connection,
) {
    let mut line =
        JsonLines { channel: BufReader::with_capacity(1 << 16, channel), buffer: Vec::new() };
    let hello = match line.receive().await {
        Ok(Some(Message::Hello(hello))) if hello.protocol == VERSION => Arc::<Hello>::from(hello),
        Ok(None) => return,
        _ => {
            let message = "the pytest plugin that answered is of another version of gpumatrix";
            connection.outbox.problem(ProblemKind::CommandFailed, message);
            return line.answer(()).await;
        }
    };
    let process = Member::behind(line.channel.get_ref(), hello.pid);
    connection.send(ProcessEvent::Connected(connection.greeting(&hello, &process).into()));
    let mut conversation = Conversation {
        namer: Namer::new(&connection.pytest.context.root, &hello.place),
        connection,
        line,
        process,
        hello,
        keys: Vec::new(),
        items: HashMap::new(),
        test: None,
        unanswered_poison: None,
        fixtures: BTreeSet::new(),
        each_exits_after: None,
        is_exiting: false,
    };
    let exit_info = conversation.follow(&mut instructions).await;
    conversation.connection.send(ProcessEvent::Gone(exit_info));
}

#[derive(Debug, thiserror::Error)]
enum Garbled {
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Item(#[from] NoSuchItem),
    #[error("a second hello")]
    SecondHello,
}

struct JsonLines {
    channel: BufReader<Channel>,
    /// Part of a message stays here when a wait for the rest is given up.
    buffer: Vec<u8>,
}

impl JsonLines {
    /// `None` once the process has closed its end.
    async fn receive(&mut self) -> Result<Option<Message>, Garbled> {
        let _ = self.channel.read_until(b'\n', &mut self.buffer).await;
        if !self.buffer.ends_with(b"\n") {
            return Ok(None);
        }
        let message = serde_json::from_slice(&self.buffer);
        self.buffer.clear();
        Ok(Some(message?))
    }

    /// A process that cannot take its answer has died, as the next read will show.
    async fn answer(&mut self, answer: impl Serialize) {
        let mut line = serde_json::to_vec(&answer).unwrap_or_else(|_| b"null".into());
        line.push(b'\n');
        let _ = self.channel.write_all(&line).await;
    }
}

struct RunningTest {
    key: TestKey,
    reruns: Vec<Observation>,
    seen: Observation,
    poison: Option<Failure>,
    since: Instant,
    /// When a plugin's own time-out ends the process.
    exits_after: Option<Duration>,
}

struct Conversation {
    connection: Connection,
    line: JsonLines,
    process: Member,
    hello: Arc<Hello>,
    namer: Namer,
    /// The key of each of the process's items, and the reverse.
    keys: Vec<TestKey>,
    items: HashMap<TestKey, Item>,
    test: Option<RunningTest>,
    /// The next excuse is for this, and the plugin needs the two together.
    unanswered_poison: Option<String>,
    fixtures: BTreeSet<String>,
    each_exits_after: Option<Duration>,
    is_exiting: bool,
}

impl Conversation {
    async fn follow(&mut self, instructions: &mut UnboundedReceiver<Instruction>) -> ExitInfo {
        loop {
            let message = tokio::select! {
                biased;
                Some(instruction) = instructions.recv() => {
                    if let Instruction::Kill { wants_stacks } = instruction {
                        return self.kill(wants_stacks).await;
                    }
                    self.pass_on(instruction).await;
                    continue;
                }
                message = self.line.receive() => message,
            };
            let translated = match message {
                Ok(Some(message)) => self.translate(message).await,
                Ok(None) => return self.find_out_how_it_ended().await,
                Err(cause) => Err(cause),
            };
            if let Err(cause) = translated {
                let message = format!(
                    "the pytest plugin sent something that the agent does not understand: {cause}"
                );
                self.connection.outbox.problem(ProblemKind::CommandFailed, message);
                self.connection.send(ProcessEvent::Halt);
                return self.kill(false).await;
            }
        }
    }

    async fn translate(&mut self, message: Message) -> Result<(), Garbled> {
        let event = match message {
            Message::Hello(_) => return Err(Garbled::SecondHello),
            Message::Variables(variables) => ProcessEvent::Variables(variables),
            Message::Distributing(distribution) => ProcessEvent::Distributing(distribution),
            Message::Collecting(file) => {
                ProcessEvent::Collecting(file.map(|file| self.namer.node(&file, "")))
            }
            Message::NotCollected { file, name, phase } => {
                let seen = observation(phase, &mut self.namer);
                ProcessEvent::NotCollected(self.namer.node(&file, &name), seen)
            }
            Message::Collected(listing) => ProcessEvent::Collected(self.list(listing)?),
            Message::Ready(item) => {
                ProcessEvent::Ready(item.map(|item| self.key(item)).transpose()?)
            }
            Message::Start(item) => self.start(self.key(item)?, Phase::Setup),
            Message::Phase(phase) => ProcessEvent::Entered(phase),
            Message::MayLift(reason) => ProcessEvent::AskLift(reason),
            Message::ResumeTeardown(item) => self.start(self.key(item)?, Phase::Teardown),
            Message::EndTeardown(()) => match self.test.take().map(|test| test.finish(true)) {
                Some(result) if result.seen.outcome == Outcome::Failed => {
                    ProcessEvent::Finished(result)
                }
                _ => ProcessEvent::Left,
            },
            Message::LoopEnded(is_cut_short) => ProcessEvent::LoopEnded { is_cut_short },
            Message::WorkerDown(slot) => ProcessEvent::WorkerDown(slot),
            Message::Halt(()) => ProcessEvent::Halt,
            Message::LacksResults(()) => ProcessEvent::LacksResults,
            Message::Exiting(status) => {
                (self.test, self.is_exiting) = (None, true);
                ProcessEvent::Exiting(status.map(harness_status))
            }
            Message::ContextError(code) if sticky_error(code).is_none() => {
                self.line.answer(()).await;
                return Ok(());
            }
            other => {
                self.note(other);
                return Ok(());
            }
        };
        self.connection.send(event);
        Ok(())
    }

    /// Takes a message that adds to what is known of the process or of its running test.
    fn note(&mut self, message: Message) {
        let connection = &self.connection;
        match (message, &mut self.test) {
            (Message::Fixture(name, true), _) => _ = self.fixtures.insert(name),
            (Message::Fixture(name, false), _) => _ = self.fixtures.remove(&name),
            (Message::EachExitsAfter(seconds), _) => {
                self.each_exits_after = Duration::try_from_secs_f64(seconds).ok();
            }
            (Message::WorkerExited(code), _) => {
                let status = match code {
                    ..0 => ExitStatus::Signal(-code as i32),
                    _ => ExitStatus::Code(code as i32),
                };
                let message = format!("a worker ended with {status} after its last test");
                connection.outbox.problem(ProblemKind::CommandFailed, message);
            }
            (Message::ExitsAfter(seconds), Some(test)) => {
                (test.since, test.exits_after) =
                    (Instant::now(), Duration::try_from_secs_f64(seconds).ok());
            }
            (Message::PhaseEnded(phase), Some(test)) => {
                observe(&mut test.seen, phase, &mut self.namer);
                connection.send(ProcessEvent::Observed(test.seen.clone()));
            }
            (Message::Excuse(phase), Some(test)) => {
                let seen = observation(phase, &mut self.namer);
                connection.send(ProcessEvent::AskExcuse(test.key.clone(), seen));
            }
            (Message::ContextError(code), Some(test)) => {
                let error = sticky_error(code).unwrap_or_default();
                let message = format!("the CUDA context is unusable after this test: {error}");
                let poison = Failure::fatal(FailureKind::Poison, Phase::Teardown, message.clone());
                connection.send(ProcessEvent::AskExcuse(
                    test.key.clone(),
                    Observation::failed(poison.clone()),
                ));
                (test.poison, self.unanswered_poison) = (Some(poison), Some(message));
            }
            (Message::Rerun(()), Some(test)) => {
                test.reruns.push(std::mem::take(&mut test.seen));
                connection.send(ProcessEvent::Started(test.key.clone(), Phase::Setup));
            }
            (Message::Finish(body_passed), test) => {
                if let Some(test) = test.take() {
                    connection.send(ProcessEvent::Finished(test.finish(body_passed)));
                }
            }
            // A plugin runs a test outside pytest's protocol. It is never finished, so it stays `not_run`.
            (Message::Excuse(_) | Message::ContextError(_), None) => {
                connection
                    .send(ProcessEvent::AskExcuse(TestKey("".into()), Observation::default()));
            }
            _ => {}
        }
    }

    fn key(&self, item: Item) -> Result<TestKey, NoSuchItem> {
        self.keys.get(item.0).cloned().ok_or(NoSuchItem)
    }

    fn list(&mut self, mut listing: protocol::Listing) -> Result<Listing, NoSuchItem> {
        let (count, ties) = (listing.selected, std::mem::take(&mut listing.ties));
        let mut selected = self.namer.items(listing)?;
        if count > selected.len() || ties.iter().flatten().any(|&position| position >= count) {
            return Err(NoSuchItem);
        }
        for test in &selected {
            self.items.insert(test.key.clone(), Item(self.keys.len()));
            self.keys.push(test.key.clone());
        }
        let deselected = selected.split_off(count).into_iter();
        let left_out = deselected.map(|test| (test, Observation::new(Outcome::Deselected, "")));
        Ok(Listing { left_out: left_out.collect(), selected, ties, sources: Vec::new() })
    }

    fn start(&mut self, key: TestKey, phase: Phase) -> ProcessEvent {
        self.test = Some(RunningTest {
            key: key.clone(),
            reruns: Vec::new(),
            seen: Observation::default(),
            poison: None,
            since: Instant::now(),
            exits_after: self.each_exits_after,
        });
        ProcessEvent::Started(key, phase)
    }

    async fn pass_on(&mut self, instruction: Instruction) {
        match instruction {
            Instruction::Welcome(welcome) => {
                if welcome.wants_description {
                    tokio::spawn(self.connection.clone().describe(self.hello.clone()));
                }
                let welcome = self.connection.welcome(welcome, &self.hello, &self.process);
                self.line.answer(welcome).await;
            }
            Instruction::Excuse(excuse) => match self.unanswered_poison.take() {
                Some(text) => self.line.answer(Fault { text, excuse, seconds: 0.0 }).await,
                None => self.line.answer(excuse).await,
            },
            Instruction::Lift(is_lifted) => self.line.answer(is_lifted).await,
            Instruction::Assign(Assignment { run, replay, rules, asks_to_run }) => {
                let assignment = protocol::Assignment {
                    run: run.map(|keys| self.numbers(&keys)),
                    replay: self.by_number(replay),
                    rules: self.by_number(rules),
                    asks_to_run,
                };
                self.line.answer(assignment).await;
            }
            Instruction::Next { run, retries_last } => {
                let run = run.and_then(|step| {
                    let following = step.following.and_then(|key| self.items.get(&key).copied());
                    Some((
                        *self.items.get(&step.test)?,
                        following,
                        self.numbers(&step.passed_elsewhere),
                    ))
                });
                self.line.answer(protocol::Next { run, retries_last }).await;
            }
            Instruction::HandOver { hands_over, ran_no_test, has_spared } => {
                self.line.answer(protocol::HandOver { hands_over, ran_no_test, has_spared }).await;
            }
            Instruction::Replace { fault, start } => {
                self.line.answer(protocol::Replace { fault, start }).await;
            }
            Instruction::Kill { .. } => unreachable!("it ends the conversation"),
        }
    }

    fn numbers(&self, keys: &[TestKey]) -> Vec<Item> {
        keys.iter().filter_map(|key| self.items.get(key).copied()).collect()
    }

    fn by_number<T>(&self, pairs: Vec<(TestKey, T)>) -> Vec<(Item, T)> {
        pairs.into_iter().filter_map(|(key, value)| Some((*self.items.get(&key)?, value))).collect()
    }

    async fn kill(&mut self, wants_stacks: bool) -> ExitInfo {
        if wants_stacks {
            self.process.dump_stacks();
            for _ in 0..10 {
                sleep(DUMP_TIME).await;
                if self.connection.stacks_file().metadata().is_ok_and(|file| file.len() > 0) {
                    break;
                }
            }
        }
        self.process.kill();
        self.exit_info()
    }

    fn exit_info(&mut self) -> ExitInfo {
        let stacks = std::fs::read(self.connection.stacks_file()).unwrap_or_default();
        ExitInfo {
            stacks: String::from_utf8_lossy(&stacks).into_owned(),
            fixtures: std::mem::take(&mut self.fixtures).into_iter().collect(),
            ..ExitInfo::default()
        }
    }

    async fn find_out_how_it_ended(&mut self) -> ExitInfo {
        let mut exit_info = self.exit_info();
        let dumped = ExitStatus::from_fault_dump(&exit_info.stacks);
        if self.is_exiting {
            // The command's own exit code tells the rest. Windows also dumps exceptions that were handled.
            return ExitInfo { status: dumped.filter(|_| cfg!(unix)), ..exit_info };
        }
        self.connection.send(ProcessEvent::Disconnected);
        // The timer began a moment before we heard of it.
        let is_due = |test: &RunningTest| {
            test.exits_after.filter(|limit| test.since.elapsed() >= limit.mul_f64(0.9))
        };
        exit_info.own_timeout = self.test.as_ref().and_then(is_due).filter(|_| dumped.is_none());
        let mut status = self.process.exit_status().await;
        if status.is_none() && self.is_what_the_launch_runs() {
            let launch_status = self.connection.launch_status.wait_for(Option::is_some);
            status =
                timeout(EXIT_TIME, launch_status).await.ok().and_then(|status| *status.ok()?);
        }
        // It may only have lost its line, and must not go on unseen.
        self.process.kill();
        exit_info.status = match (status, dumped) {
            // A launcher in between has an exit code of its own for a signal.
            (Some(ExitStatus::Code(1..)) | None, Some(_)) => dumped,
            _ => status,
        };
        exit_info
    }

    /// Whether the launch ends when this process does, and in the same way.
    fn is_what_the_launch_runs(&self) -> bool {
        let Hello { program, arguments, worker, .. } = &*self.hello;
        let command = &self.connection.pytest.context.suite.command;
        // A worker is the first to connect only in a launch of its own.
        let is_whole = worker.is_some() || shape(command, program, arguments) != Shape::Script;
        self.connection.number == 0 && is_whole
    }
}

impl RunningTest {
    fn finish(self, body_passed: bool) -> TestResult {
        let Self { key, reruns, mut seen, poison, .. } = self;
        if seen.outcome == Outcome::Passed && !body_passed {
            seen =
                Observation::new(Outcome::NotRun, "pytest reported no result for the test's body");
        }
        if let Some(poison) = poison {
            // A plugin that tries the test again only meets the poison.
            seen.failures.retain(|failure| !failure.message.ends_with(&poison.message));
            seen.add_failure(poison);
        }
        TestResult { test: key, reruns, seen, elapsed: None }
    }
}

fn harness_status((code, has_failed_tests): (i32, bool)) -> HarnessStatus {
    HarnessStatus {
        code,
        is_failure: ![0, NO_TESTS].contains(&code),
        is_due_to_tests: has_failed_tests && [TESTS_FAILED, INTERRUPTED].contains(&code),
    }
}
