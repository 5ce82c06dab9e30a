//! The GPU side of gpumatrix: [`probe`] finds out what the machine is, and [`run`] supervises a test
//! command on it through a `harness`. Imports go one way: `run` → `harness` → `probe` → `process`.

pub mod cli;
mod harness;
pub mod probe;
pub mod process;
pub mod run;
pub mod serve;
