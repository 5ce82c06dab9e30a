//! Whether a pytest is the whole command, which can then be started again, or one step of a script.
//!
//! pytest reports the arguments that it was really given. It is the whole command if the command ends
//! in pytest with just those. Whatever comes before it is a launcher.

use std::path::Path;

/// These are known to start the program that they are given.
const LAUNCHERS: [&str; 16] = [
    "compute-sanitizer",
    "conda",
    "env",
    "mpiexec",
    "mpirun",
    "nice",
    "nsys",
    "numactl",
    "pixi",
    "poetry",
    "srun",
    "taskset",
    "timeout",
    "uv",
    "valgrind",
    "xvfb-run",
];

pub(super) fn is_pytest(word: &str) -> bool {
    let name = Path::new(word).file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    ["pytest", "py.test", "pytest-3", "-mpytest"].contains(&name.trim_end_matches(".exe"))
}

/// Whether the command is one pytest, if that gets the words after it as its arguments.
pub(in crate::harness) fn may_be_whole(command: &[String]) -> bool {
    command.iter().enumerate().any(|(position, word)| {
        let program = if word.contains(std::path::is_separator) { word.as_str() } else { "" };
        shape(command, program, &command[position + 1..]) != Shape::Script
    })
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Shape {
    /// `pytest ...` or `python -m pytest ...`.
    Bare,
    BehindLauncher,
    Script,
}

/// `program` is the process's `sys.argv[0]`.
pub(super) fn shape(command: &[String], program: &str, arguments: &[String]) -> Shape {
    let Some([before @ .., word]) = command.strip_suffix(arguments) else { return Shape::Script };
    let is_module = word == "-mpytest" || before.last().is_some_and(|option| option == "-m");
    let is_known_launcher = |launcher: &String| {
        Path::new(launcher)
            .file_stem()
            .is_some_and(|stem| LAUNCHERS.iter().any(|known| stem == *known))
    };
    let interpreter_words = if word == "-mpytest" { 1 } else { 2 };
    if !is_pytest(word) {
        Shape::Script
    } else if before.is_empty() || is_module && before.len() == interpreter_words {
        Shape::Bare
    } else if !arguments.is_empty() || is_module || word == program || is_known_launcher(&before[0])
    {
        Shape::BehindLauncher
    } else {
        // With no arguments to compare, `make pytest` cannot be told from a launcher.
        Shape::Script
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_arguments_that_pytest_got_decide() {
        let words = |line: &str| line.split_whitespace().map(str::to_owned).collect::<Vec<_>>();
        for (command, arguments, expected) in [
            ("pytest", "", Shape::Bare),
            ("pytest tests/pytest", "tests/pytest", Shape::Bare),
            ("python -m pytest pytest -k pytest", "pytest -k pytest", Shape::Bare),
            ("python -mpytest", "", Shape::Bare),
            ("python -X dev -m pytest", "", Shape::BehindLauncher),
            ("uv run --with pytest pytest", "", Shape::BehindLauncher),
            ("./wrapper /venv/bin/pytest", "", Shape::BehindLauncher),
            ("./wrapper pytest tests", "tests", Shape::BehindLauncher),
            ("./wrapper pytest tests", "tests -v", Shape::Script),
            ("make pytest", "", Shape::Script),
            ("python all.py tests", "tests", Shape::Script),
        ] {
            let found = shape(&words(command), "/venv/bin/pytest", &words(arguments));
            assert_eq!(found, expected, "{command}");
        }
    }
}
