//! The workflows that `init` writes, and the action.

use serde_json::json;

use crate::fixtures::assert_has;
use crate::fixtures::services::{Gitea, tool};
use crate::support::{Finished, Project, REPOSITORY, wait_until};

/// Stand-ins for the artifact actions, which act cannot download. They share a folder.
const UPLOAD: &str = r#"{name: upload, description: stand-in, inputs: {name: {}, path: {}, overwrite: {}}, runs: {using: composite, steps: [
  {shell: bash, run: 'mkdir -p "$STORE/${{ inputs.name }}" && cp -r "${{ inputs.path }}" "$STORE/${{ inputs.name }}"'}]}}"#;
const DOWNLOAD: &str = r#"{name: download, description: stand-in, inputs: {pattern: {}, path: {}}, runs: {using: composite, steps: [
  {shell: bash, run: 'mkdir -p "${{ inputs.path }}" && cp -r "$STORE"/${{ inputs.pattern }} "${{ inputs.path }}"'}]}}"#;

fn act(project: &Project, arguments: &str) -> Finished {
    let home = tempfile::tempdir().unwrap();
    let offline = "-P ubuntu-latest=-self-hosted -P gpu=-self-hosted --action-offline-mode --no-cache-server --container-daemon-socket - \
        --cache-server-addr 127.0.0.1 --artifact-server-addr 127.0.0.1";
    let mut act = project.program(
        &tool("services/bin/act"),
        &format!("{arguments} {offline} --env STORE={}", home.path().display()),
    );
    for name in ["HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"] {
        act.env(name, home.path());
    }
    act.env("ACT_DISABLE_VERSION_CHECK", "1").output().unwrap().into()
}

#[test]
#[ignore = "needs act and Gitea"]
fn the_pull_request_workflow_ends_in_one_comment() {
    let (project, gitea) = (Project::with_tests("def test_a(): pass"), Gitea::start());
    let config = |second_facts| {
        format!(
            "rows: [{{id: h100, runs_on: gpu, facts: facts.json}}, {{id: t4, runs_on: gpu, facts: facts.json{second_facts}}}]\nsuites: {{tests: {{command: [python, -m, pytest]}}}}"
        )
    };
    project
        .write("gpumatrix.yml", config(""))
        .write("facts.json", r#"{"facts": {"gpu.count": 1}}"#)
        .gpumatrix("init")
        .exits(0);
    let path = ".github/workflows/gpumatrix.yml";
    let stand_in = |line: &str| match line.split_once("uses: actions/") {
        Some((before, action)) if action.contains("artifact") => {
            format!("{before}uses: ./stand-ins/{}\n", &action[..action.find('-').unwrap()])
        }
        _ => format!("{line}\n"),
    };
    project.write(path, project.read(path).lines().map(stand_in).collect::<String>());
    project
        .write("stand-ins/upload/action.yml", UPLOAD)
        .write("stand-ins/download/action.yml", DOWNLOAD)
        .commit();
    project.tool("git", &format!("push -q {} HEAD:main", gitea.remote()));

    let push = |code| {
        let head = project.commit();
        project.tool("git", &format!("push -q {} HEAD:refs/heads/change", gitea.remote()));
        wait_until("the pull request has the commit", || {
            gitea.request(
                "/repos/o/r/pulls",
                Some(&json!({"title": "t", "head": "change", "base": "main"})),
            );
            gitea.request("/repos/o/r/pulls/1", None)["head"]["sha"] == head
        });
        project.write(".event", json!({"pull_request": {"number": 1, "head": {"ref": "change", "sha": head}, "base": {"ref": "main"}}}).to_string());
        let github = format!(
            "-s GITHUB_TOKEN={} --env GITHUB_API_URL={} --env GITHUB_REPOSITORY=o/r",
            gitea.token, gitea.api
        );
        let log =
            act(&project, &format!("pull_request -W {path} -e .event {github}")).exits(code).stdout;
        let comments = gitea.request("/repos/o/r/issues/1/comments", None);
        assert_eq!(comments.as_array().unwrap().len(), 1, "{log}");
        let status = gitea.request(&format!("/repos/o/r/statuses/{head}"), None);
        format!("{status} {}", comments[0]["body"].as_str().unwrap())
    };
    assert_has(&push(0), &["\"success\"", "2 passed"]);
    project.write("test_more.py", "def test_b(): pass");
    assert_has(&push(0), &["\"success\"", "4 passed"]);
    project.write(
        path,
        project.read(path).replace(
            "exec gpumatrix run",
            "test ${{ matrix.id }} = t4 && mkdir gpumatrix-reports || gpumatrix run",
        ),
    );
    assert_has(&push(1), &["\"error\"", "`t4`", "no report"]);
}

#[test]
#[ignore = "needs act"]
fn the_action_passes_on_arguments_and_outputs() {
    let project = Project::new();
    project.write("action/action.yml", std::fs::read(format!("{REPOSITORY}/action.yml")).unwrap());
    project
        .write("gpumatrix.yml", "rows: [{id: a}, {id: b}]")
        .write(
            ".github/workflows/use.yml",
            r#"
on: push
jobs:
  use:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - {id: plan, uses: ./action, with: {args: "plan --format github --where 'row.id == \"b\"'"}}
      - run: echo count is ${{ steps.plan.outputs.count }}.
"#,
        )
        .commit();
    act(&project, "push -s GITHUB_TOKEN=test-token --env GITHUB_API_URL=http://127.0.0.1:1")
        .exits(0)
        .prints("count is 1.");
}

#[test]
#[ignore = "needs actionlint and zizmor"]
fn the_workflows_pass_the_linters() {
    let project = Project::new();
    project.gpumatrix("init").exits(0);
    project.tool("cp", &format!("-r {REPOSITORY}/action.yml {REPOSITORY}/.github ."));
    project.commit();
    assert!(project.path(".github/workflows").read_dir().unwrap().count() >= 5);
    project.tool(&tool("services/bin/actionlint"), "");
    project.tool(&tool("services/bin/zizmor"), "--offline .");
}
