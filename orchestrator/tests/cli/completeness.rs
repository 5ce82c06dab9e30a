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
    project.gpumatrix("merge gpumatrix-reports").exits(1).prints("another job does not replace it");
    let partial = [("GITHUB_JOB", "sanitizer"), ("PYTEST_ADDOPTS", "-k test_a")];
    add_report(&mut project, &partial, "--attempt 2 -- pytest");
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
    let mut project = Project::with_tests(
        "assert not os.getenv('BROKEN')\n@pytest.mark.skip\ndef test_a(): pass",
    );
    project.write("test_other.py", "def test_b(): pass");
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
        assert_has(&text, &["4 tests ran, down from 10;", "give the suite epoch: 1"]);
    }
    project.configure(&fleet(1), "history: kept\nsuites: {default: {epoch: 1}}");
    let (code, text) = night(&project, 4, 4, &gone, "");
    assert!(code == 0 && text.contains("sizes are not compared: the epoch is 1"), "{text}");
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
    assert_has(&text, &["As expected on 1 row; 1 row ran 5 tests fewer than in the baseline"]);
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
    project
        .gpumatrix(merge)
        .exits(4)
        .prints("1 session of the baseline ran no test")
        .prints("suite other: no report");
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
    mock.refuse("/jobs", 403);
    project.gpumatrix("publish matrix.gmx --jobs failure").exits(4);
    mock.state().jobs[0]["conclusion"] = json!("success");
    project.gpumatrix("publish matrix.gmx --jobs failure").exits(4);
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

#[test]
fn another_leg_of_a_job_is_no_re_run_but_another_folder_is() {
    let mut project = Project::with_tests(FAILS_IF_BROKEN);
    let line = |attempt: u32, leg: &str| {
        let folder = format!(
            "--basetemp={}",
            std::env::temp_dir().join(format!("leg-{leg}-{}", std::process::id())).display()
        );
        format!(
            "--attempt {attempt} -- env LEG={leg} pytest {folder}{attempt}x --junitxml out-{attempt}.xml"
        )
    };
    add_report(project.env("GITHUB_JOB", "test"), &[("BROKEN", "1")], &line(1, "nvrtc"));
    add_report(&mut project, &[], &line(2, "llvm"));
    project
        .gpumatrix("merge gpumatrix-reports")
        .exits(1)
        .prints("another command than env LEG=nvrtc");
    add_report(&mut project, &[], &line(3, "nvrtc"));
    project.gpumatrix("merge gpumatrix-reports").exits(0);
}

#[test]
fn a_session_that_only_skips_is_lost_and_an_xfail_that_never_runs_is_no_test() {
    let mut project = Project::with_tests(
        "if os.getenv('GONE') and os.getenv('CUDA'): pytest.importorskip('no_such_library')
@pytest.mark.xfail(bool(os.getenv('UNRUN')), reason='later', run=False)
@pytest.mark.parametrize('number', range(9))
def test_many(number): pass
def test_one(): pass",
    );
    let script = "-- sh -c 'python -m pytest; CUDA=1 python -m pytest; true'";
    project.run(script).exits(0);
    project.gpumatrix("merge gpumatrix-reports -o main.gmx").exits(0);
    for (variable, loss) in
        [("GONE", "1 session of the baseline"), ("UNRUN", "1 test ran, down from 10")]
    {
        project.env(variable, "1").run(script);
        project
            .unset(variable)
            .gpumatrix("merge gpumatrix-reports --baseline main.gmx")
            .exits(4)
            .prints(loss);
    }
}

#[test]
fn a_rule_clears_a_loss_that_main_already_has() {
    let project = Project::new();
    project.configure(&fleet(1), "history: kept");
    let nights = [(1, 10, "skipped"), (2, 1, "skipped"), (3, 1, "skipped_by_rule")];
    let codes = nights.map(|(time, running, rest)| {
        night(&project, time, running, &json!({"outcome": rest}), "").0
    });
    assert_eq!(codes, [0, 4, 0]);
}

#[test]
fn no_baseline_is_said_and_one_that_cannot_be_read_is_incomplete() {
    let project = Project::new();
    project.configure(&fleet(1), "history: kept");
    let (code, text) = night(&project, 1, 10, &passed(), "");
    assert!(code == 0 && text.contains("There is no baseline"), "{text}");
    let stored = project.path("kept").read_dir().unwrap().next().unwrap().unwrap().path();
    let whole = std::fs::read(&stored).unwrap();
    std::fs::write(&stored, &whole[..30]).unwrap();
    let (code, text) = night(&project, 2, 1, &skipped("no library"), "");
    assert!(code == 4 && text.contains("the baseline cannot be read"), "{text}");
    std::fs::write(&stored, whole).unwrap();
    assert_has(&night(&project, 3, 1, &skipped("no library"), "").1, &["down from 10"]);
}

#[test]
fn each_suite_finds_its_own_size_in_a_shared_history() {
    let mut project = Project::with_tests(
        "@pytest.mark.parametrize('n', range(int(os.environ['N'])))\ndef test_a(n): pass",
    );
    for (suite, size, code) in [("gpu", "9", 0), ("lint", "1", 0), ("gpu", "1", 4)] {
        project.write("gpumatrix.yml", format!("rows: [{{id: local}}]\nsuites: {{{suite}: {{}}}}"));
        project.env("N", size).run("-- pytest").exits(0);
        project.gpumatrix("merge gpumatrix-reports --history kept").exits(code);
    }
}

#[test]
fn a_cut_off_file_is_not_taken_for_the_sessions_own_of_that_name() {
    let project = Project::with_tests("def test_a(): pass");
    project
        .gpumatrix("run --allow-no-gpu -o all/h100 -- pytest --junitxml all/h100/py/results.xml")
        .exits(0);
    project.write("all/h100/cpp/results.xml", "<testsuite><testcase name='a'/>");
    project.gpumatrix("merge all").exits(4).prints("cut off");
}
