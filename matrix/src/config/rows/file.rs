//! The rows in a file that the project already has. It is one of these:
//!
//! | Kind | Example |
//! |---|---|
//! | A list of rows, or of such lists | `[{GPU: l4}, {GPU: h100}]` |
//! | Lists under groups, which name platforms and tiers | `linux: {nightly: [{GPU: l4}]}` |
//! | A `strategy.matrix` | `{gpu: [l4, h100], exclude: [...]}` |
//! | A workflow with such a matrix | `jobs: {test: {strategy: {matrix: ...}}}` |
//!
//! A list of mappings can be a group of rows or an axis of objects. [`FileReader::is_strategy`] decides.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::axes::{for_each_job, is_filter, overwritten_include};
use super::row::{PLATFORMS, RowSource, Settings};
use super::set::RowSet;
use crate::config::{Config, ReadText, Reader};
use crate::diagnostic::{InputError, SpanError};
use crate::plan::PlannedRow;
use crate::text::{some_of, suggestion};
use crate::yaml::{Document, Node, Shape};

const USUAL_TIERS: [&str; 4] = ["pull-request", "pull_request", "nightly", "branch"];
/// A row of some matrix has a key that starts with one of these.
const USUAL_KEYS: [&str; 6] = ["gpu", "arch", "cuda", "os", "py", "runs"];
/// A config may take its rows from another config, but not round in a circle.
const MOST_NESTED_CONFIGS: usize = 4;

/// `PATH`, or `PATH#JOB` for a workflow in which several jobs have a matrix.
#[derive(Clone, Debug)]
pub struct MatrixFile {
    pub path: PathBuf,
    pub job: Option<String>,
}

impl MatrixFile {
    pub fn parse(name: &str) -> Self {
        let is_yaml =
            |path: &str| Path::new(path).extension().is_some_and(|it| it == "yml" || it == "yaml");
        match name.rsplit_once('#').filter(|(path, _)| is_yaml(path)) {
            Some((path, job)) => Self { path: path.into(), job: Some(job.to_owned()) },
            None => Self { path: name.into(), job: None },
        }
    }
}

/// Adds the rows of a file that the config names, perhaps for a `tier`.
pub(super) fn add_for_config(
    rows: &mut RowSet,
    file: &MatrixFile,
    tier: Option<&str>,
    outer: &Reader,
) -> Result<(), InputError> {
    let document = Document::new(&file.path, &(outer.read_text)(&file.path)?);
    let reader = Reader { document: &document, vocabulary: outer.vocabulary.clone(), ..*outer };
    FileReader { rows, reader, file, is_of_config: true, has_found_list: false }
        .read(tier.as_slice())
}

/// The rows of a `text` that was given to a command, and none only if it says `[]`.
pub(in crate::config) fn given_rows(
    file: &MatrixFile,
    text: &str,
    config: &Config,
    read_text: ReadText,
) -> Result<Vec<PlannedRow>, InputError> {
    let (document, settings) = (Document::new(&file.path, text), Settings::default());
    let (mut rows, reader) = (RowSet::new(&settings), Reader::new(&document, config, read_text));
    FileReader { rows: &mut rows, reader, file, is_of_config: false, has_found_list: false }
        .read(&[])?;
    Ok(rows.into_rows())
}

struct FileReader<'a, 'set> {
    rows: &'a mut RowSet<'set>,
    reader: Reader<'a>,
    file: &'a MatrixFile,
    /// A config has said that the file is a matrix, and history hangs on the rows that it has always had.
    is_of_config: bool,
    has_found_list: bool,
}

impl FileReader<'_, '_> {
    fn locate(&self, error: SpanError) -> InputError {
        self.reader.document.locate(error)
    }

    fn source<'g>(&mut self, groups: &'g [&'g str]) -> RowSource<'g> {
        let file = Some(self.file.path.clone());
        RowSource { groups, file, list: self.rows.next_list(), id: None }
    }

    fn read(&mut self, groups: &[&str]) -> Result<(), InputError> {
        let tree = self.reader.document.tree()?;
        if let Some(jobs) = workflow_jobs(&tree) {
            let matrix = job_matrix(jobs, self.file).map_err(|error| self.locate(error))?;
            self.add_jobs(matrix, groups)?;
        } else if let Some(job) = &self.file.job {
            return Err(
                self.locate(tree.error(format!("this is no workflow, so it has no job `{job}`")))
            );
        } else if tree.get("rows").is_some() {
            return self.add_config(&tree, groups);
        } else if is_empty_list(&tree) {
            return Ok(());
        } else if self.is_strategy(&tree, false) {
            self.add_strategy(&tree, groups)?;
        } else if tree.is_list() {
            self.add_lists(&tree, groups)?;
        } else if self.is_of_config || !is_other_settings(&tree) {
            self.add_groups(&tree, groups)?;
        }
        if self.has_found_list {
            return Ok(());
        }
        let help = "expected a `strategy.matrix`, or a list of rows, alone or under platforms and tiers \
            such as `linux: {nightly: [...]}`. To ask for no rows, write []";
        Err(self.locate(tree.error("this file holds no rows").help(help)))
    }

    fn add_config(&mut self, tree: &Node, groups: &[&str]) -> Result<(), InputError> {
        let Reader { document, read_text, depth, .. } = self.reader;
        if depth >= MOST_NESTED_CONFIGS {
            return Err(self.locate(tree.error("this config takes its rows from itself")));
        }
        let rows =
            Config::from_document(document, &self.file.path, read_text, depth + 1)?.whole()?.rows;
        if rows.is_empty() && !self.is_of_config {
            return Err(self.locate(tree.error("this config has no rows")));
        }
        let source = self.source(groups);
        for mut row in rows {
            row.listed_in.push(self.file.path.clone());
            if !groups.is_empty() {
                row.tiers = groups.iter().map(|&tier| tier.to_owned()).collect();
            }
            if !self.rows.is_excluded(&row) {
                self.rows.insert(row, &source, tree).map_err(|error| self.locate(error))?;
            }
        }
        Ok(())
    }

    /// Whether a mapping is a `strategy.matrix` rather than groups. `is_labelled` says that its key is `matrix`.
    fn is_strategy(&self, node: &Node, is_labelled: bool) -> bool {
        let entries = node.entries().unwrap_or_default();
        if includes_a_plain_axis(node) {
            return true;
        }
        if !entries.iter().all(|(_, value)| value.is_list() || expression_in(value).is_some()) {
            return false;
        }
        let axes: Vec<_> = entries.iter().filter(|(key, _)| !is_filter(key)).collect();
        if axes.iter().any(|(key, values)| is_usual_group(key) && !is_plain_list(values)) {
            return false;
        }
        let has_plain_axis = axes.iter().any(|(_, values)| is_plain_list(values));
        let has_filter = axes.len() < entries.len();
        let may_be_groups = axes.iter().any(|(_, values)| has_mappings(values));
        if !may_be_groups {
            return has_plain_axis || has_filter;
        }
        // Groups have no `exclude`. A lesser sign must not change the rows that a config has always had.
        let has_lesser_sign = has_plain_axis || has_filter || is_labelled;
        node.get("exclude").is_some() || has_lesser_sign && !self.is_of_config
    }

    /// Outside a workflow, `include` may be meant as a plain list of rows, and what is beside it as no axis.
    fn add_strategy(&mut self, matrix: &Node, groups: &[&str]) -> Result<(), InputError> {
        if let Some(lost) = overwritten_include(matrix) {
            let error = lost.error("this entry makes no row, since a later one overwrites it");
            let help = "the lists beside `include` are axes, as on GitHub. If they are not, move them away";
            return Err(self.locate(error.help(help)));
        }
        self.add_jobs(matrix, groups)
    }

    fn add_jobs(&mut self, matrix: &Node, groups: &[&str]) -> Result<(), InputError> {
        if let Some(computed) = expression_in(matrix) {
            let help = "hand over the rows that the workflow computes, with `--rows JSON` or the action's input `rows`";
            let error = computed.error("only GitHub can evaluate this expression").help(help);
            return Err(self.locate(error));
        }
        let (source, document) = (self.source(groups), self.reader.document);
        for_each_job(
            matrix,
            |error| document.locate(error),
            |entries, place| {
                self.has_found_list = true;
                self.rows.add(entries, place, &source, &self.reader)
            },
        )
    }

    /// Adds a list of rows. An item that is a list or an `{include: [...]}` is the matrix of one of several jobs.
    fn add_lists(&mut self, list: &Node, groups: &[&str]) -> Result<(), InputError> {
        let is_matrix =
            |item: &&Node| item.is_list() || item.get("include").is_some_and(has_no_values);
        let (matrices, rows): (Vec<_>, Vec<_>) = list.items().iter().partition(is_matrix);
        if let Some(empty) = rows.iter().find(|row| row.entries().is_ok_and(<[_]>::is_empty)) {
            return Err(self.locate(empty.error("expected a row, and this has no keys")));
        }
        self.has_found_list = true;
        let source = self.source(groups);
        self.rows.add_list(rows, &source, &self.reader)?;
        let each = matrices.into_iter().map(|matrix| {
            if matrix.is_list() {
                self.add_lists(matrix, groups)
            } else {
                self.add_strategy(matrix, groups)
            }
        });
        InputError::gather(each).map(drop)
    }

    /// Adds each list of rows in a mapping, under the keys that lead to it. Anything else in it is passed over.
    fn add_groups(&mut self, node: &Node, groups: &[&str]) -> Result<(), InputError> {
        let entries = node.entries().unwrap_or_default();
        let is_marked = |key: &Node, value: &Node| {
            is_usual_group(key) || value.get("include").or(value.get("exclude")).is_some()
        };
        // A group of any name is a matrix if it has an axis of one that plainly is.
        let marked = entries
            .iter()
            .filter(|(key, value)| is_marked(key, value) && self.is_strategy(value, false));
        let axes: HashSet<_> = marked.flat_map(|(_, value)| names_in(value)).collect();
        let each = entries.iter().map(|(key, value)| {
            let name = key.text().map_err(|error| self.locate(error))?;
            let inner = [groups, &[name]].concat();
            let is_matrix = is_marked(key, value) || names_in(value).any(|it| axes.contains(it));
            match name {
                "matrix" if self.is_strategy(value, true) => self.add_strategy(value, groups),
                "strategy" if let Some(matrix) = value.get("matrix") => {
                    if matrix.is_list() {
                        self.add_groups(value, groups)
                    } else {
                        self.add_jobs(matrix, groups)
                    }
                }
                "include" if has_mappings(value) => self.add_lists(value, groups),
                _ if has_mappings(value) => self.add_lists(value, &inner),
                _ if is_matrix && self.is_strategy(value, false) => {
                    self.add_strategy(value, &inner)
                }
                _ => self.add_groups(value, &inner),
            }
        });
        InputError::gather(each).map(drop)
    }
}

fn workflow_jobs(tree: &Node) -> Option<&Node> {
    let is_job = |job: &Node| {
        ["runs-on", "uses", "steps", "strategy"].iter().any(|key| job.get(key).is_some())
    };
    tree.get("jobs")
        .filter(|jobs| jobs.entries().unwrap_or_default().iter().any(|(_, job)| is_job(job)))
}

/// The matrix of the job that was named, or else of the only job that has one.
fn job_matrix<'a>(jobs: &'a Node, file: &MatrixFile) -> Result<&'a Node, SpanError> {
    let each = jobs.entries()?.iter();
    let each = each
        .filter_map(|(name, job)| Some((name.text().ok()?, job.get("strategy")?.get("matrix")?)));
    let (names, matrices): (Vec<_>, Vec<_>) = each.unzip();
    match (&file.job, &matrices[..]) {
        (_, []) => Err(jobs.error("no job of this workflow has a `strategy.matrix`")),
        (None, [only]) => Ok(only),
        (None, _) => Err(jobs
            .error(format!("several jobs have a matrix: {}", some_of(&names, 10)))
            .help(format!("name one, as in {}#{}", file.path.display(), names[0]))),
        (Some(job), _) => match names.iter().position(|name| name == job) {
            Some(index) => Ok(matrices[index]),
            None => Err(jobs
                .error(format!("there is no job `{job}` with a matrix"))
                .help(suggestion(job, names))),
        },
    }
}

/// The first value that GitHub computes.
fn expression_in(node: &Node) -> Option<&Node> {
    match &node.shape {
        Shape::Null => None,
        Shape::Scalar(text) => text.contains("${{").then_some(node),
        Shape::List(items) => items.iter().find_map(expression_in),
        Shape::Map(entries) => entries.iter().find_map(|(_, value)| expression_in(value)),
    }
}

/// `[]`, or what a workflow makes of it for `fromJSON`.
fn is_empty_list(node: &Node) -> bool {
    let list = match node.entries() {
        Ok([(key, list)]) if key.text() == Ok("include") => list,
        _ => node,
    };
    list.is_list() && list.items().is_empty()
}

/// Whether it lists values, and no rows.
fn is_plain_list(list: &Node) -> bool {
    !list.items().is_empty() && !has_mappings(list)
}

/// Whether an entry under `include` has a key under which `matrix` lists values.
fn includes_a_plain_axis(matrix: &Node) -> bool {
    let is_axis = |key: &Node| {
        let values = key.text().ok().and_then(|name| matrix.get(name));
        !is_filter(key) && values.is_some_and(|it| it.is_list() && is_plain_list(it))
    };
    let included = matrix.get("include").map_or(&[][..], Node::items).iter();
    included.flat_map(|row| row.entries().unwrap_or_default()).any(|(key, _)| is_axis(key))
}

fn names_in(node: &Node) -> impl Iterator<Item = &str> {
    node.entries().unwrap_or_default().iter().filter_map(|(key, _)| key.text().ok())
}

fn has_mappings(node: &Node) -> bool {
    node.is_list() && node.items().iter().any(|item| matches!(item.shape, Shape::Map(_)))
}

fn has_no_values(node: &Node) -> bool {
    node.is_list() && node.items().iter().all(|item| item.text().is_err())
}

fn is_usual_group(key: &Node) -> bool {
    let name = key.text().unwrap_or_default();
    PLATFORMS.iter().chain(&USUAL_TIERS).any(|group| group.eq_ignore_ascii_case(name))
}

/// Much YAML has lists of mappings, such as Dependabot's and pre-commit's. Unless its groups are those of a matrix, it
/// shows by further such lists inside them, or by settings beside them and no key that rows have.
fn is_other_settings(tree: &Node) -> bool {
    let (mut has_settings, mut has_usual_key, mut is_nested) = (false, false, false);
    let mut open = vec![tree];
    while let Some(node) = open.pop() {
        for (key, value) in node.entries().unwrap_or_default() {
            if is_usual_group(key) || key.text() == Ok("matrix") {
                return false;
            }
            has_settings |=
                value.entries().is_err() && value.items().iter().any(|item| item.text().is_ok());
            let rows = value.items().iter().filter(|_| value.is_list());
            for (key, value) in rows.flat_map(|row| row.entries().unwrap_or_default()) {
                let name = key.text().unwrap_or_default().to_lowercase();
                is_nested |= has_mappings(value);
                has_usual_key |= USUAL_KEYS.iter().any(|word| name.starts_with(word));
            }
            open.push(value);
        }
    }
    is_nested || has_settings && !has_usual_key
}
