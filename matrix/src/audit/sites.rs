//! Finds the `pytest.xfail()` calls in Python sources, so that those which never fire are known too.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use rayon::prelude::*;
use regex::Regex;
use walkdir::WalkDir;

use crate::diagnostic::line_of;

#[derive(Debug, PartialEq)]
pub struct Call {
    file: String,
    line: usize,
    /// The start of its message, as far as that is a plain literal.
    pub(super) reason: String,
    /// The innermost function around it.
    function: String,
}

impl Call {
    pub(super) fn place(&self) -> String {
        format!("{}:{}", self.file, self.line)
    }

    pub(super) fn is_in(&self, test: &str) -> bool {
        let (name, _) = crate::test_id::split_parameters(test);
        crate::test_id::file(name) == Some(&self.file)
            && name.rsplit("::").next() == Some(&self.function)
    }
}

/// The calls of each Python file, by its name as in test ids.
#[derive(Default)]
pub struct Sources(BTreeMap<String, Vec<Call>>);

/// What has become of a call that once fired.
pub(super) enum Lookup {
    Found(String),
    Removed,
    /// Its file is not among the sources.
    Unknown,
}

impl Sources {
    /// Adds the Python files under `folder`. `root` is where the ids of files that are not installed start.
    pub fn scan(&mut self, folder: &Path, root: &Path) {
        let is_foreign = |path: &Path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            name.starts_with('.')
                || ["site-packages", "node_modules", "build", "target"].contains(&&*name)
                || path.join("pyvenv.cfg").exists()
        };
        let entries = WalkDir::new(folder).into_iter().filter_entry(|entry| {
            entry.depth() == 0 || !entry.file_type().is_dir() || !is_foreign(entry.path())
        });
        let files: Vec<_> = entries
            .flatten()
            .map(walkdir::DirEntry::into_path)
            .filter(|path| path.extension().is_some_and(|extension| extension == "py"))
            .collect();
        self.0.par_extend(files.into_par_iter().filter_map(|path| {
            let base = crate::test_id::installed_in(&path).unwrap_or(root);
            let name = crate::text::slashed(path.strip_prefix(base).unwrap_or(&path));
            let calls = calls_in(&name, &encoding_rs::UTF_8.decode(&std::fs::read(&path).ok()?).0);
            Some((name, calls))
        }));
    }

    pub(super) fn calls(&self) -> impl Iterator<Item = &Call> {
        self.0.values().flatten()
    }

    /// Lines move from commit to commit, so a call is known by its file and its reason first.
    pub(super) fn lookup(&self, location: &str, reason: &str) -> Lookup {
        let Some((calls, line)) = location
            .rsplit_once(':')
            .and_then(|(file, line)| self.0.get(file).zip(line.parse::<usize>().ok()))
        else {
            return Lookup::Unknown;
        };
        let fitting = calls.iter().filter(|call| reason.starts_with(&call.reason));
        let best = fitting.min_by_key(|call| {
            (
                call.line != line,
                call.reason != reason,
                call.reason.is_empty(),
                call.line.abs_diff(line),
            )
        });
        best.map_or(Lookup::Removed, |call| Lookup::Found(call.place()))
    }
}

fn calls_in(file: &str, source: &str) -> Vec<Call> {
    // Comments and strings are matched too, so that nothing inside one is taken for a call.
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        let inert = r#"#[^\n]*|"""(?s:\\.|.)*?"""|'''(?s:\\.|.)*?'''|"(?s:\\.|[^"\n])*?"|'(?s:\\.|[^'\n])*?'"#;
        Regex::new(&format!(
            r"{inert}|(?-u:\bdef\s+(?<function>\w+)|(?<callee>[\w.]*\bxfail)\s*\()"
        ))
        .expect("a valid regex")
    });
    static LITERAL: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"^\s*(?:reason\s*=\s*)?[frFR]?(?:"([^"{\\%\n]*)|'([^'{\\%\n]*))"#)
            .expect("a valid regex")
    });
    if !source.contains("xfail") {
        return Vec::new();
    }
    let is_imported = source
        .lines()
        .any(|line| line.trim_start().starts_with("from pytest import") && line.contains("xfail"));
    let is_pytest =
        |module: &str| module == "pytest" || source.contains(&format!("import pytest as {module}"));
    let mut function = "";
    let calls = TOKEN.captures_iter(source).filter_map(|token| {
        function = token.name("function").map_or(function, |name| name.as_str());
        let callee = token.name("callee")?;
        if !callee
            .as_str()
            .strip_suffix(".xfail")
            .map_or(is_imported && callee.as_str() == "xfail", is_pytest)
        {
            return None;
        }
        let literal = LITERAL
            .captures(&source[token.get(0)?.end()..])
            .and_then(|found| found.get(1).or(found.get(2)));
        let reason = literal.map_or("", |literal| literal.as_str()).to_owned();
        Some(Call {
            file: file.to_owned(),
            line: line_of(source, callee.start()),
            reason,
            function: function.to_owned(),
        })
    });
    calls.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCE: &str = r#"import pytest as pt
"""pytest.xfail("in a docstring")"""
@pytest.mark.xfail(reason="a mark")
def test_a():
    # pytest.xfail("in a comment")
    print("pytest.xfail(\"in a string\")")
    pytest.xfail(
        f"bug {number}")
def helper(): pt.xfail(reason)
"#;

    #[test]
    fn only_real_calls_are_found() {
        let found: Vec<_> = calls_in("t.py", SOURCE)
            .into_iter()
            .map(|call| (call.line, call.reason, call.function))
            .collect();
        assert_eq!(
            found,
            [(7, "bug ".into(), "test_a".into()), (9, String::new(), "helper".into())]
        );
    }

    #[test]
    fn a_call_is_followed_when_its_line_moves() {
        let sources = Sources(
            [("t.py".into(), calls_in("t.py", SOURCE)), ("u.py".into(), Vec::new())].into(),
        );
        assert!(
            matches!(sources.lookup("t.py:30", "bug 12"), Lookup::Found(place) if place == "t.py:7")
        );
        assert!(matches!(sources.lookup("u.py:3", "bug 12"), Lookup::Removed));
    }
}
