//! Stand-in processes that obey the dispatcher as the real harnesses do, in an order that a seed decides.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use gpumatrix_matrix::exit_status::ExitStatus;
use gpumatrix_matrix::observation::{Failure, FailureKind, Observation, Outcome, Phase};
use gpumatrix_matrix::report::Record;
use proptest::prelude::Rng;
use proptest::test_runner::TestRng;

use super::{SEGFAULT, failure, finished, key, listed};
use crate::harness::event::{
    Distribution, Event, ExitInfo, Greeting, HarnessStatus, Instruction, LaunchId, Listing,
    ProcessEvent, ProcessId, Purpose, Rank, Slot,
};
use crate::run::dispatcher::{Command, Dispatcher, Input};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Behaviour {
    Passes,
    Skips,
    Fails,
    FailsOnce,
    Crashes,
    Hangs,
    Poisons,
    /// With ranks, the others then wait for that one for ever.
    FailsOnLastRank,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Way {
    Pytest,
    PytestWorkers,
    PytestWorkersBehindLauncher,
    PytestRanks,
    Gtest,
    GtestWorkers,
}

#[derive(Clone, Debug)]
pub(super) struct Spec {
    pub(super) behaviour: Behaviour,
    pub(super) file: u8,
    pub(super) is_exclusive: bool,
    pub(super) is_tied: bool,
}

/// Something that goes wrong whatever the tests do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Trouble {
    Signal,
    LostGpu,
    ProcessDies,
    ProcessFreezes,
    /// From now on, each dies as soon as it has connected.
    NewProcessesDie,
}

enum Step {
    Send(ProcessEvent),
    /// Sends this, and does nothing more until it has an answer.
    Ask(ProcessEvent),
    Run(usize),
    Finish(usize, Observation),
    Exit,
    Die,
}

#[derive(Default)]
struct Process {
    steps: VecDeque<Step>,
    is_waiting: bool,
    is_frozen: bool,
    is_controller: bool,
    slot: Option<Slot>,
    is_last_rank: bool,
    running: Option<usize>,
    /// A runner's tests that have yet to start.
    tests: VecDeque<usize>,
    asks_to_run: bool,
    has_failures: bool,
    has_died: bool,
}

pub(super) struct World<'a> {
    pub(super) dispatcher: Dispatcher<'a>,
    pub(super) specs: &'a [Spec],
    pub(super) way: Way,
    pub(super) width: usize,
    pub(super) rng: TestRng,
    pub(super) log: Log,
    pub(super) machine: Machine,
}

/// What the properties are about.
#[derive(Default)]
pub(super) struct Log {
    pub(super) records: Vec<Record>,
    /// Each start of a test, with the process of its last rank.
    pub(super) starts: Vec<(usize, ProcessId)>,
    /// The pairs of tests that ran at the same time.
    pub(super) overlaps: Vec<(usize, usize)>,
}

#[derive(Default)]
pub(super) struct Machine {
    now: Duration,
    processes: BTreeMap<ProcessId, Process>,
    /// With how many processes each has had, and how it will end.
    launches: BTreeMap<LaunchId, (usize, ExitStatus)>,
    /// The workers that the controller has, by whether each is still there.
    workers: BTreeMap<Slot, bool>,
    is_checking_gpus: bool,
    is_gpu_lost: bool,
    new_processes_die: bool,
}

pub(super) fn name(specs: &[Spec], test: usize) -> String {
    format!("f{}.py::t{test}", specs[test].file)
}

fn number(name: &str) -> usize {
    name.rsplit_once('t').unwrap().1.parse().unwrap()
}

impl World<'_> {
    /// Runs to the end, with `trouble` after so many steps.
    pub(super) fn run(&mut self, trouble: Option<(usize, Trouble)>) {
        for step in 0..100_000 {
            while let commands = self.dispatcher.take_commands()
                && !commands.is_empty()
            {
                for command in commands {
                    self.obey(command);
                }
            }
            if self.dispatcher.is_finished() {
                return;
            }
            let input = match trouble.filter(|(when, _)| *when == step) {
                Some((_, trouble)) => self.cause(trouble),
                None => self.next_input(),
            };
            if let Some(input) = input {
                self.dispatcher.handle(self.machine.now, input);
            }
        }
        panic!("the run does not end");
    }

    fn pick(&mut self, count: usize) -> usize {
        self.rng.next_u32() as usize % count
    }

    fn cause(&mut self, trouble: Trouble) -> Option<Input> {
        let victim = self.pick(self.machine.processes.len().max(1));
        let victim = self.machine.processes.values_mut().nth(victim);
        match (trouble, victim) {
            (Trouble::Signal, _) => return Some(Input::Signal("SIGINT")),
            (Trouble::LostGpu, _) => self.machine.is_gpu_lost = true,
            (Trouble::NewProcessesDie, _) => self.machine.new_processes_die = true,
            (Trouble::ProcessDies, Some(victim)) => victim.kill(),
            (Trouble::ProcessFreezes, Some(victim)) => victim.is_frozen = !victim.is_unconnected(),
            (_, None) => {}
        }
        None
    }

    /// Lets one of the things happen that can, or else lets time pass until the dispatcher's deadline.
    fn next_input(&mut self) -> Option<Input> {
        self.prompt_controller();
        let machine = &self.machine;
        let can_act = |process: &Process| {
            !process.is_waiting && !process.is_frozen && !process.steps.is_empty()
        };
        let actors: Vec<_> = machine
            .processes
            .iter()
            .filter(|(_, process)| can_act(process))
            .map(|(id, _)| *id)
            .collect();
        let is_empty =
            |launch: &&LaunchId| !machine.processes.keys().any(|id| id.launch == **launch);
        let ended: Vec<_> = machine.launches.keys().filter(is_empty).copied().collect();
        let choices = actors.len() + ended.len() + usize::from(machine.is_checking_gpus);
        if choices == 0 {
            self.machine.now = self
                .dispatcher
                .next_deadline()
                .expect("the run waits for ever")
                .max(self.machine.now);
            return Some(Input::Deadline);
        }
        let pause = Duration::from_millis(self.pick(40) as u64);
        self.machine.now += pause;
        let choice = self.pick(choices);
        if let Some(&id) = actors.get(choice) {
            self.act(id).map(|event| Input::Harness(Event::Process(id, event)))
        } else if let Some(&launch) = ended.get(choice - actors.len()) {
            Some(Input::Harness(Event::LaunchEnded(
                launch,
                self.machine.launches.remove(&launch)?.1,
            )))
        } else {
            self.machine.is_checking_gpus = false;
            Some(Input::GpusChecked(self.machine.is_gpu_lost.then(|| "it fell off the bus".into())))
        }
    }

    /// An idle controller reports a worker that has gone, or ends once it has none.
    fn prompt_controller(&mut self) {
        let Machine { processes, workers, .. } = &mut self.machine;
        let is_idle = |process: &&mut Process| {
            process.is_controller && !process.is_waiting && process.steps.is_empty()
        };
        let Some(controller) = processes.values_mut().find(is_idle) else { return };
        if let Some((&slot, _)) = workers.iter().find(|(_, is_there)| !**is_there) {
            workers.remove(&slot);
            controller.steps.push_back(Step::Ask(ProcessEvent::WorkerDown(slot)));
        } else if workers.is_empty() {
            controller.leave();
        }
    }

    fn act(&mut self, id: ProcessId) -> Option<ProcessEvent> {
        let process = self.machine.processes.get_mut(&id)?;
        match process.steps.pop_front()? {
            Step::Send(event) => Some(event),
            Step::Ask(event) => {
                process.is_waiting = true;
                Some(event)
            }
            Step::Run(test) => Some(self.start(id, test)),
            Step::Finish(test, seen) => {
                process.running = None;
                process.has_failures |= seen.outcome == Outcome::Failed;
                let is_poisoned = seen.is_fatal();
                self.continue_after_test(id, is_poisoned);
                Some(finished(&name(self.specs, test), seen))
            }
            Step::Exit => {
                let is_failure = process.has_failures;
                let status =
                    HarnessStatus { code: is_failure.into(), is_failure, is_due_to_tests: true };
                process.steps.push_back(Step::Die);
                Some(ProcessEvent::Exiting(Some(status)))
            }
            Step::Die => {
                let process = self.machine.processes.remove(&id)?;
                if let Some(is_there) =
                    process.slot.and_then(|slot| self.machine.workers.get_mut(&slot))
                {
                    *is_there = false;
                }
                let status = &mut self.machine.launches.get_mut(&id.launch)?.1;
                match (process.slot, self.way) {
                    (Some(_), Way::PytestWorkers) => {}
                    _ if process.has_died => *status = SEGFAULT,
                    (None, _) if process.has_failures => *status = ExitStatus::Code(1),
                    _ => {}
                }
                Some(ProcessEvent::Gone(ExitInfo {
                    status: process.has_died.then_some(SEGFAULT),
                    ..ExitInfo::default()
                }))
            }
        }
    }

    fn start(&mut self, id: ProcessId, test: usize) -> ProcessEvent {
        let others = self.machine.processes.values().filter_map(|other| other.running);
        self.log.overlaps.extend(others.filter(|&other| other != test).map(|other| (test, other)));
        let process = self.machine.processes.get_mut(&id).unwrap();
        process.running = Some(test);
        let is_first = !self.log.starts.iter().any(|(started, by)| {
            *started == test && (self.way != Way::PytestRanks || by.launch != id.launch)
        });
        if process.is_last_rank {
            self.log.starts.push((test, id));
        }
        let poison = Failure::fatal(FailureKind::Poison, Phase::Teardown, "poison".into());
        let seen = match self.specs[test].behaviour {
            Behaviour::Skips => Some(Observation::new(Outcome::Skipped, "no")),
            Behaviour::Fails => Some(failure()),
            Behaviour::FailsOnce if is_first => Some(failure()),
            Behaviour::Passes | Behaviour::FailsOnce => Some(Observation::default()),
            Behaviour::Poisons => Some(Observation::failed(poison)),
            Behaviour::FailsOnLastRank if process.is_last_rank => Some(failure()),
            Behaviour::Crashes if process.is_last_rank => {
                process.kill();
                None
            }
            Behaviour::Hangs | Behaviour::Crashes | Behaviour::FailsOnLastRank => None,
        };
        process.steps.extend(seen.map(|seen| Step::Finish(test, seen)));
        ProcessEvent::Started(key(&name(self.specs, test)), Phase::Call)
    }

    fn continue_after_test(&mut self, id: ProcessId, is_poisoned: bool) {
        let process = self.machine.processes.get_mut(&id).unwrap();
        let is_gtest = matches!(self.way, Way::Gtest | Way::GtestWorkers);
        match process.tests.front().filter(|_| !is_poisoned || is_gtest) {
            _ if process.slot.is_some() => {
                process.steps.push_back(Step::Ask(ProcessEvent::Ready(None)));
            }
            Some(&test) if process.asks_to_run => {
                process
                    .steps
                    .push_back(Step::Ask(ProcessEvent::Ready(Some(key(&name(self.specs, test))))));
            }
            Some(_) => process.steps.extend(process.tests.pop_front().map(Step::Run)),
            None if is_gtest => process.steps.push_back(Step::Exit),
            None => process.leave(),
        }
    }

    fn listing(&self) -> ProcessEvent {
        let all = 0..self.specs.len();
        let selected = all.clone().map(|test| listed(&name(self.specs, test))).collect();
        let ties = vec![all.filter(|&test| self.specs[test].is_tied).collect()];
        ProcessEvent::Collected(Listing { selected, ties, ..Listing::default() })
    }

    fn spawn(&mut self, launch: LaunchId, greeting: Greeting, process: Process) -> ProcessId {
        let (count, _) = self.machine.launches.get_mut(&launch).unwrap();
        let id = ProcessId { launch, number: std::mem::replace(count, *count + 1) };
        let greeting = Greeting { is_whole_command: true, can_start_workers: true, ..greeting };
        let steps = [Step::Ask(ProcessEvent::Connected(greeting.into()))].into();
        self.machine.processes.insert(id, Process { steps, ..process });
        id
    }

    fn spawn_worker(&mut self, launch: LaunchId, controller: ProcessId, slot: Slot) {
        let greeting = Greeting { worker: Some((controller, slot)), ..Greeting::default() };
        self.spawn(
            launch,
            greeting,
            Process { slot: Some(slot), is_last_rank: true, ..Process::default() },
        );
    }

    fn add_workers(&mut self, controller: ProcessId, slots: Vec<Slot>) {
        for slot in slots {
            assert_eq!(self.machine.workers.insert(slot, true), None, "{slot:?} is taken");
            if self.way == Way::PytestWorkers {
                self.spawn_worker(controller.launch, controller, slot);
            }
        }
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Launch(id, purpose) => self.launch(id, purpose),
            Command::Tell(id, instruction) if self.machine.processes.contains_key(&id) => {
                self.tell(id, instruction);
            }
            Command::Kill(launch) => {
                for (_, process) in
                    self.machine.processes.iter_mut().filter(|(id, _)| id.launch == launch)
                {
                    process.kill();
                }
            }
            Command::CheckGpus => self.machine.is_checking_gpus = true,
            Command::Record(record) => self.log.records.push(record),
            Command::Refuse(refusal) => panic!("{refusal}"),
            _ => {}
        }
    }

    fn launch(&mut self, id: LaunchId, purpose: Purpose) {
        self.machine.launches.insert(id, (0, ExitStatus::SUCCESS));
        let alone = Process { is_last_rank: true, ..Process::default() };
        match (purpose, self.way) {
            (Purpose::Worker { controller, slot }, _) => self.spawn_worker(id, controller, slot),
            (Purpose::Tests { tests, .. }, _) => {
                let tests = tests.iter().map(|test| number(&test.0)).collect();
                self.spawn(id, Greeting::default(), Process { tests, ..alone });
            }
            (_, Way::PytestRanks) => {
                for number in 0..self.width {
                    let greeting = Greeting {
                        rank: Some(Rank { number, count: Some(self.width) }),
                        ..Greeting::default()
                    };
                    self.spawn(
                        id,
                        greeting,
                        Process { is_last_rank: number + 1 == self.width, ..Process::default() },
                    );
                }
            }
            (_, way) => {
                let is_behind_launcher = way == Way::PytestWorkersBehindLauncher;
                self.spawn(id, Greeting { is_behind_launcher, ..Greeting::default() }, alone);
            }
        }
    }

    fn tell(&mut self, id: ProcessId, instruction: Instruction) {
        let (listing, is_gtest) =
            (self.listing(), matches!(self.way, Way::Gtest | Way::GtestWorkers));
        let process = self.machine.processes.get_mut(&id).unwrap();
        if let Instruction::Kill { .. } = instruction {
            return process.kill();
        } else if let Instruction::Welcome(welcome) = &instruction
            && welcome.wants_description
        {
            // The agent finds that out by itself, whatever becomes of the process.
            process.steps.push_front(Step::Send(ProcessEvent::Described(<_>::default())));
        }
        assert!(
            std::mem::take(&mut process.is_waiting) || process.has_died,
            "{id} did not ask for {instruction:?}"
        );
        match instruction {
            _ if process.has_died => {}
            Instruction::Welcome(_) if self.machine.new_processes_die => process.kill(),
            Instruction::Welcome(_) if !process.tests.is_empty() => {
                self.continue_after_test(id, false);
            }
            Instruction::Welcome(_) if is_gtest => {
                process.steps.extend([Step::Send(listing), Step::Exit]);
            }
            Instruction::Welcome(welcome)
                if process.slot.is_none() && welcome.workers.is_some() =>
            {
                process.is_controller = true;
                let how = Distribution { workers: self.width, pulls: true, repeats: false };
                process.steps.push_back(Step::Send(ProcessEvent::Distributing(how)));
                // Workers of its own connect only after that.
                self.dispatch_steps_of(id);
                self.add_workers(id, (0..self.width).map(Slot).collect());
            }
            Instruction::Welcome(_) => process.steps.push_back(Step::Ask(listing)),
            Instruction::Assign(assignment) => {
                let all = (0..self.specs.len()).collect();
                process.tests = assignment
                    .run
                    .map_or(all, |run| run.iter().map(|test| number(&test.0)).collect());
                process.asks_to_run = assignment.asks_to_run;
                self.continue_after_test(id, false);
            }
            Instruction::Next { run: Some(step), .. } => {
                process.tests.pop_front();
                process.steps.push_back(Step::Run(number(&step.test.0)));
            }
            Instruction::Next { run: None, .. } => process.leave(),
            Instruction::HandOver { hands_over, .. } => process.has_failures &= !hands_over,
            Instruction::Replace { start, .. } => self.add_workers(id, start),
            other => panic!("nobody asked for {other:?}"),
        }
    }

    fn dispatch_steps_of(&mut self, id: ProcessId) {
        while let Some(event) = self.act(id) {
            self.dispatcher.handle(self.machine.now, Input::Harness(Event::Process(id, event)));
        }
    }
}

impl Process {
    fn is_unconnected(&self) -> bool {
        self.steps.front().is_some_and(|step| {
            matches!(
                step,
                Step::Ask(ProcessEvent::Connected(_)) | Step::Send(ProcessEvent::Described(..))
            )
        })
    }

    fn leave(&mut self) {
        self.steps.extend([Step::Ask(ProcessEvent::LoopEnded { is_cut_short: false }), Step::Exit]);
    }

    fn kill(&mut self) {
        self.steps.retain(|step| matches!(step, Step::Send(ProcessEvent::Described(..))));
        self.steps.extend([Step::Send(ProcessEvent::Disconnected), Step::Die]);
        (self.has_died, self.is_waiting, self.is_frozen, self.running) = (true, false, false, None);
    }
}
