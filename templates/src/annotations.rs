//! The notes that a check run pins to lines of the source.

use gpumatrix_matrix::matrix::{Entry, Matrix};
use gpumatrix_matrix::text::{one_line, some_of};
use gpumatrix_matrix::verdict::Verdict;
use indexmap::IndexMap;
use serde::Serialize;

/// What one request may carry.
const MOST: usize = 50;

#[derive(Serialize)]
pub struct Annotation {
    path: String,
    start_line: u32,
    end_line: u32,
    #[serde(rename = "annotation_level")]
    level: &'static str,
    title: String,
    message: String,
}

/// One for each line of the repository at which tests failed or an xfail passed, failures first.
pub fn annotations(matrix: &Matrix) -> Vec<Annotation> {
    let mut entries = matrix.entries_with(|result| {
        result.verdict().is_failure() || result.verdict() == Verdict::Xpassed
    });
    entries.sort_by_key(|entry| !entry.result.verdict().is_failure());
    let mut places = IndexMap::<_, Vec<Entry>>::new();
    for entry in entries {
        let in_repository = |location: &'_ str| {
            let (path, line) = location.rsplit_once(':')?;
            let is_relative = !path.starts_with(['/', '.', '<']) && !path.contains(':');
            is_relative.then_some((path.to_owned(), line.parse::<u32>().ok()?.max(1)))
        };
        let of_test = || Some((gpumatrix_matrix::test_id::file(entry.test)?.to_owned(), 1));
        if let Some(place) = matrix.location(entry.result).and_then(in_repository).or_else(of_test)
        {
            places.entry(place).or_default().push(entry);
        }
    }
    let each = places.into_iter().take(MOST).map(|((path, line), entries)| {
        let Entry { test, result, .. } = entries[0];
        let rows: Vec<_> = entries
            .iter()
            .map(|entry| entry.row.id.as_str())
            .collect::<indexmap::IndexSet<_>>()
            .into_iter()
            .collect();
        let is_failure =
            result.verdict().is_failure() && entries.iter().any(|entry| entry.row.votes());
        Annotation {
            path: one_line(&path, 500),
            start_line: line,
            end_line: line,
            level: if is_failure { "failure" } else { "warning" },
            title: one_line(&format!("{} {test}", result.verdict().words()), 250),
            message: format!(
                "{}\nOn {}",
                one_line(&matrix.reason(result), 500),
                one_line(&some_of(&rows, 10), 1000)
            ),
        }
    });
    each.collect()
}
