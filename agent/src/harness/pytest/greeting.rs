//! The start of a conversation: what a process says of itself, and what it needs to be told.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use gpumatrix_matrix::exit_status::ExitStatus;
use gpumatrix_matrix::report::SessionInfo;
use tokio::sync::watch;

use super::Pytest;
use super::command::{Shape, shape};
use super::protocol::{self, Hello};
use crate::harness::event::{Greeting, LaunchId, ProcessEvent, ProcessId, Slot, Welcome};
use crate::harness::launch::Outbox;
use crate::harness::rank::rank_of;
use crate::probe;
use crate::process::Member;

/// A connected process's place in its launch.
#[derive(Clone)]
pub(super) struct Connection {
    pub(super) pytest: Arc<Pytest>,
    pub(super) outbox: Outbox,
    pub(super) number: usize,
    /// The id of the process that the launch started.
    pub(super) child: Option<u32>,
    pub(super) launch_status: watch::Receiver<Option<ExitStatus>>,
}

impl Connection {
    fn id(&self) -> ProcessId {
        ProcessId { launch: self.outbox.launch, number: self.number }
    }

    pub(super) fn send(&self, event: ProcessEvent) {
        self.outbox.process(self.number, event);
    }

    pub(super) fn stacks_file(&self) -> PathBuf {
        self.pytest.scratch.join(format!("stacks-{}", self.id()))
    }

    pub(super) fn greeting(&self, hello: &Hello, process: &Member) -> Greeting {
        let shape = shape(&self.pytest.context.suite.command, &hello.program, &hello.arguments);
        let environment = &hello.place.interpreter.environment;
        let has_parent = self.child != Some(process.id());
        Greeting {
            is_whole_command: shape != Shape::Script,
            // What looks like `python` may be a launcher too.
            is_behind_launcher: shape != Shape::Bare || has_parent,
            // On Windows, so is the python.exe of every virtual environment.
            has_checker: has_parent && (cfg!(unix) || shape != Shape::Bare),
            arguments: hello.arguments.clone(),
            rank: rank_of(|name| environment.get(name).map(String::as_str)),
            worker: hello.worker.as_deref().and_then(parse_worker),
            can_start_workers: hello.has_xdist,
            asks_for_workers: hello.asks_for_workers,
            max_failures: hello.max_failures,
            is_debugged: hello.debugging,
        }
    }

    pub(super) fn welcome(
        &self,
        welcome: Welcome,
        hello: &Hello,
        process: &Member,
    ) -> protocol::Welcome {
        let pytest = &self.pytest;
        if let (Some(junit), Some(_)) = (&hello.junit, welcome.journal) {
            pytest.junit_file.get_or_init(|| hello.folder.join(junit));
        }
        let relay = welcome.launches_workers.then(|| pytest.relay(self.id()));
        protocol::Welcome {
            name: self.id().to_string(),
            stacks: self.stacks_file(),
            dump_signal: Member::DUMP_SIGNAL,
            mark: process.mark().filter(|_| hello.worker.is_some()),
            timeout: pytest.context.timeout.as_secs_f64(),
            seed: pytest.seed,
            workers: welcome.workers,
            relay,
            gpus: pytest.context.gpus.clone(),
            scratch: pytest.scratch.clone(),
            journal: welcome.journal.map(|rank| pytest.scratch.join(format!("journal-{rank}"))),
            is_resumed: welcome.is_resumed,
            avoid: welcome.avoid,
            challenge: pytest.context.is_challenge,
        }
    }

    /// Finds out the facts of the process's interpreter. pytest collects meanwhile.
    pub(super) async fn describe(self, hello: Arc<Hello>) {
        let context = &self.pytest.context;
        let interpreter = &hello.place.interpreter;
        let mentioned: Vec<_> = context.mentioned.iter().map(String::as_str).collect();
        let mut python = interpreter.survey().await.on(&context.machine, &mentioned);
        let mut variables =
            probe::variables(&mentioned, |name| look_up(&interpreter.environment, name));
        // A declared variable stands, unless a script has changed the real one.
        let inherited = probe::variables(&mentioned, |name| std::env::var(name).ok());
        variables.known.retain(|name, value| inherited.get(name) != Some(value));
        python.overlay(&context.suite_facts());
        python.overlay(&variables);
        let junit = hello.junit.as_ref().and_then(|junit| junit.file_name());
        let info = SessionInfo {
            harness: "pytest".into(),
            folder: context.relative_folder(&hello.folder),
            arguments: hello.arguments.clone(),
            python,
            junit: junit.map(|name| name.to_string_lossy().into_owned()),
        };
        self.send(ProcessEvent::Variables(interpreter.environment.clone().into_iter().collect()));
        self.send(ProcessEvent::Described(info.into()));
    }
}

/// Windows has no letter case in its variables, and Python gives them in capitals.
fn look_up(environment: &BTreeMap<String, String>, name: &str) -> Option<String> {
    let in_capitals = environment.get(&name.to_uppercase()).filter(|_| cfg!(windows));
    environment.get(name).or(in_capitals).cloned()
}

/// Reads `LAUNCH.PROCESS/SLOT`.
fn parse_worker(name: &str) -> Option<(ProcessId, Slot)> {
    let (controller, slot) = name.split_once('/')?;
    let (launch, number) = controller.split_once('.')?;
    let controller =
        ProcessId { launch: LaunchId(launch.parse().ok()?), number: number.parse().ok()? };
    Some((controller, Slot(slot.parse().ok()?)))
}
