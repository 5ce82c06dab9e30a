//! The GoogleTest flags that the user has set: as `GTEST_*` variables, in a flag file or on the command line.

use std::collections::HashMap;
use std::path::PathBuf;

use gpumatrix_matrix::config::Suite;

use super::report::Format;
use crate::harness::launch::suite_variable;

/// Values by the flag's name without `gtest_`.
pub(super) struct Flags(HashMap<String, String>);

impl Flags {
    pub(super) fn of(suite: &Suite) -> Self {
        let mut flags = Self(HashMap::new());
        if let Some(file) = suite_variable(suite, "XML_OUTPUT_FILE").filter(|file| !file.is_empty())
        {
            flags.0.insert("output".into(), format!("xml:{}", file.display()));
        }
        for (name, value) in std::env::vars_os() {
            flags.take_variable(&name.to_string_lossy(), &value.to_string_lossy());
        }
        for (name, value) in &suite.env {
            flags.take_variable(name, value);
        }
        for word in &suite.command {
            if let Some(file) = word.strip_prefix("--gtest_flagfile=") {
                for line in
                    std::fs::read_to_string(suite.cwd.join(file)).unwrap_or_default().lines()
                {
                    flags.take_argument(line);
                }
            } else if let Some((name, value)) = word.split_once('=') {
                // As in `env GTEST_OUTPUT=xml ./tests`.
                flags.take_variable(name, value);
            }
            flags.take_argument(word);
        }
        flags
    }

    fn take_variable(&mut self, name: &str, value: &str) {
        if let Some(name) = name.strip_prefix("GTEST_") {
            self.0.insert(name.to_lowercase(), value.to_owned());
        }
    }

    fn take_argument(&mut self, word: &str) {
        if let Some(flag) = word.strip_prefix("--gtest_") {
            let (name, value) = flag.split_once('=').unwrap_or((flag, "1"));
            self.0.insert(name.to_owned(), value.to_owned());
        }
    }

    pub(super) fn is_set(&self, name: &str) -> bool {
        self.0
            .get(name)
            .is_some_and(|value| !value.is_empty() && !value.starts_with(['0', 'f', 'F']))
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|value| !value.is_empty())
    }

    pub(super) fn repeats(&self) -> bool {
        self.0.get("repeat").is_some_and(|count| count != "1")
    }

    /// The report that the user asked for, and its file or folder if they named one.
    pub(super) fn output(&self) -> Option<(Format, Option<PathBuf>)> {
        let value = self.0.get("output")?;
        let (format, path) = match value.split_once(':') {
            Some((format, path)) => (format, Some(path.into())),
            None => (value.as_str(), None),
        };
        [Format::Xml, Format::Json]
            .into_iter()
            .find(|known| known.name() == format)
            .map(|format| (format, path))
    }
}
