//! The domain of gpumatrix. It starts no process, opens no connection and prints nothing.
//!
//! A job's [`report`] stores [`observation`]s and [`facts`]. [`merge`] reads reports and [`junit`]
//! files, asks [`verdict::judge`] what each observation means under the [`rule`]s of the
//! [`config`], checks them against the [`plan`], and returns a [`matrix::Matrix`].

pub mod audit;
pub mod cause;
pub mod compare;
pub mod condition;
pub mod config;
pub mod diagnostic;
mod enforce;
pub mod exit_status;
pub mod facts;
pub mod headline;
pub mod junit;
pub mod lint;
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
pub mod test_id;
pub mod text;
pub mod verdict;
pub mod version;
mod yaml;
