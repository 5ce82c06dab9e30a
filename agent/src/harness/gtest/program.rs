//! Recognises a GoogleTest program, and holds what all its launches share.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use aho_corasick::AhoCorasick;
use gpumatrix_matrix::config::Suite;
use tempfile::TempDir;

use super::flags::Flags;
use super::listing::TestList;
use super::report::Format;
use crate::harness::event::LaunchId;
use crate::harness::launch::Context;
use crate::harness::launch::suite_variable;
use crate::process;

/// The first is in a static build's help, and the others among a dynamic one's imports.
const GTEST_SIGNS: [&str; 3] = ["gtest_list_tests", "libgtest", "gtest.dll"];
const STOCK_MAIN_SIGNS: [&str; 5] =
    ["Running main() from", "libgtest_main", "libgmock_main", "gtest_main.dll", "gmock_main.dll"];
const SANITIZER_SIGNS: [&str; 2] = ["__asan_init", "__lsan_init"];
/// A program names its symbols before its code, which with CUDA kernels can take gigabytes.
const IMPORTS_END_BY: u64 = 64 << 20;

pub(in crate::harness) struct Program {
    pub(super) path: PathBuf,
    pub(in crate::harness) has_checker: bool,
}

/// The first word of the command that is a program built with GoogleTest.
pub(in crate::harness) fn find_program(suite: &Suite) -> Option<Program> {
    suite.command.iter().enumerate().find_map(|(position, word)| {
        let in_folder = Some(suite.cwd.join(word)).filter(|path| path.is_file());
        let path = in_folder
            .or_else(|| process::find_program(word, &suite.cwd, suite_variable(suite, "PATH")))?;
        let is_gtest = has_any(open_executable(&path)?, &GTEST_SIGNS);
        let imports = open_executable(&path)?.take(IMPORTS_END_BY);
        is_gtest.then(|| Program {
            has_checker: position > 0 || has_any(imports, &SANITIZER_SIGNS) || has_own_main(&path),
            path,
        })
    })
}

/// Such a `main` may check for leaks, say, and return 1.
fn has_own_main(path: &Path) -> bool {
    !open_executable(path).is_some_and(|file| has_any(file, &STOCK_MAIN_SIGNS))
}

fn has_any(file: impl Read, signs: &[&str]) -> bool {
    let searcher = AhoCorasick::new(signs).expect("valid patterns");
    searcher.stream_find_iter(file).next().is_some_and(|found| found.is_ok())
}

fn open_executable(path: &Path) -> Option<File> {
    let (mut file, mut magic) = (File::open(path).ok()?, [0; 4]);
    file.read_exact(&mut magic).ok()?;
    (magic == *b"\x7fELF" || magic.starts_with(b"MZ")).then_some(file)
}

pub(in crate::harness) fn has_flags(suite: &Suite) -> bool {
    suite.command.iter().any(|word| word.starts_with("--gtest_"))
}

pub(in crate::harness) struct Gtest {
    pub(super) context: Arc<Context>,
    pub(super) flags: Flags,
    pub(super) has_checker: bool,
    pub(super) scratch: TempDir,
    /// Set by the first launch.
    pub(super) list: OnceLock<TestList>,
}

impl Gtest {
    pub(in crate::harness) fn new(context: Arc<Context>, has_checker: bool) -> io::Result<Self> {
        let scratch = tempfile::Builder::new().prefix("gpumatrix-").tempdir()?;
        Ok(Self {
            flags: Flags::of(&context.suite),
            context,
            has_checker,
            scratch,
            list: OnceLock::new(),
        })
    }

    /// A program writes only one report, so ours is in the format that the user asked for.
    pub(super) fn format(&self) -> Format {
        self.flags.output().map_or(Format::Json, |(format, _)| format)
    }

    /// Each launch that runs tests has a folder, in which its program may leave a report.
    pub(super) fn folder(&self, launch: LaunchId) -> PathBuf {
        self.scratch.path().join("launches").join(format!("{:09}", launch.0))
    }
}
