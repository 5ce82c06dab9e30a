//! Processes whose parent has ended.
//!
//! A tree knows its orphans by a mark in their environment, but a test may start a process with an
//! environment of its own. So the agent also has Linux make it the parent of every orphan below it.

use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::process::{Pid, WaitOptions, getpid, set_child_subreaper, waitpid};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::kill_all;
use super::procfs::{self, Process, our_pid};

/// The children that we started ourselves, and that their trees will reap.
pub(super) fn own_children() -> MutexGuard<'static, Vec<i32>> {
    static CHILDREN: Mutex<Vec<i32>> = Mutex::new(Vec::new());
    CHILDREN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn is_adopted(process: &Process) -> bool {
    process.parent == our_pid() && !own_children().contains(&process.pid)
}

pub(crate) struct Orphans {
    /// `None` where nothing is adopted.
    child_ended: Option<Signal>,
}

impl Orphans {
    pub(crate) fn adopt() -> Self {
        // After `server & exec gpumatrix`, we have a child that we did not start and must not end.
        let has_strangers = procfs::younger().iter().any(is_adopted);
        let adopts = !has_strangers && set_child_subreaper(Some(getpid())).is_ok();
        Self { child_ended: signal(SignalKind::child()).ok().filter(|_| adopts) }
    }

    /// Waits for a child to end, and reaps the orphans that have. A test may be waiting for one to vanish.
    pub(crate) async fn reap(&mut self) {
        let Some(child_ended) = &mut self.child_ended else { return std::future::pending().await };
        child_ended.recv().await;
        for process in procfs::younger() {
            if !process.is_alive() && is_adopted(&process) {
                let _ = waitpid(Pid::from_raw(process.pid), WaitOptions::NOHANG);
            }
        }
    }

    pub(crate) fn kill(&self) {
        if self.child_ended.is_some() {
            kill_all(|| procfs::descendants(&procfs::younger(), is_adopted, &[]));
        }
    }
}

impl Drop for Orphans {
    fn drop(&mut self) {
        self.kill();
        let _ = set_child_subreaper(None);
    }
}
