//! The `rows` section: a list, axes, or the matrix files that the project already has.
//!
//! | Module | Job |
//! |---|---|
//! | [`row`], [`keys`] | Reads one row |
//! | [`axes`] | Multiplies axes, and applies `include` and `exclude` as GitHub does |
//! | [`file`] | Finds the rows in a matrix file or a workflow |
//! | [`set`] | Collects rows, so that one which is listed twice is one row |
//! | [`lookup`] | Finds the row that a job stands for |

mod axes;
mod file;
mod keys;
mod lookup;
mod row;
mod set;

use std::time::Duration;

use indexmap::IndexMap;
use serde_json::{Value, json};

pub use file::MatrixFile;
pub(super) use file::given_rows;
pub(super) use lookup::{named_by, nearest, resolve};

use super::Reader;
use super::values::RawCondition;
use crate::condition::Vocabulary;
use crate::diagnostic::{InputError, SpanError};
use crate::plan::PlannedRow;
use crate::plan::conventions::LabelWords;
use crate::text::suggestion;
use crate::yaml::{Node, Placed, Shape, Typed, mapping};
use axes::{Axes, Include};
use row::{RowSource, Settings};
use set::RowSet;

pub(super) struct RowsSection(Box<RowSettings>);

impl Typed for RowsSection {
    /// A path or a list is short for a mapping with nothing else in it.
    fn read(node: &Node) -> Result<Self, SpanError> {
        let is_path = |item: &Node| {
            let text = item.text().unwrap_or_default();
            text.contains(['.', '/'])
        };
        let mut settings = RowSettings::default();
        match &node.shape {
            Shape::Map(_) => settings = node.read()?,
            Shape::Scalar(_) => settings.file = Some(node.read()?),
            Shape::List(items) if items.iter().all(is_path) => settings.file = Some(node.read()?),
            Shape::Null | Shape::List(_) => settings.include = Some(node.read()?),
        }
        Ok(Self(Box::new(settings)))
    }

    fn schema() -> Value {
        let mut schema = RowSettings::schema();
        schema["type"] = json!(["string", "array", "object", "null"]);
        schema["items"] = row::schema();
        schema["items"]["type"] = json!(["object", "string"]);
        schema
    }
}

mapping! {
    struct RowSettings {
        /// Matrix files that the project already has, or WORKFLOW#JOB: one, a list, or some for each tier.
        file: Files,
        /// The values of each key. Every combination is a row.
        axes: Node,
        /// Further rows. One that names only some of the axes adds its other keys to the rows that it matches.
        include: RowList,
        /// Keys and values of rows to leave out.
        exclude: Vec<Node>,
        /// The keys that form a row's id.
        id: Vec<Placed<String>>,
        /// Runner labels, in which {KEY} is the row's value.
        runs_on: Vec<String>,
        /// For each key, what its values are called in `runs_on`. "*" stands for any other value.
        labels: IndexMap<String, Placed<IndexMap<String, String>>>,
        /// A condition that every runner must meet.
        expect: RawCondition,
        /// The rows that meet this condition do not vote.
        optional: RawCondition,
        /// Whether keys such as GPU and DRIVER_MODE are checked against the probe. They are by default.
        check_keys: bool,
        /// What starting a job costs, for the rows that do not say.
        startup: Duration,
    }
}

/// Rows, which are read once the rest of the section is known.
struct RowList(Node);

impl Typed for RowList {
    fn read(node: &Node) -> Result<Self, SpanError> {
        node.read().map(Self)
    }

    fn schema() -> Value {
        json!({"type": ["array", "null"], "items": row::schema()})
    }
}

/// Each file's name, with the tier that the config puts its rows in.
struct Files(Vec<(Option<String>, String)>);

impl Typed for Files {
    fn read(node: &Node) -> Result<Self, SpanError> {
        let mut files = Vec::new();
        if let Shape::Map(_) = node.shape {
            for (tier, names) in node.read::<IndexMap<String, Vec<String>>>()? {
                files.extend(names.into_iter().map(|name| (Some(tier.clone()), name)));
            }
        } else {
            files.extend(node.read::<Vec<String>>()?.into_iter().map(|name| (None, name)));
        }
        Ok(Self(files))
    }

    fn schema() -> Value {
        json!({"anyOf": [Vec::<String>::schema(), IndexMap::<String, Vec<String>>::schema()]})
    }
}

pub(super) fn parse(
    RowsSection(section): &RowsSection,
    reader: &Reader,
) -> Result<Vec<PlannedRow>, InputError> {
    let locate = |error| reader.document.locate(error);
    let mut errors = Vec::new();
    let settings = section.settings(reader, &mut errors);
    let mut rows = RowSet::new(&settings);
    for node in section.exclude.iter().flatten() {
        errors.extend(rows.exclude(node).map_err(locate).err());
    }

    let mut source_errors = Vec::new();
    for (tier, name) in section.file.iter().flat_map(|Files(files)| files) {
        let mut file = MatrixFile::parse(name);
        file.path = reader.config.folder().join(file.path);
        source_errors.extend(file::add_for_config(&mut rows, &file, tier.as_deref(), reader).err());
    }
    let included = section.include.as_ref().map_or(&[][..], |RowList(list)| list.items());
    let mut further: Vec<_> = included.iter().collect();
    if let Some(axes) = &section.axes {
        match add_product(&mut rows, axes, included, reader) {
            Ok(left_over) => further = left_over,
            Err(error) => source_errors.push(error),
        }
    }
    let unused = rows.end_exclusions();
    if source_errors.is_empty() {
        errors
            .extend(unused.iter().map(|node| locate(node.error("this `exclude` matches no row"))));
    }
    let mistakes_without_rows = errors.len();
    errors.extend(source_errors);
    errors.extend(rows.add_list(further, &RowSource::default(), reader).err());

    // A row with a mistake is not among the rows, and may be the only one with some key.
    let has_every_row = errors.len() == mistakes_without_rows;
    let rows = rows.into_rows();
    if has_every_row {
        errors.extend(section.check_key_names(&rows, reader));
    }
    InputError::join(errors)?;
    Ok(rows)
}

/// Adds a row for each combination of the axes in `node`. Gives those of `included` that extend none of them.
fn add_product<'a>(
    rows: &mut RowSet,
    node: &'a Node,
    included: &'a [Node],
    reader: &Reader,
) -> Result<Vec<&'a Node>, InputError> {
    let locate = |error| reader.document.locate(error);
    let entries = node.entries().map_err(locate)?;
    let axes = Axes::new(entries.iter(), included.len()).map_err(locate)?;
    let (mut extensions, mut left_over) = (Vec::new(), Vec::new());
    for (place, node) in included.iter().enumerate() {
        match Include::new(node, &axes) {
            Ok(include) if include.is_partial(&axes) && !row::stands_alone(node) => {
                extensions.push((place, include));
            }
            // One that is no mapping is refused later, as a row.
            _ => left_over.push(place),
        }
    }
    let (places, mut extensions): (Vec<_>, Vec<_>) = extensions.into_iter().unzip();
    for combination in axes.combinations() {
        let plain = reader.row(&combination, rows.settings, &RowSource::default())?;
        if rows.is_excluded(&plain) {
            continue;
        }
        // History hangs on the id, so the added keys stay out of it.
        let source = RowSource { id: Some(&plain.id), ..RowSource::default() };
        let row =
            reader.row(&axes::extended(combination, &mut extensions), rows.settings, &source)?;
        rows.insert(row, &source, node).map_err(locate)?;
    }
    for (place, extension) in places.into_iter().zip(extensions) {
        if !extension.is_used {
            left_over.push(place);
        }
    }
    left_over.sort_unstable();
    Ok(left_over.into_iter().map(|place| &included[place]).collect())
}

impl RowSettings {
    /// A condition with a mistake goes to `errors`, and the rows are read without it.
    fn settings(&self, reader: &Reader, errors: &mut Vec<InputError>) -> Settings {
        let mut condition = |raw: &Option<RawCondition>| {
            reader.condition(raw.as_ref()).unwrap_or_else(|error| {
                errors.push(reader.document.locate(error));
                None
            })
        };
        let labels = self.labels.iter().flatten();
        Settings {
            id_keys: self.id.iter().flatten().map(|key| key.value.clone()).collect(),
            runs_on: self.runs_on.clone().unwrap_or_default(),
            labels: labels
                .map(|(key, words)| (key.clone(), words.value.clone()))
                .collect::<LabelWords>(),
            expect: condition(&self.expect),
            optional: condition(&self.optional),
            startup: self.startup,
            trusts_keys: self.check_keys == Some(false),
        }
    }

    /// The settings were read before the rows' keys were known, so their use of keys is checked last.
    fn check_key_names(&self, rows: &[PlannedRow], reader: &Reader) -> Vec<InputError> {
        let row_keys = super::row_keys(rows);
        let vocabulary = Vocabulary { row_keys: row_keys.clone(), ..reader.vocabulary.clone() };
        let knowing_keys = Reader { vocabulary, ..*reader };
        let mut errors = Vec::new();
        for raw in [self.expect.as_ref(), self.optional.as_ref()] {
            // Any other mistake in it has been listed.
            if reader.condition(raw).is_ok() {
                errors.extend(knowing_keys.condition(raw).err());
            }
        }
        let keys = row_keys.unwrap_or_default();
        let unknown = |key: &str| format!("no row has the key `{key}`");
        let help = |key: &str| suggestion(key, keys.iter().map(String::as_str));
        for key in self.id.iter().flatten().filter(|key| !keys.contains(&key.value)) {
            errors.push(key.error(unknown(&key.value)).help(help(&key.value)));
        }
        for (key, words) in self.labels.iter().flatten().filter(|(key, _)| !keys.contains(key)) {
            errors.push(words.error(unknown(key)).help(help(key)));
        }
        errors.into_iter().map(|error| reader.document.locate(error)).collect()
    }
}
