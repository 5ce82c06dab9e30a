//! A budgeted plan's way through a workflow run: `plan` uploads it, each test job fetches it, and `gate` merges under it.
//!
//! Its artifact is `gpumatrix-plan-SCOPE-ATTEMPT-HASH`. The *scope* is a hash of its tier and rows, so that one run
//! can have several. Of one scope, only the latest attempt's counts: a second `plan` may have seen another history.
//! For the same reason a full plan is uploaded too, if it takes the place of an earlier one.
//!
//! Running more than a plan asks is always right. So a test job that is in any doubt runs everything, while the gate
//! is incomplete unless it has the very plan that spared a cell.

use std::collections::BTreeMap;
use std::path::PathBuf;

use gpumatrix_agent::cli::ConfigArgs;
use gpumatrix_host::block_on;
use gpumatrix_host::console::say;
use gpumatrix_host::environment::variable;
use gpumatrix_host::files::{read_text, write_json, write_whole};
use gpumatrix_matrix::matrix::Matrix;
use gpumatrix_matrix::plan::Plan;
use gpumatrix_matrix::problem::{Problem, ProblemKind};
use gpumatrix_matrix::text::one_line;
use gpumatrix_matrix::verdict::Status;
use miette::{IntoDiagnostic, bail, miette};
use xxhash_rust::xxh3::xxh3_64;

use crate::github::archive::{self, Archive};
use crate::github::artifact_service::{ArtifactService, Listed};

const PLAN_ARTIFACTS: &str = "gpumatrix-plan-";
const OF_OTHER_ROWS: &str = "the run's budget was planned for another tier or other rows, so this gate expects \
    a full run; give `plan` and `gate` the same --tier, --where and --rows";

/// The latest plan of each scope.
struct Plans(BTreeMap<String, Listed>);

impl Plans {
    async fn list(service: &ArtifactService) -> miette::Result<Self> {
        let mut found = Vec::new();
        for artifact in service.list().await? {
            let rest = artifact.name.strip_prefix(PLAN_ARTIFACTS).unwrap_or_default();
            if let [scope, attempt, hash] = rest.split('-').collect::<Vec<_>>()[..]
                && let Ok(attempt) = attempt.parse::<u32>()
            {
                found.push(((attempt, hash.to_owned()), scope.to_owned(), artifact));
            }
        }
        found.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(Self(found.into_iter().map(|(_, scope, artifact)| (scope, artifact)).collect()))
    }
}

/// What a gate and its plan must have in common.
fn tier_and_rows(plan: &Plan) -> (&Option<String>, Vec<&String>) {
    let mut rows: Vec<_> = plan.rows.iter().map(|row| &row.id).collect();
    rows.sort();
    (&plan.tier, rows)
}

fn scope(plan: &Plan) -> String {
    format!("{:016x}", xxh3_64(serde_json::json!(tier_and_rows(plan)).to_string().as_bytes()))
}

async fn download(service: &ArtifactService, artifact: &Listed) -> miette::Result<Plan> {
    let read = |bytes| {
        let file = Archive::open(bytes)?.read(0).map_err(|error| error.to_string())?;
        Plan::parse(&String::from_utf8_lossy(&file))
    };
    let plan = service.download(artifact).await.map_err(|error| error.to_string()).and_then(read);
    plan.map_err(|cause| miette!("artifact {}: {cause}", one_line(&artifact.name, 200)))
}

/// Whether the action runs `plan`, on a server that has artifacts.
pub(super) fn is_wanted() -> bool {
    variable("GPUMATRIX_SHARE_PLAN").is_some()
}

/// An error must fail the step, or the jobs could go on under an earlier attempt's plan.
pub(super) fn upload(plan: &Plan) -> miette::Result<()> {
    let attempt = variable("GITHUB_RUN_ATTEMPT").and_then(|it| it.parse().ok()).unwrap_or(1_u32);
    let service = ArtifactService::from_environment();
    if plan.allotment.is_none() && (attempt == 1 || service.is_err()) {
        return Ok(());
    }
    let file = serde_json::to_vec(plan).into_diagnostic()?;
    let name = format!("{PLAN_ARTIFACTS}{}-{attempt}-{:016x}", scope(plan), xxh3_64(&file));
    let uploaded = block_on(async {
        let service = service?;
        let is_news = match Plans::list(&service).await?.0.get(&scope(plan)) {
            Some(latest) => latest.name != name,
            None => plan.allotment.is_some(),
        };
        if is_news {
            let archive = archive::pack(&[("plan.json".to_owned(), file)]).into_diagnostic()?;
            service.upload(&name, &archive).await?;
            say(format_args!("uploaded the plan as {name}"));
        }
        Ok(())
    });
    uploaded.map_err(|error| miette!("the plan was not uploaded, so no job can follow it: {error}"))
}

/// What a gate has found among the run's plans.
pub(super) enum Found {
    OwnOrNone,
    /// Each is of another tier or other rows, so this gate expects a full run.
    OnlyOthers,
    Unreadable(miette::Report),
}

/// Gives a gate's `own` plan the allotment that the jobs ran under. What it expects of each row stays its own.
pub(super) async fn add_allotment(service: &ArtifactService, own: &mut Plan) -> Found {
    let found = async {
        let Plans(plans) = Plans::list(service).await?;
        let Some(artifact) = plans.get(&scope(own)) else {
            return Ok(if plans.is_empty() { Found::OwnOrNone } else { Found::OnlyOthers });
        };
        let plan = download(service, artifact).await?;
        if tier_and_rows(&plan) != tier_and_rows(own) {
            bail!("artifact {} has other rows than its name says", one_line(&artifact.name, 200));
        }
        own.allotment = plan.allotment;
        Ok(Found::OwnOrNone)
    };
    found.await.unwrap_or_else(Found::Unreadable)
}

impl Found {
    pub(super) fn problem(&self, matrix: &Matrix) -> Option<Problem> {
        let lacks_cells = matrix
            .all_problems()
            .any(|(_, it)| matches!(it.kind, ProblemKind::LeftOut | ProblemKind::Missing));
        match self {
            Self::OwnOrNone => None,
            Self::OnlyOthers => {
                lacks_cells.then(|| Problem::new(ProblemKind::Mismatch, OF_OTHER_ROWS))
            }
            Self::Unreadable(error) => {
                let message = format!("the run's plan is not known: {error}");
                Some(Problem::new(ProblemKind::Unreadable, message))
            }
        }
    }
}

#[derive(clap::Args)]
pub(crate) struct FetchArgs {
    /// Where to write the plan, if this job has one
    file: PathBuf,
    /// The job's row, as the action was given it
    #[arg(long, default_value = "")]
    row: String,
}

pub(crate) fn fetch(arguments: &FetchArgs, config: &ConfigArgs) -> Status {
    let written = block_on(for_job(&arguments.row, config)).and_then(|plan| {
        if let Some(plan @ Plan { allotment: Some(allotment), .. }) = &plan {
            write_whole(&arguments.file, |out| write_json(out, plan))?;
            say(format_args!("this job runs its share of {}", one_line(&allotment.budget, 60)));
        }
        Ok(())
    });
    if let Err(error) = written {
        say(format_args!("this job runs all its tests, since its plan is not known: {error}"));
    }
    Status::Passed
}

async fn for_job(row: &str, config: &ConfigArgs) -> miette::Result<Option<Plan>> {
    let service = ArtifactService::from_environment()?;
    let mut plans = Vec::new();
    for artifact in Plans::list(&service).await?.0.values() {
        plans.push(download(&service, artifact).await?);
    }
    if plans.len() > 1 && !row.is_empty() {
        let row = config.load()?.row(row, variable("RUNNER_OS").as_deref(), read_text)?;
        plans.retain(|plan| plan.row(&row.id).is_some());
    }
    if plans.len() > 1 {
        bail!("{} plans of this run may have its row", plans.len());
    }
    Ok(plans.pop())
}
