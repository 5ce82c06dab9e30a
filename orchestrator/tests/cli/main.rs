//! The `gpumatrix` binary, used as people use it. Ignored tests need the services that `.ci/run` installs.
#![cfg(unix)]

#[path = "../../../agent/tests/agent/support/mod.rs"]
mod support;

mod fixtures;

mod action;
mod audit;
mod baseline;
mod bot;
mod budget;
mod comment;
mod completeness;
mod cost;
mod docs;
mod formats;
mod gate;
mod history;
mod html;
mod init;
mod install;
mod limits;
mod model;
mod plan;
mod ptx;
mod publish;
mod remote;
mod rows;
mod s3;
mod secrets;
mod shared_plan;
mod spared;
mod starters;
mod stories;
mod sweep;
mod workflows;

const BINARY: &str = env!("CARGO_BIN_EXE_gpumatrix");
