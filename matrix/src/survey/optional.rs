//! Translates a job's `continue-on-error` into the config's `optional`.

use std::sync::LazyLock;

use regex::Regex;

/// The condition that holds for the same rows as `expression`, if that has one of three simple forms.
pub(super) fn condition(expression: &str) -> Option<String> {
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
