//! The one owner of a run's state: inputs go in, and commands come out.
//!
//! The dispatcher starts no process, touches no file and reads no clock, so a test can drive it with a
//! list of inputs. It decides what runs next, who is to blame, what is tried again and when to give up,
//! in the same way for every harness.
//!
//! A **session** is one collection of tests. It outlives the processes that run them, and is worked off in
//! **rounds**. A round gives the tests that are still pending to fresh processes, and ends when these have
//! gone. For `pytest` with the tests a, b and c, where b crashes:
//!
//! | Input | Commands |
//! |---|---|
//! | (the start) | launch the command |
//! | process 0.0 has collected a, b, c | record them; round 1 is a, b, c |
//! | it has finished a, and started b | record both |
//! | it is gone, with SIGSEGV | check the GPUs |
//! | the GPUs work | record b as crashed |
//! | launch 0 has ended | round 2 is c: launch the command |
//! | process 1.0 has collected a, b, c | have it replay a and b, and run c |
//!
//! **Every run ends,** because a round follows only one that made progress: some pending test got a result.
//! A test is pending once, plus once for each retry. Whatever the dispatcher waits for has a deadline,
//! except a script between its sessions, a person at a debugger, and `--junit` without `--timeout`.
//!
//! | Module | Decides |
//! |---|---|
//! | [`startup`] | Which session a new process belongs to |
//! | [`collection`] | Which tests a session has, and which of them a process is to run |
//! | [`rounds`] | Whether there is another round, and which launches it takes |
//! | [`replies`] | The answers that processes wait for, such as their next test |
//! | [`workers`] | Which workers a controller starts |
//! | [`blame`] | What a result or a death means for a test |
//! | [`deadlines`] | How long each process may take |
//! | [`exits`] | Whether the results explain each exit code |
//! | [`ranks`], [`schedule`], [`shard`] | The result of several ranks; the order under `-j`; a shard's part |
//! | [`process`], [`session`], [`table`] | The state that those work on |

mod blame;
mod collection;
mod deadlines;
mod exits;
mod output;
mod process;
mod ranks;
mod replies;
mod rounds;
mod schedule;
mod session;
mod shard;
mod startup;
mod table;
#[cfg(test)]
mod tests;
mod workers;

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use gpumatrix_matrix::config::ListedSkips;
use gpumatrix_matrix::facts::Facts;
use gpumatrix_matrix::plan::Requirement;
use gpumatrix_matrix::problem::ProblemKind;
use gpumatrix_matrix::redact::Redactor;
use gpumatrix_matrix::report::{Closing, Record, Shard};
use gpumatrix_matrix::rule::RuleSet;

use blame::HeldResult;
use output::Output;
pub(super) use output::{Command, Refusal};
use process::{LaunchState, Process, ProcessStage, Wait};
use session::{Halt, Session, SessionId, Sessions};

use super::history::Timings;
use super::share::Share;
use crate::harness::Kind;
use crate::harness::event::{
    Event, Instruction, LaunchId, ProcessEvent, ProcessId, Purpose, Summary,
};

/// The time since the run began.
pub(super) type Time = Duration;

pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_mins(10);
/// However short the tests' time-out, imports and shutdown get this long.
const LEAST_PATIENCE: Duration = Duration::from_secs(10);
/// After a signal, pytest gets this long for its summary. Actions allows 7.5 s in all.
const INTERRUPT_GRACE: Duration = Duration::from_secs(2);
/// A process that is stuck in the driver cannot be ended, and is not waited for.
const KILL_GRACE: Duration = Duration::from_millis(1500);

const SIGKILL: i32 = 9;

pub(super) struct Settings<'a> {
    pub(super) suite: &'a str,
    pub(super) kind: Kind,
    pub(super) rules: &'a RuleSet,
    pub(super) machine: &'a Facts,
    pub(super) expect: &'a [Requirement],
    pub(super) timeout: Option<Duration>,
    pub(super) retries: u32,
    pub(super) jobs: usize,
    pub(super) shard: Option<Shard>,
    /// Under a budget: which tests are spared.
    pub(super) share: Option<Share<'a>>,
    /// For a run of `--challenge-skips`: the only tests to run.
    pub(super) challenged: Option<HashSet<String>>,
    pub(super) liftable: &'a [ListedSkips],
    pub(super) timings: Timings,
    /// Whether the GPUs are real, and so can be lost.
    pub(super) watches_gpus: bool,
    /// Whether each process sees only one of several GPUs.
    pub(super) hides_gpus: bool,
}

impl Settings<'_> {
    fn test_timeout(&self) -> Duration {
        self.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    /// How long a harness may be silent outside a test.
    fn patience(&self) -> Duration {
        self.test_timeout().max(LEAST_PATIENCE)
    }

    /// Whether some of the tests that `session` selects are not to run here.
    fn takes_part_only(&self, session: &Session) -> bool {
        self.challenged.is_some() || self.shard.is_some() || session.has_spared
    }

    /// Whether this run lifts the skip of `test` that has `reason`.
    fn lifts(&self, test: &str, reason: &str) -> bool {
        self.challenged.is_some() && self.liftable.iter().any(|listed| listed.matches(test, reason))
    }
}

#[derive(Debug)]
pub(super) enum Input {
    Harness(Event),
    /// The time of [`Dispatcher::next_deadline`] has come.
    Deadline,
    Signal(&'static str),
    /// Answers [`Command::CheckGpus`] with what is wrong, if anything.
    GpusChecked(Option<String>),
    /// The report can no longer be written.
    ReportFailed,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Running,
    /// Processes have been asked to stop, and are killed at this time. Nothing starts, and no test is blamed.
    Interrupted(Time),
    /// Processes have been killed, and are not waited for past this time.
    Killed(Time),
    /// All work is done, but for a last check of the GPUs.
    Closing,
    Finished,
}

pub(super) struct Dispatcher<'a> {
    settings: Settings<'a>,
    now: Time,
    state: State,
    out: Output,
    sessions: Sessions<'a>,
    /// The session that the first process opened, if that was the whole command.
    main: Option<SessionId>,
    /// Those that are connected.
    processes: BTreeMap<ProcessId, Process>,
    /// Those that have not been concluded.
    launches: BTreeMap<LaunchId, LaunchState>,
    launch_count: u32,
    /// Events wait here until every session's facts are in, since the rules depend on those.
    backlog: Vec<Event>,
    /// Results that are a test's fault only if the GPUs still work.
    held: Vec<HeldResult>,
    closing: Closing,
    was_interrupted: bool,
    was_stopped: bool,
}

impl<'a> Dispatcher<'a> {
    pub(super) fn start(settings: Settings<'a>, redactor: Redactor) -> Self {
        let first = if settings.kind.lists_first() { Purpose::List } else { Purpose::Command };
        let reason =
            if settings.kind.lists_first() { "to list the tests" } else { "to run the tests" };
        let mut dispatcher = Self {
            settings,
            now: Time::ZERO,
            state: State::Running,
            out: Output::new(redactor),
            sessions: Sessions::default(),
            main: None,
            processes: BTreeMap::new(),
            launches: BTreeMap::new(),
            launch_count: 0,
            backlog: Vec::new(),
            held: Vec::new(),
            closing: Closing::default(),
            was_interrupted: false,
            was_stopped: false,
        };
        dispatcher.launch(first, reason);
        dispatcher
    }

    /// The commands that are due, to be carried out in this order.
    pub(super) fn take_commands(&mut self) -> Vec<Command> {
        std::mem::take(&mut self.out.commands)
    }

    pub(super) fn is_finished(&self) -> bool {
        self.state == State::Finished
    }

    pub(super) fn handle(&mut self, now: Time, input: Input) {
        self.now = now;
        match input {
            Input::Harness(event) => self.on_event(event),
            Input::Deadline => self.on_deadline(),
            Input::Signal(signal) => self.on_signal(signal),
            Input::GpusChecked(trouble) => self.on_gpus_checked(trouble),
            Input::ReportFailed => self.abort(),
        }
        if self.held.is_empty() && !self.awaits_facts() {
            self.conclude_launches();
            self.answer_waiting();
            self.launch_what_is_due();
        }
    }

    /// When [`Input::Deadline`] is next due.
    pub(super) fn next_deadline(&self) -> Option<Time> {
        match self.state {
            State::Interrupted(time) | State::Killed(time) => Some(time),
            State::Running if !self.awaits_facts() => {
                let deadlines = self.deadlines().into_iter().map(|(time, _)| time);
                deadlines.chain(self.next_look()).min()
            }
            _ => None,
        }
    }

    fn on_deadline(&mut self) {
        match self.state {
            State::Interrupted(time) if time <= self.now => self.abort(),
            State::Killed(time) if time <= self.now => self.finish(),
            State::Running if !self.awaits_facts() => self.enforce_deadlines(),
            _ => {}
        }
    }

    fn awaits_facts(&self) -> bool {
        self.processes.values().any(|process| !self.sessions[process.session].is_described)
    }

    fn on_event(&mut self, event: Event) {
        match event {
            Event::Process(id, ProcessEvent::Connected(greeting)) => {
                self.on_connected(id, &greeting);
            }
            Event::Process(id, ProcessEvent::Distributing(how)) => self.on_distributing(id, how),
            Event::Process(_, ProcessEvent::Variables(variables)) => {
                self.out.mask_secrets(variables);
            }
            Event::Process(id, ProcessEvent::Described(info)) => {
                self.on_described(id, *info);
                for event in std::mem::take(&mut self.backlog) {
                    self.on_event(event);
                }
            }
            event if self.awaits_facts() => self.backlog.push(event),
            Event::Process(id, event) => self.on_process_event(id, event),
            Event::LaunchEnded(id, status) => self.on_launch_ended(id, status),
            Event::CannotStart(id, message) => {
                self.launches.remove(&id);
                self.refuse(Refusal::CannotStart(message));
            }
            Event::Problem(problem) if !self.is_stopping() => {
                self.out.problem(problem.kind, problem.message);
            }
            Event::Problem(_) => {}
        }
    }

    fn on_process_event(&mut self, id: ProcessId, event: ProcessEvent) {
        let Some(process) = self.processes.get_mut(&id) else { return };
        let session = &mut self.sessions[process.session];
        (process.last_heard, session.last_heard) = (self.now, self.now);
        match event {
            ProcessEvent::Gone(exit_info) => self.on_gone(id, exit_info),
            ProcessEvent::Finished(result) => self.on_finished(id, result),
            ProcessEvent::Inconclusive(result) => self.on_inconclusive(id, result),
            ProcessEvent::Halt => session.halt(Halt::StoppedEarly),
            ProcessEvent::LacksResults => session.lacks_results = true,
            // Whatever it did after its time was up does not count.
            _ if process.kill_reason.is_some() => {}
            ProcessEvent::Collecting(file) => {
                process.stage = file.map_or(ProcessStage::Starting, ProcessStage::Collecting);
            }
            ProcessEvent::NotCollected(file, seen) => self.on_not_collected(id, file, &seen),
            ProcessEvent::Collected(listing) => self.on_collected(id, listing),
            ProcessEvent::Ready(test) => {
                process.granted = None;
                process.wait = Some(match test {
                    Some(key) => Wait::Permission(session.tests.find(&key)),
                    None => Wait::NextTest(self.now),
                });
            }
            ProcessEvent::Started(key, phase) => {
                self.sessions.note_start(process.session, self.now);
                self.on_started(id, &key, phase);
            }
            ProcessEvent::Entered(phase) => {
                if let Some(attempt) = &mut process.attempt {
                    attempt.phase = phase;
                }
            }
            ProcessEvent::Observed(seen) => self.on_observed(id, seen),
            ProcessEvent::AskExcuse(key, seen) => {
                let seen = ranks::labelled(seen, process.rank.filter(|_| session.ranks.is_some()));
                let excuse = session
                    .tests
                    .find(&key)
                    .and_then(|test| session.tests.excuse(test, seen, &self.out));
                self.out.tell(id, Instruction::Excuse(excuse));
            }
            ProcessEvent::AskLift(reason) => {
                let test = process.attempt.as_ref().map(|attempt| &session.tests[attempt.test]);
                let is_lifted = test.is_some_and(|test| self.settings.lifts(&test.id, &reason));
                self.out.tell(id, Instruction::Lift(is_lifted));
            }
            ProcessEvent::Left => process.attempt = None,
            ProcessEvent::LoopEnded { is_cut_short } => self.on_loop_ended(id, is_cut_short),
            ProcessEvent::WorkerDown(slot) => process.wait = Some(Wait::Replacement(slot)),
            ProcessEvent::Exiting(status) => self.on_exiting(id, status),
            ProcessEvent::Disconnected => self.on_disconnected(id),
            ProcessEvent::Connected(_)
            | ProcessEvent::Described(_)
            | ProcessEvent::Variables(_)
            | ProcessEvent::Distributing(_) => {}
        }
    }

    fn is_stopping(&self) -> bool {
        matches!(self.state, State::Interrupted(_) | State::Killed(_))
    }

    fn on_signal(&mut self, signal: &'static str) {
        if std::mem::replace(&mut self.was_interrupted, true) {
            return self.abort();
        }
        self.out.problem(ProblemKind::Interrupted, format!("the run was stopped by {signal}"));
        if !self.is_stopping() {
            (self.state, self.was_stopped) = (State::Interrupted(self.now + INTERRUPT_GRACE), true);
            self.out
                .commands
                .extend(self.launches.keys().map(|&launch| Command::Interrupt(launch, signal)));
            self.release_held();
        }
    }

    /// Ends every process, and with them the run.
    fn abort(&mut self) {
        if !matches!(self.state, State::Killed(_) | State::Finished) {
            (self.state, self.was_stopped) = (State::Killed(self.now + KILL_GRACE), true);
            self.out.commands.extend(self.launches.keys().copied().map(Command::Kill));
            self.release_held();
        }
    }

    /// Ends the run as wrong usage, unless there are results to keep.
    fn refuse(&mut self, refusal: Refusal) {
        if self.is_stopping() {
            return;
        }
        if self.sessions.iter().any(|session| session.progress() > 0) {
            self.out.problem(ProblemKind::CommandFailed, refusal.to_string());
        } else {
            self.out.commands.push(Command::Refuse(refusal));
        }
        self.abort();
    }

    /// The command did not do as it should. Once the run is stopping, that is to be expected.
    fn command_failed(&mut self, message: impl Into<String>) {
        if !self.is_stopping() {
            self.out.problem(ProblemKind::CommandFailed, message);
        }
    }

    /// Called when no launch is left, and none is due.
    fn close(&mut self) {
        match self.state {
            State::Running if self.settings.watches_gpus => {
                self.state = State::Closing;
                self.out.commands.push(Command::CheckGpus);
            }
            State::Closing | State::Finished => {}
            _ => self.finish(),
        }
    }

    fn finish(&mut self) {
        for id in self.sessions.ids() {
            if !self.is_stopping() {
                self.check_session_is_whole(id);
            }
            let session = &self.sessions[id];
            if session.is_described {
                self.out.record(Record::SessionEnd {
                    session: session.tests.number,
                    exit: session.exit,
                    startup_ms: session.startup.unwrap_or_default().as_millis() as u32,
                });
            }
        }
        self.out.say_notes();
        self.state = State::Finished;
    }

    pub(super) fn into_summary(mut self) -> Summary {
        let main = self.main.map(|id| self.sessions.take(id));
        Summary {
            closing: self.closing,
            was_interrupted: self.was_interrupted,
            can_run_again: main.as_ref().is_some_and(|main| main.can_restart),
            has_partial_outputs: main.as_ref().is_some_and(Session::has_partial_outputs),
            tests: main.map(|main| main.tests.into_summaries()).unwrap_or_default(),
            was_stopped: self.was_stopped,
            problems: self.out.problems,
        }
    }
}
