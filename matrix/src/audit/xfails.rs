//! Xfails of all three sorts, rules, marks and `pytest.xfail()` calls, and tests that come and go.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;

use super::evidence::Sample;
use super::series::{Series, Sign, Trend};
use super::sites::Lookup;
use super::{Auditor, Edit, Finding, Kind};
use crate::condition::Condition;
use crate::matrix::TestResult;
use crate::observation::{Observation, Outcome};
use crate::report::Source;
use crate::rule::{Effect, FailureFilter, Rule};
use crate::text::{counted, some_of};
use crate::verdict::Verdict;

/// A test on a row.
#[derive(Clone, Copy)]
struct Cell {
    test: usize,
    row: usize,
    series: Series,
}

/// What a mark or a call is known by: its place, and where JUnit tells none, its reason.
#[derive(PartialEq, Eq, Hash)]
enum Site {
    At(String),
    Saying(String),
}

/// The word of one result, where `is_expected` says which attempts are the failure in question.
fn sign(result: Option<&TestResult>, is_expected: impl Fn(&Observation) -> bool) -> Sign {
    let Some(result) = result.filter(|result| result.verdict().ran()) else { return Sign::Silence };
    let is_pass = |attempt: &Observation| {
        matches!(attempt.outcome, Outcome::Passed | Outcome::Xpassed | Outcome::XpassedStrict)
    };
    let mut telling = result.attempts.iter().filter(|attempt| attempt.outcome != Outcome::Skipped);
    match (
        result.attempts.iter().any(is_expected),
        result.failed_tries < result.tries && result.attempts.iter().any(is_pass),
    ) {
        (true, true) => Sign::Both,
        (true, false) => Sign::Failure,
        (false, _) if !result.attempts.is_empty() && telling.all(is_pass) => Sign::Pass,
        (false, _) => Sign::Silence,
    }
}

fn is_own_xfail(attempt: &Observation) -> bool {
    matches!(attempt.outcome, Outcome::Xfailed | Outcome::XfailCalled)
}

/// The attempt that shows a mark or a call.
fn own_xfail(result: &TestResult) -> Option<&Observation> {
    result.attempts.iter().find(|attempt| {
        is_own_xfail(attempt)
            || matches!(attempt.outcome, Outcome::Xpassed | Outcome::XpassedStrict)
    })
}

impl Auditor<'_> {
    pub(super) fn xfails(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (rule, tests) in
            self.rules.rules().iter().zip(&self.selected).filter(|(_, tests)| !tests.is_empty())
        {
            match &rule.effect {
                Effect::Xfail { fails, .. } => findings.extend(self.of_rule(rule, fails, tests)),
                Effect::Skip if !matches!(rule.when, Condition::Not(_)) => {
                    findings.extend(self.not_exercised(rule, tests));
                }
                _ => {}
            }
        }
        findings.extend(self.of_sites());
        findings.extend(self.intermittent_failures());
        findings
    }

    fn cells<'s>(
        &'s self,
        tests: impl IntoIterator<Item = usize> + 's,
    ) -> impl Iterator<Item = (usize, usize)> + 's {
        let pairs =
            tests.into_iter().flat_map(|test| self.rows.iter().map(move |&row| (test, row)));
        pairs.filter(|&(test, row)| self.evidence.is_on(test, row))
    }

    fn cell(&self, test: usize, row: usize, sign: impl Fn(Sample) -> Sign + Clone) -> Cell {
        Cell {
            test,
            row,
            series: Series::of(self.evidence.samples(test, row).map(sign), self.options.min_runs),
        }
    }

    /// Whether `rule` applied in that run. A session's facts are not kept, but what they decided is.
    fn applies(rule: &Rule, sample: Sample) -> bool {
        rule.when.holds(&sample.visit.facts)
            || sample
                .rule()
                .is_some_and(|then| then.when == rule.when && then.selector == rule.selector)
    }

    fn of_rule(&self, rule: &Rule, fails: &FailureFilter, tests: &[usize]) -> Vec<Finding> {
        if let Some(finding) = self.not_exercised(rule, tests) {
            return vec![finding];
        }
        let is_named =
            |attempt: &Observation| attempt.failures.iter().any(|failure| fails.accepts(failure));
        let is_ruled = |&(test, row): &(usize, usize)| {
            self.evidence.latest(test, row).is_some_and(|sample| {
                Self::applies(rule, sample)
                    && sample.rule().is_none_or(|winner| winner.effect != Effect::Skip)
            })
        };
        // A pass from before the row met the condition, under an older driver say, is beside the point.
        let sign = |sample: Sample| {
            if Self::applies(rule, sample) { sign(sample.result, is_named) } else { Sign::Silence }
        };
        let cells: Vec<_> = self
            .cells(tests.iter().copied())
            .filter(is_ruled)
            .map(|(test, row)| self.cell(test, row, sign))
            .collect();
        let findings = self.weigh(&cells, Some(rule), &self.unheard_rows(&rule.when));
        findings.into_iter().map(|finding| finding.about(rule)).collect()
    }

    fn not_exercised(&self, rule: &Rule, tests: &[usize]) -> Option<Finding> {
        let reported =
            || self.rows.iter().map(|&row| &self.evidence.rows[row]).filter(|row| row.has_reported);
        let latest = |(test, row)| self.evidence.latest(test, row);
        if self
            .cells(tests.iter().copied())
            .filter_map(latest)
            .any(|sample| Self::applies(rule, sample))
        {
            return None;
        }
        let parts = if let Condition::All(parts) = &rule.when { &parts[..] } else { &[] };
        let lacking = parts
            .iter()
            .find(|part| !reported().any(|row| part.holds(&row.facts)))
            .unwrap_or(&rule.when);
        let unknown = reported().filter(|row| rule.when.evaluate(&row.facts).is_none()).count();
        let unknown =
            if unknown > 0 { format!(", and on {unknown} it is unknown") } else { String::new() };
        let evidence = format!(
            "none of {} that have these tests meets `{}`{unknown}",
            counted(reported().count(), "row"),
            rule.when
        );
        let finding = Finding::new(
            Kind::NotExercised,
            evidence,
            format!("keep it; the fleet lacks a machine where `{lacking}`"),
        );
        Some(Finding { tests: self.test_ids(tests.iter().copied()), ..finding.about(rule) })
    }

    fn of_sites(&self) -> Vec<Finding> {
        let ever = self.evidence.ever(|result| own_xfail(result).is_some());
        let mut sites = IndexMap::<Site, (String, Vec<Cell>)>::new();
        for (test, row) in self.cells((0..ever.len()).filter(|&test| ever[test])) {
            let mut samples = self
                .evidence
                .samples(test, row)
                .filter(|sample| sample.result.is_some_and(|result| result.verdict().ran()));
            let Some((age, attempt, sample)) = samples
                .by_ref()
                .enumerate()
                .find_map(|(age, sample)| Some((age, own_xfail(sample.result?)?, sample)))
            else {
                continue;
            };
            let site = match (
                attempt.outcome,
                self.options.sources.lookup(&attempt.location, &attempt.reason),
            ) {
                (Outcome::XfailCalled, Lookup::Found(place)) => Site::At(place),
                (Outcome::XfailCalled, Lookup::Removed) => continue,
                _ if attempt.location.is_empty() => Site::Saying(attempt.reason.clone()),
                // The plugin would still see a mark, so it has been taken off.
                (Outcome::Xfailed | Outcome::Xpassed | Outcome::XpassedStrict, _)
                    if age > 0 && sample.visit.source != Some(Source::Unverified) =>
                {
                    continue;
                }
                _ => Site::At(attempt.location.clone()),
            };
            let cell = self.cell(test, row, |sample| sign(sample.result, is_own_xfail));
            sites.entry(site).or_insert_with(|| (attempt.reason.clone(), Vec::new())).1.push(cell);
        }
        let mut findings = Vec::new();
        for (site, (reason, cells)) in &sites {
            let location = if let Site::At(place) = site { Some(place.clone()) } else { None };
            let found = self.weigh(cells, None, &[]).into_iter();
            findings.extend(found.map(|finding| Finding {
                location: location.clone(),
                reason: reason.clone(),
                ..finding
            }));
        }
        // JUnit tells a call's reason and not its place.
        let may_have_fired = |reason: &str| {
            !reason.is_empty()
                && sites
                    .keys()
                    .any(|site| matches!(site, Site::Saying(said) if said.contains(reason)))
        };
        for call in self.options.sources.calls().filter(|call| {
            !sites.contains_key(&Site::At(call.place())) && !may_have_fired(&call.reason)
        }) {
            let evidence = format!(
                "it never fired, in {} on {}",
                counted(self.evidence.runs.len(), "run"),
                counted(self.rows.len(), "row")
            );
            let finding = Finding::new(
                Kind::NotExercised,
                evidence,
                "keep it; it may guard hardware that the fleet lacks",
            );
            let is_in_it = |&test: &usize| call.is_in(&self.evidence.tests[test].id);
            findings.push(Finding {
                location: Some(call.place()),
                reason: call.reason.clone(),
                tests: self.test_ids((0..ever.len()).filter(is_in_it)),
                ..finding
            });
        }
        findings
    }

    /// The findings on one xfail, from the cells where it applies or used to fire.
    fn weigh(&self, cells: &[Cell], rule: Option<&Rule>, unheard: &[String]) -> Vec<Finding> {
        let trends = |key: fn(&Cell) -> usize| {
            let mut trends = BTreeMap::new();
            for cell in cells {
                let trend = trends.entry(key(cell)).or_insert(Trend::Silent);
                *trend = cell.series.trend.max(*trend);
            }
            trends
        };
        let (of_rows, of_tests) = (trends(|cell| cell.row), trends(|cell| cell.test));
        let is_passing = |trend| trend == Trend::Passing;
        // A test that is silent on a row may be hiding a failure there.
        let is_stale = |&test: &usize| {
            cells.iter().filter(|cell| cell.test == test).all(|cell| is_passing(cell.series.trend))
        };
        let stale_tests: Vec<_> = with(&of_tests, is_passing)
            .into_iter()
            .filter(is_stale)
            .filter(|_| unheard.is_empty())
            .collect();

        let mut findings = Vec::new();
        if !stale_tests.is_empty() {
            let is_whole = stale_tests.len() == of_tests.len();
            let is_own = |cell: &&Cell| stale_tests.binary_search(&cell.test).is_ok();
            let rows = self.row_ids(
                cells
                    .iter()
                    .filter(is_own)
                    .filter(|cell| is_passing(cell.series.trend))
                    .map(|cell| cell.row),
            );
            let evidence = format!(
                "passed in each of the last {} on {}",
                counted(least_streak(cells.iter().filter(is_own)), "run"),
                counted(rows.len(), "row")
            );
            let next_step = match (is_whole, rule) {
                (true, _) => Some("remove it"),
                (false, Some(_)) => {
                    Some("take these tests out of the rule; its others still need it")
                }
                // One call in a helper serves many tests, and stays as long as any needs it.
                (false, None) => None,
            };
            let edit =
                rule.filter(|_| is_whole).map(|rule| Edit { rule: rule.clone(), narrowed: None });
            findings.extend(next_step.map(|step| Finding {
                tests: self.test_ids(stale_tests.iter().copied()),
                rows,
                edit,
                ..Finding::new(Kind::StaleXfail, evidence, step)
            }));
        }
        findings.extend(self.broad(
            cells,
            rule,
            &of_rows,
            unheard.is_empty() && cells.iter().all(|cell| cell.series.trend != Trend::Silent),
        ));
        findings
            .extend(self.intermittent(cells, "keep it, but not as a strict xfail; or use `flaky`"));
        findings
    }

    /// The finding, if the xfail always passes on some of its rows and still fails on others.
    fn broad(
        &self,
        cells: &[Cell],
        rule: Option<&Rule>,
        of_rows: &BTreeMap<usize, Trend>,
        has_heard_all: bool,
    ) -> Option<Finding> {
        let passing_rows = with(of_rows, |trend| trend == Trend::Passing);
        let other_rows = with(of_rows, |trend| trend != Trend::Passing);
        let failing_rows = with(of_rows, |trend| trend >= Trend::Failing);
        // A call only fires where the error occurs, so it is never too broad.
        let is_call = rule.is_none()
            && cells.iter().all(|cell| self.last_own_outcome(cell) == Some(Outcome::XfailCalled));
        if passing_rows.is_empty() || failing_rows.is_empty() || is_call {
            return None;
        }
        let narrowed = |extra: Condition| match rule {
            Some(rule) => rule.when.clone().and(extra),
            None => extra,
        };
        let conditions: Vec<_> =
            self.separating(&other_rows, &passing_rows).into_iter().map(narrowed).collect();
        let evidence = format!(
            "passed in each of the last {} on {}, and still fails on {}",
            counted(
                least_streak(cells.iter().filter(|cell| passing_rows.contains(&cell.row))),
                "run"
            ),
            counted(passing_rows.len(), "row"),
            some_of(&self.row_ids(failing_rows.iter().copied()), 5)
        );
        let next_step = conditions.first().map_or("no fact separates them".into(), |best| {
            format!("narrow it to `xfail: {best}`")
        });
        let edit = rule
            .zip(conditions.first())
            .filter(|_| other_rows == failing_rows && has_heard_all)
            .map(|(rule, best)| Edit { rule: rule.clone(), narrowed: Some(best.clone()) });
        let tests: std::collections::BTreeSet<_> = cells.iter().map(|cell| cell.test).collect();
        Some(Finding {
            tests: self.test_ids(tests),
            rows: self.row_ids(passing_rows),
            conditions,
            edit,
            ..Finding::new(Kind::BroadXfail, evidence, next_step)
        })
    }

    fn last_own_outcome(&self, cell: &Cell) -> Option<Outcome> {
        self.evidence
            .samples(cell.test, cell.row)
            .find_map(|sample| Some(own_xfail(sample.result?)?.outcome))
    }

    fn intermittent(&self, cells: &[Cell], next_step: &str) -> Option<Finding> {
        let cells: Vec<_> =
            cells.iter().filter(|cell| cell.series.trend == Trend::Intermittent).collect();
        let rows: BTreeSet<_> = cells.iter().map(|cell| cell.row).collect();
        let rates = rows.iter().map(|&row| {
            let own = cells.iter().filter(|cell| cell.row == row);
            let (failures, tries) = own.fold((0, 0), |(failures, tries), cell| {
                (failures + cell.series.failures, tries + cell.series.failures + cell.series.passes)
            });
            format!(
                "{failures} of {tries} times ({}%) on {}",
                failures * 100 / tries,
                self.evidence.rows[row].id
            )
        });
        let finding = Finding::new(
            Kind::Intermittent,
            format!("failed {}", some_of(&rates.collect::<Vec<_>>(), 5)),
            next_step,
        );
        (!rows.is_empty()).then(|| Finding {
            tests: self.test_ids(cells.iter().map(|cell| cell.test)),
            rows: self.row_ids(rows),
            ..finding
        })
    }

    /// Tests that no xfail covers.
    fn intermittent_failures(&self) -> Vec<Finding> {
        let is_failure = |result: &TestResult| {
            result.verdict().is_failure() || result.verdict() == Verdict::Flaky
        };
        let ever = self.evidence.ever(is_failure);
        let each = (0..ever.len()).filter(|&test| ever[test]).filter_map(|test| {
            let last_failure = |row| {
                self.evidence
                    .samples(test, row)
                    .find(|sample| sample.result.is_some_and(is_failure))
            };
            let sign = |sample: Sample| {
                sign(sample.result.filter(|result| result.judgement.rule.is_none()), |attempt| {
                    attempt.outcome == Outcome::Failed
                })
            };
            let cells: Vec<_> = self
                .cells([test])
                .filter(|&(_, row)| last_failure(row).is_some())
                .map(|(_, row)| self.cell(test, row, sign))
                .collect();
            let finding = self.intermittent(&cells, "fix it, or mark it `flaky`")?;
            let example = last_failure(
                cells.iter().find(|cell| cell.series.trend == Trend::Intermittent)?.row,
            )?;
            Some(Finding {
                location: example.location().map(str::to_owned),
                reason: example.reason(),
                ..finding
            })
        });
        each.collect()
    }
}

fn with(trends: &BTreeMap<usize, Trend>, wanted: impl Fn(Trend) -> bool) -> Vec<usize> {
    trends.iter().filter(|&(_, &trend)| wanted(trend)).map(|(&key, _)| key).collect()
}

/// How many of the latest runs every passing one of `cells` has passed in.
fn least_streak<'a>(cells: impl Iterator<Item = &'a Cell>) -> usize {
    let passing = cells.filter(|cell| cell.series.trend == Trend::Passing);
    passing.map(|cell| cell.series.streak).min().unwrap_or(0)
}
