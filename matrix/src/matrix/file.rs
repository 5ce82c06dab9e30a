//! The matrix file: a line that names the format, then one zstd frame with a checksum.
//!
//! The frame holds a line of JSON with everything but the cells, and then for each column its
//! results and its durations, as lists of variable-length integers.

use std::io::{self, BufRead, BufReader, Read, Write};

use super::{Cell, MAX_CELLS, Matrix, ResultId};
use crate::diagnostic::newer_format;
use crate::text::with_commas;

/// How every matrix file starts.
pub const MAGIC: &str = "gpumatrix matrix ";
/// Version 2 only adds fields, so one reader serves both.
const VERSION: u32 = 2;
/// Ten million results unpack to under 100 MiB.
const MAX_UNPACKED_BYTES: u64 = 1 << 30;
const MAX_PACKED_BYTES: u64 = 256 << 20;
/// Each value of the JSON takes far more room in memory than in the file.
const MAX_VALUES: usize = 32_000_000;
const TOO_LARGE: &str = "it is larger than 256 MiB, or than 1 GiB unpacked";
const MISFIT: &str = "its cells do not fit its rows and tests";
const COMPRESSION_LEVEL: i32 = 2;

impl Matrix {
    pub fn encode(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut body = serde_json::to_vec(self)?;
        check_values(&body).map_err(io::Error::other)?;
        body.push(b'\n');
        for column in self.suites.iter().flat_map(|suite| &suite.columns) {
            let lists: (Vec<u32>, Vec<u32>) =
                column.cells.iter().map(|cell| (ResultId::encode(cell.result), cell.ms)).unzip();
            body = postcard::to_extend(&lists, body).map_err(io::Error::other)?;
        }
        let mut compressor = zstd::bulk::Compressor::new(COMPRESSION_LEVEL)?;
        compressor.include_checksum(true)?;
        let packed = compressor.compress(&body)?;
        // What could not be opened again is not written.
        unpacked_size(&packed)?;
        writeln!(out, "{MAGIC}{VERSION}")?;
        out.write_all(&packed)
    }

    pub fn decode(input: impl Read) -> Result<Self, String> {
        let mut input = BufReader::new(input);
        let mut opening = Vec::new();
        (&mut input).take(40).read_until(b'\n', &mut opening).map_err(|error| error.to_string())?;
        let version = str::from_utf8(&opening)
            .ok()
            .and_then(|line| line.strip_prefix(MAGIC)?.trim().parse().ok());
        match version {
            Some(1..=VERSION) => Self::unpack(input)
                .map_err(|cause| format!("this matrix is damaged or cut off: {cause}")),
            Some(version) => Err(newer_format("matrix", version)),
            None => Err("not a matrix; `gpumatrix merge -o FILE` writes one".into()),
        }
    }

    fn unpack(input: impl Read) -> Result<Self, Box<dyn std::error::Error>> {
        let mut packed = Vec::new();
        input.take(MAX_PACKED_BYTES).read_to_end(&mut packed)?;
        let body = zstd::bulk::decompress(&packed, unpacked_size(&packed)?)?;
        let (json, mut lists) =
            body.split_at(memchr::memchr(b'\n', &body).map_or(body.len(), |end| end + 1));
        check_values(json)?;
        let mut matrix: Self = serde_json::from_str(str::from_utf8(json)?)?;
        if matrix.suites.iter().map(|suite| suite.tests.len() * suite.columns.len()).sum::<usize>()
            > MAX_CELLS
        {
            return Err(format!("it has more than {MAX_CELLS} cells").into());
        }
        for suite in &mut matrix.suites {
            for column in &mut suite.columns {
                let results = take_list(&mut lists, suite.tests.len())?;
                let durations = take_list(&mut lists, suite.tests.len())?;
                column.cells = results
                    .into_iter()
                    .zip(durations)
                    .map(|(result, ms)| Cell { result: ResultId::decode(result), ms })
                    .collect();
                let fits = column.row.0 < matrix.rows.len()
                    && column.challenges.iter().all(|challenge| challenge.test < suite.tests.len())
                    && column
                        .cells
                        .iter()
                        .all(|cell| ResultId::encode(cell.result) as usize <= matrix.results.len());
                if !fits {
                    return Err(MISFIT.into());
                }
            }
        }
        Ok(matrix)
    }
}

/// The next list, whose length is checked before it takes any memory.
fn take_list(bytes: &mut &[u8], length: usize) -> Result<Vec<u32>, Box<dyn std::error::Error>> {
    if postcard::take_from_bytes::<usize>(bytes)?.0 != length {
        return Err(MISFIT.into());
    }
    let list;
    (list, *bytes) = postcard::take_from_bytes(bytes)?;
    Ok(list)
}

/// Counts the values by the commas between them, without parsing any.
fn check_values(json: &[u8]) -> Result<(), String> {
    if json.len() < MAX_VALUES {
        return Ok(());
    }
    let (mut values, mut is_in_text, mut escaped) = (0, false, None);
    for at in memchr::memchr3_iter(b',', b'"', b'\\', json) {
        match json[at] {
            _ if escaped == Some(at) => {}
            b'\\' => escaped = Some(at + 1),
            b'"' => is_in_text = !is_in_text,
            _ => values += usize::from(!is_in_text),
        }
        if values > MAX_VALUES {
            return Err(format!(
                "it has more tests, facts and messages than the limit of {}",
                with_commas(MAX_VALUES)
            ));
        }
    }
    Ok(())
}

/// Found without holding the contents, so that refusing too much of them takes no memory.
fn unpacked_size(packed: &[u8]) -> io::Result<usize> {
    let size = match zstd::zstd_safe::get_frame_content_size(packed) {
        Ok(Some(stated)) => stated,
        _ => io::copy(
            &mut zstd::Decoder::with_buffer(packed)?.take(MAX_UNPACKED_BYTES),
            &mut io::sink(),
        )?,
    };
    let fits = size < MAX_UNPACKED_BYTES && (packed.len() as u64) < MAX_PACKED_BYTES;
    if fits { Ok(size as usize) } else { Err(io::Error::other(TOO_LARGE)) }
}
