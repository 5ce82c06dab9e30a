//! The real loading code, against stand-in driver libraries.

use serde_json::{Value, json};

use crate::support::Project;
use crate::support::machines::{self, H100, LIBRARIES, Machine};

fn probe(machine: &Machine, changes: &[(&str, &str)]) -> Value {
    let mut project = Project::new();
    project.pose_as(machine);
    for (name, value) in changes {
        project.env(name, value);
    }
    project.gpumatrix("probe --json --python python").exits(0).json()
}

/// A string that starts with `?` stands for an unknown fact whose reason holds the rest.
#[track_caller]
#[expect(clippy::needless_pass_by_value, reason = "callers write it in place")]
fn check(sheet: &Value, expected: Value) {
    for (name, expected) in expected.as_object().unwrap() {
        let (value, reason) = (sheet["facts"].get(name), &sheet["unknown"][name]);
        match expected.as_str().and_then(|text| text.strip_prefix('?')) {
            Some(part) => assert!(
                value.is_none() && reason.as_str().is_some_and(|reason| reason.contains(part)),
                "{name}: {value:?} {reason}"
            ),
            None => assert_eq!(value, Some(expected), "{name}: {reason}"),
        }
    }
}

#[test]
fn a_gh200_is_not_a_tegra_and_shares_in_every_way() {
    let expected = json!({
        "os": std::env::consts::OS, "arch": std::env::consts::ARCH, "tegra": false, "wsl": false,
        "driver.version": "535.54.03", "driver.cuda": "12.2", "driver.ptx": "8.2",
        "gpu.name": "NVIDIA GH200 480GB", "gpu.cc": "9.0", "gpu.memory_gib": 95.0, "gpu.tma": true,
        "gpu.mig": false, "gpu.p2p": false, "gpu.attribute(127)": 1,
        "gpu.ipc.memory": true, "gpu.ipc.event": true, "gpu.ipc.mempool": true, "gpu.ipc.vmm": true,
    });
    check(&probe(&machines::GH200, &[]), expected);
}

#[test]
fn a_nano_has_no_nvml_few_symbols_and_exports_what_cannot_be_opened() {
    let expected = json!({
        "tegra": true, "gpu.cc": "5.3", "gpu.integrated": true, "driver.ptx": "6.5",
        "driver.version": "?NVML is not installed", "gpu.tma": false, "gpu.mempool": false, "gpu.rdma": "?attribute 116",
        "gpu.ipc.memory": false, "gpu.ipc.event": false, "gpu.ipc.mempool": false, "gpu.ipc.vmm": false,
    });
    check(&probe(&machines::NANO, &[]), expected);
}

#[test]
fn an_orin_shares_events_but_not_memory() {
    let expected = json!({"tegra": true, "driver.cuda": "12.6", "driver.ptx": "8.5", "gpu.ipc.memory": false, "gpu.ipc.event": true, "gpu.ipc.vmm": true});
    check(&probe(&machines::ORIN, &[]), expected);
}

#[test]
fn a_pair_has_two_devices_that_reach_each_other() {
    let sheet = probe(&machines::T4_PAIR, &[]);
    check(&sheet, json!({"gpu.count": 2, "gpu.p2p": true, "gpu.tma": false}));
    assert_eq!(sheet["devices"][1]["uuid"], "22222222-2222-2222-2222-222222222222");
}

#[test]
#[cfg(unix)]
fn wsl_advertises_pools_that_it_cannot_share() {
    check(
        &probe(&machines::WSL, &[]),
        json!({"wsl": true, "gpu.driver_model": "wddm", "gpu.mempool": true, "gpu.ipc.mempool": false}),
    );
    check(&probe(&H100, &[]), json!({"wsl": false, "gpu.driver_model": "none"}));
}

#[test]
fn each_device_has_its_own_driver_model() {
    for (models, first, second) in
        [("01", "wddm", "tcc"), ("12", "tcc", "mcdm"), ("20", "mcdm", "wddm")]
    {
        let sheet = probe(
            if cfg!(windows) { &H100 } else { &machines::WSL },
            &[("STAND_IN_MODELS", models), ("STAND_IN_COUNT", "2")],
        );
        check(&sheet, json!({"gpu.driver_model": first}));
        assert_eq!(sheet["devices"][1]["facts"]["gpu.driver_model"], second);
    }
}

#[test]
fn a_driver_lacks_what_came_after_it() {
    let expected = json!({"driver.ptx": "7.4", "gpu.mempool": true, "gpu.tma": false, "gpu.cluster_launch": false, "gpu.multicast": false});
    check(&probe(&machines::OLD_DRIVER, &[]), expected);
}

#[test]
fn an_attribute_that_a_new_enough_driver_refuses_is_unknown() {
    let sheet = probe(&H100, &[("STAND_IN_LAST_ATTRIBUTE", "119")]);
    check(&sheet, json!({"gpu.tma": "?INVALID_VALUE", "gpu.mempool": true}));
}

#[test]
fn an_idle_gpu_that_allows_one_context_works() {
    let mut project = Project::with_tests(
        r#"
def test_gets_the_context():
    cuda = ctypes.CDLL("nvcuda.dll", winmode=0) if os.name == "nt" else ctypes.CDLL("libcuda.so.1")
    assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0) == 0
"#,
    );
    let exclusive_process_mode = " 20=3 75=9 102=1 115=1";
    project.pose_as(&H100).env("STAND_IN_ATTRIBUTES", exclusive_process_mode);
    let sheet = project.env("STAND_IN_ONE_CONTEXT", "46").gpumatrix("probe --json").exits(0).json();
    check(&sheet, json!({"driver.ptx": "9.0", "gpu.ipc.memory": "?a second process cannot use"}));
    assert_eq!(project.read("context").len(), 1, "only the first process ever had a context");
    project.gpumatrix("run -- pytest").exits(0);

    let with_memory_for_one = probe(&H100, &[("STAND_IN_ONE_CONTEXT", "2")]);
    check(&with_memory_for_one, json!({"driver.ptx": "9.0", "gpu.ipc.vmm": "?OUT_OF_MEMORY"}));
}

#[test]
fn an_error_in_a_trial_is_unknown_and_only_a_refusal_is_false() {
    let failing = |calls| probe(&H100, &[("STAND_IN_FAIL", calls)]);
    check(
        &failing(
            " cuIpcOpenMemHandle=304 cuIpcGetEventHandle=1 cuMemPoolCreate=999 cuMemCreate=101",
        ),
        json!({"gpu.ipc.memory": "?OPERATING_SYSTEM", "gpu.ipc.event": "?INVALID_VALUE", "gpu.ipc.mempool": "?UNKNOWN", "gpu.ipc.vmm": "?INVALID_DEVICE"}),
    );
    check(
        &failing(
            " cuIpcOpenMemHandle=801 cuIpcOpenEventHandle=801 cuMemPoolCreate=1 cuMemCreate=1",
        ),
        json!({"gpu.ipc.memory": false, "gpu.ipc.event": false, "gpu.ipc.mempool": false, "gpu.ipc.vmm": false}),
    );
    let without_vmm = [("STAND_IN_ATTRIBUTES", " 75=9"), ("STAND_IN_FAIL", " cuMemCreate=101")];
    check(&probe(&H100, &without_vmm), json!({"gpu.vmm": false, "gpu.ipc.vmm": false}));
    check(&failing(" cuModuleLoadData=999"), json!({"driver.ptx": "?UNKNOWN"}));
    check(&failing(" cuModuleLoadData=218"), json!({"driver.ptx": "?in no version"}));
}

#[test]
fn a_gpu_works_once_it_has_given_a_context() {
    let mut project = Project::with_tests("def test_a(): pass");
    project.pose_as(&H100).env("STAND_IN_CRASH", " cuDevicePrimaryCtxRetain=1");
    project.gpumatrix("run -- pytest").exits(4).says("no working GPU").says("creating a context");
    project.env("STAND_IN_CRASH", " cuModuleLoadData=1").gpumatrix("run -- pytest").exits(0);
    project.env("STAND_IN_FAIL", " cuModuleLoadData=999");
    project.env("STAND_IN_CRASH", " cuIpcGetMemHandle=1").gpumatrix("run -- pytest").exits(0);
}

#[test]
fn ptx_is_what_loads_and_not_what_the_table_says() {
    check(&probe(&H100, &[("STAND_IN_PTX", "807")]), json!({"driver.ptx": "8.7"}));
    check(
        &probe(&H100, &[("STAND_IN_PTX", "907"), ("STAND_IN_CUDA", "13070")]),
        json!({"driver.ptx": "9.7"}),
    );
    check(
        &probe(&H100, &[("STAND_IN_FAIL", " cuModuleLoadData=223")]),
        json!({"driver.ptx": null}),
    );
    check(
        &probe(&H100, &[("STAND_IN_CRASH", " newer_ptx=1")]),
        json!({"driver.ptx": "9.0", "gpu.ipc.vmm": true}),
    );
}

#[test]
fn a_handle_that_opens_other_memory_is_no_ipc() {
    check(
        &probe(&H100, &[("STAND_IN_UNSHARED", "1")]),
        json!({"gpu.ipc.memory": false, "gpu.ipc.vmm": true}),
    );
}

#[test]
fn a_broken_driver_gives_a_fact_or_a_reason() {
    let failing = |code| probe(&H100, &[("STAND_IN_FAIL", code)]);
    check(
        &failing(" cuInit=100"),
        json!({"gpu.count": 0, "driver.cuda": "13.0", "gpu.tma": "?NO_DEVICE"}),
    );
    check(&failing(" cuInit=34"), json!({"gpu.count": "?stub", "driver.cuda": "?stub"}));
    check(&failing(" cuInit=12345"), json!({"gpu.count": "?CUDA error 12345"}));
    check(
        &failing(" cuDevicePrimaryCtxRetain=46"),
        json!({"gpu.tma": true, "gpu.ipc.memory": "?DEVICE_UNAVAILABLE"}),
    );
    check(&failing(" cuMemPoolCreate=2"), json!({"gpu.ipc.mempool": "?OUT_OF_MEMORY"}));
}

#[test]
fn a_crash_or_hang_costs_only_what_came_after() {
    let crash = if cfg!(windows) { "?0xC0000005" } else { "?SIGSEGV" };
    check(
        &probe(&H100, &[("STAND_IN_CRASH", " cuInit=1")]),
        json!({"gpu.count": crash, "driver.version": "580.65.06"}),
    );
    check(
        &probe(&H100, &[("STAND_IN_CRASH", " cuIpcOpenMemHandle=1")]),
        json!({"gpu.ipc.memory": "?crashed", "gpu.ipc.vmm": true}),
    );
    let hang =
        |function| probe(&H100, &[("STAND_IN_HANG", function), ("GPUMATRIX_PROBE_TIMEOUT", "4s")]);
    check(&hang(" cuInit=1"), json!({"gpu.count": "?hung"}));
    check(&hang(" nvmlInit_v2=1"), json!({"gpu.count": 1, "driver.version": "?hung"}));
}

#[test]
fn nvrtc_and_packages_are_the_interpreters_own() {
    let mut project = Project::new();
    project.write("site/My_Package-2.10.0rc1.dist-info/METADATA", "");
    let path = std::env::join_paths([project.path("site"), LIBRARIES[0].join("site")]).unwrap();
    project.pose_as(&H100).env("PYTHONPATH", path);
    let sheet = |project: &Project| project.gpumatrix("probe --json --python python").json();
    check(
        &sheet(&project),
        json!({"nvrtc.version": "13.1", "ptx.loadable": false, r#"package("my-package")"#: "2.10.0rc1"}),
    );
    check(&sheet(project.env("STAND_IN_PTX", "901")), json!({"ptx.loadable": true}));
    project.gpumatrix("probe --python ./none").exits(2).says("--python ./none");
}

#[test]
fn run_demands_a_working_gpu_and_the_machine_that_the_row_names() {
    let mut project = Project::with_tests("def test_a(): open('ran', 'w').close()");
    project.pose_as(&H100).env("STAND_IN_FAIL", " cuInit=803");
    project
        .gpumatrix("run -- pytest")
        .exits(4)
        .says("no working GPU: cuInit returned CUDA_ERROR_SYSTEM_DRIVER_MISMATCH");
    project.unset("STAND_IN_FAIL");
    project
        .gpumatrix(r#"run --row '{"GPU": "h200"}' -- pytest"#)
        .exits(4)
        .says("wanted h200, found NVIDIA H100 80GB HBM3");
    assert!(!project.path("ran").exists());
    project.gpumatrix(r#"run --row '{"GPU": "h100", "GPU_COUNT": "1"}' -- pytest"#).exits(0);
    project
        .env("STAND_IN_FAIL", " cuInit=100")
        .write("gpumatrix.yml", "rows: [{id: cpu, expect: gpu.count == 0}]");
    project.gpumatrix("run --row cpu -- pytest").exits(0);
}
