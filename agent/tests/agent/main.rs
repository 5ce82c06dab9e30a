//! The agent's binary, run on real pytest suites and on stand-in drivers.

mod differential;
mod faults;
mod gtest;
mod junit;
mod junit_tools;
mod parallel;
mod probe;
mod pytest;
mod ranks;
mod rules;
mod sessions;
mod share;
#[cfg(unix)]
mod signals;
mod support;
mod timeline;
mod workers;

const BINARY: &str = env!("CARGO_BIN_EXE_gpumatrix-agent");
