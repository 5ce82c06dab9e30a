//! The `rows` section: a list, axes, or the matrix file that the project already has.

use std::path::Path;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::row::{self, Settings, flatten};
use super::values::RawCondition;
use super::{Config, ReadText, Reader, check_name};
use crate::condition::Vocabulary;
use crate::diagnostic::{InputError, MAX_TEXT_BYTES, SpanError};
use crate::plan::{Keys, PlannedRow, conventions};
use crate::yaml::{Document, Node, Placed, Shape, Typed, mapping};

const MAX_ROWS: usize = 10_000;

pub(super) enum RowsSection {
    File(String),
    List(RowList),
    Settings(Box<RowSettings>),
}

impl Typed for RowsSection {
    fn read(node: &Node) -> Result<Self, SpanError> {
        match node.shape {
            Shape::Scalar(_) => node.read().map(Self::File),
            Shape::Null | Shape::List(_) => node.read().map(Self::List),
            Shape::Map(_) => node.read().map(|settings| Self::Settings(Box::new(settings))),
        }
    }

    fn schema() -> Value {
        let mut schema = RowSettings::schema();
        (schema["type"], schema["items"]) =
            (json!(["string", "array", "object", "null"]), row::schema());
        schema
    }
}

mapping! {
    pub(super) struct RowSettings {
        /// A matrix file that the project already has.
        file: String,
        /// The values of each key. Every combination is a row.
        axes: Node,
        /// Further rows.
        include: RowList,
        /// Keys and values of rows to leave out.
        exclude: Vec<Node>,
        /// The keys that form a row's id.
        id: Vec<Placed<String>>,
        /// Runner labels, in which {KEY} is the row's value.
        runs_on: Vec<String>,
        /// A condition that every runner must meet.
        expect: RawCondition,
        /// The rows that meet this condition do not vote.
        optional: RawCondition,
        /// Whether keys such as GPU and DRIVER_MODE are checked against the probe. They are by default.
        check_keys: bool,
    }
}

/// Rows, which are read once the rest of the section is known.
pub(super) struct RowList(Node);

impl Typed for RowList {
    fn read(node: &Node) -> Result<Self, SpanError> {
        node.read().map(Self)
    }

    fn schema() -> Value {
        json!({"type": ["array", "null"], "items": row::schema()})
    }
}

pub(super) fn parse(section: &RowsSection, reader: &Reader) -> Result<Vec<PlannedRow>, InputError> {
    let locate = |error| reader.document.locate(error);
    let mut rows = Rows::new(reader);
    match section {
        RowsSection::File(file) => return from_file(file, &Settings::default(), reader),
        RowsSection::List(RowList(list)) => rows.add_list(list, &Settings::default(), &[])?,
        RowsSection::Settings(section) => {
            let settings = section.settings(reader).map_err(locate)?;
            let mut errors = Vec::from_iter(rows.add_unless_excluded(section, &settings).err());
            if let Some(RowList(included)) = &section.include {
                errors.extend(rows.add_list(included, &settings, &[]).err());
            }
            InputError::join(errors)?;
            section.check_key_names(&rows).map_err(locate)?;
        }
    }
    Ok(rows.by_id.into_values().collect())
}

fn from_file(
    file: &str,
    settings: &Settings,
    reader: &Reader,
) -> Result<Vec<PlannedRow>, InputError> {
    read_matrix_file(&reader.config.folder().join(file), reader.config, settings, reader.read_text)
}

impl RowSettings {
    fn settings(&self, reader: &Reader) -> Result<Settings, SpanError> {
        Ok(Settings {
            id_keys: self.id.iter().flatten().map(|key| key.value.clone()).collect(),
            runs_on: self.runs_on.clone().unwrap_or_default(),
            expect: reader.condition(self.expect.as_ref())?,
            optional: reader.condition(self.optional.as_ref())?,
            trusts_keys: self.check_keys == Some(false),
        })
    }

    /// The settings were read before the rows' keys were known, so their use of keys is checked last.
    fn check_key_names(&self, Rows { reader, by_id, .. }: &Rows) -> Result<(), SpanError> {
        let row_keys = super::row_keys(by_id.values());
        let vocabulary = Vocabulary { row_keys: row_keys.clone(), ..reader.vocabulary.clone() };
        self.settings(&Reader { vocabulary, ..**reader })?;
        let keys = row_keys.unwrap_or_default();
        match self.id.iter().flatten().find(|key| !keys.contains(&key.value)) {
            Some(key) => Err(key
                .error(format!("no row has the key `{}`", key.value))
                .help(crate::text::suggestion(&key.value, keys.iter().map(String::as_str)))),
            None => Ok(()),
        }
    }
}

pub(super) fn read_matrix_file(
    path: &Path,
    config: &Config,
    settings: &Settings,
    read_text: ReadText,
) -> Result<Vec<PlannedRow>, InputError> {
    let document = Document::new(path, &read_text(path)?);
    let tree = document.tree()?;
    if tree.get("rows").is_some() {
        return Ok(Config::from_document(&document, path, read_text)?.rows);
    }
    let reader = Reader::new(&document, config, read_text);
    let mut rows = Rows::new(&reader);
    rows.add_groups(&tree, settings, &[])?;
    if rows.by_id.is_empty() && !matches!(tree.shape, Shape::List(_)) {
        let help = "expected a list of rows, alone or under platforms and tiers such as `linux: {nightly: [...]}`";
        return Err(document.locate(tree.error("this file holds no rows").help(help)));
    }
    Ok(rows
        .by_id
        .into_values()
        .map(|row| PlannedRow { listed_in: Some(path.to_owned()), ..row })
        .collect())
}

/// The row that an id or a JSON object names: the config's, if it has it, or else a new one.
pub(super) fn named_by(
    argument: &Document,
    config: &Config,
    read_text: ReadText,
) -> Result<PlannedRow, InputError> {
    let locate = |error| argument.locate(error);
    let known = |id: &str| config.rows.iter().find(|row| row.id == id).cloned();
    if !argument.text.starts_with('{') {
        let id = &argument.text;
        check_name(id).map_err(|cause| locate(SpanError::new(0..id.len(), cause)))?;
        return Ok(known(id).unwrap_or_else(|| PlannedRow::new(id.clone(), Keys::new())));
    }
    let reader = Reader::new(argument, config, read_text);
    let given =
        reader.row(argument.tree()?.entries().map_err(locate)?, &Settings::default(), &[])?;
    // An entry of the project's own matrix does not know the platform under which it was listed.
    let same_keys = |row: &&PlannedRow| {
        let keys = row
            .keys
            .iter()
            .filter(|&(key, _)| key != conventions::PLATFORM || given.keys.contains_key(key));
        !given.keys.is_empty() && keys.eq(&given.keys)
    };
    Ok(known(&given.id).or_else(|| config.rows.iter().find(same_keys).cloned()).unwrap_or(given))
}

struct Rows<'a> {
    reader: &'a Reader<'a>,
    /// In lower case.
    by_id: IndexMap<String, PlannedRow>,
    bytes: usize,
    /// Whether a row was refused for passing the limits, which needs saying only once.
    is_full: bool,
}

impl<'a> Rows<'a> {
    fn new(reader: &'a Reader<'a>) -> Self {
        Self { reader, by_id: IndexMap::new(), bytes: 0, is_full: false }
    }

    fn locate(&self, error: SpanError) -> InputError {
        self.reader.document.locate(error)
    }

    /// Adds the rows of the section's `file` and `axes`, less those of its `exclude`.
    fn add_unless_excluded(
        &mut self,
        section: &RowSettings,
        settings: &Settings,
    ) -> Result<(), InputError> {
        if let Some(file) = &section.file {
            let listed = from_file(file, settings, self.reader)?.into_iter();
            self.by_id.extend(listed.map(|row| (row.id.to_ascii_lowercase(), row)));
        }
        if let Some(axes) = &section.axes {
            self.add_product(axes, settings)?;
        }
        let excluded = section.exclude.iter().flatten();
        let each = excluded.map(|node| self.exclude(node).map_err(|error| self.locate(error)));
        InputError::gather(each).map(drop)
    }

    /// Adds each list of mappings in `node`, under the keys that lead to it.
    fn add_groups(
        &mut self,
        node: &Node,
        settings: &Settings,
        groups: &[&str],
    ) -> Result<(), InputError> {
        match &node.shape {
            Shape::Map(entries) => {
                let each = entries.iter().map(|(key, value)| {
                    let group = key.text().map_err(|error| self.locate(error))?;
                    let inner = if group == "include" {
                        groups.to_vec()
                    } else {
                        [groups, &[group]].concat()
                    };
                    self.add_groups(value, settings, &inner)
                });
                InputError::gather(each).map(drop)
            }
            Shape::List(items)
                if groups.is_empty()
                    || items.iter().any(|item| matches!(item.shape, Shape::Map(_))) =>
            {
                self.add_list(node, settings, groups)
            }
            _ => Ok(()),
        }
    }

    fn add_list(
        &mut self,
        list: &Node,
        settings: &Settings,
        groups: &[&str],
    ) -> Result<(), InputError> {
        let each = list.items().iter().map(|item| {
            let entries = item.entries().map_err(|error| self.locate(error))?;
            self.add(entries, settings, groups, item)
        });
        InputError::gather(each).map(drop)
    }

    fn add_product(&mut self, axes: &Node, settings: &Settings) -> Result<(), InputError> {
        let entries = axes.entries().map_err(|error| self.locate(error))?;
        let mut count = 1;
        for (key, values) in entries {
            count *= values.items().len();
            let refusal = match count {
                0 => "this axis has no values".to_owned(),
                1..=MAX_ROWS => continue,
                _ => format!("the axes make more than {MAX_ROWS} rows"),
            };
            return Err(self.locate(key.error(refusal)));
        }
        (0..count).try_for_each(|number| {
            // The last axis changes fastest.
            let mut stride = count;
            let chosen = entries.iter().map(|(key, values)| {
                let values = values.items();
                stride /= values.len();
                (key.clone(), values[number / stride % values.len()].clone())
            });
            self.add(&chosen.collect::<Vec<_>>(), settings, &[], axes)
        })
    }

    fn exclude(&mut self, node: &Node) -> Result<(), SpanError> {
        let mut excluded = Keys::new();
        flatten("", node, &mut excluded)?;
        let before = self.by_id.len();
        self.by_id
            .retain(|_, row| !excluded.iter().all(|(key, value)| row.keys.get(key) == Some(value)));
        if excluded.is_empty() || self.by_id.len() == before {
            return Err(node.error("this `exclude` matches no row"));
        }
        Ok(())
    }

    fn add(
        &mut self,
        entries: &[(Node, Node)],
        settings: &Settings,
        groups: &[&str],
        place: &Node,
    ) -> Result<(), InputError> {
        if self.is_full {
            return Ok(());
        }
        let row = self.reader.row(entries, settings, groups)?;
        self.bytes += text_bytes(&row);
        if self.by_id.len() >= MAX_ROWS || self.bytes as u64 > MAX_TEXT_BYTES {
            self.is_full = true;
            let refusal = format!(
                "more than {MAX_ROWS} rows, or {} MiB in all of them",
                MAX_TEXT_BYTES >> 20
            );
            return Err(self.locate(place.error(refusal)));
        }
        self.insert(row, place).map_err(|error| self.locate(error))
    }

    /// A row that several tiers list is one row.
    fn insert(&mut self, row: PlannedRow, place: &Node) -> Result<(), SpanError> {
        let name = row.id.to_ascii_lowercase();
        let Some(twin) = self.by_id.get_mut(&name) else {
            self.by_id.insert(name, row);
            return Ok(());
        };
        let shares_a_tier =
            row.tiers.is_empty() || row.tiers.iter().any(|tier| twin.is_in_tier(tier));
        if shares_a_tier || twin.keys != row.keys {
            return Err(place
                .error(format!("duplicate row `{}`", row.id))
                .help("each row needs an id of its own"));
        }
        twin.tiers.extend(row.tiers);
        Ok(())
    }
}

/// Axes, groups and the section's settings give every row a copy of their text.
fn text_bytes(row: &PlannedRow) -> usize {
    let keys = row.keys.iter().flat_map(|(key, value)| [key, value]);
    let conditions = row.expect.iter().map(|expect| expect.condition.to_string().len());
    keys.chain(&row.tiers).chain(&row.runs_on).map(String::len).chain(conditions).sum()
}
