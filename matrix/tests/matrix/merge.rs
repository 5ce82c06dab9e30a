use gpumatrix_matrix::matrix::Matrix;
use gpumatrix_matrix::report::Digest;
use gpumatrix_matrix::verdict::Status;
use proptest::prelude::*;
use serde_json::json;

use crate::support::{cells, merged, problems, report, seeded, try_merged};

fn plain(row: &str, tests: &[&str]) -> String {
    report(row, json!({}), tests)
}

#[test]
fn a_higher_attempt_replaces_and_equal_ones_join() {
    let (failed, passed) = (plain("a", &["failed x"]), plain("a", &["passed x"]));
    assert_eq!(merged("", &[("1.jsonl", &failed), ("2.jsonl", &passed)]).status(), Status::Failed);
    let again = |suite: &str| report("a", json!({"attempt": 2, "suite": suite}), &["passed x"]);
    assert_eq!(
        merged("", &[("1.jsonl", &failed), ("2.jsonl", &again("default"))]).status(),
        Status::Passed
    );
    assert_eq!(
        merged("", &[("1.jsonl", &failed), ("2.jsonl", &again("other"))]).status(),
        Status::Failed
    );
}

#[test]
fn each_missing_row_and_suite_is_named_and_only_required_rows_vote() {
    let config = "suites: {default: {}, extra: {}}\nrows: [{id: a, suites: [default]}, {id: b}, {id: c, required: false}]";
    let files = [
        ("a.jsonl", plain("a", &["passed x"])),
        ("b.jsonl", plain("b", &["passed x"])),
        ("c.jsonl", plain("c", &["failed x"])),
    ];
    let matrix = merged(config, &files);
    assert_eq!(
        (matrix.status(), matrix.rows[1].problems[0].suite.as_deref()),
        (Status::Incomplete, Some("extra"))
    );
    assert_eq!(
        merged("rows: [{id: a}, {id: c, required: false}, {id: d, required: false}]", &files)
            .status(),
        Status::Passed
    );
    assert_eq!(merged("rows: [{id: a}]", &files).status(), Status::Failed);
    assert_eq!(
        problems(&merged("rows: [{id: a, required: false}]", &files[..1])),
        [": no row votes, so nothing shows that the tests pass"]
    );
}

#[test]
fn a_second_hand_report_fills_a_row_only_where_it_may() {
    for (header, extra, remedy) in [
        (json!({"source": "declared"}), "a+declared", "`facts`"),
        (json!({"origin": {"outside_ci": true}}), "a+local", "`outside_ci: true`"),
    ] {
        let matrix = merged("rows: [{id: a}]", &[("a.jsonl", report("a", header, &["passed x"]))]);
        assert_eq!(
            (matrix.status(), &*matrix.rows[1].id, matrix.rows[1].votes()),
            (Status::Incomplete, extra, false)
        );
        assert!(
            problems(&matrix)[0].starts_with("a: no report: ")
                && problems(&matrix)[0].ends_with(remedy)
        );
    }
    let local = report("a", json!({"origin": {"outside_ci": true}}), &["passed x"]);
    assert_eq!(
        merged("rows: [{id: a, outside_ci: true}]", &[("a.jsonl", local)]).status(),
        Status::Passed
    );
}

#[test]
fn a_row_is_what_it_expects_and_unknown_is_not_enough() {
    let on = |machine| {
        problems(&merged(
            "rows: [{id: a, DRIVER_MODE: MCDM}]",
            &[("a.jsonl", report("a", json!({"machine": {"facts": machine}}), &["passed x"]))],
        ))
    };
    assert_eq!(on(json!({"gpu.driver_model": "mcdm"})), [""; 0]);
    assert_eq!(on(json!({"gpu.driver_model": "tcc"})), ["a: wanted MCDM, found TCC (DRIVER_MODE)"]);
    assert_eq!(on(json!({})), ["a: wanted MCDM (DRIVER_MODE), but gpu.driver_model is unknown"]);
}

#[test]
fn a_row_where_nothing_ran_is_incomplete_unless_rules_skipped_it_all() {
    let status = |tests: &[&str]| merged("", &[("a.jsonl", plain("a", tests))]).status();
    assert_eq!(
        [status(&[]), status(&["skipped x"]), status(&["deselected x"])],
        [Status::Incomplete; 3]
    );
    assert_eq!(
        [status(&["skipped_by_rule x", "deselected y"]), status(&["skipped x", "xfailed y"])],
        [Status::Passed; 2]
    );
}

#[test]
fn different_commits_are_refused_by_name() {
    let at = |origin| report("a", json!({"origin": origin}), &["passed x"]);
    let error = try_merged(
        "",
        &[("a.jsonl", at(json!({"commit": "aaa"}))), ("b.jsonl", at(json!({"commit": "bbb"})))],
    )
    .unwrap_err()
    .to_string();
    assert!(
        ["aaa in", "a.jsonl", "bbb in", "b.jsonl"].iter().all(|part| error.contains(part)),
        "{error}"
    );
    assert!(
        try_merged(
            "",
            &[
                ("a.jsonl", at(json!({"commit": "aaa", "head": "bbb"}))),
                ("b.jsonl", at(json!({"commit": "bbb"})))
            ]
        )
        .is_ok()
    );
}

#[test]
fn junit_joins_node_ids_and_yields_to_the_report_of_its_job() {
    let xml = |class: &str| {
        format!(
            r#"<testsuite><testcase classname="{class}" name="x"><failure message="no"/></testcase></testsuite>"#
        )
    };
    let files = [
        ("artifact/a.jsonl", plain("a", &["passed x"])),
        ("artifact/junit.xml", xml("tests.test_a")),
        ("artifact/ctest.xml", xml("other")),
        ("b/deep/results.xml", xml("tests.test_a")),
        ("c.xml", xml("test_a")),
    ];
    let expected = "a other::x failed no\na tests/test_a.py::x passed\nb tests/test_a.py::x failed no\nc tests/test_a.py::x failed no";
    assert_eq!(cells(&merged("", &files)), expected);
}

#[test]
fn no_prefix_of_a_report_is_green_and_each_keeps_its_whole_lines() {
    let whole = plain("a", &["passed x", "passed y"]);
    for end in 0..whole.len() {
        let matrix = merged("", &[("a.jsonl", &whole[..end])]);
        let results = whole[..end]
            .split_inclusive('\n')
            .filter(|line| line.contains("result") && line.ends_with('\n'))
            .count();
        assert_eq!(
            (matrix.status(), cells(&matrix).matches("passed").count()),
            (Status::Incomplete, results),
            "{end}"
        );
    }
}

#[test]
fn a_matrix_file_reads_back_whole_or_not_at_all() {
    let matrix = merged(
        "",
        &[
            ("a.jsonl", plain("a", &["passed x", "failed y"])),
            ("b.jsonl", plain("b", &["skipped y"])),
        ],
    );
    let mut bytes = Vec::new();
    matrix.encode(&mut bytes).unwrap();
    assert_eq!(Matrix::decode(&bytes[..]), Ok(matrix));
    assert!((0..bytes.len()).all(|end| Matrix::decode(&bytes[..end]).is_err()));
}

#[test]
fn a_matrix_file_is_refused_before_its_lists_take_memory() {
    let refusal = |body: Vec<u8>| {
        let packed = zstd::encode_all(&body[..], 1).unwrap();
        Matrix::decode(&[b"gpumatrix matrix 2\n", &packed[..]].concat()[..]).unwrap_err()
    };
    assert!(refusal(b"0,".repeat(32_000_002)).contains("limit of 32,000,000"));
    let mut body =
        serde_json::to_vec(&merged("", &[("a.jsonl", plain("a", &["passed x"]))])).unwrap();
    body.extend(b"\n\xff\xff\xff\x7f");
    assert!(refusal(body).contains("do not fit"));
}

#[test]
fn newer_formats_are_refused() {
    assert!(
        Matrix::decode(&b"gpumatrix matrix 3\n"[..]).unwrap_err().contains("upgrade gpumatrix")
    );
    let matrix = merged("", &[("a.jsonl", r#"{"report": {"version": 3, "other": "shape"}}"#)]);
    assert!(
        matrix.status() == Status::Incomplete && problems(&matrix)[0].contains("upgrade gpumatrix")
    );
}

/// One report for each shard of a row.
fn sharded(row: &str, tests: &[&str], count: usize) -> Vec<String> {
    let whole = Digest::of(tests.iter().copied());
    let each = (0..count).map(|index| {
        let own: Vec<_> = tests.iter().copied().skip(index).step_by(count).collect();
        let share = json!({"share": {"session": 0, "whole": whole, "own": Digest::of(own.iter().copied())}});
        report(row, json!({"shard": format!("{}/{count}", index + 1)}), &own).replace(r#"{"session_end""#, &format!("{share}\n{{\"session_end\""))
    });
    each.collect()
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn merging_is_independent_of_order_and_sharding(
        rows in prop::collection::vec(prop::collection::vec("passed|failed|skipped|xfailed|xpassed_strict", 1..8), 1..4),
        count in 1..4_usize,
        names in Just((0..12).collect::<Vec<_>>()).prop_shuffle(),
    ) {
        let (mut whole, mut parts) = (Vec::new(), Vec::new());
        for (row, outcomes) in rows.iter().enumerate() {
            let tests: Vec<_> = outcomes.iter().enumerate().map(|(test, outcome)| format!("{outcome} t{test}")).collect();
            let tests: Vec<_> = tests.iter().map(String::as_str).collect();
            whole.push(plain(&format!("r{row}"), &tests));
            parts.extend(sharded(&format!("r{row}"), &tests, count));
        }
        let names: Vec<_> = names.iter().map(|name| format!("{name}.jsonl")).collect();
        let [whole, parts] = [whole, parts].map(|reports| merged("", &names.iter().map(String::as_str).zip(reports).collect::<Vec<_>>()));
        prop_assert_eq!((cells(&whole), problems(&whole), whole.status()), (cells(&parts), problems(&parts), parts.status()));
    }
}
