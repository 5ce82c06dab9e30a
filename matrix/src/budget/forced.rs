//! Marks the cells that run whatever they cost.

use std::collections::HashMap;

use super::cells::{Cells, Grade, SuiteCells};
use super::changed::ChangedFiles;
use super::earlier::Place;
use super::experience::{Experience, PastSuite};
use crate::config::Config;
use crate::facts::Facts;
use crate::plan::{AllottedSuite, AllottedTests, Choice};
use crate::rule::{Effect, Rule, RuleSet};
use crate::test_id;
use crate::text::slashed;

pub(super) fn mark(
    cells: &mut Cells,
    experience: &Experience,
    config: &Config,
    changed: &ChangedFiles,
) {
    let failing = experience.pull_request.failing();
    let mut has_changed_tests = changed.may_add_tests;
    for suite in &mut cells.suites {
        has_changed_tests |= mark_changed_files(suite, config, changed);
        mark_rules(suite, config);
        let rows: Vec<_> = cells.rows.iter().map(|row| row.planned.id.as_str()).collect();
        mark_failures(suite, &rows, &failing);
    }
    for unit in 0..cells.units.len() {
        for row in 0..cells.rows.len() {
            let choice = cells.choice(unit, row);
            if choice.is_forced() {
                cells.choose(unit, row, choice);
                cells.rows[row].is_needed = true;
            }
        }
    }
    // Only its job can find out whether a row has a new test, or a cell that failed and that the history lacks.
    for row in &mut cells.rows {
        row.is_needed |=
            has_changed_tests || failing.iter().any(|(place, _)| place.row == row.planned.id);
    }
}

fn force(suite: &mut SuiteCells, test: usize, row: usize, choice: Choice) {
    let cell = &mut suite.of_test_mut(test)[row];
    if cell.grade != Grade::Absent {
        cell.choice = cell.choice.max(choice);
    }
}

/// Says whether any test's file changed.
fn mark_changed_files(suite: &mut SuiteCells, config: &Config, changed: &ChangedFiles) -> bool {
    let past = &suite.past.suite;
    let folder =
        config.suites.get(&past.name).and_then(|it| it.cwd.strip_prefix(config.folder()).ok());
    // A suite that runs whole cannot run only its new tests.
    let is_all = changed.has_conftest_above(&folder.map(slashed).unwrap_or_default())
        || suite.is_whole && changed.may_add_tests;
    // JUnit does not say which file a compiled test is in, so it may be in any.
    let may_be_changed = |id: &str| {
        changed.has_compiled_tests
            && past.files.is_empty()
            && !id.contains("::")
            && test_id::file(id).is_none()
    };
    let mut tests: Vec<_> = (0..past.tests.len())
        .filter(|&test| {
            is_all || changed.has_test(&past.tests[test]) || may_be_changed(&past.tests[test])
        })
        .collect();
    let of_sources = past.files.iter().filter(|(source, _)| changed.has_source(source));
    tests.extend(of_sources.flat_map(|(_, tests)| tests).filter(|&&test| test < past.tests.len()));
    for &test in &tests {
        for row in 0..suite.columns.len() {
            force(suite, test, row, Choice::FileChanged);
        }
    }
    !tests.is_empty()
}

fn mark_rules(suite: &mut SuiteCells, config: &Config) {
    // Rows may have their results from different runs, under different rules.
    let mut rows_by_run: Vec<(&PastSuite, Vec<(usize, &Facts)>)> = Vec::new();
    for (row, column) in
        suite.columns.iter().enumerate().filter_map(|(row, it)| Some((row, (*it)?)))
    {
        match rows_by_run.iter_mut().find(|(run, _)| std::ptr::eq(*run, &raw const *column.of)) {
            Some((_, rows)) => rows.push((row, &column.machine)),
            None => rows_by_run.push((&column.of, vec![(row, &column.machine)])),
        }
    }
    for (run, rows) in rows_by_run {
        let lacks = |rules: &[Rule], rule: &Rule| !rules.iter().any(|other| is_same(other, rule));
        let (everywhere, current): (Vec<_>, Vec<_>) =
            config.rules.iter().cloned().partition(|rule| rule.effect == Effect::Everywhere);
        let added = current.into_iter().filter(|rule| lacks(&run.rules, rule));
        let removed = run
            .rules
            .iter()
            .filter(|rule| rule.effect != Effect::Everywhere && lacks(&config.rules, rule));

        for_each_cell(suite, everywhere, &rows, |suite, test, row, _| {
            force(suite, test, row, Choice::Everywhere);
        });
        for_each_cell(suite, removed.cloned().collect(), &rows, |suite, test, row, _| {
            force(suite, test, row, Choice::RuleChanged);
        });
        for_each_cell(suite, added.collect(), &rows, |suite, test, row, rule| {
            force(suite, test, row, Choice::RuleChanged);
            let grade = &mut suite.of_test_mut(test)[row].grade;
            match rule.effect {
                Effect::Skip => *grade = Grade::Skipped.min(*grade),
                Effect::Xfail { .. } => *grade = Grade::Runs.min(*grade),
                _ => {}
            }
        });
    }
}

/// A rule's line and its remarks change no outcome.
fn is_same(a: &Rule, b: &Rule) -> bool {
    (&a.selector, &a.when, &a.effect) == (&b.selector, &b.when, &b.effect)
}

/// Visits each test that one of `rules` selects, on each of `rows` where its condition may hold.
fn for_each_cell(
    suite: &mut SuiteCells,
    mut rules: Vec<Rule>,
    rows: &[(usize, &Facts)],
    mut visit: impl FnMut(&mut SuiteCells, usize, usize, &Rule),
) {
    let past = &suite.past.suite;
    rules.retain(|rule| rule.covers_suite(&past.name));
    if rules.is_empty() {
        return;
    }
    if past.tests.iter().any(|id| id.contains("::") && test_id::file(id).is_none()) {
        for rule in &mut rules {
            rule.selector.tests =
                rule.selector.tests.iter().flat_map(|it| from_each_folder(it)).collect();
        }
    }
    let rows_of = |rule: &Rule| -> Vec<usize> {
        let may_hold = rows.iter().filter(|(_, machine)| rule.when.answer(machine) != Some(false));
        may_hold.map(|&(row, _)| row).collect()
    };
    let (rows_of_rules, rules): (Vec<_>, _) =
        (rules.iter().map(rows_of).collect(), RuleSet::new(rules));
    for (test, id) in past.tests.iter().enumerate() {
        // Results from JUnit have no markers, so any test may have one.
        let has_marker = |marker: &str| {
            past.markers
                .get(marker)
                .map_or(test_id::file(id).is_none(), |tests| tests.binary_search(&test).is_ok())
        };
        for index in rules.naming(id) {
            let rule = &rules.rules()[index.index()];
            for &row in
                rows_of_rules[index.index()].iter().filter(|_| rule.covers_markers(has_marker))
            {
                visit(suite, test, row, rule);
            }
        }
    }
}

/// A pattern starts at the repository's root, but JUnit's ids at pytest's rootdir, which may be any folder on the way.
fn from_each_folder(pattern: &str) -> Vec<String> {
    let slashes = test_id::split_parameters(pattern).0.match_indices('/');
    let tails = slashes.map(|(slash, _)| &pattern[slash + 1..]);
    // The `/*` says that a single word is a folder.
    let spelled = |tail: &str| {
        if tail.contains(['.', ':', '*']) {
            tail.to_owned()
        } else {
            format!("{}/*", tail.trim_end_matches('/'))
        }
    };
    let named = tails.filter(|tail| !tail.is_empty() && !tail.starts_with('*'));
    named.map(spelled).chain([pattern.to_owned()]).collect()
}

fn mark_failures(suite: &mut SuiteCells, rows: &[&str], failing: &[(&Place, &str)]) {
    if failing.is_empty() {
        return;
    }
    let past = &suite.past.suite;
    // They are found as a job will find them, so the history may spell them otherwise.
    let (name, tests) = (past.name.clone(), past.tests.clone());
    let allotted = AllottedSuite { name, is_whole: suite.is_whole, tests, rows: <_>::default() };
    let tests = AllottedTests::new(&allotted);
    let rows: HashMap<_, _> = rows.iter().enumerate().map(|(row, &id)| (id, row)).collect();
    for (place, id) in failing.iter().filter(|(place, _)| place.suite == past.name) {
        if let Some((test, &row)) = tests.find(id).zip(rows.get(place.row.as_str())) {
            force(suite, test, row, Choice::FailedInPullRequest);
        }
    }
}
