//! The `rows` section: a list, axes, or the matrix file that the project already has.

use std::path::Path;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::launch::LaunchKeys;
use super::values::{Name, RawCondition};
use super::{Config, Reader, check_name};
use crate::condition::{Condition, Vocabulary};
use crate::diagnostic::{InputError, Mistake};
use crate::facts::FactSheet;
use crate::files::MAX_TEXT_BYTES;
use crate::plan::{Keys, PlannedRow, Requirement, conventions};
use crate::text::closest;
use crate::yaml::{Document, Mapping, Node, Placed, Shape, Typed, mapping};

const MAX_ROWS: usize = 10_000;
/// The groups of a matrix file that name a platform. Any other group is a tier.
const PLATFORMS: [&str; 2] = ["linux", "windows"];

pub(super) enum RowsSection {
    File(String),
    List(RowList),
    Settings(Box<RowSettings>),
}

impl Typed for RowsSection {
    fn read(node: &Node) -> Result<Self, Mistake> {
        match node.shape {
            Shape::Scalar(_) => node.read().map(Self::File),
            Shape::Null | Shape::List(_) => node.read().map(Self::List),
            Shape::Map(_) => node.read().map(|settings| Self::Settings(Box::new(settings))),
        }
    }

    fn schema() -> Value {
        json!({"anyOf": [{"type": "string"}, RowList::schema(), RowSettings::schema()]})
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

mapping! {
    /// Any other key of a row is one of its own, for `row.KEY`.
    struct RowKeys {
        /// Names the row in reports, artifacts and history. The default is made from its own keys.
        id: Name,
        /// The runner's labels.
        runs_on: Vec<String>,
        /// The tiers that it is in. The default is every tier.
        tiers: Vec<String>,
        /// The suites that it must report. The default is all.
        suites: Vec<Placed<String>>,
        /// A condition that the runner must meet.
        expect: RawCondition,
        /// Whether the row votes. It does by default.
        required: bool,
        /// A file of declared facts, used in place of a probe.
        facts: String,
        /// Whether a report from outside CI can fill the row.
        outside_ci: bool,
    }
}

/// Rows, which are read once the rest of the section is known.
pub(super) struct RowList(Node);

impl Typed for RowList {
    fn read(node: &Node) -> Result<Self, Mistake> {
        node.read().map(Self)
    }

    fn schema() -> Value {
        let mut properties = RowKeys::properties();
        properties.extend(LaunchKeys::properties());
        json!({"type": ["array", "null"], "items": {"type": "object", "properties": properties}})
    }
}

/// What the section says about all of its rows.
#[derive(Default)]
pub(super) struct Settings {
    id_keys: Vec<String>,
    runs_on: Vec<String>,
    expect: Option<Condition>,
    optional: Option<Condition>,
    trusts_keys: bool,
}

pub(super) fn parse(section: &RowsSection, reader: &Reader) -> Result<Vec<PlannedRow>, InputError> {
    let locate = |mistake| reader.document.locate(mistake);
    let from_file = |file: &str, settings| {
        read_matrix_file(&reader.config.folder().join(file), reader.config, settings)
    };
    let mut rows = Rows::new(reader);
    match section {
        RowsSection::File(file) => return from_file(file, &Settings::default()),
        RowsSection::List(RowList(list)) => rows.add_list(list, &Settings::default(), &[])?,
        RowsSection::Settings(section) => {
            let settings = section.settings(reader).map_err(locate)?;
            if let Some(file) = &section.file {
                let listed = from_file(file, &settings)?.into_iter();
                rows.rows.extend(listed.map(|row| (row.id.to_ascii_lowercase(), row)));
            }
            if let Some(axes) = &section.axes {
                rows.add_product(axes, &settings)?;
            }
            for excluded in section.exclude.iter().flatten() {
                rows.exclude(excluded).map_err(locate)?;
            }
            if let Some(RowList(included)) = &section.include {
                rows.add_list(included, &settings, &[])?;
            }
            section.check_key_names(&rows).map_err(locate)?;
        }
    }
    Ok(rows.rows.into_values().collect())
}

impl RowSettings {
    fn settings(&self, reader: &Reader) -> Result<Settings, Mistake> {
        Ok(Settings {
            id_keys: self.id.iter().flatten().map(|key| key.value.clone()).collect(),
            runs_on: self.runs_on.clone().unwrap_or_default(),
            expect: reader.condition(self.expect.as_ref())?,
            optional: reader.condition(self.optional.as_ref())?,
            trusts_keys: self.check_keys == Some(false),
        })
    }

    /// The settings were read before the rows' keys were known, so their use of keys is checked last.
    fn check_key_names(&self, Rows { reader, rows, .. }: &Rows) -> Result<(), Mistake> {
        let row_keys = super::row_keys(rows.values());
        let vocabulary = Vocabulary { row_keys: row_keys.clone(), ..reader.vocabulary.clone() };
        self.settings(&Reader { vocabulary, ..**reader })?;
        let keys = row_keys.unwrap_or_default();
        match self.id.iter().flatten().find(|key| !keys.contains(&key.value)) {
            Some(key) => Err(key
                .mistake(format!("no row has the key `{}`", key.value))
                .help(crate::text::suggestion(&key.value, keys.iter().map(String::as_str)))),
            None => Ok(()),
        }
    }
}

pub(super) fn read_matrix_file(
    path: &Path,
    config: &Config,
    settings: &Settings,
) -> Result<Vec<PlannedRow>, InputError> {
    let document = Document::read(path)?;
    let tree = document.tree()?;
    if tree.get("rows").is_some() {
        return Ok(Config::from_document(&document, path)?.rows);
    }
    let reader = Reader::new(&document, config);
    let mut rows = Rows::new(&reader);
    rows.add_groups(&tree, settings, &[])?;
    if rows.rows.is_empty() && !matches!(tree.shape, Shape::List(_)) {
        let help = "expected a list of rows, alone or under platforms and tiers such as `linux: {nightly: [...]}`";
        return Err(document.locate(tree.mistake("this file holds no rows").help(help)));
    }
    Ok(rows
        .rows
        .into_values()
        .map(|row| PlannedRow { listed_in: Some(path.to_owned()), ..row })
        .collect())
}

/// The row that an id or a JSON object names: the config's, if it has it, or else a new one.
pub(super) fn named_by(argument: &Document, config: &Config) -> Result<PlannedRow, InputError> {
    let locate = |mistake| argument.locate(mistake);
    let known = |id: &str| config.rows.iter().find(|row| row.id == id).cloned();
    if !argument.text.starts_with('{') {
        let id = &argument.text;
        check_name(id).map_err(|cause| locate(Mistake::new(0..id.len(), cause)))?;
        return Ok(known(id).unwrap_or_else(|| PlannedRow::new(id.clone(), Keys::new())));
    }
    let reader = Reader::new(argument, config);
    let given = Rows::new(&reader).row(
        argument.tree()?.entries().map_err(locate)?,
        &Settings::default(),
        &[],
    )?;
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
    /// By id, in lower case.
    rows: IndexMap<String, PlannedRow>,
}

impl<'a> Rows<'a> {
    fn new(reader: &'a Reader<'a>) -> Self {
        Self { reader, rows: IndexMap::new() }
    }

    fn locate(&self, mistake: Mistake) -> InputError {
        self.reader.document.locate(mistake)
    }

    /// Adds each list of mappings in `node`, under the keys that lead to it.
    fn add_groups(
        &mut self,
        node: &Node,
        settings: &Settings,
        groups: &[&str],
    ) -> Result<(), InputError> {
        match &node.shape {
            Shape::Map(entries) => entries.iter().try_for_each(|(key, value)| {
                let group = key.text().map_err(|mistake| self.locate(mistake))?;
                let inner =
                    if group == "include" { groups.to_vec() } else { [groups, &[group]].concat() };
                self.add_groups(value, settings, &inner)
            }),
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
        list.items().iter().try_for_each(|item| {
            let row = self.row(
                item.entries().map_err(|mistake| self.locate(mistake))?,
                settings,
                groups,
            )?;
            self.add(row, item).map_err(|mistake| self.locate(mistake))
        })
    }

    fn add_product(&mut self, axes: &Node, settings: &Settings) -> Result<(), InputError> {
        let entries = axes.entries().map_err(|mistake| self.locate(mistake))?;
        let (mut count, mut bytes_of_a_row) = (1, 0);
        for (key, values) in entries {
            count *= values.items().len();
            bytes_of_a_row += key.bytes() + values.bytes() / values.items().len().max(1);
            let refusal = match count {
                0 => "this axis has no values".to_owned(),
                _ if count > MAX_ROWS => format!("the axes make more than {MAX_ROWS} rows"),
                _ if (count * bytes_of_a_row) as u64 > MAX_TEXT_BYTES => {
                    format!("the axes make more than {} MiB of rows", MAX_TEXT_BYTES >> 20)
                }
                _ => continue,
            };
            return Err(self.locate(key.mistake(refusal)));
        }
        (0..count).try_for_each(|number| {
            // The last axis changes fastest.
            let mut stride = count;
            let chosen = entries.iter().map(|(key, values)| {
                let values = values.items();
                stride /= values.len();
                (key.clone(), values[number / stride % values.len()].clone())
            });
            let row = self.row(&chosen.collect::<Vec<_>>(), settings, &[])?;
            self.add(row, axes).map_err(|mistake| self.locate(mistake))
        })
    }

    fn exclude(&mut self, node: &Node) -> Result<(), Mistake> {
        let mut excluded = Keys::new();
        flatten("", node, &mut excluded)?;
        let before = self.rows.len();
        self.rows
            .retain(|_, row| !excluded.iter().all(|(key, value)| row.keys.get(key) == Some(value)));
        if excluded.is_empty() || self.rows.len() == before {
            return Err(node.mistake("this `exclude` matches no row"));
        }
        Ok(())
    }

    /// A row that several tiers list is one row.
    fn add(&mut self, row: PlannedRow, place: &Node) -> Result<(), Mistake> {
        if self.rows.len() >= MAX_ROWS {
            return Err(place.mistake(format!("more than {MAX_ROWS} rows")));
        }
        let name = row.id.to_ascii_lowercase();
        let Some(twin) = self.rows.get_mut(&name) else {
            self.rows.insert(name, row);
            return Ok(());
        };
        let shares_a_tier =
            row.tiers.is_empty() || row.tiers.iter().any(|tier| twin.is_in_tier(tier));
        if shares_a_tier || twin.keys != row.keys {
            return Err(place
                .mistake(format!("duplicate row `{}`", row.id))
                .help("each row needs an id of its own"));
        }
        twin.tiers.extend(row.tiers);
        Ok(())
    }

    fn row(
        &self,
        entries: &[(Node, Node)],
        settings: &Settings,
        groups: &[&str],
    ) -> Result<PlannedRow, InputError> {
        let (mut row, facts_file) =
            self.fields(entries, settings, groups).map_err(|mistake| self.locate(mistake))?;
        if let Some(file) = facts_file {
            let path = self.reader.config.folder().join(file);
            (row.declared, row.declared_in) = (Some(FactSheet::read(&path)?.facts), Some(path));
        }
        if !settings.trusts_keys {
            row.expect.extend(conventions::requirements(&row.keys));
        }
        row.expect.extend(settings.expect.clone().map(Requirement::from));
        if settings.optional.as_ref().is_some_and(|optional| optional.holds(&row.facts())) {
            row.required = false;
        }
        Ok(row)
    }

    /// The row as its keys have it, and the file of its declared facts.
    fn fields(
        &self,
        entries: &[(Node, Node)],
        settings: &Settings,
        groups: &[&str],
    ) -> Result<(PlannedRow, Option<String>), Mistake> {
        let mut row = PlannedRow::new(String::new(), Keys::new());
        for &group in groups {
            if PLATFORMS.contains(&group) {
                row.keys.insert(conventions::PLATFORM.into(), group.into());
            } else {
                row.tiers.push(group.into());
            }
        }
        let (mut known, mut launch, is_ours) =
            (RowKeys::default(), LaunchKeys::default(), self.is_our_config());
        for (key, value) in entries {
            let name = key.text()?;
            if !(known.set(name, value)? || is_ours && launch.set(name, value)?) {
                if is_ours {
                    refuse_typo(key, name)?;
                }
                flatten(name, value, &mut row.keys)?;
            }
        }
        row.id =
            known.id.map_or_else(|| conventions::id(&row.keys, &settings.id_keys), |Name(id)| id);
        row.runs_on = known.runs_on.filter(|labels| !labels.is_empty()).unwrap_or_else(|| {
            settings.runs_on.iter().map(|label| conventions::fill(label, &row.keys)).collect()
        });
        row.tiers = known.tiers.unwrap_or(row.tiers);
        row.suites = self.reader.suite_names(&known.suites.unwrap_or_default())?;
        row.expect.extend(self.reader.condition(known.expect.as_ref())?.map(Requirement::from));
        row.required = known.required.unwrap_or(true);
        row.outside_ci = known.outside_ci == Some(true) || launch.launch.is_some();
        row.launch = launch.into();
        Ok((row, known.facts))
    }

    fn is_our_config(&self) -> bool {
        self.reader
            .config
            .path
            .as_ref()
            .is_some_and(|path| path.display().to_string() == self.reader.document.name)
    }
}

/// In our own config, a key that is nearly one of ours is a typo, unless its capitals mark it as the row's own.
fn refuse_typo(key: &Node, name: &str) -> Result<(), Mistake> {
    let is_near =
        |meant: &&str| strsim::osa_distance(&name.to_lowercase(), meant) <= meant.len() / 4;
    let ours = RowKeys::KEYS.iter().chain(LaunchKeys::KEYS).copied();
    match name.contains(char::is_lowercase).then(|| closest(name, ours)).flatten().filter(is_near) {
        Some(meant) => Err(key
            .mistake(format!("unknown key `{name}`"))
            .help(format!("did you mean `{meant}`?"))),
        None => Ok(()),
    }
}

/// Nested keys are joined with dots: `ENV: {MODE: x}` is `ENV.MODE`.
fn flatten(name: &str, value: &Node, keys: &mut Keys) -> Result<(), Mistake> {
    match &value.shape {
        Shape::Null => {}
        Shape::Scalar(_) | Shape::List(_) => {
            drop(keys.insert(name.to_owned(), value.read::<Vec<String>>()?.join(",")));
        }
        Shape::Map(entries) => {
            for (key, inner) in entries {
                flatten(format!("{name}.{}", key.text()?).trim_start_matches('.'), inner, keys)?;
            }
        }
    }
    Ok(())
}
