//! What people see of a budgeted run, and of the failures that it missed.

use serde_json::{Value, json};

use crate::fixtures::assert_has;
use crate::fixtures::fleet::{Machine, failed, fleet, passed};
use crate::fixtures::mock::Mock;
use crate::support::Project;

/// Three rows and two tests. The plan runs one on the first row, the other on the second, and leaves the third idle.
fn planned(project: &Project) -> Vec<Machine> {
    let rows = fleet(3);
    project.configure(&rows, "");
    project.gpumatrix("plan -o plan.json").exits(0);
    project.report_all(&rows, &json!({}), |_| vec![("test_a", passed()), ("test_b", passed())]);
    let cells = project.gpumatrix("merge reports --format jsonl").stdout;
    let cells = cells.lines().step_by(3).map(|line| serde_json::from_str::<Value>(line).unwrap());
    let tests: Vec<_> = cells.map(|cell| cell["test"].clone()).collect();
    let choices = json!({&rows[0].id: "g.", &rows[1].id: ".g", &rows[2].id: ".."});
    let mut plan: Value = serde_json::from_str(&project.read("plan.json")).unwrap();
    plan["allotment"] = json!({
        "budget": "25%", "seed": "7", "full_ms": 7_200_000, "budget_ms": 1_800_000, "planned_ms": 2_400_000,
        "idle_rows": [rows[2].id], "suites": [{"name": "default", "is_whole": false, "tests": tests, "rows": choices}],
    });
    project.write("plan.json", plan.to_string());
    rows
}

/// The reports of that plan, in which `test_a` comes to `a`.
fn report_share(project: &Project, rows: &[Machine], origin: &Value, a: &Value) {
    let out = || json!({"outcome": "left_out"});
    project.report_all(&rows[..2], origin, |row| {
        if row.id == rows[0].id {
            vec![("test_a", a.clone()), ("test_b", out())]
        } else {
            vec![("test_a", out()), ("test_b", passed())]
        }
    });
}

#[test]
fn every_format_says_what_share_ran_and_what_that_saved() {
    let project = Project::new();
    let rows = planned(&project);
    report_share(&project, &rows, &json!({}), &passed());
    project.gpumatrix("merge reports --plan plan.json -o m.gmx").exits(0);
    for format in ["text", "markdown", "html"] {
        let shown = project.gpumatrix(&format!("show m.gmx --format {format}")).exits(0).stdout;
        assert_has(
            &shown,
            &[
                "As expected on 2 rows; 33% of the cells ran",
                "spared 4 of 6 cells, and 1 row started no job",
                "saved 80 min of 2.0 h (67%)",
                "cost 40 min, more than the budget of 30 min",
                "spared, no job",
            ],
        );
        assert!(!shown.contains("verdicts differ"), "{shown}");
    }
    let summary = project.gpumatrix("show m.gmx --format json").json();
    assert_eq!(
        (&summary["budget"]["left_out"], &summary["rows"][2]["idle"]),
        (&json!(4), &json!(true))
    );
    project
        .gpumatrix("explain test_a m.gmx")
        .prints("budget: chosen: every test runs on some row that votes")
        .prints("budget: spared: the budget went to other cells");

    let out = json!({"outcome": "left_out"});
    project.write(
        "reports/idle.jsonl",
        rows[2].report(&json!({}), &[("test_a", out.clone()), ("test_b", out)]),
    );
    let started = project.gpumatrix("merge reports --plan plan.json").exits(0);
    started.prints("As expected on 2 rows").prints("1 row with no share started a job");

    project
        .report_all(&rows, &json!({}), |_| vec![("test_a", failed("wrong")), ("test_b", passed())]);
    project.gpumatrix("merge reports -o broken.gmx").exits(1);
    report_share(&project, &rows, &json!({}), &passed());
    let compared =
        project.gpumatrix("merge reports --plan plan.json --baseline broken.gmx").exits(0);
    assert!(!compared.stdout.contains("pass now"), "{}", compared.stdout);

    report_share(&project, &rows, &json!({}), &failed("wrong"));
    project
        .gpumatrix("merge reports --plan plan.json")
        .exits(1)
        .prints("on 1 row; the budget left 2 rows untried");
}

#[test]
fn a_second_check_takes_the_matrixs_allotment_only_if_the_config_has_a_budget() {
    let project = Project::new();
    let rows = planned(&project);
    report_share(&project, &rows, &json!({}), &passed());
    project.gpumatrix("merge reports --plan plan.json -o m.gmx").exits(0);
    project
        .gpumatrix("publish m.gmx --dry-run --tier pr")
        .exits(4)
        .prints("this plan has no budget");
    project.configure(&rows, "budget: {pr: 25%}");
    project.gpumatrix("publish m.gmx --dry-run --tier pr").exits(0).prints("33% of the cells ran");
    project.gpumatrix("publish m.gmx --dry-run --tier nightly").exits(4);
    // Reports do not say what was planned, so they are merged only with the plan itself.
    project
        .gpumatrix("merge reports --tier pr")
        .exits(4)
        .prints("use the --plan that the jobs ran under");
}

#[test]
fn a_full_run_says_which_new_failures_a_budget_had_spared() {
    for history in ["kept", "artifacts:"] {
        let (mut project, mock) = (Project::new(), Mock::start());
        let rows = planned(&project);
        project.talk_to(&mock.url, "secret");
        let base = mock.state().past.commit(&[]);
        let tip = mock.state().past.commit(&[&base]);
        let merge = |options: &str| {
            project.gpumatrix(&format!("merge reports --history {history} -o m.gmx {options}"))
        };
        let report_full = |origin: Value, a: Value| {
            project
                .report_all(&rows, &origin, |_| vec![("test_a", a.clone()), ("test_b", passed())]);
        };
        report_full(json!({"commit": base, "branch": "main", "time": 1}), passed());
        merge("").exits(0);
        mock.state().upload_run(&project.bytes("m.gmx"), "main", &base);
        let pull = |time| json!({"commit": "abc", "branch": "f", "pull_request": 7, "time": time});
        report_share(&project, &rows, &pull(2), &passed());
        merge("--plan plan.json").exits(0);
        mock.state().upload_run(&project.bytes("m.gmx"), "f", "abc");

        for origin in [pull(3), json!({"commit": tip, "branch": "main", "time": 4})] {
            report_full(origin, failed("wrong"));
            let summary = merge("--format json").exits(1).json();
            let notes = summary["notes"].as_array().unwrap();
            let mut spared_on: Vec<_> =
                notes.iter().map(|note| note["row"].as_str().unwrap()).collect();
            spared_on.sort_by_key(|id| rows.iter().position(|row| row.id == *id));
            assert_eq!(spared_on, [&rows[1].id, &rows[2].id], "{history}");
            project
                .gpumatrix("show m.gmx --format markdown")
                .prints("run of pull request 7 at abc had spared the cell");
        }
    }
}

#[test]
fn imported_junit_has_its_spared_cells_filled_in() {
    let project = Project::new();
    let rows = planned(&project);
    let plan: Value = serde_json::from_str(&project.read("plan.json")).unwrap();
    for (row, test) in rows.iter().zip(plan["allotment"]["suites"][0]["tests"].as_array().unwrap())
    {
        let (class, name) = gpumatrix_matrix::test_id::junit_parts(test.as_str().unwrap());
        project.write(
            "out.xml",
            format!(r#"<testsuite><testcase classname="{class}" name="{name}"/></testsuite>"#),
        );
        project.gpumatrix(&format!("import --row {} -o imported out.xml", row.id)).exits(0);
    }
    project.gpumatrix("merge imported --plan plan.json").exits(0).prints("2 passed, 4 left out");
}

#[test]
fn a_test_that_never_ran_is_a_problem_of_its_suite_and_of_no_row() {
    let project = Project::new();
    let rows = planned(&project);
    project.write("plan.json", project.read("plan.json").replace(r#""g.""#, r#""s.""#));
    report_share(&project, &rows, &json!({}), &json!({"outcome": "skipped"}));
    // The default suite goes unnamed.
    let reports = rows[..2].iter().map(|row| format!("reports/{}.jsonl", row.id));
    for file in reports.chain(["plan.json".to_owned()]) {
        project.write(&file, project.read(&file).replace(r#""default""#, r#""core""#));
    }
    project
        .gpumatrix("merge reports --plan plan.json")
        .exits(4)
        .prints("  suite core: spared on some rows");
}
