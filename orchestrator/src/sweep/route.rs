//! The commands that reach a machine, and the agent binary that suits it.

use std::path::{Path, PathBuf};

use gpumatrix_matrix::config::Config;
use gpumatrix_matrix::plan::{PlannedRow, Route};
use gpumatrix_matrix::report::Digest;
use tokio::process::Command;

pub(super) const SAYS_MACHINE: &str = "gpumatrix-machine ";
pub(super) const ASKS_FOR_AGENT: &str = "gpumatrix-send-agent";

/// Says what the machine is, reads `SIZE AGENT`, and becomes that agent.
///
/// Unless the size is 0, the agent is kept in the user's cache, and asked for if it is not there yet.
/// Rows may share that cache, so a copy that one is already running is never replaced.
/// It is one line without single quotes, so that any login shell passes it on.
const BOOTSTRAP: &str = r#"echo "gpumatrix-machine $(uname -m)"; read -r size agent || exit; if [ "$size" -gt 0 ]; then agent=${XDG_CACHE_HOME:-$HOME/.cache}/gpumatrix/$agent; [ -x "$agent" ] || { mkdir -p "${agent%/*}" && part=$(mktemp "$agent.XXXXXX") && echo gpumatrix-send-agent && head -c "$size" >"$part" && [ "$(wc -c <"$part")" -eq "$size" ] && chmod +x "$part" && { ln "$part" "$agent" 2>/dev/null || [ -x "$agent" ] || mv "$part" "$agent"; } && rm -f "$part"; } || { rm -f "$part"; exit 1; }; fi; exec "$agent" serve"#;

/// What a row must have to itself: an SSH host, or a local GPU.
pub(super) fn shared_machine(row: &PlannedRow) -> Option<String> {
    match row.launch.route.as_ref()? {
        Route::Ssh { host, options } => {
            Some(format!("ssh {} {}", host.rsplit('@').next()?, options.join(" ")))
        }
        Route::Local if row.declared.is_none() && !row.expects_no_gpu() => {
            let visible = row
                .launch
                .env
                .get("CUDA_VISIBLE_DEVICES")
                .map_or("0", |devices| devices.split(',').next().unwrap_or_default());
            Some(format!("gpu {visible}"))
        }
        _ => None,
    }
}

/// `ssh` or `scp`, with the user's own config and host keys, and no question that nobody would answer.
pub(super) fn ssh_client(program: &str, options: &[String]) -> Command {
    let mut command = Command::new(program);
    command.args(options).args(["-o", "BatchMode=yes", "-o", "ConnectTimeout=30"]);
    command
}

pub(super) fn over_ssh(host: &str, options: &[String], line: &str) -> Command {
    let mut command = ssh_client("ssh", options);
    command.args(["-T", host, line]);
    command
}

/// The command that runs [`BOOTSTRAP`] on a Linux machine.
pub(super) fn bootstrap(route: &Route, job_name: &str) -> Command {
    let words = match route {
        Route::Ssh { host, options } => {
            return over_ssh(host, options, &format!("sh -c '{BOOTSTRAP}'"));
        }
        Route::Slurm(arguments) => [
            &["srun".to_owned(), "--ntasks=1".to_owned()],
            &arguments[..],
            &[format!("--job-name={job_name}")],
        ]
        .concat(),
        Route::Command(words) => words.clone(),
        Route::Local => vec!["env".into()],
    };
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).args(["sh", "-c", BOOTSTRAP]);
    command
}

pub(super) enum Agent {
    /// Its path or name on the machine.
    There(String),
    /// `name` changes whenever the file does.
    ToBring { path: PathBuf, name: String, bytes: u64 },
}

/// The row's own choice, a binary of ours for `platform`, or else whatever is on the machine's PATH.
pub(super) fn agent(row: &PlannedRow, config: &Config, platform: &str) -> Result<Agent, String> {
    if let Some(agent) = &row.launch.agent {
        return Ok(Agent::There(agent.clone()));
    }
    let own = std::env::current_exe().unwrap_or_default();
    let suffix = if platform.starts_with("windows") { ".exe" } else { "" };
    let beside = Some(own.with_file_name(format!("gpumatrix-agent-{platform}{suffix}")))
        .filter(|path| path.is_file());
    let is_own_platform =
        platform == format!("{}-{}", std::env::consts::OS, std::env::consts::ARCH);
    let Some(path) =
        config.sweep.agents.get(platform).cloned().or(beside).or(is_own_platform.then_some(own))
    else {
        return Ok(Agent::There("gpumatrix-agent".into()));
    };
    let (bytes, stamp) = stamp(&path)
        .map_err(|error| format!("the agent for {platform}, {}: {error}", path.display()))?;
    Ok(Agent::ToBring { name: format!("gpumatrix-agent-{stamp:x}{suffix}"), path, bytes })
}

fn stamp(path: &Path) -> std::io::Result<(u64, u64)> {
    let metadata = path.metadata()?;
    Ok((
        metadata.len(),
        Digest::of([&*format!("{} {} {:?}", path.display(), metadata.len(), metadata.modified()?)])
            .hash,
    ))
}
