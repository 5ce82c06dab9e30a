//! The `gpumatrix` binary.

mod baseline;
mod budget;
mod commands;
mod github;
mod history;
mod s3;
mod sweep;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use gpumatrix_agent::cli::{self, AgentCommand, ConfigArgs};
use gpumatrix_host::console::print;
use gpumatrix_host::files::write_json;
use gpumatrix_matrix::verdict::Status;
use gpumatrix_templates::schema;

use commands::{
    audit, bot, check, explain, import, init, merge, plan, prune, ptx, publish, show, wait,
};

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
    /// List the rows that a commit must have reports for
    Plan(plan::Args),
    /// Merge reports and JUnit files into a matrix
    Merge(merge::Args),
    /// Print a matrix
    Show(show::Args),
    /// Put a matrix on GitHub: comment, check and step summary, or for a sweep the tracking issue
    Publish(publish::Args),
    /// In a workflow: fetch the run's reports, merge them, upload the matrix and publish it
    Gate(commands::gate::Args),
    /// Be the action's post step
    #[command(hide = true)]
    Upload(commands::upload::Args),
    /// For the action: fetch the budgeted plan of this job
    #[command(hide = true)]
    FetchPlan(commands::shared_plan::FetchArgs),
    /// Find stale xfails, tests that never run, and skips that are too broad
    Audit(audit::Args),
    /// Tell a test's verdict on every row, why, and since when
    Explain(explain::Args),
    /// Show where the minutes go, and what a budget would have caught
    Cost(commands::cost::Args),
    /// Run a tier on machines outside CI, over SSH, Slurm or any wrapper
    Sweep(commands::sweep::Args),
    /// Lint the config, with no hardware
    Check,
    /// Look at the repository, write a config, and print the steps to add to its workflows
    Init(init::Args),
    /// Answer a `/gpumatrix` comment
    Bot(bot::Args),
    /// Wait, until a deadline, for this workflow run's jobs of the planned rows
    Wait(wait::Args),
    /// Delete old matrices from a history
    Prune(prune::Args),
    /// Print the JSON Schema of a file or an output
    Schema {
        #[arg(value_parser = schema::ALL.map(|(name, _)| name))]
        name: String,
    },
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    cli::main(|Cli { config, command }| match command {
        Command::Agent(command) => command.execute(&config),
        Command::Ptx(arguments) => ptx::execute(&arguments),
        Command::Import(arguments) => import::execute(&arguments, &config.load()?),
        Command::Plan(arguments) => plan::execute(&arguments, &config.load()?),
        Command::Publish(arguments) => publish::execute(&arguments, &config.load()?),
        Command::Gate(arguments) => commands::gate::execute(&arguments, &config.load()?),
        Command::Upload(arguments) => commands::upload::execute(&arguments),
        Command::FetchPlan(arguments) => Ok(commands::shared_plan::fetch(&arguments, &config)),
        Command::Audit(arguments) => audit::execute(&arguments, &config.load()?),
        Command::Explain(arguments) => explain::execute(&arguments, &config.load()?),
        Command::Cost(arguments) => commands::cost::execute(&arguments, &config.load()?),
        Command::Sweep(arguments) => commands::sweep::execute(&arguments, &config.load()?),
        Command::Check => check::execute(config.load_partial()?),
        Command::Init(arguments) => init::execute(&arguments),
        Command::Bot(arguments) => bot::execute(&arguments, &config.load()?),
        Command::Wait(arguments) => wait::execute(&arguments, &config.load()?),
        Command::Prune(arguments) => prune::execute(&arguments),
        Command::Schema { name } => {
            print(|out| write_json(out, &schema::named(&name))).map(|()| Status::Passed)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(
                shell,
                &mut without_hidden(&Cli::command()),
                "gpumatrix",
                &mut script,
            );
            print(|out| out.write_all(&script)).map(|()| Status::Passed)
        }
        Command::Merge(arguments) => merge::execute(&arguments, &config.load()?),
        Command::Show(arguments) => show::execute(&arguments, &config.load()?),
    })
}

/// clap_complete would offer hidden commands too.
fn without_hidden(command: &clap::Command) -> clap::Command {
    let visible = command.get_subcommands().filter(|command| !command.is_hide_set());
    clap::Command::new("gpumatrix")
        .version(env!("CARGO_PKG_VERSION"))
        .args(command.get_arguments())
        .subcommands(visible)
}
