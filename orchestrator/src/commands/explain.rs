//! `gpumatrix explain`: what one test did on each row, why, and since when.

use gpumatrix_host::console::{print, print_text};
use gpumatrix_host::files::write_json;
use gpumatrix_host::{block_on, environment};
use gpumatrix_matrix::audit::explain;
use gpumatrix_matrix::config::Config;
use gpumatrix_matrix::text::counted;
use gpumatrix_matrix::verdict::Status;
use miette::bail;

use super::audit::Places;

pub(crate) const MOST_TESTS: usize = 10;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A test's id, a pattern, or part of an id
    test: String,
    #[command(flatten)]
    places: Places,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
}

pub(crate) fn execute(arguments: &Args, config: &Config) -> miette::Result<Status> {
    let (evidence, _) = block_on(arguments.places.evidence(config, false, |_| true))?;
    let (explanations, total) = explain(&evidence, &arguments.test, MOST_TESTS);
    if total == 0 {
        bail!("no test in {} matches `{}`", counted(evidence.runs.len(), "run"), arguments.test);
    }
    match arguments.format {
        Format::Text => print_text(&gpumatrix_templates::explanation::text(
            &explanations,
            total,
            environment::now(),
        )),
        Format::Json => print(|out| write_json(out, &explanations)),
    }?;
    // Freeing millions of results one by one would only delay the exit.
    std::mem::forget(evidence);
    Ok(Status::Passed)
}
