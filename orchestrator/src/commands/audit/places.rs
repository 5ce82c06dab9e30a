//! Reads the matrices, reports and histories that `audit` and `explain` are given.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use gpumatrix_host::console::say;
use gpumatrix_host::reports;
use gpumatrix_matrix::audit::Evidence;
use gpumatrix_matrix::config::Config;
use gpumatrix_matrix::matrix::Matrix;
use gpumatrix_matrix::report::{self, Header, Record};
use miette::{bail, miette};
use walkdir::WalkDir;

use super::DEFAULT_LAST;
use crate::history;

/// A header holds the config's rules, and stays far below this.
const MAX_HEADER_BYTES: u64 = 64 << 20;

#[derive(clap::Args)]
pub(crate) struct Places {
    /// Matrices, reports, or histories: a folder, s3://BUCKET/PREFIX or artifacts:[NAME] [default: the config's history]
    #[arg(value_name = "MATRIX_OR_HISTORY")]
    places: Vec<String>,
    /// How many of each history's latest matrices to read
    #[arg(long, value_name = "N", default_value_t = DEFAULT_LAST)]
    last: usize,
}

impl Places {
    /// The `wanted` runs, and how many others there were. `unmerged` takes in a history's pull requests.
    pub(crate) async fn evidence(
        &self,
        config: &Config,
        unmerged: bool,
        wanted: impl Fn(&Matrix) -> bool,
    ) -> miette::Result<(Evidence, usize)> {
        let usual = history::usual(config);
        let places = if self.places.is_empty() { usual.as_slice() } else { &self.places };
        if places.is_empty() {
            bail!("name a matrix or a history, here or as `history` in the config");
        }
        let (mut evidence, mut others) = (Evidence::default(), 0);
        let mut take = |matrix: Matrix, is_shard: bool| match (wanted(&matrix), is_shard) {
            (true, true) => evidence.add_shard(matrix),
            (true, false) => evidence.add(matrix),
            (false, _) => others += 1,
        };
        for place in places {
            let reports = reports_at(Path::new(place));
            if reports.is_empty() {
                history::read(place, self.last, unmerged, config, |matrix| take(matrix, false))
                    .await?;
            }
            for path in reports {
                match header_of(&path) {
                    // By itself it would read as if nothing had been skipped.
                    Ok(header) if header.is_challenge => say(format_args!(
                        "passing over {}: a challenge counts only when merged with its run",
                        path.display()
                    )),
                    Ok(header) => take(reports::own_matrix(&path)?, header.shard.is_some()),
                    Err(cause) if path == Path::new(place) => bail!("{place}: {cause}"),
                    Err(cause) => say(format_args!("passing over {}: {cause}", path.display())),
                }
            }
        }
        Ok((evidence.sorted(), others))
    }
}

/// The report at `place`, or those in a folder there. None if the folder has matrices, which say more.
fn reports_at(place: &Path) -> Vec<PathBuf> {
    if !place.is_dir() {
        let is_report = place.extension().is_some_and(|found| found == report::EXTENSION);
        return if is_report { vec![place.to_owned()] } else { Vec::new() };
    }
    let entries = WalkDir::new(place).follow_links(true).sort_by_file_name().into_iter();
    let visible = entries.filter_entry(|entry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    });
    let mut reports = Vec::new();
    for entry in visible.flatten().filter(|entry| !entry.file_type().is_dir()) {
        match entry.path().extension().and_then(|extension| extension.to_str()) {
            Some(report::EXTENSION) => reports.push(entry.into_path()),
            Some("gmx") => return Vec::new(),
            _ => {}
        }
    }
    reports
}

fn header_of(path: &Path) -> miette::Result<Box<Header>> {
    let mut line = Vec::new();
    File::open(path)
        .and_then(|file| BufReader::new(file.take(MAX_HEADER_BYTES)).read_until(b'\n', &mut line))
        .map_err(|error| miette!("{error}"))?;
    let mut header = None;
    let read = report::read(&line[..], |record| {
        if let Record::Report(found) = record {
            header = Some(found);
        }
        Ok(())
    });
    read.map_err(|cause| miette!("{cause}"))?;
    header.ok_or_else(|| miette!("it is not a gpumatrix report"))
}
