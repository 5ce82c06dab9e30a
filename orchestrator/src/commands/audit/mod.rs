//! `gpumatrix audit`: gathers the runs, the sources and the state of issues, and prints the findings.

mod fix;
mod places;
mod sources;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use gpumatrix_host::block_on;
use gpumatrix_host::console::{print, print_text, say};
use gpumatrix_host::environment::now;
use gpumatrix_host::files::write_json;
use gpumatrix_matrix::audit::{self, AuditOptions, Evidence};
use gpumatrix_matrix::config::Config;
use gpumatrix_matrix::matrix::Matrix;
use gpumatrix_matrix::text::counted;
use gpumatrix_matrix::verdict::Status;
use gpumatrix_templates::findings::Audit;
use gpumatrix_templates::json::AuditSummary;
use miette::bail;

pub(crate) use self::places::Places;
use crate::github::GitHub;
use crate::history;

pub(crate) const DEFAULT_LAST: usize = 30;
const DEFAULT_MIN_RUNS: NonZeroUsize = NonZeroUsize::new(3).unwrap();

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    places: Places,
    #[command(flatten)]
    scope: Scope,
    /// Count the runs of this branch, and not those of the default branch
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
    /// Remove stale rules from the config, and narrow broad ones
    #[arg(long, conflicts_with_all = ["filter", "branch"])]
    fix: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(clap::Args)]
struct Scope {
    /// Look only at the rows that meet this
    #[arg(long = "where", value_name = "CONDITION")]
    filter: Option<String>,
    /// How many passes in a row make an xfail stale
    #[arg(long, value_name = "N", default_value_t = DEFAULT_MIN_RUNS)]
    min_runs: NonZeroUsize,
    /// Where to look for tests and `pytest.xfail()` calls [default: the repository]
    #[arg(long, value_name = "DIR")]
    sources: Vec<PathBuf>,
}

impl Default for Scope {
    fn default() -> Self {
        Self { filter: None, min_runs: DEFAULT_MIN_RUNS, sources: Vec::new() }
    }
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub(super) enum Format {
    #[default]
    Text,
    Json,
    Markdown,
}

impl Scope {
    async fn audit(
        &self,
        evidence: Evidence,
        config: &Config,
        github: Option<&GitHub>,
    ) -> miette::Result<Audit> {
        let slice =
            self.filter.as_deref().map(|text| super::plan::condition(text, config)).transpose()?;
        let sources = sources::read(&self.sources, &evidence, config)?;
        let issues = audit::rules(&evidence, config).iter().filter_map(|rule| rule.issue.as_ref());
        let closed_issues = match github {
            Some(github) => github.closed_among(issues).await,
            None => Vec::new(),
        };
        let today = humantime::format_rfc3339(std::time::SystemTime::now()).to_string();
        let options = AuditOptions {
            config,
            min_runs: self.min_runs.get(),
            slice: slice.as_ref(),
            sources: &sources,
            closed_issues: &closed_issues,
            today: &today[..10],
        };
        Ok(Audit { findings: audit::audit(&evidence, &options), evidence, now: now() })
    }
}

/// The audit of `matrix`, with the default branch's runs in `history` before it.
pub(crate) async fn of_matrix(
    matrix: &Matrix,
    history: Option<&str>,
    config: &Config,
    github: Option<&GitHub>,
) -> miette::Result<Audit> {
    let mut evidence = Evidence::default();
    evidence.add(matrix.clone());
    if let Some(place) = history {
        let is_earlier = |earlier: &Matrix| {
            earlier.origin.is_of_default_branch() && earlier.origin.time < matrix.origin.time
        };
        let read = history::read(place, DEFAULT_LAST, false, config, |earlier| {
            if is_earlier(&earlier) {
                evidence.add(earlier);
            }
        })
        .await;
        if let Err(error) = read {
            say(format_args!("the audit goes without the history: {error}"));
        }
    }
    Scope::default().audit(evidence.sorted(), config, github).await
}

pub(crate) fn execute(arguments: &Args, config: &Config) -> miette::Result<Status> {
    if arguments.fix && config.path.is_none() {
        bail!("--fix edits gpumatrix.yml, and there is none here or above");
    }
    let audit = block_on(async {
        let counts = |matrix: &Matrix| match &arguments.branch {
            Some(branch) => matrix.origin.branch.as_ref() == Some(branch),
            None => matrix.origin.is_of_default_branch(),
        };
        let (evidence, others) =
            arguments.places.evidence(config, arguments.branch.is_some(), counts).await?;
        if others > 0 {
            say(format_args!(
                "not counting {} of pull requests, other branches and uncommitted changes; --branch NAME counts all of one branch",
                counted(others, "run")
            ));
        }
        let github = GitHub::from_environment()?;
        if github.is_none() && config.rules.iter().any(|rule| rule.issue.is_some()) {
            say("GITHUB_TOKEN is not set, so the rules' issues are not looked up");
        }
        arguments.scope.audit(evidence, config, github.as_ref()).await
    })?;
    match arguments.format {
        Format::Text => print_text(&audit.text()),
        Format::Json => print(|out| write_json(out, &AuditSummary::of(&audit))),
        Format::Markdown => print_text(&super::templates(config)?.audit(&audit)?),
    }?;
    if arguments.fix
        && let Some(path) = &config.path
    {
        fix::fix(&audit.findings, path)?;
    }
    let status = if audit.evidence.runs.is_empty() { Status::Incomplete } else { Status::Passed };
    // Freeing millions of results one by one would only delay the exit.
    std::mem::forget(audit);
    Ok(status)
}
