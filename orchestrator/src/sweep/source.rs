//! The source under test: the files that git tracks, as they are now, and those of `sweep.include`.
//!
//! It is packed once for the rows on other machines. Its checksums tell `--resume` whether it has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use gpumatrix_host::console::say;
use gpumatrix_host::files::real;
use gpumatrix_host::origin::{git, repository_root};
use gpumatrix_matrix::config::Config;
use gpumatrix_matrix::diagnostic::FileError;
use gpumatrix_matrix::text::{slashed, some_of};
use miette::{IntoDiagnostic, bail, miette};
use rayon::prelude::*;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

/// The source as zstd-compressed tar, in a temporary file.
pub(super) struct Archive {
    file: tempfile::NamedTempFile,
    bytes: u64,
}

impl Archive {
    pub(super) fn pack(root: &Path, config: &Config) -> miette::Result<Self> {
        let files = files_to_bring(root, config)?;
        mention_untracked(root, &files);

        let file = tempfile::NamedTempFile::new().into_diagnostic()?;
        let mut tar = tar::Builder::new(zstd::Encoder::new(file.as_file(), 1).into_diagnostic()?);
        tar.follow_symlinks(false);
        for path in &files {
            if path.symlink_metadata().is_ok_and(|metadata| !metadata.is_dir()) {
                let name = path.strip_prefix(root).map_err(|_| {
                    FileError::new(path, "it is outside the repository, so it cannot be brought")
                })?;
                tar.append_path_with_name(path, name)
                    .map_err(|error| FileError::new(path, error))?;
            }
        }
        let written = tar.into_inner().and_then(zstd::Encoder::finish).and_then(File::metadata);
        Ok(Self { bytes: written.into_diagnostic()?.len(), file })
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(super) fn path(&self) -> &Path {
        self.file.path()
    }
}

fn files_to_bring(root: &Path, config: &Config) -> miette::Result<BTreeSet<PathBuf>> {
    let mut files = match tracked(root) {
        Some(files) => files,
        None if config.sweep.include.is_empty() => bail!(
            help = "commit the project, or list its files under `sweep.include`",
            "git tracks nothing in {}, so there is no source to bring",
            root.display()
        ),
        None => BTreeSet::new(),
    };
    files.extend(config.files().map(real));
    for pattern in &config.sweep.include {
        let matches = included(pattern, config)?;
        if matches.is_empty() {
            bail!("sweep.include: `{pattern}` matches no file");
        }
        files.extend(matches);
    }
    Ok(files)
}

/// `None` outside a git checkout.
fn tracked(root: &Path) -> Option<BTreeSet<PathBuf>> {
    let listed = git(root, &["ls-files", "-z", "--recurse-submodules"])?;
    Some(listed.split_terminator('\0').map(|name| root.join(name)).collect())
}

/// What a glob of `sweep.include` matches, with all that is in the folders among that.
fn included(pattern: &str, config: &Config) -> miette::Result<Vec<PathBuf>> {
    let folder = glob::Pattern::escape(&real(config.folder()).to_string_lossy());
    let matches = glob::glob(&Path::new(&folder).join(pattern).to_string_lossy())
        .map_err(|error| miette!("sweep.include: `{pattern}`: {}", error.msg))?;
    let entries = matches.flatten().flat_map(walkdir::WalkDir::new).flatten();
    Ok(entries.map(walkdir::DirEntry::into_path).collect())
}

fn mention_untracked(root: &Path, brought: &BTreeSet<PathBuf>) {
    let list = ["ls-files", "-z", "--others", "--exclude-standard", "--exclude=gpumatrix-*/"];
    let untracked = git(root, &list).unwrap_or_default();
    let names = untracked.split_terminator('\0');
    let left: Vec<_> = names.filter(|name| !brought.contains(&root.join(name))).collect();
    if !left.is_empty() {
        say(format_args!("not bringing what git does not track: {}", some_of(&left, 5)));
    }
}

/// A hash of each file, by its path in the checkout.
pub(super) type Checksums = BTreeMap<String, u64>;

/// The checksums of the source, apart from the config and what is in the sweep's `own_folder`.
pub(super) fn checksums(config: &Config, own_folder: &Path) -> miette::Result<Checksums> {
    let root = repository_root(config.folder(), config);
    let mut files = tracked(&root).unwrap_or_default();
    for pattern in &config.sweep.include {
        files.extend(included(pattern, config)?);
    }
    if let Some(path) = &config.path {
        files.remove(&real(path));
    }
    // With `-o .`, the sweep's folder holds the source too.
    if !root.starts_with(own_folder) {
        files.retain(|path| !path.starts_with(own_folder));
    }
    // A file that cannot be read is as good as absent, to the tests too.
    let each = files.par_iter().filter_map(|path| {
        Some((slashed(path.strip_prefix(&root).unwrap_or(path)), checksum(path).ok()?))
    });
    Ok(each.collect())
}

fn checksum(path: &Path) -> io::Result<u64> {
    if let Ok(target) = path.read_link() {
        return Ok(xxh3_64(target.as_os_str().as_encoded_bytes()));
    }
    if !path.is_file() {
        return Err(io::ErrorKind::NotFound.into());
    }
    let (mut file, mut hasher, mut chunk) = (File::open(path)?, Xxh3::new(), vec![0; 1 << 16]);
    while let length @ 1.. = file.read(&mut chunk)? {
        hasher.update(&chunk[..length]);
    }
    Ok(hasher.digest())
}
