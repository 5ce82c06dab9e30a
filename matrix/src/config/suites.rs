//! The `suites` section.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use super::values::{Command, RawCondition, VariableName};
use crate::condition::Condition;
use crate::diagnostic::SpanError;
use crate::facts::Facts;
use crate::facts::catalog::{self, FactType};
use crate::plan::PlannedRow;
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
    pub when: Option<Condition>,
    /// Variables for the command, on top of the job's.
    pub env: BTreeMap<String, String>,
}

impl Suite {
    /// Whether its `when` is known to be false. Unknown never skips.
    pub fn is_skipped_on(&self, facts: &Facts) -> bool {
        self.when.as_ref().is_some_and(|when| when.evaluate(facts) == Some(false))
    }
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
        /// A condition. Where it is false, the suite is not run, and not missed.
        when: RawCondition,
        /// Variables for the command.
        env: IndexMap<VariableName, String>,
    }
}

impl SuiteEntry {
    /// The suite without its `when`, which can be read only after the rows.
    pub(super) fn in_folder(&self, folder: &Path) -> Suite {
        let env = self.env.iter().flatten();
        Suite {
            command: self.command.as_ref().map(|Command(words)| words.clone()).unwrap_or_default(),
            cwd: self.cwd.as_ref().map_or(folder.to_owned(), |cwd| folder.join(cwd)),
            junit: self.junit.clone().unwrap_or_default(),
            harness: self.harness.map(|Chosen(harness)| harness),
            runs_to_end: self.runs_to_end.unwrap_or(false),
            epoch: self.epoch.unwrap_or(0),
            when: None,
            env: env.map(|(VariableName(name), value)| (name.clone(), value.clone())).collect(),
        }
    }
}

/// Gives each suite its `when`, and each row the suites that this leaves it.
pub(super) fn set_conditions(
    suites: &mut IndexMap<String, Suite>,
    conditions: Vec<Option<Condition>>,
    rows: &mut [PlannedRow],
) {
    for (suite, when) in suites.values_mut().zip(conditions) {
        suite.when = when;
    }
    narrow(rows, suites);
}

/// Takes from each row the suites that it is known not to run. A row with none left stays as it is, and is never green.
pub(super) fn narrow(rows: &mut [PlannedRow], suites: &IndexMap<String, Suite>) {
    if suites.values().all(|suite| suite.when.is_none()) {
        return;
    }
    for row in rows {
        let left = suites_left(row, suites);
        if !left.is_empty() {
            row.suites = left;
        }
    }
}

/// The row's suites, less those whose `when` is false before any probe.
pub(crate) fn suites_left(row: &PlannedRow, suites: &IndexMap<String, Suite>) -> Vec<String> {
    let mut facts = row.presumed_facts();
    // A row that expects driver 580 may well have 580.65.
    facts.known.retain(|name, _| {
        catalog::lookup(name).is_none_or(|spec| {
            matches!(spec.kind, FactType::Bool | FactType::Number | FactType::Choice(_))
        }) || name.starts_with("row.")
    });
    let mut names =
        if row.suites.is_empty() { suites.keys().cloned().collect() } else { row.suites.clone() };
    names.retain(|name| !suites.get(name).is_some_and(|suite| suite.is_skipped_on(&facts)));
    names
}
