//! Joins the *names* in the files, which may spell one test in several ways, into *tests*.

use foldhash::HashMap;
use rayon::prelude::*;

use super::file::NameId;
use crate::redact::Redactor;
use crate::rule::{RuleIndex, RuleSet};
use crate::{mask, test_id};

/// A place among the sorted tests of all suites.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct TestId(u32);

impl TestId {
    pub(super) fn at(index: usize) -> Self {
        Self(index as u32)
    }

    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

/// The tests that all the names come down to.
pub(super) struct Tests {
    /// Masked, and sorted.
    ids: Vec<String>,
    /// For each test, the rules that name its stored id.
    naming: Vec<Vec<RuleIndex>>,
    /// As the files had them, where this merge has masked more.
    stored_ids: HashMap<TestId, String>,
    of_name: Vec<TestId>,
    is_guess: Vec<bool>,
}

impl Tests {
    pub(super) fn len(&self) -> usize {
        self.ids.len()
    }

    pub(super) fn of(&self, name: NameId) -> TestId {
        self.of_name[name.index()]
    }

    /// Whether the name joined a node id only by the end of that.
    pub(super) fn is_guess(&self, name: NameId) -> bool {
        self.is_guess[name.index()]
    }

    pub(super) fn id(&self, test: TestId) -> &str {
        &self.ids[test.index()]
    }

    pub(super) fn stored_id(&self, test: TestId) -> &str {
        self.stored_ids.get(&test).unwrap_or(&self.ids[test.index()])
    }

    pub(super) fn rules_naming(&self, test: TestId) -> &[RuleIndex] {
        &self.naming[test.index()]
    }
}

pub(super) fn join(mut names: Vec<String>, rules: &RuleSet, redactor: &Redactor) -> Tests {
    let mut is_guess = vec![false; names.len()];
    respell_as_node_ids(&mut names, &mut is_guess);
    let mut real_ids = mask::Ids::mask_all(&mut names, redactor);
    let mut sorted: Vec<_> = names.into_iter().zip(0..).collect();
    sorted.par_sort_unstable();
    let mut tests = Tests {
        ids: Vec::new(),
        naming: Vec::new(),
        stored_ids: HashMap::default(),
        of_name: vec![TestId::default(); sorted.len()],
        is_guess,
    };
    for (id, name) in sorted {
        if tests.ids.last() != Some(&id) {
            tests
                .stored_ids
                .extend(real_ids.remove(&name).map(|real| (TestId::at(tests.ids.len()), real)));
            tests.ids.push(id);
        }
        tests.of_name[name] = TestId::at(tests.len() - 1);
    }
    let each = (0..tests.len())
        .into_par_iter()
        .map(|test| rules.naming(tests.stored_id(TestId::at(test))));
    tests.naming = each.collect();
    tests
}

/// Gives each JUnit name the node id of the same test, where a report has one.
///
/// JUnit's names start at pytest's rootdir, which may lie below the repository's root. So a name
/// also joins a node id whose dotted form it ends, if there is only one such.
fn respell_as_node_ids(names: &mut [String], is_guess: &mut [bool]) {
    let (nodes, others): (Vec<usize>, Vec<usize>) =
        (0..names.len()).partition(|&name| test_id::file(&names[name]).is_some());
    if nodes.is_empty() || others.is_empty() {
        return;
    }
    let mut candidates: HashMap<_, Vec<_>> =
        others.iter().map(|&name| (test_id::dotted(&names[name]), Vec::new())).collect();
    for node in nodes {
        let dotted = test_id::dotted(&names[node]);
        let path = test_id::file(&names[node]).unwrap_or_default();
        for start in std::iter::once(0).chain(path.match_indices('/').map(|(slash, _)| slash + 1)) {
            if let Some(found) = dotted.get(start..).and_then(|tail| candidates.get_mut(tail)) {
                found.push((start, node));
            }
        }
    }
    for name in others {
        let found = &candidates[&test_id::dotted(&names[name])];
        let exact =
            found.iter().filter(|&&(start, _)| start == 0).min_by_key(|&&(_, node)| &names[node]);
        if let Some(&(_, node)) = exact.or(found.first().filter(|_| found.len() == 1)) {
            (names[name], is_guess[name]) = (names[node].clone(), exact.is_none());
        }
    }
}
