//! Seeded damage to each kind of input. It is refused or read, and nothing that then uses it panics.

use gpumatrix_matrix::changes::Changes;
use gpumatrix_matrix::condition::Condition;
use gpumatrix_matrix::config::Config;
use gpumatrix_matrix::matrix::Matrix;
use gpumatrix_matrix::ptx;
use gpumatrix_templates::markdown::{COMMENT_BYTES, Templates};
use gpumatrix_templates::{json, text};
use proptest::prelude::*;
use proptest::sample::Index;

const MATRIX: &[u8] = include_bytes!("samples/1/matrix.gmx");
const OPENING: &[u8] = b"gpumatrix matrix 1\n";

/// Places to damage, each with a byte. Digits are changed to digits, which keeps most documents well-formed.
fn harms() -> impl Strategy<Value = Vec<(Index, u8)>> {
    prop::collection::vec(any::<(Index, u8)>(), 1..4)
}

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

fn show_every_way(matrix: &Matrix) {
    let mut matrix = matrix.clone();
    matrix.changes = Some(Changes::between(&Matrix::decode(MATRIX).unwrap(), &matrix));
    assert!(!text::summary(&matrix).is_empty());
    assert!(
        Templates::new(None).unwrap().comment(&matrix, COMMENT_BYTES).unwrap().starts_with("## ")
    );
    json::write_lines(&matrix, &mut std::io::sink()).unwrap();
    gpumatrix_matrix::audit::Evidence::default().add(matrix);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(7), failure_persistence: None, ..<_>::default() })]

    #[test]
    fn a_matrix(harms in harms()) {
        let contents = damaged(&zstd::decode_all(&MATRIX[OPENING.len()..]).unwrap(), &harms);
        match Matrix::decode(&[OPENING, &zstd::encode_all(&contents[..], 1).unwrap()].concat()[..]) {
            Ok(matrix) => show_every_way(&matrix),
            Err(cause) => prop_assert!(!cause.is_empty()),
        }
    }

    #[test]
    fn a_report(harms in harms()) {
        let project = crate::support::Project::new();
        project.write("gpumatrix-reports/a.jsonl", damaged(include_bytes!("samples/1/report.jsonl"), &harms));
        show_every_way(&project.matrix());
    }

    #[test]
    fn a_condition(harms in harms()) {
        let text = damaged(br#"not (gpu.cc in [8.0, 9.0] or gpu.name matches "A1+") and package("numpy") >= 2.5"#, &harms);
        let config = Config::default();
        if let Ok(condition) = Condition::parse(&String::from_utf8_lossy(&text), &config.vocabulary()) {
            prop_assert_eq!(Condition::parse(&condition.to_string(), &config.vocabulary()).ok(), Some(condition));
        }
    }

    #[test]
    fn a_ptx_header(harms in harms()) {
        let text = String::from_utf8_lossy(&damaged(b"/* a */ // b\n.version 8.5\n.target sm_90a, debug\n", &harms)).into_owned();
        prop_assert!(ptx::Header::parse(&text).is_err() || text.contains(".version"));
    }
}
