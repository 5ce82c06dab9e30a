//! The agent's binary, run on real pytest suites and on stand-in drivers.

mod faults;
mod gtest;
mod junit;
mod parallel;
mod probe;
mod pytest;
mod rules;
#[cfg(unix)]
mod signals;
mod support;

const BINARY: &str = env!("CARGO_BIN_EXE_gpumatrix-agent");
