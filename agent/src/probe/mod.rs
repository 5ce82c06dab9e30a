//! Finds out what a machine is. The driver is only ever loaded in child processes: see [`step`].

mod compiler;
mod cuda;
mod gpu;
mod host;
mod ipc;
mod nvml;
pub(crate) mod python;
mod step;

use std::ffi::OsStr;
use std::path::Path;
use std::process::Stdio;

use gpumatrix_matrix::config::Config;
use gpumatrix_matrix::exit_status::ExitStatus;
use gpumatrix_matrix::facts::catalog::{self, FactGroup};
use gpumatrix_matrix::facts::{Device, FactSheet, Facts, Value};
use gpumatrix_matrix::plan::PlannedRow;
use gpumatrix_matrix::text::one_line;
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio::time::timeout;

pub(crate) use cuda::sticky_error;
use python::{Interpreter, PythonFacts};
pub use step::serve_if_asked;
use step::{Findings, Step, patience};

use crate::process::Tree;

pub struct Machine {
    pub sheet: FactSheet,
    /// Why tests could not use a GPU here, if they could not.
    pub trouble: Option<String>,
    process: Option<Tree>,
}

impl Machine {
    /// Probes the host, the driver and the devices.
    pub async fn probe() -> Self {
        let (gpu, nvml) = tokio::join!(Step::Gpu.run(&[]), Step::Nvml.run(&[]));
        let Findings { facts: of_gpu, mut devices, trouble, failure, process, .. } = gpu;
        let mut facts = host::survey(Path::new("/"), of_gpu.text("gpu.name"));
        facts.overlay(&of_gpu);
        facts.overlay(&nvml.facts);
        let is_native_linux = cfg!(unix) && facts.get("wsl") == Some(&Value::Bool(false));
        for device in &mut devices {
            add_nvml_facts(device, &nvml.devices, is_native_linux);
        }
        facts.known.extend(devices.first().map(|first| first.facts.clone()).unwrap_or_default());

        let without_nvml =
            nvml.trouble.or(nvml.failure).unwrap_or_else(|| "NVML does not say".into());
        facts.explain_missing(["driver.version"], &without_nvml);
        if !devices.is_empty() {
            facts.explain_missing(["gpu.driver_model", "gpu.mig"], &without_nvml);
        }
        let names = [FactGroup::Driver, FactGroup::Device, FactGroup::Ipc]
            .into_iter()
            .flat_map(catalog::names_in);
        facts.explain_missing(
            names,
            trouble.as_ref().or(failure.as_ref()).map_or("the driver does not say", String::as_str),
        );
        // A crash in a later trial leaves a GPU that has been seen to work.
        let got_no_context =
            facts.unknown.get("driver.ptx").is_some_and(|reason| !reason.contains("loading PTX"));
        let trouble = trouble.or(failure.filter(|_| got_no_context));
        Self { sheet: FactSheet::new(facts, devices), trouble, process }
    }

    /// Waits until the probe holds no context.
    async fn release(&mut self) {
        if let Some(process) = self.process.take() {
            process.finish().await;
        }
    }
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
    machine.release().await;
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
        let mut command = Command::new(crate::process::program(&words[0], config.folder()));
        command.args(&words[1..]).current_dir(config.folder());
        output_of(command)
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

/// Really loads each PTX file: `yes`, `no` with the driver's reason, or why that is unknown.
pub async fn load_ptx(files: impl Iterator<Item = &Path>) -> Vec<Result<String, String>> {
    let files: Vec<_> = files.map(Path::to_owned).collect();
    let mut answers = Vec::new();
    // A file that crashes the driver costs a new process for those after it.
    while answers.len() < files.len() {
        let found = Step::Load(files[answers.len()..].to_vec()).run(&[]).await;
        answers.extend(found.loads.into_iter().map(Ok));
        match (found.trouble, found.failure) {
            (None, Some(failure)) if failure.ends_with("loading it") => {
                answers.push(Ok(format!("no: {failure}")));
            }
            (trouble, failure) => {
                answers.resize(files.len(), Err(trouble.or(failure).unwrap_or_default()));
            }
        }
    }
    answers
}

/// Why the `expected` GPUs no longer work, if they do not.
pub(crate) async fn check_health(expected: usize) -> Option<String> {
    let found = Step::Health.run(&[]).await;
    if let Some(process) = found.process {
        process.finish().await;
    }
    let count = found.facts.get("gpu.count").and_then(Value::as_number).unwrap_or(0.0) as usize;
    found
        .trouble
        .or(found.failure)
        .or((count < expected).then(|| format!("only {count} of {expected} GPUs are left")))
}

/// What a command prints, if it succeeds in time.
async fn output_of(mut command: Command) -> Result<String, String> {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut process =
        Tree::spawn(command).map_err(|error| format!("it does not start: {error}"))?;
    let mut output = Vec::new();
    let finished = timeout(patience(), async {
        let _ = process.stdout().take(1 << 20).read_to_end(&mut output).await;
        process.wait().await
    });
    match finished.await {
        Ok(ExitStatus::SUCCESS) => Ok(String::from_utf8_lossy(&output).into_owned()),
        Ok(status) => Err(format!("it ended with {status}")),
        Err(_) => Err(format!("it did not finish in {}", humantime::format_duration(patience()))),
    }
}
