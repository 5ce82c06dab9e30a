//! Tests that run nowhere or on one row, and rules that have outlived their purpose.

use indexmap::IndexMap;

use super::evidence::Sample;
use super::{Auditor, Finding, Kind};
use crate::condition::Condition;
use crate::test_id;
use crate::text::{counted, some_of};
use crate::verdict::Verdict;

impl Auditor<'_> {
    pub(super) fn coverage(&self) -> Vec<Finding> {
        // By the row on which they run, if any, and the reason why they run on no other.
        let mut groups = IndexMap::<(Option<usize>, String), (Option<&str>, Vec<usize>)>::new();
        let ever_left_out = self.evidence.ever(|result| !result.verdict().ran());
        for test in (0..ever_left_out.len()).filter(|&test| ever_left_out[test]) {
            let recent = |row| {
                self.evidence
                    .samples(test, row)
                    .filter(|sample| sample.result.is_some())
                    .take(self.options.min_runs)
            };
            let rows = || self.rows.iter().copied().filter(|&row| self.evidence.is_on(test, row));
            let is_left_out = |sample: Sample| {
                sample.result.is_some_and(|result| result.verdict() < Verdict::Passed)
            };
            let running: Vec<_> =
                rows().filter(|&row| !recent(row).all(is_left_out)).take(2).collect();
            let skips =
                rows().filter(|row| !running.contains(row)).filter_map(|row| recent(row).next());
            let Some(skip) = skips
                .filter(|_| running.len() < 2)
                .max_by_key(|sample| sample.result.map(crate::matrix::TestResult::verdict))
            else {
                continue;
            };
            let reason =
                if skip.result.is_some_and(|result| result.verdict() == Verdict::Deselected) {
                    "deselected".into()
                } else {
                    skip.reason()
                };
            // A module that is skipped as a whole on some rows has its tests under their own ids on the others.
            let id = &self.evidence.tests[test].id;
            let is_module_that_runs = || test_id::file(id) == Some(id) && self.runs_anything_of(id);
            if !is_module_that_runs()
                && !self
                    .options
                    .config
                    .acknowledged
                    .iter()
                    .any(|listed| listed.matches(id, &reason))
            {
                groups
                    .entry((running.first().copied(), reason))
                    .or_insert((skip.location(), Vec::new()))
                    .1
                    .push(test);
            }
        }
        groups.sort_by_cached_key(|_, (_, tests)| std::cmp::Reverse(tests.len()));
        let unheard = self.unheard_rows(&Condition::Constant(true));
        let caveat = if unheard.is_empty() {
            String::new()
        } else {
            format!("; {} never reported", some_of(&unheard, 3))
        };
        let each = groups.into_iter().map(|((only_row, reason), (location, tests))| {
            let skipping: Vec<_> = self
                .rows
                .iter()
                .copied()
                .filter(|&row| {
                    Some(row) != only_row
                        && tests.iter().any(|&test| self.evidence.is_on(test, row))
                })
                .collect();
            let (count, others) = (counted(tests.len(), "test"), counted(skipping.len(), "row"));
            let finding = match only_row {
                None => Finding {
                    rows: self.row_ids(skipping),
                    ..Finding::new(
                        Kind::NeverRuns,
                        format!("{count} skipped on {others}, and run on none{caveat}"),
                        "add a row that can run them, or list them under `acknowledged`",
                    )
                },
                Some(row) => Finding {
                    rows: self.row_ids([row]),
                    ..Finding::new(
                        Kind::SingleRow,
                        format!(
                            "{count} run only on {}, and skipped on {others}{caveat}",
                            self.evidence.rows[row].id
                        ),
                        "add a second such row, or keep this one required",
                    )
                },
            };
            Finding {
                location: location.map(str::to_owned),
                reason,
                tests: self.test_ids(tests),
                ..finding
            }
        });
        each.collect()
    }

    fn runs_anything_of(&self, file: &str) -> bool {
        let is_inside = |&test: &usize| {
            self.evidence.tests[test]
                .id
                .strip_prefix(file)
                .is_some_and(|rest| rest.starts_with("::"))
        };
        (0..self.evidence.tests.len())
            .filter(is_inside)
            .any(|test| self.rows.iter().any(|&row| self.evidence.is_on(test, row)))
    }

    pub(super) fn dead_rules(&self) -> Vec<Finding> {
        let existing = || {
            (0..self.evidence.tests.len())
                .filter(|&test| self.evidence.still_exists(test))
                .map(|test| &self.evidence.tests[test])
        };
        // A module that is skipped or broken everywhere hides its tests.
        let closed_files: Vec<_> = existing()
            .filter(|test| !test.id.contains("::"))
            .map(|test| test_id::dotted(&test.id))
            .collect();
        let suites: std::collections::BTreeSet<_> =
            existing().map(|test| test.suite.as_str()).collect();
        let unheard_suites: Vec<_> = self
            .options
            .config
            .suites
            .keys()
            .filter(|suite| !suites.contains(suite.as_str()))
            .collect();

        let mut findings = Vec::<Finding>::new();
        for (rule, tests) in self.rules.rules().iter().zip(&self.selected) {
            let may_be_hidden = || {
                let is_in_closed_file = |pattern: &String| {
                    closed_files
                        .iter()
                        .any(|file| test_id::dotted(pattern).starts_with(&format!("{file}.")))
                };
                rule.selector.tests.iter().any(is_in_closed_file)
                    || unheard_suites.iter().any(|suite| rule.covers_suite(suite))
            };
            let (evidence, next_step) = if let Some(date) =
                rule.expires.as_deref().filter(|&date| date < self.options.today)
            {
                (format!("it expired on {date}"), "remove it, or set a new date")
            } else if let Some(issue) =
                rule.issue.as_ref().filter(|issue| self.options.closed_issues.contains(issue))
            {
                (
                    format!("its issue is closed: {issue}"),
                    "remove it if the fix has reached every row, or reopen the issue",
                )
            } else if tests.is_empty()
                && suites.iter().any(|suite| rule.covers_suite(suite))
                && !may_be_hidden()
            {
                (
                    format!("it matches none of {}", counted(existing().count(), "test")),
                    "correct its pattern, or remove it",
                )
            } else {
                continue;
            };
            if !findings.last().is_some_and(|last| {
                last.location.as_ref() == Some(&rule.source) && last.evidence == evidence
            }) {
                findings.push(Finding {
                    tests: self.test_ids(tests.iter().copied()),
                    ..Finding::new(Kind::DeadRule, evidence, next_step).about(rule)
                });
            }
        }
        findings
    }
}
