//! The five stories of `docs/stories.md`, with real pytest runs on declared machines or stand-in drivers.

use serde_json::{Value, json};

use crate::audit::findings;
use crate::fixtures::assert_has;
use crate::support::machines::{H100, OLD_DRIVER};
use crate::support::{Finished, Project};

impl Project {
    /// A config whose rows are local, have these declared facts, and see their id as `ROW`.
    pub(crate) fn declare(&self, rows: &[(&str, Value)], more: &str) -> &Self {
        let row = |(id, facts): &(&str, Value)| {
            self.write(&format!("{id}.json"), json!({"facts": facts}).to_string());
            json!({"id": id, "launch": "local", "facts": format!("{id}.json"), "env": {"ROW": id}})
        };
        let rows: Vec<_> = rows.iter().map(row).collect();
        self.write(
            "gpumatrix.yml",
            format!(
                "rows: {}\nsuites: {{tests: {{command: [python, -m, pytest]}}}}\n{more}",
                json!(rows)
            ),
        )
    }

    fn comment(&self) -> Finished {
        self.gpumatrix("sweep --format markdown")
    }
}

#[test]
fn story_1_ptx_that_the_driver_cannot_load() {
    let project = Project::with_tests(
        r#"
def test_own_process():
    if os.environ["ROW"].startswith("old"): ctypes.string_at(0)
def test_child():
    status = 3221225477 if os.environ["ROW"].startswith("old") else 0
    assert status == 0, f"the example exited with {status}"
def test_after(): pass
"#,
    );
    let machine = |loadable, cc| json!({"gpu.count": 1, "ptx.loadable": loadable, "gpu.cc": cc});
    let rows = [
        ("old-a", machine(false, "7.5")),
        ("old-b", machine(false, "9.0")),
        ("new-a", machine(true, "7.5")),
        ("new-b", machine(true, "9.0")),
    ];
    let comment = project.declare(&rows, "").comment().exits(1).stdout;
    assert_has(
        &comment,
        &["SIGSEGV", "0xC0000005 access violation", "`not ptx.loadable`", "8 passed"],
    );

    let rule = "rules: [{tests: ['*::test_own_process', '*::test_child'], requires: ptx.loadable}]";
    project.declare(&rows, rule).comment().exits(0).prints("4 skipped");
    project.gpumatrix("explain test_child gpumatrix-history").prints("requires ptx.loadable");
}

#[test]
fn story_2_an_xfail_call_that_ci_never_meets() {
    let project = Project::with_tests(
        r#"
ERROR = open("error").read() if os.environ["ROW"] == "titan" else ""
def test_grow():
    if ERROR == "unknown": pytest.xfail("CUDA_ERROR_UNKNOWN")
    assert not ERROR
def test_rdma():
    if ERROR == "on a Jetson": pytest.xfail("no RDMA on Tegra")
"#,
    );
    let rows = [
        ("titan", json!({"gpu.count": 1, "tegra": false})),
        ("h100", json!({"gpu.count": 1, "tegra": false})),
    ];
    project.declare(&rows, "rules: [{tests: '*::test_rdma', xfail: tegra}]");
    let audit = || project.gpumatrix("audit gpumatrix-history --format json").exits(0).json();
    project.write("error", "unknown").comment().exits(0);
    project
        .write("error", "")
        .comment()
        .exits(0)
        .prints("Xfails that now pass")
        .prints("test_it.py:6");
    assert_eq!(findings(&audit()), ["not_exercised test_rdma", "not_exercised test_rdma"]);

    (0..2).for_each(|_| drop(project.comment().exits(0)));
    let audit = audit();
    assert_eq!(
        findings(&audit),
        ["stale_xfail test_grow", "not_exercised test_rdma", "not_exercised test_rdma"]
    );
    let places: Vec<_> = (0..3).map(|number| &audit["findings"][number]["location"]).collect();
    assert_eq!(places, ["test_it.py:6", "gpumatrix.yml:3", "test_it.py:9"]);
    assert_has(&audit["findings"][1].to_string(), &["tegra"]);
    project.write("error", "another error").comment().exits(1);
}

#[test]
fn story_3_where_new_tests_ran() {
    let project = Project::with_tests("def test_old(): pass\ndef test_kept(): pass");
    let rows = [
        ("h100", json!({"gpu.count": 1, "gpu.tma": true})),
        ("a100", json!({"gpu.count": 1, "gpu.tma": false})),
    ];
    project.declare(&rows, "rules: [{tests: '*::test_tma*', requires: gpu.tma}, {tests: '*::test_peer', requires: gpu.count > 1}]");
    project.gpumatrix("sweep -o base").exits(0);
    project.write(
        "test_it.py",
        "import pytest
def test_old(): pytest.skip('the feature is not there')
def test_kept(): pass
@pytest.mark.parametrize('size', range(25))
def test_tma(size): pass
def test_peer(): pass",
    );
    project.gpumatrix("sweep -o reports").exits(0);
    project.write("b200.json", r#"{"facts": {"gpu.count": 1, "gpu.tma": true}}"#);
    assert!(
        project
            .command("run --row b200 --facts b200.json -o own")
            .env_remove("CI")
            .output()
            .unwrap()
            .status
            .success()
    );

    let comment = project
        .gpumatrix("merge reports own --baseline base/matrix.gmx --format markdown")
        .exits(0)
        .stdout;
    assert_has(
        &comment,
        &[
            "26 tests added, of which 1 ran nowhere",
            "requires gpu.tma",
            "no longer run",
            "the feature is not there",
            "outside CI",
        ],
    );
}

#[test]
fn story_4_a_skip_for_all_of_arm() {
    let project = Project::with_tests(
        r#"
class TestIpc(unittest.TestCase):
    @unittest.skipIf(os.environ["ROW"] != "x86", "CUDA IPC is not supported on ARM")
    def test_handle(self): assert os.environ["ROW"] != "jetson"
@pytest.mark.skip(reason="hangs the machine")
def test_dangerous(): open("ran", "w").close()
def test_plain(): pass
"#,
    );
    let machine = |arch, tegra: bool| json!({"gpu.count": 1, "arch": arch, "tegra": tegra, "gpu.ipc.memory": !tegra});
    let rows = [
        ("x86", machine("x86_64", false)),
        ("gh200", machine("aarch64", false)),
        ("jetson", machine("aarch64", true)),
    ];
    project
        .declare(&rows, "challenge: [{reason: IPC}]")
        .gpumatrix("sweep --challenge-skips")
        .exits(0);
    let audit = project.gpumatrix("audit gpumatrix-history --format json").exits(0).json();
    assert_eq!(
        findings(&audit),
        ["broad_skip test_handle", "never_runs test_dangerous", "single_row test_handle"]
    );
    assert_has(&audit["findings"][0]["next_step"].to_string(), &["requires: gpu.ipc.memory"]);
    assert!(!project.path("ran").exists());
}

#[test]
fn story_5_the_oldest_driver_for_a_ptx_file() {
    let mut project = Project::new();
    project.write("kernel.ptx", "// A comment comes first.\n/* made by hand */\n.version 8.5\n.target sm_75\n.address_size 64\n");
    project
        .pose_as(&H100)
        .gpumatrix("ptx kernel.ptx")
        .exits(0)
        .prints("8.5  sm_75   CUDA 12.5      yes");
    project.pose_as(&OLD_DRIVER).gpumatrix("ptx kernel.ptx").exits(0).prints("CUDA 12.5      no");
}
