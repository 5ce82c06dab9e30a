//! Rules, applied as the tests run.

use insta::assert_snapshot;

use crate::support::Project;

fn project(rules: &str, tests: &str) -> Project {
    let project = Project::with_tests(tests);
    project.write("gpumatrix.yml", rules).write("pytest.ini", "[pytest]\nmarkers = ipc");
    project.write(
        "titan.json",
        r#"{"facts": {"os": "windows", "gpu.tma": false, "driver.cuda": "13.10"}}"#,
    );
    project
}

#[test]
fn an_xfail_excuses_only_the_failure_that_it_names() {
    let rules = r#"
rules:
  - { tests: "*::test_named*", xfail: 'os == "windows" and driver.cuda > 13.9', message: ERROR_UNKNOWN, reason: a bug }
  - { tests: ["*::test_fixture", "*::test_crash", "*::test_slow", "*::test_then_teardown"], xfail: true }
  - { tests: "*::test_expected_crash", xfail: true, fails: [crash] }
  - { tests: "*::test_unknown", xfail: gpu.rdma }
"#;
    let tests = r#"
@pytest.fixture
def broken(): raise OSError("fixture")
@pytest.fixture
def breaks():
    yield
    raise OSError("teardown")
def test_named(): raise OSError("CUDA_ERROR_UNKNOWN")
def test_named_but_other(): raise OSError("other")
def test_named_and_fixed(): pass
def test_named_and_skipped(): pytest.skip("later")
def test_fixture(broken): pass
def test_then_teardown(breaks): raise OSError("body")
def test_crash(): os._exit(3)
def test_expected_crash(): os._exit(3)
def test_unknown(): raise OSError("unexcused")
"#;
    let project = project(rules, tests);
    project.run("--facts titan.json -- pytest").exits(1).says("gpu.rdma is unknown");
    assert_snapshot!(project.results(), @r"
    crash crashed the process died in call with exit code 3
    expected_crash xfailed expected to fail
    fixture failed OSError: fixture
    named xfailed a bug
    named_and_fixed xpassed a bug
    named_and_skipped skipped later
    named_but_other failed OSError: other
    then_teardown failed OSError: teardown
    unknown failed OSError: unexcused
    ");
}

#[test]
fn pytest_shows_the_agents_answer() {
    let project = project(
        "rules: [{tests: '*', xfail: true, reason: a bug}]",
        "def test_fails(): assert 0\ndef test_passes(): pass",
    );
    project
        .run("-- pytest -x -rx -k fails")
        .exits(0)
        .prints("XFAIL test_it.py::test_fails")
        .prints("a bug");
    project
        .run("-- pytest -n 1")
        .exits(3)
        .prints("1 xfailed, 1 xpassed")
        .says("xpassed test_it.py::test_passes: a bug (gpumatrix.yml:1)");
    project
        .write("gpumatrix.yml", "rules: [{tests: '*', xfail: true, strict: false}]")
        .run("-- pytest")
        .exits(0);
}

#[test]
fn skips_go_by_pattern_marker_and_suite_and_never_by_an_unknown() {
    let rules = r#"
suites: { core: {}, other: {} }
rules:
  - { tests: "*::test_tma", requires: gpu.tma, xfail: true }
  - { tests: "*::test_unknown", requires: gpu.ipc.memory }
  - { marker: ipc, skip: 'os == "WINDOWS"', reason: no IPC here }
  - { suite: other, skip: true }
  - { tests: "*::test_session", skip: 'env("MODE") == "slim" and package("pytest") >= 7 and not package("nothing") and custom.answer == 42' }
custom:
  answer: [python, -c, print(42)]
"#;
    let tests = "def test_tma(): assert 0\ndef test_unknown(): pass\n@pytest.mark.ipc\ndef test_marked(): assert 0\ndef test_session(): assert 0";
    let mut project = project(rules, tests);
    project.env("MODE", "slim").run("--suite core --facts titan.json -- pytest").exits(0);
    assert_snapshot!(project.results(), @r#"
    marked skipped no IPC here
    session skipped skipped where env("MODE") == "slim" and package("pytest") >= 7 and not package("nothing") and custom.answer == 42
    tma skipped requires gpu.tma
    unknown passed
    "#);
    project.run("--suite other -- pytest").exits(0);
    assert_eq!(project.counts(), "4 skipped");
}

#[test]
fn a_typo_stops_the_run_before_any_test() {
    let project = project(
        "rules:\n  - tests: test_it.py\n    requires: gpu.count > 0 and gpu.tam\n",
        "open('ran', 'w').close()",
    );
    assert_snapshot!(project.run("-- pytest").exits(2).stderr, @r"
     × gpumatrix.yml:3: unknown fact `gpu.tam`
      ╭─[gpumatrix.yml:3:33]
    2 │   - tests: test_it.py
    3 │     requires: gpu.count > 0 and gpu.tam
      ·                                 ───────
      ╰────
     help: did you mean `gpu.tma`?
    ");
    assert!(!project.path("ran").exists());
}

#[test]
fn the_configs_suites_run_in_their_own_folders() {
    let project = Project::new();
    project.write("gpumatrix.yml", "suites:\n  a: {command: python -m pytest, cwd: a}\n  b: {command: [python, -m, pytest, b]}");
    project
        .write("a/test_a.py", "def test_it(): pass")
        .write("b/test_b.py", "def test_it(): pass")
        .run("")
        .exits(0);
    let matrix = project.matrix();
    let tests: Vec<_> = matrix.entries().map(|entry| (&*entry.suite.name, entry.test)).collect();
    assert_eq!(tests, [("a", "a/test_a.py::test_it"), ("b", "b/test_b.py::test_it")]);
    project.run("--suite aa").exits(2).says("did you mean `a`?");
}

#[test]
fn a_skip_covers_a_module_that_does_not_import_but_no_teardown_after_its_test() {
    let tests = "@pytest.fixture(scope='session')\ndef leaky():\n  yield\n  raise OSError('leak')\ndef test_a(leaky): pass\ndef test_b(): pass";
    let project = project("rules: [{tests: [test_cupy.py, '*::test_b'], skip: true}]", tests);
    project.write("test_cupy.py", "import no_such_module").run("-- pytest -x").exits(1);
    assert_eq!(
        project.results(),
        "test_cupy.py skipped skipped by a rule\na passed\nb failed OSError: leak"
    );
}

#[test]
fn unittests_set_up_is_a_fixture() {
    let project = project(
        "rules: [{tests: '*', xfail: true}]",
        "class T(unittest.TestCase):\n  def setUp(self): raise OSError('no')\n  def test_a(self): pass",
    );
    project.run("-- pytest").exits(1);
    assert_eq!(project.results(), "T::test_a failed OSError: no");
}

#[test]
fn a_challenge_lifts_only_the_listed_skips_and_has_no_vote() {
    let rules = "rules: [{tests: '*::test_ruled', skip: true, reason: no IPC by rule}]\nchallenge: [{reason: no IPC}, {tests: '*::test_named'}]";
    let tests = r#"
def test_runs(): pass
def test_ruled(): pass
@pytest.mark.skipif(True, reason="no IPC")
def test_crashes(): os._exit(1)
@pytest.mark.skip("anything")
def test_named(): assert 0
@pytest.mark.skip(reason="hangs the machine")
@pytest.mark.skip(reason="no IPC")
def test_guarded(): open("hung", "w").close()
@pytest.mark.skip(reason="hangs the machine")
def test_unlisted(): open("hung", "w").close()
@unittest.skipIf(True, "no IPC on ARM")
class Unit(unittest.TestCase):
    def test_passes(self): pass
    @unittest.skip("hangs the machine")
    def test_guarded(self): open("hung", "w").close()
"#;
    let project = project(rules, tests);
    project.run("--challenge-skips -- pytest --junitxml out.xml").exits(0);
    let matrix = project.matrix();
    let suite = &matrix.suites[0];
    let tried = suite.columns[0]
        .challenges
        .iter()
        .map(|tried| format!("{} {}", &suite.tests[tried.test][12..], tried.verdict.name()));
    assert_snapshot!(tried.collect::<Vec<_>>().join("\n"), @r"
    test_ruled passed
    test_crashes crashed
    test_named failed
    test_guarded skipped
    Unit::test_guarded skipped
    Unit::test_passes passed
    ");
    assert_eq!(
        (project.counts(), project.path("hung").exists()),
        ("1 passed, 7 skipped".into(), false)
    );
    assert_eq!(project.read("out.xml").matches("<skipped").count(), 7);
}
