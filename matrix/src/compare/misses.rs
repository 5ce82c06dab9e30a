//! Which new failures are in cells that an earlier, budgeted run had spared. They are the price of its budget.

use std::collections::BTreeMap;

use crate::matrix::{ChangeKind, Matrix, Note, NoteKind};
use crate::plan::{AllottedTests, Choice};
use crate::text::{counted, one_line};

/// The new failures of a full run. The caller offers earlier matrices, newest first.
pub struct Misses {
    /// By suite and row: the tests that no matrix has spared so far.
    open: BTreeMap<(String, String), Vec<String>>,
    notes: Vec<Note>,
}

impl Misses {
    /// `None` if there is nothing to look for.
    pub fn of(matrix: &Matrix) -> Option<Self> {
        let mut open = BTreeMap::<_, Vec<_>>::new();
        for change in matrix.changes.as_ref()?.of_kind(ChangeKind::NewFailure) {
            for row in &change.rows {
                open.entry((change.suite.clone(), row.clone()))
                    .or_default()
                    .push(change.test.clone());
            }
        }
        (!open.is_empty() && !matrix.has_spared_cells()).then_some(Self { open, notes: Vec::new() })
    }

    pub fn add(&mut self, earlier: &Matrix) {
        let Some(allotment) = &earlier.allotment else { return };
        for allotted in &allotment.suites {
            let tests = AllottedTests::new(allotted);
            for ((suite, row), open) in
                self.open.iter_mut().filter(|((suite, _), _)| *suite == allotted.name)
            {
                let was_spared = |test: &mut String| {
                    tests.choice(test, row) == Choice::Spared
                        && !has_tried(earlier, suite, test, row)
                };
                let spared: Vec<_> = open.extract_if(.., was_spared).collect();
                let Some(first) = spared.first().map(|test| one_line(test, 200)) else { continue };
                let failures = match spared.len() {
                    1 => format!("the new failure of {first}"),
                    count => format!("{}, such as that of {first}", counted(count, "new failure")),
                };
                self.notes.push(Note {
                    row: row.clone(),
                    suite: suite.clone(),
                    kind: NoteKind::WasSpared,
                    message: format!("{} had spared the cell of {failures}", describe(earlier)),
                });
            }
        }
    }

    pub fn note_in(self, matrix: &mut Matrix) {
        for note in self.notes {
            if !matrix.notes.contains(&note) {
                matrix.notes.push(note);
            }
        }
    }
}

/// A job may run more than its share.
fn has_tried(matrix: &Matrix, suite: &str, id: &str, row: &str) -> bool {
    let Some((suite, test)) = matrix.find(suite, id) else { return false };
    matrix.across_rows(suite, test).any(|it| it.row.id == row && it.result.verdict().ran())
}

fn describe(budgeted: &Matrix) -> String {
    let origin = &budgeted.origin;
    let pull = origin.pull_request.map(|number| format!(" of pull request {number}"));
    let commit = origin.head.as_ref().or(origin.commit.as_ref());
    let commit =
        commit.map(|sha| format!(" at {}", one_line(sha, 40).chars().take(10).collect::<String>()));
    format!("the budgeted run{}{}", pull.unwrap_or_default(), commit.unwrap_or_default())
}
