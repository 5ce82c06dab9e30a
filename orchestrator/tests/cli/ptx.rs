//! `ptx`, on a declared machine and on the stand-in driver.

use crate::support::Project;
use crate::support::machines::H100;

fn with_ptx(files: &[(&str, &str, &str)]) -> Project {
    let project = Project::new();
    for (name, version, target) in files {
        project.write(name, format!(".version {version}\n.target {target}\n.address_size 64\n"));
    }
    project
}

#[test]
fn a_declared_machine_says_why_it_would_not_load_a_file() {
    let project = with_ptx(&[("hopper", "8.0", "sm_90a"), ("family", "8.8", "sm_100f")]);
    project.write("b300.json", r#"{"facts": {"gpu.cc": "10.3", "driver.ptx": "9.0"}}"#);
    project.write("vague.json", r#"{"facts": {"driver.ptx": "9.0"}}"#);
    let ask = |line: &str| project.gpumatrix(&format!("ptx --facts {line}")).exits(0);
    ask("b300.json hopper").prints("no: sm_90a is not for compute capability 10.3");
    ask("b300.json family").prints(" yes");
    ask("vague.json family").prints("unknown: gpu.cc is unknown");
}

#[test]
fn only_a_refusal_by_the_driver_is_a_no() {
    let mut project = with_ptx(&[("new", "9.5", "sm_90"), ("old", "8.0", "sm_90")]);
    project.pose_as(&H100).gpumatrix("ptx new").prints("no: cuModuleLoadData returned");
    project.env("STAND_IN_CRASH", " newer_ptx=1");
    project.gpumatrix("ptx new old").exits(0).prints("unknown: the probe crashed").prints(" yes");
    project.env("STAND_IN_FAIL", " cuModuleLoadData=2");
    project
        .gpumatrix("ptx old")
        .prints("unknown: cuModuleLoadData returned CUDA_ERROR_OUT_OF_MEMORY");
}
