//! What a matrix must have to be green: the right run, every suite, and the size of its baseline.

use serde_json::{Value, json};

use crate::fixtures::assert_has;
use crate::fixtures::fleet::{HEAD, failed, fleet, passed, skipped};
use crate::fixtures::mock::Mock;
use crate::support::Project;

const FAILS_IF_BROKEN: &str =
    "def test_a(): assert not os.getenv('BROKEN'), 'broken'\ndef test_b(): pass";

/// Adds a report to those that are there.
fn add_report(project: &mut Project, variables: &[(&str, &str)], line: &str) {
    for (name, value) in variables {
        project.env(name, value);
    }
    project.gpumatrix(&format!("run --allow-no-gpu {line}"));
    for (name, _) in variables {
        project.unset(name);
    }
}

#[test]
fn a_report_of_another_run_neither_fills_nor_replaces_a_row() {
    let mut project = Project::with_tests(FAILS_IF_BROKEN);
    add_report(&mut project, &[("GITHUB_RUN_ID", "7")], "--attempt 2 -- pytest");
    project.env("GITHUB_RUN_ID", "8");
    project.gpumatrix("merge gpumatrix-reports").exits(4).prints("no report of this workflow run");
    project.gpumatrix("merge gpumatrix-reports --run 7 -o chosen.gmx").exits(0);
    project.gpumatrix("publish chosen.gmx --dry-run").exits(0);

    add_report(&mut project, &[("GITHUB_RUN_ID", "8"), ("BROKEN", "1")], "-- pytest");
    project.gpumatrix("merge gpumatrix-reports").exits(1).prints("workflow run 7 is ignored");
    project.env("GITHUB_RUN_ID", "9");
    project.gpumatrix("publish chosen.gmx --dry-run").exits(4).prints("of workflow run 8");
    project.on_event("workflow_run", &json!({"workflow_run": {"id": 7}}));
    project.gpumatrix("merge gpumatrix-reports").exits(0);
}

#[test]
fn only_the_same_job_replaces_a_failure_and_it_stays_visible() {
    let mut project = Project::with_tests(FAILS_IF_BROKEN);
    add_report(&mut project, &[("GITHUB_JOB", "sanitizer"), ("BROKEN", "1")], "-- pytest");
    add_report(&mut project, &[("GITHUB_JOB", "plain")], "--attempt 2 -- pytest");
    project.gpumatrix("merge gpumatrix-reports").exits(1);
    add_report(&mut project, &[("GITHUB_JOB", "sanitizer")], "--attempt 2 -- pytest -k test_a");
    let why = "attempt 1 still counts, since the re-run did not repeat 1 test of it, such as test_it.py::test_b";
    project.gpumatrix("merge gpumatrix-reports").exits(1).prints(why);
    add_report(&mut project, &[("GITHUB_JOB", "sanitizer")], "--attempt 3 -- pytest");
    let comment = project.gpumatrix("merge gpumatrix-reports --format markdown").exits(0).stdout;
    assert_has(&comment, &["has been replaced", "test_a", "attempt 1: AssertionError: broken"]);
}

#[test]
fn a_command_that_came_twice_must_be_run_twice_again_only_in_ci() {
    for (ci, code) in [("true", 1), ("false", 0)] {
        let mut project = Project::with_tests(FAILS_IF_BROKEN);
        add_report(project.env("CI", ci), &[], "-- pytest");
        add_report(&mut project, &[("BROKEN", "1")], "-- pytest");
        add_report(&mut project, &[], "--attempt 2 -- pytest");
        project.gpumatrix("merge gpumatrix-reports").exits(code);
    }
}

#[test]
fn a_file_that_imports_on_the_re_run_replaces_its_error() {
    let mut project = Project::with_tests("assert not os.getenv('BROKEN')\ndef test_a(): pass");
    add_report(&mut project, &[("BROKEN", "1")], "-- pytest");
    project.gpumatrix("merge gpumatrix-reports").exits(1);
    add_report(&mut project, &[], "--attempt 2 -- pytest");
    project.gpumatrix("merge gpumatrix-reports").exits(0);
}

#[test]
fn a_suite_that_only_skips_is_incomplete_beside_one_that_runs() {
    let project = Project::with_tests("def test_a(): pass");
    project.write("test_gpu.py", "import pytest\npytest.importorskip('no_such_library')");
    let suites = "suites: {core: {command: python -m pytest test_gpu.py}, misc: {command: python -m pytest test_it.py}}";
    project.write("gpumatrix.yml", suites).run("").exits(4);
    project.gpumatrix("merge gpumatrix-reports").exits(4).prints("suite core: no test ran");
}

/// Merges a night on which the first `running` of ten tests ran, and the rest came to `others`.
fn night(
    project: &Project,
    time: u64,
    running: usize,
    others: &Value,
    options: &str,
) -> (i32, String) {
    let names: Vec<_> = (0..10).map(|number| format!("test_{number}")).collect();
    project.report_all(&fleet(1), &json!({"commit": HEAD, "time": time}), |_| {
        let each = names.iter().enumerate();
        each.map(|(at, name)| (&**name, if at < running { passed() } else { others.clone() }))
            .collect()
    });
    let merged = project.gpumatrix(&format!("merge reports -o matrix.gmx {options}"));
    (merged.code, merged.stdout)
}

#[test]
fn a_suite_that_shrank_stays_incomplete_until_its_epoch_is_raised() {
    let project = Project::new();
    project.configure(&fleet(1), "history: kept");
    let gone = skipped("no library");
    assert_eq!(night(&project, 1, 10, &gone, "").0, 0);
    for time in [2, 3] {
        let (code, text) = night(&project, time, 4, &gone, "");
        assert_eq!(code, 4);
        assert_has(
            &text,
            &["4 tests ran, down from 10; if that is meant, set the suite's `epoch` to 1"],
        );
    }
    project.configure(&fleet(1), "history: kept\nsuites: {default: {epoch: 1}}");
    assert_eq!(night(&project, 4, 4, &gone, "").0, 0);
    assert_eq!(night(&project, 5, 1, &gone, "").0, 4);
}

#[test]
fn a_smaller_loss_is_in_the_headline_and_a_rules_skip_is_no_loss() {
    let project = Project::new();
    project.configure(&fleet(1), "");
    night(&project, 1, 10, &passed(), "--history kept");
    let (code, text) =
        night(&project, 2, 1, &json!({"outcome": "skipped_by_rule"}), "--history kept");
    assert!(code == 0 && !text.contains("fewer"), "{text}");
    night(&project, 3, 10, &passed(), "--history kept");
    let (code, text) = night(&project, 4, 5, &skipped("no library"), "--history kept");
    assert_eq!(code, 0);
    assert_has(&text, &["As expected on 1 row; a row ran 5 tests fewer than in the baseline"]);
}

#[test]
fn a_lost_session_or_suite_is_incomplete() {
    let mut project =
        Project::with_tests("def test_a(): pass\ndef test_b(): pass\ndef test_c(): pass");
    for line in ["-- pytest", "-- pytest -k test_a", "--suite other -- pytest"] {
        add_report(&mut project, &[], line);
    }
    project.gpumatrix("merge gpumatrix-reports -o main.gmx").exits(0);
    project.run("-- pytest");
    let merge = "merge gpumatrix-reports --baseline main.gmx";
    project.gpumatrix(merge).exits(4).prints("lacks 1 session").prints("suite other: no report");
    project.write("gpumatrix.yml", "rows: [{id: local}]\nsuites: {default: {epoch: 1}}");
    project.gpumatrix(merge).exits(0);
}

#[test]
fn artifacts_hold_both_merge_and_publish_to_the_last_size_that_was_reported() {
    let (mut project, mock) = (Project::new(), Mock::start());
    project.configure(&fleet(1), "");
    night(&project, 1, 10, &passed(), "");
    mock.state().upload(&project.bytes("matrix.gmx"), "main", 1);
    project.write("cancelled/none.jsonl", "").gpumatrix("merge cancelled -o matrix.gmx").exits(4);
    mock.state().upload(&project.bytes("matrix.gmx"), "main", 1);

    project.talk_to(&mock.url, "test-token").on_pull_request(HEAD);
    assert_eq!(night(&project, 2, 4, &skipped("no library"), "").0, 0);
    project.gpumatrix("publish matrix.gmx").exits(4);
    assert_has(&mock.ours()[0], &["down from 10"]);
    assert_eq!(night(&project, 2, 4, &skipped("no library"), "--history artifacts:").0, 4);
    assert!(!project.path("artifacts:").exists());
}

#[test]
fn a_row_with_no_vote_explains_only_the_failure_of_its_own_job() {
    let (mut project, mock, rows) = (Project::new(), Mock::start(), fleet(2));
    let config = json!({"rows": [{"id": rows[0].id}, {"id": rows[1].id, "required": false}]});
    project.write("gpumatrix.yml", config.to_string());
    project.report_all(&rows, &json!({"commit": HEAD, "time": 1}), |machine| {
        vec![("test_a", if machine.id == rows[0].id { passed() } else { failed("wrong") })]
    });
    project.gpumatrix("merge reports -o matrix.gmx").exits(0);
    project.talk_to(&mock.url, "test-token").on_pull_request(HEAD).env("GITHUB_RUN_ID", "10");
    let job = |row: &str| json!({"name": format!("test {row}"), "status": "completed", "conclusion": "failure"});
    mock.state().jobs = vec![job(&rows[1].id)];
    project.gpumatrix("publish matrix.gmx --jobs failure").exits(0);
    project.gpumatrix("publish matrix.gmx --jobs cancelled").exits(4);
    mock.state().jobs.push(job(&rows[0].id));
    project.gpumatrix("publish matrix.gmx --jobs failure").exits(4);
    assert_has(&mock.ours()[0], &["its job did not succeed"]);
}

#[test]
fn publish_holds_each_session_to_the_plan_as_merge_does() {
    let (project, rows) = (Project::new(), fleet(1));
    let with_python = |version: &str| {
        let python = json!({"facts": {"python.version": version}});
        let report = rows[0].report(&json!({"time": 1}), &[("test_a", passed())]);
        report.replace(r#""python":{}"#, &format!(r#""python":{python}"#))
    };
    project
        .write("reports/1.jsonl", with_python("3.11"))
        .write("reports/2.jsonl", with_python("3.13"));
    project.gpumatrix("merge reports -o unplanned.gmx").exits(0);
    for (least, code) in [("3.10", 0), ("3.12", 4)] {
        let row = json!({"id": rows[0].id, "expect": format!("python.version >= {least}")});
        project.write("gpumatrix.yml", json!({"rows": [row]}).to_string());
        project.gpumatrix("merge reports").exits(code);
        project.gpumatrix("publish unplanned.gmx --dry-run --tier any").exits(code);
    }
}
