//! The domain of gpumatrix. It takes values and readers, and touches no file, variable, process or console.
//!
//! A job's [`report`] stores [`observation`]s and [`facts`], with their secrets [`mask`]ed. [`merge`] reads
//! reports and [`junit`] files, and asks [`verdict::judge`] what each observation means under the [`rule`]s of
//! the [`config`]. It returns a [`matrix::Matrix`], which [`completeness`] holds to a [`plan`] and a baseline.

pub mod audit;
pub mod budget;
pub mod cause;
pub mod compare;
pub mod completeness;
pub mod condition;
pub mod config;
pub mod cost;
pub mod diagnostic;
pub mod exit_status;
pub mod facts;
pub mod headline;
pub mod junit;
pub mod lint;
pub mod mask;
pub mod matrix;
pub mod merge;
mod names;
pub mod observation;
pub mod pattern;
pub mod plan;
pub mod problem;
pub mod ptx;
pub mod redact;
pub mod report;
pub mod rule;
pub mod survey;
pub mod test_id;
pub mod text;
pub mod ties;
pub mod verdict;
pub mod version;
mod yaml;
