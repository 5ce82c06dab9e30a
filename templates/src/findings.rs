//! The audit's findings, for people.

use std::fmt::Write;

use gpumatrix_matrix::audit::{Evidence, Finding, Kind};
use gpumatrix_matrix::text::{counted, one_line};
use serde::Serialize;

use crate::explanation::describe;
use crate::markdown::{COMMENT_BYTES, TemplateError, Templates};
use crate::text::after;
use crate::view::{Few, Limits, line};

/// Findings, and the runs that they rest on.
pub struct Audit {
    pub evidence: Evidence,
    pub findings: Vec<Finding>,
    /// Milliseconds since 1970, for the runs' ages.
    pub now: u64,
}

#[derive(Serialize)]
pub(crate) struct AuditView {
    /// Such as `3 findings from 30 runs`.
    title: String,
    newest: Option<String>,
    oldest: Option<String>,
    kinds: Vec<KindView>,
}

#[derive(Serialize)]
struct KindView {
    kind: &'static str,
    title: &'static str,
    findings: Few<FindingView>,
}

#[derive(Serialize)]
struct FindingView {
    location: Option<String>,
    reason: String,
    issue: Option<String>,
    tests: Few<String>,
    rows: Few<String>,
    evidence: String,
    next_step: String,
    alternatives: Vec<String>,
}

fn title(kind: Kind) -> &'static str {
    match kind {
        Kind::StaleXfail => "Stale xfails",
        Kind::BroadXfail => "Xfails that are too broad",
        Kind::BroadSkip => "Skips that are too broad",
        Kind::Intermittent => "Tests that come and go",
        Kind::DeadRule => "Dead rules",
        Kind::NeverRuns => "Tests that never run",
        Kind::SingleRow => "Tests that run on one row only",
        Kind::NotExercised => "Not exercised by this fleet",
    }
}

impl Audit {
    pub(crate) fn view(&self, limits: Limits) -> AuditView {
        let runs = &self.evidence.runs;
        let kinds = self.findings.chunk_by(|a, b| a.kind == b.kind).map(|findings| KindView {
            kind: findings[0].kind.name(),
            title: title(findings[0].kind),
            findings: Few::of(findings, limits.items, |finding| FindingView {
                location: finding.location.as_deref().map(line),
                reason: line(&finding.reason),
                issue: finding.issue.as_deref().map(line),
                tests: Few::of(&finding.tests, limits.names.min(3), |test| line(test)),
                rows: Few::of(&finding.rows, limits.names, |row| line(row)),
                evidence: one_line(&finding.evidence, 600),
                next_step: one_line(&finding.next_step, 600),
                alternatives: finding
                    .conditions
                    .iter()
                    .skip(1)
                    .take(limits.names)
                    .map(|condition| line(&condition.to_string()))
                    .collect(),
            }),
        });
        AuditView {
            title: format!(
                "{} from {}",
                counted(self.findings.len(), "finding"),
                counted(runs.len(), "run")
            ),
            newest: runs.first().map(|run| describe(&run.origin, self.now)),
            oldest: runs
                .last()
                .filter(|_| runs.len() > 1)
                .map(|run| describe(&run.origin, self.now)),
            kinds: kinds.collect(),
        }
    }

    pub fn text(&self) -> String {
        let view = self.view(Limits { items: 50, ..Limits::LEVELS[0] });
        let mut text = String::new();
        for KindView { kind, title, findings } in &view.kinds {
            let _ = writeln!(text, "{title} ({kind})");
            for finding in &findings.shown {
                let heading: Vec<_> =
                    [finding.location.as_deref(), Some(&*finding.reason), finding.issue.as_deref()]
                        .into_iter()
                        .flatten()
                        .filter(|part| !part.is_empty())
                        .collect();
                let _ = writeln!(
                    text,
                    "  {}",
                    if heading.is_empty() {
                        "(no reason given)".into()
                    } else {
                        heading.join(": ")
                    }
                );
                let details = [
                    ("tests", finding.tests.to_string()),
                    ("rows", finding.rows.to_string()),
                    ("evidence", finding.evidence.clone()),
                    ("next", finding.next_step.clone()),
                    ("or", finding.alternatives.join("; ")),
                ];
                text.extend(
                    details
                        .iter()
                        .filter(|(_, detail)| !detail.is_empty())
                        .map(|(label, detail)| format!("    {label}: {detail}\n")),
                );
            }
            let more = (findings.more > 0)
                .then(|| format!("  and {} more, which --format json lists\n", findings.more));
            let _ = writeln!(text, "{}", more.unwrap_or_default());
        }
        let _ = writeln!(
            text,
            "{}{}{}",
            view.title,
            after(", the latest at ", view.newest.as_deref()),
            after(", the oldest at ", view.oldest.as_deref())
        );
        text
    }
}

impl Templates {
    pub fn audit(&self, audit: &Audit) -> Result<String, TemplateError> {
        self.fitted("audit", COMMENT_BYTES, |limits| serde_json::json!({"audit": audit.view(Limits { items: limits.items * 3, ..limits })}))
    }
}
