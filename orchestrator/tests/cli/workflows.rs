//! Whole workflows under act: that of `examples/adopted`, and those that an earlier `init` wrote.

use serde_json::json;

use crate::fixtures::act::{ACTION, Act, Background};
use crate::fixtures::assert_has;
use crate::fixtures::release::PROGRAM;
use crate::fixtures::services::{Gitea, tool};
use crate::support::machines::H100;
use crate::support::{Finished, Project, REPOSITORY, is_running, wait_until};

const WORKFLOW: &str = ".github/workflows/ci.yml";
const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/samples/workflows");
const TEST_STEP: &str = "      - run: gpumatrix run -- python -m pytest tests\n";

/// The example as it is, but for where its release lives.
fn adopted(act: &Act) -> Project {
    let mut project = Project::new();
    project.pose_as(&H100).tool("cp", &format!("-r {REPOSITORY}/examples/adopted/. ."));
    let on_github = "https://github.com/OWNER/gpumatrix/releases/download/v0.1.0";
    edit(&project, "gpumatrix.yml", on_github, &(act.release.url.clone() + &act.release.pin()));
    project
}

#[track_caller]
fn edit(project: &Project, file: &str, old: &str, new: &str) {
    let text = project.read(file);
    assert_has(&text, &[old]);
    project.write(file, text.replace(old, new));
}

/// The latest check's conclusion, and the only comment.
#[track_caller]
fn verdict(act: &Act) -> String {
    let [comment] = &act.github.ours()[..] else { panic!("{:?}", act.github.ours()) };
    let checks = act.github.state().posted["check-runs"].clone();
    format!("check {}: {comment}", checks.last().unwrap()["conclusion"].as_str().unwrap())
}

fn show_uploaded(act: &Act, project: &Project) -> Finished {
    project.write(".matrix", act.file_in("gpumatrix-matrix")).gpumatrix("show .matrix")
}

#[test]
#[ignore = "needs act"]
fn an_adopted_workflow_passes_with_the_release_and_not_the_runners_older_gpumatrix() {
    let act = Act::new();
    let mut project = adopted(&act);
    project.write(".old/gpumatrix", "#!/bin/sh\nexit 9").tool("chmod", "+x .old/gpumatrix");
    let python = crate::support::python();
    let path = format!(
        "{}:{}:/usr/bin:/bin",
        project.path(".old").display(),
        python.trim_end_matches("/python")
    );
    project.env("PATH", path);

    act.pull_request(&project, "").exits(0);
    assert_has(&verdict(&act), &["check success", "2 passed"]);
    assert_eq!(act.artifacts().len(), 3, "{:?}", act.artifacts());
    show_uploaded(&act, &project).exits(0).prints("managed").prints("pool");
}

#[test]
#[ignore = "needs act"]
fn a_failed_job_is_run_again_by_itself() {
    let mut act = Act::new();
    let project = adopted(&act);
    project.write(
        "tests/test_once.py",
        "import os\ndef test_once(): assert (os.environ['ALLOCATOR'], os.environ['GITHUB_RUN_ATTEMPT']) != ('pool', '1')",
    );
    act.pull_request(&project, "").exits(1);
    assert_has(&verdict(&act), &["check failure", "test_once", "1 failed"]);

    act.attempt = 2;
    act.pull_request(&project, "--matrix allocator:pool").exits(0);
    assert_has(&verdict(&act), &["check success", "4 passed"]);
    assert_eq!(act.artifacts().len(), 4, "{:?}", act.artifacts());
    show_uploaded(&act, &project).exits(0);
}

#[test]
#[ignore = "needs act"]
fn a_step_that_fails_after_good_reports_is_red_until_its_job_is_run_again() {
    let mut act = Act::new();
    let project = adopted(&act);
    let later_step =
        "      - run: test ${{ matrix.allocator }}$GITHUB_RUN_ATTEMPT != pool1\n\n  gate:";
    edit(&project, WORKFLOW, "\n  gate:", later_step);
    // The gate must know without being told.
    edit(&project, WORKFLOW, "          jobs: ${{ join(needs.*.result) }}\n", "");
    act.pull_request(&project, "").exits(1);
    assert_has(&verdict(&act), &["check failure", "pool", "ended as `failure` in attempt 1"]);

    act.attempt = 2;
    act.pull_request(&project, "--matrix allocator:pool").exits(0);
    assert_has(&verdict(&act), &["check success"]);
}

#[test]
#[ignore = "needs act"]
fn a_forks_pull_request_is_judged_with_a_token_that_cannot_write() {
    let act = Act::new();
    let project = adopted(&act);
    act.github.state().is_read_only = true;
    act.pull_request(&project, "")
        .exits(0)
        .prints("the step summary has the results")
        .prints("Summary - ");
    assert!(act.github.ours().is_empty() && act.github.state().posted.is_empty());
    show_uploaded(&act, &project).exits(0).prints("2 passed");
}

#[test]
#[ignore = "needs act"]
fn a_cancelled_run_is_red_and_leaves_no_test_running() {
    let act = Act::new();
    let project = adopted(&act);
    let pid = project.path(".pid");
    project.write(
        "tests/test_slow.py",
        format!("import os, time\ndef test_slow():\n    open({pid:?}, 'w').write(f'{{os.getpid()}}\\n')\n    time.sleep(600)"),
    );
    // As behind `docker exec`, what ends the step does not reach the agent.
    let detached = "      - run: setsid --wait gpumatrix run -- python -m pytest tests </dev/null >/dev/null 2>&1 & wait\n";
    edit(&project, WORKFLOW, TEST_STEP, detached);
    let event = act.pull_request_event(&project);
    let command = act.command(&project, "pull_request", &event, "--matrix allocator:pool");
    let mut running = Background::start(command);
    running.wait_until("the test runs", || project.read(".pid").ends_with('\n'));
    let log = running.cancel();
    assert_has(&log, &["the job's status, cancelled"]);
    assert!(!is_running(&project.read(".pid")), "{log}");

    // GitHub starts a job that has `if: always()` in a cancelled run, but act starts none.
    let workflow = project.read(WORKFLOW);
    let (test_job, gate_job) =
        (workflow.find("  test:").unwrap(), workflow.find("  gate:").unwrap());
    let gate_alone =
        workflow.replace(&workflow[test_job..gate_job], "").replace("    needs: test\n", "");
    project.write(".gate.yml", gate_alone.replace("${{ join(needs.*.result) }}", "cancelled"));
    act.run(&project, "pull_request", &event, "-W .gate.yml").exits(1);
    assert_has(&verdict(&act), &["check failure", "ended as `cancelled` in attempt 1"]);
    show_uploaded(&act, &project)
        .exits(4)
        .prints("the end of its job")
        .prints("jobs ended as `cancelled`");
}

#[test]
#[ignore = "needs act"]
fn a_release_with_a_bad_checksum_is_never_run() {
    let act = Act::new();
    let project = adopted(&act);
    let script = format!("#!/bin/sh\ntouch {}", project.path(".ran").display());
    act.release.shelf().files.insert(PROGRAM.into(), script.as_bytes().into());
    act.pull_request(&project, "").exits(1).prints("but SHA256SUMS has");
    assert!(!project.path(".ran").exists() && act.artifacts().is_empty());
}

#[test]
#[ignore = "needs act and PowerShell"]
fn a_job_with_powershell_alone_installs_tests_and_uploads() {
    let act = Act::new();
    let mut project = adopted(&act);
    let step = format!(
        "      - shell: pwsh\n        run: |\n          \
         if (Get-Command bash, sh, curl, wget, tar, python, python3, cargo -CommandType Application -ErrorAction Ignore) {{ exit 9 }}\n          \
         gpumatrix run -- {} -m pytest tests\n",
        crate::support::python()
    );
    edit(&project, WORKFLOW, TEST_STEP, &step);
    edit(&project, WORKFLOW, "[pool, managed]", "[pool]");
    project
        .env("DOTNET_ROOT", tool("powershell/lib/dotnet"))
        .env("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1");
    project.env("POWERSHELL_TELEMETRY_OPTOUT", "1").env("POWERSHELL_UPDATECHECK", "Off");
    let event = act.pull_request_event(&project);
    let mut command = act.command(&project, "pull_request", &event, "");
    command.env("PATH", format!("{}:{}", tool("node-24/bin"), tool("powershell/powershell")));
    Finished::from(command.output().unwrap()).exits(0);
    assert_has(&verdict(&act), &["check success", "1 passed"]);
}

#[test]
#[ignore = "needs act"]
fn the_action_passes_on_arguments_and_outputs_and_can_be_used_again() {
    let (act, project) = (Act::new(), Project::with_tests("def test_a(): pass"));
    project.copy_action_to("copy");
    let workflow = r#"
on: pull_request
jobs:
  use:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - {id: plan, uses: ./copy, with: {args: "plan --format github --where 'row.id == \"b\"'"}}
      - run: echo count is ${{ steps.plan.outputs.count }}, and the row is ${GPUMATRIX_ROW-unset}.
      - {uses: ./copy, with: {row: b}}
      - uses: ACTION
      - {uses: ./copy, with: {args: run --allow-no-gpu -- python -m pytest}}
  idle:
    runs-on: ubuntu-latest
    steps: [{uses: actions/checkout@v7}, {uses: ./copy}]
"#;
    project
        .write(
            "gpumatrix.yml",
            format!("release: {}\nrows: [{{id: a}}, {{id: b}}]", act.release.url),
        )
        .write(WORKFLOW, workflow.replace("ACTION", ACTION));
    act.pull_request(&project, "").exits(0).prints("count is 1, and the row is unset.");
    let [artifact] = &act.artifacts()[..] else { panic!("{:?}", act.artifacts()) };
    assert!(artifact.starts_with("gpumatrix-report-b-1-"), "{artifact}");
    let requests = act.release.shelf().requests.clone();
    let downloads = requests.iter().filter(|path| **path == format!("/kept/{PROGRAM}"));
    assert_eq!(downloads.count(), 2, "once for each job: {requests:?}");
}

/// A project with two rows and one passing test, whose workflow is as an earlier `init` wrote it.
fn with_earlier_workflow(sample: &str) -> Project {
    let mut project = Project::with_tests("def test_a(): pass");
    // Those workflows take the runner's own gpumatrix.
    project.tool("mkdir", ".bin");
    project.tool("ln", &format!("-s {} .bin", crate::BINARY));
    let python = crate::support::python();
    let path = format!(
        "{}:{}:/usr/bin:/bin",
        project.path(".bin").display(),
        python.trim_end_matches("/python")
    );
    project
        .env("PATH", path)
        .write(WORKFLOW, std::fs::read(format!("{SAMPLES}/{sample}.yml")).unwrap())
        .write("facts.json", r#"{"facts": {"gpu.count": 1}}"#)
        .write(
            "gpumatrix.yml",
            "rows: [{id: h100, runs_on: gpu, facts: facts.json}, {id: t4, runs_on: gpu, tiers: [pull-request, nightly], facts: facts.json}]\nsuites: {tests: {command: [python, -m, pytest]}}",
        )
        .commit();
    project
}

#[test]
#[ignore = "needs act"]
fn a_fork_gets_its_comment_from_the_workflows_of_an_earlier_init() {
    let (mut act, project) = (Act::new(), with_earlier_workflow("with-history/pull-request"));
    act.github.state().is_read_only = true;
    act.pull_request(&project, "").exits(0);
    assert!(act.github.ours().is_empty());

    let matrix = act.file_in("gpumatrix-matrix");
    act.github.state().upload(&matrix, "f", 2);
    act.github.state().is_read_only = false;
    let head = act.github.state().head.clone();
    let run = json!({"id": act.run_id, "event": "pull_request", "head_sha": head, "head_branch": "f", "conclusion": "success", "head_repository": {"full_name": "fork/r"}});
    act.run_id += 1;
    let forks = format!("-W {SAMPLES}/forks.yml");
    act.run(&project, "workflow_run", &json!({"workflow_run": run}), &forks).exits(0);
    assert_has(&verdict(&act), &["check success", "2 passed"]);
}

#[test]
#[ignore = "needs act"]
fn the_nightly_workflows_of_an_earlier_init_report_in_an_issue() {
    for sample in ["nightly", "with-history/nightly"] {
        let (act, project) = (Act::new(), with_earlier_workflow(sample));
        project.write("test_more.py", "def test_broken(): assert False").commit();
        // act's jobs are not in the mock's list, so the two that would overlap run in turn.
        act.run(&project, "schedule", &json!({}), "-j test").exits(1);
        let ended = |name| json!({"name": name, "status": "completed", "conclusion": "failure"});
        act.github.state().jobs = vec![ended("test h100"), ended("test t4")];
        act.run(&project, "schedule", &json!({}), "-j report").exits(1);
        let issue = act.github.state().posted["issues"][0].to_string();
        assert_has(&issue, &["test_broken", "2 passed", "2 failed"]);
        assert_has(&act.artifacts().join(" "), &["gpumatrix-nightly"]);
    }
}

#[test]
#[ignore = "needs act and Gitea"]
fn the_pull_request_workflow_of_an_earlier_init_ends_in_one_comment() {
    let (mut act, gitea) = (Act::new(), Gitea::start());
    let project = with_earlier_workflow("pull-request");
    project.tool("git", &format!("push -q {} HEAD:main", gitea.remote()));

    let mut push = |code| {
        let head = project.commit();
        project.tool("git", &format!("push -q {} HEAD:refs/heads/change", gitea.remote()));
        wait_until("the pull request has the commit", || {
            gitea.request(
                "/repos/o/r/pulls",
                Some(&json!({"title": "t", "head": "change", "base": "main"})),
            );
            gitea.request("/repos/o/r/pulls/1", None)["head"]["sha"] == head
        });
        let event = json!({"pull_request": {"number": 1, "head": {"ref": "change", "sha": head}, "base": {"ref": "main"}}});
        let github = format!("-s GITHUB_TOKEN={} --env GITHUB_API_URL={}", gitea.token, gitea.api);
        act.run_id += 1;
        let log = act.run(&project, "pull_request", &event, &github).exits(code).stdout;
        let comments = gitea.request("/repos/o/r/issues/1/comments", None);
        assert_eq!(comments.as_array().unwrap().len(), 1, "{log}");
        let status = gitea.request(&format!("/repos/o/r/statuses/{head}"), None);
        format!("{status} {}", comments[0]["body"].as_str().unwrap())
    };
    assert_has(&push(0), &["\"success\"", "2 passed"]);
    project.write("test_more.py", "def test_b(): pass");
    assert_has(&push(0), &["\"success\"", "4 passed"]);
    let only_one = "test ${{ matrix.id }} = t4 && mkdir gpumatrix-reports || gpumatrix run";
    edit(&project, WORKFLOW, "exec gpumatrix run", only_one);
    assert_has(&push(1), &["\"error\"", "`t4`", "no report"]);
}

#[test]
#[ignore = "needs actionlint and zizmor"]
fn the_workflows_pass_the_linters() {
    let project = Project::new();
    project.copy_action_to(".");
    project.tool("cp", &format!("-r {REPOSITORY}/.github {REPOSITORY}/examples/adopted/.github ."));
    project.tool("cp", &format!("-r {REPOSITORY}/examples/variants/. .github/workflows"));
    // The example cannot pin an action that has no public home, and its label is its own.
    project.write(
        ".github/zizmor.yml",
        "rules: {unpinned-uses: {config: {policies: {OWNER/gpumatrix: ref-pin, '*': hash-pin}}}}",
    );
    project.write(".github/actionlint.yaml", "self-hosted-runner: {labels: [gpu]}");
    project.commit();
    assert!(project.path(".github/workflows").read_dir().unwrap().count() >= 4);
    project.tool(&tool("services/bin/actionlint"), "");
    project.tool(&tool("services/bin/zizmor"), "--offline .");
}
