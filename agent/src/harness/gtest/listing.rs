//! The tests of a program, from the JSON file that it writes with `--gtest_list_tests`.
//!
//! That file has what the user's filter and `GTEST_TOTAL_SHARDS` leave, and nothing that the program prints.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use gpumatrix_host::files::real;
use gpumatrix_matrix::observation::{Observation, Outcome};
use indexmap::IndexMap;
use serde::Deserialize;

use super::filter::pattern;
use super::report::repaired;
use crate::harness::event::{ListedTest, Listing, TestKey};

#[derive(Deserialize)]
struct Document {
    /// How many tests the program has, listed or not.
    tests: usize,
    testsuites: Vec<Suite>,
}

#[derive(Deserialize)]
struct Suite {
    name: String,
    testsuite: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    name: String,
    #[serde(default)]
    file: String,
    #[serde(default)]
    line: i64,
}

pub(super) struct Test {
    pub(super) suite: Arc<str>,
    /// Where it is defined. The file is as the compiler was given it.
    file: String,
    pub(super) line: i64,
    pub(super) is_disabled: bool,
}

pub(super) struct TestList {
    /// By `Suite.Test`, in the program's order.
    pub(super) tests: IndexMap<Arc<str>, Test>,
    /// Whether the program has no test but these.
    pub(super) is_unfiltered: bool,
    /// How many processes streamed their results: none where that is not possible, and several for ranks.
    pub(super) streams: usize,
}

impl TestList {
    pub(super) fn parse(
        json: &str,
        runs_disabled: bool,
        streams: usize,
    ) -> serde_json::Result<Self> {
        let document: Document = serde_json::from_str(json)?;
        let mut tests = IndexMap::new();
        for suite in document.testsuites {
            let name: Arc<str> = repaired(&suite.name).into();
            for case in suite.testsuite {
                let is_disabled = !runs_disabled && (is_disabled(&name) || is_disabled(&case.name));
                let test = Test {
                    suite: name.clone(),
                    file: repaired(&case.file),
                    line: case.line,
                    is_disabled,
                };
                tests.insert(format!("{name}.{}", repaired(&case.name)).into(), test);
            }
        }
        Ok(Self { is_unfiltered: tests.len() == document.tests, tests, streams })
    }

    pub(super) fn enabled(&self) -> impl Iterator<Item = (&Arc<str>, &Test)> {
        self.tests.iter().filter(|(_, test)| !test.is_disabled)
    }

    pub(super) fn listing(&self, root: &Path) -> Listing {
        let mut sources = HashMap::new();
        let mut listing = Listing::default();
        let mut by_pattern = IndexMap::<_, Vec<_>>::new();
        for (name, test) in &self.tests {
            let listed = listed(name, &test.suite);
            if !test.file.is_empty() {
                let source = sources.entry(&test.file).or_insert_with(|| source(&test.file, root));
                listing.sources.push((listed.key.clone(), source.clone()));
            }
            if test.is_disabled {
                listing.left_out.push((listed, Observation::new(Outcome::Skipped, "disabled")));
            } else {
                by_pattern.entry(pattern(name)).or_default().push(listing.selected.len());
                listing.selected.push(listed);
            }
        }
        // No filter can select `a:b` without `a-b`.
        listing.ties = by_pattern.into_values().filter(|twins| twins.len() > 1).collect();
        listing
    }
}

pub(super) fn listed(name: &Arc<str>, suite: &Arc<str>) -> ListedTest {
    let (id, key) = (name.to_string(), TestKey(name.clone()));
    ListedTest { id, key, file: suite.clone(), markers: Vec::new() }
}

/// `file` from the repository's `root`. The program may have been built in another checkout, or in a folder
/// below this one, so it is the longest end of the path that is a file here. Failing that, it stays as it is.
fn source(file: &str, root: &Path) -> Arc<str> {
    let file = file.replace('\\', "/");
    let starts = std::iter::once(0).chain(file.match_indices('/').map(|(slash, _)| slash + 1));
    let here = starts.map(|start| real(&root.join(&file[start..]))).find_map(|path| {
        let inside = path.strip_prefix(root).ok().filter(|_| path.is_file())?;
        Some(inside.to_string_lossy().replace('\\', "/"))
    });
    here.unwrap_or(file).into()
}

fn is_disabled(name: &str) -> bool {
    name.starts_with("DISABLED_") || name.contains("/DISABLED_")
}
