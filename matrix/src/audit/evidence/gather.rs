//! Takes in matrices one by one, keeping of each only what the audit asks about, and then orders them.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashSet;

use super::{Evidence, KnownRow, KnownTest, RowHistory, Run, SuiteVisit, Test, Visit, VisitIndex};
use crate::matrix::{Column, Matrix, Row, Suite};
use crate::problem::ProblemKind;
use crate::test_id;

impl Evidence {
    /// Adds a matrix. They may come in any order.
    pub fn add(&mut self, mut matrix: Matrix) {
        let counts = matrix.standings().iter().map(|standing| standing.counts).sum();
        let mut visits: Vec<_> =
            matrix.rows.into_iter().map(|row| self.visit(row, matrix.origin.time)).collect();
        for suite in matrix.suites {
            self.add_suite(suite, &mut visits);
        }
        for attempt in matrix.results.iter_mut().flat_map(|result| &mut result.attempts) {
            attempt.drop_details();
        }
        let Matrix { origin, tier, allotment, rules, results, .. } = matrix;
        self.runs.push(Run { origin, counts, tier, allotment, rules, visits, results });
    }

    /// Adds the matrix of one shard by itself. That it lacks a test says nothing.
    pub fn add_shard(&mut self, matrix: Matrix) {
        self.add(matrix);
        if let Some(run) = self.runs.last_mut() {
            for visit in &mut run.visits {
                visit.doubtful_suites.push(None);
            }
        }
    }

    fn visit(&mut self, row: Row, run_time: u64) -> Visit {
        let entry = self.rows.entry(row.id.clone());
        let index = KnownRow(entry.index());
        let history = entry.or_insert_with(|| RowHistory {
            id: row.id,
            is_heard: false,
            facts: Arc::default(),
            visits: Vec::new(),
        });
        // A row's facts rarely change, so runs share them.
        if *history.facts != row.machine {
            history.facts = Arc::new(row.machine);
        }
        let mut kinds = row.problems.iter().map(|problem| problem.kind);
        let is_wrong = kinds.any(|kind| matches!(kind, ProblemKind::Mismatch | ProblemKind::NoGpu));
        let is_right_machine = row.source.is_some() && !is_wrong;
        Visit {
            row: index,
            time: if row.time == 0 { run_time } else { row.time },
            source: row.source,
            outside_ci: row.outside_ci,
            facts: history.facts.clone(),
            challenges: Vec::new(),
            is_right_machine,
            doubtful_suites: row.problems.into_iter().map(|problem| problem.suite).collect(),
            suites: Vec::new(),
            results: Vec::new(),
        }
    }

    fn add_suite(&mut self, suite: Suite, visits: &mut [Visit]) {
        let indices = self.index_all(&suite.name, suite.tests);
        for (marker, marked) in suite.markers {
            for index in marked.iter().filter_map(|&test| indices.get(test)) {
                let markers = &mut self.tests[index.0].markers;
                if !markers.contains(&marker) {
                    markers.push(marker.clone());
                }
            }
        }
        for column in suite.columns {
            let visit = &mut visits[column.row.0];
            visit.results.resize(self.tests.len(), None);
            for (cell, index) in column.cells.iter().zip(&*indices) {
                visit.results[index.0] = cell.result();
            }
            for challenge in &column.challenges {
                if let Some(&test) = indices.get(challenge.test) {
                    visit.challenges.push((test, challenge.verdict));
                }
            }
            visit.suites.push(SuiteVisit::of(&suite.name, &column));
        }
    }

    fn index_all(&mut self, suite: &str, ids: Vec<String>) -> Arc<[KnownTest]> {
        if let Some((_, indices)) = self.last_lists.get(suite).filter(|(known, _)| *known == ids) {
            return indices.clone();
        }
        let known = self.indices.entry(suite.to_owned()).or_default();
        let mut indices = Vec::with_capacity(ids.len());
        for id in &ids {
            let index = *known.entry(test_id::dotted(id)).or_insert(KnownTest(self.tests.len()));
            match self.tests.get_mut(index.0) {
                None => self.tests.push(Test {
                    suite: suite.to_owned(),
                    id: id.clone(),
                    markers: Vec::new(),
                }),
                // pytest's own spelling says more than JUnit's.
                Some(test) if test_id::file(id).is_some() => test.id.clone_from(id),
                Some(_) => {}
            }
            indices.push(index);
        }
        let indices: Arc<[KnownTest]> = indices.into();
        self.last_lists.insert(suite.to_owned(), (ids, indices.clone()));
        indices
    }

    /// Puts the runs in order. Nothing can be asked of the evidence before this.
    pub fn sorted(mut self) -> Self {
        self.runs.sort_by_key(|run| std::cmp::Reverse(run.origin.time));
        for row in self.rows.values_mut() {
            row.visits.clear();
        }
        let mut seen = HashSet::default();
        for (run, Run { visits, .. }) in self.runs.iter().enumerate() {
            for (within_run, visit) in visits.iter().enumerate() {
                // The same job can be in two matrices, as after a re-run of other rows. It counts once.
                if !seen.insert((visit.row, visit.time)) {
                    continue;
                }
                let row = &mut self.rows[visit.row.0];
                if row.visits.is_empty() || visit.is_right_machine && !row.is_heard {
                    (row.is_heard, row.facts) = (visit.is_right_machine, visit.facts.clone());
                }
                row.visits.push(VisitIndex { run, within_run });
            }
        }
        self
    }
}

impl SuiteVisit {
    fn of(name: &str, column: &Column) -> Self {
        let hasher = foldhash::quality::FixedState::default();
        let sessions: BTreeSet<_> =
            column.sessions.iter().map(|own| hasher.hash_one(own)).collect();
        Self {
            name: name.to_owned(),
            command: hasher.hash_one(sessions),
            tells_markers: column.sessions.iter().any(|session| session.harness == "pytest"),
        }
    }
}
