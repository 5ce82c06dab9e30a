//! The rows and suites that a commit must have reports for.

mod allotment;
mod budget;
pub(crate) mod conventions;
mod launch;
mod requirement;
mod share;

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use allotment::{Allotment, AllottedSuite, Choice, Choices};
pub use budget::Budget;
pub use launch::{Launch, Route};
pub use requirement::Requirement;
pub use share::AllottedTests;

use crate::condition::Condition;
use crate::diagnostic::newer_format;
use crate::facts::Facts;
use crate::text::suggestion;

const VERSION: u32 = 1;
/// GitHub makes no more jobs from one matrix.
pub const MOST_JOBS: usize = 256;

/// A row's own keys. Nested ones are joined with dots.
pub type Keys = BTreeMap<String, String>;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Plan {
    version: u32,
    pub tier: Option<String>,
    pub rows: Vec<PlannedRow>,
    /// The ids of rows that were left out on purpose. Their reports are shown and do not vote.
    pub left_out: Vec<String>,
    /// Whether a filter left out rows of the tier.
    #[serde(default)]
    pub is_partial: bool,
    /// Whether it was made from an explicit `[]`. Only then is a matrix with no rows complete.
    #[serde(default)]
    pub asks_for_no_rows: bool,
    /// `None` for a full run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allotment: Option<Allotment>,
    /// Whether it is the config's own, and that gives its tier a budget. A matrix may then bring an allotment.
    #[serde(skip)]
    pub allows_budget: bool,
}

/// One configuration of the CI matrix.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PlannedRow {
    pub id: String,
    pub keys: Keys,
    pub runs_on: Vec<String>,
    /// Empty for every tier.
    pub tiers: Vec<String>,
    /// Each must report. Empty where any one suite will do.
    pub suites: Vec<String>,
    pub expect: Vec<Requirement>,
    pub required: bool,
    /// Whether a report from outside CI can fill the row.
    pub outside_ci: bool,
    /// Facts that stand in for a probe.
    pub declared: Option<Facts>,
    #[serde(skip)]
    pub declared_in: Option<PathBuf>,
    /// What starting its job costs, by the config.
    #[serde(skip)]
    pub startup: Option<std::time::Duration>,
    #[serde(skip)]
    pub launch: Launch,
    /// The matrix files that list it.
    #[serde(skip)]
    pub listed_in: Vec<PathBuf>,
    /// Its own keys as they were written, nested and with their types, and its `id` if it was given one.
    #[serde(skip)]
    pub(crate) values: serde_json::Map<String, serde_json::Value>,
}

/// A report that was not probed in CI. It fills a planned row only if the row says so.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SecondHand {
    Declared,
    OutsideCi,
}

impl SecondHand {
    pub(crate) const ALL: [Self; 2] = [Self::Declared, Self::OutsideCi];

    pub(crate) fn of(is_declared: bool, is_outside_ci: bool) -> Option<Self> {
        is_declared.then_some(Self::Declared).or(is_outside_ci.then_some(Self::OutsideCi))
    }

    /// The id under which it is shown, where the planned `row` does not accept it.
    pub(crate) fn extra_row(self, row: &str) -> String {
        match self {
            Self::Declared => format!("{row}+declared"),
            Self::OutsideCi => format!("{row}+local"),
        }
    }

    pub(crate) fn refusal(self) -> &'static str {
        match self {
            Self::Declared => {
                "one came with declared facts, and counts only if the row has `facts`"
            }
            Self::OutsideCi => {
                "one came from outside CI, and counts only if the row has `outside_ci: true`"
            }
        }
    }
}

impl Plan {
    /// Plans the `rows` of `tier` for which `filter` is not known to be false.
    pub fn new(
        rows: &[PlannedRow],
        suites: &[String],
        tier: Option<&str>,
        filter: Option<&Condition>,
    ) -> Result<Self, String> {
        let mut tiers: Vec<_> =
            rows.iter().flat_map(|row| &row.tiers).map(String::as_str).collect();
        tiers.sort_unstable();
        tiers.dedup();
        if let Some(tier) = tier.filter(|tier| !tiers.contains(tier)) {
            // Rows without `tiers` are in every tier, so a new name is wrong only if it looks like a slip.
            let is_slip = crate::text::closest(tier, tiers.iter().copied()).is_some();
            if is_slip || !rows.is_empty() && !rows.iter().any(|row| row.is_in_tier(tier)) {
                return Err(format!("no row is in the tier `{tier}`: {}", suggestion(tier, tiers)));
            }
        }
        let (mut planned, left_out): (Vec<_>, Vec<_>) = rows.iter().cloned().partition(|row| {
            tier.is_none_or(|tier| row.is_in_tier(tier))
                && filter.is_none_or(|filter| filter.evaluate(&row.presumed_facts()) != Some(false))
        });
        for row in planned.iter_mut().filter(|row| row.suites.is_empty()) {
            row.suites = suites.to_vec();
        }
        let is_partial = left_out.iter().any(|row| tier.is_none_or(|tier| row.is_in_tier(tier)));
        let left_out = left_out.into_iter().map(|row| row.id).collect();
        Ok(Self {
            version: VERSION,
            tier: tier.map(str::to_owned),
            rows: planned,
            left_out,
            is_partial,
            asks_for_no_rows: false,
            allotment: None,
            allows_budget: false,
        })
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let invalid = |error| format!("not a plan that `gpumatrix plan -o` wrote: {error}");
        match serde_json::from_str::<Versioned>(text).map_err(invalid)?.version {
            VERSION => serde_json::from_str(text).map_err(invalid),
            version => Err(newer_format("plan", version)),
        }
    }

    pub fn row(&self, id: &str) -> Option<&PlannedRow> {
        self.rows.iter().find(|row| row.id == id)
    }
}

impl PlannedRow {
    pub fn new(id: String, keys: Keys) -> Self {
        Self {
            id,
            keys,
            runs_on: Vec::new(),
            tiers: Vec::new(),
            suites: Vec::new(),
            expect: Vec::new(),
            required: true,
            outside_ci: false,
            declared: None,
            declared_in: None,
            startup: None,
            launch: Launch::default(),
            listed_in: Vec::new(),
            values: serde_json::Map::new(),
        }
    }

    /// The row as `matrix.*` sees it.
    pub fn job(&self) -> serde_json::Value {
        let mut job = serde_json::Value::from(self.values.clone());
        job["id"] = self.id.as_str().into();
        if !self.runs_on.is_empty() {
            job["runs_on"] = self.runs_on.clone().into();
        }
        if let Some(platform) = self
            .keys
            .get(conventions::PLATFORM)
            .filter(|_| job.get(conventions::PLATFORM).is_none())
        {
            job[conventions::PLATFORM] = platform.as_str().into();
        }
        job
    }

    /// Whether no runner of GitHub's can take it.
    pub fn is_only_for_sweeps(&self) -> bool {
        self.launch.route.is_some() && self.runs_on.is_empty()
    }

    pub fn is_in_tier(&self, tier: &str) -> bool {
        self.tiers.is_empty() || self.tiers.iter().any(|name| name == tier)
    }

    /// Whether a report of that kind can fill the row.
    pub(crate) fn accepts(&self, kind: SecondHand) -> bool {
        self.declared.is_some() || kind == SecondHand::OutsideCi && self.outside_ci
    }

    /// The `row.KEY` facts.
    pub fn facts(&self) -> Facts {
        let mut facts = Facts::default();
        facts.set("row.id", self.id.as_str());
        for (key, value) in &self.keys {
            facts.set(&format!("row.{key}"), value.as_str());
        }
        facts
    }

    /// What can be said before any probe: the row's keys, what it declares and what it expects.
    pub fn presumed_facts(&self) -> Facts {
        let mut facts = self.facts();
        for requirement in &self.expect {
            facts.known.extend(requirement.condition.implied_values());
        }
        facts.overlay(self.declared.as_ref().unwrap_or(&Facts::default()));
        facts
    }

    /// Whether the row says that it has no GPU.
    pub fn expects_no_gpu(&self) -> bool {
        let mut facts = Facts::default();
        facts.set("gpu.count", 1);
        let fails_with_one =
            self.expect.iter().any(|expect| expect.condition.evaluate(&facts) == Some(false));
        facts.set("gpu.count", 0);
        fails_with_one
            && self.expect.iter().all(|expect| expect.condition.evaluate(&facts) != Some(false))
    }
}
