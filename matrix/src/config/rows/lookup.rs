//! Which of the config's rows a job stands for.
//!
//! A job names its row by id, or gives its `toJSON(matrix)`. Workflows add keys of their own to that, so it fits
//! every row whose keys it has. Of `{GPU: l4}` and `{GPU: l4, FLAVOR: wsl}`, a WSL job fits both, and stands for
//! the one that includes the other. If no row includes all the others, nobody can say which is meant.

use std::collections::HashMap;

use super::axes::entries_of;
use super::row::{RowSource, Settings, own_keys};
use crate::config::{Config, ReadText, Reader, check_name};
use crate::diagnostic::{InputError, SpanError};
use crate::plan::conventions::PLATFORM;
use crate::plan::{Keys, PlannedRow};
use crate::text::{one_line, some_of};
use crate::yaml::Document;

/// The row that an id or a JSON object names: the config's, if it has it, or else a new one.
///
/// `runner_os` tells rows apart that a matrix file lists alike under `linux` and `windows`.
pub(in crate::config) fn named_by(
    argument: &Document,
    runner_os: Option<&str>,
    config: &Config,
    read_text: ReadText,
) -> Result<PlannedRow, InputError> {
    let (text, rows) = (&argument.text, Finder::new(&config.rows));
    let refuse = |cause| argument.locate(SpanError::new(0..text.len(), cause));
    if !text.starts_with('{') {
        check_name(text).map_err(refuse)?;
        return Ok(rows
            .with_id(text)
            .cloned()
            .unwrap_or(PlannedRow::new(text.clone(), Keys::new())));
    }
    let tree = argument.tree()?;
    let entries = entries_of(&tree).map_err(|error| argument.locate(error))?;
    // A key that the workflow added may have the name of one of ours, and any value.
    let job = own_keys(&entries).map_err(|error| argument.locate(error))?;
    match rows.find(&job, runner_os).map_err(refuse)? {
        Some(row) => Ok(row.clone()),
        None => Reader::new(argument, config, read_text).row(
            &entries,
            &Settings::default(),
            &RowSource::default(),
        ),
    }
}

/// Gives each of the `given` rows what the config says of it, such as its id. It keeps its tiers and its values.
pub(in crate::config) fn resolve(
    given: Vec<PlannedRow>,
    config: &Config,
) -> Result<Vec<PlannedRow>, String> {
    let rows = Finder::new(&config.rows);
    let (mut found, mut jobs) = (Vec::new(), HashMap::<_, usize>::new());
    for job in &given {
        let row = rows.find(job, None)?;
        *jobs.entry(row.map(|row| &row.id)).or_default() += 1;
        found.push(row);
    }
    let each = given.into_iter().zip(found).map(|(job, row)| match row {
        // If two jobs stood for one row, either could go missing unseen.
        Some(row) if jobs[&Some(&row.id)] == 1 => {
            let runs_on = if job.runs_on.is_empty() { row.runs_on.clone() } else { job.runs_on };
            PlannedRow { tiers: job.tiers, values: job.values, runs_on, ..row.clone() }
        }
        _ => job,
    });
    Ok(each.collect())
}

/// The row that `job` comes closest to, and what it lacks to be that row.
pub(in crate::config) fn nearest(job: &PlannedRow, config: &Config) -> Option<String> {
    let lacking = |row: &PlannedRow| -> Vec<String> {
        let each = row.keys.iter().filter(|(key, value)| !has(job, key, value));
        each.map(|(key, value)| one_line(&format!("{key}: {value}"), 100)).collect()
    };
    let each = config.rows.iter().map(|row| (row, lacking(row)));
    let partly_alike = each.filter(|(row, lacking)| (1..row.keys.len()).contains(&lacking.len()));
    let (row, lacking) = partly_alike.min_by_key(|(_, lacking)| lacking.len())?;
    Some(format!("the nearest is `{}`, which has {}", row.id, some_of(&lacking, 4)))
}

struct Finder<'a> {
    rows: &'a [PlannedRow],
    by_id: HashMap<&'a str, &'a PlannedRow>,
}

impl<'a> Finder<'a> {
    fn new(rows: &'a [PlannedRow]) -> Self {
        Self { rows, by_id: rows.iter().map(|row| (row.id.as_str(), row)).collect() }
    }

    fn with_id(&self, id: &str) -> Option<&'a PlannedRow> {
        self.by_id.get(id).copied()
    }

    /// It is an error if several fit equally well.
    fn find(
        &self,
        job: &PlannedRow,
        runner_os: Option<&str>,
    ) -> Result<Option<&'a PlannedRow>, String> {
        let (by_id, has_own_id) = (self.with_id(&job.id), job.values.contains_key("id"));
        if by_id.is_some_and(|row| has_own_id || row.keys == job.keys) {
            return Ok(by_id);
        }
        let mut fitting: Vec<_> = self.rows.iter().filter(|row| fits(job, row)).collect();
        if has_own_id {
            // A job with further keys and an id of its own is another row.
            fitting.retain(|row| own_key_count(row) == own_key_count(job));
        }
        // A job that names its own platform fits no row of another.
        if let Some(os) = runner_os.filter(|_| !job.keys.contains_key(PLATFORM)) {
            keep_if_any(&mut fitting, |row| may_run_on(row, os));
        }
        drop_those_within_the_widest(&mut fitting);
        keep_if_any(&mut fitting, |row| is_spelled_alike(job, row));
        match fitting[..] {
            [] => Ok(by_id),
            [only] => Ok(Some(only)),
            _ => {
                let ids: Vec<_> = fitting.iter().map(|row| format!("`{}`", row.id)).collect();
                Err(format!(
                    "the job `{}` fits several rows: {}; give it the `id` of one",
                    job.id,
                    some_of(&ids, 5)
                ))
            }
        }
    }
}

fn fits(job: &PlannedRow, row: &PlannedRow) -> bool {
    own_key_count(row) > 0 && row.keys.iter().all(|(key, value)| has(job, key, value))
}

fn may_run_on(row: &PlannedRow, os: &str) -> bool {
    row.keys.get(PLATFORM).is_none_or(|platform| platform.eq_ignore_ascii_case(os))
}

/// Drops each row that has only some of the keys of the row with the most.
fn drop_those_within_the_widest(rows: &mut Vec<&PlannedRow>) {
    let Some(&widest) = rows.iter().max_by_key(|row| own_key_count(row)) else { return };
    let is_within = |row: &PlannedRow| {
        own_key_count(row) < own_key_count(widest)
            && row.keys.keys().all(|key| key == PLATFORM || widest.keys.contains_key(key))
    };
    rows.retain(|row| !is_within(row));
}

/// A job with 13 fits both 13 and 13.0, but is spelled like only one of them.
fn is_spelled_alike(job: &PlannedRow, row: &PlannedRow) -> bool {
    row.keys.iter().all(|(key, value)| job.keys.get(key).is_none_or(|own| own == value))
}

fn keep_if_any(rows: &mut Vec<&PlannedRow>, is_better: impl Fn(&PlannedRow) -> bool) {
    if rows.iter().any(|row| is_better(row)) {
        rows.retain(|row| is_better(row));
    }
}

fn own_key_count(row: &PlannedRow) -> usize {
    row.keys.len() - usize::from(row.keys.contains_key(PLATFORM))
}

/// Whether a job has a row's key and value. GitHub passes an unquoted 13.0 on as 13, and `True` as `true`.
fn has(job: &PlannedRow, key: &str, value: &str) -> bool {
    // A job does not know the platform under which its row is listed.
    let Some(own) = job.keys.get(key) else { return key == PLATFORM };
    if own == value {
        return true;
    }
    let mut names = key.split('.');
    let outermost = names.next().and_then(|name| job.values.get(name));
    match outermost.and_then(|outer| names.try_fold(outer, |outer, name| outer.get(name))) {
        Some(serde_json::Value::Bool(_)) => own.eq_ignore_ascii_case(value),
        Some(serde_json::Value::Number(number)) => number.as_f64() == value.parse().ok(),
        _ => false,
    }
}
