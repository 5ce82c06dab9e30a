use std::path::PathBuf;

use gpumatrix_host::console::{print, print_text};
use gpumatrix_host::files::write_json;
use gpumatrix_host::{block_on, load};
use gpumatrix_matrix::config::Config;
use gpumatrix_matrix::junit;
use gpumatrix_matrix::matrix::Matrix;
use gpumatrix_matrix::verdict::Status;
use gpumatrix_templates::markdown::COMMENT_BYTES;
use gpumatrix_templates::{json, text};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A file that `merge -o` wrote
    matrix: PathBuf,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// For html: the history behind its findings and trends [default: the config's]
    #[arg(long, value_name = "URL")]
    history: Option<String>,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub(crate) enum Format {
    /// A summary
    #[default]
    Text,
    /// The PR comment
    Markdown,
    /// One page that works offline
    Html,
    /// The summary: status, counts and rows
    Json,
    /// One line for each test on each row
    Jsonl,
    Junit,
}

pub(crate) fn execute(arguments: &Args, config: &Config) -> miette::Result<Status> {
    show(
        &load::matrix(&arguments.matrix)?,
        arguments.format,
        config,
        arguments.history.as_deref().or(config.history.as_deref()),
    )
}

pub(crate) fn show(
    matrix: &Matrix,
    format: Format,
    config: &Config,
    history: Option<&str>,
) -> miette::Result<Status> {
    match format {
        Format::Text => print_text(&text::summary(matrix)),
        Format::Markdown => print_text(&super::templates(config)?.comment(matrix, COMMENT_BYTES)?),
        Format::Html => {
            let audit = block_on(super::audit::of_matrix(matrix, history, config, None))?;
            let page = super::templates(config)?.page(matrix, &audit)?;
            print(|out| out.write_all(page.as_bytes()))
        }
        Format::Json => print(|out| write_json(out, &json::summary(matrix))),
        Format::Jsonl => print(|out| json::write_lines(matrix, out)),
        Format::Junit => print(|out| junit::write(matrix, out)),
    }?;
    Ok(matrix.status())
}
