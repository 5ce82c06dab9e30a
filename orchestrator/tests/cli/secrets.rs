//! Secrets reach nothing that is stored or shown, and masking them changes no verdict.

use crate::support::Project;

const SECRET: &str = "Zq7-marmot-41x";

/// All that is stored or can be shown of the reports.
fn everything(project: &Project) -> String {
    let shown = ["markdown", "json", "jsonl", "html"].map(|format| {
        project.gpumatrix(&format!("merge gpumatrix-reports --format {format}")).stdout
    });
    project.reports() + &shown.concat()
}

#[test]
fn rules_match_the_real_id_message_and_fact() {
    let mut project = Project::with_tests(
        r#"
secret = os.environ["HUB_TOKEN"]
@pytest.mark.parametrize("word", [secret])
def test_id(word): assert False
def test_message(): raise OSError("refused " + secret)
def test_long(): raise OSError("x" * 9000 + "middle" + "x" * 9000)
def test_fact(): assert False
def test_mask(): raise OSError(secret)
"#,
    );
    project.write(
        "gpumatrix.yml",
        r#"
rules:
  - {tests: "*::test_id[Zq*]", xfail: true}
  - {tests: "*::test_message", xfail: true, message: 'refused Z\w+'}
  - {tests: "*::test_long", xfail: true, message: middle}
  - {tests: "*::test_fact", xfail: env("HUB_TOKEN") matches "^Zq"}
  - {tests: "*::test_mask", xfail: true, message: '\*{3}'}
"#,
    );
    project.env("HUB_TOKEN", SECRET).run("-- pytest").exits(1).says("4 xfailed, 1 failed");
    project.gpumatrix("merge gpumatrix-reports").exits(1).prints("4 xfailed, 1 failed");
    project.unset("HUB_TOKEN");
    project.gpumatrix("merge gpumatrix-reports").prints("4 xfailed, 1 failed").prints("test_mask");
    assert!(!everything(&project).contains("marmot"));
}

#[test]
fn ids_that_differ_only_in_a_secret_stay_two_tests_across_shards() {
    let mut project = Project::with_tests(
        r#"
@pytest.mark.parametrize("word", [os.environ["B_TOKEN"], "***", os.environ["A_TOKEN"]])
def test_a(word): assert not word.endswith("b")
"#,
    );
    project.env("A_TOKEN", "marmot-ä\\1-a").env("B_TOKEN", "marmot-ä\\1-b");
    for shard in 1..=3 {
        project.gpumatrix(&format!("run --allow-no-gpu --shard {shard}/3 -- pytest"));
    }
    let verdicts: Vec<_> =
        project.results().lines().map(|line| line[..15.min(line.len())].to_owned()).collect();
    assert_eq!(verdicts, ["a[***] passed", "a[***]#2 passed", "a[***]#3 failed"]);
    assert!(!everything(&project).contains("marmot"));
}

#[test]
fn a_secret_that_the_suite_sets_is_masked_in_its_junit_file_too() {
    let project = Project::with_tests(
        r#"
from unittest import mock
@pytest.mark.parametrize("word", [os.environ["HUB_TOKEN"]])
def test_loaded(word): raise OSError(word)
def test_patched():
    with mock.patch.dict(os.environ, DB_PASSWORD="second-" + "mar" + "mot"):
        raise OSError(os.environ["DB_PASSWORD"])
"#,
    );
    project.write("conftest.py", format!("import os\nos.environ['HUB_TOKEN'] = '{SECRET}'"));
    for jobs in [1, 2] {
        project.run(&format!("-j {jobs} -- pytest --junitxml junit.xml")).exits(1);
        assert!(!project.reports().contains("marmot"));
        project.write("gpumatrix-reports/junit.xml", project.read("junit.xml"));
        let cells = project.gpumatrix("merge gpumatrix-reports --format jsonl").stdout;
        assert!(cells.lines().count() == 2 && !cells.contains("marmot"), "{cells}");
    }
}

#[test]
fn a_password_that_is_a_common_word_renames_nothing() {
    let mut project = Project::new();
    project.write("test_postgres.py", "def test_a(): raise OSError('postgres is down')");
    project.env("POSTGRES_PASSWORD", "postgres").run("-- pytest").exits(1);
    assert_eq!(project.results(), "test_postgres.py::test_a failed OSError: postgres is down");
}

#[test]
fn bare_junit_is_judged_before_a_rows_secret_is_masked() {
    let project = Project::new();
    let case =
        format!(r#"<testcase name="t[{SECRET}]"><failure message="no {SECRET}"/></testcase>"#);
    project.write("a.xml", format!("<testsuite>{case}</testsuite>"));
    let rule = "{tests: 't[Zq*]', xfail: true, message: 'no Zq'}";
    let row = format!("{{id: a, launch: local, env: {{API_KEY: {SECRET}}}}}");
    project.write("gpumatrix.yml", format!("rows: [{row}]\nrules: [{rule}]"));
    let cell = project.gpumatrix("merge a.xml --format jsonl").exits(0).json();
    assert_eq!([&cell["test"], &cell["message"]], ["t[***]", "no ***"]);
}

#[test]
fn a_masked_id_hides_no_test_of_another_junit_file() {
    let mut project = Project::with_tests(
        "@pytest.mark.parametrize('word', [os.environ['A_TOKEN']])\ndef test_a(word): pass",
    );
    project.env("A_TOKEN", SECRET).gpumatrix("run --allow-no-gpu -o all/h100 -- pytest").exits(0);
    let case = r#"<testcase classname="test_it" name="test_a[guest]"><failure/></testcase>"#;
    project.write("all/h100/second.xml", format!("<testsuite>{case}</testsuite>"));
    project.gpumatrix("merge all").exits(1);
}

#[test]
fn a_sweep_masks_what_only_the_rows_machine_knows() {
    let mut project = Project::new();
    project.write("wrap.sh", format!("HOST_TOKEN={SECRET} exec \"$@\""));
    let row = format!(
        "{{id: a, launch: {{command: [sh, {}]}}, setup: ['echo refused $HOST_TOKEN; false']}}",
        project.path("wrap.sh").display()
    );
    project
        .write("gpumatrix.yml", format!("rows: [{row}]\nsuites: {{all: {{command: 'true'}}}}"))
        .commit();
    let home = project.path(".home");
    project.write(".home/there", "");
    project.env("HOME", home).gpumatrix("sweep").exits(4).prints("refused ***").says("refused ***");
}
