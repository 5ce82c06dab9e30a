//! What a YAML text holds, with its aliases expanded and without its layout, so that two can be compared.

use crate::yaml::{Node, Shape};

#[derive(PartialEq)]
pub(super) enum Data {
    /// A key with no value, or an empty list. `rules:` is left so when its last entry goes.
    Empty,
    Scalar(String),
    List(Vec<Data>),
    Map(Vec<(Data, Data)>),
}

impl Data {
    pub(super) fn of(node: &Node) -> Self {
        match &node.shape {
            Shape::Null => Self::Empty,
            Shape::Scalar(text) => Self::Scalar(text.clone()),
            Shape::List(items) => Self::like(node, items.iter().map(Self::of).collect()),
            Shape::Map(entries) => Self::Map(
                entries.iter().map(|(key, value)| (Self::of(key), Self::of(value))).collect(),
            ),
        }
    }

    /// `items` in the place of those of `list`, which may be a lone value that stands for a list of one.
    pub(super) fn like(list: &Node, mut items: Vec<Self>) -> Self {
        match list.shape {
            Shape::List(_) if !items.is_empty() => Self::List(items),
            _ => items.pop().unwrap_or(Self::Empty),
        }
    }

    /// Gives a key that this mapping has a new value, or with `None` removes it.
    pub(super) fn set(&mut self, key: &str, value: Option<Self>) {
        let Self::Map(entries) = self else { return };
        let key = Self::Scalar(key.to_owned());
        let Some(position) = entries.iter().position(|(own, _)| *own == key) else { return };
        match value {
            Some(value) => entries[position].1 = value,
            None => drop(entries.remove(position)),
        }
    }
}
