//! A file of declared facts, which stands in for a probe.

use std::path::Path;

use indexmap::IndexMap;

use crate::condition::parse_fact_name;
use crate::diagnostic::{InputError, SpanError, newer_format};
use crate::facts::catalog::FactType;
use crate::facts::{FactSheet, Facts, Value};
use crate::text::suggestion;
use crate::version::is_version;
use crate::yaml::{Document, Node, Shape, mapping};

/// Reads the `text` of the file at `path`, checking every name and type. `devices` is not read: nobody saw them.
pub fn declared_facts(text: &str, path: &Path) -> Result<Facts, InputError> {
    let document = Document::new(path, text);
    declared(&document.tree()?).map_err(|error| document.locate(error))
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

fn declared(sheet: &Node) -> Result<Facts, SpanError> {
    let shape = r#"a facts file looks like {"facts": {"os": "windows", "gpu.cc": "7.5"}}"#;
    if let Some(version) = sheet.get("version")
        && version.text()? != FactSheet::VERSION.to_string()
    {
        return Err(version.error(newer_format("facts file", version.text()?)));
    }
    let declaration: Declaration = sheet
        .read()
        .map_err(|error| if sheet.get("facts").is_some() { error } else { error.help(shape) })?;
    let mut facts = Facts::default();
    facts.unknown.extend(declaration.unknown.unwrap_or_default());
    let listed = declaration.facts.ok_or_else(|| sheet.error("no `facts`").help(shape))?;
    for (key, value) in listed.entries()? {
        let (name, kind) = parse_fact_name(key.text()?)
            .map_err(|error| SpanError { span: key.span.clone(), ..error })?;
        match typed(&name, kind, value)? {
            Some(value) => facts.set(&name, value),
            None => facts.explain_missing([&*name], "declared as null"),
        }
    }
    Ok(facts)
}

fn typed(name: &str, kind: FactType, node: &Node) -> Result<Option<Value>, SpanError> {
    if matches!(node.shape, Shape::Null) {
        let can_be_absent =
            matches!(kind, FactType::Package | FactType::Loose) || name == "driver.ptx";
        return Ok(can_be_absent.then_some(Value::Absent));
    }
    let text = node.text()?;
    let wrong = || node.error(format!("`{name}` is {}, not `{text}`", kind.describe()));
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
