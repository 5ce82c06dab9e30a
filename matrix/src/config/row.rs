//! One row: the keys that are ours, and the row's own.

use super::launch::LaunchKeys;
use super::values::{Name, RawCondition};
use super::{Reader, declared_facts};
use crate::condition::Condition;
use crate::diagnostic::{InputError, SpanError};
use crate::plan::{Keys, PlannedRow, Requirement, conventions};
use crate::text::closest;
use crate::version::is_version;
use crate::yaml::{Mapping, Node, Placed, Shape, mapping};

/// The groups of a matrix file that name a platform. Any other group is a tier.
const PLATFORMS: [&str; 2] = ["linux", "windows"];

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
    pub(super) expect: Option<Condition>,
    pub(super) optional: Option<Condition>,
    pub(super) trusts_keys: bool,
}

impl Reader<'_> {
    pub(super) fn row(
        &self,
        entries: &[(Node, Node)],
        settings: &Settings,
        groups: &[&str],
    ) -> Result<PlannedRow, InputError> {
        let (mut row, facts_file) =
            self.fields(entries, settings, groups).map_err(|error| self.document.locate(error))?;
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
        entries: &[(Node, Node)],
        settings: &Settings,
        groups: &[&str],
    ) -> Result<(PlannedRow, Option<String>), SpanError> {
        let mut row = PlannedRow::new(String::new(), Keys::new());
        for &group in groups {
            if let Some(platform) =
                PLATFORMS.into_iter().find(|platform| platform.eq_ignore_ascii_case(group))
            {
                row.keys.insert(conventions::PLATFORM.into(), platform.into());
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
        row.suites = self.suite_names(&known.suites.unwrap_or_default())?;
        row.expect.extend(self.condition(known.expect.as_ref())?.map(Requirement::from));
        row.required = known.required.unwrap_or(true);
        row.outside_ci = known.outside_ci == Some(true) || launch.launch.is_some();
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

/// Nested keys are joined with dots: `ENV: {MODE: x}` is `ENV.MODE`.
pub(super) fn flatten(name: &str, value: &Node, keys: &mut Keys) -> Result<(), SpanError> {
    match &value.shape {
        // YAML reads `{CUDA_VER: 13,10}` as two keys.
        Shape::Null
            if let Some(number) = name.rsplit('.').next().filter(|last| is_version(last)) =>
        {
            return Err(value
                .error(format!("`{number}` has no value"))
                .help("a version has a point, not a comma"));
        }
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
