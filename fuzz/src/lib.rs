//! What must hold of each reader, whatever it is given. A check that panics has found a fault.

mod outputs;

use std::path::Path;
use std::sync::LazyLock;

use gpumatrix_matrix::condition::{Condition, Vocabulary};
use gpumatrix_matrix::config::Config;
use gpumatrix_matrix::diagnostic::FileError;
use gpumatrix_matrix::matrix::{Changes, Matrix};
use gpumatrix_matrix::merge::{Input, Inputs, MergeOptions, Runs, merge};
use gpumatrix_matrix::redact::Redactor;
use gpumatrix_matrix::verdict::Status;
use gpumatrix_matrix::{junit, lint, ptx};

pub struct Reader {
    pub name: &'static str,
    /// An input that it accepts.
    pub seed: fn() -> Vec<u8>,
    /// Says whether the input was accepted.
    pub check: fn(&[u8]) -> bool,
}

pub const READERS: [Reader; 6] = [
    Reader { name: "condition", seed: || CONDITION.into(), check: condition },
    Reader { name: "ptx", seed: || PTX.into(), check: ptx },
    Reader { name: "config", seed: || CONFIG.into(), check: config },
    Reader { name: "junit", seed: || JUNIT.into(), check: junit },
    Reader { name: "report", seed: || REPORT.into(), check: report },
    Reader { name: "matrix", seed: unpacked_sample, check: matrix },
];

const CONDITION: &str = r#"not (gpu.cc in [8.0, 9.0] or gpu.name matches "A1+") and package("numpy") >= 2.5 or env('A') != "1" and gpu.attribute(7) < 3"#;
const PTX: &str = "/* a */ // b\n.version 8.5\n.target sm_90a, debug\n";
const CONFIG: &[u8] = include_bytes!("../seeds/gpumatrix.yml");
const JUNIT: &[u8] = include_bytes!("../seeds/junit.xml");
const REPORT: &[u8] = include_bytes!("../seeds/report.jsonl");
const MATRIX_OPENING: &[u8] = b"gpumatrix matrix 1\n";

static SAMPLE: LazyLock<Matrix> =
    LazyLock::new(|| merged(&[("a.jsonl", REPORT), ("b.xml", JUNIT)]));

fn merged(files: &[(&str, &[u8])]) -> Matrix {
    let options = MergeOptions {
        plan: None,
        config: &Config::default(),
        runs: Runs::Latest,
        redactor: &Redactor::default(),
        is_one_job: false,
    };
    let found = files.iter().filter_map(|(name, _)| Input::new("".as_ref(), name.as_ref()));
    let open =
        |path: &Path| Ok(files.iter().find(|(name, _)| path == *name).expect("it was found").1);
    merge(Inputs { files: found.collect(), ..Inputs::default() }, open, &options)
        .expect("at most one file names a commit")
}

fn condition(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let parsed = Condition::parse(&text, &Vocabulary::default());
    let Ok(condition) =
        parsed.map_err(|mistake| outputs::refusal(&mistake.within("--where", &text)))
    else {
        return false;
    };
    assert_eq!(Condition::try_from(condition.to_string()).as_ref(), Ok(&condition));
    let machine = &SAMPLE.rows[0].machine;
    let answer = condition.evaluate(machine);
    assert_eq!(condition.clone().opposite().evaluate(machine), answer.map(|holds| !holds));
    assert!(answer != Some(true) || condition.is_satisfiable() != Some(false), "{condition}");
    true
}

fn ptx(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let Ok(header) = ptx::Header::parse(&text) else { return false };
    assert!(text.contains(".version"));
    assert_eq!(ptx::Isa::parse(&header.isa.to_string()), Some(header.isa));
    let loads = header.loads_on(&SAMPLE.rows[0].machine);
    assert!(loads != ptx::Loads::Yes || Some(header.isa) <= ptx::Isa::parse("9.0"));
    true
}

fn config(input: &[u8]) -> bool {
    let parsed =
        Config::parse(&String::from_utf8_lossy(input), Path::new("gpumatrix.yml"), |path| {
            Err(FileError::new(path, "absent"))
        });
    let Ok(config) = parsed.map_err(|error| outputs::refusal(&error)) else { return false };
    lint::check(&config);
    assert_eq!(config.plan(None).unwrap().map_or(0, |plan| plan.rows.len()), config.rows.len());
    // Reports and matrices carry the rules.
    outputs::stored(&Matrix { rules: config.rules, ..Matrix::default() });
    true
}

fn junit(input: &[u8]) -> bool {
    let matrix = merged(&[("a.xml", input)]);
    outputs::sampled(&matrix, input);
    let mut written = Vec::new();
    junit::write(&matrix, &mut written).unwrap();
    let is_green = |matrix: &Matrix| matrix.status() == Status::Passed;
    assert_eq!(is_green(&merged(&[("a.xml", &written)])), is_green(&matrix));
    matrix.all_problems().count() == 0
}

fn report(input: &[u8]) -> bool {
    let matrix = merged(&[("a.jsonl", input)]);
    outputs::sampled(&matrix, input);
    if matrix.status() == Status::Passed {
        let text = String::from_utf8_lossy(input);
        assert!(
            ["\"session_end\"", "\"end\"", "\"result\""].iter().all(|record| text.contains(record))
        );
    }
    matrix.all_problems().count() == 0
}

/// The checksum would stop every change to a packed matrix, so the input is tried as its contents too.
fn matrix(input: &[u8]) -> bool {
    let packed = zstd::bulk::compress(input, 1).unwrap();
    let opened =
        [&packed, input].map(|frame| Matrix::decode(&[MATRIX_OPENING, frame].concat()[..]));
    for matrix in opened.iter().flatten() {
        outputs::all(matrix);
    }
    opened.iter().any(Result::is_ok)
}

fn unpacked_sample() -> Vec<u8> {
    let changes = Some(Changes::between(&merged(&[("a.xml", JUNIT)]), &SAMPLE));
    let mut file = Vec::new();
    Matrix { changes, ..SAMPLE.clone() }.encode(&mut file).unwrap();
    zstd::decode_all(&file[MATRIX_OPENING.len()..]).unwrap()
}
