//! Replaces and removes pieces of a YAML text, in block or flow style, and leaves every other byte alone.
//!
//! This is a best effort: behind an alias, a node's place is that of its anchor. The caller reads the result back.

use std::ops::Range;

use crate::yaml::{Node, Shape};

const BLANKS: [char; 2] = [' ', '\t'];
const LINE_ENDS: [char; 2] = ['\n', '\r'];

/// Collects changes by their places in the original text, and makes them all at the end.
pub(super) struct Splicer<'a> {
    text: &'a str,
    is_json: bool,
    splices: Vec<(Range<usize>, String)>,
}

impl<'a> Splicer<'a> {
    pub(super) fn new(text: &'a str, is_json: bool) -> Self {
        Self { text, is_json, splices: Vec::new() }
    }

    /// `None` if two changes overlap.
    pub(super) fn finish(mut self) -> Option<String> {
        self.splices.sort_by_key(|(span, _)| span.start);
        let (mut edited, mut position) = (String::new(), 0);
        for (span, replacement) in &self.splices {
            edited += self.text.get(position..span.start)?;
            edited += replacement;
            position = span.end;
        }
        Some(edited + self.text.get(position..)?)
    }

    /// Gives `key` of `mapping` a new value, in the quotes that the old one had.
    pub(super) fn replace_value(&mut self, mapping: &Node, key: &str, new: &str) -> Option<()> {
        let (key, value) =
            mapping.entries().ok()?.iter().find(|(name, _)| name.text() == Ok(key))?;
        let span = self.value_span(key, value)?;
        let old = self.text.get(span.clone())?;
        let needs_quotes = new.contains(": ")
            || new.contains(" #")
            || self.is_flow(mapping) && new.contains([',', '[', ']', '{', '}']);
        let spelled = if self.is_json || old.starts_with('"') {
            serde_json::to_string(new).ok()?
        } else if needs_quotes || old.starts_with('\'') {
            format!("'{}'", new.replace('\'', "''"))
        } else {
            new.to_owned()
        };
        self.splices.push((span, spelled));
        Some(())
    }

    pub(super) fn remove_keys(
        &mut self,
        mapping: &Node,
        goes: impl Fn(&str) -> bool,
    ) -> Option<()> {
        let entries = mapping.entries().ok()?;
        let is_removed: Vec<_> =
            entries.iter().map(|(key, _)| key.text().is_ok_and(&goes)).collect();
        if !is_removed.contains(&true) {
            return Some(());
        }
        let spans =
            entries.iter().map(|(key, value)| Some(key.span.start..self.end_of_pair(key, value)?));
        let spans: Vec<_> = spans.collect::<Option<_>>()?;
        self.remove(&spans, &is_removed, self.is_flow(mapping))
    }

    pub(super) fn remove_items(&mut self, list: &Node, is_removed: &[bool]) -> Option<()> {
        if !is_removed.contains(&true) {
            return Some(());
        }
        let is_list = matches!(list.shape, Shape::List(_));
        let is_flow = is_list && self.is_flow(list);
        let mut spans = Vec::new();
        for (item, &is_removed) in list.items().iter().zip(is_removed) {
            let start = item.span.start;
            let start =
                if is_removed && is_list && !is_flow { self.dash_before(start)? } else { start };
            spans.push(start..self.end_of(item)?);
        }
        self.remove(&spans, is_removed, is_flow)
    }

    /// Removes some members of a list or mapping, whose members stand at `spans`.
    fn remove(&mut self, spans: &[Range<usize>], is_removed: &[bool], is_flow: bool) -> Option<()> {
        let mut cuts = Vec::new();
        for (span, _) in spans.iter().zip(is_removed).filter(|&(_, &is_removed)| is_removed) {
            cuts.push(span.clone());
            if is_flow {
                cuts.extend(self.comma_after(span.end));
            }
        }
        // A list that had no comma after its last member must not get one.
        if is_flow
            && is_removed.last() == Some(&true)
            && self.comma_after(spans.last()?.end).is_none()
            && let Some(last_kept) = is_removed.iter().rposition(|is_removed| !is_removed)
        {
            cuts.push(self.comma_after(spans[last_kept].end)?);
        }
        for cut in self.joined(cuts) {
            self.cut(cut, is_flow)?;
        }
        Some(())
    }

    /// `cuts` in order, with those joined that only blanks keep apart.
    fn joined(&self, mut cuts: Vec<Range<usize>>) -> Vec<Range<usize>> {
        cuts.sort_by_key(|cut| cut.start);
        cuts.dedup_by(|next, cut| {
            let between = self.text.get(cut.end..next.start);
            let is_next_to_it = between.is_some_and(|text| text.trim_matches(BLANKS).is_empty());
            if is_next_to_it {
                cut.end = next.end;
            }
            is_next_to_it
        });
        cuts
    }

    /// Removes `span`, and its lines too if it has them to itself.
    fn cut(&mut self, span: Range<usize>, is_flow: bool) -> Option<()> {
        let removed = self.text.get(span.clone())?;
        let before = self.text[..span.start].trim_end_matches(BLANKS);
        let after = self.text[span.end..].trim_start_matches(BLANKS);
        let starts_line = before.is_empty() || before.ends_with(LINE_ENDS);
        let ends_line = after.is_empty() || after.starts_with(LINE_ENDS) || after.starts_with('#');
        // A comment on a line of its own may be about more than what is removed.
        let lines = removed.split_inclusive('\n');
        let comments: String = lines.filter(|line| line.trim_start().starts_with('#')).collect();
        let (start, end) = if starts_line && ends_line {
            (before.len(), self.start_of(next_line(after)))
        } else if !comments.is_empty() {
            return None;
        } else if ends_line && !is_flow {
            // The first key of an entry shares its line with the dash. The others can stay where they are.
            (before.len(), span.end)
        } else if removed.starts_with(',') {
            (span.start, span.end)
        } else if ends_line {
            (before.len(), span.end)
        } else {
            (span.start, self.start_of(after))
        };
        self.splices.push((start..end, comments));
        Some(())
    }

    /// Where `rest`, which is an end of the text, starts.
    fn start_of(&self, rest: &str) -> usize {
        self.text.len() - rest.len()
    }

    fn is_flow(&self, node: &Node) -> bool {
        // The span of a list or mapping is its opening bracket, or else empty.
        matches!(self.text.get(node.span.clone()), Some("{" | "["))
    }

    /// The place of the first character from `position` on that is neither white space nor in a comment.
    fn next_token(&self, position: usize) -> Option<usize> {
        let mut rest = self.text.get(position..)?.trim_start();
        while rest.starts_with('#') {
            rest = next_line(rest).trim_start();
        }
        Some(self.start_of(rest))
    }

    fn comma_after(&self, position: usize) -> Option<Range<usize>> {
        let token = self.next_token(position)?;
        self.text[token..].starts_with(',').then_some(token..token + 1)
    }

    /// The dash of the block list's item that starts at `position`. Comments and an anchor may lie between.
    fn dash_before(&self, position: usize) -> Option<usize> {
        let mut before = self.text.get(..position)?;
        loop {
            let start = before.rfind(LINE_ENDS).map_or(0, |end| end + 1);
            let line = before[start..].trim_start_matches(BLANKS);
            if line.starts_with('-') {
                return Some(before.len() - line.len());
            }
            before = &before[..start.checked_sub(1)?];
        }
    }

    /// A value as it is written after `key`: an alias, or a scalar with any `>` or `|` that introduces it.
    fn value_span(&self, key: &Node, value: &Node) -> Option<Range<usize>> {
        let start = self.next_token(self.next_token(key.span.end)? + ":".len())?;
        if let Some(end) = self.end_of_alias(start) {
            return Some(start..end);
        }
        let is_block = self.text[start..].starts_with(['>', '|']);
        let start = if is_block { start } else { value.span.start };
        Some(start..self.end_of(value)?)
    }

    /// Where the alias at `start` ends, if one starts there.
    fn end_of_alias(&self, start: usize) -> Option<usize> {
        let name = self.text.get(start..)?.strip_prefix('*')?;
        let rest = name.trim_start_matches(|c: char| !c.is_whitespace() && !",]}".contains(c));
        Some(self.start_of(rest))
    }

    fn end_of_pair(&self, key: &Node, value: &Node) -> Option<usize> {
        Some(self.value_span(key, value)?.end.max(key.span.end))
    }

    /// Where `node` ends: after its last value, or after its closing bracket.
    fn end_of(&self, node: &Node) -> Option<usize> {
        let mut end = self.text.get(..node.span.end)?.trim_end().len();
        match &node.shape {
            Shape::Null | Shape::Scalar(_) => return Some(end),
            Shape::List(items) => {
                for item in items {
                    let token = self.next_token(end)?;
                    let has_separator = self.text[token..].starts_with([',', '-']);
                    let start = if has_separator { self.next_token(token + 1)? } else { token };
                    end = end.max(self.end_of_alias(start).or_else(|| self.end_of(item))?);
                }
            }
            Shape::Map(entries) => {
                // What `<<` merges in stands at its anchor, further up.
                for (key, value) in
                    entries.iter().filter(|(key, _)| key.span.start >= node.span.start)
                {
                    end = end.max(self.end_of_pair(key, value)?);
                }
            }
        }
        if !self.is_flow(node) {
            return Some(end);
        }
        let end = self.comma_after(end).map_or(end, |comma| comma.end);
        let bracket = self.next_token(end)?;
        Some(if self.text[bracket..].starts_with(['}', ']']) { bracket + 1 } else { end })
    }
}

/// `text` from its second line on.
fn next_line(text: &str) -> &str {
    let rest = text.trim_start_matches(|c| !LINE_ENDS.contains(&c));
    rest.strip_prefix("\r\n").or(rest.strip_prefix(LINE_ENDS)).unwrap_or(rest)
}
