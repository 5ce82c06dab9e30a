//! The audit, of histories that are made up of synthetic reports.

mod fix;
mod gaps;
mod places;

use serde_json::{Value, json};

use crate::fixtures::assert_has;
use crate::fixtures::fleet::{Machine, failed, fleet, passed, skipped};
use crate::fixtures::mock::Mock;
use crate::support::Project;

const RULES: &str = r#"rules:
  # Fixed long ago.
  - tests: "*::test_stale"
    xfail: os == "windows"
  # Fixed in 13.1.
  - tests: "*::test_broad"
    xfail: os == "windows" # keep this remark
  - { tests: "*::test_now_and_then", xfail: true, strict: false }
  - { tests: "*::test_on_tegra", xfail: tegra }
  - { tests: "*::test_removed", skip: true }
  - { tests: "*::test_still_broken", xfail: arch == "aarch64" }
  - { tests: "*::test_skipped_lately", xfail: arch == "aarch64" }
  - { tests: "*::test_fixed_yesterday", xfail: arch == "aarch64" }
acknowledged:
  - reason: needs a display
"#;
const DAY: u64 = 86_400_000;

/// What a machine reports on a night: a planted case of each kind, and several that only look like one.
fn results(machine: &Machine, night: u64) -> Vec<(&'static str, Value)> {
    let fails = |is_failing| if is_failing { failed("wrong") } else { passed() };
    let (is_windows, is_arm) = (machine.has("os", "windows"), machine.has("arch", "aarch64"));
    let is_old = machine.has("driver.cuda", "12.9") || machine.has("driver.cuda", "13.0");
    let mut tests = vec![
        ("test_stale", fails(is_windows && night < 20)),
        ("test_broad", fails(is_windows && is_old)),
        ("test_now_and_then", fails(night.is_multiple_of(2))),
        ("test_on_tegra", passed()),
        ("test_never", skipped("needs 8 GPUs")),
        (
            "test_lonely",
            if machine.id == "h100-aarch64-13.2" { passed() } else { skipped("needs a GH200") },
        ),
        ("test_still_broken", fails(is_arm)),
        (
            "test_skipped_lately",
            if is_arm && night > 10 { skipped("no network") } else { fails(is_arm) },
        ),
        ("test_fixed_yesterday", fails(is_arm && night < 28)),
        ("test_opengl", skipped("needs a display")),
    ];
    tests.extend((night < 5).then(|| ("test_removed", skipped("broken"))));
    tests
}

fn month() -> Project {
    let (project, fleet) = (Project::new(), fleet(64));
    project.configure(&fleet, &format!("history: history\n{RULES}"));
    for night in 0..30 {
        let origin = json!({"commit": format!("night{night:02}"), "branch": "main", "time": (20_000 + night) * DAY});
        // Some machines are down on some nights.
        project.report_all(&fleet[if night % 7 == 4 { 3 } else { 0 }..], &origin, |machine| {
            results(machine, night)
        });
        project.gpumatrix("merge reports");
    }
    for push in 0..4 {
        let origin = json!({"commit": "proposal", "pull_request": 7, "time": 20_030 * DAY + push});
        project.report_all(&fleet, &origin, |machine| {
            results(machine, 0).into_iter().map(|(test, _)| (test, passed())).collect()
        });
        project.gpumatrix("merge reports");
    }
    project
}

/// `kind tests` for each finding.
pub(crate) fn findings(audit: &Value) -> Vec<String> {
    let line = |finding: &Value| {
        let tests = finding["tests"]
            .as_array()
            .unwrap()
            .iter()
            .map(|test| test.as_str().unwrap().rsplit("::").next().unwrap());
        [finding["kind"].as_str().unwrap()].into_iter().chain(tests).collect::<Vec<_>>().join(" ")
    };
    audit["findings"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn a_month_of_a_fleet_gives_what_was_planted_and_nothing_else() {
    let project = month();
    let audit = project.gpumatrix("audit --format json").exits(0).json();
    assert_eq!(
        findings(&audit),
        [
            "stale_xfail test_stale",
            "broad_xfail test_broad",
            "intermittent test_now_and_then",
            "dead_rule",
            "never_runs test_never",
            "single_row test_lonely",
            "not_exercised test_on_tegra",
        ]
    );
    assert_eq!(audit["findings"][1]["conditions"][0], r#"os == "windows" and driver.cuda < 13.1"#);
    assert_eq!(audit["findings"][0]["location"], "gpumatrix.yml:5");

    let on_arm =
        findings(&project.gpumatrix(r#"audit --format json --where 'arch == "aarch64"'"#).json());
    assert!(on_arm.contains(&"never_runs test_skipped_lately".to_owned()), "{on_arm:?}");
    project.gpumatrix("explain test_stale").exits(0).prints("xpassed").prints("night20");

    let before = project.read("gpumatrix.yml");
    project.gpumatrix("audit --fix").exits(0).says("removed").says("narrowed");
    let after = project.read("gpumatrix.yml");
    assert!(!after.contains("test_stale"));
    assert_has(
        &after,
        &[
            "  # Fixed in 13.1.\n",
            "and driver.cuda < 13.1 # keep this remark\n",
            &before[before.find("  - { tests").unwrap()..],
        ],
    );
}

#[test]
fn a_row_that_never_reports_keeps_its_rule() {
    let (project, fleet) = (Project::new(), fleet(4));
    project.configure(
        &fleet,
        "history: history\nrules:\n  - tests: '*'\n    xfail: os == \"windows\"\n",
    );
    for night in 1..5 {
        project.report_all(&fleet[..3], &json!({"time": night}), |_| vec![("test_a", passed())]);
        project.gpumatrix("merge reports").exits(4);
    }
    let before = project.read("gpumatrix.yml");
    assert!(
        !project.gpumatrix("audit --fix --format json").exits(0).stdout.contains("stale_xfail")
    );
    assert_eq!(project.read("gpumatrix.yml"), before);
}

#[test]
fn a_test_that_is_skipped_or_hidden_on_a_row_keeps_its_rule() {
    for is_hidden in [false, true] {
        let (project, fleet) = (Project::new(), fleet(2));
        project.configure(
            &fleet,
            "history: history\nrules:\n  - tests: tests/test_a.py\n    xfail: true\n",
        );
        for night in 1..6 {
            project.report_all(&fleet, &json!({"time": night}), |machine| {
                match (machine.has("arch", "x86_64"), is_hidden) {
                    (true, _) => vec![("test_bug", passed()), ("test_ok", passed())],
                    (false, true) if night == 1 => vec![("test_bug", failed("wrong"))],
                    (false, true) => vec![
                        ("tests/test_a.py", skipped("no cupy")),
                        ("tests/test_b.py::test_b", passed()),
                    ],
                    (false, false) => {
                        vec![("test_bug", skipped("no network")), ("test_ok", passed())]
                    }
                }
            });
            project.gpumatrix("merge reports");
        }
        project.gpumatrix("audit --fix").exits(0);
        assert_has(&project.read("gpumatrix.yml"), &["tests/test_a.py"]);
    }
}

#[test]
fn a_row_where_a_rule_skips_the_test_does_not_keep_its_xfail() {
    let project = Project::with_tests("def test_tma(): pass\ndef test_other(): pass");
    let rows = [("h100", json!({"gpu.tma": true})), ("t4", json!({"gpu.tma": false}))];
    project
        .declare(&rows, "rules: [{tests: '*::test_tma', requires: gpu.tma, xfail: true}]")
        .gpumatrix("sweep")
        .exits(3);
    assert_eq!(
        findings(&project.gpumatrix("audit --min-runs 1 --format json").json())[0],
        "stale_xfail test_tma"
    );
}

#[test]
fn a_rule_dies_with_its_date_or_its_issue() {
    let (mut project, mock) = (Project::new(), Mock::start());
    project.matrix_of(
        "a",
        &[("test_a", failed("a")), ("test_b", failed("b")), ("test_c", failed("c"))],
    );
    let issues = format!("{}/o/r/issues", mock.url);
    project.write(
        "gpumatrix.yml",
        format!(
            "rules:
- {{tests: '*::test_a', xfail: true, expires: 2020-01-01}}
- {{tests: '*::test_b', xfail: true, issue: '{issues}/1'}}
- {{tests: '*::test_c', xfail: true, issue: '{issues}/2', expires: 2999-01-01}}"
        ),
    );
    project.talk_to(&mock.url, "test-token").env("GITHUB_SERVER_URL", &mock.url);
    assert_eq!(
        findings(&project.gpumatrix("audit matrix.gmx --format json").json()),
        ["dead_rule test_a", "dead_rule test_b"]
    );
}

#[test]
fn a_rule_of_thousands_of_passing_tests_is_one_finding() {
    let names: Vec<_> = (0..5000).map(|number| format!("test_p[{number}]")).collect();
    let project = Project::ruled(&fleet(2), "{tests: tests, xfail: true}");
    project.nights(1..4, &fleet(2), |_| names.iter().map(|name| (&**name, passed())).collect());
    let finding = project.only_finding("stale_xfail");
    assert_eq!(finding["tests"].as_array().unwrap().len(), 5000);
    assert_eq!(finding["evidence"], "passed in each of the last 3 runs on 2 rows");
}

impl Project {
    /// A project with `fleet` as its rows, a history, and `rules` as the items of a flow list.
    fn ruled(fleet: &[Machine], rules: &str) -> Self {
        let project = Self::new();
        project.configure(fleet, &format!("history: history\nrules: [{rules}]\n"));
        project
    }

    /// Adds a run of `fleet` to the history for each of `nights`.
    fn nights<'t>(
        &self,
        nights: std::ops::Range<u64>,
        fleet: &[Machine],
        results: impl Fn(&Machine) -> Vec<(&'t str, Value)>,
    ) {
        for night in nights {
            self.report_all(fleet, &json!({"time": night}), &results);
            self.gpumatrix("merge reports");
        }
    }

    fn findings_of(&self, kind: &str) -> Vec<Value> {
        let audit = self.gpumatrix("audit --format json").exits(0).json();
        let all = audit["findings"].as_array().unwrap().iter();
        all.filter(|finding| finding["kind"] == kind).cloned().collect()
    }

    #[track_caller]
    fn only_finding(&self, kind: &str) -> Value {
        let mut found = self.findings_of(kind);
        assert_eq!(found.len(), 1, "{kind} in {}", self.gpumatrix("audit").stdout);
        found.remove(0)
    }

    /// Checks that there is one finding of `kind`, and what it says.
    #[track_caller]
    fn finds(&self, kind: &str, words: &str) -> &Self {
        let finding = self.only_finding(kind);
        let [evidence, next] = ["evidence", "next_step"].map(|key| finding[key].as_str().unwrap());
        assert_has(&format!("{evidence}. {next}"), &[words]);
        self
    }

    #[track_caller]
    fn finds_no(&self, kind: &str) -> &Self {
        assert_eq!(self.findings_of(kind), [Value::Null; 0]);
        self
    }

    /// Whether `--fix` changes the config.
    fn is_fixed(&self) -> bool {
        let before = self.read("gpumatrix.yml");
        self.gpumatrix("audit --fix").exits(0);
        self.read("gpumatrix.yml") != before
    }
}
