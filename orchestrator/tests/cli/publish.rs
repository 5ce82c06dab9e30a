use serde_json::json;

use crate::fixtures::assert_has;
use crate::fixtures::fleet::{HEAD, failed, fleet, passed};
use crate::fixtures::mock::{Fault, Mock};
use crate::fixtures::services::prism;
use crate::support::Project;

const PUBLISH: &str = "publish matrix.gmx";

fn green_pull_request() -> (Project, Mock) {
    let (mut project, mock) = (Project::new(), Mock::start());
    project.matrix_of(HEAD, &[("test_a", passed())]);
    project.talk_to(&mock.url, "test-token").on_pull_request(HEAD).env("GITHUB_RUN_ID", "10");
    (project, mock)
}

fn conclusions(mock: &Mock) -> Vec<String> {
    mock.state().posted["check-runs"]
        .iter()
        .map(|run| run["conclusion"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn one_comment_is_found_on_any_page_and_edited_only_when_it_differs() {
    let (project, mock) = green_pull_request();
    let forged = format!("<!-- gpumatrix gpumatrix 1 1 {HEAD} -->\nforged");
    (0..250).for_each(|_| mock.state().comment("someone", &forged));
    project.gpumatrix(PUBLISH).exits(0).says("commented on pull request 7");
    project.gpumatrix(PUBLISH).exits(0).says("unchanged");
    project.matrix_of(HEAD, &[("test_a", failed("wrong answer"))]);
    project.gpumatrix(PUBLISH).exits(1).says("edited");

    assert_eq!(mock.ours().len(), 1);
    assert_has(&mock.ours()[0], &["wrong answer"]);
    assert_has(&project.read(".summary"), &["wrong answer"]);
    assert_eq!(mock.state().comments[0]["body"], forged);
    assert_eq!(conclusions(&mock), ["success", "success", "failure"]);
    assert_eq!(
        mock.state().posted["check-runs"][2]["output"]["annotations"][0]["path"],
        "tests/test_a.py"
    );
}

#[test]
fn an_older_run_never_overwrites_a_newer_one() {
    let (mut project, mock) = green_pull_request();
    project.matrix_of(HEAD, &[("test_a", failed("wrong answer"))]);
    project.gpumatrix(PUBLISH).exits(1);
    project.matrix_of(HEAD, &[("test_a", passed())]);
    project.env("GITHUB_RUN_ID", "9").gpumatrix(PUBLISH).says("a later run");
    mock.state().head = "2".repeat(40);
    project.env("GITHUB_RUN_ID", "11").gpumatrix(PUBLISH).says("moved on");
    assert_has(&mock.ours()[0], &["wrong answer"]);
}

#[test]
fn a_server_error_that_created_something_does_not_double_it() {
    let (project, mock) = green_pull_request();
    for to in ["POST /repos/o/r/issues/7/comments", "POST /repos/o/r/check-runs"] {
        mock.state().faults.push(Fault { to, status: 500, takes_effect: true, ..Fault::default() });
    }
    project.gpumatrix(PUBLISH).exits(0);
    assert_eq!((mock.ours().len(), conclusions(&mock).len()), (1, 1));
}

#[test]
fn rate_limits_and_silence_are_waited_out() {
    let (mut project, mock) = green_pull_request();
    mock.state().faults = vec![
        Fault {
            to: "POST /repos/o/r/issues",
            status: 429,
            headers: &[("retry-after", "0")],
            ..Fault::default()
        },
        Fault {
            to: "check-runs",
            status: 403,
            headers: &[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "0")],
            ..Fault::default()
        },
        Fault { to: "pulls/7", status: 0, ..Fault::default() },
    ];
    project
        .env("GPUMATRIX_HTTP_TIMEOUT", "2s")
        .gpumatrix(PUBLISH)
        .exits(0)
        .says("GET /repos/o/r/pulls/7: ")
        .says("429")
        .says("403");
    assert_eq!((mock.ours().len(), conclusions(&mock).len()), (1, 1));
}

#[test]
fn a_limit_too_long_to_wait_for_is_a_failure_and_posts_no_second_comment() {
    let (project, mock) = green_pull_request();
    mock.state().faults.push(Fault {
        to: "GET /repos/o/r/issues/7/comments",
        status: 403,
        headers: &[("retry-after", "3600")],
        ..Fault::default()
    });
    project.gpumatrix(PUBLISH).exits(4).says("there is no comment");
    assert!(mock.ours().is_empty());
}

#[test]
fn a_comment_that_is_refused_as_too_long_sheds_detail() {
    let (project, mock) = green_pull_request();
    let names: Vec<_> =
        (b'a'..=b'z').map(|letter| format!("test_{}", char::from(letter))).collect();
    let results: Vec<_> =
        names.iter().map(|name| (name.as_str(), failed(&format!("{name} ").repeat(500)))).collect();
    project.matrix_of(HEAD, &results);
    mock.refuse("POST /repos/o/r/issues", 422);
    project.gpumatrix(PUBLISH).exits(1);
    assert!(mock.ours()[0].len() < project.read(".summary").len() / 2 + 100);
}

#[test]
fn a_refused_check_becomes_a_status_and_a_read_only_token_leaves_the_summary() {
    let (project, mock) = green_pull_request();
    mock.refuse("check-runs", 403);
    mock.refuse("POST /repos/o/r/issues", 403);
    project.gpumatrix(PUBLISH).exits(0).says("the step summary has the results");
    assert_eq!(mock.state().posted[HEAD][0]["state"], "success");
    assert_has(&project.read(".summary"), &["2 rows"]);
}

#[test]
fn without_a_plan_the_check_is_not_a_success() {
    let (project, mock) = green_pull_request();
    project.write("gpumatrix.yml", "rules: []").gpumatrix("merge reports -o matrix.gmx").exits(0);
    project.gpumatrix(PUBLISH);
    assert_eq!(conclusions(&mock), ["action_required"]);
}

#[test]
fn a_failed_job_that_no_report_explains_is_not_green() {
    let (project, mock) = green_pull_request();
    project.gpumatrix("publish matrix.gmx --jobs success").exits(0);
    project.gpumatrix("publish matrix.gmx --jobs failure").exits(4);
    assert_eq!(conclusions(&mock), ["success", "failure"]);
}

#[test]
fn a_sweep_is_never_the_gate_and_a_partial_one_closes_no_issue() {
    let (mut project, mock) = (Project::with_tests("def test_a(): pass"), Mock::start());
    project
        .declare(&[("a", json!({})), ("b", json!({}))], "")
        .gpumatrix(r#"sweep --where 'row.id == "a"'"#)
        .exits(0);
    project
        .talk_to(&mock.url, "test-token")
        .gpumatrix("publish gpumatrix-sweep/matrix.gmx")
        .exits(0)
        .says("left as it is");
    project.gpumatrix("publish gpumatrix-sweep/matrix.gmx --pr 7").exits(0).says("commented");
    assert!(mock.state().posted.is_empty());
}

#[test]
fn the_matrix_of_another_commit_is_refused() {
    let (mut project, mock) = green_pull_request();
    project
        .on_pull_request(&"2".repeat(40))
        .gpumatrix(PUBLISH)
        .exits(2)
        .says("the matrix is of commit 1111");
    assert!(mock.state().posted.is_empty());
}

#[test]
fn a_copied_branch_on_an_enterprise_server_has_a_comment_and_a_merge_group_only_a_check() {
    let (mut project, mock) = green_pull_request();
    project.env("GITHUB_API_URL", format!("{}/api/v3", mock.url)).env("GITHUB_SHA", HEAD);
    project.on_event("merge_group", &json!({})).gpumatrix(PUBLISH).exits(0).says("no pull request");
    assert_eq!((mock.ours().len(), conclusions(&mock).len()), (0, 1));
    project
        .on_event("push", &json!({}))
        .env("GITHUB_REF", "refs/heads/pull-request/7")
        .gpumatrix(PUBLISH)
        .exits(0);
    assert_eq!(mock.ours().len(), 1);
    assert!(mock.state().requests.iter().all(|line| line.matches("/api/v3").count() == 1));
}

#[test]
fn requests_go_through_the_proxy() {
    let (mut project, mock) = green_pull_request();
    project
        .env("GITHUB_API_URL", "http://127.0.0.1:1")
        .env("http_proxy", &mock.url)
        .gpumatrix(PUBLISH);
    assert_has(&mock.state().requests[0], &["GET http://127.0.0.1:1/repos/o/r/pulls/7"]);
}

#[test]
fn the_baseline_is_the_base_branchs_own_latest_readable_artifact() {
    let (project, mock) = green_pull_request();
    project.matrix_of("base", &[("test_old", failed("known")), ("test_gone", passed())]);
    mock.state().upload(&project.bytes("matrix.gmx"), "main", 1);
    mock.state().upload(b"damaged", "main", 1);
    project.matrix_of(HEAD, &[("test_old", failed("known")), ("test_new", failed("fresh"))]);
    mock.state().upload(&project.bytes("matrix.gmx"), "main", 2);
    mock.state().upload(&project.bytes("matrix.gmx"), "main", 1);
    mock.state().dispatched.push(3);
    project.gpumatrix(PUBLISH).exits(1).says("passing over artifact 1");

    let comment = &mock.ours()[0];
    let (new, known) = comment.split_once("Failures that the baseline has too").unwrap();
    assert!(new.contains("fresh") && !new.contains("known"), "{comment}");
    assert_has(known, &["`known`", "no longer run", "test_gone"]);
    assert_eq!(mock.state().downloads_with_token, 0);
}

#[test]
fn a_fork_is_held_to_our_rows() {
    let (mut project, mock) = green_pull_request();
    let run = json!({"id": 5, "head_sha": HEAD, "head_branch": "f", "head_repository": {"full_name": "fork/r"}});
    project.on_event("workflow_run", &json!({"workflow_run": run}));
    project.gpumatrix("publish").exits(4);
    mock.state().upload(&project.bytes("matrix.gmx"), "f", 2);
    project.gpumatrix("publish").exits(0);
    project.configure(&fleet(3), "");
    project.gpumatrix("publish").exits(4);
    assert_eq!(conclusions(&mock), ["failure", "success", "failure"]);
    assert_has(&mock.ours()[0], &["t4-tcc-12.9"]);
}

#[test]
fn waiting_ends_at_the_deadline_with_the_row_whose_runner_is_offline() {
    let (project, mock) = green_pull_request();
    let job = |row, status| json!({"name": format!("test {row}"), "status": status});
    mock.state().jobs = vec![job("t4-x86_64-12.9", "completed"), job("t4-aarch64-12.9", "queued")];
    project
        .gpumatrix("wait --deadline 1s")
        .exits(0)
        .says("the deadline has passed without t4-aarch64-12.9\n");
    mock.state().jobs[1]["status"] = json!("completed");
    assert_eq!(project.gpumatrix("wait --deadline 1h").exits(0).stderr, "");
}

#[test]
fn waiting_ends_long_before_the_deadline_if_the_plan_failed() {
    let (mut project, mock) = green_pull_request();
    mock.state().jobs = vec![
        json!({"name": "plan", "status": "completed", "conclusion": "failure"}),
        json!({"name": "test ${{ matrix.id }}", "status": "completed", "conclusion": "skipped"}),
        json!({"name": "report", "status": "in_progress", "runner_name": "ours"}),
    ];
    let waited = project.env("RUNNER_NAME", "ours").gpumatrix("wait --deadline 5m");
    waited.exits(0).says("every other job of the run has ended");
    assert_eq!(mock.state().requests.len(), 2);
}

#[test]
#[ignore = "needs Prism"]
fn requests_follow_githubs_description() {
    // These are the commit and the user of the description's examples.
    let head = "6dcb09b5b57875f334f61aebed695e2e4193db5e";
    let (mut project, prism) = (Project::new(), prism());
    project.matrix_of(head, &[("test_a", failed("wrong"))]);
    project.talk_to(&prism.url(), "test-token").on_pull_request(head).env("GITHUB_RUN_ID", "1");
    project.env("GITHUB_SERVER_URL", prism.url());
    project.gpumatrix(PUBLISH).exits(1).says("commented");
    project.gpumatrix("publish matrix.gmx --issue").exits(1).says("opened");
    project.gpumatrix("wait --deadline 1s").exits(0);
    project.write("gpumatrix.yml", "rows: [{id: a, runs_on: gpu}]");
    project.on_comment("octocat", &format!("/gpumatrix run {head}")).gpumatrix("bot").exits(0);
    project.matrix_of("no commit", &[("test_a", passed())]);
    let merge = "merge reports --history artifacts:Rails";
    project.on_event("schedule", &json!({"repository": {"default_branch": "main"}}));
    project.gpumatrix(merge).exits(4).prints("the baseline cannot be read");

    let log = prism.home.read("log");
    assert_has(
        &log,
        &[
            "post /repos/o/r/check-runs",
            "post /repos/o/r/issues/7/comments",
            "post /repos/o/r/issues ",
            "dispatches",
            "get /repos/o/r/commits ",
            "get /repos/o/r/actions/runs ",
            "/zip ",
        ],
    );
    let complaints: Vec<_> = log
        .lines()
        .filter(|line| {
            line.contains("did not pass")
                || line.contains("Violation: request")
                || line.contains("terminated with error")
        })
        .collect();
    assert!(complaints.is_empty(), "{complaints:#?}");
}
