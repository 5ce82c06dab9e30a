//! The `rules` section. An entry with several effects becomes one rule for each.

use super::Reader;
use crate::condition::Condition;
use crate::diagnostic::Mistake;
use crate::observation::FailureKind;
use crate::rule::{Effect, FailureFilter, Rule, Selector};
use crate::yaml::{Fields, Node};

pub(super) const KEYS: &[&str] = &[
    "tests",
    "suite",
    "marker",
    "requires",
    "skip",
    "xfail",
    "flaky",
    "timeout",
    "exclusive",
    "message",
    "fails",
    "strict",
    "retries",
    "reason",
    "issue",
    "expires",
];
/// Keys that only refine an effect, with the effects that they can refine.
const REFINEMENTS: [(&str, &[&str]); 4] = [
    ("message", &["xfail", "flaky"]),
    ("fails", &["xfail", "flaky"]),
    ("strict", &["xfail"]),
    ("retries", &["flaky"]),
];
const FAILURE_KINDS: &[(&str, FailureKind)] = &[
    ("failure", FailureKind::Failure),
    ("error", FailureKind::Error),
    ("crash", FailureKind::Crash),
    ("timeout", FailureKind::Timeout),
    ("poison", FailureKind::Poison),
];
const DEFAULT_FLAKY_RETRIES: u32 = 2;

pub(super) fn parse(section: &Node, reader: &Reader) -> Result<Vec<Rule>, Mistake> {
    let file = reader.config.path.as_deref().and_then(|path| path.file_name()).unwrap_or_default();
    let mut rules = Vec::new();
    for entry in section.items() {
        let fields = entry.fields(KEYS)?;
        let selector = selector(&fields, reader)?;
        let effects = effects(&fields, reader)?;
        let first_key = entry.entries()?.first().map_or(entry, |(key, _)| key);
        if selector == Selector::default() {
            let mistake = first_key.mistake("this rule does not say which tests it is about");
            return Err(
                mistake.help("add `tests`, `suite` or `marker`; `tests: \"*\"` takes in all")
            );
        }
        if effects.is_empty() {
            let mistake = first_key.mistake("this rule has no effect");
            return Err(
                mistake.help("add `requires`, `skip`, `xfail`, `flaky`, `timeout` or `exclusive`")
            );
        }
        let text = |key| fields.read(key, |node| node.text().map(|text| text.trim().to_owned()));
        for (when, effect) in effects {
            rules.push(Rule {
                source: format!("{}:{}", file.display(), entry.line),
                selector: selector.clone(),
                when,
                effect,
                reason: text("reason")?,
                issue: text("issue")?,
                expires: fields.read("expires", date)?,
            });
        }
    }
    Ok(rules)
}

fn date(node: &Node) -> Result<String, Mistake> {
    let date = node.text()?;
    let parsed = humantime::parse_rfc3339(&format!("{date}T00:00:00Z"));
    parsed
        .map(|_| date.to_owned())
        .map_err(|_| node.mistake(format!("`{date}` is not a date such as 2027-03-31")))
}

fn selector(fields: &Fields, reader: &Reader) -> Result<Selector, Mistake> {
    // An empty list would otherwise widen the rule to every test.
    let names = |key, read: &dyn Fn(&Node) -> Result<Vec<String>, Mistake>| {
        let names = fields.read(key, |node| match read(node)? {
            names if names.is_empty() || names.iter().any(|name| name.trim().is_empty()) => {
                Err(node.mistake(format!("`{key}` is empty")))
            }
            names => Ok(names.iter().map(|name| name.trim().to_owned()).collect()),
        });
        names.map(Option::unwrap_or_default)
    };
    Ok(Selector {
        tests: names("tests", &Node::texts)?,
        suites: names("suite", &|node| reader.suite_names(node))?,
        markers: names("marker", &Node::texts)?,
    })
}

fn effects(fields: &Fields, reader: &Reader) -> Result<Vec<(Condition, Effect)>, Mistake> {
    for (key, owners) in REFINEMENTS {
        if let Some(node) = fields.get(key)
            && !owners.iter().any(|owner| fields.get(owner).is_some())
        {
            return Err(
                node.mistake(format!("`{key}` needs `{}` in the same rule", owners.join("` or `")))
            );
        }
    }
    let condition = |key| fields.read(key, |node| reader.condition(node));
    let fails = failure_filter(fields)?;
    let strict = fields.read("strict", Node::flag)?.unwrap_or(true);
    let retries = fields.read("retries", Node::number)?.unwrap_or(DEFAULT_FLAKY_RETRIES);
    let timeout = fields.read("timeout", super::launch::duration)?;
    if let (Some(node), Some(_)) = (fields.get("fails"), fields.get("flaky"))
        && fails.kinds.iter().any(|kind| kind.is_fatal())
    {
        let mistake = node.mistake("a crash, time-out or poisoning is never tried again");
        return Err(mistake.help("expect it with `xfail` and `strict: false`"));
    }
    let effects = [
        condition("requires")?
            .map(|requirement| (Condition::Not(Box::new(requirement)), Effect::Skip)),
        condition("skip")?.map(|when| (when, Effect::Skip)),
        condition("xfail")?.map(|when| (when, Effect::Xfail { fails: fails.clone(), strict })),
        condition("flaky")?.map(|when| (when, Effect::Flaky { fails, retries })),
        condition("exclusive")?.map(|when| (when, Effect::Exclusive)),
        timeout.map(|timeout| {
            (Condition::Constant(true), Effect::Timeout { ms: timeout.as_millis() as u64 })
        }),
    ];
    Ok(effects.into_iter().flatten().collect())
}

fn failure_filter(fields: &Fields) -> Result<FailureFilter, Mistake> {
    let kinds = fields.read("fails", |node| {
        node.items().iter().map(|kind| kind.choice(FAILURE_KINDS)).collect()
    })?;
    let message = fields.read("message", super::expression)?;
    Ok(FailureFilter { kinds: kinds.unwrap_or(vec![FailureKind::Failure]), message })
}
