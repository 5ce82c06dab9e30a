//! `run --junit`, for harnesses that the agent cannot follow.

use crate::support::Project;

fn project(cases: &str, ending: &str) -> Project {
    let project = Project::new();
    project.write("harness.py", format!("import os, time\nwith open('out/new.xml', 'w') as file: file.write('<testsuite>{cases}</testsuite>')\n{ending}"));
    project.write("out/old.xml", r#"<testsuite><testcase name="stale"/></testsuite>"#);
    project
}

const FAILING: &str =
    r#"<testcase name="a"/><testcase name="b"><failure message="wrong"/></testcase>"#;

#[test]
fn only_files_that_this_run_wrote_are_imported() {
    let project = project(FAILING, "os._exit(8)");
    project.run("--junit 'out/*.xml' -- python harness.py").exits(1);
    assert_eq!(project.results(), "a passed\nb failed wrong");
    project.run("--junit 'out/*.xml' -- python -c pass").exits(4).says("from an earlier run");
}

#[test]
fn a_failure_that_a_rule_excuses_explains_the_exit_code_and_a_pass_does_not() {
    let excused = project(FAILING, "os._exit(8)");
    excused
        .write("gpumatrix.yml", "rules: [{tests: b, xfail: true}]")
        .run("--runs-to-end --junit out/new.xml -- python harness.py")
        .exits(0);
    excused.write(
        "gpumatrix.yml",
        "rules: [{tests: b, xfail: true}]\nsuites: {all: {runs_to_end: true}}",
    );
    excused.run("--junit out/new.xml -- python harness.py").exits(0);
    excused.write("harness.py", excused.read("harness.py").replace("(8)", "(3)"));
    excused.run("--junit out/new.xml -- python harness.py").exits(1).says("exit code 3");
    project(r#"<testcase name="a"/>"#, "os._exit(8)")
        .run("--junit out/new.xml -- python harness.py")
        .exits(1)
        .says("exit code 8");
}

#[test]
fn a_command_that_hangs_is_ended_and_its_results_are_kept() {
    let project = project(r#"<testcase name="a"/>"#, "time.sleep(600)");
    project
        .run("--timeout 3s --junit out/new.xml -- python harness.py")
        .exits(1)
        .says("did not finish in 3s");
    assert_eq!(project.results(), "a passed");
}

#[test]
fn a_command_that_may_have_left_tests_out_is_not_green() {
    let excused = project(FAILING, "os._exit(1)");
    excused.write("gpumatrix.yml", "rules: [{tests: b, xfail: true}]");
    excused
        .run("--junit out/new.xml -- python harness.py")
        .exits(4)
        .says("may have stopped before")
        .says("--runs-to-end");
    excused
        .run("--junit out/new.xml --junit out/second.xml -- python harness.py")
        .exits(4)
        .says("out/second.xml");
    let same_name =
        project(r#"<testcase name="a"><failure/></testcase><testcase name="a"/>"#, "os._exit(1)");
    same_name.run("--junit out/new.xml -- python harness.py").exits(1);
}

#[test]
#[cfg(windows)]
fn a_program_is_found_on_path_as_a_shell_would_find_it() {
    // System32 has a program of this name too.
    let mut project = project(r#"<testcase name="a"/>"#, "");
    project.write("tools/hostname.cmd", format!("@\"{}\" harness.py", crate::support::python()));
    let tools = project.path("tools");
    project.env("PATH", tools).run("--junit out/new.xml -- hostname").exits(0);
}
