use std::collections::HashMap;
use std::path::PathBuf;

use gpumatrix_host::console::{print_text, say};
use gpumatrix_host::environment::is_github_actions;
use gpumatrix_host::{block_on, environment, load};
use gpumatrix_matrix::completeness::{self, Conclusion, Endings, JobsOfRows};
use gpumatrix_matrix::config::{Config, parse_name};
use gpumatrix_matrix::matrix::Matrix;
use gpumatrix_matrix::problem::{Problem, ProblemKind};
use gpumatrix_matrix::verdict::Status;
use gpumatrix_templates::markdown::{COMMENT_BYTES, Templates};
use miette::{bail, miette};

use super::merge::PlanArgs;
use crate::baseline::{self, Base};
use crate::github::artifacts::MATRIX_ARTIFACT;
use crate::github::checks::Check;
use crate::github::comments::{Marker, Posted};
use crate::github::event::{Event, PullRequest};
use crate::github::issue::MorningReport;
use crate::github::{ApiError, GitHub};
use crate::history;

const DEFAULT_KEY: &str = "gpumatrix";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A file that `merge -o` wrote [default on workflow_run: the artifact of the run that ended]
    matrix: Option<PathBuf>,
    /// Print the comment, and send nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    common: PublishArgs,
    /// The history behind the issue's findings [default: the config's, the sweeps' or the artifacts]
    #[arg(long, value_name = "URL")]
    history: Option<String>,
    #[command(flatten)]
    plan: PlanArgs,
}

/// What `publish` and `gate` both take.
#[derive(clap::Args)]
pub(crate) struct PublishArgs {
    /// The pull request [default: the event's]
    #[arg(long, value_name = "N")]
    pr: Option<u64>,
    /// The name of the check. Each name has a comment of its own
    #[arg(long, default_value = DEFAULT_KEY, value_parser = parse_name)]
    name: String,
    /// The name of the artifacts that hold matrices
    #[arg(long, value_name = "NAME", default_value = MATRIX_ARTIFACT, value_parser = parse_name)]
    pub(super) artifact: String,
    /// Keep a tracking issue, as for the matrix of a sweep
    #[arg(long, conflicts_with = "pr")]
    pub(super) issue: bool,
    /// How the test jobs ended: `join(needs.*.result)`. A failure that no report explains is not green
    #[arg(long, value_name = "RESULTS", env = "GPUMATRIX_JOBS")]
    pub(super) jobs: Option<String>,
}

pub(crate) fn execute(arguments: &Args, config: &Config) -> miette::Result<Status> {
    let templates = super::templates(config)?;
    let event = Event::from_environment();
    if let Some(why) = event.why_nothing_ran().filter(|_| arguments.matrix.is_none()) {
        say(format_args!("{why}, so there is no result to publish"));
        return Ok(Status::Passed);
    }
    block_on(async {
        let github = if arguments.dry_run && arguments.matrix.is_some() {
            None
        } else {
            GitHub::from_environment()?
        };
        let github = github.filter(|github| !github.repository.is_empty());
        let matrix = trusted_matrix(arguments, config, &event, github.as_ref()).await?;
        let mut publisher = Publisher {
            arguments: &arguments.common,
            history: arguments.history.as_deref(),
            config,
            templates: &templates,
            event: &event,
            matrix,
            has_failed: false,
        };
        match github {
            _ if arguments.dry_run && publisher.keeps_issue() => {
                print_text(&publisher.morning_report(None).await?.body)?;
            }
            _ if arguments.dry_run => print_text(&publisher.text(COMMENT_BYTES)?)?,
            Some(github) => publisher.publish(&github, Some(&arguments.plan)).await?,
            None if is_github_actions()
                || environment::variable("GITHUB_STEP_SUMMARY").is_some() =>
            {
                publisher.summarize_only()?;
            }
            None => drop(GitHub::required()?),
        }
        Ok(publisher.status())
    })
}

/// The matrix, held to our own plan if it comes from a run that a fork may have controlled.
async fn trusted_matrix(
    arguments: &Args,
    config: &Config,
    event: &Event,
    github: Option<&GitHub>,
) -> miette::Result<Matrix> {
    let mut matrix = match (&arguments.matrix, github, event.number("/workflow_run/id")) {
        (Some(path), ..) => load::matrix(path)?,
        (None, Some(github), Some(run)) => {
            let artifacts = github
                .artifacts(
                    &format!("actions/runs/{run}"),
                    &arguments.common.artifact,
                    usize::MAX,
                    |_| true,
                )
                .await?;
            github.first_matrix(&artifacts).await.unwrap_or_else(|| Matrix {
                problems: vec![Problem::new(
                    ProblemKind::Missing,
                    format!("the run left no readable artifact `{}`", arguments.common.artifact),
                )],
                ..Matrix::default()
            })
        }
        _ => bail!(
            "name a MATRIX: only with a token, on the event workflow_run, is there a run to take it from"
        ),
    };
    check_commit(&matrix, event).map_err(|cause| miette!("{cause}"))?;
    if event.is_second_stage() {
        (matrix.planned, matrix.changes) = (false, None);
    }
    let runs = environment::workflow_runs();
    completeness::check_run(&mut matrix, &runs);
    if let Some(plan) = arguments
        .plan
        .load(config)?
        .filter(|_| event.is_second_stage() || arguments.plan.is_given())
    {
        completeness::check(&mut matrix, Some(&plan));
    }
    let results = arguments.common.jobs.as_deref().or(event.text("/workflow_run/conclusion"));
    if let Some(results) = results {
        let run = github.zip(runs.last().copied());
        check_jobs(&mut matrix, Conclusion::of(results, 0), &Endings::default(), run).await;
    }
    Ok(matrix)
}

/// Whether the matrix is of the commit that would get the check.
pub(super) fn check_commit(matrix: &Matrix, event: &Event) -> Result<(), String> {
    let (Some(expected), Some(found)) = (event.commit(), &matrix.origin.commit) else {
        return Ok(());
    };
    let is_of_test_merge =
        !event.is_second_stage() && environment::variable("GITHUB_SHA").as_ref() == Some(found);
    if matrix.origin.is_of(&expected) || is_of_test_merge {
        return Ok(());
    }
    let found = gpumatrix_matrix::text::one_line(found, 64);
    Err(format!("the matrix is of commit {found}, but this run is about {expected}"))
}

/// Holds the matrix to the `conclusion` of the test jobs. `run` is where to ask about them.
pub(super) async fn check_jobs(
    matrix: &mut Matrix,
    conclusion: Conclusion<'_>,
    endings: &Endings,
    run: Option<(&GitHub, u64)>,
) {
    // Only the jobs themselves tell whether it was just a row with no vote that failed.
    let is_in_doubt =
        matches!(conclusion, Conclusion::Failure(_)) && matrix.status() == Status::Passed;
    let jobs = match run {
        Some((github, run)) if is_in_doubt => jobs_of_rows(github, run).await,
        _ => JobsOfRows::NotAsked,
    };
    completeness::check_jobs(matrix, conclusion, &jobs, endings);
}

async fn jobs_of_rows(github: &GitHub, run: u64) -> JobsOfRows {
    let jobs = match github.jobs(run).await {
        Ok(jobs) => jobs,
        Err(error) => return JobsOfRows::Unknown(error.to_string()),
    };
    let mut by_word = HashMap::new();
    for job in &jobs {
        for word in job.words() {
            *by_word.entry(word.to_owned()).or_default() |= job.has_failed();
        }
    }
    JobsOfRows::Failed { count: jobs.iter().filter(|job| job.has_failed()).count(), by_word }
}

pub(super) struct Publisher<'a> {
    pub(super) arguments: &'a PublishArgs,
    pub(super) history: Option<&'a str>,
    pub(super) config: &'a Config,
    pub(super) templates: &'a Templates,
    pub(super) event: &'a Event,
    pub(super) matrix: Matrix,
    /// Whether something that should have been published was not.
    pub(super) has_failed: bool,
}

impl Publisher<'_> {
    pub(super) fn status(&self) -> Status {
        self.matrix.status().max(if self.has_failed { Status::Incomplete } else { Status::Passed })
    }

    pub(super) fn summarize_only(&self) -> miette::Result<()> {
        super::append_to_job_file("GITHUB_STEP_SUMMARY", &self.text(COMMENT_BYTES)?)?;
        say("GITHUB_TOKEN is not set, so only the step summary has the results");
        Ok(())
    }

    fn text(&self, budget: usize) -> miette::Result<String> {
        Ok(self.templates.comment(&self.matrix, budget)?)
    }

    fn keeps_issue(&self) -> bool {
        self.arguments.issue || self.is_of_sweep() && self.arguments.pr.is_none()
    }

    fn is_of_sweep(&self) -> bool {
        self.matrix.origin.event.as_deref() == Some("sweep") && !self.event.is_second_stage()
    }

    async fn morning_report(&self, github: Option<&GitHub>) -> miette::Result<MorningReport<'_>> {
        let of_artifacts = (github.is_some() && is_github_actions())
            .then(|| format!("artifacts:{}", self.arguments.artifact));
        let history =
            self.history.map(str::to_owned).or(history::usual(self.config)).or(of_artifacts);
        let audit =
            super::audit::of_matrix(&self.matrix, history.as_deref(), self.config, github).await?;
        let (body, news) =
            (self.templates.issue(&self.matrix, &audit)?, self.templates.news(&self.matrix)?);
        Ok(MorningReport { key: &self.arguments.name, matrix: &self.matrix, body, news })
    }

    /// One failure does not keep the other places from being told. A refusal is what a fork's token gets.
    fn attempt<T>(&mut self, what: &str, outcome: Result<T, ApiError>) -> Option<T> {
        let note = |error: ApiError| {
            self.has_failed |= !error.is_refusal();
            say(format_args!("{what}: {error}"));
        };
        outcome.map_err(note).ok()
    }

    /// With `baseline_plan`, a matrix that was merged without a baseline gets one.
    pub(super) async fn publish(
        &mut self,
        github: &GitHub,
        baseline_plan: Option<&PlanArgs>,
    ) -> miette::Result<()> {
        let number = match self.arguments.pr {
            Some(number) => Some(number),
            None => self
                .attempt("no pull request was found", self.event.pull_request_number(github).await)
                .flatten(),
        };
        let mut pull = None;
        if let Some(number) = number {
            pull = self
                .attempt("the pull request's head is not known", github.pull_request(number).await);
        }
        if let Some(plan) = baseline_plan {
            self.compare_with_base(github, pull.as_ref(), plan).await?;
        }
        let text = self.text(COMMENT_BYTES)?;
        super::append_to_job_file("GITHUB_STEP_SUMMARY", &text)?;

        let origin = &self.matrix.origin;
        let of_matrix = origin
            .head
            .clone()
            .or(origin.commit.clone())
            .filter(|commit| commit.bytes().all(|byte| byte.is_ascii_alphanumeric()));
        let commit =
            self.event.commit().or(of_matrix).or(pull.as_ref().map(|pull| pull.head.sha.clone()));
        // A sweep's rows are not the gate's, so its result must not take the gate's name.
        let is_gate = !self.keeps_issue() && !self.is_of_sweep();
        if let Some(commit) =
            commit.as_ref().filter(|_| is_gate || self.arguments.name != DEFAULT_KEY)
        {
            let check = Check {
                name: &self.arguments.name,
                commit,
                matrix: &self.matrix,
                summary: &text,
                url: self.event.run_url(&github.repository),
            };
            let outcome = github.put_check(check).await;
            self.attempt("the commit has no check, and the step summary has the results", outcome);
        }
        match (number, &pull) {
            _ if self.keeps_issue() && self.matrix.is_partial => {
                say("--where left rows out of this matrix, so the tracking issue is left as it is");
            }
            _ if self.keeps_issue() && self.matrix.has_spared_cells() => {
                say(
                    "a budget left tests out of this matrix, so the tracking issue is left as it is",
                );
            }
            _ if self.keeps_issue() => {
                let outcome = github.put_issue(self.morning_report(Some(github)).await?).await;
                // Nobody watches a sweep's log, so here a refusal must not pass quietly.
                self.has_failed |= outcome.is_err();
                if let Some(done) = self.attempt("the tracking issue is not up to date", outcome) {
                    say(done);
                }
            }
            (None, _) => say("this run is of no pull request, so there is no comment"),
            (_, Some(pull)) if Some(&pull.head.sha) != commit.as_ref() => {
                say("the pull request has moved on, so its comment is left to the newer run");
            }
            (Some(number), _) => {
                self.comment(github, number, commit.as_deref(), pull.is_some()).await?;
            }
        }
        Ok(())
    }

    async fn compare_with_base(
        &mut self,
        github: &GitHub,
        pull: Option<&PullRequest>,
        plan: &PlanArgs,
    ) -> miette::Result<()> {
        if self.matrix.changes.is_some() || !is_github_actions() && self.is_of_sweep() {
            return Ok(());
        }
        let base = Base::of(&self.matrix, Some(github), self.event, pull).await;
        let search = baseline::artifacts::compare(
            github,
            &self.arguments.artifact,
            base,
            &self.matrix,
            self.config,
        )
        .await
        .map_err(say);
        let plan = plan.load(self.config)?;
        completeness::check_baseline(&mut self.matrix, search, plan.as_ref());
        baseline::misses::note_from_artifacts(github, &self.arguments.artifact, &mut self.matrix)
            .await;
        Ok(())
    }

    async fn comment(
        &mut self,
        github: &GitHub,
        number: u64,
        commit: Option<&str>,
        is_head: bool,
    ) -> miette::Result<()> {
        let marker = Marker { key: self.arguments.name.clone(), stamp: self.event.stamp(commit) };
        let mut text = self.text(COMMENT_BYTES)?;
        let outcome = loop {
            match github.put_comment(number, &marker, &text, is_head).await {
                // A server with a lower limit than GitHub's.
                Err(error)
                    if error.is(422)
                        && let Ok(shorter) = self.text(text.len() / 2) =>
                {
                    text = shorter;
                }
                outcome => break outcome,
            }
        };
        if let Some(posted) =
            self.attempt("there is no comment, and the step summary has the results", outcome)
        {
            say(match posted {
                Posted::Created => format!("commented on pull request {number}"),
                Posted::Edited => format!("edited the comment on pull request {number}"),
                Posted::Unchanged => format!("the comment on pull request {number} is unchanged"),
                Posted::Superseded => {
                    "a later run has written the comment, so it is left alone".into()
                }
            });
        }
        Ok(())
    }
}
