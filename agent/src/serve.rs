//! `serve`: the far end of a sweep, which runs one row's set-up commands and then `run`.
//!
//! It talks to the sweep over its standard input and output, and nothing passes through a shell:
//!
//! 1. It says [`Frame::Ready`].
//! 2. It reads one line with a [`Request`], and then the source.
//! 3. It streams the reports back as they grow, and ends with [`Frame::Done`].
//!
//! Both ends send a sign of life now and then. When its input ends or falls silent, `serve` stops all
//! that it started. That is how even a sweep that was killed leaves nothing running.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::pin::{Pin, pin};
use std::process::Stdio;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use gpumatrix_host::{environment, files};
use gpumatrix_matrix::config::Config;
use gpumatrix_matrix::exit_status::ExitStatus;
use gpumatrix_matrix::redact::Redactor;
use gpumatrix_matrix::verdict::Status;
use miette::{IntoDiagnostic, miette};
use serde::{Deserialize, Serialize};
use tokio::process::Command;
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use crate::process::{self, Orphans, Signals, Tree};

pub const PROTOCOL: u32 = 1;
/// `run` closes its report within five seconds of a signal.
const GRACE_PERIOD: Duration = Duration::from_secs(6);
/// How long the end of the log may take, once all that wrote to it has been ended.
const LOG_PERIOD: Duration = Duration::from_secs(1);
const SEND_EVERY: Duration = Duration::from_millis(50);

/// What the sweep wants done for one row.
#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    /// Variables that only the sweep itself is to have.
    pub withheld: Vec<String>,
    /// The arguments of `run`, but for its output folder.
    pub arguments: Vec<String>,
    pub setup: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// How many bytes of zstd-compressed tar follow. With none, the row runs in the current folder.
    pub source_bytes: Option<u64>,
    /// How long either end may hear nothing before it takes the connection for lost.
    pub patience: Duration,
}

impl Request {
    /// How often each end sends a sign of life.
    pub fn heartbeat(&self) -> Duration {
        self.patience / 5
    }
}

/// One line from `serve` to the sweep.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Frame {
    Ready {
        protocol: u32,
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

pub(crate) async fn serve() -> miette::Result<Status> {
    let mut signals = Signals::listen().into_diagnostic()?;
    send(&Frame::Ready { protocol: PROTOCOL }).into_diagnostic()?;
    let folder = tempfile::Builder::new().prefix("gpumatrix-").tempdir().into_diagnostic()?;
    let copy = files::real(folder.path()).join("source");
    let reports = folder.path().join("reports");

    let (request, heartbeats) = read_input(copy.clone());
    let request = tokio::select! {
        request = request => request.into_diagnostic()?,
        _ = signals.next() => return Ok(Status::Incomplete),
    };
    let request =
        request.map_err(|error| miette!("the request and the source did not arrive: {error}"))?;
    let root = if request.source_bytes.is_some() { copy } else { files::real(Path::new(".")) };

    // Sending happens on a thread of its own, since a link that is cut blocks it.
    let (finish, finished) = mpsc::channel();
    let (tail, heartbeat) = (Tail::new(reports.clone()), request.heartbeat());
    let sending = tokio::task::spawn_blocking(move || send_reports(tail, heartbeat, &finished));

    let stop = async {
        tokio::select! {
            () = until_lost(heartbeats, request.patience) => {}
            _ = signals.next() => {}
        }
    };
    let (printed, log) = io::pipe().into_diagnostic()?;
    let mut redactor = environment::redactor(&Config::default());
    redactor.learn(&request.env);
    let logging = tokio::task::spawn_blocking(move || pass_on_masked(printed, &redactor));
    let outcome = run_row(&request, &root, (&reports, log), stop).await;
    let _ = timeout(LOG_PERIOD, logging).await;
    let _ = finish.send(Frame::Done(outcome.err().map(|error| error.to_string())));
    let _ = timeout(request.patience, sending).await;
    Ok(Status::Passed)
}

/// Reads the input on a thread: the request, whose source is unpacked into `copy`, and then signs of life.
fn read_input(copy: PathBuf) -> (oneshot::Receiver<io::Result<Request>>, watch::Receiver<()>) {
    let (request_sender, request) = oneshot::channel();
    let (heartbeat, heartbeats) = watch::channel(());
    std::thread::spawn(move || {
        let mut input = io::stdin().lock();
        let _ = request_sender.send(read_request(&mut input, &copy));
        for _ in input.lines().map_while(Result::ok) {
            heartbeat.send_replace(());
        }
    });
    (request, heartbeats)
}

fn read_request(input: &mut impl BufRead, copy: &Path) -> io::Result<Request> {
    let mut line = String::new();
    input.read_line(&mut line)?;
    let request: Request = serde_json::from_str(&line)?;
    if let Some(bytes) = request.source_bytes {
        let mut source = input.take(bytes);
        tar::Archive::new(zstd::Decoder::new(&mut source)?).unpack(copy)?;
        io::copy(&mut source, &mut io::sink())?;
    }
    Ok(request)
}

/// Waits until the input has ended, or has been silent for `patience`.
async fn until_lost(mut heartbeats: watch::Receiver<()>, patience: Duration) {
    while let Ok(Ok(())) = timeout(patience, heartbeats.changed()).await {}
}

/// Sends what the reports gain, until `finished` has the last frame.
fn send_reports(
    mut tail: Tail,
    heartbeat: Duration,
    finished: &mpsc::Receiver<Frame>,
) -> io::Result<()> {
    let mut last_heartbeat = Instant::now();
    loop {
        let last_frame = finished.recv_timeout(SEND_EVERY).ok();
        for (name, lines) in tail.new_lines() {
            send(&Frame::Report { name, lines })?;
        }
        if let Some(frame) = last_frame {
            return send(&frame);
        }
        if last_heartbeat.elapsed() > heartbeat {
            last_heartbeat = Instant::now();
            send(&Frame::Alive)?;
        }
    }
}

/// The sweep quotes the log where a row fails, and only this machine knows the secrets that it has.
fn pass_on_masked(printed: PipeReader, redactor: &Redactor) -> io::Result<()> {
    const LONGEST_LINE: u64 = 1 << 20;
    let (mut printed, mut line) = (BufReader::new(printed), Vec::new());
    while (&mut printed).take(LONGEST_LINE).read_until(b'\n', &mut line)? > 0 {
        // A log that nobody reads any more must not stop the commands that write it.
        let _ = io::stderr()
            .write_all(redactor.text(&String::from_utf8_lossy(&line), usize::MAX).as_bytes());
        line.clear();
    }
    Ok(())
}

fn send(frame: &Frame) -> io::Result<()> {
    let mut out = io::stdout().lock();
    // The newline before it ends whatever a wrapper may have printed.
    writeln!(out, "\n{}", serde_json::to_string(frame)?)?;
    out.flush()
}

#[derive(Debug, thiserror::Error)]
enum ServeError {
    #[error("the set-up command `{0}` {1}")]
    Setup(String, CommandError),
    #[error("the agent {0}")]
    Agent(CommandError),
}

#[derive(Debug, thiserror::Error)]
enum CommandError {
    #[error("did not start: {0}")]
    NotStarted(#[from] io::Error),
    #[error("ended with {0}")]
    Failed(ExitStatus),
    #[error("was stopped")]
    Stopped,
}

/// Runs the row in `root`. When it returns, none of the row's processes is left.
async fn run_row(
    request: &Request,
    root: &Path,
    (reports, log): (&Path, PipeWriter),
    stop: impl Future<Output = ()>,
) -> Result<(), ServeError> {
    let stop = pin!(stop);
    let mut runner =
        Runner { request, root, log, stop, trees: Vec::new(), orphans: Orphans::adopt() };
    for line in &request.setup {
        let outcome = runner.run(process::shell(line)).await;
        outcome.map_err(|error| ServeError::Setup(line.clone(), error))?;
    }
    let program = std::env::current_exe().map_err(|error| ServeError::Agent(error.into()))?;
    let mut command = Command::new(program);
    command.arg("run").arg("--output").arg(reports).args(&request.arguments);
    match runner.run(command).await {
        // These exit codes are verdicts, which the reports explain.
        Ok(()) | Err(CommandError::Failed(ExitStatus::Code(1 | 3 | 4))) => Ok(()),
        Err(error) => Err(ServeError::Agent(error)),
    }
}

/// Runs a row's commands, one after another. Dropping it ends all that they started.
struct Runner<'a, Stop> {
    request: &'a Request,
    root: &'a Path,
    log: PipeWriter,
    /// When it resolves, the running command is asked to stop, and then made to.
    stop: Pin<&'a mut Stop>,
    /// Kept, because a set-up command may leave a service running for the suites.
    trees: Vec<Tree>,
    orphans: Orphans,
}

impl<Stop: Future<Output = ()>> Runner<'_, Stop> {
    async fn run(&mut self, mut command: Command) -> Result<(), CommandError> {
        let withheld = self.request.withheld.iter().map(String::as_str);
        for name in withheld.chain(process::WITHHELD.iter().copied()) {
            command.env_remove(name);
        }
        command.current_dir(self.root).envs(&self.request.env).env("GPUMATRIX_ROOT", self.root);
        // Our own output is the connection.
        command.stdin(Stdio::null()).stdout(self.log.try_clone()?).stderr(self.log.try_clone()?);
        let mut tree = Tree::spawn(command)?;
        let status = loop {
            tokio::select! {
                // A signal that reached the command too must not pass for its regular end.
                biased;
                () = &mut self.stop => {
                    tree.interrupt_child();
                    let _ = timeout(GRACE_PERIOD, tree.wait()).await;
                    return Err(CommandError::Stopped);
                }
                status = tree.wait() => break status,
                () = self.orphans.reap() => {}
            }
        };
        self.trees.push(tree);
        if status == ExitStatus::SUCCESS { Ok(()) } else { Err(CommandError::Failed(status)) }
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

    /// The name of each file that has gained whole lines, with those lines.
    pub fn new_lines(&mut self) -> Vec<(String, String)> {
        for entry in self.folder.read_dir().into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            if !self.files.contains_key(&name)
                && let Ok(file) = File::open(entry.path())
            {
                self.files.insert(name, (file, Vec::new()));
            }
        }
        let mut gained = Vec::new();
        for (name, (file, unsent)) in &mut self.files {
            if file.read_to_end(unsent).is_ok()
                && let Some(end) = memchr::memrchr(b'\n', unsent)
            {
                let lines: Vec<_> = unsent.drain(..=end).collect();
                gained.push((name.clone(), String::from_utf8_lossy(&lines).into_owned()));
            }
        }
        gained
    }
}
