//! Whether a row has a test today.
//!
//! A run may lack a test that still exists: its report is cut off, its module was skipped, or its
//! tier or command takes in fewer tests. Only a complete run of the same kind shows that it is gone.

use super::evidence::{Evidence, KnownRow, KnownTest, Sample};
use crate::test_id;

#[derive(Clone, Copy)]
pub(super) enum Presence<'a> {
    Present,
    /// The row had it, and has since run another command that does not.
    Uncertain,
    /// The row never listed it, and this is what became of its module there.
    Hidden(Sample<'a>),
    /// The row has it, and every run has spared it there.
    Spared,
    Absent,
}

impl Evidence {
    pub(super) fn presence(&self, test: KnownTest, row: KnownRow) -> Presence<'_> {
        let mut samples = self.samples_with_spared(test, row);
        if self.latest(test, row).is_none() && samples.clone().any(Sample::is_spared) {
            return Presence::Spared;
        }
        if samples.next().is_some_and(|latest| latest.result.is_some()) {
            return Presence::Present;
        }
        let modules = self.modules_around(test);
        if self.latest(test, row).is_some() {
            return self.presence_since_seen(test, row, &modules);
        }
        let module = modules.into_iter().find_map(|module| self.latest(module, row));
        module.map_or(Presence::Absent, Presence::Hidden)
    }

    pub(super) fn is_on(&self, test: KnownTest, row: KnownRow) -> bool {
        matches!(self.presence(test, row), Presence::Present)
    }

    /// Whether some row has the test, or has not shown that it is gone.
    pub(super) fn may_exist(&self, test: KnownTest) -> bool {
        // Most rows never had a test that another row lacks, and that is quicker to see.
        let mut rows = self
            .rows()
            .filter(|&row| self.samples_with_spared(test, row).any(|it| it.result.is_some()));
        rows.any(|row| !matches!(self.presence(test, row), Presence::Absent))
    }

    /// For a test that the row had in some run, but not in its latest.
    fn presence_since_seen(
        &self,
        test: KnownTest,
        row: KnownRow,
        modules: &[KnownTest],
    ) -> Presence<'_> {
        let suite = &self.test(test).suite;
        let (mut lacking, mut gone_from) = (Vec::new(), Vec::new());
        for Sample { run, visit, result } in self.samples_with_spared(test, row) {
            let Some(how) = visit.suite(suite).filter(|_| !gone_from.contains(&&run.tier)) else {
                continue;
            };
            if result.is_none() {
                let is_hidden = modules.iter().any(|&module| visit.result_of(module).is_some());
                if visit.is_complete(suite) && !is_hidden {
                    lacking.push((&run.tier, how.command));
                }
            } else if lacking.contains(&(&run.tier, how.command)) {
                gone_from.push(&run.tier);
            } else if lacking.iter().any(|&(tier, _)| *tier == run.tier) {
                return Presence::Uncertain;
            } else {
                return Presence::Present;
            }
        }
        Presence::Absent
    }

    /// The modules and folders around a test that have results of their own, as skipped or broken ones do.
    pub(super) fn modules_around(&self, test: KnownTest) -> Vec<KnownTest> {
        let test = self.test(test);
        let Some((outer, _)) = test_id::split_parameters(&test.id).0.split_once("::") else {
            return Vec::new();
        };
        let dotted = test_id::dotted(outer);
        let parents = dotted.match_indices('.').map(|(end, _)| &dotted[..end]);
        // A folder keeps its slashes in pytest's spelling.
        let folders = outer.match_indices('/').skip(1).map(|(end, _)| &outer[..end]);
        let names = parents.chain(folders).chain([dotted.as_str()]);
        names.filter_map(|name| self.find_test(&test.suite, name)).collect()
    }
}
