//! JUnit XML, a lossy format that every tool writes a little differently.

mod case;
mod import;
mod read;
mod write;

pub use import::import;
pub(crate) use read::{Found, Unusable, read};
pub use write::write;
