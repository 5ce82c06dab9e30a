//! YAML and JSON that people write, as a tree that knows where each value stands and how it was
//! spelled: an unquoted `3.10` stays `3.10`.

mod typed;

use std::fmt;
use std::ops::Range;
use std::path::Path;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Location, Spanned};

pub(crate) use typed::{Choice, Chosen, Mapping, Placed, Typed, mapping};

use crate::diagnostic::{InputError, MAX_TEXT_BYTES, SpanError};

const MAX_NODES: usize = 250_000;
const MAX_DEPTH: usize = 32;
const MAX_VALUE_BYTES: usize = 64 << 10;

/// A file's text, and the name by which errors refer to it.
pub(crate) struct Document {
    pub(crate) name: String,
    pub(crate) text: String,
}

impl Document {
    pub(crate) fn new(path: &Path, text: &str) -> Self {
        Self { name: path.display().to_string(), text: text.to_owned() }
    }

    pub(crate) fn locate(&self, located: SpanError) -> InputError {
        located.within(&self.name, &self.text)
    }

    pub(crate) fn tree(&self) -> Result<Node, InputError> {
        let options = serde_saphyr::options! {
            with_snippet: false,
            strict_booleans: true,
            budget: serde_saphyr::budget! {
                max_nodes: MAX_NODES,
                max_events: 2 * MAX_NODES,
                max_depth: MAX_DEPTH,
                max_aliases: MAX_NODES,
                max_merge_keys: MAX_NODES,
                max_total_scalar_bytes: MAX_TEXT_BYTES as usize,
                enforce_alias_anchor_ratio: false,
            },
        };
        match serde_saphyr::from_str_with_options::<Spanned<Parsed>>(&self.text, options) {
            Ok(root) => Ok(self.node(root)),
            Err(error) => Err(self.locate(self.syntax_error(&error))),
        }
    }

    fn syntax_error(&self, error: &serde_saphyr::Error) -> SpanError {
        // The scanner counts characters, and tells no byte offset.
        let place = error
            .location()
            .and_then(|place| self.text.char_indices().nth(place.span().offset() as usize));
        let end = self.text.trim_end().len();
        let span = place.map_or(end..end, |(start, character)| start..start + character.len_utf8());
        let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        let located = SpanError::new(span, message.split(" at line ").next().unwrap_or_default());
        if let Some((excess, _)) = located.message.split_once(" too complex") {
            let limits = format!(
                "with its aliases expanded, it may have {MAX_NODES} values, nested {MAX_DEPTH} deep, and {} MiB of text",
                MAX_TEXT_BYTES >> 20
            );
            SpanError::new(located.span.clone(), format!("{excess} too complex")).help(limits)
        } else if place.is_some_and(|(_, character)| character == '*') {
            located.help("a pattern that starts with `*` needs quotes")
        } else {
            located
        }
    }

    fn node(&self, parsed: Spanned<Parsed>) -> Node {
        let span = span_of(parsed.defined);
        let is_bare = matches!(parsed.value, Parsed::Bare);
        let shape = match parsed.value {
            Parsed::Null => Shape::Null,
            Parsed::Text(text) => Shape::Scalar(text),
            Parsed::Bare => {
                Shape::Scalar(self.text.get(span.clone()).unwrap_or_default().to_owned())
            }
            Parsed::List(items) => {
                Shape::List(items.into_iter().map(|item| self.node(item)).collect())
            }
            Parsed::Map(entries) => Shape::Map(
                entries
                    .into_iter()
                    .map(|(key, value)| (self.node(key), self.node(value)))
                    .collect(),
            ),
        };
        Node { span, line: parsed.defined.line() as u32, shape, is_bare }
    }
}

fn span_of(location: Location) -> Range<usize> {
    let start = location.span().byte_offset().unwrap_or(0) as usize;
    start..start + location.span().byte_len().unwrap_or(0) as usize
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub(crate) span: Range<usize>,
    pub(crate) line: u32,
    pub(crate) shape: Shape,
    /// Whether it is a number or a boolean, and not text.
    pub(crate) is_bare: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Shape {
    Null,
    Scalar(String),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

impl Node {
    pub(crate) fn error(&self, message: impl Into<String>) -> SpanError {
        SpanError::new(self.span.clone(), message)
    }

    fn expected(&self, wanted: &str) -> SpanError {
        let found = match &self.shape {
            Shape::Null => "nothing".to_owned(),
            Shape::Scalar(text) => format!("`{}`", crate::text::one_line(text, 60)),
            Shape::List(_) => "a list".to_owned(),
            Shape::Map(_) => "a mapping".to_owned(),
        };
        self.error(format!("expected {wanted}, found {found}"))
    }

    pub(crate) fn text(&self) -> Result<&str, SpanError> {
        match &self.shape {
            Shape::Scalar(text) => Ok(text),
            _ => Err(self.expected("a single value")),
        }
    }

    /// An unquoted `true` or `false`.
    pub(crate) fn boolean(&self) -> Option<bool> {
        self.text().ok().filter(|_| self.is_bare)?.to_ascii_lowercase().parse().ok()
    }

    pub(crate) fn is_list(&self) -> bool {
        matches!(self.shape, Shape::List(_))
    }

    pub(crate) fn read<T: Typed>(&self) -> Result<T, SpanError> {
        T::read(self)
    }

    /// The items of a list. A lone value is a list of one, and nothing is an empty list.
    pub(crate) fn items(&self) -> &[Node] {
        match &self.shape {
            Shape::Null => &[],
            Shape::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub(crate) fn entries(&self) -> Result<&[(Node, Node)], SpanError> {
        match &self.shape {
            Shape::Null => Ok(&[]),
            Shape::Map(entries) => Ok(entries),
            _ => Err(self.expected("a mapping")),
        }
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Node> {
        let entry = self.entries().ok()?.iter().find(|(name, _)| name.text() == Ok(key));
        entry.map(|(_, value)| value)
    }

    /// Moves a mistake in this scalar's value to where that part stands in `source`.
    pub(crate) fn relocate(&self, located: SpanError, source: &str) -> SpanError {
        let value = self.text().unwrap_or_default();
        let written = source.get(self.span.clone()).unwrap_or_default();
        let culprit = value.get(located.span.clone()).filter(|culprit| !culprit.is_empty());
        // Folding and escapes make the written text differ from the value.
        let offset = (written.find(value).map(|start| start + located.span.start))
            .or_else(|| written.find(culprit?));
        let span = offset.map_or(self.span.clone(), |offset| {
            self.span.start + offset..self.span.start + offset + located.span.len()
        });
        SpanError { span, ..located }
    }
}

enum Parsed {
    Null,
    Text(String),
    /// A number or boolean, whose spelling is taken from the source.
    Bare,
    List(Vec<Spanned<Parsed>>),
    Map(Vec<(Spanned<Parsed>, Spanned<Parsed>)>),
}

impl<'de> Deserialize<'de> for Parsed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

impl<'de> Visitor<'de> for AnyValue {
    type Value = Parsed;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value, list or mapping")
    }

    fn visit_unit<E>(self) -> Result<Parsed, E> {
        Ok(Parsed::Null)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Parsed, E> {
        Ok(Parsed::Bare)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Parsed, E> {
        Ok(Parsed::Bare)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Parsed, E> {
        Ok(Parsed::Bare)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Parsed, E> {
        Ok(Parsed::Bare)
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<Parsed, E> {
        if text.len() > MAX_VALUE_BYTES {
            return Err(E::custom(format!("a value is longer than {} KiB", MAX_VALUE_BYTES >> 10)));
        }
        Ok(Parsed::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Parsed, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Parsed::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Parsed, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Parsed::Map)
    }
}
