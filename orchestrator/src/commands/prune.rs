use std::time::Duration;

use gpumatrix_agent::cli::block_on;
use gpumatrix_agent::console::print_text;
use gpumatrix_matrix::config::parse_duration;
use gpumatrix_matrix::verdict::Status;

use crate::history::Store;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A folder, or s3://BUCKET/PREFIX
    history: String,
    /// Keep this many of the default branch's latest matrices, and as many of the others
    #[arg(long, value_name = "N", default_value_t = super::audit::DEFAULT_LAST)]
    keep: usize,
    /// Keep every matrix that is younger than this, too
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    older_than: Option<Duration>,
    /// List what would be deleted
    #[arg(long)]
    dry_run: bool,
}

pub(crate) fn execute(arguments: &Args) -> miette::Result<Status> {
    let store = Store::open(&arguments.history)?;
    let cut_off = gpumatrix_agent::origin::now()
        .saturating_sub(arguments.older_than.unwrap_or_default().as_millis() as u64);
    block_on(async {
        let stored = store.list().await?;
        for is_unmerged in [false, true] {
            let of_kind =
                stored.iter().filter(|stored| stored.is_ours && stored.is_unmerged == is_unmerged);
            for old in of_kind.skip(arguments.keep).filter(|stored| stored.time <= cut_off) {
                if !arguments.dry_run {
                    store.delete(old).await?;
                }
                print_text(&format!(
                    "{} {}\n",
                    if arguments.dry_run { "would delete" } else { "deleted" },
                    old.key
                ))?;
            }
        }
        Ok(Status::Passed)
    })
}
