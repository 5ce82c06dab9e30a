//! What an allotment means for one row, for those who carry it out and those who check that they did.

use std::cell::OnceCell;

use foldhash::HashMap;

use super::{Allotment, AllottedSuite, Choice};
use crate::test_id;

impl Allotment {
    /// Whether the suite need not be started on the row.
    pub fn spares_suite(&self, suite: &str, row: &str) -> bool {
        let suite = self.suite(suite);
        let choices = suite.and_then(|suite| suite.rows.get(row)).map_or(&[][..], |it| &it.0);
        let is_whole = suite.is_some_and(|suite| suite.is_whole);
        (self.is_idle(row) || is_whole && choices.contains(&Choice::Spared))
            && !choices.iter().any(|&choice| choice.is_planned() && choice != Choice::WasSkipped)
    }
}

/// Finds the tests of an allotted suite by their ids, however those are spelled.
///
/// JUnit's names start at pytest's rootdir, which may lie below the repository's root. So, as in a merge, a
/// name from JUnit also stands for a node id that it ends.
pub struct AllottedTests<'a> {
    pub suite: &'a AllottedSuite,
    /// By dotted form. Most plans spell each id as the run does, and never need it.
    spellings: OnceCell<Spellings>,
}

/// `None` where several tests have the same.
#[derive(Default)]
struct Spellings {
    whole: HashMap<String, Option<usize>>,
    tails: HashMap<String, Option<usize>>,
}

impl<'a> AllottedTests<'a> {
    pub fn new(suite: &'a AllottedSuite) -> Self {
        Self { suite, spellings: OnceCell::new() }
    }

    /// The test's place in [`AllottedSuite::tests`].
    pub fn find(&self, id: &str) -> Option<usize> {
        if let Ok(test) = self.suite.tests.binary_search_by(|test| test.as_str().cmp(id)) {
            return Some(test);
        }
        let Spellings { whole, tails } = self.spellings.get_or_init(|| self.spell());
        let dotted = test_id::dotted(id);
        if let Some(&found) =
            whole.get(&dotted).or_else(|| tails.get(&dotted).filter(|_| !is_node(id)))
        {
            return found;
        }
        let mut ended = tails_of(id, &dotted).filter_map(|tail| *whole.get(tail)?);
        ended.find(|&test| !is_node(&self.suite.tests[test]))
    }

    pub fn choice(&self, id: &str, row: &str) -> Choice {
        let cell = self.suite.rows.get(row).zip(self.find(id));
        cell.map_or(Choice::Unknown, |(choices, test)| choices.get(test))
    }

    fn spell(&self) -> Spellings {
        let mut all = Spellings::default();
        for (test, id) in self.suite.tests.iter().enumerate() {
            let dotted = test_id::dotted(id);
            for tail in tails_of(id, &dotted) {
                all.tails.entry(tail.to_owned()).and_modify(|it| *it = None).or_insert(Some(test));
            }
            all.whole.entry(dotted).and_modify(|it| *it = None).or_insert(Some(test));
        }
        all
    }
}

fn is_node(id: &str) -> bool {
    test_id::file(id).is_some()
}

/// The `dotted` form of a node id, from each of its folders on.
fn tails_of<'a>(id: &'a str, dotted: &'a str) -> impl Iterator<Item = &'a str> {
    let slashes = test_id::file(id).unwrap_or_default().match_indices('/');
    slashes.filter_map(|(slash, _)| dotted.get(slash + 1..))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_test_is_found_in_either_spelling_but_never_by_a_guess_between_two() {
        let tests =
            ["a/t/test_x.py::one", "a/t/test_x.py::two", "b/t/test_x.py::two", "t.test_y::old"];
        let tests = tests.map(str::to_owned).into();
        let suite =
            AllottedSuite { name: "s".into(), is_whole: false, tests, rows: <_>::default() };
        let tests = AllottedTests::new(&suite);
        for (id, place) in [
            ("a.t.test_x::two", Some(1)),
            ("t.test_x::one", Some(0)),
            ("t.test_x::two", None),
            ("t/test_x.py::one", None),
            ("new/a/t/test_x.py::one", None),
            ("t/test_y.py::old", Some(3)),
            ("c/t/test_y.py::old", Some(3)),
        ] {
            assert_eq!(tests.find(id), place, "{id}");
        }
    }
}
