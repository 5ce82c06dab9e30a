//! Starting processes, and ending all that they started and nothing else.
//!
//! A [`Tree`] is a child with its descendants. A `Member` is one process in a tree, which can be
//! ended by itself. Each operating system has its own version of both.

#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use gpumatrix_host::job_end::StopRequest;

pub use os::Tree;
pub(crate) use os::{Channel, Listener, Member, Orphans, StartGate, peer_id, shell, tcp_client};

/// Through these a test could change the rest of the job, or act in its name.
pub(crate) const WITHHELD: &[&str] = &[
    "GITHUB_ENV",
    "GITHUB_OUTPUT",
    "GITHUB_PATH",
    "GITHUB_STATE",
    "GITHUB_STEP_SUMMARY",
    "GITHUB_TOKEN",
    "GH_TOKEN",
    "INPUT_TOKEN",
    "ACTIONS_RUNTIME_TOKEN",
    "ACTIONS_ID_TOKEN_REQUEST_TOKEN",
    "ACTIONS_ID_TOKEN_REQUEST_URL",
];

/// All that can ask this process to stop.
pub struct Signals {
    of_system: os::Signals,
    stop_request: StopRequest,
}

impl Signals {
    pub fn listen() -> std::io::Result<Self> {
        Ok(Self { of_system: os::Signals::listen()?, stop_request: StopRequest::watch() })
    }

    /// What asked, in words that follow "stopped by".
    pub async fn next(&mut self) -> &'static str {
        tokio::select! {
            name = self.of_system.next() => name,
            () = self.stop_request.next() => "the end of its job",
        }
    }
}

/// A process of a tree, as it was started.
pub(crate) struct Sighting {
    pub(crate) id: u32,
    pub(crate) arguments: Vec<String>,
    /// Entries of the form `NAME=value`.
    pub(crate) environment: Vec<String>,
}

impl Sighting {
    pub(crate) fn variable(&self, name: &str) -> Option<&str> {
        self.environment.iter().find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
    }
}

/// The file that a shell in `folder` would start for `name`, with `search` as its PATH.
pub(crate) fn find_program(name: &str, folder: &Path, search: Option<OsString>) -> Option<PathBuf> {
    which::which_in(name, search, std::path::absolute(folder).ok()?).ok()
}

/// What to start for `name` in `folder`.
pub fn program(name: &str, folder: &Path, search: Option<OsString>) -> PathBuf {
    let path = Path::new(name);
    // On Windows, Rust would look beside our own binary and in System32 before PATH, and find no `.cmd` file.
    if cfg!(windows)
        && let Some(found) = find_program(name, folder, search)
    {
        found
    } else if path.components().count() > 1 {
        std::path::absolute(folder.join(path)).unwrap_or_else(|_| path.into())
    } else {
        path.into()
    }
}
