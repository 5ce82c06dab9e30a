//! The `--gtest_filter` that selects a batch of tests.
//!
//! A filter is `wanted:wanted-unwanted:unwanted`, with the wildcards `*` and `?` and no way to escape.
//! It goes on the command line, because a program built with Abseil has no `--gtest_flagfile`.

use std::collections::{HashMap, HashSet};

use super::listing::TestList;
use crate::harness::event::TestKey;

/// An argument may have 128 KiB on Linux, and a whole command line 32,767 characters on Windows.
const LONGEST: usize = if cfg!(windows) { 24_000 } else { 100_000 };

/// Matches `name`, and few others: a character that means something in a filter becomes `?`.
pub(super) fn pattern(name: &str) -> String {
    name.replace([':', '-', '*'], "?").replace(char::REPLACEMENT_CHARACTER, "*")
}

/// `None` if the batch is all that the command runs by itself.
///
/// Tests that do not fit are taken out of `batch`. The dispatcher sees that they have not run, and sends them again.
pub(super) fn filter(list: &TestList, batch: &mut Vec<TestKey>) -> Option<String> {
    let wanted: HashSet<_> = batch.iter().map(|key| key.0.clone()).collect();
    let mut is_whole = HashMap::new();
    for (name, test) in list.enabled() {
        *is_whole.entry(&test.suite).or_insert(true) &= wanted.contains(name);
    }
    if is_whole.values().all(|&is_whole| is_whole) {
        return None;
    }

    let (mut patterns, mut length) = (indexmap::IndexSet::new(), 0);
    batch.retain(|TestKey(name)| {
        let suite = list.tests.get(name).map(|test| &test.suite);
        // Where the user has a filter, `Suite.*` would bring back what that left out.
        let whole_suite =
            suite.filter(|suite| list.is_unfiltered && is_whole.get(suite) == Some(&true));
        let next = whole_suite.map_or_else(|| pattern(name), |suite| pattern(suite) + ".*");
        if !patterns.contains(&next) && length < LONGEST {
            length += next.len() + 1;
            patterns.insert(next.clone());
        }
        patterns.contains(&next)
    });

    let wild: Vec<_> =
        batch.iter().filter(|key| pattern(&key.0) != *key.0).map(|key| pattern(&key.0)).collect();
    // After the first `-`, another is only a character.
    let caught = list.enabled().map(|(name, _)| &**name).filter(|name| {
        !wanted.contains(*name)
            && !name.contains([':', '*', '?'])
            && wild.iter().any(|wild| matches(wild, name))
    });
    let (patterns, caught): (Vec<_>, Vec<_>) = (patterns.into_iter().collect(), caught.collect());
    let separator = if caught.is_empty() { "" } else { "-" };
    Some(format!("{}{separator}{}", patterns.join(":"), caught.join(":")))
}

fn matches(pattern: &str, name: &str) -> bool {
    pattern.len() == name.len()
        && pattern
            .bytes()
            .zip(name.bytes())
            .all(|(wanted, found)| wanted == b'?' || wanted == found)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn filter_of(all: &[String], in_program: usize, batch: &[String]) -> (Option<String>, usize) {
        let suites = all.iter().map(|name| {
            let (suite, test) = name.split_once('.').unwrap();
            json!({"name": suite, "testsuite": [{"name": test}]})
        });
        let document = json!({"tests": in_program, "testsuites": suites.collect::<Vec<_>>()});
        let list = TestList::parse(&document.to_string(), false, 1).unwrap();
        let mut batch = batch.iter().map(|name| TestKey(name.as_str().into())).collect();
        (filter(&list, &mut batch), batch.len())
    }

    #[test]
    fn selects_the_batch_and_nothing_else() {
        let all = ["A.x", "A.y", "B/a-b.x", "B/a_b.x", "B/a-b.y"].map(String::from);
        assert_eq!(filter_of(&all, 5, &all).0, None);
        assert_eq!(filter_of(&all, 5, &all[..2]).0.unwrap(), "A.*");
        assert_eq!(filter_of(&all, 6, &all[..2]).0.unwrap(), "A.x:A.y");
        assert_eq!(filter_of(&all, 5, &all[1..3]).0.unwrap(), "A.y:B/a?b.x-B/a_b.x");
    }

    #[test]
    fn a_batch_is_cut_where_the_command_line_ends() {
        let all: Vec<_> = (0..20_000).map(|number| format!("Suite.Test{number:05}")).collect();
        let (filter, kept) = filter_of(&all, all.len(), &all[1..]);
        assert_eq!(filter.unwrap(), all[1..=kept].join(":"));
        assert_eq!(kept, LONGEST.div_ceil(all[0].len() + 1));
    }
}
