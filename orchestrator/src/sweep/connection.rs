//! A child process whose input and output lead to a row's machine, such as `ssh` or `srun`.
//!
//! What passes over it is defined in [`gpumatrix_agent::serve`].

use std::convert::Infallible;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use gpumatrix_agent::process::Tree;
use gpumatrix_agent::serve::{Frame, Request};
use gpumatrix_matrix::diagnostic::FileError;
use gpumatrix_matrix::exit_status::ExitStatus;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Split};
use tokio::process::{ChildStdin, ChildStdout, Command};
use tokio::time::{sleep, timeout};

use super::error::RowError;
use super::folder::RowFolder;

/// Long enough for the far end to close its report and send the rest of it.
const GRACE_PERIOD: Duration = Duration::from_secs(8);

/// Dropping it kills the child.
pub(super) struct Connection {
    process: Tree,
    /// Closing it tells the far end to stop.
    input: Option<ChildStdin>,
    output: Split<BufReader<ChildStdout>>,
    /// How long a read or a write may take before the connection counts as lost.
    patience: Duration,
}

impl Connection {
    /// Starts `command`, whose standard error goes to the row's log.
    pub(super) fn open(
        mut command: Command,
        folder: &RowFolder,
        patience: Duration,
    ) -> Result<Self, RowError> {
        let program = command.as_std().get_program().display().to_string();
        let log = folder.log().map_err(RowError::Folder)?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log);
        let mut process =
            Tree::spawn_supervisor(command).map_err(|error| RowError::Spawn { program, error })?;
        let (input, output) = (process.stdin(), BufReader::new(process.stdout()).split(b'\n'));
        Ok(Self { process, input, output, patience })
    }

    /// The next line, however long it takes, or `None` at the end of the output.
    pub(super) async fn wait_for_line(&mut self) -> Option<String> {
        let line = self.output.next_segment().await.ok()??;
        Some(String::from_utf8_lossy(line.trim_ascii_end()).into_owned())
    }

    /// The next line, which must come in time.
    pub(super) async fn line(&mut self) -> Result<Option<String>, RowError> {
        within(self.patience, self.wait_for_line()).await
    }

    /// How the child ended, for when its output has.
    pub(super) async fn exit_status(&mut self) -> Result<ExitStatus, RowError> {
        within(self.patience, self.process.wait()).await
    }

    pub(super) async fn send(&mut self, bytes: &[u8]) -> Result<(), RowError> {
        let input = self.input.as_mut().ok_or(RowError::Dropped)?;
        within(self.patience, input.write_all(bytes)).await?.map_err(|_| RowError::Dropped)
    }

    pub(super) async fn send_request(&mut self, request: &Request) -> Result<(), RowError> {
        let line = serde_json::to_string(request).expect("a request is plain data") + "\n";
        self.send(line.as_bytes()).await
    }

    pub(super) async fn send_file(&mut self, path: &Path) -> Result<(), RowError> {
        let unreadable = |error| FileError::new(path, error);
        let mut file = File::open(path).map_err(unreadable)?;
        let mut chunk = vec![0; 1 << 16];
        while let length @ 1.. = file.read(&mut chunk).map_err(unreadable)? {
            self.send(&chunk[..length]).await?;
        }
        Ok(())
    }

    /// Keeps the reports that come, until the far end is done or lost, or `stop` gives a reason to stop it.
    pub(super) async fn receive_reports(
        mut self,
        folder: &RowFolder,
        heartbeat: Duration,
        stop: impl Future<Output = RowError>,
    ) -> Result<(), RowError> {
        let input = self.input.take().ok_or(RowError::Dropped)?;
        // Whichever comes first, `keep_alive` is dropped, and that closes the input.
        let (outcome, is_done) = tokio::select! {
            biased;
            reason = stop => (Err(reason), false),
            failure = self.receive_until_done(folder) => (failure?.map_or(Ok(()), Err), true),
            never = keep_alive(input, heartbeat) => match never {},
        };
        // A far end that was stopped still sends the rest of its reports.
        if is_done || timeout(GRACE_PERIOD, self.receive_until_done(folder)).await.is_ok() {
            // It is still removing its copy of the source.
            let _ = timeout(GRACE_PERIOD, self.process.wait()).await;
        }
        outcome
    }

    /// `Ok` has what the agent says went wrong, if anything did. It can be cancelled without losing a line.
    async fn receive_until_done(
        &mut self,
        folder: &RowFolder,
    ) -> Result<Option<RowError>, RowError> {
        loop {
            let line = self.line().await?.ok_or(RowError::Dropped)?;
            match serde_json::from_str(&line) {
                Ok(Frame::Report { name, lines }) => {
                    folder.append(&name, &lines).map_err(RowError::Report)?;
                }
                Ok(Frame::Done(failure)) => return Ok(failure.map(RowError::Agent)),
                // A sign of life, or something that a wrapper printed.
                _ => {}
            }
        }
    }
}

async fn keep_alive(mut input: ChildStdin, heartbeat: Duration) -> Infallible {
    loop {
        sleep(heartbeat).await;
        // If it does not arrive, the end of the output says so.
        let _ = input.write_all(b"\n").await;
    }
}

async fn within<T>(patience: Duration, work: impl Future<Output = T>) -> Result<T, RowError> {
    timeout(patience, work).await.map_err(|_| RowError::Silent(patience.into()))
}
