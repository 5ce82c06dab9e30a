//! `plan`: which rows a commit must have reports for, as a listing, a file or a job matrix.

use std::collections::HashSet;
use std::fmt::Write;
use std::path::PathBuf;

use gpumatrix_host::console::{print, print_text, say};
use gpumatrix_host::files::{read_text, write_json, write_whole};
use gpumatrix_host::load;
use gpumatrix_matrix::condition::{Condition, Vocabulary};
use gpumatrix_matrix::config::{Config, MatrixFile};
use gpumatrix_matrix::plan::{MOST_JOBS, Plan, PlannedRow};
use gpumatrix_matrix::text::{inert_json, some_of};
use gpumatrix_matrix::verdict::Status;
use gpumatrix_templates::plan as words;
use miette::{bail, miette};
use serde_json::json;

use super::shared_plan;
use crate::budget::BudgetArgs;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A matrix file that the project already has, a workflow, WORKFLOW#JOB, or - [default: the config's rows]
    matrix_file: Option<String>,
    #[command(flatten)]
    selection: JobSelection,
    /// Where to write the plan, for `merge --plan`
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    budget: BudgetArgs,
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
    /// The rows that the workflow kept of its matrix: a list or {"include": [...]}, or a list of several. [] asks for none
    #[arg(long, value_name = "JSON", env = "GPUMATRIX_ROWS", hide_env_values = true)]
    rows: Option<String>,
}

impl JobSelection {
    pub(crate) fn plan(&self, config: &Config) -> miette::Result<Plan> {
        let mut plan = self.plan_of(None, config)?;
        leave_to_sweeps(&mut plan);
        Ok(plan)
    }

    /// Where `--rows` lists the matrices of several jobs, how many of those say that they have no rows.
    pub(crate) fn empty_matrices(&self) -> usize {
        let json = self.rows.as_deref().unwrap_or_default();
        let matrices: Vec<serde_json::Value> = serde_json::from_str(json).unwrap_or_default();
        let empty = [serde_json::json!([]), serde_json::json!({"include": []})];
        matrices.iter().filter(|matrix| empty.contains(matrix)).count()
    }

    fn plan_of(&self, file: Option<&MatrixFile>, config: &Config) -> miette::Result<Plan> {
        let given = match (file, &self.rows) {
            (Some(_), Some(_)) => bail!("give either a matrix file or --rows (GPUMATRIX_ROWS)"),
            (Some(file), None) => load::rows(config, file)?,
            (None, Some(json)) => kept_rows(json, config)?,
            (None, None) if config.rows.is_empty() => bail!(
                help = "list them under `rows` in gpumatrix.yml, or name a matrix file, or give --rows",
                "there are no rows to plan"
            ),
            (None, None) => return self.selection.plan(config),
        };
        let mut plan = self.selection.plan_rows(&given, config)?;
        plan.asks_for_no_rows = given.is_empty();
        let planned: HashSet<_> = plan.rows.iter().map(|row| &row.id).collect();
        let mut of_tier = config
            .rows
            .iter()
            .filter(|row| plan.tier.as_ref().is_none_or(|tier| row.is_in_tier(tier)));
        plan.is_partial |= given.is_empty()
            || of_tier.any(|row| !planned.contains(&row.id) && !row.is_only_for_sweeps());
        Ok(plan)
    }
}

fn kept_rows(json: &str, config: &Config) -> miette::Result<Vec<PlannedRow>> {
    // A job that did not run has an empty output, and YAML would read `[A, ]` as `[A]`.
    if let Err(error) = serde_json::from_str::<serde::de::IgnoredAny>(json) {
        let cause = if json.trim().is_empty() {
            "is empty".into()
        } else {
            format!("is not JSON: {error}")
        };
        bail!(
            help =
                "see whether the job that computes the rows has run. To ask for no rows, give []",
            "--rows {cause}"
        );
    }
    Ok(config.rows_of(&MatrixFile::parse("--rows"), json, read_text)?)
}

/// GitHub refuses a job with no runner. These rows are not marked as left out, so a report of one still votes.
fn leave_to_sweeps(plan: &mut Plan) {
    let swept: Vec<_> =
        plan.rows.extract_if(.., |row| row.is_only_for_sweeps()).map(|row| row.id).collect();
    if !swept.is_empty() {
        say(format_args!(
            "left to sweeps, for having `launch` and no `runs_on`: {}",
            some_of(&swept, 5)
        ));
    }
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    /// A line for each cell that is planned to run, as far as the history knows them
    Jsonl,
    /// `matrix` and `count`, for GITHUB_OUTPUT
    Github,
}

/// The condition of a `--where`.
pub(crate) fn condition(text: &str, config: &Config) -> miette::Result<Condition> {
    parse_where(text, &config.vocabulary())
}

fn parse_where(text: &str, vocabulary: &Vocabulary) -> miette::Result<Condition> {
    Ok(Condition::parse(text, vocabulary).map_err(|error| error.within("--where", text))?)
}

impl Selection {
    pub(crate) fn plan(&self, config: &Config) -> miette::Result<Plan> {
        self.plan_rows(&config.rows, config)
    }

    fn plan_rows(&self, rows: &[PlannedRow], config: &Config) -> miette::Result<Plan> {
        let filter = self
            .filter
            .as_deref()
            .filter(|text| !text.trim().is_empty())
            .map(|text| parse_where(text, &config.vocabulary_with(rows)))
            .transpose()?;
        let plan = Plan::new(rows, &config.suite_names(), self.tier.as_deref(), filter.as_ref())
            .map_err(|cause| miette!("{cause}"))?;
        let is_undecided = |row: &&PlannedRow| {
            filter.as_ref().is_some_and(|filter| filter.evaluate(&row.presumed_facts()).is_none())
        };
        let undecided: Vec<_> = plan.rows.iter().filter(is_undecided).map(|row| &row.id).collect();
        if !undecided.is_empty() {
            say(format_args!(
                "only a probe could decide --where for {}, so they stay in the plan",
                some_of(&undecided, 5)
            ));
        }
        Ok(plan)
    }
}

pub(crate) fn execute(arguments: &Args, config: &Config) -> miette::Result<Status> {
    let file = arguments.matrix_file.as_deref().map(MatrixFile::parse);
    let inputs = config.files().chain(file.iter().map(|file| file.path.as_path()));
    super::refuse_to_overwrite(arguments.output.as_deref(), inputs)?;
    let mut plan = arguments.selection.plan_of(file.as_ref(), config)?;
    if matches!(arguments.format, Format::Github) || shared_plan::is_wanted() {
        leave_to_sweeps(&mut plan);
    }
    arguments.budget.apply(&mut plan, config)?;
    if let Some(allotment) = &plan.allotment {
        say(words::spending(allotment));
    }
    if shared_plan::is_wanted() {
        shared_plan::upload(&plan)?;
    }
    if let Some(path) = &arguments.output {
        write_whole(path, |out| write_json(out, &plan))?;
    }
    match arguments.format {
        Format::Text => print_text(&words::listing(&plan))?,
        Format::Jsonl => {
            let cells = match plan.allotment.take() {
                Some(allotment) => Some(allotment),
                None => arguments.budget.known_cells(&plan, config)?,
            };
            if let Some(cells) = cells {
                print(|out| words::write_cells(&cells, out))?;
            }
        }
        Format::Json => print(|out| write_json(out, &plan))?,
        Format::Github => {
            let outputs = job_outputs(&plan);
            super::append_to_job_file("GITHUB_OUTPUT", &outputs)?;
            print_text(&outputs)?;
        }
    }
    Ok(Status::Passed)
}

fn job_outputs(plan: &Plan) -> String {
    let matrix = |rows: &[PlannedRow]| {
        inert_json(
            &json!({"include": rows.iter().map(PlannedRow::job).collect::<Vec<_>>()}).to_string(),
        )
    };
    let unlabelled = plan.rows.iter().filter(|row| row.runs_on.is_empty());
    let unlabelled: Vec<_> = unlabelled.map(|row| &row.id).collect();
    if (1..plan.rows.len()).contains(&unlabelled.len()) {
        say(format_args!(
            "these rows have no `runs_on`, which GitHub needs for `matrix.runs_on`: {}",
            some_of(&unlabelled, 5)
        ));
    }
    let is_idle = |row: &PlannedRow| plan.allotment.as_ref().is_some_and(|it| it.is_idle(&row.id));
    let jobs: Vec<_> = plan.rows.iter().filter(|row| !is_idle(row)).cloned().collect();
    let mut parts = jobs.chunks(MOST_JOBS);
    let mut outputs =
        format!("matrix={}\ncount={}\n", matrix(parts.next().unwrap_or_default()), jobs.len());
    for (number, rows) in (2..).zip(parts) {
        say(format_args!(
            "GitHub makes at most {MOST_JOBS} jobs from a matrix, so the output `matrix_{number}` needs a job of its own"
        ));
        let _ = writeln!(outputs, "matrix_{number}={}", matrix(rows));
    }
    outputs
}
