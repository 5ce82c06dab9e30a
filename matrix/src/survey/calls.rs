//! Finds where a job starts its tests: in a step, or in a script of the repository that a step names.
//!
//! This reads words, and is no shell. It knows the usual ways to write a test command, and misses the rest.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use super::Repository;
use super::workflow::{Job, Script, Step};

/// Words that may stand before a command, and stay before `gpumatrix run`.
const LEADING: [&str; 11] =
    ["if", "then", "else", "do", "!", "exec", "time", "env", "timeout", "-", "run:"];
/// Programs that run one of their arguments.
const LAUNCHERS: [&str; 11] = [
    "bash",
    "sh",
    "source",
    ".",
    "pwsh",
    "xvfb-run",
    "compute-sanitizer",
    "mpiexec",
    "mpirun",
    "srun",
    "sudo",
];
/// Test runners other than pytest.
const OTHER_RUNNERS: [&str; 5] = ["ctest", "tox", "nox", "unittest", "lit"];
/// Programs that run tests when they are given the word `test`.
const TASK_RUNNERS: [&str; 8] =
    ["make", "ninja", "meson", "cargo", "bazel", "pixi", "hatch", "just"];

/// What a command runs tests with, which decides how gpumatrix learns the results.
#[derive(Clone, Copy, PartialEq)]
pub enum Runner {
    Pytest,
    /// It most likely starts pytest, and hides the environment from it.
    Tox,
    /// It most likely starts pytest.
    Nox,
    /// It must write JUnit.
    Other,
}

/// A command that seems to run tests.
#[derive(Clone, PartialEq)]
pub struct TestCall {
    pub file: String,
    pub line: u32,
    /// What stays before `gpumatrix run`, such as `timeout 10m `.
    pub before: String,
    /// The command, as far as the word that names the runner.
    pub command: String,
    pub runner: Runner,
    /// Whether `before` starts a container for it.
    pub is_in_container: bool,
    /// Whether it is under `gpumatrix run` already.
    pub is_wrapped: bool,
    /// Whether it is all that a step of bash or sh does, so that `exec` lets a cancellation reach it.
    pub can_exec: bool,
    /// The name of the folder that the script last entered.
    pub(super) folder: Option<String>,
    /// Its `--suite`: the one that it has, or the one that is proposed.
    pub suite: Option<String>,
    /// The input, and its value, without which its step is skipped.
    pub(super) demanded_input: Option<(String, String)>,
}

pub(super) fn of_job(job: &Job, workflow: &str, repository: &Repository) -> Vec<TestCall> {
    let mut search = Search { repository, opened: Vec::new(), calls: Vec::new() };
    for input in job.inputs.values() {
        // An input that is just a word, such as `test-type: pytest`, is no command.
        if input.text.contains([' ', '/']) {
            search.read(workflow, input, None);
        }
    }
    for step in &job.steps {
        search.read_step(step, job, workflow);
    }
    search.calls
}

/// The calls that one step leads to, even those in a script that an earlier step runs too.
pub(super) fn of_step(
    step: &Step,
    job: &Job,
    workflow: &str,
    repository: &Repository,
) -> Vec<TestCall> {
    let mut search = Search { repository, opened: Vec::new(), calls: Vec::new() };
    search.read_step(step, job, workflow);
    search.calls
}

/// Without `shell`, a step gets PowerShell on Windows, and bash or sh elsewhere.
fn has_posix_shell(step: &Step, job: &Job) -> bool {
    let labels = job.runs_on.to_lowercase();
    match &step.shell {
        Some(shell) => shell.starts_with("bash") || shell.starts_with("sh"),
        None => {
            job.container.is_some()
                || !labels.contains("${{")
                    && ["linux", "ubuntu"].iter().any(|os| labels.contains(os))
        }
    }
}

struct Search<'a> {
    repository: &'a Repository,
    /// Scripts may call each other.
    opened: Vec<&'a str>,
    calls: Vec<TestCall>,
}

impl Search<'_> {
    fn read_step(&mut self, step: &Step, job: &Job, workflow: &str) {
        if let Some(run) = &step.run {
            let known = self.calls.len();
            self.read(workflow, run, step.working_directory.as_deref());
            for call in self.calls[known..].iter_mut().filter(|call| call.file == workflow) {
                call.demanded_input = step.demanded_input();
                let is_whole_step = commands(run).len() == 1;
                call.can_exec =
                    is_whole_step && call.before.is_empty() && has_posix_shell(step, job);
            }
        } else if let Some(action) = step.uses.as_ref().filter(|action| action.starts_with("./")) {
            self.open(&format!("{action}/action.yml"));
            self.open(&format!("{action}/action.yaml"));
        }
    }

    fn read(&mut self, file: &str, script: &Script, working_directory: Option<&str>) {
        let mut folder = working_directory.and_then(folder_name);
        for (line, words) in commands(script) {
            let (before, command) =
                words.split_at(words.iter().take_while(|word| is_leading(word)).count());
            let Some(first) = command.first() else { continue };
            if first == "cd" || first == "pushd" {
                folder = command.get(1).and_then(|path| folder_name(path));
            } else if first == "popd" {
                folder = None;
            } else if let Some(runner) = runner_in(command) {
                let is_in_container = ["docker", "podman"].contains(&program(first));
                let is_python =
                    |word: &String| program(word).starts_with("python") && !word.contains(':');
                let start = if is_in_container {
                    command[..runner].iter().rposition(is_python).unwrap_or(runner)
                } else {
                    0
                };
                let is_wrapped = command.iter().any(|word| program(word) == "gpumatrix");
                let kept = before
                    .iter()
                    .chain(&command[..start])
                    .filter(|word| !["-", "run:"].contains(&word.as_str()));
                self.calls.push(TestCall {
                    file: file.to_owned(),
                    line,
                    before: kept.flat_map(|word| [word, " "]).collect(),
                    command: command[start..=runner].join(" "),
                    is_in_container,
                    runner: match program(&command[runner]) {
                        "pytest" => Runner::Pytest,
                        "tox" => Runner::Tox,
                        "nox" => Runner::Nox,
                        _ => Runner::Other,
                    },
                    is_wrapped,
                    suite: is_wrapped.then(|| given_suite(command)).flatten(),
                    can_exec: false,
                    folder: folder.clone(),
                    demanded_input: None,
                });
            } else {
                for word in &command[..if is_launcher(command) { command.len() } else { 1 }] {
                    self.open(word);
                }
            }
        }
    }

    /// Reads the script that `word` names, if the repository has it.
    fn open(&mut self, word: &str) {
        let Some(file) = self.repository.file_named(word) else { return };
        let is_other_language =
            Path::new(file).extension().is_some_and(|extension| extension == "py");
        if is_other_language || self.opened.contains(&file) {
            return;
        }
        self.opened.push(file);
        // What is no text is no script.
        if let Ok(text) = (self.repository.read_text)(Path::new(file)) {
            self.read(file, &Script { text, line: 1 }, None);
        }
    }
}

/// The words of each command, with the line on which it starts. Quotes stay on their words.
fn commands(script: &Script) -> Vec<(u32, Vec<String>)> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        let word = r#"(?:\$\{\{.*?\}\}|"[^"\n]*"|'[^'\n]*'|[^\s;|&])+"#;
        Regex::new(&format!(r"[\\`]\r?\n|#.*|[\n;|&]|{word}")).expect("a valid regex")
    });
    let (mut commands, mut words) = (Vec::new(), Vec::new());
    let (mut line, mut start) = (script.line, script.line);
    for token in TOKEN.find_iter(&script.text).map(|found| found.as_str()).chain(["\n"]) {
        let is_continuation = token.len() > 1 && token.ends_with('\n');
        if ["\n", ";", "|", "&"].contains(&token) {
            if !words.is_empty() {
                commands.push((start, std::mem::take(&mut words)));
            }
        } else if !is_continuation && !token.starts_with('#') {
            if words.is_empty() {
                start = line;
            }
            words.push(token.to_owned());
        }
        line += u32::from(token.ends_with('\n'));
    }
    commands
}

/// The value of `--suite` in a command of ours.
fn given_suite(command: &[String]) -> Option<String> {
    let ours = command.iter().take_while(|word| *word != "--").flat_map(|word| word.split('='));
    ours.skip_while(|word| *word != "--suite").nth(1).map(str::to_owned)
}

fn is_leading(word: &str) -> bool {
    let is_assignment = word.split_once('=').is_some_and(|(name, _)| is_plain(name));
    let is_duration = word.trim_end_matches(['s', 'm', 'h']).parse::<u32>().is_ok();
    LEADING.contains(&word) || is_assignment || is_duration
}

/// Whether a later word may be the program that matters, as after `$SANITIZER` or `uv run`.
fn is_launcher(command: &[String]) -> bool {
    let first = command[0].trim_matches('"');
    let is_variable = first.starts_with('$') && !first.contains('/');
    is_variable || LAUNCHERS.contains(&first) || command.get(1).is_some_and(|word| word == "run")
}

/// The index of the word that names a test runner.
fn runner_in(command: &[String]) -> Option<usize> {
    if command.iter().any(|word| word == "install" || word == "--version") {
        return None;
    }
    let first = program(&command[0]);
    if first == "gpumatrix" {
        return command.iter().position(|word| word == "run");
    }
    let is_runner = |index: &usize| {
        let name = program(&command[*index]);
        let is_module = *index > 0 && command[index - 1] == "-m" && first.starts_with("python");
        let is_started = *index == 0 || is_module || is_launcher(command);
        is_started && (name == "pytest" || OTHER_RUNNERS.contains(&name))
    };
    let task =
        || command.iter().position(|word| word == "test").filter(|_| TASK_RUNNERS.contains(&first));
    (0..command.len()).find(is_runner).or_else(task)
}

/// `"$VENV/Scripts/pytest.exe"` is `pytest`.
fn program(word: &str) -> &str {
    last_part(word).trim_end_matches(".exe")
}

fn last_part(path: &str) -> &str {
    path.trim_end_matches(['"', '\'', '/']).rsplit(['/', '\\']).next().unwrap_or_default()
}

fn folder_name(path: &str) -> Option<String> {
    Some(last_part(path)).filter(|name| is_plain(name)).map(str::to_owned)
}

fn is_plain(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
}
