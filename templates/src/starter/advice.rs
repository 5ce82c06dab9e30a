//! What `init` prints: what it found, and the numbered steps that are left to do.

use std::collections::{BTreeMap, BTreeSet};

use gpumatrix_matrix::survey::{
    AdoptedJob, Adoption, Gate, Nightly, OccasionalStep, Runner, Survey, TestCall, WORKFLOWS_FOLDER,
};
use gpumatrix_matrix::text::{counted, one_line, some_of};

use super::{CHECKOUT, NIGHTLY_OPTIONS, OWN_GROUP, Starter, tier_option, yaml, yaml_list};

/// The most names in one line.
const MOST_NAMES: usize = 4;

pub struct DefaultBranch {
    pub name: String,
    /// The ref that says so. `None` where the branch is only assumed.
    pub source: Option<String>,
}

/// A paragraph, and below it the lines to paste.
struct Step {
    text: String,
    lines: Vec<String>,
}

/// Where a gate reports.
#[derive(Clone, Copy)]
enum Report {
    Comment,
    Issue,
    /// A run that leaves rows out does not touch the issue.
    Check,
}

#[derive(Default)]
pub struct Advice {
    steps: Vec<Step>,
    notes: Vec<String>,
}

pub fn findings(survey: &Survey, branch: &DefaultBranch) -> String {
    let mut found = vec![match &branch.source {
        Some(source) => format!("default branch: {} (by {source})", branch.name),
        None => format!("default branch: {} (assumed: no remote's HEAD says so)", branch.name),
    }];
    for file in &survey.matrix_files {
        let tiers = if file.tiers.is_empty() {
            String::new()
        } else {
            format!(", under {}", some_of(&Vec::from_iter(&file.tiers), MOST_NAMES))
        };
        found.push(format!("matrix file: {} ({}{tiers})", file.path, counted(file.rows, "row")));
    }
    found.extend(survey.unread.iter().map(|cause| format!("passed over: {cause}")));
    match &survey.adoption {
        None => found.push("no workflow that seems to run tests".into()),
        Some(adoption) => found.extend(about_workflow(adoption)),
    }
    let lines = found.iter().map(|line| format!("  {}\n", one_line(line, 300)));
    format!("Found:\n{}", lines.collect::<String>())
}

fn about_workflow(Adoption { entry, jobs, gate, left_out, .. }: &Adoption) -> Vec<String> {
    let copies = if entry.has_copied_pull_requests {
        "; pull requests are pushed to pull-request/N"
    } else {
        ""
    };
    let mut found =
        vec![format!("test workflow: {} (on {}{copies})", entry.file, entry.events.join(", "))];
    for job in jobs {
        let mut traits = Vec::new();
        traits.extend(job.elsewhere.as_ref().map(|workflow| format!("calls {workflow}")));
        traits.extend(
            job.container.as_ref().map(|image| format!("container {}", one_line(image, 40))),
        );
        traits.extend(
            (!job.shells.is_empty())
                .then(|| format!("shell {}", some_of(&Vec::from_iter(&job.shells), MOST_NAMES))),
        );
        traits.extend(job.continue_on_error.as_ref().map(|_| "continue-on-error".to_owned()));
        let traits =
            if traits.is_empty() { String::new() } else { format!(" ({})", traits.join("; ")) };
        found.push(format!("test job: `{}` in {}{traits}", job.id, short(&job.file)));
    }
    if !left_out.is_empty() {
        found.push(format!(
            "left out, for other rows, no GPU label or `optional` in the name: {}",
            some_of(left_out, MOST_NAMES)
        ));
    }
    let aggregate = gate.as_ref().and_then(|gate| gate.aggregate.as_ref());
    found.extend(aggregate.map(|job| format!("job that sums up the others: `{job}`")));
    found
}

impl Advice {
    pub fn step(&mut self, text: impl Into<String>, lines: impl IntoIterator<Item = String>) {
        self.steps.push(Step { text: text.into(), lines: lines.into_iter().collect() });
    }

    pub fn note(&mut self, text: impl Into<String>) {
        self.notes.push(text.into());
    }

    /// For a config that lacks the release that the workflows are to install.
    pub fn set_release(&mut self, starter: &Starter) {
        let config = starter.config;
        match starter.release {
            Some(release) => self.step(format!("In {config}, set:"), [format!("release: {}", yaml(release.url()))]),
            None => self.step(format!("In {config}, set `release` to the URL of the folder with a release's files. Until then, each job needs gpumatrix on its PATH."), []),
        }
    }

    /// For a config that was kept, and has no rows.
    pub fn set_rows(&mut self, starter: &Starter, adoption: &Adoption) {
        let proposed = starter.config_with(&adoption.rows).contents;
        let lines: Vec<_> = proposed.lines().skip(1).map(str::to_owned).collect();
        if !lines.is_empty() {
            self.step(format!("In {}, add:", starter.config), lines);
        }
    }

    pub fn finish_workflows(&mut self, starter: &Starter, lacks_runners: bool) {
        let config = starter.config;
        if lacks_runners {
            self.step(format!("In {config}, give every row a `runs_on`: the workflows take their runners from it."), []);
        } else {
            self.step(format!("In {config}, check the runners' labels under `rows`, and the test command under `suites`."), []);
        }
        self.step("Add your build steps where the workflows say so.", []);
        self.step("Open a pull request, and make `gpumatrix gate` a required check.", []);
    }

    /// `has_when` says whether a suite of the config has a `when` already.
    pub fn adopt(
        &mut self,
        starter: &Starter,
        adoption: &Adoption,
        default_branch: &str,
        has_when: bool,
    ) {
        let Adoption { entry, rows, .. } = adoption;
        self.add_action(starter, &adoption.jobs);
        self.add_output(&adoption.jobs);
        if adoption.has_twin_rows {
            self.step("Two test jobs have rows with the same keys, which would count as one. Give each job's matrix a key of its own, such as:", [format!("job: [{}]", yaml(&adoption.jobs[0].id))]);
        }
        self.wrap_calls(adoption);
        if !has_when {
            self.set_suites(starter, adoption);
        }
        if let Some(gate) = adoption.gate.as_ref().filter(|gate| !gate.is_there) {
            let command = format!("gate{}", tier_option(rows.tier.as_deref()));
            let handed_over =
                rows.handed_over.as_ref().map(|rows| format!("rows: ${{{{ {rows} }}}}"));
            self.add_gate(starter, gate, &command, Report::Comment, handed_over);
            self.pass_skipped_runs(gate);
        }

        if adoption.gate.is_some() && !entry.has_pull_requests {
            self.step(
                format!(
                    "In {}, add under `on`, for a comment on each pull request:",
                    short(&entry.file)
                ),
                ["pull_request:".into()],
            );
        }
        if adoption.gate.is_some() && !entry.has_default_branch {
            let text = format!(
                "{} does not run on {default_branch}, so there is no baseline to tell new failures from old. If it can run there, add under `on.push.branches`:",
                short(&entry.file)
            );
            self.step(text, [format!("- {}", yaml(default_branch))]);
        }
        for shared in &adoption.shared_groups {
            let harm = if shared.cancels {
                "cancels the one before"
            } else {
                "replaces one that is pending"
            };
            let text = format!(
                "At {}:{}, a run of {default_branch} {harm}, which then is no baseline. Make the concurrency group:",
                short(&shared.file),
                shared.line
            );
            self.step(text, [setting("group", &format!("{}-{OWN_GROUP}", shared.group))]);
        }
        self.add_nightly(starter, adoption);
        self.note_risks(adoption);
    }

    fn add_action(&mut self, starter: &Starter, jobs: &[AdoptedJob]) {
        let uses = format!("- uses: {}", starter.action_in(""));
        let lacking = jobs.iter().filter(|job| !job.has_action);
        let (plain, special): (Vec<_>, Vec<_>) = lacking.partition(|job| {
            job.elsewhere.is_some()
                || job.has_matrix && job.checkout_line.is_some() && job.checkout_folder.is_none()
        });
        let place = |job: &AdoptedJob| match (&job.elsewhere, job.checkout_line) {
            (Some(workflow), _) => format!("the test job of {workflow}"),
            (None, Some(line)) => format!("`{}` ({}:{line})", job.id, short(&job.file)),
            (None, None) => format!("`{}` ({})", job.id, short(&job.file)),
        };
        if !plain.is_empty() {
            let mut places: Vec<_> = plain.into_iter().map(place).collect();
            places.dedup();
            self.step(format!("After the checkout in {}, add:", places.join(" and ")), [uses]);
        }
        for job in special {
            let lacks_checkout = job.checkout_line.is_none();
            let mut lines = Vec::from_iter(lacks_checkout.then(|| format!("- uses: {CHECKOUT}")));
            let folder = job.checkout_folder.as_ref().map(|folder| {
                format!("{}/", folder.trim_start_matches("./").trim_end_matches('/'))
            });
            let action = starter.action_in(folder.as_deref().unwrap_or_default());
            lines.push(format!("- uses: {action}"));
            let mut inputs =
                Vec::from_iter((!job.has_matrix).then(|| format!("row: {}", yaml(&job.id))));
            inputs.extend(
                folder.map(|folder| format!("config: {}", yaml(&(folder + starter.config)))),
            );
            lines.extend(
                (!inputs.is_empty()).then(|| format!("  with: {{ {} }}", inputs.join(", "))),
            );
            let when = if lacks_checkout { "At the start of" } else { "After the checkout in" };
            self.step(format!("{when} {}, add:", place(job)), lines);
        }
    }

    fn add_output(&mut self, jobs: &[AdoptedJob]) {
        let output = |value| [format!("matrix: {{ value: \"${{{{ {value} }}}}\" }}")];
        let job = &jobs[0];
        if let Some(value) = &job.output_to_add {
            self.step(format!("So that a caller's gate knows the rows, add under `on.workflow_call.outputs` in {}:", short(&job.file)), output(value.as_str()));
        } else if job.elsewhere.is_some() {
            let text = "So that the gate knows the rows, add under that workflow's `on.workflow_call.outputs`, with the job and output that have its matrix:";
            self.step(text, output("jobs.JOB.outputs.OUTPUT"));
        }
    }

    fn wrap_calls(&mut self, adoption: &Adoption) {
        let calls = &adoption.calls;
        if calls.is_empty() {
            self.step(
                "No test command was recognised. Put this before yours:",
                ["gpumatrix run --".into()],
            );
        }
        let line = |call: &TestCall| {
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
        };
        let bare: Vec<_> = calls.iter().filter(|call| !call.is_wrapped).collect();

        if let Some(call) = bare.iter().find(|call| call.is_in_container) {
            self.note(format!("{}:{} starts a container. gpumatrix must run inside it, with the job's GITHUB_* and GPUMATRIX_* variables and the folder GPUMATRIX_REPORTS. The job's own `container:` is simpler.", short(&call.file), call.line));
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
                bare.iter().copied().map(line),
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
                self.note(format!("`{}` in {} has no GPU label. On a runner without a GPU, `gpumatrix run` needs `--allow-no-gpu`.", job.id, short(&job.file)));
            }
            if !adoption.sharing_steps.is_empty() {
                self.note(format!("The gate leaves out {}, but the same workflow and script run there, and every job with the action votes. To keep those out, give the action's step an `if` on an input, and put gpumatrix in a script that only the gate's jobs run.", some_of(&adoption.sharing_steps, MOST_NAMES)));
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

    fn add_gate(
        &mut self,
        starter: &Starter,
        gate: &Gate,
        command: &str,
        report: Report,
        rows: Option<String>,
    ) {
        let (writes, purpose, id, required) = match report {
            Report::Comment => {
                (", pull-requests: write", "In", "gpumatrix-gate", ", and make it a required check")
            }
            Report::Issue => (
                ", issues: write",
                "Optional, for a history and an issue of the tier `nightly`: in",
                "gpumatrix-nightly-report",
                "",
            ),
            Report::Check => (
                "",
                "Optional, for a check of the tier `nightly`: in",
                "gpumatrix-nightly-report",
                "",
            ),
        };
        let permissions =
            format!("permissions: {{ actions: read, checks: write, contents: read{writes} }}");
        let results: Vec<_> =
            gate.tests.iter().map(|job| format!("${{{{ needs.{job}.result }}}}")).collect();
        let has_few = gate.aggregate.is_some() && results.len() <= MOST_NAMES;
        let results =
            if has_few { results.join(",") } else { "${{ join(needs.*.result) }}".into() };
        let mut steps =
            Vec::from_iter((!gate.has_checkout).then(|| format!("  - uses: {CHECKOUT}")));
        steps.push(format!("  - uses: {}", starter.action_in("")));
        if rows.is_none() && !command.contains("--where") {
            steps.push(format!("    with: {{ args: {command}, jobs: \"{results}\" }}"));
        } else {
            let inputs = [format!("args: {command}"), format!("jobs: {results}")];
            steps.push("    with:".into());
            steps.extend(inputs.into_iter().chain(rows).map(|input| format!("      {input}")));
        }

        let file = short(&gate.file);
        let Some(aggregate) = &gate.aggregate else {
            let needs = format!("needs: {}", yaml_list(&gate.needs));
            let keys = [
                needs,
                "if: always()".into(),
                "runs-on: ubuntu-latest".into(),
                permissions,
                "steps:".into(),
            ];
            let body = keys.into_iter().chain(steps).map(|line| format!("  {line}"));

            return self.step(
                format!("{purpose} {file}, add this job{required}:"),
                [format!("{id}:")].into_iter().chain(body),
            );
        };
        let needs = if gate.needs.is_empty() {
            String::new()
        } else {
            format!(" Add {} to its `needs`.", gate.needs.join(", "))
        };
        let position =
            if gate.has_checkout { "right after its checkout" } else { "before its own" };
        let text = format!(
            "{purpose} {file}, give `{aggregate}` these permissions, and these steps {position}.{needs}"
        );
        self.step(text, [permissions, "steps:".into()].into_iter().chain(steps));
    }

    fn add_nightly(&mut self, starter: &Starter, adoption: &Adoption) {
        let Some(Nightly { gate, others, filter, is_only_dispatched }) = &adoption.nightly else {
            return;
        };
        if gate.is_there {
            return;
        }
        if *is_only_dispatched {
            let (file, config) = (short(&gate.file), starter.config);
            self.step(
                format!("Optional: {file} is only dispatched, so its runs are no history. If it tests only merged code, add to {config}:"),
                [format!("trusted_dispatch: [{}]", yaml(file))],
            );
        }
        let bare = adoption.other_calls.iter().filter(|call| !call.is_wrapped);
        let places: Vec<_> = bare.map(|call| place(&call.file, call.line)).collect();
        if !places.is_empty() {
            self.note(format!(
                "In the nightly history, a row that runs nothing under gpumatrix is missing. Other test commands are at {}.",
                places.join(", ")
            ));
        }
        if others.is_empty() {
            let command = format!("gate --tier nightly --issue {NIGHTLY_OPTIONS}");
            return self.add_gate(starter, gate, &command, Report::Issue, None);
        }
        let cause = format!(
            "In {}, the rows of {} skip a pull request's test steps, so a gate would miss their reports.",
            short(&gate.file),
            some_of(others, MOST_NAMES)
        );
        if gate.tests.is_empty() {
            return self.note(format!("{cause} A nightly gate needs `gpumatrix run` there too."));
        }
        let condition = filter.as_deref().unwrap_or("CONDITION");
        let command = format!("gate --tier nightly --where '{condition}' {NIGHTLY_OPTIONS}");
        self.add_gate(starter, gate, &command, Report::Check, None);
        self.note(format!(
            "{cause} So `--where` must keep just the rows of {}. Once all rows report, put `--issue` in its place, with `issues: write`.",
            some_of(&gate.tests, MOST_NAMES)
        ));
    }

    fn set_suites(&mut self, starter: &Starter, adoption: &Adoption) {
        let (alone, steps): (Vec<_>, Vec<_>) =
            adoption.occasional_steps.iter().partition(|step| step.may_leave_no_report);
        if !alone.is_empty() {
            self.note(format!("{} A row on which no step runs tests has no report, and the gate is red. If that can happen, filter the matrix instead, and hand the gate its `rows`.", only_if(&alone)));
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

    fn pass_skipped_runs(&mut self, gate: &Gate) {
        let Some(condition) = &gate.condition else { return };
        if let Some(aggregate) = &gate.aggregate {
            let ran: Vec<_> =
                gate.tests.iter().map(|job| format!("needs.{job}.result != 'skipped'")).collect();
            let text = format!(
                "The test jobs have an `if`, and the gate is red when they are skipped. To leave such runs to the other steps of `{aggregate}`, add to the gate's step:"
            );
            return self.step(text, [format!("if: {}", ran.join(" || "))]);
        }
        let needs = if gate.condition_needs.is_empty() {
            String::new()
        } else {
            format!(" (and {} to the job's `needs`)", gate.condition_needs.join(", "))
        };
        let text = format!(
            "The test jobs have an `if`, and the gate is red when they are skipped. If such a run is to pass, add to the gate's step{needs}:"
        );
        // A job that decides on the tests and fails must not pass for a decision to skip them.
        let went_wrong =
            "contains(needs.*.result, 'failure') || contains(needs.*.result, 'cancelled')";
        self.step(text, [setting("if", &format!("{went_wrong} || ({condition})"))]);
    }

    fn note_risks(&mut self, Adoption { entry, rows, jobs, gate, other_workflows, .. }: &Adoption) {
        for job in jobs {
            let name = format!("`{}` in {}", job.id, short(&job.file));
            if job.fails_fast {
                self.note(format!("{name} lacks `fail-fast: false` under `strategy`, so one failure cancels the other rows."));
            }
            if job.is_ambiguous {
                self.note(format!("{name} is called more than once. Give each call its own rows, with the action's input `row`."));
            }
            if let Some(expression) =
                job.continue_on_error.as_ref().filter(|_| rows.optional.is_none())
            {
                self.note(format!("{name} has `continue-on-error: {expression}`. Its rows vote, unless `optional` under `rows` names them."));
            }
        }
        if let Some(optional) = &rows.optional {
            self.note(format!(
                "`optional: {optional}` follows `continue-on-error`: those rows have no vote."
            ));
        }
        if rows.are_unknown {
            self.note("The matrix is computed. List its rows in the config, or hand them to the gate as JSON, in its input `rows`.");
        }
        if gate.is_none() {
            self.note("No workflow here calls this one. For the gate, run `gpumatrix init` in a repository that does.");
        }
        if !other_workflows.is_empty() {
            let names: Vec<_> = other_workflows.iter().map(|path| short(path)).collect();
            self.note(format!(
                "These seem to have test jobs too, and take the same lines: {}.",
                some_of(&names, MOST_NAMES)
            ));
        }
        if entry.filters_paths {
            self.note(format!(
                "{} has a `paths` filter. A required check stays pending where that skips it.",
                short(&entry.file)
            ));
        }
    }

    pub fn note_forks_lack_rows(&mut self) {
        self.note("The workflow for forks holds them to the config's `rows`. Without those, its check is never a success.");
    }

    pub fn note_earlier_workflows(&mut self) {
        self.note("The workflows that were kept are those of an earlier `init`, and still work. For the new ones, delete them and run `init` again.");
    }

    pub fn offer_forks_workflow(&mut self) {
        self.note("A fork's token cannot comment. `gpumatrix init --forks` writes a workflow that does it for them.");
    }

    pub fn text(&self) -> String {
        let mut lines = vec![String::new()];
        lines.push(if self.steps.is_empty() { "No step is left to add." } else { "To do:" }.into());
        for (number, step) in (1..).zip(&self.steps) {
            lines.push(format!("\n{number}. {}", one_line(&step.text, usize::MAX)));
            lines.extend(step.lines.iter().map(|line| format!("     {}", line.replace('\n', " "))));
        }
        if !self.notes.is_empty() {
            lines.push("\nNotes:".into());
            lines.extend(self.notes.iter().map(|note| format!("- {}", one_line(note, usize::MAX))));
        }
        lines.join("\n") + "\n"
    }
}

/// A line of YAML, whose value is in quotes only if it must be.
fn setting(key: &str, value: &str) -> String {
    let starts_plainly = value.starts_with(|c: char| c == '$' || c.is_alphanumeric());
    if starts_plainly && !value.contains(": ") && !value.contains(" #") {
        format!("{key}: {value}")
    } else {
        format!("{key}: {}", yaml(value))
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

fn place(file: &str, line: u32) -> String {
    format!("{}:{line}", short(file))
}

/// A workflow by its file's name alone.
fn short(path: &str) -> &str {
    path.strip_prefix(WORKFLOWS_FOLDER).map_or(path, |rest| rest.trim_start_matches('/'))
}
