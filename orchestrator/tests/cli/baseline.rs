//! What a run is judged by and compared with, when other runs, branches and commits are around.

use serde_json::{Value, json};

use crate::fixtures::assert_has;
use crate::fixtures::fleet::{HEAD, failed, fleet, passed, skipped};
use crate::fixtures::mock::Mock;
use crate::support::Project;

/// How a run went on a row. Unless it says otherwise, `test_0` to `test_9` passed.
#[derive(Clone, Copy, PartialEq)]
enum Went {
    Well,
    /// `test_0` failed.
    Failing,
    Shrunk,
    /// `test_0` passed, and the report ends there.
    CutOff,
    Missing,
    /// The row also has these tests.
    With(&'static [&'static str]),
}
use Went::{CutOff, Failing, Missing, Shrunk, Well, With};

/// A project on the mock, whose workflows merge with one history.
struct Repository {
    project: Project,
    mock: Mock,
    history: &'static str,
    /// The latest commit of `main`.
    tip: String,
    runs: u64,
}

/// What a run came to.
struct Merged {
    code: i32,
    comment: String,
    changes: Value,
    requests: usize,
    downloads: usize,
}

impl Merged {
    /// The commit that each row was compared with.
    fn baselines(&self, rows: usize) -> Vec<&str> {
        let baselines = self.changes["baselines"].as_array().map_or(&[][..], Vec::as_slice);
        let of_row = |id: Value| {
            let baseline = baselines.iter().find(|it| it["rows"].as_array().unwrap().contains(&id));
            baseline.map_or("none", |it| it["origin"]["commit"].as_str().unwrap())
        };
        fleet(rows).iter().map(|row| of_row(json!(row.id))).collect()
    }

    /// Each change of that kind, as its test and how many rows it is on.
    fn tests(&self, kind: &str) -> Vec<(&str, usize)> {
        let changes = self.changes["tests"].as_array().unwrap().iter();
        let each = changes.filter(|change| change["kind"] == kind).map(|change| {
            let test = change["test"].as_str().unwrap().rsplit("::").next().unwrap();
            (test, change["rows"].as_array().unwrap().len())
        });
        each.collect()
    }
}

const HISTORIES: [&str; 2] = ["artifacts:", "kept"];

impl Repository {
    fn new(history: &'static str) -> Self {
        let (mut project, mock) = (Project::new(), Mock::start());
        project.talk_to(&mock.url, "test-token");
        let tip = mock.state().past.commit(&[]);
        Self { project, mock, history, tip, runs: 1000 }
    }

    fn commit(&self, parents: &[&str]) -> String {
        self.mock.state().past.commit(parents)
    }

    fn advance(&mut self) -> String {
        self.tip = self.commit(&[&self.tip]);
        self.tip.clone()
    }

    fn on(&mut self, event: &str, mut payload: Value, reference: &str, commit: &str) {
        payload["repository"] = json!({"default_branch": "main"});
        self.project
            .on_event(event, &payload)
            .env("GITHUB_REF", reference)
            .env("GITHUB_SHA", commit);
    }

    /// Writes the reports of a new run, and a config with its rows.
    fn report(&mut self, mut origin: Value, rows: &[Went]) {
        self.runs += 1;
        origin["time"] = json!(self.runs);
        origin["default_branch"] = json!("main");
        let machines = fleet(rows.len());
        self.project.configure(&machines, "");
        self.project.report_all(&[], &origin, |_| Vec::new());
        std::fs::create_dir(self.project.path("reports")).unwrap();
        let names: Vec<_> = (0..10).map(|number| format!("test_{number}")).collect();
        for (machine, &went) in machines.iter().zip(rows).filter(|(_, went)| **went != Missing) {
            let rest = if went == Shrunk { skipped("no library") } else { passed() };
            let mut results: Vec<_> = names.iter().map(|name| (&**name, rest.clone())).collect();
            results[0].1 = if went == Failing { failed("wrong") } else { passed() };
            if let With(more) = went {
                results.extend(more.iter().map(|&name| (name, passed())));
            }
            let report = machine.report(&origin, &results);
            let lines = if went == CutOff { 4 } else { usize::MAX };
            let report: String = report.split_inclusive('\n').take(lines).collect();
            self.project.write(&format!("reports/{}.jsonl", machine.id), report);
        }
    }

    fn merge(&self, options: &str) -> Merged {
        self.mock.state().requests.clear();
        let line = format!("merge reports -o matrix.gmx --history {} {options}", self.history);
        let merged = self.project.gpumatrix(&format!("{line} --format json"));
        let requests = self.mock.state().requests.clone();
        let downloads = requests.iter().filter(|line| line.contains("/blob/")).count();
        Merged {
            code: merged.code,
            changes: merged.json()["changes"].clone(),
            comment: self.project.gpumatrix("show matrix.gmx --format markdown").stdout,
            requests: requests.len() - downloads,
            downloads,
        }
    }

    fn upload(&self, branch: &str, commit: &str, conclusion: &str) {
        let matrix = self.project.bytes("matrix.gmx");
        self.mock.state().upload_run(&matrix, branch, commit)["conclusion"] = json!(conclusion);
    }

    fn run_push(&mut self, branch: &str, commit: &str, rows: &[Went]) -> Merged {
        self.on("push", json!({}), &format!("refs/heads/{branch}"), commit);
        self.report(json!({"commit": commit, "branch": branch, "event": "push"}), rows);
        let gate = self.merge("");
        self.upload(branch, commit, "failure");
        gate
    }

    /// Adds a commit to `main`, runs it, and gives it.
    fn push(&mut self, rows: &[Went]) -> String {
        let commit = self.advance();
        self.run_push("main", &commit, rows);
        commit
    }

    /// Runs a pull request, whose test merge has `base` as a parent. The payload names a later commit.
    fn pull_request(&mut self, base: &str, rows: &[Went]) -> Merged {
        let head = self.commit(&[&format!("{:040}", 0)]);
        let merge = self.commit(&[base, &head]);
        self.mock.state().head.clone_from(&head);
        let pull =
            json!({"number": 7, "head": {"sha": head}, "base": {"ref": "main", "sha": self.tip}});
        self.on("pull_request", json!({"pull_request": pull}), "refs/pull/7/merge", &merge);
        self.report(json!({"commit": merge, "head": head, "pull_request": 7}), rows);
        self.merge("")
    }

    fn pull_request_on_tip(&mut self, rows: &[Went]) -> Merged {
        self.pull_request(&self.tip.clone(), rows)
    }
}

#[test]
fn each_row_is_compared_with_its_own_latest_complete_run() {
    for history in HISTORIES {
        let mut repository = Repository::new(history);
        let old = repository.push(&[Well, Failing, Failing, Missing]);
        repository.push(&[Well, Missing, Shrunk, CutOff]);
        let new = repository.push(&[Failing, CutOff, Shrunk, Missing]);
        let gate = repository.pull_request_on_tip(&[Failing; 4]);
        assert_eq!(gate.baselines(4), [&new, &old, &old, "none"], "{history}");
        assert_eq!(gate.tests("known_failure"), [("test_0", 3)]);
        assert_eq!(gate.tests("new_failure"), [("test_0", 1)]);
        let rows = fleet(4);
        assert_has(
            &gate.comment,
            &[
                &format!("against `{}` and older runs", &new[..10]),
                &format!("`{}` for `{}`, `{}`", &old[..10], rows[1].id, rows[2].id),
                &format!("No baseline for `{}`", rows[3].id),
            ],
        );
        assert!(!gate.comment.contains("cannot tell whether"));
    }
}

#[test]
fn a_test_is_added_only_if_no_baseline_has_it() {
    let mut repository = Repository::new("artifacts:");
    repository.push(&[Well, With(&["test_one_row"])]);
    repository.push(&[With(&["test_merged"]), Missing]);
    let gate = repository.pull_request_on_tip(&[
        With(&["test_merged", "test_new"]),
        With(&["test_merged", "test_new", "test_one_row", "test_new_on_one"]),
        With(&["test_new", "test_unknown"]),
    ]);
    assert_eq!(gate.tests("added"), [("test_new", 3), ("test_new_on_one", 1)]);
}

#[test]
fn no_run_counts_that_the_tested_commit_does_not_contain() {
    for history in HISTORIES {
        let mut repository = Repository::new(history);
        let commits = [Well, Well, Failing, Failing].map(|went| repository.push(&[went]));
        let gate = repository.pull_request(&commits[1], &[Failing]);
        assert_eq!(gate.baselines(1), [&commits[1]], "{history}");
        assert_eq!(gate.tests("new_failure"), [("test_0", 1)]);

        // A re-run of an old commit neither looks ahead, nor stands in for the later ones.
        let again = repository.run_push("main", &commits[0], &[Well]);
        assert_eq!(again.baselines(1), [&commits[0]], "{history}");
        assert_eq!(repository.pull_request_on_tip(&[Well]).baselines(1), [&commits[3]]);

        let queued = repository.commit(&[&commits[2]]);
        let group = json!({"merge_group": {"base_ref": "refs/heads/main"}});
        repository.on("merge_group", group, "refs/heads/gh-readonly-queue/main/pr-7", &queued);
        repository.report(json!({"commit": queued, "event": "merge_group"}), &[Well]);
        assert_eq!(repository.merge("").baselines(1), [&commits[2]], "{history}");
    }
}

#[test]
fn a_copied_pull_request_is_compared_with_its_own_base_branch() {
    for history in HISTORIES {
        let mut repository = Repository::new(history);
        let cut = repository.push(&[Well, Well]);
        let release = repository.commit(&[&cut]);
        let pushed = repository.run_push("release/1", &release, &[Failing, Missing]);
        assert_eq!(pushed.baselines(1), [&cut]);
        repository.push(&[Well, Well]);

        let head = repository.commit(&[&release]);
        repository.mock.state().past.base_branch = Some("release/1");
        repository.on("push", json!({}), "refs/heads/pull-request/7", &head);
        repository.report(json!({"commit": head, "pull_request": 7}), &[Failing, Well]);
        assert_eq!(repository.merge("").baselines(2), [&release, &cut], "{history}");
    }
}

#[test]
fn a_forks_matrix_and_the_bot_go_by_its_test_merge_but_by_no_other_claim() {
    let mut repository = Repository::new("artifacts:");
    let commits = [Failing, Well, Failing].map(|went| repository.push(&[went]));
    repository.pull_request(&commits[1], &[Failing]);
    let head = repository.mock.state().head.clone();
    let run = json!({"id": 5, "head_sha": head, "head_branch": "f", "head_repository": {"full_name": "fork/r"}});
    let publish = |repository: &mut Repository| {
        repository.upload("f", &head, "failure");
        repository.on("workflow_run", json!({"workflow_run": run}), "refs/heads/main", &commits[2]);
        repository.project.gpumatrix("publish").exits(1);
        repository.mock.ours().remove(0)
    };
    assert_has(&publish(&mut repository), &[&format!("against `{}`", &commits[1][..10])]);

    repository.mock.state().requests.clear();
    repository.project.on_comment("writer", "/gpumatrix explain test_0").gpumatrix("bot").exits(0);
    let mut downloads = repository.mock.state().requests.clone();
    downloads.retain(|line| line.contains("/blob/"));
    assert_eq!(downloads, ["GET /blob/3", "GET /blob/1"]);

    repository.report(json!({"commit": commits[2], "head": head}), &[Failing]);
    repository.project.gpumatrix("merge reports -o matrix.gmx").exits(1);
    assert_has(&publish(&mut repository), &["There is no baseline"]);
}

#[test]
fn a_whole_clone_knows_its_own_past() {
    let mut repository = Repository::new("kept");
    repository.project.unset("GITHUB_TOKEN");
    let commits = [(); 3].map(|()| repository.project.commit());
    for commit in [&commits[0], &commits[2]] {
        repository.run_push("main", commit, &[Well]);
    }
    // An earlier version did not put the commit into the name.
    for file in repository.project.path("kept").read_dir().unwrap() {
        let path = file.unwrap().path().display().to_string();
        std::fs::rename(&path, path.replace(&format!(".{}", commits[2]), "")).unwrap();
    }
    let gate = repository.run_push("main", &commits[1], &[Well]);
    assert_eq!(gate.baselines(1), [&commits[0]]);
    assert_eq!((gate.requests, &gate.changes["may_be_newer"]), (0, &json!(false)));
}

#[test]
fn without_ancestry_no_later_run_counts_and_the_comment_says_what_is_not_known() {
    let mut repository = Repository::new("artifacts:");
    let commits = [Well; 3].map(|went| repository.push(&[went]));
    repository.mock.refuse("/commits?", 403);
    repository.on("push", json!({}), "refs/heads/main", &commits[1]);
    repository.report(json!({"commit": commits[1], "run_id": 1}), &[Shrunk]);
    let gate = repository.merge("");
    assert_eq!((gate.code, gate.baselines(1)), (4, vec![&*commits[0]]));
    assert_has(&gate.comment, &["cannot tell whether this commit contains"]);
}

#[test]
fn cancelled_and_newer_runs_and_pull_requests_cost_no_download() {
    let mut repository = Repository::new("artifacts:");
    let good = repository.push(&[Well]);
    let gate = repository.pull_request_on_tip(&[Well]);
    assert_eq!((gate.requests, gate.downloads), (4, 1));

    // Not even a row that got through makes a cancelled run a baseline.
    repository.report(json!({"commit": HEAD}), &[Failing]);
    repository.project.gpumatrix("merge reports -o matrix.gmx").exits(1);
    for _ in 0..60 {
        let commit = repository.advance();
        repository.upload("main", &commit, "cancelled");
    }
    let base = repository.tip.clone();
    let gate = repository.pull_request(&base, &[Well]);
    assert_eq!((gate.baselines(1), gate.requests, gate.downloads), (vec![&*good], 6, 1));

    for _ in 0..150 {
        let commit = repository.advance();
        repository.upload("main", &commit, "success");
        repository.upload("f", HEAD, "success");
    }
    let gate = repository.pull_request(&base, &[Well]);
    assert_eq!((gate.baselines(1), gate.requests, gate.downloads), (vec![&*good], 9, 1));
}

#[test]
fn a_row_that_is_new_or_long_broken_costs_few_downloads() {
    let mut repository = Repository::new("artifacts:");
    let good = repository.push(&[Well, Well]);
    for night in 0..35 {
        repository.push(&[Well, if night % 5 == 0 { CutOff } else { Missing }]);
    }
    let still_down = repository.pull_request_on_tip(&[Well, Missing]);
    assert_eq!((still_down.requests, still_down.downloads), (4, 1));
    let mended = repository.pull_request_on_tip(&[Well, Well]);
    assert_eq!(mended.baselines(2), [&repository.tip, &good]);
    assert_eq!((mended.requests, mended.downloads), (6, 2));
    let new_row = repository.pull_request_on_tip(&[Well, Missing, Well]);
    assert_eq!((new_row.requests, new_row.downloads), (12, 5));
}

#[test]
fn a_suite_stays_shrunk_when_its_last_complete_run_has_expired() {
    for conclusion in ["failure", "cancelled"] {
        let mut repository = Repository::new("artifacts:");
        repository.push(&[Well]);
        repository.push(&[Shrunk]);
        repository.mock.state().past.runs.get_mut("1").unwrap()["conclusion"] = json!(conclusion);
        repository.mock.state().artifact(0)["expired"] = json!(true);
        for _ in 0..2 {
            let commit = repository.advance();
            let gate = repository.run_push("main", &commit, &[Shrunk]);
            assert_eq!((gate.code, gate.baselines(1)), (4, vec!["none"]), "{conclusion}");
            assert_has(&gate.comment, &["down from 10", "No baseline for"]);
        }
    }
}

#[test]
fn a_run_that_was_cut_off_sets_no_standard_even_if_it_had_no_baseline() {
    let mut repository = Repository::new("artifacts:");
    repository.push(&[Well]);
    let commit = repository.advance();
    repository.report(json!({"commit": commit}), &[CutOff]);
    repository.project.gpumatrix("merge reports -o matrix.gmx").exits(4);
    repository.upload("main", &commit, "failure");
    assert_has(&repository.pull_request_on_tip(&[Shrunk]).comment, &["down from 10"]);
}

#[test]
fn a_damaged_matrix_that_may_be_one_rows_baseline_is_incomplete() {
    let mut repository = Repository::new("artifacts:");
    repository.push(&[Well, Missing]);
    let commit = repository.advance();
    repository.push(&[Well, Missing]);
    repository.mock.state().upload_run(b"damaged", "main", &commit);
    let gate = repository.pull_request_on_tip(&[Well, Shrunk]);
    assert!(gate.code == 4 && gate.comment.contains("cannot be read"), "{}", gate.comment);
}

#[test]
fn a_night_that_was_cancelled_long_after_its_report_counts() {
    let mut repository = Repository::new("artifacts:");
    let commits = [(); 2].map(|()| repository.push(&[Well]));
    {
        let past = &mut repository.mock.state().past;
        let next_night = past.in_minutes(20 * 60);
        past.runs.get_mut("0").unwrap()["updated_at"] = json!(next_night);
        for run in past.runs.values_mut() {
            (run["event"], run["conclusion"]) = (json!("schedule"), json!("cancelled"));
        }
    }
    assert_eq!(repository.pull_request_on_tip(&[Well]).baselines(1), [&commits[0]]);
}

#[test]
fn subsets_and_other_tiers_hide_no_older_run() {
    let rows = fleet(2);
    let config = json!({"rows": [{"id": rows[0].id, "tiers": ["quick"]}, {"id": rows[1].id, "tiers": ["nightly"]}]});
    let subset = format!("--where 'row.id == \"{}\"'", rows[0].id);
    for selection in [&*subset, "--tier quick"] {
        let mut repository = Repository::new("artifacts:");
        let whole = repository.push(&[Well, Well]);
        for _ in 0..6 {
            let commit = repository.advance();
            repository.report(json!({"commit": commit}), &[Well, Missing]);
            let project = repository.project.write("gpumatrix.yml", config.to_string());
            project.gpumatrix(&format!("plan {selection} -o plan.json")).exits(0);
            assert_eq!(repository.merge("--plan plan.json").code, 0);
            repository.upload("main", &commit, "success");
        }
        let gate = repository.pull_request_on_tip(&[Well, Shrunk]);
        assert_eq!((gate.code, gate.baselines(2)), (4, vec![&*repository.tip, &whole]));
    }
}

#[test]
fn the_drift_of_a_row_that_stays_incomplete_is_news_only_once() {
    let mut repository = Repository::new("kept");
    repository.push(&[Well]);
    let is_known = [(); 2].map(|()| {
        let commit = repository.advance();
        repository.report(json!({"commit": commit}), &[Shrunk]);
        let path = format!("reports/{}.jsonl", fleet(1)[0].id);
        let report = repository.project.read(&path).replace(r#""12.9""#, r#""13.0""#);
        repository.project.write(&path, report);
        let drift = repository.merge("").changes["drift"][0].clone();
        assert_eq!(drift["after"], "13.0");
        drift["is_known"] == true
    });
    assert_eq!(is_known, [false, true]);
}

#[test]
fn own_rules_are_the_pull_requests_and_the_rows_stay_ours() {
    let project = Project::with_tests("def test_a(): assert False\ndef test_b(): pass");
    let excused = "rules: [{tests: ['*test_a'], xfail: true, reason: known}]";
    project.write("gpumatrix.yml", excused).run("-- pytest").exits(0);
    project.write("gpumatrix.yml", "rows: [{id: local}]");
    project.gpumatrix("merge gpumatrix-reports").exits(1);
    project.gpumatrix("merge gpumatrix-reports --own-rules").exits(0).prints("1 xfailed");
    project.write("gpumatrix.yml", "rows: [{id: local}, {id: other}]");
    project.gpumatrix("merge gpumatrix-reports --own-rules").exits(4);

    // A pull request that takes a rule away is not excused by it.
    project.write("gpumatrix.yml", "rules: []").run("-- pytest").exits(1);
    project.write("gpumatrix.yml", excused);
    project.gpumatrix("merge gpumatrix-reports").exits(0);
    project.gpumatrix("merge gpumatrix-reports --own-rules").exits(1);
}

#[test]
fn a_forks_run_that_never_started_gets_no_verdict_and_a_cancelled_one_is_red() {
    let (mut project, mock) = (Project::new(), Mock::start());
    project.talk_to(&mock.url, "test-token");
    let mut publish = |conclusion: &str| {
        let run = json!({"id": 5, "conclusion": conclusion, "head_sha": HEAD, "head_branch": "f", "head_repository": {"full_name": "fork/r"}});
        project.on_event("workflow_run", &json!({"workflow_run": run})).gpumatrix("publish")
    };
    publish("action_required").exits(0).says("awaits a maintainer's approval");
    publish("skipped").exits(0).says("no result to publish");
    assert!(mock.state().requests.is_empty());

    // A newer push has cancelled it, and the comment is that push's.
    mock.state().head = "2".repeat(40);
    publish("cancelled").exits(4);
    assert!(mock.ours().is_empty());
    mock.state().head = HEAD.into();
    publish("cancelled").exits(4);
    assert_eq!(mock.ours().len(), 1);
    assert!(mock.state().posted["check-runs"].iter().all(|run| run["conclusion"] == "failure"));
}

#[test]
fn a_dispatched_run_counts_only_if_the_config_names_its_workflow() {
    let mut repository = Repository::new("artifacts:");
    let merged = repository.advance();
    let tip = repository.advance();
    let unmerged = repository.commit(&[&tip]);
    // All are listed under the tip, whatever they have checked out.
    for (tested, path, pull) in [
        (&merged, ".github/workflows/night.yml@main", None),
        (&tip, ".github/workflows/other-night.yml", None),
        (&tip, ".github/workflows/night.yml", Some(7)),
        (&unmerged, ".github/workflows/night.yml", None),
    ] {
        repository.on("workflow_dispatch", json!({}), "refs/heads/main", &tip);
        let origin = json!({"commit": tested, "branch": "main", "event": "workflow_dispatch", "pull_request": pull});
        repository.report(origin, &[Well]);
        repository.merge("");
        let matrix = repository.project.bytes("matrix.gmx");
        let mut state = repository.mock.state();
        let run = state.upload_run(&matrix, "main", &tip);
        (run["event"], run["path"]) = (json!("workflow_dispatch"), json!(path));
    }
    assert_eq!(repository.pull_request_on_tip(&[Shrunk]).baselines(1), ["none"]);
    let project = &repository.project;
    project.gpumatrix("audit artifacts:").says("artifact 0").says("trusted_dispatch");

    let rows = project.read("gpumatrix.yml");
    project.write("gpumatrix.yml", format!("{rows}\ntrusted_dispatch: [night.yml]"));
    let gate = repository.merge("");
    assert_eq!((gate.code, gate.baselines(1)), (4, vec![&*merged]));
    project.gpumatrix("audit artifacts:").exits(0).says("artifact 1");
    let requests = repository.mock.state().requests.clone();
    assert!(!requests.iter().any(|line| line.contains("/blob/1")), "{requests:?}");
    project.gpumatrix("audit artifacts:").prints("2 runs");

    project.write("gpumatrix.yml", "trusted_dispatch: [nightly]");
    project.gpumatrix("check").exits(2).says("the name of a workflow's file");
}
