//! The steps for the jobs that run tests: the action, `gpumatrix run` before each command, and the suites.

use std::collections::{BTreeMap, BTreeSet};

use gpumatrix_matrix::survey::{AdoptedJob, Adoption, OccasionalStep, Runner, TestCall};
use gpumatrix_matrix::text::some_of;

use super::{Advice, MOST_NAMES, place, short};
use crate::starter::{CHECKOUT, Starter, yaml};

impl Advice {
    pub(super) fn add_action(&mut self, starter: &Starter, jobs: &[AdoptedJob]) {
        let uses = format!("- uses: {}", starter.action_in(""));
        let lacking = jobs.iter().filter(|job| !job.has_action);
        let (plain, special): (Vec<_>, Vec<_>) = lacking.partition(|job| {
            job.elsewhere.is_some()
                || job.has_matrix && job.checkout_line.is_some() && job.checkout_folder.is_none()
        });
        if !plain.is_empty() {
            let mut places: Vec<_> = plain.into_iter().map(checkout_of).collect();
            places.dedup();
            self.step(format!("After the checkout in {}, add:", places.join(" and ")), [uses]);
        }
        for job in special {
            self.add_action_with_inputs(starter, job);
        }
    }

    /// For a job with no matrix, or with no checkout at the top of its workspace.
    fn add_action_with_inputs(&mut self, starter: &Starter, job: &AdoptedJob) {
        let (mut inputs, mut folder) = (Vec::new(), String::new());
        if !job.has_matrix {
            inputs.push(format!("row: {}", yaml(&job.id)));
        }
        if let Some(path) = &job.checkout_folder {
            folder = format!("{}/", path.trim_start_matches("./").trim_end_matches('/'));
            inputs.push(format!("config: {}", yaml(&format!("{folder}{}", starter.config))));
        }
        let mut lines = vec![format!("- uses: {}", starter.action_in(&folder))];
        if !inputs.is_empty() {
            lines.push(format!("  with: {{ {} }}", inputs.join(", ")));
        }
        if job.checkout_line.is_some() {
            self.step(format!("After the checkout in {}, add:", checkout_of(job)), lines);
        } else {
            lines.insert(0, format!("- uses: {CHECKOUT}"));
            self.step(format!("At the start of {}, add:", checkout_of(job)), lines);
        }
    }

    pub(super) fn add_output(&mut self, jobs: &[AdoptedJob]) {
        let output = |value| [format!("matrix: {{ value: \"${{{{ {value} }}}}\" }}")];
        let job = &jobs[0];
        if let Some(value) = &job.output_to_add {
            let text = format!(
                "So that a caller's gate knows the rows, add under `on.workflow_call.outputs` in {}:",
                short(&job.file)
            );
            self.step(text, output(value.as_str()));
        } else if job.elsewhere.is_some() {
            let text = "So that the gate knows the rows, add under that workflow's `on.workflow_call.outputs`, with the job and output that have its matrix:";
            self.step(text, output("jobs.JOB.outputs.OUTPUT"));
        }
    }

    pub(super) fn wrap_calls(&mut self, adoption: &Adoption) {
        let calls = &adoption.calls;
        if calls.is_empty() {
            self.step(
                "No test command was recognised. Put this before yours:",
                ["gpumatrix run --".into()],
            );
        }
        let bare: Vec<_> = calls.iter().filter(|call| !call.is_wrapped).collect();

        if let Some(call) = bare.iter().find(|call| call.is_in_container) {
            let text = format!(
                "{}:{} starts a container. gpumatrix must run inside it, with the job's GITHUB_* and GPUMATRIX_* variables and the folder GPUMATRIX_REPORTS. The job's own `container:` is simpler.",
                short(&call.file),
                call.line
            );
            self.note(text);
        }
        if !bare.is_empty() {
            let junit = if bare.iter().all(|call| call.runner != Runner::Other) {
                ""
            } else {
                " (FILE is the JUnit file that it writes)"
            };
            self.step(
                format!(
                    "These lines seem to run the tests. Put gpumatrix before each command{junit}:"
                ),
                bare.iter().copied().map(wrapped),
            );
            if bare.iter().any(|call| call.runner == Runner::Tox) {
                self.step(
                    "tox hides variables from pytest. In its config, add to those of `[testenv]`:",
                    ["pass_env = GPUMATRIX_*, PYTHONPATH, PYTEST_PLUGINS".into()],
                );
            }
            if bare.iter().any(|call| [Runner::Tox, Runner::Nox].contains(&call.runner)) {
                self.note("Where tox or nox starts no pytest, have it write JUnit, and give `gpumatrix run` that file with `--junit`.");
            }
            for job in adoption.jobs.iter().filter(|job| job.lacks_gpu_label) {
                let text = format!(
                    "`{}` in {} has no GPU label. On a runner without a GPU, `gpumatrix run` needs `--allow-no-gpu`.",
                    job.id,
                    short(&job.file)
                );
                self.note(text);
            }
            if !adoption.sharing_steps.is_empty() {
                let text = format!(
                    "The gate leaves out {}, but the same workflow and script run there, and every job with the action votes. To keep those out, give the action's step an `if` on an input, and put gpumatrix in a script that only the gate's jobs run.",
                    some_of(&adoption.sharing_steps, MOST_NAMES)
                );
                self.note(text);
            }
            if !adoption.sharing_scripts.is_empty() {
                let jobs: Vec<_> =
                    adoption.sharing_scripts.iter().map(|name| short(name)).collect();
                self.note(format!(
                    "The same scripts seem to run in {}, which will need the action too.",
                    some_of(&jobs, MOST_NAMES)
                ));
            }
        }
    }

    pub(super) fn set_suites(&mut self, starter: &Starter, adoption: &Adoption) {
        let (alone, steps): (Vec<_>, Vec<_>) =
            adoption.occasional_steps.iter().partition(|step| step.may_leave_no_report);
        if !alone.is_empty() {
            let text = format!(
                "{} A row on which no step runs tests has no report, and the gate is red. If that can happen, filter the matrix instead, and hand the gate its `rows`.",
                only_if(&alone)
            );
            self.note(text);
        }
        if steps.is_empty() {
            return;
        }
        let names = adoption.calls.iter().map(|call| call.suite.as_deref().unwrap_or("default"));
        let mut suites: BTreeMap<_, _> = names.map(|name| (name, BTreeSet::new())).collect();
        for step in &steps {
            let when = step.when.as_deref().unwrap_or(r#"env("VARIABLE")"#);
            suites.entry(step.suite.as_deref().unwrap_or("NAME")).or_default().insert(when);
        }
        let mut text = format!(
            "{} A run that skips tests of the baseline is red, unless they are a suite with a `when`.",
            only_if(&steps)
        );
        if steps.iter().any(|step| step.suite.is_none()) {
            text += " Give such a step's command `--suite NAME`, with a name of its own.";
        }
        if steps.iter().any(|step| step.when.is_none()) {
            text += " Put the condition's value into a variable of the job, for VARIABLE.";
        }
        let line = |(name, conditions): (&str, BTreeSet<&str>)| {
            if conditions.is_empty() {
                return format!("  {}: {{}}", yaml(name));
            }
            format!("  {}: {{ when: {} }}", yaml(name), Vec::from_iter(conditions).join(" or "))
        };
        self.step(
            format!(
                "{text} In {}, list the suites. Each row must then report all that no `when` rules out:",
                starter.config
            ),
            ["suites:".into()].into_iter().chain(suites.into_iter().map(line)),
        );
    }
}

/// A sentence that says which steps run under which conditions.
fn only_if(steps: &[&OccasionalStep]) -> String {
    let mut places: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for step in steps {
        places.entry(&step.condition).or_default().push(place(&step.file, step.line));
    }
    let clause = |(condition, places): (&String, Vec<String>)| {
        format!("at {} only if `{condition}`", places.join(" and "))
    };
    format!("Tests run {}.", places.into_iter().map(clause).collect::<Vec<_>>().join(", and "))
}

/// Where the job's checkout is, or else the job.
fn checkout_of(job: &AdoptedJob) -> String {
    match (&job.elsewhere, job.checkout_line) {
        (Some(workflow), _) => format!("the test job of {workflow}"),
        (None, Some(line)) => format!("`{}` ({})", job.id, place(&job.file, line)),
        (None, None) => format!("`{}` ({})", job.id, short(&job.file)),
    }
}

/// The call's place, and how its line is to start.
fn wrapped(call: &TestCall) -> String {
    let suite = call.suite.as_ref().map(|name| format!(" --suite {name}"));
    let junit = if call.runner == Runner::Other { " --junit FILE" } else { "" };
    let before = if call.can_exec { "exec " } else { &call.before };
    format!(
        "{}:{}: {before}gpumatrix run{}{junit} -- {} ...",
        short(&call.file),
        call.line,
        suite.unwrap_or_default(),
        call.command
    )
}
