//! The domain, through its public interface.

mod conditions;
mod config;
mod junit;
mod layers;
mod merge;
mod rows;
mod spared;
mod support;
