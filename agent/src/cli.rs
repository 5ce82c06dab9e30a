//! The commands that both binaries have, and what both do on the way in and out.

use std::ffi::OsString;
use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};
use gpumatrix_host::files::write_json;
use gpumatrix_host::{block_on, console, load};
use gpumatrix_matrix::config::{Config, PartialConfig};
use gpumatrix_matrix::facts::FactSheet;
use gpumatrix_matrix::facts::catalog::{self, CATALOG};
use gpumatrix_matrix::verdict::Status;
use miette::{GraphicalReportHandler, GraphicalTheme, IntoDiagnostic, miette};

use crate::run::RunArgs;
use crate::{probe, run};

pub const EXIT_CODES: &str = "Exit codes (the first that applies):
  2  Wrong usage or configuration; nothing was run
  1  A test failed, crashed, timed out or poisoned the GPU, or the command failed with no test to blame
  4  Incomplete: a report is missing, unreadable or cut off, a test did not run, or a runner is not what its row says
  3  All else is well, but a strict xfail passed
  0  As expected";

/// Parses the arguments, runs `execute`, and turns what it returns into the exit code.
pub fn main<Cli: Parser>(execute: impl FnOnce(Cli) -> miette::Result<Status>) -> ExitCode {
    if probe::serve_if_asked() {
        return ExitCode::SUCCESS;
    }
    match execute(Cli::parse()) {
        Ok(status) => status.exit_code().into(),
        Err(error) => {
            let mut text = String::new();
            let handler = GraphicalReportHandler::new_themed(GraphicalTheme::unicode_nocolor())
                .with_wrap_lines(false);
            let _ = handler.render_report(&mut text, error.as_ref());
            console::say_plain(gpumatrix_matrix::text::bounded(&text, 40_000));
            ExitCode::from(2)
        }
    }
}

#[derive(Args)]
pub struct ConfigArgs {
    /// The config [default: the nearest gpumatrix.yml]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl ConfigArgs {
    pub fn load(&self) -> miette::Result<Config> {
        Ok(self.load_partial()?.whole()?)
    }

    pub fn load_partial(&self) -> miette::Result<PartialConfig> {
        Ok(load::partial_config(
            self.config.as_deref(),
            &std::env::current_dir().into_diagnostic()?,
        )?)
    }
}

#[derive(Subcommand)]
pub enum AgentCommand {
    /// Print the facts of this machine
    #[command(after_long_help = facts_help())]
    Probe(ProbeArgs),
    /// Probe, run a test command under the rules, and write a report
    Run(Box<RunArgs>),
    /// Be the far end of a sweep
    #[command(hide = true)]
    Serve,
    /// Tell a plain pytest what the rules expect
    #[command(hide = true)]
    Advise,
}

#[derive(Args)]
pub struct ProbeArgs {
    /// Print JSON, which `run --facts` accepts
    #[arg(long)]
    json: bool,
    /// The interpreter whose packages and NVRTC to look at [default: the one on PATH]
    #[arg(long, value_name = "EXE")]
    python: Option<OsString>,
}

impl AgentCommand {
    pub fn execute(self, config: &ConfigArgs) -> miette::Result<Status> {
        match self {
            Self::Run(arguments) => block_on(run::run(&arguments, &config.load()?)),
            Self::Advise => block_on(crate::harness::pytest::advice::advise(&config.load()?)),
            Self::Serve => block_on(crate::serve::serve()),
            Self::Probe(ProbeArgs { json, python }) => {
                let config = &config.load()?;
                let sheet = block_on(async {
                    probe::survey(config, python.as_deref())
                        .await
                        .map_err(|cause| miette!("{cause}"))
                })?;
                if json {
                    console::print(|out| write_json(out, &sheet))?;
                } else {
                    console::print_text(&facts_table(&sheet, config))?;
                }
                Ok(Status::Passed)
            }
        }
    }
}

fn facts_help() -> String {
    CATALOG.iter().fold("Facts:\n".to_owned(), |mut help, spec| {
        let _ = writeln!(help, "  {:24}{} ({})", spec.name, spec.meaning, spec.kind.describe());
        help
    })
}

/// Every named fact, and of the hundreds of attributes and packages those that the config mentions.
fn facts_table(sheet: &FactSheet, config: &Config) -> String {
    let named = CATALOG.iter().filter(|spec| spec.family().is_none()).map(|spec| spec.name);
    let is_family = |name: &&str| {
        !name.starts_with("row.")
            && catalog::lookup(name).is_some_and(|spec| spec.family().is_some())
    };
    let mut table = String::new();
    for name in named.chain(config.mentioned_facts().into_iter().filter(is_family)) {
        let _ = match (sheet.facts.get(name), sheet.facts.unknown.get(name)) {
            (Some(value), _) => writeln!(table, "{name:23} {value}"),
            (None, reason) => writeln!(
                table,
                "{name:23} unknown: {}",
                reason.map_or("not recorded", String::as_str)
            ),
        };
    }
    for device in sheet.devices.iter().skip(1) {
        let fact = |name| device.facts.get(name).map(ToString::to_string).unwrap_or_default();
        let _ = writeln!(
            table,
            "{:23} {}, sm {}",
            format!("device {}", device.index),
            fact("gpu.name"),
            fact("gpu.cc")
        );
    }
    table
}
