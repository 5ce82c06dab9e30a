//! Rules, and what they expect of a test on a given machine.

use std::collections::BTreeSet;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::condition::{Condition, Expression};
use crate::facts::Facts;
use crate::observation::{Failure, FailureKind, RealMatches};
use crate::pattern::PatternSet;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rule {
    /// `file:line` in the config.
    pub source: String,
    pub selector: Selector,
    /// Where the effect applies. For `requires`, that is where the requirement is not met.
    pub when: Condition,
    pub effect: Effect,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub issue: Option<String>,
    /// As `YYYY-MM-DD`. The rule goes on applying after it, and the audit says that it is dead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<String>,
}

/// Which tests a rule is about. Each list that is not empty must match.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Selector {
    pub tests: Vec<String>,
    pub suites: Vec<String>,
    pub markers: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    Skip,
    Xfail {
        fails: FailureFilter,
        strict: bool,
    },
    /// Failures that pass the filter are tried again, up to `retries` times.
    Flaky {
        fails: FailureFilter,
        retries: u32,
    },
    Timeout {
        ms: u64,
    },
    /// No other test may run at the same time.
    Exclusive,
    /// No budget may spare it.
    Everywhere,
}

/// The failures that a rule names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FailureFilter {
    pub kinds: Vec<FailureKind>,
    pub message: Option<Expression>,
}

impl FailureFilter {
    pub fn accepts(&self, failure: &Failure) -> bool {
        self.kinds.contains(&failure.kind)
            && self.message.as_ref().is_none_or(|message| failure.matches(message))
    }
}

impl Rule {
    /// The reason as given, or else the condition.
    pub fn explanation(&self) -> String {
        self.reason.clone().unwrap_or_else(|| match (&self.effect, &self.when) {
            (Effect::Skip, Condition::Not(requirement)) => format!("requires {requirement}"),
            (Effect::Skip, Condition::Constant(_)) => "skipped by a rule".into(),
            (Effect::Skip, when) => format!("skipped where {when}"),
            (_, Condition::Constant(_)) => "expected to fail".into(),
            (_, when) => format!("expected to fail where {when}"),
        })
    }

    /// The effect and its condition, as a config has them.
    pub fn spelled(&self) -> String {
        match (&self.effect, &self.when) {
            (Effect::Skip, Condition::Not(requirement)) => format!("requires: {requirement}"),
            (Effect::Skip, when) => format!("skip: {when}"),
            (Effect::Xfail { .. }, when) => format!("xfail: {when}"),
            (Effect::Flaky { .. }, when) => format!("flaky: {when}"),
            (Effect::Everywhere, when) => format!("everywhere: {when}"),
            (Effect::Exclusive, when) => format!("exclusive: {when}"),
            (&Effect::Timeout { ms }, _) => {
                format!("timeout: {}", humantime::format_duration(Duration::from_millis(ms)))
            }
        }
    }

    /// What a failure's message must match.
    pub(crate) fn message(&self) -> Option<&Expression> {
        match &self.effect {
            Effect::Xfail { fails, .. } | Effect::Flaky { fails, .. } => fails.message.as_ref(),
            _ => None,
        }
    }

    /// Whether the rule is in force in a session. Unknown facts put no rule in force.
    pub fn is_in_force(&self, suite: &str, facts: &Facts) -> bool {
        self.covers_suite(suite) && self.when.holds(facts)
    }

    pub fn covers_suite(&self, suite: &str) -> bool {
        self.selector.suites.is_empty() || self.selector.suites.iter().any(|name| name == suite)
    }

    /// Whether a test is selected, as far as its markers go.
    pub fn covers_markers(&self, has_marker: impl Fn(&str) -> bool) -> bool {
        self.selector.markers.is_empty()
            || self.selector.markers.iter().any(|marker| has_marker(marker))
    }
}

/// A place in a list of rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RuleIndex(u32);

impl RuleIndex {
    pub(crate) fn at(index: usize) -> Self {
        Self(index as u32)
    }

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Rules, ready to be matched against many tests.
#[derive(Debug)]
pub struct RuleSet {
    rules: Vec<Rule>,
    patterns: PatternSet,
    /// The rule of each pattern, and the pattern's place among that rule's.
    owners: Vec<(RuleIndex, usize)>,
}

impl RuleSet {
    pub fn new(rules: Vec<Rule>) -> Self {
        let (mut patterns, mut owners) = (Vec::new(), Vec::new());
        for (rule, index) in rules.iter().zip((0..).map(RuleIndex)) {
            match &rule.selector.tests[..] {
                [] => patterns.push("*"),
                tests => patterns.extend(tests.iter().map(String::as_str)),
            }
            owners.extend((0..patterns.len() - owners.len()).map(|place| (index, place)));
        }
        Self { patterns: PatternSet::new(&patterns), owners, rules }
    }

    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    /// The rules whose `tests` take in `id`, in the config's order.
    pub fn naming(&self, id: &str) -> Vec<RuleIndex> {
        let mut rules: Vec<_> =
            self.patterns.matching(id).into_iter().map(|pattern| self.owners[pattern].0).collect();
        rules.dedup();
        rules
    }

    /// The same for an id that has been masked.
    pub(crate) fn naming_masked(&self, id: &str, real: &RealMatches) -> Vec<RuleIndex> {
        let by_mask = self.patterns.matching(id);
        let matches = |&pattern: &usize| {
            real.get(self.pattern(pattern)).copied().unwrap_or_else(|| by_mask.contains(&pattern))
        };
        let mut rules: Vec<_> =
            (0..self.owners.len()).filter(matches).map(|pattern| self.owners[pattern].0).collect();
        rules.dedup();
        rules
    }

    /// The patterns that match only one of the two ids, and whether that is the `real` one.
    pub(crate) fn real_matches(&self, real: &str, masked: &str) -> RealMatches {
        let [real, masked] =
            [real, masked].map(|id| BTreeSet::from_iter(self.patterns.matching(id)));
        let differing = real.symmetric_difference(&masked);
        differing
            .map(|pattern| (self.pattern(*pattern).to_owned(), real.contains(pattern)))
            .collect()
    }

    fn pattern(&self, pattern: usize) -> &str {
        let (rule, place) = self.owners[pattern];
        self.rules[rule.index()].selector.tests.get(place).map_or("*", String::as_str)
    }

    /// What is expected of a test that the rules `naming` name, where those in `in_force` hold.
    pub fn expectation(
        &self,
        naming: &[RuleIndex],
        in_force: &[bool],
        has_marker: impl Fn(&str) -> bool,
    ) -> Expectation<'_> {
        let rules = naming.iter().filter(|&&rule| in_force[rule.index()]);
        let rules = rules.map(|&rule| (rule, &self.rules[rule.index()]));
        Expectation {
            is_after_the_fact: false,
            rules: rules.filter(|(_, rule)| rule.covers_markers(&has_marker)).collect(),
        }
    }
}

/// The rules that apply to one test in one session, each with its index in the [`RuleSet`].
#[derive(Clone, Debug, Default)]
pub struct Expectation<'a> {
    rules: Vec<(RuleIndex, &'a Rule)>,
    /// For imported results: nothing could keep a test that is to be skipped from running.
    pub is_after_the_fact: bool,
}

impl<'a> Expectation<'a> {
    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    fn find(&self, wanted: impl Fn(&Effect) -> bool) -> Option<(RuleIndex, &'a Rule)> {
        self.rules.iter().copied().find(|(_, rule)| wanted(&rule.effect))
    }

    /// Drops the skips that `is_lifted` picks.
    pub fn lift(&mut self, is_lifted: impl Fn(&Rule) -> bool) {
        self.rules.retain(|(_, rule)| rule.effect != Effect::Skip || !is_lifted(rule));
    }

    pub fn skip(&self) -> Option<(RuleIndex, &'a Rule)> {
        self.find(|effect| *effect == Effect::Skip)
    }

    /// The xfail that a pass contradicts: a strict one, if there is any.
    pub fn xfail(&self) -> Option<(RuleIndex, &'a Rule)> {
        self.find(|effect| matches!(effect, Effect::Xfail { strict: true, .. }))
            .or_else(|| self.find(|effect| matches!(effect, Effect::Xfail { .. })))
    }

    /// The xfail that names this failure.
    pub fn excuse(&self, failure: &Failure) -> Option<(RuleIndex, &'a Rule)> {
        self.find(|effect| matches!(effect, Effect::Xfail { fails, .. } if fails.accepts(failure)))
    }

    /// How often a `flaky` rule lets a test with these failures be tried again.
    pub fn retries(&self, failures: &[Failure]) -> u32 {
        let allowed = self.rules.iter().filter_map(|(_, rule)| match &rule.effect {
            Effect::Flaky { fails, retries } if failures.iter().all(|f| fails.accepts(f)) => {
                Some(*retries)
            }
            _ => None,
        });
        allowed.max().unwrap_or(0)
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.rules.iter().find_map(|(_, rule)| match rule.effect {
            Effect::Timeout { ms } => Some(Duration::from_millis(ms)),
            _ => None,
        })
    }

    pub fn is_exclusive(&self) -> bool {
        self.find(|effect| *effect == Effect::Exclusive).is_some()
    }
}
