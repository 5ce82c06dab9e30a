//! `--fix`: writes the edited config, and says which edits it made and which are left to a person.

use std::path::Path;

use gpumatrix_host::console::say;
use gpumatrix_host::files::{read_start, read_text, write_whole};
use gpumatrix_matrix::audit::{self, EditOutcome, Finding};
use gpumatrix_matrix::text::some_of;

/// `path` is that of the config which the findings are about.
pub(super) fn fix(findings: &[Finding], path: &Path) -> miette::Result<()> {
    let edits: Vec<_> = findings.iter().filter_map(|finding| finding.edit.as_ref()).collect();
    if edits.is_empty() {
        say("no finding is certain enough for --fix, so the config is unchanged");
        return Ok(());
    }
    let edited = audit::apply(&read_text(path)?, path, &edits, read_text)?;
    if edited.outcomes.iter().any(|outcome| outcome.is_made) {
        let bytes = encoded_like(&read_start(path, 3)?, &edited.text);
        write_whole(path, |out| out.write_all(&bytes))?;
    }
    for outcome in &edited.outcomes {
        say(describe(outcome));
    }
    Ok(())
}

/// `text` with the byte order mark and the encoding of a file that starts with `opening`.
fn encoded_like(opening: &[u8], text: &str) -> Vec<u8> {
    let marked = format!("\u{feff}{text}");
    match opening {
        [0xFF, 0xFE, ..] => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        [0xFE, 0xFF, ..] => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        [0xEF, 0xBB, 0xBF] => marked.into_bytes(),
        _ => text.into(),
    }
}

fn describe(EditOutcome { rule, replacement, is_made }: &EditOutcome) -> String {
    let selector = &rule.selector;
    // A line may hold several rules, so each is named by its tests too.
    let names = [&selector.tests[..], &selector.markers, &selector.suites].concat();
    let (place, old) = (&rule.source, format!("`{}` of {}", rule.spelled(), some_of(&names, 3)));
    let by_hand = "by hand; --fix cannot do it without changing something else";
    match (replacement, is_made) {
        (None, true) => format!("{place}: removed {old}"),
        (Some(new), true) => format!("{place}: narrowed {old} to `{new}`"),
        (None, false) => format!("{place}: remove {old} {by_hand}"),
        (Some(new), false) => format!("{place}: change {old} to `{new}` {by_hand}"),
    }
}
