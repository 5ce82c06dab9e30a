//! The sweep's folder: `rows/ROW/` has the row's reports, its log and how far it got.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use gpumatrix_host::files::{read_end, read_text, write_json, write_whole};
use gpumatrix_matrix::config::check_name;
use gpumatrix_matrix::diagnostic::FileError;
use gpumatrix_matrix::report::Origin;
use gpumatrix_matrix::text::one_line;
use miette::bail;

const STATE: &str = "sweep.json";

pub(crate) struct Folder {
    path: PathBuf,
    /// Held until the process ends, however it ends.
    _lock: File,
}

impl Folder {
    /// Takes the folder for a sweep of `origin`.
    pub(crate) fn open(path: &Path, origin: &Origin, resumes: bool) -> miette::Result<Self> {
        let failed = |error| FileError::new(path, error);
        let (state, rows) = (path.join(STATE), path.join("rows"));
        if resumes && !state.exists() {
            bail!("there is no sweep to resume in {}", path.display());
        } else if rows.exists() && !state.exists() {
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
        if resumes {
            check_is_same_code(&state, origin)?;
        }
        // If this sweep dies, nobody must publish the last one's matrix in its place.
        unless_absent(fs::remove_file(folder.matrix()))
            .map_err(|error| FileError::new(&folder.matrix(), error))?;
        if !resumes {
            unless_absent(fs::remove_dir_all(&rows)).map_err(failed)?;
            write_whole(&state, |out| write_json(out, origin))?;
        }
        Ok(folder)
    }

    pub(crate) fn matrix(&self) -> PathBuf {
        self.path.join("matrix.gmx")
    }

    pub(crate) fn row(&self, id: &str) -> RowFolder {
        RowFolder(self.path.join("rows").join(id))
    }
}

fn check_is_same_code(state: &Path, origin: &Origin) -> miette::Result<()> {
    let earlier: Origin =
        serde_json::from_str(&read_text(state)?).map_err(|error| FileError::new(state, error))?;
    if earlier.commit != origin.commit {
        let [then, now] =
            [&earlier, origin].map(|origin| origin.commit.as_deref().unwrap_or("no commit"));
        bail!(
            help = "check that commit out, or start afresh without --resume",
            "that sweep was of {then}, and this is {now}"
        );
    } else if earlier.uncommitted != origin.uncommitted {
        bail!(help = "start afresh without --resume", "the files have changed since that sweep");
    }
    Ok(())
}

fn unless_absent(removal: io::Result<()>) -> io::Result<()> {
    removal
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

pub(crate) struct RowFolder(PathBuf);

impl RowFolder {
    pub(crate) fn reports(&self) -> PathBuf {
        self.0.join("reports")
    }

    pub(crate) fn has_reports(&self) -> bool {
        self.reports().read_dir().is_ok_and(|mut files| files.next().is_some())
    }

    pub(super) fn is_finished(&self) -> bool {
        self.0.join("finished").exists()
    }

    /// The number of the attempt that starts. Its reports replace those of earlier ones as they come.
    pub(super) fn begin(&self) -> io::Result<u32> {
        fs::create_dir_all(self.reports())?;
        let attempt = self.note("attempt").and_then(|text| text.parse().ok()).unwrap_or(0) + 1;
        self.set_note("attempt", &attempt.to_string()).map_err(io::Error::other)?;
        File::create(self.0.join("log")).map(|_| attempt)
    }

    pub(super) fn finish(&self) -> io::Result<()> {
        File::create(self.0.join("finished")).map(drop)
    }

    pub(super) fn log(&self) -> io::Result<File> {
        File::options().append(true).open(self.0.join("log"))
    }

    /// The end of the log, which is where ssh, srun and a failing command say why.
    pub(super) fn last_words(&self) -> String {
        let log = read_end(&self.0.join("log"), 4096).unwrap_or_default();
        let tail = String::from_utf8_lossy(&log);
        let lines: Vec<_> = tail.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        let words = lines[lines.len().saturating_sub(2)..].join(" / ");
        if words.is_empty() { words } else { format!(": {}", one_line(&words, 4096)) }
    }

    /// Appends to a report, whose name comes from the other machine.
    pub(super) fn append(&self, name: &str, lines: &str) -> io::Result<()> {
        name.split('.').try_for_each(check_name).map_err(io::Error::other)?;
        File::options()
            .append(true)
            .create(true)
            .open(self.reports().join(name))?
            .write_all(lines.as_bytes())
    }

    fn note(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.0.join(name)).ok()
    }

    fn set_note(&self, name: &str, text: &str) -> Result<(), FileError> {
        write_whole(&self.0.join(name), |out| out.write_all(text.as_bytes()))
    }

    /// The Slurm job that may still be queued or running: its id, or until that is known `--name=NAME`.
    pub(super) fn slurm_job(&self) -> Option<String> {
        self.note("slurm-job").filter(|job| !job.is_empty())
    }

    pub(super) fn set_slurm_job(&self, job: &str) {
        let _ = self.set_note("slurm-job", job);
    }
}
