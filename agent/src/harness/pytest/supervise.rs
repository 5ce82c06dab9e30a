//! One launch: starts the command, and a conversation with each pytest process that connects.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use gpumatrix_matrix::exit_status::ExitStatus;
use gpumatrix_matrix::problem::ProblemKind;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use super::conversation::converse;
use super::greeting::Connection;
use super::strays::Suspects;
use super::{Pytest, may_be_whole};
use crate::harness::event::Purpose;
use crate::harness::launch::{Launch, LaunchEvent, Line};
use crate::process::{Listener, peer_id};

/// Shorter than any pytest takes to start and fail.
const LOOK_FOR_STRAYS: Duration = Duration::from_millis(40);
/// For the last messages of processes that have ended. One that could not be ended is not waited for.
const DRAIN_TIME: Duration = Duration::from_secs(10);

const ABOUT_THE_PLUGIN: &str = "The plugin gets into pytest through PYTHONPATH and PYTEST_PLUGINS, and finds the agent \
    through GPUMATRIX_AGENT: a script that sets PYTHONPATH or PYTEST_PLUGINS must append to them, and tox must pass all three";
const OTHER_HARNESSES: &str = "gpumatrix records pytest and GoogleTest by itself. `python -m pytest` also runs the tests \
    of `python -m unittest`. For any other harness, have it write JUnit and name the file with --junit";

pub(in crate::harness) fn launch(
    pytest: &Arc<Pytest>,
    purpose: &Purpose,
    line: Line,
) -> io::Result<()> {
    let listener = Listener::bind()?;
    let slot = match purpose {
        Purpose::Worker { slot, .. } => Some(*slot),
        _ => None,
    };
    let mut command = pytest.context.command(slot);
    pytest.inject(&mut command, listener.address());
    if let Purpose::Worker { controller, slot } = purpose {
        command.env("GPUMATRIX_WORKER", format!("{controller}/{}", slot.0));
        command.env("GPUMATRIX_CONTROLLER", pytest.relay(*controller));
    }
    let launch = Launch::start(command, line)?;
    tokio::spawn(supervise(pytest.clone(), launch, listener, slot.is_some()));
    Ok(())
}

async fn supervise(
    pytest: Arc<Pytest>,
    mut launch: Launch,
    mut listener: Listener,
    is_worker: bool,
) {
    let (mut conversations, mut inboxes) = (JoinSet::new(), Vec::<UnboundedSender<_>>::new());
    let (announce_exit, exit_status) = watch::channel(None);
    let child = launch.tree.child_id();
    let (mut suspects, mut connected) = (Suspects::default(), Vec::new());
    let mut next_look = Instant::now() + LOOK_FOR_STRAYS;
    let status = loop {
        // Once the child itself has connected, all else in the tree was started by its tests.
        let may_have_strays = !is_worker && !child.is_some_and(|child| connected.contains(&child));
        tokio::select! {
            event = launch.next() => match event {
                LaunchEvent::Exited(status) => break status,
                LaunchEvent::Instruction(number, instruction) => {
                    // A process that has gone needs no answer.
                    let _ = inboxes[number].send(instruction);
                }
            },
            Ok(channel) = listener.accept() => {
                connected.extend(peer_id(&channel));
                let (inbox, instructions) = unbounded_channel();
                conversations.spawn(converse(channel, instructions, Connection {
                    pytest: pytest.clone(),
                    outbox: launch.outbox.clone(),
                    number: inboxes.len(),
                    child,
                    launch_status: exit_status.clone(),
                }));
                inboxes.push(inbox);
            }
            () = sleep_until(next_look), if may_have_strays => {
                let began = Instant::now();
                suspects.consider(&launch.tree.processes(&connected), pytest.home());
                // Reading the processes of a busy machine must not slow its tests.
                next_look = began + (began.elapsed() * 20).clamp(LOOK_FOR_STRAYS, LOOK_FOR_STRAYS * 4);
            }
        }
    };
    announce_exit.send_replace(Some(status));
    // What the command left behind would hold the GPU, and keep its lines to us open.
    launch.tree.finish().await;
    let _ = timeout(DRAIN_TIME, conversations.join_all()).await;

    let obstacle = suspects.unheard(&connected);
    if launch.was_stopped {
        // The dispatcher has said why.
    } else if inboxes.is_empty() {
        let kind = match status {
            ExitStatus::SUCCESS => ProblemKind::NothingRan,
            _ => ProblemKind::CommandFailed,
        };
        let looks_like_pytest = may_be_whole(&pytest.context.suite.command);
        launch.outbox.problem(kind, why_no_session(status, looks_like_pytest, obstacle));
    } else if let Some(obstacle) = obstacle {
        let message = format!("a pytest session is not recorded: {obstacle}");
        launch.outbox.problem(ProblemKind::NothingRan, message);
    }
    launch.outbox.ended(status);
}

fn why_no_session(status: ExitStatus, looks_like_pytest: bool, obstacle: Option<&str>) -> String {
    let opening = match status {
        ExitStatus::SUCCESS => "no pytest session was seen".to_owned(),
        _ => format!("the command ended with {status} before any pytest session was seen"),
    };
    match obstacle {
        Some(obstacle) => format!("{opening}: {obstacle}"),
        None if !looks_like_pytest => format!("{opening}. {OTHER_HARNESSES}. {ABOUT_THE_PLUGIN}"),
        None if status == ExitStatus::SUCCESS => {
            format!("{opening}. Options such as --collect-only run no test. {ABOUT_THE_PLUGIN}")
        }
        None => format!("{opening}: see its own message above"),
    }
}
