//! Joins the spellings that mean the same test.

use foldhash::HashMap;
use rayon::prelude::*;

use crate::redact::Redactor;
use crate::test_id;

/// The tests that all the names come down to.
pub(super) struct Tests {
    /// Sorted.
    pub(super) ids: Vec<String>,
    /// For each name, its index in `ids`.
    pub(super) of_name: Vec<u32>,
    /// For each name, whether it joined a node id only by the end of that.
    pub(super) is_guess: Vec<bool>,
}

pub(super) fn join(mut names: Vec<String>, redactor: &Redactor) -> Tests {
    names.par_iter_mut().for_each(|name| {
        if let std::borrow::Cow::Owned(redacted) = redactor.name(name) {
            *name = redacted;
        }
    });
    let mut is_guess = vec![false; names.len()];
    respell_as_node_ids(&mut names, &mut is_guess);
    let mut sorted: Vec<_> = names.into_iter().zip(0..).collect();
    sorted.par_sort_unstable();
    let mut tests = Tests { ids: Vec::new(), of_name: vec![0; sorted.len()], is_guess };
    for (id, name) in sorted {
        if tests.ids.last() != Some(&id) {
            tests.ids.push(id);
        }
        tests.of_name[name] = tests.ids.len() as u32 - 1;
    }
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
