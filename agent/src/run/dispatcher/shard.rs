//! Which tests a shard takes.
//!
//! Shards run in different jobs, so each works out the whole split by itself, from nothing but the ids and
//! their ties: neither order nor timings can make two jobs disagree. A file stays together unless it has
//! more tests than a shard should. Tied tests always do.

use std::collections::BTreeMap;

use gpumatrix_matrix::report::Shard;
use gpumatrix_matrix::ties::join;

use crate::harness::event::ListedTest;

/// The positions that have the same key.
fn group_by<K: Ord>(keys: impl Iterator<Item = K>) -> Vec<Vec<usize>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (position, key) in keys.enumerate() {
        groups.entry(key).or_default().push(position);
    }
    groups.into_values().collect()
}

/// Whether each test is in `shard`. Tests with the same number in `ties` are tied.
pub(super) fn membership(tests: &[ListedTest], ties: &[usize], shard: Shard) -> Vec<bool> {
    // From here on, a position is one in the order of the ids.
    let mut sorted: Vec<_> = (0..tests.len()).collect();
    sorted.sort_by_key(|&test| &tests[test].id);
    let mut links = group_by(sorted.iter().map(|&test| ties[test]));
    links.extend(group_by(sorted.iter().map(|&test| &tests[test].id)));
    let units = join(tests.len(), &links);
    links.extend(group_by(sorted.iter().map(|&test| &tests[test].file)));
    let files = group_by(join(tests.len(), &links).into_iter());

    let count = shard.count as usize;
    let (mut whole, mut loose) = (Vec::new(), Vec::new());
    for file in files {
        if file.len() <= tests.len().div_ceil(count) {
            whole.push(file);
            continue;
        }
        for unit in group_by(file.iter().map(|&position| units[position])) {
            match unit[..] {
                [only] => loose.push(file[only]),
                _ => whole.push(unit.into_iter().map(|member| file[member]).collect()),
            }
        }
    }

    // The largest piece goes to the emptiest shard. Single tests then fill the shards up, neighbours together.
    let mut shards = vec![Vec::new(); count];
    whole.sort_by_key(|piece| std::cmp::Reverse(piece.len()));
    for piece in whole {
        shards.iter_mut().min_by_key(|shard| shard.len()).expect("there is a shard").extend(piece);
    }
    let mut sizes: Vec<_> = shards.iter().map(Vec::len).collect();
    for _ in &loose {
        *sizes.iter_mut().min().expect("there is a shard") += 1;
    }
    let mut loose = loose.into_iter();
    for (shard, size) in shards.iter_mut().zip(sizes) {
        shard.extend(loose.by_ref().take(size - shard.len()));
    }

    let mut is_own = vec![false; tests.len()];
    for &position in &shards[shard.index as usize - 1] {
        is_own[sorted[position]] = true;
    }
    is_own
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::harness::event::TestKey;

    /// The shard of each of `tests`, which are pairs of a file and a tie, listed in `order`.
    fn split(tests: &[(u8, usize)], order: &[usize], count: u32) -> Vec<Vec<u32>> {
        let listed = order.iter().map(|&number| {
            let id = format!("f{}::t{number}", tests[number].0);
            let (key, file) = (TestKey(id.as_str().into()), tests[number].0.to_string().into());
            ListedTest { id, key, file, markers: Vec::new() }
        });
        let listed: Vec<_> = listed.collect();
        let ties: Vec<_> = order.iter().map(|&number| tests[number].1).collect();
        let mut shards = vec![Vec::new(); tests.len()];
        for index in 1..=count {
            for (&number, is_own) in
                order.iter().zip(membership(&listed, &ties, Shard { index, count }))
            {
                shards[number].extend(is_own.then_some(index));
            }
        }
        shards
    }

    #[test]
    fn only_a_file_that_outweighs_a_shard_is_split() {
        let files = [0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 2, 2];
        let tests: Vec<_> = files.into_iter().zip(0..).collect();
        let shards = split(&tests, &(0..12).collect::<Vec<_>>(), 3).concat();
        assert_eq!(shards, [1, 2, 2, 3, 3, 3, 3, 1, 1, 1, 2, 2]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..<_>::default() })]

        #[test]
        fn each_test_has_one_shard_in_any_order_and_ties_hold(
            tests in prop::collection::vec((0..5_u8, 0..200_usize), 1..60),
            count in 1..6_u32,
        ) {
            let order: Vec<_> = (0..tests.len()).collect();
            let shards = split(&tests, &order, count);
            prop_assert_eq!(&shards, &split(&tests, &order.iter().rev().copied().collect::<Vec<_>>(), count));
            for (one, (_, tie)) in tests.iter().enumerate() {
                prop_assert_eq!(shards[one].len(), 1);
                let first = tests.iter().position(|(_, other)| other == tie).unwrap();
                prop_assert_eq!(&shards[one], &shards[first]);
            }
        }
    }
}
