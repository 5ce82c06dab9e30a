//! What the plugin sees, and that it changes nothing.

use insta::assert_snapshot;

use crate::support::{Project, python};

const EVERY_OUTCOME: &str = r#"
@pytest.fixture
def bad_setup(): raise RuntimeError("setup broke")
@pytest.fixture
def bad_teardown():
    yield
    raise RuntimeError("teardown broke")
def give_up(): pytest.xfail("called")

def test_pass(): pass
def test_fail(): raise ValueError("wrong")
def test_setup(bad_setup): pass
def test_teardown(bad_teardown): pass
@pytest.mark.skip(reason="marked")
def test_skip_mark(): pass
def test_skip_call(): pytest.skip("at run time")
@pytest.mark.xfail(reason="bug")
def test_xfail(): assert 0
def test_xfail_call(): give_up()
@pytest.mark.xfail(reason="fixed")
def test_xpass(): pass
@pytest.mark.xfail(reason="fixed too", strict=True)
def test_xpass_strict(): pass
def test_unwanted(): pass
def test_says_so(): pytest.fail("Unexpected success")
class Unit(unittest.TestCase):
    @unittest.expectedFailure
    def test_expected(self): assert 0
    @unittest.expectedFailure
    def test_unexpected(self): pass
    def test_sub(self):
        for n in range(3):
            with self.subTest(n=n):
                if n == 1: raise KeyError(n)
"#;

#[test]
fn sees_what_junit_hides_however_pytest_is_run() {
    let project = Project::with_tests(EVERY_OUTCOME);
    project
        .write("test_module.py", "import pytest\npytest.skip('no CUDA', allow_module_level=True)");
    project.run("-- pytest -k 'not unwanted' -W error").exits(1);
    let expected = project.results();
    assert_snapshot!(expected, @r"
    Unit::test_expected xfailed
    Unit::test_sub failed KeyError: 1
    Unit::test_unexpected xpassed Unexpected success
    fail failed ValueError: wrong
    pass passed
    says_so failed Failed: Unexpected success
    setup failed RuntimeError: setup broke
    skip_call skipped at run time
    skip_mark skipped marked
    teardown failed RuntimeError: teardown broke
    unwanted deselected
    xfail xfailed bug
    xfail_call xfailed called
    xpass xpassed fixed
    xpass_strict xpassed fixed too
    test_module.py skipped no CUDA
    ");
    let matrix = project.matrix();
    let place = |test: &str| {
        matrix.location(matrix.entries().find(|entry| entry.test.ends_with(test)).unwrap().result)
    };
    assert_eq!(
        [place("xfail_call"), place("skip_call")],
        [Some("test_it.py:10"), Some("test_it.py:18")]
    );

    for way in ["-- pytest -n 2", "-j 2 -- pytest", "-- pytest --count 2 -p randomly --timeout 100"]
    {
        project.run(&format!("{way} -k 'not unwanted'")).exits(1);
        assert_eq!(project.results(), expected, "{way}");
    }
}

#[test]
fn the_console_and_the_environment_stay_as_they_were() {
    let mut project = Project::with_tests(
        "def test_b(): print(os.environ['PYTHONPATH'], os.environ['PYTEST_PLUGINS'])\ndef test_a(): assert 'cuda' not in sys.modules",
    );
    project.env("PYTHONPATH", ".").env("PYTEST_PLUGINS", "mine").write("mine.py", "");
    let plain = project.program(&python(), "-mpytest -vs").output().unwrap();
    let untimed = |text: &str| {
        text.lines().filter(|line| !line.contains(" passed in ")).collect::<Vec<_>>().join("\n")
    };
    assert_eq!(
        untimed(&project.run("-- pytest -vs").exits(0).stdout),
        untimed(&String::from_utf8_lossy(&plain.stdout))
    );
}

#[test]
fn reruns_are_flaky_and_the_worst_repeat_wins() {
    let project = Project::with_tests(
        "tries = []\ndef test_it():\n  tries.append(1)\n  if len(tries) == 1: raise OSError('first')",
    );
    project.run("-- pytest --reruns 1").exits(0);
    assert_eq!(project.results(), "it flaky OSError: first");
    project.run("-- pytest --count 3").exits(1);
    assert_eq!(project.results(), "it failed OSError: first");
}

#[test]
fn a_collection_error_fails_and_stops_as_much_as_it_does_without_us() {
    let project = Project::with_tests("def test_a(): pass");
    project.write("test_bad.py", "import no_such_module");
    // xdist goes on in spite of such an error.
    for (way, rest) in [("", "not_run collected, but never finished"), ("-j 2", "passed")] {
        project.run(&format!("{way} -- pytest")).exits(1);
        assert_eq!(
            project.results(),
            format!(
                "test_bad.py failed ModuleNotFoundError: No module named 'no_such_module'\na {rest}"
            )
        );
    }
}

#[test]
fn the_exit_code_is_ours() {
    let project = Project::with_tests(
        "def test_a(): pass\n@pytest.mark.xfail(strict=True)\ndef test_strict(): pass\n@pytest.mark.xfail\ndef test_lenient(): pass",
    );
    project.run("-- pytest").exits(3);
    project.run("-- pytest -k 'not strict'").exits(0);
    project.run("-- pytest -k nothing").exits(4).says("no test to run");
    project.run("-- pytest --collect-only").exits(4).says("no pytest session was seen");
    project.run("-- pytest --no-such-option").exits(1);
    project.run("-- no-such-program").exits(2).says("`no-such-program` cannot be started");
    project
        .write("sanitizer.py", "import subprocess, sys\nsubprocess.run(sys.argv[1:])\nsys.exit(1)");
    project
        .run("-- python sanitizer.py pytest -k test_a")
        .exits(1)
        .says("exit code 1, which no test explains");
    project.write(
        "test_it.py",
        "import pytest\ndef test_a(): pytest.exit('enough', returncode=0)\ndef test_b(): pass",
    );
    project.run("-- pytest").exits(4);
    assert_eq!(project.counts(), "2 not run");
}

const SCRIPT: &str = "import os, subprocess, sys\ndef pytest(*words, **how): return subprocess.call([sys.executable, '-m', 'pytest', *words], **how)\n";

#[test]
fn a_script_has_a_session_for_each_pytest_but_not_for_one_that_a_test_starts() {
    let project = Project::new();
    project
        .write("a/tests/test_x.py", "import os\ndef test_it(): assert 'SECOND' not in os.environ");
    project.write("b/tests/test_x.py", "import subprocess, sys\ndef test_it(): assert subprocess.call([sys.executable, '-m', 'pytest', 'inner.py']) == 1");
    project.write("b/inner.py", "def test_inner(): assert 0");
    let steps = "pytest('--version'); pytest(cwd='a'); pytest('tests', cwd='b'); pytest(cwd='a/tests', env={**os.environ, 'SECOND': '1'})";
    project.write("all.py", format!("{SCRIPT}{steps}")).run("-- python all.py").exits(1);
    let matrix = project.matrix();
    let verdicts: Vec<_> =
        matrix.entries().map(|entry| (entry.test, entry.result.verdict().name())).collect();
    assert_eq!(
        verdicts,
        [("a/tests/test_x.py::test_it", "failed"), ("b/tests/test_x.py::test_it", "passed")]
    );
    assert_eq!(matrix.suites[0].columns[0].sessions.len(), 3);
}

#[test]
fn pytest_can_be_called_twice_in_one_process() {
    let project = Project::with_tests("def test_a(): pass\ndef test_b(): assert 0");
    project.write("twice.py", "import pytest\npytest.main(['-k', 'test_a', '-Werror']); pytest.main(['-k', 'test_b', '-Werror'])");
    project.run("-- python twice.py").exits(1);
    assert_eq!(project.counts(), "1 passed, 1 failed");
}

#[test]
fn a_script_that_overwrites_our_variables_is_told_so() {
    let project = Project::with_tests("def test_a(): pass");
    let with = |variable: &str| {
        project
            .write(
                "all.py",
                format!("{SCRIPT}sys.exit(pytest(env={{**os.environ, '{variable}': ''}}))"),
            )
            .run("-- python all.py")
    };
    with("PYTHONPATH").exits(1).says("PYTHONPATH").says("must append");
    with("PYTEST_PLUGINS").exits(0);
    assert_eq!(project.results(), "a passed");
}

#[test]
fn a_script_that_fails_is_never_green() {
    let project = Project::with_tests("def test_a(): pass");
    project.write("test_none.py", "import pytest\npytest.importorskip('no_such_module')");
    project.write(
        "all.py",
        format!(
            "{SCRIPT}sys.exit(pytest('test_it.py') or pytest('test_none.py') or pytest('never'))"
        ),
    );
    project.run("-- python all.py").exits(1).says("may have stopped before a later session");
    project.write("all.py", format!("{SCRIPT}pytest('test_it.py'); sys.exit(7)"));
    project.run("-- python all.py").exits(1).says("exit code 7");
}

#[test]
fn an_installed_test_is_named_from_its_package() {
    let mut project = Project::new();
    project
        .write("env/site-packages/lib/__init__.py", "")
        .write("env/site-packages/lib/test_x.py", "def test_a(): pass");
    let site = project.path("env/site-packages");
    project.env("PYTHONPATH", site).run("-- pytest --pyargs lib").exits(0);
    assert_eq!(project.results(), "lib/test_x.py::test_a passed");
}

#[test]
fn secrets_stay_out_of_the_report_and_the_jobs_files_out_of_the_tests() {
    let mut project = Project::with_tests(
        r#"
@pytest.mark.parametrize("word", [os.environ["DEPLOY_TOKEN"]])
def test_leak(word):
    print("x" * 3_000_000, "\n::error::spoofed", "ghp_" + "A" * 36)
    raise ValueError(word)
def test_files(): assert not {"GITHUB_ENV", "GITHUB_OUTPUT", "GITHUB_TOKEN"} & set(os.environ)
"#,
    );
    project
        .env("DEPLOY_TOKEN", "plain-looking")
        .env("GITHUB_ENV", "x")
        .env("GITHUB_OUTPUT", "x")
        .env("GITHUB_TOKEN", "x");
    let console = project.env("GITHUB_ACTIONS", "true").run("-- pytest").exits(1).stdout;
    assert_eq!(project.results(), "files passed\nleak[***] failed ValueError: ***");
    let report = project.reports();
    assert!(
        !report.contains("plain-looking") && !report.contains("ghp_A") && report.len() < 60_000
    );
    let token = console.lines().next().unwrap().strip_prefix("::stop-commands::").unwrap();
    assert_eq!(console.lines().last().unwrap(), format!("::{token}::"));
}

#[test]
#[cfg(unix)]
fn a_session_that_the_plugin_cannot_reach_is_missed_by_name() {
    let project = Project::with_tests("def test_a(): pass");
    for (stray, cause) in [
        ("PYTHONPATH=src pytest", "overwrote PYTHONPATH"),
        ("env -u GPUMATRIX_AGENT python -X dev -m pytest", "did not pass GPUMATRIX_AGENT"),
        ("python -Im pytest", "-I or -E"),
        ("pytest -p no:pytest_gpumatrix", "turned the plugin off"),
        ("PYTEST_PLUGINS= PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest", "overwrote PYTEST_PLUGINS"),
    ] {
        project.run(&format!("-- sh -c '{stray}; pytest'")).exits(4).says(cause);
    }
    project.write("test_waits.py", "import os, time\ndef test_a():\n  open('began', 'w').close()\n  while not os.path.exists('over'): time.sleep(.01)");
    let beside = "pytest test_waits.py & until test -e began; do sleep 0.1; done; PYTHONPATH=src pytest test_it.py; touch over; wait";
    project.run(&format!("-- sh -c '{beside}'")).exits(4).says("overwrote PYTHONPATH");
}

#[test]
fn a_test_may_mock_what_the_plugin_uses() {
    let project = Project::with_tests(
        "def test_a(monkeypatch):\n  for name in 'json.dumps', 'json.loads', 'os.write': monkeypatch.setattr(name, None)\n  assert 0\ndef test_b(): pass",
    );
    project.run("-- pytest").exits(1);
    assert_eq!(project.counts(), "1 passed, 1 failed");
}
