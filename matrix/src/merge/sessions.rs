//! What a column keeps of its sessions: how they were started, and their facts.

use std::collections::BTreeMap;

use super::file::{ResultFile, Session};
use crate::facts::Facts;
use crate::matrix::{Invocation, ReportFacts};
use crate::report::Source;

/// How the `wanted` sessions of a suite were started. Shards are one session between them, and a re-run adds none.
pub(super) fn invocations(
    files: &[&ResultFile],
    wanted: impl Fn(&ResultFile, &Session) -> bool,
) -> Vec<Invocation> {
    let first_shard = files.first().and_then(|file| file.header.shard);
    let mut jobs = BTreeMap::<_, BTreeMap<u32, Vec<Invocation>>>::new();
    for file in files.iter().filter(|it| it.is_independent() && it.header.shard == first_shard) {
        let known =
            jobs.entry(&file.header.job).or_default().entry(file.header.attempt).or_default();
        let of_other_files = known.len();
        for Session { info, .. } in file.sessions.iter().filter(|session| wanted(file, session)) {
            let invocation = Invocation {
                harness: info.harness.clone(),
                folder: info.folder.clone(),
                arguments: info.arguments.clone(),
            };
            let is_repeat = match file.header.source {
                // Nothing tells how many commands wrote bare JUnit files.
                Source::Unverified => known.contains(&invocation),
                // Only within one job of a workflow is the same command surely another session.
                _ => file.header.job.is_none() && known[..of_other_files].contains(&invocation),
            };
            if !is_repeat {
                known.push(invocation);
            }
        }
    }
    jobs.into_values().flat_map(of_all_attempts).collect()
}

/// Two attempts both count if the later one is partial, or if it ran other legs of the job.
fn of_all_attempts(attempts: BTreeMap<u32, Vec<Invocation>>) -> Vec<Invocation> {
    let mut all = Vec::<Invocation>::new();
    for mut sessions in attempts.into_values() {
        let names = |session: &Invocation| -> Vec<_> {
            // Options may have a temporary path or a seed.
            session.arguments.iter().take_while(|word| !word.starts_with("--")).cloned().collect()
        };
        sessions.retain(|new| {
            !all.iter().any(|old| old.folder == new.folder && names(old) == names(new))
        });
        all.extend(sessions);
    }
    all
}

/// The facts of each report and its sessions, as far as they are not the row's. Mostly there are none.
pub(super) fn facts_beyond(row: &Facts, files: &[&ResultFile]) -> Vec<ReportFacts> {
    let mut all = Vec::new();
    for file in files.iter().filter(|file| file.is_independent()) {
        let shared = Facts::agreed(file.sessions.iter().map(|session| &session.info.python));
        let machine = shared.with(&file.header.machine);
        let sessions = file.sessions.iter().map(|session| file.facts(session).patch_of(&machine));
        let mut sessions: Vec<_> = sessions.collect();
        if sessions.iter().all(Facts::is_empty) {
            sessions.clear();
        }
        let facts = ReportFacts { machine: machine.patch_of(row), sessions };
        if !all.contains(&facts) {
            all.push(facts);
        }
    }
    if all == [ReportFacts::default()] { Vec::new() } else { all }
}
