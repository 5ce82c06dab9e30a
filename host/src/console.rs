//! Standard output and error. Text from tests never reaches a log as a command.

use std::io::{self, BufWriter, Write};

use gpumatrix_matrix::text::for_log;

use crate::environment::is_github_actions;

/// Progress or a diagnostic, on standard error.
pub fn say(message: impl std::fmt::Display) {
    say_plain(format_args!("gpumatrix: {message}"));
}

pub fn say_plain(text: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{}", for_log(text.to_string().trim_end()));
}

/// A result, on standard output. A reader that has seen enough and left is no error.
pub fn print(result: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> miette::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    match result(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(miette::miette!("cannot write the output: {error}"))
        }
        _ => Ok(()),
    }
}

pub fn print_text(text: &str) -> miette::Result<()> {
    print(|out| out.write_all(for_log(text).as_bytes()))
}

/// While this lives, the Actions runner obeys no workflow command in the log.
pub struct CommandsPaused(String);

impl CommandsPaused {
    pub fn under_actions() -> Option<Self> {
        use std::hash::{BuildHasher, RandomState};
        is_github_actions().then(|| {
            let token =
                format!("gpumatrix-{:016x}", RandomState::new().hash_one(std::process::id()));
            let _ = print(|out| writeln!(out, "::stop-commands::{token}"));
            Self(token)
        })
    }
}

impl Drop for CommandsPaused {
    fn drop(&mut self) {
        let _ = print(|out| writeln!(out, "\n::{}::", self.0));
    }
}
