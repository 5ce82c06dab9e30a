//! A matrix as JUnit, for tools that read nothing else. What is not green here is not green there.

use std::io::{self, Write};

use super::dialect::{nextest, ours, pytest};
use crate::matrix::{Column, Matrix, Suite, TestResult};
use crate::problem::Problem;
use crate::test_id;
use crate::text::visible;
use crate::verdict::{Status, Verdict};

/// Writes one `<testsuite>` for each row and suite, and one for the problems.
pub fn write(matrix: &Matrix, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, r#"<?xml version="1.0" encoding="utf-8"?>"#)?;
    writeln!(out, r#"<testsuites name="gpumatrix">"#)?;
    for suite in &matrix.suites {
        let names = suite.tests.iter().map(|id| {
            let (class, name) = test_id::junit_parts(id);
            format!(r#"classname="{}" name="{}""#, escaped(&class), escaped(&name))
        });
        let names: Vec<_> = names.collect();
        suite
            .columns
            .iter()
            .try_for_each(|column| write_column(matrix, suite, column, &names, out))?;
    }
    write_problems(matrix, out)?;
    writeln!(out, "</testsuites>")
}

fn write_column(
    matrix: &Matrix,
    suite: &Suite,
    column: &Column,
    names: &[String],
    out: &mut dyn Write,
) -> io::Result<()> {
    let results = || {
        column
            .cells
            .iter()
            .zip(names)
            .filter_map(|(cell, name)| Some((cell, matrix.result(*cell)?, name)))
    };
    let count = |tag| {
        results()
            .filter(|(_, result, _)| element(result).is_some_and(|(found, _)| found == tag))
            .count()
    };
    writeln!(
        out,
        r#"<testsuite name="{}/{}" tests="{}" failures="{}" errors="{}" skipped="{}">"#,
        escaped(&matrix.row(column).id),
        escaped(&suite.name),
        results().count(),
        count("failure"),
        count("error"),
        count("skipped"),
    )?;
    for (cell, result, name) in results() {
        write!(out, r#"<testcase {name} time="{}.{:03}""#, cell.ms / 1000, cell.ms % 1000)?;
        let Some((tag, kind)) = element(result) else {
            writeln!(out, "/>")?;
            continue;
        };
        let failure = result.failure().filter(|_| tag != "skipped");
        let message = match (result.verdict(), failure) {
            (Verdict::Xpassed, _) => format!("[XPASS(strict)] {}", matrix.reason(result)),
            (_, Some(failure)) => failure.message.clone(),
            _ => matrix.reason(result),
        };
        let trace = escaped(failure.map_or("", |failure| &failure.trace));
        writeln!(
            out,
            r#"><{tag} type="{kind}" message="{}">{trace}</{tag}></testcase>"#,
            escaped(&message)
        )?;
    }
    writeln!(out, "</testsuite>")
}

/// The child element and its `type`, spelled as pytest and nextest do.
fn element(result: &TestResult) -> Option<(&'static str, &'static str)> {
    Some(match result.verdict() {
        Verdict::Passed => return None,
        Verdict::Xpassed if result.judgement.status() == Status::Passed => return None,
        Verdict::Skipped => ("skipped", pytest::SKIP),
        Verdict::Deselected => ("skipped", ours::DESELECTED),
        Verdict::LeftOut => ("skipped", ours::LEFT_OUT),
        Verdict::Xfailed => ("skipped", pytest::XFAIL),
        Verdict::Flaky => ("flakyFailure", "flaky"),
        Verdict::Xpassed => ("failure", "xpassed"),
        Verdict::Failed => ("failure", "failed"),
        Verdict::Crashed => ("error", nextest::CRASH),
        Verdict::TimedOut => ("error", nextest::TIMEOUT),
        Verdict::Poisoned => ("error", ours::POISONED),
        Verdict::NotRun => ("error", ours::NOT_RUN),
    })
}

fn write_problems(matrix: &Matrix, out: &mut dyn Write) -> io::Result<()> {
    let problems: Vec<(&str, &Problem)> = (matrix.all_problems())
        .filter(|(row, _)| row.is_none_or(crate::matrix::Row::votes))
        .map(|(row, problem)| (row.map_or("matrix", |row| &row.id), problem))
        .collect();
    if problems.is_empty() {
        return Ok(());
    }
    writeln!(out, r#"<testsuite name="gpumatrix" tests="{0}" errors="{0}">"#, problems.len())?;
    for (number, (row, problem)) in (1..).zip(problems) {
        let (row, message) = (escaped(row), escaped(&problem.message));
        writeln!(
            out,
            r#"<testcase classname="{row}" name="problem {number}"><error message="{message}"/></testcase>"#
        )?;
    }
    writeln!(out, "</testsuite>")
}

/// `##[` would be a workflow command if this were printed in an Actions log.
fn escaped(text: &str) -> String {
    quick_xml::escape::escape(visible(text)).replace('\n', "&#10;").replace("##[", "#&#35;[")
}
