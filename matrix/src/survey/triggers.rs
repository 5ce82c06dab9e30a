//! The `on` of a workflow: which events start it, and for which branches.

use regex::Regex;

use super::workflow::scalars;
use crate::yaml::Node;

pub(super) struct Triggers {
    pub(super) events: Vec<String>,
    /// The patterns of the branches whose pushes start it. The last that matches decides, and `!` negates.
    pushed: Vec<String>,
    /// Whether `paths` or `paths-ignore` keep some pull requests from starting it.
    pub(super) filters_paths: bool,
}

impl Triggers {
    pub(super) fn read(on: &Node) -> Self {
        let events = match on.entries() {
            Ok(entries) => entries.iter().flat_map(|(event, _)| scalars(Some(event))).collect(),
            Err(_) => scalars(Some(on)),
        };
        let filter = |event, key| scalars(on.get(event).and_then(|event| event.get(key)));
        let has_filter =
            |event, keys: [&'static str; 2]| keys.iter().any(|key| !filter(event, key).is_empty());
        let mut pushed = filter("push", "branches");
        let ignored = filter("push", "branches-ignore");
        let is_for_tags_alone = ignored.is_empty() && has_filter("push", ["tags", "tags-ignore"]);
        if events.iter().any(|event| event == "push") && pushed.is_empty() && !is_for_tags_alone {
            pushed.push("**".into());
            pushed.extend(ignored.iter().map(|pattern| format!("!{pattern}")));
        }
        Self {
            events,
            pushed,
            filters_paths: has_filter("pull_request", ["paths", "paths-ignore"]),
        }
    }

    pub(super) fn has(&self, event: &str) -> bool {
        self.events.iter().any(|name| name == event)
    }

    pub(super) fn has_push_to(&self, branch: &str) -> bool {
        let decides = |pattern: &&String| matches(pattern.trim_start_matches('!'), branch);
        self.pushed.iter().rfind(decides).is_some_and(|pattern| !pattern.starts_with('!'))
    }

    /// Whether it names the branches `pull-request/N`, to which NVIDIA's copy-pr-bot copies pull requests.
    pub(super) fn has_copied_pull_requests(&self) -> bool {
        self.pushed.iter().any(|pattern| pattern.starts_with("pull-request/"))
    }

    pub(super) fn has_pull_requests(&self) -> bool {
        self.has("pull_request")
            || self.has("pull_request_target")
            || self.has_copied_pull_requests()
    }
}

/// In GitHub's patterns `?`, `+` and `[]` mean what they do in a regular expression, and `*` stops at a slash.
fn matches(pattern: &str, branch: &str) -> bool {
    let between_stars = |part: &str| {
        let translated = part.chars().map(|character| match character {
            '*' => "[^/]*".to_owned(),
            '?' | '+' | '[' | ']' | '-' | '\\' => character.to_string(),
            _ => regex::escape(&character.to_string()),
        });
        translated.collect::<String>()
    };
    let parts: Vec<_> = pattern.split("**").map(between_stars).collect();
    Regex::new(&format!("^{}$", parts.join(".*"))).is_ok_and(|regex| regex.is_match(branch))
}
