//! In these configs, each xfail of a test called `old` is to go, and each rule of `wide` is to be narrowed.

use super::*;
use crate::condition::Vocabulary;
use crate::diagnostic::FileError;
use crate::rule::Effect;

const NARROWED: &str = r#"os == "linux" and gpu.cc in [7.5, 8.0]"#;

fn no_file(path: &Path) -> Result<String, FileError> {
    Err(FileError::new(path, "there is none"))
}

fn edits_of(text: &str) -> Vec<Edit> {
    let config = Config::parse(text, Path::new("gpumatrix.yml"), no_file).unwrap();
    let each = config.rules.into_iter().enumerate().filter_map(|(position, rule)| {
        let narrowed = match (rule.selector.tests[0].as_str(), &rule.effect) {
            ("old", Effect::Xfail { .. }) => None,
            ("wide", _) => Condition::parse(NARROWED, &Vocabulary::default()).ok(),
            _ => return None,
        };
        Some(Edit { rule, position, narrowed })
    });
    each.collect()
}

/// The new text, and for each edit whether it was made.
fn applied(text: &str, edits: &[Edit]) -> (String, Vec<bool>) {
    let edits: Vec<_> = edits.iter().collect();
    let edited = apply(text, Path::new("gpumatrix.yml"), &edits, no_file).unwrap();
    (edited.text, edited.outcomes.iter().map(|outcome| outcome.is_made).collect())
}

/// Checks it with each kind of line end. What stands between `«` and `»` must go, and nothing else.
#[track_caller]
fn removes(marked: &str) {
    let expected: String = marked.split(['«', '»']).step_by(2).collect();
    becomes(&marked.replace(['«', '»'], ""), &expected);
}

#[track_caller]
fn becomes(text: &str, expected: &str) {
    for line_end in ["\n", "\r\n"] {
        let text = text.replace('\n', line_end);
        let (edited, made) = applied(&text, &edits_of(&text));
        assert_eq!(edited, expected.replace('\n', line_end));
        assert!(made.iter().all(|&is_made| is_made), "{made:?}");
    }
}

#[test]
fn a_block_entry_goes_with_its_lines_and_leaves_the_comments() {
    removes("rules:\n«- tests: old\n  xfail: true\n»history: h\n");
    removes(
        "rules:\n  # größer\n«  - tests: old # ours\n»    # stays\n«    xfail: wsl\n»\n# end\n",
    );
    removes("rules:\n«  -\n    tests:\n      - old\n    xfail: true\n»  - {tests: a, skip: true}");
    removes("rules:\n- {tests: a, skip: true}\n«- &name {tests: [old], xfail: true}»");
    removes(
        "rules:\n«- tests: old\n  xfail: >-\n    wsl or\n    tegra\n  reason: |\n    a\n»history: h\n",
    );
    removes("rules:\n«  tests: old\n  xfail: true\n»history: h\n");
}

#[test]
fn a_flow_entry_goes_without_its_neighbours() {
    removes("{rules: [«{tests: old, xfail: true}»], history: h}");
    removes("rules: [«{tests: old, xfail: true}, »{tests: a, xfail: true}]");
    removes(
        "rules: [{tests: a, xfail: true}«, {tests: old, xfail: wsl}, {tests: old, xfail: wsl}»]",
    );
    removes("rules: [\n«  {tests: old, xfail: true,}, # ours\n»  {tests: a, xfail: true},\n]\n");
    removes(
        "rules: [\n  {tests: a, xfail: true}«,» # theirs\n«  {tests: [old], xfail: true}\n»]\n",
    );
}

#[test]
fn json_stays_json() {
    removes(
        r#"{"rules":[«{"tests":"old","xfail":true},»{"tests":"a","skip":true}],"history":"h"}"#,
    );
    removes(
        "{\n\t\"rules\": [\n\t\t{\"tests\": \"a\", \"skip\": true}«,»\n«\t\t{\n\t\t\t\"tests\": [\n\t\t\t\t\"old\"\n\t\t\t],\n\t\t\t\"xfail\": true\n\t\t}\n»\t]\n}\n",
    );
    becomes(
        r#"{"rules": [{"tests": "wide", "xfail": true}]}"#,
        r#"{"rules": [{"tests": "wide", "xfail": "os == \"linux\" and gpu.cc in [7.5, 8.0]"}]}"#,
    );
}

#[test]
fn an_entry_keeps_its_other_effects() {
    removes(
        "rules:\n- tests: old\n«  xfail: true\n»  timeout: 5\n«  message: x\n  strict: false\n»",
    );
    removes("rules:\n- tests: old\n«  xfail: true\n»  flaky: true\n  message: x\n");
    removes("rules:\n-« xfail: true»\n  tests: old\n  timeout: 5\n");
    removes("rules: [{tests: old, «xfail: true, »requires: wsl«, strict: false»}]");
}

#[test]
fn a_condition_is_replaced_in_the_style_that_it_had() {
    for (before, after) in [
        ("xfail: wsl # why", "xfail: NEW # why"),
        ("xfail: 'wsl'", "xfail: 'NEW'"),
        ("xfail: >\n    wsl or\n    tegra", "xfail: NEW"),
        ("skip: not wsl", "skip: NEW"),
        ("requires: wsl", r#"requires: not os == "linux" or not gpu.cc in [7.5, 8.0]"#),
    ] {
        let config = "rules:\n- tests: wide\n  KEY\n  reason: r\n";
        let after = after.replace("NEW", NARROWED);
        becomes(&config.replace("KEY", before), &config.replace("KEY", &after));
    }
    becomes(
        "rules: [{tests: wide, xfail: wsl}]",
        &format!("rules: [{{tests: wide, xfail: '{NARROWED}'}}]"),
    );
}

#[test]
fn the_use_of_an_alias_is_edited_and_its_anchor_is_not() {
    let start = "x-a: &a wsl\nx-b: &b {strict: false}\nrules:\n- {tests: a, xfail: *a}\n";
    removes(&format!("{start}«- tests: old\n  xfail: *a\n»"));
    removes(&format!("{start}«- {{xfail: true, tests: [old, *a]}}\n»"));
    removes(&format!("{start}«- xfail: true\n  tests:\n  - old\n  - *a\n»"));
    removes(&format!("{start}«- <<: *b\n  tests: old\n  xfail: true\n»"));
    becomes(
        &format!("{start}- tests: wide\n  xfail: *a\n"),
        &format!("{start}- tests: wide\n  xfail: {NARROWED}\n"),
    );
}

#[test]
fn an_edit_that_would_reach_further_is_refused() {
    for text in [
        "rules:\n- {tests: wide, xfail: &a wsl}\n- {tests: a, xfail: *a}\n",
        "rules:\n- {tests: wide, xfail: &a wsl}\nrows: [{id: a, expect: *a}]\n",
        "rules:\n- {tests: old, xfail: true, reason: &a h}\nhistory: *a\n",
        // The alias would quietly fall back on the first anchor of its name.
        "x-a: &a one\nrules:\n- {tests: old, xfail: true, reason: &a two}\nhistory: *a\n",
        "x-a: &a {xfail: wsl}\nrules:\n- {<<: *a, tests: wide}\n- {<<: *a, tests: a}\n",
        "x-a: &a [{tests: old, xfail: true}]\nrules: *a\n",
    ] {
        assert_eq!(applied(text, &edits_of(text)), (text.to_owned(), vec![false]), "{text}");
    }
}

#[test]
fn a_refused_edit_holds_up_no_other() {
    let (goes, stays) = ("- {tests: old, xfail: true}\n", "- {tests: old, xfail: &a wsl}\n");
    let end = "- {tests: a, xfail: *a}\n";
    let text = format!("rules:\n{goes}{goes}{stays}{goes}{end}");
    let expected = (format!("rules:\n{stays}{end}"), vec![true, true, false, true]);
    assert_eq!(applied(&text, &edits_of(&text)), expected);
}

#[test]
fn a_rule_that_has_changed_since_the_audit_is_left_alone() {
    let edits = edits_of("rules: [{tests: old, xfail: wsl}]");
    let text = "rules: [{tests: old, xfail: wsl or tegra}]";
    assert_eq!(applied(text, &edits), (text.to_owned(), vec![false]));
}
