//! What the plugin and the agent say to each other: one JSON value a line.
//!
//! The plugin numbers its items in the order in which it lists them. Only messages that name an
//! answer get one. Most have a twin in [`crate::harness::event`], which says what they mean.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use gpumatrix_matrix::observation::Phase;
use serde::{Deserialize, Serialize};

use crate::harness::event::{Distribution, Fault, Slot, TestRules};
use crate::probe::python::Interpreter;

pub(super) const VERSION: u32 = 2;

/// An item's place in the lists that its process has sent.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub(super) struct Item(pub(super) usize);

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Message {
    /// Answer: [`Welcome`], or null to refuse.
    Hello(Box<Hello>),
    /// The names and values of the variables that the process has set since its last message.
    Variables(Vec<(String, String)>),
    Distributing(Distribution),
    Collecting(Option<PathBuf>),
    /// Answer: the reason of the rule that excuses it, or null.
    NotCollected {
        file: PathBuf,
        name: String,
        phase: PhaseReport,
    },
    /// Answer: [`Assignment`].
    Collected(Listing),
    /// Answer: [`Next`].
    Ready(Option<Item>),
    Start(Item),
    Phase(Phase),
    /// Answer: the reason of the rule that excuses this failure, or null.
    Excuse(PhaseReport),
    /// What synchronising the context returned. Answer: a [`Fault`] if that is fatal, or null.
    ContextError(u32),
    PhaseEnded(PhaseReport),
    /// Answer: whether the running test's skip with this reason is to be lifted.
    MayLift(String),
    /// A plugin starts the running test again.
    Rerun(()),
    /// Whether the test's body passed.
    Finish(bool),
    /// A worker goes on with a finished test's teardown, for the fixtures that it had kept for the next.
    ResumeTeardown(Item),
    /// That is over.
    EndTeardown(()),
    /// Whether a fixture that serves several tests is now set up.
    Fixture(String, bool),
    /// pytest-timeout ends the process after so many seconds of this test.
    ExitsAfter(f64),
    /// faulthandler does so after so many seconds of any test.
    EachExitsAfter(f64),
    /// Whether an exception cut the loop short. Answer: [`HandOver`].
    LoopEnded(bool),
    /// Answer: [`Replace`].
    WorkerDown(Slot),
    /// A worker that had finished its session then exited with this code, or by this signal if it is negative.
    WorkerExited(i64),
    Halt(()),
    /// The journal lacks a test that was to be replayed.
    LacksResults(()),
    /// pytest's exit status, and whether failed tests are its only cause. Null if no session began.
    Exiting(Option<(i32, bool)>),
}

#[derive(Deserialize)]
pub(super) struct Hello {
    pub(super) protocol: u32,
    pub(super) pid: u32,
    /// For an xdist worker: its controller's [`Welcome::name`], a slash and its slot.
    pub(super) worker: Option<String>,
    pub(super) program: String,
    pub(super) arguments: Vec<String>,
    pub(super) folder: PathBuf,
    #[serde(flatten)]
    pub(super) place: Environment,
    pub(super) max_failures: Option<usize>,
    pub(super) junit: Option<PathBuf>,
    pub(super) has_xdist: bool,
    pub(super) asks_for_workers: bool,
    pub(super) debugging: bool,
}

/// What decides the names of files, and the facts of a session.
#[derive(Deserialize)]
pub(super) struct Environment {
    pub(super) rootdir: PathBuf,
    pub(super) interpreter: Interpreter,
}

#[derive(Serialize)]
pub(super) struct Welcome {
    pub(super) name: String,
    /// Where Python writes its stacks on a crash, or on `dump_signal`.
    pub(super) stacks: PathBuf,
    pub(super) dump_signal: Option<i32>,
    /// A variable to set, by which its children are found.
    pub(super) mark: Option<String>,
    /// Seconds. Without a signal, the plugin dumps its stacks when they are up.
    pub(super) timeout: f64,
    pub(super) seed: u32,
    pub(super) workers: Option<usize>,
    /// Where to listen for workers, if the agent launches them.
    pub(super) relay: Option<PathBuf>,
    /// The GPUs that workers take in turn, if each is to see only one.
    pub(super) gpus: Vec<String>,
    pub(super) scratch: PathBuf,
    pub(super) journal: Option<PathBuf>,
    pub(super) is_resumed: bool,
    pub(super) avoid: Vec<(Arc<str>, Fault)>,
    pub(super) challenge: bool,
}

#[derive(Deserialize)]
pub(super) struct Listing {
    pub(super) files: Vec<PathBuf>,
    /// An index into `files`, the rest of the node id, and pytest-repeat's step.
    pub(super) tests: Vec<(usize, String, Option<u32>)>,
    /// The tests after this many are deselected.
    pub(super) selected: usize,
    /// The positions in `tests` that carry each marker.
    pub(super) markers: BTreeMap<String, Vec<usize>>,
    pub(super) ties: Vec<Vec<usize>>,
}

#[derive(Serialize)]
pub(super) struct Assignment {
    pub(super) run: Option<Vec<Item>>,
    pub(super) replay: Vec<(Item, Option<Fault>)>,
    pub(super) rules: Vec<(Item, TestRules)>,
    pub(super) asks_to_run: bool,
}

#[derive(Serialize)]
pub(super) struct Next {
    /// The item, the one that is likely to follow, and those of its tie that passed elsewhere.
    pub(super) run: Option<(Item, Option<Item>, Vec<Item>)>,
    pub(super) retries_last: bool,
}

#[derive(Serialize)]
pub(super) struct HandOver {
    pub(super) hands_over: bool,
    pub(super) ran_no_test: bool,
    pub(super) has_spared: bool,
}

#[derive(Serialize)]
pub(super) struct Replace {
    pub(super) fault: Option<Fault>,
    pub(super) start: Vec<Slot>,
}

/// A phase that was not a plain pass, as pytest saw it before any adjustment.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct PhaseReport {
    /// Other plugins make up phases of their own, so this is any text.
    pub(super) phase: Option<String>,
    pub(super) outcome: String,
    /// The reason, where the suite itself expected a failure.
    pub(super) xfail: Option<String>,
    /// Whether that was by a call of `pytest.xfail()`.
    pub(super) called: bool,
    /// The reason, where the only failure is that the test passed.
    pub(super) strict_xpass: Option<String>,
    pub(super) subtest: bool,
    pub(super) message: String,
    pub(super) trace: String,
    pub(super) output: String,
    pub(super) place: Option<(PathBuf, Option<u32>)>,
}
