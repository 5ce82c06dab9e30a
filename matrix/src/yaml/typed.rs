//! Types that read themselves from a [`Node`] and give their own JSON Schema, so that the two agree.
//!
//! They are more lenient than serde's: a number is text as it was spelled, a lone value is a list of one,
//! and nothing is an empty list or mapping.

use std::hash::Hash;
use std::ops::Range;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::{Node, Shape};
use crate::diagnostic::SpanError;
use crate::text::suggestion;

pub(crate) trait Typed: Sized {
    fn read(node: &Node) -> Result<Self, SpanError>;
    fn schema() -> Value;
}

/// A mapping with fixed keys, all optional. See [`mapping`].
pub(crate) trait Mapping: Default {
    const KEYS: &[&str];

    /// Says whether `key` is one of its own.
    fn set(&mut self, key: &str, value: &Node) -> Result<bool, SpanError>;
    fn properties() -> serde_json::Map<String, Value>;

    /// Any other key is refused, except `x-` keys to hang anchors on.
    fn read_entry(&mut self, key: &Node, value: &Node) -> Result<(), SpanError> {
        let name = key.text()?;
        if self.set(name, value)? || name.starts_with("x-") {
            return Ok(());
        }
        let help = suggestion(name, Self::KEYS.iter().copied());
        Err(key.error(format!("unknown key `{name}`")).help(help))
    }
}

/// Declares a [`Mapping`]. Each field is an `Option`, and its doc comment is what editors show.
macro_rules! mapping {
    ($(#[$meta:meta])* $visibility:vis struct $name:ident {
        $($(#[doc = $doc:literal])* $key:ident: $type:ty,)*
    }) => {
        $(#[$meta])*
        #[derive(Default)]
        $visibility struct $name {
            $($(#[doc = $doc])* $visibility $key: Option<$type>,)*
        }

        impl $crate::yaml::Mapping for $name {
            const KEYS: &[&str] = &[$(stringify!($key)),*];

            fn set(&mut self, key: &str, value: &$crate::yaml::Node) -> Result<bool, SpanError> {
                match key {
                    $(stringify!($key) => self.$key = Some(value.read()?),)*
                    _ => return Ok(false),
                }
                Ok(true)
            }

            fn properties() -> serde_json::Map<String, serde_json::Value> {
                let mut properties = serde_json::Map::new();
                $(
                    let mut schema = <$type as $crate::yaml::Typed>::schema();
                    schema["description"] = concat!($($doc),*).trim().into();
                    properties.insert(stringify!($key).into(), schema);
                )*
                properties
            }
        }
    };
}
pub(crate) use mapping;

impl<M: Mapping> Typed for M {
    fn read(node: &Node) -> Result<Self, SpanError> {
        let mut mapping = Self::default();
        SpanError::gather(
            node.entries()?.iter().map(|(key, value)| mapping.read_entry(key, value)),
        )?;
        Ok(mapping)
    }

    fn schema() -> Value {
        json!({
            "type": ["object", "null"],
            "properties": Self::properties(),
            "patternProperties": {"^x-|^<<$": {}},
            "additionalProperties": false,
        })
    }
}

/// A word from a fixed list, in any letter case.
pub(crate) trait Choice: Copy + 'static {
    const NAMES: &[(&str, Self)];
}

/// The [`Choice`] that was made.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Chosen<C>(pub(crate) C);

impl<C: Choice> Typed for Chosen<C> {
    fn read(node: &Node) -> Result<Self, SpanError> {
        let text = node.text()?;
        let found = C::NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
        found.map(|&(_, choice)| Self(choice)).ok_or_else(|| {
            let help = suggestion(text, C::NAMES.iter().map(|&(name, _)| name));
            node.error(format!("unknown value `{text}`")).help(help)
        })
    }

    fn schema() -> Value {
        json!({"enum": C::NAMES.iter().map(|&(name, _)| name).collect::<Vec<_>>()})
    }
}

/// A value with its place, for a mistake that only shows beside other values.
pub(crate) struct Placed<T> {
    pub(crate) value: T,
    pub(crate) line: u32,
    span: Range<usize>,
}

impl<T> Placed<T> {
    pub(crate) fn error(&self, message: impl Into<String>) -> SpanError {
        SpanError::new(self.span.clone(), message)
    }
}

impl<T: Typed> Typed for Placed<T> {
    fn read(node: &Node) -> Result<Self, SpanError> {
        let first_key = if let Shape::Map(entries) = &node.shape { entries.first() } else { None };
        let span = first_key.map_or(node, |(key, _)| key).span.clone();
        Ok(Self { value: node.read()?, line: node.line, span })
    }

    fn schema() -> Value {
        T::schema()
    }
}

impl Typed for String {
    fn read(node: &Node) -> Result<Self, SpanError> {
        node.text().map(str::to_owned)
    }

    fn schema() -> Value {
        json!({"type": ["string", "number", "boolean"]})
    }
}

impl Typed for bool {
    fn read(node: &Node) -> Result<Self, SpanError> {
        match node.text().map(str::to_ascii_lowercase).as_deref() {
            Ok("true" | "yes" | "on") => Ok(true),
            Ok("false" | "no" | "off") => Ok(false),
            _ => Err(node.expected("true or false")),
        }
    }

    fn schema() -> Value {
        json!({"type": "boolean"})
    }
}

impl Typed for u32 {
    fn read(node: &Node) -> Result<Self, SpanError> {
        let number = node.text().ok().and_then(|text| text.parse().ok());
        number.ok_or_else(|| node.expected("a whole number"))
    }

    fn schema() -> Value {
        json!({"type": "integer", "minimum": 0})
    }
}

/// Anything, to be read later.
impl Typed for Node {
    fn read(node: &Node) -> Result<Self, SpanError> {
        Ok(node.clone())
    }

    fn schema() -> Value {
        json!({})
    }
}

/// A value that keeps its mistake to itself, so that the values beside it are still read.
impl<T: Typed> Typed for Result<T, SpanError> {
    fn read(node: &Node) -> Result<Self, SpanError> {
        Ok(node.read())
    }

    fn schema() -> Value {
        T::schema()
    }
}

impl<T: Typed> Typed for Vec<T> {
    fn read(node: &Node) -> Result<Self, SpanError> {
        SpanError::gather(node.items().iter().map(Node::read))
    }

    fn schema() -> Value {
        // With `anyOf`, a validator could not say which key of an item is wrong.
        json!({"if": {"type": ["array", "null"]}, "then": {"items": T::schema()}, "else": T::schema()})
    }
}

impl<K: Typed + Hash + Eq, V: Typed> Typed for IndexMap<K, V> {
    fn read(node: &Node) -> Result<Self, SpanError> {
        let each =
            node.entries()?.iter().map(|(key, value)| SpanError::both(key.read(), value.read()));
        Ok(SpanError::gather(each)?.into_iter().collect())
    }

    fn schema() -> Value {
        json!({"type": ["object", "null"], "propertyNames": K::schema(), "additionalProperties": V::schema()})
    }
}
