//! The rows that have been read so far, within limits. A row that several tiers or files list is one row.

use std::collections::HashSet;

use indexmap::IndexMap;

use super::axes::{Entries, entries_of};
use super::keys::flatten;
use super::row::{RowSource, Settings};
use crate::config::Reader;
use crate::diagnostic::{InputError, MAX_TEXT_BYTES, SpanError};
use crate::plan::{Keys, PlannedRow};
use crate::yaml::Node;

pub(super) const MAX_ROWS: usize = 10_000;

struct Exclusion<'a> {
    node: &'a Node,
    keys: Keys,
    is_used: bool,
}

pub(super) struct RowSet<'a> {
    pub(super) settings: &'a Settings,
    /// By id, in lower case.
    rows: IndexMap<String, PlannedRow>,
    /// Each row's place in `rows`, with the number of a list that has it.
    listed: HashSet<(usize, usize)>,
    lists: usize,
    exclusions: Vec<Exclusion<'a>>,
    bytes: usize,
    /// Whether a row was refused for passing the limits, which needs saying only once.
    is_full: bool,
}

impl<'a> RowSet<'a> {
    pub(super) fn new(settings: &'a Settings) -> Self {
        Self {
            settings,
            rows: IndexMap::new(),
            listed: HashSet::new(),
            lists: 0,
            exclusions: Vec::new(),
            bytes: 0,
            is_full: false,
        }
    }

    pub(super) fn into_rows(self) -> Vec<PlannedRow> {
        self.rows.into_values().collect()
    }

    /// The number for another list of a matrix file. The config's own rows have 0.
    pub(super) fn next_list(&mut self) -> usize {
        self.lists += 1;
        self.lists
    }

    /// From now on, leaves out the rows that have these keys and values.
    pub(super) fn exclude(&mut self, node: &'a Node) -> Result<(), SpanError> {
        let mut keys = Keys::new();
        flatten("", node, &mut keys)?;
        self.exclusions.push(Exclusion { node, keys, is_used: false });
        Ok(())
    }

    /// Returns those that left out no row.
    pub(super) fn end_exclusions(&mut self) -> Vec<&'a Node> {
        self.exclusions.drain(..).filter(|it| !it.is_used).map(|it| it.node).collect()
    }

    pub(super) fn is_excluded(&mut self, row: &PlannedRow) -> bool {
        let fits = |keys: &Keys| keys.iter().all(|(key, value)| row.keys.get(key) == Some(value));
        let found = self.exclusions.iter_mut().find(|it| !it.keys.is_empty() && fits(&it.keys));
        let Some(exclusion) = found else { return false };
        exclusion.is_used = true;
        true
    }

    pub(super) fn add_list<'n>(
        &mut self,
        items: impl IntoIterator<Item = &'n Node>,
        source: &RowSource,
        reader: &Reader,
    ) -> Result<(), InputError> {
        let each = items.into_iter().map(|item| {
            let entries = entries_of(item).map_err(|error| reader.document.locate(error))?;
            self.add(&entries, item, source, reader)
        });
        InputError::gather(each).map(drop)
    }

    /// `place` is where a mistake in the row as a whole is shown.
    pub(super) fn add(
        &mut self,
        entries: &Entries,
        place: &Node,
        source: &RowSource,
        reader: &Reader,
    ) -> Result<(), InputError> {
        if self.is_full {
            return Ok(());
        }
        let row = reader.row(entries, self.settings, source)?;
        if self.is_excluded(&row) {
            return Ok(());
        }
        self.insert(row, source, place).map_err(|error| reader.document.locate(error))
    }

    pub(super) fn insert(
        &mut self,
        row: PlannedRow,
        source: &RowSource,
        place: &Node,
    ) -> Result<(), SpanError> {
        self.bytes += text_bytes(&row);
        if self.rows.len() >= MAX_ROWS || self.bytes as u64 > MAX_TEXT_BYTES {
            self.is_full = true;
            let mebibytes = MAX_TEXT_BYTES >> 20;
            let refusal = format!("more than {MAX_ROWS} rows, or {mebibytes} MiB in all of them");
            return Err(place.error(refusal));
        }
        let name = row.id.to_ascii_lowercase();
        let index = self.rows.get_index_of(&name).unwrap_or(self.rows.len());
        let is_new_to_list = self.listed.insert((index, source.list));
        let Some(namesake) = self.rows.get_mut(&name) else {
            self.rows.insert(name, row);
            return Ok(());
        };
        let shares_a_tier =
            row.tiers.is_empty() || row.tiers.iter().any(|tier| namesake.is_in_tier(tier));
        if namesake.keys != row.keys
            || shares_a_tier && !(is_new_to_list && are_alike(namesake, &row))
        {
            let message = format!("duplicate row `{}`", row.id);
            return Err(place.error(message).help("each row needs an id of its own"));
        }
        if row.tiers.is_empty() {
            namesake.tiers.clear();
        } else if !namesake.tiers.is_empty() {
            add_new(&mut namesake.tiers, row.tiers);
        }
        add_new(&mut namesake.listed_in, row.listed_in);
        Ok(())
    }
}

/// Whether they differ only in where they are listed.
fn are_alike(a: &PlannedRow, b: &PlannedRow) -> bool {
    let (tiers, listed_in, values) = (a.tiers.clone(), a.listed_in.clone(), a.values.clone());
    *a == PlannedRow { tiers, listed_in, values, ..b.clone() }
}

fn add_new<T: PartialEq>(list: &mut Vec<T>, items: Vec<T>) {
    for item in items {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}

/// Axes, groups and the section's settings give every row a copy of their text.
fn text_bytes(row: &PlannedRow) -> usize {
    let keys = row.keys.iter().flat_map(|(key, value)| [key, value]);
    let conditions = row.expect.iter().map(|expect| expect.condition.to_string().len());
    keys.chain(&row.tiers).chain(&row.runs_on).map(String::len).chain(conditions).sum()
}
