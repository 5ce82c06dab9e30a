//! Each Slurm row is a job of its own, even when the sweep itself runs inside one.
//!
//! A job is known only by the unique name that we gave it. An id could be that of the user's job, in
//! which `srun --jobid` makes a mere step, and cancelling it would end work that we did not start.

use std::process::Stdio;
use std::time::Duration;

use gpumatrix_host::environment::{now, variable};
use tokio::process::Command;

use super::error::RowError;
use super::folder::RowFolder;

const SCANCEL_TIMEOUT: Duration = Duration::from_secs(8);

/// The variables that a user or a site sets. Inside a job, the other `SLURM_*` describe that job.
const SETTINGS: [&str; 11] = [
    "SLURM_ACCOUNT",
    "SLURM_CLUSTERS",
    "SLURM_CONF",
    "SLURM_CONF_SERVER",
    "SLURM_CONSTRAINT",
    "SLURM_JWT",
    "SLURM_PARTITION",
    "SLURM_QOS",
    "SLURM_RESERVATION",
    "SLURM_TIMELIMIT",
    "SLURM_WCKEY",
];

/// An `srun` that lacks only its command. The job's name is noted in the row's folder, for [`cancel`].
pub(super) fn srun(
    row: &str,
    arguments: &[String],
    folder: &RowFolder,
) -> Result<Command, RowError> {
    let name = format!("gpumatrix-{row}-{}-{}", now(), std::process::id());
    folder.set_slurm_job_name(&name).map_err(RowError::Folder)?;
    let mut srun = Command::new("srun");
    srun.arg("--ntasks=1").args(arguments).arg(format!("--job-name={name}"));
    // With these, srun would make a step of that job, and ignore the row's partition.
    if variable("SLURM_JOB_ID").or_else(|| variable("SLURM_JOBID")).is_some() {
        for (name, _) in std::env::vars_os() {
            if name.to_str().is_some_and(describes_a_job) {
                srun.env_remove(name);
            }
        }
    }
    Ok(srun)
}

fn describes_a_job(variable: &str) -> bool {
    let is_slurms = ["SLURM_", "SLURMD_", "SRUN_"].iter().any(|start| variable.starts_with(start));
    (is_slurms && !SETTINGS.contains(&variable)) || variable == "CUDA_VISIBLE_DEVICES"
}

/// Cancels the row's job, if it may still be queued or running.
pub(super) async fn cancel(folder: &RowFolder) {
    let Some(name) = folder.slurm_job_name() else { return };
    let mut scancel = Command::new("scancel");
    scancel.arg(format!("--name={name}"));
    scancel.stdin(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
    let _ = tokio::time::timeout(SCANCEL_TIMEOUT, scancel.status()).await;
}
