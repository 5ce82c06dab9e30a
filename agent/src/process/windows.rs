//! Process trees on Windows, where each is a job object.
#![allow(unsafe_code)]

use std::net::SocketAddr;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{io, ptr};

use gpumatrix_matrix::exit_status::ExitStatus;
use process_wrap::tokio::{ChildWrapper, CommandWrap, JobObject, KillOnDrop};
use tokio::net::windows::named_pipe::{NamedPipeServer, ServerOptions};
use tokio::process::{ChildStdin, ChildStdout, Command};
use tokio::signal::windows::{CtrlBreak, CtrlC, CtrlClose, ctrl_break, ctrl_c, ctrl_close};
use windows_sys::Win32::Foundation::{HANDLE, WAIT_OBJECT_0};
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, TerminateJobObject,
};
use windows_sys::Win32::System::Threading::{
    GetExitCodeProcess, OpenProcess, PROCESS_QUERY_LIMITED_INFORMATION, PROCESS_SET_QUOTA,
    PROCESS_SYNCHRONIZE, PROCESS_TERMINATE, TerminateProcess, WaitForSingleObject,
};

/// A child process with all that it starts. Dropping it ends them, and so does our own death.
pub struct Tree(Box<dyn ChildWrapper>);

impl Tree {
    pub fn spawn(command: Command) -> io::Result<Self> {
        CommandWrap::from(command).wrap(KillOnDrop).wrap(JobObject).spawn().map(Self)
    }

    /// A job object ends all that the child started, so a supervisor needs no time of its own here.
    pub fn spawn_supervisor(command: Command) -> io::Result<Self> {
        Self::spawn(command)
    }

    pub fn stdin(&mut self) -> Option<ChildStdin> {
        self.0.stdin().take()
    }

    pub fn stdout(&mut self) -> ChildStdout {
        self.0.stdout().take().expect("stdout is piped")
    }

    /// Waits for the child itself.
    pub async fn wait(&mut self) -> ExitStatus {
        ExitStatus::Code(
            self.0.inner_mut().wait().await.ok().and_then(|status| status.code()).unwrap_or(255),
        )
    }

    pub(crate) fn child_id(&self) -> Option<u32> {
        self.0.id()
    }

    /// Windows does not show another process's environment.
    #[expect(clippy::unused_self, reason = "Linux does need it")]
    pub(crate) fn processes(&self, _except_below: &[u32]) -> Vec<super::Sighting> {
        Vec::new()
    }

    /// The console has already told every process that shares it.
    pub fn interrupt(&self) {}

    /// There is no asking one process alone.
    pub fn interrupt_child(&mut self) {
        self.kill();
    }

    pub fn kill(&mut self) {
        let _ = self.0.start_kill();
    }

    /// Ends every process, and waits a while for them to let go of what they hold.
    pub async fn finish(mut self) {
        self.kill();
        let _ = tokio::time::timeout(Duration::from_secs(2), self.0.wait()).await;
    }
}

/// A job object keeps hold of its orphans, so there is nothing to adopt.
pub(crate) struct Orphans;

#[expect(clippy::unused_self, reason = "Linux does need it")]
impl Orphans {
    pub(crate) fn adopt() -> Self {
        Self
    }

    pub(crate) async fn reap(&mut self) {
        std::future::pending::<()>().await;
    }

    pub(crate) fn kill(&self) {}
}

/// Windows cannot name the process at the other end, and nothing there needs it.
pub(crate) fn peer_id(_: &Channel) -> Option<u32> {
    None
}

/// Only GoogleTest's result stream needs this and [`StartGate`], and Windows has no such stream.
pub(crate) fn tcp_client(_: SocketAddr, _: SocketAddr) -> Option<super::Sighting> {
    None
}

pub(crate) struct StartGate;

impl StartGate {
    pub(crate) fn closed(_: PathBuf) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    #[expect(clippy::unused_self, reason = "Linux does need it")]
    pub(crate) fn open(&mut self) {}
}

/// A process somewhere in a [`Tree`], known because it connected to us. It gets a nested job of its own.
pub(crate) struct Member {
    id: u32,
    process: Option<OwnedHandle>,
    job: Option<OwnedHandle>,
}

fn owned(handle: HANDLE) -> Option<OwnedHandle> {
    // SAFETY: the handle was just opened, and has no other owner.
    (!handle.is_null()).then(|| unsafe { OwnedHandle::from_raw_handle(handle) })
}

impl Member {
    /// There is no signal to ask with, so the plugin sets a timer for each test instead.
    pub(crate) const DUMP_SIGNAL: Option<i32> = None;

    pub(crate) fn behind(_: &Channel, claimed: u32) -> Self {
        Self::with_id(claimed)
    }

    pub(crate) fn with_id(pid: u32) -> Self {
        let access = PROCESS_SET_QUOTA
            | PROCESS_TERMINATE
            | PROCESS_QUERY_LIMITED_INFORMATION
            | PROCESS_SYNCHRONIZE;
        // SAFETY: these calls take no pointers but optional ones, and handles that are open.
        unsafe {
            let (process, job) = (
                owned(OpenProcess(access, 0, pid)),
                owned(CreateJobObjectW(ptr::null(), ptr::null())),
            );
            if let (Some(process), Some(job)) = (&process, &job) {
                AssignProcessToJobObject(job.as_raw_handle(), process.as_raw_handle());
            }
            Self { id: pid, process, job }
        }
    }

    pub(crate) fn id(&self) -> u32 {
        self.id
    }

    /// Its job holds its orphans without one.
    #[expect(clippy::unused_self, reason = "Linux does need it")]
    pub(crate) fn mark(&self) -> Option<String> {
        None
    }

    #[expect(clippy::unused_self, reason = "Linux does need to ask")]
    pub(crate) fn dump_stacks(&self) {}

    pub(crate) fn kill(&self) {
        // SAFETY: the handles are open.
        unsafe {
            self.job.as_ref().map(|job| TerminateJobObject(job.as_raw_handle(), 1));
            self.process.as_ref().map(|process| TerminateProcess(process.as_raw_handle(), 1));
        }
    }

    #[expect(clippy::unused_async, reason = "Linux does need to wait")]
    pub(crate) async fn exit_status(&self) -> Option<ExitStatus> {
        let process = self.process.as_ref()?.as_raw_handle();
        let mut code = 0;
        // SAFETY: the handle is open, and the output is valid.
        let has_ended = unsafe {
            WaitForSingleObject(process, 500) == WAIT_OBJECT_0
                && GetExitCodeProcess(process, &raw mut code) != 0
        };
        has_ended.then_some(ExitStatus::Code(code.cast_signed()))
    }
}

pub(crate) fn shell(line: &str) -> Command {
    let mut command = Command::new("cmd");
    command.args(["/d", "/s", "/c"]).raw_arg(format!("\"{line}\""));
    command
}

/// The requests to stop that a user or a CI runner can send.
pub(super) struct Signals(CtrlC, CtrlBreak, CtrlClose);

impl Signals {
    pub(super) fn listen() -> io::Result<Self> {
        Ok(Self(ctrl_c()?, ctrl_break()?, ctrl_close()?))
    }

    pub(super) async fn next(&mut self) -> &'static str {
        tokio::select! {
            _ = self.0.recv() => "Ctrl-C",
            _ = self.1.recv() => "Ctrl-Break",
            _ = self.2.recv() => "the closing of its console",
        }
    }
}

pub(crate) type Channel = NamedPipeServer;

/// Where the plugin connects: a named pipe, which unlike a socket keeps what a crashed process wrote.
pub(crate) struct Listener {
    waiting: NamedPipeServer,
    address: PathBuf,
}

impl Listener {
    pub(crate) fn bind() -> io::Result<Self> {
        use std::hash::{BuildHasher, RandomState};
        let address = PathBuf::from(format!(
            r"\\.\pipe\gpumatrix-{:016x}",
            RandomState::new().hash_one(std::process::id())
        ));
        Ok(Self {
            waiting: ServerOptions::new().first_pipe_instance(true).create(&address)?,
            address,
        })
    }

    pub(crate) fn address(&self) -> &Path {
        &self.address
    }

    pub(crate) async fn accept(&mut self) -> io::Result<Channel> {
        self.waiting.connect().await?;
        Ok(std::mem::replace(&mut self.waiting, ServerOptions::new().create(&self.address)?))
    }
}
