//! The tests of a program, from the JSON file that it writes with `--gtest_list_tests`.
//!
//! That file has what the user's filter and `GTEST_TOTAL_SHARDS` leave, and nothing that the program prints.

use std::sync::Arc;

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
    line: i64,
}

pub(super) struct Test {
    pub(super) suite: Arc<str>,
    /// Where it is defined.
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
                let test = Test { suite: name.clone(), line: case.line, is_disabled };
                tests.insert(format!("{name}.{}", repaired(&case.name)).into(), test);
            }
        }
        Ok(Self { is_unfiltered: tests.len() == document.tests, tests, streams })
    }

    pub(super) fn enabled(&self) -> impl Iterator<Item = (&Arc<str>, &Test)> {
        self.tests.iter().filter(|(_, test)| !test.is_disabled)
    }

    pub(super) fn listing(&self) -> Listing {
        let mut listing = Listing::default();
        let mut by_pattern = IndexMap::<_, Vec<_>>::new();
        for (name, test) in &self.tests {
            let listed = listed(name, &test.suite);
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

fn is_disabled(name: &str) -> bool {
    name.starts_with("DISABLED_") || name.contains("/DISABLED_")
}
