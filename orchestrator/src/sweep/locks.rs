//! Which rows take turns.
//!
//! Rows on one SSH host do. So do local rows that use one GPU, or that would write the same files in
//! the checkout, where one could pass on the other's results. All other rows have a copy of the source.

use std::collections::BTreeMap;
use std::path::PathBuf;

use gpumatrix_host::environment::variable;
use gpumatrix_host::files::real;
use gpumatrix_matrix::config::Config;
use gpumatrix_matrix::plan::{PlannedRow, Route};
use tokio::sync::{Semaphore, SemaphorePermit};

/// Something that rows can get in each other's way over. All take them in this order, so none waits for ever.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Resource {
    Checkout,
    /// Whatever a suite's command writes in the checkout.
    Suite(String),
    JunitFile(PathBuf),
    Gpu(String),
    /// With the options of ssh, since a port may lead to another machine.
    Host(String, Vec<String>),
}

#[derive(Clone, Copy)]
enum Access {
    Shared,
    Exclusive,
}

type Needs = BTreeMap<Resource, Access>;

pub(super) struct Locks {
    needs_by_row: BTreeMap<String, Needs>,
    /// Each has a permit for every row. Exclusive access takes them all.
    locks: BTreeMap<Resource, Semaphore>,
}

impl Locks {
    /// `arguments` are the further ones for each row's `run`.
    pub(super) fn new(rows: &[&PlannedRow], config: &Config, arguments: &[String]) -> Self {
        let needs_by_row: BTreeMap<_, _> =
            rows.iter().map(|row| (row.id.clone(), needs(row, config, arguments))).collect();
        let resources = needs_by_row.values().flat_map(Needs::keys).cloned();
        let locks = resources.map(|resource| (resource, Semaphore::new(rows.len()))).collect();
        Self { needs_by_row, locks }
    }

    /// Waits until it is the row's turn, which lasts until the permits are dropped.
    pub(super) async fn acquire(&self, row: &PlannedRow) -> Vec<SemaphorePermit<'_>> {
        let mut held = Vec::new();
        for (resource, access) in &self.needs_by_row[&row.id] {
            let permits = match access {
                Access::Shared => 1,
                Access::Exclusive => self.needs_by_row.len() as u32,
            };
            held.push(
                self.locks[resource].acquire_many(permits).await.expect("it is never closed"),
            );
        }
        held
    }
}

fn needs(row: &PlannedRow, config: &Config, arguments: &[String]) -> Needs {
    match super::route(row) {
        Route::Local => local_needs(row, config, arguments),
        Route::Ssh { host, options } => {
            let without_user = host.rsplit('@').next().unwrap_or(host);
            Needs::from([(Resource::Host(without_user.into(), options.clone()), Access::Exclusive)])
        }
        Route::Slurm(_) | Route::Command(_) => Needs::new(),
    }
}

fn local_needs(row: &PlannedRow, config: &Config, arguments: &[String]) -> Needs {
    let mut needs = Needs::new();
    // Set-up may build what any suite uses, and these options give all rows the same outputs.
    let mut needs_whole_checkout = !row.launch.setup.is_empty()
        || arguments.iter().any(|word| word.starts_with("--junit") || word.starts_with("--suite"));
    for (name, suite) in super::suites_of(row, config) {
        needs.insert(Resource::Suite(name.clone()), Access::Exclusive);
        for pattern in &suite.junit {
            // A glob could match another row's file.
            needs_whole_checkout |= pattern.contains(['*', '?', '[']) || pattern.contains("..");
            needs.insert(Resource::JunitFile(real(&suite.cwd).join(pattern)), Access::Exclusive);
        }
    }
    let access = if needs_whole_checkout { Access::Exclusive } else { Access::Shared };
    needs.insert(Resource::Checkout, access);

    if row.declared.is_none() && !row.expects_no_gpu() {
        let own = row.launch.env.get("CUDA_VISIBLE_DEVICES").cloned();
        let visible = own.or_else(|| variable("CUDA_VISIBLE_DEVICES")).unwrap_or("0".into());
        for gpu in visible.split(',') {
            needs.insert(Resource::Gpu(gpu.trim().to_owned()), Access::Exclusive);
        }
    }
    needs
}
