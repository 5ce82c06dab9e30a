//! What every kind of finding works from: the evidence, the rules, and the rows to look at.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use super::evidence::{Evidence, KnownRow, KnownTest};
use super::finding::Edit;
use super::gaps::{UnheardRow, unheard_rows};
use super::sources::Sources;
use super::unopened::UnopenedFiles;
use crate::condition::{Condition, separating};
use crate::config::Config;
use crate::facts::Facts;
use crate::redact::MASK;
use crate::rule::RuleIndex;
use crate::rule::{Rule, RuleSet};

pub struct AuditOptions<'a> {
    pub config: &'a Config,
    /// How many passes in a row make an xfail stale.
    pub min_runs: usize,
    /// Only the rows that meet this are looked at.
    pub slice: Option<&'a Condition>,
    /// Today's Python files.
    pub sources: &'a Sources,
    pub closed_issues: &'a [String],
    /// As `YYYY-MM-DD`.
    pub today: &'a str,
}

/// The rules to audit: the config's, or without one those of the latest run.
pub fn rules<'a>(evidence: &'a Evidence, config: &'a Config) -> &'a [Rule] {
    if config.path.is_some() { &config.rules } else { evidence.latest_rules() }
}

pub(super) struct Auditor<'a> {
    pub(super) evidence: &'a Evidence,
    pub(super) options: &'a AuditOptions<'a>,
    pub(super) rules: Vec<AuditedRule<'a>>,
    /// The tests that are not known to be gone.
    pub(super) tests: Vec<KnownTest>,
    /// The rows of the slice.
    pub(super) rows: Vec<KnownRow>,
    pub(super) unheard_rows: Vec<UnheardRow<'a>>,
    /// Those of `tests` in whose ids a secret is masked.
    pub(super) masked: Vec<KnownTest>,
    unopened: OnceCell<UnopenedFiles>,
}

pub(super) struct AuditedRule<'a> {
    pub(super) index: RuleIndex,
    pub(super) rule: &'a Rule,
    /// The tests that it selects.
    pub(super) tests: Vec<KnownTest>,
}

impl AuditedRule<'_> {
    /// The edit that narrows the rule to `narrowed`, or else removes it.
    pub(super) fn edit(&self, narrowed: Option<Condition>) -> Edit {
        Edit { rule: self.rule.clone(), position: self.index.index(), narrowed }
    }
}

impl<'a> Auditor<'a> {
    pub(super) fn new(evidence: &'a Evidence, options: &'a AuditOptions<'a>) -> Self {
        let listed = rules(evidence, options.config);
        let mut rules: Vec<_> = (0..)
            .zip(listed)
            .map(|(index, rule)| AuditedRule {
                index: RuleIndex::at(index),
                rule,
                tests: Vec::new(),
            })
            .collect();
        let tests: Vec<_> = evidence.tests().filter(|&test| evidence.may_exist(test)).collect();
        let rule_set = RuleSet::new(listed.to_vec());
        for &test in &tests {
            for index in evidence.test(test).selected_by(&rule_set) {
                rules[index.index()].tests.push(test);
            }
        }
        let rows = evidence
            .rows()
            .filter(|&row| options.slice.is_none_or(|slice| slice.holds(&evidence.row(row).facts)))
            .collect();
        let mut masked = tests.clone();
        masked.retain(|&test| evidence.test(test).id.contains(MASK));
        let unheard_rows = unheard_rows(evidence, options.config);
        Self {
            evidence,
            options,
            rules,
            tests,
            rows,
            unheard_rows,
            masked,
            unopened: OnceCell::new(),
        }
    }

    pub(super) fn unopened(&self) -> &UnopenedFiles {
        self.unopened.get_or_init(|| {
            let rules = rules(self.evidence, self.options.config);
            UnopenedFiles::find(self.evidence, &self.tests, self.options.sources, rules)
        })
    }

    /// The rows of the slice that have `test`.
    pub(super) fn rows_with(&self, test: KnownTest) -> impl Iterator<Item = KnownRow> {
        self.rows.iter().copied().filter(move |&row| self.evidence.is_on(test, row))
    }

    /// Sorted, and each once.
    pub(super) fn test_ids(&self, tests: impl IntoIterator<Item = KnownTest>) -> Vec<String> {
        let tests: BTreeSet<_> = tests.into_iter().collect();
        let ids: BTreeSet<_> = tests.into_iter().map(|test| &self.evidence.test(test).id).collect();
        ids.into_iter().cloned().collect()
    }

    /// In the order in which the runs have them, and each once.
    pub(super) fn row_ids(&self, rows: impl IntoIterator<Item = KnownRow>) -> Vec<String> {
        let rows: BTreeSet<_> = rows.into_iter().collect();
        rows.into_iter().map(|row| self.evidence.row(row).id.clone()).collect()
    }

    /// The shortest conditions that are true on `inside` and false on `outside`, by each row's latest facts.
    pub(super) fn separating(&self, inside: &[KnownRow], outside: &[KnownRow]) -> Vec<Condition> {
        separating(&self.facts_of(inside), &self.facts_of(outside))
    }

    fn facts_of(&self, rows: &[KnownRow]) -> Vec<&Facts> {
        rows.iter().map(|&row| &*self.evidence.row(row).facts).collect()
    }
}
