//! Which files are about this run.
//!
//! A persistent runner or a shared folder can bring the reports of an earlier workflow run along, and an
//! artifact can be downloaded twice. Neither may fill a row, nor count against it.

use std::collections::{BTreeMap, BTreeSet};

use super::MergeError;
use super::file::{Relation, ResultFile};
use crate::matrix::{Note, NoteKind};
use crate::report::Origin;
use crate::text::some_of;

/// The workflow runs whose reports count. So does a report that names no run.
#[derive(Clone, Copy, Debug)]
pub enum Runs<'a> {
    These(&'a [u64]),
    /// The latest that any report names.
    Latest,
    /// All are one: a sweep, say, knows its own reports even when it was resumed.
    All,
}

/// The files that count, and a note for each (row, suite) that has reports of another run.
pub(super) fn select(mut files: Vec<ResultFile>, runs: Runs) -> (Vec<ResultFile>, Vec<Note>) {
    let latest = files.iter().filter_map(|file| file.header.origin.run_id).max();
    let other_run = |file: &ResultFile| {
        file.header.origin.run_id.filter(|run| match runs {
            Runs::These(wanted) => !wanted.contains(run),
            Runs::Latest => Some(*run) != latest,
            Runs::All => false,
        })
    };
    drop_copies(&mut files);
    attach_junit_to_reports(&mut files, |file| other_run(file).is_none());

    let mut notes = BTreeSet::new();
    files.retain(|file| {
        let Some(run) = other_run(file) else { return true };
        notes.insert(Note {
            row: file.header.row.clone(),
            suite: file.header.suite.clone(),
            kind: NoteKind::OtherRun,
            message: format!(
                "a report of workflow run {run} is ignored, unless merge has --run {run}"
            ),
        });
        false
    });
    if matches!(runs, Runs::All) {
        for file in &mut files {
            (file.header.origin.run_id, file.header.job) = (None, None);
        }
    }
    (files, notes.into_iter().collect())
}

/// What all files tested. A run of a pull request's head agrees with a run of its test merge.
pub(super) fn common_origin(files: &[ResultFile]) -> Result<Origin, MergeError> {
    let origins = || files.iter().map(|file| &file.header.origin);
    let leader = origins().max_by_key(|origin| {
        let in_ci = !origin.outside_ci;
        (origin.commit.is_some(), origin.head.is_some(), in_ci, origin.run_id, origin.time)
    });
    let leader = leader.cloned().unwrap_or_default();
    if origins().all(|origin| origin.commit.as_ref().is_none_or(|commit| leader.is_of(commit))) {
        return Ok(leader);
    }
    let mut paths = BTreeMap::<_, Vec<_>>::new();
    for file in files {
        if let Some(commit) = &file.header.origin.commit {
            paths.entry(commit).or_default().push(file.input.path.display().to_string());
        }
    }
    let described =
        paths.iter().map(|(commit, paths)| format!("{commit} in {}", some_of(paths, 3)));
    Err(MergeError::DifferentCommits(described.collect()))
}

/// Drops each report that another one repeats, whole or beyond the point where it is cut off.
fn drop_copies(files: &mut Vec<ResultFile>) {
    let mut of_one_call = BTreeMap::<_, Vec<usize>>::new();
    for (index, file) in files.iter().enumerate().filter(|(_, file)| file.input.is_report) {
        let header = &file.header;
        of_one_call
            .entry((&header.row, header.origin.time, &header.invocation))
            .or_default()
            .push(index);
    }
    let mut is_copy = vec![false; files.len()];
    for of_one_call in of_one_call.values() {
        for &one in of_one_call {
            is_copy[one] = of_one_call.iter().any(|&other| {
                other != one && !is_copy[other] && files[one].is_repeated_by(&files[other])
            });
        }
    }
    let mut is_copy = is_copy.into_iter();
    files.retain(|_| is_copy.next() == Some(false));
}

/// A JUnit file takes the identity of the report that the same job wrote, if there is one.
fn attach_junit_to_reports(files: &mut [ResultFile], is_of_this_run: impl Fn(&ResultFile) -> bool) {
    let (mut by_folder, mut by_row) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
    for report in files.iter().filter(|file| file.input.is_report && !file.header.is_challenge) {
        by_folder.entry((&report.input.root, &report.input.folder)).or_default().push(report);
        by_row.entry(&report.header.row).or_default().push(report);
    }
    let mut namesakes = BTreeMap::<_, usize>::new();
    for ResultFile { input, .. } in files.iter().filter(|file| !file.input.is_report) {
        *namesakes.entry((&input.root, &input.folder, input.path.file_name())).or_default() += 1;
    }
    let recency = |report: &&&ResultFile| (is_of_this_run(report), report.header.attempt);
    let owner = |junit: &ResultFile| {
        let beside =
            by_folder.get(&(&junit.input.root, &junit.input.folder)).map_or(&[][..], |x| x);
        let name = junit.input.path.file_name().and_then(|name| name.to_str());
        let writes = |report: &ResultFile| {
            report.sessions.iter().filter(|session| session.info.junit.as_deref() == name).count()
        };
        // Of more files with that name than the sessions wrote, there is no telling which are theirs.
        let same_name =
            namesakes[&(&junit.input.root, &junit.input.folder, junit.input.path.file_name())];
        if same_name <= beside.iter().map(|report| writes(report)).sum()
            && let Some(writer) =
                beside.iter().filter(|report| writes(report) > 0).max_by_key(recency)
        {
            return Some((writer.header.clone(), Relation::SameSession));
        }
        let is_one_rows_artifact = junit.input.folder.is_some()
            && !beside.is_empty()
            && beside.iter().all(|report| report.header.row == beside[0].header.row);
        let neighbours =
            if is_one_rows_artifact { beside } else { by_row.get(&junit.header.row)? };
        Some((neighbours.iter().max_by_key(recency)?.header.clone(), Relation::SameJob))
    };
    let owners: Vec<_> =
        files.iter().map(|file| if file.input.is_report { None } else { owner(file) }).collect();
    for (junit, owner) in files.iter_mut().zip(owners) {
        if let Some(owner) = owner {
            (junit.header, junit.relation) = owner;
        }
    }
}
