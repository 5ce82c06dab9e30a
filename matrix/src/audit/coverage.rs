//! Tests that run nowhere, or on one row only.
//!
//! A test runs on a row if it ran there of late, in any tier and under any suite.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;
use indexmap::IndexMap;

use super::auditor::Auditor;
use super::evidence::{KnownRow, KnownTest, Sample};
use super::finding::{Finding, Kind};
use super::gaps::{Gap, caveat};
use super::presence::Presence;
use crate::test_id;
use crate::text::counted;
use crate::verdict::Verdict;

/// Where one test runs, if that is on fewer than two rows.
#[derive(Default)]
struct Reach<'a> {
    running: Option<KnownRow>,
    skipping: Vec<(KnownRow, Sample<'a>)>,
    /// The rows that may run it, though it never finished there or its module broke.
    unknown: Vec<KnownRow>,
}

/// Tests that run on the same row, or on none, and are skipped on the others for the same reason.
#[derive(Default)]
struct SkipGroup<'a> {
    location: Option<&'a str>,
    tests: Vec<KnownTest>,
    skipping: BTreeSet<KnownRow>,
    unknown: BTreeSet<KnownRow>,
}

impl Auditor<'_> {
    pub(super) fn coverage(&self) -> Vec<Finding> {
        let mut groups = IndexMap::<(Option<KnownRow>, String), SkipGroup>::new();
        let mut opened_modules = None;
        for test in self.evidence.tests_that_had(|result| is_held_back(result.verdict())) {
            let Some(reach) = self.reach(test) else { continue };
            let skips = reach.skipping.iter().map(|&(_, sample)| sample);
            let Some(skip) = skips.max_by_key(|sample| sample.verdict()) else { continue };
            let reason = match skip.verdict() {
                Some(Verdict::Deselected) => "deselected".into(),
                _ => skip.reason(),
            };
            let id = &self.evidence.test(test).id;
            // A module that is skipped as a whole on some rows has its tests under their own ids on the others.
            let is_opened_module = !id.contains("::")
                && opened_modules.get_or_insert_with(|| self.opened_modules()).contains(&test);
            let mut acknowledged = self.options.config.acknowledged.iter();
            if is_opened_module || acknowledged.any(|listed| listed.matches(id, &reason)) {
                continue;
            }
            let group = groups.entry((reach.running, reason)).or_default();
            group.location = group.location.or(skip.location());
            group.tests.push(test);
            group.skipping.extend(reach.skipping.iter().map(|&(row, _)| row));
            group.unknown.extend(reach.unknown);
        }
        groups.sort_by_cached_key(|_, group| std::cmp::Reverse(group.tests.len()));
        let each = groups.into_iter();
        each.map(|((only_row, reason), group)| self.of_group(only_row, reason, group)).collect()
    }

    /// `None` for a test that runs on two rows or more, or may do so where it was spared.
    fn reach(&self, test: KnownTest) -> Option<Reach<'_>> {
        let namesakes = self.in_every_suite(test);
        let mut reach = Reach::default();
        for &row in &self.rows {
            if namesakes.iter().any(|&namesake| self.has_run_of_late(namesake, row)) {
                if reach.running.replace(row).is_some() {
                    return None;
                }
                continue;
            }
            match (self.evidence.presence(test, row), self.evidence.latest(test, row)) {
                (Presence::Present, Some(latest)) if latest.verdict().is_some_and(is_held_back) => {
                    reach.skipping.push((row, latest));
                }
                (Presence::Hidden(module), _) if module.verdict().is_some_and(is_held_back) => {}
                (Presence::Absent, _) => {}
                (Presence::Spared, _) => return None,
                _ => reach.unknown.push(row),
            }
        }
        Some(reach)
    }

    /// The test, and those of the same id in other suites. One suite may deselect what another runs.
    fn in_every_suite(&self, test: KnownTest) -> Vec<KnownTest> {
        let id = test_id::dotted(&self.evidence.test(test).id);
        self.evidence.suites().filter_map(|suite| self.evidence.find_test(suite, &id)).collect()
    }

    /// Whether it ran in one of the last `min_runs` runs of some tier, and is still there.
    fn has_run_of_late(&self, test: KnownTest, row: KnownRow) -> bool {
        let mut ages = BTreeMap::<_, usize>::new();
        for sample in self.evidence.results(test, row) {
            let age = ages.entry(&sample.run.tier).or_default();
            if sample.ran() && *age < self.options.min_runs {
                return self.evidence.is_on(test, row);
            }
            *age += 1;
        }
        false
    }

    /// The modules that have a result of their own, and tests on some row of the slice.
    fn opened_modules(&self) -> HashSet<KnownTest> {
        let tests = self.tests.iter().filter(|&&test| self.rows_with(test).next().is_some());
        tests.flat_map(|&test| self.evidence.modules_around(test)).collect()
    }

    fn of_group(&self, only_row: Option<KnownRow>, reason: String, group: SkipGroup) -> Finding {
        let suites = group.tests.iter().map(|&test| &*self.evidence.test(test).suite).collect();
        let mut gaps: Vec<_> = self.row_ids(group.unknown).into_iter().map(Gap::Row).collect();
        gaps.extend(self.row_gaps(&suites));
        let (tests, caveat) = (counted(group.tests.len(), "test"), caveat(&gaps));
        let skipping = counted(group.skipping.len(), "row");
        let finding = if let Some(row) = only_row {
            let id = &self.evidence.row(row).id;
            let evidence = format!("{tests} run only on {id}, and skipped on {skipping}{caveat}");
            let next_step = "add a second such row, or keep this one required";
            Finding { rows: vec![id.clone()], ..Finding::new(Kind::SingleRow, evidence, next_step) }
        } else {
            let evidence = format!("{tests} skipped on {skipping}, and run on none{caveat}");
            let next_step = "add a row that can run them, or list them under `acknowledged`";
            let rows = self.row_ids(group.skipping);
            Finding { rows, ..Finding::new(Kind::NeverRuns, evidence, next_step) }
        };
        let location = group.location.map(str::to_owned);
        Finding { location, reason, tests: self.test_ids(group.tests), ..finding }
    }
}

fn is_held_back(verdict: Verdict) -> bool {
    matches!(verdict, Verdict::Skipped | Verdict::Deselected)
}
