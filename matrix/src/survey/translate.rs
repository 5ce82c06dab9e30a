//! Translates the simplest expressions of workflows into the config's conditions. Any other gives `None`.

use std::sync::LazyLock;

use regex::Regex;

/// The `optional` that holds for the same rows as a job's `continue-on-error`.
pub(super) fn optional(expression: &str) -> Option<String> {
    static FORMS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        [
            r"^matrix\.([\w.-]+)(?: *== *true)?$",
            r"^matrix\.([\w.-]+) *== *'([\w.-]+)'$",
            r"^startsWith\(matrix\.([\w.-]+), *'([\w.-]+)'\)$",
        ]
        .map(|form| Regex::new(form).expect("a valid regex"))
    });
    let [is_set, equals, starts_with] = &*FORMS;
    if let Some(found) = is_set.captures(expression) {
        return Some(format!(r#"row.{} == "true""#, &found[1]));
    }
    if let Some(found) = equals.captures(expression) {
        return Some(format!(r#"row.{} == "{}""#, &found[1], &found[2]));
    }
    let found = starts_with.captures(expression)?;
    Some(format!(r#"row.{} matches "^{}""#, &found[1], found[2].replace('.', "[.]")))
}

/// The `when` for one comparison in a step's `if`. It holds at least wherever the step runs, since a `when`
/// that is false would keep the step from testing.
pub(super) fn when(expression: &str) -> Option<String> {
    static COMPARISON: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(env|matrix)\.(\w+) *(==|!=) *'([\w.-]*)'$").expect("a valid regex")
    });
    let (_, [context, name, operator, value]) = COMPARISON.captures(expression)?.extract();
    Some(match (operator, value) {
        _ if context == "matrix" => format!(r#"row.{name} {operator} "{value}""#),
        // On GitHub, a variable that is not set equals both.
        ("==", "0" | "") => format!(r#"not env("{name}")"#),
        _ => format!(r#"env("{name}") {operator} "{value}""#),
    })
}

/// The `--where` that keeps the same rows as a jq filter, which reusable workflows often take as an input.
pub(super) fn row_filter(filter: &str) -> Option<String> {
    static SELECT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"^map\(select\(\.([\w.]+) *== *("[\w.-]+")\)\)$"#).expect("a valid regex")
    });
    let (_, [key, value]) = SELECT.captures(filter)?.extract();
    Some(format!("row.{key} == {value}"))
}
