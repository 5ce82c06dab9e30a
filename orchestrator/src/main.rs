//! The `gpumatrix` binary.

mod commands;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use gpumatrix_agent::cli::{self, AgentCommand, ConfigArgs};

use commands::{import, merge, ptx, show};

/// Which test ran where, what was expected there, and what is no longer true
#[derive(Parser)]
#[command(version, after_help = cli::EXIT_CODES)]
struct Cli {
    #[command(flatten)]
    config: ConfigArgs,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Agent(AgentCommand),
    /// Tell the ISA version and target of PTX files, and whether they load here
    Ptx(ptx::Args),
    /// Turn JUnit files into a report
    Import(import::Args),
    /// Merge reports and JUnit files into a matrix
    Merge(merge::Args),
    /// Print a matrix
    Show(show::Args),
}

fn main() -> ExitCode {
    cli::main(|Cli { config, command }| match command {
        Command::Agent(command) => command.execute(&config.load()?),
        Command::Ptx(arguments) => ptx::execute(&arguments),
        Command::Import(arguments) => import::execute(&arguments, &config.load()?),
        Command::Merge(arguments) => merge::execute(&arguments, &config.load()?),
        Command::Show(arguments) => show::execute(&arguments, &config.load()?),
    })
}
