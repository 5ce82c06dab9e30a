//! Making text that tests and users wrote safe to keep and to show.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

/// Keeps the head and the tail of `text`, at most `limit` bytes in all.
pub fn bounded(text: &str, limit: usize) -> Cow<'_, str> {
    const ROOM_FOR_NOTE: usize = 40;
    if text.len() <= limit {
        return text.into();
    }
    let kept = limit.saturating_sub(ROOM_FOR_NOTE) / 2;
    let head = text.floor_char_boundary(kept);
    let tail = text.ceil_char_boundary(text.len() - kept);
    format!("{}\n[… {} bytes left out …]\n{}", &text[..head], tail - head, &text[tail..]).into()
}

/// `a == b`. With AVX-512, glibc is very slow to compare empty strings, which point nowhere.
pub(crate) fn same(a: &str, b: &str) -> bool {
    a.len() == b.len() && (a.is_empty() || a == b)
}

/// Drops colour codes, and the control and bidirectional characters that can disguise text.
pub fn visible(text: &str) -> Cow<'_, str> {
    // pytest's JUnit spells the escape character `#x1B`.
    static COLOUR: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?:\x1b|#x1B)\[[0-9;?]*[A-Za-z]").expect("a valid regex"));
    let is_hidden = |c: char| match c {
        '\n' | '\t' => false,
        '\u{200e}'
        | '\u{200f}'
        | '\u{2028}'..='\u{202e}'
        | '\u{2066}'..='\u{2069}'
        | '\u{fffe}'
        | '\u{ffff}' => true,
        _ => c.is_control(),
    };
    if !text.contains(is_hidden) && !text.contains("#x1B") {
        return text.into();
    }
    COLOUR.replace_all(text, "").replace(is_hidden, "").into()
}

/// `text` on one line of at most `limit` characters.
pub fn one_line(text: &str, limit: usize) -> String {
    let line = visible(text).trim().replace(['\n', '\t'], " ");
    match line.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}

/// `text` with nothing in it that a terminal or the Actions runner would obey.
///
/// The runner takes `::name` at the start of a line, and `##[name]` anywhere.
pub fn for_log(text: &str) -> String {
    let lines = visible(text).replace("##[", "## [");
    let defuse = |line: &str| {
        if line.trim_start().starts_with("::") { format!("| {line}") } else { line.to_owned() }
    };
    lines.split_inclusive('\n').map(defuse).collect()
}

/// `1 test`, `2,061 tests`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", with_commas(count), if count == 1 { "" } else { "s" })
}

pub fn with_commas(count: usize) -> String {
    match count / 1000 {
        0 => count.to_string(),
        thousands => format!("{},{:03}", with_commas(thousands), count % 1000),
    }
}

/// `a, b and 3 more`, naming at most `limit`.
pub fn some_of(names: &[impl AsRef<str>], limit: usize) -> String {
    let shown: Vec<_> = names.iter().take(limit).map(AsRef::as_ref).collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {} more", shown.join(", "), with_commas(more)),
    }
}

/// The candidate that `typo` was most likely meant to be.
pub fn closest<'a>(typo: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typo = typo.to_lowercase();
    let distance = |candidate: &str| {
        let candidate = candidate.to_lowercase();
        let lacks_group = candidate.strip_suffix(&typo).is_some_and(|group| group.ends_with('.'));
        if lacks_group { 1 } else { strsim::osa_distance(&typo, &candidate) }
    };
    candidates
        .into_iter()
        .map(|candidate| (distance(candidate), candidate))
        .filter(|&(distance, candidate)| distance <= candidate.len().div_ceil(3))
        .min_by_key(|&(distance, _)| distance)
        .map(|(_, candidate)| candidate)
}

/// Advice on a name that is not among `candidates`.
pub fn suggestion<'a>(typo: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let candidates: Vec<_> = candidates.into_iter().collect();
    match closest(typo, candidates.iter().copied()) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None if candidates.is_empty() => "none is defined".into(),
        None => format!("expected one of: {}", one_line(&candidates.join(", "), 700)),
    }
}

/// A relative path as every platform reads it.
pub fn slashed(path: &std::path::Path) -> String {
    path.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
}

/// The same JSON, spelled so that the Actions runner finds no `##[command]` in it.
pub fn inert_json(json: &str) -> String {
    json.replace("##[", r"#\u0023[")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounding_keeps_both_ends_and_whole_characters() {
        assert_eq!(bounded(&format!("a{}z", "é".repeat(50)), 44), "a\n[… 100 bytes left out …]\nz");
    }

    #[test]
    fn log_text_holds_no_command() {
        let hostile = "ok\n  ::error::x\r::add-mask::y ##[error]z\x1b[2J";
        assert_eq!(for_log(hostile), "ok\n|   ::error::x::add-mask::y ## [error]z");
    }

    #[test]
    fn suggests_only_what_is_near() {
        assert_eq!(closest("gpu.tam", ["gpu.tma", "gpu.mig"]), Some("gpu.tma"));
        assert_eq!(closest("tma", ["gpu.tma", "os"]), Some("gpu.tma"));
        assert_eq!(closest("colour", ["gpu.tma", "os"]), None);
    }
}
