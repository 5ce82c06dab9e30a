//! Reports as evidence, without a merge.

use serde_json::json;

use super::findings;
use crate::fixtures::fleet::{fleet, passed};
use crate::support::Project;

/// The report of a run at `time` in which `test` passed, with `more` in its header.
fn report(time: u64, test: &str, more: &str) -> String {
    let report = fleet(1)[0].report(&json!({"time": time}), &[(test, passed())]);
    report.replacen(r#"{"report":{"#, &format!(r#"{{"report":{{{more}"#), 1)
}

#[test]
fn a_folder_of_reports_reads_like_its_files() {
    let project = Project::ruled(&fleet(1), "{tests: '*::test_a', xfail: true}");
    for time in 1..4 {
        project.write(&format!("reports/{time}/r.jsonl"), report(time, "test_a", ""));
    }
    let files = "reports/1/r.jsonl reports/2/r.jsonl reports/3/r.jsonl";
    let of_files = project.gpumatrix(&format!("audit {files} --format json")).exits(0).json();
    assert_eq!(findings(&of_files), ["stale_xfail test_a"]);

    project.write("reports/lifted.jsonl", report(4, "test_a", r#""is_challenge":true,"#));
    project.write("reports/other.jsonl", "{}\n");
    let of_folder = project.gpumatrix("audit reports --format json").exits(0);
    assert_eq!(of_folder.json(), of_files);
    of_folder.says("lifted.jsonl: a challenge").says("other.jsonl: it is not a gpumatrix report");
    project.gpumatrix("explain test_a reports").exits(0).prints("passed ×3");
    project.gpumatrix("audit reports/other.jsonl").exits(2).says("not a gpumatrix report");
    project.gpumatrix("audit lost.jsonl").exits(2).says("lost.jsonl");
}

#[test]
fn one_shard_does_not_show_that_a_rule_is_dead() {
    let project = Project::ruled(&fleet(1), "{tests: '*::test_b', xfail: true}");
    project.write("whole.jsonl", report(1, "test_a", ""));
    project.write("shard.jsonl", report(1, "test_a", r#""shard":"1/2","#));
    for (file, kind) in [("whole.jsonl", "dead_rule"), ("shard.jsonl", "not_exercised")] {
        let audit = project.gpumatrix(&format!("audit {file} --format json")).exits(0).json();
        assert_eq!(findings(&audit), [kind]);
    }
}
