//! Which files a re-run has replaced.
//!
//! What one job reported for a suite in one attempt is a *batch*: several reports, if the job calls `run`
//! several times. Later attempts of that job replace a batch as a whole, and only if they *cover* it: they
//! have as many reports, ran each of its tests as often, and in a workflow with the same commands. Otherwise
//! both count, and the worst verdict stands.
//!
//! | Attempt 1 | Attempt 2 | Counts |
//! |---|---|---|
//! | `pytest a`, `pytest b` | `pytest a`, `pytest b` | attempt 2 |
//! | `pytest a`, `pytest b` | `pytest a`, and then the job died | both |
//! | shards 1/2 and 2/2 | shard 2/2 | 1/2 of attempt 1, and 2/2 of attempt 2 |
//! | shards 1/3, 2/3 and 3/3 | shards 1/2 and 2/2 | attempt 2 |

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::file::{NameId, Relation, ResultFile, Session};
use super::roster::RowFiles;
use crate::matrix::{Note, NoteKind};
use crate::observation::{Outcome, Phase};
use crate::report::{Header, Shard};
use crate::text::counted;

/// Moves the replaced files to `row.replaced`. The notes say why a failure outlived its re-run.
pub(super) fn drop_replaced(row: &mut RowFiles, names: &[String]) -> Vec<Note> {
    keep_latest_challenges(&mut row.challenges);
    if row.files.iter().all(|file| file.header.attempt == row.files[0].header.attempt) {
        return Vec::new();
    }
    let mut jobs = BTreeMap::<_, BTreeMap<_, BTreeMap<_, Vec<usize>>>>::new();
    for (index, ResultFile { header, .. }) in row.files.iter().enumerate() {
        let attempts = jobs.entry((&header.suite, header.origin.run_id, &header.job)).or_default();
        let batches = attempts.entry(Reverse(header.attempt)).or_default();
        batches.entry((header.shard, &header.runner)).or_default().push(index);
    }

    let (mut is_replaced, mut notes) = (vec![false; row.files.len()], Vec::new());
    for ((suite, ..), attempts) in jobs {
        let mut kept = Vec::new();
        for (Reverse(attempt), batches) in attempts {
            let files =
                |batch: &[usize]| -> Vec<_> { batch.iter().map(|&at| &row.files[at]).collect() };
            let later = files(&kept);
            let mut cover = Cover::of(&later, names);
            let mut batches: Vec<_> = batches.into_values().collect();
            // Where it is unclear which batch was run again, a failing one is the last to be taken for it.
            batches.sort_by_cached_key(|batch| {
                (!shares_a_command(&files(batch), &later), has_trouble(&files(batch)))
            });
            for batch in batches {
                match cover.take(&without_repeats(&files(&batch))) {
                    Ok(()) => {
                        for index in batch {
                            is_replaced[index] = true;
                        }
                        continue;
                    }
                    Err(NotCovered::NotRunAgain) if !has_later_namesake(&row.files[batch[0]], &row.files) => {}
                    Err(_) if !has_trouble(&files(&batch)) => {}
                    Err(why) => notes.push(Note {
                        row: row.id.clone(),
                        suite: suite.clone(),
                        kind: NoteKind::NotReplaced,
                        message: format!("attempt {attempt} still counts, since {why}; run it again whole, or delete its reports"),
                    }),
                }
                kept.extend(batch);
            }
        }
    }
    let mut is_replaced = is_replaced.into_iter();
    row.replaced = row.files.extract_if(.., |_| is_replaced.next() == Some(true)).collect();
    notes
}

/// They have no vote, so nothing is lost with an earlier one.
fn keep_latest_challenges(challenges: &mut Vec<ResultFile>) {
    let unit = |header: &Header| (header.suite.clone(), header.job.clone(), header.shard);
    let mut latest = BTreeMap::new();
    for ResultFile { header, .. } in &*challenges {
        let attempt = latest.entry(unit(header)).or_insert(0);
        *attempt = header.attempt.max(*attempt);
    }
    challenges.retain(|file| file.header.attempt == latest[&unit(&file.header)]);
}

/// Outside CI, a command that comes twice was tried twice, and need not be run twice again.
fn without_repeats<'a>(batch: &[&'a ResultFile]) -> Vec<&'a ResultFile> {
    let is_repeated = |Header { command, origin, .. }: &Header| {
        let mut later = batch.iter().filter(|other| other.header.origin.time > origin.time);
        origin.outside_ci
            && !command.is_empty()
            && later.any(|other| other.header.command == *command)
    };
    batch.iter().copied().filter(|file| !is_repeated(&file.header)).collect()
}

/// Whether a reader may take some other file for the re-run of this one.
fn has_later_namesake(ResultFile { header, .. }: &ResultFile, all: &[ResultFile]) -> bool {
    let mut others = all.iter().map(|other| &other.header);
    others.any(|it| {
        it.attempt > header.attempt && (&it.suite, it.shard) == (&header.suite, header.shard)
    })
}

/// The words of a command that a re-run of the same step repeats.
fn lasting_words(header: &Header) -> Vec<String> {
    let mut follows_seed = false;
    let each = header.command.iter().filter(|word| {
        let is_seed = std::mem::replace(&mut follows_seed, word.ends_with("seed"));
        // Temporary and working folders differ from runner to runner.
        let has_path = word.starts_with('/') || word.contains("=/") || word.contains(":\\");
        !is_seed && !has_path && !word.to_lowercase().contains("seed")
    });
    each.cloned().collect()
}

/// Whether `later` may be the same step as `earlier`. Either may have its attempt's number in a word.
fn is_same_step(earlier: &Header, later: &Header) -> bool {
    let attempts = [earlier.attempt, later.attempt].map(|attempt| attempt.to_string());
    let [earlier, later] = [earlier, later].map(|header| {
        let words = lasting_words(header).join(" ");
        words.replace(&attempts[0], "#").replace(&attempts[1], "#")
    });
    earlier == later
}

fn shares_a_command(batch: &[&ResultFile], later: &[&ResultFile]) -> bool {
    batch.iter().any(|file| later.iter().any(|later| later.header.command == file.header.command))
}

fn has_trouble(batch: &[&ResultFile]) -> bool {
    batch.iter().any(|file| {
        !file.problems.is_empty() || file.observations.iter().any(|seen| !seen.failures.is_empty())
    })
}

/// Why later attempts do not cover a batch.
#[derive(Debug, thiserror::Error)]
enum NotCovered {
    #[error("its job was not run again, and another job does not replace it")]
    NotRunAgain,
    #[error("the re-run has another command than {0}")]
    Command(String),
    #[error("it has {} and the re-run only {later}", counted(*earlier, "report"))]
    Reports { earlier: usize, later: usize },
    #[error("the re-run did not repeat {} of it, such as {example}", counted(*count, "test"))]
    Tests { count: usize, example: String },
}

/// How many sessions had a test. A name in JUnit is counted apart from the same name in a report.
type Tally = HashMap<(NameId, bool), Times>;

#[derive(Clone, Copy, Default)]
struct Times {
    ran: u32,
    /// Skipped, or never finished.
    did_not_run: u32,
    never_finished: u32,
    /// Whether it is a file or class that could not be collected.
    is_collection_error: bool,
}

fn tally(files: &[&ResultFile]) -> Tally {
    let mut tally = Tally::default();
    for file in files.iter().filter(|file| file.relation != Relation::SameSession) {
        for (_, name, attempts) in file.sessions.iter().flat_map(Session::tests) {
            let times = tally.entry((name, file.input.is_report)).or_default();
            let seen = || attempts.iter().map(|attempt| file.observation(attempt));
            if seen().any(|seen| seen.outcome.ran()) {
                times.ran += 1;
                times.is_collection_error =
                    seen().flat_map(|seen| &seen.failures).any(|it| it.phase == Phase::Collect);
            } else if seen()
                .all(|seen| !matches!(seen.outcome, Outcome::Deselected | Outcome::LeftOut))
            {
                times.did_not_run += 1;
                times.never_finished += u32::from(seen().all(|it| it.outcome == Outcome::NotRun));
            }
        }
    }
    tally
}

/// What later attempts have, and have not yet used to replace a batch.
struct Cover<'a> {
    names: &'a [String],
    headers: Vec<&'a Header>,
    reports: BTreeMap<Option<Shard>, usize>,
    tests: Tally,
    /// The names of all the tests that they collected.
    collected: BTreeSet<&'a str>,
}

impl<'a> Cover<'a> {
    fn of(later: &[&'a ResultFile], names: &'a [String]) -> Self {
        let mut reports = BTreeMap::new();
        for report in later.iter().filter(|file| file.input.is_report) {
            *reports.entry(report.header.shard).or_default() += 1;
        }
        let tests = tally(later);
        let collected = tests.keys().map(|(name, _)| names[name.index()].as_str()).collect();
        Self {
            names,
            headers: later.iter().map(|file| &file.header).collect(),
            reports,
            tests,
            collected,
        }
    }

    /// Uses up what it takes to replace `batch`, if all of that is there.
    fn take(&mut self, batch: &[&ResultFile]) -> Result<(), NotCovered> {
        let shard = batch[0].header.shard;
        let count = |shard: Option<Shard>| shard.map(|shard| shard.count);
        let in_another_split =
            self.reports.iter().filter(|(other, _)| count(**other) != count(shard));
        let later = self.reports.get(&shard).or(in_another_split.map(|(_, reports)| reports).min());
        let later = *later.ok_or(NotCovered::NotRunAgain)?;
        let earlier = batch.iter().filter(|file| file.input.is_report).count();
        if later < earlier {
            return Err(NotCovered::Reports { earlier, later });
        }

        // The legs of a workflow's matrix are all one job, and may run the same tests in different ways.
        let of_jobs = batch.iter().map(|file| &file.header).filter(|header| header.job.is_some());
        for header in of_jobs.filter(|_| self.reports.contains_key(&shard)) {
            if !self.headers.iter().any(|later| is_same_step(header, later)) {
                return Err(NotCovered::Command(header.command.join(" ")));
            }
        }

        let needed = tally(batch);
        let lacking = needed.iter().filter(|&(test, &times)| !self.has(*test, times));
        let lacking: Vec<_> = lacking.map(|((name, _), _)| &self.names[name.index()]).collect();
        if let Some(&example) = lacking.iter().min() {
            return Err(NotCovered::Tests { count: lacking.len(), example: example.clone() });
        }
        for (test, times) in needed {
            if let Some(left) = self.tests.get_mut(&test) {
                left.ran = left.ran.saturating_sub(times.ran);
            }
        }
        self.reports.entry(shard).and_modify(|left| *left -= earlier);
        Ok(())
    }

    fn has(&self, test: (NameId, bool), needed: Times) -> bool {
        let left = self.tests.get(&test).copied().unwrap_or_default();
        let is_repeated = left.ran >= needed.ran
            && left.ran + left.did_not_run >= needed.ran + needed.never_finished;
        is_repeated
            || needed.is_collection_error && self.collected_inside(&self.names[test.0.index()])
    }

    /// Once a file imports, its tests take the place of its own name.
    fn collected_inside(&self, file: &str) -> bool {
        let mut rests = self.collected.range(file..).map_while(|name| name.strip_prefix(file));
        rests.any(|rest| rest.starts_with([':', '.', '/']))
    }
}
