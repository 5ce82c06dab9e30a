//! Drives the dispatcher with events alone: by hand for single decisions, and by [`world`] for whole runs.

mod properties;
mod world;

use std::time::Duration;

use gpumatrix_matrix::exit_status::ExitStatus;
use gpumatrix_matrix::facts::Facts;
use gpumatrix_matrix::observation::{Failure, Observation, Phase};
use gpumatrix_matrix::redact::Redactor;
use gpumatrix_matrix::report::Record;
use gpumatrix_matrix::rule::RuleSet;

use super::{Command, Dispatcher, Input, Settings};
use crate::harness::Kind;
use crate::harness::event::{
    Event, ExitInfo, Greeting, Instruction, LaunchId, ListedTest, Listing, ProcessEvent, ProcessId,
    Rank, TestKey, TestResult,
};

const TIMEOUT: Duration = Duration::from_secs(20);
const SEGFAULT: ExitStatus = ExitStatus::Signal(11);

fn settings<'a>(rules: &'a RuleSet, machine: &'a Facts) -> Settings<'a> {
    Settings {
        suite: "default",
        kind: Kind::Pytest { may_be_whole: true },
        rules,
        machine,
        expect: &[],
        timeout: Some(TIMEOUT),
        retries: 0,
        jobs: 1,
        shard: None,
        share: None,
        challenged: None,
        liftable: &[],
        timings: <_>::default(),
        watches_gpus: true,
        hides_gpus: false,
    }
}

fn key(name: &str) -> TestKey {
    TestKey(name.into())
}

fn listed(name: &str) -> ListedTest {
    let file = name.split("::").next().unwrap().into();
    ListedTest { id: name.into(), key: key(name), file, markers: Vec::new() }
}

fn failure() -> Observation {
    Observation::failed(Failure::raised(Phase::Call, "wrong".into(), String::new()))
}

fn finished(name: &str, seen: Observation) -> ProcessEvent {
    ProcessEvent::Finished(TestResult { test: key(name), reruns: Vec::new(), seen, elapsed: None })
}

/// A dispatcher for the tests a, b and c, whose commands come back as a line of words.
struct Bench<'a> {
    dispatcher: Dispatcher<'a>,
    now: Duration,
}

impl<'a> Bench<'a> {
    fn new(settings: Settings<'a>) -> Self {
        let mut dispatcher = Dispatcher::start(settings, Redactor::default());
        assert!(matches!(dispatcher.take_commands()[..], [_, Command::Launch(..)]));
        Self { dispatcher, now: Duration::ZERO }
    }

    fn feed(&mut self, input: Input) -> String {
        self.dispatcher.handle(self.now, input);
        let words =
            self.dispatcher.take_commands().into_iter().filter_map(|command| match command {
                Command::Launch(id, _) => Some(format!("launch {}", id.0)),
                Command::CheckGpus => Some("check the GPUs".into()),
                Command::Interrupt(id, _) => Some(format!("interrupt {}", id.0)),
                Command::Kill(id) => Some(format!("kill {}", id.0)),
                Command::Tell(id, Instruction::Kill { .. }) => Some(format!("kill {id}")),
                Command::Tell(id, Instruction::Next { run: Some(step), .. }) => {
                    Some(format!("{id} runs {}", step.test.0))
                }
                Command::Tell(id, Instruction::Assign(assignment)) => {
                    let run = assignment.run?.iter().map(|key| &*key.0).collect::<String>();
                    let replay =
                        assignment.replay.iter().map(|(key, _)| &*key.0).collect::<String>();
                    Some(format!("{id} replays [{replay}] and runs [{run}]"))
                }
                Command::Record(Record::Result(attempt)) => {
                    let messages = attempt
                        .seen
                        .failures
                        .iter()
                        .map(|failure| failure.message.as_str())
                        .collect::<String>();
                    Some(
                        format!("{} is {:?} {messages}", attempt.test, attempt.seen.outcome)
                            .trim()
                            .to_owned(),
                    )
                }
                Command::Record(Record::Problem(problem)) => Some(problem.message),
                _ => None,
            });
        words.collect::<Vec<_>>().join("; ")
    }

    fn event(&mut self, (launch, number): (u32, usize), event: ProcessEvent) -> String {
        self.feed(Input::Harness(Event::Process(
            ProcessId { launch: LaunchId(launch), number },
            event,
        )))
    }

    fn arrive(&mut self, process: (u32, usize), rank: Option<Rank>) -> String {
        let greeting = Greeting { is_whole_command: true, rank, ..Greeting::default() };
        self.event(process, ProcessEvent::Connected(greeting.into()));
        if process == (0, 0) {
            self.event(process, ProcessEvent::Described(<_>::default()));
        }
        let selected = ["a", "b", "c"].map(listed).into();
        self.event(process, ProcessEvent::Collected(Listing { selected, ..Listing::default() }))
    }

    fn die(&mut self, process: (u32, usize)) -> String {
        self.event(
            process,
            ProcessEvent::Gone(ExitInfo { status: Some(SEGFAULT), ..ExitInfo::default() }),
        )
    }

    fn end_launch(&mut self, launch: u32) -> String {
        self.feed(Input::Harness(Event::LaunchEnded(LaunchId(launch), SEGFAULT)))
    }

    fn wait(&mut self) -> (Duration, String) {
        let waited = self.dispatcher.next_deadline().unwrap().checked_sub(self.now).unwrap();
        self.now += waited;
        (waited, self.feed(Input::Deadline))
    }
}

fn with_bench(test: impl FnOnce(&mut Bench)) {
    let (rules, machine) = (RuleSet::new(Vec::new()), Facts::default());
    test(&mut Bench::new(settings(&rules, &machine)));
}

#[test]
fn a_crash_is_blamed_once_the_gpus_are_known_to_work_and_the_rest_goes_on() {
    with_bench(|bench| {
        bench.arrive((0, 0), None);
        assert_eq!(bench.event((0, 0), finished("a", Observation::default())), "0 is Passed");
        bench.event((0, 0), ProcessEvent::Started(key("b"), Phase::Call));
        assert_eq!(bench.die((0, 0)), "check the GPUs");
        assert_eq!(bench.end_launch(0), "");
        assert_eq!(
            bench.feed(Input::GpusChecked(None)),
            "1 is Failed the process died in call with SIGSEGV (segmentation fault); launch 1"
        );
        assert_eq!(bench.arrive((1, 0), None), "1.0 replays [ab] and runs [c]");
    });
}

#[test]
fn a_lost_gpu_blames_no_test() {
    with_bench(|bench| {
        bench.arrive((0, 0), None);
        bench.event((0, 0), ProcessEvent::Started(key("a"), Phase::Call));
        bench.die((0, 0));
        assert_eq!(
            bench.feed(Input::GpusChecked(Some("gone".into()))),
            "the GPU was lost during a: gone; kill 0; 0 is NotRun"
        );
        assert_eq!(bench.end_launch(0), "");
        assert!(bench.dispatcher.is_finished());
    });
}

#[test]
fn a_result_that_comes_after_the_deadline_does_not_count() {
    with_bench(|bench| {
        bench.arrive((0, 0), None);
        bench.event((0, 0), ProcessEvent::Started(key("a"), Phase::Call));
        assert_eq!(bench.wait(), (TIMEOUT, "kill 0.0".into()));
        assert_eq!(bench.event((0, 0), finished("a", Observation::default())), "");
        bench.die((0, 0));
        assert_eq!(bench.feed(Input::GpusChecked(None)), "0 is Failed timed out after 20s in call");
    });
}

#[test]
fn a_process_that_gets_nowhere_is_not_started_again() {
    with_bench(|bench| {
        bench.arrive((0, 0), None);
        assert!(bench.die((0, 0)).starts_with("a test process died outside any test"));
        assert_eq!(bench.end_launch(0), "check the GPUs");
    });
}

#[test]
fn ranks_start_together_and_those_that_wait_for_a_failed_one_are_ended() {
    with_bench(|bench| {
        assert_eq!(bench.arrive((0, 0), Some(Rank { number: 1, count: Some(2) })), "");
        assert_eq!(
            bench.arrive((0, 1), Some(Rank { number: 0, count: Some(2) })),
            "0.0 replays [] and runs [abc]; 0.1 replays [] and runs [abc]"
        );
        assert_eq!(bench.event((0, 0), ProcessEvent::Ready(Some(key("a")))), "");
        assert_eq!(
            bench.event((0, 1), ProcessEvent::Ready(Some(key("a")))),
            "0.0 runs a; 0.1 runs a"
        );
        for number in 0..2 {
            bench.event((0, number), ProcessEvent::Started(key("a"), Phase::Call));
        }
        bench.event((0, 0), finished("a", failure()));
        assert_eq!(bench.event((0, 0), ProcessEvent::Ready(Some(key("b")))), "");
        assert_eq!(bench.wait(), (Duration::from_secs(5), "kill 0.0; kill 0.1".into()));
        bench.die((0, 0));
        assert_eq!(bench.die((0, 1)), "0 is Failed rank 1: wrong");
        assert_eq!(bench.end_launch(0), "launch 1");
    });
}

#[test]
fn a_signal_ends_the_run_even_if_no_process_ever_does() {
    with_bench(|bench| {
        bench.arrive((0, 0), None);
        assert_eq!(
            bench.feed(Input::Signal("SIGTERM")),
            "the run was stopped by SIGTERM; interrupt 0"
        );
        assert_eq!(bench.wait(), (Duration::from_secs(2), "kill 0".into()));
        assert_eq!(bench.wait().0, Duration::from_millis(1500));
        assert!(bench.dispatcher.is_finished());
    });
}
