//! Tells GitHub of a matrix, for `publish` and `gate`: the step summary, the check, and a comment or the tracking issue.

use gpumatrix_host::console::say;
use gpumatrix_host::environment::is_github_actions;
use gpumatrix_matrix::config::{Config, parse_name};
use gpumatrix_matrix::matrix::Matrix;
use gpumatrix_matrix::verdict::Status;
use gpumatrix_templates::markdown::{COMMENT_BYTES, Templates};

use crate::github::artifacts::MATRIX_ARTIFACT;
use crate::github::checks::Check;
use crate::github::comments::{Marker, Posted};
use crate::github::event::{Event, PullRequest};
use crate::github::issue::MorningReport;
use crate::github::{ApiError, GitHub};
use crate::history;

const DEFAULT_KEY: &str = "gpumatrix";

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

/// The pull request that is to get the comment, as far as it is known.
pub(super) struct Target {
    number: Option<u64>,
    pub(super) pull: Option<PullRequest>,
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

    pub(super) fn text(&self, budget: usize) -> miette::Result<String> {
        Ok(self.templates.comment(&self.matrix, budget)?)
    }

    pub(super) fn keeps_issue(&self) -> bool {
        self.arguments.issue || self.is_of_sweep() && self.arguments.pr.is_none()
    }

    pub(super) fn is_of_sweep(&self) -> bool {
        self.matrix.origin.event.as_deref() == Some("sweep") && !self.event.is_second_stage()
    }

    pub(super) async fn morning_report(
        &self,
        github: Option<&GitHub>,
    ) -> miette::Result<MorningReport<'_>> {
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

    pub(super) async fn target(&mut self, github: &GitHub) -> Target {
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
        Target { number, pull }
    }

    pub(super) async fn publish(&mut self, github: &GitHub, target: Target) -> miette::Result<()> {
        let Target { number, pull } = target;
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
