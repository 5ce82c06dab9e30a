//! `run --plan`: a row runs its share of a budgeted plan, and no more.

use serde_json::json;

use crate::support::Project;

const TESTS: &str = r#"
@pytest.fixture(autouse=True)
def log(request):
    with open("started", "a") as file: file.write(request.node.name[5:])
def test_a(): pass
def test_b(): pass
def test_c(): pass
def test_new(): pass
"#;
const IDS: [&str; 3] = ["test_it.py::test_a", "test_it.py::test_b", "test_it.py::test_c"];

/// Writes `plan.json`, with a letter of `choices` for each of `tests` on the row `local`.
pub(crate) fn plan(project: &Project, tests: &[&str], choices: &str, is_whole: bool) {
    let suite = json!({"name": "default", "is_whole": is_whole, "tests": tests, "rows": {"local": choices}});
    let allotment = json!({
        "budget": "25%", "seed": "1", "commit": "aaa", "full_ms": 4, "budget_ms": 1, "planned_ms": 1,
        "idle_rows": [], "suites": [suite],
    });
    let plan = json!({"version": 1, "rows": [], "left_out": [], "allotment": allotment});
    project.write("plan.json", plan.to_string()).write("started", "");
}

#[test]
fn spared_tests_never_start_however_pytest_is_run() {
    let project = Project::with_tests(TESTS);
    for line in ["-- pytest", "-j 2 -- pytest", "-- pytest -n 2", "-- sh -c 'python3 -m pytest'"] {
        plan(&project, &IDS, ".d.", false);
        project.run(&format!("--plan plan.json {line}")).exits(0).prints("2 passed");
        let verdicts =
            "a left_out the plan spared it\nb passed\nc left_out the plan spared it\nnew passed";
        assert_eq!(project.results(), verdicts, "{line}");
        assert!(["bnew", "newb"].contains(&&*project.read("started")), "{line}");
    }
}

#[test]
fn a_session_with_nothing_left_exits_0_and_its_script_goes_on() {
    let mut project = Project::with_tests(TESTS);
    plan(&project, &["test_it::test_a", "test_it::test_b", "test_it::test_c"], "..d", false);
    project.env("GPUMATRIX_PLAN", "plan.json");
    let script = "python3 -m pytest -k test_a && python3 -m pytest -n 2 -k test_b && python3 -m pytest -k test_c";
    project.run(&format!("-- sh -c '{script}'")).exits(0).prints("4 deselected");
    assert_eq!(project.counts(), "1 passed, 1 deselected, 2 left out");
    project.run("-j 2 -- pytest -k test_a").exits(0);
    assert_eq!(project.read("started"), "c");
}

#[test]
fn a_share_is_resumed_retried_and_sharded() {
    let source = TESTS.replace("test_a(): pass", "test_a(): os.abort()");
    let project = Project::with_tests(
        &source.replace("test_c(): pass", "test_c(): assert open('started').read() == 'acnewc'"),
    );
    plan(&project, &IDS, "d.d", false);
    project.run("--plan plan.json --retries 1 -- pytest").exits(1);
    assert_eq!(project.counts(), "1 passed, 1 flaky, 1 crashed, 1 left out");

    let project = Project::with_tests(TESTS);
    plan(&project, &IDS, "..d", false);
    for shard in 1..=2 {
        project
            .gpumatrix(&format!("run --allow-no-gpu --plan plan.json --shard {shard}/2 -- pytest"))
            .exits(0)
            .prints("1 passed");
    }
    assert_eq!(project.counts(), "2 passed, 2 left out");
}

#[test]
fn a_tie_runs_whole_and_is_recorded_with_the_start_up() {
    let tied = TESTS.replace("def test_a", "@pytest.mark.xdist_group('g')\ndef test_a");
    let mut project = Project::with_tests(
        &tied.replace("def test_c", "@pytest.mark.xdist_group('g')\ndef test_c"),
    );
    plan(&project, &IDS, "..d", false);
    project.write("conftest.py", "import time\ntime.sleep(1)");
    let start = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() - 60_000;
    project
        .env("GPUMATRIX_JOB_START", start.to_string())
        .run("--plan plan.json -- pytest")
        .exits(0);
    assert_eq!(project.read("started"), "acnew");
    let matrix = project.matrix();
    assert_eq!(matrix.suites[0].ties, [[0, 2]]);
    assert!(matrix.suites[0].columns[0].startup_ms >= 1000);
    assert!(matrix.rows[0].setup_ms.unwrap() > 59_000);
    project.env("GPUMATRIX_JOB_START", (start / 1000).to_string()).run("-- pytest").exits(0);
    assert!(project.matrix().rows[0].setup_ms.is_none_or(|ms| ms < 3_600_000));
}

#[test]
fn the_coverage_gate_is_left_to_runs_that_spare_nothing() {
    let project = Project::with_tests(&format!("{TESTS}def unused():\n    pass\n"));
    let line = "--plan plan.json -- pytest --cov=. --cov-fail-under 100";
    plan(&project, &IDS, "d.d", false);
    project.run(line).exits(0).prints("the coverage gate is not applied");
    plan(&project, &IDS, "ddd", false);
    project.run(line).exits(1);
}

#[test]
fn a_whole_suite_that_is_spared_is_not_started() {
    let project = Project::with_tests(TESTS);
    let line = "--plan plan.json --junit out.xml -- pytest --junitxml out.xml";
    plan(&project, &IDS, "...", true);
    project.run(line).exits(0).says("the plan spares the suite");
    assert_eq!((project.counts(), project.read("started")), ("3 left out".into(), String::new()));
    plan(&project, &IDS, "..d", true);
    project.run(line).exits(0);
    assert_eq!(project.counts(), "4 passed");
}

#[test]
fn a_plan_of_another_commit_is_refused() {
    let mut project = Project::with_tests(TESTS);
    plan(&project, &IDS, "..d", false);
    project.env("GPUMATRIX_COMMIT", "bbb");
    project.run("--plan plan.json -- pytest").exits(2).says("a plan for commit aaa");
    project.write("event.json", json!({"pull_request": {"head": {"sha": "aaa"}}}).to_string());
    let event = project.path("event.json");
    project.env("GITHUB_EVENT_PATH", event).run("--plan plan.json -- pytest").exits(0);
    // The plan was made on the test merge, and the job has checked out the head.
    project.write(
        "plan.json",
        project.read("plan.json").replace(r#""commit":"aaa""#, r#""commit":"merge","head":"aaa""#),
    );
    project.run("--plan plan.json -- pytest").exits(0).prints("2 deselected");
    project.run("--plan plan.json --row other -- pytest").exits(0).prints("4 passed");
}
