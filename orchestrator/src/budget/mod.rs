//! Gives a plan its budget: decides whether one applies, and gathers what `gpumatrix_matrix::budget` needs.
//!
//! Whatever cannot be found out makes it a full run, which is always right and only costs more.

mod diff;
mod past;
mod run;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use gpumatrix_host::console::say;
use gpumatrix_host::{block_on, load};
use gpumatrix_matrix::budget::{self, ChangedFiles, Experience, Request};
use gpumatrix_matrix::config::Config;
use gpumatrix_matrix::plan::{Allotment, Budget, Plan};
use gpumatrix_matrix::report::Origin;

use self::run::{FULL_RUN_LABEL, Run};
use crate::history;

#[derive(clap::Args)]
#[command(next_help_heading = "Budget")]
pub(crate) struct BudgetArgs {
    /// Run only what this allows: a share of the full cost such as 25%, or a time over all rows [default: the config's, for --tier]
    #[arg(long, value_name = "SHARE|TIME")]
    budget: Option<Budget>,
    /// Learn from there: a folder, s3://BUCKET/PREFIX or artifacts:[NAME] [default: the config's, or else in a workflow the artifacts]
    #[arg(long, value_name = "PLACE")]
    history: Option<String>,
    /// Take each cell's last result and time from this matrix first
    #[arg(long, value_name = "MATRIX")]
    baseline: Option<PathBuf>,
    /// Tests in files that changed since this commit run everywhere [default: the pull request's base]
    #[arg(long, value_name = "REV")]
    since: Option<String>,
    /// The same seed gives the same plan [default: the pull request's number, or else the commit]
    #[arg(long, value_name = "TEXT")]
    seed: Option<String>,
    /// Learn from only the latest N runs [default: all]
    #[arg(long, value_name = "N")]
    last: Option<NonZeroUsize>,
}

/// Why everything runs, though there is a budget.
#[derive(Debug, thiserror::Error)]
enum FullRun {
    #[error("the config's budget is not for the default branch or a merge queue")]
    DefaultBranch,
    #[error("the pull request has the label `{FULL_RUN_LABEL}`")]
    Labelled,
    #[error("there is no history; name one with --history")]
    NoPlace,
    #[error(transparent)]
    NoHistory(#[from] budget::NoHistory),
    #[error("{0}")]
    Unknown(String),
}

impl BudgetArgs {
    /// Gives the plan an allotment, if a budget applies and spares anything.
    pub(crate) fn apply(&self, plan: &mut Plan, config: &Config) -> miette::Result<()> {
        let configured = plan.tier.as_ref().and_then(|tier| config.budgets.get(tier));
        let Some(&budget) = self.budget.as_ref().or(configured) else {
            self.say_if_one_was_meant(plan, config);
            return Ok(());
        };
        if plan.rows.is_empty() {
            return Ok(());
        }
        match self.allot(budget, self.budget.is_none(), plan, config)? {
            Ok(allotment) if allotment.spares_any() => plan.allotment = Some(allotment),
            Ok(_) => say("everything runs: the budget and its guarantees leave no cell to spare"),
            Err(why) => say(format_args!("everything runs: {why}")),
        }
        Ok(())
    }

    /// A budget that does not apply costs money and fails nothing, so nobody would notice.
    fn say_if_one_was_meant(&self, plan: &Plan, config: &Config) {
        let letters = |name: &str| name.to_lowercase().replace(['-', '_'], "");
        let tier = plan.tier.as_deref().unwrap_or_default();
        if let Some(near) = config.budgets.keys().find(|name| letters(name) == letters(tier)) {
            say(format_args!("everything runs: the config's budget is for `{near}`, not `{tier}`"));
        } else if config.budgets.is_empty() && (self.since.is_some() || self.seed.is_some()) {
            say("everything runs: neither --budget nor the config gives a budget");
        }
    }

    /// The cells of a full run, as far as the history knows them.
    pub(crate) fn known_cells(
        &self,
        plan: &Plan,
        config: &Config,
    ) -> miette::Result<Option<Allotment>> {
        let all = self.allot(Budget::Percent(100.0), false, plan, config)?;
        Ok(all.map_err(|why| say(format_args!("no cell can be named: {why}"))).ok())
    }

    /// The outer error is a mistake in the arguments.
    fn allot(
        &self,
        budget: Budget,
        is_of_config: bool,
        plan: &Plan,
        config: &Config,
    ) -> miette::Result<Result<Allotment, FullRun>> {
        let given_changes = self.since.as_deref().map(diff::since).transpose()?;
        let baseline = self.baseline.as_deref().map(load::matrix).transpose()?;
        block_on(async {
            let run = Run::find().await?;
            let is_queued = run.event.name == "merge_group";
            // Work that is not committed yet is no proposal either, if it is on the default branch.
            let committed = Origin { uncommitted: None, ..run.origin.clone() };
            if is_of_config && (is_queued || committed.is_of_default_branch()) {
                return Ok(Err(FullRun::DefaultBranch));
            } else if is_of_config && run.has_label() {
                return Ok(Err(FullRun::Labelled));
            }
            let of_workflow = run.github.as_ref().map(|_| "artifacts:".to_owned());
            let place = self.history.clone().or(history::usual(config)).or(of_workflow);
            if place.is_none() && baseline.is_none() {
                return Ok(Err(FullRun::NoPlace));
            }
            let learning = past::Learning::new(plan, config, &run, self.last);
            Ok(match learning.from(baseline, place.as_deref()).await {
                Ok(experience) => {
                    self.choose(budget, &experience, given_changes, &run, plan, config).await
                }
                Err(cause) => Err(FullRun::Unknown(format!("the history cannot be read: {cause}"))),
            })
        })
    }

    async fn choose(
        &self,
        budget: Budget,
        experience: &Experience,
        given_changes: Option<Vec<String>>,
        run: &Run,
        plan: &Plan,
        config: &Config,
    ) -> Result<Allotment, FullRun> {
        let paths = match (given_changes, run.origin.pull_request) {
            (Some(paths), _) => Some(paths),
            (None, Some(number)) => {
                let paths = diff::of_pull_request(run, number, &experience.commits).await;
                Some(paths.map_err(|cause| {
                    FullRun::Unknown(format!("what changed is not known: {cause}"))
                })?)
            }
            (None, None) => diff::from_history(&experience.commits),
        };
        let changed = paths.as_ref().map_or_else(ChangedFiles::unknown, |paths| {
            let below = diff::tests_below_conftests(paths);
            ChangedFiles::new(paths.iter().chain(&below).map(String::as_str))
        });
        let commit = run.origin.commit.as_deref();
        let number = run.origin.pull_request.map(|number| number.to_string());
        let seed = self.seed.as_deref().or(number.as_deref()).or(commit).unwrap_or_default();
        let allotment = budget::allot(
            experience,
            plan,
            config,
            &Request { budget, seed, commit, changed: &changed },
        )?;
        if allotment.is_over_budget() {
            say_why_every_row_starts(paths.as_deref());
        }
        Ok(Allotment { head: run.origin.head.clone(), ..allotment })
    }
}

fn say_why_every_row_starts(changed: Option<&[String]>) {
    let Some(changed) = changed else {
        return say("every row starts a job, because what changed is not known; give --since");
    };
    if let Some(path) = changed.iter().find(|path| ChangedFiles::may_hold_tests(path)) {
        say(format_args!("every row starts a job, because {path} may have new tests"));
    }
}
