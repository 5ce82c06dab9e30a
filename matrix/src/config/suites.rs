//! The `suites` section, and the commands that it shares with `custom`.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use super::check_name;
use crate::diagnostic::Mistake;
use crate::yaml::{Node, Shape};

pub(super) const KEYS: &[&str] = &["command", "cwd", "junit", "harness"];

/// A named test command.
#[derive(Clone, Debug, Default)]
pub struct Suite {
    /// Empty where the job gives the command to `run`.
    pub command: Vec<String>,
    pub cwd: PathBuf,
    /// Globs of the JUnit files that the command writes.
    pub junit: Vec<String>,
    pub harness: Option<HarnessKind>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HarnessKind {
    Pytest,
    Gtest,
}

impl HarnessKind {
    pub const NAMES: [(&str, Self); 2] = [("pytest", Self::Pytest), ("gtest", Self::Gtest)];
}

impl Suite {
    pub(super) fn parse(node: &Node, folder: &Path) -> Result<Self, Mistake> {
        let fields = node.fields(KEYS)?;
        Ok(Self {
            command: fields.read("command", command)?.unwrap_or_default(),
            cwd: fields.read("cwd", Node::text)?.map_or(folder.to_owned(), |cwd| folder.join(cwd)),
            junit: fields.read("junit", Node::texts)?.unwrap_or_default(),
            harness: fields.read("harness", |node| node.choice(&HarnessKind::NAMES))?,
        })
    }
}

/// A list of arguments, or one line that is split as a shell would. No shell runs it.
pub(super) fn command(node: &Node) -> Result<Vec<String>, Mistake> {
    let words = match &node.shape {
        Shape::Scalar(line) => {
            let words = shlex::split(line)
                .ok_or_else(|| node.mistake("a quote in this command is never closed"))?;
            if let Some(operator) =
                words.iter().find(|word| ["&&", "||", "|", ";", ">", "<"].contains(&word.as_str()))
            {
                let mistake =
                    node.mistake(format!("`{operator}` needs a shell, and none runs this command"));
                return Err(mistake.help("write [sh, -c, \"...\"]"));
            }
            words
        }
        _ => node.texts()?,
    };
    if words.is_empty() { Err(node.mistake("the command is empty")) } else { Ok(words) }
}

/// A mapping from names that are safe in files and conditions to what `read` makes of each value.
pub(super) fn named<T>(
    node: &Node,
    read: impl Fn(&Node) -> Result<T, Mistake>,
) -> Result<IndexMap<String, T>, Mistake> {
    let entries = node.entries()?.iter().map(|(key, value)| {
        check_name(key.text()?).map_err(|cause| key.mistake(cause))?;
        Ok((key.text()?.to_owned(), read(value)?))
    });
    entries.collect()
}
