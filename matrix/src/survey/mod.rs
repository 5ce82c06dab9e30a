//! What a repository's CI looks like, and what it takes to add gpumatrix to it. `init` reports this.
//!
//! [`workflow`] and [`triggers`] read the workflow files. [`calls`] finds test commands, and [`test_jobs`] the
//! jobs that have them. [`adoption`] picks the workflow and jobs to start with, and works out the edits,
//! with [`suites`] for steps that do not always run, and [`translate`] for the workflows' expressions.
//!
//! Much of this is guessed from words, so it is only ever advice: no verdict depends on it.

mod adoption;
mod calls;
mod suites;
mod test_jobs;
mod translate;
mod triggers;
mod workflow;

use std::collections::BTreeSet;
use std::path::Path;

use serde::Serialize;

pub use adoption::{AdoptedJob, Adoption, Gate, Nightly, Rows};
pub use calls::{Runner, TestCall};
pub use suites::OccasionalStep;
pub use workflow::Container;

use crate::config::{Config, MatrixFile, ReadText};
use crate::plan::PlannedRow;
use test_jobs::TestJob;
use workflow::Workflow;

pub const WORKFLOWS_FOLDER: &str = ".github/workflows";
const GENERATED: [&str; 5] = [
    "gpumatrix.yml",
    "gpumatrix-bot.yml",
    "gpumatrix-dispatch.yml",
    "gpumatrix-forks.yml",
    "gpumatrix-nightly.yml",
];

pub struct Repository {
    /// Paths from the root, with forward slashes.
    pub files: Vec<String>,
    pub read_text: ReadText,
    pub default_branch: String,
}

pub struct Survey {
    /// Why each workflow that was passed over could not be read.
    pub unread: Vec<String>,
    /// The likeliest comes first.
    pub matrix_files: Vec<FoundMatrix>,
    /// `None` where no workflow seems to run tests.
    pub adoption: Option<Adoption>,
    /// Whether any workflow runs on the branches `pull-request/N`.
    pub has_copied_pull_requests: bool,
    /// What the repository's own jobs on GPU runners run in.
    pub container: Option<Container>,
}

#[derive(Clone, Serialize)]
pub struct FoundMatrix {
    pub path: String,
    pub rows: usize,
    pub tiers: BTreeSet<String>,
    /// Whether every row has the keys from which NVIDIA's runner labels are made.
    pub has_nvidia_keys: bool,
}

impl Survey {
    pub fn of(repository: &Repository) -> Self {
        let (mut workflows, mut unread) = (Vec::new(), Vec::new());
        for path in repository.files.iter().filter(|path| is_foreign_workflow(path)) {
            let source = (repository.read_text)(Path::new(path)).map_err(|error| error.to_string());
            match source.and_then(|source| Workflow::parse(path, &source)) {
                Ok(workflow) => workflows.push(workflow),
                Err(cause) => unread.push(cause),
            }
        }
        let test_jobs = TestJob::find(&workflows, repository);
        let gpu_jobs =
            workflows.iter().flat_map(|workflow| &workflow.jobs).filter(|job| job.may_have_gpu());
        let containers = gpu_jobs
            .filter_map(|job| job.container.as_ref())
            .filter(|container| !container.image.contains("${{"));
        Self {
            unread,
            matrix_files: matrix_files(&test_jobs, repository),
            adoption: Adoption::propose(&workflows, &test_jobs, repository),
            has_copied_pull_requests: workflows
                .iter()
                .any(|workflow| workflow.triggers.has_copied_pull_requests()),
            // A variable may be what shows the container its GPUs.
            container: containers.min_by_key(|container| container.env.is_empty()).cloned(),
        }
    }
}

impl Repository {
    /// The rows of a matrix file or of `FILE#JOB`. What is no matrix has none.
    fn rows_of(&self, name: &str) -> Vec<PlannedRow> {
        let file = MatrixFile::parse(name);
        let Ok(text) = (self.read_text)(&file.path) else { return Vec::new() };
        Config::default().rows_of(&file, &text, self.read_text).unwrap_or_default()
    }

    /// The one file that a word of a command can mean: by its path, or as a program on PATH by its name.
    fn file_named(&self, word: &str) -> Option<&str> {
        let word = word.replace(['"', '\''], "").replace('\\', "/");
        // `$ROOT/ci/test.sh` and `./ci/test.sh` both end in the path.
        let parts = word
            .rsplit('/')
            .take_while(|part| !part.contains(['$', '}', ')']) && !["", ".", ".."].contains(part));
        let path = parts.map(str::to_owned).reduce(|inner, outer| format!("{outer}/{inner}"))?;
        if let Some(file) = self.files.iter().find(|file| **file == path) {
            return Some(file);
        }
        let ending = format!("/{path}");
        let mut candidates = self.files.iter().filter(|file| file.ends_with(&ending));
        candidates.next().filter(|_| candidates.next().is_none()).map(String::as_str)
    }
}

impl FoundMatrix {
    fn read(path: &str, repository: &Repository) -> Option<Self> {
        let rows = repository.rows_of(path);
        let has_nvidia_keys = |row: &PlannedRow| {
            ["platform", "ARCH", "GPU", "DRIVER", "GPU_COUNT"]
                .iter()
                .all(|&key| row.keys.contains_key(key))
        };
        (!rows.is_empty()).then(|| Self {
            path: path.to_owned(),
            rows: rows.len(),
            tiers: rows.iter().flat_map(|row| row.tiers.clone()).collect(),
            has_nvidia_keys: rows.iter().all(has_nvidia_keys),
        })
    }
}

/// The files that test jobs take their rows from, and others that are named and shaped like a matrix.
fn matrix_files(test_jobs: &[TestJob], repository: &Repository) -> Vec<FoundMatrix> {
    let is_named_so = |path: &&String| {
        let name = path.rsplit('/').next().unwrap_or_default();
        let is_ours = name.starts_with("gpumatrix");
        is_data_file(name)
            && name.contains("matrix")
            && !is_ours
            && !path.starts_with(WORKFLOWS_FOLDER)
    };
    let named = repository
        .files
        .iter()
        .filter(is_named_so)
        .filter_map(|path| FoundMatrix::read(path, repository));
    let mut files: Vec<_> =
        test_jobs.iter().filter_map(|test| test.matrix_file.clone()).chain(named).collect();
    files.sort_by_key(|file| {
        (!file.has_nvidia_keys, !file.path.contains("test-matrix"), file.path.clone())
    });
    files.dedup_by(|a, b| a.path == b.path);
    files
}

fn has_extension(path: &str, extensions: &[&str]) -> bool {
    path.rsplit_once('.').is_some_and(|(_, extension)| extensions.contains(&extension))
}

fn is_data_file(path: &str) -> bool {
    has_extension(path, &["yml", "yaml", "json"])
}

/// A workflow, but none of those that `init` writes. GitHub does not look into subfolders.
fn is_foreign_workflow(path: &str) -> bool {
    path.rsplit_once('/').is_some_and(|(folder, name)| {
        folder == WORKFLOWS_FOLDER
            && has_extension(name, &["yml", "yaml"])
            && !GENERATED.contains(&name)
    })
}
