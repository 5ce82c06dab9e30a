//! One file for each command: its arguments, and what joins the libraries for it.

pub(crate) mod audit;
mod baseline;
pub(crate) mod bot;
pub(crate) mod check;
pub(crate) mod cost;
pub(crate) mod explain;
pub(crate) mod gate;
pub(crate) mod import;
pub(crate) mod init;
mod job_results;
pub(crate) mod merge;
pub(crate) mod plan;
pub(crate) mod prune;
pub(crate) mod ptx;
pub(crate) mod publish;
mod publisher;
pub(crate) mod shared_plan;
pub(crate) mod show;
pub(crate) mod sweep;
pub(crate) mod upload;
pub(crate) mod wait;

use std::io::Write;
use std::path::Path;

use gpumatrix_host::environment;
use gpumatrix_host::files::read_text;
use gpumatrix_matrix::config::Config;
use gpumatrix_matrix::diagnostic::FileError;
use gpumatrix_templates::markdown::Templates;

/// Appends to the file that the Actions runner names in `variable`, if it does.
fn append_to_job_file(variable: &str, text: &str) -> Result<(), FileError> {
    let Some(path) = environment::variable(variable) else { return Ok(()) };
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

/// The built-in templates, each replaced by `NAME.hbs` in the config's folder of templates if that is there.
fn templates(config: &Config) -> Result<Templates, FileError> {
    let mut templates = Templates::built_in();
    let Some(folder) = &config.templates else { return Ok(templates) };
    for entry in folder.read_dir().map_err(|error| FileError::new(folder, error))? {
        let path = entry.map_err(|error| FileError::new(folder, error))?.path();
        if let Some(name) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".hbs")) {
            templates
                .replace(name, &read_text(&path)?)
                .map_err(|cause| FileError::new(&path, cause))?;
        }
    }
    Ok(templates)
}
