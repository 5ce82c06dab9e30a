//! Turns what the plugin says of files and items into ids.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::protocol::{Listing, Whereabouts};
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
    pub(super) fn new(repository: &Path, place: &Whereabouts) -> Self {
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
            gpumatrix_matrix::files::slashed(relative.unwrap_or(path))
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
        for (file, name, repeat, excuses) in listing.tests {
            let mut item = self.node(files.get(file).ok_or("no such file")?.clone(), &name, repeat);
            let earlier = self
                .occurrences
                .entry(item.key.clone())
                .and_modify(|count| *count += 1)
                .or_default();
            if *earlier > 0 || excuses > 0 {
                item.key = format!("{}\0{earlier}\0{excuses}", item.key);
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
