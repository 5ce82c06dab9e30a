use std::collections::BTreeMap;
use std::path::Path;

use gpumatrix_matrix::config::Config;
use gpumatrix_matrix::diagnostic::{FileError, InputError};
use gpumatrix_matrix::facts::Facts;
use gpumatrix_matrix::matrix::Matrix;
use gpumatrix_matrix::merge::{Input, Inputs, MergeError, MergeOptions, Runs, merge};
use gpumatrix_matrix::redact::Redactor;
use proptest::test_runner::{Config as Cases, RngSeed};
use serde_json::{Value, json};

/// The same cases on every run.
pub(crate) fn seeded(cases: u32) -> Cases {
    Cases { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Cases::default() }
}

#[expect(clippy::needless_pass_by_value, reason = "callers write it in place")]
pub(crate) fn facts(known: Value) -> Facts {
    serde_json::from_value(json!({"facts": known})).unwrap()
}

/// A report of one session, in which each test has the outcome that its name starts with.
#[expect(clippy::needless_pass_by_value, reason = "callers write it in place")]
pub(crate) fn report(row: &str, header: Value, tests: &[&str]) -> String {
    let mut opening = json!({
        "version": 1, "row": row, "suite": "default", "shard": null, "attempt": 1, "source": "probed",
        "origin": {"commit": "aaa"}, "command": [], "machine": {}, "devices": [], "expect": [], "rules": [],
    });
    opening.as_object_mut().unwrap().extend(header.as_object().unwrap().clone());
    let ids: Vec<_> = tests
        .iter()
        .map(|test| format!("tests/test_a.py::{}", test.split(' ').nth(1).unwrap()))
        .collect();
    let results = tests.iter().enumerate().map(|(number, test)| {
        let seen = match test.split(' ').next().unwrap() {
            "failed" => json!({"outcome": "failed", "failures": [{"kind": "failure", "phase": "call", "message": "wrong"}]}),
            outcome => json!({"outcome": outcome}),
        };
        json!({"result": {"session": 0, "test": number, "ms": 1, "seen": seen}})
    });
    let session = json!({"harness": "pytest", "folder": ".", "arguments": [], "python": {}, "junit": "junit.xml"});
    let start = [
        json!({"report": opening}),
        json!({"session": session}),
        json!({"tests": {"session": 0, "ids": ids}}),
    ];
    let end = [json!({"session_end": {"session": 0}}), json!({"end": {}})];
    start.into_iter().chain(results).chain(end).map(|record| record.to_string() + "\n").collect()
}

pub(crate) fn no_files(path: &Path) -> Result<String, FileError> {
    Err(FileError::new(path, "absent"))
}

pub(crate) fn parsed(config: &str) -> Result<Config, InputError> {
    Config::parse(config, Path::new("gpumatrix.yml"), no_files)
}

pub(crate) fn try_merged(
    config: &str,
    files: &[(&str, impl AsRef<[u8]>)],
) -> Result<Matrix, MergeError> {
    merged_under(&parsed(config).unwrap(), files)
}

pub(crate) fn merged_under(
    config: &Config,
    files: &[(impl AsRef<Path>, impl AsRef<[u8]>)],
) -> Result<Matrix, MergeError> {
    let plan = config.plan(None).unwrap();
    let options = MergeOptions {
        plan: plan.as_ref(),
        config,
        runs: Runs::Latest,
        redactor: &Redactor::default(),
        is_one_job: false,
    };
    let files: BTreeMap<_, _> = files
        .iter()
        .map(|(name, contents)| (Path::new("in").join(name), contents.as_ref()))
        .collect();
    let found = files.keys().filter_map(|path| Input::new("in".as_ref(), path));
    merge(Inputs { files: found.collect(), ..Inputs::default() }, |path| Ok(files[path]), &options)
}

pub(crate) fn merged(config: &str, files: &[(&str, impl AsRef<[u8]>)]) -> Matrix {
    try_merged(config, files).unwrap()
}

/// A line for each cell: row, test, verdict and reason.
pub(crate) fn cells(matrix: &Matrix) -> String {
    let lines = matrix.entries().map(|entry| {
        format!(
            "{} {} {} {}",
            entry.row.id,
            entry.test,
            entry.result.verdict().name(),
            matrix.reason(entry.result)
        )
        .trim_end()
        .to_owned()
    });
    lines.collect::<Vec<_>>().join("\n")
}

pub(crate) fn problems(matrix: &Matrix) -> Vec<String> {
    let without_folder = |message: &str| message.rsplit(['/', '\\']).next().unwrap().to_owned();
    let each = matrix.all_problems().map(|(row, problem)| {
        format!("{}: {}", row.map_or("", |row| &row.id), without_folder(&problem.message))
    });
    each.collect()
}
