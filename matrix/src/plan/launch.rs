//! How a sweep reaches a row's machine, and what it does there before the suites.

use std::collections::BTreeMap;
use std::time::Duration;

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
