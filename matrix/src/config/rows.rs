//! The `rows` section: a list, axes, or the matrix file that the project already has.

use std::path::Path;

use super::{Config, Reader, check_name, launch};
use crate::condition::Condition;
use crate::diagnostic::{InputError, Mistake};
use crate::facts::FactSheet;
use crate::plan::{Keys, PlannedRow, Requirement, conventions};
use crate::text::closest;
use crate::yaml::{Document, Fields, Node, Shape};

const MAX_ROWS: usize = 10_000;
/// Any other key of a row is one of its own, for `row.KEY`.
pub(super) const ROW_FIELDS: &[&str] =
    &["id", "runs_on", "tiers", "suites", "expect", "required", "facts", "outside_ci"];
pub(super) const SECTION_FIELDS: &[&str] =
    &["file", "axes", "include", "exclude", "id", "runs_on", "expect", "optional", "check_keys"];
/// The groups of a matrix file that name a platform. Any other group is a tier.
const PLATFORMS: [&str; 2] = ["linux", "windows"];

/// What the section says about all of its rows.
#[derive(Default)]
pub(super) struct Settings {
    id_keys: Vec<String>,
    runs_on: Vec<String>,
    expect: Option<Condition>,
    optional: Option<Condition>,
    trusts_keys: bool,
}

pub(super) fn parse(section: &Node, reader: &Reader) -> Result<Vec<PlannedRow>, InputError> {
    let locate = |mistake| reader.document.locate(mistake);
    let from_file = |file: &str, settings| {
        read_matrix_file(&reader.config.folder().join(file), reader.config, settings)
    };
    let mut rows = Rows::new(reader);
    match &section.shape {
        Shape::Scalar(file) => return from_file(file, &Settings::default()),
        Shape::Null | Shape::List(_) => rows.add_list(section, &Settings::default(), &[])?,
        Shape::Map(_) => {
            let fields = section.fields(SECTION_FIELDS).map_err(locate)?;
            let settings = settings(&fields, reader).map_err(locate)?;
            if let Some(file) = fields.read("file", Node::text).map_err(locate)? {
                rows.rows = from_file(file, &settings)?;
            }
            if let Some(axes) = fields.get("axes") {
                rows.add_product(axes, &settings)?;
            }
            for excluded in fields.get("exclude").map_or(&[][..], Node::items) {
                rows.exclude(excluded).map_err(locate)?;
            }
            if let Some(included) = fields.get("include") {
                rows.add_list(included, &settings, &[])?;
            }
            check_key_names(&fields, &rows.rows, reader).map_err(locate)?;
        }
    }
    Ok(rows.rows)
}

fn settings(fields: &Fields, reader: &Reader) -> Result<Settings, Mistake> {
    Ok(Settings {
        id_keys: fields.read("id", Node::texts)?.unwrap_or_default(),
        runs_on: fields.read("runs_on", Node::texts)?.unwrap_or_default(),
        expect: fields.read("expect", |node| reader.condition(node))?,
        optional: fields.read("optional", |node| reader.condition(node))?,
        trusts_keys: fields.read("check_keys", Node::flag)? == Some(false),
    })
}

/// The settings were read before the rows' keys were known, so their use of keys is checked last.
fn check_key_names(fields: &Fields, rows: &[PlannedRow], reader: &Reader) -> Result<(), Mistake> {
    let config =
        Config { rows: rows.to_vec(), custom: reader.config.custom.clone(), ..Config::default() };
    let informed = Reader::new(reader.document, &config);
    settings(fields, &informed)?;
    let keys = informed.vocabulary.row_keys.unwrap_or_default();
    for node in fields.get("id").map_or(&[][..], Node::items) {
        let key = node.text()?;
        if !keys.iter().any(|known| known == key) {
            let help = crate::text::suggestion(key, keys.iter().map(String::as_str));
            return Err(node.mistake(format!("no row has the key `{key}`")).help(help));
        }
    }
    Ok(())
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
        .into_iter()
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
    rows: Vec<PlannedRow>,
}

impl<'a> Rows<'a> {
    fn new(reader: &'a Reader<'a>) -> Self {
        Self { reader, rows: Vec::new() }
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
        let mut product = vec![Vec::new()];
        for (key, values) in axes.entries().map_err(|mistake| self.locate(mistake))? {
            if values.items().is_empty() {
                return Err(self.locate(key.mistake("this axis has no values")));
            }
            if product.len() * values.items().len() > MAX_ROWS {
                return Err(
                    self.locate(key.mistake(format!("the axes make more than {MAX_ROWS} rows")))
                );
            }
            let extended = |entries: &Vec<_>, value: &Node| {
                [entries.clone(), vec![(key.clone(), value.clone())]].concat()
            };
            product = product
                .iter()
                .flat_map(|entries| values.items().iter().map(|value| extended(entries, value)))
                .collect();
        }
        product.iter().try_for_each(|entries| {
            let row = self.row(entries, settings, &[])?;
            self.add(row, axes).map_err(|mistake| self.locate(mistake))
        })
    }

    fn exclude(&mut self, node: &Node) -> Result<(), Mistake> {
        let mut excluded = Keys::new();
        flatten("", node, &mut excluded)?;
        let before = self.rows.len();
        self.rows
            .retain(|row| !excluded.iter().all(|(key, value)| row.keys.get(key) == Some(value)));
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
        let Some(twin) = self.rows.iter_mut().find(|known| known.id.eq_ignore_ascii_case(&row.id))
        else {
            self.rows.push(row);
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

    fn fields<'n>(
        &self,
        entries: &'n [(Node, Node)],
        settings: &Settings,
        groups: &[&str],
    ) -> Result<(PlannedRow, Option<&'n str>), Mistake> {
        let mut row = PlannedRow::new(String::new(), Keys::new());
        let mut facts_file = None;
        for &group in groups {
            if PLATFORMS.contains(&group) {
                row.keys.insert(conventions::PLATFORM.into(), group.into());
            } else {
                row.tiers.push(group.into());
            }
        }
        for (key, value) in entries {
            match key.text()? {
                "id" => {
                    check_name(value.text()?).map_err(|cause| value.mistake(cause))?;
                    value.text()?.clone_into(&mut row.id);
                }
                "runs_on" => row.runs_on = value.texts()?,
                "tiers" => row.tiers = value.texts()?,
                "suites" => row.suites = self.reader.suite_names(value)?,
                "expect" => row.expect.push(self.reader.condition(value)?.into()),
                "required" => row.required = value.flag()?,
                "facts" => facts_file = Some(value.text()?),
                "outside_ci" => row.outside_ci = value.flag()?,
                name if self.is_our_config() && launch::ROW_FIELDS.contains(&name) => {
                    row.launch.set(name, value)?;
                }
                name => {
                    self.refuse_typo(key, name)?;
                    flatten(name, value, &mut row.keys)?;
                }
            }
        }
        row.outside_ci |= row.launch.route.is_some();
        if row.id.is_empty() {
            row.id = conventions::id(&row.keys, &settings.id_keys);
        }
        if row.runs_on.is_empty() {
            row.runs_on =
                settings.runs_on.iter().map(|label| conventions::fill(label, &row.keys)).collect();
        }
        Ok((row, facts_file))
    }

    fn is_our_config(&self) -> bool {
        self.reader
            .config
            .path
            .as_ref()
            .is_some_and(|path| path.display().to_string() == self.reader.document.name)
    }

    /// In our own config, a key that is nearly one of ours is a typo, unless its capitals mark it as the row's own.
    fn refuse_typo(&self, key: &Node, name: &str) -> Result<(), Mistake> {
        let may_be_typo = self.is_our_config() && name.contains(char::is_lowercase);
        match closest(name, ROW_FIELDS.iter().chain(launch::ROW_FIELDS).copied()) {
            Some(meant)
                if may_be_typo
                    && strsim::osa_distance(&name.to_lowercase(), meant) <= meant.len() / 4 =>
            {
                Err(key
                    .mistake(format!("unknown key `{name}`"))
                    .help(format!("did you mean `{meant}`?")))
            }
            _ => Ok(()),
        }
    }
}

/// Nested keys are joined with dots: `ENV: {MODE: x}` is `ENV.MODE`.
fn flatten(name: &str, value: &Node, keys: &mut Keys) -> Result<(), Mistake> {
    match &value.shape {
        Shape::Null => {}
        Shape::Scalar(_) | Shape::List(_) => {
            drop(keys.insert(name.to_owned(), value.texts()?.join(",")));
        }
        Shape::Map(entries) => {
            for (key, inner) in entries {
                flatten(format!("{name}.{}", key.text()?).trim_start_matches('.'), inner, keys)?;
            }
        }
    }
    Ok(())
}
