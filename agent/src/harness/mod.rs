//! Adapters for test harnesses.
//!
//! To add one, write a file that implements [`Harness`], and name it in [`AnyHarness`]. It opens a
//! `Session`, lists the tests, and reports each start and finish. If it leaves that session in
//! `Run::resumable`, the supervisor gives it resuming, retries and `-j`.

mod gtest;
mod junit;
pub(crate) mod pytest;

use gpumatrix_matrix::config::{HarnessKind, Suite};
use miette::bail;

use crate::run::RunArgs;
use crate::run::context::Run;
use crate::run::schedule::Lane;

pub(crate) trait Harness {
    /// Runs one process, until it has done its share of the pending tests or has died.
    async fn launch(&self, run: &Run<'_>, turn: Turn<'_>);
}

#[derive(Clone, Copy)]
pub(crate) struct Turn<'s> {
    /// Under `-j`, where the process gets its tests. Otherwise it has all that are pending.
    pub(crate) lane: Option<&'s Lane<'s>>,
    /// Whether the session's tests had not been listed when this round of processes began.
    pub(crate) is_first: bool,
    /// Whether this is the first process, whose collection is authoritative.
    pub(crate) leads: bool,
}

pub(crate) enum AnyHarness {
    Pytest(pytest::Pytest),
    Gtest(gtest::Gtest),
    Junit(junit::Junit),
}

impl AnyHarness {
    pub(crate) fn for_suite(suite: &Suite, arguments: &RunArgs) -> miette::Result<Self> {
        if !suite.junit.is_empty() {
            if arguments.jobs.get() > 1 || arguments.shard.is_some() || arguments.retries > 0 {
                bail!(
                    help = "use the harness's own options for that",
                    "-j, --shard and --retries do not work with --junit"
                );
            }
            return junit::Junit::new(suite).map(Self::Junit);
        }
        let is_gtest =
            || pytest::own_arguments(&suite.command).is_none() && gtest::recognises(suite);
        if suite.harness.map_or_else(is_gtest, |kind| kind == HarnessKind::Gtest) {
            return Ok(Self::Gtest(gtest::Gtest));
        }
        pytest::Pytest::new(suite, arguments).map(Self::Pytest)
    }
}
