//! The source that a sweep brings to other machines, packed once.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use gpumatrix_host::console::say;
use gpumatrix_host::files::real;
use gpumatrix_host::origin::git;
use gpumatrix_matrix::config::Config;
use gpumatrix_matrix::diagnostic::FileError;
use gpumatrix_matrix::text::some_of;
use miette::{IntoDiagnostic, bail, miette};

pub(super) struct Source {
    archive: tempfile::NamedTempFile,
    bytes: u64,
}

impl Source {
    /// The files that git tracks, as they are in the working tree, with those that the config names.
    pub(super) fn pack(root: &Path, config: &Config) -> miette::Result<Self> {
        let listed = git(root, &["ls-files", "-z", "--recurse-submodules"]);
        if listed.is_none() && config.sweep.include.is_empty() {
            bail!(
                help = "commit the project, or list its files under `sweep.include`",
                "git tracks nothing in {}, so there is no source to bring",
                root.display()
            );
        }
        let listed = listed.unwrap_or_default();
        let mut files: BTreeSet<PathBuf> =
            listed.split_terminator('\0').map(|name| root.join(name)).collect();
        files.extend(config.files().map(real));
        let folder = glob::Pattern::escape(&real(config.folder()).to_string_lossy());
        for pattern in &config.sweep.include {
            let matches = glob::glob(&Path::new(&folder).join(pattern).to_string_lossy())
                .map_err(|error| miette!("sweep.include: `{pattern}`: {}", error.msg))?;
            let matches: Vec<_> = matches
                .flatten()
                .flat_map(walkdir::WalkDir::new)
                .flatten()
                .map(walkdir::DirEntry::into_path)
                .collect();
            if matches.is_empty() {
                bail!("sweep.include: `{pattern}` matches no file");
            }
            files.extend(matches);
        }
        let others = git(
            root,
            &["ls-files", "-z", "--others", "--exclude-standard", "--exclude=gpumatrix-*/"],
        )
        .unwrap_or_default();
        let left: Vec<_> = others
            .split_terminator('\0')
            .filter(|name| !files.contains(&root.join(name)))
            .collect();
        if !left.is_empty() {
            say(format_args!("not bringing what git does not track: {}", some_of(&left, 5)));
        }

        let archive = tempfile::NamedTempFile::new().into_diagnostic()?;
        let mut builder =
            tar::Builder::new(zstd::Encoder::new(archive.as_file(), 1).into_diagnostic()?);
        builder.follow_symlinks(false);
        for path in files
            .iter()
            .filter(|path| path.symlink_metadata().is_ok_and(|metadata| !metadata.is_dir()))
        {
            let name = path.strip_prefix(root).map_err(|_| {
                FileError::new(path, "it is outside the repository, so it cannot be brought")
            })?;
            builder
                .append_path_with_name(path, name)
                .map_err(|error| FileError::new(path, error))?;
        }
        let bytes = builder
            .into_inner()
            .and_then(zstd::Encoder::finish)
            .and_then(std::fs::File::metadata)
            .into_diagnostic()?
            .len();
        Ok(Self { archive, bytes })
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(super) fn path(&self) -> &Path {
        self.archive.path()
    }
}
