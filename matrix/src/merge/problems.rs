//! What is wrong with the files that came, for each (row, suite). It needs no plan.

use std::collections::{BTreeMap, BTreeSet};

use super::MergeOptions;
use super::file::{Relation, ResultFile};
use super::roster::RowFiles;
use crate::exit_status::ExitStatus;
use crate::matrix::{Column, Matrix, RowIndex};
use crate::problem::{Problem, ProblemKind};
use crate::redact::Redactor;
use crate::report::Digest;
use crate::text::{counted, some_of};
use crate::verdict::Status;

const LONGEST_MESSAGE: usize = 16 << 10;

/// `lost_rows` has why the machines of some rows were lost.
pub(super) fn add(
    matrix: &mut Matrix,
    roster: &[RowFiles],
    mut lost_rows: BTreeMap<String, String>,
    options: &MergeOptions,
) {
    let mut found = vec![Vec::new(); roster.len()];
    for suite in &matrix.suites {
        for column in &suite.columns {
            let RowIndex(row) = column.row;
            let files = roster[row].files.iter().filter(|file| file.header.suite == suite.name);
            let files: Vec<_> = files.collect();
            let mismatches: Vec<_> = files.iter().flat_map(|file| mismatches(file)).collect();
            let mut problems = recorded(&files, !mismatches.is_empty());
            if problems.is_empty() {
                problems.extend(stopped_early(&files, matrix, column, options));
            }
            if !options.is_one_job {
                problems.extend(shards(&files));
            }
            found[row].extend(problems.into_iter().map(|problem| problem.in_suite(&suite.name)));
            found[row].extend(mismatches);
        }
    }
    for (row, mut problems) in matrix.rows.iter_mut().zip(found) {
        if let Some(cause) = lost_rows.remove(&row.id) {
            // The cause says all that these would.
            problems
                .retain(|it| !matches!(it.kind, ProblemKind::CutOff | ProblemKind::Interrupted));
            problems.push(Problem::new(ProblemKind::Infrastructure, cause));
        }
        row.problems = problems;
    }
}

/// Masks the secrets in all that was said about the files, and puts the problems in order.
pub(super) fn mask(matrix: &mut Matrix, redactor: &Redactor) {
    let of_rows = matrix.rows.iter_mut().map(|row| &mut row.problems);
    for problems in of_rows.chain([&mut matrix.problems]) {
        for problem in &mut *problems {
            problem.message = redactor.text(&problem.message, LONGEST_MESSAGE);
        }
        problems.sort();
        problems.dedup();
    }
    let of_notes = matrix.notes.iter_mut().map(|note| &mut note.message);
    for message in of_notes.chain(matrix.earlier_failures.iter_mut().map(|it| &mut it.message)) {
        *message = redactor.text(message, LONGEST_MESSAGE);
    }
}

/// What the job itself expected of its machine, and did not find.
fn mismatches(file: &ResultFile) -> Vec<Problem> {
    if file.header.expect.is_empty() || !file.is_independent() {
        return Vec::new();
    }
    let sessions: Vec<_> = file.sessions.iter().map(|session| file.facts(session)).collect();
    let each = file.header.expect.iter();
    each.filter_map(|requirement| requirement.unmet(&file.header.machine, &sessions)).collect()
}

/// `was_refused` says that the machine is not the row's, which is why nothing started.
fn recorded(files: &[&ResultFile], was_refused: bool) -> Vec<Problem> {
    // A session's own JUnit file that is cut off or empty says nothing against the report that has it all.
    let telling = files.iter().filter(|file| file.relation != Relation::SameSession);
    let mut problems: Vec<_> = telling.flat_map(|file| file.problems.clone()).collect();
    let is_empty = |file: &&ResultFile| file.sessions.is_empty() && file.problems.is_empty();
    if !was_refused && files.iter().any(is_empty) {
        problems.push(Problem::new(ProblemKind::NothingRan, "no session was seen"));
    }
    problems
}

/// A command that failed for the sake of failures which rules excuse may have stopped at one of them.
fn stopped_early(
    files: &[&ResultFile],
    matrix: &Matrix,
    column: &Column,
    options: &MergeOptions,
) -> Option<Problem> {
    let is_junit = |file: &ResultFile| file.sessions.iter().all(|it| it.info.is_imported());
    let runs_to_end = |file: &ResultFile| {
        let configured = options.config.suites.get(&file.header.suite);
        is_junit(file) && (file.header.runs_to_end || configured.is_some_and(|it| it.runs_to_end))
    };
    let failure = |file: &ResultFile| match file.closing? {
        closing if is_junit(file) => {
            closing.command.filter(|&status| status != ExitStatus::SUCCESS)
        }
        closing => closing.script_failure,
    };
    let mut doubtful = files.iter().filter(|file| !runs_to_end(file));
    let (file, ending) = doubtful.find_map(|file| Some((file, failure(file)?)))?;
    if matrix.results_in(column).any(|result| result.judgement.status() != Status::Passed) {
        return None;
    }
    let message = format!(
        "the command ended with {ending}, so it may have stopped before a later session or test"
    );
    Some(if is_junit(file) {
        let remedy =
            "if it always runs them all, give it --runs-to-end, or the suite runs_to_end: true";
        Problem::new(ProblemKind::NothingRan, format!("{message}; {remedy}"))
    } else if matrix.results_in(column).any(|result| result.verdict().ran()) {
        Problem::new(ProblemKind::CommandFailed, message)
    } else {
        Problem::new(ProblemKind::NothingRan, message)
    })
}

/// For each shard of one way of splitting, the distinct shares that were reported: the whole, and its own part.
type Split = BTreeMap<u32, BTreeSet<(Digest, Digest)>>;

fn shards(files: &[&ResultFile]) -> Vec<Problem> {
    let mut splits = BTreeMap::<u32, Split>::new();
    for file in files {
        if let Some(shard) = file.header.shard {
            let shares = splits.entry(shard.count).or_default().entry(shard.index).or_default();
            shares.extend(file.sessions.iter().filter_map(|session| session.share));
        }
    }
    splits.iter().filter_map(|(&count, split)| gap_in(split, count)).collect()
}

fn gap_in(split: &Split, count: u32) -> Option<Problem> {
    let missing = (1..=count).filter(|index| !split.contains_key(index));
    let missing: Vec<_> = missing.map(|index| format!("{index}/{count}")).collect();
    if !missing.is_empty() {
        let message = format!("no report of shard {}", some_of(&missing, 8));
        return Some(Problem::new(ProblemKind::Missing, message));
    }
    let wholes: BTreeSet<Digest> =
        split.values().map(|shares| shares.iter().map(|&(whole, _)| whole).sum()).collect();
    let together: Digest = split.values().flatten().map(|&(_, own)| own).sum();
    if wholes == BTreeSet::from([together]) {
        return None;
    }
    let counts: Vec<_> = wholes.iter().map(|whole| counted(whole.count as usize, "test")).collect();
    let message = format!(
        "the {count} shards did not split one collection: they collected {}, and took {} in all",
        counts.join(" or "),
        together.count
    );
    Some(Problem::new(ProblemKind::Shards, message))
}
