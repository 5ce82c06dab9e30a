//! The facts that depend on the tests' own interpreter.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use gpumatrix_matrix::facts::catalog::{self, FactGroup};
use gpumatrix_matrix::facts::{Facts, Value};
use gpumatrix_matrix::ptx::{Header, Isa, Loads};
use serde::Deserialize;
use tokio::process::Command;

use super::compiler::Candidates;
use super::step::Step;

/// Our own pytest plugin, which is no fact of the machine.
pub(crate) const PLUGIN: &str = "pytest_gpumatrix";
const DESCRIBE_SOURCE: &str = include_str!("../../python/pytest_gpumatrix/interpreter.py");

/// What the plugin's `interpreter.py` says.
#[derive(Debug, Deserialize)]
pub(crate) struct Interpreter {
    version: String,
    free_threaded: bool,
    pub(crate) path: Vec<PathBuf>,
    pub(crate) environment: BTreeMap<String, String>,
}

/// An interpreter's facts, before it is known which driver they meet.
pub(crate) struct PythonFacts {
    facts: Facts,
    emitted: Option<Header>,
}

impl Interpreter {
    pub(super) async fn ask(executable: &OsStr) -> Result<Self, String> {
        let mut command = Command::new(executable);
        command.args(["-c", DESCRIBE_SOURCE]);
        let output = super::command::output_of(command).await?;
        serde_json::from_str(output.lines().next_back().unwrap_or_default())
            .map_err(|_| "it is not a Python 3 interpreter".into())
    }

    pub(crate) async fn survey(&self) -> PythonFacts {
        let mut facts = Facts::default();
        // Earlier entries of the path shadow later ones.
        for (name, version) in self.path.iter().rev().flat_map(|folder| packages_in(folder)) {
            facts.set(&catalog::package(&name), version);
        }
        facts.set("python.version", self.version.as_str());
        facts.set("python.free_threaded", self.free_threaded);
        let loader_path = ["LD_LIBRARY_PATH", "PATH"]
            .map(|name| (name.to_owned(), self.environment.get(name).cloned().unwrap_or_default()));
        let found = Step::Compilers(Candidates::of(self, &facts)).run(&loader_path).await;
        facts.overlay(&found.facts);
        if let Some(error) = found.error {
            facts.explain_missing(["nvrtc.version", "nvjitlink.version"], &error.to_string());
        }
        PythonFacts { facts, emitted: found.ptx.and_then(|ptx| Header::parse(&ptx).ok()) }
    }
}

impl PythonFacts {
    pub(super) fn unknown(reason: &str) -> Self {
        let mut facts = Facts::default();
        facts.explain_missing(catalog::names_in(FactGroup::Python), reason);
        Self { facts, emitted: None }
    }

    /// The facts on `machine`. What that declares stands, and each of the `mentioned` packages gets an answer.
    pub(crate) fn on(self, machine: &Facts, mentioned: &[&str]) -> Facts {
        let Self { mut facts, emitted } = self;
        if facts.get("python.version").is_some() {
            for &package in
                mentioned.iter().filter(|fact| catalog::argument(fact, "package").is_some())
            {
                facts.known.entry(package.to_owned()).or_insert(Value::Absent);
            }
        }
        let listed = |version| Some(Header { isa: Isa::of_cuda(version)?, target: None });
        let header = match machine.text("nvrtc.version") {
            Some(declared) => listed(declared),
            None => emitted.or_else(|| listed(facts.text("nvrtc.version")?)),
        };
        let loadable = match header.map(|header| header.loads_on(machine)) {
            Some(Loads::Yes) => Ok(true),
            Some(Loads::No(_)) => Ok(false),
            Some(Loads::Unknown(reason)) => Err(reason),
            None => Err(facts.describe("nvrtc.version")),
        };
        facts.record("ptx.loadable", loadable);
        facts.known.retain(|name, _| !machine.known.contains_key(name));
        facts.unknown.retain(|name, _| !machine.known.contains_key(name));
        facts
    }
}

/// Names and versions, from the names of the metadata folders: nothing is imported.
fn packages_in(folder: &Path) -> Vec<(String, String)> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let packages = entries.filter_map(|entry| {
        let file_name = entry.file_name().into_string().ok()?;
        let stem =
            file_name.strip_suffix(".dist-info").or_else(|| file_name.strip_suffix(".egg-info"))?;
        let mut parts = stem.split('-').map(str::to_owned);
        let name = parts.next()?;
        // A package that setuptools installed for development keeps its version inside.
        let version = parts.next().or_else(|| {
            let metadata = std::fs::read_to_string(entry.path().join("PKG-INFO")).ok()?;
            metadata.lines().find_map(|line| Some(line.strip_prefix("Version: ")?.to_owned()))
        })?;
        Some((name, version))
    });
    packages.filter(|(name, _)| name != PLUGIN).collect()
}
