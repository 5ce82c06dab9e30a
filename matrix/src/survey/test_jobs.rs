//! The jobs that seem to run tests, each with the place that its rows come from.

use indexmap::IndexSet;

use super::calls::{self, TestCall};
use super::workflow::{Job, JobMatrix, Workflow};
use super::{FoundMatrix, Repository};

pub(super) struct TestJob<'a> {
    pub(super) workflow: &'a Workflow,
    pub(super) job: &'a Job,
    pub(super) calls: Vec<TestCall>,
    /// The file that the job which computes its matrix names.
    pub(super) matrix_file: Option<FoundMatrix>,
    /// The workflows whose call leads to it.
    reached_through: IndexSet<&'a str>,
}

impl<'a> TestJob<'a> {
    /// The test jobs of all `workflows`. One that calls a workflow of another repository is among them
    /// if it hands that a test script.
    pub(super) fn find(workflows: &'a [Workflow], repository: &Repository) -> Vec<Self> {
        let mut found = Vec::new();
        for workflow in workflows {
            let reached_through = with_all_callers(workflow, workflows);
            for job in &workflow.jobs {
                if called(job).is_some_and(|path| workflows.iter().any(|known| known.path == path))
                {
                    continue;
                }
                let mut calls = calls::of_job(job, &workflow.path, repository);
                // A reusable workflow may be told by its callers what to run.
                if runs_an_input(job) {
                    for (caller, calling) in callers(&workflow.path, workflows) {
                        calls.extend(calls::of_job(calling, &caller.path, repository));
                    }
                }
                let is_named_so = job.may_have_gpu() && job.id.to_lowercase().contains("test");
                if is_named_so || !calls.is_empty() || job.has_action() {
                    found.push(Self {
                        workflow,
                        job,
                        calls,
                        reached_through: reached_through.clone(),
                        matrix_file: matrix_file(job, workflow, repository),
                    });
                }
            }
        }
        found
    }

    /// The jobs of `entry` that stand for this one: itself, or those that call its workflow.
    pub(super) fn callers_in(&self, entry: &'a Workflow) -> Vec<&'a Job> {
        if entry.path == self.workflow.path {
            return vec![self.job];
        }
        let leads_here =
            |job: &&Job| called(job).is_some_and(|path| self.reached_through.contains(path));
        entry.jobs.iter().filter(leads_here).collect()
    }

    /// Whether its steps are in a workflow that is not in this repository, or could not be read.
    pub(super) fn is_elsewhere(&self) -> bool {
        self.job.uses.is_some()
    }

    /// `FILE#JOB`
    pub(super) fn name(&self) -> String {
        format!("{}#{}", self.workflow.path, self.job.id)
    }
}

/// The path of the workflow of this repository that `job` calls.
fn called(job: &Job) -> Option<&str> {
    job.uses.as_ref()?.strip_prefix("./")
}

fn callers<'a>(
    path: &'a str,
    workflows: &'a [Workflow],
) -> impl Iterator<Item = (&'a Workflow, &'a Job)> {
    let jobs =
        workflows.iter().flat_map(|workflow| workflow.jobs.iter().map(move |job| (workflow, job)));
    jobs.filter(move |(_, job)| called(job) == Some(path))
}

/// The paths of `workflow` and of all that call it, through any number of others.
fn with_all_callers<'a>(workflow: &'a Workflow, workflows: &'a [Workflow]) -> IndexSet<&'a str> {
    let mut paths = IndexSet::from([workflow.path.as_str()]);
    let mut next = 0;
    while let Some(&path) = paths.get_index(next) {
        paths.extend(callers(path, workflows).map(|(caller, _)| caller.path.as_str()));
        next += 1;
    }
    paths
}

fn runs_an_input(job: &Job) -> bool {
    let mut scripts = job.steps.iter().filter_map(|step| step.run.as_ref());
    scripts.any(|run| {
        run.text.starts_with("${{ inputs.") || run.text.to_lowercase().contains("inputs_script")
    })
}

fn matrix_file(job: &Job, workflow: &Workflow, repository: &Repository) -> Option<FoundMatrix> {
    let JobMatrix::Output { job: computing, .. } = &job.matrix else { return None };
    let scripts = workflow.job(computing)?.steps.iter().filter_map(|step| step.run.as_ref());
    let words = scripts
        .flat_map(|run| run.text.split(|c: char| c.is_whitespace() || "\"'()<>|;=".contains(c)));
    let named = words
        .filter(|word| super::is_data_file(word))
        .filter_map(|word| repository.file_named(word));
    let files = named.filter_map(|path| FoundMatrix::read(path, repository));
    files.max_by_key(|file| (file.path.contains("matrix"), file.rows))
}
