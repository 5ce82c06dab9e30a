//! The zip archive that an artifact is. One is only ever read in memory, so its file names are never paths here.

use std::io::{self, Cursor, Read, Write};
use std::sync::Arc;

use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

pub(crate) const MOST_BYTES: usize = 256 << 20;
const MOST_FILES: usize = 1000;
const MOST_UNPACKED_BYTES: u64 = 1 << 30;

/// Copies share the bytes.
#[derive(Clone)]
pub(crate) struct Archive(ZipArchive<Cursor<Arc<[u8]>>>);

impl Archive {
    pub(crate) fn open(bytes: Vec<u8>) -> Result<Self, String> {
        let mut zip =
            ZipArchive::new(Cursor::new(Arc::from(bytes))).map_err(|it| it.to_string())?;
        if zip.len() > MOST_FILES {
            return Err(format!("it has more than {MOST_FILES} files"));
        }
        let mut unpacked = 0_u64;
        for index in 0..zip.len() {
            let file = zip.by_index_raw(index).map_err(|error| error.to_string())?;
            unpacked = unpacked.saturating_add(file.size());
        }
        if unpacked > MOST_UNPACKED_BYTES {
            return Err(format!("it is larger than {} GiB unpacked", MOST_UNPACKED_BYTES >> 30));
        }
        Ok(Self(zip))
    }

    /// In the order of their indices.
    pub(crate) fn names(&self) -> Vec<String> {
        let each = (0..self.0.len()).map(|index| self.0.name_for_index(index));
        each.map(|name| name.and_then(Result::ok).unwrap_or_default().into()).collect()
    }

    pub(crate) fn read(&self, index: usize) -> io::Result<Vec<u8>> {
        let mut zip = self.0.clone();
        let file = zip.by_index(index)?;
        // The limit was checked against the size that the archive claims, so it is held to that.
        let (size, mut contents) = (file.size(), Vec::new());
        file.take(size + 1).read_to_end(&mut contents)?;
        if contents.len() as u64 != size {
            return Err(io::Error::other("its size is not what the archive says"));
        }
        Ok(contents)
    }
}

/// An archive of files, each given by its name and contents.
pub(crate) fn pack(files: &[(String, Vec<u8>)]) -> io::Result<Vec<u8>> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, contents) in files {
        zip.start_file(name, SimpleFileOptions::default())?;
        zip.write_all(contents)?;
    }
    Ok(zip.finish()?.into_inner())
}
