//! The config's JSON Schema, from the lists of keys that its reader accepts.

use serde_json::{Map, Value, json};

use super::{KEYS, launch, rows, rules, suites};

/// A mapping with these keys. `shapes` says more of some; the rest take what only `check` can judge.
fn mapping(keys: &[&str], shapes: &Value) -> Value {
    let shape = |key: &str| shapes.get(key).cloned().unwrap_or_else(|| json!({}));
    let properties: Map<_, _> = keys.iter().map(|&key| (key.to_owned(), shape(key))).collect();
    json!({"type": ["object", "null"], "properties": properties, "patternProperties": {"^x-|^<<$": {}}, "additionalProperties": false})
}

pub fn schema() -> Value {
    let list = |items: Value| json!({"type": ["array", "null"], "items": items});
    let (flag, condition) = (json!({"type": "boolean"}), json!({"type": ["string", "boolean"]}));
    let mut row = mapping(
        &[rows::ROW_FIELDS, launch::ROW_FIELDS].concat(),
        &json!({"required": flag, "outside_ci": flag, "expect": condition}),
    );
    row["additionalProperties"] = json!(true);
    let effects = json!({"requires": condition, "skip": condition, "xfail": condition, "flaky": condition, "exclusive": condition, "strict": flag});
    let mut config = mapping(
        KEYS,
        &json!({
            "rows": {"anyOf": [{"type": "string"}, list(row), mapping(rows::SECTION_FIELDS, &json!({"check_keys": flag}))]},
            "suites": {"additionalProperties": mapping(suites::KEYS, &json!({}))},
            "rules": list(mapping(rules::KEYS, &effects)),
            "sweep": mapping(launch::SWEEP_KEYS, &json!({"parallel": {"type": "integer"}})),
        }),
    );
    config["$schema"] = json!("https://json-schema.org/draft/2020-12/schema");
    config
}
