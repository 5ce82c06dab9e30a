//! What holds for any suite, on any harness, in whatever order its events come.

use std::ops::RangeInclusive;

use gpumatrix_host::load;
use gpumatrix_matrix::facts::Facts;
use gpumatrix_matrix::observation::Observation;
use gpumatrix_matrix::redact::Redactor;
use gpumatrix_matrix::report::Record;
use gpumatrix_matrix::rule::{Expectation, RuleSet};
use gpumatrix_matrix::verdict::{Verdict, judge};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngAlgorithm, RngSeed, TestRng};

use super::settings;
use super::world::{Behaviour, Log, Spec, Trouble, Way, World, name};
use crate::harness::Kind;
use crate::run::dispatcher::{Dispatcher, Settings};

#[derive(Clone, Debug)]
struct Scenario {
    specs: Vec<Spec>,
    way: Way,
    /// How many workers or ranks.
    width: usize,
    retries: u32,
    seed: [u8; 32],
}

fn scenario() -> impl Strategy<Value = Scenario> {
    use Behaviour::{Crashes, Fails, FailsOnLastRank, FailsOnce, Hangs, Passes, Poisons, Skips};
    let odd = select(vec![Skips, Fails, FailsOnce, Crashes, Hangs, Poisons, FailsOnLastRank]);
    let (behaviour, rarely) =
        (prop_oneof![2 => Just(Passes), 1 => odd], prop::bool::weighted(0.15));
    let spec = (behaviour, 0..4_u8, rarely, rarely).prop_map(
        |(behaviour, file, is_exclusive, is_tied)| Spec { behaviour, file, is_exclusive, is_tied },
    );
    let ways = select(vec![
        Way::Pytest,
        Way::PytestWorkers,
        Way::PytestWorkersBehindLauncher,
        Way::PytestRanks,
        Way::Gtest,
        Way::GtestWorkers,
    ]);
    (prop::collection::vec(spec, 1..20), ways, 2..5_usize, 0..3_u32, any::<[u8; 32]>()).prop_map(
        |(specs, way, width, retries, seed)| Scenario { specs, way, width, retries, seed },
    )
}

fn run(scenario: &Scenario, trouble: Option<(usize, Trouble)>) -> Log {
    let Scenario { specs, way, width, retries, seed } = scenario;
    let exclusive = (0..specs.len()).filter(|&test| specs[test].is_exclusive);
    let rules: Vec<_> = exclusive
        .map(|test| format!("{{tests: '{}', exclusive: true}}", name(specs, test)))
        .collect();
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("gpumatrix.yml");
    std::fs::write(&file, format!("rules: [{}]", rules.join(", "))).unwrap();
    let (rules, machine) =
        (RuleSet::new(load::config(Some(&file), folder.path()).unwrap().rules), Facts::default());
    let usual = settings(&rules, &machine);
    let settings = Settings {
        kind: if matches!(way, Way::Gtest | Way::GtestWorkers) {
            Kind::Gtest { has_checker: false }
        } else {
            usual.kind
        },
        jobs: if matches!(way, Way::Pytest | Way::PytestRanks | Way::Gtest) { 1 } else { *width },
        retries: *retries,
        ..usual
    };
    let mut world = World {
        dispatcher: Dispatcher::start(settings, Redactor::default()),
        specs,
        way: *way,
        width: *width,
        rng: TestRng::from_seed(RngAlgorithm::ChaCha, seed),
        log: Log::default(),
        machine: <_>::default(),
    };
    world.run(trouble);
    world.log
}

impl Log {
    /// As `merge` would judge it. Only a tied test may run again without that being a retry.
    fn verdict(&self, test: usize, spec: &Spec) -> Verdict {
        let attempts = self.records.iter().filter_map(|record| match record {
            Record::Result(attempt) if attempt.test as usize == test => Some(attempt),
            _ => None,
        });
        let attempts: Vec<_> = attempts.collect();
        let runs: Vec<_> = attempts.chunk_by(|_, next| next.retry).collect();
        assert!(attempts.first().is_none_or(|first| !first.retry), "{attempts:?}");
        assert!(runs.len() <= 1 || spec.is_tied, "{attempts:?}");
        let verdicts = runs.iter().map(|run| {
            let seen: Vec<&Observation> = run.iter().map(|attempt| &attempt.seen).collect();
            judge(&seen, &Expectation::default()).verdict
        });
        verdicts.max().unwrap_or(Verdict::NotRun)
    }

    fn problems(&self) -> Vec<&str> {
        let each = self.records.iter().filter_map(|record| match record {
            Record::Problem(problem) => Some(problem.message.as_str()),
            _ => None,
        });
        each.collect()
    }

    fn start_count(&self, test: usize) -> usize {
        self.starts.iter().filter(|(started, _)| *started == test).count()
    }
}

/// The verdict that a test deserves, and how often it may start.
fn deserved(scenario: &Scenario, test: usize) -> (Verdict, RangeInclusive<usize>) {
    let (spec, retries) = (&scenario.specs[test], scenario.retries);
    let each_round = 1 + retries as usize;
    let may_be_retried = |later: &&Spec| {
        spec.is_tied && later.is_tied && !matches!(later.behaviour, Behaviour::Passes)
    };
    let later_retries =
        retries as usize * scenario.specs[test + 1..].iter().filter(may_be_retried).count();
    match spec.behaviour {
        Behaviour::Passes => (Verdict::Passed, 1..=1 + later_retries),
        // It may depend on a test that is retried.
        Behaviour::Skips if spec.is_tied => (Verdict::Skipped, 1..=each_round),
        Behaviour::Skips => (Verdict::Skipped, 1..=1),
        Behaviour::FailsOnce if retries > 0 => (Verdict::Flaky, 2..=2 + later_retries),
        Behaviour::Fails | Behaviour::FailsOnce | Behaviour::FailsOnLastRank => {
            (Verdict::Failed, each_round..=each_round)
        }
        Behaviour::Crashes => (Verdict::Crashed, 1..=1),
        Behaviour::Hangs => (Verdict::TimedOut, 1..=1),
        Behaviour::Poisons => (Verdict::Poisoned, 1..=1),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..<_>::default() })]

    #[test]
    fn each_test_gets_the_one_verdict_that_it_deserves(scenario in scenario()) {
        let log = run(&scenario, None);
        prop_assert_eq!(log.problems(), Vec::<&str>::new());
        for (test, spec) in scenario.specs.iter().enumerate() {
            let (verdict, starts) = deserved(&scenario, test);
            prop_assert_eq!(log.verdict(test, spec), verdict, "test {}", test);
            prop_assert!(starts.contains(&log.start_count(test)), "test {} started {} times", test, log.start_count(test));
        }
        // A GoogleTest process cannot be paused, so there only an exclusive test with no tie runs alone.
        let runs_alone = |test: usize| scenario.specs[test].is_exclusive && !(scenario.way == Way::GtestWorkers && scenario.specs[test].is_tied);
        prop_assert!(!log.overlaps.iter().any(|&(one, other)| runs_alone(one) || runs_alone(other)), "{:?}", log.overlaps);
    }

    #[test]
    fn tied_tests_run_in_one_process_and_in_their_order(mut scenario in scenario()) {
        for spec in scenario.specs.iter_mut().filter(|spec| spec.is_tied) {
            spec.behaviour = Behaviour::Passes;
        }
        let log = run(&scenario, None);
        let tied: Vec<_> = log.starts.iter().filter(|(test, _)| scenario.specs[*test].is_tied).collect();
        prop_assert!(tied.is_sorted_by_key(|(test, _)| test));
        // Without workers, a crash between two of them takes their process down.
        if matches!(scenario.way, Way::PytestWorkers | Way::PytestWorkersBehindLauncher | Way::GtestWorkers) {
            prop_assert!(tied.iter().all(|(_, process)| *process == tied[0].1), "{:?}", tied);
        }
    }

    #[test]
    fn whatever_goes_wrong_the_run_ends_and_is_not_falsely_green(
        scenario in scenario(),
        when in 0..120_usize,
        trouble in select(vec![Trouble::Signal, Trouble::LostGpu, Trouble::ProcessDies, Trouble::ProcessFreezes, Trouble::NewProcessesDie]),
    ) {
        let log = run(&scenario, Some((when, trouble)));
        let has_problems = !log.problems().is_empty();
        for (test, spec) in scenario.specs.iter().enumerate() {
            let (verdict, (deserved, starts)) = (log.verdict(test, spec), deserved(&scenario, test));
            prop_assert!(verdict == deserved || verdict >= Verdict::NotRun, "test {} is {:?}", test, verdict);
            // A test starts again if its process was ended for another's sake.
            prop_assert!(log.start_count(test) <= starts.end() + 1, "test {}", test);
            let is_listed = log.records.iter().any(|record| matches!(record, Record::Tests { .. }));
            prop_assert!(is_listed || has_problems || log.records.is_empty());
        }
    }
}
