//! `gpumatrix.yml`: rows, suites, rules and custom facts. Every part is optional, as is the file.
//!
//! Reading goes on past a mistake, so that one error can list them all. Names are not checked against a section
//! that has a mistake.

mod declared;
mod history;
mod launch;
mod listing;
mod release;
mod rows;
mod rules;
mod suites;
mod values;

use std::path::{Path, PathBuf};

use indexmap::IndexMap;

pub use declared::declared_facts;
pub use history::HistoryPlace;
pub use launch::SweepSettings;
pub use listing::ListedSkips;
pub use release::Release;
pub use rows::MatrixFile;
pub(crate) use suites::suites_left;
pub use suites::{HarnessKind, Suite};
pub use values::{check_name, parse_duration, parse_name};

use crate::condition::{Condition, Vocabulary};
use crate::diagnostic::{FileError, InputError, SpanError};
use crate::facts::Facts;
use crate::plan::{Budget, Plan, PlannedRow};
use crate::rule::Rule;
use crate::yaml::{Document, Mapping, Placed, Typed, mapping};
use values::{Command, Name, RawCondition, WorkflowName};

const DEFAULT_SUITE: &str = "default";

/// Gives the text of a file that a config names: a matrix file, or a row's facts.
pub type ReadText = fn(&Path) -> Result<String, FileError>;

mapping! {
    struct Sections {
        /// The URL of the folder that holds a release's files. The action installs gpumatrix from there.
        release: Release,
        /// The configurations of the CI matrix: a list, axes, or the path of a matrix file.
        rows: rows::RowsSection,
        /// Test commands, by name.
        suites: IndexMap<Name, suites::SuiteEntry>,
        /// What is skipped, expected to fail or tried again, and where.
        rules: Vec<Result<Placed<rules::RuleEntry>, SpanError>>,
        /// Commands whose output is the fact `custom.NAME`.
        custom: IndexMap<Name, Command>,
        /// The skips that `run --challenge-skips` may lift.
        challenge: Vec<ListedSkips>,
        /// The skips that the audit is not to mention.
        acknowledged: Vec<ListedSkips>,
        /// Where matrices are kept: a folder, s3://BUCKET/PREFIX or artifacts:[NAME].
        history: String,
        /// For each tier, what its pull requests may cost: a share such as 25%, or a time.
        budget: IndexMap<String, Budget>,
        /// The workflow files whose dispatched runs test only merged code. Their artifacts count as those of pushes do.
        trusted_dispatch: Vec<WorkflowName>,
        /// The settings of `sweep`.
        sweep: launch::SweepSection,
        /// A folder of templates that replace the built-in ones.
        templates: String,
    }
}

/// The JSON Schema of the file.
pub fn schema() -> serde_json::Value {
    let mut schema = Sections::schema();
    schema["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    schema
}

#[derive(Debug, Default)]
pub struct Config {
    /// `None` where there is no file.
    pub path: Option<PathBuf>,
    /// Where the action installs gpumatrix from.
    pub release: Option<Release>,
    pub rows: Vec<PlannedRow>,
    pub suites: IndexMap<String, Suite>,
    pub rules: Vec<Rule>,
    /// The command behind each `custom.NAME` fact.
    pub custom: IndexMap<String, Vec<String>>,
    /// The skips that `run --challenge-skips` may lift.
    pub challenge: Vec<ListedSkips>,
    /// The skips that the audit is not to mention.
    pub acknowledged: Vec<ListedSkips>,
    /// Where matrices are kept, unless a command says otherwise.
    pub history: Option<String>,
    /// By tier.
    pub budgets: IndexMap<String, Budget>,
    /// The names of the workflow files whose dispatched runs test only merged code.
    pub trusted_dispatch: Vec<String>,
    pub sweep: SweepSettings,
    /// A folder of templates that replace the built-in ones.
    pub templates: Option<PathBuf>,
}

/// The parts of a config that could be read, and what is wrong with the rest.
pub struct PartialConfig {
    pub config: Config,
    pub mistakes: Option<InputError>,
}

impl PartialConfig {
    pub fn whole(self) -> Result<Config, InputError> {
        self.mistakes.map_or(Ok(self.config), Err)
    }
}

impl Config {
    /// Reads `text` as if it were the file at `path`.
    pub fn parse(text: &str, path: &Path, read_text: ReadText) -> Result<Self, InputError> {
        Self::parse_past_mistakes(text, path, read_text)?.whole()
    }

    /// As [`Config::parse`], but it fails only if the text is no mapping at all.
    pub fn parse_past_mistakes(
        text: &str,
        path: &Path,
        read_text: ReadText,
    ) -> Result<PartialConfig, InputError> {
        Self::from_document(&Document::new(path, text), path, read_text, 0)
    }

    /// `depth` is the number of configs that take their rows from this one.
    fn from_document(
        document: &Document,
        path: &Path,
        read_text: ReadText,
        depth: usize,
    ) -> Result<PartialConfig, InputError> {
        let locate = |error| document.locate(error);
        let (tree, mut sections) = (document.tree()?, Sections::default());
        let entries = tree.entries().map_err(locate)?.iter();
        let each = entries.map(|(key, value)| sections.read_entry(key, value).map_err(locate));
        let mut errors = Vec::from_iter(InputError::gather(each).err());
        let lost_custom = !errors.is_empty() && sections.custom.is_none();
        let folder = folder_of(Some(path));
        let (suites, custom) =
            (sections.suites.unwrap_or_default(), sections.custom.into_iter().flatten());
        let mut config = Self {
            path: Some(path.to_owned()),
            release: sections.release,
            rows: Vec::new(),
            suites: suites
                .iter()
                .map(|(Name(name), suite)| (name.clone(), suite.in_folder(folder)))
                .collect(),
            rules: Vec::new(),
            custom: custom.map(|(Name(name), Command(words))| (name, words)).collect(),
            challenge: sections.challenge.unwrap_or_default(),
            acknowledged: sections.acknowledged.unwrap_or_default(),
            history: sections.history.map(|place| match HistoryPlace::of(&place) {
                HistoryPlace::Folder(own) => folder.join(own).display().to_string(),
                _ => place,
            }),
            budgets: sections.budget.unwrap_or_default(),
            trusted_dispatch: sections
                .trusted_dispatch
                .into_iter()
                .flatten()
                .map(|it| it.0)
                .collect(),
            sweep: sections.sweep.unwrap_or_default().in_folder(folder),
            templates: sections.templates.map(|templates| folder.join(templates)),
        };
        // Rows name suites and custom facts, and rules and a suite's `when` name those and the rows' keys.
        if let Some(listed) = &sections.rows {
            let reader = Reader::new(document, &config, read_text).with_any_custom_if(lost_custom);
            match rows::parse(listed, &Reader { depth, ..reader }) {
                Ok(rows) => config.rows = rows,
                Err(error) => errors.push(error),
            }
        }
        let reader = Reader::new(document, &config, read_text).with_any_custom_if(lost_custom);
        let each =
            suites.values().map(|suite| reader.condition(suite.when.as_ref()).map_err(locate));
        match InputError::gather(each) {
            Ok(conditions) => {
                suites::set_conditions(&mut config.suites, conditions, &mut config.rows);
            }
            Err(error) => errors.push(error),
        }
        if let Some(listed) = sections.rules {
            let reader = Reader::new(document, &config, read_text).with_any_custom_if(lost_custom);
            config.rules = rules::parse(listed, &reader, &mut errors);
        }
        Ok(PartialConfig { config, mistakes: InputError::join(errors).err() })
    }

    /// The rows of a matrix file, whose contents are `text`. There are none only if it says `[]`.
    pub fn rows_of(
        &self,
        file: &MatrixFile,
        text: &str,
        read_text: ReadText,
    ) -> Result<Vec<PlannedRow>, InputError> {
        let given = rows::given_rows(file, text, self, read_text)?;
        let mut rows =
            rows::resolve(given, self).map_err(|cause| FileError::new(&file.path, cause))?;
        suites::narrow(&mut rows, &self.suites);
        Ok(rows)
    }

    /// The row that `--row` names: an id, or the JSON of an Actions matrix entry on a runner with `runner_os`.
    pub fn row(
        &self,
        argument: &str,
        runner_os: Option<&str>,
        read_text: ReadText,
    ) -> Result<PlannedRow, InputError> {
        let document = Document { name: "--row".into(), text: argument.trim().to_owned() };
        rows::named_by(&document, runner_os, self, read_text)
    }

    /// What to say of a job's row, if the config has rows and this is none of them.
    pub fn unplanned(&self, row: &PlannedRow) -> Option<String> {
        if self.rows.is_empty() || self.rows.iter().any(|own| own.id == row.id) {
            return None;
        }
        let hint = match rows::nearest(row, self) {
            Some(nearest) => format!("the config has no row `{}`; {nearest}", row.id),
            None => self
                .slip_in_row(&row.id)
                .unwrap_or_else(|| format!("the config has no row `{}`", row.id)),
        };
        Some(format!("this job runs as an unplanned row: {hint}"))
    }

    /// What to say of an `id` that is nearly, but not quite, that of a row.
    pub fn slip_in_row(&self, id: &str) -> Option<String> {
        let meant = crate::text::closest(id, self.rows.iter().map(|row| row.id.as_str()))?;
        (meant != id).then(|| format!("the config has no row `{id}`; did you mean `{meant}`?"))
    }

    /// The plan of the config's own rows in `tier`. `None` where it has no rows.
    pub fn plan(&self, tier: Option<&str>) -> Result<Option<Plan>, String> {
        match tier {
            Some(tier) if self.rows.is_empty() => {
                Err(format!("there are no rows, and so no tier `{tier}`"))
            }
            None if self.rows.is_empty() => Ok(None),
            _ => {
                let mut plan = Plan::new(&self.rows, &self.suite_names(), tier, None)?;
                plan.allows_budget = tier.is_some_and(|tier| self.budgets.contains_key(tier));
                Ok(Some(plan))
            }
        }
    }

    pub fn suite_names(&self) -> Vec<String> {
        self.suites.keys().cloned().collect()
    }

    /// The suites whose `when` is false on a machine.
    pub fn skipped_suites(&self, machine: &Facts) -> Vec<String> {
        let skipped = self.suites.iter().filter(|(_, suite)| suite.is_skipped_on(machine));
        skipped.map(|(name, _)| name.clone()).collect()
    }

    /// The config and the files that it reads.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let of_rows = self.rows.iter().flat_map(|row| row.listed_in.iter().chain(&row.declared_in));
        self.path.iter().chain(of_rows).map(PathBuf::as_path)
    }

    /// The folder against which the config's paths resolve.
    pub fn folder(&self) -> &Path {
        folder_of(self.path.as_deref())
    }

    /// The suite of results that name none: the config's only one, or else `default`.
    pub fn default_suite(&self) -> &str {
        self.suites
            .keys()
            .next()
            .filter(|_| self.suites.len() == 1)
            .map_or(DEFAULT_SUITE, String::as_str)
    }

    /// The names that conditions may use beyond the catalog's.
    pub fn vocabulary(&self) -> Vocabulary {
        self.vocabulary_with(&[])
    }

    /// The same, with the keys of further `rows`.
    pub fn vocabulary_with(&self, rows: &[PlannedRow]) -> Vocabulary {
        Vocabulary {
            row_keys: row_keys(self.rows.iter().chain(rows)),
            custom: Some(self.custom.keys().cloned().collect()),
            is_stored: false,
        }
    }

    /// Every fact that a rule, a suite's `when` or a row's `expect` asks about.
    pub fn mentioned_facts(&self) -> Vec<&str> {
        let expected = self.rows.iter().flat_map(|row| &row.expect).map(|expect| &expect.condition);
        let of_suites = self.suites.values().flat_map(|suite| &suite.when);
        let conditions = self.rules.iter().map(|rule| &rule.when).chain(expected).chain(of_suites);
        let mut facts: Vec<_> = conditions.flat_map(Condition::facts).collect();
        facts.sort_unstable();
        facts.dedup();
        facts
    }
}

/// What reading one section needs to know of the file and of the sections before it.
struct Reader<'a> {
    document: &'a Document,
    config: &'a Config,
    vocabulary: Vocabulary,
    read_text: ReadText,
    depth: usize,
}

impl<'a> Reader<'a> {
    fn new(document: &'a Document, config: &'a Config, read_text: ReadText) -> Self {
        Self { document, config, vocabulary: config.vocabulary(), read_text, depth: 0 }
    }

    /// Accepts any `custom.NAME` if the section that names them could not be read.
    fn with_any_custom_if(mut self, is_lost: bool) -> Self {
        if is_lost {
            self.vocabulary.custom = None;
        }
        self
    }

    fn condition(&self, raw: Option<&RawCondition>) -> Result<Option<Condition>, SpanError> {
        let Some(RawCondition(node)) = raw else { return Ok(None) };
        if let Ok(constant) = node.read() {
            return Ok(Some(Condition::Constant(constant)));
        }
        let parsed = Condition::parse(node.text()?, &self.vocabulary);
        parsed.map(Some).map_err(|error| node.relocate(error, &self.document.text))
    }

    /// Names of suites, which must be the config's own if it lists any.
    fn suite_names(&self, names: &[Placed<String>]) -> Result<Vec<String>, SpanError> {
        let suites = &self.config.suites;
        let each = names.iter().map(|place @ Placed { value: name, .. }| {
            if suites.is_empty() || suites.contains_key(name) {
                return Ok(name.clone());
            }
            let help = crate::text::suggestion(name, suites.keys().map(String::as_str));
            Err(place.error(format!("unknown suite `{name}`")).help(help))
        });
        SpanError::gather(each)
    }
}

fn folder_of(config: Option<&Path>) -> &Path {
    config
        .and_then(Path::parent)
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

/// `None` where there are no rows, and so any key may come from `--row`.
fn row_keys<'a>(rows: impl IntoIterator<Item = &'a PlannedRow>) -> Option<Vec<String>> {
    let keys = rows.into_iter().flat_map(|row| row.keys.keys().map(String::as_str).chain(["id"]));
    let keys: std::collections::BTreeSet<_> = keys.collect();
    (!keys.is_empty()).then(|| keys.into_iter().map(str::to_owned).collect())
}
