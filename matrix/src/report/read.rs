//! Reads a report, keeping whatever is readable.

use std::io::{BufRead, BufReader, Read};

use super::{Record, VERSION};
use crate::diagnostic::newer_format;

/// The longest line that is read. The writer stays far below it.
const MAX_LINE_BYTES: u64 = 64 << 20;

/// Gives each record to `visit`, and names the first line that cannot be read.
pub fn read(
    input: impl Read,
    mut visit: impl FnMut(Record) -> Result<(), String>,
) -> Result<(), String> {
    let mut input = BufReader::with_capacity(1 << 16, input);
    let (mut line, mut outcome) = (Vec::new(), Ok(()));
    for number in 1_u64.. {
        line.clear();
        (&mut input)
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line)
            .map_err(|error| error.to_string())?;
        if line.is_empty() {
            return if number == 1 { Err("the file is empty".into()) } else { outcome };
        }
        if line.len() as u64 == MAX_LINE_BYTES {
            return Err(format!("line {number} is longer than {} MiB", MAX_LINE_BYTES >> 20));
        }
        let json = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        if number == 1 {
            check_version(json)?;
        }
        // A start is there for whoever reads the report of a machine that went down.
        if json.is_empty() || json.starts_with(br#"{"start":"#) {
            continue;
        }
        if !line.ends_with(b"\n") {
            return Err(format!("it is cut off in line {number}"));
        }
        let text = str::from_utf8(json).map_err(|error| error.to_string());
        let visited = text
            .and_then(|text| serde_json::from_str(text).map_err(|error| error.to_string()))
            .and_then(&mut visit);
        if let Err(cause) = visited {
            outcome = outcome.and(Err(format!(
                "line {number} is damaged: {}",
                cause.split(" at line").next().unwrap_or_default()
            )));
            // Later records go by the numbers that these give out.
            if number == 1
                || [&br#"{"session":"#[..], br#"{"tests":"#, br#"{"report":"#]
                    .iter()
                    .any(|start| json.starts_with(start))
            {
                break;
            }
        }
    }
    outcome
}

fn check_version(first_line: &[u8]) -> Result<(), String> {
    #[derive(serde::Deserialize)]
    struct Opening {
        report: Versioned,
    }
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u32,
    }
    match serde_json::from_slice::<Opening>(first_line) {
        Ok(Opening { report }) if report.version > VERSION => {
            Err(newer_format("report", report.version))
        }
        Ok(_) => Ok(()),
        Err(_) if encoding_rs::Encoding::for_bom(first_line).is_some() => {
            Err("it was saved again as UTF-16, and a report is UTF-8".into())
        }
        Err(error) if error.is_eof() => Err("it is cut off in line 1".into()),
        Err(_) => Err("it is not a gpumatrix report".into()),
    }
}
