//! Files whose tests no run has listed, and the rules that may name those tests.
//!
//! There are two sorts: a module that was skipped or broken wherever it was collected, and a test file
//! among today's sources that no run collected at all. Where the source is at hand, its functions say
//! which patterns can reach into it. Otherwise any pattern can whose start fits its path.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};

use super::evidence::{Evidence, KnownTest};
use super::sources::{SourceFile, Sources};
use crate::pattern::PatternSet;
use crate::redact::MASK;
use crate::rule::RuleIndex;
use crate::rule::{Rule, RuleSet};
use crate::test_id;
use crate::verdict::Verdict;

pub(super) struct UnopenedFiles {
    files: Vec<UnopenedFile>,
}

struct UnopenedFile {
    name: String,
    /// Its name in dotted form, with a final dot.
    prefix: String,
    /// The suites that may have it.
    suites: Vec<String>,
    /// The rules that name one of its functions. `None` where its source is not at hand.
    named_by: Option<HashSet<RuleIndex>>,
}

impl UnopenedFiles {
    /// `tests` are those of `evidence` that may still exist.
    pub(super) fn find(
        evidence: &Evidence,
        tests: &[KnownTest],
        sources: &Sources,
        rules: &[Rule],
    ) -> Self {
        let rules = RuleSet::new(rules.iter().map(without_parameters).collect());
        let by_module: BTreeMap<_, _> =
            sources.files().map(|source| (test_id::dotted(&source.name), source)).collect();
        let listed = ListedModules::of(evidence);
        let mut files = Vec::new();
        for module in closed_modules(evidence, tests, &listed) {
            let test = evidence.test(module);
            let source = by_module.get(&test_id::dotted(&test.id)).copied();
            files.push(UnopenedFile::new(&test.id, vec![test.suite.clone()], source, &rules));
        }
        let mut python_suites: BTreeSet<_> = listed.with_python_ids.clone();
        let mut uncollected = Vec::new();
        for (module, &source) in by_module.iter().filter(|(_, source)| !source.tests.is_empty()) {
            // An installed copy, or a run from a subfolder, has ids that lack the path's first folders.
            let tails = module.match_indices('.').map(|(dot, _)| &module[dot + 1..]);
            let tails = tails.filter(|&tail| !by_module.contains_key(tail));
            match std::iter::once(&**module).chain(tails).find_map(|name| listed.suite_of.get(name))
            {
                Some(&suite) => python_suites.extend([suite]),
                None => uncollected.push(source),
            }
        }
        let suites: Vec<_> = python_suites.into_iter().map(str::to_owned).collect();
        for source in uncollected {
            files.push(UnopenedFile::new(&source.name, suites.clone(), Some(source), &rules));
        }
        Self { files }
    }

    /// The names of the files in which the rule may select a test.
    pub(super) fn within_reach(&self, index: RuleIndex, rule: &Rule) -> Vec<&str> {
        let mut starts: Vec<_> = rule.selector.tests.iter().map(|text| fixed_start(text)).collect();
        if starts.is_empty() {
            starts.push(String::new());
        }
        let reached = self.files.iter().filter(|file| {
            let may_be_named = match &file.named_by {
                Some(rules) => rules.contains(&index),
                None => starts.iter().any(|start| file.prefix.starts_with(start)),
            };
            // A pattern that spells out the file may name a test that it inherits or generates.
            (may_be_named || starts.iter().any(|start| start.starts_with(&file.prefix)))
                && file.suites.iter().any(|suite| rule.covers_suite(suite))
        });
        reached.map(|file| file.name.as_str()).collect()
    }
}

impl UnopenedFile {
    fn new(name: &str, suites: Vec<String>, source: Option<&SourceFile>, rules: &RuleSet) -> Self {
        let named_by = source.filter(|source| !source.tests.is_empty()).map(|source| {
            let naming = source.tests.iter().flat_map(|test| rules.naming(test));
            naming.collect()
        });
        Self { name: name.to_owned(), prefix: dotted_path(name) + ".", suites, named_by }
    }
}

/// The modules of which some run has a result, or a test.
#[derive(Default)]
struct ListedModules<'a> {
    /// By dotted name, with each package above it too: a suite that has it.
    suite_of: HashMap<String, &'a str>,
    /// The suites with ids that name a Python file.
    with_python_ids: BTreeSet<&'a str>,
    /// The suites in which a test's id has a `::`, so that an id without one is a module's.
    with_nested_ids: BTreeSet<&'a str>,
}

impl<'a> ListedModules<'a> {
    fn of(evidence: &'a Evidence) -> Self {
        let (mut listed, mut previous) = (Self::default(), ("", ""));
        for test in evidence.tests().map(|test| evidence.test(test)) {
            let (suite, id) = (test.suite.as_str(), test.id.as_str());
            let outer = id.split_once("::").map_or(id, |(outer, _)| outer);
            if outer != id {
                listed.with_nested_ids.insert(suite);
            }
            // The tests of a module mostly follow one another.
            if previous == (suite, outer) {
                continue;
            }
            previous = (suite, outer);
            let module = dotted_path(outer);
            if test_id::file(id).is_some() {
                listed.with_python_ids.insert(suite);
            } else {
                // JUnit cannot tell where the module ends and its class begins.
                for (end, _) in module.match_indices('.') {
                    listed.suite_of.insert(module[..end].to_owned(), suite);
                }
            }
            listed.suite_of.insert(module, suite);
        }
        listed
    }
}

/// The modules that have a result of their own, and no test in any run.
fn closed_modules(
    evidence: &Evidence,
    tests: &[KnownTest],
    listed: &ListedModules,
) -> BTreeSet<KnownTest> {
    let mut modules = BTreeSet::new();
    for &index in tests {
        let test = evidence.test(index);
        if test.id.contains("::") {
            continue;
        }
        let may_be_module =
            test_id::file(&test.id).is_some() || listed.with_nested_ids.contains(&*test.suite);
        let mut latest = evidence.rows().filter_map(|row| evidence.latest(index, row)?.verdict());
        if may_be_module && !latest.any(Verdict::is_pass) {
            modules.insert(index);
        }
    }
    if !modules.is_empty() {
        for opened in tests.iter().flat_map(|&test| evidence.modules_around(test)) {
            modules.remove(&opened);
        }
    }
    modules
}

/// Whether one of the rule's patterns may match what `id` was before a secret in it was masked.
pub(super) fn may_name_masked(rule: &Rule, id: &str) -> bool {
    let (name, _) = test_id::split_parameters(id);
    let shown = dotted_path(name.split(MASK).next().unwrap_or_default());
    rule.selector.tests.iter().any(|pattern| {
        let (start, (of_name, of_parameters)) =
            (fixed_start(pattern), test_id::split_parameters(pattern));
        if name.contains(MASK) || of_parameters.is_empty() && pattern.ends_with('*') {
            shown.starts_with(&start) || start.starts_with(&shown)
        } else {
            !PatternSet::new(&[of_name]).matching(name).is_empty()
        }
    })
}

/// A source file says which functions it has, and not with which parameters they run.
fn without_parameters(rule: &Rule) -> Rule {
    let mut rule = rule.clone();
    for pattern in &mut rule.selector.tests {
        pattern.truncate(test_id::split_parameters(pattern).0.len());
    }
    rule
}

/// How every id that `pattern` matches starts, in dotted form.
fn fixed_start(pattern: &str) -> String {
    let name = test_id::split_parameters(pattern).0.replace('\\', "/");
    let name = name.trim_start_matches("./");
    match name.split_once('*') {
        Some((start, _)) => dotted_path(start),
        None => dotted_path(name.trim_end_matches('/')) + ".",
    }
}

fn dotted_path(name: &str) -> String {
    test_id::dotted(name).replace('/', ".")
}
