//! The jobs that seem to run tests, each with the place that its rows come from.

use super::calls::{self, TestCall};
use super::workflow::{Job, JobMatrix, Workflow};
use super::{FoundMatrix, Repository};

/// GitHub connects no more levels of workflows, and so a loop of calls ends.
const MOST_LEVELS: usize = 10;

pub(super) struct TestJob<'a> {
    pub(super) workflow: &'a Workflow,
    pub(super) job: &'a Job,
    pub(super) calls: Vec<TestCall>,
    /// The file that the job which computes its matrix names.
    pub(super) matrix_file: Option<FoundMatrix>,
}

impl<'a> TestJob<'a> {
    /// The test jobs of all `workflows`. One that calls a workflow of another repository is among them
    /// if it hands that a test script.
    pub(super) fn find(workflows: &'a [Workflow], repository: &Repository) -> Vec<Self> {
        let mut found = Vec::new();
        for workflow in workflows {
            for job in workflow.jobs.iter().filter(|job| called(job, workflows).is_none()) {
                let mut calls = calls::of_job(job, &workflow.path, repository);
                // A reusable workflow may be told by its callers what to run.
                for caller in workflows {
                    let calls_this = |job: &&Job| {
                        called(job, workflows).is_some_and(|called| called.path == workflow.path)
                    };
                    for calling in
                        caller.jobs.iter().filter(calls_this).filter(|_| runs_an_input(job))
                    {
                        calls.extend(calls::of_job(calling, &caller.path, repository));
                    }
                }
                let is_named_so = job.may_have_gpu() && job.id.to_lowercase().contains("test");
                if is_named_so || !calls.is_empty() || job.has_action() {
                    found.push(Self {
                        workflow,
                        job,
                        calls,
                        matrix_file: matrix_file(job, workflow, repository),
                    });
                }
            }
        }
        found
    }

    /// The jobs of `entry` that stand for this one: itself, or those that call its workflow.
    pub(super) fn stand_ins(&self, entry: &'a Workflow, workflows: &[Workflow]) -> Vec<&'a Job> {
        if entry.path == self.workflow.path {
            return vec![self.job];
        }
        let mut leading_here = vec![self.workflow.path.as_str()];
        let leads_here = |job: &Job, paths: &[&str]| {
            called(job, workflows).is_some_and(|called| paths.contains(&called.path.as_str()))
        };
        for _ in 0..MOST_LEVELS {
            let callers = workflows
                .iter()
                .filter(|workflow| workflow.jobs.iter().any(|job| leads_here(job, &leading_here)));
            leading_here = callers
                .map(|workflow| workflow.path.as_str())
                .chain([self.workflow.path.as_str()])
                .collect();
        }
        entry.jobs.iter().filter(|job| leads_here(job, &leading_here)).collect()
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

/// The workflow of this repository that `job` calls.
fn called<'a>(job: &Job, workflows: &'a [Workflow]) -> Option<&'a Workflow> {
    let path = job.uses.as_ref()?.strip_prefix("./")?;
    workflows.iter().find(|workflow| workflow.path == path)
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
