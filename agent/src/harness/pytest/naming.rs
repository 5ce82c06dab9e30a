//! Turns what the plugin says of files and items into ids.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gpumatrix_host::files::real;
use gpumatrix_matrix::text;

use super::protocol::{Environment, Listing};
use crate::harness::event::{ListedTest, TestKey};

#[derive(Debug, thiserror::Error)]
#[error("it names an item that it has not listed")]
pub(super) struct NoSuchItem;

/// Names files the same way whatever pytest's arguments and rootdir are.
pub(super) struct Namer {
    /// Tried in order: the repository, then the interpreter's path, then pytest's rootdir.
    roots: Vec<PathBuf>,
    names: HashMap<PathBuf, String>,
    /// How often each key has been listed, for `--keep-duplicates`.
    occurrences: HashMap<String, usize>,
}

impl Namer {
    pub(super) fn new(repository: &Path, place: &Environment) -> Self {
        let mut importable = place.interpreter.path.clone();
        importable.sort_by_key(|folder| std::cmp::Reverse(folder.as_os_str().len()));
        let roots = [vec![repository.to_owned()], importable, vec![place.rootdir.clone()]].concat();
        Self { roots, names: HashMap::new(), occurrences: HashMap::new() }
    }

    /// An installed file is named from its package, even if the environment is inside the repository.
    pub(super) fn file(&mut self, path: &Path) -> &str {
        self.names.entry(path.to_owned()).or_insert_with(|| {
            let real = real(path);
            let site = gpumatrix_matrix::test_id::installed_in(path);
            let mut roots = site.into_iter().chain(self.roots.iter().map(PathBuf::as_path));
            let relative = roots
                .find_map(|root| path.strip_prefix(root).or_else(|_| real.strip_prefix(root)).ok());
            text::slashed(relative.unwrap_or(path))
        })
    }

    /// A file, or something in it.
    pub(super) fn node(&mut self, file: &Path, name: &str) -> ListedTest {
        let id = node_id(self.file(file), name);
        let (key, file) = (TestKey(id.as_str().into()), file.to_string_lossy().into());
        ListedTest { id, key, file, markers: Vec::new() }
    }

    pub(super) fn items(&mut self, listing: Listing) -> Result<Vec<ListedTest>, NoSuchItem> {
        let files: Vec<_> = listing.files.iter().map(|file| self.node(file, "")).collect();
        let mut items = Vec::with_capacity(listing.tests.len());
        for (file, name, repeat) in listing.tests {
            let file = files.get(file).ok_or(NoSuchItem)?;
            let whole = node_id(&file.id, &name);
            let id = repeat
                .and_then(|step| without_repeat(&whole, step))
                .unwrap_or_else(|| whole.clone());
            let copies = self.occurrences.entry(whole.clone()).or_default();
            *copies += 1;
            let key = if *copies > 1 { format!("{whole}\0{copies}") } else { whole };
            let (key, file) = (TestKey(key.into()), file.file.clone());
            items.push(ListedTest { id, key, file, markers: Vec::new() });
        }
        for (marker, positions) in listing.markers {
            let marker: Arc<str> = marker.into();
            for position in positions {
                items.get_mut(position).ok_or(NoSuchItem)?.markers.push(marker.clone());
            }
        }
        Ok(items)
    }
}

fn node_id(path: &str, name: &str) -> String {
    match (path, name) {
        ("", "") => ".".to_owned(),
        (_, "") => path.to_owned(),
        _ => [path, "::", name].concat(),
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
