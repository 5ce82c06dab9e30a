//! A project in a temporary folder, on which the real binary is run. The orchestrator's tests use it too.
#![allow(dead_code, reason = "each test crate uses a part")]

pub(crate) mod machines;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use gpumatrix_host::reports::{find, merge};
use gpumatrix_matrix::matrix::Matrix;
use gpumatrix_matrix::merge::{MergeOptions, Runs};
use gpumatrix_matrix::redact::Redactor;

pub(crate) const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
/// Variables of the machine that runs these tests which the binary would otherwise take for its own.
const FOREIGN: [&str; 9] =
    ["GITHUB_", "GPUMATRIX_", "PYTEST_", "PYTHON", "AWS_", "CUDA_", "CONDA_", "GH_", "STAND_IN_"];

/// These change what a suite does or prints, so a test that wants them says so.
const QUIET_PLUGINS: &str = "-p no:randomly -p no:asyncio -p no:html -p no:html_fixtures";

/// The interpreter that has pytest: that of `scripts/python-env`, or `GPUMATRIX_TEST_PYTHON`.
pub(crate) fn python() -> String {
    let usual = Path::new(REPOSITORY).join(if cfg!(windows) {
        ".venv/Scripts/python.exe"
    } else {
        ".venv/bin/python"
    });
    let python = std::env::var_os("GPUMATRIX_TEST_PYTHON").map_or(usual, PathBuf::from);
    assert!(python.exists(), "{} is missing; scripts/test makes it", python.display());
    python.to_str().unwrap().to_owned()
}

pub(crate) struct Project {
    folder: tempfile::TempDir,
    variables: BTreeMap<String, Option<OsString>>,
}

pub(crate) struct Finished {
    pub(crate) code: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Project {
    pub(crate) fn new() -> Self {
        let mut project = Self { folder: tempfile::tempdir().unwrap(), variables: BTreeMap::new() };
        let inherited = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let is_foreign = |name: &String| {
            FOREIGN.iter().any(|start| name.starts_with(start))
                || name.to_lowercase().ends_with("_proxy")
        };
        project.variables.extend(inherited.filter(is_foreign).map(|name| (name, None)));
        let path = std::env::var_os("PATH").unwrap_or_default();
        let python = PathBuf::from(python());
        let first = [python.parent().unwrap(), Path::new(crate::BINARY).parent().unwrap()]
            .map(Path::to_owned);
        let cache = project.path(".cache");
        project.env(
            "PATH",
            std::env::join_paths(first.into_iter().chain(std::env::split_paths(&path))).unwrap(),
        );
        project.env("XDG_CACHE_HOME", cache).env("CI", "true").env("PYTEST_ADDOPTS", QUIET_PLUGINS);
        project
    }

    pub(crate) fn with_tests(source: &str) -> Self {
        let project = Self::new();
        project.write(
            "test_it.py",
            format!("import ctypes, os, sys, time, unittest\nimport pytest\n{source}"),
        );
        project
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
        self
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default().replace("\r\n", "\n")
    }

    pub(crate) fn env(&mut self, name: &str, value: impl Into<OsString>) -> &mut Self {
        self.variables.insert(name.to_owned(), Some(value.into()));
        self
    }

    pub(crate) fn unset(&mut self, name: &str) -> &mut Self {
        self.variables.insert(name.to_owned(), None);
        self
    }

    /// `program` with the words of `line`, in which `pytest` stands for `python -m pytest`.
    pub(crate) fn program(&self, program: &str, line: &str) -> Command {
        let mut command = Command::new(program);
        for word in shlex::split(line).unwrap() {
            match word.as_str() {
                "pytest" if command.get_args().last().is_none_or(|last| last != "-m") => {
                    command.args([&python(), "-m", "pytest"])
                }
                "python" => command.arg(python()),
                _ => command.arg(word),
            };
        }
        for (name, value) in &self.variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command.current_dir(self.folder.path()).stdin(Stdio::null());
        command
    }

    pub(crate) fn command(&self, line: &str) -> Command {
        self.program(crate::BINARY, line)
    }

    pub(crate) fn gpumatrix(&self, line: &str) -> Finished {
        self.command(line).output().unwrap().into()
    }

    /// `run` into an emptied folder, on a machine that needs no GPU.
    pub(crate) fn run(&self, line: &str) -> Finished {
        let _ = fs::remove_dir_all(self.path("gpumatrix-reports"));
        self.gpumatrix(&format!("run --allow-no-gpu {line}"))
    }

    pub(crate) fn matrix(&self) -> Matrix {
        let options = MergeOptions {
            is_one_job: false,
            plan: None,
            config: &<_>::default(),
            runs: Runs::Latest,
            redactor: &Redactor::default(),
        };
        merge(find(&[self.path("gpumatrix-reports")]), &options).unwrap()
    }

    /// A line for each test: its id without `test_it.py::test_`, its verdict and its reason.
    pub(crate) fn results(&self) -> String {
        let matrix = self.matrix();
        let lines = matrix.entries().map(|entry| {
            let name = entry
                .test
                .trim_start_matches("test_it.py::test_")
                .trim_start_matches("test_it.py::");
            format!("{name} {} {}", entry.result.verdict().name(), matrix.reason(entry.result))
                .trim_end()
                .to_owned()
        });
        lines.collect::<Vec<_>>().join("\n")
    }

    pub(crate) fn counts(&self) -> String {
        self.matrix().standings()[0].counts.to_string()
    }

    pub(crate) fn reports(&self) -> String {
        let files = fs::read_dir(self.path("gpumatrix-reports")).into_iter().flatten();
        files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect()
    }
}

impl From<Output> for Finished {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).replace("\r\n", "\n");
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Finished {
    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in:\n{}", self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "no {text:?} in:\n{}", self.stdout);
        self
    }

    pub(crate) fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

#[track_caller]
pub(crate) fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < Duration::from_mins(1), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Whether a process still runs. One that has ended may stay unreaped in a container.
pub(crate) fn is_running(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{}/stat", pid.trim()))
        .is_ok_and(|stat| !stat.contains(") Z "))
}

pub(crate) fn send_signal(signal: &str, pid: impl std::fmt::Display) {
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -{signal} {pid}")])
            .status()
            .unwrap()
            .success()
    );
}
