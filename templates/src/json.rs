//! The formats for programs: a summary, and one line for each cell.

use std::collections::HashMap;
use std::io::{self, Write};

use gpumatrix_matrix::cause;
use gpumatrix_matrix::facts::Facts;
use gpumatrix_matrix::matrix::{Changes, EarlierFailure, Matrix, Note, Role, TestResult};
use gpumatrix_matrix::observation::{Outcome, Phase};
use gpumatrix_matrix::problem::Problem;
use gpumatrix_matrix::report::{Origin, Source};
use gpumatrix_matrix::text::inert_json;
use gpumatrix_matrix::verdict::{Counts, Status, Verdict};
use schemars::JsonSchema;
use serde::Serialize;

use crate::view::BudgetView;

#[derive(Serialize, JsonSchema)]
pub struct Summary<'a> {
    status: Status,
    exit_code: u8,
    /// Over all rows, voting or not.
    counts: Counts,
    origin: &'a Origin,
    planned: bool,
    budget: Option<BudgetView>,
    rows: Vec<RowSummary<'a>>,
    problems: &'a [Problem],
    notes: &'a [Note],
    earlier_failures: &'a [EarlierFailure],
    causes: Vec<CauseSummary<'a>>,
    changes: Option<&'a Changes>,
}

#[derive(Serialize, JsonSchema)]
struct RowSummary<'a> {
    id: &'a str,
    status: Status,
    votes: bool,
    /// Whether a budget spared it its job. Its `status` then says only that nothing is amiss.
    idle: bool,
    role: Role,
    source: Option<Source>,
    unverified: bool,
    outside_ci: bool,
    counts: Counts,
    problems: &'a [Problem],
    #[serde(flatten)]
    machine: &'a Facts,
}

#[derive(Serialize, JsonSchema)]
struct CauseSummary<'a> {
    verdict: Verdict,
    message: String,
    tests: usize,
    example: &'a str,
    rows: Vec<&'a str>,
}

pub fn summary(matrix: &Matrix) -> Summary<'_> {
    let standings = matrix.standings();
    let status = matrix.status_given(&standings);
    let rows = matrix.rows.iter().zip(&standings).map(|(row, standing)| RowSummary {
        id: &row.id,
        status: standing.status,
        votes: row.votes(),
        idle: matrix.is_idle(row),
        role: row.role,
        source: row.source,
        unverified: row.unverified,
        outside_ci: row.outside_ci,
        counts: standing.counts,
        problems: &row.problems,
        machine: &row.machine,
    });
    let causes = cause::group(matrix.entries_with(|result| result.verdict().is_failure()))
        .into_iter()
        .map(|cause| CauseSummary {
            verdict: cause.verdict,
            message: matrix.reason(cause.entries[0].result),
            tests: cause.tests().count(),
            example: cause.entries[0].test,
            rows: cause
                .entries
                .iter()
                .map(|entry| entry.row.id.as_str())
                .collect::<std::collections::BTreeSet<_>>()
                .into_iter()
                .collect(),
        });
    Summary {
        status,
        exit_code: status.exit_code(),
        counts: standings.iter().map(|standing| standing.counts).sum(),
        origin: &matrix.origin,
        planned: matrix.planned,
        budget: BudgetView::of(matrix, &standings),
        rows: rows.collect(),
        problems: &matrix.problems,
        notes: &matrix.notes,
        earlier_failures: &matrix.earlier_failures,
        causes: causes.collect(),
        changes: matrix.changes.as_ref(),
    }
}

#[derive(Serialize, JsonSchema)]
pub struct AuditSummary<'a> {
    /// Newest first.
    runs: Vec<&'a Origin>,
    findings: &'a [gpumatrix_matrix::audit::Finding],
}

impl<'a> AuditSummary<'a> {
    pub fn of(audit: &'a crate::findings::Audit) -> Self {
        Self {
            runs: audit.evidence.runs.iter().map(|run| &run.origin).collect(),
            findings: &audit.findings,
        }
    }
}

/// What a line says of its result, after `suite`, `test`, `row` and `seconds`.
#[derive(Serialize, JsonSchema)]
pub(crate) struct CellResult<'a> {
    verdict: Verdict,
    reason: String,
    /// What the harness saw in each distinct attempt, before any rule.
    outcomes: Vec<Outcome>,
    #[serde(skip_serializing_if = "Option::is_none")]
    strict: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    location: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    issue: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    phase: Option<Phase>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    trace: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    output: Option<&'a str>,
}

fn cell_result<'a>(matrix: &'a Matrix, result: &'a TestResult) -> CellResult<'a> {
    let failure = result.failure();
    CellResult {
        verdict: result.verdict(),
        reason: matrix.reason(result),
        outcomes: result.attempts.iter().map(|attempt| attempt.outcome).collect(),
        strict: (result.verdict() == Verdict::Xpassed).then_some(result.judgement.strict),
        location: matrix.location(result),
        issue: matrix.rule(result).and_then(|rule| rule.issue.as_deref()),
        phase: failure.map(|failure| failure.phase),
        message: failure.map(|failure| failure.message.as_str()),
        trace: failure.map(|failure| failure.trace.as_str()).filter(|trace| !trace.is_empty()),
        output: result
            .attempts
            .iter()
            .map(|attempt| attempt.output.as_str())
            .find(|output| !output.is_empty()),
    }
}

/// Millions of lines share a few thousand parts, so each part is encoded once.
pub fn write_lines(matrix: &Matrix, out: &mut dyn Write) -> io::Result<()> {
    fn encoded(value: impl Serialize) -> String {
        inert_json(&serde_json::to_string(&value).expect("plain data"))
    }
    let rows: Vec<_> = matrix.rows.iter().map(|row| encoded(&row.id)).collect();
    let mut results = HashMap::<_, _, foldhash::fast::RandomState>::default();
    for suite in &matrix.suites {
        for (test, id) in suite.tests.iter().enumerate() {
            let opening =
                format!(r#"{{"suite":{},"test":{},"row":"#, encoded(&suite.name), encoded(id));
            for entry in matrix.across_rows(suite, test) {
                let result = results
                    .entry(std::ptr::from_ref(entry.result))
                    .or_insert_with(|| encoded(cell_result(matrix, entry.result)));
                let (row, ms) = (&rows[entry.column.row.0], entry.ms);
                writeln!(
                    out,
                    r#"{opening}{row},"seconds":{}.{:03},{}"#,
                    ms / 1000,
                    ms % 1000,
                    &result[1..]
                )?;
            }
        }
    }
    Ok(())
}
