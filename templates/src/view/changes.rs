//! What is different from the baseline.

use gpumatrix_matrix::matrix::{ChangeKind, Changes, Entry, FormerXfail, TestChange};
use gpumatrix_matrix::text::{counted, with_commas};
use gpumatrix_matrix::verdict::Verdict;
use indexmap::IndexMap;
use serde::Serialize;

use super::{Few, Place, Remark, Subject, Viewer, line, short_commit};

#[derive(Serialize)]
pub(crate) struct ChangeViews {
    /// The commit of the newest baseline.
    pub(crate) baseline: Option<String>,
    /// The rows that were compared with another run.
    pub(crate) older_baselines: Few<OlderBaseline>,
    pub(crate) may_be_newer: bool,
    /// Such as `26 tests added, of which 1 ran nowhere`.
    pub(crate) title: String,
    pub(crate) added: Few<AddedTests>,
    /// Tests that ran, and now skip or are gone.
    pub(crate) lost: Few<Remark>,
    pub(crate) fixed: Few<Remark>,
    pub(crate) drift: Few<DriftView>,
    pub(crate) lost_sessions: Few<LostSession>,
    pub(crate) rows_without_baseline: Few<String>,
}

#[derive(Serialize)]
pub(crate) struct OlderBaseline {
    pub(crate) commit: String,
    pub(crate) rows: Few<String>,
}

/// New tests that fared alike.
#[derive(Serialize)]
pub(crate) struct AddedTests {
    pub(crate) tests: Few<String>,
    pub(crate) ran: Vec<RowsWith>,
    pub(crate) not_elsewhere: Few<RowsWith>,
}

#[derive(Serialize)]
pub(crate) struct RowsWith {
    /// The verdict.
    pub(crate) prose: String,
    pub(crate) reason: String,
    pub(crate) rows: Few<String>,
}

/// Rows on which the same facts changed.
#[derive(Serialize)]
pub(crate) struct DriftView {
    pub(crate) rows: Few<String>,
    pub(crate) facts: Few<String>,
    pub(crate) verdicts: Vec<TestsWith>,
}

#[derive(Serialize)]
pub(crate) struct TestsWith {
    pub(crate) prose: &'static str,
    pub(crate) tests: Few<String>,
}

#[derive(Serialize)]
pub(crate) struct LostSession {
    pub(crate) session: String,
    pub(crate) rows: Few<String>,
}

impl<'a> Viewer<'a> {
    pub(super) fn changes(self) -> Option<ChangeViews> {
        let changes = self.matrix.changes.as_ref()?;
        let of_kinds = |kinds: &'static [ChangeKind]| {
            self.remarks(
                kinds
                    .iter()
                    .flat_map(|&kind| changes.of_kind(kind))
                    .flat_map(|change| self.about_change(change)),
            )
        };
        let mut sessions = IndexMap::<_, Vec<&str>>::new();
        for gpumatrix_matrix::matrix::LostSession { row, suite, session } in &changes.lost_sessions
        {
            let described = format!(
                "{suite}: {} {} in {}",
                session.harness,
                session.arguments.join(" "),
                session.folder
            );
            sessions.entry(described).or_default().push(row);
        }
        let (title, added) = self.added(changes);
        Some(ChangeViews {
            baseline: changes.baseline.commit.as_deref().map(short_commit),
            older_baselines: Few::of(
                changes.baselines.iter().skip(1),
                self.limits.items,
                |older| OlderBaseline {
                    commit: short_commit(older.origin.commit.as_deref().unwrap_or("unknown")),
                    rows: self.names(older.rows.iter().map(String::as_str)),
                },
            ),
            may_be_newer: changes.may_be_newer,
            title,
            added,
            lost: of_kinds(&[
                ChangeKind::NowSkipped,
                ChangeKind::XfailNowSkipped,
                ChangeKind::Gone,
            ]),
            fixed: of_kinds(&[ChangeKind::Fixed]),
            drift: self.drift(changes),
            lost_sessions: Few::of(sessions, self.limits.items, |(session, rows)| LostSession {
                session: line(&session),
                rows: self.names(rows),
            }),
            rows_without_baseline: self
                .names(changes.rows_without_baseline.iter().map(String::as_str)),
        })
    }

    fn drift(self, changes: &'a Changes) -> Few<DriftView> {
        const KINDS: [(ChangeKind, &str); 6] = [
            (ChangeKind::NewFailure, "now fails"),
            (ChangeKind::Fixed, "now passes"),
            (ChangeKind::NowRuns, "now runs"),
            (ChangeKind::NowSkipped, "now skips"),
            (ChangeKind::XfailNowPasses, "xfail now passes"),
            (ChangeKind::XfailNowSkipped, "xfail now skips"),
        ];
        let mut alike = IndexMap::<Vec<String>, Vec<&str>>::new();
        for of_row in changes.drift.chunk_by(|a, b| a.row == b.row) {
            let facts = of_row
                .iter()
                .map(|drift| format!("{}: {} → {}", drift.fact, drift.before, drift.after));
            alike.entry(facts.collect()).or_default().push(&of_row[0].row);
        }
        Few::of(alike, self.limits.items, |(facts, rows)| {
            let verdicts = KINDS.iter().map(|&(kind, prose)| {
                let here = changes
                    .of_kind(kind)
                    .filter(|change| change.rows.iter().any(|row| rows.contains(&row.as_str())));
                TestsWith {
                    prose,
                    tests: Few::of(here, self.limits.names, |change| {
                        self.test_name(&change.suite, &change.test)
                    }),
                }
            });
            let verdicts = verdicts.filter(|changed| changed.tests.total > 0).collect();
            DriftView {
                verdicts,
                rows: self.names(rows),
                facts: Few::of(&facts, self.limits.names * 2, |fact| line(fact)),
            }
        })
    }

    /// A `pytest.xfail()` call cannot XPASS, so only the baseline shows that it no longer fires.
    pub(super) fn xfail_calls_that_stopped(self) -> impl Iterator<Item = (Subject, Place<'a>)> {
        let changes = self
            .matrix
            .changes
            .iter()
            .flat_map(|changes| changes.of_kind(ChangeKind::XfailNowPasses));
        changes.flat_map(move |change| self.about_change(change))
    }

    fn results(self, change: &TestChange) -> impl Iterator<Item = Entry<'a>> + use<'a> {
        self.matrix
            .find(&change.suite, &change.test)
            .into_iter()
            .flat_map(move |(suite, test)| self.matrix.across_rows(suite, test))
    }

    fn about_change(self, change: &'a TestChange) -> impl Iterator<Item = (Subject, Place<'a>)> {
        change.rows.iter().map(move |row| {
            let now = || {
                self.results(change)
                    .find(|entry| entry.row.id == *row)
                    .map(|entry| self.about(entry).0)
            };
            let only =
                |prose| Subject { prose, reason: String::new(), location: None, issue: None };
            let subject = match (change.kind, change.was.clone()) {
                (ChangeKind::XfailNowPasses, Some(FormerXfail { reason, location })) => {
                    Subject { reason, location, ..only("xfailed in the baseline") }
                }
                (ChangeKind::NowSkipped, _) => {
                    Subject { prose: "ran, and now skips", ..now().unwrap_or(only("")) }
                }
                (ChangeKind::XfailNowSkipped, _) => {
                    Subject { prose: "xfailed, and now skips", ..now().unwrap_or(only("")) }
                }
                (ChangeKind::Gone, _) => only("ran, and is gone"),
                _ => only(""),
            };
            (subject, (&*change.suite, &*change.test, &**row))
        })
    }

    fn added(self, changes: &'a Changes) -> (String, Few<AddedTests>) {
        type Fate<'a> = Vec<((Verdict, String), Vec<&'a str>)>;
        let mut alike = IndexMap::<Fate, Vec<&TestChange>>::new();
        for change in changes.of_kind(ChangeKind::Added) {
            let mut fate = IndexMap::<_, Vec<&str>>::new();
            for entry in self.results(change) {
                let verdict = entry.result.verdict();
                let reason =
                    if verdict.ran() { String::new() } else { self.matrix.reason(entry.result) };
                fate.entry((verdict, reason)).or_default().push(&entry.row.id);
            }
            alike.entry(fate.into_iter().collect()).or_default().push(change);
        }
        let ran = |fate: &Fate| fate.iter().any(|((verdict, _), _)| verdict.ran());
        alike.sort_by_cached_key(|fate, _| ran(fate));
        let nowhere: usize =
            alike.iter().filter(|(fate, _)| !ran(fate)).map(|(_, tests)| tests.len()).sum();
        let nowhere = if nowhere == 0 {
            String::new()
        } else {
            format!(", of which {} ran nowhere", with_commas(nowhere))
        };
        let title =
            format!("{} added{nowhere}", counted(alike.values().map(Vec::len).sum(), "test"));
        let added = Few::of(alike, self.limits.items, |(fate, tests)| {
            let (ran, not): (Fate, Fate) =
                fate.into_iter().partition(|((verdict, _), _)| verdict.ran());
            let show = |((verdict, reason), rows): ((Verdict, String), Vec<&str>)| RowsWith {
                prose: verdict.words(),
                reason: line(&reason),
                rows: self.names(rows),
            };
            AddedTests {
                tests: Few::of(tests, self.limits.names, |change| {
                    self.test_name(&change.suite, &change.test)
                }),
                ran: ran.into_iter().map(show).collect(),
                not_elsewhere: Few::of(not, self.limits.names, show),
            }
        });
        (title, added)
    }
}
