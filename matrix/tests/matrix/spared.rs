//! `left_out` is green only under the plan that spared it, and is evidence for nothing.

use std::collections::BTreeMap;
use std::path::Path;

use gpumatrix_matrix::audit::{self, AuditOptions, Evidence, Sources};
use gpumatrix_matrix::compare::BaselineSearch;
use gpumatrix_matrix::completeness::{check, check_baseline};
use gpumatrix_matrix::junit;
use gpumatrix_matrix::matrix::{ChangeKind, Changes, Matrix};
use gpumatrix_matrix::merge::{Input, Inputs, MergeOptions, Runs, merge};
use gpumatrix_matrix::plan::{Allotment, AllottedSuite, Plan};
use gpumatrix_matrix::redact::Redactor;
use gpumatrix_matrix::verdict::{Status, Verdict};
use proptest::prelude::*;
use serde_json::json;

use crate::support::{cells, parsed, problems, report, seeded};

const CONFIG: &str = "rows: [{id: r0}, {id: r1}, {id: r2}]";

/// For each row, a letter of `Choice` for each test. A row with nothing to run is idle.
fn plan(rows: &[impl AsRef<str>]) -> Plan {
    let rows: BTreeMap<_, _> =
        (0..).zip(rows).map(|(row, it)| (format!("r{row}"), it.as_ref().to_owned())).collect();
    let idle =
        rows.iter().filter(|(_, choices)| choices.chars().all(|letter| ".s".contains(letter)));
    let suite = AllottedSuite {
        name: "default".into(),
        is_whole: false,
        tests: (0..rows["r0"].len()).map(|test| format!("tests/test_a.py::t{test}")).collect(),
        rows: rows.iter().map(|(row, it)| (row.clone(), it.clone().try_into().unwrap())).collect(),
    };
    let mut plan = full_plan();
    plan.allotment = Some(Allotment {
        commit: Some("aaa".into()),
        idle_rows: idle.map(|(row, _)| row.clone()).collect(),
        suites: vec![suite],
        ..Allotment::default()
    });
    plan
}

fn full_plan() -> Plan {
    parsed(CONFIG).unwrap().plan(None).unwrap().unwrap()
}

/// For each row, a letter for each test's outcome, or a space if the row lacks it. An empty row has no report.
fn reports(rows: &[impl AsRef<str>]) -> Vec<(String, String)> {
    let reported = (0..).zip(rows).filter(|(_, it)| !it.as_ref().is_empty());
    let each = reported.map(|(row, outcomes)| {
        let tests = outcomes.as_ref().chars().enumerate().filter_map(|(test, letter)| {
            let outcome = match letter {
                ' ' => return None,
                '.' => "left_out",
                's' => "skipped",
                'x' => "deselected",
                'F' => "failed",
                _ => "passed",
            };
            Some(format!("{outcome} t{test}"))
        });
        let tests: Vec<_> = tests.collect();
        let tests: Vec<_> = tests.iter().map(String::as_str).collect();
        (format!("r{row}/report.jsonl"), report(&format!("r{row}"), json!({}), &tests))
    });
    each.collect()
}

fn merge_files(plan: Option<&Plan>, files: &[(String, String)]) -> Matrix {
    let config = parsed(CONFIG).unwrap();
    let redactor = &Redactor::default();
    let options =
        MergeOptions { plan, config: &config, runs: Runs::Latest, redactor, is_one_job: false };
    let files: BTreeMap<_, _> =
        files.iter().map(|(name, it)| (Path::new("in").join(name), it.as_bytes())).collect();
    let found = files.keys().filter_map(|path| Input::new("in".as_ref(), path));
    merge(Inputs { files: found.collect(), ..Inputs::default() }, |path| Ok(files[path]), &options)
        .unwrap()
}

fn merged(plan: &Plan, rows: &[impl AsRef<str>]) -> Matrix {
    merge_files(Some(plan), &reports(rows))
}

#[track_caller]
fn assert_incomplete(matrix: &Matrix, why: &str) {
    assert_eq!(matrix.status(), Status::Incomplete);
    assert!(problems(matrix).iter().any(|it| it.contains(why)), "{:?}", problems(matrix));
}

/// The choices of three rows, in which each test is guaranteed on one, and some cell of `r0` is spared.
fn any_choices() -> impl Strategy<Value = Vec<String>> {
    prop::collection::vec((0..3_usize, any::<[bool; 3]>()), 0..7).prop_map(|mut tests| {
        tests.extend([(0, [false; 3]), (1, [false; 3])]);
        let letter = |row: usize, &(sure, drawn): &(usize, [bool; 3])| match drawn[row] {
            _ if sure == row => 'g',
            true => 'd',
            false => '.',
        };
        (0..3).map(|row| tests.iter().map(|test| letter(row, test)).collect()).collect()
    })
}

/// What jobs report that do as the `choices` say.
fn obeyed(choices: &[String]) -> Vec<String> {
    choices
        .iter()
        .map(|row| if row.contains(['d', 'g']) { row.clone() } else { String::new() })
        .collect()
}

fn findings(config: &str, matrices: Vec<Matrix>) -> Vec<String> {
    let mut evidence = Evidence::default();
    for (time, mut matrix) in (1..).zip(matrices) {
        matrix.origin.time = time;
        evidence.add(matrix);
    }
    let (config, sources) = (&parsed(config).unwrap(), &Sources::default());
    let options = AuditOptions {
        config,
        min_runs: 2,
        slice: None,
        sources,
        closed_issues: &[],
        today: "2020-01-01",
    };
    let found = audit::audit(&evidence.sorted(), &options);
    found.iter().map(|it| format!("{:?} {:?} {}", it.kind, it.tests, it.edit.is_some())).collect()
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn left_out_is_green_only_under_the_plan_that_spared_it(choices in any_choices(), pick: prop::sample::Index) {
        let (own, outcomes) = (plan(&choices), obeyed(&choices));
        let matrix = merged(&own, &outcomes);
        prop_assert_eq!(matrix.status(), Status::Passed);
        let spared: Vec<_> = (0..3).flat_map(|row| choices[row].match_indices('.').map(move |(test, _)| (row, test))).collect();
        prop_assert_eq!(matrix.entries_with(|it| it.verdict() == Verdict::LeftOut).len(), spared.len());

        assert_incomplete(&merge_files(None, &reports(&outcomes)), "there is no plan");
        let (mut wanting, mut stale, &(row, test)) = (choices.clone(), own.clone(), pick.get(&spared));
        wanting[row].replace_range(test..=test, "d");
        stale.allotment.as_mut().unwrap().commit = Some("bbb".into());
        let refusal = if choices[row].contains(|letter| letter != '.') { "merge with the plan" } else { "no report" };
        for (other, why) in [(full_plan(), "has no budget"), (plan(&wanting), refusal), (stale, "another commit")] {
            assert_incomplete(&merged(&other, &outcomes), why);
            let mut again = matrix.clone();
            check(&mut again, Some(&other));
            assert_incomplete(&again, why);
        }
        let mut allowing = full_plan();
        allowing.allows_budget = true;
        for plan in [own, allowing] {
            let mut again = matrix.clone();
            check(&mut again, Some(&plan));
            prop_assert_eq!(&again, &matrix);
        }
    }

    #[test]
    fn a_planned_cell_that_is_missing_is_incomplete(choices in any_choices(), pick: prop::sample::Index, gone in "[ x]") {
        let planned = (0..3).flat_map(|row| choices[row].match_indices(['d', 'g']).map(move |(test, _)| (row, test)));
        let planned: Vec<_> = planned.filter(|&(_, test)| choices.iter().any(|row| row.as_bytes()[test] == b'.')).collect();
        let (mut outcomes, &(row, test)) = (obeyed(&choices), pick.get(&planned));
        outcomes[row].replace_range(test..=test, &gone);
        assert_incomplete(&merged(&plan(&choices), &outcomes), "gpumatrix-full");
        outcomes[row].clear();
        assert_incomplete(&merged(&plan(&choices), &outcomes), "no report");
    }

    #[test]
    fn a_test_that_only_skipped_while_a_row_was_spared_it_is_incomplete(choices in any_choices(), pick: prop::sample::Index) {
        let test = pick.index(choices[0].len());
        // One more test that runs on every row, so that no row consists of skips.
        let choices: Vec<_> = choices.iter().map(|row| format!("{row}d")).collect();
        let mut outcomes = obeyed(&choices);
        for row in outcomes.iter_mut().filter(|row| &row[test..=test] != ".") {
            row.replace_range(test..=test, "s");
        }
        let matrix = merged(&plan(&choices), &outcomes);
        if choices.iter().any(|row| &row[test..=test] == ".") {
            assert_incomplete(&matrix, &format!("test_a.py::t{test}; for a full run"));
        } else {
            prop_assert_eq!(matrix.status(), Status::Passed);
        }
    }

    #[test]
    fn left_out_is_no_fix_no_loss_and_no_baseline(choices in any_choices()) {
        let budgeted = merged(&plan(&choices), &obeyed(&choices));
        let failing = merged(&full_plan(), &vec!["F".repeat(choices[0].len()); 3]);
        let changes = Changes::between(&failing, &budgeted);
        prop_assert!(changes.tests.iter().all(|change| change.kind == ChangeKind::Fixed));
        let fixed: usize = changes.tests.iter().map(|change| change.rows.len()).sum();
        let tried_everywhere = (0..choices[0].len()).filter(|&test| choices.iter().all(|row| &row[test..=test] != "."));
        prop_assert_eq!(fixed, 3 * tried_everywhere.count());
        let mut compared = budgeted.clone();
        check_baseline::<()>(&mut compared, Ok(Some(changes)), None);
        prop_assert_eq!(compared.status(), Status::Passed);
        prop_assert!(compared.notes.is_empty() && compared.changes.unwrap().lost_tests.is_empty());

        let mut search = BaselineSearch::new(&failing, 3);
        search.add("budgeted", &budgeted);
        for changes in search.finish().unwrap().into_iter().chain([Changes::between(&budgeted, &failing)]) {
            let used = changes.baselines.iter().flat_map(|it| &it.rows).chain(changes.sizes.iter().map(|it| &it.row));
            for row in used {
                prop_assert!(!choices[row[1..].parse::<usize>().unwrap()].contains('.'));
            }
        }
    }

    #[test]
    fn left_out_is_no_evidence_for_the_audit(choices in any_choices()) {
        let (last, budgeted) = (choices[0].len() - 1, merged(&plan(&choices), &obeyed(&choices)));
        let config = format!("{CONFIG}\nrules: [{{tests: ['*::t{last}'], xfail: true}}]");
        let found = findings(&config, vec![budgeted.clone(); 3]);
        prop_assert!(found.is_empty(), "{found:?}");
        // Nor does it take away from what full runs have shown.
        let full = merged(&full_plan(), &vec!["p".repeat(last + 1); 3]);
        let alone = findings(&config, vec![full.clone(); 2]);
        prop_assert!(alone[0].starts_with("StaleXfail"));
        prop_assert_eq!(findings(&config, vec![full.clone(), full, budgeted]), alone);
    }
}

#[test]
fn a_plan_cannot_spare_everything() {
    assert_incomplete(&merged(&plan(&["", "", ""]), &["", "", ""]), "spares every row");
    assert_incomplete(
        &merged(&plan(&["g.", "..", ".."]), &["p.", "", ""]),
        "test_a.py::t1; for a full run",
    );
}

#[test]
fn a_test_that_is_spared_nowhere_may_be_deleted() {
    assert_eq!(
        merged(&plan(&["cg.", "c.g", "c.."]), &[" p.", " .p", " .."]).status(),
        Status::Passed
    );
}

#[test]
fn a_test_that_is_skipped_wherever_it_was_planned_is_incomplete() {
    let plan = plan(&["gg.", "d.g", "..."]);
    assert_incomplete(&merged(&plan, &["ps.", "p.p", ""]), "test_a.py::t1; for a full run");
    assert_eq!(merged(&plan, &["ps.", "p.p", ""]).problems.len(), 1);
    assert_eq!(merged(&plan, &["sp.", "p.p", ""]).status(), Status::Passed);
    assert_eq!(merged(&plan, &["ps.", "ppp", ""]).status(), Status::Passed);
}

#[test]
fn a_row_with_only_skips_and_spared_tests_ran_nothing_only_if_a_test_was_drawn() {
    assert_eq!(merged(&plan(&["gg", "c.", ".."]), &["pp", "s.", ""]).status(), Status::Passed);
    assert_incomplete(&merged(&plan(&["gg", "d.", ".."]), &["pp", "s.", ""]), "no test ran");
}

#[test]
fn a_library_that_fails_to_load_is_a_loss_under_a_budget_too() {
    let baseline = merged(&full_plan(), &["ppppppppp"; 3]);
    let plan = plan(&["ggggggggg", "ddd......", "........."]);
    for (outcomes, status) in [("pps......", Status::Passed), ("pss......", Status::Incomplete)] {
        let mut matrix = merged(&plan, &["ppppppppp", outcomes, ""]);
        let changes = Changes::between(&baseline, &matrix);
        check_baseline::<()>(&mut matrix, Ok(Some(changes)), Some(&plan));
        assert_eq!(matrix.status(), status);
    }
}

#[test]
fn junit_has_its_spared_cells_filled_in_and_a_real_result_wins() {
    let plan = plan(&["g..", ".gg", "..."]);
    let xml = |cases: &str| {
        format!("<testsuite>{cases}</testsuite>")
            .replace("<t ", r#"<testcase classname="tests.test_a" "#)
    };
    let mut files = reports(&["", ".pp", ""]);
    files.push(("r0/a.xml".into(), xml(r#"<t name="t0"/><t name="t1"/>"#)));
    let matrix = merge_files(Some(&plan), &files);
    assert_eq!(matrix.status(), Status::Passed);
    let counts: Vec<_> = matrix.standings().iter().map(|it| it.counts.to_string()).collect();
    assert_eq!(counts, ["2 passed, 1 left out", "2 passed, 1 left out", "3 left out"]);

    files.push(("r1/b.xml".into(), xml(r#"<t name="t0"><failure message="wrong"/></testcase>"#)));
    assert!(cells(&merge_files(Some(&plan), &files)).contains("r1 tests/test_a.py::t0 failed"));
}

#[test]
fn left_out_is_not_laundered_by_junit_or_by_a_rerun() {
    let (plan, mut xml) = (plan(&["g.", ".g", ".."]), Vec::new());
    junit::write(&merge_files(None, &reports(&["p."])), &mut xml).unwrap();
    let again = merge_files(None, &[("r0/a.xml".into(), String::from_utf8(xml).unwrap())]);
    assert!(cells(&again).contains("t1 left_out"));

    let mut files = reports(&["pF", ".p"]);
    files.push((
        "r0/2.jsonl".into(),
        report("r0", json!({"attempt": 2}), &["passed t0", "left_out t1"]),
    ));
    assert_eq!(merge_files(Some(&plan), &files).status(), Status::Failed);
}
