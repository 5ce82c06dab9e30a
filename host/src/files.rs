//! Reading the small text files that people write, and writing files whole.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use gpumatrix_matrix::diagnostic::{FileError, MAX_TEXT_BYTES};
use gpumatrix_matrix::matrix::Matrix;
use gpumatrix_matrix::text::inert_json;

/// Reads UTF-8, or the UTF-16 that a byte order mark announces.
pub fn read_text(path: &Path) -> Result<String, FileError> {
    read_long_text(path, MAX_TEXT_BYTES)
}

/// As [`read_text`], for a file that a program wrote.
pub(crate) fn read_long_text(path: &Path, limit: u64) -> Result<String, FileError> {
    decode(path, &read_start(path, limit + 1)?, limit)
}

/// As [`read_text`].
pub fn read_standard_input() -> Result<String, FileError> {
    let (name, mut bytes) = (Path::new("the standard input"), Vec::new());
    let read = io::stdin().take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes);
    read.map_err(|error| FileError::new(name, error))?;
    decode(name, &bytes, MAX_TEXT_BYTES)
}

fn decode(path: &Path, bytes: &[u8], limit: u64) -> Result<String, FileError> {
    if bytes.len() as u64 > limit {
        return Err(FileError::new(path, format!("larger than {} MiB", limit >> 20)));
    }
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text.into_owned()),
        _ => Err(FileError::new(path, "not UTF-8 text; save it as UTF-8")),
    }
}

/// The text of at most the first `limit` bytes, of which only the ASCII is to be relied on.
pub fn read_opening(path: &Path, limit: u64) -> Result<String, FileError> {
    Ok(encoding_rs::UTF_8.decode(&read_start(path, limit)?).0.into_owned())
}

/// Reads at most the first `limit` bytes.
pub fn read_start(path: &Path, limit: u64) -> Result<Vec<u8>, FileError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit).read_to_end(&mut bytes))
        .map_err(|error| FileError::new(path, error))?;
    Ok(bytes)
}

/// Reads at most the last `limit` bytes.
pub fn read_end(path: &Path, limit: u64) -> Result<Vec<u8>, FileError> {
    let read = || {
        let (mut file, mut bytes) = (File::open(path)?, Vec::new());
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(limit)))?;
        file.take(limit).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    read().map_err(|error: io::Error| FileError::new(path, error))
}

/// Writes `path` so that it appears whole or not at all.
pub fn write_whole(
    path: &Path,
    contents: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(), FileError> {
    let write = || {
        // A rename would replace a device or pipe, such as /dev/null, with a file.
        if fs::metadata(path).is_ok_and(|existing| !existing.is_file()) {
            return contents(&mut File::create(path)?);
        }
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let folder = path.parent().unwrap_or(&path);
        fs::create_dir_all(folder)?;
        let mut draft = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
        if let Ok(replaced) = fs::metadata(&path) {
            // Some mounts have no modes.
            let _ = draft.as_file().set_permissions(replaced.permissions());
        }
        let mut out = BufWriter::new(&mut draft);
        contents(&mut out)?;
        out.into_inner()?;
        draft.persist(&path)?;
        Ok(())
    };
    write().map_err(|error| FileError::new(path, format!("cannot be written: {error}")))
}

pub fn save_matrix(matrix: &Matrix, path: &Path) -> Result<(), FileError> {
    write_whole(path, |out| matrix.encode(out))
}

/// An absolute path without links, in the form that other programs print.
pub fn real(path: &Path) -> PathBuf {
    dunce::canonicalize(path).unwrap_or_else(|_| path.to_owned())
}

/// Writes `value` as indented JSON.
pub fn write_json(out: &mut dyn Write, value: &impl serde::Serialize) -> io::Result<()> {
    writeln!(out, "{}", inert_json(&serde_json::to_string_pretty(value)?))
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_file_is_replaced_whole_or_not_at_all_and_keeps_its_mode() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("kept");
        fs::write(&path, "old").unwrap();
        fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).unwrap();
        let state = || {
            (
                fs::read_to_string(&path).unwrap(),
                path.metadata().unwrap().permissions().mode() & 0o777,
                folder.path().read_dir().unwrap().count(),
            )
        };

        let failing =
            |out: &mut dyn Write| out.write_all(&[0; 10_000]).and(Err(io::Error::other("full")));
        assert!(write_whole(&path, failing).unwrap_err().cause.contains("full"));
        assert_eq!(state(), ("old".into(), 0o600, 1));
        write_whole(&path, |out| out.write_all(b"new")).unwrap();
        assert_eq!(state(), ("new".into(), 0o600, 1));
    }
}
