//! Reads the files that a command is given: the config, rows, facts, a plan or a matrix.

use std::fs::File;
use std::path::Path;

use gpumatrix_matrix::config::{self, Config, MatrixFile, PartialConfig};
use gpumatrix_matrix::diagnostic::{FileError, InputError};
use gpumatrix_matrix::facts::Facts;
use gpumatrix_matrix::matrix::Matrix;
use gpumatrix_matrix::plan::{Plan, PlannedRow};

use crate::environment::variable;
use crate::files::{read_long_text, read_standard_input, read_text, real};

pub const CONFIG_NAMES: [&str; 2] = ["gpumatrix.yml", "gpumatrix.yaml"];
/// With a budget, a plan has each test's id and a byte for each cell.
const MAX_PLAN_BYTES: u64 = 256 << 20;

/// Reads `explicit`, or else the nearest `gpumatrix.yml` at or above `folder`.
pub fn config(explicit: Option<&Path>, folder: &Path) -> Result<Config, InputError> {
    partial_config(explicit, folder)?.whole()
}

/// As [`config`], with what could be read of one that has mistakes.
pub fn partial_config(explicit: Option<&Path>, folder: &Path) -> Result<PartialConfig, InputError> {
    let nearest = || {
        let mut candidates =
            folder.ancestors().flat_map(|above| CONFIG_NAMES.map(|name| above.join(name)));
        let path = candidates.find(|path| path.exists())?;
        Some(path.strip_prefix(folder).unwrap_or(&path).to_owned())
    };
    match explicit.map(Path::to_owned).or_else(nearest) {
        Some(path) => Config::parse_past_mistakes(&read_text(&path)?, &path, read_text),
        None => Ok(PartialConfig { config: Config::default(), mistakes: None }),
    }
}

/// The rows of a matrix file that a project already has. `-` is the standard input.
pub fn rows(config: &Config, file: &MatrixFile) -> Result<Vec<PlannedRow>, InputError> {
    let mut files: Vec<_> = config.rows.iter().flat_map(|row| &row.listed_in).collect();
    files.dedup();
    if file.job.is_none() && matches!(files[..], [only] if real(only) == real(&file.path)) {
        // The config says more about these rows, such as which to leave out.
        return Ok(config.rows.clone());
    }
    let text =
        if file.path == Path::new("-") { read_standard_input()? } else { read_text(&file.path)? };
    config.rows_of(file, &text, read_text)
}

/// The row that `--row` names.
pub fn row(config: &Config, argument: &str) -> Result<PlannedRow, InputError> {
    config.row(argument, variable("RUNNER_OS").as_deref(), read_text)
}

pub fn facts(path: &Path) -> Result<Facts, InputError> {
    config::declared_facts(&read_text(path)?, path)
}

pub fn plan(path: &Path) -> Result<Plan, FileError> {
    Plan::parse(&read_long_text(path, MAX_PLAN_BYTES)?).map_err(|cause| FileError::new(path, cause))
}

pub fn matrix(path: &Path) -> Result<Matrix, FileError> {
    let file = File::open(path).map_err(|error| FileError::new(path, error))?;
    Matrix::decode(file).map_err(|cause| FileError::new(path, cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_read_the_same_however_they_were_saved() {
        let folder = tempfile::tempdir().unwrap();
        let read = |bytes: Vec<u8>| {
            std::fs::write(folder.path().join("facts.json"), bytes).unwrap();
            facts(&folder.path().join("facts.json")).map_err(|error| error.to_string())
        };
        let clean = read(
            br#"{"facts": {"gpu.driver_model": "wddm", "driver.cuda": "13.10", "gpu.tma": false}}"#
                .into(),
        )
        .unwrap();
        let untidy = "\u{feff}{\r\n\t\"facts\": {\"gpu.driver_model\": \"WDDM\", \"driver.cuda\": 13.10, \"gpu.tma\": \"False\"}\r\n}\r\n";
        assert_eq!(read(untidy.into()), Ok(clean.clone()));
        assert_eq!(read(untidy.encode_utf16().flat_map(u16::to_le_bytes).collect()), Ok(clean));
        assert!(read(br#"{"new": 1, "version": 2}"#.into()).unwrap_err().contains("upgrade"));
        assert!(read(br#"{"os": "linux"}"#.into()).unwrap_err().contains("unknown key `os`"));
        assert!(
            read(br#"{"facts": {"gpu.cc": "sm_90"}}"#.into()).unwrap_err().contains("is a version")
        );
        assert!(
            read(b"{\"facts\": {\"gpu.name\": \"\xe9\"}}".into())
                .unwrap_err()
                .contains("not UTF-8")
        );
    }
}
