//! What `plan` prints.

use std::io::{self, Write};

use gpumatrix_matrix::plan::{Allotment, Choice, Plan};
use gpumatrix_matrix::text::{counted, inert_json, with_commas};

use crate::amounts::{duration, percent};
use crate::text::table;

pub fn listing(plan: &Plan) -> String {
    if plan.asks_for_no_rows {
        return "0 rows: no rows were asked for\n".to_owned();
    }
    let lines = plan.rows.iter().map(|row| {
        let vote = if row.required { "" } else { "no vote" };
        let mut line =
            vec![row.id.clone(), row.tiers.join(", "), row.runs_on.join(", "), vote.to_owned()];
        line.extend(plan.allotment.as_ref().map(|allotment| share_of_row(allotment, &row.id)));
        line
    });
    let (rows, left_out) = (counted(plan.rows.len(), "row"), plan.left_out.len());
    let table = table(&lines.collect::<Vec<_>>());
    // Under a budget, "left out" is said of cells.
    match &plan.allotment {
        Some(allotment) => {
            let jobs = counted(plan.rows.len() - allotment.idle_rows.len(), "job");
            format!("{table}{rows} and {jobs}, under a budget\n")
        }
        None => format!("{table}{rows}, {left_out} left out\n"),
    }
}

fn share_of_row(allotment: &Allotment, row: &str) -> String {
    if allotment.is_idle(row) {
        return "no job".to_owned();
    }
    let choices = allotment
        .suites
        .iter()
        .filter_map(|suite| suite.rows.get(row))
        .flat_map(|choices| &choices.0);
    let planned = choices.clone().filter(|choice| choice.is_planned()).count();
    match choices.filter(|&&choice| choice == Choice::Spared).count() {
        0 => "all tests".to_owned(),
        spared => format!("{} of {}", with_commas(planned), counted(planned + spared, "test")),
    }
}

/// A line of JSON for each cell that is planned to run.
pub fn write_cells(allotment: &Allotment, out: &mut dyn Write) -> io::Result<()> {
    let quoted = |text: &str| inert_json(&serde_json::Value::from(text).to_string());
    for suite in &allotment.suites {
        let (name, tests): (_, Vec<_>) =
            (quoted(&suite.name), suite.tests.iter().map(|id| quoted(id)).collect());
        for (row, choices) in suite.rows.iter().filter(|(row, _)| !allotment.is_idle(row)) {
            let row = quoted(row);
            for (test, _) in tests.iter().zip(&choices.0).filter(|(_, choice)| choice.is_planned())
            {
                writeln!(out, r#"{{"row":{row},"suite":{name},"test":{test}}}"#)?;
            }
        }
    }
    Ok(())
}

/// What the plan costs, and why if that is more than was asked for.
pub fn spending(allotment: &Allotment) -> String {
    let Allotment { budget, planned_ms, full_ms, idle_rows, .. } = allotment;
    let (planned, full) = (duration(*planned_ms), duration(*full_ms));
    let mut parts =
        vec![format!("the plan costs {planned} of {full} ({})", percent(*planned_ms, *full_ms))];
    if !idle_rows.is_empty() {
        parts.push(format!("it starts no job on {}", counted(idle_rows.len(), "row")));
    }
    if allotment.is_over_budget() {
        parts.push(format!(
            "that is over the budget of {budget}, because the guarantees cost more: {}",
            guarantees(allotment)
        ));
    }
    parts.join("; ")
}

/// How many cells run for each reason that no budget overrules.
fn guarantees(allotment: &Allotment) -> String {
    let mut counts = std::collections::BTreeMap::<_, usize>::new();
    for choice in
        allotment.suites.iter().flat_map(|suite| suite.rows.values()).flat_map(|choices| &choices.0)
    {
        if *choice == Choice::Guaranteed || choice.is_forced() {
            *counts.entry(*choice).or_default() += 1;
        }
    }
    let each = counts
        .into_iter()
        .map(|(choice, count)| format!("{} ({})", counted(count, "cell"), choice.reason()));
    each.chain(["the start-up of their rows".to_owned()]).collect::<Vec<_>>().join(", ")
}
