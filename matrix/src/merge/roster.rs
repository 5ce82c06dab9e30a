//! Decides which jobs count, and which row each of them stands for.

use std::collections::BTreeMap;

use indexmap::IndexMap;

use super::MergeError;
use super::job::{Job, Kinship};
use crate::facts::Facts;
use crate::matrix::{Role, Row};
use crate::plan::{Plan, PlannedRow};
use crate::report::{Origin, Source};
use crate::rule::Rule;

/// A row with the jobs that reported for it.
pub(super) struct Member<'a> {
    pub(super) id: String,
    pub(super) role: Role,
    pub(super) planned: Option<&'a PlannedRow>,
    /// Reports come before JUnit.
    pub(super) jobs: Vec<Job>,
    pub(super) challenges: Vec<Job>,
    /// Why a report with its id could not fill it.
    pub(super) turned_away: Option<&'static str>,
}

impl<'a> Member<'a> {
    fn new(id: String, role: Role, planned: Option<&'a PlannedRow>) -> Self {
        Self { id, role, planned, jobs: Vec::new(), challenges: Vec::new(), turned_away: None }
    }

    pub(super) fn row(&self) -> Row {
        let telling = || self.jobs.iter().filter(|job| job.stands_alone());
        let sessions =
            || telling().flat_map(|job| &job.sessions).map(|session| &session.info.python);
        let mut machine = self.planned.map(PlannedRow::facts).unwrap_or_default();
        machine.overlay(&Facts::agreed(telling().map(|job| &job.header.machine)));
        machine.overlay(&Facts::agreed(sessions()));
        Row {
            id: self.id.clone(),
            role: self.role,
            source: telling().map(|job| job.header.source).max(),
            unverified: telling().any(|job| job.header.command.is_empty()),
            attempt: telling().map(|job| job.header.attempt).max().unwrap_or(0),
            outside_ci: telling().any(|job| job.header.origin.outside_ci),
            time: telling().map(|job| job.header.origin.time).max().unwrap_or(0),
            machine,
            devices: self.jobs.first().map(|job| job.header.devices.clone()).unwrap_or_default(),
            problems: Vec::new(),
        }
    }
}

/// What all jobs tested. A run of a pull request's head agrees with a run of its test merge.
pub(super) fn common_origin(jobs: &[Job]) -> Result<Origin, MergeError> {
    let origins = || jobs.iter().map(|job| &job.header.origin);
    let leader = origins().max_by_key(|origin| {
        (origin.commit.is_some(), origin.head.is_some(), !origin.outside_ci, origin.time)
    });
    let leader = leader.cloned().unwrap_or_default();
    if origins().all(|origin| {
        origin.commit.is_none() || origin.commit == leader.commit || origin.commit == leader.head
    }) {
        return Ok(leader);
    }
    let mut files = BTreeMap::<_, Vec<_>>::new();
    for job in jobs {
        if let Some(commit) = &job.header.origin.commit {
            files.entry(commit).or_default().push(job.input.path.display().to_string());
        }
    }
    let described = files
        .into_iter()
        .map(|(commit, files)| format!("{commit} in {}", crate::text::some_of(&files, 3)));
    Err(MergeError::DifferentCommits(described.collect()))
}

/// The planned rows in the plan's order, and then any others by id.
pub(super) fn assign(mut jobs: Vec<Job>, plan: Option<&Plan>) -> Vec<Member<'_>> {
    attach_junit_to_reports(&mut jobs);
    jobs.sort_by_key(|job| {
        (job.header.row.clone(), !job.input.is_report, job.header.suite.clone(), job.header.shard)
    });
    let mut members = IndexMap::new();
    for row in plan.iter().flat_map(|plan| &plan.rows) {
        let role = if row.required { Role::Required } else { Role::Optional };
        members.insert(row.id.clone(), Member::new(row.id.clone(), role, Some(row)));
    }
    for mut job in jobs {
        let (id, role) = place(&job, plan);
        if let Some(wanted) = members.get_mut(&job.header.row).filter(|wanted| wanted.id != id) {
            wanted.turned_away = Some(match job.header.source {
                Source::Declared => {
                    "one came with declared facts, and counts only if the row has `facts`"
                }
                _ => "one came from outside CI, and counts only if the row has `outside_ci: true`",
            });
        }
        let member = members.entry(id.clone()).or_insert_with(|| Member::new(id, role, None));
        if let Some(row) = member.planned {
            let declared = row.declared.clone().filter(|_| job.header.source == Source::Unverified);
            let mut machine = declared.unwrap_or_default();
            machine.overlay(&row.facts());
            machine.overlay(&job.header.machine);
            job.header.machine = machine;
        }
        if role == Role::Required && member.planned.is_none() {
            member.role = role;
        }
        if job.header.is_challenge { member.challenges.push(job) } else { member.jobs.push(job) }
    }
    members.retain(|_, member| member.planned.is_some() || !member.jobs.is_empty());
    members
        .values_mut()
        .flat_map(|member| [&mut member.jobs, &mut member.challenges])
        .for_each(keep_highest_attempts);
    members.into_values().collect()
}

/// The id of the row that a job stands for, and that row's role if the plan does not have it.
fn place(job: &Job, plan: Option<&Plan>) -> (String, Role) {
    let header = &job.header;
    let Some(plan) = plan else { return (header.row.clone(), Role::Required) };
    let is_declared = header.source == Source::Declared;
    let is_second_hand = is_declared || header.origin.outside_ci;
    match plan.row(&header.row) {
        Some(row) if row.accepts(is_declared, header.origin.outside_ci) => {
            (header.row.clone(), Role::Required)
        }
        Some(_) => (
            format!("{}+{}", header.row, if is_declared { "declared" } else { "local" }),
            Role::Extra,
        ),
        None if is_second_hand || plan.left_out.contains(&header.row) => {
            (header.row.clone(), Role::Extra)
        }
        // Nobody planned it, but nobody excused it either.
        None => (header.row.clone(), Role::Required),
    }
}

/// A JUnit file takes the place of the report that the same job wrote, if there is one.
fn attach_junit_to_reports(jobs: &mut [Job]) {
    for index in 0..jobs.len() {
        let junit = &jobs[index];
        if junit.input.is_report {
            continue;
        }
        let reports = || jobs.iter().filter(|job| job.input.is_report && !job.header.is_challenge);
        let beside = || {
            reports().filter(|job| {
                (&job.input.root, &job.input.folder) == (&junit.input.root, &junit.input.folder)
            })
        };
        let name = junit.input.path.file_name().and_then(|name| name.to_str());
        let names_it =
            |job: &&Job| job.sessions.iter().any(|session| session.info.junit.as_deref() == name);
        let shares_an_artifact = |job: &&Job| {
            junit.input.folder.is_some() && beside().all(|other| other.header.row == job.header.row)
        };
        let attempt = |job: &&Job| job.header.attempt;
        let writer = beside().filter(names_it).max_by_key(attempt).map(|job| (job, Kinship::Copy));
        let neighbour = (beside().filter(shares_an_artifact).max_by_key(attempt)).or_else(|| {
            reports().filter(|job| job.header.row == junit.header.row).max_by_key(attempt)
        });
        if let Some((owner, kinship)) = writer.or(neighbour.map(|job| (job, Kinship::Beside))) {
            (jobs[index].header, jobs[index].kinship) = (owner.header.clone(), kinship);
        }
    }
}

/// Only a higher attempt of the same suite and shard replaces a job.
fn keep_highest_attempts(jobs: &mut Vec<Job>) {
    let unit = |job: &Job| (job.header.suite.clone(), job.header.shard);
    let mut highest = BTreeMap::new();
    for job in &*jobs {
        let attempt = highest.entry(unit(job)).or_insert(0);
        *attempt = job.header.attempt.max(*attempt);
    }
    jobs.retain(|job| job.header.attempt == highest[&unit(job)]);
}

/// Each rule that some job ran under, once.
pub(super) fn recorded_rules(roster: &[Member]) -> Vec<Rule> {
    let mut lists: Vec<_> =
        roster.iter().flat_map(|member| &member.jobs).map(|job| &job.header.rules).collect();
    lists.dedup();
    let mut rules = Vec::new();
    for rule in lists.into_iter().flatten() {
        if !rules.contains(rule) {
            rules.push(rule.clone());
        }
    }
    rules
}
