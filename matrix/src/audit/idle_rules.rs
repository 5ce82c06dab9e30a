//! Rules that do nothing: dead ones, and ones that this fleet gives no chance to apply.
//!
//! A rule that matches no test is dead only if the runs have listed every test that it could match.

use std::collections::BTreeSet;

use super::auditor::{AuditedRule, Auditor};
use super::evidence::KnownRow;
use super::finding::{Finding, Kind};
use super::gaps::{Gap, UnheardRow, caveat, listed};
use super::presence::Presence;
use crate::condition::Condition;
use crate::rule::{Effect, Rule};
use crate::text::{counted, some_of};

impl Auditor<'_> {
    pub(super) fn idle_rules(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        // An entry with several effects is several rules, and one finding is enough for it.
        for entry in self.rules.chunk_by(|a, b| is_same_entry(a.rule, b.rule)) {
            let first = &entry[0];
            let mut found = Vec::from_iter(self.outdated(first.rule));
            if !first.tests.is_empty() {
                findings.extend(entry.iter().filter_map(|audited| self.not_exercised(audited)));
            } else if found.is_empty() {
                found.extend(self.matching_nothing(entry));
            }
            for finding in found {
                let tests = self.test_ids(first.tests.iter().copied());
                findings.push(Finding { tests, ..finding.about(first.rule) });
            }
        }
        findings
    }

    /// The finding, if the rule is past its date or its issue is closed.
    fn outdated(&self, rule: &Rule) -> Option<Finding> {
        if let Some(date) = rule.expires.as_deref().filter(|&date| date < self.options.today) {
            let evidence = format!("it expired on {date}");
            return Some(Finding::new(Kind::DeadRule, evidence, "remove it, or set a new date"));
        }
        let issue = rule.issue.as_ref().filter(|&own| self.options.closed_issues.contains(own))?;
        let next_step = "remove it if the fix has reached every row, or reopen the issue";
        Some(Finding::new(Kind::DeadRule, format!("its issue is closed: {issue}"), next_step))
    }

    /// The finding on the rules of an entry that selects no test.
    fn matching_nothing(&self, entry: &[AuditedRule]) -> Option<Finding> {
        let rule = entry[0].rule;
        if self.tests.is_empty() || !self.evidence.suites().any(|suite| rule.covers_suite(suite)) {
            return None;
        }
        let mut gaps = Vec::new();
        for audited in entry {
            gaps.extend(self.blind_spots(audited));
            // A rule is dead for the whole fleet or not at all, so the rows outside the slice count too.
            let unheard = self.unheard_rows.iter().filter(|row| row.may_need(audited.rule));
            gaps.extend(unheard.map(UnheardRow::gap));
            // Some tests are collected only on the hardware that they are for.
            let when = &audited.rule.when;
            let mut rows = self.evidence.rows();
            if is_for_some_machines(audited.rule)
                && !rows.any(|row| when.holds(&self.evidence.row(row).facts))
            {
                gaps.push(Gap::Branch(when.to_string()));
            }
        }
        if !self.are_markers_known(rule) {
            gaps.extend(rule.selector.markers.iter().cloned().map(Gap::Marker));
        }
        let tests = counted(self.tests.len(), "test");
        let evidence = format!("it matches none of {tests}{}", caveat(&gaps));
        Some(if gaps.is_empty() {
            Finding::new(Kind::DeadRule, evidence, "correct its pattern, or remove it")
        } else {
            let next_step =
                format!("check its pattern, and keep it if it is for {}", listed(&gaps));
            Finding::new(Kind::NotExercised, evidence, next_step)
        })
    }

    fn are_markers_known(&self, rule: &Rule) -> bool {
        let mut visits = self.evidence.rows().flat_map(|row| self.evidence.visits(row));
        visits.any(|(_, visit)| {
            let suites = self.evidence.suites().filter(|suite| rule.covers_suite(suite));
            suites.filter_map(|suite| visit.suite(suite)).any(|suite| suite.tells_markers)
        })
    }

    /// The finding, if no row that has the rule's tests meets its condition.
    fn not_exercised(&self, audited: &AuditedRule) -> Option<Finding> {
        let rule = audited.rule;
        if !is_for_some_machines(rule) {
            return None;
        }
        let mut rows = BTreeSet::new();
        for &test in &audited.tests {
            let may_meet = |&row: &KnownRow| {
                matches!(self.evidence.presence(test, row), Presence::Spared)
                    && self.answer_on(&rule.when, row) != Some(false)
            };
            if self.rows.iter().any(may_meet) {
                return None;
            }
            for row in self.rows_with(test) {
                let mut results = self.evidence.results(test, row);
                if results.find_map(|sample| sample.meets(rule)) == Some(true) {
                    return None;
                }
                rows.insert(row);
            }
        }
        if rows.is_empty() {
            return None;
        }
        let (count, when) = (counted(rows.len(), "row"), &rule.when);
        let unknown = rows.iter().filter(|&&row| self.answer_on(when, row).is_none()).count();
        let unknown =
            if unknown > 0 { format!(", and on {unknown} it is unknown") } else { String::new() };
        let evidence = format!("none of {count} that have these tests meets `{when}`{unknown}");
        let finding = Finding::new(Kind::NotExercised, evidence, self.why_to_keep(rule));
        Some(Finding { tests: self.test_ids(audited.tests.iter().copied()), ..finding.about(rule) })
    }

    fn why_to_keep(&self, rule: &Rule) -> String {
        let meeting = self.row_ids(self.rows_meeting(&rule.when));
        if !meeting.is_empty() {
            return format!("keep it; the condition holds on {}", some_of(&meeting, 3));
        }
        let gaps = self.row_gaps_of(rule);
        if !gaps.is_empty() {
            return format!("keep it{}", caveat(&gaps));
        }
        let parts = if let Condition::All(parts) = &rule.when { &parts[..] } else { &[] };
        let lacking = parts.iter().find(|part| self.rows_meeting(part).is_empty());
        let lacking = lacking.unwrap_or(&rule.when);
        if self.evidence.rows().any(|row| self.answer_on(lacking, row).is_none()) {
            format!("keep it; no machine of the fleet is known to meet `{lacking}`")
        } else {
            format!("keep it; the fleet lacks a machine where `{lacking}`")
        }
    }

    /// Among all rows, in the slice or not.
    fn rows_meeting(&self, condition: &Condition) -> Vec<KnownRow> {
        self.evidence.rows().filter(|&row| self.answer_on(condition, row) == Some(true)).collect()
    }

    fn answer_on(&self, condition: &Condition, row: KnownRow) -> Option<bool> {
        condition.answer(&self.evidence.row(row).facts)
    }
}

/// Whether the rule is an xfail or a skip. A requirement that every row meets is nothing to report.
fn is_for_some_machines(rule: &Rule) -> bool {
    match rule.effect {
        Effect::Xfail { .. } => true,
        Effect::Skip => !matches!(rule.when, Condition::Not(_)),
        _ => false,
    }
}

fn is_same_entry(a: &Rule, b: &Rule) -> bool {
    (&a.source, &a.selector, &a.expires, &a.issue) == (&b.source, &b.selector, &b.expires, &b.issue)
}
