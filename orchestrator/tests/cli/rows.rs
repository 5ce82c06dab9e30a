//! Rows that a workflow hands over or adds keys to, and suites that only some rows run.

use crate::support::Project;
use crate::support::machines::H100;

fn in_ci(config: &str) -> Project {
    let mut project =
        Project::with_tests("def test_a(): open('ran', 'a').write(os.environ.get('MODE', '-'))");
    project.pose_as(&H100).env("CI", "true").write("gpumatrix.yml", config);
    project
}

#[test]
fn a_filtered_matrix_is_the_plan_and_its_jobs_fill_it() {
    let project = in_ci("rows: {axes: {PY: [a, b, c]}}");
    let kept = r#"{"include": [{"PY": "a", "pool": "x"}, {"PY": "b", "pool": "x"}]}"#;
    project.gpumatrix(&format!("plan --rows '{kept}' -o plan.json")).exits(0).prints("2 rows");
    let run = |py: &str, test: &str| {
        project.gpumatrix(&format!(r#"run --row '{{"PY": "{py}", "pool": "x"}}' -- pytest {test}"#))
    };
    run("a", "").exits(0);
    project.gpumatrix("merge gpumatrix-reports --plan plan.json").exits(4).prints("b: no report");
    run("b", "").exits(0);
    project
        .gpumatrix("merge gpumatrix-reports --plan plan.json")
        .exits(0)
        .prints("As expected on 2 rows");

    // A row that ran though nobody handed it over is not excused.
    project.write("test_bad.py", "def test_bad(): assert False");
    run("c", "test_bad.py").exits(1);
    project.gpumatrix("merge gpumatrix-reports --plan plan.json").exits(1);
    project.gpumatrix("plan --rows [] -o none.json").exits(0);
    project.gpumatrix("merge gpumatrix-reports --plan none.json").exits(1);
}

#[test]
fn an_explicit_empty_list_is_green_and_nothing_else_that_is_empty() {
    let mut project = in_ci("rows: [{id: a}]");
    let piped = project
        .program("sh", "-c")
        .arg("echo [] | gpumatrix plan - -o plan.json --format github")
        .output();
    assert!(String::from_utf8(piped.unwrap().stdout).unwrap().contains("count=0"));
    project
        .gpumatrix("merge nowhere --plan plan.json -o m.gmx")
        .exits(0)
        .prints("No rows were asked for");
    project.gpumatrix("publish m.gmx --dry-run").exits(0).prints("## ✅ No rows were asked for");
    project.gpumatrix("publish m.gmx --dry-run --tier pull-request").exits(4);

    project.gpumatrix("plan --where false -o where.json").exits(0);
    project.gpumatrix("merge nowhere --plan where.json").exits(4);
    project.write("empty.json", "\n").gpumatrix("plan empty.json").exits(2).says("holds no rows");
    project.gpumatrix("plan missing.json").exits(2);
    project.gpumatrix("plan --rows '[[], ]'").exits(2).says("is not JSON");
    project.env("GPUMATRIX_ROWS", "").gpumatrix("plan").exits(2).says("--rows is empty");
}

#[test]
fn a_job_that_fits_several_rows_runs_nothing_and_one_that_fits_none_warns_first() {
    let project = in_ci("rows: [{id: one, PY: a}, {id: two, PY: a}]");
    project.gpumatrix(r#"run --row '{"PY": "a"}' -- pytest"#).exits(2).says("fits several rows");
    assert!(!project.path("ran").exists());
    let unplanned = project.gpumatrix(r#"run --row '{"PY": "b"}' -- pytest"#).exits(0);
    assert!(unplanned.stderr.lines().next().unwrap().contains("unplanned row"));
}

#[test]
fn a_row_that_only_a_sweep_reaches_is_no_job() {
    let project = in_ci("rows: [{id: h100, runs_on: gpu}, {id: jetson, launch: {ssh: jetson}}]");
    let planned = project.gpumatrix("plan --format github -o plan.json").exits(0).says("jetson");
    assert_eq!(
        planned.stdout,
        "matrix={\"include\":[{\"id\":\"h100\",\"runs_on\":[\"gpu\"]}]}\ncount=1\n"
    );
    project.gpumatrix("run --row h100 -- pytest").exits(0);
    project.gpumatrix("merge gpumatrix-reports --plan plan.json").exits(0);
}

#[test]
fn a_suite_runs_and_is_missed_only_where_its_condition_is_not_false() {
    let mut project = in_ci(
        "rows: [{id: a}]
suites:
  core: {command: pytest}
  pair: {command: pytest, when: gpu.count >= 2, env: {MODE: p}}
  slow: {command: pytest, when: not env(\"QUICK\"), env: {MODE: s}}
  unsure: {command: pytest, when: custom.broken, env: {MODE: u}}
custom: {broken: 'false'}",
    );
    project.gpumatrix("run --row a -o all").exits(0).says("`pair` is not for this row");
    assert_eq!(project.read("ran"), "-su");
    project.gpumatrix("merge all -o main.gmx").exits(0);

    for suite in ["core", "unsure"] {
        project.gpumatrix(&format!("run --row a -o some --suite {suite}")).exits(0);
    }
    project.gpumatrix("merge some").exits(4).prints("slow");

    project.env("QUICK", "1");
    for suite in ["core", "slow", "unsure"] {
        project.gpumatrix(&format!("run --row a -o quick --suite {suite} -- pytest")).exits(0);
    }
    assert_eq!(project.read("ran"), "-su-u-u");
    project
        .gpumatrix("merge quick --baseline main.gmx -o quick.gmx")
        .exits(0)
        .prints("its `when` is now false");
    assert!(
        !project
            .gpumatrix("merge quick --baseline quick.gmx")
            .exits(0)
            .stdout
            .contains("now false")
    );
    // One job of the row that should have run it is enough.
    project.gpumatrix("merge quick some").exits(4).prints("slow");
}

#[test]
fn a_row_on_which_no_suite_runs_is_not_green() {
    let project = in_ci("rows: [{id: a}]\nsuites: {pair: {command: pytest, when: gpu.count >= 2}}");
    project.gpumatrix("run --row a").exits(4).says("no suite is for this row");
    project.gpumatrix("run --row a --suite pair").exits(0);
    project.gpumatrix("merge gpumatrix-reports").exits(4);
}

#[test]
fn a_suites_variables_reach_its_command_and_the_rules_and_are_masked() {
    let project = in_ci(
        r#"
suites:
  py: {command: pytest test_env.py, env: {MODE: x, PYTHONPATH: lib, API_TOKEN: hunter2-of-a-suite}}
  xml: {command: [sh, -c, 'echo "<testsuite><testcase name=\"test_$MODE\"><failure/></testcase></testsuite>" > r.xml'], junit: r.xml, env: {MODE: x}}
rules: [{tests: '*test_x', xfail: env("MODE") == "x"}]"#,
    );
    project.write("lib/helper.py", "").write(
        "test_env.py",
        "import os, helper\ndef test_x(): raise OSError('saw ' + os.environ['API_TOKEN'])",
    );
    project.gpumatrix("run").exits(0);
    let cells = project.gpumatrix("merge gpumatrix-reports --format jsonl").exits(0).stdout;
    assert_eq!(cells.matches("\"xfailed\"").count(), 2, "{cells}");
    let reports = project.tool("grep", "-rh saw gpumatrix-reports").stdout;
    assert!(reports.contains("saw ***") && !reports.contains("hunter2"), "{reports}");
}
