//! The binary for runners: `probe` and `run`, with no HTTP or TLS.

use std::process::ExitCode;

use clap::Parser;
use gpumatrix_agent::cli::{self, AgentCommand, ConfigArgs};

/// Probes a GPU runner and supervises its test suite
#[derive(Parser)]
#[command(version, after_help = cli::EXIT_CODES)]
struct Cli {
    #[command(flatten)]
    config: ConfigArgs,
    #[command(subcommand)]
    command: AgentCommand,
}

fn main() -> ExitCode {
    cli::main(|cli: Cli| cli.command.execute(&cli.config))
}
