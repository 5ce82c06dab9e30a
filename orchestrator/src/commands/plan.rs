use std::fmt::Write;
use std::path::PathBuf;

use gpumatrix_host::console::{print, print_text, say};
use gpumatrix_host::files::{write_json, write_whole};
use gpumatrix_host::load;
use gpumatrix_matrix::condition::Condition;
use gpumatrix_matrix::config::Config;
use gpumatrix_matrix::plan::{Plan, PlannedRow};
use gpumatrix_matrix::text::{counted, inert_json};
use gpumatrix_matrix::verdict::Status;
use gpumatrix_templates::text::table;
use miette::{bail, miette};
use serde_json::{Value, json};

/// GitHub makes no more jobs from one matrix.
const MOST_JOBS: usize = 256;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A matrix file that the project already has [default: the config's rows]
    matrix_file: Option<PathBuf>,
    #[command(flatten)]
    selection: JobSelection,
    /// Where to write the plan, for `merge --plan`
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(clap::Args)]
pub(crate) struct Selection {
    /// Only the rows of this tier
    #[arg(long, value_name = "NAME")]
    pub(crate) tier: Option<String>,
    /// Leave out the rows that are known not to meet this, by their keys, `expect` or declared facts
    #[arg(long = "where", value_name = "CONDITION")]
    pub(crate) filter: Option<String>,
}

/// The rows that a workflow's jobs stand for.
#[derive(clap::Args)]
pub(crate) struct JobSelection {
    #[command(flatten)]
    selection: Selection,
}

impl JobSelection {
    pub(crate) fn plan(&self, config: &Config) -> miette::Result<Plan> {
        self.selection.plan(config)
    }
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    /// `matrix` and `count`, for GITHUB_OUTPUT
    Github,
}

/// The condition of a `--where`.
pub(crate) fn condition(text: &str, config: &Config) -> miette::Result<Condition> {
    Ok(Condition::parse(text, &config.vocabulary())
        .map_err(|error| error.within("--where", text))?)
}

impl Selection {
    pub(crate) fn plan(&self, config: &Config) -> miette::Result<Plan> {
        let filter = self
            .filter
            .as_deref()
            .filter(|text| !text.trim().is_empty())
            .map(|text| condition(text, config))
            .transpose()?;
        let plan =
            Plan::new(&config.rows, &config.suite_names(), self.tier.as_deref(), filter.as_ref())
                .map_err(|cause| miette!("{cause}"))?;
        let is_undecided = |row: &&PlannedRow| {
            filter.as_ref().is_some_and(|filter| filter.evaluate(&row.presumed_facts()).is_none())
        };
        let undecided: Vec<_> = plan.rows.iter().filter(is_undecided).map(|row| &row.id).collect();
        if !undecided.is_empty() {
            say(format_args!(
                "only a probe could decide --where for {}, so they stay in the plan",
                gpumatrix_matrix::text::some_of(&undecided, 5)
            ));
        }
        Ok(plan)
    }
}

pub(crate) fn execute(arguments: &Args, mut config: Config) -> miette::Result<Status> {
    match &arguments.matrix_file {
        Some(file) => config.rows = load::rows(&config, file)?,
        None if config.rows.is_empty() => bail!(
            help = "list them under `rows` in gpumatrix.yml, or name a matrix file",
            "there are no rows to plan"
        ),
        None => {}
    }
    super::refuse_to_overwrite(
        arguments.output.as_deref(),
        config.files().chain(arguments.matrix_file.as_deref()),
    )?;
    let plan = arguments.selection.plan(&config)?;
    if let Some(path) = &arguments.output {
        write_whole(path, |out| write_json(out, &plan))?;
    }
    match arguments.format {
        Format::Text => print_text(&listing(&plan))?,
        Format::Json => print(|out| write_json(out, &plan))?,
        Format::Github => {
            let outputs = job_outputs(&plan);
            super::append_to_job_file("GITHUB_OUTPUT", &outputs)?;
            print_text(&outputs)?;
        }
    }
    Ok(Status::Passed)
}

fn listing(plan: &Plan) -> String {
    let lines = plan.rows.iter().map(|row| {
        let vote = if row.required { "" } else { "no vote" };
        vec![row.id.clone(), row.tiers.join(", "), row.runs_on.join(", "), vote.to_owned()]
    });
    format!(
        "{}{}, {} left out\n",
        table(&lines.collect::<Vec<_>>()),
        counted(plan.rows.len(), "row"),
        plan.left_out.len()
    )
}

fn job_outputs(plan: &Plan) -> String {
    let matrix = |rows: &[PlannedRow]| {
        inert_json(&json!({"include": rows.iter().map(job).collect::<Vec<_>>()}).to_string())
    };
    let mut parts = plan.rows.chunks(MOST_JOBS);
    let mut outputs =
        format!("matrix={}\ncount={}\n", matrix(parts.next().unwrap_or_default()), plan.rows.len());
    for (number, rows) in (2..).zip(parts) {
        say(format_args!(
            "GitHub makes at most {MOST_JOBS} jobs from a matrix, so the output `matrix_{number}` needs a job of its own"
        ));
        let _ = writeln!(outputs, "matrix_{number}={}", matrix(rows));
    }
    outputs
}

/// A row as `matrix.*` sees it, with its keys nested as they were written.
fn job(row: &PlannedRow) -> Value {
    let mut job = json!({"id": row.id});
    if !row.runs_on.is_empty() {
        job["runs_on"] = json!(row.runs_on);
    }
    for (key, value) in &row.keys {
        match key.split_once('.') {
            Some((outer, inner)) if !job[outer].is_string() && !job[outer].is_array() => {
                job[outer][inner] = json!(value);
            }
            _ => job[key] = json!(value),
        }
    }
    job
}
