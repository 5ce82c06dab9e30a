//! The xfails in the tests' own code: marks, and `pytest.xfail()` calls.
//!
//! A mark shows in every result of its test. A call shows only when it fires, so the calls that never
//! did are taken from the sources.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use super::auditor::Auditor;
use super::evidence::{KnownRow, KnownTest, Sample};
use super::finding::{Finding, Kind};
use super::presence::Presence;
use super::series::{Series, Sign, Track};
use super::sources::{Call, Lookup};
use super::xfails::{Form, Xfail};
use crate::matrix::TestResult;
use crate::observation::{Observation, Outcome};
use crate::report::Source;
use crate::test_id;
use crate::text::counted;

/// What a mark or a call is known by: its place, and where JUnit tells none, its reason.
#[derive(PartialEq, Eq, Hash)]
enum Site {
    At(String),
    Saying(String),
}

/// The calls that fired in any run.
#[derive(Default)]
struct Fired<'a> {
    places: HashSet<String>,
    /// The reasons of those that JUnit gave no place.
    unplaced: HashSet<&'a str>,
    /// The tests that had one of those.
    unplaced_in: HashSet<KnownTest>,
}

/// Tests, by the dotted name of their module and the name of their function.
type TestsByFunction<'a> = HashMap<String, HashMap<&'a str, Vec<KnownTest>>>;

impl Auditor<'_> {
    pub(super) fn xfail_sites(&self) -> Vec<Finding> {
        let tests = self.evidence.tests_that_had(|result| own_xfail(result).is_some());
        let mut findings = Vec::new();
        for (site, (reason, mut xfail)) in self.sites(&tests) {
            let suites = xfail.tracks.iter().map(|track| &*self.evidence.test(track.test).suite);
            xfail.gaps.extend(self.row_gaps(&suites.collect()));
            let location = if let Site::At(place) = site { Some(place) } else { None };
            for finding in self.weigh(&xfail) {
                let (location, reason) = (location.clone(), reason.to_owned());
                findings.push(Finding { location, reason, ..finding });
            }
        }
        findings.extend(self.calls_that_never_fired(&tests));
        findings
    }

    /// Each mark and call that `tests` show and that is still there, with its reason.
    fn sites(&self, tests: &[KnownTest]) -> IndexMap<Site, (&str, Xfail<'_>)> {
        let mut sites = IndexMap::<_, (_, Xfail)>::new();
        for &test in tests {
            let (mut own_sites, mut untried) = (BTreeSet::new(), Vec::new());
            for &row in &self.rows {
                if matches!(self.evidence.presence(test, row), Presence::Absent) {
                    continue;
                }
                if !self.evidence.results(test, row).any(Sample::ran) {
                    untried.push(self.gap_at(test, row));
                }
                let Some((site, attempt)) = self.site_of(test, row) else { continue };
                let entry = sites.entry(site);
                own_sites.insert(entry.index());
                let (_, xfail) = entry.or_insert_with(|| {
                    let unweighed =
                        Xfail { form: Form::Call, tracks: Vec::new(), gaps: Vec::new() };
                    (attempt.reason.as_str(), unweighed)
                });
                if attempt.outcome != Outcome::XfailCalled {
                    xfail.form = Form::Mark;
                }
                let samples = self.evidence.samples(test, row);
                let signs = samples.map(|sample| Sign::of(sample.result, has_xfailed));
                let series = Series::of(signs, self.options.min_runs);
                xfail.tracks.push(Track { test, row, series });
            }
            for site in own_sites {
                sites[site].1.gaps.extend(untried.iter().cloned());
            }
        }
        sites
    }

    /// The mark or call that a test last showed on a row, unless it has been removed since.
    fn site_of(&self, test: KnownTest, row: KnownRow) -> Option<(Site, &Observation)> {
        let mut runs = self.evidence.results(test, row).filter(|sample| sample.ran()).enumerate();
        let (age, sample, attempt) =
            runs.find_map(|(age, sample)| Some((age, sample, own_xfail(sample.result?)?)))?;
        let site = if attempt.location.is_empty() {
            Site::Saying(attempt.reason.clone())
        } else if attempt.outcome == Outcome::XfailCalled {
            Site::At(self.place_today(attempt)?)
        } else if age > 0 && sample.visit.source != Some(Source::Unverified) {
            // The plugin would still see a mark, so it has been taken off.
            return None;
        } else {
            Site::At(attempt.location.clone())
        };
        Some((site, attempt))
    }

    /// Where the call that `attempt` shows stands now.
    fn place_today(&self, attempt: &Observation) -> Option<String> {
        match self.options.sources.lookup(&attempt.location, &attempt.reason) {
            Lookup::Found(place) => Some(place),
            Lookup::Removed => None,
            Lookup::Unknown => Some(attempt.location.clone()),
        }
    }

    /// `xfailing` are the tests that ever showed a mark or a call.
    fn calls_that_never_fired(&self, xfailing: &[KnownTest]) -> Vec<Finding> {
        let files = self.options.sources.files();
        let calls: Vec<_> = files.flat_map(|file| &file.calls).collect();
        if calls.is_empty() || self.rows.is_empty() {
            return Vec::new();
        }
        let (fired, by_function) = (self.fired(xfailing), self.tests_by_function(&calls));
        let mut findings = Vec::new();
        for call in calls {
            let functions = &by_function[&test_id::dotted(&call.file)];
            let tests = functions.get(call.function.as_str()).map_or(&[][..], Vec::as_slice);
            if !fired.may_include(call, tests) {
                let evidence = self.chances_to_fire(call, tests, !functions.is_empty());
                let next_step = "keep it; it may guard hardware that the fleet lacks";
                findings.push(Finding {
                    location: Some(call.place()),
                    reason: call.reason.clone(),
                    tests: self.test_ids(tests.iter().copied()),
                    ..Finding::new(Kind::NotExercised, evidence, next_step)
                });
            }
        }
        findings
    }

    fn fired(&self, xfailing: &[KnownTest]) -> Fired<'_> {
        let (mut fired, mut seen) = (Fired::default(), HashSet::default());
        for &test in xfailing {
            let samples = self.rows.iter().flat_map(|&row| self.evidence.samples(test, row));
            let attempts = samples.filter_map(|sample| sample.result).flat_map(|own| &own.attempts);
            for attempt in attempts.filter(|attempt| has_xfailed(attempt)) {
                if attempt.location.is_empty() {
                    fired.unplaced.insert(&attempt.reason);
                    fired.unplaced_in.insert(test);
                } else if seen.insert((&attempt.location, &attempt.reason, attempt.outcome))
                    && attempt.outcome == Outcome::XfailCalled
                {
                    fired.places.extend(self.place_today(attempt));
                }
            }
        }
        fired
    }

    /// The tests of the files that have `calls`.
    fn tests_by_function(&self, calls: &[&Call]) -> TestsByFunction<'_> {
        let mut modules: TestsByFunction =
            calls.iter().map(|call| (test_id::dotted(&call.file), HashMap::default())).collect();
        for &test in &self.tests {
            let (name, _) = test_id::split_parameters(&self.evidence.test(test).id);
            let (Some((outer, _)), Some((_, function))) =
                (name.split_once("::"), name.rsplit_once("::"))
            else {
                continue;
            };
            let mut module = test_id::dotted(outer);
            // JUnit joins a test's class to its module.
            if !modules.contains_key(&module) && test_id::file(name).is_none() {
                module.truncate(module.rfind('.').unwrap_or(0));
            }
            if let Some(functions) = modules.get_mut(&module) {
                functions.entry(function).or_default().push(test);
            }
        }
        modules
    }

    /// How often a call could have fired. `tests` are those whose own function it is in.
    fn chances_to_fire(&self, call: &Call, tests: &[KnownTest], is_collected: bool) -> String {
        let (mut runs, mut rows) = (HashSet::default(), HashSet::default());
        for &test in tests {
            for &row in &self.rows {
                for sample in self.evidence.samples(test, row).filter(|sample| sample.ran()) {
                    runs.insert(std::ptr::from_ref(sample.run));
                    rows.insert(row);
                }
            }
        }
        if !runs.is_empty() {
            let (runs, rows) = (counted(runs.len(), "run"), counted(rows.len(), "row"));
            format!("it never fired, in {runs} on {rows}")
        } else if !tests.is_empty() {
            "no run reached it: its test never ran".into()
        } else if call.function.starts_with("test") && !is_collected {
            format!("no run lists a test of {}", call.file)
        } else {
            "no result names it, and it is not known whether a test reached it".into()
        }
    }
}

impl Fired<'_> {
    /// `tests` are those whose own function the call is in. A helper has none.
    fn may_include(&self, call: &Call, tests: &[KnownTest]) -> bool {
        let is_possible =
            tests.is_empty() || tests.iter().any(|test| self.unplaced_in.contains(test));
        self.places.contains(&call.place())
            || is_possible && self.unplaced.iter().any(|said| said.contains(&call.reason))
    }
}

fn has_xfailed(attempt: &Observation) -> bool {
    matches!(attempt.outcome, Outcome::Xfailed | Outcome::XfailCalled)
}

/// The attempt that shows a mark or a call.
fn own_xfail(result: &TestResult) -> Option<&Observation> {
    result.attempts.iter().find(|attempt| {
        has_xfailed(attempt) || matches!(attempt.outcome, Outcome::Xpassed | Outcome::XpassedStrict)
    })
}
