//! Why a row fell short.

use std::io;

use gpumatrix_matrix::diagnostic::FileError;
use gpumatrix_matrix::exit_status::ExitStatus;

/// Each message is read after the row's id, so "it" is the row.
#[derive(Debug, thiserror::Error)]
pub(super) enum RowError {
    #[error("the sweep was stopped by {0} before this row started")]
    NotStarted(&'static str),
    #[error("the sweep was stopped by {0}")]
    Stopped(&'static str),
    #[error("it passed its deadline of {0}")]
    Deadline(humantime::Duration),
    #[error("its folder cannot be written: {0}")]
    Folder(io::Error),
    #[error(transparent)]
    File(#[from] FileError),

    #[error("`{program}` cannot be started: {error}")]
    Spawn { program: String, error: io::Error },
    /// The machine never answered.
    #[error("its launch command ended with {0}")]
    LaunchEnded(ExitStatus),
    #[error("{0} cannot be reached")]
    Unreachable(String),
    #[error("{0} runs neither `sh` nor `cmd`")]
    NoShell(String),
    #[error("scp ended with {0}")]
    Scp(ExitStatus),
    #[error("Slurm did not start the job")]
    SlurmRefused,

    #[error("the agent for {platform}, {error}")]
    AgentFile { platform: String, error: FileError },
    #[error(
        "no agent started on this {platform} machine ({status}); \
         it needs `sweep.agents` or `agent`, and a wrapper must pass on its input"
    )]
    NoAgent { platform: String, status: ExitStatus },
    #[error("the agent on the machine is of another version")]
    OtherProtocol,

    #[error("the connection was dropped")]
    Dropped,
    #[error("the connection was lost: nothing came for {0}")]
    Silent(humantime::Duration),
    #[error("its report cannot be kept: {0}")]
    Report(io::Error),
    /// The agent's own words, such as that a set-up command failed.
    #[error("{0}")]
    Agent(String),
}

impl RowError {
    /// Whether the sweep itself ended the row, so that the row's log has nothing to add.
    pub(super) fn is_our_doing(&self) -> bool {
        matches!(self, Self::NotStarted(_) | Self::Stopped(_) | Self::Deadline(_))
    }
}
