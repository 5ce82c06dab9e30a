//! Runs each row of a plan on its own machine. Slurm, sshd or a wrapper places the work.
//!
//! A row goes through these steps:
//!
//! 1. It waits for the [`locks`] on what it shares with other rows, such as a host.
//! 2. [`launch`] starts `gpumatrix-agent serve` on its machine, through [`ssh`], [`slurm`] or a wrapper.
//! 3. Over that [`connection`] go a request and the [`source`], and its reports come back.
//!
//! The sweep's [`folder`] is all of its state, so that `--resume` can go on after any kind of end.

mod connection;
mod error;
mod folder;
mod launch;
mod locks;
mod progress;
mod slurm;
mod source;
mod ssh;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::join_all;
use gpumatrix_agent::process::Signals;
use gpumatrix_agent::serve::Request;
use gpumatrix_host::environment::redactor;
use gpumatrix_host::files::real;
use gpumatrix_host::origin::repository_root;
use gpumatrix_matrix::config::{Config, Suite};
use gpumatrix_matrix::plan::{PlannedRow, Route};
use gpumatrix_matrix::report::{Digest, Origin};
use gpumatrix_matrix::text::slashed;
use miette::IntoDiagnostic;
use tokio::sync::{Semaphore, SetOnce};

use error::RowError;
pub(crate) use folder::{Folder, RowFolder};
use launch::Launcher;
use locks::Locks;
use progress::Progress;
use source::Archive;

const DEFAULT_DEADLINE: Duration = Duration::from_hours(6);

/// What all rows of a sweep share.
struct Sweep<'a> {
    config: &'a Config,
    folder: &'a Folder,
    origin: &'a Origin,
    /// Further arguments for each row's `run`.
    arguments: &'a [String],
    /// Whether the history is a bucket, whose keys the tests must not get.
    has_bucket: bool,
    /// The checkout.
    root: PathBuf,
    /// `None` if all rows are local.
    archive: Option<Archive>,
    locks: Locks,
    /// A permit for each row that may run at once.
    slots: Semaphore,
    progress: Progress,
    /// Set to the signal that stops the sweep.
    stopped: SetOnce<&'static str>,
}

/// Runs the rows that are not finished, and says of each one that fell short why.
pub(crate) async fn run(
    rows: &[PlannedRow],
    config: &Config,
    folder: &Folder,
    origin: &Origin,
    arguments: &[String],
    has_bucket: bool,
) -> miette::Result<BTreeMap<String, String>> {
    let mut unfinished = Vec::new();
    for row in rows {
        let folder = folder.row(&row.id);
        folder.discard_unless_of(&settings_hash(row, config))?;
        if !folder.is_finished() {
            unfinished.push(row);
        }
    }
    let root = repository_root(config.folder(), config);
    let are_all_local = unfinished.iter().all(|row| is_local(row));
    let sweep = Sweep {
        config,
        folder,
        origin,
        arguments,
        has_bucket,
        archive: if are_all_local { None } else { Some(Archive::pack(&root, config)?) },
        root,
        locks: Locks::new(&unfinished, config, arguments),
        slots: Semaphore::new(config.sweep.parallel),
        progress: Progress::new(unfinished.len(), redactor(config)),
        stopped: SetOnce::new(),
    };

    let mut signals = Signals::listen().into_diagnostic()?;
    let mut all_rows = pin!(join_all(unfinished.iter().map(|row| sweep.wait_and_run(row))));
    let outcomes = tokio::select! {
        outcomes = &mut all_rows => outcomes,
        signal = signals.next() => {
            sweep.progress.say(format_args!("{signal}: stopping every row; `--resume` goes on from here"));
            let _ = sweep.stopped.set(signal);
            all_rows.await
        }
    };
    let each = unfinished.iter().zip(outcomes);
    Ok(each.filter_map(|(row, outcome)| Some((row.id.clone(), outcome.err()?))).collect())
}

fn route(row: &PlannedRow) -> &Route {
    row.launch.route.as_ref().unwrap_or(&Route::Local)
}

fn is_local(row: &PlannedRow) -> bool {
    *route(row) == Route::Local
}

/// The suites that a row runs, by name.
fn suites_of<'a>(
    row: &'a PlannedRow,
    config: &'a Config,
) -> impl Iterator<Item = (&'a String, &'a Suite)> {
    config.suites.iter().filter(|(name, _)| row.suites.is_empty() || row.suites.contains(name))
}

/// Stands for what the config has a row run. Results from other settings do not fill the row.
fn settings_hash(row: &PlannedRow, config: &Config) -> String {
    let suites: Vec<_> = suites_of(row, config)
        .map(|(name, suite)| (name, Suite { cwd: real(&suite.cwd), ..suite.clone() }))
        .collect();
    let settings = format!("{:?}", (&row.launch.setup, &row.launch.env, suites));
    format!("{:x}", Digest::of([settings.as_str()]).hash)
}

impl Sweep<'_> {
    /// Runs a row as soon as it is its turn. `Err` is the cause as people read it.
    async fn wait_and_run(&self, row: &PlannedRow) -> Result<(), String> {
        let turn = async { (self.locks.acquire(row).await, self.slots.acquire().await) };
        let _turn = tokio::select! {
            biased;
            signal = self.stopped.wait() => return Err(RowError::NotStarted(signal).to_string()),
            turn = turn => turn,
        };
        let folder = self.folder.row(&row.id);
        let running = Box::pin(self.run_row(row, &folder));
        let outcome = self.progress.follow(&row.id, &folder, running).await;
        let outcome = outcome.map_err(|error| match folder.end_of_log() {
            Some(log) if !error.is_our_doing() => format!("{error}: {log}"),
            _ => error.to_string(),
        });
        self.progress.close(&row.id, &outcome);
        outcome
    }

    async fn run_row(&self, row: &PlannedRow, folder: &RowFolder) -> Result<(), RowError> {
        // A sweep that was killed may have left its job behind.
        slurm::cancel(folder).await;
        let attempt = folder.begin().map_err(RowError::Folder)?;
        if let Err(error) = self.run_attempt(row, folder, attempt).await {
            slurm::cancel(folder).await;
            return Err(error);
        }
        folder.finish().map_err(RowError::Folder)
    }

    async fn run_attempt(
        &self,
        row: &PlannedRow,
        folder: &RowFolder,
        attempt: u32,
    ) -> Result<(), RowError> {
        let deadline = row.launch.deadline.unwrap_or(DEFAULT_DEADLINE);
        let mut stop = pin!(async {
            tokio::select! {
                signal = self.stopped.wait() => RowError::Stopped(signal),
                () = tokio::time::sleep(deadline) => RowError::Deadline(deadline.into()),
            }
        });
        let archive = self.archive.as_ref().filter(|_| !is_local(row));
        // A pipe on this machine is never lost unnoticed, so silence there is no reason to give up.
        let patience = if is_local(row) { deadline } else { self.config.sweep.patience };
        let request = Request {
            arguments: self.run_arguments(row, attempt),
            withheld: self.withheld_variables(),
            setup: row.launch.setup.clone(),
            env: self.variables(row),
            source_bytes: archive.map(Archive::bytes),
            patience,
        };
        let launcher = Launcher { row, config: self.config, root: &self.root, folder, patience };
        let start = async {
            let mut connection = launcher.start_agent().await?;
            connection.send_request(&request).await?;
            if let Some(archive) = archive {
                connection.send_file(archive.path()).await?;
            }
            Ok::<_, RowError>(connection)
        };
        let connection = tokio::select! {
            biased;
            reason = &mut stop => return Err(reason),
            connection = start => connection?,
        };
        connection.receive_reports(folder, request.heartbeat(), stop).await
    }

    fn run_arguments(&self, row: &PlannedRow, attempt: u32) -> Vec<String> {
        let config = self.config.path.as_deref().map(real).unwrap_or_default();
        let config = slashed(config.strip_prefix(&self.root).unwrap_or(&config));
        let attempt = attempt.to_string();
        let ours = ["--config", &config, "--row", &row.id, "--attempt", &attempt];
        ours.map(str::to_owned).into_iter().chain(self.arguments.iter().cloned()).collect()
    }

    fn variables(&self, row: &PlannedRow) -> BTreeMap<String, String> {
        let mut variables = BTreeMap::from([("GPUMATRIX_ROW".to_owned(), row.id.clone())]);
        if let Some(commit) = &self.origin.commit {
            variables.insert("GPUMATRIX_COMMIT".to_owned(), commit.clone());
        }
        variables.extend(row.launch.env.clone());
        variables
    }

    fn withheld_variables(&self) -> Vec<String> {
        if self.has_bucket {
            crate::s3::KEY_VARIABLES.map(str::to_owned).into()
        } else {
            Vec::new()
        }
    }
}
