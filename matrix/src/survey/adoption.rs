//! Picks the workflow and the test jobs to start with, and works out what each file lacks.
//!
//! The *entry* is the workflow that pull requests start. Its test jobs may be its own, or those of reusable
//! workflows that it calls. A gate can `need` only jobs of the entry, so there the callers stand in for them.

use std::cmp::Reverse;

use indexmap::IndexSet;
use serde::Serialize;

use super::calls::{Runner, TestCall};
use super::suites::{self, OccasionalStep, TestStep};
use super::test_jobs::TestJob;
use super::workflow::{Concurrency, Job, JobMatrix, Workflow};
use super::{FoundMatrix, Repository, translate};

pub struct Adoption {
    pub entry: Entry,
    pub rows: Rows,
    /// Whether two jobs have a row with the same keys, so that one could pass for the other.
    pub has_duplicate_rows: bool,
    pub jobs: Vec<AdoptedJob>,
    pub calls: Vec<TestCall>,
    /// Those in steps that the entry does not ask for, but another caller may.
    pub other_calls: Vec<TestCall>,
    pub occasional_steps: Vec<OccasionalStep>,
    /// Test jobs of the entry whose rows come from elsewhere, that seem to have no GPU, or are named optional.
    pub left_out: Vec<String>,
    /// Where the entry is only ever called: the other workflows that have test jobs.
    pub other_workflows: IndexSet<String>,
    /// Jobs without the action that also run a script which is to call gpumatrix.
    pub sharing_scripts: Vec<String>,
    /// Jobs that are left out, but call the same workflow and script as one that is not, and so would report.
    pub sharing_steps: Vec<String>,
    /// `None` where the entry only ever runs for callers in other repositories.
    pub gate: Option<Gate>,
    pub nightly: Option<Nightly>,
    pub shared_groups: Vec<SharedGroup>,
}

pub struct Entry {
    pub file: String,
    pub name: String,
    pub events: Vec<String>,
    pub has_pull_requests: bool,
    pub has_copied_pull_requests: bool,
    /// Whether a fork's pull request starts it, with a token that cannot comment.
    pub has_forks: bool,
    pub has_default_branch: bool,
    pub filters_paths: bool,
}

#[derive(Default, Serialize)]
pub struct Rows {
    /// A matrix file, or each `FILE#JOB` that has a literal matrix.
    pub files: Vec<String>,
    /// The jobs without a matrix, each of which is a row.
    pub ids: Vec<String>,
    pub tier: Option<String>,
    /// The condition of the rows that are allowed to fail.
    pub optional: Option<String>,
    /// Where the config can have no rows: the expression that gives them to the gate.
    pub handed_over: Option<String>,
    /// Whether a job computes them in a way that neither a file nor one output shows.
    pub are_unknown: bool,
}

pub struct AdoptedJob {
    pub file: String,
    pub id: String,
    /// The workflow of another repository that has its steps.
    pub elsewhere: Option<String>,
    pub checkout_line: Option<u32>,
    /// Where the checkout goes, if not to the top of the workspace.
    pub checkout_folder: Option<String>,
    pub has_action: bool,
    pub has_matrix: bool,
    /// Whether its runners are known, and no label of theirs hints at a GPU.
    pub lacks_gpu_label: bool,
    /// Whether its workflow is called several times, while its own matrix does not tell the calls apart.
    pub is_ambiguous: bool,
    /// The value of an output that its reusable workflow needs, for the caller's gate to learn the rows.
    pub output_to_add: Option<String>,
    pub container: Option<String>,
    pub shells: IndexSet<String>,
    pub fails_fast: bool,
    pub continue_on_error: Option<String>,
}

pub struct Gate {
    pub file: String,
    pub is_there: bool,
    /// The job that already sums up the others, and can take the gate's steps.
    pub aggregate: Option<String>,
    pub has_checkout: bool,
    /// The jobs that run the tests, or call the workflows that do.
    pub tests: Vec<String>,
    /// The jobs that the gate must need, less those that the aggregate does.
    pub needs: Vec<String>,
    /// The `if` under which the test jobs run, where they all have the same.
    pub condition: Option<String>,
    /// The jobs whose outputs that `if` reads, and that the gate would not need otherwise.
    pub condition_needs: Vec<String>,
}

/// A scheduled or dispatched workflow that runs the same jobs on the tier `nightly`.
pub struct Nightly {
    /// It needs only the callers that take all test steps that the entry's take.
    pub gate: Gate,
    /// The callers that take other steps, so that their rows would have no report.
    pub others: Vec<String>,
    /// The condition of the rows that the gate's jobs run, where their inputs show it.
    pub filter: Option<String>,
    /// Its artifacts are then no history, unless the config trusts it.
    pub is_only_dispatched: bool,
}

/// A concurrency group in which one run of the default branch ends another.
#[derive(PartialEq, Eq, Hash)]
pub struct SharedGroup {
    pub file: String,
    pub line: u32,
    pub group: String,
    pub cancels: bool,
}

impl Adoption {
    pub(super) fn propose(
        workflows: &[Workflow],
        test_jobs: &[TestJob],
        repository: &Repository,
    ) -> Option<Self> {
        let default_branch = &repository.default_branch;
        let reached_from =
            |entry| test_jobs.iter().filter(move |test| !test.callers_in(entry).is_empty());
        let entry = workflows
            .iter()
            .filter(|entry| reached_from(entry).next().is_some())
            .min_by_key(|entry| {
                let triggers = &entry.triggers;
                Reverse((
                    triggers.events != ["workflow_call"],
                    triggers.has_pull_requests() || triggers.has_push_to(default_branch),
                    reached_from(entry).any(|test| test.job.may_have_gpu() || test.is_elsewhere()),
                    triggers.has_pull_requests() && !triggers.filters_paths,
                    reached_from(entry).count(),
                ))
            })?;
        let reached: Vec<_> = reached_from(entry).collect();
        let chosen = Chosen { workflows, entry, jobs: choose(&reached) };
        let others = reached.iter().filter(|test| !chosen.has(test));
        let left_out: IndexSet<_> =
            others.flat_map(|test| test.callers_in(entry)).map(|job| job.id.clone()).collect();
        let (mut calls, other_calls): (Vec<_>, _) =
            chosen.calls().into_iter().partition(|call| chosen.asks_for(call));
        suites::name(&mut calls);
        let steps = chosen.jobs.iter().flat_map(|test| TestStep::all_of(test, &calls, repository));
        let steps: Vec<_> = steps.filter(|step| chosen.takes(step)).collect();
        let (occasional_steps, nightly) =
            (suites::occasional_steps(&steps), chosen.nightly(&steps));
        let rows = chosen.rows();
        let is_only_called = entry.triggers.events == ["workflow_call"];
        Some(Self {
            entry: Entry::of(entry, default_branch),
            has_duplicate_rows: has_duplicate_rows(&rows, repository),
            rows,
            jobs: chosen.jobs.iter().map(|test| chosen.describe(test)).collect(),
            calls,
            other_calls,
            occasional_steps,
            left_out: left_out.into_iter().collect(),
            other_workflows: test_jobs
                .iter()
                .map(|test| test.workflow.path.clone())
                .filter(|path| is_only_called && *path != entry.path)
                .collect(),
            sharing_scripts: test_jobs
                .iter()
                .filter(|test| chosen.shares_a_script_with(test))
                .map(TestJob::name)
                .collect(),
            sharing_steps: reached
                .iter()
                .filter(|test| {
                    !chosen.has(test) && chosen.jobs.iter().any(|own| has_same_steps(own, test))
                })
                .map(|test| test.job.id.clone())
                .collect(),
            gate: (!is_only_called).then(|| chosen.gate(entry, &chosen.callers_in(entry))),
            nightly,
            shared_groups: if is_only_called { Vec::new() } else { chosen.shared_groups() },
        })
    }
}

impl Entry {
    fn of(workflow: &Workflow, default_branch: &str) -> Self {
        let triggers = &workflow.triggers;
        Self {
            file: workflow.path.clone(),
            name: workflow.name.clone(),
            events: triggers.events.clone(),
            has_pull_requests: triggers.has_pull_requests(),
            has_copied_pull_requests: triggers.has_copied_pull_requests(),
            has_forks: triggers.has("pull_request"),
            has_default_branch: triggers.has_push_to(default_branch),
            filters_paths: triggers.filters_paths,
        }
    }
}

/// The jobs that one plan can cover: those of one matrix file, or else those whose rows can be read from
/// their workflow, or else one whose matrix is computed.
fn choose<'a>(reached: &[&'a TestJob<'a>]) -> Vec<&'a TestJob<'a>> {
    let mut jobs = reached.to_vec();
    let mut prefer = |is_better: &dyn Fn(&TestJob) -> bool| {
        if jobs.iter().any(|test| is_better(test)) {
            jobs.retain(|test| is_better(test));
        }
    };
    prefer(&|test| test.job.may_have_gpu() || test.is_elsewhere());
    prefer(&|test| !test.job.is_named_optional());
    let largest =
        reached.iter().filter_map(|test| test.matrix_file.as_ref()).max_by_key(|file| file.rows);
    prefer(&|test| {
        test.matrix_file
            .as_ref()
            .zip(largest)
            .is_some_and(|(own, largest)| own.path == largest.path)
    });
    prefer(&|test| {
        !test.is_elsewhere() || test.calls.iter().any(|call| call.runner == Runner::Pytest)
    });
    prefer(&|test| !is_computed(test));
    if is_computed(jobs[0]) {
        let first = jobs[0];
        let has_same_rows = |test: &&TestJob| {
            test.workflow.path == first.workflow.path
                && matches!(test.job.matrix, JobMatrix::Output { .. })
                && test.job.matrix == first.job.matrix
        };
        // The reports of the same steps will be among the first one's, so the gate must wait for them too.
        jobs.retain(|test| {
            test.name() == first.name() || has_same_rows(test) || has_same_steps(first, test)
        });
    }
    jobs
}

/// Whether both call one workflow of another repository, and reach one test command through it.
fn has_same_steps(first: &TestJob, second: &TestJob) -> bool {
    first.is_elsewhere()
        && first.job.uses == second.job.uses
        && first.calls.iter().any(|call| second.calls.contains(call))
}

/// Whether only a run of the workflow can tell the job's rows.
fn is_computed(test: &TestJob) -> bool {
    let is_written_out = matches!(test.job.matrix, JobMatrix::None | JobMatrix::Literal);
    test.is_elsewhere() || test.matrix_file.is_none() && !is_written_out
}

struct Chosen<'a> {
    workflows: &'a [Workflow],
    entry: &'a Workflow,
    /// Never empty.
    jobs: Vec<&'a TestJob<'a>>,
}

impl<'a> Chosen<'a> {
    fn has(&self, test: &TestJob) -> bool {
        self.jobs.iter().any(|chosen| chosen.name() == test.name())
    }

    fn matrix_file(&self) -> Option<&FoundMatrix> {
        self.jobs[0].matrix_file.as_ref()
    }

    fn callers_in(&self, workflow: &'a Workflow) -> Vec<&'a Job> {
        let callers: Vec<_> = self.jobs.iter().flat_map(|test| test.callers_in(workflow)).collect();
        workflow.jobs.iter().filter(|job| callers.iter().any(|other| other.id == job.id)).collect()
    }

    fn rows(&self) -> Rows {
        if is_computed(self.jobs[0]) {
            let handed_over = self
                .output_with_rows()
                .map(|(job, output)| format!("needs.{job}.outputs.{output}"));
            return Rows { are_unknown: handed_over.is_none(), handed_over, ..Rows::default() };
        }
        let allowed_to_fail =
            the_same(self.jobs.iter().map(|test| test.job.continue_on_error.as_deref()));
        let mut rows =
            Rows { optional: allowed_to_fail.and_then(translate::optional), ..Rows::default() };
        if let Some(file) = self.matrix_file() {
            rows.files.push(file.path.clone());
            rows.tier = self.tier(file);
            return rows;
        }
        for test in &self.jobs {
            match test.job.matrix {
                JobMatrix::None => rows.ids.push(test.job.id.clone()),
                _ => rows.files.push(test.name()),
            }
        }
        rows
    }

    /// The job of the entry, and its output, that have the computed rows.
    fn output_with_rows(&self) -> Option<(&str, &str)> {
        let test = self.jobs[0];
        match &test.job.matrix {
            _ if test.is_elsewhere() => Some((&self.callers_in(self.entry)[0].id, "matrix")),
            JobMatrix::Output { job, output } if test.workflow.path == self.entry.path => {
                Some((job, output))
            }
            JobMatrix::Output { .. } => Some((&self.callers_in(self.entry)[0].id, "matrix")),
            _ => None,
        }
    }

    /// The tier that the entry seems to run: one that it hands to a called workflow or that the job which
    /// reads the file names, or else `pull-request`.
    fn tier(&self, file: &FoundMatrix) -> Option<String> {
        let inputs: Vec<_> =
            self.callers_in(self.entry).into_iter().flat_map(|job| job.inputs.values()).collect();
        let handed = file.tiers.iter().find(|tier| inputs.iter().any(|input| input.text == **tier));
        let test = self.jobs[0];
        let steps =
            test.job.needs.iter().filter_map(|id| test.workflow.job(id)).flat_map(|job| &job.steps);
        let scripts: Vec<_> = steps.filter_map(|step| step.run.as_ref()).collect();
        let named =
            || file.tiers.iter().find(|tier| scripts.iter().any(|run| run.text.contains(*tier)));
        handed.or(file.tiers.get("pull-request")).or_else(named).cloned()
    }

    fn describe(&self, test: &'a TestJob<'a>) -> AdoptedJob {
        let (job, callers) = (test.job, test.callers_in(self.entry));
        let is_called = test.workflow.path != self.entry.path;
        let is_called_often =
            is_called && (callers.len() > 1 || callers[0].matrix != JobMatrix::None);
        let needs_output = is_computed(test)
            && (is_called || self.entry.triggers.events == ["workflow_call"])
            && !test.workflow.outputs.iter().any(|name| name == "matrix");
        let scripts = job.steps.iter().filter(|step| step.run.is_some());
        let shells = scripts.filter_map(|step| step.shell.as_ref()?.split_whitespace().next());
        AdoptedJob {
            file: test.workflow.path.clone(),
            id: job.id.clone(),
            elsewhere: job.uses.clone(),
            checkout_line: job.checkout().map(|step| step.line),
            checkout_folder: job.checkout().and_then(|step| step.path.clone()),
            has_action: job.has_action(),
            has_matrix: job.matrix != JobMatrix::None || test.is_elsewhere(),
            lacks_gpu_label: !job.may_have_gpu() && !test.is_elsewhere(),
            is_ambiguous: is_called_often && test.matrix_file.is_none(),
            output_to_add: match &job.matrix {
                JobMatrix::Output { job, output } if needs_output => {
                    Some(format!("jobs.{job}.outputs.{output}"))
                }
                _ => None,
            },
            container: job.container.as_ref().map(|container| container.image.clone()),
            shells: shells.map(str::to_owned).collect(),
            fails_fast: job.matrix != JobMatrix::None && job.fails_fast,
            continue_on_error: job.continue_on_error.clone(),
        }
    }

    fn calls(&self) -> Vec<TestCall> {
        let mut calls: Vec<_> = self.jobs.iter().flat_map(|test| test.calls.clone()).collect();
        calls.sort_by_key(|call| {
            (call.file.starts_with(super::WORKFLOWS_FOLDER), call.file.clone(), call.line)
        });
        calls.dedup();
        calls
    }

    /// Whether the entry's inputs let the call's step run, as far as they show.
    fn asks_for(&self, call: &TestCall) -> bool {
        let Some((name, value)) = &call.demanded_input else { return true };
        let test = self.jobs.iter().find(|test| test.workflow.path == call.file);
        let Some(test) = test.filter(|test| test.workflow.path != self.entry.path) else {
            return true;
        };
        test.callers_in(self.entry)
            .iter()
            .any(|caller| may_give(caller, test.workflow, name, value))
    }

    /// Whether the entry's inputs let the step run, as far as they show.
    fn takes(&self, step: &TestStep) -> bool {
        step.test.workflow.path == self.entry.path
            || step.test.callers_in(self.entry).iter().any(|caller| lets_run(caller, step))
    }

    fn shares_a_script_with(&self, other: &TestJob) -> bool {
        let is_shared = |call: &TestCall| self.jobs.iter().any(|test| test.calls.contains(call));
        // The action goes into the workflow that both call.
        let has_same_workflow =
            |test: &&TestJob| test.is_elsewhere() && test.job.uses == other.job.uses;
        !self.has(other)
            && !other.job.has_action()
            && !self.jobs.iter().any(has_same_workflow)
            && other.calls.iter().any(is_shared)
    }

    fn gate(&self, workflow: &'a Workflow, tests: &[&Job]) -> Gate {
        let mut needs: IndexSet<_> = tests.iter().map(|job| job.id.as_str()).collect();
        if is_computed(self.jobs[0]) {
            needs.extend(self.output_with_rows().map(|(job, _)| job));
        }
        let is_aggregate = |job: &&Job| {
            job.condition.as_deref() == Some("always()")
                && !job.steps.is_empty()
                && job.matrix == JobMatrix::None
                && !job.may_have_gpu()
                && !needs.contains(job.id.as_str())
                && tests.iter().any(|test| job.needs.contains(&test.id))
        };
        let aggregate = workflow.jobs.iter().filter(is_aggregate).max_by_key(|job| job.needs.len());
        let is_new =
            |id: &&str| aggregate.is_none_or(|job| !job.needs.iter().any(|needed| needed == id));
        let condition = the_same(tests.iter().map(|job| job.condition.as_deref()));
        let condition = condition.filter(|text| !["always()", "!cancelled()"].contains(text));
        let is_read =
            |id: &&str| condition.is_some_and(|text| text.contains(&format!("needs.{id}.")));
        let read = workflow.jobs.iter().map(|job| job.id.as_str()).filter(is_read);
        Gate {
            file: workflow.path.clone(),
            is_there: workflow.jobs.iter().any(Job::has_gate),
            aggregate: aggregate.map(|job| job.id.clone()),
            has_checkout: aggregate.is_some_and(|job| {
                job.checkout()
                    .is_some_and(|step| step.line == job.steps[0].line && step.path.is_none())
            }),
            tests: tests.iter().map(|job| job.id.clone()).collect(),
            condition_needs: read
                .filter(is_new)
                .filter(|id| !needs.contains(id))
                .map(str::to_owned)
                .collect(),
            needs: needs.into_iter().filter(is_new).map(str::to_owned).collect(),
            condition: condition.map(str::to_owned),
        }
    }

    /// `steps` are the test steps that the entry takes.
    fn nightly(&self, steps: &[TestStep]) -> Option<Nightly> {
        self.matrix_file()?.tiers.get("nightly")?;
        let runs_the_jobs = |workflow: &&'a Workflow| {
            workflow.path != self.entry.path && !self.callers_in(workflow).is_empty()
        };
        let candidates: Vec<_> = self.workflows.iter().filter(runs_the_jobs).collect();
        let scheduled = candidates.iter().find(|it| it.triggers.has("schedule"));
        let dispatched = candidates.iter().find(|it| it.triggers.events == ["workflow_dispatch"]);
        let workflow = *scheduled.or(dispatched)?;
        let takes_all = |caller: &&Job| {
            let is_called = |step: &&TestStep| {
                step.test.callers_in(workflow).iter().any(|job| job.id == caller.id)
            };
            steps.iter().filter(is_called).all(|step| lets_run(caller, step))
        };
        let (same, others): (Vec<_>, Vec<_>) =
            self.callers_in(workflow).into_iter().partition(takes_all);
        let filter_of =
            |job: &&Job| job.inputs.values().find_map(|input| translate::row_filter(&input.text));
        let filters: Option<IndexSet<_>> = same.iter().map(filter_of).collect();
        Some(Nightly {
            gate: self.gate(workflow, &same),
            others: others.iter().map(|job| job.id.clone()).collect(),
            filter: filters.map(|filters| Vec::from_iter(filters).join(" or ")),
            is_only_dispatched: scheduled.is_none(),
        })
    }

    fn shared_groups(&self) -> Vec<SharedGroup> {
        let mut groups = vec![(self.entry, &self.entry.concurrency)];
        groups.extend(
            self.callers_in(self.entry).into_iter().map(|job| (self.entry, &job.concurrency)),
        );
        for test in &self.jobs {
            groups.extend([
                (test.workflow, &test.workflow.concurrency),
                (test.workflow, &test.job.concurrency),
            ]);
        }
        let shared = groups.into_iter().filter_map(|(workflow, concurrency)| {
            let Concurrency { group, line, cancels } = concurrency.as_ref()?;
            let is_of_one_run = ["github.run_id", "github.run_number", "github.sha"]
                .iter()
                .any(|unique| group.contains(unique));
            (!is_of_one_run).then(|| SharedGroup {
                file: workflow.path.clone(),
                line: *line,
                group: group.clone(),
                cancels: *cancels,
            })
        });
        shared.collect::<IndexSet<_>>().into_iter().collect()
    }
}

/// Whether the input `name` of the workflow that `caller` calls can be `value`.
fn may_give(caller: &Job, workflow: &Workflow, name: &str, value: &str) -> bool {
    let given = caller.inputs.get(name).map(|input| &input.text).or(workflow.defaults.get(name));
    given.is_some_and(|given| given == value || given.contains("${{"))
}

fn lets_run(caller: &Job, TestStep { test, step, .. }: &TestStep) -> bool {
    step.demanded_input().is_none_or(|(name, value)| may_give(caller, test.workflow, &name, &value))
}

fn has_duplicate_rows(rows: &Rows, repository: &Repository) -> bool {
    let mut ids = IndexSet::new();
    rows.files.iter().flat_map(|file| repository.rows_of(file)).any(|row| !ids.insert(row.id))
}

/// The text that all have.
fn the_same<'a>(mut texts: impl Iterator<Item = Option<&'a str>>) -> Option<&'a str> {
    let first = texts.next()??;
    texts.all(|text| text == Some(first)).then_some(first)
}
