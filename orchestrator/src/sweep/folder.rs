//! The sweep's folder, which is all that `--resume` goes by.
//!
//! ```text
//! sweep.json            which code is being tested
//! matrix.gmx            the result, once there is one
//! rows/ROW/reports/     what has come back so far
//! rows/ROW/log          the output of the last attempt
//! rows/ROW/finished     there once the row needs no further attempt
//! ```

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use gpumatrix_host::files::{read_end, real, write_json, write_whole};
use gpumatrix_matrix::config::{Config, check_name};
use gpumatrix_matrix::diagnostic::FileError;
use gpumatrix_matrix::report::Origin;
use gpumatrix_matrix::text::{one_line, some_of};
use miette::bail;
use serde::{Deserialize, Serialize};

use super::source::{Checksums, checksums};

const STATE: &str = "sweep.json";
const START_AFRESH: &str = "start afresh without --resume";

/// What a sweep and its resumptions must have in common, for their rows to make one matrix.
#[derive(Serialize, Deserialize)]
struct State {
    commit: Option<String>,
    /// The workflow run that any of its rows ran in.
    run_id: Option<u64>,
    /// `None` if a version wrote it that kept no checksums.
    files: Option<Checksums>,
}

impl State {
    fn read(path: &Path) -> Result<Self, FileError> {
        let bytes = fs::read(path).map_err(|error| FileError::new(path, error))?;
        serde_json::from_slice(&bytes).map_err(|error| FileError::new(path, error))
    }

    fn check_can_resume(&self, earlier: &Self) -> miette::Result<()> {
        if earlier.commit != self.commit {
            let [then, now] =
                [earlier, self].map(|state| state.commit.as_deref().unwrap_or("no commit"));
            bail!(
                help = "check that commit out, or start afresh without --resume",
                "that sweep was of {then}, and this is {now}"
            );
        }
        if let (Some(then), Some(now)) = (earlier.run_id, self.run_id)
            && then != now
        {
            bail!(help = START_AFRESH, "that sweep was in workflow run {then}, and this is {now}");
        }
        let (Some(then), Some(now)) = (&earlier.files, &self.files) else {
            bail!(help = START_AFRESH, "that sweep is of an older version of gpumatrix");
        };
        let names: BTreeSet<_> = then.keys().chain(now.keys()).map(String::as_str).collect();
        let changed: Vec<_> =
            names.into_iter().filter(|&name| then.get(name) != now.get(name)).collect();
        if !changed.is_empty() {
            let changed = some_of(&changed, 5);
            bail!(help = START_AFRESH, "these files have changed since that sweep: {changed}");
        }
        Ok(())
    }
}

pub(crate) struct Folder {
    path: PathBuf,
    /// Held until the process ends, however it ends.
    _lock: File,
}

impl Folder {
    /// Takes the folder for a sweep of `origin`.
    pub(crate) fn open(
        path: &Path,
        origin: &Origin,
        config: &Config,
        resumes: bool,
    ) -> miette::Result<Self> {
        let failed = |error| FileError::new(path, error);
        let (state_file, rows) = (path.join(STATE), path.join("rows"));
        if resumes && !state_file.exists() {
            bail!("there is no sweep to resume in {}", path.display());
        } else if rows.exists() && !state_file.exists() {
            bail!(
                help = "choose another folder with -o",
                "{} is not a sweep's, so it is left alone",
                rows.display()
            );
        }
        fs::create_dir_all(path).map_err(failed)?;
        let lock = File::create(path.join("lock")).map_err(failed)?;
        if matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock)) {
            bail!("another sweep is running in {}", path.display());
        }
        let folder = Self { path: std::path::absolute(path).map_err(failed)?, _lock: lock };

        let files = Some(checksums(config, &real(path))?);
        let mut state = State { commit: origin.commit.clone(), run_id: origin.run_id, files };
        if resumes {
            let earlier = State::read(&state_file)?;
            state.check_can_resume(&earlier)?;
            state.run_id = state.run_id.or(earlier.run_id);
        }
        // If this sweep dies, nobody must publish the last one's matrix in its place.
        unless_absent(fs::remove_file(folder.matrix()))
            .map_err(|error| FileError::new(&folder.matrix(), error))?;
        if !resumes {
            unless_absent(fs::remove_dir_all(&rows)).map_err(failed)?;
        }
        write_whole(&state_file, |out| write_json(out, &state))?;
        Ok(folder)
    }

    pub(crate) fn matrix(&self) -> PathBuf {
        self.path.join("matrix.gmx")
    }

    pub(crate) fn row(&self, id: &str) -> RowFolder {
        RowFolder(self.path.join("rows").join(id))
    }
}

fn unless_absent(removal: io::Result<()>) -> io::Result<()> {
    match removal {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

const LOG: &str = "log";
const FINISHED: &str = "finished";
const ATTEMPT: &str = "attempt";
const SETTINGS: &str = "settings";
const SLURM_JOB_NAME: &str = "slurm-job-name";

pub(crate) struct RowFolder(PathBuf);

impl RowFolder {
    pub(crate) fn reports(&self) -> PathBuf {
        self.0.join("reports")
    }

    pub(crate) fn has_reports(&self) -> bool {
        self.reports().read_dir().is_ok_and(|mut files| files.next().is_some())
    }

    pub(super) fn is_finished(&self) -> bool {
        self.0.join(FINISHED).exists()
    }

    /// Forgets the row's results, unless they came from the settings that have this hash.
    pub(super) fn discard_unless_of(&self, settings: &str) -> Result<(), FileError> {
        if self.note(SETTINGS).as_deref() == Some(settings) {
            return Ok(());
        }
        unless_absent(fs::remove_file(self.0.join(FINISHED)))
            .and_then(|()| unless_absent(fs::remove_dir_all(self.reports())))
            .and_then(|()| self.set_note(SETTINGS, settings))
            .map_err(|error| FileError::new(&self.0, error))
    }

    /// The number of the attempt that starts. Its reports replace those of earlier ones as they come.
    pub(super) fn begin(&self) -> io::Result<u32> {
        fs::create_dir_all(self.reports())?;
        let attempt = self.note(ATTEMPT).and_then(|text| text.parse().ok()).unwrap_or(0) + 1;
        self.set_note(ATTEMPT, &attempt.to_string())?;
        File::create(self.0.join(LOG))?;
        Ok(attempt)
    }

    pub(super) fn finish(&self) -> io::Result<()> {
        unless_absent(fs::remove_file(self.0.join(SLURM_JOB_NAME)))?;
        File::create(self.0.join(FINISHED)).map(drop)
    }

    pub(super) fn log(&self) -> io::Result<File> {
        File::options().append(true).open(self.0.join(LOG))
    }

    /// The last two lines of the log, which is where ssh, srun and a failing command say why.
    pub(super) fn end_of_log(&self) -> Option<String> {
        let end = read_end(&self.0.join(LOG), 4096).ok()?;
        let end = String::from_utf8_lossy(&end);
        let lines: Vec<_> = end.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        let last = lines[lines.len().saturating_sub(2)..].join(" / ");
        (!last.is_empty()).then(|| one_line(&last, 4096))
    }

    /// Appends to a report, whose name comes from the other machine.
    pub(super) fn append(&self, name: &str, lines: &str) -> io::Result<()> {
        name.split('.').try_for_each(check_name).map_err(io::Error::other)?;
        let mut report =
            File::options().append(true).create(true).open(self.reports().join(name))?;
        report.write_all(lines.as_bytes())
    }

    /// The name of the Slurm job that may still be queued or running.
    pub(super) fn slurm_job_name(&self) -> Option<String> {
        self.note(SLURM_JOB_NAME).filter(|name| !name.is_empty())
    }

    pub(super) fn set_slurm_job_name(&self, name: &str) -> io::Result<()> {
        self.set_note(SLURM_JOB_NAME, name)
    }

    fn note(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.0.join(name)).ok()
    }

    fn set_note(&self, name: &str, text: &str) -> io::Result<()> {
        write_whole(&self.0.join(name), |out| out.write_all(text.as_bytes()))
            .map_err(io::Error::other)
    }
}
