//! The action's script by itself, started as the runner starts it. `workflows.rs` has it under act.

use std::process::{Command, Stdio};

use crate::fixtures::artifact_service::ArtifactService;
use crate::fixtures::assert_has;
use crate::fixtures::release::{PROGRAM, Release};
use crate::fixtures::services::{tls_and_proxy, tool};
use crate::support::{Finished, Project, REPOSITORY, send_signal, wait_until};

/// Stands in for gpumatrix, and shows what it was given.
const ECHO: &str = "#!/bin/sh\nprintf '<%s>' \"$@\"\necho\nenv";

struct Step {
    project: Project,
    release: Release,
}

impl Step {
    /// With the defaults of action.yml, as they are in a job with no matrix.
    fn new() -> Self {
        let (mut project, release) = (Project::new(), Release::of(ECHO.as_bytes()));
        project.copy_action_to(".action");
        project.write("gpumatrix.yml", format!("release: {}", release.url));
        for name in ["GITHUB_STATE", "GITHUB_ENV", "GITHUB_PATH", "RUNNER_TEMP"] {
            let path = project.path(&format!(".{name}"));
            project.env(name, path);
        }
        project.env("INPUT_ROWS", "(not given)").env("INPUT_JOBS", "(not given)");
        project.env("INPUT_JOB-MATRIX", "null").env("INPUT_JOB-STATUS", "success");
        project.env("INPUT_TOKEN", "test-token").env("ACTIONS_RUNTIME_TOKEN", "test-runtime-token");
        Self { project, release }
    }

    fn command(&self, args: &str) -> Command {
        let mut node = self.project.program(&tool("node-24/bin/node"), ".action/action/main.mjs");
        node.env("INPUT_ARGS", args);
        node
    }

    fn run(&self, args: &str) -> Finished {
        self.command(args).output().unwrap().into()
    }

    fn install_from(&self, release: &str) -> Finished {
        self.project.write("gpumatrix.yml", format!("release: {release}"));
        self.run("check")
    }

    /// The value that the step has written to one of the runner's files.
    fn told(&self, file: &str, name: &str) -> String {
        let text = self.project.read(&format!(".{file}"));
        let mut lines = text.lines().skip_while(|line| !line.starts_with(&format!("{name}<<")));
        lines.nth(1).unwrap_or_else(|| panic!("no {name} in {text}")).to_owned()
    }
}

#[test]
fn the_action_and_the_example_name_this_version() {
    let read = |file| std::fs::read_to_string(format!("{REPOSITORY}/{file}")).unwrap();
    let version = env!("CARGO_PKG_VERSION");
    assert_has(&read("action/main.mjs"), &[&format!("const VERSION = \"{version}\";")]);
    assert_has(&read("examples/adopted/gpumatrix.yml"), &[&format!("/v{version}\n")]);
}

#[test]
#[ignore = "needs Node"]
fn the_release_is_found_however_the_config_was_written() {
    let step = Step::new();
    let url = &step.release.url;
    let pinned = format!("{url}/{}", step.release.pin());
    let untidy = format!(
        "\u{feff}# release: http://127.0.0.1:1\r\nrows:\r\n- id: a\r\n  release: 24.04\r\n'release' : \"{pinned}\" # why\r\n"
    );
    let configs = [
        untidy.clone().into_bytes(),
        untidy.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        untidy.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        format!("---\n  release: {pinned}   # indented\n").into(),
        format!("release:  # below\n  '{url}'\n").into(),
        format!("release: >-\n  {url}\nrows: [{{id: a}}]").into(),
        format!(r#"{{"rows": [{{"id": "a", "release": "24.04"}}], "release": "{url}"}}"#).into(),
    ];
    for config in configs {
        step.project.write("gpumatrix.yml", config).gpumatrix("check").exits(0);
        step.run("check").exits(0).prints("<check>").prints("checksum is right");
    }

    step.project.tool("mv", "gpumatrix.yml gpumatrix.yaml");
    step.run("check").exits(0).prints("checksum is right");
    step.project.tool("mv", "gpumatrix.yaml other.yml");
    step.run("check --config other.yml").exits(0).prints("checksum is right");
    let named = step.command("check").env("INPUT_CONFIG", "other.yml").output().unwrap();
    Finished::from(named).exits(0).prints("<--config><other.yml><check>");
}

#[test]
#[ignore = "needs Node"]
fn a_release_that_could_differ_between_jobs_or_is_not_there_is_refused() {
    let step = Step::new();
    let (url, server) = (&step.release.url, &step.release.server);
    let latest = format!("{server}/releases/latest/download");
    for (release, complaint) in [
        (latest.clone(), "could get different versions"),
        (format!("{server}/Latest/?a=b"), "could get different versions"),
        (format!("{url}#sha256=abc"), "64 hexadecimal digits"),
        ("http://releases.invalid/v1".into(), "is not HTTPS"),
        ("v0.1.0".into(), "the URL of a folder"),
    ] {
        step.install_from(&release).exits(2).prints("::error").prints(complaint);
        // What the action refuses by the URL alone, so does `check`.
        let said = step.project.gpumatrix("check").exits(2).stderr;
        let words: Vec<_> = said.split_whitespace().filter(|word| *word != "│").collect();
        assert_has(&words.join(" "), &["gpumatrix.yml:1", complaint]);
    }
    let wrong_pin = format!("{url}#sha256={}", "0".repeat(64));
    step.install_from(&wrong_pin).exits(2).prints("::error").prints("but `release` pins 000");
    step.install_from("\nrows: []").exits(2).prints("::error").prints("is empty");
    assert!(!step.release.shelf().requests.iter().any(|path| path.contains(PROGRAM)));
    for release in [latest + &step.release.pin(), url.clone()] {
        step.install_from(&release).exits(0);
        step.project.gpumatrix("check").exits(0);
    }

    step.release.shelf().faults = vec![503, 429];
    step.install_from(url).exits(0).prints("503; trying again");
    step.release.shelf().files.remove(PROGRAM);
    let missing = step
        .install_from(&url.replace("://", "://user:test-password@"))
        .exits(2)
        .prints("answered 404");
    assert!(!missing.stdout.contains("trying again") && !missing.stdout.contains("test-password"));
    step.release.put("other", &b""[..]);
    step.install_from(url).exits(2).prints("has no checksum for");
}

#[test]
#[ignore = "needs Node"]
fn with_no_release_in_the_config_it_takes_its_own_or_the_runners() {
    let mut step = Step::new();
    step.project.write("gpumatrix.yml", "rows: [{id: a}]");
    step.run("--version").exits(0).prints("so this job uses").prints(env!("CARGO_PKG_VERSION"));
    step.project.env("PATH", "/usr/bin");
    step.run("--version").exits(2).prints("set `release:` in gpumatrix.yml");

    step.project
        .env("GITHUB_ACTION_REPOSITORY", "o/gpumatrix")
        .env("GITHUB_SERVER_URL", &step.release.server);
    step.run("check").exits(0).prints("<check>");
    let sums =
        concat!("/o/gpumatrix/releases/download/v", env!("CARGO_PKG_VERSION"), "/SHA256SUMS");
    assert_eq!(step.release.shelf().requests[0], sums);
}

#[test]
#[ignore = "needs Node"]
fn arguments_stay_text_and_tokens_go_only_where_they_are_needed() {
    let mut step = Step::new();
    let run = step.run("run -k 'a \"b\"' --x=\"$HOME *\"y C:\\t\\n ''\n-- gate").exits(0);
    let run = run.prints(r#"<run><-k><a "b"><--x=$HOME *y><C:\t\n><><--><gate>"#).stdout;
    for absent in ["test-token", "test-runtime-token", "GPUMATRIX_ROW", "GPUMATRIX_JOBS"] {
        assert!(!run.contains(absent), "{absent} in {run}");
    }
    step.run("run 'open").exits(2).prints("never closed");

    let publish = step.run("--config gpumatrix.yml publish").prints("\nGITHUB_TOKEN=test-token");
    assert!(!publish.stdout.contains("test-runtime-token"));
    step.project
        .env("INPUT_ROWS", "")
        .env("INPUT_JOBS", "success")
        .env("INPUT_JOB-MATRIX", "{\"a\": 1}");
    assert_has(
        &step.run("gate").stdout,
        &[
            "\nGITHUB_TOKEN=test-token",
            "test-runtime-token",
            "\nGPUMATRIX_ROWS=\n",
            "\nGPUMATRIX_JOBS=success",
            "\nGPUMATRIX_ROW={\"a\": 1}",
        ],
    );
}

#[test]
#[ignore = "needs Node"]
fn a_test_job_learns_its_start_and_fetches_its_plan_once() {
    let mut step = Step::new();
    let script = "#!/bin/sh\nif [ $1 = fetch-plan ]; then echo fetching; touch $2; else env; fi";
    step.release.put(PROGRAM, script.as_bytes());
    step.project.env("ACTIONS_RESULTS_URL", "http://127.0.0.1:1");
    let run = step.run("run").exits(0).prints("fetching").stdout;
    let [plan, start] =
        ["GPUMATRIX_PLAN", "GPUMATRIX_JOB_START"].map(|it| step.told("GITHUB_ENV", it));
    assert!(plan.ends_with("plan.json") && start.parse::<u64>().is_ok());
    assert_has(&run, &[&format!("GPUMATRIX_PLAN={plan}"), &format!("GPUMATRIX_JOB_START={start}")]);
    assert!(!run.contains("test-runtime-token"));

    step.project.env("GPUMATRIX_PLAN", "").env("GPUMATRIX_JOB_START", "5");
    assert!(!step.run("run").prints("GPUMATRIX_JOB_START=5\n").stdout.contains("fetching"));
}

#[test]
#[ignore = "needs Node"]
fn a_cancellation_reaches_the_command_whose_exit_code_is_the_steps() {
    let step = Step::new();
    let script = "#!/bin/sh\ntrap 'exit 3' INT\ntrap 'exit 4' TERM\necho $1 >started\nwhile sleep 0.05; do :; done";
    step.release.put(PROGRAM, script.as_bytes());
    for (signal, code) in [("INT", 3), ("TERM", 4)] {
        let node = step.command(signal).stdout(Stdio::piped()).spawn().unwrap();
        wait_until("the command runs", || step.project.read("started").trim() == signal);
        send_signal(signal, node.id());
        Finished::from(node.wait_with_output().unwrap()).exits(code);
    }
}

#[test]
#[ignore = "needs Node"]
fn https_is_checked_and_goes_through_the_proxy() {
    let mut step = Step::new();
    let service = tls_and_proxy(&step.release.server);
    let ports = service.home.read("ports");
    let (front, proxy) = ports.trim().split_once(' ').unwrap();
    step.project.env("HTTPS_PROXY", format!("127.0.0.1:{proxy}"));
    step.install_from("https://releases.invalid/v1").exits(2).prints("the proxy answered 407");
    step.project.env("HTTPS_PROXY", format!("http://user:test%40password@127.0.0.1:{proxy}"));
    step.install_from("https://releases.invalid/v1").exits(2).prints("self-signed certificate");

    step.project.env("SSL_CERT_FILE", service.home.path("cert.pem"));
    step.install_from("https://releases.invalid/v1").exits(0).prints("<check>");
    step.install_from("https://other.invalid/v1").exits(2).prints("does not match certificate");
    let proxied = service.home.read("proxied");
    assert_has(&proxied, &["releases.invalid:443"]);
    step.project.env("NO_PROXY", "example.invalid, 127.0.0.1");
    step.install_from(&format!("https://127.0.0.1:{front}/v1")).exits(0).prints("<check>");
    assert_eq!(service.home.read("proxied"), proxied);
}

#[test]
#[ignore = "needs Node"]
fn each_processor_gets_its_own_file() {
    let step = Step::new();
    step.release.put("gpumatrix-linux-aarch64", &b"#!/bin/sh\necho for arm"[..]);
    let posing_as = |arch: &str| {
        let script = format!("Object.defineProperty(process, 'arch', {{value: '{arch}'}})");
        step.project.write("pose.cjs", script);
        Finished::from(
            step.command("check").env("NODE_OPTIONS", "--require ./pose.cjs").output().unwrap(),
        )
    };
    posing_as("arm64").exits(0).prints("for arm");
    posing_as("s390x").exits(2).prints("no release for linux s390x");
}

#[test]
#[ignore = "needs Node for Windows, and the wine of .ci/cross"]
fn it_installs_and_runs_under_wine() {
    let mut step = Step::new();
    // Any Windows program can stand in for ours, and this one can show what it was given.
    let node = tool("windows-node/node.exe");
    step.release.put("gpumatrix-windows-x86_64.exe", std::fs::read(&node).unwrap());
    step.project.write("show.cjs", "require('fs').writeFileSync('shown', [process.execPath, ...process.argv.slice(2), process.env.PATH].join('|')); process.exit(3)");
    for name in ["GITHUB_STATE", "GITHUB_ENV", "GITHUB_PATH", "RUNNER_TEMP"] {
        let path = format!("Z:{}", step.project.path(&format!(".{name}")).display());
        step.project.env(name, path.replace('/', "\\"));
    }
    // The prefix says that it is Windows 7.
    step.project
        .env("WINEPREFIX", tool("wine"))
        .env("WINEDEBUG", "-all")
        .env("NODE_SKIP_PLATFORM_CHECK", "1");
    step.project.env("WINEDLLOVERRIDES", "mscoree,mshtml=;winedbg.exe=d");
    step.project.env("INPUT_ARGS", r#"show.cjs 'a "b" c\' %PATH%"#);
    // Node cannot use a Unix pipe under wine.
    let log = std::fs::File::create(step.project.path("log")).unwrap();
    let mut wine = step.project.program("wine", &format!("{node} .action/action/main.mjs"));
    let status = wine.stdout(log.try_clone().unwrap()).stderr(log).status().unwrap();
    assert_eq!(status.code(), Some(3), "{}", step.project.read("log"));
    let folder = step.project.read(".GITHUB_PATH").trim().to_owned();
    assert_has(
        &step.project.read("shown"),
        &[&format!(r#"{folder}\gpumatrix.exe|a "b" c\|%PATH%|{folder};"#)],
    );
}

#[test]
#[ignore = "needs Node, and root"]
fn a_root_with_no_shell_and_no_certificates_installs_and_uploads() {
    let mut step = Step::new();
    step.release.put(PROGRAM, std::fs::read(crate::BINARY).unwrap());
    let node = tool("node-24/bin/node");
    let libraries = step.project.tool("ldd", &format!("{node} {}", crate::BINARY)).stdout;
    step.project.tool("mkdir", "lib lib64");
    for library in
        libraries.split_whitespace().filter(|word| word.starts_with('/') && word.contains(".so"))
    {
        step.project.tool(
            "cp",
            &format!("{library} {}", if library.starts_with("/lib64") { "lib64" } else { "lib" }),
        );
    }
    step.project.tool("cp", &format!("{node} ."));
    for name in ["GITHUB_STATE", "GITHUB_ENV", "GITHUB_PATH", "RUNNER_TEMP"] {
        step.project.env(name, format!("/.{name}"));
    }
    let service = ArtifactService::start();
    service.serve(&mut step.project, "job");
    step.project
        .unset("SSL_CERT_FILE")
        .unset("SSL_CERT_DIR")
        .unset("NODE_EXTRA_CA_CERTS")
        .env("INPUT_ROW", "a");
    let in_root = ". /node /.action/action/main.mjs";
    step.project.tool("/usr/sbin/chroot", in_root).prints("checksum is right");

    let reports = step.told("GITHUB_ENV", "GPUMATRIX_REPORTS");
    step.project.write(&format!(".{reports}/a.jsonl"), "");
    let upload = step.told("GITHUB_STATE", "upload");
    step.project.env("STATE_started", "true").env("STATE_upload", upload);
    step.project.tool("/usr/sbin/chroot", in_root).says("uploaded 1 report");
    assert_eq!(service.names().len(), 1);
}

#[test]
#[ignore = "needs Node"]
fn a_release_or_a_pin_that_the_action_would_overlook_is_refused() {
    let step = Step::new();
    let (url, pin) = (&step.release.url, "0".repeat(64));
    step.install_from(&format!("{url} #sha256={pin}")).exits(2).prints("no space");
    step.project.write("gpumatrix.yml", format!("x-a: &a {{release: '{url}'}}\n<<: *a"));
    step.run("check").exits(2).prints("`<<`");
}
