//! One row: the keys that are ours, and the row's own.

use std::path::PathBuf;
use std::time::Duration;

use super::axes::Entries;
use super::keys::{flatten, typed};
use crate::condition::Condition;
use crate::config::launch::LaunchKeys;
use crate::config::values::{Name, RawCondition};
use crate::config::{Reader, declared_facts};
use crate::diagnostic::{InputError, SpanError};
use crate::plan::conventions::{self, LabelWords};
use crate::plan::{Keys, PlannedRow, Requirement};
use crate::text::closest;
use crate::yaml::{Mapping, Node, Placed, mapping};

/// The groups of a matrix file that name a platform. Any other group is a tier.
pub(super) const PLATFORMS: [&str; 2] = ["linux", "windows"];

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
        /// What starting its job costs, for a budget. A time that the history has measured is used instead.
        startup: Duration,
    }
}

pub(super) fn schema() -> serde_json::Value {
    let mut properties = RowKeys::properties();
    properties.extend(LaunchKeys::properties());
    serde_json::json!({"type": "object", "properties": properties})
}

/// What the section says about all of its rows.
#[derive(Default)]
pub(super) struct Settings {
    pub(super) id_keys: Vec<String>,
    pub(super) runs_on: Vec<String>,
    pub(super) labels: LabelWords,
    pub(super) expect: Option<Condition>,
    pub(super) optional: Option<Condition>,
    pub(super) startup: Option<Duration>,
    pub(super) trusts_keys: bool,
}

/// Where a row is written.
#[derive(Default)]
pub(super) struct RowSource<'a> {
    /// The keys of the matrix file that lead to it.
    pub(super) groups: &'a [&'a str],
    pub(super) file: Option<PathBuf>,
    /// Tells one list from another. No list may have a row twice.
    pub(super) list: usize,
    /// Its id, where that is not to be made from all of its keys.
    pub(super) id: Option<&'a str>,
}

/// Whether a row names itself or its machine, and so cannot be meant to extend others.
pub(super) fn stands_alone(row: &Node) -> bool {
    ["id", "launch", "facts"].into_iter().any(|key| row.get(key).is_some())
}

/// A row with only its id and its own keys.
pub(super) fn own_keys(entries: &Entries) -> Result<PlannedRow, SpanError> {
    let mut row = PlannedRow::new(String::new(), Keys::new());
    for &(key, value) in entries {
        if !RowKeys::KEYS.contains(&key.text()?) || is_own_startup(key.text()?, value) {
            add_own_key(&mut row, key.text()?, value)?;
        }
    }
    let id = entries.iter().find(|(key, _)| key.text() == Ok("id"));
    row.id = match id {
        Some((_, id)) => own_id(&mut row, id.read()?),
        None => conventions::id(&row.keys, &[]),
    };
    Ok(row)
}

/// A matrix may have an axis such as `startup: [cold, warm]`, which is no time.
fn is_own_startup(name: &str, value: &Node) -> bool {
    name == "startup"
        && !value.text().is_ok_and(|text| text.starts_with(|c: char| c.is_ascii_digit()))
}

fn add_own_key(row: &mut PlannedRow, name: &str, value: &Node) -> Result<(), SpanError> {
    row.values.insert(name.to_owned(), typed(value));
    flatten(name, value, &mut row.keys)
}

fn own_id(row: &mut PlannedRow, Name(id): Name) -> String {
    row.values.insert("id".to_owned(), id.as_str().into());
    id
}

impl Reader<'_> {
    pub(super) fn row(
        &self,
        entries: &Entries,
        settings: &Settings,
        source: &RowSource,
    ) -> Result<PlannedRow, InputError> {
        let (mut row, facts_file) =
            self.fields(entries, settings, source).map_err(|error| self.document.locate(error))?;
        if let Some(file) = facts_file {
            let path = self.config.folder().join(file);
            row.declared = Some(declared_facts(&(self.read_text)(&path)?, &path)?);
            row.declared_in = Some(path);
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
        entries: &Entries,
        settings: &Settings,
        source: &RowSource,
    ) -> Result<(PlannedRow, Option<String>), SpanError> {
        let mut row = PlannedRow::new(String::new(), Keys::new());
        row.listed_in.extend(source.file.clone());
        for &group in source.groups {
            if let Some(platform) =
                PLATFORMS.into_iter().find(|platform| platform.eq_ignore_ascii_case(group))
            {
                row.keys.insert(conventions::PLATFORM.into(), platform.into());
            } else {
                row.tiers.push(group.into());
            }
        }
        if row.tiers.len() > 1 {
            // Under `wheels: {nightly: [...]}`, only `wheels/nightly` selects that one list.
            row.tiers.push(row.tiers.join("/"));
        }
        let (mut known, mut launch, is_ours) =
            (RowKeys::default(), LaunchKeys::default(), self.is_our_config());
        let each = entries.iter().map(|&(key, value)| {
            let name = key.text()?;
            if is_own_startup(name, value)
                || !(known.set(name, value)? || is_ours && launch.set(name, value)?)
            {
                if is_ours && name != "startup" {
                    refuse_typo(key, name)?;
                }
                add_own_key(&mut row, name, value)?;
            }
            Ok(())
        });
        let keys_read = SpanError::gather(each);
        let named = SpanError::both(
            self.suite_names(&known.suites.unwrap_or_default()),
            self.condition(known.expect.as_ref()),
        );
        let (_, (suites, expect)) = SpanError::both(keys_read, named)?;
        row.id = match (known.id, source.id) {
            (Some(id), _) => own_id(&mut row, id),
            (None, Some(id)) => id.to_owned(),
            (None, None) => conventions::id(&row.keys, &settings.id_keys),
        };
        row.runs_on = known.runs_on.filter(|labels| !labels.is_empty()).unwrap_or_else(|| {
            settings
                .runs_on
                .iter()
                .map(|label| conventions::fill(label, &row.keys, &settings.labels))
                .collect()
        });
        row.tiers = known.tiers.unwrap_or(row.tiers);
        row.suites = suites;
        row.expect.extend(expect.map(Requirement::from));
        row.required = known.required.unwrap_or(true);
        row.outside_ci = known.outside_ci == Some(true) || launch.launch.is_some();
        row.startup = known.startup.or(settings.startup);
        row.launch = launch.into();
        Ok((row, known.facts))
    }

    fn is_our_config(&self) -> bool {
        self.config
            .path
            .as_ref()
            .is_some_and(|path| path.display().to_string() == self.document.name)
    }
}

/// In our own config, a key that is nearly one of ours is a typo, unless its capitals mark it as the row's own.
fn refuse_typo(key: &Node, name: &str) -> Result<(), SpanError> {
    let is_near =
        |meant: &&str| strsim::osa_distance(&name.to_lowercase(), meant) <= meant.len() / 4;
    let ours = RowKeys::KEYS.iter().chain(LaunchKeys::KEYS).copied();
    match name.contains(char::is_lowercase).then(|| closest(name, ours)).flatten().filter(is_near) {
        Some(meant) => {
            Err(key.error(format!("unknown key `{name}`")).help(format!("did you mean `{meant}`?")))
        }
        None => Ok(()),
    }
}
