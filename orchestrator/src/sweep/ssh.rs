//! The system's `ssh` and `scp`, with the user's own config and host keys.

use std::path::Path;

use gpumatrix_matrix::exit_status::ExitStatus;
use tokio::process::Command;

/// What ssh exits with when it fails itself.
pub(super) const FAILED: ExitStatus = ExitStatus::Code(255);
/// Nobody is there to answer a question.
const UNATTENDED: [&str; 4] = ["-o", "BatchMode=yes", "-o", "ConnectTimeout=30"];
/// The options of ssh that take a value.
const WITH_VALUE: &str = "BbcDEeFIiJLlmOoPpQRSWw";

#[derive(Clone, Copy)]
pub(super) struct Host<'a> {
    /// As ssh takes it: `[USER@]HOST` or `ssh://[USER@]HOST[:PORT]`.
    pub(super) name: &'a str,
    /// Further arguments of ssh.
    pub(super) options: &'a [String],
}

impl Host<'_> {
    /// The command that gives `line` to the host's login shell.
    pub(super) fn run(self, line: &str) -> Command {
        let mut ssh = Command::new("ssh");
        ssh.args(self.options).args(UNATTENDED).args(["-T", self.name, line]);
        ssh
    }

    /// The command that copies `file` to `name` in the host's home folder.
    pub(super) fn copy(self, file: &Path, name: &str) -> Command {
        let mut scp = Command::new("scp");
        scp.args(scp_options(self.options)).args(UNATTENDED);
        scp.arg(file).arg(scp_target(self.name, name));
        scp
    }
}

/// ssh's `options` in scp's spelling. To scp, `-p` keeps a file's times and `-l` limits the speed.
fn scp_options(options: &[String]) -> Vec<String> {
    let mut translated = Vec::new();
    let mut words = options.iter();
    while let Some(word) = words.next() {
        // One word may hold several options, and the value of the last: `-4p2222`.
        let letters = word.strip_prefix('-').unwrap_or_default();
        let (flags, rest) = letters
            .split_at(letters.find(|letter| WITH_VALUE.contains(letter)).unwrap_or(letters.len()));
        translated.extend(flags.chars().filter_map(scp_flag));
        let mut rest = rest.chars();
        if let Some(letter) = rest.next() {
            let value = match rest.as_str() {
                "" => words.next().map_or("", String::as_str),
                attached => attached,
            };
            translated.extend(scp_option(letter, value).into_iter().flatten());
        }
    }
    translated
}

/// `None` for a flag that has no bearing on a copy, such as `-X`.
fn scp_flag(letter: char) -> Option<String> {
    match letter {
        '4' | '6' | 'C' | 'q' | 'v' => Some(format!("-{letter}")),
        'K' => Some("-oGSSAPIAuthentication=yes".into()),
        _ => None,
    }
}

/// `None` for an option that has no bearing on a copy, such as a forwarded port.
fn scp_option(letter: char, value: &str) -> Option<[String; 2]> {
    let keyword = match letter {
        'c' | 'F' | 'i' | 'J' | 'o' => return Some([format!("-{letter}"), value.to_owned()]),
        'B' => "BindInterface",
        'b' => "BindAddress",
        'I' => "PKCS11Provider",
        'l' => "User",
        'm' => "MACs",
        'P' => "Tag",
        'p' => "Port",
        'S' => "ControlPath",
        _ => return None,
    };
    Some(["-o".into(), format!("{keyword}=\"{value}\"")])
}

fn scp_target(host: &str, file: &str) -> String {
    if let Some(address) = host.strip_prefix("ssh://") {
        return format!("scp://{}/{file}", address.trim_end_matches('/'));
    }
    let (user, address) = host.split_at(host.rfind('@').map_or(0, |at| at + 1));
    // scp would end an IPv6 address at its first colon.
    if address.contains(':') {
        format!("{user}[{address}]:{file}")
    } else {
        format!("{host}:{file}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scp_gets_what_the_options_mean_to_ssh() {
        let for_scp = |line: &str| scp_options(&shlex::split(line).unwrap()).join(" ");
        assert_eq!(for_scp("-p 2222 -l ci"), r#"-o Port="2222" -o User="ci""#);
        assert_eq!(for_scp("-4Xp2222 -Ci key"), r#"-4 -o Port="2222" -C -i key"#);
        assert_eq!(for_scp("-S '/a b/socket'"), r#"-o ControlPath="/a b/socket""#);
        assert_eq!(for_scp("-L 1:a:2 -F config -oPort=1 -D 3"), "-F config -o Port=1");
    }

    #[test]
    fn scp_gets_the_host_in_its_own_spelling() {
        assert_eq!(scp_target("ci@titan", "a.exe"), "ci@titan:a.exe");
        assert_eq!(scp_target("ci@::1", "a.exe"), "ci@[::1]:a.exe");
        assert_eq!(scp_target("ssh://ci@titan:2222", "a.exe"), "scp://ci@titan:2222/a.exe");
    }
}
