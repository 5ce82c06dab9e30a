//! Facts that another program tells: an interpreter, or a command under `custom` in the config.

use std::process::Stdio;

use gpumatrix_matrix::exit_status::ExitStatus;
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio::time::timeout;

use super::step::time_limit;
use crate::process::Tree;

/// What a command prints, if it succeeds in time. `Err` is the reason for an unknown fact.
pub(super) async fn output_of(mut command: Command) -> Result<String, String> {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut process =
        Tree::spawn(command).map_err(|error| format!("it does not start: {error}"))?;
    let mut output = Vec::new();
    let finished = timeout(time_limit(), async {
        let _ = process.stdout().take(1 << 20).read_to_end(&mut output).await;
        process.wait().await
    });
    match finished.await {
        Ok(ExitStatus::SUCCESS) => Ok(String::from_utf8_lossy(&output).into_owned()),
        Ok(status) => Err(format!("it ended with {status}")),
        Err(_) => Err(format!("it did not finish in {}", humantime::format_duration(time_limit()))),
    }
}
