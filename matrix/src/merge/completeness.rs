//! Everything but a verdict that keeps a matrix from being green.

use std::collections::{BTreeMap, BTreeSet};

use super::MergeOptions;
use super::job::{Job, Kinship};
use super::roster::Member;
use crate::matrix::{Matrix, Row, TestResult};
use crate::problem::{Problem, ProblemKind};
use crate::report::Digest;
use crate::text::{counted, some_of};
use crate::verdict::{Status, Verdict};

pub(super) fn check(matrix: &mut Matrix, roster: &[Member], options: &MergeOptions) {
    let tidy = |mut problems: Vec<Problem>| {
        for problem in &mut problems {
            problem.message = options.redactor.text(&problem.message, 16 << 10);
        }
        problems.sort();
        problems.dedup();
        problems
    };
    for (row, member) in roster.iter().enumerate() {
        let reported: Vec<_> = member.jobs.iter().map(|job| job.header.suite.as_str()).collect();
        let mut problems =
            member.planned.map(|planned| planned.missing_suites(&reported)).unwrap_or_default();
        if let Some(cause) = member.turned_away {
            for missing in &mut problems {
                missing.message = format!("{}: {cause}", missing.message);
            }
        }
        problems.extend(member.jobs.iter().flat_map(|job| mismatches(job, member)));
        for suite in &matrix.suites {
            let Some(column) = suite.columns.iter().find(|column| column.row == row) else {
                continue;
            };
            let jobs: Vec<_> =
                member.jobs.iter().filter(|job| job.header.suite == suite.name).collect();
            let results = column.cells.iter().filter_map(|&cell| matrix.result(cell));
            let mut found = of_suite(
                &jobs,
                &results,
                problems.iter().any(|problem| problem.kind == ProblemKind::Mismatch),
            );
            if !options.is_one_job {
                found.extend(shards(&jobs));
            }
            problems.extend(found.into_iter().map(|problem| problem.in_suite(&suite.name)));
        }
        let is_one_shard =
            options.is_one_job && member.jobs.iter().any(|job| job.header.shard.is_some());
        if problems.is_empty() && !is_one_shard {
            problems.extend(nothing_ran(matrix, row, member));
        }
        matrix.rows[row].problems = tidy(problems);
    }
    if !matrix.rows.iter().any(Row::votes)
        && (matrix.problems.is_empty() || !matrix.rows.is_empty())
    {
        matrix.problems.push(Problem::no_voting_row());
    }
    matrix.problems = tidy(std::mem::take(&mut matrix.problems));
}

/// What the row expects and the job's machine is not, or is not known to be.
fn mismatches(job: &Job, member: &Member) -> Vec<Problem> {
    let machine = &job.header.machine;
    let requirements = member.planned.iter().flat_map(|row| &row.expect).chain(&job.header.expect);
    let unmet = requirements.filter(|_| job.stands_alone()).filter_map(|requirement| {
        // Only what the machine leaves open is put to the sessions, such as Python's version.
        if requirement.condition.evaluate(machine).is_some() || job.sessions.is_empty() {
            return requirement.unmet(machine);
        }
        let mut each = job.sessions.iter().map(|session| job.facts(session));
        let refuted =
            each.clone().find(|facts| requirement.condition.evaluate(facts) == Some(false));
        match refuted {
            None if each.any(|facts| requirement.condition.holds(&facts)) => None,
            facts => requirement.unmet(&facts.unwrap_or_else(|| job.facts(&job.sessions[0]))),
        }
    });
    unmet.map(|message| Problem::new(ProblemKind::Mismatch, message)).collect()
}

fn of_suite<'a>(
    jobs: &[&Job],
    results: &(impl Iterator<Item = &'a TestResult> + Clone),
    was_refused: bool,
) -> Vec<Problem> {
    let reports = || jobs.iter().filter(|job| job.stands_alone());
    let is_whole = |job: &&&Job| job.closing.is_some();
    // A copy that is cut off or empty says nothing against the report that has it all.
    let mut problems: Vec<_> = jobs
        .iter()
        .filter(|job| job.kinship != Kinship::Copy)
        .flat_map(|job| job.problems.clone())
        .collect();
    if !was_refused
        && reports().filter(is_whole).any(|job| job.sessions.is_empty() && job.problems.is_empty())
    {
        problems.push(Problem::new(ProblemKind::NothingRan, "no session was seen"));
    }
    let script_failure = reports().find_map(|job| job.closing?.script_failure);
    if let Some(ending) = script_failure
        && problems.is_empty()
        && results.clone().all(|result| result.judgement.status() == Status::Passed)
    {
        let kind = if results.clone().any(|result| result.verdict().ran()) {
            ProblemKind::CommandFailed
        } else {
            ProblemKind::NothingRan
        };
        problems.push(Problem::new(kind, format!("the command ended with {ending}, so it may have stopped before a later session or test")));
    }
    problems
}

fn shards(jobs: &[&Job]) -> Vec<Problem> {
    // For each way of splitting, and each shard of it, the distinct shares that were reported.
    let mut splits = BTreeMap::<u32, BTreeMap<u32, BTreeSet<(Digest, Digest)>>>::new();
    for job in jobs {
        if let Some(shard) = job.header.shard {
            let shares = splits.entry(shard.count).or_default().entry(shard.index).or_default();
            shares.extend(job.sessions.iter().filter_map(|session| session.share));
        }
    }
    let each = splits.into_iter().filter_map(|(count, shards)| {
        let missing: Vec<_> = (1..=count).filter(|index| !shards.contains_key(index)).map(|index| format!("{index}/{count}")).collect();
        if !missing.is_empty() {
            return Some(Problem::new(ProblemKind::Missing, format!("no report of shard {}", some_of(&missing, 8))));
        }
        let wholes: BTreeSet<Digest> = shards.values().map(|shares| shares.iter().map(|&(whole, _)| whole).sum()).collect();
        let together: Digest = shards.values().flatten().map(|&(_, own)| own).sum();
        let counts: Vec<_> = wholes.iter().map(|whole| counted(whole.count as usize, "test")).collect();
        let message = format!("the {count} shards did not split one collection: they collected {}, and took {} in all", counts.join(" or "), together.count);
        (wholes != BTreeSet::from([together])).then(|| Problem::new(ProblemKind::Shards, message))
    });
    each.collect()
}

/// A row on which no test ran shows nothing, unless the rules meant it so.
fn nothing_ran(matrix: &Matrix, row: usize, member: &Member) -> Option<Problem> {
    let columns =
        matrix.suites.iter().flat_map(|suite| &suite.columns).filter(|column| column.row == row);
    let results = columns.flat_map(|column| &column.cells).filter_map(|&cell| matrix.result(cell));
    let mut selected = results.filter(|result| result.verdict() != Verdict::Deselected);
    let message = if member.jobs.is_empty()
        || selected.clone().any(|result| result.verdict() != Verdict::Skipped)
    {
        return None;
    } else if selected.clone().next().is_none() {
        "no test was selected"
    } else if selected.all(TestResult::was_skipped_by_rule) {
        return None;
    } else {
        "no test ran: all were skipped, and not by rules"
    };
    Some(Problem::new(ProblemKind::NothingRan, message))
}
