//! The view model: what a matrix has to say, most urgent first, within limits.
//!
//! Fields called `prose` or `title` are our own words. All other text may be anyone's.

mod budget;
mod changes;
mod failures;
mod grid;

use gpumatrix_matrix::matrix::{Entry, Matrix, Role, Row, Standing};
use gpumatrix_matrix::problem::Problem;
use gpumatrix_matrix::report::Source;
use gpumatrix_matrix::text::{counted, one_line, with_commas};
use gpumatrix_matrix::verdict::{Counts, Status, Verdict};
use indexmap::IndexMap;
use serde::Serialize;

pub(crate) use budget::BudgetView;
pub(crate) use changes::{AddedTests, ChangeViews};
pub(crate) use failures::{CauseView, FailureViews};
pub(crate) use grid::Grid;

use crate::text::after;

const LONGEST_LINE: usize = 300;

/// How much is shown. Each level of [`Limits::LEVELS`] is shorter than the one before.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// Entries in a section.
    pub(crate) items: usize,
    /// Tests or rows named in an entry.
    pub(crate) names: usize,
    pub(crate) trace_bytes: usize,
    pub(crate) rows: usize,
    pub(crate) grid_lines: usize,
}

impl Limits {
    pub(crate) const LEVELS: [Self; 5] = [
        Self { items: 10, names: 5, trace_bytes: 2000, rows: 256, grid_lines: 20 },
        Self { items: 10, names: 3, trace_bytes: 600, rows: 128, grid_lines: 10 },
        Self { items: 5, names: 2, trace_bytes: 0, rows: 64, grid_lines: 0 },
        Self { items: 2, names: 1, trace_bytes: 0, rows: 8, grid_lines: 0 },
        Self { items: 0, names: 0, trace_bytes: 0, rows: 0, grid_lines: 0 },
    ];
}

/// The first few of something.
#[derive(Serialize)]
pub(crate) struct Few<T> {
    pub(crate) shown: Vec<T>,
    pub(crate) more: usize,
    pub(crate) total: usize,
}

impl<T> Few<T> {
    /// Only what is shown goes through `show`.
    pub(crate) fn of<U>(
        all: impl IntoIterator<Item = U>,
        limit: usize,
        show: impl FnMut(U) -> T,
    ) -> Self {
        let mut all = all.into_iter();
        let shown: Vec<_> = all.by_ref().take(limit).map(show).collect();
        let more = all.count();
        Self { total: shown.len() + more, shown, more }
    }
}

pub(crate) fn line(text: &str) -> String {
    one_line(text, LONGEST_LINE)
}

/// Tests about which the same thing is to be said.
#[derive(Serialize)]
pub(crate) struct Remark {
    pub(crate) tests: Few<String>,
    pub(crate) rows: Few<String>,
    pub(crate) prose: &'static str,
    pub(crate) reason: String,
    pub(crate) location: Option<String>,
    pub(crate) issue: Option<String>,
}

/// What makes two remarks the same.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Subject {
    pub(crate) prose: &'static str,
    pub(crate) reason: String,
    pub(crate) location: Option<String>,
    pub(crate) issue: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct ProblemView {
    pub(crate) rows: Few<String>,
    pub(crate) suite: Option<String>,
    pub(crate) message: String,
    pub(crate) votes: bool,
}

#[derive(Serialize)]
pub(crate) struct RowView {
    pub(crate) id: String,
    pub(crate) icon: &'static str,
    /// Such as `declared, no vote`.
    pub(crate) prose: String,
    pub(crate) hardware: String,
    /// Passed, skipped, xfailed, xpassed, failed and not run.
    pub(crate) counts: [String; 6],
}

#[derive(Serialize)]
pub(crate) struct View {
    pub(crate) status: Status,
    pub(crate) icon: &'static str,
    pub(crate) title: String,
    /// The counts of the voting rows.
    pub(crate) prose: String,
    pub(crate) commit: Option<String>,
    pub(crate) planned: bool,
    pub(crate) lacks_baseline: bool,
    /// What a budget spared and saved, in our own words.
    pub(crate) budget: Option<String>,
    pub(crate) failures: FailureViews,
    pub(crate) xpasses: Few<Remark>,
    pub(crate) problems: Few<ProblemView>,
    pub(crate) notes: Few<ProblemView>,
    /// What failed in attempts that have been replaced.
    pub(crate) earlier: Few<Remark>,
    pub(crate) not_run: Few<Remark>,
    pub(crate) flaky: Few<Remark>,
    pub(crate) changes: Option<ChangeViews>,
    pub(crate) rows: Few<RowView>,
    pub(crate) grid: Grid,
}

/// A matrix with the limits under which it is looked at.
#[derive(Clone, Copy)]
pub(crate) struct Viewer<'a> {
    pub(crate) matrix: &'a Matrix,
    pub(crate) limits: Limits,
}

impl<'a> Viewer<'a> {
    pub(crate) fn view(self) -> View {
        let Self { matrix, limits } = self;
        let standings = matrix.standings();
        let (status, title) = (matrix.status_given(&standings), title_given(matrix, &standings));
        let counts: Counts = matrix
            .rows
            .iter()
            .zip(&standings)
            .filter(|(row, _)| row.votes())
            .map(|(_, standing)| standing.counts)
            .sum();
        let with =
            |verdict| matrix.entries_with(move |result| result.verdict() == verdict).into_iter();
        let budget = BudgetView::of(matrix, &standings).map(|budget| budget.prose());
        let mut rows: Vec<_> = matrix.rows.iter().zip(standings).collect();
        if rows.len() > limits.rows {
            rows.sort_by_key(|(_, standing)| std::cmp::Reverse(standing.status));
        }
        View {
            status,
            icon: icon(status),
            title,
            prose: counts.to_string(),
            commit: matrix
                .origin
                .head
                .as_ref()
                .or(matrix.origin.commit.as_ref())
                .map(|commit| short_commit(commit)),
            planned: matrix.planned,
            lacks_baseline: matrix.lacks_baseline,
            budget,
            failures: self.failures(),
            xpasses: self.remarks(
                with(Verdict::Xpassed)
                    .map(|entry| self.about(entry))
                    .chain(self.xfail_calls_that_stopped()),
            ),
            problems: self.problems(),
            notes: self.notes(),
            earlier: self.earlier_failures(),
            not_run: self.remarks(with(Verdict::NotRun).map(|entry| self.about(entry))),
            flaky: self.remarks(with(Verdict::Flaky).map(|entry| self.about(entry))),
            changes: self.changes(),
            rows: Few::of(rows, limits.rows, |(row, standing)| row_view(matrix, row, standing)),
            grid: self.grid(),
        }
    }

    /// A test's id, with its suite where there are several.
    pub(crate) fn test_name(self, suite: &str, test: &str) -> String {
        if self.matrix.suites.len() > 1 { line(&format!("{suite}: {test}")) } else { line(test) }
    }

    pub(crate) fn names<'n>(self, names: impl IntoIterator<Item = &'n str>) -> Few<String> {
        Few::of(names, self.limits.names, line)
    }

    pub(crate) fn about(self, entry: Entry<'a>) -> (Subject, Place<'a>) {
        let result = entry.result;
        let subject = Subject {
            prose: if result.verdict() == Verdict::Xpassed && !result.judgement.strict {
                "not strict"
            } else {
                ""
            },
            reason: self.matrix.reason(result),
            location: self.matrix.location(result).map(str::to_owned),
            issue: self.matrix.rule(result).and_then(|rule| rule.issue.clone()),
        };
        (subject, (&entry.suite.name, entry.test, &entry.row.id))
    }

    pub(crate) fn remarks(self, each: impl Iterator<Item = (Subject, Place<'a>)>) -> Few<Remark> {
        let mut subjects = IndexMap::<_, (indexmap::IndexSet<_>, indexmap::IndexSet<_>)>::new();
        for (subject, (suite, test, row)) in each {
            let (tests, rows) = subjects.entry(subject).or_default();
            tests.insert((suite, test));
            rows.insert(row);
        }
        Few::of(subjects, self.limits.items, |(subject, (tests, rows))| Remark {
            tests: Few::of(tests, self.limits.names.min(3), |(suite, test)| {
                self.test_name(suite, test)
            }),
            rows: self.names(rows),
            prose: subject.prose,
            reason: line(&subject.reason),
            location: subject.location.as_deref().map(line),
            issue: subject.issue.as_deref().map(line),
        })
    }

    fn earlier_failures(self) -> Few<Remark> {
        self.remarks(self.matrix.earlier_failures.iter().map(|failure| {
            let reason = format!("attempt {}: {}", failure.attempt, failure.message);
            let subject = Subject { prose: "", reason, location: None, issue: None };
            (
                subject,
                (&*failure.suite, failure.test.as_deref().unwrap_or("(the job)"), &*failure.row),
            )
        }))
    }

    fn notes(self) -> Few<ProblemView> {
        let mut notes = IndexMap::<_, Vec<&str>>::new();
        for note in &self.matrix.notes {
            notes.entry((&*note.suite, &note.message)).or_default().push(&note.row);
        }
        Few::of(notes, self.limits.items, |((suite, message), rows)| ProblemView {
            rows: self.names(rows),
            suite: (suite != "default").then(|| line(suite)),
            message: one_line(message, 2 * LONGEST_LINE),
            votes: true,
        })
    }

    fn problems(self) -> Few<ProblemView> {
        let mut problems = IndexMap::<(bool, &Problem), Vec<&str>>::new();
        for (row, problem) in self.matrix.all_problems() {
            problems
                .entry((!row.is_none_or(Row::votes), problem))
                .or_default()
                .extend(row.map(|row| row.id.as_str()));
        }
        problems.sort_by(|(a_silent, a), _, (b_silent, b), _| {
            (a_silent, a.kind).cmp(&(b_silent, b.kind))
        });
        Few::of(problems, self.limits.items * 2, |((is_silent, problem), rows)| ProblemView {
            rows: Few::of(rows, self.limits.names * 13, line),
            suite: problem.suite.as_deref().filter(|&suite| suite != "default").map(line),
            message: one_line(&problem.message, 2 * LONGEST_LINE),
            votes: !is_silent,
        })
    }
}

/// Suite, test and row.
pub(crate) type Place<'a> = (&'a str, &'a str, &'a str);

pub(crate) fn short_commit(commit: &str) -> String {
    one_line(commit, 40).chars().take(10).collect()
}

fn icon(status: Status) -> &'static str {
    match status {
        Status::Passed => "✅",
        Status::Xpassed => "🎉",
        Status::Incomplete => "⚠️",
        Status::Failed => "❌",
    }
}

/// Whether a budget left the row nothing to run. A fixed matrix starts its job all the same.
fn is_spared(matrix: &Matrix, row: &Row, standing: &Standing) -> bool {
    let has_only_spared =
        standing.counts.of(Verdict::LeftOut) > 0 && standing.counts.matching(Verdict::ran) == 0;
    matrix.is_idle(row) || has_only_spared && standing.status == Status::Passed
}

/// How a matrix stands, in a few words of our own.
pub fn title(matrix: &Matrix) -> String {
    title_given(matrix, &matrix.standings())
}

fn title_given(matrix: &Matrix, standings: &[Standing]) -> String {
    let status = matrix.status_given(standings);
    let share = BudgetView::of(matrix, standings).and_then(|budget| budget.share());
    let voting = matrix
        .rows
        .iter()
        .zip(standings)
        .filter(|(row, standing)| row.votes() && !is_spared(matrix, row, standing));
    let standings: Vec<_> = voting.map(|(_, standing)| standing).collect();
    if matrix.asks_for_no_rows && standings.is_empty() && status == Status::Passed {
        return "No rows were asked for".to_owned();
    }
    let all = counted(standings.len(), "row");
    let on_rows = match standings.iter().filter(|standing| standing.status == status).count() {
        0 => String::new(),
        count if count == standings.len() => format!(" on {all}"),
        count => format!(" on {count} of {all}"),
    };
    let tests = |wanted: fn(Verdict) -> bool| {
        let found = matrix.tests_with(|result| wanted(result.verdict()));
        let on_voting_row = |&(suite, test): &_| {
            matrix
                .across_rows(suite, test)
                .any(|entry| entry.row.votes() && wanted(entry.result.verdict()))
        };
        found.into_iter().filter(on_voting_row).count()
    };
    let title =
        match (status, tests(Verdict::is_failure), tests(|verdict| verdict == Verdict::Xpassed)) {
            (Status::Failed, 0, _) => format!("The test command failed{on_rows}"),
            (Status::Failed, failed, _) => format!("{} failed{on_rows}", counted(failed, "test")),
            (Status::Incomplete, ..) => format!("Incomplete{on_rows}"),
            (Status::Xpassed, _, passed) => {
                format!("{} unexpectedly passed{on_rows}", counted(passed, "test"))
            }
            (Status::Passed, _, 0) => format!("As expected{on_rows}"),
            (Status::Passed, _, passed) => {
                format!("As expected{on_rows}, and {} unexpectedly passed", counted(passed, "test"))
            }
        };
    let title = title + &after("; ", share.as_deref());
    let lost: Vec<_> = matrix.changes.iter().flat_map(|it| it.lost_tests.values()).collect();
    let Some(&&most) = lost.iter().max() else { return title };
    let up_to = if lost.iter().all(|&&each| each == most) { "" } else { "up to " };
    format!(
        "{title}; {} ran {up_to}{} fewer than in the baseline",
        counted(lost.len(), "row"),
        counted(most, "test")
    )
}

/// What a reader should know about a row before trusting it.
pub(crate) fn caveats(matrix: &Matrix, row: &Row) -> String {
    let source = match row.source {
        None if matrix.is_idle(row) => Some("spared, no job"),
        None => Some("missing"),
        Some(Source::Probed | Source::Unverified) => None,
        Some(Source::Declared) => Some("declared"),
    };
    let role = match row.role {
        Role::Required => None,
        Role::Optional => Some("optional, no vote"),
        Role::Extra => Some("extra, no vote"),
    };
    [source, row.unverified.then_some("unverified"), row.outside_ci.then_some("outside CI"), role]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(", ")
}

fn row_view(matrix: &Matrix, row: &Row, Standing { counts, status }: Standing) -> RowView {
    let columns: [fn(Verdict) -> bool; 6] = [
        |verdict| matches!(verdict, Verdict::Passed | Verdict::Flaky),
        |verdict| matches!(verdict, Verdict::Skipped | Verdict::Deselected),
        |verdict| verdict == Verdict::Xfailed,
        |verdict| verdict == Verdict::Xpassed,
        Verdict::is_failure,
        |verdict| verdict == Verdict::NotRun,
    ];
    let count = |wanted| {
        Some(counts.matching(wanted))
            .filter(|&count| count > 0)
            .map(with_commas)
            .unwrap_or_default()
    };
    let mut prose = caveats(matrix, row);
    if counts.of(Verdict::LeftOut) > 0 && !matrix.is_idle(row) {
        prose = format!(
            "{} left out{}",
            with_commas(counts.of(Verdict::LeftOut)),
            after(", ", Some(&prose))
        );
    }
    RowView {
        id: line(&row.id),
        icon: if is_spared(matrix, row, &Standing { counts, status }) {
            "➖"
        } else {
            icon(status)
        },
        prose,
        hardware: line(&row.machine.hardware()),
        counts: columns.map(count),
    }
}
