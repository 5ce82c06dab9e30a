//! The keys of a row that are for sweeps, and the `sweep` section.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::values::{Command, parse_duration};
use crate::diagnostic::SpanError;
use crate::plan::{Launch, Route};
use crate::yaml::{Choice, Chosen, Node, Shape, Typed, mapping};

#[derive(Debug)]
pub struct SweepSettings {
    /// Globs of files to bring that git does not track.
    pub include: Vec<String>,
    /// The agent binary for each platform.
    pub agents: BTreeMap<String, PathBuf>,
    pub parallel: usize,
    /// How long either end may hear nothing before it takes the connection for lost.
    pub patience: Duration,
}

impl Default for SweepSettings {
    fn default() -> Self {
        Self {
            include: Vec::new(),
            agents: BTreeMap::new(),
            parallel: 128,
            patience: Duration::from_mins(1),
        }
    }
}

mapping! {
    pub(super) struct SweepSection {
        /// Globs of files to bring that git does not track.
        include: Vec<String>,
        /// The agent binary to bring for each platform.
        agents: IndexMap<Chosen<Platform>, String>,
        /// The most rows at once. The default is 128.
        parallel: u32,
        /// How long either end may hear nothing before it gives the connection up. The default is 1m.
        patience: Duration,
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Platform(&'static str);

impl Choice for Platform {
    const NAMES: &[(&str, Self)] = &[
        ("linux-x86_64", Self("linux-x86_64")),
        ("linux-aarch64", Self("linux-aarch64")),
        ("windows-x86_64", Self("windows-x86_64")),
    ];
}

impl SweepSection {
    pub(super) fn in_folder(self, folder: &Path) -> SweepSettings {
        let usual = SweepSettings::default();
        let agents = self.agents.into_iter().flatten();
        SweepSettings {
            include: self.include.unwrap_or_default(),
            agents: agents
                .map(|(Chosen(Platform(name)), path)| (name.to_owned(), folder.join(path)))
                .collect(),
            parallel: self.parallel.map_or(usual.parallel, |limit| limit.max(1) as usize),
            patience: self.patience.unwrap_or(usual.patience),
        }
    }
}

mapping! {
    /// The keys of a row that only a sweep uses.
    pub(super) struct LaunchKeys {
        /// How a sweep reaches the machine.
        launch: Route,
        /// Shell lines that a sweep runs in the source's root before the suites.
        setup: Vec<String>,
        /// Variables for a sweep's set-up and suites.
        env: IndexMap<String, String>,
        /// How long a sweep gives the row. The default is 6h.
        deadline: Duration,
        /// A `gpumatrix-agent` that is already on the machine.
        agent: String,
    }
}

impl From<LaunchKeys> for Launch {
    fn from(LaunchKeys { launch, setup, env, deadline, agent }: LaunchKeys) -> Self {
        let (setup, env) = (setup.unwrap_or_default(), env.into_iter().flatten().collect());
        Self { route: launch, setup, env, deadline, agent }
    }
}

mapping! {
    struct Routes {
        /// A host, reached through the system's `ssh`.
        ssh: Ssh,
        /// The arguments of `srun`.
        slurm: Slurm,
        /// A wrapper that passes on its standard input, and runs the arguments that follow.
        command: Command,
    }
}

impl Typed for Route {
    fn read(node: &Node) -> Result<Self, SpanError> {
        let wrong =
            || node.error("expected `local`, or exactly one of `ssh`, `slurm` and `command`");
        if let Shape::Scalar(word) = &node.shape {
            return word.eq_ignore_ascii_case("local").then_some(Self::Local).ok_or_else(wrong);
        }
        match node.read()? {
            Routes { ssh: Some(Ssh(route)), slurm: None, command: None } => Ok(route),
            Routes { ssh: None, slurm: Some(slurm), command: None } => {
                Ok(Self::Slurm(slurm.arguments()))
            }
            Routes { ssh: None, slurm: None, command: Some(Command(words)) } => {
                Ok(Self::Command(words))
            }
            _ => Err(wrong()),
        }
    }

    fn schema() -> Value {
        json!({"anyOf": [{"const": "local"}, Routes::schema()]})
    }
}

struct Ssh(Route);

mapping! {
    struct SshKeys {
        /// Such as ci@jetson.
        host: String,
        /// Further arguments of `ssh`.
        options: Vec<String>,
    }
}

impl Typed for Ssh {
    fn read(node: &Node) -> Result<Self, SpanError> {
        let SshKeys { host, options } = match node.read() {
            Ok(host) => SshKeys { host: Some(host), options: None },
            Err(_) => node.read()?,
        };
        match host.filter(|host| !host.is_empty() && !host.starts_with('-')) {
            Some(host) => Ok(Self(Route::Ssh { host, options: options.unwrap_or_default() })),
            None => Err(node.error("expected a host, such as ci@jetson")),
        }
    }

    fn schema() -> Value {
        json!({"anyOf": [String::schema(), SshKeys::schema()]})
    }
}

mapping! {
    struct Slurm {
        /// As `--partition`.
        partition: String,
        /// As `--gres`.
        gres: String,
        /// As `--constraint`.
        constraint: String,
        /// As `--time`, or a duration such as 2h.
        time: String,
        /// As `--account`.
        account: String,
        /// Further arguments of `srun`.
        options: Vec<String>,
    }
}

impl Slurm {
    fn arguments(self) -> Vec<String> {
        // Slurm's own forms, such as 1:30:00, stay as they are.
        let time = self.time.map(|time| match parse_duration(&time) {
            Ok(duration) if time.ends_with(char::is_alphabetic) => {
                duration.as_secs().div_ceil(60).to_string()
            }
            _ => time,
        });
        let named = [
            ("partition", self.partition),
            ("gres", self.gres),
            ("constraint", self.constraint),
            ("time", time),
            ("account", self.account),
        ];
        let named =
            named.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?)));
        named.chain(self.options.into_iter().flatten()).collect()
    }
}
