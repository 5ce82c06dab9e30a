//! The fuzzers' checks on seeded damage.

use gpumatrix_fuzz::READERS;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};

/// Half of the harm changes digits to digits, which keeps a document well-formed.
fn damaged(original: &[u8], harms: &[(Index, u8)]) -> Vec<u8> {
    let mut bytes = original.to_vec();
    let digits: Vec<_> = (0..bytes.len()).filter(|&place| bytes[place].is_ascii_digit()).collect();
    for &(place, byte) in harms {
        match byte % 4 {
            0 => bytes[place.index(original.len())] = byte / 4 + 32,
            1 => bytes[original.len() - 1 - place.index(16)] = byte / 4,
            _ => bytes[*place.get(&digits)] = b'0' + byte % 10,
        }
    }
    bytes
}

#[test]
fn every_reader_stands_seeded_damage() {
    for reader in READERS {
        let seed = (reader.seed)();
        assert!((reader.check)(&seed), "{}", reader.name);
        let cases =
            Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() };
        let outcome = TestRunner::new(cases).run(
            &prop::collection::vec(any::<(Index, u8)>(), 0..4),
            |harms| {
                (reader.check)(&damaged(&seed, &harms));
                Ok(())
            },
        );
        assert!(outcome.is_ok(), "{}: {outcome:?}", reader.name);
    }
}
