//! `ptx`: what each PTX file needs, and whether a machine loads it.

use std::path::{Path, PathBuf};

use gpumatrix_agent::probe;
use gpumatrix_host::console::{print_text, say};
use gpumatrix_host::files::read_opening;
use gpumatrix_host::{block_on, load};
use gpumatrix_matrix::diagnostic::FileError;
use gpumatrix_matrix::ptx::Header;
use gpumatrix_matrix::verdict::Status;
use gpumatrix_templates::text::table;
use miette::bail;

/// The directives come first, after at most a licence's worth of comments.
const OPENING_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Ask about the machine that this file describes, instead of loading the files here
    #[arg(long, value_name = "FILE")]
    facts: Option<PathBuf>,
}

pub(crate) fn execute(Args { files, facts }: &Args) -> miette::Result<Status> {
    let declared = facts.as_deref().map(load::facts).transpose()?;
    let (mut readable, mut headers) = (Vec::new(), Vec::new());
    for path in files {
        match header(path) {
            Ok(header) => {
                readable.push(path.clone());
                headers.push(header);
            }
            Err(error) => say(error),
        }
    }
    let answers = match declared {
        Some(facts) => headers.iter().map(|header| header.loads_on(&facts)).collect(),
        None => block_on(async { Ok(probe::load_ptx(&readable).await) })?,
    };
    let mut lines =
        vec![["file", "ISA", "target", "oldest driver", "loads here"].map(String::from).to_vec()];
    for ((path, header), answer) in readable.iter().zip(headers).zip(answers) {
        let oldest_driver = header.isa.oldest_cuda().map(|cuda| format!("CUDA {cuda}"));
        lines.push(vec![
            path.display().to_string(),
            header.isa.to_string(),
            header.target.unwrap_or_else(|| "none".into()),
            oldest_driver.unwrap_or_else(|| "unknown".into()),
            answer.to_string(),
        ]);
    }
    if !readable.is_empty() {
        print_text(&table(&lines))?;
    }
    if readable.len() < files.len() {
        bail!("{} of {} files could not be read as PTX", files.len() - readable.len(), files.len());
    }
    Ok(Status::Passed)
}

fn header(path: &Path) -> Result<Header, FileError> {
    Header::parse(&read_opening(path, OPENING_BYTES)?).map_err(|cause| FileError::new(path, cause))
}
