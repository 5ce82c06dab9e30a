//! The tests whose verdicts differ between rows, with rows that behave alike joined.

use gpumatrix_matrix::matrix::Suite;
use gpumatrix_matrix::verdict::Verdict;
use indexmap::IndexMap;
use serde::Serialize;

use super::{Few, Viewer, line};

/// More would not fit across a screen.
const MOST_COLUMNS: usize = 16;

#[derive(Serialize)]
pub(crate) struct Grid {
    pub(crate) columns: Vec<GridColumn>,
    pub(crate) lines: Vec<GridLine>,
    /// How many tests differ, and how many of those no line stands for.
    pub(crate) tests: usize,
    pub(crate) more: usize,
    /// Whether the columns go by letters, which need a legend.
    pub(crate) lettered: bool,
}

#[derive(Serialize)]
pub(crate) struct GridColumn {
    pub(crate) label: String,
    pub(crate) rows: Few<String>,
}

#[derive(Serialize)]
pub(crate) struct GridLine {
    pub(crate) test: String,
    /// How many further tests have the same verdicts.
    pub(crate) alike: usize,
    pub(crate) cells: Vec<&'static str>,
}

/// A test's verdict on each of the matrix's rows.
type Pattern = Vec<Option<Verdict>>;

impl Viewer<'_> {
    pub(super) fn grid(self) -> Grid {
        let matrix = self.matrix;
        let mut patterns =
            IndexMap::<Pattern, Vec<(&Suite, usize)>, foldhash::fast::RandomState>::default();
        let mut pattern = vec![None; matrix.rows.len()];
        for suite in matrix.suites.iter().filter(|_| self.limits.grid_lines > 0) {
            pattern.fill(None);
            for test in 0..suite.tests.len() {
                for column in &suite.columns {
                    pattern[column.row.0] = matrix
                        .result(column.cells[test])
                        .map(gpumatrix_matrix::matrix::TestResult::verdict);
                }
                let verdicts = suite.columns.iter().map(|column| pattern[column.row.0]);
                let mut telling = verdicts.filter(|&verdict| verdict != Some(Verdict::LeftOut));
                if telling.next().is_some_and(|first| telling.any(|other| other != first)) {
                    match patterns.get_mut(&pattern) {
                        Some(tests) => tests.push((suite, test)),
                        None => drop(patterns.insert(pattern.clone(), vec![(suite, test)])),
                    }
                }
            }
        }
        let tests = patterns.values().map(Vec::len).sum();
        patterns.sort_by_cached_key(|pattern, tests| {
            std::cmp::Reverse((
                pattern.iter().max().copied().filter(|&worst| worst >= Some(Verdict::Flaky)),
                tests.len(),
            ))
        });
        // A few tests get a line each. Many get a line for each way in which they differ.
        let mut lines: Vec<(&Pattern, &[(&Suite, usize)])> = if tests <= self.limits.grid_lines {
            patterns
                .iter()
                .flat_map(|(pattern, tests)| tests.chunks(1).map(move |test| (pattern, test)))
                .collect()
        } else {
            patterns
                .iter()
                .map(|(pattern, tests)| (pattern, &tests[..]))
                .take(self.limits.grid_lines)
                .collect()
        };
        let classes = loop {
            let mut classes = IndexMap::<Pattern, Vec<&str>>::new();
            for (index, row) in
                matrix.rows.iter().enumerate().filter(|(_, row)| row.source.is_some())
            {
                classes
                    .entry(lines.iter().map(|(pattern, _)| pattern[index]).collect())
                    .or_default()
                    .push(&row.id);
            }
            if classes.len() <= MOST_COLUMNS {
                break classes;
            }
            lines.pop();
        };
        let lettered = classes.values().flatten().map(|row| row.len() + 2).sum::<usize>() > 80;
        let columns = classes.values().zip('A'..).map(|(rows, letter)| GridColumn {
            label: if lettered { letter.to_string() } else { line(&rows.join(", ")) },
            rows: self.names(rows.iter().copied()),
        });
        let shown = lines.iter().enumerate().map(|(index, (_, tests))| GridLine {
            test: self.test_name(&tests[0].0.name, &tests[0].0.tests[tests[0].1]),
            alike: tests.len() - 1,
            cells: classes.keys().map(|verdicts| word(verdicts[index])).collect(),
        });
        let more = tests - lines.iter().map(|(_, tests)| tests.len()).sum::<usize>();
        Grid { columns: columns.collect(), lines: shown.collect(), tests, more, lettered }
    }
}

/// Capitals are for what needs action.
fn word(verdict: Option<Verdict>) -> &'static str {
    match verdict {
        None => "–",
        Some(Verdict::Passed) => "pass",
        Some(Verdict::Skipped) => "skip",
        Some(Verdict::Deselected) => "desel",
        Some(Verdict::LeftOut) => "out",
        Some(Verdict::Xfailed) => "xfail",
        Some(Verdict::Flaky) => "flaky",
        Some(Verdict::Xpassed) => "XPASS",
        Some(Verdict::NotRun) => "NOT RUN",
        Some(Verdict::Failed) => "FAIL",
        Some(Verdict::TimedOut) => "TIMEOUT",
        Some(Verdict::Crashed) => "CRASH",
        Some(Verdict::Poisoned) => "POISON",
    }
}
