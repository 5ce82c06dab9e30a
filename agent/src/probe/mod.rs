//! Finds out what a machine is, and changes nothing on it.
//!
//! | Module | Finds |
//! |---|---|
//! | `host` | The operating system and the kind of board |
//! | `gpu`, with `ptx` and `ipc` | What the CUDA driver says, and what really works when it is tried |
//! | `nvml` | What CUDA does not tell, such as the driver's release |
//! | `python`, with `compiler` | An interpreter's packages and NVRTC |
//!
//! A driver can crash or hang, so it is only ever loaded in a child process: see `step`.
//! What cannot be found out is unknown with a reason, and never false, since false skips tests.

mod command;
mod compiler;
mod cuda;
mod gpu;
mod host;
mod ipc;
mod nvml;
mod ptx;
pub(crate) mod python;
mod step;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use gpumatrix_matrix::config::Config;
use gpumatrix_matrix::facts::catalog::{self, FactGroup};
use gpumatrix_matrix::facts::{Device, FactSheet, Facts, Value};
use gpumatrix_matrix::plan::PlannedRow;
use gpumatrix_matrix::ptx::Loads;
use gpumatrix_matrix::text::one_line;
use tokio::process::Command;

pub(crate) use cuda::sticky_error;
use python::{Interpreter, PythonFacts};
pub use step::serve_if_asked;
use step::{Stage, Step, StepError};

use crate::process::Tree;

pub struct Machine {
    pub sheet: FactSheet,
    /// Why tests could not use a GPU here, if they could not.
    pub trouble: Option<String>,
    /// The probe's process, which may still be letting go of the GPU.
    process: Option<Tree>,
}

impl Machine {
    /// Probes the host, the driver and the devices.
    pub async fn probe() -> Self {
        let (gpu, nvml) = tokio::join!(Step::Gpu.run(&[]), Step::Nvml.run(&[]));
        let mut facts = host::survey(Path::new("/"), gpu.facts.text("gpu.name"));
        facts.overlay(&gpu.facts);
        facts.overlay(&nvml.facts);
        let is_native_linux = cfg!(unix) && facts.get("wsl") == Some(&Value::Bool(false));
        let mut devices = gpu.devices;
        for device in &mut devices {
            add_nvml_facts(device, &nvml.devices, is_native_linux);
        }
        facts.known.extend(devices.first().map(|first| first.facts.clone()).unwrap_or_default());

        let without_nvml = reason(nvml.error.as_ref(), "NVML does not say");
        facts.explain_missing(["driver.version"], &without_nvml);
        if !devices.is_empty() {
            facts.explain_missing(["gpu.driver_model", "gpu.mig"], &without_nvml);
        }
        let without_driver = reason(gpu.error.as_ref(), "the driver does not say");
        for group in [FactGroup::Driver, FactGroup::Device, FactGroup::Ipc] {
            facts.explain_missing(catalog::names_in(group), &without_driver);
        }
        let trouble =
            gpu.error.filter(|error| !is_in_a_trial(error)).map(|error| error.to_string());
        Self { sheet: FactSheet::new(facts, devices), trouble, process: gpu.process }
    }
}

fn reason(error: Option<&StepError>, otherwise: &str) -> String {
    error.map_or_else(|| otherwise.to_owned(), ToString::to_string)
}

/// The trials come after a context was made, so a crash in one leaves a GPU that has been seen to work.
fn is_in_a_trial(error: &StepError) -> bool {
    matches!(error.stage(), Some(Stage::LoadingPtx(_) | Stage::TryingIpc(_)))
}

/// CUDA and NVML number devices differently, so they are matched by UUID.
fn add_nvml_facts(device: &mut Device, known_to_nvml: &[Device], is_native_linux: bool) {
    let same = |other: &&Device| {
        other
            .uuid
            .as_ref()
            .zip(device.uuid.as_ref())
            .is_some_and(|(theirs, ours)| theirs.ends_with(ours))
    };
    let only = known_to_nvml.first().filter(|_| known_to_nvml.len() == 1);
    if let Some(twin) = known_to_nvml.iter().find(same).or(only) {
        device.facts.extend(twin.facts.clone());
    }
    // An instance has a UUID of its own, which NVML's list lacks.
    if device.facts.get("gpu.name").is_some_and(|name| name.to_string().contains(" MIG ")) {
        device.facts.insert("gpu.mig".into(), true.into());
    }
    if is_native_linux {
        device.facts.insert("gpu.driver_model".into(), "none".into());
    }
}

/// Everything that `gpumatrix probe` prints. `Err` says why the `python` that was asked for is of no use.
pub async fn survey(config: &Config, python: Option<&OsStr>) -> Result<FactSheet, String> {
    let of_python = async {
        let usual = OsStr::new(if cfg!(windows) { "python" } else { "python3" });
        match (Interpreter::ask(python.unwrap_or(usual)).await, python) {
            (Ok(interpreter), _) => Ok(interpreter.survey().await),
            (Err(cause), Some(python)) => Err(format!("--python {}: {cause}", python.display())),
            (Err(cause), None) => {
                Ok(PythonFacts::unknown(&format!("{}: {cause}", usual.display())))
            }
        }
    };
    let (Machine { mut sheet, .. }, of_python) = tokio::join!(Machine::probe(), of_python);
    sheet.facts.overlay(&of_python?.on(&sheet.facts, &config.mentioned_facts()));
    sheet.facts.overlay(&configured(config).await);
    Ok(sheet)
}

/// What rules see of a row's machine before any session starts. Only facts that are not `declared` are probed.
pub(crate) async fn for_row(row: &PlannedRow, declared: Option<Facts>, config: &Config) -> Machine {
    let mut machine = match declared {
        Some(facts) => {
            Machine { sheet: FactSheet::new(facts, Vec::new()), trouble: None, process: None }
        }
        None => Machine::probe().await,
    };
    // The tests may need the only context that the GPU allows.
    if let Some(process) = machine.process.take() {
        process.finish().await;
    }
    let mut facts = configured(config).await;
    facts.overlay(&machine.sheet.facts);
    facts.overlay(&row.facts());
    machine.sheet.facts = facts;
    machine
}

/// The `env` facts that the config mentions, and its `custom` facts.
async fn configured(config: &Config) -> Facts {
    let mut facts = variables(&config.mentioned_facts(), |name| std::env::var(name).ok());
    let answers = config.custom.values().map(|words| {
        let mut command = Command::new(crate::process::program(
            &words[0],
            config.folder(),
            std::env::var_os("PATH"),
        ));
        command.args(&words[1..]).current_dir(config.folder());
        command::output_of(command)
    });
    for (name, answer) in config.custom.keys().zip(futures_util::future::join_all(answers).await) {
        facts.record(&format!("custom.{name}"), answer.map(|output| one_line(&output, 1000)));
    }
    facts
}

/// The `env` facts among `mentioned`.
pub(crate) fn variables(mentioned: &[&str], lookup: impl Fn(&str) -> Option<String>) -> Facts {
    let mut facts = Facts::default();
    for fact in mentioned {
        if let Some(name) = catalog::argument(fact, "env") {
            facts.set(fact, lookup(name).map_or(Value::Absent, Value::Text));
        }
    }
    facts
}

/// Whether each PTX file loads here, found out by loading it.
pub async fn load_ptx(files: &[PathBuf]) -> Vec<Loads> {
    let mut answers = Vec::new();
    while answers.len() < files.len() {
        let mut output = Step::Load(files[answers.len()..].to_vec()).run(&[]).await;
        output.release_gpu().await;
        answers.extend(output.loads);
        let unknown = Loads::Unknown(reason(output.error.as_ref(), "the driver does not say"));
        match output.error.as_ref().and_then(StepError::stage) {
            // The files after the one that took the process down get a new one.
            Some(Stage::LoadingFile) => answers.push(unknown),
            _ => answers.resize(files.len(), unknown),
        }
    }
    answers
}

/// Why the `expected` GPUs no longer work, if they do not.
pub(crate) async fn check_health(expected: usize) -> Option<String> {
    let mut output = Step::Health.run(&[]).await;
    output.release_gpu().await;
    if let Some(error) = output.error {
        return Some(error.to_string());
    }
    let count = output.facts.get("gpu.count").and_then(Value::as_number).unwrap_or(0.0) as usize;
    (count < expected).then(|| format!("only {count} of {expected} GPUs are left"))
}
