//! `cost`: where the minutes go, and what a budget would have caught.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::num::NonZeroUsize;

use gpumatrix_host::block_on;
use gpumatrix_host::console::{print, print_text};
use gpumatrix_host::environment::now;
use gpumatrix_host::files::write_json;
use gpumatrix_matrix::config::{Config, HistoryPlace};
use gpumatrix_matrix::cost::Study;
use gpumatrix_matrix::matrix::Matrix;
use gpumatrix_matrix::plan::Budget;
use gpumatrix_matrix::verdict::Status;
use miette::{bail, miette};

use super::audit::Format;
use crate::history;

/// Each costs three requests, and a workflow's token may make 1,000 an hour.
const DEFAULT_OF_ARTIFACTS: usize = 100;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Matrices, or histories: a folder, s3://BUCKET/PREFIX or artifacts:[NAME] [default: the config's history]
    #[arg(value_name = "MATRIX_OR_HISTORY")]
    places: Vec<String>,
    /// Replay the history under this budget: a share such as 25%, or a time such as 2h. It can be repeated
    #[arg(long = "budget", value_name = "BUDGET")]
    budgets: Vec<Budget>,
    /// How many of each history's latest matrices to read [default: all, or 100 artifacts]
    #[arg(long, value_name = "N")]
    last: Option<NonZeroUsize>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub(crate) fn execute(arguments: &Args, config: &Config) -> miette::Result<Status> {
    let usual = history::usual(config);
    let places = if arguments.places.is_empty() { usual.as_slice() } else { &arguments.places };
    if places.is_empty() {
        bail!("name a matrix or a history, here or as `history` in the config");
    }
    let failed = |error: io::Error| miette!("the runs cannot be kept in a temporary file: {error}");
    let mut runs =
        RunsOnDisk { file: tempfile::tempfile().map_err(failed)?, index: <_>::default() };
    for place in places {
        let last = match (arguments.last, HistoryPlace::of(place)) {
            (Some(last), _) => last.get(),
            (None, HistoryPlace::Artifacts(_)) => DEFAULT_OF_ARTIFACTS,
            (None, _) => usize::MAX,
        };
        let mut errors = Vec::new();
        block_on(history::read(place, last, true, config, |matrix| {
            errors.extend(runs.add(&matrix).err());
        }))?;
        if let Some(error) = errors.pop() {
            return Err(failed(error));
        }
    }
    let mut study = Study::new(config, &arguments.budgets);
    runs.visit_oldest_first(|matrix| study.add(matrix)).map_err(failed)?;
    let cost = study.finish();
    match arguments.format {
        Format::Text => print_text(&gpumatrix_templates::cost::text(&cost, now())),
        Format::Json => print(|out| write_json(out, &cost)),
        Format::Markdown => print_text(&super::templates(config)?.cost(&cost, now())?),
    }?;
    Ok(if cost.breakdown.rows.is_empty() { Status::Incomplete } else { Status::Passed })
}

/// Only a matrix itself tells for sure when it ran, so all have to be read before the first can be replayed.
struct RunsOnDisk {
    file: File,
    /// By time and hash, so that a run which two places have counts once: where it starts, and its length.
    index: BTreeMap<(u64, u64), (u64, u64)>,
}

impl RunsOnDisk {
    fn add(&mut self, matrix: &Matrix) -> io::Result<()> {
        let mut bytes = Vec::new();
        matrix.encode(&mut bytes)?;
        let key = (matrix.origin.time, xxhash_rust::xxh3::xxh3_64(&bytes));
        self.index.insert(key, (self.file.stream_position()?, bytes.len() as u64));
        self.file.write_all(&bytes)
    }

    fn visit_oldest_first(mut self, mut visit: impl FnMut(Matrix)) -> io::Result<()> {
        for (start, length) in self.index.into_values() {
            self.file.seek(SeekFrom::Start(start))?;
            visit(Matrix::decode((&self.file).take(length)).map_err(io::Error::other)?);
        }
        Ok(())
    }
}
