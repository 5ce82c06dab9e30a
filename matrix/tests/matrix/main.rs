//! The domain, through its public interface.

mod conditions;
mod config;
mod junit;
mod merge;
mod support;
