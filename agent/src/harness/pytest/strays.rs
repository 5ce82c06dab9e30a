//! Notices a pytest in a script that the plugin never got into, whose failures would go unseen.

use std::collections::BTreeMap;
use std::path::Path;

use super::command::is_pytest;
use crate::probe::python::PLUGIN;
use crate::process::Sighting;

const INQUIRIES: [&str; 12] = [
    "--version",
    "-V",
    "--help",
    "-h",
    "--co",
    "--collect-only",
    "--markers",
    "--fixtures",
    "--fixtures-per-test",
    "--setup-only",
    "--setup-plan",
    "--cache-show",
];

/// The pytest processes that were started in a way that may keep the plugin out, each with how.
#[derive(Default)]
pub(super) struct Suspects(BTreeMap<u32, &'static str>);

impl Suspects {
    /// `home` is the folder that the agent put on `PYTHONPATH`.
    pub(super) fn consider(&mut self, processes: &[Sighting], home: &Path) {
        let home = home.to_string_lossy();
        self.0.extend(
            processes.iter().filter_map(|process| Some((process.id, obstacle(process, &home)?))),
        );
    }

    /// What kept the plugin out of one that is not among the `connected`. An installed plugin gets past most obstacles.
    pub(super) fn unheard(mut self, connected: &[u32]) -> Option<&'static str> {
        self.0.retain(|id, _| !connected.contains(id));
        self.0.into_values().next()
    }
}

fn obstacle(process: &Sighting, home: &str) -> Option<&'static str> {
    let words: Vec<_> = process.arguments.iter().map(String::as_str).collect();
    let PythonCommand { program, ignores_environment } = PythonCommand::parse(&words)?;
    // As in `coverage run -m pytest`.
    let is_wrapped = words.windows(2).any(|pair| pair == ["-m", "pytest"]);
    if !(is_pytest(program) || is_wrapped) || words.iter().any(|word| INQUIRIES.contains(word)) {
        return None;
    }
    let variable = |name: &str| process.variable(name).unwrap_or_default();
    let blocked = format!("no:{PLUGIN}");
    let is_blocked =
        words.iter().chain([&variable("PYTEST_ADDOPTS")]).any(|word| word.contains(&blocked));
    let is_left_out = !variable("PYTEST_PLUGINS").contains(PLUGIN)
        && (!variable("PYTEST_DISABLE_PLUGIN_AUTOLOAD").is_empty()
            || words.contains(&"--disable-plugin-autoload"));
    let obstacles = [
        (variable("GPUMATRIX_AGENT").is_empty(), "the script did not pass GPUMATRIX_AGENT on"),
        (is_blocked, "the script turned the plugin off"),
        (is_left_out, "the script overwrote PYTEST_PLUGINS, and must append to it"),
        (ignores_environment, "with -I or -E, Python ignores PYTHONPATH"),
        (
            !variable("PYTHONPATH").contains(home),
            "the script overwrote PYTHONPATH, and must append to it",
        ),
    ];
    obstacles.into_iter().find_map(|(applies, how)| applies.then_some(how))
}

#[derive(Debug, PartialEq)]
struct PythonCommand<'a> {
    /// The script or module.
    program: &'a str,
    ignores_environment: bool,
}

impl<'a> PythonCommand<'a> {
    fn parse(words: &[&'a str]) -> Option<Self> {
        let mut words = words.iter().copied();
        Path::new(words.next()?).file_name()?.to_str()?.strip_prefix("python")?;
        let mut ignores_environment = false;
        loop {
            let word = words.next()?;
            let Some(letters) = word.strip_prefix('-') else {
                return Some(Self { program: word, ignores_environment });
            };
            // The first letter that takes a value ends the group, as in `-Impytest`.
            let (flags, rest) =
                letters.split_at(letters.find(['c', 'm', 'W', 'X']).unwrap_or(letters.len()));
            ignores_environment |= flags.contains(['I', 'E']);
            let Some((option, attached)) = rest.split_at_checked(1) else { continue };
            let value = if attached.is_empty() { words.next()? } else { attached };
            match option {
                "m" => return Some(Self { program: value, ignores_environment }),
                "c" => return None,
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_program_is_found_behind_any_option() {
        for (line, expected) in [
            ("python3 /bin/py.test -I", Some(("/bin/py.test", false))),
            ("/usr/bin/python -X dev -W error::ImportWarning -m pytest", Some(("pytest", false))),
            ("python -WIgnore -Im pytest", Some(("pytest", true))),
            ("python -E -umpytest", Some(("pytest", true))),
            ("python -c pytest", None),
            ("sh pytest", None),
        ] {
            let expected = expected.map(|(program, ignores_environment)| PythonCommand {
                program,
                ignores_environment,
            });
            assert_eq!(
                PythonCommand::parse(&line.split(' ').collect::<Vec<_>>()),
                expected,
                "{line}"
            );
        }
    }
}
