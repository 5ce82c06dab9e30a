//! GitHub's REST API. octocrab carries the requests; the models and the retry policy are ours,
//! because its own would repeat a POST that may have succeeded.

pub(crate) mod archive;
pub(crate) mod artifact_service;
pub(crate) mod artifacts;
pub(crate) mod checks;
mod client;
pub(crate) mod comments;
pub(crate) mod commits;
pub(crate) mod event;
pub(crate) mod issue;
pub(crate) mod jobs;
pub(crate) mod runs;

pub(crate) use client::{ApiError, GitHub, Pages, use_ring};
