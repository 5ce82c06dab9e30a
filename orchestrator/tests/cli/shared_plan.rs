//! A budgeted plan's way from `plan` to the test jobs and the gate: against the mocks, and under act.

use serde_json::{Value, json};

use crate::fixtures::act::Act;
use crate::fixtures::artifact_service::ArtifactService;
use crate::fixtures::assert_has;
use crate::fixtures::fleet::{Machine, fleet, passed};
use crate::support::machines::H100;
use crate::support::{Finished, Project, REPOSITORY};

const TESTS: [&str; 8] = ["t0", "t1", "t2", "t3", "t4", "t5", "t6", "t7"];

/// A workflow run, after a full one.
struct Run {
    project: Project,
    service: ArtifactService,
    rows: Vec<Machine>,
    attempt: u32,
}

impl Run {
    fn new() -> Self {
        Self::of(fleet(2))
    }

    fn of(rows: Vec<Machine>) -> Self {
        let (mut project, service) = (Project::new(), ArtifactService::start());
        project.configure(&rows, "");
        project.report_all(&rows, &json!({"time": 1}), |_| TESTS.map(|it| (it, passed())).into());
        project.gpumatrix("merge reports --history history").exits(0);
        service.serve(&mut project, "job");
        project.env("GPUMATRIX_SHARE_PLAN", "true");
        Self { project, service, rows, attempt: 1 }
    }

    fn next_attempt(&mut self) {
        self.attempt += 1;
        self.project.env("GITHUB_RUN_ATTEMPT", self.attempt.to_string());
    }

    fn plan(&self, options: &str) -> Finished {
        self.project.gpumatrix(&format!("plan --history history {options}"))
    }

    /// The allotment that a job of that row gets, or null.
    fn fetch(&self, row: usize) -> Value {
        self.project.tool("rm", "-f fetched.json");
        let line = format!("fetch-plan fetched.json --row {}", self.rows[row].id);
        self.project.gpumatrix(&line).exits(0);
        let text = std::fs::read(self.project.path("fetched.json")).unwrap_or("null".into());
        serde_json::from_slice::<Value>(&text).unwrap()["allotment"].clone()
    }

    /// The row's job fetches its plan, passes its share, and uploads that.
    fn job(&self, row: usize) {
        let (allotment, machine) = (self.fetch(row), &self.rows[row]);
        let choices = allotment["suites"][0]["rows"][&machine.id].as_str().unwrap_or("dddddddd");
        let results = TESTS.into_iter().zip(choices.chars()).map(|(test, choice)| {
            (test, if choice == '.' { json!({"outcome": "left_out"}) } else { passed() })
        });
        let report = machine.report(&json!({"time": 2}), &results.collect::<Vec<_>>());
        let report = report.replace(r#""attempt":1"#, &format!(r#""attempt":{}"#, self.attempt));
        let name = format!("gpumatrix-report-{row}-{}", self.attempt);
        self.service.put(&name, &[("report.jsonl", &report)]);
    }

    fn jobs(&self) {
        self.job(0);
        self.job(1);
    }

    fn gate(&self, options: &str) -> Finished {
        self.project.gpumatrix(&format!("gate {options}"))
    }
}

#[test]
fn a_job_or_the_gate_that_runs_again_has_the_same_plan() {
    let mut run = Run::new();
    run.plan("").exits(0);
    assert!(run.service.names().is_empty() && run.fetch(0).is_null());
    run.plan("--budget 50%").exits(0).says("uploaded the plan");
    run.job(0);
    run.gate("").exits(4).prints("no report");
    run.next_attempt();
    run.job(1);
    run.gate("").exits(0).prints("spared 8 of 16 cells");
    run.next_attempt();
    run.gate("").exits(0).prints("spared 8 of 16 cells");
}

#[test]
fn a_later_plan_takes_the_place_of_an_earlier_one_even_if_it_is_full() {
    let mut run = Run::new();
    run.plan("--budget 50%").exits(0);
    run.jobs();
    // As text, attempt 9 would come after 10.
    run.attempt = 8;
    for (options, complaint) in [("--budget 90%", "does not spare"), ("", "has no budget")] {
        run.next_attempt();
        run.plan(options).exits(0);
        run.gate("").exits(4).prints(complaint);
        run.jobs();
        run.gate("").exits(0);
    }
    assert!(run.fetch(0).is_null());
}

#[test]
fn a_plan_that_does_not_arrive_costs_time_or_is_red() {
    let mut run = Run::new();
    run.service.store().faults.push(("CreateArtifact", 403));
    let failed = run.plan("--budget 50% --format github").exits(2).says("was not uploaded");
    assert!(!failed.stdout.contains("matrix="));
    run.plan("--budget 50%").exits(0);
    run.service.store().faults.push(("GET /blob/0", 404));
    run.jobs();
    run.service.store().faults.push(("GET /blob/0", 404));
    run.gate("").exits(4).prints("the run's plan is not known");
    // The first row ran everything.
    run.gate("").exits(0).prints("spared 4 of 16 cells");

    run.next_attempt();
    run.service.store().faults.push(("ListArtifacts", 403));
    run.plan("").exits(2).says("was not uploaded");
    run.service.store().artifacts.remove(0);
    run.gate("").exits(4).prints("has no budget");
}

#[test]
fn a_plan_is_only_for_the_gate_of_its_tier_and_rows() {
    let run = Run::new();
    run.plan("--budget 50% --tier quick").exits(0);
    run.jobs();
    run.gate("--tier quick").exits(0);
    let first = format!("--where 'row.id == \"{}\"'", run.rows[0].id);
    for options in [String::new(), format!("--tier quick {first}")] {
        run.gate(&options).exits(4).prints("another tier or other rows");
    }

    // A job whose row two plans have runs everything.
    assert!(run.fetch(0).is_object());
    run.plan("--budget 50% --tier other").exits(0);
    assert!(run.fetch(0).is_null());
}

#[test]
fn the_job_for_rows_past_256_may_be_skipped_only_if_idle_rows_empty_it() {
    for (count, code) in [(257, 0), (256, 4)] {
        let each = (0..count).map(|row| Machine { id: format!("r{row}"), facts: json!({}) });
        let run = Run::of(each.collect());
        let rows: Vec<_> =
            run.rows.iter().map(|it| json!({"id": it.id, "startup": "1m"})).collect();
        run.project.write("gpumatrix.yml", json!({"rows": rows}).to_string());
        run.project.write(".gitignore", "history\nreports").commit();
        run.plan("--budget 1s --since HEAD --format github").exits(0).prints("count=1\n");
        let idle = run.fetch(0)["idle_rows"].as_array().unwrap().clone();
        run.job(run.rows.iter().position(|row| !idle.contains(&json!(row.id))).unwrap());
        run.gate("--jobs success,success").exits(0);
        run.gate("--jobs success,success,skipped").exits(code);
    }
}

const EIGHT_TESTS: &str =
    "import pytest\n@pytest.mark.parametrize('n', range(8))\ndef test_a(n): pass";

/// Runs the `workflow` on main, keeps its matrix, and commits a change that touches no test.
fn after_a_run_of_main(act: &mut Act, project: &Project, workflow: &str) -> Value {
    let main = project.commit();
    let push =
        json!({"ref": "refs/heads/main", "after": main, "repository": {"default_branch": "main"}});
    act.run(project, "push", &push, workflow).exits(0).prints("not for the default branch");
    let matrix = act.file_in("gpumatrix-matrix");
    act.github.state().upload_run(&matrix, "main", &main);
    project.write(".git/main.gmx", matrix).write("library.py", "");
    act.run_id += 1;
    let mut event = act.pull_request_event(project);
    event["pull_request"]["base"]["sha"] = json!(main);
    event
}

#[test]
#[ignore = "needs act"]
fn the_generated_workflows_need_only_a_budget_in_the_config() {
    let (mut act, mut project) = (Act::new(), Project::with_tests(EIGHT_TESTS));
    // However long each part takes here, two start-ups do not fit.
    let config = json!({
        "release": act.release.url, "budget": {"pull-request": "1%"},
        "rows": [{"id": "l4", "runs_on": "gpu"}, {"id": "t4", "runs_on": "gpu"}],
        "suites": {"tests": {"command": ["python", "-m", "pytest"]}},
    });
    project.pose_as(&H100).write("gpumatrix.yml", config.to_string()).gpumatrix("init").exits(0);
    let workflow = "-W .github/workflows/gpumatrix.yml";
    let event = after_a_run_of_main(&mut act, &project, workflow);
    let cost = project.gpumatrix("cost .git/main.gmx --format json").exits(0).json();
    assert_eq!([0, 1].map(|row| &cost["rows"][row]["startup_source"]), ["measured"; 2]);

    act.github.state().is_read_only = true;
    act.run(&project, "pull_request", &event, workflow).exits(0).prints("runs its share of 1%");
    let artifacts = act.artifacts().join(" ");
    assert_eq!(artifacts.matches("gpumatrix-report-").count(), 1, "{artifacts}");

    // That was a fork's token, so the forks workflow comments.
    let (matrix, head) = (act.file_in("gpumatrix-matrix"), act.github.state().head.clone());
    // The mock lists every artifact for every run.
    act.github.state().artifact(0)["name"] = json!("of-main");
    act.github.state().upload(&matrix, "f", 2);
    act.github.state().is_read_only = false;
    let run = json!({"id": act.run_id, "event": "pull_request", "head_sha": head, "head_branch": "f", "conclusion": "success", "head_repository": {"full_name": "fork/r"}});
    act.run_id += 1;
    let forks = "-W .github/workflows/gpumatrix-forks.yml";
    act.run(&project, "workflow_run", &json!({"workflow_run": run}), forks).exits(0);
    assert_has(
        &act.github.ours()[0],
        &["8 passed", "spared 8 of 16 cells", "1 row started no job"],
    );
}

#[test]
#[ignore = "needs act"]
fn a_projects_own_matrix_needs_one_more_job() {
    let (mut act, mut project) = (Act::new(), Project::new());
    project.pose_as(&H100).tool("cp", &format!("-r {REPOSITORY}/examples/adopted/. ."));
    project.tool(
        "cp",
        &format!("{REPOSITORY}/examples/variants/budgeted.yml .github/workflows/ci.yml"),
    );
    let config = json!({"release": act.release.url, "rows": ".github/workflows/ci.yml#test", "budget": {"pull-request": "1%"}});
    project.write("gpumatrix.yml", config.to_string()).write("tests/test_memory.py", EIGHT_TESTS);
    let event = after_a_run_of_main(&mut act, &project, "");
    act.run(&project, "pull_request", &event, "").exits(0);
    assert_has(&act.github.ours()[0], &["8 passed", "spared 8 of 16 cells"]);
}
