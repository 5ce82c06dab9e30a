//! Patterns that name a folder, file, class or test. Only `*` is special; brackets are literal.

use aho_corasick::AhoCorasick;

use crate::test_id::{self, split_parameters};

/// Finds which of many patterns match an id, in about one pass over the id.
#[derive(Debug)]
pub struct PatternSet {
    patterns: Vec<Pattern>,
    /// Finds the words without which a pattern cannot match.
    keywords: AhoCorasick,
    /// For each keyword, the patterns that need it.
    needing: Vec<Vec<usize>>,
    without_keyword: Vec<usize>,
}

impl PatternSet {
    pub fn new(patterns: &[&str]) -> Self {
        let mut uses = foldhash::HashMap::<&str, usize>::default();
        for word in patterns.iter().flat_map(|pattern| words(pattern)) {
            *uses.entry(word).or_default() += 1;
        }
        let mut needing = indexmap::IndexMap::<&str, Vec<usize>>::new();
        let mut without_keyword = Vec::new();
        for (index, pattern) in patterns.iter().enumerate() {
            match words(pattern).min_by_key(|word| (uses[word], std::cmp::Reverse(word.len()))) {
                Some(rarest) => needing.entry(rarest).or_default().push(index),
                None => without_keyword.push(index),
            }
        }
        Self {
            patterns: patterns.iter().map(|pattern| Pattern::new(pattern)).collect(),
            keywords: AhoCorasick::new(needing.keys()).expect("a config fits in an automaton"),
            needing: needing.into_values().collect(),
            without_keyword,
        }
    }

    /// The indices of the patterns that match `id`, in order.
    pub fn matching(&self, id: &str) -> Vec<usize> {
        let mut candidates = self.without_keyword.clone();
        if !self.needing.is_empty() {
            let found = self.keywords.find_overlapping_iter(id);
            candidates.extend(found.flat_map(|found| &self.needing[found.pattern()]));
        }
        candidates.sort_unstable();
        candidates.dedup();
        let spellings = std::cell::LazyCell::new(|| {
            let (class, name) = test_id::junit_parts(id);
            [format!("{class}::{name}"), test_id::dotted(id)]
        });
        candidates.retain(|&index| self.patterns[index].matches(id, &spellings));
        candidates
    }
}

/// The parts of a pattern that every spelling of an id shares.
fn words(pattern: &str) -> impl Iterator<Item = &str> {
    pattern.split(['*', '/', '\\', '.', ':']).filter(|word| word.len() > "py".len())
}

#[derive(Debug)]
struct Pattern {
    written: String,
    /// The pattern as JUnit would spell it, if it names a test.
    junit_test: Option<String>,
    /// The same, if it names a folder, file or class.
    junit_class: Option<String>,
}

impl Pattern {
    fn new(pattern: &str) -> Self {
        let (name, parameters) = split_parameters(pattern);
        let name = name.replace('\\', "/");
        let name = name.trim_start_matches("./").trim_end_matches('/');
        let dotted = |name| test_id::dotted(name).replace('/', ".");
        let may_be_class = match name.rsplit_once("::") {
            // JUnit cannot tell a class from a module, and `*::test_a` must not take in test_a.py.
            Some((_, last)) => last.starts_with(char::is_uppercase) || name.contains(".py::"),
            None => name.contains('/') || test_id::file(name).is_some(),
        };
        Self {
            written: format!("{name}{parameters}"),
            junit_test: name
                .rsplit_once("::")
                .map(|(class, last)| format!("{}::{last}{parameters}", dotted(class))),
            junit_class: (may_be_class && parameters.is_empty()).then(|| dotted(name)),
        }
    }

    fn matches(&self, id: &str, spellings: &impl std::ops::Deref<Target = [String; 2]>) -> bool {
        let as_junit = || {
            let class = split_parameters(id).0.rsplit_once("::").map_or(id, |(class, _)| class);
            [(&self.junit_test, id), (&self.junit_class, class)].iter().any(|(pattern, part)| {
                pattern.as_ref().is_some_and(|pattern| covers(pattern, part))
            })
        };
        let is_dotted = self.written.contains('.') && !self.written.contains('/');
        covers(&self.written, id)
            || test_id::file(id).is_none() && as_junit()
            || is_dotted && spellings.iter().any(|spelling| covers(&self.written, spelling))
    }
}

/// Whether `pattern` matches `id`, or one of the folders, files, classes or functions above it.
fn covers(pattern: &str, id: &str) -> bool {
    let ends_a_level = |end: usize| {
        let name_end = split_parameters(id).0.len();
        end == id.len() || end <= name_end && id[end..].starts_with(['/', '.', ':', '['])
    };
    let Some((first, rest)) = pattern.split_once('*') else {
        return id.starts_with(pattern) && ends_a_level(pattern.len());
    };
    if !id.starts_with(first) {
        return false;
    }
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let mut position = first.len();
    for piece in middle.split('*') {
        match id[position..].find(piece) {
            Some(offset) => position += offset + piece.len(),
            None => return false,
        }
    }
    id[position..].ends_with(last)
        || id[position..]
            .match_indices(last)
            .any(|(offset, _)| ends_a_level(position + offset + last.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NODE: &str = "pkg/tests/test_mem.py::TestPool::test_copy[f16-1.5]";
    const JUNIT: &str = "pkg.tests.test_mem.TestPool::test_copy[f16-1.5]";

    fn matches(pattern: &str) -> [bool; 2] {
        [NODE, JUNIT].map(|id| PatternSet::new(&[pattern]).matching(id) == [0])
    }

    #[test]
    fn either_form_matches_either_form() {
        for pattern in [
            NODE,
            JUNIT,
            "*",
            "pkg",
            "./pkg/tests/",
            r"pkg\tests\test_mem.py",
            "pkg/tests/test_mem.py::TestPool",
            "pkg/tests/test_mem.py::TestPool::test_copy",
            "pkg.tests.test_mem.TestPool.test_copy",
            "pkg/*/test_m*.py",
            "*::TestPool",
            "*::test_copy",
            "*::test_copy[f16-*]",
            "*copy*",
        ] {
            assert_eq!(matches(pattern), [true, true], "{pattern}");
        }
    }

    #[test]
    fn a_pattern_takes_in_no_neighbour() {
        for pattern in [
            "pkg/test",
            "tests/test_mem.py",
            "pkg/tests/test_me.py",
            "*::test_cop",
            "*::test_mem",
            "*test_copy.py",
            "*::test_copy[f16-1",
            "*::test_cop[y]",
            "*::test_cop?",
        ] {
            assert_eq!(matches(pattern), [false, false], "{pattern}");
        }
    }
}
