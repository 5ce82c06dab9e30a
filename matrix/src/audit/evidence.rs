//! Many matrices, cut down to what an audit needs and lined up by test and row.
//!
//! A [`Run`] is one matrix. A [`Visit`] is one row in one run. A [`Sample`] is what a visit says of
//! one test. Tests and rows have one index across all runs, however each matrix numbers or spells them.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use crate::facts::Facts;
use crate::matrix::{Column, Matrix, ResultId, Row, Suite, TestResult};
use crate::problem::ProblemKind;
use crate::report::{Origin, Source};
use crate::rule::{Rule, RuleSet};
use crate::test_id;
use crate::verdict::{Counts, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct TestIndex(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct RowIndex(usize);

/// A place in a [`RuleSet`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct RuleIndex(pub(super) usize);

/// Where a visit is kept.
#[derive(Clone, Copy)]
struct VisitIndex {
    run: usize,
    within_run: usize,
}

#[derive(Default)]
pub struct Evidence {
    /// Newest first, once [`Evidence::sorted`].
    pub runs: Vec<Run>,
    tests: Vec<Test>,
    rows: IndexMap<String, RowHistory>,
    /// By suite, and then by dotted id.
    indices: IndexMap<String, HashMap<String, TestIndex>>,
    /// The last list of ids that each suite had, with their indices. Most runs have the same.
    last_lists: HashMap<String, (Vec<String>, Arc<[TestIndex]>)>,
}

pub(super) struct Test {
    pub(super) suite: String,
    pub(super) id: String,
    pub(super) markers: Vec<String>,
}

pub(super) struct RowHistory {
    pub(super) id: String,
    /// Whether it ever reported from a working machine of the kind that it is meant to be.
    pub(super) is_heard: bool,
    /// From the latest such report, if there is one.
    pub(super) facts: Arc<Facts>,
    /// Newest first.
    visits: Vec<VisitIndex>,
}

pub struct Run {
    pub origin: Origin,
    pub counts: Counts,
    pub(super) tier: Option<String>,
    rules: Vec<Rule>,
    visits: Vec<Visit>,
    results: Vec<TestResult>,
}

pub(super) struct Visit {
    row: RowIndex,
    time: u64,
    pub(super) source: Option<Source>,
    pub(super) outside_ci: bool,
    pub(super) facts: Arc<Facts>,
    /// What each skipped test did when its skip was lifted.
    pub(super) challenges: Vec<(TestIndex, Verdict)>,
    is_right_machine: bool,
    /// The suites of which tests may be missing. `None` stands for all of them.
    doubtful_suites: Vec<Option<String>>,
    suites: Vec<SuiteVisit>,
    results: Vec<Option<ResultId>>,
}

/// How a visit ran one suite.
pub(super) struct SuiteVisit {
    name: String,
    /// A hash of how its sessions were started.
    pub(super) command: u64,
    /// Only the pytest plugin tells a test's markers.
    pub(super) tells_markers: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Sample<'a> {
    pub(super) run: &'a Run,
    pub(super) visit: &'a Visit,
    /// `None` where the visit does not have the test.
    pub(super) result: Option<&'a TestResult>,
}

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
        let Matrix { origin, tier, rules, results, .. } = matrix;
        self.runs.push(Run { origin, counts, tier, rules, visits, results });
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
        let index = RowIndex(entry.index());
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

    fn index_all(&mut self, suite: &str, ids: Vec<String>) -> Arc<[TestIndex]> {
        if let Some((_, indices)) = self.last_lists.get(suite).filter(|(known, _)| *known == ids) {
            return indices.clone();
        }
        let known = self.indices.entry(suite.to_owned()).or_default();
        let mut indices = Vec::with_capacity(ids.len());
        for id in &ids {
            let index = *known.entry(test_id::dotted(id)).or_insert(TestIndex(self.tests.len()));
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
        let indices: Arc<[TestIndex]> = indices.into();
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

    /// The Python file of each test that names one.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.tests.iter().filter_map(|test| test_id::file(&test.id))
    }

    pub(super) fn tests(&self) -> impl Iterator<Item = TestIndex> + use<> {
        (0..self.tests.len()).map(TestIndex)
    }

    pub(super) fn test(&self, test: TestIndex) -> &Test {
        &self.tests[test.0]
    }

    pub(super) fn suites(&self) -> impl Iterator<Item = &str> {
        self.indices.keys().map(String::as_str)
    }

    pub(super) fn find_test(&self, suite: &str, dotted_id: &str) -> Option<TestIndex> {
        self.indices.get(suite)?.get(dotted_id).copied()
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = RowIndex> + use<> {
        (0..self.rows.len()).map(RowIndex)
    }

    pub(super) fn row(&self, row: RowIndex) -> &RowHistory {
        &self.rows[row.0]
    }

    pub(super) fn find_row(&self, id: &str) -> Option<RowIndex> {
        self.rows.get_index_of(id).map(RowIndex)
    }

    /// The rules of the latest run.
    pub(super) fn latest_rules(&self) -> &[Rule] {
        self.runs.first().map_or(&[], |run| &run.rules)
    }

    /// A row's visits, newest first.
    pub(super) fn visits(&self, row: RowIndex) -> impl Iterator<Item = (&Run, &Visit)> + Clone {
        self.row(row).visits.iter().map(|index| {
            let run = &self.runs[index.run];
            (run, &run.visits[index.within_run])
        })
    }

    /// What each of a row's visits says of a test, newest first.
    pub(super) fn samples(
        &self,
        test: TestIndex,
        row: RowIndex,
    ) -> impl Iterator<Item = Sample<'_>> + Clone {
        self.visits(row).map(move |(run, visit)| {
            let result = visit.result_of(test).and_then(|result| run.results.get(result.index()));
            Sample { run, visit, result }
        })
    }

    /// The samples in which the row has the test, newest first.
    pub(super) fn results(
        &self,
        test: TestIndex,
        row: RowIndex,
    ) -> impl Iterator<Item = Sample<'_>> + Clone {
        self.samples(test, row).filter(|sample| sample.result.is_some())
    }

    pub(super) fn latest(&self, test: TestIndex, row: RowIndex) -> Option<Sample<'_>> {
        self.results(test, row).next()
    }

    /// The tests that ever had a `wanted` result. Far quicker than asking each for its samples.
    pub(super) fn tests_that_had(&self, wanted: impl Fn(&TestResult) -> bool) -> Vec<TestIndex> {
        let mut had = vec![false; self.tests.len()];
        for run in &self.runs {
            let is_wanted: Vec<_> = run.results.iter().map(&wanted).collect();
            if !is_wanted.contains(&true) {
                continue;
            }
            for visit in &run.visits {
                for (had, result) in had.iter_mut().zip(&visit.results) {
                    *had |= result.is_some_and(|result| is_wanted[result.index()]);
                }
            }
        }
        self.tests().filter(|test| had[test.0]).collect()
    }
}

impl Test {
    pub(super) fn selected_by(&self, rules: &RuleSet) -> Vec<RuleIndex> {
        let naming = rules.naming(&self.id).into_iter().map(|index| RuleIndex(index as usize));
        let selecting = naming.filter(|index| {
            let rule = &rules.rules()[index.0];
            rule.covers_suite(&self.suite)
                && rule.covers_markers(|marker| self.markers.iter().any(|own| own == marker))
        });
        selecting.collect()
    }
}

impl Visit {
    pub(super) fn result_of(&self, test: TestIndex) -> Option<ResultId> {
        *self.results.get(test.0)?
    }

    pub(super) fn suite(&self, name: &str) -> Option<&SuiteVisit> {
        self.suites.iter().find(|suite| suite.name == name)
    }

    /// Whether it lists every test that it has of `suite`, which may be none.
    pub(super) fn is_complete(&self, suite: &str) -> bool {
        let mut doubtful = self.doubtful_suites.iter();
        self.is_right_machine
            && !doubtful.any(|name| name.as_ref().is_none_or(|name| name == suite))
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

impl<'a> Sample<'a> {
    pub(super) fn verdict(self) -> Option<Verdict> {
        self.result.map(TestResult::verdict)
    }

    pub(super) fn ran(self) -> bool {
        self.verdict().is_some_and(Verdict::ran)
    }

    /// The rule that decided the result, as it was at the time.
    pub(super) fn rule(self) -> Option<&'a Rule> {
        self.run.rules.get(self.result?.judgement.rule? as usize)
    }

    /// Whether `rule` applied. A session's facts are not kept, but what they decided is.
    pub(super) fn meets(self, rule: &Rule) -> Option<bool> {
        if self.was_decided_by(rule) { Some(true) } else { rule.when.evaluate(&self.visit.facts) }
    }

    /// Lines move from commit to commit, so a rule is known by its tests and its condition.
    pub(super) fn was_decided_by(self, rule: &Rule) -> bool {
        self.rule().is_some_and(|then| then.when == rule.when && then.selector == rule.selector)
    }

    pub(super) fn reason(self) -> String {
        self.result.map(|result| result.reason(&self.run.rules)).unwrap_or_default()
    }

    pub(super) fn location(self) -> Option<&'a str> {
        self.result?.location(&self.run.rules)
    }
}
