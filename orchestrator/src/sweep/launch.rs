//! Starts `gpumatrix-agent serve` on a row's machine, and brings the agent there if need be.
//!
//! Every route but `local` runs the same shell line, [`BOOTSTRAP`]. Only a Windows host on which
//! that fails gets its agent by `scp`.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use gpumatrix_agent::process::Tree;
use gpumatrix_agent::serve::{Frame, PROTOCOL};
use gpumatrix_matrix::config::Config;
use gpumatrix_matrix::diagnostic::FileError;
use gpumatrix_matrix::exit_status::ExitStatus;
use gpumatrix_matrix::plan::{PlannedRow, Route};
use gpumatrix_matrix::report::Digest;
use tokio::process::Command;

use super::connection::Connection;
use super::error::RowError;
use super::folder::RowFolder;
use super::{slurm, ssh};

const SAYS_MACHINE: &str = "gpumatrix-machine ";
const ASKS_FOR_AGENT: &str = "gpumatrix-send-agent";
const WINDOWS: &str = "windows-x86_64";

/// Says what the machine is, reads `SIZE AGENT`, and becomes that agent.
///
/// It is one line without single quotes, so that any login shell passes it on.
const BOOTSTRAP: &str = concat!(
    // The empty line ends a banner that lacks its newline.
    r#"echo; echo "gpumatrix-machine $(uname -sm)"; read -r size agent || exit; "#,
    // Unless the size is 0, the agent is kept in the user's cache, and asked for if it is not there.
    r#"if [ "$size" -gt 0 ]; then agent=${XDG_CACHE_HOME:-$HOME/.cache}/gpumatrix/$agent; "#,
    r#"[ -x "$agent" ] || { mkdir -p "${agent%/*}" && part=$(mktemp "$agent.XXXXXX") && "#,
    r#"echo gpumatrix-send-agent && head -c "$size" >"$part" && "#,
    r#"[ "$(wc -c <"$part")" -eq "$size" ] && chmod +x "$part" && "#,
    // Rows may share that cache, so a copy that one is already running is never replaced.
    r#"{ ln "$part" "$agent" 2>/dev/null || [ -x "$agent" ] || mv "$part" "$agent"; } && "#,
    r#"rm -f "$part"; } || { rm -f "$part"; exit 1; }; fi; "#,
    r#"exec "$agent" serve"#,
);

pub(super) struct Launcher<'a> {
    pub(super) row: &'a PlannedRow,
    pub(super) config: &'a Config,
    /// The checkout, in which a local row runs.
    pub(super) root: &'a Path,
    pub(super) folder: &'a RowFolder,
    pub(super) patience: Duration,
}

/// How long a machine may take to say its first word.
#[derive(Clone, Copy)]
enum FirstAnswer {
    WithinPatience,
    /// Slurm has a queue, and a wrapper may have one too, or an image to pull.
    ByTheDeadline,
}

/// The agent binary for one machine.
enum Agent {
    /// Its path or name on the machine.
    Installed(String),
    /// `name` changes whenever the file does.
    ToBring { path: PathBuf, name: String, bytes: u64 },
}

impl Launcher<'_> {
    /// A connection to an agent that has said that it is ready.
    pub(super) async fn start_agent(&self) -> Result<Connection, RowError> {
        match super::route(self.row) {
            Route::Local => {
                let mut command = Command::new(own_binary());
                command.arg("serve").current_dir(self.root);
                // It stays in the foreground, where set-up and tests can use the terminal.
                let connection = Connection::open(command, self.folder, self.patience)?;
                until_ready(connection, &own_platform(), None).await
            }
            Route::Ssh { host, options } => self.over_ssh(ssh::Host { name: host, options }).await,
            Route::Slurm(arguments) => {
                let srun = slurm::srun(&self.row.id, arguments, self.folder)?;
                self.through(srun).await.map_err(|error| match error {
                    RowError::LaunchEnded(_) => RowError::SlurmRefused,
                    other => other,
                })
            }
            Route::Command(words) => {
                let mut wrapper = Command::new(&words[0]);
                wrapper.args(&words[1..]);
                self.through(wrapper).await
            }
        }
    }

    /// Starts a command that leads to another machine.
    #[cfg_attr(windows, expect(unused_mut, reason = "only Linux has process groups"))]
    fn open(&self, mut command: Command) -> Result<Connection, RowError> {
        // Ctrl-C is for us, who then stop the far end in good order.
        #[cfg(unix)]
        command.process_group(0);
        Connection::open(command, self.folder, self.patience)
    }

    /// Starts the agent through a command that runs the arguments that follow.
    async fn through(&self, mut wrapper: Command) -> Result<Connection, RowError> {
        wrapper.args(["sh", "-c", BOOTSTRAP]);
        self.bootstrap(wrapper, FirstAnswer::ByTheDeadline).await
    }

    async fn over_ssh(&self, host: ssh::Host<'_>) -> Result<Connection, RowError> {
        let command = host.run(&format!("sh -c '{BOOTSTRAP}'"));
        match self.bootstrap(command, FirstAnswer::WithinPatience).await {
            Err(RowError::LaunchEnded(ssh::FAILED)) => Err(RowError::Unreachable(host.name.into())),
            // The host answered, but has no `sh`, or one to which cmd or PowerShell garbled the line.
            Err(RowError::LaunchEnded(_)) => self.without_sh(host).await,
            Err(RowError::NoAgent { platform, .. }) if platform == WINDOWS => {
                self.without_sh(host).await
            }
            outcome => outcome,
        }
    }

    /// Plays our part against a `command` that runs [`BOOTSTRAP`].
    async fn bootstrap(&self, command: Command, wait: FirstAnswer) -> Result<Connection, RowError> {
        let mut connection = self.open(command)?;
        let platform = loop {
            let line = match wait {
                FirstAnswer::WithinPatience => connection.line().await?,
                FirstAnswer::ByTheDeadline => connection.wait_for_line().await,
            };
            let Some(line) = line else {
                return Err(RowError::LaunchEnded(connection.exit_status().await?));
            };
            if let Some(uname) = line.strip_prefix(SAYS_MACHINE) {
                break platform_of(uname);
            }
        };
        let (answer, file) = match self.agent_for(&platform)? {
            Agent::Installed(name) => (format!("0 {name}\n"), None),
            Agent::ToBring { path, name, bytes } => (format!("{bytes} {name}\n"), Some(path)),
        };
        // If it does not arrive, the end of the output says so.
        let _ = connection.send(answer.as_bytes()).await;
        until_ready(connection, &platform, file.as_deref()).await
    }

    /// Starts the agent on a Windows host. Both cmd and PowerShell run `.\name.exe` from the home folder.
    async fn without_sh(&self, host: ssh::Host<'_>) -> Result<Connection, RowError> {
        let mut question = self.open(host.run("cmd /c echo %OS%"))?;
        let mut is_windows = false;
        while let Some(line) = question.line().await? {
            is_windows |= line.contains("Windows_NT");
        }
        if !is_windows {
            return Err(RowError::NoShell(host.name.into()));
        }
        let agent = match self.agent_for(WINDOWS)? {
            Agent::Installed(name) => name,
            Agent::ToBring { path, name, .. } => {
                self.copy(host, &path, &name).await?;
                format!(r".\{name}")
            }
        };
        until_ready(self.open(host.run(&format!("{agent} serve")))?, WINDOWS, None).await
    }

    async fn copy(&self, host: ssh::Host<'_>, path: &Path, name: &str) -> Result<(), RowError> {
        // scp would take a relative path with a colon for a remote one.
        let path = std::path::absolute(path).map_err(|error| FileError::new(path, error))?;
        let mut scp = host.copy(&path, name);
        let log = self.folder.log().map_err(RowError::Folder)?;
        scp.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
        let mut scp = Tree::spawn_supervisor(scp)
            .map_err(|error| RowError::Spawn { program: "scp".into(), error })?;
        match scp.wait().await {
            ExitStatus::SUCCESS => Ok(()),
            status => Err(RowError::Scp(status)),
        }
    }

    /// The row's own choice, a binary of ours for `platform`, or else whatever is on the machine's PATH.
    fn agent_for(&self, platform: &str) -> Result<Agent, RowError> {
        if let Some(agent) = &self.row.launch.agent {
            return Ok(Agent::Installed(agent.clone()));
        }
        let suffix = if platform == WINDOWS { ".exe" } else { "" };
        let beside = own_binary().with_file_name(format!("gpumatrix-agent-{platform}{suffix}"));
        let path = match self.config.sweep.agents.get(platform) {
            Some(configured) => configured.clone(),
            None if beside.is_file() => beside,
            None if platform == own_platform() => own_binary(),
            None => return Ok(Agent::Installed("gpumatrix-agent".into())),
        };
        let (bytes, modified) = path
            .metadata()
            .and_then(|metadata| Ok((metadata.len(), metadata.modified()?)))
            .map_err(|error| RowError::AgentFile {
                platform: platform.to_owned(),
                error: FileError::new(&path, error),
            })?;
        let stamp = Digest::of([&*format!("{} {bytes} {modified:?}", path.display())]).hash;
        Ok(Agent::ToBring { name: format!("gpumatrix-agent-{stamp:x}{suffix}"), path, bytes })
    }
}

/// Waits for the agent's first frame. Meanwhile, [`BOOTSTRAP`] may ask for the agent's `file`.
async fn until_ready(
    mut connection: Connection,
    platform: &str,
    file: Option<&Path>,
) -> Result<Connection, RowError> {
    while let Some(line) = connection.line().await? {
        if let Some(file) = file.filter(|_| line == ASKS_FOR_AGENT) {
            connection.send_file(file).await?;
        } else if let Ok(Frame::Ready { protocol }) = serde_json::from_str(&line) {
            return if protocol == PROTOCOL {
                Ok(connection)
            } else {
                Err(RowError::OtherProtocol)
            };
        }
    }
    let status = connection.exit_status().await?;
    Err(RowError::NoAgent { platform: platform.to_owned(), status })
}

/// A platform's name, such as `linux-aarch64`, from what `uname -sm` prints.
fn platform_of(uname: &str) -> String {
    let (system, machine) = uname.split_once(' ').unwrap_or((uname, "unknown"));
    // The `sh` of Git, MSYS2 and Cygwin says MINGW64_NT-10.0 or the like, and BusyBox's Windows_NT.
    if system.contains("_NT") {
        WINDOWS.to_owned()
    } else {
        format!("{}-{machine}", system.to_lowercase())
    }
}

fn own_binary() -> PathBuf {
    std::env::current_exe().unwrap_or_default()
}

fn own_platform() -> String {
    format!("{}-{}", std::env::consts::OS, std::env::consts::ARCH)
}
