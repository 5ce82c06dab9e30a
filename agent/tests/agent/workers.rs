//! `-j` is xdist: its identities, its `--dist` modes, and a copy of any launcher for each worker.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::Project;
use crate::support::machines::T4_PAIR;
use crate::timeline::{log, logged};

/// The processes that ran the tests of each group.
fn processes_by(project: &Project, group: impl Fn(&str) -> String) -> Vec<usize> {
    let mut groups = BTreeMap::<_, BTreeSet<_>>::new();
    for ran in log(project) {
        groups.entry(group(&ran.test)).or_default().insert(ran.process);
    }
    groups.values().map(BTreeSet::len).collect()
}

#[test]
fn each_worker_has_xdists_identity() {
    let project = Project::with_tests(
        "@pytest.mark.parametrize('n', range(2))\nclass TestA:\n  def test_it(self, n, worker_id):\n    assert worker_id == os.environ['PYTEST_XDIST_WORKER'] != 'master'",
    );
    project.run("-j 2 -- pytest").exits(0);
    let project = Project::with_tests(
        "def test_a(): open('count', 'w').write(os.environ.get('PYTEST_XDIST_WORKER_COUNT', '1'))",
    );
    project.run("-j auto -- pytest").exits(0);
    assert_eq!(project.read("count"), std::thread::available_parallelism().unwrap().to_string());
    project.run("-j 0 -- pytest").exits(2).says("or auto");
}

#[test]
fn without_xdist_the_tests_run_in_one_process() {
    let project = Project::with_tests("def test_a(): os._exit(1)\ndef test_b(): pass");
    project.run("-j 2 -- pytest -p no:xdist").exits(1).says("pip install pytest-xdist");
    assert_eq!(project.counts(), "1 passed, 1 crashed");
}

#[test]
fn dist_modes_and_marks_keep_tests_together_however_long_they_take() {
    let classes = |mark: &str| {
        let each = (0..2).map(|n| format!("{mark}\nclass Test{n}:\n  @pytest.mark.parametrize('n', range(3))\n  def test_it(self, n): time.sleep({})\n", [1.1, 0.0][n]));
        logged(&each.collect::<String>())
    };
    for (mark, option) in [
        ("", "--dist loadfile"),
        ("@pytest.mark.xdist_group('gpu')", "--dist loadgroup"),
        ("@pytest.mark.order(1)", ""),
        ("@pytest.mark.dependency()", ""),
    ] {
        let project = classes(mark);
        project.run(&format!("-j 2 -- pytest {option}")).exits(0);
        assert_eq!(processes_by(&project, |_| String::new()), [1], "{mark} {option}");
        project.run(&format!("--shard 2/2 -- pytest {option}")).exits(0);
        assert_eq!(project.results(), "", "{mark} {option}");
    }
    let project = classes("");
    project.run("-j 2 -- pytest --dist loadscope").exits(0);
    assert_eq!(processes_by(&project, |test| test.rsplit_once("::").unwrap().0.into()), [1, 1]);
}

#[test]
fn order_marks_hold_across_files() {
    let project = Project::with_tests(
        "@pytest.mark.order(2)\ndef test_uses(): assert os.path.exists('made')",
    );
    project.write("test_z.py", "import pytest, time\n@pytest.mark.order(1)\ndef test_makes(): time.sleep(1); open('made', 'w').close()");
    project.run("-j 2 -- pytest").exits(0);
}

/// Like `compute-sanitizer --target-processes=application-only`: it prints, and checks only its own child.
const SANITIZER: &str = r#"
import os, subprocess, sys
print("========= SANITIZER", flush=True)
assert "CHECKED" not in os.environ
child = subprocess.Popen(sys.argv[1:], env={**os.environ, "CHECKED": str(os.getpid())}, close_fds=True)
sys.exit(child.wait() or (9 if os.path.exists(f"finding-{os.getpid()}") else 0))
"#;

#[test]
fn each_worker_runs_under_its_own_launcher_whose_exit_code_counts() {
    let tests = r#"
@pytest.fixture(autouse=True)
def is_checked():
    assert os.name == "nt" or os.environ["CHECKED"] == str(os.getppid())
def meet(own, other):
    open(own, "w").close()
    while not os.path.exists(other): time.sleep(0.01)
class TestA:
    def test_it(self): meet("a", "b")
class TestB:
    def test_it(self): meet("b", "a")
def test_crash():
    if "CRASH" in os.environ: os._exit(3)
def test_overflow():
    if "OVERFLOW" in os.environ: open("finding-" + os.environ["CHECKED"], "w").close()
"#;
    let mut project = Project::with_tests(tests);
    project.write("sanitizer.py", SANITIZER);
    let line = "-j 2 --timeout 30s -- python sanitizer.py pytest";
    assert_eq!(project.run(line).exits(0).stdout.matches("= SANITIZER").count(), 3);
    project
        .env("OVERFLOW", "1")
        .run(line)
        .exits(1)
        .says("a worker's launcher ended with exit code 9");
    project.unset("OVERFLOW").env("CRASH", "1").run(line).exits(1);
    assert_eq!(project.counts(), "3 passed, 1 crashed");

    project.write(
        "sanitizer.py",
        format!(
            "import os\nif os.path.exists('once'): exit(5)\nopen('once', 'w').close()\n{SANITIZER}"
        ),
    );
    project.run(line).exits(1).says("exit code 5");
}

#[test]
fn a_worker_that_dies_on_its_way_out_is_not_green() {
    let project = Project::with_tests("import atexit\ndef test_a(): atexit.register(os._exit, 3)");
    project.run("-j 2 -- pytest").exits(1).says("a worker ended with exit code 3");
}

#[test]
fn many_crashes_lose_no_test_and_a_crash_at_every_start_ends_the_run() {
    let project = Project::with_tests(
        "@pytest.mark.parametrize('n', range(12))\ndef test_n(n):\n  if n < 10: os._exit(1)",
    );
    project.run("-- pytest -n 1").exits(1);
    assert_eq!(project.counts(), "2 passed, 10 crashed");
    project.write("conftest.py", "import os\nif 'PYTEST_XDIST_WORKER' in os.environ: os._exit(1)");
    project.run("-j 2 -- pytest").exits(1).says("died before its tests");
}

#[test]
#[cfg(unix)]
fn a_forked_child_does_not_hide_its_workers_crash() {
    let project = Project::with_tests(
        "def test_a():\n  if os.fork() == 0: time.sleep(600)\n  os._exit(1)\ndef test_b(): pass",
    );
    project.run("-j 2 -- pytest").exits(1);
    assert_eq!(project.counts(), "1 passed, 1 crashed");
}

#[test]
fn xdist_keeps_the_order_where_a_project_has_its_own_scheduler() {
    let project = logged(
        "def test_a(): pass\ndef test_b(): pass\ndef test_crash(): os._exit(1)\ndef test_z(): pass",
    );
    project.run("-- pytest -n 2 --dist each -k 'not crash'").exits(0);
    assert_eq!(log(&project).len(), 6);
    let scheduler = "from xdist.scheduler import LoadScopeScheduling\nclass Together(LoadScopeScheduling):\n  def _split_scope(self, _): return 'all'\n\
        def pytest_xdist_make_scheduler(config, log): return Together(config, log)";
    project
        .write("together.py", scheduler)
        .write("gpumatrix.yml", "rules: [{tests: '*::test_crash', xfail: true, fails: crash}]");
    for way in ["-j 2 -- pytest", "-- pytest -n 2"] {
        project
            .run(&format!("--verbose {way} -p together"))
            .exits(0)
            .says("xdist hands out the tests");
        assert_eq!(project.counts(), "3 passed, 1 xfailed", "{way}");
    }
}

#[test]
fn each_worker_can_have_a_gpu_of_its_own() {
    let classes = (0..4).map(|n| format!("class Test{n}:\n  def test_it(self):\n    open('gpu' + os.environ['CUDA_VISIBLE_DEVICES'], 'w').close()\n    while len(glob.glob('gpu?')) < 2: time.sleep(.01)\n"));
    let mut project = Project::with_tests(&format!("import glob\n{}", classes.collect::<String>()));
    project.write("launcher.py", "import subprocess, sys\nsys.exit(subprocess.call(sys.argv[1:]))");
    project.pose_as(&T4_PAIR).env("CUDA_VISIBLE_DEVICES", "3,5");
    for way in ["-j 2 -- pytest", "-- pytest -n 2", "-j 2 -- python launcher.py pytest"] {
        project.run(&format!("--gpu-per-worker --timeout 30s {way}")).exits(0);
        for gpu in ["gpu3", "gpu5"] {
            std::fs::remove_file(project.path(gpu)).unwrap();
        }
    }
}

#[test]
fn an_expected_fault_does_not_hide_a_launchers_finding() {
    let project = Project::with_tests(
        "def test_overflow(): open('finding-' + os.environ['CHECKED'], 'w').close()\n\
        def test_exits(): os._exit(9)",
    );
    project.write("gpumatrix.yml", "rules: [{tests: '*::test_exits', xfail: true, fails: crash}]");
    project.write("sanitizer.py", SANITIZER);
    for way in ["", "-j 2"] {
        project
            .run(&format!("{way} -- python sanitizer.py python -m pytest"))
            .exits(1)
            .says("exit code 9");
    }
}

#[test]
fn workers_behind_a_launcher_leave_the_console_to_their_controller() {
    let project =
        Project::with_tests("class TestA:\n  def test_it(self): pass\ndef test_b(): pass");
    project.write("sanitizer.py", SANITIZER);
    let console = project.run("-j 2 -- python sanitizer.py python -m pytest").exits(0).stdout;
    assert_eq!(console.matches("test session starts").count(), 1, "{console}");
}

#[test]
fn properties_of_the_suite_reach_the_junit_file_from_a_worker() {
    let project = Project::with_tests(
        "def test_a(record_testsuite_property): record_testsuite_property('sm', 90)",
    );
    project.run("-j 2 -- pytest --junitxml out.xml").exits(0);
    assert!(project.read("out.xml").contains(r#"<property name="sm" value="90""#));
}
