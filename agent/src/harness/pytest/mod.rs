//! pytest, through a plugin that the agent carries and slips into whichever pytest the command starts.

pub(crate) mod advice;
mod conversation;
mod launch;
mod naming;
mod outcome;
mod protocol;
mod strays;

use std::ffi::OsString;
use std::path::Path;
use std::{fs, io};

use gpumatrix_matrix::config::Suite;
use miette::{bail, miette};
use tempfile::TempDir;
use tokio::process::Command;

use super::{Harness, Turn};
use crate::run::RunArgs;
use crate::run::context::Run;

pub(crate) const PLUGIN: &str = "pytest_gpumatrix";

const LAUNCHERS: [&str; 10] = [
    "compute-sanitizer",
    "conda",
    "env",
    "nice",
    "numactl",
    "pixi",
    "poetry",
    "taskset",
    "uv",
    "xvfb-run",
];

macro_rules! sources {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../../python/pytest_gpumatrix/", $name)))),*]
    };
}

const SOURCES: &[(&str, &str)] = &sources![
    "__init__.py",
    "accounts.py",
    "advice.py",
    "challenge.py",
    "collection.py",
    "context.py",
    "interpreter.py",
    "link.py",
    "process.py",
    "running.py"
];

pub(crate) struct Pytest {
    /// Holds the plugin, for `PYTHONPATH`.
    home: TempDir,
    /// Shared by all processes, so that ids made from sets come out the same in each.
    hash_seed: OsString,
}

fn is_pytest(word: &str) -> bool {
    let name = Path::new(word).file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    ["pytest", "py.test", "pytest-3", "-mpytest"].contains(&name.trim_end_matches(".exe"))
}

/// The arguments that pytest gets, if the command is one pytest, behind a launcher or not.
pub(super) fn own_arguments(command: &[String]) -> Option<&[String]> {
    // The first `pytest` of `uv run --with pytest pytest` is not the program.
    let position = command.iter().position(|word| is_pytest(word))?;
    let own = &command[position
        + 1
        + command[position + 1..].iter().take_while(|word| is_pytest(word)).count()..];
    // With no arguments to compare, `make pytest` and `sh ci.sh pytest` look like launchers too.
    let is_launcher = |word: &String| {
        LAUNCHERS
            .iter()
            .any(|launcher| Path::new(word).file_stem().is_some_and(|stem| stem == *launcher))
    };
    (!own.is_empty() || position == 0 || command[position - 1] == "-m" || is_launcher(&command[0]))
        .then_some(own)
}

impl Pytest {
    pub(super) fn new(suite: &Suite, arguments: &RunArgs) -> miette::Result<Self> {
        if arguments.jobs.get() > 1 {
            let Some(own) = own_arguments(&suite.command) else {
                bail!(
                    help = "in a script, wrap each pytest in `gpumatrix run -j N --`",
                    "-j needs a command that is one pytest or one GoogleTest program"
                );
            };
            let mut counts =
                own.iter().enumerate().filter_map(|(index, word)| match word.as_str() {
                    "-n" | "--numprocesses" => own.get(index + 1).map(String::as_str),
                    word => {
                        word.strip_prefix("--numprocesses=").or_else(|| word.strip_prefix("-n"))
                    }
                });
            if counts.next_back().is_some_and(|count| count != "0") {
                return Err(both_distribute());
            }
        }
        let home = unpack().map_err(|error| {
            miette!("the pytest plugin cannot be written to the temporary folder: {error}")
        })?;
        let given =
            std::env::var_os("PYTHONHASHSEED").filter(|seed| seed != "random" && !seed.is_empty());
        // Shards run in different jobs, which have nothing in common to draw a seed from.
        let drawn =
            || if arguments.shard.is_some() { 0 } else { std::process::id() }.to_string().into();
        Ok(Self { home, hash_seed: given.unwrap_or_else(drawn) })
    }

    fn inject(&self, command: &mut Command, address: &Path) {
        let appended = |name: &str, separator: &str, ours: &std::ffi::OsStr| {
            let mut value =
                std::env::var_os(name).filter(|value| !value.is_empty()).unwrap_or_default();
            if !value.is_empty() {
                value.push(separator);
            }
            value.push(ours);
            (name.to_owned(), value)
        };
        let separator = if cfg!(windows) { ";" } else { ":" };
        command.envs([
            appended("PYTHONPATH", separator, self.home.path().as_os_str()),
            appended("PYTEST_PLUGINS", ",", PLUGIN.as_ref()),
        ]);
        command.env("GPUMATRIX_AGENT", address).env("PYTHONHASHSEED", &self.hash_seed);
    }
}

fn both_distribute() -> miette::Report {
    miette!(
        help = "drop one of them; `-n 0` overrides an `-n` in addopts",
        "-j and xdist's -n both start workers"
    )
}

/// Lays the plugin out as an installed package, whose entry point survives a script that sets `PYTEST_PLUGINS`.
fn unpack() -> io::Result<TempDir> {
    let home = tempfile::Builder::new().prefix("gpumatrix-").tempdir()?;
    let (package, metadata) =
        (home.path().join(PLUGIN), home.path().join(format!("{PLUGIN}-0.dist-info")));
    fs::create_dir(&package)?;
    fs::create_dir(&metadata)?;
    SOURCES.iter().try_for_each(|(name, source)| fs::write(package.join(name), source))?;
    fs::write(
        metadata.join("METADATA"),
        format!("Metadata-Version: 2.1\nName: {PLUGIN}\nVersion: 0\n"),
    )?;
    fs::write(metadata.join("entry_points.txt"), format!("[pytest11]\n{PLUGIN} = {PLUGIN}\n"))?;
    Ok(home)
}

impl Harness for Pytest {
    async fn launch(&self, run: &Run<'_>, turn: Turn<'_>) {
        if let Err(error) = launch::launch(self, run, turn).await {
            run.command_failed(format!("the agent cannot listen for pytest: {error}"));
        }
    }
}
