//! The domain, through its public interface.

mod budget;
mod conditions;
mod config;
mod junit;
mod layers;
mod merge;
mod rows;
mod spared;
mod support;
