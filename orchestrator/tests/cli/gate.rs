//! `gate` and the action's post step, against mocks of GitHub and of its artifact service.

use std::io::Cursor;

use serde_json::{Value, json};

use crate::fixtures::artifact_service::ArtifactService;
use crate::fixtures::assert_has;
use crate::fixtures::fleet::{HEAD, Machine, failed, passed, skipped};
use crate::fixtures::mock::Mock;
use crate::fixtures::release::sha256;
use crate::support::{Finished, Project};

const ROWS: &str = "rows: [{id: a}, {id: b}, {id: spare, required: false}]";

/// A workflow run of pull request 7.
struct Run {
    project: Project,
    github: Mock,
    service: ArtifactService,
    attempt: u32,
    /// How many jobs have ended. Each has its number as its id.
    jobs: u64,
}

impl Run {
    fn new(config: &str) -> Self {
        let (mut project, github) = (Project::new(), Mock::start());
        project.write("gpumatrix.yml", config);
        project.talk_to(&github.url, "test-token").on_pull_request(HEAD);
        project.env("GITHUB_ACTIONS", "true").env("GITHUB_RUN_ID", "5").env("GITHUB_JOB", "test");
        Self { project, github, service: ArtifactService::start(), attempt: 1, jobs: 0 }
    }

    fn report(&self, row: &str, result: Value) -> String {
        let machine = Machine { id: row.into(), facts: json!({"gpu.count": 1}) };
        let origin = json!({"commit": HEAD, "run_id": 5, "time": 1000 + self.jobs});
        let report = machine.report(&origin, &[("test_it", result)]);
        report.replace(r#""attempt":1"#, &format!(r#""attempt":{}"#, self.attempt))
    }

    /// Ends a job of `row`, which has a report if it has a `result`.
    fn job(&mut self, row: &str, result: Option<Value>, status: &str) -> Finished {
        self.jobs += 1;
        let folder = format!("job-{}", self.jobs);
        self.project.write(&format!("{folder}/unmasked.log"), "");
        if let Some(result) = result {
            self.project.write(&format!("{folder}/report.jsonl"), self.report(row, result));
        }
        self.service.serve(&mut self.project, &folder);
        let (id, attempt) = (self.jobs, self.attempt);
        self.project.gpumatrix(&format!(
            "upload {folder} --row '{row}' --status {status} --job-id {id} --attempt {attempt}"
        ))
    }

    fn pass(&mut self, rows: &[&str]) {
        for row in rows {
            self.job(row, Some(passed()), "success").exits(0);
        }
    }

    fn gate(&mut self, line: &str) -> Finished {
        self.service.serve(&mut self.project, &format!("gate-{}", self.attempt));
        self.project.gpumatrix(&format!("gate {line}"))
    }

    #[track_caller]
    fn comment_has(&self, parts: &[&str]) {
        let [comment] = &self.github.ours()[..] else { panic!("{:?}", self.github.ours()) };
        assert_has(comment, parts);
    }

    /// `show` of the one matrix that is uploaded.
    fn show_uploaded(&self) -> Finished {
        let store = self.service.store();
        let found: Vec<_> =
            store.artifacts.iter().filter(|it| it.name == "gpumatrix-matrix").collect();
        assert_eq!(found.len(), 1);
        let mut archive = zip::ZipArchive::new(Cursor::new(&found[0].archive)).unwrap();
        archive.extract(self.project.path("uploaded")).unwrap();
        self.project.gpumatrix("show uploaded/matrix.gmx")
    }
}

fn ended_job(id: u64, name: &str, conclusion: &str) -> Value {
    let url = format!("http://127.0.0.1/repos/o/r/check-runs/{id}");
    json!({"check_run_url": url, "name": name, "status": "completed", "conclusion": conclusion})
}

#[test]
fn the_gate_can_be_run_again_by_itself() {
    let mut run = Run::new(ROWS);
    run.pass(&["a", "b"]);
    run.service.store().faults.push(("GET /blob/1", 404));
    run.gate("").exits(4);
    run.comment_has(&["artifact gpumatrix-report-b-1-", "404", "`no report` on `b`"]);
    run.show_uploaded().exits(4);

    run.attempt = 2;
    run.gate("--jobs success,success").exits(0);
    run.comment_has(&["2 passed"]);
    run.show_uploaded().exits(0);
}

#[test]
fn the_gate_needs_a_plan_and_says_when_nothing_was_uploaded() {
    let mut run = Run::new("");
    run.gate("").exits(2).says("there are no rows");
    run.gate("--rows ''").exits(2).says("is empty");
    assert!(run.github.ours().is_empty() && run.service.names().is_empty());

    run.gate(r#"--rows '[{"id": "a"}]' --jobs skipped"#).exits(4);
    run.comment_has(&["no job uploaded a report", "`no report` on `a`"]);
    run.service.store().faults.push(("ListArtifacts", 403));
    run.gate(r#"--rows '[{"id": "a"}]'"#).exits(4);
    run.comment_has(&["artifacts cannot be listed", "403 planted"]);
}

#[test]
fn skipped_jobs_are_fine_only_where_no_rows_were_asked_for() {
    let mut run = Run::new(ROWS);
    run.gate("--rows [] --jobs success,skipped").exits(0);
    for results in ["failure,skipped", "skipped,cancelled", "failure"] {
        run.gate(&format!("--rows [] --jobs {results}")).exits(4);
    }
    run.pass(&["a", "b"]);
    run.gate(r#"--jobs '["success", "success"]'"#).exits(0);
    for results in ["success,skipped", "success,failure", "sucess", ""] {
        run.gate(&format!("--jobs '{results}'")).exits(4).prints("the test jobs ended as");
    }
}

#[test]
fn a_job_that_failed_or_was_cancelled_counts_until_it_has_run_again() {
    for (status, result) in
        [("failure", Some(passed())), ("cancelled", Some(passed())), ("failure", None)]
    {
        let mut run = Run::new(ROWS);
        run.pass(&["a"]);
        run.job("b", result, status).exits(0);
        // With continue-on-error, GitHub calls this a success.
        run.gate("--jobs success").exits(4);
        run.show_uploaded()
            .exits(4)
            .prints(&format!("b: its job `test` ended as `{status}` in attempt 1"));

        run.attempt = 2;
        run.pass(&["a"]);
        run.gate("").exits(4);
        run.attempt = 3;
        run.pass(&["b"]);
        run.gate("").exits(0);
        // A re-run that fails before its tests leaves only the good report of an earlier one.
        run.attempt = 4;
        run.job("b", None, "failure").exits(0);
        run.gate("").exits(4).prints("in attempt 4");
    }
}

#[test]
fn of_two_calls_of_one_workflow_the_right_one_must_run_again() {
    for (name, code) in [(Some("second / test"), 0), (Some("first / test"), 4), (None, 4)] {
        let mut run = Run::new("rows: [{id: a}]");
        run.pass(&["a"]);
        run.job("a", Some(passed()), "failure").exits(0);
        run.attempt = 2;
        run.pass(&["a"]);
        if let Some(name) = name {
            run.github.state().jobs = vec![
                ended_job(1, "first / test", "success"),
                ended_job(2, "second / test", "failure"),
                ended_job(3, name, "success"),
            ];
        }
        run.gate("").exits(code);
        run.attempt = 3;
        run.pass(&["a", "a"]);
        run.gate("").exits(0);
    }
}

#[test]
fn a_row_with_no_vote_explains_its_own_job_and_no_other() {
    let mut run = Run::new(ROWS);
    run.pass(&["a", "b"]);
    run.job("spare", Some(failed("wrong")), "failure").exits(0);
    run.github.state().jobs = vec![ended_job(3, "some test", "failure")];
    run.gate("--jobs success,failure").exits(0);
    run.gate("--jobs failure,failure").exits(4);
    run.gate("--jobs cancelled").exits(4);
    run.github.state().jobs.push(ended_job(4, "a test whose runner was lost", "failure"));
    run.gate("--jobs failure").exits(4).prints("no report says why");

    // A job that was lost is known only by its name.
    let mut run = Run::new(ROWS);
    run.pass(&["a", "b"]);
    for (name, code) in [("test spare", 0), ("build", 4)] {
        run.github.state().jobs = vec![ended_job(3, name, "failure")];
        run.gate("--jobs failure").exits(code);
    }
}

#[test]
fn a_job_that_is_no_row_has_no_say() {
    let mut run = Run::new("rows: [{id: a}, {id: night, tiers: [nightly]}]");
    run.job("", None, "failure").exits(0).says("nothing to upload");
    run.job(r#"{"mode": "docs"}"#, None, "success").exits(0).says("nothing to upload");
    assert!(run.service.names().is_empty());
    run.job(r#"{"mode": "docs"}"#, None, "failure").exits(0);
    run.job("night", None, "failure").exits(0);
    run.pass(&["a"]);
    run.gate("--tier pull-request").exits(0);
}

#[test]
fn artifacts_of_upload_artifact_count_even_where_two_have_one_name() {
    let mut run = Run::new(ROWS);
    let [a, b] = ["a", "b"].map(|row| run.report(row, passed()));
    run.service.put("gpumatrix-report-x", &[("same.jsonl", &a)]);
    run.service.put("gpumatrix-report-x", &[("same.jsonl", &b)]);
    run.service.put("wheels", &[("other.jsonl", "no report")]);
    run.gate("").exits(0).prints("2 passed");
}

#[test]
fn no_archive_reaches_the_disk_and_a_bad_one_is_named() {
    let mut run = Run::new(ROWS);
    let (outside, [a, b]) =
        (run.project.path("outside.jsonl"), ["a", "b"].map(|row| run.report(row, passed())));
    run.service.put(
        "gpumatrix-report-paths",
        &[("../../outside.jsonl", &a), (outside.to_str().unwrap(), &b)],
    );
    run.gate("").exits(0).prints("2 passed");
    assert!(!outside.exists());

    run.service.put_bytes("gpumatrix-report-text", b"no archive".to_vec());
    let names: Vec<_> = (0..1001).map(|number| number.to_string()).collect();
    run.service
        .put("gpumatrix-report-many", &names.iter().map(|name| (&**name, "")).collect::<Vec<_>>());
    run.service.put("gpumatrix-report-ending", &[("gpumatrix-job.json", "{}")]);
    run.service.put("gpumatrix-report-changed", &[("a.jsonl", &a)]);
    let good =
        run.service.store().artifacts.last_mut().map(|it| std::mem::take(&mut it.archive)).unwrap();
    // An entry's size is at offset 24 of its record in the archive's directory.
    let size_at = good.windows(4).position(|bytes| bytes == b"PK\x01\x02").unwrap() + 24;
    for (name, size) in [("gpumatrix-report-huge", 2_u32 << 30), ("gpumatrix-report-lying", 10)] {
        let mut archive = good.clone();
        archive[size_at..size_at + 4].copy_from_slice(&size.to_le_bytes());
        run.service.put_bytes(name, archive);
    }
    run.gate("").exits(4);
    run.comment_has(&[
        "artifact gpumatrix-report-text: ",
        "more than 1000 files",
        "gpumatrix-job.json is damaged",
        "does not have the artifact's checksum",
        "larger than 1 GiB unpacked",
        "gpumatrix-report-lying/a.jsonl: ",
    ]);
}

#[test]
fn reports_of_another_commit_end_in_a_comment() {
    let mut run = Run::new("rows: [{id: a}]");
    let other = run.report("a", passed()).replace(HEAD, &"2".repeat(40));
    run.service.put("gpumatrix-report-other", &[("a.jsonl", &other)]);
    run.gate("").exits(4);
    run.comment_has(&["but this run is about"]);
    run.pass(&["a"]);
    run.gate("").exits(4);
    run.comment_has(&["the reports are of different commits"]);
}

#[test]
fn a_failed_upload_is_said_and_does_not_keep_the_gate_from_publishing() {
    let mut run = Run::new("rows: [{id: a}]");
    run.service.store().faults.push(("PUT /blob", 403));
    let upload = run
        .job("a", Some(passed()), "success")
        .exits(4)
        .says("reports were not uploaded")
        .says("403");
    assert!(!upload.stderr.contains("test-signature") && run.service.names().is_empty());

    run.service.store().faults =
        vec![("CreateArtifact", 503), ("PUT /blob", 500), ("Finalize", 429), ("GET /blob", 502)];
    run.pass(&["a"]);
    run.service.store().faults.push(("CreateArtifact", 403));
    run.gate("").exits(4).says("the matrix was not uploaded");
    run.comment_has(&["1 passed"]);
}

#[test]
fn only_reports_are_uploaded_and_a_large_one_arrives_whole() {
    let mut run = Run::new("rows: [{id: a}]");
    let noise: String = (0..100_000_u32).map(|number| sha256(&number.to_le_bytes())).collect();
    run.job("a", Some(json!({"outcome": "passed", "reason": noise})), "success").exits(0);
    let archive = run.service.store().artifacts[0].archive.clone();
    assert!(archive.len() > 2 << 20, "it must take several blocks");
    assert_eq!(zip::ZipArchive::new(Cursor::new(archive)).unwrap().len(), 2);
    run.gate("").exits(0).prints("1 passed");
}

#[test]
fn the_rest_api_is_asked_no_more_for_256_rows_than_for_one() {
    let requests = [1, 256].map(|count| {
        let ids: Vec<_> = (0..count).map(|number| format!("row-{number}")).collect();
        let rows: Vec<_> = ids.iter().map(|id| json!({"id": id})).collect();
        let mut run = Run::new(&format!("rows: {}", json!(rows)));
        for id in &ids {
            run.service
                .put(&format!("gpumatrix-report-{id}"), &[("r.jsonl", &run.report(id, passed()))]);
        }
        run.gate("--jobs success").exits(0).prints(&format!("{count} passed"));
        run.github.state().requests.len()
    });
    assert_eq!(requests[0], requests[1]);
}

#[test]
fn without_the_artifact_service_the_gate_says_what_to_use() {
    let mut run = Run::new(ROWS);
    run.project.unset("ACTIONS_RUNTIME_TOKEN").gpumatrix("gate").exits(2).says("as `args`");
    run.service.serve(&mut run.project, "gate");
    run.project
        .unset("ACTIONS_RESULTS_URL")
        .gpumatrix("gate")
        .exits(2)
        .says("GitHub Enterprise Server has none");
}

#[test]
fn the_rerun_of_a_twin_does_not_clear_a_job_that_failed_by_itself() {
    // Both passed, and then each was run again alone. Without names, both must run again.
    let mut run = Run::new("rows: [{id: a}]");
    run.pass(&["a", "a"]);
    run.attempt = 2;
    run.job("a", Some(passed()), "failure").exits(0);
    run.attempt = 3;
    run.pass(&["a"]);
    run.gate("").exits(4).prints("in attempt 2");

    // The first twin lost its runner, and so left nothing. Only it is run again.
    for (name, code) in [("first / test", 4), ("second / test", 0)] {
        let mut run = Run::new("rows: [{id: a}]");
        run.job("a", Some(failed("wrong")), "failure").exits(0);
        run.attempt = 2;
        run.pass(&["a"]);
        run.github.state().jobs =
            vec![ended_job(1, "second / test", "failure"), ended_job(2, name, "success")];
        run.gate("").exits(code);
    }
}

#[test]
fn with_own_rules_the_configs_rules_have_no_say_and_its_rows_do() {
    let mut run = Run::new("rows: [{id: a}]\nrules: [{tests: '*test_it', xfail: true}]");
    run.job("a", Some(failed("wrong")), "success").exits(0);
    run.gate("").exits(0);
    run.gate("--own-rules").exits(1);
    run.show_uploaded().exits(1);

    let mut run = Run::new(&format!("{ROWS}\nrules: [{{tests: '*test_it', xfail: true}}]"));
    run.pass(&["a"]);
    run.gate("--own-rules").exits(4).prints("no report");
    run.pass(&["b"]);
    run.gate("--own-rules").exits(0);
    run.gate("").exits(3);
}

#[test]
fn one_job_may_be_skipped_for_each_matrix_that_is_explicitly_empty() {
    let mut run = Run::new(ROWS);
    run.pass(&["a"]);
    for (others, results, code) in [
        ("[]", "success,skipped", 0),
        (r#"[], {"include": []}"#, "skipped,success,skipped", 0),
        ("[]", "success,skipped,skipped", 4),
        ("[]", "failure,skipped", 4),
        (r#"[], [{"id": "b"}]"#, "success,skipped", 4),
    ] {
        run.gate(&format!(r#"--rows '[[{{"id": "a"}}], {others}]' --jobs {results}"#)).exits(code);
    }
}

/// Runs whose gates follow each other on one line of commits.
impl Run {
    /// Starts the run of a new commit on top of `parents`, in which row `a` has ten tests. Gives the commit.
    fn start_next(&mut self, event: &str, parents: &[&str], first: Value, rest: &Value) -> String {
        let commit = self.github.state().past.commit(parents);
        self.jobs += 1;
        let run_id = 1000 + self.jobs;
        let mut origin = json!({"commit": commit, "run_id": run_id, "time": run_id, "event": event, "default_branch": "main"});
        if event == "push" {
            origin["branch"] = json!("main");
            self.project.on_event(event, &json!({"repository": {"default_branch": "main"}}));
            self.project.env("GITHUB_REF", "refs/heads/main");
        } else {
            origin["pull_request"] = json!(7);
            self.github.state().head.clone_from(&commit);
            self.project.on_pull_request(&commit).env("GITHUB_REF", "refs/pull/7/merge");
        }
        self.project.env("GITHUB_SHA", &commit).env("GITHUB_RUN_ID", run_id.to_string());

        let names: Vec<_> = (0..10).map(|number| format!("test_{number}")).collect();
        let mut results: Vec<_> = names.iter().map(|name| (&**name, rest.clone())).collect();
        results[0].1 = first;
        let machine = Machine { id: "a".into(), facts: json!({"gpu.count": 1}) };
        self.service = ArtifactService::start();
        self.service.put("gpumatrix-report-a", &[("a.jsonl", &machine.report(&origin, &results))]);
        commit
    }

    /// Makes the matrix that the gate uploaded an artifact of an earlier run.
    fn keep_matrix(&self, commit: &str) {
        self.show_uploaded();
        self.github.state().upload_run(&self.project.bytes("uploaded/matrix.gmx"), "main", commit);
    }
}

#[test]
fn the_baseline_tells_known_failures_and_a_suite_that_shrank() {
    // The runner has the folder `kept`, and lacks `elsewhere`.
    for history in ["", "history: kept", "history: elsewhere"] {
        let mut run = Run::new(&format!("rows: [{{id: a}}]\n{history}"));
        std::fs::create_dir(run.project.path("kept")).unwrap();
        let main = run.start_next("push", &[], failed("wrong"), &passed());
        let log = run.gate("").exits(1).stderr;
        assert_eq!(log.contains("the artifacts stand in"), history.ends_with("elsewhere"), "{log}");
        if !history.ends_with("kept") {
            run.keep_matrix(&main);
        }

        run.start_next("pull_request", &[&main], failed("wrong"), &passed());
        run.gate("").exits(1);
        run.comment_has(&[&format!("against `{}`", &main[..10])]);
        run.show_uploaded();
        run.project.gpumatrix("show uploaded/matrix.gmx --format json").prints("known_failure");

        run.start_next("pull_request", &[&main], passed(), &skipped("no library"));
        run.gate("").exits(4);
        run.show_uploaded();
        run.project.gpumatrix("show uploaded/matrix.gmx --format json").prints("shrunk");
    }
}

#[test]
fn a_cancelled_run_in_a_folder_is_no_baseline_but_still_shows_that_a_suite_shrank() {
    let mut run = Run::new("rows: [{id: a}]");
    let first = run.start_next("push", &[], passed(), &passed());
    run.gate("--history kept --jobs cancelled").exits(4);
    run.start_next("pull_request", &[&first], passed(), &skipped("no library"));
    run.gate("--history kept").exits(4);

    let good = run.start_next("push", &[&first], passed(), &passed());
    run.gate("--history kept --jobs success").exits(0);
    let cancelled = run.start_next("push", &[&good], failed("wrong"), &passed());
    run.gate("--history kept --jobs cancelled").exits(1);
    run.start_next("pull_request", &[&cancelled], failed("wrong"), &passed());
    run.gate("--history kept").exits(1);
    run.show_uploaded();
    run.project.gpumatrix("show uploaded/matrix.gmx --format json").prints("new_failure");
}
