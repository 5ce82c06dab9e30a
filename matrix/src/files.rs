//! Reading the small text files that people write, and writing files whole.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

/// The most that a config, matrix, plan, facts or template file may hold.
pub const MAX_TEXT_BYTES: u64 = 16 << 20;

/// A file that could not be used, and why.
#[derive(Debug, thiserror::Error, miette::Diagnostic)]
#[error("{}: {cause}", path.display())]
pub struct FileError {
    pub path: PathBuf,
    pub cause: String,
}

impl FileError {
    pub fn new(path: &Path, cause: impl std::fmt::Display) -> Self {
        Self { path: path.to_owned(), cause: cause.to_string() }
    }
}

/// The refusal of a stored format that a later release wrote.
pub fn newer_format(what: &str, version: impl std::fmt::Display) -> String {
    format!(
        "this {what} has format version {version}, which is newer than this gpumatrix reads; upgrade gpumatrix"
    )
}

/// Reads UTF-8, or the UTF-16 that a byte order mark announces.
pub fn read_text(path: &Path) -> Result<String, FileError> {
    let bytes = read_start(path, MAX_TEXT_BYTES + 1)?;
    if bytes.len() as u64 > MAX_TEXT_BYTES {
        return Err(FileError::new(path, format!("larger than {} MiB", MAX_TEXT_BYTES >> 20)));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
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

/// A relative path as every platform reads it.
pub fn slashed(path: &Path) -> String {
    path.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
}

/// Writes `value` as indented JSON.
pub fn write_json(out: &mut dyn Write, value: &impl serde::Serialize) -> io::Result<()> {
    writeln!(out, "{}", inert_json(&serde_json::to_string_pretty(value)?))
}

/// The same JSON, spelled so that the Actions runner finds no `##[command]` in it.
pub fn inert_json(json: &str) -> String {
    json.replace("##[", r"#\u0023[")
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
