//! What many runs say together: which xfails are stale, which tests never run, which skips are too broad.
//!
//! Only a pass or a failure is evidence. A skip, a crash or a missing row keeps things as they are.

mod coverage;
mod evidence;
mod explain;
mod fix;
mod series;
pub mod sites;
mod skips;
mod xfails;

use schemars::JsonSchema;
use serde::Serialize;

pub use evidence::{Evidence, Run};
pub use explain::{Explanation, Flip, RowStory, explain};
pub use fix::{Edit, apply};

use crate::condition::Condition;
use crate::config::Config;
use crate::rule::{Rule, RuleSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    StaleXfail,
    BroadXfail,
    BroadSkip,
    Intermittent,
    DeadRule,
    NeverRuns,
    SingleRow,
    NotExercised,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::StaleXfail => "stale_xfail",
            Self::BroadXfail => "broad_xfail",
            Self::BroadSkip => "broad_skip",
            Self::Intermittent => "intermittent",
            Self::DeadRule => "dead_rule",
            Self::NeverRuns => "never_runs",
            Self::SingleRow => "single_row",
            Self::NotExercised => "not_exercised",
        }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Finding {
    pub kind: Kind,
    /// `file:line` of the rule, mark, call or skip.
    pub location: Option<String>,
    pub reason: String,
    pub issue: Option<String>,
    pub tests: Vec<String>,
    pub rows: Vec<String>,
    /// In numbers.
    pub evidence: String,
    pub next_step: String,
    /// A better condition, and then any that are as good.
    pub conditions: Vec<Condition>,
    /// What `--fix` would do to the config.
    #[serde(skip)]
    pub edit: Option<Edit>,
}

impl Finding {
    fn new(kind: Kind, evidence: String, next_step: impl Into<String>) -> Self {
        Self {
            kind,
            location: None,
            reason: String::new(),
            issue: None,
            tests: Vec::new(),
            rows: Vec::new(),
            evidence,
            next_step: next_step.into(),
            conditions: Vec::new(),
            edit: None,
        }
    }

    fn about(self, rule: &Rule) -> Self {
        Self {
            location: Some(rule.source.clone()),
            reason: rule.explanation(),
            issue: rule.issue.clone(),
            ..self
        }
    }
}

pub struct AuditOptions<'a> {
    pub config: &'a Config,
    /// How many passes in a row make an xfail stale.
    pub min_runs: usize,
    /// Only the rows that meet this are looked at.
    pub slice: Option<&'a Condition>,
    /// The `pytest.xfail()` calls in today's sources.
    pub sources: &'a sites::Sources,
    pub closed_issues: &'a [String],
    /// As `YYYY-MM-DD`.
    pub today: &'a str,
}

/// What every kind of finding works from.
struct Auditor<'a> {
    evidence: &'a Evidence,
    options: &'a AuditOptions<'a>,
    rules: RuleSet,
    /// For each rule, the tests that it selects and that still exist.
    selected: Vec<Vec<usize>>,
    /// The rows of the slice.
    rows: Vec<usize>,
}

/// The rules to audit: the config's, or without one those of the latest run.
pub fn rules<'a>(evidence: &'a Evidence, config: &'a Config) -> &'a [Rule] {
    if config.path.is_some() { &config.rules } else { &evidence.latest_rules }
}

pub fn audit(evidence: &Evidence, options: &AuditOptions) -> Vec<Finding> {
    let rules = RuleSet::new(rules(evidence, options.config).to_vec());
    let mut selected = vec![Vec::new(); rules.rules().len()];
    for (number, test) in
        evidence.tests.iter().enumerate().filter(|&(number, _)| evidence.still_exists(number))
    {
        for index in test.selected_by(&rules) {
            selected[index as usize].push(number);
        }
    }
    let is_in_slice =
        |&row: &usize| options.slice.is_none_or(|slice| slice.holds(&evidence.rows[row].facts));
    let auditor = Auditor {
        evidence,
        options,
        rules,
        selected,
        rows: (0..evidence.rows.len()).filter(is_in_slice).collect(),
    };
    let mut findings = auditor.xfails();
    findings.extend(auditor.broad_skips());
    findings.extend(auditor.coverage());
    findings.extend(auditor.dead_rules());
    if options.slice.is_some() {
        // The rows outside the slice may still need the rule.
        for finding in &mut findings {
            finding.edit = None;
        }
    }
    findings.sort_by_key(|finding| finding.kind);
    findings
}

impl Auditor<'_> {
    fn test_ids(&self, tests: impl IntoIterator<Item = usize>) -> Vec<String> {
        let tests: std::collections::BTreeSet<_> =
            tests.into_iter().map(|test| &self.evidence.tests[test].id).collect();
        tests.into_iter().cloned().collect()
    }

    fn row_ids(&self, rows: impl IntoIterator<Item = usize>) -> Vec<String> {
        let rows: std::collections::BTreeSet<_> = rows.into_iter().collect();
        rows.into_iter().map(|row| self.evidence.rows[row].id.clone()).collect()
    }

    /// The shortest conditions that are true on `inside` and false on `outside`, by each row's latest facts.
    fn separating(&self, inside: &[usize], outside: &[usize]) -> Vec<Condition> {
        let facts = |rows: &[usize]| {
            rows.iter().map(|&row| &*self.evidence.rows[row].facts).collect::<Vec<_>>()
        };
        crate::condition::separating(&facts(inside), &facts(outside))
    }

    /// The config's rows that have never reported, on which `condition` may hold.
    fn unheard_rows(&self, condition: &Condition) -> Vec<String> {
        let is_heard =
            |id: &str| self.evidence.rows.iter().any(|row| row.id == id && row.has_reported);
        let unheard = self
            .options
            .config
            .rows
            .iter()
            .filter(|row| !is_heard(&row.id))
            .map(|row| (&row.id, row.presumed_facts()));
        let missing = self
            .evidence
            .rows
            .iter()
            .filter(|row| !row.has_reported)
            .map(|row| (&row.id, (*row.facts).clone()));
        let mut rows: indexmap::IndexMap<_, _> = missing.chain(unheard).collect();
        rows.retain(|_, facts| {
            condition.evaluate(facts) != Some(false)
                && self.options.slice.is_none_or(|slice| slice.holds(facts))
        });
        rows.into_keys().cloned().collect()
    }
}
