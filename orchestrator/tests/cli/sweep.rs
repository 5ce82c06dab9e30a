//! Sweeps that need no service. `env` stands in for a wrapper such as `docker run`.

use std::io::Write;
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::fixtures::assert_has;
use crate::support::{Finished, Project, is_running, send_signal, wait_until};

/// The second test waits for as long as the file `hold-ROW` is in the project.
const SUITE: &str = r#"
HOME, ROW = os.environ["PROJECT"], os.environ["GPUMATRIX_ROW"]
def test_first():
    with open(f"{HOME}/.runs-{ROW}", "a") as runs: runs.write("x")
def test_second():
    with open(f"{HOME}/.pid-{ROW}", "w") as pid: pid.write(f"{os.getpid()}\n")
    while os.path.exists(f"{HOME}/.hold-{ROW}"): time.sleep(0.02)
"#;

/// A committed project with these rows, each on a declared machine.
pub(crate) fn swept(project: &Project, rows: &Value) {
    let mut rows = rows.as_array().unwrap().clone();
    for row in &mut rows {
        row["facts"] = json!("facts.json");
        row["env"]["PROJECT"] = json!(project.path(""));
    }
    project
        .write("test_it.py", format!("import os, time\n{SUITE}"))
        .write("facts.json", r#"{"facts": {"gpu.count": 1}}"#);
    project.write(
        "gpumatrix.yml",
        format!(
            "rows: {}\nsuites: {{tests: {{command: python -m pytest -p no:randomly}}}}\n",
            json!(rows)
        ),
    );
    project.commit();
}

/// Starts a sweep, and waits until each of `rows` is held in its second test. Gives their processes.
pub(crate) fn held(project: &Project, rows: &[&str]) -> (Child, Vec<String>) {
    for row in rows {
        project.write(&format!(".hold-{row}"), "");
    }
    let sweep = project
        .command("sweep --format json")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let pid = |row: &&str| {
        let reports = || {
            std::fs::read_dir(project.path(&format!("gpumatrix-sweep/rows/{row}/reports")))
                .into_iter()
                .flatten()
        };
        let has_result = || {
            reports().any(|file| {
                std::fs::read_to_string(file.unwrap().path()).unwrap().contains(r#"{"result""#)
            })
        };
        wait_until(&format!("{row} is held"), || {
            project.read(&format!(".pid-{row}")).ends_with('\n') && has_result()
        });
        project.read(&format!(".pid-{row}"))
    };
    (sweep, rows.iter().map(pid).collect())
}

pub(crate) fn release(project: &Project, rows: &[&str]) {
    for row in rows {
        std::fs::remove_file(project.path(&format!(".hold-{row}"))).unwrap();
    }
}

/// A row's number of passes, and its problems.
pub(crate) fn standing(summary: &Value, id: &str) -> (u64, String) {
    let row = summary["rows"].as_array().unwrap().iter().find(|row| row["id"] == id).unwrap();
    (row["counts"]["passed"].as_u64().unwrap_or(0), row["problems"].to_string())
}

#[test]
fn a_wrapper_gets_tracked_files_set_up_and_exact_arguments() {
    let (project, awkward) = (Project::new(), "a 'b' \"c\" $HOME `x` \\ *");
    swept(
        &project,
        &json!([{"id": "box", "launch": {"command": ["env"]}, "setup": ["touch made"], "env": {"WORD": awkward}}]),
    );
    let check = format!(
        "import os\ndef test_it():\n    assert os.environ['WORD'] == {}\n    assert os.path.exists('made') and os.path.exists('wheel') and not os.path.exists('secret')",
        json!(awkward)
    );
    project.write("test_it.py", check).write("secret", "").write("wheel", "");
    project.write("gpumatrix.yml", project.read("gpumatrix.yml") + "sweep: {include: [wheel]}");
    project.gpumatrix("sweep").exits(0).prints("1 passed").says("does not track: secret\n");
    project.gpumatrix("sweep -- -k a").exits(2).says("'-k'");
    project.gpumatrix("sweep -- -- pytest one.py").exits(2).says("whole");
    assert!(!project.path("made").exists());
}

#[test]
fn a_row_that_falls_short_says_why_and_the_others_go_on() {
    let project = Project::new();
    swept(
        &project,
        &json!([
            {"id": "good", "launch": "local"},
            {"id": "late", "launch": {"command": ["env"]}, "deadline": "8s"},
            {"id": "unbuilt", "launch": "local", "setup": ["echo no compiler >&2; exit 3"]},
            {"id": "absent", "launch": {"command": ["no-such-wrapper"]}},
        ]),
    );
    let summary = project.write(".hold-late", "").gpumatrix("sweep --format json").exits(4).json();
    assert_eq!(standing(&summary, "good"), (2, "[]".into()));
    assert_has(&standing(&summary, "late").1, &["deadline of 8s"]);
    assert_has(&standing(&summary, "unbuilt").1, &["no compiler"]);
    assert_has(&standing(&summary, "absent").1, &["no-such-wrapper"]);
}

#[test]
fn a_stopped_or_killed_sweep_leaves_nothing_running_and_resumes_what_is_unfinished() {
    for signal in ["INT", "KILL"] {
        let project = Project::new();
        swept(
            &project,
            &json!([{"id": "quick", "launch": "local"}, {"id": "here", "launch": "local"}, {"id": "there", "launch": {"command": ["env"]}}]),
        );
        project.write("gpumatrix-sweep/matrix.gmx", "last night's");
        let (sweep, tests) = held(&project, &["here", "there"]);
        wait_until("one row is finished", || {
            project.path("gpumatrix-sweep/rows/quick/finished").exists()
        });
        send_signal(signal, sweep.id());
        let stopped = Finished::from(sweep.wait_with_output().unwrap());
        if signal == "INT" {
            assert_eq!(standing(&stopped.exits(4).json(), "there").0, 1);
        }
        wait_until("the tests have ended", || !tests.iter().any(|pid| is_running(pid)));

        assert_eq!(project.path("gpumatrix-sweep/matrix.gmx").exists(), signal == "INT");

        release(&project, &["here", "there"]);
        project.gpumatrix("sweep --resume").exits(0).prints("6 passed");
        assert_eq!(
            ["quick", "here", "there"].map(|row| project.read(&format!(".runs-{row}"))),
            ["x", "xx", "xx"]
        );
        project.commit();
        project.gpumatrix("sweep --resume").exits(2).says("commit");
    }
}

#[test]
fn set_up_gets_no_token_and_unmerged_work_is_no_evidence() {
    let mut project = Project::new();
    swept(
        &project,
        &json!([{"id": "here", "launch": "local", "setup": ["test -z \"$GITHUB_TOKEN\""]}]),
    );
    project
        .unset("CI")
        .env("GITHUB_TOKEN", "test-token")
        .env("GITHUB_API_URL", "http://127.0.0.1:1");
    project.gpumatrix("sweep").exits(0);
    project
        .write("test_it.py", "def test_first(): pass")
        .gpumatrix("sweep --resume")
        .exits(2)
        .says("files have changed");
    project.gpumatrix("sweep").exits(0);
    project.tool("git", "checkout -q --detach");
    project.commit();
    project.gpumatrix("sweep").exits(0);
    assert_eq!(
        project.gpumatrix("audit gpumatrix-history --format json").json()["runs"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn rows_that_share_a_home_can_all_bring_the_agent_at_once() {
    let project = Project::new();
    swept(&project, &(0..6).map(|number| json!({"id": format!("r{number}"), "launch": {"command": ["env"]}, "setup": ["sleep 1"]})).collect());
    project.gpumatrix("sweep").exits(0).prints("12 passed");
    assert_eq!(
        project
            .path(".cache/gpumatrix")
            .read_dir()
            .unwrap()
            .filter(|file| file.as_ref().unwrap().file_name().to_string_lossy().contains("agent"))
            .count(),
        1
    );
}

#[test]
fn a_killed_sweep_ends_scripts_and_what_set_up_started() {
    let project = Project::new();
    let daemon = "env -i setsid sleep 600 & echo $! >$PROJECT/.daemon-$GPUMATRIX_ROW";
    let building = "sleep 600 & echo $! >$PROJECT/.building; wait";
    swept(
        &project,
        &json!([
            {"id": "here", "launch": "local", "setup": [daemon]},
            {"id": "there", "launch": {"command": ["env"]}, "setup": [daemon]},
            {"id": "slow", "launch": {"command": ["env"]}, "setup": [building]},
        ]),
    );
    let script = "[sh, -c, 'python -m pytest -p no:randomly; echo done']";
    let config = project.read("gpumatrix.yml").replace("python -m pytest -p no:randomly", script);
    let (mut sweep, mut processes) =
        held(project.write("gpumatrix.yml", config), &["here", "there"]);
    wait_until("the set-up runs", || project.read(".building").ends_with('\n'));
    processes.extend([".daemon-here", ".daemon-there", ".building"].map(|file| project.read(file)));
    assert!(processes.iter().all(|pid| is_running(pid)));
    sweep.kill().unwrap();
    sweep.wait().unwrap();
    wait_until("all have ended", || !processes.iter().any(|pid| is_running(pid)));
}

/// Whether the local rows `a` and `b` run at the same time. `keys` are added to them, and `junit` to their suites.
fn overlap(keys: [Value; 2], junit: [&str; 2]) -> bool {
    // Each marks its start and its end. `a` waits a while for `b`, which is enough if they run at once.
    let work = r#"echo start >>trace
        for _ in $(seq 40); do [ $(grep -c start trace) = 2 ] || sleep 0.1; done
        echo '<testsuite><testcase name="t"/></testsuite>' >"$0"; echo end >>trace"#;
    let suite =
        |glob: &str| json!({"command": ["sh", "-c", work, glob.replace('*', "")], "junit": glob});
    let mut rows = keys;
    for (row, id) in rows.iter_mut().zip(["a", "b"]) {
        let row = row.as_object_mut().unwrap();
        row.extend([("id".into(), json!(id)), ("launch".into(), json!("local"))]);
        row.entry("suites").or_insert(json!([id]));
        row.entry("env").or_insert(json!({"CUDA_VISIBLE_DEVICES": id}));
    }
    let config = json!({"rows": rows, "suites": {"a": suite(junit[0]), "b": suite(junit[1])}});
    let project = Project::new();
    project
        .write("gpumatrix.yml", config.to_string())
        .gpumatrix("sweep -- --allow-no-gpu")
        .exits(0);
    project.read("trace").starts_with("start\nstart")
}

#[test]
fn local_rows_run_at_once_only_if_they_share_nothing() {
    let apart = ["a.xml", "b.xml"];
    let gpus = |visible| json!({"env": {"CUDA_VISIBLE_DEVICES": visible}});
    assert!(overlap([json!({}), json!({})], apart));
    assert!(!overlap([json!({}), json!({"suites": ["a"]})], apart));
    assert!(!overlap([json!({}), json!({})], ["same.xml", "./same.xml"]));
    assert!(!overlap([json!({}), json!({})], ["a.xml", "*.xml"]));
    assert!(!overlap([json!({}), json!({"setup": ["true"]})], apart));
    assert!(!overlap([gpus("0,1"), gpus("1")], apart));
}

#[test]
fn a_banner_hangs_nothing_and_neither_does_an_agent_that_stays_silent() {
    let project = Project::new();
    let wrapper = |line: &str| json!({"command": ["sh", "-c", line, "wrapper"]});
    project.write(".chatty", "#!/bin/sh\nprintf loading\nexec gpumatrix \"$@\"");
    project.write(".mute", "#!/bin/sh\nexec sleep 600");
    project.write(".bin/ssh", "#!/bin/sh\nprintf 'Press any key'\nexec sleep 600");
    project.tool("chmod", "+x .chatty .mute .bin/ssh");
    swept(
        &project,
        &json!([
            {"id": "banner", "launch": wrapper(r#"printf "running $*"; exec "$@""#), "agent": project.path(".chatty")},
            {"id": "queued", "launch": wrapper(r#"sleep 7; exec "$@""#), "agent": "gpumatrix"},
            {"id": "mute", "launch": {"command": ["env"]}, "agent": project.path(".mute")},
            {"id": "prompt", "launch": {"ssh": "localhost"}},
        ]),
    );
    project.write("gpumatrix.yml", project.read("gpumatrix.yml") + "sweep: {patience: 5s}");
    let sweep = project
        .program("sh", "-c 'PATH=$PWD/.bin:$PATH exec gpumatrix sweep --format json'")
        .output();
    let summary = Finished::from(sweep.unwrap()).exits(4).json();
    for row in ["banner", "queued"] {
        assert_eq!(standing(&summary, row), (2, "[]".into()), "{row}");
    }
    for row in ["mute", "prompt"] {
        assert_has(&standing(&summary, row).1, &["nothing came for 5s"]);
    }
}

#[test]
fn a_machine_gets_the_agent_for_what_uname_says() {
    let project = Project::new();
    let posing = json!({"command": ["sh", "-c", r#"PATH=$PWD/.bin:$PATH exec "$@""#, "wrapper"]});
    swept(
        &project,
        &json!([{"id": "titan", "launch": posing, "setup": ["test $AGENT = windows"]}]),
    );
    project.write(".bin/uname", "#!/bin/sh\necho MINGW64_NT-10.0-26100 x86_64");
    project.write(".windows", "#!/bin/sh\nAGENT=windows exec gpumatrix \"$@\"");
    project.tool("chmod", "+x .bin/uname");
    let agents = "sweep: {agents: {windows-x86_64: .windows}}";
    project.write("gpumatrix.yml", project.read("gpumatrix.yml") + agents);
    project.gpumatrix("sweep").exits(0).prints("2 passed");
}

/// A project whose sweep has finished the row `done`, but not the row `down`.
fn half_swept(project: &Project) {
    let down = json!({"id": "down", "launch": "local", "setup": ["test -e .up"]});
    swept(project, &json!([{"id": "done", "launch": "local"}, down]));
    project.write("gpumatrix.yml", project.read("gpumatrix.yml") + "sweep: {include: [.wheel]}");
    project.write(".wheel", "first").gpumatrix("sweep").exits(4);
    project.write(".up", "");
}

#[test]
fn resume_refuses_other_files_in_ci_too_and_another_workflow_run() {
    let mut project = Project::new();
    half_swept(project.env("GITHUB_RUN_ID", "1"));
    for file in ["test_it.py", ".wheel"] {
        let original = project.read(file);
        project
            .write(file, format!("{original}\n"))
            .gpumatrix("sweep --resume")
            .exits(2)
            .says(file);
        project.write(file, original);
    }
    project.env("GITHUB_RUN_ID", "2").gpumatrix("sweep --resume").exits(2).says("workflow run 1");
    project.env("GITHUB_RUN_ID", "1").gpumatrix("sweep --resume").exits(0).prints("4 passed");
    assert_eq!(project.read(".runs-done"), "x");
}

#[test]
fn resume_runs_a_finished_row_again_if_its_command_has_changed() {
    let project = Project::new();
    half_swept(&project);
    let config = project.read("gpumatrix.yml").replace("no:randomly", "no:randomly -k first");
    project.write("gpumatrix.yml", config).gpumatrix("sweep --resume").exits(0).prints("2 passed");
    assert_eq!(project.read(".runs-done"), "xx");
}

#[test]
fn on_a_terminal_a_local_row_can_use_it_and_ctrl_c_finishes_no_row() {
    let project = Project::new();
    // A process in the background would be stopped at `stty`.
    let here = json!({"id": "here", "launch": "local", "setup": ["stty -echo </dev/tty"]});
    swept(&project, &json!([here, {"id": "there", "launch": {"command": ["env"]}}]));
    project.write(".hold-here", "").write(".hold-there", "");
    let on_terminal = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(['gpumatrix', 'sweep'])))";
    let mut terminal = project.program(&crate::support::python(), "-c");
    let mut terminal =
        terminal.arg(on_terminal).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let tests = || [".pid-here", ".pid-there"].map(|file| project.read(file));
    wait_until("both rows are held", || tests().iter().all(|pid| pid.ends_with('\n')));
    terminal.stdin.as_mut().unwrap().write_all(b"\x03").unwrap();
    Finished::from(terminal.wait_with_output().unwrap()).exits(4).prints("stopped by SIGINT");
    assert!(!tests().iter().any(|pid| is_running(pid)));

    let finished = |row| project.path(&format!("gpumatrix-sweep/rows/{row}/finished")).exists();
    assert!(!finished("here") && !finished("there"));
}
