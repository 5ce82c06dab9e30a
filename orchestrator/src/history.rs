//! Earlier matrices, in a folder, a bucket or workflow artifacts.
//!
//! Each is an immutable object named `TIME-KIND-HASH.COMMIT-TIER.gmx`, so writers need no lock and a listing is in
//! order. The commit may be lacking.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use futures_util::{StreamExt, TryStreamExt};
use gpumatrix_host::console::say;
use gpumatrix_host::{load, reports};
use gpumatrix_matrix::config::{Config, HistoryPlace, check_name};
use gpumatrix_matrix::matrix::Matrix;
use miette::{bail, miette};
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use rayon::prelude::*;

use crate::github::GitHub;
use crate::github::artifacts::MATRIX_ARTIFACT;
use crate::github::event::is_commit;

/// Where a sweep keeps its matrices if nothing says otherwise, from the config's folder.
pub(crate) const DEFAULT_FOLDER: &str = "gpumatrix-history";
const UNMERGED: &str = "unmerged";

pub(crate) struct Store {
    objects: Box<dyn ObjectStore>,
    prefix: Key,
    pub(crate) url: String,
}

impl Store {
    /// Opens a folder, which is made if need be, or `s3://BUCKET/PREFIX`.
    pub(crate) fn create(url: &str) -> miette::Result<Self> {
        if let Some(folder) = folder_of(url) {
            std::fs::create_dir_all(&folder).map_err(|error| miette!("{url}: {error}"))?;
        }
        Self::open(url)
    }

    pub(crate) fn open(url: &str) -> miette::Result<Self> {
        let unusable = |error: object_store::Error| miette!("{url}: {error}");
        if let Some(folder) = folder_of(url) {
            std::fs::metadata(&folder).map_err(|error| miette!("{url}: {error}"))?;
            let objects = Box::new(LocalFileSystem::new_with_prefix(folder).map_err(unusable)?);
            return Ok(Self { objects, prefix: Key::default(), url: url.to_owned() });
        }
        let HistoryPlace::Bucket { name: bucket, prefix } = HistoryPlace::of(url) else {
            bail!("{url}: expected a folder or s3://BUCKET/PREFIX")
        };
        Ok(Self {
            objects: Box::new(crate::s3::open(bucket).map_err(unusable)?),
            prefix: prefix.into(),
            url: url.to_owned(),
        })
    }

    /// Whether `url` is there and can be listed. Nothing is made.
    pub(crate) async fn check_reach(url: &str) -> miette::Result<()> {
        let store = Self::open(url)?;
        let first = store.objects.list(Some(&store.prefix)).try_next().await;
        first.map(drop).map_err(|error| store.failed(&error))
    }

    fn failed(&self, error: &object_store::Error) -> miette::Report {
        miette!("{}: {error}", self.url)
    }

    pub(crate) async fn put(&self, matrix: &Matrix) -> miette::Result<()> {
        let mut bytes = Vec::new();
        matrix.encode(&mut bytes).map_err(|error| miette!("{error}"))?;
        let kind = if matrix.origin.is_of_default_branch() { "merged" } else { UNMERGED };
        let tier = tier_of(matrix);
        let commit = matrix.origin.commit.as_deref().filter(|commit| is_commit(commit));
        let commit = commit.map(|commit| format!(".{commit}")).unwrap_or_default();
        let number =
            matrix.origin.pull_request.map(|number| format!(".pr{number}")).unwrap_or_default();
        let name = format!(
            "{:014}-{kind}-{:016x}{commit}{number}-{tier}.gmx",
            matrix.origin.time,
            xxhash_rust::xxh3::xxh3_64(&bytes)
        );
        self.objects
            .put(&self.prefix.clone().join(name), bytes.into())
            .await
            .map(drop)
            .map_err(|error| self.failed(&error))
    }

    /// Every object, newest first.
    pub(crate) async fn list(&self) -> miette::Result<Vec<Stored>> {
        let objects: Vec<_> = self
            .objects
            .list(Some(&self.prefix))
            .try_collect()
            .await
            .map_err(|error| self.failed(&error))?;
        // A file that is being written, or a folder's own business.
        let is_hidden = |object: &ObjectMeta| {
            object.location.parts().any(|part| part.as_ref().starts_with('.'))
        };
        let mut stored: Vec<_> = objects
            .into_iter()
            .filter(|object| !is_hidden(object))
            .map(|object| Stored::new(object, &self.prefix))
            .collect();
        stored.sort_by(|a, b| (b.time, &b.key).cmp(&(a.time, &a.key)));
        let mut counts = HashMap::new();
        for stored in &mut stored {
            let count = counts
                .entry((stored.is_ours, stored.is_unmerged, stored.tier.clone()))
                .or_insert(0);
            stored.newer = std::mem::replace(count, *count + 1);
        }
        Ok(stored)
    }

    /// Gives each matrix to `visit`. A damaged object is named and passed over.
    pub(crate) async fn read(&self, stored: &[Stored], mut visit: impl FnMut(Matrix)) {
        let fetched = futures_util::stream::iter(stored).map(async |stored| {
            (stored, async { self.objects.get(&stored.key).await?.bytes().await }.await)
        });
        let mut batches = fetched.buffered(8).chunks(rayon::current_num_threads().min(4));
        while let Some(batch) = batches.next().await {
            let decoded = batch.into_par_iter().map(|(stored, bytes)| {
                (
                    stored,
                    bytes
                        .map_err(|error| error.to_string())
                        .and_then(|bytes| Matrix::decode(&bytes[..])),
                )
            });
            for (stored, matrix) in decoded.collect::<Vec<_>>() {
                match matrix {
                    Ok(matrix) => visit(matrix),
                    Err(cause) => {
                        say(format_args!("passing over {} in {}: {cause}", stored.key, self.url));
                    }
                }
            }
        }
    }

    /// `None` for a damaged one, which has been named.
    pub(crate) async fn read_one(&self, stored: &Stored) -> Option<Matrix> {
        let mut found = None;
        self.read(std::slice::from_ref(stored), |matrix| found = Some(matrix)).await;
        found
    }

    pub(crate) async fn delete(&self, stored: &Stored) -> miette::Result<()> {
        self.objects.delete(&stored.key).await.map_err(|error| self.failed(&error))
    }
}

/// The config's history, or else that of its sweeps if there is one.
pub(crate) fn usual(config: &Config) -> Option<String> {
    let of_sweeps = Some(config.folder().join(DEFAULT_FOLDER)).filter(|folder| folder.is_dir());
    config.history.clone().or(of_sweeps.map(|folder| folder.display().to_string()))
}

/// The name that `artifacts:NAME` means.
pub(crate) fn artifact_name(given: &str) -> miette::Result<&str> {
    let name = if given.is_empty() { MATRIX_ARTIFACT } else { given };
    check_name(name).map_err(|cause| miette!("{cause}"))?;
    Ok(name)
}

pub(crate) fn tier_of(matrix: &Matrix) -> String {
    tier_name(matrix.tier.as_deref())
}

/// A tier as the names of objects spell it.
pub(crate) fn tier_name(tier: Option<&str>) -> String {
    tier.unwrap_or("all").replace(|letter: char| !letter.is_ascii_alphanumeric(), "_")
}

fn folder_of(url: &str) -> Option<PathBuf> {
    match reqwest::Url::parse(url) {
        Ok(url) if url.scheme() == "file" => url.to_file_path().ok(),
        _ => matches!(HistoryPlace::of(url), HistoryPlace::Folder(_)).then(|| url.into()),
    }
}

#[derive(Clone)]
pub(crate) struct Stored {
    pub(crate) key: Key,
    /// Milliseconds since 1970.
    pub(crate) time: u64,
    pub(crate) is_unmerged: bool,
    pub(crate) tier: String,
    pub(crate) commit: Option<String>,
    pub(crate) pull_request: Option<u64>,
    /// How many later ones there are of its tier and kind. Frequent pushes must not crowd out the nights.
    pub(crate) newer: usize,
    /// Whether [`Store::put`] put it there. Nothing else is ever pruned.
    pub(crate) is_ours: bool,
}

impl Stored {
    fn new(object: ObjectMeta, prefix: &Key) -> Self {
        let name =
            object.location.filename().unwrap_or_default().strip_suffix(".gmx").unwrap_or_default();
        let ours = match name.split('-').collect::<Vec<_>>()[..] {
            [time, kind @ ("merged" | UNMERGED), _, tier] => {
                time.parse().ok().map(|time| (time, kind == UNMERGED, tier.to_owned()))
            }
            _ => None,
        };
        let commit = name.split(['-', '.']).nth(3).filter(|it| ours.is_some() && is_commit(it));
        let commit = commit.map(str::to_owned);
        let pull_request =
            name.split(['-', '.']).find_map(|part| part.strip_prefix("pr")?.parse().ok());
        let is_ours =
            ours.is_some() && object.location.parts().count() == prefix.parts().count() + 1;
        let (time, is_unmerged, tier) =
            ours.unwrap_or((object.last_modified.timestamp_millis() as u64, false, String::new()));
        Self {
            key: object.location,
            time,
            is_unmerged,
            tier,
            commit,
            pull_request,
            newer: 0,
            is_ours,
        }
    }
}

/// Gives `visit` the matrix at `place`, or the `last` ones of each tier in the history there. `unmerged` takes in pull requests.
pub(crate) async fn read(
    place: &str,
    last: usize,
    unmerged: bool,
    config: &Config,
    mut visit: impl FnMut(Matrix),
) -> miette::Result<()> {
    let kind = HistoryPlace::of(place);
    if let HistoryPlace::Artifacts(name) = kind {
        let (github, name) = (GitHub::required()?, artifact_name(name)?);
        let branch = github.default_branch().await?;
        for artifact in github
            .artifacts("actions", name, last, |artifact| artifact.is_from_branch(&branch))
            .await?
            .iter()
            .take(last)
        {
            match github.merged_matrix_in(artifact, &config.trusted_dispatch).await {
                Ok(Some(matrix)) => visit(matrix),
                Ok(None) => {}
                Err(error) => say(format_args!("passing over {error}")),
            }
        }
    } else if Path::new(place).is_dir() || !matches!(kind, HistoryPlace::Folder(_)) {
        let store = Store::open(place)?;
        let mut chosen = store.list().await?;
        chosen.retain(|stored| stored.newer < last && (unmerged || !stored.is_unmerged));
        store.read(&chosen, visit).await;
    } else if Path::new(place)
        .extension()
        .is_some_and(|extension| extension == gpumatrix_matrix::report::EXTENSION)
    {
        visit(reports::own_matrix(place.as_ref())?);
    } else {
        visit(load::matrix(place.as_ref())?);
    }
    Ok(())
}
