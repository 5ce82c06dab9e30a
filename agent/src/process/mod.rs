//! Starting processes, and ending all that they started and nothing else.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;

use std::path::{Path, PathBuf};

pub(crate) use os::shell;
pub(crate) use os::{Channel, Listener, Member};
pub use os::{Signals, Tree};

/// A process of a tree, as it was started.
pub(crate) struct Sighting {
    pub(crate) id: u32,
    pub(crate) arguments: Vec<String>,
    pub(crate) environment: Vec<String>,
}

/// A relative path to a program is meant from the folder in which it runs.
pub fn program(name: &str, folder: &Path) -> PathBuf {
    let path = Path::new(name);
    if path.components().count() > 1 {
        std::path::absolute(folder.join(path)).unwrap_or_else(|_| path.into())
    } else {
        path.into()
    }
}
