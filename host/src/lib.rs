//! What both binaries need of the machine that they run on: its console, environment and files.
//!
//! `gpumatrix_matrix` takes only values and readers. [`load`] and [`reports`] bring it those from disk.

pub mod console;
pub mod environment;
pub mod files;
pub mod job_end;
pub mod load;
pub mod origin;
pub mod reports;

use miette::IntoDiagnostic;

/// Runs `future` on this thread, which is all that supervising processes and requests needs.
pub fn block_on<T>(future: impl Future<Output = miette::Result<T>>) -> miette::Result<T> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().into_diagnostic()?;
    let result = runtime.block_on(future);
    runtime.shutdown_background();
    result
}
