//! Typed things about the machine that a job ran on. A fact is a value, or unknown with a reason.

pub mod catalog;
mod sheet;

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use sheet::{Device, FactSheet};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Value {
    /// Known not to be there: an unset variable, or a package that is not installed.
    Absent,
    Bool(bool),
    Integer(i64),
    Decimal(f64),
    /// Versions too, so that 13.10 stays 13.10.
    Text(String),
}

impl Value {
    pub fn as_number(&self) -> Option<f64> {
        match *self {
            Self::Integer(number) => Some(number as f64),
            Self::Decimal(number) => Some(number),
            _ => None,
        }
    }

    /// What the value means as a condition by itself.
    pub fn is_set(&self) -> bool {
        match self {
            Self::Absent => false,
            Self::Bool(value) => *value,
            Self::Integer(_) | Self::Decimal(_) => self.as_number() != Some(0.0),
            Self::Text(text) => {
                !["", "0", "false", "no", "off"].iter().any(|off| text.eq_ignore_ascii_case(off))
            }
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent => f.write_str("absent"),
            Self::Bool(value) => value.fmt(f),
            Self::Integer(value) => value.fmt(f),
            Self::Decimal(value) => value.fmt(f),
            Self::Text(value) => value.fmt(f),
        }
    }
}

impl From<bool> for Value {
    fn from(value: bool) -> Self {
        Self::Bool(value)
    }
}

impl From<i32> for Value {
    fn from(value: i32) -> Self {
        Self::Integer(value.into())
    }
}

impl From<String> for Value {
    fn from(value: String) -> Self {
        Self::Text(value)
    }
}

impl From<&str> for Value {
    fn from(value: &str) -> Self {
        Self::Text(value.to_owned())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Facts {
    #[serde(rename = "facts", default)]
    pub known: BTreeMap<String, Value>,
    /// Why each of these could not be found out.
    #[serde(default)]
    pub unknown: BTreeMap<String, String>,
}

impl Facts {
    pub fn get(&self, name: &str) -> Option<&Value> {
        // A row's keys are recorded all together, so one that is not among them is absent.
        let is_absent_key = || {
            name.starts_with("row.")
                && self.known.contains_key("row.id")
                && !self.unknown.contains_key(name)
        };
        self.known.get(name).or_else(|| is_absent_key().then_some(&Value::Absent))
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        match self.get(name)? {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.unknown.remove(name);
        self.known.insert(name.to_owned(), value.into());
    }

    /// Records a value, or the reason why there is none.
    pub fn record(&mut self, name: &str, finding: Result<impl Into<Value>, impl fmt::Display>) {
        match finding {
            Ok(value) => self.set(name, value),
            Err(reason) => {
                self.known.remove(name);
                self.unknown.insert(name.to_owned(), reason.to_string());
            }
        }
    }

    /// Gives `reason` for each of `names` that has neither a value nor a reason yet.
    pub fn explain_missing<'a>(&mut self, names: impl IntoIterator<Item = &'a str>, reason: &str) {
        for name in names.into_iter().filter(|name| !self.known.contains_key(*name)) {
            self.unknown.entry(name.to_owned()).or_insert_with(|| reason.to_owned());
        }
    }

    /// Adds `newer`, whose values win. Its unknowns erase nothing.
    pub fn overlay(&mut self, newer: &Self) {
        for (name, value) in &newer.known {
            self.set(name, value.clone());
        }
        for (name, reason) in &newer.unknown {
            if !self.known.contains_key(name) {
                self.unknown.insert(name.clone(), reason.clone());
            }
        }
    }

    /// A copy with `newer` laid over it.
    pub fn with(&self, newer: &Self) -> Self {
        let mut facts = self.clone();
        facts.overlay(newer);
        facts
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.known.is_empty() && self.unknown.is_empty()
    }

    /// What [`Facts::patched`] needs to turn the values of `base` into these.
    pub(crate) fn patch_of(&self, base: &Self) -> Self {
        let changed =
            self.known.iter().filter(|&(name, value)| base.known.get(name) != Some(value));
        let lacking = base.known.keys().filter(|&name| !self.known.contains_key(name));
        let reason = |name| self.unknown.get(name).cloned().unwrap_or_default();
        Self {
            known: changed.map(|(name, value)| (name.clone(), value.clone())).collect(),
            unknown: lacking.map(|name| (name.clone(), reason(name))).collect(),
        }
    }

    pub(crate) fn patched(&self, patch: &Self) -> Self {
        let mut facts = self.clone();
        facts.known.retain(|name, _| !patch.unknown.contains_key(name));
        facts.overlay(patch);
        facts.unknown.retain(|_, reason| !reason.is_empty());
        facts
    }

    /// What all of `sets` that know a fact agree on.
    pub fn agreed<'a>(sets: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut agreed = Self::default();
        let mut disputed = Vec::new();
        for facts in sets {
            let differs =
                |name: &&String| agreed.known.get(*name).is_some_and(|v| v != &facts.known[*name]);
            disputed.extend(facts.known.keys().filter(differs).cloned());
            agreed.overlay(facts);
        }
        for name in disputed {
            agreed.record(&name, Err::<Value, _>("it differs between the row's sessions"));
        }
        agreed
    }

    /// `name is value`, or why that cannot be said.
    pub fn describe(&self, name: &str) -> String {
        match (self.get(name), self.unknown.get(name)) {
            (Some(value), _) => format!("{name} is {value}"),
            (None, Some(reason)) => format!("{name} is unknown ({reason})"),
            (None, None) => format!("{name} is unknown"),
        }
    }

    /// The hardware in a line: `2 × Tesla T4, sm 7.5, linux x86_64, driver 550.54.14, CUDA 12.4`.
    pub fn hardware(&self) -> String {
        let labelled = |label: &str, name: &str| Some(format!("{label} {}", self.text(name)?));
        let gpu = match (self.get("gpu.count"), self.text("gpu.name")) {
            (Some(Value::Integer(0)), _) => Some("no GPU".to_owned()),
            (Some(Value::Integer(count @ 2..)), Some(name)) => Some(format!("{count} × {name}")),
            (_, name) => name.map(str::to_owned),
        };
        let flags =
            ["wsl", "tegra"].into_iter().filter(|flag| self.get(flag).is_some_and(Value::is_set));
        let model = self.text("gpu.driver_model").filter(|&model| model != "none");
        let host: Vec<_> = [self.text("os"), self.text("arch"), model]
            .into_iter()
            .flatten()
            .chain(flags)
            .collect();
        let parts = [
            gpu,
            labelled("sm", "gpu.cc"),
            Some(host.join(" ")).filter(|host| !host.is_empty()),
            labelled("driver", "driver.version"),
            labelled("CUDA", "driver.cuda"),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}
