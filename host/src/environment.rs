//! This process's variables, and the clock.

use std::time::{SystemTime, UNIX_EPOCH};

use gpumatrix_matrix::config::Config;
use gpumatrix_matrix::redact::Redactor;
use serde_json::Value;

use crate::files::read_text;

/// A variable that is set and not empty.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn is_github_actions() -> bool {
    variable("GITHUB_ACTIONS").is_some_and(|value| value == "true")
}

/// The payload of the event that started this Actions run, or null.
pub fn event_payload() -> Value {
    let text = variable("GITHUB_EVENT_PATH").and_then(|path| read_text(path.as_ref()).ok());
    text.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
}

pub fn run_id() -> Option<u64> {
    variable("GITHUB_RUN_ID")?.parse().ok()
}

/// The workflow run that this process is part of, and on `workflow_run` the one that it follows up.
pub fn workflow_runs() -> Vec<u64> {
    run_id().into_iter().chain(event_payload()["workflow_run"]["id"].as_u64()).collect()
}

/// A redactor that knows the secrets among this process's variables, and among those of the rows and suites.
pub fn redactor(config: &Config) -> Redactor {
    let mut redactor = Redactor::default();
    redactor.learn(
        std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        }),
    );
    redactor.learn(config.rows.iter().flat_map(|row| &row.launch.env));
    redactor.learn(config.suites.values().flat_map(|suite| &suite.env));
    redactor
}

/// Milliseconds since 1970.
pub fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_millis() as u64)
}
