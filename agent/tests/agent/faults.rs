//! A crash, a hang or a poisoned context costs exactly one test.

use gpumatrix_matrix::verdict::Verdict;

use crate::support::Project;
use crate::support::machines::H100;

const HELPERS: &str = r#"
import faulthandler
def segfault(): faulthandler._read_null() if hasattr(faulthandler, "_read_null") else faulthandler._sigsegv()
def hang():
    ctypes.PyDLL("kernel32").Sleep(600_000) if os.name == "nt" else ctypes.PyDLL(None).sleep(600)
def poison(): ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1", **({"winmode": 0} if os.name == "nt" else {})).stand_in_poison()
def note(name, text):
    with open(name, "a") as file: print(text, file=file)
"#;
const SEGFAULT: &str =
    if cfg!(windows) { "0xC0000005 access violation" } else { "SIGSEGV (segmentation fault)" };
const WAYS: [&str; 3] = ["-- pytest", "-j 3 -- pytest", "-- pytest -n 2 --dist loadscope"];

fn project(tests: &str) -> Project {
    Project::with_tests(&format!("{HELPERS}{tests}"))
}

fn starts(project: &Project) -> Vec<String> {
    let starts = std::fs::read_dir(project.path("starts"))
        .unwrap()
        .map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap());
    let starts =
        starts.flat_map(|text| text.lines().map(str::to_owned).collect::<Vec<_>>()).collect();
    std::fs::remove_dir_all(project.path("starts")).unwrap();
    starts
}

#[test]
fn of_a_hundred_tests_exactly_the_three_culprits_are_blamed() {
    let project = project(
        r#"
@pytest.mark.parametrize("n", range(100))
def test_n(n):
    os.makedirs("starts", exist_ok=True)
    note(f"starts/{os.getpid()}", n)
    if n == 20: segfault()
    if n == 50: os._exit(0)
    if n == 80: hang()
"#,
    );
    for way in WAYS {
        project.run(&format!("--timeout 3s {way} --junitxml out.xml")).exits(1);
        assert_eq!(project.counts(), "97 passed, 2 crashed, 1 timed out", "{way}");
        let starts = starts(&project);
        for test in 0..100 {
            let count = starts.iter().filter(|&start| *start == test.to_string()).count();
            // If xdist itself stops, the blameless test that it had in flight starts again.
            let may_repeat = way.contains("-n") && ![20, 50, 80].contains(&test);
            assert!(
                count == 1 || count > 1 && may_repeat,
                "{way}: test {test} started {count} times"
            );
        }
        assert_eq!(project.read("out.xml").matches("<testcase").count(), 100, "{way}");
        let matrix = project.matrix();
        let blamed = matrix.entries_with(|result| result.verdict() != Verdict::Passed);
        assert_eq!(
            blamed.iter().map(|entry| &entry.test[19..21]).collect::<Vec<_>>(),
            ["20", "50", "80"],
            "{way}"
        );
        let failure = |index: usize| blamed[index].result.failure().unwrap();
        assert!(
            failure(0).message.contains(SEGFAULT) && failure(0).trace.contains("in segfault"),
            "{:?}",
            failure(0)
        );
        // qemu renumbers real-time signals, so Python, which is not emulated, never gets the request for its stacks.
        if std::env::var_os("QEMU_LD_PREFIX").is_none() {
            assert!(failure(2).trace.contains("in hang"), "{:?}", failure(2));
        }
    }
}

#[test]
fn a_hung_test_that_is_woken_for_its_stacks_goes_no_further() {
    let project = project("def test_a(): hang()\ndef test_b(): note('ran', 'b')");
    project.run("--timeout 2s -- pytest").exits(1);
    assert_eq!(project.read("ran"), "b\n");
}

#[test]
fn the_phase_in_flight_is_named_and_an_earlier_failure_is_kept() {
    let project = project(
        r#"
@pytest.fixture
def dies(): os._exit(1)
@pytest.fixture
def dies_after():
    yield
    os._exit(1)
def test_a(dies): pass
def test_b(dies_after): raise ValueError("first")
"#,
    );
    project.run("-- pytest").exits(1);
    assert_eq!(
        project.results(),
        "a crashed the process died in setup with exit code 1\nb crashed the process died in teardown with exit code 1"
    );
    assert!(project.reports().contains("ValueError: first"));
}

#[test]
fn a_poisoned_context_costs_one_test_even_if_that_passes() {
    let mut project = project(
        r#"
spoilt = []
@pytest.mark.parametrize("n", range(50))
def test_n(n):
    assert not spoilt
    if n == 5:
        spoilt.append(poison())
        note("poisonings", n)
        assert "PASSES" in os.environ
"#,
    );
    project.pose_as(&H100).run("-- pytest --reruns 2").exits(1);
    assert_eq!(project.counts(), "49 passed, 1 poisoned");
    project.env("PASSES", "1");
    for way in WAYS {
        project.run(&format!("--retries 1 {way}")).exits(1).says("CUDA_ERROR_ILLEGAL_ADDRESS");
        assert_eq!(project.counts(), "49 passed, 1 poisoned", "{way}");
    }
    assert_eq!(project.read("poisonings").lines().count(), 4);
}

#[test]
fn a_hardware_fault_after_a_test_is_not_a_pass() {
    let mut project = project("def test_a(): poison()\ndef test_b(): pass");
    for (code, name) in [("214", "ECC_UNCORRECTABLE"), ("220", "NVLINK_UNCORRECTABLE")] {
        project.pose_as(&H100).env("STAND_IN_POISON", code);
        project.run("-- pytest").exits(1).says(name).says("a fault of the hardware");
        assert_eq!(project.counts(), "1 passed, 1 poisoned");
    }
}

#[test]
fn a_lost_gpu_is_no_tests_fault() {
    let mut project = project(
        "def test_a(): pass\ndef test_b():\n  note('lost', '')\n  if 'QUIETLY' not in os.environ: poison()\ndef test_c(): pass",
    );
    project
        .pose_as(&H100)
        .run("-- pytest")
        .exits(4)
        .says("the GPU was lost during test_it.py::test_b");
    assert_eq!(project.counts(), "1 passed, 2 not run");
    std::fs::remove_file(project.path("lost")).unwrap();
    project
        .env("QUIETLY", "1")
        .run("-- pytest")
        .exits(4)
        .says("the GPU was lost by the end of the run");
}

#[test]
fn the_limit_on_failures_holds_across_processes() {
    let project = project("def test_a(): os._exit(1)\ndef test_b(): assert 0\ndef test_c(): pass");
    project.run("-- pytest -x").exits(1);
    assert_eq!(project.counts(), "1 crashed, 2 not run");
    project.run("-- pytest --maxfail 2").exits(1);
    assert_eq!(project.counts(), "1 failed, 1 crashed, 1 not run");
}

#[test]
fn a_script_is_never_run_twice() {
    let project = project("def test_a(): segfault()\ndef test_b(): pass");
    project.write("all.py", "import subprocess, sys\nprint(1, file=open('runs', 'a'))\nsubprocess.call([sys.executable, '-m', 'pytest'])");
    project.run("-- python all.py").exits(1).says("wrap each pytest").says(SEGFAULT);
    assert_eq!(
        (project.counts(), project.read("runs")),
        ("1 crashed, 1 not run".into(), "1\n".into())
    );
}

#[test]
fn retries_are_in_a_fresh_process_and_only_a_pass_makes_flaky() {
    let project = project(
        r#"
def is_first(name):
    first = not os.path.exists(name)
    note(name, os.getpid())
    return first
def test_flaky(): assert not is_first("flaky")
def test_skips_later():
    assert not is_first("skips")
    pytest.skip()
def test_crashes_once():
    if is_first("crashes"): os._exit(1)
"#,
    );
    project.run("--retries 2 -- pytest").exits(1);
    assert_eq!(project.counts(), "1 flaky, 1 failed, 1 crashed");
    let pids = project.read("flaky");
    assert!(matches!(pids.lines().collect::<Vec<_>>()[..], [first, second] if first != second));

    std::fs::remove_file(project.path("flaky")).unwrap();
    project.write(
        "gpumatrix.yml",
        "rules: [{tests: '*::test_flaky', flaky: true, message: is_first}]",
    );
    project.run("-- pytest -x").exits(0);
    assert_eq!(project.counts(), "1 passed, 1 skipped, 1 flaky");
}

#[test]
fn a_rule_sets_a_tests_own_time_out() {
    let project = project("def test_a(): hang()\ndef test_b(): time.sleep(2)");
    project
        .write("gpumatrix.yml", "rules: [{tests: '*::test_a', timeout: 1s}]")
        .run("-- pytest")
        .exits(1);
    assert_eq!(project.results(), "a timed_out timed out after 1s in call\nb passed");
}

#[test]
#[cfg(unix)]
fn no_mark_excuses_pytest_timeouts_time_out() {
    let project = project("@pytest.mark.xfail\ndef test_a(): time.sleep(60)");
    project.run("-- pytest --timeout 0.2").exits(1);
    assert_eq!(project.counts(), "1 timed out");
}

#[test]
fn collection_that_hangs_or_crashes_is_blamed_on_its_file() {
    let (hangs, crashes) = (project("hang()"), project("segfault()"));
    hangs.run("--timeout 1s -- pytest").exits(1);
    assert_eq!(hangs.results(), "test_it.py timed_out timed out after 10s in collection");
    crashes.run("-- pytest").exits(1);
    assert_eq!(
        crashes.results(),
        format!("test_it.py crashed the process died in collection with {SEGFAULT}")
    );
}

#[test]
fn a_shutdown_that_hangs_or_crashes_is_not_green() {
    project("import atexit\ndef test_a(): atexit.register(hang)")
        .run("--timeout 1s -- pytest")
        .exits(1)
        .says("hung while it shut down");
    project("import atexit\ndef test_a(): atexit.register(segfault)")
        .run("-- pytest")
        .exits(1)
        .says(SEGFAULT);
}

#[test]
fn a_file_that_kills_the_collection_costs_only_itself() {
    let project = project("segfault()");
    project.write("test_z.py", "def test_a(): pass");
    for way in WAYS {
        project.run(way).exits(1);
        assert_eq!(project.counts(), "1 passed, 1 crashed", "{way}");
    }
    project
        .write("gpumatrix.yml", "rules: [{tests: test_it.py, skip: true}]")
        .run("-- pytest")
        .exits(1);
}

#[test]
fn a_retry_clears_only_the_failure_that_it_repeats() {
    let once = "def test_once():\n  first = not os.path.exists('tried')\n  note('tried', '')\n  assert not first\n";
    let leaking = project(
        "leaks = []\n@pytest.fixture(scope='session', autouse=True)\ndef check():\n  yield\n  assert not leaks\ndef test_a(): leaks.append(1)\ndef test_b(): pass",
    );
    leaking.run("--retries 1 -- pytest").exits(1);
    leaking.run("--retries 1 -j 2 -- pytest").exits(1).prints("ERROR at teardown of test_b");
    assert_eq!(leaking.results(), "a passed\nb failed AssertionError: assert not [1]");
    let sanitized = project(once);
    sanitized.write("sanitizer.py", "import subprocess, sys, os\nfirst = not os.path.exists('tried')\nsys.exit(subprocess.call(sys.argv[1:]) or first)");
    sanitized
        .run("--retries 1 -- python sanitizer.py pytest")
        .exits(1)
        .says("which no test explains");
}

#[test]
fn an_expected_crash_explains_no_other_exit_code() {
    let project = project("def test_a(): segfault()\ndef test_b(): pass");
    project
        .write("gpumatrix.yml", "rules: [{tests: '*::test_a', xfail: true, fails: [crash]}]")
        .run("-- pytest")
        .exits(0);
    project.run("-- pytest -n 1").exits(0);
    project.write(
        "sanitizer.py",
        "import subprocess, sys\nsys.exit(subprocess.call(sys.argv[1:]) and 99)",
    );
    project.run("-- python sanitizer.py pytest").exits(1).says("exit code 99");
}

#[test]
fn a_plugin_that_ends_the_process_at_its_own_time_out_is_no_crash() {
    let project = project(
        "@pytest.mark.timeout(1, method='thread')\ndef test_a(): time.sleep(60)\n@pytest.mark.timeout(60, method='thread')\ndef test_b(): os._exit(1)",
    );
    for way in WAYS {
        project.run(way).exits(1);
        assert!(
            project.results().starts_with("a timed_out timed out after 1s in call\nb crashed"),
            "{way}"
        );
    }
}

#[test]
#[cfg(unix)]
fn no_process_outlives_the_run_whatever_its_environment() {
    let project = project(
        r#"
import subprocess
def start(command): return int(subprocess.check_output(["/bin/sh", "-c", f"{command} >/dev/null 2>&1 & echo $!"], env={}))
def test_leaves(): note("pid", start("/bin/sleep 600"))
def test_waits_for_one_to_vanish():
    pid = start("/bin/sleep 0.1")
    while os.path.exists(f"/proc/{pid}"): time.sleep(0.01)
"#,
    );
    project.run("--timeout 30s -- pytest").exits(0);
    assert!(!crate::support::is_running(&project.read("pid")));
}
