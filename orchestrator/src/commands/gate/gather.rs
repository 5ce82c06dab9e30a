//! Fetches the artifacts with a run's reports. What cannot be had becomes a problem of the matrix.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, Cursor};
use std::path::Path;

use futures_util::{StreamExt, stream};
use gpumatrix_host::console::say;
use gpumatrix_matrix::completeness::JobStatus;
use gpumatrix_matrix::merge::{Input, Inputs};
use gpumatrix_matrix::problem::{Problem, ProblemKind};
use gpumatrix_matrix::text::{counted, one_line};

use crate::github::archive::Archive;
use crate::github::artifact_service::ArtifactService;
use crate::github::artifacts::{REPORT_ARTIFACTS, STATUS_FILE};

const AT_ONCE: usize = 16;
const MOST_ARTIFACTS: usize = 5000;
/// All archives stay in memory, packed, until the merge has read them.
const MOST_BYTES_IN_ALL: usize = 2 << 30;

#[derive(Default)]
pub(super) struct Gathered {
    pub(super) inputs: Inputs,
    pub(super) files: Files,
    pub(super) statuses: Vec<JobStatus>,
}

/// By the made-up path of each input, its archive and its index there.
#[derive(Default)]
pub(super) struct Files(HashMap<OsString, (Archive, usize)>);

impl Files {
    pub(super) fn open(&self, path: &Path) -> io::Result<Cursor<Vec<u8>>> {
        let (archive, index) = self.0.get(path.as_os_str()).ok_or(io::ErrorKind::NotFound)?;
        archive.read(*index).map(Cursor::new)
    }
}

pub(super) async fn gather(service: &ArtifactService) -> Gathered {
    let mut gathered = Gathered::default();
    if let Err(cause) = gathered.add_all(service).await {
        gathered.inputs.problems.push(Problem::new(ProblemKind::Unreadable, cause));
    }
    gathered
}

impl Gathered {
    async fn add_all(&mut self, service: &ArtifactService) -> Result<(), String> {
        let listed = service.list().await;
        let mut artifacts =
            listed.map_err(|error| format!("the run's artifacts cannot be listed: {error}"))?;
        artifacts.retain(|artifact| artifact.name.starts_with(REPORT_ARTIFACTS));
        if artifacts.len() > MOST_ARTIFACTS {
            return Err(format!("the run has more than {MOST_ARTIFACTS} artifacts with reports"));
        }
        artifacts.sort_by(|a, b| a.name.cmp(&b.name));
        say(format_args!("fetching {}", counted(artifacts.len(), "artifact")));

        let mut downloads = stream::iter(&artifacts)
            .map(async |artifact| (&artifact.name, service.download(artifact).await))
            .buffered(AT_ONCE);
        let (mut bytes, mut namesakes) = (0, HashMap::<_, usize>::new());
        while let Some((name, download)) = downloads.next().await {
            bytes += download.as_ref().map_or(0, Vec::len);
            if bytes > MOST_BYTES_IN_ALL {
                let most = MOST_BYTES_IN_ALL >> 30;
                return Err(format!(
                    "the artifacts with reports are larger than {most} GiB in all"
                ));
            }
            // The merge takes the files of one folder for one job's, and two artifacts can have one name.
            let root = match *namesakes.entry(name).and_modify(|count| *count += 1).or_insert(1) {
                1 => "artifacts".to_owned(),
                count => format!("artifacts-{count}"),
            };
            let archive = download.map_err(|error| error.to_string()).and_then(Archive::open);
            if let Err(cause) = archive.and_then(|archive| self.add(&root, name, &archive)) {
                let message = format!("artifact {}: {cause}", one_line(name, 200));
                self.inputs.problems.push(Problem::new(ProblemKind::Unreadable, message));
            }
        }
        Ok(())
    }

    /// Its files get the paths that download-artifact would give them under `root`.
    fn add(&mut self, root: &str, artifact: &str, archive: &Archive) -> Result<(), String> {
        for (index, name) in archive.names().into_iter().enumerate() {
            let path = format!("{root}/{artifact}/{name}");
            if name == STATUS_FILE {
                let damaged = |error: io::Error| format!("{STATUS_FILE} is damaged: {error}");
                let text = archive.read(index).map_err(damaged)?;
                self.statuses.push(serde_json::from_slice(&text).map_err(|it| damaged(it.into()))?);
            } else if !name.ends_with('/')
                && let Some(input) = Input::new(root.as_ref(), path.as_ref())
            {
                self.inputs.files.push(input);
                self.files.0.insert(path.into(), (archive.clone(), index));
            }
        }
        Ok(())
    }
}
