//! Patterns that name a folder, file, class or test. Only `*` is special; brackets are literal.

use std::cell::OnceCell;
use std::cmp::Reverse;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use fixedbitset::FixedBitSet;
use indexmap::IndexMap;
use memchr::memmem::Finder;

use crate::test_id::{self, split_parameters};

/// Finds which of many patterns match an id, in about one pass over the id.
#[derive(Debug)]
pub struct PatternSet {
    patterns: Vec<Pattern>,
    /// Finds the words without which a pattern cannot match. The rarer a word, the lower its number.
    words: AhoCorasick,
    /// For each word, the patterns that have no rarer one, with the numbers of all their words.
    led_by: Vec<Vec<(usize, Vec<usize>)>>,
    wordless: Vec<usize>,
}

impl PatternSet {
    pub fn new(patterns: &[&str]) -> Self {
        let mut uses = IndexMap::<&str, usize, foldhash::fast::RandomState>::default();
        for word in patterns.iter().flat_map(|pattern| words(pattern)) {
            *uses.entry(word).or_default() += 1;
        }
        uses.sort_by_key(|word, &uses| (uses, Reverse(word.len())));
        let (mut led_by, mut wordless) = (vec![Vec::new(); uses.len()], Vec::new());
        for (index, pattern) in patterns.iter().enumerate() {
            let mut needed: Vec<_> =
                words(pattern).filter_map(|word| uses.get_index_of(word)).collect();
            needed.sort_unstable();
            match needed.first() {
                Some(&rarest) => led_by[rarest].push((index, needed)),
                None => wordless.push(index),
            }
        }
        // A DFA searches faster, but a large one takes longer to build than it saves.
        let is_small = uses.keys().map(|word| word.len()).sum::<usize>() < 20_000;
        Self {
            patterns: patterns.iter().map(|pattern| Pattern::new(pattern)).collect(),
            words: AhoCorasick::builder()
                .kind(is_small.then_some(AhoCorasickKind::DFA))
                .build(uses.keys())
                .expect("a config fits in an automaton"),
            led_by,
            wordless,
        }
    }

    /// The indices of the patterns that match `id`, in order.
    pub fn matching(&self, id: &str) -> Vec<usize> {
        let mut candidates = self.wordless.clone();
        if !self.led_by.is_empty() {
            let mut found = FixedBitSet::with_capacity(self.led_by.len());
            found
                .extend(self.words.find_overlapping_iter(id).map(|word| word.pattern().as_usize()));
            let led = found.ones().flat_map(|word| &self.led_by[word]);
            let whole = led.filter(|(_, needed)| needed.iter().all(|&word| found[word]));
            candidates.extend(whole.map(|&(index, _)| index));
        }
        if !candidates.is_empty() {
            let id = Id::new(id);
            candidates.retain(|&index| self.patterns[index].matches(&id));
            candidates.sort_unstable();
        }
        candidates
    }
}

/// The parts of a pattern that every spelling of an id shares.
fn words(pattern: &str) -> impl Iterator<Item = &str> {
    pattern.split(['*', '/', '\\', '.', ':']).filter(|word| word.len() > "py".len())
}

/// What patterns ask of an id, worked out once for all of them.
struct Id<'a> {
    text: &'a str,
    /// Where its parameters start.
    name_end: usize,
    /// For an id in JUnit's spelling, the part before the test's own name.
    junit_class: Option<&'a str>,
    dotted_spellings: OnceCell<[String; 2]>,
}

impl<'a> Id<'a> {
    fn new(text: &'a str) -> Self {
        let (name, _) = split_parameters(text);
        let class = || name.rsplit_once("::").map_or(text, |(class, _)| class);
        Self {
            text,
            name_end: name.len(),
            junit_class: test_id::file(text).is_none().then(class),
            dotted_spellings: OnceCell::new(),
        }
    }

    /// Those that differ from the id itself.
    fn dotted_spellings(&self) -> impl Iterator<Item = &String> {
        let spellings = self.dotted_spellings.get_or_init(|| {
            let (class, name) = test_id::junit_parts(self.text);
            [format!("{class}::{name}"), test_id::dotted(self.text)]
        });
        spellings.iter().filter(|&spelling| spelling != self.text)
    }
}

#[derive(Debug)]
struct Pattern {
    written: Glob,
    is_dotted: bool,
    /// The pattern as JUnit would spell it, if it names a test.
    junit_test: Option<Glob>,
    /// The same, if it names a folder, file or class.
    junit_class: Option<Glob>,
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
        let written = format!("{name}{parameters}");
        Self {
            is_dotted: written.contains('.') && !written.contains('/'),
            written: Glob::new(&written),
            junit_test: name
                .rsplit_once("::")
                .map(|(class, last)| Glob::new(&format!("{}::{last}{parameters}", dotted(class)))),
            junit_class: (may_be_class && parameters.is_empty()).then(|| Glob::new(&dotted(name))),
        }
    }

    fn matches(&self, id: &Id) -> bool {
        let covers = |glob: &Glob, text: &str| glob.covers(text, id.name_end);
        let as_junit = |class| {
            self.junit_test.as_ref().is_some_and(|glob| covers(glob, id.text))
                || self.junit_class.as_ref().is_some_and(|glob| covers(glob, class))
        };
        let as_dotted = |spelling: &String| {
            let parameters = id.text.len() - id.name_end;
            self.written.covers(spelling, spelling.len() - parameters)
        };
        covers(&self.written, id.text)
            || id.junit_class.is_some_and(as_junit)
            || self.is_dotted && id.dotted_spellings().any(as_dotted)
    }
}

/// The pieces between a pattern's stars.
#[derive(Debug)]
struct Glob {
    first: String,
    others: Vec<Finder<'static>>,
}

impl Glob {
    fn new(pattern: &str) -> Self {
        let mut pieces = pattern.split('*');
        let first = pieces.next().unwrap_or_default().to_owned();
        Self { first, others: pieces.map(|piece| Finder::new(piece).into_owned()).collect() }
    }

    /// Whether it matches `id`, or one of the folders, files, classes or functions above it.
    fn covers(&self, id: &str, name_end: usize) -> bool {
        let id = id.as_bytes();
        let ends_a_level =
            |end: usize| end == id.len() || end <= name_end && b"/.:[".contains(&id[end]);
        // See `text::same` for what comparing nothing costs.
        if !self.first.is_empty() && !id.starts_with(self.first.as_bytes()) {
            return false;
        }
        let mut position = self.first.len();
        let Some((last, middle)) = self.others.split_last() else { return ends_a_level(position) };
        for piece in middle {
            match piece.find(&id[position..]) {
                Some(offset) => position += offset + piece.needle().len(),
                None => return false,
            }
        }
        last.needle().is_empty()
            || id[position..].ends_with(last.needle())
            || last
                .find_iter(&id[position..])
                .any(|offset| ends_a_level(position + offset + last.needle().len()))
    }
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
