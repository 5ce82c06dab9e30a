//! What the plugin and the agent say to each other: one JSON value a line.
//!
//! The plugin numbers its items in the order in which it lists them. Only messages that name an
//! answer get one.

use std::collections::BTreeMap;
use std::path::PathBuf;

use gpumatrix_matrix::observation::Phase;
use serde::{Deserialize, Serialize};

use crate::probe::python::Interpreter;

pub(super) const VERSION: u32 = 1;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Message {
    /// Answer: [`Welcome`], or null to refuse.
    Hello(Box<Hello>),
    Collecting(PathBuf),
    /// A file or class that was skipped, or failed to import. Answer: the reason of the rule that excuses that, or null.
    Uncollected {
        file: PathBuf,
        name: String,
        account: Account,
    },
    /// Answer: [`Directions`].
    Collected(Listing),
    /// A fed worker wants work. Answer: [`Step`], or null when there is none.
    Next(()),
    /// Answer: whether that item may start.
    MayRun(usize),
    Start(usize),
    Phase(Phase),
    /// Answer: the reason of the rule that excuses this failure, or null.
    Judge(Account),
    /// What synchronising the context returned. Answer: what to report if that is fatal, or null.
    ContextError(u32),
    PhaseEnded(Account),
    /// Answer: whether the running test's skip with this reason is to be lifted.
    MayLift(String),
    /// A session's fixture failed after a fed worker's last test.
    StrayError(String),
    /// Answer: whether every failure of this pytest is going to be tried again.
    WillRetry(()),
    /// Milliseconds, and whether the test's body passed.
    Finish(u64, bool),
    /// pytest's exit status, if it got as far as a session.
    End(Option<i32>),
}

#[derive(Deserialize)]
pub(super) struct Hello {
    pub(super) protocol: u32,
    pub(super) pid: u32,
    /// For an xdist worker, the [`Welcome::number`] of its controller.
    pub(super) worker_of: Option<usize>,
    pub(super) arguments: Vec<String>,
    pub(super) folder: PathBuf,
    #[serde(flatten)]
    pub(super) place: Whereabouts,

    pub(super) max_failures: Option<usize>,
    pub(super) junit: Option<PathBuf>,
    pub(super) distributed: bool,
    /// xdist's `--dist each`.
    pub(super) runs_all_on_each: bool,
    pub(super) debugging: bool,
}

/// What decides the names of files, and the facts of a session.
#[derive(Deserialize)]
pub(super) struct Whereabouts {
    pub(super) rootdir: PathBuf,
    pub(super) interpreter: Interpreter,
}

#[derive(Serialize)]
pub(super) struct Welcome {
    pub(super) number: usize,
    /// Where Python writes its stacks on a crash, or on `dump_signal`.
    pub(super) stacks: PathBuf,
    pub(super) dump_signal: Option<i32>,
    /// Seconds. Without a signal, the plugin dumps its stacks when they are up.
    pub(super) timeout: f64,
    /// Whether the process asks for each test, in place of pytest's own loop.
    pub(super) fed: bool,
    /// Whether only `files` are collected at first.
    pub(super) defer: bool,
    pub(super) files: Vec<PathBuf>,
    /// Files that have crashed or hung an earlier process.
    pub(super) avoid: Vec<PathBuf>,
    pub(super) challenge: bool,
    /// Whether other processes have run, or will run, tests of the same session.
    pub(super) shares_session: bool,
}

#[derive(Deserialize)]
pub(super) struct Listing {
    pub(super) files: Vec<PathBuf>,
    /// An index into `files`, the rest of the node id, pytest-repeat's step, and how many skips and xfails are in force.
    pub(super) tests: Vec<(usize, String, Option<u32>, u32)>,
    /// The tests after this many are deselected.
    pub(super) selected: usize,
    /// The positions in `tests` that carry each marker.
    pub(super) markers: BTreeMap<String, Vec<usize>>,
}

#[derive(Serialize)]
pub(super) struct Directions {
    /// The items to run, if not those that pytest selected.
    pub(super) keep: Option<Vec<usize>>,
    pub(super) orders: Vec<(usize, Orders)>,
    /// Whether to send [`Message::MayRun`] before each item.
    pub(super) must_ask: bool,
}

#[derive(Serialize)]
pub(super) struct Orders {
    pub(super) skip: Option<String>,
    pub(super) xfail: Option<String>,
    pub(super) timeout: Option<f64>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Step {
    Collect(PathBuf),
    /// An item, and the one after it if that is likely.
    Run(usize, Option<usize>),
}

/// A phase that was not a plain pass, as pytest saw it before any adjustment.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Account {
    /// Other plugins make up phases of their own, so this is any text.
    pub(super) phase: Option<String>,
    pub(super) outcome: String,
    /// The reason, where the suite itself expected a failure.
    pub(super) xfail: Option<String>,
    /// Whether that was by a call of `pytest.xfail()`.
    pub(super) called: bool,
    pub(super) subtest: bool,
    pub(super) message: String,
    pub(super) trace: String,
    pub(super) output: String,
    pub(super) place: Option<(PathBuf, Option<u32>)>,
}
