//! The spellings of a test's id.
//!
//! | Source | Id |
//! |---|---|
//! | pytest, through the plugin | `tests/test_a.py::TestB::test_c[1.5]` |
//! | JUnit | `tests.test_a.TestB::test_c[1.5]` |
//! | the dotted form, on which the two join | `tests.test_a.TestB.test_c[1.5]` |

/// Splits an id before its parameters, which may hold any character.
pub fn split_parameters(id: &str) -> (&str, &str) {
    id.split_at(id.find('[').unwrap_or(id.len()))
}

/// The Python file of a pytest node id.
pub fn file(id: &str) -> Option<&str> {
    // Searching for a character spares setting up a search for a string.
    let end = id.match_indices(':').find(|&(colon, _)| id[colon..].starts_with("::"));
    let path = &id[..end.map_or(id.len(), |(colon, _)| colon)];
    path.strip_suffix(".py").map(|_| path)
}

/// The `site-packages` that holds `path`, from which an installed file is named.
pub fn installed_in(path: &std::path::Path) -> Option<&std::path::Path> {
    path.ancestors()
        .find(|above| above.ends_with("site-packages") || above.ends_with("dist-packages"))
}

/// The class or module that a test belongs to.
pub fn group(id: &str) -> &str {
    let (name, _) = split_parameters(id);
    name.rsplit_once("::").or_else(|| name.rsplit_once('.')).map_or(name, |(group, _)| group)
}

/// The [`group`] of a test, spelled alike for pytest and for JUnit.
pub fn family(id: &str) -> String {
    dotted(group(id))
}

pub fn dotted(id: &str) -> String {
    let (name, parameters) = split_parameters(id);
    let mut dotted = match file(name) {
        Some(path) => path[..path.len() - ".py".len()].replace('/', ".") + &name[path.len()..],
        None => name.to_owned(),
    }
    .replace("::", ".");
    dotted.push_str(parameters);
    dotted
}

/// The `classname` and `name` that pytest's JUnit gives a test.
pub fn junit_parts(id: &str) -> (String, String) {
    let (name, parameters) = split_parameters(id);
    match name.rsplit_once("::") {
        Some((class, name)) => (dotted(class), format!("{name}{parameters}")),
        None => (String::new(), dotted(id)),
    }
}

/// The numbers of each test in `new` and in `old`, which are sorted. Either may spell it as JUnit does.
pub(crate) fn pair(new: &[String], old: &[String]) -> Vec<(Option<usize>, Option<usize>)> {
    let (mut pairs, mut next) = (Vec::with_capacity(new.len()), 0);
    let mut unpaired = foldhash::HashMap::default();
    for (number, id) in new.iter().enumerate() {
        while old.get(next).is_some_and(|old| old < id) {
            unpaired.insert(dotted(&old[next]), next);
            next += 1;
        }
        let counterpart = Some(next).filter(|&next| old.get(next) == Some(id));
        next += usize::from(counterpart.is_some());
        pairs.push((Some(number), counterpart));
    }
    unpaired.extend((next..old.len()).map(|number| (dotted(&old[number]), number)));
    for (number, (_, counterpart)) in
        pairs.iter_mut().enumerate().filter(|(_, (_, counterpart))| counterpart.is_none())
    {
        *counterpart = unpaired.remove(&dotted(&new[number]));
    }
    let mut gone: Vec<_> = unpaired.into_values().collect();
    gone.sort_unstable();
    pairs.extend(gone.into_iter().map(|number| (None, Some(number))));
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_spellings_have_one_dotted_form() {
        for (node, junit) in [
            ("a/test_b.py::TestC::test_d", "a.test_b.TestC::test_d"),
            ("a/v1.2/test_b.py::test_p[x::y/z.py]", "a.v1.2.test_b::test_p[x::y/z.py]"),
            ("a/test_b.py", "a.test_b"),
        ] {
            assert_eq!(dotted(node), dotted(junit));
            assert_eq!(junit_parts(node), junit_parts(junit));
        }
    }

    #[test]
    fn a_group_is_the_class_or_else_the_module() {
        assert_eq!(group("a.py::TestB::test_c[x::y]"), "a.py::TestB");
        assert_eq!(group("a.py::test_c"), "a.py");
        assert_eq!(group("Sizes/Suite.Case/0"), "Sizes/Suite");
    }
}
