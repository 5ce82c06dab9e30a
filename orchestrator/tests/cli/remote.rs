//! Sweeps over a real sshd and a real Slurm, and their report on a real Gitea.

use serde_json::{Value, json};

use crate::fixtures::assert_has;
use crate::fixtures::services::{Gitea, Service, free_port, slurm, sshd, tool};
use crate::support::{Finished, Project, REPOSITORY, is_running, send_signal, wait_until};
use crate::sweep::{held, release, standing, swept};

fn over(sshd: &Service, host: &str, more: &[&str]) -> Value {
    json!({"ssh": {"host": host, "options": ([more, &["-F", sshd.home.path("ssh_config").to_str().unwrap()]].concat())}})
}

fn parent(pid: &str) -> String {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", pid.trim())).unwrap();
    stat.rsplit_once(") ").unwrap().1.split(' ').nth(1).unwrap().to_owned()
}

/// The process `pid` and those above it, up to the one that serves its SSH connection.
fn up_to_sshd(pid: &str) -> Vec<String> {
    let is_sshd = |pid: &String| {
        std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap().starts_with("sshd")
    };
    std::iter::successors(Some(pid.trim().to_owned()), |pid| (!is_sshd(pid)).then(|| parent(pid)))
        .collect()
}

#[test]
#[ignore = "needs sshd, Slurm, and the aarch64 agent of .ci/cross"]
fn ssh_slurm_and_an_emulated_arm_host_make_one_matrix() {
    let mut project = Project::new();
    let (sshd, _slurm) = (sshd(""), slurm(&mut project));
    let arm = format!(
        "#!/bin/sh\nexec {REPOSITORY}/.ci/with-qemu {REPOSITORY}/target/cross/aarch64-unknown-linux-gnu/debug/gpumatrix-agent \"$@\"\n"
    );
    project.write(".arm", arm).tool("chmod", "+x .arm");
    swept(
        &project,
        &json!([
            {"id": "desk", "launch": over(&sshd, "desk", &[])},
            {"id": "arm", "launch": over(&sshd, "arm", &[]), "agent": project.path(".arm")},
            {"id": "lab", "launch": {"slurm": {"partition": "gpu", "gres": "gpu:h100:1", "constraint": "sm90", "time": "5m"}}, "setup": ["test $CUDA_VISIBLE_DEVICES = 0"]},
            {"id": "refused", "launch": {"slurm": {"gres": "gpu:b200:1"}}},
            {"id": "off", "launch": over(&sshd, "off", &["-p", &free_port().to_string()])},
            {"id": "unknown", "launch": over(&sshd, "unknown", &["-o", "HostKeyAlias=other"])},
        ]),
    );
    let summary = project.gpumatrix("sweep --format json").exits(4).json();
    for row in ["desk", "arm", "lab"] {
        assert_eq!(standing(&summary, row), (2, "[]".into()), "{row}");
    }
    assert_has(&standing(&summary, "refused").1, &["Unable to allocate resources"]);
    assert_has(&standing(&summary, "off").1, &["cannot be reached", "Connection refused"]);
    assert_has(&standing(&summary, "unknown").1, &["Host key verification failed"]);
}

#[test]
#[ignore = "needs sshd, and wine and the Windows agent of .ci/cross"]
fn an_emulated_windows_host_is_brought_its_agent() {
    let project = Project::new();
    project.write(
        ".login",
        format!(
            r#"cd && export WINEPREFIX={} WINEDEBUG=-all
case $SSH_ORIGINAL_COMMAND in
*sftp*) exec /usr/lib/openssh/sftp-server ;;
"sh -c"*) if [ -e git ]; then echo gpumatrix-machine MINGW64_NT-10.0 x86_64; read -r _; exit; fi ;;
esac
echo "@$SSH_ORIGINAL_COMMAND" >$$.bat && exec wine cmd /c $$.bat"#,
            tool("wine")
        ),
    );
    let sshd = sshd(&format!("ForceCommand sh {}", project.path(".login").display()));
    // Only these options, which mean something else to scp, lead to the host.
    let (port, user) = (sshd.port.to_string(), project.tool("id", "-un").stdout);
    let options = ["-p", &port, "-l", user.trim()];
    let ssh_config = sshd.home.read("ssh_config");
    sshd.home.write("ssh_config", format!("Port {}\nUser nobody\n{ssh_config}", free_port()));
    let config = json!({
        "rows": [{"id": "titan", "launch": over(&sshd, "titan", &options), "setup": ["copy case.txt made.txt"], "expect": "os == \"windows\" and gpu.count == 0"}],
        "suites": {"tests": {"command": ["cmd", "/c", "type made.txt > out.xml"], "junit": "out.xml"}},
        "sweep": {"agents": {"windows-x86_64": format!("{REPOSITORY}/target/cross/x86_64-pc-windows-gnu/debug/gpumatrix-agent.exe")}},
    });
    project
        .write("gpumatrix.yml", config.to_string())
        .write("case.txt", r#"<testsuite><testcase name="a"/></testsuite>"#)
        .commit();
    project
        .gpumatrix("sweep -- --allow-no-gpu")
        .exits(0)
        .prints("windows x86_64")
        .prints("1 passed");
    // With Git's `sh` on PATH, cmd gives it our line only up to the first `||`.
    sshd.home.write("git", "");
    project.gpumatrix("sweep -- --allow-no-gpu").exits(0).prints("windows x86_64");
}

#[test]
#[ignore = "needs sshd"]
fn a_cut_link_and_a_killed_host_keep_the_results_so_far() {
    let (project, sshd) = (Project::new(), sshd(""));
    swept(
        &project,
        &json!(
            ["cut", "killed", "fine"].map(|id| json!({"id": id, "launch": over(&sshd, id, &[])}))
        ),
    );
    project.write("gpumatrix.yml", project.read("gpumatrix.yml") + "sweep: {patience: 8s}");
    let (sweep, tests) = held(&project, &["cut", "killed"]);
    // A frozen sshd is a link that carries nothing and that neither end sees close.
    let link = up_to_sshd(&tests[0]).pop().unwrap();
    send_signal("STOP", &link);
    send_signal("KILL", up_to_sshd(&tests[1]).into_iter().rev().collect::<Vec<_>>().join(" "));
    let summary = Finished::from(sweep.wait_with_output().unwrap()).exits(4).json();
    wait_until("the far end has given up", || !is_running(&tests[0]));
    send_signal("KILL", &link);

    assert_eq!(["cut", "killed", "fine"].map(|row| standing(&summary, row).0), [1, 1, 2]);
    assert_has(&standing(&summary, "cut").1, &["nothing came for 8s"]);
    assert_has(&standing(&summary, "killed").1, &["dropped"]);
}

#[test]
#[ignore = "needs sshd and Slurm"]
fn ctrl_c_leaves_no_remote_process_and_no_job() {
    let mut project = Project::new();
    let (sshd, slurm) = (sshd(""), slurm(&mut project));
    let both = json!({"slurm": {"gres": "gpu:2"}});
    swept(
        &project,
        &json!([
            {"id": "desk", "launch": over(&sshd, "desk", &[])},
            {"id": "lab", "launch": both},
            {"id": "queued", "launch": {"slurm": {"gres": "gpu:2", "options": ["--begin=now+1hour"]}}},
        ]),
    );
    let (sweep, tests) = held(&project, &["desk", "lab"]);
    let jobs = || slurm.home.tool("squeue", "-h").stdout.lines().count();
    assert_eq!(jobs(), 2);
    send_signal("INT", sweep.id());
    Finished::from(sweep.wait_with_output().unwrap()).exits(4);
    assert!(!tests.iter().any(|pid| is_running(pid)));
    wait_until("the queue is empty", || jobs() == 0);

    release(&project, &["desk", "lab"]);
    project.write("gpumatrix.yml", project.read("gpumatrix.yml").replace("now+1hour", "now"));
    project.gpumatrix("sweep --resume").exits(0).prints("6 passed");
}

#[test]
#[ignore = "needs Slurm"]
fn a_killed_sweep_leaves_no_job() {
    let mut project = Project::new();
    let slurm = slurm(&mut project);
    let queued = json!({"slurm": {"options": ["--begin=now+1hour"]}});
    swept(
        &project,
        &json!([{"id": "lab", "launch": {"slurm": {}}}, {"id": "queued", "launch": queued}]),
    );
    let (mut sweep, tests) = held(&project, &["lab"]);
    let jobs = || slurm.home.tool("squeue", "-h").stdout.lines().count();
    assert_eq!(jobs(), 2);
    sweep.kill().unwrap();
    sweep.wait().unwrap();
    wait_until("nothing is left", || jobs() == 0 && !is_running(&tests[0]));
}

#[test]
#[ignore = "needs Slurm"]
fn inside_a_job_each_row_gets_its_own_and_that_job_goes_on() {
    let mut project = Project::new();
    let _slurm = slurm(&mut project);
    let own_job = "test $SLURM_JOB_ID != $OUTER && test $SLURM_JOB_PARTITION = other";
    swept(
        &project,
        &json!([
            {"id": "lab", "launch": {"slurm": {"partition": "other", "gres": "gpu:h100:1"}}, "setup": [own_job, "test $CUDA_VISIBLE_DEVICES = 0"]},
            {"id": "unbuilt", "launch": {"slurm": {}}, "setup": ["false"]},
            {"id": "step", "launch": {"slurm": {"options": ["--jobid=JOB", "--overlap"]}}, "setup": ["test $SLURM_JOB_ID = $OUTER && exit 7"]},
        ]),
    );
    project.write(
        ".job",
        "#!/bin/sh\nexport OUTER=$SLURM_JOB_ID\nsed -i s/=JOB/=$OUTER/ gpumatrix.yml\n\
         gpumatrix sweep --format json >.summary\nsqueue -h -o %T -j $OUTER >.state",
    );
    project.tool("sbatch", "--wait --partition=gpu --output=.log .job");
    assert_eq!(project.read(".state"), "RUNNING\n", "{}", project.read(".log"));
    let summary = serde_json::from_str(&project.read(".summary")).unwrap();
    assert_eq!(standing(&summary, "lab"), (2, "[]".into()));
    assert_has(&standing(&summary, "unbuilt").1, &["`false` ended with"]);
    assert_has(&standing(&summary, "step").1, &["ended with exit code 7"]);
}

#[test]
#[ignore = "needs Gitea"]
fn nights_with_a_driver_change_keep_one_issue() {
    let (mut project, gitea) = (
        Project::with_tests(
            "def test_rdma(): assert 'true' not in open('titan.json').read()\ndef test_other(): pass",
        ),
        Gitea::start(),
    );
    project.talk_to(&gitea.api, &gitea.token);
    let night = |driver, rdma: bool| {
        project.declare(
            &[("titan", json!({"gpu.count": 1, "driver.version": driver, "gpu.rdma": rdma}))],
            "",
        );
        project.gpumatrix("sweep").exits(rdma.into());
        project.gpumatrix("publish gpumatrix-sweep/matrix.gmx").exits(rdma.into());
        (
            gitea.request("/repos/o/r/issues?state=all", None),
            gitea.request("/repos/o/r/issues/comments", None),
        )
    };
    assert_eq!(night("580.65", false), (json!([]), json!([])));
    let (issues, _) = night("590.10", true);
    assert_has(
        issues[0]["body"].as_str().unwrap(),
        &["Drift", "gpu.rdma", "580.65", "590.10", "test_rdma"],
    );
    let (issues, comments) = night("590.10", true);
    assert_eq!(
        (issues.as_array().unwrap().len(), &issues[0]["state"], comments),
        (1, &json!("open"), json!([]))
    );
    let (issues, comments) = night("590.20", false);
    assert_eq!((issues.as_array().unwrap().len(), &issues[0]["state"]), (1, &json!("closed")));
    assert_has(comments[0]["body"].as_str().unwrap(), &["test_rdma", "590.20"]);
}
