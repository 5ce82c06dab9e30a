//! Runs each row of a plan on its own machine. Slurm, sshd or a wrapper places the work.
//!
//! The sweep's folder is all of its state: a row is finished when its folder has a file that says so.

mod board;
mod folder;
mod remote;
mod route;
mod source;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use board::Board;
use futures_util::future::join_all;
use gpumatrix_agent::process::Signals;
use gpumatrix_agent::serve::Order;
use gpumatrix_host::console::say;
use gpumatrix_host::files;
use gpumatrix_host::origin::repository_root;
use gpumatrix_matrix::config::Config;
use gpumatrix_matrix::plan::{PlannedRow, Route};
use gpumatrix_matrix::report::Origin;
use gpumatrix_matrix::text;
use miette::IntoDiagnostic;
use source::Source;
use tokio::sync::{Mutex, Semaphore, SetOnce};

pub(crate) use folder::{Folder, RowFolder};

const BUCKET_KEYS: [&str; 3] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
const DEFAULT_DEADLINE: Duration = Duration::from_hours(6);

pub(crate) struct Sweep<'a> {
    config: &'a Config,
    folder: &'a Folder,
    origin: &'a Origin,
    /// Further arguments for each row's `run`.
    arguments: &'a [String],
    has_bucket: bool,
    root: PathBuf,
    source: Option<Source>,
    board: Board,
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
    let rows: Vec<_> = rows.iter().filter(|row| !folder.row(&row.id).is_finished()).collect();
    let root = repository_root(config.folder(), config);
    let is_remote = rows.iter().any(|row| row.launch.route != Some(Route::Local));
    let source = is_remote.then(|| Source::pack(&root, config)).transpose()?;
    let sweep = Sweep {
        config,
        folder,
        origin,
        arguments,
        has_bucket,
        root,
        source,
        board: Board::new(rows.len()),
        stopped: SetOnce::new(),
    };
    let mut signals = Signals::listen().into_diagnostic()?;

    let slots = Semaphore::new(config.sweep.parallel);
    let machines: BTreeMap<_, _> = rows
        .iter()
        .filter_map(|row| route::shared_machine(row))
        .map(|machine| (machine, Mutex::new(())))
        .collect();
    let each = rows.iter().map(async |row| {
        let turn = async {
            let machine = match route::shared_machine(row) {
                Some(machine) => Some(machines[&machine].lock().await),
                None => None,
            };
            (machine, slots.acquire().await)
        };
        let outcome = tokio::select! {
            biased;
            signal = sweep.stopped.wait() => Err(format!("the sweep was stopped by {signal} before this row started")),
            turn = turn => {
                let outcome = Box::pin(sweep.row(row)).await;
                drop(turn);
                outcome
            }
        };
        outcome.err().map(|cause| (row.id.clone(), cause))
    });
    let interruption = async {
        let signal = signals.next().await;
        sweep.board.suspend(|| {
            say(format_args!("{signal}: stopping every row; `--resume` goes on from here"));
        });
        let _ = sweep.stopped.set(signal);
        std::future::pending().await
    };
    tokio::select! {
        outcomes = join_all(each) => Ok(outcomes.into_iter().flatten().collect()),
        never = interruption => never,
    }
}

impl Sweep<'_> {
    async fn row(&self, row: &PlannedRow) -> Result<(), String> {
        let folder = self.folder.row(&row.id);
        let attempt =
            folder.begin().map_err(|error| format!("its folder cannot be written: {error}"))?;
        let deadline = row.launch.deadline.unwrap_or(DEFAULT_DEADLINE);
        let why_stopped = SetOnce::new();
        let stop = async {
            let _ = why_stopped.set(tokio::select! {
                signal = self.stopped.wait() => format!("the sweep was stopped by {signal}"),
                () = tokio::time::sleep(deadline) => format!("it passed its deadline of {}", humantime::format_duration(deadline)),
            });
        };
        let order = self.order(row, attempt);
        let work = async {
            match &row.launch.route {
                Some(Route::Local) | None => {
                    order
                        .perform(&self.root, &folder.reports(), &|| Ok(folder.log()?.into()), stop)
                        .await
                }
                Some(route) => remote::perform(self, row, route, &order, &folder, stop).await,
            }
        };
        let outcome = self.board.follow(&row.id, &folder, work).await;
        let outcome = match (why_stopped.get(), outcome) {
            (Some(why), _) => Err(why.clone()),
            (None, Err(cause)) => Err(format!("{cause}{}", folder.last_words())),
            (None, Ok(())) => {
                folder.finish().map_err(|error| format!("its folder cannot be written: {error}"))
            }
        };
        self.board.close(&row.id, &outcome);
        outcome
    }

    fn order(&self, row: &PlannedRow, attempt: u32) -> Order {
        let config = self.config.path.as_deref().map(files::real).unwrap_or_default();
        let config = text::slashed(config.strip_prefix(&self.root).unwrap_or(&config));
        let mut env = BTreeMap::from([("GPUMATRIX_ROW".to_owned(), row.id.clone())]);
        env.extend(
            self.origin.commit.clone().map(|commit| ("GPUMATRIX_COMMIT".to_owned(), commit)),
        );
        env.extend(row.launch.env.clone());
        Order {
            arguments: [
                &[
                    "--config".into(),
                    config,
                    "--row".into(),
                    row.id.clone(),
                    "--attempt".into(),
                    attempt.to_string(),
                ],
                self.arguments,
            ]
            .concat(),
            withheld: BUCKET_KEYS
                .into_iter()
                .filter(|_| self.has_bucket)
                .map(str::to_owned)
                .collect(),
            setup: row.launch.setup.clone(),
            env,
            source_bytes: self.source.as_ref().map_or(0, Source::bytes),
            patience: self.config.sweep.patience,
        }
    }
}
