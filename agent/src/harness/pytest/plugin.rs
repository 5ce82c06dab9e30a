//! Puts the plugin where pytest finds it, and holds what all processes of a run share.

use std::ffi::{OsStr, OsString};
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::{fs, io};

use tempfile::TempDir;
use tokio::process::Command;

use crate::harness::event::ProcessId;
use crate::harness::launch::Context;
use crate::probe::python::PLUGIN;
use crate::process::Listener;

macro_rules! sources {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../../python/pytest_gpumatrix/", $name)))),*]
    };
}

const SOURCES: &[(&str, &str)] = &sources![
    "__init__.py",
    "advice.py",
    "challenge.py",
    "collection.py",
    "context.py",
    "controller.py",
    "coverage_data.py",
    "interpreter.py",
    "journal.py",
    "link.py",
    "phases.py",
    "process.py",
    "relay.py",
    "running.py",
    "shutdown.py",
    "ties.py",
    "variables.py",
    "worker.py"
];

pub(in crate::harness) struct Pytest {
    pub(super) context: Arc<Context>,
    /// Holds the plugin, for `PYTHONPATH`.
    home: TempDir,
    /// Holds the journals and the stacks.
    pub(super) scratch: PathBuf,
    /// For pytest-randomly, so that every process collects the same tests.
    pub(super) seed: u32,
    /// The same for ids that are made from sets.
    hash_seed: OsString,
    /// The file that `--junitxml` names.
    pub(in crate::harness) junit_file: OnceLock<PathBuf>,
    /// Nobody connects to it. It reserves a private address, beside which controllers listen.
    anchor: Listener,
}

impl Pytest {
    pub(in crate::harness) fn new(context: Arc<Context>) -> io::Result<Self> {
        let home = unpack()?;
        let scratch = home.path().join("scratch");
        fs::create_dir(&scratch)?;
        // Shards run in different jobs, which have only their commit in common.
        let seed = context
            .shard_seed
            .unwrap_or_else(|| RandomState::new().hash_one(std::process::id()) as u32);
        let given =
            context.variable("PYTHONHASHSEED").filter(|seed| seed != "random" && !seed.is_empty());
        let drawn = if context.shard_seed.is_some() { 0 } else { seed };
        let hash_seed = given.unwrap_or_else(|| drawn.to_string().into());
        let (junit_file, anchor) = (OnceLock::new(), Listener::bind()?);
        Ok(Self { context, home, scratch, seed, hash_seed, junit_file, anchor })
    }

    pub(in crate::harness) fn describe_seeds(&self) -> String {
        let (hash_seed, seed) = (self.hash_seed.display(), self.seed);
        format!(
            "PYTHONHASHSEED is {hash_seed}; pytest-randomly gets the seed {seed}, unless it is given one"
        )
    }

    /// Where `controller` listens for workers that run behind a launcher.
    pub(super) fn relay(&self, controller: ProcessId) -> PathBuf {
        let mut address = self.anchor.address().as_os_str().to_owned();
        address.push(format!("-{}", controller.launch.0));
        address.into()
    }

    pub(super) fn home(&self) -> &Path {
        self.home.path()
    }

    /// Makes any pytest that `command` starts load the plugin, and connect to `address`.
    pub(super) fn inject(&self, command: &mut Command, address: &Path) {
        let separator = if cfg!(windows) { ";" } else { ":" };
        command
            .env(
                "PYTHONPATH",
                appended(self.context.variable("PYTHONPATH"), separator, self.home().as_os_str()),
            )
            .env(
                "PYTEST_PLUGINS",
                appended(self.context.variable("PYTEST_PLUGINS"), ",", PLUGIN.as_ref()),
            )
            .env("GPUMATRIX_AGENT", address)
            .env("PYTHONHASHSEED", &self.hash_seed);
    }
}

fn appended(value: Option<OsString>, separator: &str, ours: &OsStr) -> OsString {
    let mut value = value.unwrap_or_default();
    if !value.is_empty() {
        value.push(separator);
    }
    value.push(ours);
    value
}

/// Lays the plugin out as an installed package, whose entry point survives a script that sets `PYTEST_PLUGINS`.
fn unpack() -> io::Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    // The journals hold what tests printed, with no secret masked.
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let home = builder.prefix("gpumatrix-").tempdir()?;
    let (package, metadata) =
        (home.path().join(PLUGIN), home.path().join(format!("{PLUGIN}-0.dist-info")));
    fs::create_dir(&package)?;
    fs::create_dir(&metadata)?;
    for (name, source) in SOURCES {
        fs::write(package.join(name), source)?;
    }
    fs::write(
        metadata.join("METADATA"),
        format!("Metadata-Version: 2.1\nName: {PLUGIN}\nVersion: 0\n"),
    )?;
    fs::write(metadata.join("entry_points.txt"), format!("[pytest11]\n{PLUGIN} = {PLUGIN}\n"))?;
    Ok(home)
}
