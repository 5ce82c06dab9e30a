//! `cost`, on histories whose answers are known.

use serde_json::{Value, json};

use crate::fixtures::assert_has;
use crate::fixtures::fleet::{Machine, failed, fleet, passed};
use crate::support::Project;

const DAY: u64 = 86_400_000;

/// Four rows with two files of eight tests each. A test takes a second.
struct History {
    project: Project,
    rows: Vec<Machine>,
    tests: Vec<String>,
    runs: u64,
}

impl History {
    fn new() -> Self {
        let (project, rows) = (Project::new(), fleet(4));
        project.configure(&rows, "");
        let each = (0..16).map(|test| format!("tests/test_{}.py::test_{test:02}", test / 8));
        Self { project, rows, tests: each.collect(), runs: 0 }
    }

    /// Writes the next run's reports, in which `result` is asked about each row and test by their numbers.
    fn report(&mut self, mut origin: Value, result: impl Fn(usize, usize) -> Value) {
        self.runs += 1;
        origin["time"] = json!(self.runs * DAY);
        origin["commit"] = json!(format!("run{}", self.runs));
        for (number, row) in self.rows.iter().enumerate() {
            let each = self.tests.iter().enumerate();
            let results: Vec<_> = each.map(|(test, id)| (&**id, result(number, test))).collect();
            let report = row.report(&origin, &results).replace(r#""ms":1"#, r#""ms":1000"#);
            self.project.write(&format!("reports/{number}.jsonl"), report);
        }
    }

    fn edit_report(&self, row: usize, old: &str, new: &str) {
        let path = format!("reports/{row}.jsonl");
        assert_has(&self.project.read(&path), &[old]);
        self.project.write(&path, self.project.read(&path).replace(old, new));
    }

    fn store(&self) {
        let merged = self.project.gpumatrix("merge reports --history history");
        assert_ne!(merged.code, 2, "{}", merged.stderr);
    }

    /// `failing` has rows and tests.
    fn add(&mut self, origin: Value, failing: &[(usize, usize)]) {
        let result =
            |row, test| if failing.contains(&(row, test)) { failed("no") } else { passed() };
        self.report(origin, result);
        self.store();
    }

    fn cost(&self, options: &str) -> Value {
        self.project.gpumatrix(&format!("cost history --format json {options}")).exits(0).json()
    }
}

#[test]
fn the_time_is_that_of_the_last_complete_runs_with_start_up() {
    let mut history = History::new();
    let ids: Vec<_> = history.rows.iter().map(|row| row.id.clone()).collect();
    let rows = json!([{"id": ids[0], "startup": "1h"}, {"id": ids[1], "startup": "1m"}, {"id": ids[2]}, {"id": ids[3]}]);
    history.project.write("gpumatrix.yml", format!("rows: {rows}"));
    let measured = |history: &History| {
        let start = format!(r#""attempt":1,"job_start":{}"#, history.runs * DAY - 100_000);
        history.edit_report(0, r#""attempt":1"#, &start);
    };
    history.report(json!({}), |_, _| passed());
    measured(&history);
    history.store();
    // One row gets slower, and another is cut off.
    history.report(json!({}), |_, _| passed());
    measured(&history);
    history.edit_report(2, r#""ms":1000"#, r#""ms":3000"#);
    history.edit_report(3, r#""ms":1000"#, r#""ms":7"#);
    history.edit_report(3, r#"{"end":{}}"#, "");
    history.store();
    // Neither a pull request nor a budgeted run counts.
    history.report(json!({"pull_request": 7}), |_, _| passed());
    history.edit_report(2, r#""ms":1000"#, r#""ms":9000"#);
    history.store();
    history.report(
        json!({}),
        |_, test| if test < 9 { json!({"outcome": "left_out"}) } else { passed() },
    );
    history.store();

    let cost = history.cost("");
    assert_eq!([&cost["runs"], &cost["budgeted_runs"]], [3, 1]);
    assert_eq!([&cost["total_ms"], &cost["startup_ms"]], [256_000, 160_000]);
    let row = |at: usize, ms, first_ms, startup_ms, setup| json!({"name": ids[at], "ms": ms, "first_ms": first_ms, "startup_ms": startup_ms, "startup_source": setup});
    let rows = [
        row(0, 116_000, 116_000, 100_000, "measured"),
        row(1, 76_000, 76_000, 60_000, "configured"),
        row(2, 48_000, 16_000, 0, "unknown"),
        row(3, 16_000, 16_000, 0, "unknown"),
    ];
    assert_eq!(cost["rows"], json!(rows));
    for (kind, name, ms, first_ms) in [
        ("suites", "default", 96_000, 64_000),
        ("files", "tests/test_0.py", 48_000, 32_000),
        ("tests", "tests/test_0.py::test_00", 6000, 4000),
    ] {
        let item = &cost[kind][0];
        assert_eq!(
            json!([item["name"], item["ms"], item["first_ms"]]),
            json!([name, ms, first_ms])
        );
    }
    assert_eq!([&cost["trend"][0]["ms"], &cost["trend"][1]["ms"]], [224_000, 256_000]);
    let text = history.project.gpumatrix("cost history").exits(0).stdout;
    assert_has(&text, &["on 4 rows", "1 budgeted run", "not known for 2 rows", "+200%", "+14%"]);

    history.rows.pop();
    history.project.configure(&history.rows, "");
    history.project.tool("rm", "reports/3.jsonl");
    history.add(json!({}), &[]);
    assert_eq!(history.cost("")["rows"].as_array().unwrap().len(), 3);
}

#[test]
fn each_run_is_replayed_as_plan_would_have_planned_it() {
    let mut history = History::new();
    history.project.write(".gitignore", "history\nreports").commit();
    history.add(json!({}), &[]);
    let mut missed = Vec::new();
    for test in 0..12 {
        let (row, seed) = (3, format!("run{}", history.runs + 1));
        let line = format!(
            "plan --budget 25% --history history --since HEAD --seed {seed} --format jsonl"
        );
        let planned = history.project.gpumatrix(&line).exits(0).stdout;
        let cell =
            json!({"row": history.rows[row].id, "suite": "default", "test": history.tests[test]});
        if !planned.lines().any(|line| serde_json::from_str::<Value>(line).unwrap() == cell) {
            missed.push(json!([seed, [cell["test"]], [cell["row"]]]));
        }
        history.add(json!({}), &[(row, test)]);
    }
    assert!((1..12).contains(&missed.len()), "{missed:?}");

    let cost = history.cost("--budget 25% --budget 100%");
    let [quarter, all] = &cost["replays"].as_array().unwrap()[..] else { panic!("{cost}") };
    let named = quarter["misses"].as_array().unwrap().iter();
    let named = named.map(|miss| json!([miss["run"]["commit"], miss["tests"], miss["rows"]]));
    assert_eq!(named.collect::<Vec<_>>(), missed);
    assert_eq!([&quarter["failures"], &quarter["caught"]], [12, 12 - missed.len()]);
    // Before the first failure, nothing spoke for that row.
    assert_eq!(quarter["caught_by_fixed_rows"], 11);
    assert_eq!([&all["caught"], &all["caught_by_fixed_rows"]], [12, 12]);
    // The order and the number of times that the runs are given do not matter.
    assert_eq!(history.cost("history --budget 25% --budget 100%"), cost);
}

#[test]
fn a_failure_counts_once_and_only_the_default_branch_teaches() {
    let mut history = History::new();
    let counts = |history: &History| {
        let replay = history.cost("--budget 25%")["replays"][0].clone();
        ["failures", "caught_by_fixed_rows"].map(|key| replay[key].as_u64().unwrap())
    };
    history.add(json!({}), &[(0, 0)]);
    history.add(json!({}), &[(0, 0)]);
    assert_eq!(counts(&history), [0, 0]);
    // Two tests on the same row are one failure, and the next push shows it again.
    for _ in 0..2 {
        history.add(json!({"pull_request": 7}), &[(0, 0), (2, 1), (2, 9)]);
    }
    for number in 8..11 {
        history.add(json!({"pull_request": number}), &[(0, 0), (2, number)]);
    }
    assert_eq!(counts(&history), [4, 0]);
    history.add(json!({}), &[]);
    history.add(json!({}), &[(0, 0), (1, 5)]);
    assert_eq!(counts(&history), [6, 1]);
}

#[test]
fn the_words_name_the_misses_and_the_limits_and_keep_names_as_text() {
    let mut history = History::new();
    for id in &mut history.tests {
        id.push_str("[@team|<b>##[error]]");
    }
    history.add(json!({}), &[]);
    history.project.gpumatrix("cost history --budget 25%").prints("no run has a new failure");
    // One test on each row in turn. A quarter runs it on one.
    for row in 0..4 {
        history.add(json!({"pull_request": 7}), &[(row, 0)]);
    }
    for format in ["text", "markdown"] {
        let shown =
            history.project.gpumatrix(&format!("cost history --budget 25% --format {format}"));
        let shown = shown.exits(0).stdout;
        let caught = "At 25%, you would have caught 1 of 4 new failures; the best fixed rows, 1.";
        assert_has(&shown, &[caught, "too few failures", "which files", "pull request 7"]);
        assert_eq!(shown.matches("issed ").count(), 3, "{shown}");
        assert!(!shown.contains("##[error"), "{shown}");
    }
    let markdown = history.project.gpumatrix("cost history --budget 25% --format markdown").stdout;
    assert_has(
        &markdown,
        &["- Missed `tests/test_0.py::test_00[@team|", "| `tests/test_0.py::test_00[@team\\|"],
    );
}

#[test]
fn what_cannot_be_costed_is_named() {
    let project = Project::new();
    project.gpumatrix("cost").exits(2).says("name a matrix or a history");
    project.gpumatrix("cost absent.gmx").exits(2).says("absent.gmx");
    project.gpumatrix("cost . --budget 25").exits(2).says("is no budget");
    project.gpumatrix("cost . --budget 25%").exits(4).prints("No complete full run");
}
