//! Under act: the workflows that `init` writes, the lines that it prints, the manual's variants, and our release.

use serde_json::{Value, json};

use crate::fixtures::act::Act;
use crate::fixtures::assert_has;
use crate::fixtures::services::tool;
use crate::support::machines::H100;
use crate::support::{Finished, Project, REPOSITORY};

const ROWS: &str =
    "[{id: l4, runs_on: gpu, tiers: [pull-request]}, {id: titan, runs_on: gpu, tiers: [nightly]}]";
const CHECKOUT: &str = "actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1";

fn config(release: &str, rows: &str) -> String {
    format!(
        "release: {release}\nrows: {rows}\nsuites: {{tests: {{command: [python, -m, pytest]}}}}\n"
    )
}

/// A project with one passing test, and the generated workflows for `rows`.
fn generated(act: &Act, rows: &str) -> Project {
    let mut project = Project::with_tests("def test_a(): pass");
    project.pose_as(&H100).write("gpumatrix.yml", config(&act.release.url, rows));
    project.gpumatrix("init").exits(0);
    project.commit();
    project
}

fn only(workflow: &str) -> String {
    format!("-W .github/workflows/{workflow}.yml")
}

fn posted(act: &Act, kind: &str) -> Vec<Value> {
    act.github.state().posted.get(kind).cloned().unwrap_or_default()
}

/// The latest check's name and conclusion, and the latest comment.
fn verdict(act: &Act) -> String {
    let check = posted(act, "check-runs").pop().expect("a check");
    let [name, conclusion] = ["name", "conclusion"].map(|key| check[key].as_str().unwrap());
    format!("{name} is {conclusion}: {}", act.github.ours().pop().unwrap_or_default())
}

#[test]
#[ignore = "needs act"]
fn a_forks_pull_request_gets_its_comment_from_the_forks_workflow() {
    let mut act = Act::new();
    let project = generated(&act, ROWS);
    act.github.state().is_read_only = true;
    act.pull_request(&project, &only("gpumatrix")).exits(0);
    assert!(act.github.ours().is_empty());

    let (matrix, tested) = (act.file_in("gpumatrix-matrix"), act.run_id);
    act.github.state().upload(&matrix, "f", 2);
    act.github.state().is_read_only = false;
    act.run_id += 1;
    let follow = |source: &str, conclusion: &str| {
        let head = act.github.state().head.clone();
        let run = json!({"id": tested, "event": "pull_request", "head_sha": head, "head_branch": "f", "conclusion": conclusion, "head_repository": {"full_name": source}});
        act.run(&project, "workflow_run", &json!({"workflow_run": run}), &only("gpumatrix-forks"))
            .exits(0);
    };
    follow("fork/r", "action_required");
    follow("o/r", "success");
    assert!(act.github.ours().is_empty() && posted(&act, "check-runs").is_empty());
    follow("fork/r", "success");
    assert_has(&verdict(&act), &["gpumatrix is success", "1 passed"]);
    // act does not look at the name.
    assert_has(&project.read(".github/workflows/gpumatrix.yml"), &["\nname: gpumatrix\n"]);
    assert_has(&project.read(".github/workflows/gpumatrix-forks.yml"), &["workflows: [gpumatrix]"]);
}

#[test]
#[ignore = "needs act"]
fn a_push_to_the_default_branch_is_the_baseline_of_a_pull_request() {
    let mut act = Act::new();
    let project = generated(&act, ROWS);
    let main = project.write("test_more.py", "def test_broken(): assert False").commit();
    let push =
        json!({"ref": "refs/heads/main", "after": main, "repository": {"default_branch": "main"}});
    act.run(&project, "push", &push, &only("gpumatrix")).exits(1);
    let matrix = act.file_in("gpumatrix-matrix");
    act.github.state().upload_run(&matrix, "main", &main);

    act.run_id += 1;
    project.write("README", "a change");
    act.pull_request(&project, &only("gpumatrix")).exits(1);
    project.write(".matrix", act.file_in("gpumatrix-matrix"));
    project.gpumatrix("show .matrix --format json").prints("known_failure");
    assert_has(&verdict(&act), &["gpumatrix is failure", &format!("against `{}`", &main[..10])]);
}

#[test]
#[ignore = "needs act"]
fn rows_past_256_have_a_job_and_the_gate_misses_those_that_had_none() {
    let act = Act::new();
    let rows: Vec<_> =
        (0..257).map(|number| json!({"id": format!("r{number}"), "runs_on": "gpu"})).collect();
    let project = generated(&act, &json!(rows).to_string());
    act.pull_request(&project, &format!("{} --matrix id:r0 --matrix id:r256", only("gpumatrix")))
        .exits(1);
    assert_has(&act.artifacts().join(" "), &["report-r0-", "report-r256-"]);
    assert_has(&verdict(&act), &["gpumatrix is failure", "2 passed", "no report"]);
}

#[test]
#[ignore = "needs act"]
fn a_plan_that_happens_to_have_no_rows_starts_no_test_job_and_is_red() {
    let act = Act::new();
    let project = generated(&act, "[{id: lab, launch: local}]");
    let log = act.pull_request(&project, &only("gpumatrix"));
    assert_eq!(act.artifacts(), ["gpumatrix-matrix"], "{}", log.stdout);
    assert_has(&verdict(&act), &["gpumatrix is failure", "no row votes"]);
}

#[test]
#[ignore = "needs act"]
fn the_bot_starts_a_run_with_the_pull_requests_rules_and_the_default_branchs_release() {
    let act = Act::new();
    let project = generated(&act, ROWS);
    // act is older than this key.
    let dispatch = ".github/workflows/gpumatrix-dispatch.yml";
    let workflow = project.read(dispatch);
    assert_has(&workflow, &["\ncache-mode: read\n"]);
    project.write(dispatch, workflow.replace("cache-mode: read", ""));
    let main = project.commit();
    project.gpumatrix("run --row titan -o .reports").exits(0);
    project.gpumatrix("merge .reports --tier nightly -o .matrix").exits(0);
    act.github.state().upload_run(&project.bytes(".matrix"), "main", &main);
    project.tool("rm", "-r .reports .matrix");
    let rule = "rules: [{tests: '*::test_known', xfail: true}]";
    project.write("gpumatrix.yml", config(&format!("{}/other", act.release.server), ROWS) + rule);
    project.write("test_more.py", "def test_known(): assert False");
    project.tool("rm", "-r .github/actions");
    let head = project.commit();
    project.tool("git", &format!("checkout -q {main}"));
    act.github.state().head.clone_from(&head);

    let comment = json!({"id": 1, "body": format!("/gpumatrix run {head} row.id == \"titan\""), "user": {"login": "writer"}});
    let event = json!({"action": "created", "issue": {"number": 7, "pull_request": {"url": "u"}}, "comment": comment});
    act.run(&project, "issue_comment", &event, &only("gpumatrix-bot")).exits(0);
    let [request] = &posted(&act, "dispatches")[..] else { panic!("{:?}", act.github.ours()) };

    // act itself checks out only the commit that it runs on.
    let script = format!("git clone -q {} . && git checkout -q $REF", project.path("").display());
    let step = json!({"shell": "bash", "run": script, "env": {"REF": "${{ inputs.ref }}"}});
    let checkout = json!({"name": "checkout", "description": "stand-in", "inputs": {"ref": {}}, "runs": {"using": "composite", "steps": [step]}});
    project.write(".checkout/action.yml", checkout.to_string());
    let arguments = format!(
        "{} --local-repository {CHECKOUT}={}",
        only("gpumatrix-dispatch"),
        project.path(".checkout").display()
    );
    act.run(&project, "workflow_dispatch", request, &arguments).exits(0);
    assert_has(&verdict(&act), &["gpumatrix-on-request is success", "1 passed", "1 xfailed"]);
    assert_has(&verdict(&act), &[&format!("against `{}`", &main[..10])]);
    assert_eq!(posted(&act, "check-runs")[0]["head_sha"], head);
    assert_has(&act.artifacts().join(" "), &["gpumatrix-on-request", "report-titan-"]);
    assert!(!act.release.shelf().requests.iter().any(|path| path.starts_with("/other")));
}

#[test]
#[ignore = "needs act"]
fn the_nightly_workflow_reports_in_an_issue_and_waits_only_for_jobs_that_were_planned() {
    let mut act = Act::new();
    let project = generated(&act, ROWS);
    project.write("test_more.py", "def test_broken(): assert False").commit();
    let night = |act: &Act, job| -> Finished {
        act.run(
            &project,
            "schedule",
            &json!({}),
            &format!("{} -j {job}", only("gpumatrix-nightly")),
        )
    };
    // act's jobs are not in the mock's list, so the two that would overlap run in turn.
    night(&act, "test").exits(1);
    act.github.state().jobs =
        vec![json!({"name": "nightly titan", "status": "completed", "conclusion": "failure"})];
    let log = night(&act, "report").exits(1).prints("Success - Main Wait for the tests").stdout;
    assert_eq!(posted(&act, "issues").len(), 1, "{log}");
    assert_has(&posted(&act, "issues")[0].to_string(), &["test_broken", "titan"]);
    assert_has(&act.artifacts().join(" "), &["gpumatrix-nightly"]);

    act.run_id += 1;
    act.release.shelf().faults.push(404);
    let log = night(&act, "report").exits(1).prints("the server answered 404").stdout;
    assert!(!log.contains("Main Wait for the tests"), "{log}");
    assert_has(&posted(&act, "issues")[1].to_string(), &["no report"]);
}

#[test]
#[ignore = "needs act"]
fn the_lines_that_init_prints_work_as_they_are() {
    let act = Act::new();
    let mut project = Project::with_tests("def test_a(): pass");
    let before = format!(
        "on: {{pull_request: {{}}, push: {{branches: [main]}}}}
jobs:
  test:
    strategy: {{fail-fast: false, matrix: {{python: [3.9, '3.10']}}}}
    runs-on: [gpu]
    steps:
      - uses: {CHECKOUT}
"
    );
    let path = ".github/workflows/ci.yml";
    project.pose_as(&H100).write(path, format!("{before}      - run: python -m pytest\n"));
    let said = project.gpumatrix(&format!("init --release {}", act.release.url)).exits(0).stdout;
    let printed: Vec<_> = said.lines().filter_map(|line| line.strip_prefix("     ")).collect();
    let [step, call, job @ ..] = &printed[..] else { panic!("{said}") };
    let command = call.strip_prefix("ci.yml:8: ").unwrap().trim_end_matches(" ...");
    project.write(
        path,
        format!("{before}      {step}\n      - run: {command}\n  {}\n", job.join("\n  ")),
    );
    act.pull_request(&project, "").exits(0);
    assert_has(&verdict(&act), &["gpumatrix is success", "2 passed"]);
}

/// The manual's example project, with this workflow of `examples/variants` beside its own.
fn variant(act: &Act, workflow: &str) -> Project {
    let mut project = Project::new();
    project.pose_as(&H100).tool("cp", &format!("-r {REPOSITORY}/examples/adopted/. ."));
    project.tool("cp", &format!("{REPOSITORY}/examples/variants/{workflow}.yml .github/workflows"));
    let on_github = "https://github.com/OWNER/gpumatrix/releases/download/v0.1.0";
    project
        .write("gpumatrix.yml", project.read("gpumatrix.yml").replace(on_github, &act.release.url));
    project
}

#[test]
#[ignore = "needs act"]
fn a_filtered_matrix_is_held_to_the_rows_that_it_kept() {
    let mut act = Act::new();
    let project = variant(&act, "filtered");
    project.write("gpumatrix.yml", format!("release: {}", act.release.url));
    act.pull_request(&project, &only("filtered")).exits(0);
    assert_has(&verdict(&act), &["gpumatrix is success", "1 passed"]);

    act.run_id += 1;
    let mut draft = act.pull_request_event(&project);
    draft["pull_request"]["draft"] = json!(true);
    act.run(&project, "pull_request", &draft, &only("filtered")).exits(0);
    assert_has(&verdict(&act).to_lowercase(), &["gpumatrix is success", "no rows were asked for"]);
}

#[test]
#[ignore = "needs act"]
fn a_projects_own_nightly_workflow_keeps_a_history_and_an_issue() {
    let act = Act::new();
    let project = variant(&act, "nightly");
    project.write("tests/test_more.py", "def test_broken(): assert False").commit();
    act.run(&project, "schedule", &json!({}), &only("nightly")).exits(1);
    assert_has(&posted(&act, "issues")[0].to_string(), &["tests/test_more.py::test_broken"]);
    project.write(".matrix", act.file_in("gpumatrix-nightly"));
    project.gpumatrix("show .matrix").exits(1).prints("2 passed");
}

/// Only the workflow's own wiring is tried here: git, rustup, `scripts/package` and gh have stand-ins.
#[test]
#[ignore = "needs act"]
fn a_tag_of_the_version_releases_every_platforms_files_with_their_checksums() {
    let (mut act, mut project) = (Act::new(), Project::new());
    project.tool("cp", &format!("-r {REPOSITORY}/.github {REPOSITORY}/Cargo.toml ."));
    let released = project.path(".released");
    project
        .write(
            "scripts/package",
            "#!/bin/sh\nmkdir -p $2 && echo \"$@\" | tee $2/SHA256SUMS >$2/gpumatrix-$1",
        )
        .write(".bin/rustup", "#!/bin/sh")
        .write(
            ".bin/gh",
            format!(
                "#!/bin/sh\nsha256sum --check SHA256SUMS >{0} && echo \"$@\" >>{0}",
                released.display()
            ),
        )
        .tool("chmod", "-R +x scripts .bin");
    let path = format!(
        "{}:{}",
        project.path(".bin").display(),
        project.tool("printenv", "PATH").stdout.trim()
    );
    project.commit();
    // The jobs share one home here, and would race for the lock of git's config.
    project.tool("cp", ".bin/rustup .bin/git");
    project.env("PATH", path);
    let mut push = |tag: &str| {
        act.run_id += 1;
        let runners = "-P ubuntu-24.04-arm=-self-hosted -P windows-latest=-self-hosted";
        act.run(&project, "push", &json!({"ref": format!("refs/tags/{tag}")}), runners)
    };
    push("v0.0.0").exits(1);
    assert!(!released.exists());
    let tag = concat!("v", env!("CARGO_PKG_VERSION"));
    push(tag).exits(0);
    assert_has(
        &project.read(".released"),
        &[
            "linux-x86_64: OK",
            "linux-aarch64: OK",
            "windows-x86_64: OK",
            &format!("release create {tag} "),
            " SHA256SUMS",
        ],
    );
}

#[test]
#[ignore = "needs actionlint and zizmor"]
fn the_generated_workflows_pass_the_linters() {
    let containers = "on: {push: {branches: ['pull-request/[0-9]+']}}
jobs: {a: {runs-on: gpu, container: {image: 'debian:13', options: -u root, env: {A: '${{ env.A }}'}}}}";
    let row =
        |number| json!({"ARCH": "amd64", "GPU": "l4", "GPU_COUNT": number, "DRIVER": "latest"});
    let rows = json!({"linux": {"pull-request": (1..=257).map(row).collect::<Vec<_>>(), "nightly": [row(1)]}});
    let (plain, fitted) = (Project::new(), Project::new());
    plain.gpumatrix("init").exits(0);
    fitted
        .write(".github/workflows/own.yml", containers)
        .write("ci/test-matrix.yml", rows.to_string());
    fitted
        .gpumatrix("init --release https://github.com/acme/gpumatrix/releases/download/v1")
        .exits(0);
    fitted.tool("rm", ".github/workflows/own.yml");
    for (project, count) in [(plain, 5), (fitted, 4)] {
        project.commit();
        let files = project.path(".github/workflows").read_dir().unwrap();
        let texts: Vec<_> =
            files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect();
        assert_eq!(texts.len(), count);
        // A required check is known by its job's name alone.
        let mut names: Vec<_> = texts
            .iter()
            .flat_map(|text| text.lines())
            .filter(|line| line.starts_with("    name: ") && !line.contains("matrix.id"))
            .collect();
        names.sort_unstable();
        assert!(
            names.len() > count && names.windows(2).all(|pair| pair[0] != pair[1]),
            "{names:?}"
        );
        // GitHub has had this key since September 2026, and actionlint 1.7.12 has not.
        project.tool(
            &tool("services/bin/actionlint"),
            r#"-ignore 'unexpected key "cache-mode" for "workflow"'"#,
        );
        project.tool(&tool("services/bin/zizmor"), "--offline --strict-collection .");
    }
}
