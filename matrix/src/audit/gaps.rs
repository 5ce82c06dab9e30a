//! What the runs leave open about a rule.
//!
//! `{tests: [a, b], xfail: wsl or tegra}` says four things: that each of two tests fails on each of
//! two kinds of machine. Passes of `a` under WSL refute one of them. The other three are gaps.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use indexmap::IndexSet;

use super::auditor::{AuditedRule, Auditor};
use super::evidence::{Evidence, KnownRow, KnownTest};
use super::unopened::may_name_masked;
use crate::condition::Condition;
use crate::config::Config;
use crate::facts::Facts;
use crate::observation::Outcome;
use crate::pattern::PatternSet;
use crate::rule::Rule;
use crate::text::some_of;

/// Something of which no run says whether it passes or fails.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Gap {
    Row(String),
    Suite(String),
    SuiteOnRow {
        suite: String,
        row: String,
    },
    /// A branch of the rule's condition.
    Branch(String),
    /// One of the rule's `tests`.
    Pattern(String),
    Marker(String),
    /// A file whose tests no run has listed.
    File(String),
    Test(String),
    TestOnRow {
        test: String,
        row: String,
    },
    /// The test ran in one of the row's sessions, and was skipped in another.
    Session {
        test: String,
        row: String,
    },
}

impl Gap {
    /// Whether it leaves doubt about the tests that were heard, too. The rest are about other tests.
    pub(super) fn affects_heard_tests(&self) -> bool {
        matches!(
            self,
            Self::Row(_)
                | Self::Suite(_)
                | Self::SuiteOnRow { .. }
                | Self::Branch(_)
                | Self::TestOnRow { .. }
                | Self::Session { .. }
        )
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Row(row) => write!(f, "row {row}"),
            Self::Suite(suite) => write!(f, "suite {suite}"),
            Self::SuiteOnRow { suite, row } => write!(f, "suite {suite} on row {row}"),
            Self::Branch(branch) => write!(f, "machines where `{branch}`"),
            Self::Pattern(name) | Self::Test(name) => write!(f, "`{name}`"),
            Self::TestOnRow { test, row } => write!(f, "`{test}` on row {row}"),
            Self::Session { test, row } => {
                write!(f, "`{test}` in the session of row {row} that skips it")
            }
            Self::Marker(marker) => write!(f, "tests marked `{marker}`"),
            Self::File(file) => write!(f, "the tests in {file}"),
        }
    }
}

/// The first few of `gaps`, for a sentence.
pub(super) fn listed(gaps: &[Gap]) -> String {
    let distinct: IndexSet<_> = gaps.iter().collect();
    some_of(&distinct.into_iter().map(Gap::to_string).collect::<Vec<_>>(), 3)
}

/// What to add to a finding's evidence. Empty where there are no gaps.
pub(super) fn caveat(gaps: &[Gap]) -> String {
    if gaps.is_empty() { String::new() } else { format!("; nothing is known of {}", listed(gaps)) }
}

/// A row that may have tests which it never listed.
pub(super) struct UnheardRow<'a> {
    id: &'a str,
    /// `None` where the row never reported at all.
    suite: Option<&'a str>,
    /// What is known or presumed of its machine.
    facts: Facts,
}

impl UnheardRow<'_> {
    /// Whether `rule` may apply to the tests that it never listed.
    pub(super) fn may_need(&self, rule: &Rule) -> bool {
        self.suite.is_none_or(|suite| rule.covers_suite(suite))
            && rule.when.answer(&self.facts) != Some(false)
    }

    pub(super) fn gap(&self) -> Gap {
        let row = self.id.to_owned();
        match self.suite {
            Some(suite) => Gap::SuiteOnRow { suite: suite.to_owned(), row },
            None => Gap::Row(row),
        }
    }
}

/// The rows of the runs and of the config that lack a complete report of some suite.
pub(super) fn unheard_rows<'a>(evidence: &'a Evidence, config: &'a Config) -> Vec<UnheardRow<'a>> {
    let planned: BTreeMap<_, _> = config.rows.iter().map(|row| (row.id.as_str(), row)).collect();
    let mut unheard = Vec::new();
    for index in evidence.rows() {
        let row = evidence.row(index);
        let plan = planned.get(row.id.as_str());
        if !row.is_heard {
            let facts = plan.map_or_else(|| (*row.facts).clone(), |plan| plan.presumed_facts());
            unheard.push(UnheardRow { id: &row.id, suite: None, facts });
            continue;
        }
        for suite in evidence.suites() {
            let is_planned = plan.is_some_and(|plan| match &plan.suites[..] {
                [] => config.suites.contains_key(suite),
                suites => suites.iter().any(|own| own == suite),
            });
            if !has_listed(evidence, index, suite, is_planned) {
                let facts = (*row.facts).clone();
                unheard.push(UnheardRow { id: &row.id, suite: Some(suite), facts });
            }
        }
    }
    for row in config.rows.iter().filter(|row| evidence.find_row(&row.id).is_none()) {
        unheard.push(UnheardRow { id: &row.id, suite: None, facts: row.presumed_facts() });
    }
    unheard
}

/// Whether `row` has shown all that it has of `suite`, in each of its tiers.
fn has_listed(evidence: &Evidence, row: KnownRow, suite: &str, is_planned: bool) -> bool {
    let mut tiers = BTreeMap::new();
    for (run, visit) in evidence.visits(row) {
        let is_lacking = is_planned && visit.suite(suite).is_none();
        *tiers.entry(&run.tier).or_default() |= visit.is_complete(suite) && !is_lacking;
    }
    tiers.into_values().all(|is_listed: bool| is_listed)
}

impl Auditor<'_> {
    pub(super) fn gap_at(&self, test: KnownTest, row: KnownRow) -> Gap {
        let (test, row) = (self.evidence.test(test), self.evidence.row(row));
        Gap::TestOnRow { test: test.id.clone(), row: row.id.clone() }
    }

    /// For a test that has passed on `row`.
    pub(super) fn skipping_session(&self, test: KnownTest, row: KnownRow) -> Option<Gap> {
        let latest = self.evidence.latest(test, row)?;
        let skips_it = latest.result?.attempts.iter().any(|it| it.outcome == Outcome::Skipped);
        let mut modules = self.evidence.modules_around(test).into_iter();
        (skips_it || modules.any(|module| latest.visit.result_of(module).is_some())).then(|| {
            let (test, row) = (self.evidence.test(test), self.evidence.row(row));
            Gap::Session { test: test.id.clone(), row: row.id.clone() }
        })
    }

    /// The unheard rows that may be in the slice.
    fn unheard_in_slice(&self) -> impl Iterator<Item = &UnheardRow<'_>> {
        let slice = self.options.slice;
        let rows = self.unheard_rows.iter();
        rows.filter(move |row| slice.is_none_or(|slice| slice.answer(&row.facts) != Some(false)))
    }

    /// The rows on which any test of `suites` may be, for all that the runs say.
    pub(super) fn row_gaps(&self, suites: &BTreeSet<&str>) -> Vec<Gap> {
        let rows = self.unheard_in_slice();
        let rows = rows.filter(|row| row.suite.is_none_or(|suite| suites.contains(suite)));
        rows.map(UnheardRow::gap).collect()
    }

    /// The rows on which `rule` may apply to tests that they never listed.
    pub(super) fn row_gaps_of(&self, rule: &Rule) -> Vec<Gap> {
        self.unheard_in_slice().filter(|row| row.may_need(rule)).map(UnheardRow::gap).collect()
    }

    /// The rows, suites and files that may hold tests of the rule which no run has listed, or only masked.
    pub(super) fn blind_spots(&self, audited: &AuditedRule) -> Vec<Gap> {
        let rule = audited.rule;
        let mut gaps = self.row_gaps_of(rule);
        for suite in self.options.config.suites.keys().chain(&rule.selector.suites) {
            if rule.covers_suite(suite) && !self.evidence.suites().any(|heard| heard == suite) {
                gaps.push(Gap::Suite(suite.clone()));
            }
        }
        let files = self.unopened().within_reach(audited.index, rule);
        gaps.extend(files.into_iter().map(|file| Gap::File(file.to_owned())));
        for test in self.masked.iter().filter(|test| audited.tests.binary_search(test).is_err()) {
            let test = self.evidence.test(*test);
            if rule.covers_suite(&test.suite) && may_name_masked(rule, &test.id) {
                gaps.push(Gap::Test(test.id.clone()));
            }
        }
        gaps
    }

    /// All that the rule covers and that is not among `heard`: the tests that ran under it, with their rows.
    pub(super) fn gaps(&self, audited: &AuditedRule, heard: &[(KnownTest, KnownRow)]) -> Vec<Gap> {
        let mut gaps = self.blind_spots(audited);
        let mut all_rows = BTreeSet::new();
        for (part, rows) in self.rows_by_part(audited.rule, heard) {
            if rows.is_empty() {
                gaps.push(part);
            } else {
                all_rows.insert(rows);
            }
        }
        for rows in all_rows {
            gaps.extend(self.unmet_branches(&audited.rule.when, &rows));
        }
        gaps
    }

    /// Each pattern, suite and marker of a rule, with the rows on which some test of it was heard.
    fn rows_by_part(
        &self,
        rule: &Rule,
        heard: &[(KnownTest, KnownRow)],
    ) -> Vec<(Gap, BTreeSet<KnownRow>)> {
        let selector = &rule.selector;
        let patterns =
            PatternSet::new(&selector.tests.iter().map(String::as_str).collect::<Vec<_>>());
        let mut parts = indexmap::IndexMap::<_, BTreeSet<_>>::new();
        let of_tests = selector.tests.iter().cloned().map(Gap::Pattern);
        let of_suites = selector.suites.iter().cloned().map(Gap::Suite);
        let of_markers = selector.markers.iter().cloned().map(Gap::Marker);
        for part in of_tests.chain(of_suites).chain(of_markers) {
            parts.entry(part).or_default();
        }
        for of_one_test in heard.chunk_by(|a, b| a.0 == b.0) {
            let test = self.evidence.test(of_one_test[0].0);
            let matching = patterns.matching(&test.id).into_iter();
            let own = matching
                .map(|pattern| Gap::Pattern(selector.tests[pattern].clone()))
                .chain([Gap::Suite(test.suite.clone())])
                .chain(test.markers.iter().cloned().map(Gap::Marker));
            for part in own {
                if let Some(rows) = parts.get_mut(&part) {
                    rows.extend(of_one_test.iter().map(|&(_, row)| row));
                }
            }
        }
        parts.into_iter().collect()
    }

    /// The branches of `condition` that none of `rows` has met for long enough. `rows` all meet the whole.
    fn unmet_branches(&self, condition: &Condition, rows: &BTreeSet<KnownRow>) -> Vec<Gap> {
        let Some(mut branches) = condition.branches() else {
            return vec![Gap::Branch(condition.to_string())];
        };
        // Its facts may be a session's, which are not kept.
        if branches.len() == 1 {
            return Vec::new();
        }
        branches.retain(|branch| {
            !rows.iter().any(|&row| self.has_met(row, branch))
                && branch.is_satisfiable() != Some(false)
        });
        branches.iter().map(|branch| Gap::Branch(branch.to_string())).collect()
    }

    /// Whether `branch` held in each of the row's last `min_runs` reports.
    fn has_met(&self, row: KnownRow, branch: &Condition) -> bool {
        let reports = self.evidence.visits(row).filter(|(_, visit)| visit.source.is_some());
        reports.take(self.options.min_runs).all(|(_, visit)| branch.holds(&visit.facts))
    }
}
