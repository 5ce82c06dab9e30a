//! What `probe --json` prints and `--facts` reads.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Facts, Value, catalog};

/// The facts of one machine, with all of its visible devices.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct FactSheet {
    version: u32,
    #[serde(flatten)]
    pub facts: Facts,
    pub devices: Vec<Device>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Device {
    pub index: i32,
    pub uuid: Option<String>,
    /// The `gpu.*` facts as they are for this device.
    pub facts: BTreeMap<String, Value>,
}

impl FactSheet {
    pub(crate) const VERSION: u32 = 1;

    pub fn new(facts: Facts, devices: Vec<Device>) -> Self {
        Self { version: Self::VERSION, facts, devices }
    }
}

impl Facts {
    /// Marks every fact of the machine that a facts file left out.
    pub fn explain_undeclared(&mut self) {
        use catalog::FactGroup::{Device, Driver, Host, Ipc};
        let names = [Host, Driver, Device, Ipc].into_iter().flat_map(catalog::names_in);
        self.explain_missing(names, "not declared");
    }
}
