//! No finding claims more than the runs show, and no rule is edited while a part of it is unheard.

use serde_json::{Value, json};

use crate::fixtures::fleet::{Machine, failed, fleet, passed, skipped};
use crate::support::Project;

const STALE: &str = "{tests: '*::test_a', xfail: true}";

fn a_passes(_: &Machine) -> Vec<(&'static str, Value)> {
    vec![("test_a", passed())]
}

fn is_arm(machine: &Machine) -> bool {
    machine.has("arch", "aarch64")
}

/// Three nights of two Linux rows, the second of them ARM.
fn after_three_nights(
    rules: &str,
    results: impl Fn(&Machine) -> Vec<(&'static str, Value)>,
) -> Project {
    let project = Project::ruled(&fleet(2), rules);
    project.nights(1..4, &fleet(2), results);
    project
}

impl Project {
    /// Replaces some text in each of the night's reports.
    fn alter_reports(&self, old: &str, new: &str) {
        for entry in std::fs::read_dir(self.path("reports")).unwrap() {
            let path = entry.unwrap().path();
            let text = std::fs::read_to_string(&path).unwrap();
            assert!(text.contains(old), "{text}");
            std::fs::write(path, text.replace(old, new)).unwrap();
        }
    }
}

#[test]
fn a_rule_goes_when_all_of_it_is_heard() {
    let rule = "{tests: ['*::test_a', tests], xfail: arch == 'x86_64' or arch == 'aarch64'}";
    let project = after_three_nights(rule, a_passes);
    assert!(project.finds("stale_xfail", "on 2 rows. remove it").is_fixed());
}

#[test]
fn a_branch_that_no_row_meets_keeps_its_rule() {
    for (condition, branch) in [
        ("os == 'linux' or tegra", "tegra"),
        ("gpu.cc in [7.5, 12.0]", "gpu.cc == 12.0"),
        ("not (gpu.tma and os == 'linux')", r#"not os == "linux""#),
        ("gpu.name matches 'T4|B200'", r#"gpu.name matches "B200""#),
    ] {
        let rule = format!("{{tests: '*::test_a', xfail: \"{condition}\"}}");
        let project = after_three_nights(&rule, a_passes);
        project.finds("not_exercised", &format!("keep it for machines where `{branch}`"));
        assert!(!project.finds_no("stale_xfail").is_fixed());
    }
}

#[test]
fn a_branch_must_be_heard_for_each_pattern() {
    let rule = "{tests: ['*::test_a', '*::test_b'], xfail: arch == 'x86_64' or arch == 'aarch64'}";
    let project = after_three_nights(rule, |machine| {
        vec![(if is_arm(machine) { "test_a" } else { "test_b" }, passed())]
    });
    assert!(!project.finds_no("stale_xfail").is_fixed());
}

#[test]
fn a_pattern_or_a_test_that_never_ran_keeps_its_rule() {
    let rule = "{tests: ['*::test_a', '*::test_b'], xfail: true}";
    let project = after_three_nights(rule, a_passes);
    assert!(!project.finds("stale_xfail", "and keep it for `*::test_b`").is_fixed());

    let rules = "{tests: tests, xfail: true}, {tests: '*::test_b', requires: gpu.tma}";
    let project =
        after_three_nights(rules, |_| vec![("test_a", passed()), ("test_b", skipped("a rule"))]);
    assert!(!project.finds("stale_xfail", "keep it for `tests/test_a.py::test_b`").is_fixed());
}

#[test]
fn a_file_that_no_run_opened_keeps_the_rules_that_may_reach_into_it() {
    let closed = |_: &Machine| vec![("test_a", passed()), ("tests/test_b.py", skipped("no cupy"))];
    for results in [closed, a_passes] {
        let project = after_three_nights(STALE, results);
        project.write("tests/test_b.py", "class TestB:\n    def test_a(self): ...");
        assert!(
            !project.finds("stale_xfail", "keep it for the tests in tests/test_b.py").is_fixed()
        );
        project.write("tests/test_b.py", "def test_other(): ...");
        assert!(project.is_fixed());
    }
    assert!(!after_three_nights(STALE, closed).is_fixed(), "its source is not at hand");
}

#[test]
fn a_row_whose_module_is_always_skipped_keeps_the_rule() {
    let project = after_three_nights(STALE, |machine| {
        if is_arm(machine) {
            vec![("tests/test_a.py", skipped("no cupy")), ("tests/test_b.py::test_b", passed())]
        } else {
            a_passes(machine)
        }
    });
    assert!(!project.finds_no("stale_xfail").is_fixed());
}

#[test]
fn a_row_whose_reports_are_cut_off_keeps_the_rule() {
    let (project, fleet) = (Project::ruled(&fleet(2), STALE), fleet(2));
    for night in 1..4 {
        project.report_all(&fleet, &json!({"time": night}), a_passes);
        let name = format!("reports/{}.jsonl", fleet[1].id);
        project.write(&name, project.read(&name).split_inclusive('\n').next().unwrap());
        project.gpumatrix("merge reports").exits(4);
    }
    assert!(!project.finds("not_exercised", "on row t4-aarch64-12.9").is_fixed());
}

#[test]
fn a_failing_row_is_not_forgotten_after_one_odd_night() {
    let rule = "{tests: '*::test_a', xfail: gpu.count > 0}";
    let results = |machine: &Machine| {
        vec![("test_a", if is_arm(machine) { failed("wrong") } else { passed() })]
    };
    // The probe fails.
    let (project, mut machines) = (after_three_nights(rule, results), fleet(2));
    machines[1].facts = json!({"arch": "aarch64"});
    project.nights(4..5, &machines, results);
    project.finds_no("stale_xfail");

    // It runs fewer tests, by another command or in another tier.
    for tier in ["", "--tier push"] {
        let project = after_three_nights(rule, results);
        project.report_all(&fleet(2), &json!({"time": 4}), |machine| {
            vec![(if is_arm(machine) { "test_quick" } else { "test_a" }, passed())]
        });
        if tier.is_empty() {
            project.alter_reports(r#""arguments":[]"#, r#""arguments":["quick"]"#);
        }
        project.gpumatrix(&format!("merge reports {tier}"));
        project.finds_no("stale_xfail").finds("broad_xfail", "still fails on t4-aarch64");
    }
}

#[test]
fn narrowing_does_not_cut_off_an_unheard_branch() {
    let results = |machine: &Machine| {
        vec![("test_a", if is_arm(machine) { failed("wrong") } else { passed() })]
    };
    let project = after_three_nights("{tests: '*::test_a', xfail: os == 'linux' or wsl}", results);
    assert!(!project.finds("broad_xfail", "but keep it for machines where `wsl`").is_fixed());
    assert!(after_three_nights("{tests: '*::test_a', xfail: os == 'linux'}", results).is_fixed());
}

#[test]
fn a_row_with_a_skipped_test_is_not_said_to_pass() {
    let project = after_three_nights("{tests: tests, xfail: true}", |machine| {
        let other = if is_arm(machine) { failed("wrong") } else { skipped("no network") };
        vec![("test_a", passed()), ("test_b", other)]
    });
    project.finds_no("broad_xfail").finds("stale_xfail", "its others still need it");
}

#[test]
fn a_rule_is_dead_only_if_every_test_that_it_could_match_was_listed() {
    let rule = "{tests: '*::test_b', xfail: true}";
    let project = after_three_nights(rule, a_passes);
    project.finds("dead_rule", "it matches none of 1 test.");
    project.write("tests/test_other.py", "def test_b(): ...");
    project.finds_no("dead_rule").finds("not_exercised", "the tests in tests/test_other.py");

    let project = Project::ruled(&fleet(2), rule);
    project.nights(1..2, &fleet(1), a_passes);
    project.finds_no("dead_rule").finds("not_exercised", "row t4-aarch64-12.9");

    let project = after_three_nights("{tests: '*::test_b', xfail: tegra}", a_passes);
    project.finds_no("dead_rule").finds("not_exercised", "machines where `tegra`");

    let project = Project::new();
    project.write("gpumatrix.yml", "history: history\nrules: [{marker: slow, timeout: 5}]");
    project.write("a.xml", r#"<testsuite><testcase classname="t" name="test_a"/></testsuite>"#);
    project.gpumatrix("merge a.xml").exits(0);
    project.finds_no("dead_rule").finds("not_exercised", "tests marked `slow`");
}

#[test]
fn a_slice_does_not_speak_for_the_other_rows() {
    let project =
        Project::ruled(&fleet(2), &format!("{STALE}, {{tests: '*::test_b', xfail: true}}"));
    project.nights(1..4, &fleet(1), a_passes);
    let audit = project.gpumatrix(r#"audit --where 'row.id == "t4-x86_64-12.9"'"#).exits(0);
    assert!(!audit.stdout.contains("dead_rule"), "{}", audit.stdout);
    audit.prints("remove it; check the rows outside --where first");
}

#[test]
fn a_rule_may_name_a_test_whose_id_is_masked() {
    for (pattern, kind) in [
        ("*::test_a[s3cret]", "not_exercised"),
        ("tests/*s3cret*", "not_exercised"),
        ("*::test_b[s3cret]", "dead_rule"),
    ] {
        let rule = format!("{{tests: '{pattern}', xfail: true}}");
        let project = after_three_nights(&rule, |_| vec![("test_a[***]", failed("wrong"))]);
        project.finds(kind, "it matches none of 1 test");
    }
}

#[test]
fn the_fleet_is_not_said_to_lack_a_machine_that_it_may_have() {
    let rule = "{tests: '*::test_a', xfail: arch == 'aarch64'}";
    let project = Project::ruled(&fleet(1), rule);
    project.nights(1..2, &fleet(1), a_passes);
    project.finds("not_exercised", "the fleet lacks a machine where");
    project.configure(&fleet(2), &format!("history: history\nrules: [{rule}]"));
    project.finds("not_exercised", "keep it; nothing is known of row t4-aarch64-12.9");
    project.nights(2..3, &fleet(2), |machine| {
        vec![(if is_arm(machine) { "test_b" } else { "test_a" }, passed())]
    });
    project.finds("not_exercised", "none of 1 row").finds("not_exercised", "holds on t4-aarch64");
}

#[test]
fn a_call_is_counted_only_in_the_runs_that_ran_its_test() {
    let project = Project::ruled(&fleet(2), "");
    project.nights(1..2, &fleet(2), |_| vec![("test_a", skipped("later"))]);
    project.nights(2..4, &fleet(2), |machine| {
        let a = if is_arm(machine) { skipped("not here") } else { passed() };
        vec![("test_a", a), ("test_b", skipped("never"))]
    });
    let call = |function| format!("def {function}():\n    pytest.xfail('known')\n");
    project.write("tests/test_a.py", ["test_a", "test_b", "helper"].map(call).concat());
    project.write("tests/test_c.py", call("test_c"));
    let found = project.findings_of("not_exercised");
    assert_eq!(
        found.iter().map(|finding| &finding["evidence"]).collect::<Vec<_>>(),
        [
            "it never fired, in 2 runs on 1 row",
            "no run reached it: its test never ran",
            "no result names it, and it is not known whether a test reached it",
            "no run lists a test of tests/test_c.py",
        ]
    );
}

#[test]
fn a_call_that_fired_before_another_did_is_not_said_never_to_have() {
    let project = Project::ruled(&fleet(1), "");
    project.write("tests/test_a.py", "def test_a():\n  pytest.xfail('one')\n  pytest.xfail('two')");
    for (line, reason) in [(2, "one"), (3, "two")] {
        let location = format!("tests/test_a.py:{line}");
        let called = json!({"outcome": "xfail_called", "reason": reason, "location": location});
        project.nights(line..line + 1, &fleet(1), |_| vec![("test_a", called.clone())]);
    }
    project.finds_no("not_exercised");
}

#[test]
fn a_stale_mark_names_the_rows_that_never_tried_it() {
    let project = Project::ruled(&fleet(3), "");
    let xpassed = json!({"outcome": "xpassed", "reason": "old", "location": "tests/test_a.py:1"});
    project.nights(1..4, &fleet(2), |machine| {
        let a = if is_arm(machine) { skipped("no") } else { xpassed.clone() };
        vec![("test_a", a), ("test_b", passed())]
    });
    project
        .finds("stale_xfail", "remove it, unless it is for `tests/test_a.py::test_a` on row t4-aarch64-12.9, row t4-tcc-12.9");
}

#[test]
fn a_test_that_never_finishes_on_a_row_is_not_said_to_run_there() {
    let project = after_three_nights("", |machine| {
        let a = if is_arm(machine) { json!({"outcome": "not_run"}) } else { skipped("no") };
        vec![("test_a", a), ("test_b", passed())]
    });
    project.finds_no("single_row").finds("never_runs", "nothing is known of row t4-aarch64-12.9");
}

#[test]
fn a_test_that_another_suite_or_tier_runs_is_not_said_never_to_run() {
    let deselects =
        |_: &Machine| vec![("test_a", json!({"outcome": "deselected"})), ("test_b", passed())];
    let project = after_three_nights("", deselects);
    project.finds("never_runs", "1 test skipped on 2 rows");
    project.report_all(&fleet(2), &json!({"time": 4}), a_passes);
    project.alter_reports(r#""suite":"default""#, r#""suite":"slow""#);
    project.gpumatrix("merge reports");
    project.finds_no("never_runs");

    let project = Project::ruled(&fleet(2), "");
    project.report_all(&fleet(2), &json!({"time": 1}), a_passes);
    project.gpumatrix("merge reports --tier nightly").exits(0);
    project.nights(2..6, &fleet(2), deselects);
    project.finds_no("never_runs");
}

/// Nights at `times`, on which a rule skips two tests, and their challenges have `results`.
fn challenged(
    condition: &str,
    times: [u64; 3],
    results: impl Fn(&Machine) -> Vec<(&'static str, Value)>,
) -> Project {
    let project = Project::ruled(&fleet(3), &format!("{{tests: tests, skip: {condition}}}"));
    for time in times {
        project.report_all(&fleet(3), &json!({"time": time}), |machine| {
            let outcome = if machine.has("os", "linux") { "skipped_by_rule" } else { "passed" };
            ["test_a", "test_b"].map(|test| (test, json!({"outcome": outcome}))).into()
        });
        for machine in &fleet(2) {
            let report = machine.report(&json!({"time": time}), &results(machine));
            let report = report.replacen(r#""row":"#, r#""is_challenge":true,"row":"#, 1);
            project.write(&format!("reports/{}.challenge.jsonl", machine.id), report);
        }
        // Under a name of its own, since a history keeps the same matrix only once.
        let count = std::fs::read_dir(project.path("history")).map_or(0, Iterator::count);
        project.gpumatrix(&format!("merge reports --tier t{count}")).exits(0);
    }
    project
}

#[test]
fn a_skip_is_narrowed_only_where_all_of_it_was_challenged() {
    let both = |machine: &Machine| {
        let result = if is_arm(machine) { failed("wrong") } else { passed() };
        vec![("test_a", result.clone()), ("test_b", result)]
    };
    let project = challenged("os == 'linux'", [1, 2, 3], both);
    assert!(project.finds("broad_skip", r#"`requires: arch == "x86_64"`"#).is_fixed());

    assert!(!challenged("os == 'linux'", [1, 1, 1], both).is_fixed(), "one job, merged thrice");

    let project = challenged("os == 'linux' or wsl", [1, 2, 3], both);
    assert!(!project.finds("broad_skip", "keep it for machines where `wsl`").is_fixed());

    let project = challenged("os == 'linux'", [1, 2, 3], |machine| {
        if is_arm(machine) { both(machine) } else { a_passes(machine) }
    });
    assert!(!project.finds_no("broad_skip").is_fixed());
}
