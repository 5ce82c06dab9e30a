//! Past each limit there is a refusal that names it, and it comes within a cap on memory.

use crate::support::{Finished, Project};

fn within_mib(project: &Project, cap: u32, line: &str) -> Finished {
    let script = format!("ulimit -d {}; RAYON_NUM_THREADS=2 exec \"$0\" {line}", cap << 10);
    project.program("sh", "-c").args([&script, crate::BINARY]).output().unwrap().into()
}

#[test]
fn a_config() {
    let digits = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]";
    let axes = format!("A: {digits}, B: {digits}, C: {digits}, D: {digits}");
    let long = "x".repeat(60_000);
    let aliases = (1..10)
        .map(|level| format!("x-{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(9)));
    for (config, refusal) in [
        (" ".repeat(17 << 20), "larger than 16 MiB"),
        (format!("x-0: &a0 [x]\n{}", aliases.collect::<String>()), "250000 values"),
        (format!("x-0: &a {long}\nx-1: [{}]", "*a,".repeat(40_000)), "too large"),
        (format!("x-0:\n{}a", "- ".repeat(10_000)), "too complex"),
        (format!("rules: [{{tests: {long}{long}, skip: true}}]"), "longer than 64 KiB"),
        (format!("rows: {{axes: {{{axes}, E: [0, 1]}}}}"), "more than 10000 rows"),
        (format!("rows: {{axes: {{{axes}}}, runs_on: {long}}}"), "16 MiB in all"),
        // A mistake far along a line, as in minified JSON.
        (
            format!("{{x-0: {long}, x-1: {long}, rulez: []}}"),
            "gpumatrix.yml:1:120016: unknown key `rulez`",
        ),
    ] {
        let project = Project::new();
        within_mib(project.write("gpumatrix.yml", config), 256, "check").exits(2).says(refusal);
    }
}

#[test]
fn results() {
    let project = Project::new();
    project
        .write("deep.xml", format!("<testsuite>{}", "<a>".repeat(100_000)))
        .tool("ln", "-s /dev/zero endless.jsonl");
    for (file, refusal) in [
        ("deep.xml", "nested more than 64 deep"),
        ("/dev/zero", "larger than 128 MiB"),
        ("endless.jsonl", "longer than 64 MiB"),
    ] {
        within_mib(&project, 512, &format!("merge {file}")).exits(4).prints(refusal);
    }
}

#[test]
fn a_case_that_printed_too_much_has_still_failed() {
    let project = Project::new();
    project
        .write("a.xml", r#"<testsuite><testcase name="a"><failure message="boom"/><system-out>"#);
    project.tool("truncate", "-s 129M a.xml");
    within_mib(&project, 768, "merge a.xml").exits(1).prints("boom").prints("larger than 128 MiB");
}

#[test]
fn a_matrix_that_unpacks_to_too_much() {
    let (project, zeros) = (Project::new(), vec![0; 64 << 20]);
    let frames = zstd::encode_all(&zeros[..], 1).unwrap().repeat(20);
    project.write("matrix.gmx", [&b"gpumatrix matrix 1\n"[..], &frames].concat());
    within_mib(&project, 128, "show matrix.gmx").exits(2).says("1 GiB unpacked");
}

#[test]
fn a_file_for_each_class_taken_as_rows() {
    let project = Project::new();
    for class in 0..5000 {
        let cases: Vec<_> =
            (0..11).map(|test| format!(r#"<testcase name="{class}.{test}"/>"#)).collect();
        project.write(
            &format!("junit/{class}.xml"),
            format!("<testsuite>{}</testsuite>", cases.concat()),
        );
    }
    within_mib(&project, 256, "merge junit").exits(2).says("5,000 rows and 55,000 tests");
}

#[test]
fn a_test_that_is_repeated_and_fails_differently_each_time_is_within_them() {
    let (project, trace) = (Project::new(), "x ".repeat(1000));
    let repeats = (0..10_000).map(|number| {
        format!(r#"<testsuite><testcase name="a"><failure message="{number}">{trace}</failure></testcase></testsuite>"#)
    });
    project.write("a.xml", format!("<testsuites>{}</testsuites>", repeats.collect::<String>()));
    within_mib(&project, 128, "merge a.xml").exits(1).prints("1 failed");
}

#[test]
fn only_the_end_of_a_rows_log_is_read() {
    let project = Project::new();
    let setup = "truncate -s 4G /proc/self/fd/1; echo; echo the last words; false";
    project.write("gpumatrix.yml", format!("rows: [{{id: a, launch: local, setup: ['{setup}']}}]\nsuites: {{t: {{command: 'true'}}}}"));
    assert!(project.program("git", "init -q").status().unwrap().success());
    within_mib(&project, 1000, "sweep").exits(4).prints("the last words");
}
