//! One file for each command: its arguments, and the few lines that join the libraries for it.

pub(crate) mod import;
pub(crate) mod merge;
pub(crate) mod ptx;
pub(crate) mod show;
