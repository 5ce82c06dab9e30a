//! Which tests are in the files that a change touches.
//!
//! Ids do not always start at the repository's root: installed tests start at their package, and JUnit's at
//! pytest's rootdir. So a path matches the ids that start with any tail of it. That errs towards running more.

use std::collections::HashSet;

use crate::test_id;

const COMPILED: [&str; 8] = ["c", "cc", "cpp", "cxx", "cu", "h", "hpp", "cuh"];

#[derive(Default)]
pub struct ChangedFiles {
    /// Every tail of a changed file (less its `.py`), or of a folder whose conftest.py changed, in dotted form.
    modules: HashSet<String>,
    /// The folders whose conftest.py changed, each ending in `/`, and the root as "".
    conftest_folders: Vec<String>,
    /// The last part of each path.
    names: HashSet<String>,
    /// Whether there may be a test that the history does not have.
    pub(super) may_add_tests: bool,
    /// Whether one looks like the source of compiled tests.
    pub(super) has_compiled_tests: bool,
}

impl ChangedFiles {
    /// `paths` start at the repository's root.
    pub fn new<'a>(paths: impl IntoIterator<Item = &'a str>) -> Self {
        let mut changed = Self::default();
        for path in paths {
            let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
            let is_of_tests = Self::may_hold_tests(path);
            let extension = name.rsplit_once('.').map(|(_, extension)| extension);
            changed.may_add_tests |= is_of_tests;
            changed.has_compiled_tests |=
                is_of_tests && extension.is_some_and(|it| COMPILED.contains(&it));
            changed.names.insert(name.to_owned());
            let module = if name == "conftest.py" {
                changed.conftest_folders.push(folder.to_owned());
                folder.strip_suffix('/')
            } else {
                // pytest collects other files too, such as doctests.
                path.strip_suffix(".py").or(extension.map(|_| path))
            };
            let parts: Vec<_> = module.iter().flat_map(|module| module.split('/')).collect();
            changed.modules.extend((0..parts.len()).map(|start| parts[start..].join(".")));
        }
        changed
    }

    /// Within a word counts too, for `conftest.py`, `gtest/` and `AddTest.cpp`.
    pub fn may_hold_tests(path: &str) -> bool {
        path.to_lowercase().replace("latest", " ").contains("test")
    }

    /// For a run that has no base to be compared with. No test counts as changed, but any row may have new ones.
    pub fn unknown() -> Self {
        Self { may_add_tests: true, ..Self::default() }
    }

    pub(super) fn has_test(&self, id: &str) -> bool {
        if self.modules.is_empty() {
            return false;
        }
        let dotted = test_id::dotted(test_id::split_parameters(id).0).replace('/', ".");
        let mut starts = dotted.match_indices('.').map(|(dot, _)| &dotted[..dot]).chain([&*dotted]);
        starts.any(|start| self.modules.contains(start))
    }

    /// Whether a conftest.py at or above `folder` changed, where `folder` is a suite's, from the root.
    pub(super) fn has_conftest_above(&self, folder: &str) -> bool {
        self.conftest_folders.iter().any(|changed| format!("{folder}/").starts_with(changed))
    }

    /// `source` is as a compiler was given it, from a folder that is not known.
    pub(super) fn has_source(&self, source: &str) -> bool {
        source.rsplit(['/', '\\']).next().is_some_and(|name| self.names.contains(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_has_the_tests_that_start_with_a_tail_of_it() {
        let changed = ChangedFiles::new([
            "pkg/lib/tests/test_a.py",
            "other/tests/gpu/conftest.py",
            "src/add.cu",
            "docs/guide.rst",
        ]);
        for (id, expected) in [
            ("pkg/lib/tests/test_a.py::test_x[1.5]", true),
            ("lib/tests/test_a.py::TestB::test_x", true),
            ("tests.test_a.TestB::test_x", true),
            ("pkg/lib/tests/test_a.py", true),
            ("pkg/lib/tests/test_ab.py::test_x", false),
            ("second/tests/test_a.py::test_x", false),
            ("other/tests/gpu/deep/test_c.py::test_x", true),
            ("other/tests/test_c.py::test_x", false),
            ("docs/guide.rst::guide.rst", true),
            ("docs.guide.rst::guide.rst", true),
            ("docs/other.rst::other.rst", false),
        ] {
            assert_eq!(changed.has_test(id), expected, "{id}");
        }
        assert!(changed.has_source(r"..\src\add.cu") && !changed.has_source("src/sub.cu"));
        assert!(
            changed.has_conftest_above("other/tests/gpu") && !changed.has_conftest_above("other")
        );
        assert!(ChangedFiles::new(["conftest.py"]).has_conftest_above("."));
        assert!(changed.may_add_tests && !ChangedFiles::new(["src/add.cu"]).may_add_tests);
        assert!(!ChangedFiles::new(["docs/latest.md"]).may_add_tests);
        assert!(ChangedFiles::new(["latest/AddTest.cpp"]).may_add_tests);
    }
}
