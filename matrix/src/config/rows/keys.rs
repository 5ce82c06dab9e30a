//! A row's own keys in their two forms: flat text for ids and conditions, and typed values for the job matrix.

use serde_json::Value;

use crate::diagnostic::SpanError;
use crate::plan::Keys;
use crate::version::is_version;
use crate::yaml::{Node, Shape};

/// GitHub holds every number as a float, which has no larger whole ones.
const LARGEST_WHOLE: f64 = 9e15;

/// Nested keys are joined with dots: `ENV: {MODE: x}` is `ENV.MODE`. A list of values is joined with commas.
pub(super) fn flatten(name: &str, value: &Node, keys: &mut Keys) -> Result<(), SpanError> {
    match &value.shape {
        // YAML reads `{CUDA_VER: 13,10}` as two keys.
        Shape::Null
            if let Some(number) = name.rsplit('.').next().filter(|last| is_version(last)) =>
        {
            return Err(value
                .error(format!("`{number}` has no value"))
                .help("a version has a point, not a comma"));
        }
        Shape::Null => {}
        Shape::List(items) if items.iter().any(|item| item.text().is_err()) => {
            for (index, item) in items.iter().enumerate() {
                if !matches!(item.shape, Shape::Null) {
                    flatten(&format!("{name}.{index}"), item, keys)?;
                }
            }
        }
        Shape::Scalar(_) | Shape::List(_) => {
            keys.insert(name.to_owned(), value.read::<Vec<String>>()?.join(","));
        }
        Shape::Map(entries) => {
            for (key, inner) in entries {
                flatten(format!("{name}.{}", key.text()?).trim_start_matches('.'), inner, keys)?;
            }
        }
    }
    Ok(())
}

/// A value with its type. A number that GitHub would spell otherwise, such as 3.10 or 13.0, is text.
pub(super) fn typed(node: &Node) -> Value {
    match &node.shape {
        Shape::Null => Value::Null,
        Shape::Scalar(_) if let Some(boolean) = node.boolean() => boolean.into(),
        Shape::Scalar(text) if node.is_bare && keeps_spelling(text) => {
            text.parse().unwrap_or_else(|_| text.as_str().into())
        }
        Shape::Scalar(text) => text.as_str().into(),
        Shape::List(items) => items.iter().map(typed).collect(),
        Shape::Map(entries) => {
            let each = entries.iter();
            each.map(|(key, value)| (key.text().unwrap_or_default(), typed(value))).collect()
        }
    }
}

fn keeps_spelling(number: &str) -> bool {
    number.parse::<f64>().is_ok_and(|it| it.abs() < LARGEST_WHOLE && it.to_string() == number)
}
