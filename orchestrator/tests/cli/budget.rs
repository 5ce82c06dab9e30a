//! `plan --budget`: when it applies, and what it learns from a history, from git and from GitHub.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::fixtures::fleet::{Machine, failed, fleet, passed};
use crate::fixtures::mock::Mock;
use crate::support::Project;
use crate::support::machines::H100;

const TESTS: usize = 40;

fn ids() -> Vec<String> {
    (0..TESTS).map(|test| format!("tests/test_{}.py::t{test:02}", test / 10)).collect()
}

impl Project {
    /// Merges a run on four rows, in which each of `failing` fails on the last.
    fn record(&self, origin: &Value, failing: &[usize], options: &str) {
        let (fleet, ids) = (fleet(4), ids());
        self.report_all(&fleet, origin, |machine: &Machine| {
            let fails = |test| machine.id == fleet[3].id && failing.contains(&test);
            (0..TESTS)
                .map(|test| (&*ids[test], if fails(test) { failed("wrong") } else { passed() }))
                .collect()
        });
        self.gpumatrix(&format!("merge reports {options}")).exits(i32::from(!failing.is_empty()));
    }

    /// The row and test of each planned cell.
    fn cells(&self, options: &str) -> BTreeSet<(String, String)> {
        let lines = self.gpumatrix(&format!("plan --format jsonl {options}")).exits(0).stdout;
        let cell = |line| {
            let cell: Value = serde_json::from_str(line).unwrap();
            assert_eq!(cell["suite"], "default");
            (cell["row"].as_str().unwrap().to_owned(), cell["test"].as_str().unwrap().to_owned())
        };
        lines.lines().map(cell).collect()
    }

    fn rows_running(&self, test: usize, options: &str) -> usize {
        self.cells(options).iter().filter(|(_, id)| *id == ids()[test]).count()
    }
}

/// With one run of main in its history, which is of the commit that it returns.
fn project(config: &str) -> (Project, String) {
    let project = Project::new();
    project.configure(&fleet(4), &format!("history: .history\n{config}"));
    project.write("tests/test_1.py", "").write("tests/test_2.py", "");
    project.write(".git/info/exclude", "reports\n*.gmx");
    let commit = project.commit();
    project.record(&json!({"commit": commit, "time": 1}), &[], "--tier pull-request -o main.gmx");
    (project, commit)
}

fn pull_request(project: &mut Project, base: &str, labels: &Value) {
    let pull = json!({"number": 7, "head": {"ref": "f"}, "base": {"ref": "main", "sha": base}, "labels": labels});
    project.on_event("pull_request", &json!({"pull_request": pull}));
}

#[test]
fn the_configs_budget_is_for_its_tiers_pull_requests_and_the_option_always_applies() {
    let (mut project, base) = project("budget: {pull-request: 25%}");
    let counts = |project: &Project| {
        ["--tier pull-request", "--tier nightly", "--budget 50%"].map(|it| project.cells(it).len())
    };
    assert_eq!(counts(&project), [160, 160, 80]);
    project.gpumatrix("plan --tier pull-request").exits(0).says("not for the default branch");
    project
        .env("GITHUB_REF_NAME", "gh-readonly-queue/main/pr-7")
        .on_event("merge_group", &json!({}));
    assert_eq!(counts(&project), [160, 160, 80]);
    pull_request(&mut project, &base, &json!([{"name": "bug"}]));
    assert_eq!(counts(&project), [40, 160, 80]);
    assert_eq!(project.cells("").len(), 160, "the bot names no tier");
    assert_eq!(project.cells("--tier pull-request"), project.cells("--tier pull-request --seed 7"));
    assert_ne!(project.cells("--tier pull-request"), project.cells("--tier pull-request --seed 8"));
    pull_request(&mut project, &base, &json!([{"name": "gpumatrix-full"}]));
    assert_eq!(counts(&project), [160, 160, 80]);
}

#[test]
fn what_cannot_be_known_is_a_full_run_and_a_mistake_is_refused() {
    let (mut project, _) = project("");
    assert_eq!(project.cells("--budget 80ms").len(), 80);
    project.gpumatrix("plan --budget 1%").exits(0).says("over the budget of 1%").says("40 cells");
    for wrong in ["0%", "101%", "25", "NaN%"] {
        project.gpumatrix(&format!("plan --budget {wrong}")).exits(2).says("is no budget");
    }
    project.gpumatrix("plan --budget 25% --since nowhere").exits(2).says("`nowhere`");
    let is_full = |project: &Project, options: &str, why: &str| {
        let plan = project
            .gpumatrix(&format!("plan --budget 25% --format json {options}"))
            .exits(0)
            .says(why)
            .json();
        assert!(plan.get("allotment").is_none() && plan["rows"].as_array().unwrap().len() == 4);
    };
    is_full(&project, "--history absent", "the history cannot be read");
    project.write("empty/.keep", "");
    is_full(&project, "--history empty", "no complete run");
    project
        .on_pull_request("abc")
        .on_event("pull_request", &json!({"pull_request": {"number": 7}}));
    is_full(&project, "", "what changed is not known");
}

#[test]
fn a_budget_that_does_not_apply_or_hold_is_explained() {
    let (without, _) = project("");
    without.gpumatrix("plan --seed 1").exits(0).says("neither --budget nor the config");

    let (project, base) = project("budget: {pull_request: 25%}");
    project.gpumatrix("plan --tier pull-request").exits(0).says("is for `pull_request`, not");
    project.write("tests/test_1.py", "# changed");
    project
        .gpumatrix(&format!("plan --budget 1% --since {base}"))
        .exits(0)
        .says("because tests/test_1.py may have new tests");
}

#[test]
fn files_that_the_pull_request_or_its_base_changed_run_everywhere() {
    let (mut project, _) = project("");
    project.write("tests/test_2.py", "# merged since the history's run");
    let base = project.commit();
    project.write("tests/test_1.py", "# changed").commit();
    let rows =
        |project: &Project, options| [5, 15, 25].map(|test| project.rows_running(test, options));
    assert_eq!(rows(&project, "--budget 25% --since HEAD~"), [1, 4, 1]);
    pull_request(&mut project, &base, &json!([]));
    assert_eq!(rows(&project, "--budget 25%"), [1, 4, 4]);
    project.write("tests/conftest.py", "");
    assert_eq!(rows(&project, "--budget 25%"), [4, 4, 4]);
}

#[test]
fn a_row_with_no_share_starts_no_job_unless_a_test_file_changed() {
    let (project, _) = project("");
    let rows: Vec<_> = fleet(4).iter().map(|machine| json!({"id": machine.id})).collect();
    project.write(
        "gpumatrix.yml",
        json!({"rows": {"include": rows, "startup": "4m"}, "history": ".history"}).to_string(),
    );
    let jobs = "plan --budget 25% --since HEAD --format github";
    project.gpumatrix(jobs).exits(0).prints("count=1\n").says("no job on 3 rows");
    project
        .write("tests/test_new.py", "")
        .gpumatrix(jobs)
        .exits(0)
        .prints("count=4\n")
        .says("over the budget");
}

#[test]
fn a_failure_of_the_pull_request_runs_until_it_passes() {
    let (mut project, base) = project("");
    let run =
        |number: u64, time: u64| json!({"commit": "bbb", "pull_request": number, "time": time});
    project.record(&run(7, 2), &(0..TESTS).collect::<Vec<_>>(), "");
    project.record(&run(8, 3), &[], "");
    project.record(&run(7, 4), &[3, 4, 5], "");
    pull_request(&mut project, &base, &json!([]));
    let plan = project.gpumatrix("plan --budget 25% --format json").exits(0).json();
    let letters = plan["allotment"]["suites"][0]["rows"][&fleet(4)[3].id].as_str().unwrap();
    assert_eq!(letters.match_indices('f').map(|(test, _)| test).collect::<Vec<_>>(), [3, 4, 5]);
}

#[test]
fn the_latest_artifact_alone_knows_the_faults_of_runs_that_have_expired() {
    let (mut project, _) = project("");
    for run in 0..10 {
        project.record(&json!({"commit": "aaa", "time": run + 2}), &[run], "--tier pull-request");
    }
    for run in 0..35 {
        project.record(
            &json!({"commit": "aaa", "time": run + 20}),
            &[],
            "--tier pull-request -o latest.gmx",
        );
    }
    let on_faulty_row = |project: &Project, options: &str| {
        let cells = project.cells(&format!("--budget 50% --seed s {options}"));
        cells.iter().filter(|(row, test)| *row == fleet(4)[3].id && test.contains("test_0")).count()
    };
    assert_eq!(on_faulty_row(&project, ""), 10);
    assert!(on_faulty_row(&project, "--last 30") < 8);

    let github = Mock::start();
    github.state().upload(&project.bytes("latest.gmx"), "main", 1);
    project.talk_to(&github.url, "test-token");
    assert_eq!(on_faulty_row(&project, "--history artifacts:"), 10);
}

#[test]
fn in_a_shallow_checkout_github_tells_the_files_and_the_earlier_runs() {
    let (mut project, _) = project("");
    project.record(
        &json!({"commit": "bbb", "pull_request": 7, "time": 2}),
        &[35],
        "-o earlier.gmx",
    );
    let github = Mock::start();
    github.state().upload(&project.bytes("main.gmx"), "main", 1);
    github.state().upload(&project.bytes("earlier.gmx"), "f", 2);
    github.state().changed_files = vec!["tests/test_1.py"];
    project.tool("rm", "-rf .git");
    pull_request(project.talk_to(&github.url, "test-token"), &"0".repeat(40), &json!([]));
    let options = "--budget 25% --history artifacts:";
    assert_eq!([5, 15].map(|test| project.rows_running(test, options)), [1, 4]);
    assert!(project.cells(options).contains(&(fleet(4)[3].id.clone(), ids()[35].clone())));

    github.state().changed_files = vec!["README.md"; 3000];
    project.gpumatrix(&format!("plan {options}")).exits(0).says("no more than 3000");
}

#[test]
fn a_real_suite_runs_what_was_planned_and_tied_tests_stay_together() {
    let mut project = Project::with_tests(
        "
def note(name): open('.ran', 'a').write(f'{os.environ[\"GPUMATRIX_ROW\"]} {name}\\n')
@pytest.mark.parametrize('n', range(13))
def test_free(n): note(n)
@pytest.mark.xdist_group('g')
class TestTied:
    def test_a(self): note('a')
    def test_b(self): note('b')
    def test_c(self): pytest.skip()",
    );
    project
        .pose_as(&H100)
        .env("CI", "true")
        .write("gpumatrix.yml", "rows: [{id: a}, {id: b}, {id: c}]\nhistory: .history")
        .commit();
    let run_all = |project: &mut Project, options: &str| {
        project.write(".ran", "");
        for row in ["a", "b", "c"] {
            project
                .env("GPUMATRIX_ROW", row)
                .gpumatrix(&format!("run {options} -- pytest"))
                .exits(0);
        }
        project.read(".ran").lines().map(|line| line[2..].to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(run_all(&mut project, "-o .full").len(), 45);
    project.gpumatrix("merge .full").exits(0);
    project.gpumatrix("plan --budget 1% -o .plan").exits(0);
    let ran = run_all(&mut project, "-o .share --plan .plan");
    assert_eq!((ran.len(), ran.iter().collect::<BTreeSet<_>>().len()), (15, 15));
    project
        .gpumatrix("merge .share --plan .plan")
        .exits(0)
        .prints("15 passed, 3 skipped, 30 left out");
    project.gpumatrix("merge .share").exits(4);
}

const THREE_ROWS: &str = "rows: [{id: a}, {id: b}, {id: c}]\nhistory: .history\n";

impl Project {
    /// Imports a run in which each row has these cases of JUnit: a class and a name.
    fn record_junit(&self, cases: &[(&str, &str)], options: &str) {
        let case = |(class, name): &(&str, &str)| {
            format!(r#"<testcase classname="{class}" name="{name}" time="1"/>"#)
        };
        self.write(
            ".out.xml",
            format!("<testsuite>{}</testsuite>", cases.iter().map(case).collect::<String>()),
        );
        self.tool("rm", "-rf .imported");
        for row in ["a", "b", "c"] {
            self.gpumatrix(&format!("import --row {row} -o .imported {options} .out.xml")).exits(0);
        }
    }

    /// How many cells the smallest budget plans of the tests that have `word` in their ids.
    fn least_cells(&self, word: &str, options: &str) -> usize {
        let plan = self.gpumatrix(&format!("plan --budget 1% --format jsonl {options}")).exits(0);
        plan.stdout.lines().filter(|line| line.contains(word)).count()
    }
}

fn three_rows() -> Project {
    let mut project = Project::new();
    project.env("CI", "true").write("gpumatrix.yml", THREE_ROWS);
    project
}

#[test]
fn junit_from_a_rootdir_below_the_root_is_held_to_conftests_rules_and_earlier_failures() {
    let mut project = three_rows();
    project
        .write("tests/pkg/unit/test_a.py", "")
        .write("tests/pkg/unit/gpu/test_b.py", "")
        .commit();
    project.record_junit(&[("unit.test_a", "test_x"), ("unit.gpu.test_b", "test_x")], "");
    project.gpumatrix("merge .imported").exits(0);
    let rows =
        |project: &Project| ["test_a", "test_b"].map(|it| project.least_cells(it, "--since HEAD"));
    assert_eq!(rows(&project), [1, 1]);
    for (pattern, expected) in [
        ("tests/pkg/unit/test_a.py", [3, 1]),
        ("tests/pkg/unit/gpu/*", [1, 3]),
        ("tests/pkg/unit", [3, 3]),
    ] {
        project.write(
            "gpumatrix.yml",
            format!("{THREE_ROWS}rules: [{{tests: '{pattern}', everywhere: true}}]"),
        );
        assert_eq!(rows(&project), expected, "{pattern}");
    }
    project.write("gpumatrix.yml", THREE_ROWS).write("tests/pkg/conftest.py", "");
    assert_eq!(rows(&project), [3, 3]);

    project.commit();
    let origin = json!({"commit": "bbb", "pull_request": 7, "time": 2});
    let rows_of_run = fleet(3).into_iter().zip(["a", "b", "c"]);
    let machines: Vec<_> =
        rows_of_run.map(|(machine, id)| Machine { id: id.into(), ..machine }).collect();
    project.report_all(&machines, &origin, |_| {
        vec![("tests/pkg/unit/test_a.py::test_x", failed("wrong"))]
    });
    project.gpumatrix("merge reports").exits(1);
    project.env("GPUMATRIX_PR", "7");
    assert_eq!(rows(&project), [3, 1]);
}

#[test]
fn compiled_tests_whose_files_are_not_known_run_everywhere_if_any_may_have_changed() {
    let project = three_rows();
    project.commit();
    project.record_junit(&[("", "Add.Works"), ("tests.test_a", "test_x")], "");
    project.gpumatrix("merge .imported").exits(0);
    let rows = || ["Add", "test_a"].map(|it| project.least_cells(it, "--since HEAD"));
    project.write("src/add.cu", "");
    assert_eq!(rows(), [1, 1]);
    project.write("src/add_test.cu", "");
    assert_eq!(rows(), [3, 1]);
}

#[test]
fn what_runs_and_installs_leave_behind_is_no_change() {
    let (project, _) = project("");
    project
        .write("venv/lib/site-packages/other/tests/conftest.py", "")
        .write("test-results.xml", "");
    let rows: Vec<_> = fleet(4).iter().map(|machine| json!({"id": machine.id})).collect();
    project.write(
        "gpumatrix.yml",
        json!({"rows": {"include": rows, "startup": "4m"}, "history": ".history"}).to_string(),
    );
    project
        .gpumatrix("plan --budget 25% --since HEAD --format github")
        .exits(0)
        .prints("count=1\n");
}

#[test]
fn with_no_base_what_changed_is_what_differs_from_the_history() {
    let (project, _) = project("");
    project.write("tests/test_1.py", "# a test is renamed").commit();
    assert_eq!([5, 15].map(|test| project.rows_running(test, "--budget 25%")), [1, 4]);
}

#[test]
fn results_come_from_the_plans_tier_and_from_the_latest_run_whenever_it_was_copied() {
    let (project, _) = project("");
    let record = |time: u64, options: &str| {
        let all = [ids(), vec![format!("tests/test_new.py::of_run_{time}")]].concat();
        project.report_all(&fleet(4), &json!({"commit": "aaa", "time": time}), |_| {
            all.iter().map(|id| (id.as_str(), passed())).collect()
        });
        project.gpumatrix(&format!("merge reports {options}")).exits(0);
    };
    record(2, "--tier pull-request -o copied/b.gmx");
    record(3, "--tier nightly -o copied/a.gmx");
    project.write("copied/c.gmx", project.bytes("main.gmx"));
    for (options, run) in [
        ("--tier pull-request", "of_run_2"),
        ("--tier other", "of_run_3"),
        ("--history copied", "of_run_3"),
        ("--history copied --last 1", "of_run_3"),
    ] {
        assert_eq!(project.least_cells(run, options), 1, "{options}");
    }
}

#[test]
fn a_suite_that_is_gone_does_not_come_back_with_a_new_row() {
    let project = three_rows();
    project.commit();
    for suite in ["gone", "kept"] {
        project.record_junit(&[("tests.test_a", "test_x")], &format!("--suite {suite}"));
        project
            .gpumatrix(&format!("merge .imported --history .{suite} -o copied/{suite}.gmx"))
            .exits(0);
    }
    project.write("gpumatrix.yml", THREE_ROWS.replace("{id: c}", "{id: c}, {id: d}"));
    assert_eq!(["gone", "kept"].map(|it| project.least_cells(it, "--history copied")), [0, 2]);
}
