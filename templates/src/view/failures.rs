//! Failures by cause: where each strikes, what sets those rows apart, and how to see it again.

use std::collections::{BTreeSet, HashSet};

use gpumatrix_matrix::cause::{self, Cause};
use gpumatrix_matrix::condition::{Check, Condition, Literal, Operator, separating};
use gpumatrix_matrix::facts::Facts;
use gpumatrix_matrix::matrix::{ChangeKind, Entry, RowIndex};
use gpumatrix_matrix::test_id;
use gpumatrix_matrix::text::{bounded, counted, one_line, visible};
use gpumatrix_matrix::verdict::Verdict;
use serde::Serialize;

use super::{Few, Viewer, line};

#[derive(Serialize)]
pub(crate) struct FailureViews {
    pub(crate) new: Few<CauseView>,
    /// The baseline fails the same way on the same row.
    pub(crate) known: Few<CauseView>,
    /// On rows that do not vote.
    pub(crate) unvoted: Few<CauseView>,
}

#[derive(Serialize)]
pub(crate) struct CauseView {
    /// Such as `3 tests crashed`.
    pub(crate) title: String,
    pub(crate) message: String,
    pub(crate) tests: Few<String>,
    pub(crate) rows: Few<String>,
    /// Such as `on all 9 MCDM rows and no other`.
    pub(crate) prose: String,
    /// The best condition that is true on the failing rows and false on the passing ones.
    pub(crate) condition: Option<String>,
    pub(crate) alternatives: Vec<String>,
    pub(crate) location: Option<String>,
    pub(crate) reproduce: Option<String>,
    pub(crate) trace: String,
}

impl<'a> Viewer<'a> {
    pub(super) fn failures(self) -> FailureViews {
        let known = self
            .matrix
            .changes
            .iter()
            .flat_map(|changes| changes.of_kind(ChangeKind::KnownFailure));
        let known: HashSet<_> = known
            .flat_map(|change| {
                change.rows.iter().map(|row| (&*change.suite, &*change.test, &**row))
            })
            .collect();
        let (voting, unvoted): (Vec<_>, Vec<_>) = self
            .matrix
            .entries_with(|result| result.verdict().is_failure())
            .into_iter()
            .partition(|entry| entry.row.votes());
        let (known, new) = voting
            .into_iter()
            .partition(|entry| known.contains(&(&*entry.suite.name, entry.test, &*entry.row.id)));
        FailureViews {
            new: self.causes(new),
            known: self.causes(known),
            unvoted: self.causes(unvoted),
        }
    }

    fn causes(self, entries: Vec<Entry<'a>>) -> Few<CauseView> {
        Few::of(cause::group(entries), self.limits.items, |cause| self.cause(&cause))
    }

    fn cause(self, cause: &Cause<'a>) -> CauseView {
        let with_trace = cause
            .entries
            .iter()
            .find(|entry| entry.result.failure().is_some_and(|failure| !failure.trace.is_empty()));
        let example = with_trace.unwrap_or(&cause.entries[0]);
        let failure = example.result.failure();
        let tests = Few::of(cause.tests(), self.limits.names, |entries| {
            self.test_name(&entries[0].suite.name, entries[0].test)
        });
        let failing: BTreeSet<_> = cause.entries.iter().map(|entry| entry.column.row).collect();
        let (prose, mut conditions) = self.spread(cause, &failing);
        let details = failure.map_or("", |failure| {
            if failure.trace.is_empty() { &failure.message } else { &failure.trace }
        });
        CauseView {
            title: format!("{} {}", counted(tests.total, "test"), cause.verdict.words()),
            message: self.matrix.reason(example.result),
            tests,
            rows: self.names(failing.iter().map(|&row| self.matrix.rows[row.0].id.as_str())),
            prose,
            condition: (!conditions.is_empty()).then(|| conditions.remove(0)),
            alternatives: conditions,
            location: self.matrix.location(example.result).map(line),
            reproduce: reproduce(example).map(|command| one_line(&command, 600)),
            trace: if self.limits.trace_bytes == 0 {
                String::new()
            } else {
                bounded(visible(details).trim_end(), self.limits.trace_bytes).into_owned()
            },
        }
    }

    /// Where a cause strikes, in words, and the conditions that say the same.
    fn spread(self, cause: &Cause<'a>, failing: &BTreeSet<RowIndex>) -> (String, Vec<String>) {
        let all_results = cause
            .tests()
            .filter_map(|entries| self.matrix.find(&entries[0].suite.name, entries[0].test));
        let (mut passing, mut spared) = (BTreeSet::new(), BTreeSet::new());
        for entry in all_results.flat_map(|(suite, test)| self.matrix.across_rows(suite, test)) {
            match entry.result.verdict() {
                _ if failing.contains(&entry.column.row) => {}
                Verdict::LeftOut => drop(spared.insert(entry.column.row)),
                verdict if verdict.is_pass() => drop(passing.insert(entry.column.row)),
                _ => {}
            }
        }
        let mut conditions = separating(&self.facts_of(failing), &self.facts_of(&passing));
        // With as many terms as rows, a condition only lists them.
        conditions.retain(|condition| condition.terms().len() < failing.len().max(2));
        let (count, rows) = (failing.len(), counted(failing.len(), "row"));
        let prose = match conditions.first().map(kind_of_row) {
            None if passing.is_empty() && count > 1 => format!("on {rows}, and passes on none"),
            None if passing.is_empty() => format!("on {rows}"),
            None => format!("on {rows}, and passes on {}; no fact separates them", passing.len()),
            Some(Some(kind)) if count > 1 => format!("on all {count} {kind} rows and no other"),
            Some(Some(kind)) => format!("on the one {kind} row and no other"),
            Some(None) if count > 1 => format!("on all {count} rows of one kind and no other"),
            Some(None) => "on one row and no other".to_owned(),
        };
        let prose = match spared.difference(&passing).count() {
            0 => prose,
            untried => format!("{prose}; the budget left {} untried", counted(untried, "row")),
        };
        let shown = conditions.iter().take(self.limits.names.max(1));
        (prose, shown.map(|condition| line(&condition.to_string())).collect())
    }

    fn facts_of(self, rows: &BTreeSet<RowIndex>) -> Vec<&'a Facts> {
        rows.iter().map(|&row| &self.matrix.rows[row.0].machine).collect()
    }
}

/// A word for the rows that a simple condition picks.
fn kind_of_row(condition: &Condition) -> Option<&'static str> {
    let Condition::Term(fact, check) = condition else { return None };
    let value = match check {
        Check::IsSet => fact,
        Check::Compare(Operator::Equal, Literal::Text(value))
            if ["os", "arch", "gpu.driver_model"].contains(&&**fact) =>
        {
            value
        }
        _ => return None,
    };
    ["Windows", "Linux", "WDDM", "TCC", "MCDM", "WSL", "Tegra", "aarch64", "x86_64"]
        .into_iter()
        .find(|word| word.eq_ignore_ascii_case(value))
}

/// A shell command that runs the one test, from the repository's root.
fn reproduce(entry: &Entry) -> Option<String> {
    let sessions = &entry.column.sessions;
    let within = |folder: &str| entry.test.strip_prefix(folder)?.strip_prefix('/');
    let nearest = sessions
        .iter()
        .filter(|session| within(&session.folder).is_some())
        .max_by_key(|session| session.folder.len());
    let session = nearest.or(sessions.first())?;
    let arguments = session.arguments.iter().map(String::as_str);
    let (class, name) = test_id::junit_parts(test_id::split_parameters(entry.test).0);
    let keywords = format!("{} and {name}", class.rsplit('.').next().unwrap_or_default());
    let keywords =
        if class.is_empty() { name.rsplit('.').next().unwrap_or_default() } else { &keywords };
    let filter = format!("--gtest_filter={}", entry.test);
    let (folder, words): (&str, Vec<&str>) = match session.harness.as_str() {
        "pytest" if session.arguments.iter().any(|argument| argument == "--pyargs") => (
            &session.folder,
            std::iter::once("pytest").chain(arguments).chain(["-k", keywords]).collect(),
        ),
        "pytest" => within(&session.folder)
            .map_or((".", vec!["pytest", entry.test]), |id| (&session.folder, vec!["pytest", id])),
        "gtest" => (&session.folder, arguments.chain([&*filter]).collect()),
        _ if !session.arguments.is_empty() => (&session.folder, arguments.collect()),
        _ if name.starts_with("test_") => (".", vec!["pytest", "-k", keywords]),
        _ => return None,
    };
    let command = shlex::try_join(words).ok()?;
    Some(if folder == "." {
        command
    } else {
        format!("cd {} && {command}", shlex::try_quote(folder).ok()?)
    })
}
