//! One session across several processes: no later one erases what an earlier one found.

use crate::support::Project;

const FAILS_ONCE: &str = r#"
def is_first(name):
    first = not os.path.exists(name)
    open(name, "w").close()
    return first
def test_flaky(): assert not is_first("flaky")
"#;
const EXPECTED_CRASH: &str = "rules: [{tests: '*::test_crash', xfail: true, fails: crash}]";

fn forget(project: &Project, names: &[&str]) {
    for name in names {
        let _ = std::fs::remove_file(project.path(name));
    }
}

#[test]
fn a_check_at_the_end_of_an_earlier_process_still_fails_the_run() {
    let project = Project::with_tests(&format!("{FAILS_ONCE}def test_leaks(): sys.leaked = True"));
    project.write("conftest.py", "import sys\ndef pytest_sessionfinish(session):\n  if hasattr(sys, 'leaked'): session.exitstatus = 1");
    for way in ["", "-j 2"] {
        forget(&project, &["flaky"]);
        project
            .run(&format!("--retries 1 {way} -- pytest"))
            .exits(1)
            .says("which no test explains");
        assert_eq!(project.counts(), "1 passed, 1 flaky", "{way}");
    }
}

#[test]
fn a_crash_in_the_last_test_leaves_no_gate_unchecked() {
    let project = Project::with_tests("def test_a(): pass\ndef test_crash(): os._exit(1)");
    project
        .write("gpumatrix.yml", EXPECTED_CRASH)
        .run("-- pytest --junitxml out.xml")
        .exits(0)
        .prints("1 passed, 1 xfailed");
    assert_eq!(project.read("out.xml").matches("<testcase").count(), 2);
    project.write("conftest.py", "def pytest_sessionfinish(session): session.exitstatus = 1");
    project.run("-- pytest").exits(1).says("closing the session");
}

#[test]
fn a_teardown_that_a_crash_took_with_it_is_named() {
    let project = Project::with_tests(
        "@pytest.fixture(scope='session')\ndef pool(): yield\n@pytest.fixture(scope='class')\ndef done(): yield\n\
        class TestA:\n  def test_a(self, pool, done): pass\ndef test_crash(): os._exit(1)",
    );
    project
        .write("gpumatrix.yml", EXPECTED_CRASH)
        .run("-- pytest")
        .exits(0)
        .says("teardown was lost")
        .says("(fixtures: pool)");
}

#[test]
fn a_fresh_process_imports_every_file() {
    let project = Project::with_tests("sys.broken = True\ndef test_crash(): os._exit(1)");
    project.write("test_z.py", "import sys\ndef test_sees_it(): assert not hasattr(sys, 'broken')");
    for way in ["", "-j 2"] {
        project.write("gpumatrix.yml", EXPECTED_CRASH).run(&format!("{way} -- pytest")).exits(1);
        assert_eq!(project.counts(), "1 xfailed, 1 failed", "{way}");
    }
}

#[test]
fn a_test_that_skipped_for_a_flaky_one_runs_after_its_retry() {
    let tests = "@pytest.mark.dependency()\ndef test_builds(): test_flaky()\n\
        @pytest.mark.dependency(depends=['test_builds'])\ndef test_launches(): raise OSError('ran')";
    let project = Project::with_tests(&format!("{FAILS_ONCE}{tests}"));
    project.write("gpumatrix.yml", "rules: [{tests: '*::test_builds', flaky: true}]");
    for way in ["", "-j 2"] {
        forget(&project, &["flaky"]);
        project.run(&format!("{way} -- pytest -k 'not test_flaky' --junitxml out.xml")).exits(1);
        assert!(project.results().ends_with("launches failed OSError: ran"), "{way}");
        assert_eq!(project.read("out.xml").matches("<testcase").count(), 2, "{way}");
    }
}

#[test]
fn a_retry_that_skips_leaves_the_failure_in_pytests_outputs() {
    let project = Project::with_tests(&format!(
        "{FAILS_ONCE}def test_skips():\n  assert not is_first('skips')\n  pytest.skip()"
    ));
    for way in ["", "-j 2"] {
        forget(&project, &["skips"]);
        project.run(&format!("--retries 1 {way} -- pytest -k skips --junitxml out.xml")).exits(1);
        assert_eq!(project.read("out.xml").matches("<failure").count(), 1, "{way}");
    }
}

#[test]
fn a_suites_properties_and_random_ids_are_the_same_in_a_fresh_process() {
    let project = Project::with_tests(
        "import random\ndef test_a(record_testsuite_property): record_testsuite_property('driver', '580')\n\
        def test_crash(): os._exit(1)\n@pytest.mark.parametrize('n', [random.random()])\ndef test_random(n): pass",
    );
    project.write("gpumatrix.yml", EXPECTED_CRASH);
    project.run("-- pytest -p randomly --randomly-dont-reorganize --junitxml out.xml").exits(0);
    assert_eq!(
        project.read("out.xml").matches(r#"<property name="driver" value="580""#).count(),
        1
    );
}

#[test]
fn a_junit_file_that_cannot_be_written_fails_the_run() {
    let project = Project::with_tests("def test_a(): pass");
    for way in ["", "-j 2"] {
        project.write("file", "").run(&format!("{way} -- pytest --junitxml file/out.xml")).exits(1);
    }
}

#[test]
fn leaving_by_os_exit_once_the_session_is_over_is_no_crash() {
    let project = Project::with_tests(FAILS_ONCE);
    let conftest = "import os, pytest\n@pytest.hookimpl(trylast=True)\ndef pytest_sessionfinish(exitstatus): os._exit(STATUS)";
    project.write("conftest.py", conftest.replace("STATUS", "int(exitstatus)"));
    for way in ["", "-j 2"] {
        forget(&project, &["flaky"]);
        project.run(&format!("--retries 1 {way} -- pytest")).exits(0);
    }
    project
        .write("conftest.py", conftest.replace("STATUS", "7"))
        .run("-- pytest")
        .exits(1)
        .says("exit code 7");
}

#[test]
fn verbose_says_what_was_recognised_and_why_each_process_started() {
    let project = Project::new();
    project.write(
        "tests/pytest/test_x.py",
        "import os\ndef test_a(): os._exit(1)\ndef test_b(): pass",
    );
    project
        .run("--verbose -- pytest tests/pytest")
        .exits(1)
        .says("is taken for pytest")
        .says("process 0.0 is the whole command")
        .says("launch 1 starts afresh: going on with 1 test");
    assert_eq!(project.counts(), "1 passed, 1 crashed");
}

#[test]
fn a_command_with_no_session_is_told_the_way_forward() {
    let project = Project::with_tests("class T(unittest.TestCase):\n  def test_a(self): pass");
    project
        .run("-- python -m unittest")
        .exits(4)
        .says("`python -m pytest` also runs")
        .says("--junit");
    let died = project.run("-- pytest -p no_such_plugin").exits(1).says("see its own message");
    assert!(!died.stderr.contains("PYTHONPATH"), "{}", died.stderr);
}

#[test]
fn a_retry_does_not_clear_a_plugins_reason_to_fail() {
    let gives_up = "def test_gives_up(request): request.session.shouldfail = 'out of time'";
    let project = Project::with_tests(&format!("{FAILS_ONCE}{gives_up}"));
    project.run("--retries 1 -- pytest").exits(1).prints("out of time");
}

#[test]
fn a_check_that_raises_in_a_worker_fails_the_run() {
    let project = Project::with_tests("def test_leaks(): sys.leaked = True");
    project.write(
        "conftest.py",
        "import sys\ndef pytest_sessionfinish(): assert not hasattr(sys, 'leaked')",
    );
    project.run("-j 2 -- pytest").exits(1).says("which no test explains");
}

#[test]
fn plugins_in_a_fresh_process_select_only_the_tests_that_it_runs() {
    let project = Project::with_tests(&format!("{FAILS_ONCE}def test_other(): pass"));
    let notes_selection = "def pytest_collection_finish(session):\n  \
        open('selected', 'w').write(' '.join(item.name for item in session.items))";
    project
        .write("conftest.py", notes_selection)
        .run("--retries 1 -- pytest")
        .exits(0)
        .prints("2 passed");
    assert_eq!(project.read("selected"), "test_flaky");
}

#[test]
fn the_suites_time_includes_the_tests_of_earlier_processes() {
    let project =
        Project::with_tests("def test_slow(): time.sleep(1)\ndef test_crash(): os._exit(1)");
    project.run("-- pytest --junitxml out.xml").exits(1);
    let junit = project.read("out.xml");
    let suite_time = junit.split(" time=\"").nth(1).unwrap().split('"').next().unwrap();
    assert!(suite_time.parse::<f64>().unwrap() >= 1.0, "{junit}");
}

#[test]
fn a_crash_after_the_last_file_was_imported_blames_no_file() {
    let project = Project::with_tests("def test_a(): pass");
    project.write("conftest.py", "import os\ndef pytest_collection_modifyitems(): os._exit(3)");
    let finished = project.run("-- pytest");
    assert!(!project.counts().contains("crashed"), "{}", finished.stderr);
    finished.exits(1);
}
