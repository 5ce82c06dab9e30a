//! One run of the command: the pytest processes that it starts, and what its exit code means.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use gpumatrix_matrix::ending::Ending;
use gpumatrix_matrix::problem::ProblemKind;
use gpumatrix_matrix::report::Closing;
use gpumatrix_matrix::text::{bounded, counted};
use tokio::sync::{OnceCell, Semaphore, SetOnce};
use tokio::time::{Instant, sleep};

use super::conversation::converse;
use super::strays::Suspects;
use super::{Pytest, own_arguments};
use crate::console::say_plain;
use crate::harness::Turn;
use crate::process::{Listener, Member};
use crate::run::context::Run;
use crate::run::session::Session;

/// A launcher may have packages to install before pytest starts.
const LEAST_START_UP: Duration = Duration::from_mins(1);
/// Shorter than any pytest takes to start and fail.
const LOOK_FOR_STRAYS: Duration = Duration::from_millis(40);
const NEVER_TWICE: &str =
    "a script is never run twice; wrap each pytest in it with `gpumatrix run --` instead";
const ABOUT_THE_PLUGIN: &str = "The plugin gets into pytest through PYTHONPATH and PYTEST_PLUGINS, and finds the agent through \
    GPUMATRIX_AGENT: a script that sets PYTHONPATH or PYTEST_PLUGINS must append to them, tox must pass all three, and `python -I` ignores them. \
    With the gpumatrix wheel installed beside pytest, only GPUMATRIX_AGENT is needed";

/// The shares of the GPU, of which each running test holds one.
pub(super) const WHOLE_GPU: u32 = 1 << 16;

#[derive(Clone, Copy)]
pub(super) enum Death {
    By(Ending),
    /// We killed it, or nobody saw.
    Unknown,
}

pub(super) struct Launch<'l, 'a> {
    pub(super) run: &'l Run<'a>,
    pub(super) turn: Turn<'l>,
    /// For a process that resumes a session: the tests that were pending when it started.
    pub(super) assignment: Option<HashSet<usize>>,
    pub(super) scratch: tempfile::TempDir,
    pub(super) invocations: RefCell<Vec<Rc<Invocation<'a>>>>,
    pub(super) ending: SetOnce<Ending>,
}

/// One pytest that the command started, with its xdist workers if it has any.
pub(super) struct Invocation<'a> {
    /// Whether it is the whole command, and not one step of a script.
    pub(super) is_direct: bool,
    pub(super) process: Rc<Member>,
    pub(super) session: OnceCell<Rc<Session<'a>>>,
    /// pytest's own exit status.
    pub(super) status: Cell<Option<i32>>,
    /// Whether one of its processes died or was poisoned, which is on record.
    pub(super) had_fault: Cell<bool>,
    /// How its main process died, if that is on record as a fault.
    pub(super) death: Cell<Option<Death>>,
    pub(super) had_collection_error: Cell<bool>,
    /// The tests whose last verdict here accounts for a non-zero status.
    pub(super) troubled: RefCell<HashSet<usize>>,
    /// The tests that one of its processes has asked to run.
    pub(super) granted: RefCell<HashSet<usize>>,
    /// Held by each running test under xdist, and by an exclusive one alone.
    pub(super) gpu: std::sync::Arc<Semaphore>,
    pub(super) running: Cell<usize>,
    pub(super) last_sign_of_life: Cell<Instant>,
}

pub(super) async fn launch(pytest: &Pytest, run: &Run<'_>, turn: Turn<'_>) -> io::Result<()> {
    let mut listener = Listener::bind()?;
    let resumed = run.resumable.get().filter(|_| !turn.is_first);
    let launch = Launch {
        run,
        turn,
        assignment: resumed.map(|session| session.pending().into_iter().collect()),
        scratch: tempfile::tempdir_in(pytest.home.path())?,
        invocations: RefCell::default(),
        ending: SetOnce::new(),
    };
    let mut command = run.command(turn.lane.map(|lane| lane.index));
    pytest.inject(&mut command, listener.address());
    if turn.lane.is_some() {
        let log = File::create(launch.log())?;
        command.stdout(log.try_clone()?).stderr(log);
    }
    let Some(mut tree) = run.spawn(command) else { return Ok(()) };

    let looks_direct = own_arguments(&run.settings.suite.command).is_some();
    let (mut conversations, mut connections) = (FuturesUnordered::new(), 0);
    let (census, mut suspects) = (tree.census(), Suspects::default());
    let ending = {
        let mut ended = std::pin::pin!(run.wait(&mut tree));
        loop {
            // A script may spend as long as it likes between sessions.
            let is_watched = conversations.is_empty()
                && looks_direct
                && launch.invocations.borrow().iter().all(|one| one.is_direct);
            let patience =
                if connections == 0 { run.patience().max(LEAST_START_UP) } else { run.patience() };
            tokio::select! {
                ending = &mut ended => break Some(ending),
                channel = listener.accept() => {
                    conversations.push(converse(&launch, channel?, connections));
                    connections += 1;
                }
                Some(()) = conversations.next() => {}
                () = sleep(patience), if is_watched => break None,
                () = sleep(LOOK_FOR_STRAYS), if conversations.is_empty() && !looks_direct => {
                    suspects.consider(&census.take(), pytest.home.path());
                }
            }
        }
    };
    if let Some(ending) = ending {
        let _ = launch.ending.set(ending);
    }
    // What the command left behind would hold the GPU, and keep its lines to us open.
    let drained =
        tokio::time::timeout(run.patience().max(LEAST_START_UP), conversations.collect::<()>());
    let ((), _) = tokio::join!(tree.finish(), drained);
    let unheard = suspects.unheard(launch.invocations.borrow().iter().map(|one| one.process.id()));
    if let Some(obstacle) = unheard {
        run.problem(
            ProblemKind::NothingRan,
            format!("a pytest session is not recorded: {obstacle}"),
        );
    }
    launch.conclude(ending);
    Ok(())
}

impl Launch<'_, '_> {
    fn log(&self) -> PathBuf {
        self.scratch.path().join("console.log")
    }

    /// The command failed with no test to blame. A worker's hidden console is then the only clue.
    pub(super) fn fail(&self, message: String) {
        if self.turn.lane.is_some() && !self.run.is_stopping() {
            let console = std::fs::read(self.log()).unwrap_or_default();
            let is_news = self.turn.leads
                || self.run.resumable.get().is_some_and(|session| session.is_listed.get());
            if is_news {
                self.run
                    .progress
                    .suspend(|| say_plain(bounded(&String::from_utf8_lossy(&console), 8000)));
            }
        }
        self.run.command_failed(message);
    }

    pub(super) fn stacks_file(&self, connection: usize) -> PathBuf {
        self.scratch.path().join(format!("stacks-{connection}"))
    }

    /// Closes a script's sessions, and asks whether they explain how the command ended.
    fn conclude(&self, ending: Option<Ending>) {
        let (run, invocations) = (self.run, self.invocations.borrow());
        for invocation in invocations.iter().filter(|invocation| !invocation.is_direct) {
            let Some(session) = invocation.session.get() else { continue };
            session.close(run);
            let unfinished = if invocation.had_fault.get() { session.pending().len() } else { 0 };
            for (count, what) in [
                (unfinished, "did not run"),
                (session.requeue_failures(), "failed and had no retry"),
            ] {
                if count > 0 {
                    run.progress
                        .note_once(format!("{} {what}: {NEVER_TWICE}", counted(count, "test")));
                }
            }
        }
        run.closing.update(|closing| Closing { command: ending, ..closing });
        let Some(ending) = ending else {
            return self.fail("the command hung while no pytest was running".into());
        };
        let failed = |why: &str| self.fail(format!("the command ended with {ending}, {why}"));
        match &invocations[..] {
            [] if run.is_stopping() => {}
            [] if ending == Ending::SUCCESS => {
                let hint =
                    "Options such as --collect-only run no test, and other harnesses need --junit";
                run.problem(
                    ProblemKind::NothingRan,
                    format!("no pytest session was seen. {hint}. {ABOUT_THE_PLUGIN}"),
                );
            }
            [] => failed(&format!("before any pytest session was seen. {ABOUT_THE_PLUGIN}")),
            _ if ending == Ending::SUCCESS => {}
            [only] if only.is_direct && only.explains(ending) => {}
            [only] if only.is_direct => failed("which no test explains"),
            several if several.iter().any(|one| one.explains(ending)) => {
                run.closing.update(|closing| Closing { script_failure: Some(ending), ..closing });
            }
            _ => failed(&format!("which none of its sessions explains. {ABOUT_THE_PLUGIN}")),
        }
    }
}

impl Invocation<'_> {
    /// Whether what is on record accounts for the command's `ending`, which is not a success.
    fn explains(&self, ending: Ending) -> bool {
        let is_red_anyway = self.had_fault.get() && !self.troubled.borrow().is_empty();
        is_red_anyway
            || match (self.death.get(), self.status.get().unwrap_or(1)) {
                // Shells and launchers pass a signal on as a code.
                (Some(Death::By(Ending::Signal(signal))), _) => {
                    [Ending::Signal(signal), Ending::Code(128 + signal), Ending::Code(256 - signal)]
                        .contains(&ending)
                }
                (Some(Death::By(death)), _) => death == ending,
                (Some(Death::Unknown), _) => true,
                // Scripts and tox often turn any failure into 1.
                (None, status) => {
                    ending == Ending::Code(status)
                        || status != 0 && !self.is_direct && ending == Ending::Code(1)
                }
            }
    }
}

/// What Python wrote to the file of its stacks, which is then emptied.
pub(super) fn take_stacks(file: &Path) -> String {
    let stacks = std::fs::read(file).unwrap_or_default();
    let _ = File::create(file);
    String::from_utf8_lossy(&stacks).into_owned()
}
