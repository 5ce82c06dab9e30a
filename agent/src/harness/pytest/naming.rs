//! Turns what the plugin says of files, items and phases into ids and observations.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use gpumatrix_matrix::observation::{Failure, FailureKind, Observation, Outcome, Phase};

use super::protocol::{Account, Hello, Listing};
use crate::origin::real;
use crate::run::session::Listed;

/// Names files the same way whatever pytest's arguments and rootdir are.
pub(super) struct Namer {
    /// Tried in order: the repository, then the interpreter's path, then pytest's rootdir.
    roots: Vec<PathBuf>,
    names: HashMap<PathBuf, String>,
    /// How often each key has been listed, for `--keep-duplicates`.
    occurrences: HashMap<String, usize>,
}

impl Namer {
    pub(super) fn new(repository: &Path, hello: &Hello) -> Self {
        let mut importable = hello.interpreter.path.clone();
        importable.sort_by_key(|folder| std::cmp::Reverse(folder.as_os_str().len()));
        let roots = [vec![repository.to_owned()], importable, vec![hello.rootdir.clone()]].concat();
        Self { roots, names: HashMap::new(), occurrences: HashMap::new() }
    }

    /// An installed file is named from its package, even if the environment is inside the repository.
    pub(super) fn file(&mut self, path: &Path) -> &str {
        self.names.entry(path.to_owned()).or_insert_with(|| {
            let real = real(path);
            let site = path
                .ancestors()
                .find(|above| above.ends_with("site-packages") || above.ends_with("dist-packages"));
            let mut roots = site.into_iter().chain(self.roots.iter().map(PathBuf::as_path));
            let relative = roots
                .find_map(|root| path.strip_prefix(root).or_else(|_| real.strip_prefix(root)).ok());
            relative.unwrap_or(path).to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
        })
    }

    /// A file, or something in it.
    pub(super) fn node(&mut self, file: Rc<Path>, name: &str, repeat: Option<u32>) -> Listed {
        let path = self.file(&file);
        let key = if name.is_empty() {
            if path.is_empty() { "." } else { path }.to_owned()
        } else {
            [path, "::", name].concat()
        };
        let id = repeat.and_then(|step| without_repeat(&key, step)).unwrap_or_else(|| key.clone());
        Listed { id, key, file, markers: Vec::new() }
    }

    pub(super) fn items(&mut self, listing: Listing) -> Result<Vec<Listed>, &'static str> {
        let files: Vec<Rc<Path>> = listing.files.into_iter().map(Rc::from).collect();
        let mut items = Vec::with_capacity(listing.tests.len());
        for (file, name, repeat) in listing.tests {
            let mut item = self.node(files.get(file).ok_or("no such file")?.clone(), &name, repeat);
            let earlier = self
                .occurrences
                .entry(item.key.clone())
                .and_modify(|count| *count += 1)
                .or_default();
            if *earlier > 0 {
                item.key = format!("{}\0{earlier}", item.key);
            }
            items.push(item);
        }
        for (marker, positions) in listing.markers {
            let marker: Rc<str> = marker.into();
            for position in positions {
                items.get_mut(position).ok_or("no such item")?.markers.push(marker.clone());
            }
        }
        Ok(items)
    }

    /// Adds what a phase did to what is known of an attempt.
    pub(super) fn observe(&mut self, seen: &mut Observation, account: Account) {
        let Account { phase, outcome, xfail, called, subtest, message, trace, output, place } =
            account;
        let phase = match phase.as_deref() {
            Some("collect") => Phase::Collect,
            Some("call") => Phase::Call,
            Some("teardown") => Phase::Teardown,
            _ => Phase::Setup,
        };
        let location = place
            .map(|(path, line)| format!("{}:{}", self.file(&path), line.unwrap_or(0)))
            .unwrap_or_default();
        let message = if message.is_empty() { trace.trim() } else { message.trim() }.to_owned();
        let failure = Failure::raised(phase, message, trace);
        let told = match (outcome.as_str(), xfail) {
            // A mark would excuse even a hang.
            ("skipped", Some(_)) if failure.kind == FailureKind::Timeout => {
                Observation::failed(failure)
            }
            ("passed" | "skipped", _) if subtest => return,
            ("passed", None) => return,
            ("passed", Some(reason)) => Observation::new(Outcome::Xpassed, reason),
            ("skipped", Some(reason)) => {
                let outcome = if called { Outcome::XfailCalled } else { Outcome::Xfailed };
                Observation::new(outcome, reason.trim_start_matches("reason: "))
            }
            ("skipped", None) => Observation::new(
                Outcome::Skipped,
                failure.message.trim_start_matches("Skipped").trim_start_matches(": "),
            ),
            _ => Observation::unexpected_pass(&failure.message)
                .unwrap_or_else(|| Observation::failed(failure)),
        };
        match (seen.outcome, told.outcome) {
            (Outcome::Failed, _) => seen.failures.extend(told.failures),
            (Outcome::Passed, Outcome::Skipped) if phase == Phase::Teardown => {}
            (Outcome::Passed, _) | (_, Outcome::Failed) => *seen = Observation { location, ..told },
            _ => {}
        }
        // Each phase's sections include those of the phases before it.
        if !output.is_empty() {
            seen.output = output;
        }
    }
}

/// Takes pytest-repeat's `3-5` out of `test[a-3-5]`, where `step` counts from 0.
fn without_repeat(id: &str, step: u32) -> Option<String> {
    let (name, parameters) = gpumatrix_matrix::test_id::split_parameters(id);
    let mut parts: Vec<_> = parameters.strip_prefix('[')?.strip_suffix(']')?.split('-').collect();
    let number = (step + 1).to_string();
    let position = parts.windows(2).rposition(|pair| {
        pair[0] == number && pair[1].parse::<u32>().is_ok_and(|count| count > step)
    })?;
    parts.drain(position..position + 2);
    Some(if parts.is_empty() { name.to_owned() } else { format!("{name}[{}]", parts.join("-")) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_lose_their_step() {
        assert_eq!(without_repeat("t[3-5]", 2).as_deref(), Some("t"));
        assert_eq!(without_repeat("t[3-5-3-5]", 2).as_deref(), Some("t[3-5]"));
        assert_eq!(without_repeat("t[-1-1-2]", 0).as_deref(), Some("t[-1]"));
    }
}
