//! One row of a sweep: set-up commands and then `run`, here or at the far end of a connection.
//!
//! The far end is `gpumatrix-agent serve`. It says [`Frame::Ready`], reads one line with an [`Order`]
//! and then the source, and streams its reports back. Nothing passes through a shell. Both ends send
//! a sign of life now and then, and `serve` stops all that it started when the other end falls silent.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, Read, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use gpumatrix_host::{environment, files};
use gpumatrix_matrix::exit_status::ExitStatus;
use gpumatrix_matrix::verdict::Status;
use miette::{IntoDiagnostic, miette};
use serde::{Deserialize, Serialize};
use tokio::process::Command;
use tokio::time::{Instant, sleep, timeout};

use crate::process::{Signals, Tree};

pub const PROTOCOL: u32 = 1;
/// `run` closes its report within five seconds of a signal.
const TIME_TO_STOP: Duration = Duration::from_secs(6);
const SEND_EVERY: Duration = Duration::from_millis(50);

#[derive(Debug, Serialize, Deserialize)]
#[allow(clippy::unsafe_derive_deserialize, reason = "the `unsafe` is inside `tokio::select!`")]
pub struct Order {
    /// Variables that only the sweep itself is to have.
    pub withheld: Vec<String>,
    /// The arguments of `run`, but for its output folder.
    pub arguments: Vec<String>,
    pub setup: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// How many bytes of zstd-compressed tar follow.
    pub source_bytes: u64,
    pub patience: Duration,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Frame {
    Ready {
        protocol: u32,
        slurm_job: Option<String>,
    },
    Alive,
    /// Whole lines, to be appended to the report of that name.
    Report {
        name: String,
        lines: String,
    },
    /// Why the row's suites did not get to run, if they did not.
    Done(Option<String>),
}

impl Order {
    /// Runs the row in `root`. When `stop` resolves, its processes are asked to stop, and then made to.
    pub async fn perform(
        &self,
        root: &Path,
        reports: &Path,
        log: &dyn Fn() -> io::Result<Stdio>,
        stop: impl Future<Output = ()>,
    ) -> Result<(), String> {
        let mut stop = std::pin::pin!(stop);
        let mut run = async |mut command: Command, cleans_up: bool| {
            let start = || {
                for name in crate::process::WITHHELD
                    .iter()
                    .copied()
                    .chain(self.withheld.iter().map(String::as_str))
                {
                    command.env_remove(name);
                }
                command
                    .current_dir(root)
                    .envs(&self.env)
                    .env("GPUMATRIX_ROOT", root)
                    .stdin(Stdio::null())
                    .stdout(log()?)
                    .stderr(log()?);
                Tree::spawn(command)
            };
            let mut tree = start().map_err(|error| format!("did not start: {error}"))?;
            let status = tokio::select! {
                status = tree.wait() => status,
                () = &mut stop => {
                    tree.interrupt_child();
                    let _ = timeout(TIME_TO_STOP, tree.wait()).await;
                    return Err("was stopped".to_owned());
                }
            };
            // A set-up command may leave a service running for the suites.
            Ok((status, (!cleans_up).then_some(tree)))
        };
        let mut services = Vec::new();
        for line in &self.setup {
            match run(crate::process::shell(line), false)
                .await
                .map_err(|what| format!("the set-up command `{line}` {what}"))?
            {
                (ExitStatus::SUCCESS, tree) => services.push(tree),
                (status, _) => {
                    return Err(format!("the set-up command `{line}` ended with {status}"));
                }
            }
        }
        let mut command = Command::new(std::env::current_exe().map_err(|error| error.to_string())?);
        command.arg("run").arg("--output").arg(reports).args(&self.arguments);
        match run(command, true).await.map_err(|what| format!("the agent {what}"))? {
            (ExitStatus::Code(0 | 1 | 3 | 4), _) => Ok(()),
            (status, _) => Err(format!("the agent ended with {status}")),
        }
    }
}

/// Follows the files of a folder as they grow.
pub struct Tail {
    folder: PathBuf,
    /// Each file, with the start of a line that has not been finished.
    files: BTreeMap<String, (File, Vec<u8>)>,
}

impl Tail {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, files: BTreeMap::new() }
    }

    /// The whole lines that each report has gained.
    pub fn news(&mut self) -> Vec<(String, String)> {
        for entry in self.folder.read_dir().into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            if !self.files.contains_key(&name)
                && let Ok(file) = File::open(entry.path())
            {
                self.files.insert(name, (file, Vec::new()));
            }
        }
        let each = self.files.iter_mut().filter_map(|(name, (file, unsent))| {
            file.read_to_end(unsent).ok()?;
            let lines: Vec<_> = unsent.drain(..=memchr::memrchr(b'\n', unsent)?).collect();
            Some((name.clone(), String::from_utf8_lossy(&lines).into_owned()))
        });
        each.collect()
    }
}

fn send(frame: &Frame) -> io::Result<()> {
    let mut out = io::stdout().lock();
    writeln!(out, "{}", serde_json::to_string(frame)?)?;
    out.flush()
}

pub(crate) async fn serve() -> miette::Result<Status> {
    let mut signals = Signals::listen().into_diagnostic()?;
    send(&Frame::Ready { protocol: PROTOCOL, slurm_job: environment::variable("SLURM_JOB_ID") })
        .into_diagnostic()?;
    let folder = tempfile::Builder::new().prefix("gpumatrix-").tempdir().into_diagnostic()?;
    let (root, reports) =
        (files::real(folder.path()).join("source"), folder.path().join("reports"));
    let (alive, mut heard) = tokio::sync::watch::channel(());
    let (order_sender, order) = tokio::sync::oneshot::channel();
    let destination = root.clone();
    std::thread::spawn(move || {
        let _ = order_sender.send(receive(&destination));
        io::stdin().lock().lines().map_while(Result::ok).for_each(|_| alive.send_replace(()));
    });
    let order = tokio::select! {
        order = order => order.into_diagnostic()?.map_err(|error| miette!("the order and the source did not arrive: {error}"))?,
        _ = signals.next() => return Ok(Status::Incomplete),
    };

    let stop = async {
        let silence =
            async { while let Ok(Ok(())) = timeout(order.patience, heard.changed()).await {} };
        tokio::select! {
            () = silence => {}
            _ = signals.next() => {}
        }
    };
    // Sending happens on a thread of its own, since a link that is cut blocks it.
    let (finish, finished) = std::sync::mpsc::channel();
    let (mut tail, patience) = (Tail::new(reports.clone()), order.patience);
    let sending = tokio::task::spawn_blocking(move || -> io::Result<()> {
        let mut last_sign = Instant::now();
        loop {
            let outcome = finished.recv_timeout(SEND_EVERY).ok();
            tail.news()
                .into_iter()
                .try_for_each(|(name, lines)| send(&Frame::Report { name, lines }))?;
            if let Some(outcome) = outcome {
                return send(&Frame::Done(outcome));
            } else if last_sign.elapsed() > patience / 5 {
                last_sign = Instant::now();
                send(&Frame::Alive)?;
            }
        }
    });
    let _ =
        finish.send(order.perform(&root, &reports, &|| Ok(io::stderr().into()), stop).await.err());
    tokio::select! {
        _ = sending => {}
        () = sleep(patience) => {}
    }
    Ok(Status::Passed)
}

fn receive(root: &Path) -> io::Result<Order> {
    let (mut input, mut line) = (io::stdin().lock(), String::new());
    input.read_line(&mut line)?;
    let order: Order = serde_json::from_str(&line)?;
    let mut source = input.take(order.source_bytes);
    tar::Archive::new(zstd::Decoder::new(&mut source)?).unpack(root)?;
    io::copy(&mut source, &mut io::sink())?;
    Ok(order)
}
