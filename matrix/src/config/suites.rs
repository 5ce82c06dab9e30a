//! The `suites` section.

use std::path::{Path, PathBuf};

use super::values::Command;
use crate::diagnostic::SpanError;
use crate::yaml::{Choice, Chosen, mapping};

/// A named test command.
#[derive(Clone, Debug, Default)]
pub struct Suite {
    /// Empty where the job gives the command to `run`.
    pub command: Vec<String>,
    pub cwd: PathBuf,
    /// Globs of the JUnit files that the command writes.
    pub junit: Vec<String>,
    pub harness: Option<HarnessKind>,
    pub runs_to_end: bool,
    pub epoch: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HarnessKind {
    Pytest,
    Gtest,
}

impl HarnessKind {
    pub const NAMES: [(&str, Self); 2] = [("pytest", Self::Pytest), ("gtest", Self::Gtest)];
}

impl Choice for HarnessKind {
    const NAMES: &[(&str, Self)] = &Self::NAMES;
}

mapping! {
    pub(super) struct SuiteEntry {
        /// A list of arguments, or a line that is split as a shell would split it. No shell runs it.
        command: Command,
        /// Where it runs. The default is the config's folder.
        cwd: String,
        /// Globs of the JUnit files that the command writes.
        junit: Vec<String>,
        /// What the command is, where that cannot be told from it.
        harness: Chosen<HarnessKind>,
        /// With `junit`: whether the command runs every test even after one has failed.
        runs_to_end: bool,
        /// Raise it where the suite is meant to shrink. Sizes are compared only within one epoch.
        epoch: u32,
    }
}

impl SuiteEntry {
    pub(super) fn in_folder(self, folder: &Path) -> Suite {
        Suite {
            command: self.command.map(|Command(words)| words).unwrap_or_default(),
            cwd: self.cwd.map_or(folder.to_owned(), |cwd| folder.join(cwd)),
            junit: self.junit.unwrap_or_default(),
            harness: self.harness.map(|Chosen(harness)| harness),
            runs_to_end: self.runs_to_end.unwrap_or(false),
            epoch: self.epoch.unwrap_or(0),
        }
    }
}
