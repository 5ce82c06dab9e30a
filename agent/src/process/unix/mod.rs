//! Process trees on Linux.
//!
//! A tree is found by parentage and by a mark in its environment, not by a process group. That
//! reaches daemons that left their group, and leaves the tests in the foreground of a terminal.
#![allow(unsafe_code)]

mod orphans;
mod procfs;

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{fs, io};

use gpumatrix_matrix::exit_status::ExitStatus;
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use tokio::net::{UnixListener, UnixStream};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::signal::unix::{SignalKind, signal};

pub(crate) use orphans::Orphans;
use orphans::own_children;
pub(crate) use procfs::tcp_client;
use procfs::{Process, family, our_pid};

use super::Sighting;

/// The signal on which the plugin has Python print its stacks: one that tests are unlikely to use.
const DUMP_STACKS: i32 = 57;

/// A child process with all that it starts. Dropping it ends them.
pub struct Tree {
    child: Child,
    pid: i32,
    /// The name of the variable that marks it. Each tree has its own, so that trees can nest.
    mark: String,
    is_killed: bool,
    killed: Vec<i32>,
}

impl Tree {
    /// Starts a child that is killed if we die.
    pub fn spawn(command: Command) -> io::Result<Self> {
        Self::start(command, Signal::KILL)
    }

    /// Starts a child that has work of its own to stop, such as `srun` or `gpumatrix serve`.
    ///
    /// If we die, it is only asked to end, so that it can do that.
    pub fn spawn_supervisor(command: Command) -> io::Result<Self> {
        Self::start(command, Signal::TERM)
    }

    fn start(mut command: Command, on_our_death: Signal) -> io::Result<Self> {
        static TREES: AtomicU32 = AtomicU32::new(0);
        let born = Process::read(our_pid()).map_or(0, |ours| ours.born);
        let mark = format!(
            "GPUMATRIX_TREE_{}_{born}_{}",
            std::process::id(),
            TREES.fetch_add(1, Ordering::Relaxed)
        );
        // SAFETY: the closure makes one system call, and allocates nothing.
        unsafe {
            command.pre_exec(move || {
                let _ = set_parent_process_death_signal(Some(on_our_death));
                Ok(())
            });
        }
        let child = command.env(&mark, "1").spawn()?;
        let pid = child.id().unwrap_or_default().cast_signed();
        own_children().push(pid);
        Ok(Self { child, pid, mark, is_killed: false, killed: Vec::new() })
    }

    pub fn stdin(&mut self) -> Option<ChildStdin> {
        self.child.stdin.take()
    }

    pub fn stdout(&mut self) -> ChildStdout {
        self.child.stdout.take().expect("stdout is piped")
    }

    /// Waits for the child itself.
    pub async fn wait(&mut self) -> ExitStatus {
        self.child.wait().await.map_or(ExitStatus::Code(255), decode)
    }

    fn members(&self) -> Vec<i32> {
        family(self.child.id().map(u32::cast_signed), Some(&self.mark))
    }

    pub(crate) fn child_id(&self) -> Option<u32> {
        self.child.id()
    }

    /// The child and its descendants, without the branches in `except_below`.
    pub(crate) fn processes(&self, except_below: &[u32]) -> Vec<Sighting> {
        let is_child = |process: &Process| process.pid == self.pid;
        let pids = procfs::descendants(&procfs::younger(), is_child, except_below);
        pids.into_iter().filter_map(procfs::sighting).collect()
    }

    /// Asks every process to stop, as Ctrl-C would.
    pub fn interrupt(&self) {
        send(&self.members(), Signal::INT);
    }

    /// Asks the child alone, which passes that on as it sees fit.
    pub fn interrupt_child(&self) {
        send(self.child.id().map(u32::cast_signed).as_slice(), Signal::TERM);
    }

    pub fn kill(&mut self) {
        if !std::mem::replace(&mut self.is_killed, true) {
            self.killed = kill_all(|| self.members());
        }
    }

    /// Ends every process, and waits a while for them to let go of what they hold.
    pub async fn finish(mut self) {
        self.kill();
        for _ in 0..400 {
            if !self.killed.iter().filter_map(|&pid| Process::read(pid)).any(|left| left.is_alive())
            {
                break;
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        self.kill();
        own_children().retain(|&pid| pid != self.pid);
    }
}

fn decode(status: std::process::ExitStatus) -> ExitStatus {
    let signal = status.signal().map(ExitStatus::Signal);
    signal.unwrap_or(ExitStatus::Code(status.code().unwrap_or(255)))
}

/// A process somewhere in a [`Tree`], known because it connected to us.
pub(crate) struct Member {
    pid: i32,
    born: Option<u64>,
}

impl Member {
    pub(crate) const DUMP_SIGNAL: Option<i32> = Some(DUMP_STACKS);

    /// The kernel's word is taken over the process's own, which may be from another namespace.
    pub(crate) fn behind(channel: &Channel, claimed: u32) -> Self {
        Self::with_id(peer_id(channel).unwrap_or(claimed))
    }

    pub(crate) fn with_id(id: u32) -> Self {
        let pid = id.cast_signed();
        Self { pid, born: Process::read(pid).map(|process| process.born) }
    }

    pub(crate) fn id(&self) -> u32 {
        self.pid.cast_unsigned()
    }

    /// A variable that it can set to 1, so that what it starts is still found once it has died.
    pub(crate) fn mark(&self) -> Option<String> {
        Some(format!("GPUMATRIX_TREE_{}_{}", self.pid, self.born?))
    }

    /// `None` once it has been reaped, even if its id has passed to another process.
    fn read(&self) -> Option<Process> {
        Process::read(self.pid).filter(|process| Some(process.born) == self.born)
    }

    fn living(&self) -> Option<i32> {
        self.read().filter(Process::is_alive).map(|process| process.pid)
    }

    pub(crate) fn dump_stacks(&self) {
        // SAFETY: the number is a real-time signal above those that libc keeps for itself.
        send(self.living().as_slice(), unsafe { Signal::from_raw_unchecked(DUMP_STACKS) });
    }

    pub(crate) fn kill(&self) {
        kill_all(|| family(self.living(), self.mark().as_deref()));
    }

    /// How it ended, if its parent has yet to reap it. Some sandboxes always say 0, so that is no answer.
    pub(crate) async fn exit_status(&self) -> Option<ExitStatus> {
        for _ in 0..100 {
            if let Some(status) = self.read()?.ended {
                return (status != 0).then(|| decode(ExitStatusExt::from_raw(status)));
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        None
    }
}

/// Stops them first, so that none can start another or be orphaned unseen.
fn kill_all(find: impl Fn() -> Vec<i32>) -> Vec<i32> {
    let mut stopped = Vec::new();
    loop {
        let mut found = find();
        found.retain(|pid| !stopped.contains(pid));
        if found.is_empty() {
            send(&stopped, Signal::KILL);
            return stopped;
        }
        send(&found, Signal::STOP);
        stopped.extend(found);
    }
}

fn send(pids: &[i32], signal: Signal) {
    for pid in pids.iter().filter_map(|&pid| Pid::from_raw(pid)) {
        let _ = kill_process(pid, signal);
    }
}

/// A named pipe, at which any process that opens it for writing waits until the gate is opened.
pub(crate) struct StartGate {
    path: PathBuf,
    reader: Option<rustix::fd::OwnedFd>,
}

impl StartGate {
    pub(crate) fn closed(path: PathBuf) -> io::Result<Self> {
        rustix::fs::mkfifoat(rustix::fs::CWD, &path, Mode::RUSR | Mode::WUSR)?;
        Ok(Self { path, reader: None })
    }

    pub(crate) fn open(&mut self) {
        if self.reader.is_none() {
            let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
            self.reader = rustix::fs::open(&self.path, flags, Mode::empty()).ok();
        }
    }
}

pub(crate) fn shell(line: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", line]);
    command
}

/// The requests to stop that a user or a CI runner can send.
pub(super) struct Signals([tokio::signal::unix::Signal; 3]);

impl Signals {
    pub(super) fn listen() -> io::Result<Self> {
        Ok(Self([
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
            signal(SignalKind::hangup())?,
        ]))
    }

    pub(super) async fn next(&mut self) -> &'static str {
        let [interrupt, terminate, hangup] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => "SIGINT",
            _ = terminate.recv() => "SIGTERM",
            _ = hangup.recv() => "SIGHUP",
        }
    }
}

pub(crate) type Channel = UnixStream;

/// The process at the other end.
pub(crate) fn peer_id(channel: &Channel) -> Option<u32> {
    channel.peer_cred().ok()?.pid().map(i32::cast_unsigned)
}

/// Where the plugin connects: a socket in a folder that only this user can enter.
pub(crate) struct Listener {
    socket: UnixListener,
    address: PathBuf,
    _folder: tempfile::TempDir,
}

impl Listener {
    pub(crate) fn bind() -> io::Result<Self> {
        use std::os::unix::fs::PermissionsExt;
        // A socket's path may have 107 bytes, and TMPDIR can be longer than that by itself.
        let parent = Some(std::env::temp_dir())
            .filter(|folder| folder.as_os_str().len() < 80)
            .unwrap_or("/tmp".into());
        let folder = tempfile::Builder::new()
            .prefix("gpumatrix-")
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir_in(parent)?;
        let address = folder.path().join("agent");
        Ok(Self { socket: UnixListener::bind(&address)?, address, _folder: folder })
    }

    pub(crate) fn address(&self) -> &Path {
        &self.address
    }

    pub(crate) async fn accept(&mut self) -> io::Result<Channel> {
        Ok(self.socket.accept().await?.0)
    }
}
