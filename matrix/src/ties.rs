//! Ties are lists of tests that need each other. They may overlap, and then hold as one.

use std::collections::BTreeMap;

/// For each of `count` positions, the least one that a chain of `ties` joins it to.
pub fn join(count: usize, ties: &[Vec<usize>]) -> Vec<usize> {
    let mut leaders: Vec<_> = (0..count).collect();
    for pair in ties.iter().flat_map(|tie| tie.windows(2)) {
        let (one, other) = (leader(&mut leaders, pair[0]), leader(&mut leaders, pair[1]));
        leaders[one.max(other)] = one.min(other);
    }
    (0..count).map(|position| leader(&mut leaders, position)).collect()
}

fn leader(leaders: &mut [usize], mut position: usize) -> usize {
    while leaders[position] != position {
        leaders[position] = leaders[leaders[position]];
        position = leaders[position];
    }
    position
}

/// The same ties, sorted, with no position in two of them.
pub(crate) fn disjoint(count: usize, ties: &[Vec<usize>]) -> Vec<Vec<usize>> {
    let mut groups = BTreeMap::new();
    for (position, leader) in join(count, ties).into_iter().enumerate() {
        if leader != position {
            groups.entry(leader).or_insert_with(|| vec![leader]).push(position);
        }
    }
    groups.into_values().collect()
}
