//! The wheel and `cargo install`, outside the checkout. They build in the test profile, whose crates are at hand.

use crate::fixtures::assert_has;
use crate::fixtures::release::{PROGRAM, sha256};
use crate::support::{Finished, Project, REPOSITORY};

const RULES: &str = "rules:
- {tests: '*::test_skipped', skip: true, reason: by the rule}
- {tests: ['*::test_named', '*::test_other', '*::test_fixed'], xfail: true, message: CUDA_ERROR}";

fn suite() -> Project {
    let project = Project::with_tests(
        "
def test_skipped(): assert False
def test_named(): raise RuntimeError('CUDA_ERROR_UNKNOWN')
def test_other(): raise RuntimeError('another error')
def test_fixed(): pass",
    );
    project.write("gpumatrix.yml", RULES);
    project
}

fn installed(project: &Project, program: &str, line: &str) -> Finished {
    project
        .program(&format!("{REPOSITORY}/target/installed/{program}"), line)
        .output()
        .unwrap()
        .into()
}

const VERDICTS: &str = "1 skipped, 1 xfailed, 1 xpassed, 1 failed";

#[test]
#[ignore = "needs the wheel that .ci/run installs"]
fn the_wheel_has_the_binary_and_a_plugin_that_is_inert_until_asked() {
    let project = suite();
    let bin = format!("{REPOSITORY}/target/installed/wheel/bin");
    let run =
        |program: &str, line: &str| installed(&project, &format!("wheel/bin/{program}"), line);
    run("pytest", "-q").exits(1).prints("3 failed, 1 passed in");
    run("gpumatrix", &format!("run --allow-no-gpu -- sh -c 'PYTHONPATH= {bin}/pytest'"))
        .exits(1)
        .says(VERDICTS);

    for start in ["PYTHONPATH= pytest", "env -u PYTEST_PLUGINS python -Im pytest"] {
        let script = format!("PATH={bin}:$PATH; {start} -k test_named");
        run("gpumatrix", &format!("run --allow-no-gpu -o green -- sh -c '{script}'"))
            .exits(0)
            .says("1 xfailed");
    }

    project.write("pytest.ini", "[pytest]\ngpumatrix_rules = true");
    run("pytest", "-q -rs")
        .exits(1)
        .prints("2 failed, 1 skipped, 1 xfailed in")
        .prints("by the rule")
        .prints("XPASS(strict)");
    run("pytest", "-q --runxfail").exits(1).prints("2 failed, 1 passed, 1 skipped in");
    run("gpumatrix", &format!("run --allow-no-gpu -o second -- {bin}/pytest"))
        .exits(1)
        .says(VERDICTS);
    run("gpumatrix", "merge second --format markdown").exits(1).prints(VERDICTS);
    project.write("gpumatrix.yml", "rules: [{tests: a, skip: gpu.tmaa}]");
    run("pytest", "-q").exits(4).says("did you mean");
}

#[test]
#[ignore = "needs the release that .ci/run packages"]
fn the_packaged_program_has_the_name_and_checksum_that_the_action_wants() {
    let folder = format!("{REPOSITORY}/target/installed");
    let program = std::fs::read(format!("{folder}/{PROGRAM}")).unwrap();
    let sums = std::fs::read_to_string(format!("{folder}/SHA256SUMS")).unwrap();
    assert_has(&sums, &[&format!("{}  {PROGRAM}\n", sha256(&program))]);
    installed(&suite(), PROGRAM, "run --allow-no-gpu -- pytest").exits(1).says(VERDICTS);
}

#[test]
#[ignore = "needs the binaries that .ci/run installs"]
fn what_cargo_installs_carries_its_plugin_and_templates() {
    for source in ["git", "crates"] {
        let project = suite();
        let run = |line: &str| installed(&project, &format!("{source}/bin/gpumatrix"), line);
        run("run --allow-no-gpu -- pytest").exits(1);
        run("merge gpumatrix-reports --format markdown").exits(1).prints(VERDICTS);
    }
}
