//! What a run is judged by and compared with, when other runs, branches and commits are around.

use serde_json::json;

use crate::fixtures::fleet::HEAD;
use crate::fixtures::mock::Mock;
use crate::support::Project;

#[test]
fn own_rules_are_the_pull_requests_and_the_rows_stay_ours() {
    let project = Project::with_tests("def test_a(): assert False\ndef test_b(): pass");
    let excused = "rules: [{tests: ['*test_a'], xfail: true, reason: known}]";
    project.write("gpumatrix.yml", excused).run("-- pytest").exits(0);
    project.write("gpumatrix.yml", "rows: [{id: local}]");
    project.gpumatrix("merge gpumatrix-reports").exits(1);
    project.gpumatrix("merge gpumatrix-reports --own-rules").exits(0).prints("1 xfailed");
    project.write("gpumatrix.yml", "rows: [{id: local}, {id: other}]");
    project.gpumatrix("merge gpumatrix-reports --own-rules").exits(4);

    // A pull request that takes a rule away is not excused by it.
    project.write("gpumatrix.yml", "rules: []").run("-- pytest").exits(1);
    project.write("gpumatrix.yml", excused);
    project.gpumatrix("merge gpumatrix-reports").exits(0);
    project.gpumatrix("merge gpumatrix-reports --own-rules").exits(1);
}

#[test]
fn a_forks_run_that_never_started_gets_no_verdict_and_a_cancelled_one_is_red() {
    let (mut project, mock) = (Project::new(), Mock::start());
    project.talk_to(&mock.url, "test-token");
    let mut publish = |conclusion: &str| {
        let run = json!({"id": 5, "conclusion": conclusion, "head_sha": HEAD, "head_branch": "f", "head_repository": {"full_name": "fork/r"}});
        project.on_event("workflow_run", &json!({"workflow_run": run})).gpumatrix("publish")
    };
    publish("action_required").exits(0).says("awaits a maintainer's approval");
    publish("skipped").exits(0).says("no result to publish");
    assert!(mock.state().requests.is_empty());

    // A newer push has cancelled it, and the comment is that push's.
    mock.state().head = "2".repeat(40);
    publish("cancelled").exits(4);
    assert!(mock.ours().is_empty());
    mock.state().head = HEAD.into();
    publish("cancelled").exits(4);
    assert_eq!(mock.ours().len(), 1);
    assert!(mock.state().posted["check-runs"].iter().all(|run| run["conclusion"] == "failure"));
}
