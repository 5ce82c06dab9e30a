//! Many matrices, cut down to what an audit needs and lined up by test and row.

use std::sync::Arc;

use foldhash::HashMap;

use crate::facts::Facts;
use crate::matrix::{Challenge, Matrix, TestResult};
use crate::report::{Origin, Source};
use crate::rule::{Rule, RuleSet};
use crate::test_id;

#[derive(Default)]
pub struct Evidence {
    /// Newest first, once [`Evidence::sorted`].
    pub runs: Vec<Run>,
    pub(super) tests: Vec<Test>,
    pub(super) rows: Vec<RowRecord>,
    pub(super) latest_rules: Vec<Rule>,
    /// By suite and dotted id.
    numbers: HashMap<(String, String), usize>,
    /// The last list of ids that each suite had, with their numbers. Most runs have the same.
    last_lists: HashMap<String, (Vec<String>, Arc<[usize]>)>,
}

pub(super) struct Test {
    pub(super) suite: String,
    pub(super) id: String,
    pub(super) markers: Vec<String>,
}

impl Test {
    /// The indices of the rules that select it.
    pub(super) fn selected_by(&self, rules: &RuleSet) -> Vec<u32> {
        let mut naming = rules.naming(&self.id);
        naming.retain(|&index| {
            let rule = &rules.rules()[index as usize];
            rule.covers_suite(&self.suite)
                && rule.covers_markers(|marker| self.markers.iter().any(|own| own == marker))
        });
        naming
    }
}

pub(super) struct RowRecord {
    pub(super) id: String,
    pub(super) has_reported: bool,
    /// From the latest run in which it reported.
    pub(super) facts: Arc<Facts>,
    /// The runs that had it, newest first, each with its place in that run.
    pub(super) visits: Vec<(usize, usize)>,
}

pub struct Run {
    pub origin: Origin,
    pub counts: crate::verdict::Counts,
    pub(super) rules: Vec<Rule>,
    pub(super) visits: Vec<Visit>,
    pub(super) challenges: Vec<(usize, usize, Challenge)>,
    results: Vec<TestResult>,
}

/// One row in one run.
pub(super) struct Visit {
    row: usize,
    time: u64,
    pub(super) source: Option<Source>,
    pub(super) outside_ci: bool,
    pub(super) facts: Arc<Facts>,
    /// The suites that it reported with nothing amiss.
    whole_suites: Vec<String>,
    /// For each test, as in a matrix's cells.
    results: Vec<u32>,
}

/// What one run says of a test on a row.
#[derive(Clone, Copy)]
pub(super) struct Sample<'a> {
    pub(super) run: &'a Run,
    pub(super) visit: &'a Visit,
    pub(super) result: Option<&'a TestResult>,
}

impl Evidence {
    /// Adds a matrix. They may come in any order.
    pub fn add(&mut self, mut matrix: Matrix) {
        let counts = matrix.standings().iter().map(|standing| standing.counts).sum();
        let mut visits: Vec<_> = std::mem::take(&mut matrix.rows)
            .into_iter()
            .map(|row| (row.problems.is_empty(), self.visit(row, matrix.origin.time)))
            .collect();
        let mut challenges = Vec::new();
        for suite in matrix.suites {
            let numbers = self.number(&suite.name, suite.tests);
            for (marker, tests) in suite.markers {
                for &number in tests.iter().filter_map(|&test| numbers.get(test)) {
                    if !self.tests[number].markers.contains(&marker) {
                        self.tests[number].markers.push(marker.clone());
                    }
                }
            }
            for column in suite.columns {
                let (is_whole, visit) = &mut visits[column.row.0];
                visit.results.resize(self.tests.len(), 0);
                column.cells.iter().zip(&*numbers).for_each(|(cell, &number)| {
                    visit.results[number] = crate::matrix::ResultId::encode(cell.result);
                });
                visit.whole_suites.extend(is_whole.then(|| suite.name.clone()));
                challenges.extend(column.challenges.into_iter().filter_map(|challenge| {
                    Some((*numbers.get(challenge.test)?, visit.row, challenge))
                }));
            }
        }
        matrix
            .results
            .iter_mut()
            .flat_map(|result| &mut result.attempts)
            .for_each(crate::observation::Observation::drop_details);
        let visits = visits.into_iter().map(|(_, visit)| visit).collect();
        self.runs.push(Run {
            origin: matrix.origin,
            counts,
            rules: matrix.rules,
            visits,
            challenges,
            results: matrix.results,
        });
    }

    fn visit(&mut self, row: crate::matrix::Row, run_time: u64) -> Visit {
        let number = self.rows.iter().position(|known| known.id == row.id).unwrap_or_else(|| {
            self.rows.push(RowRecord {
                id: row.id.clone(),
                has_reported: false,
                facts: Arc::default(),
                visits: Vec::new(),
            });
            self.rows.len() - 1
        });
        // A row's facts rarely change, so runs share them.
        let record = &mut self.rows[number];
        if *record.facts != row.machine {
            record.facts = Arc::new(row.machine);
        }
        let time = if row.time == 0 { run_time } else { row.time };
        Visit {
            row: number,
            time,
            source: row.source,
            outside_ci: row.outside_ci,
            facts: record.facts.clone(),
            whole_suites: Vec::new(),
            results: Vec::new(),
        }
    }

    fn number(&mut self, suite: &str, ids: Vec<String>) -> Arc<[usize]> {
        if let Some((_, numbers)) = self.last_lists.get(suite).filter(|(known, _)| *known == ids) {
            return numbers.clone();
        }
        let numbers = ids.iter().map(|id| {
            let number = *self
                .numbers
                .entry((suite.to_owned(), test_id::dotted(id)))
                .or_insert(self.tests.len());
            match self.tests.get_mut(number) {
                None => self.tests.push(Test {
                    suite: suite.to_owned(),
                    id: id.clone(),
                    markers: Vec::new(),
                }),
                Some(test) if test_id::file(id).is_some() => test.id.clone_from(id),
                Some(_) => {}
            }
            number
        });
        let numbers: Arc<[usize]> = numbers.collect();
        self.last_lists.insert(suite.to_owned(), (ids, numbers.clone()));
        numbers
    }

    /// Puts the runs in order. Nothing can be asked of the evidence before this.
    pub fn sorted(mut self) -> Self {
        self.runs.sort_by_key(|run| std::cmp::Reverse(run.origin.time));
        self.rows.iter_mut().for_each(|row| row.visits.clear());
        let mut seen = foldhash::HashSet::default();
        for (number, run) in self.runs.iter().enumerate() {
            // The same job can be in two matrices, as after a re-run of other rows. It counts once.
            for (place, visit) in run
                .visits
                .iter()
                .enumerate()
                .filter(|(_, visit)| seen.insert((visit.row, visit.time)))
            {
                let row = &mut self.rows[visit.row];
                if !row.has_reported {
                    (row.has_reported, row.facts) = (visit.source.is_some(), visit.facts.clone());
                }
                row.visits.push((number, place));
            }
        }
        self.latest_rules = self.runs.first().map(|run| run.rules.clone()).unwrap_or_default();
        self
    }

    /// Whether some test's file is under `root`.
    pub fn names_a_file_in(&self, root: &std::path::Path) -> bool {
        self.tests
            .iter()
            .filter_map(|test| test_id::file(&test.id))
            .take(100)
            .any(|file| root.join(file).is_file())
    }

    /// A test's results on a row, newest first.
    pub(super) fn samples(
        &self,
        test: usize,
        row: usize,
    ) -> impl Iterator<Item = Sample<'_>> + Clone {
        self.rows[row].visits.iter().map(move |&(run, place)| {
            let (run, visit) = (&self.runs[run], &self.runs[run].visits[place]);
            let result = visit
                .results
                .get(test)
                .and_then(|&result| run.results.get((result as usize).checked_sub(1)?));
            Sample { run, visit, result }
        })
    }

    /// The newest sample in which the row has the test.
    pub(super) fn latest(&self, test: usize, row: usize) -> Option<Sample<'_>> {
        self.samples(test, row).find(|sample| sample.result.is_some())
    }

    /// Whether the test is on the row, as of the last time that the row could tell.
    pub(super) fn is_on(&self, test: usize, row: usize) -> bool {
        let Test { suite, id, .. } = &self.tests[test];
        // A module has a result of its own only where it was skipped or broken.
        let is_hidden = |visit: &Visit| {
            let module = test_id::file(id)
                .and_then(|file| self.numbers.get(&(suite.clone(), test_id::dotted(file))));
            module.and_then(|&module| visit.results.get(module)).is_some_and(|&result| result > 0)
        };
        let is_telling = |sample: &Sample| {
            sample.result.is_some()
                || sample.visit.whole_suites.contains(suite) && !is_hidden(sample.visit)
        };
        self.samples(test, row).find(is_telling).is_some_and(|sample| sample.result.is_some())
    }

    pub(super) fn still_exists(&self, test: usize) -> bool {
        (0..self.rows.len()).any(|row| self.is_on(test, row))
    }

    /// For each test, whether it ever had a `wanted` result. Far quicker than asking each for its samples.
    pub(super) fn ever(&self, wanted: impl Fn(&TestResult) -> bool) -> Vec<bool> {
        let mut ever = vec![false; self.tests.len()];
        for run in &self.runs {
            let is_wanted: Vec<_> =
                std::iter::once(false).chain(run.results.iter().map(&wanted)).collect();
            for visit in &run.visits {
                ever.iter_mut()
                    .zip(&visit.results)
                    .for_each(|(ever, &result)| *ever |= is_wanted[result as usize]);
            }
        }
        ever
    }
}

impl<'a> Sample<'a> {
    /// The rule that decided the result, as it was at the time.
    pub(super) fn rule(self) -> Option<&'a Rule> {
        self.run.rules.get(self.result?.judgement.rule? as usize)
    }

    pub(super) fn reason(self) -> String {
        self.result.map(|result| result.reason(&self.run.rules)).unwrap_or_default()
    }

    pub(super) fn location(self) -> Option<&'a str> {
        self.result?.location(&self.run.rules)
    }
}
