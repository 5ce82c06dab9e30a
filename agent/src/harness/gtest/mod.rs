//! GoogleTest programs, from 1.10 on, through their structured outputs.
//!
//! | What is needed | Where it comes from |
//! |---|---|
//! | The tests | `--gtest_list_tests` with a JSON file: [`listing`] |
//! | Which test runs, and its messages | `--gtest_stream_result_to`, a socket on loopback: [`stream`] |
//! | Whether a test that did not pass was skipped | The report that the program writes last: [`report`] |
//!
//! The stream says only "passed" or not, and a program that crashes writes no report. [`tracker`] puts
//! the two together. Where there is no stream, as on Windows, the printer's fixed banners take its place.
//! The program's console is passed on as it is.

mod console;
mod filter;
mod flags;
mod listing;
mod output;
mod program;
mod report;
mod stream;
mod supervise;
mod tracker;

use std::io;
use std::sync::Arc;

pub(super) use program::{Gtest, find_program, has_flags};

use super::event::Purpose;
use super::launch::Line;

pub(super) fn launch(gtest: &Arc<Gtest>, purpose: Purpose, line: Line) -> io::Result<()> {
    match purpose {
        Purpose::Tests { tests, slot } => supervise::run_tests(gtest, tests, slot, line),
        _ => supervise::list_tests(gtest, line),
    }
}
