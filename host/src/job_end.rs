//! How the action's post step stops the agents that its job has left running.
//!
//! In a container job, the runner's signals end at `docker exec`, so the agent of a cancelled step runs on.
//! No process is looked for or signalled here. Two files in the job's folder of reports do it all:
//!
//! - Each agent holds a shared lock on `.running`, which the system releases however the agent ends.
//! - The post step creates `.stop`, and waits until it can have that lock alone.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::environment::variable;

const RUNNING: &str = ".running";
const STOP: &str = ".stop";
const LOOK_EVERY: Duration = Duration::from_millis(200);

/// An agent's side. Outside a job that the action has set up, it never fires.
pub struct StopRequest {
    stop: Option<PathBuf>,
    _lock: Option<File>,
}

impl StopRequest {
    pub fn watch() -> Self {
        let folder = variable("GPUMATRIX_REPORTS").map(PathBuf::from);
        let folder = folder.filter(|_| variable("GPUMATRIX_ACTION_HOME").is_some());
        let lock = folder.as_deref().and_then(|folder| open_lock(folder).ok());
        Self {
            stop: folder.map(|folder| folder.join(STOP)),
            _lock: lock.filter(|file| file.try_lock_shared().is_ok()),
        }
    }

    /// Returns once the job has ended. Like one signal, it does so only once.
    pub async fn next(&mut self) {
        let Some(stop) = &self.stop else { return std::future::pending().await };
        while !stop.exists() {
            tokio::time::sleep(LOOK_EVERY).await;
        }
        self.stop = None;
    }
}

/// Asks the agents of `folder` to stop, and says whether all had ended within `patience`.
pub fn stop_agents(folder: &Path, patience: Duration) -> io::Result<bool> {
    File::create(folder.join(STOP))?;
    let (lock, start) = (open_lock(folder)?, Instant::now());
    loop {
        match lock.try_lock() {
            Ok(()) => return Ok(true),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if start.elapsed() > patience => return Ok(false),
            Err(TryLockError::WouldBlock) => std::thread::sleep(LOOK_EVERY),
        }
    }
}

fn open_lock(folder: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).open(folder.join(RUNNING))
}
