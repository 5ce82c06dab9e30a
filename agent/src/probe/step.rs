//! The parts of the probe that load foreign code. Each runs in a child process with a deadline, and
//! prints its findings as it goes, so that a crash or hang costs only what came after.

use std::io::Write;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use gpumatrix_matrix::config::parse_duration;
use gpumatrix_matrix::facts::{Device, Facts};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::time::timeout;

use super::{compiler, gpu, ipc, nvml};
use crate::process::Tree;

/// The first argument with which the binary starts itself for a step.
const ARGUMENT: &str = "probe-step";
const DEFAULT_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Step {
    Gpu,
    /// Whether the GPU still works.
    Health,
    IpcPeer,
    /// Whether each of these files loads.
    Load(Vec<PathBuf>),
    Nvml,
    Compilers(compiler::Candidates),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Finding {
    /// What the step is about to do, to be named if that is its last word.
    Doing(String),
    Facts(Facts),
    Devices(Vec<Device>),
    /// Why the step could go no further.
    Trouble(String),
    /// The opening of the PTX that NVRTC wrote.
    Ptx(String),
    /// `yes`, or `no` with the reason, for the next file.
    Loads(String),
    Done,
}

impl Finding {
    pub(super) fn doing(what: impl Into<String>) {
        Self::Doing(what.into()).report();
    }

    pub(super) fn report(self) {
        let line = serde_json::to_string(&self).expect("findings are plain data");
        // The newline before it ends whatever the driver may have printed.
        let _ = writeln!(std::io::stdout(), "\n{line}");
    }
}

/// Runs the step that the process's arguments name, if they name one.
pub fn serve_if_asked() -> bool {
    let mut arguments = std::env::args_os().skip(1);
    let step = arguments.next().filter(|first| first == ARGUMENT).and(arguments.next());
    let Some(step) = step.and_then(|step| serde_json::from_str(step.to_str()?).ok()) else {
        return false;
    };
    let outcome = match step {
        Step::Gpu => gpu::survey(),
        Step::Health => gpu::check_health(),
        Step::Load(files) => gpu::load_files(&files),
        Step::Nvml => nvml::survey(),
        Step::IpcPeer => {
            ipc::serve();
            Ok(())
        }
        Step::Compilers(candidates) => {
            compiler::survey(&candidates);
            Ok(())
        }
    };
    if let Err(trouble) = outcome {
        Finding::Trouble(trouble).report();
    }
    Finding::Done.report();
    true
}

/// How long a step may stay silent.
pub(super) fn patience() -> Duration {
    let configured =
        std::env::var("GPUMATRIX_PROBE_TIMEOUT").ok().and_then(|text| parse_duration(&text).ok());
    configured.unwrap_or(DEFAULT_PATIENCE)
}

#[derive(Default)]
pub(super) struct Findings {
    pub(super) facts: Facts,
    pub(super) devices: Vec<Device>,
    pub(super) trouble: Option<String>,
    pub(super) ptx: Option<String>,
    pub(super) loads: Vec<String>,
    /// Why the step did not get to its end.
    pub(super) failure: Option<String>,
    /// The step's process, which may still be letting go of the GPU.
    pub(super) process: Option<Tree>,
}

impl Step {
    pub(super) fn command(&self) -> std::io::Result<std::process::Command> {
        let mut command = std::process::Command::new(std::env::current_exe()?);
        command.arg(ARGUMENT).arg(serde_json::to_string(self)?);
        // Without the cache, each PTX load is a real one and leaves nothing behind.
        command
            .env("CUDA_CACHE_DISABLE", "1")
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        Ok(command)
    }

    pub(super) async fn run(self, environment: &[(String, String)]) -> Findings {
        let mut findings = Findings::default();
        let started = self.command().and_then(|mut command| {
            command.envs(environment.iter().cloned());
            Tree::spawn(Command::from(command))
        });
        findings.failure = match started {
            Ok(process) => findings.gather(process).await.err(),
            Err(error) => Some(format!("the probe could not start its child process: {error}")),
        };
        findings
    }
}

impl Findings {
    async fn gather(&mut self, mut process: Tree) -> Result<(), String> {
        let mut lines = BufReader::new(process.stdout()).split(b'\n');
        let mut doing = "starting".to_owned();
        loop {
            let hung = |_| {
                format!(
                    "the probe hung for {} while {doing}",
                    humantime::format_duration(patience())
                )
            };
            let Ok(Some(line)) = timeout(patience(), lines.next_segment()).await.map_err(hung)?
            else {
                let status = timeout(patience(), process.wait()).await.map_err(hung)?;
                return Err(format!("the probe crashed with {status} while {doing}"));
            };
            match serde_json::from_slice(&line) {
                Ok(Finding::Doing(what)) => doing = what,
                Ok(Finding::Facts(facts)) => self.facts.overlay(&facts),
                Ok(Finding::Devices(devices)) => self.devices = devices,
                Ok(Finding::Trouble(trouble)) => self.trouble = Some(trouble),
                Ok(Finding::Ptx(ptx)) => self.ptx = Some(ptx),
                Ok(Finding::Loads(answer)) => self.loads.push(answer),
                Ok(Finding::Done) => break,
                Err(_) => {}
            }
        }
        self.process = Some(process);
        Ok(())
    }
}
