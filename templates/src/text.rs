//! The summary for a terminal or a log.

use std::fmt::{self, Display, Formatter};

use gpumatrix_matrix::matrix::Matrix;
use gpumatrix_matrix::text::with_commas;

use crate::view::{AddedTests, CauseView, Few, Grid, Limits, ProblemView, Remark, View, Viewer};

pub fn summary(matrix: &Matrix) -> String {
    Viewer { matrix, limits: Limits { items: 20, rows: usize::MAX, ..Limits::LEVELS[0] } }
        .view()
        .to_string()
}

/// Lines of cells, each column as wide as its widest.
pub fn table(lines: &[Vec<String>]) -> String {
    let width = |column: usize| {
        lines.iter().filter_map(|line| line.get(column)).map(|cell| cell.chars().count()).max()
    };
    let widths: Vec<_> = (0..).map_while(width).collect();
    let each = lines.iter().map(|line| {
        let cells: Vec<_> =
            line.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("  ").trim_end().to_owned() + "\n"
    });
    each.collect()
}

impl Display for Few<String> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown.join(", "))?;
        if self.more > 0 { write!(f, " and {} more", with_commas(self.more)) } else { Ok(()) }
    }
}

pub(crate) fn section<T>(
    f: &mut Formatter<'_>,
    title: &str,
    few: &Few<T>,
    show: impl Fn(&T) -> String,
) -> fmt::Result {
    if few.total > 0 {
        writeln!(f, "\n{title}")?;
        few.shown.iter().try_for_each(|item| writeln!(f, "  {}", show(item)))?;
    }
    if few.more > 0 { writeln!(f, "  and {} more", with_commas(few.more)) } else { Ok(()) }
}

/// `before` and `text`, or nothing if there is no text.
pub(crate) fn after(before: &str, text: Option<&str>) -> String {
    text.filter(|text| !text.is_empty()).map(|text| format!("{before}{text}")).unwrap_or_default()
}

impl Display for View {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let heading = ["row", "pass", "skip", "xfail", "xpass", "fail", "not run", "hardware"]
            .map(String::from)
            .to_vec();
        let rows = self.rows.shown.iter().map(|row| {
            let note =
                if row.prose.is_empty() { String::new() } else { format!("({})", row.prose) };
            [
                std::slice::from_ref(&row.id),
                &row.counts[..],
                &[format!("{} {note}", row.hardware).trim().to_owned()],
            ]
            .concat()
        });
        if self.rows.total > 0 {
            f.write_str(&table(&std::iter::once(heading).chain(rows).collect::<Vec<_>>()))?;
        }
        self.grid.fmt(f)?;
        section(
            f,
            if self.changes.is_some() { "New failures" } else { "Failures" },
            &self.failures.new,
            CauseView::to_string,
        )?;
        section(
            f,
            "Failures that the baseline has too",
            &self.failures.known,
            CauseView::to_string,
        )?;
        section(
            f,
            "Failures on rows that do not vote",
            &self.failures.unvoted,
            CauseView::to_string,
        )?;
        section(f, "Xfails that now pass", &self.xpasses, Remark::to_string)?;
        section(f, "Missing, mismatched or incomplete", &self.problems, ProblemView::to_string)?;
        section(f, "Not run", &self.not_run, Remark::to_string)?;
        section(f, "Notes", &self.notes, ProblemView::to_string)?;
        section(
            f,
            "Failed in an attempt that has been replaced",
            &self.earlier,
            Remark::to_string,
        )?;
        section(f, "Flaky", &self.flaky, Remark::to_string)?;
        if let Some(changes) = &self.changes {
            section(f, &changes.title, &changes.added, AddedTests::to_string)?;
            section(f, "Tests that no longer run", &changes.lost, Remark::to_string)?;
            section(f, "Failed in the baseline, and pass now", &changes.fixed, Remark::to_string)?;
            section(
                f,
                "Sessions that the baseline has and this run lacks",
                &changes.lost_sessions,
                |lost| format!("{} on {}", lost.session, lost.rows),
            )?;
            section(f, "Drift", &changes.drift, |drift| {
                let verdicts = drift
                    .verdicts
                    .iter()
                    .map(|changed| format!("\n    {}: {}", changed.prose, changed.tests));
                format!("{}: {}{}", drift.rows, drift.facts, verdicts.collect::<Vec<_>>().concat())
            })?;
            section(f, "Rows with an older baseline", &changes.older_baselines, |older| {
                format!("{} for {}", older.commit, older.rows)
            })?;
            section(f, "Rows with no baseline", &changes.rows_without_baseline, String::clone)?;
            if changes.may_be_newer {
                writeln!(
                    f,
                    "\nThe baseline is an earlier run, but gpumatrix cannot tell whether this commit contains that run's."
                )?;
            }
        }
        if let Some(budget) = &self.budget {
            writeln!(f, "\n{budget}")?;
        }
        if self.lacks_baseline {
            writeln!(
                f,
                "\nThere is no baseline, so gpumatrix cannot know whether a suite has shrunk."
            )?;
        }
        if !self.planned {
            writeln!(f, "\nThere is no plan, so gpumatrix cannot know whether a row is missing.")?;
        }
        writeln!(f, "\n{}: {}{}", self.title, self.prose, after(" at ", self.commit.as_deref()))
    }
}

impl Display for Grid {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.lines.is_empty() {
            return Ok(());
        }
        let heading = self
            .columns
            .iter()
            .map(|column| column.label.clone())
            .chain(["test".to_owned()])
            .collect();
        let lines = self.lines.iter().map(|line| {
            let alike = if line.alike > 0 {
                format!(" and {} alike", with_commas(line.alike))
            } else {
                String::new()
            };
            line.cells
                .iter()
                .map(|&cell| cell.to_owned())
                .chain([format!("{}{alike}", line.test)])
                .collect()
        });
        write!(f, "\n{}", table(&std::iter::once(heading).chain(lines).collect::<Vec<_>>()))?;
        if self.more > 0 {
            writeln!(f, "and {} more tests whose verdicts differ", with_commas(self.more))?;
        }
        self.columns
            .iter()
            .filter(|_| self.lettered)
            .try_for_each(|column| writeln!(f, "  {}: {}", column.label, column.rows))
    }
}

impl Display for CauseView {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let conditions: Vec<_> =
            self.condition.iter().chain(&self.alternatives).map(String::as_str).collect();
        write!(f, "{} {}: {}", self.title, self.prose, self.message)?;
        write!(f, "\n    tests: {}\n    rows: {}", self.tests, self.rows)?;
        write!(
            f,
            "{}{}",
            after("\n    where: ", Some(&conditions.join("; or where: "))),
            after("\n    reproduce: ", self.reproduce.as_deref())
        )
    }
}

impl Display for ProblemView {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let rows = self.rows.to_string();
        let word = if rows.is_empty() { "suite " } else { ", suite " };
        let place = rows + &after(word, self.suite.as_deref());
        let separator = if place.is_empty() { "" } else { ": " };
        write!(
            f,
            "{place}{separator}{}{}",
            self.message,
            if self.votes { "" } else { " (no vote)" }
        )
    }
}

impl Display for Remark {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}{}", self.tests, self.rows, after(", ", Some(self.prose)))?;
        write!(
            f,
            "{}{}{}",
            after(": ", Some(&self.reason)),
            after(" at ", self.location.as_deref()),
            after(", ", self.issue.as_deref())
        )
    }
}

impl Display for AddedTests {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.tests, if self.ran.is_empty() { ": ran nowhere" } else { "" })?;
        let mut fates = self.ran.iter().chain(&self.not_elsewhere.shown);
        fates.try_for_each(|fate| {
            write!(f, "\n    {} on {}{}", fate.prose, fate.rows, after(": ", Some(&fate.reason)))
        })
    }
}
