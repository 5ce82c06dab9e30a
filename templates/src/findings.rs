//! The audit's findings, for people.
//!
//! [`AuditView`] cuts them down to given limits. The text form is written here; the Markdown form
//! (`audit.hbs`) and the HTML page are filled in from the same view.

use std::fmt::{self, Display};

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
            findings: Few::of(findings, limits.items, |finding| FindingView::of(finding, limits)),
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
        self.view(Limits { items: 50, ..Limits::LEVELS[0] }).to_string()
    }
}

impl FindingView {
    fn of(finding: &Finding, limits: Limits) -> Self {
        let alternatives = finding.conditions.iter().skip(1).take(limits.names);
        Self {
            location: finding.location.as_deref().map(line),
            reason: line(&finding.reason),
            issue: finding.issue.as_deref().map(line),
            tests: Few::of(&finding.tests, limits.names.min(3), |test| line(test)),
            rows: Few::of(&finding.rows, limits.names, |row| line(row)),
            evidence: one_line(&finding.evidence, 600),
            next_step: one_line(&finding.next_step, 600),
            alternatives: alternatives.map(|condition| line(&condition.to_string())).collect(),
        }
    }
}

impl Display for AuditView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for KindView { kind, title, findings } in &self.kinds {
            writeln!(f, "{title} ({kind})")?;
            for finding in &findings.shown {
                write!(f, "{finding}")?;
            }
            if findings.more > 0 {
                writeln!(f, "  and {} more, which --format json lists", findings.more)?;
            }
            writeln!(f)?;
        }
        let newest = after(", the latest at ", self.newest.as_deref());
        let oldest = after(", the oldest at ", self.oldest.as_deref());
        writeln!(f, "{}{newest}{oldest}", self.title)
    }
}

impl Display for FindingView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [self.location.as_deref(), Some(&*self.reason), self.issue.as_deref()];
        let heading: Vec<_> = parts.into_iter().flatten().filter(|part| !part.is_empty()).collect();
        if heading.is_empty() {
            writeln!(f, "  (no reason given)")?;
        } else {
            writeln!(f, "  {}", heading.join(": "))?;
        }
        for (label, detail) in [
            ("tests", &self.tests.to_string()),
            ("rows", &self.rows.to_string()),
            ("evidence", &self.evidence),
            ("next", &self.next_step),
            ("or", &self.alternatives.join("; ")),
        ] {
            if !detail.is_empty() {
                writeln!(f, "    {label}: {detail}")?;
            }
        }
        Ok(())
    }
}

impl Templates {
    /// The findings as Markdown, short enough for a comment.
    pub fn audit(&self, audit: &Audit) -> Result<String, TemplateError> {
        self.fitted("audit", COMMENT_BYTES, |limits| {
            let view = audit.view(Limits { items: limits.items * 3, ..limits });
            serde_json::json!({"audit": view})
        })
    }
}
