use serde_json::{Value, json};

use crate::fixtures::assert_has;
use crate::fixtures::fleet::{fleet, passed};
use crate::support::Project;
use crate::support::machines::H100;

/// In the layout of cuda-python's `ci/test-matrix.yml`.
const MATRIX_FILE: &str = "
linux:
  pull-request:
    - { ARCH: amd64, PY_VER: 3.10, CUDA_VER: '12.9.1', GPU: h100, GPU_COUNT: '1', DRIVER: latest }
    - { ARCH: amd64, PY_VER: 3.13, CUDA_VER: '13.0.2', GPU: h100, GPU_COUNT: '2', DRIVER: latest }
  nightly: []
windows:
  pull-request:
    - { ARCH: amd64, PY_VER: 3.12, CUDA_VER: '13.0.2', GPU: l4, GPU_COUNT: '1', DRIVER: latest, DRIVER_MODE: MCDM }
";

/// The job matrix, the count, and all of GITHUB_OUTPUT.
fn outputs(project: &mut Project, arguments: &str) -> (Vec<Value>, String) {
    let path = project.write(".output", "").path(".output");
    project
        .env("GITHUB_OUTPUT", path)
        .gpumatrix(&format!("plan --format github {arguments}"))
        .exits(0);
    let text = project.read(".output");
    let matrix: Value =
        serde_json::from_str(text.lines().next().unwrap().strip_prefix("matrix=").unwrap())
            .unwrap();
    (matrix["include"].as_array().unwrap().clone(), text)
}

#[test]
fn a_projects_own_matrix_file_gives_stable_ids_and_keeps_its_values() {
    let mut project = Project::new();
    project.write("matrix.yml", MATRIX_FILE);
    let (jobs, text) = outputs(&mut project, "matrix.yml --tier pull-request");
    assert_has(&text, &["count=3\n"]);
    assert_eq!(jobs[0]["PY_VER"], "3.10");

    let fewer: Vec<_> = MATRIX_FILE.lines().filter(|line| !line.contains("3.10")).collect();
    project.write("matrix.yml", fewer.join("\n"));
    assert_eq!(outputs(&mut project, "matrix.yml --tier pull-request").0, jobs[1..]);
    assert_has(&outputs(&mut project, "matrix.yml --where 'row.GPU == \"t4\"'").1, &["count=0\n"]);
}

#[test]
fn a_runner_that_is_not_what_its_row_says_runs_nothing() {
    let mut project = Project::with_tests("def test_a(): open('ran', 'w').close()");
    project
        .pose_as(&H100)
        .write("matrix.yml", MATRIX_FILE)
        .write("gpumatrix.yml", "rows: matrix.yml");
    let (jobs, _) = outputs(&mut project, "");
    let run = |job: &Value| project.gpumatrix(&format!("run --row '{job:#}' -- pytest"));
    run(&jobs[1]).exits(4).says("wanted 2").says("found 1");
    run(&jobs[2]).exits(4).says("wanted MCDM");
    assert!(!project.path("ran").exists());
    run(&jobs[0]).exits(0);
}

#[test]
fn more_rows_than_one_job_matrix_holds_are_split() {
    let mut project = Project::new();
    project.write(
        "rows.json",
        json!((0..300).map(|number| json!({"id": format!("r{number}")})).collect::<Vec<_>>())
            .to_string(),
    );
    let (jobs, text) = outputs(&mut project, "rows.json");
    assert_eq!(jobs.len(), 256);
    assert_has(&text, &["count=300\n", "matrix_2=", "r299"]);
}

#[test]
fn only_a_required_row_of_the_plan_is_missed() {
    let project = Project::new();
    project.report_all(&fleet(1), &json!({}), |_| vec![("test_a", passed())]);
    project.write(
        "gpumatrix.yml",
        "rows:
- {id: t4-x86_64-12.9, tiers: [pr, nightly]}
- {id: optional, tiers: [pr], required: false}
- {id: jetson, tiers: [nightly]}",
    );
    project.gpumatrix("plan --tier pr -o pr.json").exits(0);
    project.gpumatrix("merge reports --plan pr.json").exits(0);
    project.gpumatrix("merge reports --tier nightly").exits(4).prints("jetson");
}

#[test]
fn check_finds_what_can_never_work() {
    let project = Project::new();
    project.write(
        "gpumatrix.yml",
        "rules:
- {tests: a.py, requires: gpu.cc >= 9.0 and gpu.cc < 8.0}
- {tests: 'b.py::*', skip: os == \"windows\"}
- {tests: 'b.py::test_b', xfail: os == \"windows\"}
- {tests: c.py, skip: tgera}
templates: nowhere",
    );
    let checked = project.gpumatrix("check").exits(2);
    assert_has(
        &(checked.stdout + &checked.stderr),
        &[
            "gpumatrix.yml:2: impossible condition",
            "gpumatrix.yml:4: overlaps",
            "gpumatrix.yml:5: unknown fact",
            "nowhere",
        ],
    );
}
