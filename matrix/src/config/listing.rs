//! Lists of skips, as `challenge` and `acknowledged` have them.

use crate::condition::Expression;
use crate::diagnostic::Mistake;
use crate::pattern::PatternSet;
use crate::yaml::Node;

/// The skips of some tests, those with some reason, or those that have both.
#[derive(Debug)]
pub struct ListedSkips {
    tests: Option<PatternSet>,
    reason: Option<Expression>,
}

impl ListedSkips {
    pub(super) fn parse(list: &Node) -> Result<Vec<Self>, Mistake> {
        let each = list.items().iter().map(|entry| {
            let fields = entry.fields(&["tests", "reason"])?;
            let tests = fields.read("tests", Node::texts)?;
            let reason = fields.read("reason", super::expression)?;
            if tests.is_none() && reason.is_none() {
                return Err(entry.mistake("this needs `tests`, `reason` or both"));
            }
            Ok(Self {
                tests: tests.map(|tests| {
                    PatternSet::new(&tests.iter().map(String::as_str).collect::<Vec<_>>())
                }),
                reason,
            })
        });
        each.collect()
    }

    pub fn matches(&self, test: &str, reason: &str) -> bool {
        self.reason.as_ref().is_none_or(|wanted| wanted.is_match(reason))
            && self.tests.as_ref().is_none_or(|tests| !tests.matching(test).is_empty())
    }
}
