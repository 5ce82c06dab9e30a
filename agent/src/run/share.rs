//! A row's share of a budgeted plan. Whatever the plan does not spare runs.

use std::path::{Path, PathBuf};

use gpumatrix_host::environment::variable;
use gpumatrix_host::{load, origin};
use gpumatrix_matrix::observation::{Observation, Outcome};
use gpumatrix_matrix::plan::{Allotment, AllottedTests, Choice};
use gpumatrix_matrix::report::{Attempt, IDS_PER_RECORD, Record, ReportWriter, SessionInfo};
use gpumatrix_matrix::text::one_line;
use miette::bail;

/// That of the `given` plan, or of `GPUMATRIX_PLAN`. `None` for a full run. `folder` is in the tested checkout.
pub(super) fn allotment(given: Option<&Path>, folder: &Path) -> miette::Result<Option<Allotment>> {
    let path = given.map(Path::to_owned).or_else(|| variable("GPUMATRIX_PLAN").map(PathBuf::from));
    let Some(path) = path else { return Ok(None) };
    let Some(allotment) = load::plan(&path)?.allotment else { return Ok(None) };
    let origin = origin::detect(folder);
    if let Some(planned) = origin.other_commit_of(&allotment) {
        bail!(
            help = "plan again for this commit, or run without the plan",
            "{} is a plan for commit {}, and this is {}",
            path.display(),
            one_line(planned, 64),
            origin.commit.unwrap_or_default()
        );
    }
    Ok(Some(allotment))
}

/// What is planned for one suite on this row.
pub(super) struct Share<'a> {
    tests: AllottedTests<'a>,
    row: &'a str,
    /// Whether its command is not to be started.
    pub(super) is_spared_whole: bool,
}

impl<'a> Share<'a> {
    pub(super) fn of(allotment: &'a Allotment, suite: &str, row: &'a str) -> Option<Self> {
        let allotted = allotment.suite(suite)?;
        let has_spared = allotted.rows.get(row)?.0.contains(&Choice::Spared);
        let is_spared_whole = allotted.is_whole && allotment.spares_suite(suite, row);
        has_spared.then(|| Self { tests: AllottedTests::new(allotted), row, is_spared_whole })
    }

    pub(super) fn spares(&self, id: &str) -> bool {
        self.tests.choice(id, self.row) == Choice::Spared
    }

    /// A test that is only expected to skip is no reason to run those that are tied to it.
    pub(super) fn wants(&self, id: &str) -> bool {
        !matches!(self.tests.choice(id, self.row), Choice::Spared | Choice::WasSkipped)
    }

    /// Reports a suite that is not started, with the tests that the plan knows.
    pub(super) fn report_all_as_spared(&self, report: &mut ReportWriter) {
        let session = report.next_session();
        report.write(Record::Session(SessionInfo::imported(".".into(), Vec::new()).into()));
        let ids = self.tests.suite.tests.iter().filter(|id| self.spares(id));
        let ids: Vec<_> = ids.cloned().collect();
        for ids in ids.chunks(IDS_PER_RECORD) {
            report.write(Record::tests(session, ids.to_vec(), <_>::default()));
        }
        for test in 0..ids.len() as u32 {
            let seen = Observation::new(Outcome::LeftOut, "");
            report.write(Record::Result(Attempt { session, test, ms: 0, retry: false, seen }));
        }
        report.write(Record::SessionEnd { session, exit: None, startup_ms: 0 });
    }
}
