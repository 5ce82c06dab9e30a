//! The arguments of `run`.

use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use gpumatrix_host::console::say;
use gpumatrix_host::environment::is_github_actions;
use gpumatrix_host::load;
use gpumatrix_matrix::config::{Config, HarnessKind, parse_duration, parse_name};
use gpumatrix_matrix::facts::Facts;
use gpumatrix_matrix::plan::PlannedRow;
use gpumatrix_matrix::report::Shard;

const LOCAL: &str = "local";

/// Says which job a report is of. `import` has these too.
#[derive(Args)]
pub struct JobArgs {
    /// The row that this job stands for: an id, or `toJSON(matrix)`
    #[arg(long, value_name = "ID", env = "GPUMATRIX_ROW", default_value = LOCAL)]
    pub row: String,
    /// The suite [default: the config's only one, or else "default"]
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    pub suite: Option<String>,
    /// Declare the machine's facts instead of probing them
    #[arg(long, value_name = "FILE")]
    pub facts: Option<PathBuf>,
    /// The folder for the report
    #[arg(
        short,
        long,
        value_name = "DIR",
        env = "GPUMATRIX_REPORTS",
        default_value = "gpumatrix-reports"
    )]
    pub output: PathBuf,
    /// A higher attempt replaces the earlier ones whose tests it runs again
    #[arg(long, value_name = "N", env = "GITHUB_RUN_ATTEMPT", default_value_t = 1)]
    pub attempt: u32,
}

impl JobArgs {
    /// The job's row. If the config does not have it, that is said at once.
    pub fn row(&self, config: &Config) -> miette::Result<PlannedRow> {
        let row = load::row(config, &self.row)?;
        // A developer's own run names no row.
        let is_worth_saying = self.row != LOCAL || is_github_actions();
        if let Some(warning) = config.unplanned(&row).filter(|_| is_worth_saying) {
            say(format_args!("warning: {warning}"));
        }
        Ok(row)
    }

    /// The facts that stand in for a probe: those of `--facts`, or else the row's.
    pub fn declared(&self, row: &PlannedRow) -> miette::Result<Option<Facts>> {
        let given = self.facts.as_deref().map(load::facts).transpose()?;
        let mut declared = given.or_else(|| row.declared.clone());
        if let Some(facts) = &mut declared {
            facts.explain_undeclared();
        }
        Ok(declared)
    }

    pub fn suite<'a>(&'a self, config: &'a Config) -> &'a str {
        self.suite.as_deref().unwrap_or(config.default_suite())
    }
}

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub job: JobArgs,
    /// Run even if no GPU works
    #[arg(long)]
    pub allow_no_gpu: bool,
    /// The longest that one test may take; with --junit, the whole command [default: 10m; with --junit, none]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
    /// Try a failed test again, in a fresh process, up to N times
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub retries: u32,
    /// Run N workers, or with `auto` one for each core, and hand them tests as they go
    #[arg(short, long, value_name = "N|auto", default_value = "1", value_parser = jobs)]
    pub jobs: usize,
    /// Show each worker one GPU, in turn
    #[arg(long)]
    pub gpu_per_worker: bool,
    /// Run part I of N of the suite
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,
    /// Run only this row's share of a budgeted plan [env: GPUMATRIX_PLAN]
    #[arg(long, value_name = "FILE")]
    #[expect(clippy::doc_markdown, reason = "this is the help text")]
    pub plan: Option<PathBuf>,
    /// Order the work by this matrix's durations and failures [default: those of the last run here]
    #[arg(long, value_name = "MATRIX")]
    pub baseline: Option<PathBuf>,
    /// Import the JUnit files that the command writes
    #[arg(long, value_name = "GLOB")]
    pub junit: Vec<String>,
    /// With --junit: the command runs every test even after a failure, so excused failures explain its exit code
    #[arg(long)]
    pub runs_to_end: bool,
    /// Afterwards, run the skipped tests that the config lists under `challenge`, with no vote
    #[arg(long)]
    pub challenge_skips: bool,
    /// What the command runs: pytest or gtest [default: found out]
    #[arg(long, value_name = "NAME", value_parser = harness, value_hint = clap::ValueHint::Other)]
    pub harness: Option<HarnessKind>,
    /// Say what the command was taken for, each process that is started, and why
    #[arg(short, long)]
    pub verbose: bool,
    /// The test command [default: that of --suite, or of each suite in the config]
    #[arg(last = true, value_name = "COMMAND")]
    pub command: Vec<String>,
}

fn jobs(text: &str) -> Result<usize, String> {
    match text.parse::<NonZeroU16>() {
        Ok(count) => Ok(count.get().into()),
        Err(_) if text == "auto" => Ok(std::thread::available_parallelism().map_or(1, usize::from)),
        Err(_) => Err("expected a number of workers from 1 on, or auto".into()),
    }
}

fn harness(name: &str) -> Result<HarnessKind, String> {
    let found = HarnessKind::NAMES.into_iter().find(|&(known, _)| known == name);
    found
        .map(|(_, kind)| kind)
        .ok_or_else(|| "expected pytest or gtest; for anything else, use --junit".into())
}
