//! `audit --fix`: edits the config's text, and keeps its comments, order and style.
//!
//! YAML has too many spellings for an edit of its text to be trusted. So each edit is made twice: to
//! the text (`splice`), and to the values that the text holds (`data`). The new text is then read back.
//! It stands only if it holds exactly those values, and is still a config with the intended rules.

mod data;
mod splice;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::Path;

use self::data::Data;
use self::splice::Splicer;
use super::finding::Edit;
use crate::condition::Condition;
use crate::config::{Config, ReadText};
use crate::diagnostic::InputError;
use crate::rule::Rule;
use crate::yaml::{Document, Node};

/// The keys that each make a rule, in the order of the rules of one entry.
const EFFECT_KEYS: [&str; 6] = ["requires", "skip", "xfail", "flaky", "exclusive", "timeout"];

pub struct EditedConfig<'a> {
    pub text: String,
    /// One for each edit. `text` differs from the original by exactly those that were made.
    pub outcomes: Vec<EditOutcome<'a>>,
}

pub struct EditOutcome<'a> {
    pub rule: &'a Rule,
    /// The rule's key with its new condition, as in `requires: gpu.tma`. `None` where the rule goes.
    pub replacement: Option<String>,
    /// If not, it could not be made without changing something else.
    pub is_made: bool,
}

/// Makes as many of `edits` as can be made exactly, in `text`, which is that of the config at `path`.
pub fn apply<'a>(
    text: &str,
    path: &Path,
    edits: &[&'a Edit],
    read_text: ReadText,
) -> Result<EditedConfig<'a>, InputError> {
    let tree = Document::new(path, text).tree()?;
    let rules = Config::parse(text, path, read_text)?.rules;
    let mut keys = Vec::new();
    for (position, entry) in tree.get("rules").map_or(&[][..], Node::items).iter().enumerate() {
        keys.extend(effect_keys(entry).map(|name| EffectKey { entry: position, name }));
    }
    let original = Original { text, path, read_text, tree, rules, keys };

    let mut edited = EditedConfig { text: text.to_owned(), outcomes: Vec::new() };
    // Reading back is slow, so all edits are tried together, and split only where that fails.
    let (mut made, mut batches) = (Vec::new(), vec![edits]);
    while let Some(batch) = batches.pop() {
        let together = [&made[..], batch].concat();
        let after = original.after(&together);
        if after.is_none() && batch.len() > 1 {
            let (first, second) = batch.split_at(batch.len() / 2);
            batches.extend([second, first]);
            continue;
        }
        edited.outcomes.extend(batch.iter().map(|edit| original.outcome(edit, after.is_some())));
        if let Some(text) = after {
            (edited.text, made) = (text, together);
        }
    }
    Ok(edited)
}

struct Original<'a> {
    text: &'a str,
    path: &'a Path,
    read_text: ReadText,
    tree: Node,
    rules: Vec<Rule>,
    /// One for each of the rules.
    keys: Vec<EffectKey>,
}

/// The key from which a rule was made.
#[derive(Clone, Copy)]
struct EffectKey {
    /// The place of its entry in the list under `rules`.
    entry: usize,
    name: &'static str,
}

impl EffectKey {
    /// The value that the key needs, and the condition that this reads as, for a rule to apply where `when` holds.
    fn spell(self, when: &Condition) -> (Condition, Condition) {
        if self.name == "requires" {
            let requirement = when.clone().opposite();
            (requirement.clone(), Condition::Not(Box::new(requirement)))
        } else {
            (when.clone(), when.clone())
        }
    }
}

/// What becomes of the keys of one entry of `rules`: a new condition, or `None` where the key goes.
type KeyChanges = BTreeMap<&'static str, Option<Condition>>;

impl Original<'_> {
    /// `None` if the file has changed since the audit read it.
    fn key_of(&self, edit: &Edit) -> Option<EffectKey> {
        let is_unchanged = self.rules.get(edit.position) == Some(&edit.rule);
        self.keys.get(edit.position).copied().filter(|_| is_unchanged)
    }

    fn outcome<'e>(&self, edit: &'e Edit, is_made: bool) -> EditOutcome<'e> {
        let replacement = edit.narrowed.as_ref().map(|when| match self.key_of(edit) {
            Some(key) => format!("{}: {}", key.name, key.spell(when).0),
            None => Rule { when: when.clone(), ..edit.rule.clone() }.spelled(),
        });
        EditOutcome { rule: &edit.rule, replacement, is_made }
    }

    /// The text after `edits`, if it reads back as it should.
    fn after(&self, edits: &[&Edit]) -> Option<String> {
        let mut rules: Vec<_> = self.rules.iter().cloned().map(Some).collect();
        let mut changes = vec![KeyChanges::new(); self.tree.get("rules")?.items().len()];
        for edit in edits {
            let key = self.key_of(edit)?;
            let (value, when) = edit.narrowed.as_ref().map(|when| key.spell(when)).unzip();
            changes[key.entry].insert(key.name, value);
            rules[edit.position] = when.map(|when| Rule { when, ..edit.rule.clone() });
        }
        let (text, expected) = self.changed(changes)?;
        let found = Data::of(&Document::new(self.path, &text).tree().ok()?);
        let config = Config::parse(&text, self.path, self.read_text).ok()?;
        let has_intended_rules =
            config.rules.iter().map(meaning).eq(rules.iter().flatten().map(meaning));
        let keeps_format = is_json(&text) || !is_json(self.text);
        (found == expected && has_intended_rules && keeps_format).then_some(text)
    }

    /// The text after a change to each entry of `rules`, and the values that it should hold.
    fn changed(&self, changes: Vec<KeyChanges>) -> Option<(String, Data)> {
        let list = self.tree.get("rules")?;
        let mut splicer = Splicer::new(self.text, is_json(self.text));
        let (mut kept, mut is_removed) = (Vec::new(), Vec::new());
        for (entry, mut keys) in list.items().iter().zip(changes) {
            let is_emptied = effect_keys(entry).all(|key| keys.get(key) == Some(&None));
            is_removed.push(is_emptied);
            if is_emptied {
                continue;
            }
            if keys.get("xfail") == Some(&None) {
                keys.extend(keys_of_xfail(entry).iter().map(|&key| (key, None)));
            }
            let mut data = Data::of(entry);
            for (key, condition) in &keys {
                let value = condition.as_ref().map(Condition::to_string);
                if let Some(value) = &value {
                    splicer.replace_value(entry, key, value)?;
                }
                data.set(key, value.map(Data::Scalar));
            }
            splicer.remove_keys(entry, |key| keys.get(key) == Some(&None))?;
            kept.push(data);
        }
        splicer.remove_items(list, &is_removed)?;
        let mut expected = Data::of(&self.tree);
        expected.set("rules", Some(Data::like(list, kept)));
        Some((splicer.finish()?, expected))
    }
}

fn effect_keys(entry: &Node) -> impl Iterator<Item = &'static str> {
    EFFECT_KEYS.into_iter().filter(|key| entry.get(key).is_some())
}

/// The keys that mean nothing in `entry` without its `xfail`.
fn keys_of_xfail(entry: &Node) -> &'static [&'static str] {
    if entry.get("flaky").is_some() { &["strict"] } else { &["strict", "message", "fails"] }
}

/// A rule apart from its line, which moves as others are removed.
fn meaning(rule: &Rule) -> Rule {
    Rule { source: String::new(), ..rule.clone() }
}

/// Other tools may read such a config, so it must stay JSON.
fn is_json(text: &str) -> bool {
    serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}
