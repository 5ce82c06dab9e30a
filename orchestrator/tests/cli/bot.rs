use serde_json::json;

use crate::fixtures::assert_has;
use crate::fixtures::fleet::{HEAD, passed, skipped};
use crate::fixtures::mock::Mock;
use crate::support::Project;

impl Project {
    pub(crate) fn on_comment(&mut self, login: &str, body: &str) -> &mut Self {
        let comment = json!({"id": body.len(), "body": body, "user": {"login": login}});
        self.on_event("issue_comment", &json!({"action": "created", "issue": {"number": 7, "pull_request": {}}, "comment": comment}))
    }
}

fn repository() -> (Project, Mock) {
    let (mut project, mock) = (Project::new(), Mock::start());
    project.matrix_of(HEAD, &[("test_a", passed()), ("test_tma", skipped("needs TMA"))]);
    mock.state().upload(&project.bytes("matrix.gmx"), "f", 2);
    project.write(
        "gpumatrix.yml",
        "rows:
- {id: l4, runs_on: gpu, tiers: [pull-request], expect: os == \"linux\"}
- {id: titan, runs_on: gpu, tiers: [nightly], expect: os == \"windows\"}",
    );
    project.talk_to(&mock.url, "test-token");
    (project, mock)
}

#[test]
fn explain_answers_once_from_the_heads_matrix() {
    let (mut project, mock) = repository();
    project.on_comment("writer", "/gpumatrix explain test_tma\r\nthanks");
    project.gpumatrix("bot").exits(0);
    project.gpumatrix("bot").exits(0);
    assert_eq!(mock.ours().len(), 1);
    assert_has(&mock.ours()[0], &["test_tma", "skipped", "needs TMA"]);
}

#[test]
fn run_dispatches_the_matching_rows_for_exactly_that_commit() {
    let (mut project, mock) = repository();
    project
        .on_comment("writer", &format!("/gpumatrix run {HEAD} os == \"windows\""))
        .gpumatrix("bot")
        .exits(0);
    let inputs = json!({"sha": HEAD, "pr": "7", "where": r#"row.id in ["titan"]"#});
    assert_eq!(mock.state().posted["dispatches"], [json!({"ref": "main", "inputs": inputs})]);
    project.gpumatrix(r#"plan --where 'row.id in ["titan"]'"#).exits(0).prints("1 row, 1 left out");
}

#[test]
fn nothing_starts_for_a_reader_a_short_or_old_commit_or_a_typo() {
    let (mut project, mock) = repository();
    project
        .on_comment("reader", &format!("/gpumatrix run {HEAD}"))
        .gpumatrix("bot")
        .exits(0)
        .says("no write access");
    assert!(mock.ours().is_empty());
    for rest in [&HEAD[..7], &"2".repeat(40), &format!("{HEAD} gpu.tmaa")] {
        project.on_comment("writer", &format!("/gpumatrix run {rest}")).gpumatrix("bot").exits(0);
        assert_has(mock.ours().last().unwrap(), &["Nothing was started"]);
    }
    assert!(mock.state().posted.is_empty());
}
