//! The steps that add a gate to a workflow: as a job of its own, or to the job that sums up the others.

use gpumatrix_matrix::survey::{Adoption, Gate, Nightly};
use gpumatrix_matrix::text::some_of;

use super::{Advice, MOST_NAMES, place, setting, short};
use crate::starter::{CHECKOUT, NIGHTLY_OPTIONS, Starter, yaml, yaml_list};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum GateKind {
    PullRequest,
    Nightly,
    /// A night that leaves rows out has a check, and does not touch the issue.
    PartOfNightly,
}

impl GateKind {
    fn permissions(self) -> String {
        let further = match self {
            Self::PullRequest => ", pull-requests: write",
            Self::Nightly => ", issues: write",
            Self::PartOfNightly => "",
        };
        format!("permissions: {{ actions: read, checks: write, contents: read{further} }}")
    }

    /// How its step begins, up to the first comma after the workflow's name.
    fn opening(self, gate: &Gate) -> String {
        let file = short(&gate.file);
        match self {
            Self::PullRequest => format!("In {file}"),
            Self::Nightly => {
                format!("Optional, for a history and an issue of the tier `nightly`: in {file}")
            }
            Self::PartOfNightly => {
                format!("Optional, for a check of the tier `nightly`: in {file}")
            }
        }
    }
}

impl Advice {
    pub(super) fn add_gate(
        &mut self,
        starter: &Starter,
        gate: &Gate,
        command: &str,
        kind: GateKind,
        rows: Option<String>,
    ) {
        let mut keys = vec![kind.permissions(), "steps:".into()];
        keys.extend(workflow_steps(starter, gate, command, rows));
        match &gate.aggregate {
            Some(aggregate) => self.add_to_aggregate(gate, kind, aggregate, keys),
            None => self.add_gate_job(gate, kind, &keys),
        }
    }

    fn add_gate_job(&mut self, gate: &Gate, kind: GateKind, keys: &[String]) {
        let opening = kind.opening(gate);
        let (id, text) = if kind == GateKind::PullRequest {
            ("gpumatrix-gate", format!("{opening}, add this job, and make it a required check:"))
        } else {
            ("gpumatrix-nightly-report", format!("{opening}, add this job:"))
        };
        let mut lines = vec![
            format!("{id}:"),
            format!("  needs: {}", yaml_list(&gate.needs)),
            "  if: always()".into(),
            "  runs-on: ubuntu-latest".into(),
        ];
        lines.extend(keys.iter().map(|line| format!("  {line}")));
        self.step(text, lines);
    }

    fn add_to_aggregate(
        &mut self,
        gate: &Gate,
        kind: GateKind,
        aggregate: &str,
        keys: Vec<String>,
    ) {
        let opening = kind.opening(gate);
        let position =
            if gate.has_checkout { "right after its checkout" } else { "before its own" };
        let mut sentences = vec![format!(
            "{opening}, give `{aggregate}` these permissions, and these steps {position}."
        )];
        if !gate.needs.is_empty() {
            sentences.push(format!("Add {} to its `needs`.", gate.needs.join(", ")));
        }
        self.step(sentences.join(" "), keys);
    }

    pub(super) fn add_nightly(&mut self, starter: &Starter, adoption: &Adoption) {
        let Some(Nightly { gate, others, filter, is_only_dispatched }) = &adoption.nightly else {
            return;
        };
        if gate.is_there {
            return;
        }
        if *is_only_dispatched {
            let (file, config) = (short(&gate.file), starter.config);
            self.step(
                format!("Optional: {file} is only dispatched, so its runs are no history. If it tests only merged code, add to {config}:"),
                [format!("trusted_dispatch: [{}]", yaml(file))],
            );
        }
        let bare = adoption.other_calls.iter().filter(|call| !call.is_wrapped);
        let places: Vec<_> = bare.map(|call| place(&call.file, call.line)).collect();
        if !places.is_empty() {
            self.note(format!(
                "In the nightly history, a row that runs nothing under gpumatrix is missing. Other test commands are at {}.",
                places.join(", ")
            ));
        }
        if others.is_empty() {
            let command = format!("gate --tier nightly --issue {NIGHTLY_OPTIONS}");
            return self.add_gate(starter, gate, &command, GateKind::Nightly, None);
        }
        let cause = format!(
            "In {}, the rows of {} skip a pull request's test steps, so a gate would miss their reports.",
            short(&gate.file),
            some_of(others, MOST_NAMES)
        );
        if gate.tests.is_empty() {
            return self.note(format!("{cause} A nightly gate needs `gpumatrix run` there too."));
        }
        let condition = filter.as_deref().unwrap_or("CONDITION");
        let command = format!("gate --tier nightly --where '{condition}' {NIGHTLY_OPTIONS}");
        self.add_gate(starter, gate, &command, GateKind::PartOfNightly, None);
        self.note(format!(
            "{cause} So `--where` must keep just the rows of {}. Once all rows report, put `--issue` in its place, with `issues: write`.",
            some_of(&gate.tests, MOST_NAMES)
        ));
    }

    pub(super) fn pass_skipped_runs(&mut self, gate: &Gate) {
        let Some(condition) = &gate.condition else { return };
        if let Some(aggregate) = &gate.aggregate {
            let ran: Vec<_> =
                gate.tests.iter().map(|job| format!("needs.{job}.result != 'skipped'")).collect();
            let text = format!(
                "The test jobs have an `if`, and the gate is red when they are skipped. To leave such runs to the other steps of `{aggregate}`, add to the gate's step:"
            );
            return self.step(text, [format!("if: {}", ran.join(" || "))]);
        }
        let needs = if gate.condition_needs.is_empty() {
            String::new()
        } else {
            format!(" (and {} to the job's `needs`)", gate.condition_needs.join(", "))
        };
        let text = format!(
            "The test jobs have an `if`, and the gate is red when they are skipped. If such a run is to pass, add to the gate's step{needs}:"
        );
        // A job that decides on the tests and fails must not pass for a decision to skip them.
        let went_wrong =
            "contains(needs.*.result, 'failure') || contains(needs.*.result, 'cancelled')";
        self.step(text, [setting("if", &format!("{went_wrong} || ({condition})"))]);
    }
}

/// The lines under the gate's `steps:`.
fn workflow_steps(
    starter: &Starter,
    gate: &Gate,
    command: &str,
    rows: Option<String>,
) -> Vec<String> {
    let mut lines = Vec::new();
    if !gate.has_checkout {
        lines.push(format!("  - uses: {CHECKOUT}"));
    }
    lines.push(format!("  - uses: {}", starter.action_in("")));
    let results = results_of_tests(gate);
    if rows.is_none() && !command.contains("--where") {
        lines.push(format!("    with: {{ args: {command}, jobs: \"{results}\" }}"));
        return lines;
    }
    lines.push("    with:".into());
    lines.push(format!("      args: {command}"));
    lines.push(format!("      jobs: {results}"));
    if let Some(rows) = rows {
        lines.push(format!("      {rows}"));
    }
    lines
}

/// A job that sums up the others needs more than the test jobs, so those are named where they are few.
fn results_of_tests(gate: &Gate) -> String {
    if gate.aggregate.is_none() || gate.tests.len() > MOST_NAMES {
        return "${{ join(needs.*.result) }}".into();
    }
    let each = gate.tests.iter().map(|job| format!("${{{{ needs.{job}.result }}}}"));
    each.collect::<Vec<_>>().join(",")
}
