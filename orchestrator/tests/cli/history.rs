use serde_json::json;

use crate::fixtures::fleet::{failed, fleet, passed};
use crate::fixtures::mock::Mock;
use crate::fixtures::services::minio;
use crate::support::Project;

fn runs(project: &Project, history: &str) -> usize {
    project.gpumatrix(&format!("audit {history} --format json")).exits(0).json()["runs"]
        .as_array()
        .unwrap()
        .len()
}

fn write_at_once_and_prune(project: &Project, history: &str) {
    let start = |number: u64| {
        let report = fleet(1)[0].report(
            &json!({"commit": number.to_string(), "time": 1000 + number / 2}),
            &[("test_a", passed())],
        );
        let mut merge = project
            .write(&format!("{number}.jsonl"), report)
            .command(&format!("merge {number}.jsonl --history {history}"));
        merge.stdout(std::process::Stdio::null()).spawn().unwrap()
    };
    for mut writer in (0..8).map(start).collect::<Vec<_>>() {
        assert!(writer.wait().unwrap().success());
    }
    assert_eq!(runs(project, history), 8);
    project
        .gpumatrix(&format!("prune {history} --keep 3 --dry-run"))
        .exits(0)
        .prints("would delete");
    assert_eq!(runs(project, history), 8);
    project.gpumatrix(&format!("prune {history} --keep 3")).exits(0);
    assert_eq!(runs(project, history), 3);
}

#[test]
fn a_folder_loses_no_writer_and_a_damaged_object_is_named() {
    let project = Project::new();
    write_at_once_and_prune(&project, "history");
    project
        .write("history/00000000002000-merged-0.gmx", "cut off")
        .write("history/notes.txt", "mine");
    project.gpumatrix("audit history").exits(0).says("passing over 00000000002000-merged-0.gmx");
    assert_eq!(runs(&project, "history"), 3);
    project.write("history/other/00000000000001-merged-0-all.gmx", "theirs");
    project.write("history/00000000000001-merged-0-nightly.gmx", "an old night");
    let pruned = project.gpumatrix("prune history --keep 1").exits(0).stdout;
    assert!(
        pruned.lines().count() == 2 && !pruned.contains("other") && !pruned.contains("nightly"),
        "{pruned}"
    );
    assert_eq!(project.read("history/notes.txt"), "mine");
}

#[test]
#[ignore = "needs MinIO"]
fn a_bucket_loses_no_writer_and_a_refusal_loses_no_result() {
    let mut project = Project::new();
    let _minio = minio(&mut project);
    write_at_once_and_prune(&project, "s3://bucket/ours");
    project.write("keys", "[lab]\naws_access_key_id = testkey\naws_secret_access_key = testsecret");
    project.env("AWS_SHARED_CREDENTIALS_FILE", "keys").env("AWS_PROFILE", "lab");
    project.unset("AWS_ACCESS_KEY_ID").unset("AWS_SECRET_ACCESS_KEY");
    assert_eq!(runs(&project, "s3://bucket/ours"), 3);

    project.env("AWS_ACCESS_KEY_ID", "testkey").env("AWS_SECRET_ACCESS_KEY", "wrong-secret");
    project
        .gpumatrix("merge 0.jsonl --history s3://bucket/ours -o matrix.gmx")
        .exits(4)
        .says("not in the history");
    let shown = project.gpumatrix("show matrix.gmx").exits(4).prints("1 passed").stdout;
    assert!(shown.contains("the baseline cannot be read") && !shown.contains("403"), "{shown}");
}

#[test]
fn a_row_that_was_down_is_compared_with_its_own_last_result() {
    let (project, fleet) = (Project::new(), fleet(2));
    project.configure(&fleet, "history: history");
    for (time, reporting) in [(1, &fleet[..]), (2, &fleet[..1])] {
        project.report_all(reporting, &json!({"time": time}), |_| {
            vec![("test_a", passed()), ("test_b", failed("wrong"))]
        });
        project.gpumatrix("merge reports").exits(1);
    }
    project.report_all(&fleet, &json!({"time": 3}), |_| vec![("test_a", passed())]);
    let comment = project.gpumatrix("merge reports --format markdown").exits(0).stdout;
    crate::fixtures::assert_has(
        comment.split_once("no longer run").unwrap().1.split_once("<details>").unwrap().0,
        &["test_b", &fleet[0].id, &fleet[1].id],
    );
}

#[test]
fn artifacts_are_a_history_without_those_of_forks() {
    let (mut project, mock) = (Project::new(), Mock::start());
    for (commit, repository) in [("a", 1), ("b", 1), ("c", 2)] {
        project.matrix_of(commit, &[("test_a", passed())]);
        mock.state().upload(&project.bytes("matrix.gmx"), "main", repository);
    }
    assert_eq!(runs(project.talk_to(&mock.url, "test-token"), "artifacts:"), 2);
}
