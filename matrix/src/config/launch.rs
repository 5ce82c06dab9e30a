//! How a sweep reaches a row's machine, and the `sweep` section.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{parse_duration, suites};
use crate::diagnostic::Mistake;
use crate::yaml::{Node, Shape};

/// The keys of a row that only a sweep uses.
pub(super) const ROW_FIELDS: &[&str] = &["launch", "setup", "env", "deadline", "agent"];
pub(super) const SWEEP_KEYS: &[&str] = &["include", "agents", "parallel", "patience"];
const PLATFORMS: [&str; 3] = ["linux-x86_64", "linux-aarch64", "windows-x86_64"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Launch {
    /// `None` for a row that only CI runs.
    pub route: Option<Route>,
    /// Shell lines, run in the source's root before the suites.
    pub setup: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub deadline: Option<Duration>,
    /// An agent that is already on the machine.
    pub agent: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Route {
    Local,
    Ssh {
        host: String,
        options: Vec<String>,
    },
    /// The arguments of `srun`.
    Slurm(Vec<String>),
    /// A wrapper that passes on its standard input, and runs the arguments that follow.
    Command(Vec<String>),
}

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

pub(super) fn duration(node: &Node) -> Result<Duration, Mistake> {
    parse_duration(node.text()?).map_err(|cause| node.mistake(cause))
}

impl SweepSettings {
    pub(super) fn parse(node: &Node, folder: &Path) -> Result<Self, Mistake> {
        let (fields, usual) = (node.fields(SWEEP_KEYS)?, Self::default());
        let agents = fields.read("agents", |agents| {
            agents.fields(&PLATFORMS)?;
            agents
                .entries()?
                .iter()
                .map(|(platform, path)| {
                    Ok((platform.text()?.to_owned(), folder.join(path.text()?)))
                })
                .collect()
        });
        Ok(Self {
            include: fields.read("include", Node::texts)?.unwrap_or_default(),
            agents: agents?.unwrap_or_default(),
            parallel: fields
                .read("parallel", Node::number)?
                .map_or(usual.parallel, |limit| limit.max(1) as usize),
            patience: fields.read("patience", duration)?.unwrap_or(usual.patience),
        })
    }
}

impl Launch {
    /// Takes in one of [`ROW_FIELDS`].
    pub(super) fn set(&mut self, key: &str, value: &Node) -> Result<(), Mistake> {
        match key {
            "launch" => self.route = Some(route(value)?),
            "setup" => self.setup = value.texts()?,
            "deadline" => self.deadline = Some(duration(value)?),
            "agent" => self.agent = Some(value.text()?.to_owned()),
            _ => {
                for (name, value) in value.entries()? {
                    self.env.insert(name.text()?.to_owned(), value.text()?.to_owned());
                }
            }
        }
        Ok(())
    }
}

fn route(node: &Node) -> Result<Route, Mistake> {
    if matches!(node.shape, Shape::Scalar(_)) {
        return node.choice(&[("local", ())]).map(|()| Route::Local);
    }
    let fields = node.fields(&["ssh", "slurm", "command"])?;
    let routes = [
        fields.read("ssh", ssh)?,
        fields.read("slurm", slurm)?,
        fields.read("command", suites::command)?.map(Route::Command),
    ];
    match &routes.into_iter().flatten().collect::<Vec<_>>()[..] {
        [only] => Ok(only.clone()),
        _ => Err(node.mistake("expected `local`, or exactly one of `ssh`, `slurm` and `command`")),
    }
}

fn ssh(node: &Node) -> Result<Route, Mistake> {
    let (host, options) = if let Ok(host) = node.text() {
        (Some(host), None)
    } else {
        let fields = node.fields(&["host", "options"])?;
        (fields.read("host", Node::text)?, fields.read("options", Node::texts)?)
    };
    match host.filter(|host| !host.is_empty() && !host.starts_with('-')) {
        Some(host) => {
            Ok(Route::Ssh { host: host.to_owned(), options: options.unwrap_or_default() })
        }
        None => Err(node.mistake("expected a host, such as ci@jetson")),
    }
}

fn slurm(node: &Node) -> Result<Route, Mistake> {
    const NAMED: [&str; 5] = ["partition", "gres", "constraint", "time", "account"];
    let fields = node.fields(&[&NAMED[..], &["options"]].concat())?;
    let mut arguments = Vec::new();
    for name in NAMED {
        let Some(value) = fields.read(name, Node::text)? else { continue };
        // Slurm's own forms, such as 1:30:00, stay as they are.
        let minutes = parse_duration(value)
            .ok()
            .filter(|_| name == "time" && value.ends_with(char::is_alphabetic))
            .map(|time| time.as_secs().div_ceil(60));
        arguments.push(format!(
            "--{name}={}",
            minutes.map_or(value.to_owned(), |minutes| minutes.to_string())
        ));
    }
    arguments.extend(fields.read("options", Node::texts)?.unwrap_or_default());
    Ok(Route::Slurm(arguments))
}
