//! What `probe --json` prints and `--facts` reads.

use std::collections::BTreeMap;
use std::path::Path;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::catalog::{self, FactType};
use super::{Facts, Value};
use crate::condition::parse_fact_name;
use crate::diagnostic::{InputError, Mistake};
use crate::text::suggestion;
use crate::version::is_version;
use crate::yaml::{Document, Node, Shape, mapping};

const VERSION: u32 = 1;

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
    pub fn new(facts: Facts, devices: Vec<Device>) -> Self {
        Self { version: VERSION, facts, devices }
    }

    /// Reads declared facts, checking every name and type. `devices` is not read: nobody saw them.
    pub fn read(path: &Path) -> Result<Self, InputError> {
        let document = Document::read(path)?;
        let facts = declared(&document.tree()?).map_err(|mistake| document.locate(mistake))?;
        Ok(Self::new(facts, Vec::new()))
    }
}

mapping! {
    struct Declaration {
        /// That of the format.
        version: u32,
        /// The value of each fact.
        facts: Node,
        /// Why some others are unknown.
        unknown: IndexMap<String, String>,
        /// Not read.
        devices: Node,
    }
}

fn declared(sheet: &Node) -> Result<Facts, Mistake> {
    let shape = r#"a facts file looks like {"facts": {"os": "windows", "gpu.cc": "7.5"}}"#;
    if let Some(version) = sheet.get("version")
        && version.text()? != VERSION.to_string()
    {
        return Err(version.mistake(crate::files::newer_format("facts file", version.text()?)));
    }
    let declaration: Declaration = sheet.read().map_err(|mistake| {
        if sheet.get("facts").is_some() { mistake } else { mistake.help(shape) }
    })?;
    let mut facts = Facts::default();
    facts.unknown.extend(declaration.unknown.unwrap_or_default());
    let listed = declaration.facts.ok_or_else(|| sheet.mistake("no `facts`").help(shape))?;
    for (key, value) in listed.entries()? {
        let (name, kind) = parse_fact_name(key.text()?)
            .map_err(|mistake| Mistake { span: key.span.clone(), ..mistake })?;
        match typed(&name, kind, value)? {
            Some(value) => facts.set(&name, value),
            None => facts.explain_missing([&*name], "declared as null"),
        }
    }
    Ok(facts)
}

fn typed(name: &str, kind: FactType, node: &Node) -> Result<Option<Value>, Mistake> {
    if matches!(node.shape, Shape::Null) {
        let can_be_absent =
            matches!(kind, FactType::Package | FactType::Loose) || name == "driver.ptx";
        return Ok(can_be_absent.then_some(Value::Absent));
    }
    let text = node.text()?;
    let wrong = || node.mistake(format!("`{name}` is {}, not `{text}`", kind.describe()));
    Ok(Some(match kind {
        FactType::Bool => node.read::<bool>().map_err(|_| wrong())?.into(),
        FactType::Number => match (text.parse(), text.parse::<f64>()) {
            (Ok(integer), _) => Value::Integer(integer),
            (_, Ok(decimal)) if decimal.is_finite() => Value::Decimal(decimal),
            _ => return Err(wrong()),
        },
        FactType::Version if !is_version(text) => return Err(wrong()),
        FactType::Choice(choices) => {
            let choice = choices.iter().find(|choice| choice.eq_ignore_ascii_case(text));
            (*choice.ok_or_else(|| wrong().help(suggestion(text, choices.iter().copied())))?).into()
        }
        FactType::Version | FactType::Package | FactType::Text | FactType::Loose => text.into(),
    }))
}

impl Facts {
    /// Marks every fact of the machine that a facts file left out.
    pub fn explain_undeclared(&mut self) {
        use catalog::FactGroup::{Device, Driver, Host, Ipc};
        let names = [Host, Driver, Device, Ipc].into_iter().flat_map(catalog::names_in);
        self.explain_missing(names, "not declared");
    }
}
