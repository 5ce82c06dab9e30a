//! The kinds of value that several sections of the config share.

use std::time::Duration;

use serde_json::{Value, json};

use crate::condition::Expression;
use crate::diagnostic::SpanError;
use crate::plan::Budget;
use crate::text::one_line;
use crate::yaml::{Node, Shape, Typed};

/// Checks a row's or suite's name, which becomes part of file and artifact names.
pub fn check_name(name: &str) -> Result<(), String> {
    let is_safe = |c: char| c.is_ascii_alphanumeric() || "._-+".contains(c);
    if (1..=100).contains(&name.len()) && name.chars().all(is_safe) && !name.starts_with(['.', '-'])
    {
        return Ok(());
    }
    Err(format!(
        "`{}` is not a usable name: use up to 100 letters, digits and `._-+`, starting with a letter or digit",
        one_line(name, 100)
    ))
}

/// A name that [`check_name`] accepts.
pub fn parse_name(name: &str) -> Result<String, String> {
    check_name(name).map(|()| name.to_owned())
}

/// A duration such as `90s`, `10m` or `1h 30m`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const YEAR: Duration = Duration::from_hours(365 * 24);
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    (seconds.or_else(|| humantime::parse_duration(text).ok()))
        .filter(|duration| !duration.is_zero() && *duration <= YEAR)
        .ok_or_else(|| format!("`{text}` is not a duration such as 90s, 10m or 2h"))
}

/// One that [`check_name`] accepts.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Name(pub(super) String);

impl Typed for Name {
    fn read(node: &Node) -> Result<Self, SpanError> {
        parse_name(node.text()?).map(Self).map_err(|cause| node.error(cause))
    }

    fn schema() -> Value {
        String::schema()
    }
}

/// The name of a file in `.github/workflows`.
pub(super) struct WorkflowName(pub(super) String);

impl Typed for WorkflowName {
    fn read(node: &Node) -> Result<Self, SpanError> {
        let name = node.text()?;
        if name.contains('/') || !matches!(name.rsplit_once('.'), Some((_, "yml" | "yaml"))) {
            return Err(node.error("expected the name of a workflow's file, such as test.yaml"));
        }
        Ok(Self(name.to_owned()))
    }

    fn schema() -> Value {
        String::schema()
    }
}

/// The name of an environment variable.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct VariableName(pub(super) String);

impl Typed for VariableName {
    fn read(node: &Node) -> Result<Self, SpanError> {
        let name = node.text()?;
        if name.is_empty() || name.contains(['=', ' ', '\0']) {
            let message = format!("`{}` is not the name of a variable", one_line(name, 100));
            return Err(node.error(message).help("write NAME: value"));
        }
        Ok(Self(name.to_owned()))
    }

    fn schema() -> Value {
        String::schema()
    }
}

impl Typed for Duration {
    fn read(node: &Node) -> Result<Self, SpanError> {
        parse_duration(node.text()?).map_err(|cause| node.error(cause))
    }

    fn schema() -> Value {
        json!({"type": ["string", "number"], "examples": ["90s", "10m", "1h 30m"]})
    }
}

impl Typed for Budget {
    fn read(node: &Node) -> Result<Self, SpanError> {
        node.text()?.parse().map_err(|cause: String| node.error(cause))
    }

    fn schema() -> Value {
        json!({"type": "string", "examples": ["25%", "2h"]})
    }
}

impl Typed for Expression {
    fn read(node: &Node) -> Result<Self, SpanError> {
        let text = node.text()?.trim_end_matches('\n');
        Self::new(text).map_err(|cause| node.error(cause))
    }

    fn schema() -> Value {
        String::schema()
    }
}

/// A condition that is not parsed yet, because the facts that it may name depend on the whole config.
pub(super) struct RawCondition(pub(super) Node);

impl Typed for RawCondition {
    fn read(node: &Node) -> Result<Self, SpanError> {
        node.read().map(Self)
    }

    fn schema() -> Value {
        json!({"type": ["string", "boolean"]})
    }
}

/// A list of arguments, or one line that is split as a shell would. No shell runs it.
pub(super) struct Command(pub(super) Vec<String>);

impl Typed for Command {
    fn read(node: &Node) -> Result<Self, SpanError> {
        let words = match &node.shape {
            Shape::Scalar(line) => split(line, node)?,
            _ => node.read()?,
        };
        if words.is_empty() { Err(node.error("the command is empty")) } else { Ok(Self(words)) }
    }

    fn schema() -> Value {
        Vec::<String>::schema()
    }
}

fn split(line: &str, place: &Node) -> Result<Vec<String>, SpanError> {
    const OPERATORS: [&str; 6] = ["&&", "||", "|", ";", ">", "<"];
    let words =
        shlex::split(line).ok_or_else(|| place.error("a quote in this command is never closed"))?;
    match words.iter().find(|word| OPERATORS.contains(&word.as_str())) {
        Some(operator) => Err(place
            .error(format!("`{operator}` needs a shell, and none runs this command"))
            .help("write [sh, -c, \"...\"]")),
        None => Ok(words),
    }
}
