//! What today's Python files hold: their `pytest.xfail()` calls, and the names of their tests.
//!
//! A run tells only of the calls that fired and the files that it collected. The sources tell of the rest.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

/// Python files, by their names as test ids have them.
#[derive(Default)]
pub struct Sources(BTreeMap<String, SourceFile>);

pub struct SourceFile {
    pub(super) name: String,
    pub(super) calls: Vec<Call>,
    /// The id, without parameters, of each function whose name starts with `test`.
    pub(super) tests: Vec<String>,
}

/// A call of `pytest.xfail()`.
pub(super) struct Call {
    pub(super) file: String,
    line: usize,
    /// The start of its message, as far as that is a plain literal.
    pub(super) reason: String,
    /// The last function that is defined before it.
    pub(super) function: String,
}

/// What has become of a call that once fired.
pub(super) enum Lookup {
    Found(String),
    Removed,
    /// Its file is not among the sources.
    Unknown,
}

impl SourceFile {
    /// `name` is the file's path as test ids have it.
    pub fn parse(name: String, text: &str) -> Self {
        Self { calls: calls_in(&name, text), tests: tests_in(&name, text), name }
    }
}

impl Call {
    pub(super) fn place(&self) -> String {
        format!("{}:{}", self.file, self.line)
    }
}

impl FromIterator<SourceFile> for Sources {
    fn from_iter<I: IntoIterator<Item = SourceFile>>(files: I) -> Self {
        Self(files.into_iter().map(|file| (file.name.clone(), file)).collect())
    }
}

impl Sources {
    pub(super) fn files(&self) -> impl Iterator<Item = &SourceFile> {
        self.0.values()
    }

    /// Lines move from commit to commit, so a call is known by its file and its reason first.
    pub(super) fn lookup(&self, location: &str, reason: &str) -> Lookup {
        let Some((file, line)) = location
            .rsplit_once(':')
            .and_then(|(file, line)| self.0.get(file).zip(line.parse::<usize>().ok()))
        else {
            return Lookup::Unknown;
        };
        let fitting = file.calls.iter().filter(|call| reason.starts_with(&call.reason));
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
    let aliases: Vec<_> = source.split("import pytest as ").skip(1).map(identifier).collect();
    let (mut calls, mut function) = (Vec::new(), "");
    let (mut line, mut counted_to) = (1, 0);
    for token in TOKEN.captures_iter(source) {
        if let Some(name) = token.name("function") {
            function = name.as_str();
        }
        let Some(callee) = token.name("callee") else { continue };
        let is_call = match callee.as_str().strip_suffix(".xfail") {
            Some("pytest") => true,
            Some(module) => aliases.contains(&module),
            None => is_imported && callee.as_str() == "xfail",
        };
        if !is_call {
            continue;
        }
        line += source[counted_to..callee.start()].matches('\n').count();
        counted_to = callee.start();
        let arguments = &source[token.get_match().end()..];
        let literal = LITERAL.captures(arguments).and_then(|found| found.get(1).or(found.get(2)));
        calls.push(Call {
            file: file.to_owned(),
            line,
            reason: literal.map_or("", |literal| literal.as_str()).to_owned(),
            function: function.to_owned(),
        });
    }
    calls
}

fn tests_in(file: &str, source: &str) -> Vec<String> {
    if !source.contains("def test") {
        return Vec::new();
    }
    let (mut tests, mut class) = (Vec::new(), None);
    for line in source.lines() {
        let statement = line.trim_start().trim_start_matches("async ");
        if let Some(rest) = line.strip_prefix("class ") {
            class = Some(identifier(rest));
        } else if let Some(name) = statement.strip_prefix("def ").map(identifier)
            && name.starts_with("test")
        {
            tests.push(match class.filter(|_| line.starts_with([' ', '\t'])) {
                Some(class) => format!("{file}::{class}::{name}"),
                None => format!("{file}::{name}"),
            });
        }
    }
    tests
}

/// The name that `text` starts with.
fn identifier(text: &str) -> &str {
    text.split(|c: char| c != '_' && !c.is_alphanumeric()).next().unwrap_or_default()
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
        let sources: Sources =
            [SourceFile::parse("t.py".into(), SOURCE), SourceFile::parse("u.py".into(), "")]
                .into_iter()
                .collect();
        assert!(
            matches!(sources.lookup("t.py:30", "bug 12"), Lookup::Found(place) if place == "t.py:7")
        );
        assert!(matches!(sources.lookup("u.py:3", "bug 12"), Lookup::Removed));
    }

    #[test]
    fn tests_are_named_as_pytest_names_them() {
        let source = "class TestA(Base):\r\n\tasync def test_b(self): ...\r\ndef test_c(): ...\r\ndef other(): ...";
        assert_eq!(tests_in("t.py", source), ["t.py::TestA::test_b", "t.py::test_c"]);
    }
}
