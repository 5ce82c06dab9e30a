//! How a process ended, in a form that reads the same on every platform.

use std::fmt;
use std::sync::LazyLock;

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Linux's numbers, which are the same on x86_64 and aarch64.
const SIGNALS: &[(i32, &str, &str)] = &[
    (1, "SIGHUP", "hang-up"),
    (2, "SIGINT", "interrupt"),
    (3, "SIGQUIT", "quit"),
    (4, "SIGILL", "illegal instruction"),
    (5, "SIGTRAP", "trap"),
    (6, "SIGABRT", "aborted"),
    (7, "SIGBUS", "bus error"),
    (8, "SIGFPE", "floating-point exception"),
    (9, "SIGKILL", "killed, perhaps for lack of memory"),
    (11, "SIGSEGV", "segmentation fault"),
    (13, "SIGPIPE", "broken pipe"),
    (14, "SIGALRM", "alarm"),
    (15, "SIGTERM", "terminated"),
    (31, "SIGSYS", "bad system call"),
];

const NT_STATUSES: &[(u32, &str)] = &[
    (0x8000_0003, "breakpoint"),
    (0xC000_0005, "access violation"),
    (0xC000_0006, "in-page error"),
    (0xC000_0017, "out of memory"),
    (0xC000_001D, "illegal instruction"),
    (0xC000_0094, "integer division by zero"),
    (0xC000_00FD, "stack overflow"),
    (0xC000_0135, "DLL not found"),
    (0xC000_0139, "entry point not found"),
    (0xC000_013A, "ended by Ctrl-C"),
    (0xC000_0142, "DLL initialisation failed"),
    (0xC000_0374, "heap corruption"),
    (0xC000_0409, "fail-fast abort or stack buffer overrun"),
    (0xE06D_7363, "unhandled C++ exception"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ExitStatus {
    /// An exit code, which on Windows may be an NTSTATUS.
    Code(i32),
    Signal(i32),
}

impl ExitStatus {
    pub const SUCCESS: Self = Self::Code(0);

    /// The status that Python's faulthandler announces at the top of a stack dump.
    pub fn from_fault_dump(dump: &str) -> Option<Self> {
        dump.lines().rev().find_map(|line| {
            let line = line.to_ascii_lowercase().replace("floating point", "floating-point");
            if let Some(fault) = line.strip_prefix("fatal python error: ") {
                let (number, ..) =
                    SIGNALS.iter().find(|(_, _, meaning)| fault.trim() == *meaning)?;
                return Some(Self::Signal(*number));
            }
            let fault = line.strip_prefix("windows fatal exception: ")?.trim();
            let named = NT_STATUSES
                .iter()
                .find(|(_, meaning)| fault == *meaning)
                .map(|&(status, _)| status);
            let status =
                named.or_else(|| u32::from_str_radix(fault.strip_prefix("code 0x")?, 16).ok())?;
            Some(Self::Code(status.cast_signed()))
        })
    }

    /// The Windows crash of a child process that a failure's message quotes as a bare number.
    pub fn quoted_in(message: &str) -> Option<Self> {
        static STATUS: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?-u)\b322122\d{4}\b|-10737[34]\d{4}\b|\b0[xX][cC]0000[[:xdigit:]]{3}\b")
                .expect("a valid regex")
        });
        STATUS.find_iter(message).find_map(|found| {
            let text = found.as_str();
            let status = text.parse().or_else(|_| i64::from_str_radix(&text[2..], 16)).ok()? as u32;
            nt_status(status).map(|_| Self::Code(status.cast_signed()))
        })
    }
}

fn nt_status(status: u32) -> Option<&'static str> {
    NT_STATUSES.iter().find(|&&(known, _)| known == status).map(|&(_, meaning)| meaning)
}

impl fmt::Display for ExitStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Code(code @ 0..) => write!(f, "exit code {code}"),
            Self::Code(status) => {
                write!(
                    f,
                    "0x{status:08X} {}",
                    nt_status(status.cast_unsigned()).unwrap_or("Windows status")
                )
            }
            Self::Signal(signal) => match SIGNALS.iter().find(|&&(number, ..)| number == signal) {
                Some((_, name, meaning)) => write!(f, "{name} ({meaning})"),
                None => write!(f, "signal {signal}"),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decodes_a_windows_crash_however_it_is_written() {
        let found = [
            ExitStatus::quoted_in("returned non-zero exit status 3221225477."),
            ExitStatus::quoted_in("assert -1073741819 == 0"),
            ExitStatus::quoted_in("status 0xc0000005"),
            ExitStatus::from_fault_dump(
                "Windows fatal exception: access violation\n\nCurrent thread",
            ),
        ];
        for status in found {
            assert_eq!(status.unwrap().to_string(), "0xC0000005 access violation");
        }
        assert_eq!(ExitStatus::quoted_in("allocated 3221225472 bytes"), None);
    }

    #[test]
    fn decodes_a_signal_from_a_fault_dump() {
        let status = ExitStatus::from_fault_dump("Fatal Python error: Segmentation fault\n");
        assert_eq!(status.unwrap().to_string(), "SIGSEGV (segmentation fault)");
    }
}
