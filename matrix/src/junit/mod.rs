//! JUnit XML, a lossy format that every tool writes a little differently.
//!
//! `read` follows the XML, `case` gathers one `<testcase>`, `dialect` knows what each tool means by its
//! elements, and `attempts` makes observations of them. `docs/junit.md` has the table of dialects.

mod attempts;
mod case;
mod dialect;
mod import;
mod read;
mod write;

pub use import::import;
pub(crate) use read::{Found, Unusable, read};
pub use write::write;
