//! Edits the config's text, keeping its comments and order.
//!
//! Each edit is read back, and stands only if exactly the intended rule has changed.

use std::ops::Range;
use std::path::Path;

use crate::condition::Condition;
use crate::config::Config;
use crate::rule::{Effect, Rule};
use crate::yaml::{Document, Node};

#[derive(Clone, Debug)]
pub struct Edit {
    pub rule: Rule,
    /// Where the rule is to apply from now on. `None` removes it.
    pub narrowed: Option<Condition>,
}

/// The text of the config at `path` after `edit`, or `None` where it is laid out in a way that this cannot edit.
pub fn apply(
    text: &str,
    path: &Path,
    edit: &Edit,
    read_text: crate::config::ReadText,
) -> Option<String> {
    let rules = |text: &str| {
        let rules = Config::parse(text, path, read_text).ok()?.rules.into_iter();
        Some(
            rules
                .map(|rule| (rule.source.clone(), Rule { source: String::new(), ..rule }))
                .collect::<(Vec<_>, Vec<_>)>(),
        )
    };
    let (sources, mut expected) = rules(text)?;
    let index = expected
        .iter()
        .position(|rule| *rule == Rule { source: String::new(), ..edit.rule.clone() })?;
    let line: u32 = sources[index].rsplit(':').next()?.parse().ok()?;
    let tree = Document { name: String::new(), text: text.to_owned() }.tree().ok()?;
    let entry = tree.get("rules")?.items().iter().find(|entry| entry.line == line)?;

    let mut edited = text.to_owned();
    if let Some(narrowed) = &edit.narrowed {
        let (key, written) = match (&edit.rule.effect, narrowed) {
            (Effect::Xfail { .. }, _) => ("xfail", narrowed.clone()),
            (_, _) if entry.get("skip").is_some() => ("skip", narrowed.clone()),
            (_, _) => ("requires", narrowed.clone().opposite()),
        };
        edited.replace_range(
            value_span(text, entry, key)?,
            &scalar(&written.to_string(), is_flow(text, entry)),
        );
        expected[index].when =
            if key == "requires" { Condition::Not(Box::new(written)) } else { written };
    } else {
        expected.remove(index);
        let has_other_effects =
            sources.iter().filter(|&source| *source == sources[index]).count() > 1;
        let spans = if has_other_effects {
            xfail_keys(text, entry)?
        } else {
            vec![whole_lines(text, entry.span.start..end_of(text, entry))]
        };
        spans
            .into_iter()
            .rev()
            .for_each(|span| edited.replace_range(span.clone(), &comment_lines(&text[span])));
    }
    (rules(&edited)?.1 == expected).then_some(edited)
}

fn is_flow(text: &str, entry: &Node) -> bool {
    text[entry.span.start..].starts_with('{')
}

/// A value with the `>` or `|` that may introduce it, and without the line end that such a block takes in.
fn value_span(text: &str, entry: &Node, key: &str) -> Option<Range<usize>> {
    let (key, value) = entry.entries().ok()?.iter().find(|(name, _)| name.text() == Ok(key))?;
    let between = text.get(key.span.end..value.span.start)?;
    let start = between
        .find(['>', '|'])
        .filter(|_| !between.contains('#'))
        .map_or(value.span.start, |indicator| key.span.end + indicator);
    Some(start..text[..value.span.end].trim_end().len())
}

fn scalar(condition: &str, is_flow: bool) -> String {
    let needs_quotes = condition.contains(": ")
        || condition.contains(" #")
        || is_flow && condition.contains([',', '[', ']', '{', '}']);
    if needs_quotes { format!("'{}'", condition.replace('\'', "''")) } else { condition.to_owned() }
}

/// Where the last value inside `node` ends, with any brackets that close after it.
fn end_of(text: &str, node: &Node) -> usize {
    let inner = match (node.entries(), node.text()) {
        (Ok(entries), _) => {
            entries.iter().map(|(key, value)| key.span.end.max(end_of(text, value))).max()
        }
        (_, Err(_)) => node.items().iter().map(|item| end_of(text, item)).max(),
        _ => None,
    };
    let end = text[..inner.unwrap_or(node.span.end)].trim_end().len();
    let rest = text[end..].trim_start_matches(|c: char| c.is_whitespace() || c == ',');
    if text[node.span.start..].starts_with(['{', '[']) && rest.starts_with(['}', ']']) {
        text.len() - rest.len() + 1
    } else {
        end
    }
}

fn whole_lines(text: &str, span: Range<usize>) -> Range<usize> {
    let start = text[..span.start].rfind('\n').map_or(0, |newline| newline + 1);
    start..text[span.end..].find('\n').map_or(text.len(), |newline| span.end + newline + 1)
}

fn xfail_keys(text: &str, entry: &Node) -> Option<Vec<Range<usize>>> {
    let is_of_xfail = |key: &Node| {
        key.text().is_ok_and(|key| ["xfail", "strict", "message", "fails"].contains(&key))
    };
    let own = entry
        .entries()
        .ok()
        .filter(|_| !is_flow(text, entry))?
        .iter()
        .filter(|(key, _)| is_of_xfail(key));
    Some(own.map(|(key, value)| whole_lines(text, key.span.start..end_of(text, value))).collect())
}

/// The lines of `removed` that are nothing but a comment, which may be about more than the rule.
fn comment_lines(removed: &str) -> String {
    removed.split_inclusive('\n').filter(|line| line.trim_start().starts_with('#')).collect()
}
