//! Rows from axes, matrix files and workflows, and the row that a job stands for.

use std::path::Path;

use gpumatrix_matrix::config::{Config, MatrixFile};
use gpumatrix_matrix::diagnostic::FileError;
use gpumatrix_matrix::lint;
use gpumatrix_matrix::plan::PlannedRow;
use insta::assert_snapshot;
use miette::Diagnostic;
use serde_json::json;

fn files(path: &Path) -> Result<String, FileError> {
    let text = match path.file_name().unwrap().to_str().unwrap() {
        "pr.yml" => "[{GPU: l4}, {GPU: t4}]",
        "night.yml" => "[{GPU: l4}, {GPU: h100}]",
        "unlike.yml" => "[{GPU: l4, required: false}]",
        "twins.yml" => "{linux: [{GPU: l4}], windows: [{GPU: l4}]}",
        "stray.yml" => "{versions: [a, b], weekly: [{board: orin}]}",
        "ci.yml" => {
            "jobs: {a: {strategy: {matrix: {cuda: [12.9, 13.0], debug: [True]}}}, b: {strategy: {matrix: {x: [y]}}}}"
        }
        "modes.yml" => "{linux: [{GPU: l4}], windows: [{GPU: l4, MODE: tcc}]}",
        "beside.yml" => "{include: [{GPU: l4}, {GPU: h100}], pythons: [a, b]}",
        "objects.yml" => "{gpu: [l4, t4], cfg: [{a: x}], include: [{gpu: h100}]}",
        "strategy.yml" => "strategy: {matrix: {gpu: [l4, t4], cfg: [{a: x}]}}",
        "loop.yml" => "rows: loop.yml",
        _ => return Err(FileError::new(path, "not there")),
    };
    Ok(text.into())
}

fn config(text: &str) -> Config {
    Config::parse(text, Path::new("gpumatrix.yml"), files).unwrap()
}

fn given(text: &str, config: &Config) -> Result<Vec<PlannedRow>, String> {
    config.rows_of(&MatrixFile::parse("m.yml"), text, files).map_err(|error| {
        format!("{error} | {}", error.help().map(|help| help.to_string()).unwrap_or_default())
    })
}

/// Each row's keys, a line each.
fn jobs(text: &str) -> String {
    let rows = given(text, &Config::default()).unwrap();
    let line = |row: &PlannedRow| {
        row.keys.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(" ")
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

fn ids(rows: &[PlannedRow]) -> Vec<&str> {
    rows.iter().map(|row| row.id.as_str()).collect()
}

#[test]
fn an_include_extends_what_it_fits_overwrites_no_axis_and_is_otherwise_a_job() {
    assert_snapshot!(jobs("
gpu: [l4, h100]
os: [linux, wsl]
include:
- {pool: small}
- {pool: large, gpu: h100}
- {os: wsl, mode: wddm}
- {gpu: t4}
- {gpu: t4, os: wsl}
- {gpu: l4}"), @r"
    gpu=l4 os=linux pool=small
    gpu=l4 mode=wddm os=wsl pool=small
    gpu=h100 os=linux pool=large
    gpu=h100 mode=wddm os=wsl pool=large
    gpu=t4
    gpu=t4 os=wsl
    ");
}

#[test]
fn an_exclude_matches_in_part_and_an_include_can_bring_a_job_back() {
    assert_snapshot!(jobs("
gpu: [{name: l4, count: 1}, {name: h100, count: 2}]
cuda: [13.0, 13.1, 13.10]
exclude: [{GPU: {name: L4}}, {cuda: 13}, {cuda: 13.1}, {cuda: 11}]
include: [{cuda: 13.1, note: back}]"), @r"
    cuda=13.10 gpu.count=2 gpu.name=h100
    cuda=13.1 note=back
    ");
    assert_eq!(jobs("{a: [true, false], exclude: [{a: 'true'}, {a: false}]}"), "a=true");
}

#[test]
fn a_matrix_is_found_wherever_people_keep_it() {
    for text in [
        "gpu: [l4, t4]",
        "matrix: {gpu: [l4, t4]}",
        "strategy: {fail-fast: false, matrix: {gpu: [l4, t4]}}",
        "{on: push, jobs: {lint: {steps: [{run: x}]}, test: {strategy: {matrix: {gpu: [l4, t4]}}}}}",
        "nightly: {gpu: [l4, t4]}",
        "include: [{gpu: l4}, {gpu: t4}]",
        "[{include: [{gpu: l4}]}, [{gpu: l4}, {gpu: t4}], {include: []}]",
        "{platforms: [linux], version: 2, nightly: [{gpu: l4}, {gpu: t4}], branch: []}",
        "{version: 2, weekly: [{gpu: l4}, {gpu: t4}]}",
    ] {
        assert_eq!(jobs(text), "gpu=l4\ngpu=t4", "{text}");
    }
    assert_eq!(jobs("{os: [a], node: [{version: 14}]}"), "node.version=14 os=a");
    assert_eq!(ids(&config("rows: stray.yml").rows), ["orin"]);
    assert_eq!(ids(&config("rows: ci.yml#b").rows), ["y"]);
}

#[test]
fn only_an_explicit_empty_list_has_no_rows() {
    for text in ["[]", r#"{"include": []}"#, r#"[[], {"include": []}]"#] {
        assert_eq!(given(text, &Config::default()), Ok(Vec::new()), "{text}");
    }
    for (text, expected) in [
        ("", "holds no rows"),
        ("# none\n", "holds no rows"),
        ("null", "holds no rows"),
        ("{}", "holds no rows"),
        ("[null]", "expected a row"),
        ("[{}]", "has no keys"),
        ("nightly: []", "holds no rows"),
        ("rows: []", "has no rows"),
        ("{gpu: [l4], exclude: [{gpu: l4}]}", "holds no rows"),
        ("{version: 2, updates: [{directory: /}]}", "holds no rows"),
        ("repos: [{repo: local, hooks: [{id: a}]}]", "holds no rows"),
        ("log: {skip: [bot], parts: [{title: Fixes}]}", "holds no rows"),
        ("[a]", "expected a mapping"),
        ("{gpu: [l4], py: []}", "this axis has no values"),
        ("{gpu: [l4], exclude: [{gup: l4}]}", "`gup`, which is no axis | did you mean `gpu`?"),
        ("{gpu: [l4], include: [{}]}", "has no keys"),
        ("jobs: {a: {runs-on: x}}", "no job of this workflow has a `strategy.matrix`"),
        ("jobs: {a: {strategy: {matrix: {gpu: l4}}}}", "this needs a list"),
        ("jobs: {a: {strategy: {matrix: '${{ fromJSON(x) }}'}}}", "only GitHub can evaluate"),
        ("{gpu: [l4], py: '${{ fromJSON(x) }}'}", "only GitHub can evaluate"),
        (
            &files("ci.yml".as_ref()).unwrap(),
            "several jobs have a matrix: a, b | name one, as in m.yml#a",
        ),
        ("rows: loop.yml", "takes its rows from itself"),
    ] {
        let said = given(text, &Config::default()).unwrap_err();
        assert!(said.contains(expected), "{text}: {said}");
    }
}

#[test]
fn values_keep_their_types_and_their_spelling() {
    let row = "[{id: a, slow: false, text: 'false', n: 2, old: 3.10, new: 3.11, cuda: 13.0, zero: 010, \
        quoted: '2', none: null, flags: [-O3, 1], ENV: {A: {B: true}}, mounts: [{to: x}]}]";
    assert_eq!(
        given(row, &Config::default()).unwrap()[0].job(),
        json!({"id": "a", "slow": false, "text": "false", "n": 2, "old": "3.10", "new": 3.11, "cuda": "13.0",
            "zero": "010", "quoted": "2", "none": null, "flags": ["-O3", 1], "ENV": {"A": {"B": true}},
            "mounts": [{"to": "x"}]})
    );
}

#[test]
fn in_the_config_a_partial_include_extends_rows_and_no_id_changes() {
    let rows = config(
        "rows:
  axes: {gpu: [l4, h100], py: [a, b]}
  exclude: [{gpu: l4}]
  include:
  - {gpu: h100, pool: large, runs_on: big}
  - {gpu: h100, py: a, pool: debug}
  - {gpu: l4, pool: small}
  - {gpu: h100}
  - {board: orin}
  - {id: own, gpu: h100, pool: own}",
    )
    .rows;
    assert_eq!(ids(&rows), ["h100-a", "h100-b", "h100-debug-a", "l4-small", "h100", "orin", "own"]);
    assert_eq!(
        rows[1].job(),
        json!({"id": "h100-b", "gpu": "h100", "py": "b", "pool": "large", "runs_on": ["big"]})
    );
}

#[test]
fn a_row_in_several_files_or_tiers_is_one_row() {
    let of_tier =
        |config: &Config, tier| ids(&config.plan(Some(tier)).unwrap().unwrap().rows).join(" ");
    assert_eq!(ids(&config("rows: [pr.yml, night.yml]").rows), ["l4", "t4", "h100"]);
    let tiered = config("rows: {file: {pull-request: pr.yml, nightly: night.yml}}");
    assert_eq!(
        [of_tier(&tiered, "pull-request"), of_tier(&tiered, "nightly")],
        ["l4 t4", "l4 h100"]
    );

    let named = "{wheels: {pr: &same [{GPU: l4}], nightly: *same}, conda: {pr: [{GPU: t4}], nightly: *same}}";
    let named = Config { rows: given(named, &Config::default()).unwrap(), ..Config::default() };
    assert_eq!([of_tier(&named, "pr"), of_tier(&named, "conda/pr")], ["l4 t4", "t4"]);

    let unlike = Config::parse("rows: [pr.yml, unlike.yml]", Path::new("gpumatrix.yml"), files);
    assert!(unlike.unwrap_err().to_string().contains("duplicate row `l4`"));
    assert!(
        given("pr: [{GPU: l4}, {GPU: l4}]", &Config::default()).unwrap_err().contains("duplicate")
    );
}

#[test]
fn labels_map_values_and_leave_the_row_as_it_is() {
    let rows = config(
        "rows: {axes: {DRIVER: [earliest, 610.43.02]}, runs_on: 'gpu-{DRIVER}', labels: {DRIVER: {earliest: old, '*': latest}}}",
    )
    .rows;
    assert_eq!([&rows[0].runs_on[0], &rows[1].runs_on[0]], ["gpu-old", "gpu-latest"]);
    assert_eq!(rows[1].keys["DRIVER"], "610.43.02");
    let slip = crate::support::parsed("rows: {axes: {DRIVER: [a]}, labels: {DRIVR: {a: b}}}");
    assert!(slip.unwrap_err().to_string().contains("no row has the key `DRIVR`"));
}

#[test]
fn a_job_finds_the_one_row_that_fits_it_best() {
    let find =
        |config: &Config, job: serde_json::Value, os| match config.row(&job.to_string(), os, files)
        {
            Ok(row) => config.unplanned(&row).unwrap_or(row.id),
            Err(error) => error.to_string(),
        };
    let rows = config(
        "rows: [{id: plain, GPU: l4, PY: a}, {id: wsl, GPU: l4, PY: a, FLAVOR: wsl}, {id: x2, GPU: l4, PY: a, N: 2}, {id: bare}]",
    );
    let said = [
        json!({"GPU": "l4", "PY": "a", "added": [1], "required": "whatever"}),
        json!({"GPU": "l4", "PY": "a", "FLAVOR": "wsl", "added": 1}),
        json!({"GPU": "l4", "PY": "a", "FLAVOR": "wsl", "N": 2}),
        json!({"GPU": "l4", "PY": "a", "FLAVOR": "wsl", "N": 2, "id": "x2"}),
        json!({"GPU": "l4", "PY": "b"}),
        json!({"id": "plian"}),
    ];
    assert_snapshot!(said.map(|job| find(&rows, job, None)).join("\n"), @r"
    plain
    wsl
    --row:1: the job `l4-wsl-n2-a` fits several rows: `wsl`, `x2`; give it the `id` of one
    x2
    this job runs as an unplanned row: the config has no row `l4-b`; the nearest is `plain`, which has PY: a
    this job runs as an unplanned row: the config has no row `plian`; did you mean `plain`?
    ");

    let twins = config("rows: twins.yml");
    assert_eq!(find(&twins, json!({"GPU": "l4"}), Some("Windows")), "l4-windows");
    assert_eq!(find(&twins, json!({"GPU": "l4"}), Some("Linux")), "l4");
    assert!(find(&twins, json!({"GPU": "l4"}), None).contains("fits several rows"));

    // GitHub respells what the workflow left unquoted.
    let workflow = config("rows: ci.yml#a");
    assert_eq!(find(&workflow, json!({"cuda": 13, "debug": true}), None), workflow.rows[1].id);
    assert!(find(&workflow, json!({"cuda": "13", "debug": true}), None).contains("unplanned"));
}

#[test]
fn kept_rows_get_the_configs_ids_and_settings_unless_two_would_share_one() {
    let config = config("rows: {axes: {GPU: [l4, t4, h100]}, optional: row.GPU == \"t4\"}");
    let kept = given(
        "[{GPU: t4, added: x}, {GPU: v100}, {GPU: l4, part: a}, {GPU: l4, part: b}]",
        &config,
    )
    .unwrap();
    assert_eq!(ids(&kept), ["t4", "v100", "l4-a", "l4-b"]);
    assert_eq!(
        (kept[0].required, kept[0].job()),
        (false, json!({"id": "t4", "GPU": "t4", "added": "x"}))
    );
}

#[test]
fn a_suites_condition_narrows_rows_only_by_what_is_certain() {
    let narrowed = config(
        "rows: [{GPU: l4, GPU_COUNT: 1, DRIVER: 580}, {GPU: h100, GPU_COUNT: 2}]
suites: {big: {when: row.GPU == \"h100\"}, pair: {when: gpu.count > 1}, new: {when: driver.version >= 580.65}}",
    );
    assert_eq!(narrowed.rows[0].suites, ["new"]);
    assert_eq!(narrowed.rows[1].suites, ["big", "pair", "new"]);

    let lints = lint::check(&config(
        "rows: [{GPU: l4}]\nsuites: {a: {when: row.GPU == \"t4\" and package(\"cupy\")}, b: {when: row.GPU == \"t4\" and gpu.cc > 9 and gpu.cc < 8}}",
    ));
    let said: Vec<_> = lints.iter().map(|lint| &lint.message[..30]).collect();
    assert_eq!(
        said,
        [
            "suite a: `package(\"cupy\")` is ",
            "suite b: impossible condition:",
            "row l4: the `when` of each of "
        ]
    );
}

#[test]
fn no_row_or_axis_of_a_file_is_dropped_in_silence() {
    assert_eq!(
        jobs("{smoke: {gpu: [l4]}, nightly: {gpu: [t4]}, tools: {pip: [a]}}"),
        "gpu=l4\ngpu=t4"
    );
    assert_eq!(ids(&config("rows: objects.yml").rows), ["x-l4", "x-t4", "h100"]);
    assert_eq!(ids(&config("rows: strategy.yml").rows), ["x-l4", "x-t4"]);
    let stray = given("{gpu: [l4], py: a, include: [{gpu: t4}]}", &Config::default());
    assert!(stray.unwrap_err().contains("this needs a list"));

    let lost = Config::parse("rows: beside.yml", Path::new("gpumatrix.yml"), files);
    assert!(lost.unwrap_err().to_string().contains("makes no row"));
    // There is no doubt about what GitHub does with a workflow.
    let matrix = "{py: [a], include: [{GPU: l4}, {GPU: t4}]}";
    assert_eq!(jobs(&format!("jobs: {{t: {{strategy: {{matrix: {matrix}}}}}}}")), "GPU=t4 py=a");
}

#[test]
fn a_job_is_a_row_of_its_own_platform_though_another_has_more_of_its_keys() {
    let (rows, job) = (config("rows: modes.yml"), r#"{"GPU": "l4", "MODE": "tcc"}"#);
    assert_eq!(rows.row(job, Some("Linux"), files).unwrap().id, rows.rows[0].id);
    assert_eq!(rows.row(job, Some("Windows"), files).unwrap().id, rows.rows[1].id);
}
