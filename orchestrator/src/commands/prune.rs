use std::time::Duration;

use gpumatrix_host::console::print_text;
use gpumatrix_host::{block_on, environment};
use gpumatrix_matrix::config::parse_duration;
use gpumatrix_matrix::verdict::Status;

use crate::history::{Store, Stored};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A folder, or s3://BUCKET/PREFIX
    history: String,
    /// For each tier, keep this many of the default branch's latest matrices, and as many of the others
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
    let cut_off = environment::now()
        .saturating_sub(arguments.older_than.unwrap_or_default().as_millis() as u64);
    block_on(async {
        let is_old = |stored: &Stored| {
            stored.is_ours && stored.newer >= arguments.keep && stored.time <= cut_off
        };
        for old in store.list().await?.into_iter().filter(is_old) {
            if !arguments.dry_run {
                store.delete(&old).await?;
            }
            print_text(&format!(
                "{} {}\n",
                if arguments.dry_run { "would delete" } else { "deleted" },
                old.key
            ))?;
        }
        Ok(Status::Passed)
    })
}
