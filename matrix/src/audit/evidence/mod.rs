//! Many matrices, cut down to what an audit needs and lined up by test and row.
//!
//! A [`Run`] is one matrix. A [`Visit`] is one row in one run. A [`Sample`] is what a visit says of
//! one test. Tests and rows have one index across all runs, however each matrix numbers or spells them.

mod gather;

use std::sync::Arc;

use foldhash::HashMap;
use indexmap::IndexMap;

use crate::facts::Facts;
use crate::matrix::{ResultId, TestResult};
use crate::plan::Allotment;
use crate::report::{Origin, Source};
use crate::rule::RuleIndex;
use crate::rule::{Rule, RuleSet};
use crate::test_id;
use crate::verdict::{Counts, Verdict};

/// A place among the tests of all runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct KnownTest(usize);

/// A place among the rows of all runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct KnownRow(usize);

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
    indices: IndexMap<String, HashMap<String, KnownTest>>,
    /// The last list of ids that each suite had, with their indices. Most runs have the same.
    last_lists: HashMap<String, (Vec<String>, Arc<[KnownTest]>)>,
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
    pub(super) allotment: Option<Allotment>,
    rules: Vec<Rule>,
    visits: Vec<Visit>,
    results: Vec<TestResult>,
}

pub(super) struct Visit {
    row: KnownRow,
    time: u64,
    pub(super) source: Option<Source>,
    pub(super) outside_ci: bool,
    pub(super) facts: Arc<Facts>,
    /// What each skipped test did when its skip was lifted.
    pub(super) challenges: Vec<(KnownTest, Verdict)>,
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
    /// The Python file of each test that names one.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.tests.iter().filter_map(|test| test_id::file(&test.id))
    }

    pub(super) fn tests(&self) -> impl Iterator<Item = KnownTest> + use<> {
        (0..self.tests.len()).map(KnownTest)
    }

    pub(super) fn test(&self, test: KnownTest) -> &Test {
        &self.tests[test.0]
    }

    pub(super) fn suites(&self) -> impl Iterator<Item = &str> {
        self.indices.keys().map(String::as_str)
    }

    pub(super) fn find_test(&self, suite: &str, dotted_id: &str) -> Option<KnownTest> {
        self.indices.get(suite)?.get(dotted_id).copied()
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = KnownRow> + use<> {
        (0..self.rows.len()).map(KnownRow)
    }

    pub(super) fn row(&self, row: KnownRow) -> &RowHistory {
        &self.rows[row.0]
    }

    pub(super) fn find_row(&self, id: &str) -> Option<KnownRow> {
        self.rows.get_index_of(id).map(KnownRow)
    }

    /// The rules of the latest run.
    pub(super) fn latest_rules(&self) -> &[Rule] {
        self.runs.first().map_or(&[], |run| &run.rules)
    }

    /// A row's visits, newest first.
    pub(super) fn visits(&self, row: KnownRow) -> impl Iterator<Item = (&Run, &Visit)> + Clone {
        self.row(row).visits.iter().map(|index| {
            let run = &self.runs[index.run];
            (run, &run.visits[index.within_run])
        })
    }

    /// What each of a row's visits says of a test, newest first. One that was spared the test says nothing.
    pub(super) fn samples(
        &self,
        test: KnownTest,
        row: KnownRow,
    ) -> impl Iterator<Item = Sample<'_>> + Clone {
        self.samples_with_spared(test, row).filter(|sample| !sample.is_spared())
    }

    pub(super) fn samples_with_spared(
        &self,
        test: KnownTest,
        row: KnownRow,
    ) -> impl Iterator<Item = Sample<'_>> + Clone {
        self.visits(row).map(move |(run, visit)| {
            let result = visit.result_of(test).and_then(|result| run.results.get(result.index()));
            Sample { run, visit, result }
        })
    }

    /// The samples in which the row has the test, newest first.
    pub(super) fn results(
        &self,
        test: KnownTest,
        row: KnownRow,
    ) -> impl Iterator<Item = Sample<'_>> + Clone {
        self.samples(test, row).filter(|sample| sample.result.is_some())
    }

    pub(super) fn latest(&self, test: KnownTest, row: KnownRow) -> Option<Sample<'_>> {
        self.results(test, row).next()
    }

    /// The tests that ever had a `wanted` result. Far quicker than asking each for its samples.
    pub(super) fn tests_that_had(&self, wanted: impl Fn(&TestResult) -> bool) -> Vec<KnownTest> {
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
        let naming = rules.naming(&self.id).into_iter();
        let selecting = naming.filter(|index| {
            let rule = &rules.rules()[index.index()];
            rule.covers_suite(&self.suite)
                && rule.covers_markers(|marker| self.markers.iter().any(|own| own == marker))
        });
        selecting.collect()
    }
}

impl Visit {
    pub(super) fn result_of(&self, test: KnownTest) -> Option<ResultId> {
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

impl<'a> Sample<'a> {
    pub(super) fn verdict(self) -> Option<Verdict> {
        self.result.map(TestResult::verdict)
    }

    pub(super) fn is_spared(self) -> bool {
        self.verdict() == Some(Verdict::LeftOut)
    }

    pub(super) fn ran(self) -> bool {
        self.verdict().is_some_and(Verdict::ran)
    }

    /// The rule that decided the result, as it was at the time.
    pub(super) fn rule(self) -> Option<&'a Rule> {
        self.run.rules.get(self.result?.judgement.rule?.index())
    }

    /// Whether `rule` applied. A session's facts are not kept, but what they decided is.
    pub(super) fn meets(self, rule: &Rule) -> Option<bool> {
        if self.was_decided_by(rule) { Some(true) } else { rule.when.answer(&self.visit.facts) }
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
