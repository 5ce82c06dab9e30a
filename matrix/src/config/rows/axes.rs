//! Axes, `include` and `exclude`, by the rules of GitHub's `strategy.matrix`.
//!
//! 1. Every combination of the axes' values is a job, unless an `exclude` matches it.
//! 2. Each `include` in turn adds its other keys to the combinations that have the values of the axes it names.
//!    It may overwrite what an earlier `include` added, and never the value of an axis.
//! 3. An `include` that fits no combination is a job of its own. Later ones do not extend it.
//!
//! Keys and text match in any letter case. Unlike on GitHub, 3.1 does not match 3.10.

use std::collections::HashSet;

use super::set::MAX_ROWS;
use crate::diagnostic::SpanError;
use crate::text::{suggestion, with_commas};
use crate::yaml::{Node, Shape};

/// Each combination is compared with every `include` and `exclude`.
const MAX_COMPARISONS: usize = 10_000_000;

/// The keys and values of one row, as they were written.
pub(super) type Entries<'a> = Vec<(&'a Node, &'a Node)>;

pub(super) fn entries_of(node: &Node) -> Result<Entries<'_>, SpanError> {
    Ok(node.entries()?.iter().map(|(key, value)| (key, value)).collect())
}

pub(super) struct Axes<'a> {
    axes: Vec<(&'a Node, &'a [Node])>,
    count: usize,
}

impl<'a> Axes<'a> {
    /// `filters` is the number of entries under `include` and `exclude`.
    pub(super) fn new(
        entries: impl Iterator<Item = &'a (Node, Node)>,
        filters: usize,
    ) -> Result<Self, SpanError> {
        let axes = SpanError::gather(entries.map(|(key, values)| match values.items() {
            [] => Err(key.error("this axis has no values")),
            values => Ok((key, values)),
        }))?;
        let mut count = 1;
        for (key, values) in &axes {
            count *= values.len();
            if count > MAX_ROWS {
                return Err(key.error(format!("the axes make more than {MAX_ROWS} rows")));
            } else if count * filters > MAX_COMPARISONS {
                return Err(key.error(format!(
                    "the rows, times the entries of `include` and `exclude`, are more than {}",
                    with_commas(MAX_COMPARISONS)
                )));
            }
        }
        Ok(Self { count: if axes.is_empty() { 0 } else { count }, axes })
    }

    /// The last axis changes fastest.
    pub(super) fn combinations(&self) -> impl Iterator<Item = Entries<'a>> {
        (0..self.count).map(|number| {
            let mut stride = self.count;
            let chosen = self.axes.iter().map(|&(key, values)| {
                stride /= values.len();
                (key, &values[number / stride % values.len()])
            });
            chosen.collect()
        })
    }

    /// An entry under `exclude`, which may name only axes.
    fn exclude(&self, node: &'a Node) -> Result<Entries<'a>, SpanError> {
        SpanError::gather(filter_entries(node)?.into_iter().map(|(key, value)| {
            if self.has(key) {
                return Ok((key, value));
            }
            let names = self.axes.iter().filter_map(|(axis, _)| axis.text().ok());
            let message = format!("this `exclude` names `{}`, which is no axis", key.text()?);
            Err(key.error(message).help(suggestion(key.text()?, names)))
        }))
    }

    fn has(&self, key: &Node) -> bool {
        self.axes.iter().any(|(axis, _)| is_same_key(axis, key))
    }
}

pub(super) struct Include<'a> {
    pub(super) node: &'a Node,
    /// Whether it has matched any combination so far.
    pub(super) is_used: bool,
    of_axes: Entries<'a>,
    extra: Entries<'a>,
}

impl<'a> Include<'a> {
    pub(super) fn new(node: &'a Node, axes: &Axes) -> Result<Self, SpanError> {
        let (of_axes, extra) =
            filter_entries(node)?.into_iter().partition(|(key, _)| axes.has(key));
        Ok(Self { node, is_used: false, of_axes, extra })
    }

    /// Whether it names some of the axes but not all, and has something to add.
    pub(super) fn is_partial(&self, axes: &Axes) -> bool {
        (1..axes.axes.len()).contains(&self.of_axes.len()) && !self.extra.is_empty()
    }
}

/// A combination with the keys of every one of `includes` that matches it.
pub(super) fn extended<'a>(combination: Entries<'a>, includes: &mut [Include<'a>]) -> Entries<'a> {
    let mut added = indexmap::IndexMap::new();
    for include in includes {
        if has_all(&combination, &include.of_axes) {
            include.is_used = true;
            for &(key, value) in &include.extra {
                added.insert(key.text().unwrap_or_default().to_lowercase(), (key, value));
            }
        }
    }
    combination.into_iter().chain(added.into_values()).collect()
}

/// Calls `visit` with each job of a `strategy.matrix`, and the place to blame for it.
pub(super) fn for_each_job<'a, Error>(
    matrix: &'a Node,
    locate: impl Fn(SpanError) -> Error,
    mut visit: impl FnMut(&Entries<'a>, &'a Node) -> Result<(), Error>,
) -> Result<(), Error> {
    let Strategy { axes, excludes, mut includes } = Strategy::read(matrix).map_err(locate)?;
    for combination in axes.combinations() {
        if !excludes.iter().any(|exclude| has_all(&combination, exclude)) {
            visit(&extended(combination, &mut includes), matrix)?;
        }
    }
    for include in includes.into_iter().filter(|include| !include.is_used) {
        visit(&[include.of_axes, include.extra].concat(), include.node)?;
    }
    Ok(())
}

/// An `include` that names no axis, and all of whose keys a later one of that kind overwrites.
pub(super) fn overwritten_include(matrix: &Node) -> Option<&Node> {
    let Strategy { axes, includes, .. } = Strategy::read(matrix).ok()?;
    let mut later = HashSet::new();
    let mut for_all = includes.iter().rev().filter(|it| axes.count > 0 && it.of_axes.is_empty());
    let found = for_all.find(|include| {
        let keys = include.extra.iter().filter_map(|(key, _)| key.text().ok());
        keys.filter(|&key| later.insert(key)).count() == 0
    });
    found.map(|include| include.node)
}

pub(super) fn is_filter(key: &Node) -> bool {
    matches!(key.text(), Ok("include" | "exclude"))
}

struct Strategy<'a> {
    axes: Axes<'a>,
    excludes: Vec<Entries<'a>>,
    includes: Vec<Include<'a>>,
}

impl<'a> Strategy<'a> {
    /// Refuses what GitHub refuses.
    fn read(matrix: &'a Node) -> Result<Self, SpanError> {
        let entries = matrix.entries()?;
        SpanError::gather(entries.iter().map(|(key, value)| {
            if value.is_list() {
                return Ok(());
            }
            Err(key.error("in a `strategy.matrix`, this needs a list"))
        }))?;
        let listed = |key| matrix.get(key).map_or(&[][..], Node::items);
        let (to_add, to_drop) = (listed("include"), listed("exclude"));
        let axes = entries.iter().filter(|(key, _)| !is_filter(key));
        let axes = Axes::new(axes, to_add.len() + to_drop.len())?;
        let excludes = SpanError::gather(to_drop.iter().map(|node| axes.exclude(node)));
        let includes = SpanError::gather(to_add.iter().map(|node| Include::new(node, &axes)));
        let (excludes, includes) = SpanError::both(excludes, includes)?;
        Ok(Self { axes, excludes, includes })
    }
}

fn filter_entries(node: &Node) -> Result<Entries<'_>, SpanError> {
    let entries = entries_of(node)?;
    if entries.is_empty() { Err(node.error("this entry has no keys")) } else { Ok(entries) }
}

fn has_all(combination: &Entries, wanted: &Entries) -> bool {
    wanted.iter().all(|(key, wanted)| {
        let found = combination.iter().find(|(own, _)| is_same_key(own, key));
        matches(found.map(|&(_, value)| value), wanted)
    })
}

/// A mapping or a list matches one that has more in it.
fn matches(found: Option<&Node>, wanted: &Node) -> bool {
    match &wanted.shape {
        Shape::Null => found.is_none_or(|found| matches!(found.shape, Shape::Null)),
        Shape::Scalar(_) => found.is_some_and(|found| is_same_value(found, wanted)),
        Shape::List(items) => {
            let found = found.filter(|found| found.is_list()).map_or(&[][..], Node::items);
            items.iter().enumerate().all(|(index, item)| matches(found.get(index), item))
        }
        Shape::Map(_) => {
            let found = found.and_then(|found| entries_of(found).ok()).unwrap_or_default();
            has_all(&found, &entries_of(wanted).unwrap_or_default())
        }
    }
}

fn is_same_key(a: &Node, b: &Node) -> bool {
    matches!((a.text(), b.text()), (Ok(a), Ok(b)) if a.eq_ignore_ascii_case(b))
}

/// The number 13 is the text "13" and the number 13.0, but `true` is not "true".
fn is_same_value(a: &Node, b: &Node) -> bool {
    let whole = |node: &Node| node.text().ok()?.parse::<f64>().ok().filter(|it| it.fract() == 0.0);
    let is_same_number = (a.is_bare || b.is_bare) && whole(a).is_some() && whole(a) == whole(b);
    is_same_number || is_same_key(a, b) && a.boolean() == b.boolean()
}
