//! The agent itself is stopped, killed, or cannot write.

use std::process::Stdio;
use std::time::Duration;

use gpumatrix_matrix::verdict::{Status, Verdict};

use crate::support::{Finished, Project, is_running, send_signal, wait_until};

#[test]
fn a_signal_closes_the_report_blames_nobody_and_leaves_no_process() {
    let project = Project::with_tests(
        r#"
import signal, subprocess
def test_a(): pass
def test_b():
    for stop in signal.SIGINT, signal.SIGTERM: signal.signal(stop, signal.SIG_IGN)
    daemon = subprocess.check_output("setsid sleep 600 >/dev/null 2>&1 & echo $!", shell=True, text=True)
    with open("draft", "w") as file: print(os.getpid(), daemon, file=file)
    os.rename("draft", "pids")
    time.sleep(600)
def test_c(): time.sleep(600)
"#,
    );
    for (signal, way) in [("INT", ""), ("TERM", ""), ("TERM", "-j 2")] {
        let _ = (
            std::fs::remove_dir_all(project.path("gpumatrix-reports")),
            std::fs::remove_file(project.path("pids")),
        );
        let mut command = project.command(&format!("run --allow-no-gpu {way} -- pytest"));
        let agent = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        wait_until("the test runs", || project.path("pids").exists());
        send_signal(signal, agent.id());
        Finished::from(agent.wait_with_output().unwrap())
            .exits(4)
            .says(&format!("stopped by SIG{signal}"));
        assert_eq!(project.counts(), "1 passed, 2 not run");
        assert!(project.reports().lines().last().unwrap().starts_with(r#"{"end""#));
        assert!(!project.read("pids").split_whitespace().any(is_running));
    }
}

#[test]
fn killed_at_any_moment_it_loses_no_flushed_result_and_is_never_green() {
    let project = Project::with_tests(
        "@pytest.mark.parametrize('n', range(3000))\ndef test_n(n):\n  if n == 0: print(os.getpid(), file=open('pid', 'w'))\n  time.sleep(600 if n == 2999 else 0)",
    );
    let mut seed: u64 = 0x5eed;
    let mut results_seen = 0;
    for round in 0..8 {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        let _ = std::fs::remove_dir_all(project.path("gpumatrix-reports"));
        let mut agent = project
            .command("run --allow-no-gpu -- pytest")
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        wait_until("the report grows", || {
            project.reports().contains(if round < 2 { "report" } else { r#"{"result""# })
        });
        std::thread::sleep(Duration::from_millis((seed >> 33) % 500));
        let flushed = project
            .reports()
            .split_inclusive('\n')
            .filter(|line| line.starts_with(r#"{"result""#) && line.ends_with('\n'))
            .count();
        agent.kill().unwrap();
        agent.wait().unwrap();
        let matrix = project.matrix();
        assert_eq!(matrix.status(), Status::Incomplete);
        assert!(matrix.standings()[0].counts.of(Verdict::Passed) >= flushed);
        results_seen += flushed;
        wait_until("pytest has gone too", || {
            project.read("pid").is_empty() || !is_running(&project.read("pid"))
        });
    }
    assert!(results_seen > 0);
}

#[test]
fn what_was_written_before_the_disk_filled_still_merges() {
    let project =
        Project::with_tests("@pytest.mark.parametrize('n', range(900))\ndef test_n(n): pass");
    let limited = format!(
        r#"-c 'trap "" XFSZ; ulimit -f 128; exec "$@"' sh {} run --allow-no-gpu -- pytest -q"#,
        crate::BINARY
    );
    Finished::from(project.program("sh", &limited).output().unwrap())
        .exits(4)
        .says("cannot be written");
    let counts = project.matrix().standings()[0].counts;
    assert!(counts.of(Verdict::Passed) > 100 && counts.of(Verdict::NotRun) > 100, "{counts}");
}
