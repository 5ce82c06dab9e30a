//! Answers `/gpumatrix` comments. It runs from the default branch, and never runs a pull request's code.

use gpumatrix_host::console::say;
use gpumatrix_host::{block_on, environment};
use gpumatrix_matrix::audit::{Evidence, explain};
use gpumatrix_matrix::completeness;
use gpumatrix_matrix::condition::Condition;
use gpumatrix_matrix::config::{Config, check_name, parse_name};
use gpumatrix_matrix::plan::Plan;
use gpumatrix_matrix::verdict::Status;
use gpumatrix_templates::reply::Reply;
use miette::miette;
use serde_json::{Value, json};

use crate::baseline::{self, Base};
use crate::github::GitHub;
use crate::github::artifacts::MATRIX_ARTIFACT;
use crate::github::comments::Marker;
use crate::github::event::{Event, PullRequest, is_commit};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The workflow that `/gpumatrix run` dispatches, with the inputs `sha`, `pr` and `where`
    #[arg(long, value_name = "FILE", default_value = "gpumatrix-dispatch.yml", value_parser = parse_name)]
    workflow: String,
}

pub(crate) fn execute(arguments: &Args, config: &Config) -> miette::Result<Status> {
    let event = Event::from_environment();
    let comment = event
        .text("/comment/body")
        .ok_or_else(|| miette!("`bot` needs the event issue_comment, in GITHUB_EVENT_PATH"))?;
    let is_new_on_pull_request = event.text("/action") == Some("created")
        && event.payload["issue"]["pull_request"].is_object();
    let (first, request) = split_word(comment.trim_start().lines().next().unwrap_or_default());
    if first != "/gpumatrix"
        || !is_new_on_pull_request
        || event.text("/comment/user/type") == Some("Bot")
    {
        say("this comment is not a command");
        return Ok(Status::Passed);
    }
    block_on(async {
        let github = GitHub::required()?;
        if !may_write(&github, event.text("/comment/user/login").unwrap_or_default()).await? {
            say("the comment's author has no write access, so it gets no answer");
            return Ok(Status::Passed);
        }
        let number = event.number("/issue/number").unwrap_or_default();
        let bot = Bot {
            pull: github.pull_request(number).await?,
            github: &github,
            event: &event,
            config,
            number,
        };
        let reply = match split_word(request) {
            ("explain", test) if !test.is_empty() => bot.explain(test.trim_matches('`')).await?,
            ("run", rest) if !rest.is_empty() => {
                bot.run(&arguments.workflow, split_word(rest)).await?
            }
            _ => Reply::Usage,
        };
        let marker = Marker {
            key: format!("reply-{}", event.number("/comment/id").unwrap_or_default()),
            stamp: <_>::default(),
        };
        github
            .put_comment(number, &marker, &super::templates(config)?.reply(&reply)?, true)
            .await?;
        Ok(Status::Passed)
    })
}

fn split_word(text: &str) -> (&str, &str) {
    text.trim()
        .split_once(char::is_whitespace)
        .map_or((text.trim(), ""), |(word, rest)| (word, rest.trim()))
}

/// The payload's `author_association` would let in members who can only read.
async fn may_write(github: &GitHub, login: &str) -> miette::Result<bool> {
    if check_name(login).is_err() {
        return Ok(false);
    }
    match github.get::<Value>(&github.route(format!("collaborators/{login}/permission"))).await {
        Ok(answer) => {
            Ok(["admin", "write", "owner"].iter().any(|&level| answer["permission"] == level))
        }
        Err(error) if error.is(404) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

struct Bot<'a> {
    github: &'a GitHub,
    event: &'a Event,
    config: &'a Config,
    number: u64,
    pull: PullRequest,
}

impl Bot<'_> {
    async fn explain(&self, test: &str) -> miette::Result<Reply> {
        let head = &self.pull.head.sha;
        let artifacts = self
            .github
            .artifacts("actions", MATRIX_ARTIFACT, 1, |artifact| artifact.is_from_commit(head))
            .await?;
        let Some(mut matrix) = self.github.first_matrix(&artifacts).await else {
            return Ok(Reply::NoMatrix { commit: head.clone() });
        };
        // The matrix is the pull request's own claim.
        let plan = self.config.plan(matrix.tier.as_deref()).or_else(|_| self.config.plan(None));
        completeness::check(&mut matrix, plan.ok().flatten().as_ref());
        let mut evidence = Evidence::default();
        let base = Base::of(&matrix, Some(self.github), self.event, Some(&self.pull)).await;
        let visit = &mut |baseline| evidence.add(baseline);
        let search = baseline::artifacts::compare(
            self.github,
            MATRIX_ARTIFACT,
            base,
            &matrix,
            self.config,
            visit,
        );
        if let Err(cause) = search.await {
            say(format_args!("the answer lacks a baseline: {cause}"));
        }
        evidence.add(matrix);
        let (explanations, total) = explain(&evidence.sorted(), test, super::explain::MOST_TESTS);
        Ok(Reply::Explained {
            asked: test.to_owned(),
            explanations,
            total,
            now: environment::now(),
        })
    }

    async fn run(&self, workflow: &str, (commit, filter): (&str, &str)) -> miette::Result<Reply> {
        // A short id is easy to collide with, and a push after the review must not get onto the hardware.
        if !is_commit(commit) || !commit.eq_ignore_ascii_case(&self.pull.head.sha) {
            return Ok(Reply::NotHead { head: self.pull.head.sha.clone() });
        }
        let filter = Some(filter.trim_matches('`')).filter(|text| !text.is_empty());
        let filter = match filter
            .map(|text| Condition::parse(text, &self.config.vocabulary()))
            .transpose()
        {
            Ok(filter) => filter,
            Err(error) => {
                return Ok(Reply::BadCondition { message: error.message, help: error.help });
            }
        };
        let plan = Plan::new(&self.config.rows, &[], None, filter.as_ref())
            .map_err(|cause| miette!("{cause}"))?;
        let rows: Vec<_> =
            plan.rows.into_iter().filter(|row| !row.runs_on.is_empty()).map(|row| row.id).collect();
        if !rows.is_empty() {
            let inputs = json!({"sha": self.pull.head.sha, "pr": self.number.to_string(), "where": format!("row.id in {}", json!(rows))});
            let branch =
                self.event.text("/repository/default_branch").unwrap_or(&self.pull.base.branch);
            self.github
                .post_once(
                    &self.github.route(format!("actions/workflows/{workflow}/dispatches")),
                    &json!({"ref": branch, "inputs": inputs}),
                )
                .await?;
        }
        Ok(Reply::Dispatched { commit: self.pull.head.sha.clone(), rows })
    }
}
