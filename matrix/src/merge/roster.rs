//! Decides which row each file stands for.

use std::collections::BTreeMap;

use indexmap::IndexMap;

use super::MergeOptions;
use super::file::ResultFile;
use crate::facts::Facts;
use crate::matrix::{Role, Row};
use crate::plan::{Plan, PlannedRow, SecondHand};
use crate::report::{Header, Source};
use crate::rule::Rule;

/// A row with the files that came for it.
pub(super) struct RowFiles<'a> {
    pub(super) id: String,
    role: Role,
    planned: Option<&'a PlannedRow>,
    /// Reports come before JUnit.
    pub(super) files: Vec<ResultFile>,
    pub(super) challenges: Vec<ResultFile>,
    /// Those of earlier attempts.
    pub(super) replaced: Vec<ResultFile>,
}

impl<'a> RowFiles<'a> {
    fn new(id: String, role: Role, planned: Option<&'a PlannedRow>) -> Self {
        Self { id, role, planned, files: Vec::new(), challenges: Vec::new(), replaced: Vec::new() }
    }

    pub(super) fn row(&self) -> Row {
        let independent = || self.files.iter().filter(|file| file.is_independent());
        let headers = || independent().map(|file| &file.header);
        let sessions = independent().flat_map(|file| &file.sessions);
        let mut machine = self.planned.map(PlannedRow::facts).unwrap_or_default();
        machine.overlay(&Facts::agreed(headers().map(|header| &header.machine)));
        machine.overlay(&Facts::agreed(sessions.map(|session| &session.info.python)));
        let mut skipped_suites =
            headers().next().map(|header| header.skipped_suites.clone()).unwrap_or_default();
        skipped_suites
            .retain(|suite| headers().all(|header| header.skipped_suites.contains(suite)));
        Row {
            id: self.id.clone(),
            role: self.role,
            source: headers().map(|header| header.source).max(),
            unverified: headers().any(|header| header.command.is_empty()),
            attempt: headers().map(|header| header.attempt).max().unwrap_or(0),
            outside_ci: headers().any(|header| header.origin.outside_ci),
            time: headers().map(|header| header.origin.time).max().unwrap_or(0),
            setup_ms: setup_ms(headers()),
            machine,
            devices: headers().next().map(|header| header.devices.clone()).unwrap_or_default(),
            skipped_suites,
            problems: Vec::new(),
        }
    }
}

/// What the jobs did before their first `run`, together.
fn setup_ms<'a>(headers: impl Iterator<Item = &'a Header>) -> Option<u32> {
    let mut by_job = BTreeMap::new();
    for header in headers {
        let Some(start) = header.job_start else { continue };
        let ms = header.origin.time.saturating_sub(start).saturating_sub(header.probe_ms.into());
        // No job takes a day to get going, so that start is in seconds, or of another job.
        let Some(ms) = u32::try_from(ms).ok().filter(|&ms| ms < 24 * 3_600_000) else { continue };
        let least = by_job.entry(start).or_insert(ms);
        *least = ms.min(*least);
    }
    by_job.into_values().reduce(u32::saturating_add)
}

/// The planned rows in the plan's order, and then any others by id.
pub(super) fn assign<'a>(
    mut files: Vec<ResultFile>,
    options: &MergeOptions<'a>,
) -> Vec<RowFiles<'a>> {
    files.sort_by_cached_key(|ResultFile { header, input, .. }| {
        (header.row.clone(), !input.is_report, header.suite.clone(), header.shard)
    });
    let mut rows = IndexMap::new();
    for row in options.plan.iter().flat_map(|plan| &plan.rows) {
        let role = if row.required { Role::Required } else { Role::Optional };
        rows.insert(row.id.clone(), RowFiles::new(row.id.clone(), role, Some(row)));
    }
    let mut shown_ids = crate::mask::Ids::default();
    for mut file in files {
        let planned = rows.get(&file.header.row).and_then(|row| row.planned);
        let (id, role) = place(&file, planned, options.plan);
        let row = rows.entry(id).or_insert_with_key(|id| {
            // That of bare JUnit comes from a path.
            RowFiles::new(shown_ids.mask(id, options.redactor).into_owned(), role, None)
        });
        if let Some(planned) = row.planned {
            let declared =
                planned.declared.clone().filter(|_| file.header.source == Source::Unverified);
            let mut machine = declared.unwrap_or_default();
            machine.overlay(&planned.facts());
            machine.overlay(&file.header.machine);
            file.header.machine = machine;
        } else if role == Role::Required {
            row.role = role;
        }
        if file.header.is_challenge { row.challenges.push(file) } else { row.files.push(file) }
    }
    rows.into_values().filter(|row| row.planned.is_some() || !row.files.is_empty()).collect()
}

/// The id of the row that a file stands for, and that row's role if the plan does not have it.
fn place(file: &ResultFile, planned: Option<&PlannedRow>, plan: Option<&Plan>) -> (String, Role) {
    let (id, header) = (file.header.row.clone(), &file.header);
    let Some(plan) = plan else { return (id, Role::Required) };
    let second_hand = SecondHand::of(header.source == Source::Declared, header.origin.outside_ci);
    match (planned, second_hand) {
        (Some(row), Some(how)) if !row.accepts(how) => (how.extra_row(&id), Role::Extra),
        (None, _) if second_hand.is_some() || plan.left_out.contains(&id) => (id, Role::Extra),
        // If nobody planned it, nobody excused it either.
        _ => (id, Role::Required),
    }
}

/// Each rule that some job ran under, once.
pub(super) fn recorded_rules(roster: &[RowFiles]) -> Vec<Rule> {
    let files = roster.iter().flat_map(|row| row.files.iter().chain(&row.replaced));
    let mut lists: Vec<_> = files.map(|file| &file.header.rules).collect();
    lists.dedup();
    let mut rules = Vec::new();
    for rule in lists.into_iter().flatten() {
        if !rules.contains(rule) {
            rules.push(rule.clone());
        }
    }
    rules
}
