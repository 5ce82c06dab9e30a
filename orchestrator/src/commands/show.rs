use std::path::PathBuf;

use gpumatrix_agent::console::{print, print_text};
use gpumatrix_matrix::config::Config;
use gpumatrix_matrix::files::write_json;
use gpumatrix_matrix::junit;
use gpumatrix_matrix::matrix::Matrix;
use gpumatrix_matrix::verdict::Status;
use gpumatrix_templates::markdown::{COMMENT_BYTES, Templates};
use gpumatrix_templates::{json, text};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A file that `merge -o` wrote
    matrix: PathBuf,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub(crate) enum Format {
    /// A summary
    #[default]
    Text,
    /// The PR comment
    Markdown,
    /// The summary: status, counts and rows
    Json,
    /// One line for each test on each row
    Jsonl,
    Junit,
}

pub(crate) fn execute(arguments: &Args, config: &Config) -> miette::Result<Status> {
    show(&Matrix::open(&arguments.matrix)?, arguments.format, config)
}

pub(crate) fn show(matrix: &Matrix, format: Format, config: &Config) -> miette::Result<Status> {
    match format {
        Format::Text => print_text(&text::summary(matrix)),
        Format::Markdown => print_text(
            &Templates::new(config.templates.as_deref())?.comment(matrix, COMMENT_BYTES)?,
        ),
        Format::Json => print(|out| write_json(out, &json::summary(matrix))),
        Format::Jsonl => print(|out| json::write_lines(matrix, out)),
        Format::Junit => print(|out| junit::write(matrix, out)),
    }?;
    Ok(matrix.status())
}
