//! Never falsely green, and never red for nothing: a green fleet, under any mix of what befalls reports.
//!
//! Each row has two suites, and each suite is two calls of `run`. The model says only what is certain: where a
//! required result is failing or unaccounted for, no command is green; where all are there and pass, all are.

use std::collections::BTreeMap;

use gpumatrix_matrix::report::Digest;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::fixtures::fleet::{HEAD, failed, passed};
use crate::support::Project;

const THIS_RUN: u64 = 101;
const CONFIG: &str =
    "suites: {core: {}, misc: {}}\nrows: [{id: h100}, {id: t4}, {id: lab, required: false}]";
const UNITS: [(&str, &str); 5] =
    [("h100", "core"), ("h100", "misc"), ("t4", "core"), ("t4", "misc"), ("lab", "core")];
const CALLS: [&str; 2] = ["a", "b"];
const TESTS_IN_A_CALL: u32 = 6;

/// What becomes of one report.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Passes,
    Doubled,
    /// It arrives whole, and cut off as well.
    DoubledAndCutOff,
    /// Beside it lies one of an earlier workflow run, with a higher attempt, in which a test fails.
    BesideAStaleFailure,
    /// Beside it lies a failing one from somebody's desk.
    BesideALocalFailure,
    Fails,
    Lost,
    /// It loses so many bytes from its end, or else all but its first line.
    CutOff(usize),
    /// Only a passing one of an earlier workflow run arrives.
    Stale,
    /// Only a passing one from somebody's desk arrives.
    Local,
    /// Its tests were left out, by a plan that the merge does not have.
    LeftOut,
}

impl Fate {
    fn is_good(self) -> bool {
        !matches!(
            self,
            Self::Fails | Self::Lost | Self::CutOff(_) | Self::Stale | Self::Local | Self::LeftOut
        )
    }
}

/// One attempt at a (row, suite).
#[derive(Clone, Debug)]
struct Attempt {
    /// 1 is no sharding.
    shards: u32,
    /// If only one shard is run again.
    only: Option<u32>,
    /// For each shard, of each call.
    fates: [[Fate; 2]; 3],
}

impl Attempt {
    fn reports(&self) -> impl Iterator<Item = (u32, &'static str, Fate)> {
        let only = self.only.map(|only| only % self.shards);
        let shards = (0..self.shards).filter(move |&shard| only.is_none_or(|only| only == shard));
        shards.flat_map(|shard| {
            CALLS
                .into_iter()
                .zip(self.fates[shard as usize])
                .map(move |(call, fate)| (shard, call, fate))
        })
    }
}

fn attempt() -> impl Strategy<Value = Attempt> {
    use Fate::{BesideALocalFailure, BesideAStaleFailure, Doubled, DoubledAndCutOff, Passes};
    let good = || {
        select(vec![Passes, Doubled, DoubledAndCutOff, BesideAStaleFailure, BesideALocalFailure])
    };
    let any = prop_oneof![
        8 => good(),
        4 => select(vec![Fate::Fails, Fate::Lost, Fate::Stale, Fate::Local, Fate::LeftOut]),
        1 => (1..600_usize).prop_map(Fate::CutOff),
    ];
    let all = |fate: BoxedStrategy<Fate>| prop::array::uniform3(prop::array::uniform2(fate));
    let fates = prop_oneof![all(good().boxed()), all(any.boxed())];
    (1..=3_u32, prop::option::weighted(0.2, 0..3_u32), fates)
        .prop_map(|(shards, only, fates)| Attempt { shards, only, fates })
}

fn green() -> Vec<Attempt> {
    vec![Attempt { shards: 1, only: None, fates: [[Fate::Passes; 2]; 3] }]
}

fn unit() -> impl Strategy<Value = Vec<Attempt>> {
    prop_oneof![3 => Just(green()), 2 => prop::collection::vec(attempt(), 1..=3)]
}

fn tests_of(call: &str, shard: u32, shards: u32) -> Vec<String> {
    let own = (0..TESTS_IN_A_CALL).filter(|test| test % shards == shard);
    own.map(|test| format!("{call}/test_it.py::test_{test}")).collect()
}

fn report(header: &Value, call: &str, (shard, shards): (u32, u32), fails: bool) -> String {
    let ids = tests_of(call, shard, shards);
    let digest = |ids: &[String]| Digest::of(ids.iter().map(String::as_str));
    let mut records = vec![
        json!({"report": header}),
        json!({"session": {"harness": "pytest", "folder": ".", "arguments": [call], "python": {}}}),
        json!({"tests": {"session": 0, "ids": ids}}),
    ];
    if shards > 1 {
        let whole = digest(&tests_of(call, 0, 1));
        records.push(json!({"share": {"session": 0, "whole": whole, "own": digest(&ids)}}));
    }
    for test in 0..ids.len() {
        let seen = if fails { failed("wrong") } else { passed() };
        records.push(json!({"result": {"session": 0, "test": test, "ms": 1, "seen": seen}}));
    }
    records.extend([json!({"session_end": {"session": 0}}), json!({"end": {}})]);
    records.iter().map(|record| record.to_string() + "\n").collect()
}

fn cut(report: &str, lost: usize) -> String {
    report[..report.len().saturating_sub(lost).max(report.find('\n').unwrap() + 1)].to_owned()
}

fn write(project: &Project, folder: &str, fleet: &[Vec<Attempt>]) {
    project.write(&format!("{folder}/README"), "");
    for ((row, suite), attempts) in UNITS.into_iter().zip(fleet) {
        for (number, attempt) in (1..).zip(attempts) {
            for (shard, call, fate) in attempt.reports() {
                let name = format!("{row}-{suite}-{number}-{shard}-{call}");
                let made = |origin: Value, number: u32, fails| {
                    let shard_name =
                        (attempt.shards > 1).then(|| format!("{}/{}", shard + 1, attempt.shards));
                    let header = json!({
                        "version": 2, "row": row, "suite": suite, "shard": shard_name, "attempt": number,
                        "job": "test", "runner": shard.to_string(), "invocation": name, "source": "probed",
                        "origin": origin, "command": [call], "machine": {}, "devices": [], "expect": [], "rules": [],
                    });
                    report(&header, call, (shard, attempt.shards), fails)
                };
                let own = |fails| {
                    made(json!({"commit": HEAD, "run_id": THIS_RUN, "time": 2}), number, fails)
                };
                let stale = |fails| {
                    made(json!({"commit": HEAD, "run_id": THIS_RUN - 1, "time": 1}), 9, fails)
                };
                let local =
                    |fails| made(json!({"commit": HEAD, "outside_ci": true, "time": 3}), 9, fails);
                let files = match fate {
                    Fate::Passes => vec![own(false)],
                    Fate::Doubled => vec![own(false), own(false)],
                    Fate::DoubledAndCutOff => vec![cut(&own(false), 99), own(false)],
                    Fate::BesideAStaleFailure => {
                        vec![own(false), stale(true).replace(HEAD, "older")]
                    }
                    Fate::BesideALocalFailure => vec![own(false), local(true)],
                    Fate::Fails => vec![own(true)],
                    Fate::LeftOut => vec![own(false).replace("passed", "left_out")],
                    Fate::Lost => Vec::new(),
                    Fate::CutOff(lost) => vec![cut(&own(false), lost)],
                    Fate::Stale => vec![stale(false)],
                    Fate::Local => vec![local(false)],
                };
                for (copy, text) in files.iter().enumerate() {
                    project.write(&format!("{folder}/{name}-{copy}.jsonl"), text);
                }
            }
        }
    }
}

/// Whether the last word on some test is a failure, or no whole report has it at all.
fn must_be_red(attempts: &[Attempt]) -> bool {
    let mut passes = BTreeMap::new();
    for attempt in attempts {
        for (shard, call, fate) in attempt.reports() {
            if fate.is_good() || fate == Fate::Fails {
                let tests = tests_of(call, shard, attempt.shards).into_iter();
                passes.extend(tests.map(|test| (test, fate.is_good())));
            }
        }
    }
    passes.values().filter(|&&passed| passed).count() < CALLS.len() * TESTS_IN_A_CALL as usize
}

/// Whether each shard's last attempt is whole and passes, since the last time that all of them ran.
fn must_be_green(attempts: &[Attempt]) -> bool {
    let Some(last_full) = attempts.iter().rposition(|it| it.only.is_none()) else { return false };
    let (since, shards) = (&attempts[last_full..], attempts[last_full].shards);
    let mut last = BTreeMap::new();
    for (shard, call, fate) in since.iter().flat_map(Attempt::reports) {
        last.insert((shard, call), fate);
    }
    since.iter().all(|it| it.shards == shards) && last.values().all(|fate| fate.is_good())
}

fn exit_codes(fleet: &[Vec<Attempt>], baseline: &[u8]) -> [i32; 4] {
    let mut project = Project::new();
    project.write("gpumatrix.yml", CONFIG).write("main.gmx", baseline);
    write(&project, "reports", fleet);
    project.env("GITHUB_RUN_ID", THIS_RUN.to_string());
    [
        "merge reports --baseline main.gmx -o matrix.gmx",
        "show matrix.gmx --format json",
        "publish matrix.gmx --dry-run",
        "publish matrix.gmx --dry-run --tier all --jobs success",
    ]
    .map(|line| project.gpumatrix(line).code)
}

#[test]
fn every_command_is_green_exactly_when_it_should_be() {
    let main = Project::new();
    write(main.write("gpumatrix.yml", CONFIG), "reports", &UNITS.map(|_| green()));
    main.gpumatrix("merge reports -o main.gmx").exits(0);
    let baseline = main.bytes("main.gmx");

    let seeded = ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(12),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..<_>::default()
    };
    let [reds, greens] = [(); 2].map(|()| std::cell::Cell::new(0));
    proptest!(seeded, |(fleet in prop::collection::vec(unit(), UNITS.len()))| {
        let codes = exit_codes(&fleet, &baseline);
        prop_assert!(codes.iter().all(|&code| code == codes[0] && code != 2), "{:?}", codes);
        let required = &fleet[..4];
        if required.iter().any(|unit| must_be_red(unit)) {
            reds.set(reds.get() + 1);
            prop_assert_ne!(codes[0], 0);
        } else if required.iter().all(|unit| must_be_green(unit)) {
            greens.set(greens.get() + 1);
            prop_assert_eq!(codes[0], 0);
        }
    });
    assert!(reds.get() > 50 && greens.get() > 50, "{reds:?} {greens:?}");
}
