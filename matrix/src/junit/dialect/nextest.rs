//! cargo-nextest, which names a crash and a time-out in `type`.

use super::{Meaning, plain_message};
use crate::junit::case::Child;
use crate::observation::FailureKind;

pub(in crate::junit) const CRASH: &str = "test abort";
pub(in crate::junit) const TIMEOUT: &str = "test timeout";

pub(super) fn meaning(child: &Child) -> Option<Meaning> {
    let kind = match child.kind.as_str() {
        CRASH => FailureKind::Crash,
        TIMEOUT => FailureKind::Timeout,
        _ => return None,
    };
    Some(Meaning::fatal(kind, plain_message(child)))
}
