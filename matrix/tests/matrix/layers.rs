//! The crate's modules import one way, and none of them reaches the outside world.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use regex::Regex;

/// The code at or under `path`, without its comments.
fn code(path: &Path) -> String {
    if let Ok(entries) = path.read_dir() {
        return entries.map(|entry| code(&entry.unwrap().path())).collect();
    }
    let text = std::fs::read_to_string(path).unwrap();
    text.split_inclusive('\n').filter(|line| !line.trim_start().starts_with("//")).collect()
}

fn modules() -> BTreeMap<String, String> {
    let entries = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).read_dir().unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    paths.map(|path| (path.file_stem().unwrap().display().to_string(), code(&path))).collect()
}

#[test]
fn there_is_no_cycle_of_imports() {
    let (import, word) =
        (Regex::new(r"crate::(\{[^}]*\}|\w+)").unwrap(), Regex::new(r"\w+").unwrap());
    let mut left = BTreeMap::new();
    for (name, code) in modules() {
        let used = import.find_iter(&code).flat_map(|path| word.find_iter(path.as_str()));
        let used = used.map(|word| word.as_str().to_owned()).filter(|used| *used != name);
        left.insert(name.clone(), used.collect::<BTreeSet<_>>());
    }
    assert!(left["merge"].contains("completeness"));
    while let Some(leaf) =
        left.keys().find(|&name| left[name].iter().all(|used| !left.contains_key(used)))
    {
        left.remove(&leaf.clone());
    }
    assert!(left.is_empty(), "these are in a cycle, or import one: {:?}", left.keys());
}

#[test]
fn nothing_touches_the_disk_the_environment_or_the_clock() {
    let outside =
        r"std::(fs|env|process|net)|SystemTime|\.(exists|is_file|is_dir|read_dir|canonicalize)\(";
    let outside = Regex::new(outside).unwrap();
    for (name, code) in modules() {
        assert_eq!(outside.find(&code).map(|found| found.as_str()), None, "in {name}");
    }
}
