//! Process trees on Linux.
//!
//! A tree is found by parentage and by a mark in its environment, not by a process group. That
//! reaches daemons that left their group, and leaves the tests in the foreground of a terminal.
#![allow(unsafe_code)]

use std::collections::HashSet;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{fs, io};

use gpumatrix_matrix::ending::Ending;
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use tokio::net::{UnixListener, UnixStream};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::signal::unix::{SignalKind, signal};

use super::Sighting;

/// The signal on which the plugin has Python print its stacks: one that tests are unlikely to use.
const DUMP_STACKS: i32 = 57;

/// A child process with all that it starts. Dropping it ends them.
pub struct Tree {
    child: Child,
    /// The name of the variable that marks it. Each tree has its own, so that trees can nest.
    mark: String,
    is_killed: bool,
    killed: Vec<i32>,
}

impl Tree {
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        static TREES: AtomicU32 = AtomicU32::new(0);
        let born = Process::read(std::process::id().cast_signed()).map_or(0, |ours| ours.born);
        let mark = format!(
            "GPUMATRIX_TREE_{}_{born}_{}",
            std::process::id(),
            TREES.fetch_add(1, Ordering::Relaxed)
        );
        // SAFETY: the closure makes one system call, and allocates nothing.
        unsafe {
            command.pre_exec(|| {
                let _ = set_parent_process_death_signal(Some(Signal::KILL));
                Ok(())
            });
        }
        Ok(Self {
            child: command.env(&mark, "1").spawn()?,
            mark,
            is_killed: false,
            killed: Vec::new(),
        })
    }

    pub fn stdin(&mut self) -> Option<ChildStdin> {
        self.child.stdin.take()
    }

    pub fn stdout(&mut self) -> ChildStdout {
        self.child.stdout.take().expect("stdout is piped")
    }

    /// Waits for the child itself.
    pub async fn wait(&mut self) -> Ending {
        let status = self.child.wait().await.ok();
        let signal = status.and_then(|status| status.signal()).map(Ending::Signal);
        signal.unwrap_or(Ending::Code(status.and_then(|status| status.code()).unwrap_or(255)))
    }

    fn members(&self) -> Vec<i32> {
        family(self.child.id().map(u32::cast_signed), Some(&self.mark))
    }

    pub(crate) fn census(&self) -> Census {
        Census(self.child.id().map(u32::cast_signed))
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
            if !self.killed.iter().any(|&pid| Process::read(pid).is_some()) {
                break;
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Looks at a tree's processes while something else waits for it.
pub(crate) struct Census(Option<i32>);

impl Census {
    pub(crate) fn take(&self) -> Vec<Sighting> {
        let strings = |pid: i32, file: &str| {
            let bytes =
                fs::read(format!("/proc/{pid}/{file}")).ok().filter(|bytes| !bytes.is_empty())?;
            Some(String::from_utf8_lossy(&bytes).split('\0').map(str::to_owned).collect())
        };
        let each = family(self.0, None).into_iter();
        each.filter_map(|pid| {
            Some(Sighting {
                id: pid.cast_unsigned(),
                arguments: strings(pid, "cmdline")?,
                environment: strings(pid, "environ")?,
            })
        })
        .collect()
    }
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
        let pid =
            channel.peer_cred().ok().and_then(|peer| peer.pid()).unwrap_or(claimed.cast_signed());
        Self { pid, born: Process::read(pid).map(|process| process.born) }
    }

    pub(crate) fn id(&self) -> u32 {
        self.pid.cast_unsigned()
    }

    /// Its id, unless that has passed to another process.
    fn living(&self) -> Option<i32> {
        Process::read(self.pid)
            .filter(|process| Some(process.born) == self.born)
            .map(|process| process.pid)
    }

    pub(crate) fn dump_stacks(&self) {
        // SAFETY: the number is a real-time signal above those that libc keeps for itself.
        send(self.living().as_slice(), unsafe { Signal::from_raw_unchecked(DUMP_STACKS) });
    }

    pub(crate) fn kill(&self) {
        kill_all(|| family(self.living(), None));
    }

    /// Only its parent learns how a process ended.
    #[expect(clippy::unused_self, reason = "Windows does know")]
    pub(crate) fn ending(&self) -> Option<Ending> {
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

struct Process {
    pid: i32,
    parent: i32,
    born: u64,
}

impl Process {
    /// `None` once it has ended, even if nobody has reaped it.
    fn read(pid: i32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let after_name = str::from_utf8(&stat[memchr::memrchr(b')', &stat)? + 1..]).ok()?;
        let fields: Vec<_> = after_name.split_ascii_whitespace().collect();
        let (state, threads) = (*fields.first()?, *fields.get(17)?);
        let process =
            Self { pid, parent: fields.get(1)?.parse().ok()?, born: fields.get(19)?.parse().ok()? };
        (state != "Z" || threads != "1").then_some(process)
    }

    fn has_mark(&self, mark: &str) -> bool {
        let environment = fs::read(format!("/proc/{}/environ", self.pid)).unwrap_or_default();
        environment
            .split(|&byte| byte == 0)
            .any(|entry| entry.strip_prefix(mark.as_bytes()) == Some(b"=1"))
    }
}

/// `root` and the processes that carry `mark`, with all their descendants.
fn family(root: Option<i32>, mark: Option<&str>) -> Vec<i32> {
    let our_birth = Process::read(std::process::id().cast_signed()).map_or(0, |ours| ours.born);
    let pids = fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let younger: Vec<_> =
        pids.filter_map(Process::read).filter(|process| process.born >= our_birth).collect();
    // Only an orphan, whose new parent is older than we are, needs its mark to be known by.
    let young: HashSet<_> = younger
        .iter()
        .map(|process| process.pid)
        .filter(|&pid| pid != std::process::id().cast_signed())
        .collect();
    let is_root = |process: &&Process| {
        Some(process.pid) == root
            || mark.is_some_and(|mark| !young.contains(&process.parent) && process.has_mark(mark))
    };
    let mut family: HashSet<_> =
        younger.iter().filter(is_root).map(|process| process.pid).collect();
    loop {
        let before = family.len();
        let children: Vec<_> = younger
            .iter()
            .filter(|process| family.contains(&process.parent))
            .map(|process| process.pid)
            .collect();
        family.extend(children);
        if family.len() == before {
            return family.into_iter().collect();
        }
    }
}

pub(crate) fn shell(line: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", line]);
    command
}

/// The requests to stop that a user or a CI runner can send.
pub struct Signals([tokio::signal::unix::Signal; 3]);

impl Signals {
    pub fn listen() -> io::Result<Self> {
        Ok(Self([
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
            signal(SignalKind::hangup())?,
        ]))
    }

    pub async fn next(&mut self) -> &'static str {
        let [interrupt, terminate, hangup] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => "SIGINT",
            _ = terminate.recv() => "SIGTERM",
            _ = hangup.recv() => "SIGHUP",
        }
    }
}

pub(crate) type Channel = UnixStream;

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
