//! `gpumatrix.yml`: rows, suites, rules and custom facts. Every part is optional, as is the file.

mod launch;
mod listing;
mod rows;
mod rules;
pub mod schema;
mod suites;

use std::path::{Path, PathBuf};

use indexmap::IndexMap;

pub use launch::{Launch, Route, SweepSettings};
pub use listing::ListedSkips;
pub use suites::{HarnessKind, Suite};

use crate::condition::{Condition, Expression, Vocabulary};
use crate::diagnostic::{InputError, Mistake};
use crate::plan::{Plan, PlannedRow};
use crate::rule::Rule;
use crate::yaml::{Document, Node};

const KEYS: &[&str] = &[
    "rows",
    "suites",
    "rules",
    "custom",
    "challenge",
    "acknowledged",
    "history",
    "sweep",
    "templates",
];

const FILE_NAMES: [&str; 2] = ["gpumatrix.yml", "gpumatrix.yaml"];
const DEFAULT_SUITE: &str = "default";

#[derive(Debug, Default)]
pub struct Config {
    /// `None` where there is no file.
    pub path: Option<PathBuf>,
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
    pub sweep: SweepSettings,
    /// A folder of templates that replace the built-in ones.
    pub templates: Option<PathBuf>,
}

impl Config {
    /// Reads `explicit`, or else the nearest `gpumatrix.yml` at or above `folder`.
    pub fn find(explicit: Option<&Path>, folder: &Path) -> Result<Self, InputError> {
        let nearest = || {
            let candidates =
                folder.ancestors().flat_map(|above| FILE_NAMES.map(|name| above.join(name)));
            let path = candidates.into_iter().find(|path| path.exists())?;
            Some(path.strip_prefix(folder).unwrap_or(&path).to_owned())
        };
        match explicit.map(Path::to_owned).or_else(nearest) {
            Some(path) => Self::from_document(&Document::read(&path)?, &path),
            None => Ok(Self::default()),
        }
    }

    /// Reads `text` as if it were the file at `path`.
    pub fn parse(text: &str, path: &Path) -> Result<Self, InputError> {
        Self::from_document(
            &Document { name: path.display().to_string(), text: text.to_owned() },
            path,
        )
    }

    fn from_document(document: &Document, path: &Path) -> Result<Self, InputError> {
        let mut config = Self { path: Some(path.to_owned()), ..Self::default() };
        let tree = document.tree()?;
        let locate = |mistake| document.locate(mistake);
        let sections = tree.fields(KEYS).map_err(locate)?;
        let is_url = |place: &str| place.contains("://") || place.starts_with("artifacts:");
        let resolved = |place: &str| {
            if is_url(place) {
                place.to_owned()
            } else {
                config.folder().join(place).display().to_string()
            }
        };
        config.history = sections.read("history", Node::text).map_err(locate)?.map(resolved);
        config.sweep = sections
            .read("sweep", |node| SweepSettings::parse(node, config.folder()))
            .map_err(locate)?
            .unwrap_or_default();
        config.challenge =
            sections.read("challenge", ListedSkips::parse).map_err(locate)?.unwrap_or_default();
        config.acknowledged =
            sections.read("acknowledged", ListedSkips::parse).map_err(locate)?.unwrap_or_default();
        config.templates = sections
            .read("templates", Node::text)
            .map_err(locate)?
            .map(|folder| config.folder().join(folder));
        if let Some(custom) = sections.get("custom") {
            config.custom = suites::named(custom, suites::command).map_err(locate)?;
        }
        if let Some(listed) = sections.get("suites") {
            let suite = |node: &Node| Suite::parse(node, config.folder());
            config.suites = suites::named(listed, suite).map_err(locate)?;
        }
        if let Some(listed) = sections.get("rows") {
            config.rows = rows::parse(listed, &Reader::new(document, &config))?;
        }
        if let Some(listed) = sections.get("rules") {
            config.rules = rules::parse(listed, &Reader::new(document, &config)).map_err(locate)?;
        }
        Ok(config)
    }

    /// The rows of a matrix file that a project already has.
    pub fn rows_of(&self, matrix_file: &Path) -> Result<Vec<PlannedRow>, InputError> {
        let same_file =
            |other: &PathBuf| other.canonicalize().ok() == matrix_file.canonicalize().ok();
        if self.rows.iter().any(|row| row.listed_in.as_ref().is_some_and(same_file)) {
            // The config says more about these rows, such as which keys form their ids.
            return Ok(self.rows.clone());
        }
        rows::read_matrix_file(matrix_file, self, &rows::Settings::default())
    }

    /// The row that `--row` names: an id, or the JSON of an Actions matrix entry.
    pub fn row(&self, argument: &str) -> Result<PlannedRow, InputError> {
        let document = Document { name: "--row".into(), text: argument.trim().to_owned() };
        rows::named_by(&document, self)
    }

    /// The plan of the config's own rows in `tier`. `None` where it has no rows.
    pub fn plan(&self, tier: Option<&str>) -> Result<Option<Plan>, String> {
        match tier {
            Some(tier) if self.rows.is_empty() => {
                Err(format!("there are no rows, and so no tier `{tier}`"))
            }
            None if self.rows.is_empty() => Ok(None),
            _ => Plan::new(&self.rows, &self.suite_names(), tier, None).map(Some),
        }
    }

    pub fn suite_names(&self) -> Vec<String> {
        self.suites.keys().cloned().collect()
    }

    /// The config and the files that it reads.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let of_rows = self.rows.iter().flat_map(|row| [&row.listed_in, &row.declared_in]);
        std::iter::once(&self.path).chain(of_rows).flatten().map(PathBuf::as_path)
    }

    /// The folder against which the config's paths resolve.
    pub fn folder(&self) -> &Path {
        let parent = self.path.as_deref().and_then(Path::parent);
        parent.filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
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
        let mut row_keys: Vec<_> =
            self.rows.iter().flat_map(|row| row.keys.keys().cloned()).collect();
        row_keys.push("id".into());
        row_keys.sort();
        row_keys.dedup();
        Vocabulary {
            row_keys: (!self.rows.is_empty()).then_some(row_keys),
            custom: Some(self.custom.keys().cloned().collect()),
            has_any_fact: false,
        }
    }

    /// Every fact that a rule or a row's `expect` asks about.
    pub fn mentioned_facts(&self) -> Vec<&str> {
        let expected = self.rows.iter().flat_map(|row| &row.expect).map(|expect| &expect.condition);
        let conditions = self.rules.iter().map(|rule| &rule.when).chain(expected);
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
}

impl<'a> Reader<'a> {
    fn new(document: &'a Document, config: &'a Config) -> Self {
        Self { document, config, vocabulary: config.vocabulary() }
    }

    fn condition(&self, node: &Node) -> Result<Condition, Mistake> {
        if let Ok(constant) = node.flag() {
            return Ok(Condition::Constant(constant));
        }
        Condition::parse(node.text()?, &self.vocabulary)
            .map_err(|mistake| node.relocate(mistake, &self.document.text))
    }

    /// Names of suites, which must be the config's own if it lists any.
    fn suite_names(&self, node: &Node) -> Result<Vec<String>, Mistake> {
        let suites = &self.config.suites;
        for item in node.items() {
            let name = item.text()?;
            if !suites.is_empty() && !suites.contains_key(name) {
                let help = crate::text::suggestion(name, suites.keys().map(String::as_str));
                return Err(item.mistake(format!("unknown suite `{name}`")).help(help));
            }
        }
        node.texts()
    }
}

fn expression(node: &Node) -> Result<Expression, Mistake> {
    Expression::try_from(node.text()?.trim_end_matches('\n').to_owned())
        .map_err(|cause| node.mistake(cause))
}

/// Checks a row's or suite's name, which becomes part of file and artifact names.
pub fn check_name(name: &str) -> Result<(), String> {
    let is_safe = |c: char| c.is_ascii_alphanumeric() || "._-+".contains(c);
    if (1..=100).contains(&name.len()) && name.chars().all(is_safe) && !name.starts_with(['.', '-'])
    {
        return Ok(());
    }
    Err(format!(
        "`{}` is not a usable name: use up to 100 letters, digits and `._-+`, starting with a letter or digit",
        crate::text::one_line(name, 100)
    ))
}

/// A duration such as `90s`, `10m` or `1h 30m`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<std::time::Duration, String> {
    const YEAR: std::time::Duration = std::time::Duration::from_hours(365 * 24);
    let seconds =
        text.parse().ok().and_then(|seconds| std::time::Duration::try_from_secs_f64(seconds).ok());
    (seconds.or_else(|| humantime::parse_duration(text).ok()))
        .filter(|duration| !duration.is_zero() && *duration <= YEAR)
        .ok_or_else(|| format!("`{text}` is not a duration such as 90s, 10m or 2h"))
}
