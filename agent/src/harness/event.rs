//! What a harness tells the dispatcher, and what the dispatcher tells it. The words are the same for every harness.
//!
//! A *launch* is one start of the user's command. A *process* is one pytest or GoogleTest process within
//! a launch: `mpiexec -n 2 pytest` is one launch with two processes.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use gpumatrix_matrix::exit_status::ExitStatus;
use gpumatrix_matrix::observation::{Observation, Phase};
use gpumatrix_matrix::problem::Problem;
use gpumatrix_matrix::report::{Closing, SessionInfo};
use gpumatrix_matrix::verdict::Verdict;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LaunchId(pub(crate) u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ProcessId {
    pub(crate) launch: LaunchId,
    /// Counts from 0 in each launch.
    pub(crate) number: usize,
}

impl fmt::Display for ProcessId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.launch.0, self.number)
    }
}

/// One of the N places for a worker. A worker that is replaced leaves its slot, and its GPU, to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Slot(pub(crate) usize);

/// Finds a test again in another process. Unlike its id, it tells the test from its repeats.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TestKey(pub(crate) Arc<str>);

/// What a launch is for.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Purpose {
    /// The command as the user gave it. Its processes list their own tests.
    Command,
    /// A copy of the command that becomes one of a controller's workers, so that it runs behind the launcher.
    Worker { controller: ProcessId, slot: Slot },
    /// Only lists the tests.
    List,
    /// Runs these tests. It has a slot if other launches run beside it.
    Tests { tests: Vec<TestKey>, slot: Option<Slot> },
}

#[derive(Debug)]
pub(crate) enum Event {
    Process(ProcessId, ProcessEvent),
    /// Comes after every event of the launch's processes.
    LaunchEnded(LaunchId, ExitStatus),
    CannotStart(LaunchId, String),
    /// Something is wrong that concerns no one test.
    Problem(Problem),
}

/// In the order in which they usually come. A process waits for the answer that its event names.
#[derive(Debug)]
pub(crate) enum ProcessEvent {
    /// Answer: [`Instruction::Welcome`].
    Connected(Box<Greeting>),
    /// The facts and the environment of a session, if the welcome asked for them.
    Described(Box<SessionInfo>),
    /// Variables that it has, whose secrets are to be masked.
    Variables(Vec<(String, String)>),
    /// The process runs no test, and starts workers.
    Distributing(Distribution),
    /// The file that it is collecting now, if any.
    Collecting(Option<ListedTest>),
    /// A file or class was skipped, or failed to import. Answer: [`Instruction::Excuse`].
    NotCollected(ListedTest, Observation),
    /// Answer: [`Instruction::Assign`].
    Collected(Listing),
    /// It asks whether it may run this test, or which one it should. Answer: [`Instruction::Next`].
    Ready(Option<TestKey>),
    Started(TestKey, Phase),
    Entered(Phase),
    /// What is known of the running test so far, which is no longer a plain pass.
    Observed(Observation),
    /// Does a rule expect this failure? Answer: [`Instruction::Excuse`].
    AskExcuse(TestKey, Observation),
    /// Is the running test's skip with this reason challenged? Answer: [`Instruction::Lift`].
    AskLift(String),
    /// The running test is over, and its result comes later.
    Left,
    Finished(TestResult),
    /// The test either failed in this way or was skipped, and the harness cannot tell which.
    Inconclusive(TestResult),
    /// The process has run all that it will, or was cut short. Answer: [`Instruction::HandOver`].
    LoopEnded {
        is_cut_short: bool,
    },
    /// A controller's worker has gone. Answer: [`Instruction::Replace`].
    WorkerDown(Slot),
    /// The harness has decided that no further test should start.
    Halt,
    /// The process could not replay all that it was told to, so its outputs will not be whole.
    LacksResults,
    /// The status with which the harness means to exit. It may be revised. `None` if it never began a session.
    Exiting(Option<HarnessStatus>),
    /// Nothing more will be heard of its tests. Finding out how it ended may take a moment.
    Disconnected,
    Gone(ExitInfo),
}

#[derive(Debug, Default)]
pub(crate) struct Greeting {
    /// Whether starting the command again would start only this again, as opposed to a script with more to it.
    pub(crate) is_whole_command: bool,
    pub(crate) is_behind_launcher: bool,
    /// Whether a parent process or a sanitizer may put failures of its own into the exit code.
    pub(crate) has_checker: bool,
    /// The ranks of one job have the same.
    pub(crate) arguments: Vec<String>,
    pub(crate) rank: Option<Rank>,
    /// For a worker: its controller and its slot.
    pub(crate) worker: Option<(ProcessId, Slot)>,
    pub(crate) can_start_workers: bool,
    /// Whether the command has its own option for workers.
    pub(crate) asks_for_workers: bool,
    pub(crate) max_failures: Option<usize>,
    /// A person at a debugger takes as long as they like.
    pub(crate) is_debugged: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rank {
    pub(crate) number: usize,
    /// How many ranks there are on this machine, if the launcher says.
    pub(crate) count: Option<usize>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub(crate) struct Distribution {
    pub(crate) workers: usize,
    /// Whether the workers ask the dispatcher which test is next. Otherwise the controller tells them.
    pub(crate) pulls: bool,
    /// Whether every worker runs every test.
    pub(crate) repeats: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct ListedTest {
    pub(crate) id: String,
    pub(crate) key: TestKey,
    /// pytest's file, or GoogleTest's suite.
    pub(crate) file: Arc<str>,
    pub(crate) markers: Vec<Arc<str>>,
}

#[derive(Debug, Default)]
pub(crate) struct Listing {
    pub(crate) selected: Vec<ListedTest>,
    /// Positions in `selected` of tests that must run in one process, in this order. Ties may overlap.
    pub(crate) ties: Vec<Vec<usize>>,
    /// Tests that the harness will not start, such as deselected ones, each with why.
    pub(crate) left_out: Vec<(ListedTest, Observation)>,
    /// The source file of each test whose id does not name it.
    pub(crate) sources: Vec<(TestKey, Arc<str>)>,
}

#[derive(Debug)]
pub(crate) struct TestResult {
    pub(crate) test: TestKey,
    /// The failed attempts that the harness itself has tried again.
    pub(crate) reruns: Vec<Observation>,
    pub(crate) seen: Observation,
    /// `None` leaves it to the dispatcher's clock, which no test can freeze.
    pub(crate) elapsed: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct HarnessStatus {
    pub(crate) code: i32,
    /// Whether the code means that something failed.
    pub(crate) is_failure: bool,
    /// Whether the harness itself puts that down to failed tests, and to nothing else.
    pub(crate) is_due_to_tests: bool,
}

#[derive(Debug, Default)]
pub(crate) struct ExitInfo {
    pub(crate) status: Option<ExitStatus>,
    /// The time-out at which the harness ended its own process, if it did.
    pub(crate) own_timeout: Option<Duration>,
    pub(crate) stacks: String,
    /// What the running test had printed.
    pub(crate) output: String,
    /// The fixtures that were set up for more than one test, and never torn down.
    pub(crate) fixtures: Vec<String>,
}

#[derive(Debug)]
pub(crate) enum Instruction {
    Welcome(Welcome),
    /// The reason of the rule that expects the failure, if there is one.
    Excuse(Option<String>),
    Lift(bool),
    Assign(Assignment),
    Next {
        /// `None` is a no: to that test, or to any further one.
        run: Option<Step>,
        /// Whether the test that it ran last is going to run again.
        retries_last: bool,
    },
    HandOver {
        /// Whether another process writes the final outputs, and answers for the failed tests.
        hands_over: bool,
        /// Whether it was given no test, although the session has some.
        ran_no_test: bool,
        /// Whether a plan has left out some of the session's tests.
        has_spared: bool,
    },
    Replace {
        /// What became of the test that the worker was running.
        fault: Option<Fault>,
        start: Vec<Slot>,
    },
    Kill {
        wants_stacks: bool,
    },
}

#[derive(Debug, Default)]
pub(crate) struct Welcome {
    pub(crate) wants_description: bool,
    /// How many workers it is to start, or for a worker, how many `-j` asked for.
    pub(crate) workers: Option<usize>,
    /// Whether the dispatcher launches the workers.
    pub(crate) launches_workers: bool,
    /// Whether an earlier launch has begun this session's outputs.
    pub(crate) is_resumed: bool,
    /// If a fresh process may have to go on for it: which of the session's ranks it is.
    pub(crate) journal: Option<usize>,
    /// Files that took an earlier process down.
    pub(crate) avoid: Vec<(Arc<str>, Fault)>,
}

#[derive(Debug, Default)]
pub(crate) struct Assignment {
    /// The tests to run and their order, if that is not what the harness selected.
    pub(crate) run: Option<Vec<TestKey>>,
    /// The tests that earlier processes ran, for the harness's own outputs.
    pub(crate) replay: Vec<(TestKey, Option<Fault>)>,
    pub(crate) rules: Vec<(TestKey, TestRules)>,
    /// Whether to send [`ProcessEvent::Ready`] before each test.
    pub(crate) asks_to_run: bool,
}

/// What the rules, and earlier attempts, mean for one test.
#[derive(Debug, Serialize)]
pub(crate) struct TestRules {
    pub(crate) skip: Option<String>,
    pub(crate) xfail: Option<String>,
    /// Seconds.
    pub(crate) timeout: Option<f64>,
    pub(crate) earlier_failure: Option<String>,
}

#[derive(Debug)]
pub(crate) struct Step {
    pub(crate) test: TestKey,
    /// The one after it, unless another worker takes that first.
    pub(crate) following: Option<TestKey>,
    /// The tests of its tie that have passed in another process.
    pub(crate) passed_elsewhere: Vec<TestKey>,
}

/// A result that the harness never saw, because its process ended first.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Fault {
    pub(crate) text: String,
    pub(crate) excuse: Option<String>,
    pub(crate) seconds: f64,
}

/// How a run ended, for the outputs that are written after it.
#[derive(Debug, Default)]
pub(crate) struct Summary {
    pub(crate) closing: Closing,
    pub(crate) was_interrupted: bool,
    /// Whether the command is one session, which can be started again.
    pub(crate) can_run_again: bool,
    /// Whether that session's last process lacked some of its results, so that the harness's own files do too.
    pub(crate) has_partial_outputs: bool,
    /// The tests of that session.
    pub(crate) tests: Vec<TestSummary>,
    /// Whether the dispatcher ended the command, and has said why.
    pub(crate) was_stopped: bool,
    pub(crate) problems: Vec<String>,
}

#[derive(Debug)]
pub(crate) struct TestSummary {
    pub(crate) id: String,
    pub(crate) verdict: Verdict,
    pub(crate) elapsed: Duration,
    /// The attempt that the verdict rests on.
    pub(crate) seen: Observation,
}
