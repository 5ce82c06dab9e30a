//! The types that gpumatrix writes for verdicts that no other tool has a word for.

use super::{Meaning, plain_message};
use crate::junit::case::{Child, Tag};
use crate::observation::{FailureKind, Outcome};

pub(in crate::junit) const DESELECTED: &str = "deselected";
pub(in crate::junit) const LEFT_OUT: &str = "left_out";
pub(in crate::junit) const NOT_RUN: &str = "not_run";
pub(in crate::junit) const POISONED: &str = "poisoned";

pub(super) fn meaning(child: &Child) -> Option<Meaning> {
    Some(match (child.tag, child.kind.as_str()) {
        (Tag::Skipped, DESELECTED) => Meaning::ended(Outcome::Deselected, &child.message),
        (Tag::Skipped, LEFT_OUT) => Meaning::ended(Outcome::LeftOut, ""),
        (Tag::Error, NOT_RUN) => Meaning::ended(Outcome::NotRun, &child.message),
        (Tag::Error, POISONED) => Meaning::fatal(FailureKind::Poison, plain_message(child)),
        _ => return None,
    })
}
