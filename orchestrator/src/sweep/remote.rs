//! Our end of the connection to `gpumatrix-agent serve`.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use gpumatrix_agent::process::Tree;
use gpumatrix_agent::serve::{Frame, Order, PROTOCOL};
use gpumatrix_matrix::exit_status::ExitStatus;
use gpumatrix_matrix::plan::{PlannedRow, Route};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Split};
use tokio::process::{ChildStdin, ChildStdout, Command};
use tokio::time::{sleep, timeout};

use super::Sweep;
use super::folder::RowFolder;
use super::route::{self, ASKS_FOR_AGENT, Agent, SAYS_MACHINE};

/// Long enough for the far end to close its report and send the rest of it.
const TIME_TO_STOP: Duration = Duration::from_secs(8);
/// What ssh exits with when it fails itself.
const SSH_FAILED: ExitStatus = ExitStatus::Code(255);

struct Connection {
    process: Tree,
    /// Closing it tells the far end to stop.
    input: Option<ChildStdin>,
    output: Split<BufReader<ChildStdout>>,
}

pub(super) async fn perform(
    sweep: &Sweep<'_>,
    row: &PlannedRow,
    route: &Route,
    order: &Order,
    folder: &RowFolder,
    stop: impl Future<Output = ()>,
) -> Result<(), String> {
    // A sweep that was killed may have left its job behind.
    cancel_slurm_job(folder).await;
    let job_name = format!("gpumatrix-{}-{}-{}", row.id, sweep.origin.time, std::process::id());
    if matches!(route, Route::Slurm(_)) {
        folder.set_slurm_job(&format!("--name={job_name}"));
    }
    let mut stop = std::pin::pin!(stop);
    let connect = async {
        let mut connection = connect(sweep, row, route, folder, &job_name).await?;
        connection
            .send(&(serde_json::to_string(order).map_err(|error| error.to_string())? + "\n"))
            .await?;
        if let Some(source) = &sweep.source {
            connection.send_file(source.path(), order.patience).await?;
        }
        Ok::<_, String>(connection)
    };
    let connection = tokio::select! {
        connection = connect => connection,
        () = &mut stop => Err(String::new()),
    };
    let outcome = match connection {
        Ok(connection) => connection.follow(folder, order.patience, stop).await,
        Err(cause) => Err(cause),
    };
    if outcome.is_err() {
        cancel_slurm_job(folder).await;
    }
    folder.set_slurm_job("");
    outcome
}

async fn cancel_slurm_job(folder: &RowFolder) {
    if let Some(job) = folder.slurm_job() {
        let mut scancel = Command::new("scancel");
        let _ = timeout(
            TIME_TO_STOP,
            scancel.arg(job).stdin(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).status(),
        )
        .await;
    }
}

/// A connection to an agent that has said that it is ready.
async fn connect(
    sweep: &Sweep<'_>,
    row: &PlannedRow,
    route: &Route,
    folder: &RowFolder,
    job_name: &str,
) -> Result<Connection, String> {
    let mut connection = Connection::open(route::bootstrap(route, job_name), folder)?;
    let mut platform = None;
    loop {
        let Some(line) = connection.line().await else {
            let status = connection.process.wait().await;
            match (route, &platform) {
                // The host answered, but has no `sh`.
                (Route::Ssh { host, options }, None) if status != SSH_FAILED => {
                    platform = Some("windows-x86_64".to_owned());
                    connection = connect_to_windows(sweep, row, host, options, folder).await?;
                    continue;
                }
                (Route::Ssh { host, .. }, None) => return Err(format!("{host} cannot be reached")),
                (Route::Slurm(_), None) => return Err("Slurm did not start the job".into()),
                (_, None) => return Err(format!("its launch command ended with {status}")),
                (_, Some(platform)) => {
                    return Err(format!(
                        "no agent started on this {platform} machine ({status}); it needs `sweep.agents` or `agent`, and a wrapper must pass on its input"
                    ));
                }
            }
        };
        let agent = |platform: &Option<String>| {
            route::agent(row, sweep.config, platform.as_deref().unwrap_or_default())
        };
        if let Some(machine) = line.trim_end().strip_prefix(SAYS_MACHINE) {
            platform = Some(format!("linux-{machine}"));
            let answer = match agent(&platform)? {
                Agent::There(agent) => format!("0 {agent}\n"),
                Agent::ToBring { name, bytes, .. } => format!("{bytes} {name}\n"),
            };
            // If it does not arrive, the end of the output says so.
            let _ = connection.send(&answer).await;
        } else if line.trim_end() == ASKS_FOR_AGENT
            && let Agent::ToBring { path, .. } = agent(&platform)?
        {
            connection.send_file(&path, sweep.config.sweep.patience).await?;
        } else if let Ok(Frame::Ready { protocol, slurm_job }) = serde_json::from_str(&line) {
            // A sweep may itself run inside a job, which its other rows then inherit.
            slurm_job
                .filter(|job| matches!(route, Route::Slurm(_)) && job.parse::<u64>().is_ok())
                .inspect(|job| folder.set_slurm_job(job));
            return if protocol == PROTOCOL {
                Ok(connection)
            } else {
                Err("the agent on the machine is of another version".into())
            };
        }
    }
}

/// cmd and PowerShell both run `.\name.exe`, from the home folder.
async fn connect_to_windows(
    sweep: &Sweep<'_>,
    row: &PlannedRow,
    host: &str,
    options: &[String],
    folder: &RowFolder,
) -> Result<Connection, String> {
    let mut asked = Connection::open(route::over_ssh(host, options, "cmd /c echo %OS%"), folder)?;
    let mut is_windows = false;
    while let Some(line) = asked.line().await {
        is_windows |= line.contains("Windows_NT");
    }
    if !is_windows {
        return Err(format!("{host} runs neither `sh` nor `cmd`"));
    }
    let agent = match route::agent(row, sweep.config, "windows-x86_64")? {
        Agent::There(agent) => agent,
        Agent::ToBring { path, name, .. } => {
            let mut scp = route::ssh_client("scp", options);
            scp.arg(std::path::absolute(path).map_err(|error| error.to_string())?)
                .arg(format!("{host}:{name}"));
            match Connection::open(scp, folder)?.process.wait().await {
                ExitStatus::SUCCESS => format!(r".\{name}"),
                status => return Err(format!("scp ended with {status}")),
            }
        }
    };
    Connection::open(route::over_ssh(host, options, &format!("{agent} serve")), folder)
}

impl Connection {
    fn open(mut command: Command, folder: &RowFolder) -> Result<Self, String> {
        let program = command.as_std().get_program().display().to_string();
        let started = folder.log().and_then(|log| {
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log);
            // Ctrl-C is for us, who then stop the far end in good order.
            #[cfg(unix)]
            command.process_group(0);
            Tree::spawn(command)
        });
        let mut process =
            started.map_err(|error| format!("`{program}` cannot be started: {error}"))?;
        Ok(Self {
            input: process.stdin(),
            output: BufReader::new(process.stdout()).split(b'\n'),
            process,
        })
    }

    async fn line(&mut self) -> Option<String> {
        Some(String::from_utf8_lossy(&self.output.next_segment().await.ok()??).into_owned())
    }

    async fn send(&mut self, bytes: &(impl AsRef<[u8]> + ?Sized)) -> Result<(), String> {
        let input = self.input.as_mut().ok_or("the connection is closed")?;
        input.write_all(bytes.as_ref()).await.map_err(|_| "the connection was dropped".into())
    }

    async fn send_file(&mut self, path: &Path, patience: Duration) -> Result<(), String> {
        use std::io::Read;
        let unreadable = |error| format!("{}: {error}", path.display());
        let (mut file, mut chunk) =
            (std::fs::File::open(path).map_err(unreadable)?, vec![0; 1 << 16]);
        while let length @ 1.. = file.read(&mut chunk).map_err(unreadable)? {
            timeout(patience, self.send(&chunk[..length]))
                .await
                .map_err(|_| silent(patience))??;
        }
        Ok(())
    }

    /// Keeps what comes until the far end is done, or is lost.
    async fn follow(
        mut self,
        folder: &RowFolder,
        patience: Duration,
        stop: impl Future<Output = ()>,
    ) -> Result<(), String> {
        let mut input = self.input.take();
        let keep_alive = async {
            let signs = async {
                while let Some(input) = &mut input {
                    sleep(patience / 5).await;
                    let _ = input.write_all(b"\n").await;
                }
            };
            tokio::select! {
                () = signs => {}
                () = stop => {}
            }
            input = None;
            sleep(TIME_TO_STOP).await;
        };
        let receive = async {
            loop {
                let line = timeout(patience, self.line())
                    .await
                    .map_err(|_| silent(patience))?
                    .ok_or("the connection was dropped")?;
                match serde_json::from_str(&line) {
                    Ok(Frame::Report { name, lines }) => folder
                        .append(&name, &lines)
                        .map_err(|error| format!("its report cannot be kept: {error}"))?,
                    Ok(Frame::Done(failure)) => return Ok::<_, String>(failure),
                    _ => {}
                }
            }
        };
        let failure = tokio::select! {
            failure = receive => failure?,
            () = keep_alive => return Err("it did not stop".into()),
        };
        drop(input);
        // It is still removing its copy of the source.
        let _ = timeout(TIME_TO_STOP, self.process.wait()).await;
        failure.map_or(Ok(()), Err)
    }
}

fn silent(patience: Duration) -> String {
    format!("the connection was lost: nothing came for {}", humantime::format_duration(patience))
}
