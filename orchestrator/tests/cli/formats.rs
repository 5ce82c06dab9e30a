//! What a release has written, every later one reads. `samples/N/` keeps the files of format version N.

use std::process::Stdio;

use serde_json::json;

use crate::fixtures::fleet::{fleet, passed};
use crate::support::{Finished, Project, python};

fn samples() -> Project {
    let project = Project::new();
    project.tool("cp", concat!("-r ", env!("CARGO_MANIFEST_DIR"), "/tests/cli/samples/1/. ."));
    project
}

#[test]
fn the_files_of_version_1_open_whole() {
    let project = samples();
    let cells = project.gpumatrix("show matrix.gmx --format jsonl").exits(4).stdout;
    assert_eq!(cells, project.read("cells.txt"));
    assert_eq!(
        project.gpumatrix("merge report.jsonl --plan plan.json --format jsonl").exits(4).stdout,
        cells
    );
}

#[test]
fn the_files_of_version_2_open_whole() {
    let project = Project::new();
    project.tool("cp", concat!("-r ", env!("CARGO_MANIFEST_DIR"), "/tests/cli/samples/2/. ."));
    for command in ["show matrix.gmx", "merge attempt-1.jsonl attempt-2.jsonl"] {
        project.gpumatrix(command).exits(0).prints("test_retried on h100: attempt 1");
        let cells = project.gpumatrix(&format!("{command} --format jsonl")).stdout;
        assert_eq!(cells, project.read("cells.txt"));
    }
}

#[test]
fn the_files_of_a_budgeted_run_open_whole() {
    let project = Project::new();
    project
        .tool("cp", concat!("-r ", env!("CARGO_MANIFEST_DIR"), "/tests/cli/samples/2/budget/. ."));
    project.gpumatrix("merge h100.jsonl t4.jsonl --plan plan.json -o merged.gmx").exits(0);
    for file in ["matrix.gmx", "merged.gmx"] {
        project
            .gpumatrix(&format!("show {file}"))
            .exits(0)
            .prints("spared 4 of 6 cells, and 1 row started no job");
        let matrix = gpumatrix_host::load::matrix(&project.path(file)).unwrap();
        assert_eq!(
            (matrix.rows[0].setup_ms, matrix.suites[0].columns[0].startup_ms),
            (Some(60_000), 500)
        );
        assert_eq!(matrix.suites[0].files["sum.cc"], [0, 1]);
    }
}

#[test]
fn a_newer_version_is_refused_by_name() {
    let project = samples();
    for name in ["report.jsonl", "plan.json"] {
        project.write(
            name,
            project.read(name).replacen(r#""version":1"#, r#""version":99"#, 1).replacen(
                r#""version": 1"#,
                r#""version": 99"#,
                1,
            ),
        );
    }
    project.write("matrix.gmx", "gpumatrix matrix 99\n");
    project.gpumatrix("show matrix.gmx").exits(2).says("99").says("upgrade");
    project.gpumatrix("merge report.jsonl --format json").exits(4).says("99").says("upgrade");
    project.gpumatrix("merge report.jsonl --plan plan.json").exits(2).says("99").says("upgrade");
}

#[test]
fn a_closed_pipe_is_no_panic() {
    let project = Project::new();
    let names: Vec<_> = (0..2000).map(|number| format!("test_{number}")).collect();
    project.report_all(&fleet(2), &json!({}), |_| {
        names.iter().map(|name| (name.as_str(), passed())).collect()
    });
    for format in ["jsonl", "junit", "html", "text"] {
        let mut merge = project
            .command(&format!("merge reports --format {format}"))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        drop(merge.stdout.take());
        assert!(
            !Finished::from(merge.wait_with_output().unwrap()).exits(0).stderr.contains("panic")
        );
    }
}

#[test]
fn files_and_outputs_follow_their_schemas() {
    let project = samples();
    project.write(
        "validate.py",
        "
import json, sys, jsonschema
schema, text = json.load(open('schema.json')), open('document').read()
for document in text.splitlines() if sys.argv[1] in ('report', 'cell') else [text]:
    jsonschema.validate(json.loads(document), schema)",
    );
    let is_valid = |name: &str, document: String| {
        project
            .write("schema.json", project.gpumatrix(&format!("schema {name}")).exits(0).stdout)
            .write("document", document);
        project
            .program(&python(), &format!("validate.py {name}"))
            .output()
            .unwrap()
            .status
            .success()
    };
    for (name, line) in [
        ("summary", "merge report.jsonl --baseline matrix.gmx --format json"),
        ("cell", "show matrix.gmx --format jsonl"),
        ("audit", "audit matrix.gmx --format json"),
        ("cost", "cost matrix.gmx --budget 25% --format json"),
        ("explain", "explain test matrix.gmx --format json"),
        ("facts", "probe --json"),
    ] {
        assert!(is_valid(name, project.gpumatrix(line).stdout), "{name}");
    }
    assert!(
        is_valid("report", project.read("report.jsonl"))
            && is_valid("plan", project.read("plan.json"))
    );
    let config = json!({"rows": [{"id": "a", "GPU": "l4", "launch": "local"}], "rules": [{"tests": ["a"], "xfail": true}], "x-mine": 1});
    assert!(is_valid("config", config.to_string()));
    assert!(!is_valid("config", config.to_string().replace("xfail", "xfial")));
}

#[test]
fn an_output_does_not_replace_an_input() {
    let project = samples();
    project.write("gpumatrix.yml", "rows: [{id: a}]");
    for (line, input) in [("merge report.jsonl -o", "./report.jsonl"), ("plan -o", "gpumatrix.yml")]
    {
        let before = project.read(input);
        project.gpumatrix(&format!("{line} {input}")).exits(2).says("is an input");
        assert_eq!(project.read(input), before);
    }
}

#[test]
fn completions_offer_every_command_but_the_hidden_ones() {
    let script = Project::new().gpumatrix("completions bash").exits(0).stdout;
    assert!(
        script.contains("--challenge-skips")
            && script.contains("--config")
            && !script.contains("advise")
    );
}
