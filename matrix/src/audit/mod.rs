//! What many runs say together: which xfails are stale, which tests never run, which skips are too broad.
//!
//! Only a pass or a failure is evidence. What no run has seen is a *gap*: a row that never reported, a
//! file that was never collected, a branch of a condition that no row meets. A finding names its gaps,
//! and proposes no edit while it has any.
//!
//! | Step | Modules |
//! |---|---|
//! | Line up the runs by test and row | `evidence`, `presence` |
//! | Add what today's Python files hold | `sources`, `unopened` |
//! | Judge a test's history on one row | `series` |
//! | Find what is missing for a claim about a rule | `gaps` |
//! | Make the findings | `xfail_rules` and `xfail_sites` (both through `xfails`), `skips`, `intermittent`, `coverage`, `idle_rules` |
//! | Edit the config's text | `fix` |
//! | Tell the story of one test | `explain` |

mod auditor;
mod coverage;
mod evidence;
mod explain;
mod finding;
mod fix;
mod gaps;
mod idle_rules;
mod intermittent;
mod presence;
mod series;
mod skips;
mod sources;
mod unopened;
mod xfail_rules;
mod xfail_sites;
mod xfails;

pub use auditor::{AuditOptions, rules};
pub use evidence::{Evidence, Run};
pub use explain::{Explanation, Flip, RowStory, explain};
pub use finding::{Edit, Finding, Kind};
pub use fix::{EditOutcome, EditedConfig, apply};
pub use sources::{SourceFile, Sources};

/// Every finding, in the order of [`Kind`].
pub fn audit(evidence: &Evidence, options: &AuditOptions) -> Vec<Finding> {
    let auditor = auditor::Auditor::new(evidence, options);
    let mut findings = auditor.xfail_rules();
    findings.extend(auditor.idle_rules());
    findings.extend(auditor.xfail_sites());
    findings.extend(auditor.intermittent_failures());
    findings.extend(auditor.broad_skips());
    findings.extend(auditor.coverage());
    if options.slice.is_some() {
        // The rows outside the slice may still need the rule.
        for finding in &mut findings {
            finding.edit = None;
            if matches!(finding.kind, Kind::StaleXfail | Kind::BroadXfail | Kind::BroadSkip) {
                finding.next_step += "; check the rows outside --where first";
            }
        }
    }
    findings.sort_by_key(|finding| finding.kind);
    findings
}
