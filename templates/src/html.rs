//! One self-contained page. The cells travel as a typed array, and the page shows a few at a time.

use base64::Engine;
use gpumatrix_matrix::matrix::{Column, Matrix, NoteKind, ResultId};
use gpumatrix_matrix::text;
use gpumatrix_matrix::text::visible;
use gpumatrix_matrix::verdict::Verdict;
use serde_json::{Value, json};

use crate::explanation::describe;
use crate::findings::Audit;
use crate::markdown::{TemplateError, Templates};
use crate::view::{BudgetView, Limits, caveats, title};

impl Templates {
    pub fn page(&self, matrix: &Matrix, audit: &Audit) -> Result<String, TemplateError> {
        // No text can close the script element that holds the data.
        let data = text::inert_json(&data(matrix, audit).to_string()).replace('<', "\\u003c");
        let view = json!({"title": title(matrix), "data": data, "style": include_str!("../html/page.css"), "script": include_str!("../html/page.js")});
        self.render("page", &view)
    }
}

/// The number of each cell's result in `width` bytes, as base64.
fn encoded_cells(column: &Column, width: usize) -> String {
    let mut bytes = Vec::with_capacity(column.cells.len() * width);
    for cell in &column.cells {
        bytes.extend(&ResultId::encode(cell.result()).to_le_bytes()[..width]);
    }
    base64::engine::general_purpose::STANDARD.encode(bytes)
}

fn data(matrix: &Matrix, audit: &Audit) -> Value {
    let width = if u16::try_from(matrix.results.len()).is_ok() { 2 } else { 4 };
    let suites = matrix.suites.iter().map(|suite| {
        let columns = suite
            .columns
            .iter()
            .map(|column| json!({"row": column.row, "cells": encoded_cells(column, width)}));
        json!({"name": suite.name, "tests": suite.tests, "columns": columns.collect::<Vec<_>>()})
    });
    let results = matrix.results.iter().map(|result| {
        let details = result.failure().map(|failure| {
            visible(if failure.trace.is_empty() { &failure.message } else { &failure.trace })
        });
        json!([result.verdict().name(), matrix.reason(result), matrix.location(result), details])
    });
    let standings = matrix.standings();
    let rows = matrix.rows.iter().zip(&standings).map(|(row, standing)| {
        let named = row.machine.known.iter().filter(|(name, _)| !name.starts_with("gpu.attribute("));
        let facts: serde_json::Map<_, _> = named.map(|(name, value)| (name.clone(), value.to_string().into())).collect();
        let problems: Vec<_> = row.problems.iter().map(|problem| &problem.message).collect();
        json!({"id": row.id, "hardware": row.machine.hardware(), "notes": caveats(matrix, row), "counts": standing.counts.to_string(), "problems": problems, "facts": facts})
    });
    let trends = audit
        .evidence
        .runs
        .iter()
        .map(|run| json!({"run": describe(&run.origin, audit.now), "counts": run.counts}));
    json!({
        "verdicts": Verdict::ALL,
        "narrow": width == 2,
        "planned": matrix.planned,
        "budget": BudgetView::of(matrix, &standings).map(|budget| budget.prose()),
        "misses": matrix.notes.iter().filter(|note| note.kind == NoteKind::WasSpared).collect::<Vec<_>>(),
        "problems": matrix.problems.iter().map(|problem| &problem.message).collect::<Vec<_>>(),
        "suites": suites.collect::<Vec<_>>(),
        "results": results.collect::<Vec<_>>(),
        "rows": rows.collect::<Vec<_>>(),
        "audit": audit.view(Limits { items: 200, ..Limits::LEVELS[0] }),
        "trends": trends.collect::<Vec<_>>(),
    })
}
