//! The `rules` section. An entry with several effects becomes one rule for each.

use std::time::Duration;

use super::Reader;
use super::values::RawCondition;
use crate::condition::{Condition, Expression};
use crate::diagnostic::{InputError, SpanError};
use crate::observation::FailureKind;
use crate::rule::{Effect, FailureFilter, Rule, Selector};
use crate::yaml::{Choice, Chosen, Placed, mapping};

const DEFAULT_FLAKY_RETRIES: u32 = 2;

mapping! {
    pub(super) struct RuleEntry {
        /// Folders, files, classes, tests or patterns. Only `*` is special.
        tests: Placed<Vec<String>>,
        /// Only the tests of these suites.
        suite: Placed<Vec<Placed<String>>>,
        /// Only the tests with one of these pytest markers.
        marker: Placed<Vec<String>>,
        /// Skip where this condition is false.
        requires: RawCondition,
        /// Skip where this condition is true.
        skip: RawCondition,
        /// Expect a failure where this condition is true.
        xfail: RawCondition,
        /// Try a failure again where this condition is true.
        flaky: RawCondition,
        /// The test's own time-out.
        timeout: Duration,
        /// Run beside no other test where this condition is true.
        exclusive: RawCondition,
        /// No budget spares these tests where this condition is true.
        everywhere: RawCondition,
        /// For `xfail` and `flaky`: a regular expression that the failure's message must contain.
        message: Placed<Expression>,
        /// For `xfail` and `flaky`: the kinds of failure. The default is `failure`, in the test's body.
        fails: Placed<Vec<Chosen<FailureKind>>>,
        /// For `xfail`: whether a pass fails the run. It does by default.
        strict: Placed<bool>,
        /// For `flaky`: how often to try again. The default is 2.
        retries: Placed<u32>,
        /// Shown with the result.
        reason: String,
        /// The address of the issue that tracks it.
        issue: String,
        /// The day, as YYYY-MM-DD, after which the audit calls the rule dead.
        expires: Placed<String>,
    }
}

impl Choice for FailureKind {
    const NAMES: &[(&str, Self)] = &[
        ("failure", Self::Failure),
        ("error", Self::Error),
        ("crash", Self::Crash),
        ("timeout", Self::Timeout),
        ("poison", Self::Poison),
    ];
}

/// The rules that are in order. What is wrong with the others goes to `errors`.
pub(super) fn parse(
    entries: Vec<Result<Placed<RuleEntry>, SpanError>>,
    reader: &Reader,
    errors: &mut Vec<InputError>,
) -> Vec<Rule> {
    let mut rules = Vec::new();
    let each = entries.into_iter().map(|entry| {
        rules.extend(rules_of(&entry?, reader)?);
        Ok(())
    });
    errors.extend(SpanError::gather(each).map_err(|error| reader.document.locate(error)).err());
    rules
}

fn rules_of(place: &Placed<RuleEntry>, reader: &Reader) -> Result<Vec<Rule>, SpanError> {
    let Placed { value: entry, line, .. } = place;
    let file = reader.config.path.as_deref().and_then(|path| path.file_name()).unwrap_or_default();
    let mut rules = Vec::new();
    let (selector, effects) = SpanError::both(entry.selector(reader), entry.effects(reader))?;
    if selector == Selector::default() {
        let help = "add `tests`, `suite` or `marker`; `tests: \"*\"` takes in all";
        return Err(place.error("this rule does not say which tests it is about").help(help));
    }
    if effects.is_empty() {
        let help =
            "add `requires`, `skip`, `xfail`, `flaky`, `timeout`, `exclusive` or `everywhere`";
        return Err(place.error("this rule has no effect").help(help));
    }
    let trimmed = |text: &Option<String>| text.as_ref().map(|text| text.trim().to_owned());
    for (when, effect) in effects {
        rules.push(Rule {
            source: format!("{}:{line}", file.display()),
            selector: selector.clone(),
            when,
            effect,
            reason: trimmed(&entry.reason),
            issue: trimmed(&entry.issue),
            expires: entry.expires.as_ref().map(date).transpose()?,
        });
    }
    Ok(rules)
}

fn date(date: &Placed<String>) -> Result<String, SpanError> {
    match humantime::parse_rfc3339(&format!("{}T00:00:00Z", date.value)) {
        Ok(_) => Ok(date.value.clone()),
        Err(_) => Err(date.error(format!("`{}` is not a date such as 2027-03-31", date.value))),
    }
}

/// An empty list is refused, since it would widen the rule to every test.
fn selected<T>(
    key: &str,
    list: Option<&Placed<T>>,
    names: impl Fn(&T) -> Result<Vec<String>, SpanError>,
) -> Result<Vec<String>, SpanError> {
    let Some(list) = list else { return Ok(Vec::new()) };
    let names: Vec<_> = names(&list.value)?.iter().map(|name| name.trim().to_owned()).collect();
    if names.is_empty() || names.iter().any(String::is_empty) {
        return Err(list.error(format!("`{key}` is empty")));
    }
    Ok(names)
}

/// The value of a `key` that means nothing without one of the `effects`.
fn refinement<'a, T>(
    key: &str,
    value: Option<&'a Placed<T>>,
    effects: &[(&str, &Option<RawCondition>)],
) -> Result<Option<&'a T>, SpanError> {
    match value {
        Some(stray) if effects.iter().all(|(_, effect)| effect.is_none()) => {
            let names: Vec<_> = effects.iter().map(|&(name, _)| name).collect();
            Err(stray.error(format!("`{key}` needs `{}` in the same rule", names.join("` or `"))))
        }
        _ => Ok(value.map(|placed| &placed.value)),
    }
}

impl RuleEntry {
    fn selector(&self, reader: &Reader) -> Result<Selector, SpanError> {
        Ok(Selector {
            tests: selected("tests", self.tests.as_ref(), |tests| Ok(tests.clone()))?,
            suites: selected("suite", self.suite.as_ref(), |suites| reader.suite_names(suites))?,
            markers: selected("marker", self.marker.as_ref(), |markers| Ok(markers.clone()))?,
        })
    }

    fn effects(&self, reader: &Reader) -> Result<Vec<(Condition, Effect)>, SpanError> {
        let (xfail, flaky) = (("xfail", &self.xfail), ("flaky", &self.flaky));
        let fails = FailureFilter {
            message: refinement("message", self.message.as_ref(), &[xfail, flaky])?.cloned(),
            kinds: match refinement("fails", self.fails.as_ref(), &[xfail, flaky])? {
                Some(kinds) => kinds.iter().map(|&Chosen(kind)| kind).collect(),
                None => vec![FailureKind::Failure],
            },
        };
        let strict = *refinement("strict", self.strict.as_ref(), &[xfail])?.unwrap_or(&true);
        let retries = *refinement("retries", self.retries.as_ref(), &[flaky])?
            .unwrap_or(&DEFAULT_FLAKY_RETRIES);
        if let (Some(kinds), Some(_)) = (&self.fails, &self.flaky)
            && fails.kinds.iter().any(|kind| kind.is_fatal())
        {
            let error = kinds.error("a crash, time-out or poisoning is never tried again");
            return Err(error.help("expect it with `xfail` and `strict: false`"));
        }

        let written = [
            &self.requires,
            &self.skip,
            &self.xfail,
            &self.flaky,
            &self.exclusive,
            &self.everywhere,
        ];
        let conditions = SpanError::gather(written.map(|raw| reader.condition(raw.as_ref())))?;
        let [requires, skip, xfail, flaky, exclusive, everywhere] =
            conditions.try_into().expect("one for each");
        let effects = [
            requires.map(|requirement| (Condition::Not(Box::new(requirement)), Effect::Skip)),
            skip.map(|when| (when, Effect::Skip)),
            xfail.map(|when| (when, Effect::Xfail { fails: fails.clone(), strict })),
            flaky.map(|when| (when, Effect::Flaky { fails, retries })),
            exclusive.map(|when| (when, Effect::Exclusive)),
            everywhere.map(|when| (when, Effect::Everywhere)),
            self.timeout.map(|timeout| {
                (Condition::Constant(true), Effect::Timeout { ms: timeout.as_millis() as u64 })
            }),
        ];
        Ok(effects.into_iter().flatten().collect())
    }
}
