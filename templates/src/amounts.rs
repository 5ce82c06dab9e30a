//! Times and shares as people read them.

pub(crate) fn duration(ms: u64) -> String {
    match ms / 1000 {
        ..120 => format!("{:.1} s", ms as f64 / 1000.0),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds => format!("{:.1} h", seconds as f64 / 3600.0),
    }
}

/// Only none is 0%, and only all is 100%.
pub(crate) fn percent(part: u64, whole: u64) -> String {
    match (part as f64 * 100.0 / whole as f64).round() {
        _ if part == 0 => "0%".into(),
        _ if part == whole => "100%".into(),
        percent => format!("{}%", percent.clamp(1.0, 99.0)),
    }
}
