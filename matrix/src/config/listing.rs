//! Lists of skips, as `challenge` and `acknowledged` have them.

use crate::condition::Expression;
use crate::diagnostic::SpanError;
use crate::pattern::PatternSet;
use crate::yaml::{Node, Typed, mapping};

/// The skips of some tests, those with some reason, or those that have both.
#[derive(Debug)]
pub struct ListedSkips {
    tests: Option<PatternSet>,
    reason: Option<Expression>,
}

mapping! {
    struct Entry {
        /// The skips of these tests, named as in a rule.
        tests: Vec<String>,
        /// The skips whose reason contains this regular expression.
        reason: Expression,
    }
}

impl Typed for ListedSkips {
    fn read(node: &Node) -> Result<Self, SpanError> {
        let Entry { tests, reason } = node.read()?;
        if tests.is_none() && reason.is_none() {
            return Err(node.error("this needs `tests`, `reason` or both"));
        }
        let patterns = |tests: Vec<String>| {
            PatternSet::new(&tests.iter().map(String::as_str).collect::<Vec<_>>())
        };
        Ok(Self { tests: tests.map(patterns), reason })
    }

    fn schema() -> serde_json::Value {
        Entry::schema()
    }
}

impl ListedSkips {
    pub fn matches(&self, test: &str, reason: &str) -> bool {
        self.reason.as_ref().is_none_or(|wanted| wanted.is_match(reason))
            && self.tests.as_ref().is_none_or(|tests| !tests.matching(test).is_empty())
    }
}
