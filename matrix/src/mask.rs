//! Masks secrets without changing what anything means.
//!
//! [`Redactor`] knows what a secret is. This module applies it to the texts that verdicts rest on, and keeps
//! beside each masked text the answers that only the real one gives:
//!
//! | Text | What asks about it | Where the real answer is kept |
//! |---|---|---|
//! | A test's id | A rule's `tests` | `real_matches` of the report's `tests` record |
//! | A failure's message | A rule's `message` | [`Failure::real_matches`] |
//! | A fact | A condition | A fact named after the condition |
//!
//! An answer is kept only where the masked text would give another, so most reports have none.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use rayon::prelude::*;

use crate::condition::Condition;
use crate::facts::{Facts, Value, catalog};
use crate::observation::{Failure, Observation};
use crate::pattern::PatternSet;
use crate::redact::{MASK, Redactor, names_a_secret};
use crate::rule::Rule;

const MAX_MESSAGE_BYTES: usize = 4 << 10;
pub(crate) const MAX_TEXT_BYTES: usize = 16 << 10;
const MAX_DETAILED_FAILURES: usize = 5;

/// Masked, and then cut: the only form in which an observation is stored.
pub fn observation(mut seen: Observation, redactor: &Redactor, rules: &[Rule]) -> Observation {
    for (index, failure) in seen.failures.iter_mut().enumerate() {
        // Every message stays, since a rule must excuse each of them.
        if index >= MAX_DETAILED_FAILURES && !failure.kind.is_fatal() {
            failure.trace.clear();
        }
        mask_failure(failure, redactor, rules);
    }
    Observation {
        reason: redactor.text(&seen.reason, MAX_MESSAGE_BYTES),
        location: redactor.text(&seen.location, MAX_MESSAGE_BYTES),
        output: redactor.text(&seen.output, MAX_TEXT_BYTES),
        ..seen
    }
}

fn mask_failure(failure: &mut Failure, redactor: &Redactor, rules: &[Rule]) {
    failure.trace = redactor.text(&failure.trace, MAX_TEXT_BYTES);
    let masked = redactor.text(&failure.message, MAX_MESSAGE_BYTES);
    if masked == failure.message {
        return;
    }
    for expression in rules.iter().filter_map(Rule::message) {
        let matches = failure.matches(expression);
        if matches != expression.is_match(&masked) {
            failure.real_matches.insert(expression.as_str().to_owned(), matches);
        }
    }
    failure.message = masked;
}

/// The masked form of `real`, which adds to the facts `beneath`. It still gives each of `conditions` its answer.
pub(crate) fn facts<'a>(
    real: &Facts,
    (real_beneath, masked_beneath): (&Facts, &Facts),
    redactor: &Redactor,
    conditions: impl Iterator<Item = &'a Condition>,
) -> Facts {
    let mut masked = real.clone();
    for (name, value) in &mut masked.known {
        let is_secret = catalog::argument(name, "env").is_some_and(names_a_secret);
        match value {
            Value::Text(text) if is_secret && !text.is_empty() => *text = MASK.into(),
            Value::Text(text) => *text = redactor.text(text, MAX_TEXT_BYTES),
            _ => {}
        }
    }
    for reason in masked.unknown.values_mut() {
        *reason = redactor.text(reason, MAX_TEXT_BYTES);
    }
    if masked != *real || masked_beneath != real_beneath {
        let (all_real, all_masked) = (real_beneath.with(real), masked_beneath.with(&masked));
        for condition in conditions {
            let answer = condition.evaluate(&all_real);
            if answer != condition.answer(&all_masked) {
                masked.set(&condition.answer_name(), answer.map_or(Value::Absent, Value::Bool));
            }
        }
    }
    masked
}

/// Masks ids, and keeps apart those that differ only in a secret: `test[***]`, `test[***]#2`.
#[derive(Default)]
pub(crate) struct Ids {
    /// By their real form.
    shown: HashMap<String, String>,
    /// All that have a mask in them, or look so.
    taken: HashSet<String>,
    /// The last ordinal of each masked form.
    ordinals: HashMap<String, usize>,
}

impl Ids {
    pub(crate) fn mask<'a>(&mut self, real: &'a str, redactor: &Redactor) -> Cow<'a, str> {
        let masked = redactor.name(real);
        if !masked.contains(MASK) {
            return masked;
        }
        if let Some(shown) = self.shown.get(real) {
            return shown.clone().into();
        }
        let mut shown = masked.to_string();
        while !self.taken.insert(shown.clone()) {
            let ordinal = self.ordinals.entry(masked.to_string()).or_insert(1);
            *ordinal += 1;
            shown = format!("{masked}#{ordinal}");
        }
        self.shown.insert(real.to_owned(), shown.clone());
        shown.into()
    }

    /// Gives out the ordinals of a whole collection, whatever its order and whichever part of it follows.
    pub(crate) fn reserve<'a>(&mut self, ids: impl Iterator<Item = &'a str>, redactor: &Redactor) {
        let mut alike: Vec<_> = ids.map(|id| (redactor.name(id), id)).collect();
        alike.retain(|(masked, _)| masked.contains(MASK));
        // An id that needs no masking stays as it is.
        alike.sort_by_key(|(masked, real)| (masked != real, *real));
        for (_, real) in alike {
            self.mask(real, redactor);
        }
    }

    /// Masks `ids` in place, and returns the real form of each that changed, by its index.
    pub(crate) fn mask_all(ids: &mut [String], redactor: &Redactor) -> HashMap<usize, String> {
        let is_affected = |&index: &usize| redactor.name(&ids[index]).contains(MASK);
        let affected: Vec<_> = (0..ids.len()).into_par_iter().filter(is_affected).collect();
        let mut known = Self::default();
        known.reserve(affected.iter().map(|&index| ids[index].as_str()), redactor);
        let each = affected.into_iter().map(|index| {
            let shown = known.mask(&ids[index], redactor).into_owned();
            (index, std::mem::replace(&mut ids[index], shown))
        });
        each.collect()
    }
}

/// Tells which ids may be the real form of a masked one.
pub(crate) struct MaskedIds(Option<PatternSet>);

impl MaskedIds {
    pub(crate) fn among<'a>(ids: impl Iterator<Item = &'a str>) -> Self {
        let patterns: Vec<_> =
            ids.filter(|id| id.contains(MASK)).map(|id| id.replace(MASK, "*")).collect();
        let patterns: Vec<_> = patterns.iter().map(String::as_str).collect();
        Self((!patterns.is_empty()).then(|| PatternSet::new(&patterns)))
    }

    pub(crate) fn hide(&self, id: &str) -> bool {
        self.0.as_ref().is_some_and(|masked| !masked.matching(id).is_empty())
    }
}
