//! A suite has the outcomes, exit code and files under `run` that it has under plain pytest.
//!
//! Each suite runs plainly, and then under `run`: alone, with `-j`, with a retry and after a crash. For the
//! last two, a test in its middle fails once or crashes, under a rule that expects that.

use std::collections::BTreeMap;

use crate::support::{Finished, Project, python};

/// Prints what pytest's outputs say, in a form that leaves out times and order.
const SUMMARY: &str = r#"
import html, json, os, re, xml.etree.ElementTree as xml
junit = xml.parse("out.xml")
for case in junit.iter("testcase"):
    parts = [f"{part.tag}:{part.get('type')}" for part in case if part.tag in ("failure", "error", "skipped")]
    print("junit", case.get("name"), parts, [tuple(each.attrib.values()) for each in case.iter("property")])
for name in "tests", "failures", "errors":
    print("junit has", junit.find("testsuite").get(name), name)
page = json.loads(html.unescape(re.search('data-jsonblob="(.*?)"', open("out.html", encoding="utf-8").read())[1]))
for name, results in page["tests"].items():
    print("html", name, sorted(result["result"] for result in results))
if os.path.exists(".pytest_cache/v/cache/lastfailed"):
    for name in json.load(open(".pytest_cache/v/cache/lastfailed")): print("lastfailed", name)
for name, file in json.load(open("coverage.json"))["files"].items():
    print("coverage", name, file["executed_lines"], file["missing_lines"])
"#;

/// What the suites have in their middle. It runs no line that is measured.
const DISRUPTION: &str = r#"
def test_disruption():
    how = os.environ.get("DISRUPT")
    if how == "crash": os._exit(3)
    if how == "fail" and not os.path.exists("failed"):
        open("failed", "w").close()
        assert False
"#;

const LIBRARY: &str =
    "def early():\n    return 1\ndef late():\n    return 2\ndef never():\n    return 3\n";

fn project(before: &str, after: &str) -> Project {
    let mut project = Project::with_tests(&format!("import library\n{before}{DISRUPTION}{after}"));
    project.write("library.py", LIBRARY).write("summary.py", SUMMARY);
    project.write(
        "pytest.ini",
        "[pytest]\njunit_family = xunit1\nasyncio_default_fixture_loop_scope = function",
    );
    project.unset("PYTEST_ADDOPTS");
    project
}

fn forget_last_run(project: &Project) {
    let _ = std::fs::remove_dir_all(project.path(".pytest_cache"));
    for file in ["out.xml", "out.html", "coverage.json", ".coverage", "failed", "tried"] {
        let _ = std::fs::remove_file(project.path(file));
    }
}

/// How often each line of the summary comes.
fn outputs(project: &Project) -> BTreeMap<String, usize> {
    let summary =
        Finished::from(project.program(&python(), "summary.py").output().unwrap()).exits(0).stdout;
    let mut lines = BTreeMap::new();
    for line in summary.lines().filter(|line| !line.contains("test_disruption")) {
        *lines.entry(line.to_owned()).or_default() += 1;
    }
    assert_eq!(
        summary.matches("test_disruption").count(),
        2,
        "it is once in JUnit and once in HTML:\n{summary}"
    );
    lines
}

/// Compares every way of running with plain pytest, which exits with `code`. Returns the verdicts.
fn compare(project: &mut Project, options: &str, code: i32) -> String {
    let options =
        format!("--junitxml out.xml --html out.html --cov library --cov-report json {options}");
    forget_last_run(project);
    Finished::from(project.program(&python(), &format!("-mpytest {options}")).output().unwrap())
        .exits(code);
    let (expected, mut verdicts) = (outputs(project), Vec::new());
    for (way, disruption, rule) in [
        ("", "", "flaky: true"),
        ("-j 2", "", "flaky: true"),
        ("", "fail", "flaky: true"),
        ("-j 2", "fail", "flaky: true"),
        ("", "crash", "xfail: true, fails: crash"),
        ("-j 2", "crash", "xfail: true, fails: crash"),
    ] {
        forget_last_run(project);
        project.write("gpumatrix.yml", format!("rules: [{{tests: '*::test_disruption', {rule}}}]"));
        project.env("DISRUPT", disruption).run(&format!("{way} -- pytest {options}")).exits(code);
        assert_eq!(outputs(project), expected, "{way} {disruption}");
        let results = project.results();
        verdicts.push(
            results
                .lines()
                .filter(|line| !line.starts_with("disruption"))
                .collect::<Vec<_>>()
                .join("\n"),
        );
    }
    project.unset("DISRUPT");
    verdicts.dedup();
    assert_eq!(verdicts.len(), 1, "{verdicts:#?}");
    verdicts.remove(0)
}

#[test]
fn outcomes_and_properties_in_a_random_order() {
    let before = r#"
@pytest.fixture
def breaks():
    yield
    raise OSError("teardown")
def test_early(record_property):
    record_property("plain", 1)
    record_property("object", range(3))
    library.early()
def test_fails(): raise ValueError("wrong")
def test_teardown(breaks): pass
def test_skips(): pytest.skip("later")
"#;
    let after = r#"
@pytest.mark.xfail(reason="bug")
def test_xfails(): assert 0
@pytest.mark.parametrize("n", range(2))
def test_late(n): library.late()
"#;
    insta::assert_snapshot!(compare(&mut project(before, after), "", 1), @r"
    early passed
    fails failed ValueError: wrong
    late[0] passed
    late[1] passed
    skips skipped later
    teardown failed OSError: teardown
    xfails xfailed bug
    ");
}

#[test]
fn the_coverage_gate_sees_the_whole_run() {
    let mut project =
        project("def test_early(): library.early()\n", "def test_late(): library.late()\n");
    compare(&mut project, "-p no:randomly --cov-fail-under 80", 0);
    compare(&mut project, "-p no:randomly --cov-fail-under 90", 1);
}

#[test]
fn order_and_dependency_marks_hold() {
    let before = r#"
@pytest.mark.order("last")
def test_last(): assert os.path.exists("tried") and library.late()
@pytest.mark.dependency()
def test_builds(): open("tried", "w").close()
@pytest.mark.dependency()
def test_broken(): raise ValueError("wrong")
"#;
    let after = r#"
@pytest.mark.dependency(depends=["test_builds"])
def test_launches(): raise ValueError("ran")
@pytest.mark.dependency(depends=["test_broken"])
def test_needs_broken(): pass
"#;
    insta::assert_snapshot!(compare(&mut project(before, after), "-p no:randomly", 1), @r"
    broken failed ValueError: wrong
    builds passed
    last passed
    launches failed ValueError: ran
    needs_broken skipped test_needs_broken depends on test_broken
    ");
}

#[test]
fn reruns_time_outs_event_loops_and_frozen_clocks() {
    let before = r#"
import asyncio, freezegun
@pytest.mark.flaky(reruns=1)
def test_reruns():
    is_first = not os.path.exists("tried")
    open("tried", "w").close()
    if is_first: raise OSError("first")
@pytest.fixture(scope="class")
def frozen():
    with freezegun.freeze_time("2011-02-03"): yield
@pytest.mark.usefixtures("frozen")
class TestFrozen:
    def test_one(self): library.early()
    def test_two(self): assert time.time() < 1.3e9
"#;
    let after = r"
@pytest.mark.asyncio
async def test_awaits():
    await asyncio.sleep(0)
    library.late()
";
    let mut project = project(before, after);
    insta::assert_snapshot!(compare(&mut project, "-p no:randomly --timeout 60", 0), @r"
    TestFrozen::test_one passed
    TestFrozen::test_two passed
    awaits passed
    reruns flaky OSError: first
    ");
    assert!(project.matrix().entries().all(|entry| entry.ms < 60_000));
}

#[test]
fn a_fresh_process_selects_what_the_first_did() {
    let mut project = project(
        "def test_a(): assert 'FIXED' in os.environ\n",
        "def test_b(): assert 'FIXED' in os.environ\ndef test_c(): pass",
    );
    project.write("gpumatrix.yml", "rules: [{tests: '*::test_disruption', flaky: true}]");
    for way in ["", "-j 2"] {
        forget_last_run(&project);
        project.unset("FIXED").env("DISRUPT", "fail");
        Finished::from(project.program(&python(), "-mpytest").output().unwrap()).exits(1);
        std::fs::remove_file(project.path("failed")).unwrap();
        project.env("FIXED", "1").run(&format!("{way} -- pytest --lf --junitxml out.xml")).exits(0);
        assert_eq!(project.read("out.xml").matches("<testcase").count(), 3, "{way}");
        assert_eq!(project.read(".pytest_cache/v/cache/lastfailed"), "{}", "{way}");
    }
}

#[test]
fn coverage_run_and_a_bare_cov_measure_the_whole_run_and_not_the_plugin() {
    let mut project =
        project("def test_early(): library.early()\n", "def test_late(): library.late()\n");
    project.write(".coveragerc", "[run]\nomit = test_it.py");
    project.write(
        "gpumatrix.yml",
        "rules: [{tests: '*::test_disruption', xfail: true, fails: crash}]",
    );
    project.env("DISRUPT", "crash");
    for way in [
        "-- pytest --cov",
        "-j 2 -- pytest --cov",
        "-- python -m coverage run -m pytest",
        "-j 2 -- python -m coverage run -m pytest",
    ] {
        forget_last_run(&project);
        project.run(&format!("{way} -p no:randomly")).exits(0);
        let report =
            Finished::from(project.program(&python(), "-mcoverage report").output().unwrap())
                .exits(0)
                .stdout;
        let total = report.lines().last().unwrap().split_whitespace().collect::<Vec<_>>();
        assert_eq!(total, ["TOTAL", "6", "1", "83%"], "{way}\n{report}");
    }
}

#[test]
fn a_retry_has_the_state_that_its_tie_left() {
    let project = Project::with_tests(
        r#"
state = []
@pytest.mark.dependency()
def test_leaves(): state.append(1)
@pytest.mark.dependency(depends=["test_leaves"])
def test_suffers(): assert not state, "left"
"#,
    );
    for jobs in [1, 2] {
        project.run(&format!("--retries 2 -j {jobs} -- pytest --junitxml out.xml")).exits(1);
        assert_eq!(project.counts(), "1 passed, 1 failed");
        assert_eq!(project.read("out.xml").matches("<testcase ").count(), 2);
    }
}
