//! The parts of the probe that load foreign code, which may crash or hang.
//!
//! Each [`Step`] runs in a child process: this binary, started again. The child prints a [`Message`] for
//! each thing that it finds, and one before each [`Stage`]. So a crash or a hang costs only what came
//! after, and the parent knows where it happened.

use std::fmt;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use gpumatrix_host::environment::variable;
use gpumatrix_matrix::config::parse_duration;
use gpumatrix_matrix::exit_status::ExitStatus;
use gpumatrix_matrix::facts::{Device, Facts, Value};
use gpumatrix_matrix::ptx::Loads;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::time::timeout;

use super::{compiler, gpu, ipc, nvml};
use crate::process::Tree;

/// The first argument with which the binary starts itself for a step.
const ARGUMENT: &str = "probe-step";
const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(20);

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

/// What a step is doing.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Stage {
    Starting,
    /// Has the library's name.
    LoadingLibrary(String),
    InitialisingCuda,
    ReadingAttributes,
    CreatingContext,
    /// Has the ISA version.
    LoadingPtx(String),
    /// Has the fact's name.
    TryingIpc(String),
    LoadingFile,
    UsingGpu,
    InitialisingNvml,
    AskingNvml,
    Compiling,
}

impl Stage {
    /// Tells the parent.
    pub(super) fn enter(self) {
        Message::Stage(self).send();
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Starting => write!(f, "starting"),
            Self::LoadingLibrary(name) => write!(f, "loading {name}"),
            Self::InitialisingCuda => write!(f, "initialising the driver in cuInit"),
            Self::ReadingAttributes => write!(f, "reading the devices' attributes"),
            Self::CreatingContext => write!(f, "creating a context"),
            Self::LoadingPtx(isa) => write!(f, "loading PTX {isa}"),
            Self::TryingIpc(fact) => write!(f, "trying {fact}"),
            Self::LoadingFile => write!(f, "loading it"),
            Self::UsingGpu => write!(f, "using the GPU"),
            Self::InitialisingNvml => write!(f, "initialising NVML"),
            Self::AskingNvml => write!(f, "asking NVML"),
            Self::Compiling => write!(f, "compiling with NVRTC"),
        }
    }
}

/// One line from a step to its parent.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Message {
    Stage(Stage),
    Facts(Facts),
    Devices(Vec<Device>),
    /// The opening of the PTX that NVRTC wrote.
    Ptx(String),
    /// The answer for the next file.
    Loads(Loads),
    /// The last message, with the reason if the step could go no further.
    Done(Result<(), String>),
}

impl Message {
    pub(super) fn send(self) {
        print_line(&self);
    }
}

/// Sends the parent a fact, or the reason why it is unknown.
pub(super) fn send_fact(name: &str, value: Result<impl Into<Value>, impl fmt::Display>) {
    let mut facts = Facts::default();
    facts.record(name, value);
    Message::Facts(facts).send();
}

pub(super) fn print_line(message: &impl Serialize) {
    let line = serde_json::to_string(message).expect("messages are plain data");
    // The newline before it ends whatever the driver may have printed.
    let _ = writeln!(io::stdout(), "\n{line}");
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
    Message::Done(outcome).send();
    true
}

/// How long a step may stay silent.
pub(super) fn time_limit() -> Duration {
    let configured =
        variable("GPUMATRIX_PROBE_TIMEOUT").and_then(|text| parse_duration(&text).ok());
    configured.unwrap_or(DEFAULT_TIME_LIMIT)
}

/// Why a step did not get to its end.
#[derive(Debug, thiserror::Error)]
pub(super) enum StepError {
    #[error("the probe could not start its child process: {0}")]
    NotStarted(io::Error),
    /// The step's own words, such as that there is no driver.
    #[error("{0}")]
    GaveUp(String),
    #[error("the probe crashed with {0} while {1}")]
    Crashed(ExitStatus, Stage),
    #[error("the probe hung for {0} while {1}")]
    Hung(humantime::Duration, Stage),
}

impl StepError {
    /// The stage in which the step crashed or hung.
    pub(super) fn stage(&self) -> Option<&Stage> {
        match self {
            Self::Crashed(_, stage) | Self::Hung(_, stage) => Some(stage),
            Self::NotStarted(_) | Self::GaveUp(_) => None,
        }
    }
}

/// All that a step found before it ended, however it ended.
#[derive(Default)]
pub(super) struct StepOutput {
    pub(super) facts: Facts,
    pub(super) devices: Vec<Device>,
    pub(super) ptx: Option<String>,
    pub(super) loads: Vec<Loads>,
    pub(super) error: Option<StepError>,
    /// The step's process, which may still be letting go of the GPU.
    pub(super) process: Option<Tree>,
}

impl Step {
    pub(super) fn command(&self) -> io::Result<std::process::Command> {
        let mut command = std::process::Command::new(std::env::current_exe()?);
        command.arg(ARGUMENT).arg(serde_json::to_string(self)?);
        // Without the cache, each PTX load is a real one and leaves nothing behind.
        command.env("CUDA_CACHE_DISABLE", "1");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        Ok(command)
    }

    pub(super) async fn run(self, environment: &[(String, String)]) -> StepOutput {
        let mut output = StepOutput::default();
        let started = self.command().and_then(|mut command| {
            command.envs(environment.iter().cloned());
            Tree::spawn(Command::from(command))
        });
        match started {
            Ok(mut process) => {
                output.error = output.read_from(&mut process).await.err();
                output.process = Some(process);
            }
            Err(error) => output.error = Some(StepError::NotStarted(error)),
        }
        output
    }
}

impl StepOutput {
    async fn read_from(&mut self, process: &mut Tree) -> Result<(), StepError> {
        let mut lines = BufReader::new(process.stdout()).split(b'\n');
        let (mut stage, limit) = (Stage::Starting, time_limit());
        loop {
            let line = match timeout(limit, lines.next_segment()).await {
                Ok(Ok(Some(line))) => line,
                Ok(_) => match timeout(limit, process.wait()).await {
                    Ok(status) => return Err(StepError::Crashed(status, stage)),
                    Err(_) => return Err(StepError::Hung(limit.into(), stage)),
                },
                Err(_) => return Err(StepError::Hung(limit.into(), stage)),
            };
            match serde_json::from_slice(&line) {
                Ok(Message::Stage(next)) => stage = next,
                Ok(Message::Facts(facts)) => self.facts.overlay(&facts),
                Ok(Message::Devices(devices)) => self.devices = devices,
                Ok(Message::Ptx(ptx)) => self.ptx = Some(ptx),
                Ok(Message::Loads(answer)) => self.loads.push(answer),
                Ok(Message::Done(outcome)) => return outcome.map_err(StepError::GaveUp),
                // Something that the driver printed.
                Err(_) => {}
            }
        }
    }

    /// Ends the step's process, and waits until it holds no context, which may be the GPU's only one.
    pub(super) async fn release_gpu(&mut self) {
        if let Some(process) = self.process.take() {
            process.finish().await;
        }
    }
}
