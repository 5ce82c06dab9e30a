//! Sweeps that need no service. `env` stands in for a wrapper such as `docker run`.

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
