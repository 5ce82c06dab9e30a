//! Holds a matrix that somebody else merged to a plan of our own.

use crate::matrix::{Matrix, Role, Row};
use crate::plan::{Plan, PlannedRow};
use crate::problem::{Problem, ProblemKind};
use crate::report::Source;

impl Plan {
    /// Makes each row that this plan requires vote, and adds what it lacks. No vote is taken away.
    pub fn enforce(&self, matrix: &mut Matrix) {
        matrix.planned = true;
        for planned in self.rows.iter().filter(|row| row.required) {
            let index =
                matrix.rows.iter().position(|row| row.id == planned.id).unwrap_or_else(|| {
                    matrix.rows.push(missing(planned));
                    matrix.rows.len() - 1
                });
            let ran = matrix.suites.iter().filter(|suite| {
                let column = suite.columns.iter().find(|column| column.row == index);
                column.is_some_and(|column| {
                    column.cells.iter().any(|&cell| matrix.result(cell).is_some())
                })
            });
            let reported: Vec<_> = ran.map(|suite| suite.name.as_str()).collect();
            let row = &mut matrix.rows[index];
            row.role = Role::Required;
            if row.problems.is_empty() {
                row.problems = planned.missing_suites(&reported);
            }
            if row.source.is_some() {
                let unmet = planned.expect.iter().filter_map(|expect| expect.unmet(&row.machine));
                let second_hand = (!planned
                    .accepts(row.source == Some(Source::Declared), row.outside_ci))
                .then(|| {
                    "its report is declared or from outside CI, which this row does not allow"
                        .to_owned()
                });
                row.problems.extend(
                    unmet
                        .chain(second_hand)
                        .map(|message| Problem::new(ProblemKind::Mismatch, message)),
                );
            }
            row.problems.sort();
            row.problems.dedup();
        }
        if !matrix.rows.iter().any(Row::votes) && matrix.problems.is_empty() {
            matrix.problems.push(Problem::no_voting_row());
        }
    }
}

fn missing(planned: &PlannedRow) -> Row {
    Row {
        id: planned.id.clone(),
        role: Role::Required,
        source: None,
        unverified: false,
        outside_ci: false,
        attempt: 0,
        time: 0,
        machine: planned.facts(),
        devices: Vec::new(),
        problems: Vec::new(),
    }
}
