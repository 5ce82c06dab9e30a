//! The action's post step: one artifact with the job's reports, and with how the job ended.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::time::Duration;

use gpumatrix_host::console::say;
use gpumatrix_host::environment::variable;
use gpumatrix_host::files::read_start;
use gpumatrix_host::{block_on, job_end};
use gpumatrix_matrix::completeness::JobStatus;
use gpumatrix_matrix::diagnostic::FileError;
use gpumatrix_matrix::report::{EXTENSION, Record};
use gpumatrix_matrix::text::counted;
use gpumatrix_matrix::verdict::Status;
use miette::IntoDiagnostic;
use walkdir::WalkDir;

use crate::github::archive;
use crate::github::artifact_service::ArtifactService;
use crate::github::artifacts::{REPORT_ARTIFACTS, STATUS_FILE};

/// GitHub ends a cancelled job by force after five minutes, and the upload needs some of them.
const TIME_TO_STOP: Duration = Duration::from_mins(1);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The job's folder of reports
    folder: PathBuf,
    /// The job's row, as the action was given it
    #[arg(long, default_value = "")]
    row: String,
    /// `job.status`
    #[arg(long)]
    status: String,
    /// `job.check_run_id`, which an older runner leaves empty
    #[arg(long, default_value = "")]
    job_id: String,
    #[arg(long, env = "GITHUB_RUN_ATTEMPT", default_value_t = 1)]
    attempt: u32,
}

pub(crate) fn execute(arguments: &Args) -> miette::Result<Status> {
    match job_end::stop_agents(&arguments.folder, TIME_TO_STOP) {
        Ok(true) => {}
        Ok(false) => say("an agent of this job is still running, so its report is cut off"),
        Err(error) => say(format_args!("agents that still run cannot be stopped: {error}")),
    }
    let mut files = reports_in(&arguments.folder)?;
    let ended = JobStatus {
        job: variable("GITHUB_JOB").unwrap_or_default(),
        id: arguments.job_id.parse().ok(),
        attempt: arguments.attempt,
        given_row: arguments.row.clone(),
        runner_os: variable("RUNNER_OS"),
        rows: files.iter().filter_map(|(_, report)| row_of(report)).collect::<BTreeSet<_>>(),
        has_reports: !files.is_empty(),
        status: arguments.status.clone(),
    };
    // Without reports, only a row's job has news: that it failed, or in a re-run that it no longer does.
    let has_news = !ended.given_row.is_empty() && (!ended.is_success() || ended.attempt > 1);
    if !ended.has_reports && !has_news {
        say("this job wrote no report, so there is nothing to upload");
        return Ok(Status::Passed);
    }
    let (name, count) = (artifact_name(&ended), counted(files.len(), "report"));
    files.push((STATUS_FILE.to_owned(), serde_json::to_vec(&ended).into_diagnostic()?));
    let archive = archive::pack(&files).into_diagnostic()?;
    block_on(async {
        if let Err(error) = ArtifactService::from_environment()?.upload(&name, &archive).await {
            say(format_args!(
                "this job's reports were not uploaded, so the gate lacks them: {error}"
            ));
            return Ok(Status::Incomplete);
        }
        say(format_args!("uploaded {count} and the job's status, {}, as {name}", ended.status));
        Ok(Status::Passed)
    })
}

/// Each one's name in the archive, and its contents. Other files have not been masked, and stay here.
fn reports_in(folder: &Path) -> Result<Vec<(String, Vec<u8>)>, FileError> {
    let mut reports = Vec::new();
    for entry in WalkDir::new(folder).sort_by_file_name() {
        let entry = entry.map_err(|error| FileError::new(folder, error))?;
        let path = entry.path();
        if entry.file_type().is_file() && path.extension().is_some_and(|it| it == EXTENSION) {
            let name = path.strip_prefix(folder).unwrap_or(path).to_string_lossy();
            reports.push((name.replace('\\', "/"), read_start(path, u64::MAX)?));
        }
    }
    Ok(reports)
}

/// `None` for a damaged report, which the gate will name.
fn row_of(report: &[u8]) -> Option<String> {
    match serde_json::Deserializer::from_slice(report).into_iter().next()? {
        Ok(Record::Report(header)) => Some(header.row),
        _ => None,
    }
}

/// The row is there for people. The random part keeps apart jobs that have all else in common.
fn artifact_name(ended: &JobStatus) -> String {
    let label = ended.rows.first().unwrap_or(&ended.job);
    let is_plain = |letter: &char| letter.is_ascii_alphanumeric() || "-_.".contains(*letter);
    let label: String = label.chars().filter(is_plain).take(100).collect();
    let random = RandomState::new().hash_one(std::process::id());
    format!("{REPORT_ARTIFACTS}{label}-{}-{random:016x}", ended.attempt)
}
