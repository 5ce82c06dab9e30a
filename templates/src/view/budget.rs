//! What share of a budgeted run ran, and what that saved.

use std::fmt::Write;

use gpumatrix_matrix::matrix::{Matrix, Standing};
use gpumatrix_matrix::plan::Allotment;
use gpumatrix_matrix::text::{counted, with_commas};
use gpumatrix_matrix::verdict::{Counts, Verdict};
use schemars::JsonSchema;
use serde::Serialize;

use crate::amounts::{duration, percent};

/// The times are the plan's, which has them from the history.
#[derive(Serialize, JsonSchema)]
pub(crate) struct BudgetView {
    /// On all rows, less the deselected ones.
    cells: usize,
    left_out: usize,
    idle_rows: usize,
    full_seconds: u64,
    budget_seconds: u64,
    planned_seconds: u64,
    /// Whether the guarantees alone cost more than the budget.
    over_budget: bool,
    /// The rows that had no share and started a job, as those of a fixed matrix do.
    needless_jobs: usize,
    #[serde(skip)]
    ms: [u64; 3],
}

impl BudgetView {
    /// `None` for a run with no budget.
    pub(crate) fn of(matrix: &Matrix, standings: &[Standing]) -> Option<Self> {
        let allotment @ Allotment { full_ms, budget_ms, planned_ms, .. } =
            matrix.allotment.as_ref()?;
        let counts: Counts = standings.iter().map(|standing| standing.counts).sum();
        Some(Self {
            cells: counts.matching(|verdict| verdict != Verdict::Deselected),
            left_out: counts.of(Verdict::LeftOut),
            idle_rows: matrix.rows.iter().filter(|row| matrix.is_idle(row)).count(),
            full_seconds: full_ms.div_ceil(1000),
            budget_seconds: budget_ms.div_ceil(1000),
            planned_seconds: planned_ms.div_ceil(1000),
            needless_jobs: matrix.reported_rows().filter(|row| allotment.is_idle(&row.id)).count(),
            ms: [*full_ms, *budget_ms, *planned_ms],
            over_budget: allotment.is_over_budget(),
        })
    }

    /// For the title: `24% of the cells ran, under a budget`. `None` if it left nothing out.
    pub(crate) fn share(&self) -> Option<String> {
        let ran = percent((self.cells - self.left_out) as u64, self.cells as u64);
        (self.left_out > 0).then(|| format!("{ran} of the cells ran, under a budget"))
    }

    /// A few sentences of our own.
    pub(crate) fn prose(&self) -> String {
        let [full, budget, planned] = self.ms;
        let mut prose = if self.left_out == 0 {
            "The budget left nothing out.".to_owned()
        } else {
            let idle = match self.idle_rows {
                0 => String::new(),
                count => format!(", and {} started no job", counted(count, "row")),
            };
            let saved = full.saturating_sub(planned);
            format!(
                "The budget spared {} of {}{idle}. By the history, that saved {} of {} ({}).",
                with_commas(self.left_out),
                counted(self.cells, "cell"),
                duration(saved),
                duration(full),
                percent(saved, full)
            )
        };
        if self.needless_jobs > 0 {
            let rows = counted(self.needless_jobs, "row");
            let _ =
                write!(prose, " It saved less: {rows} with no share started a job all the same.");
        }
        if self.over_budget {
            let (cost, budget) = (duration(planned), duration(budget));
            let _ = write!(
                prose,
                " The plan's guarantees cost {cost}, more than the budget of {budget}, and come first."
            );
        }
        prose
    }
}
