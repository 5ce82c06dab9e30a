//! One file for each command: its arguments, and what joins the libraries for it.

pub(crate) mod audit;
pub(crate) mod bot;
pub(crate) mod check;
pub(crate) mod explain;
pub(crate) mod import;
pub(crate) mod init;
pub(crate) mod merge;
pub(crate) mod plan;
pub(crate) mod prune;
pub(crate) mod ptx;
pub(crate) mod publish;
pub(crate) mod show;
pub(crate) mod sweep;
pub(crate) mod wait;

use std::io::Write;
use std::path::Path;

use gpumatrix_matrix::files::FileError;

/// Appends to the file that the Actions runner names in `variable`, if it does.
fn append_to_job_file(variable: &str, text: &str) -> Result<(), FileError> {
    let Some(path) = gpumatrix_agent::origin::variable(variable) else { return Ok(()) };
    let file = std::fs::File::options().append(true).create(true).open(&path);
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .map_err(|error| FileError::new(path.as_ref(), error))
}

/// A slip such as `plan -o gpumatrix.yml` must not cost the file.
fn refuse_to_overwrite<'a>(
    output: Option<&Path>,
    inputs: impl IntoIterator<Item = &'a Path>,
) -> Result<(), FileError> {
    let Some((output, real)) =
        output.and_then(|output| Some((output, output.canonicalize().ok()?)))
    else {
        return Ok(());
    };
    if inputs.into_iter().any(|input| input.canonicalize().is_ok_and(|input| input == real)) {
        return Err(FileError::new(output, "-o would replace this file, which is an input"));
    }
    Ok(())
}
