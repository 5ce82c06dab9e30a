//! What `init` prints: what it found, and the numbered steps that are left to do.
//!
//! | Module | Job |
//! |---|---|
//! | [`findings`](mod@findings) | What the survey found |
//! | [`test_jobs`] | The steps for the jobs that run tests |
//! | [`gate`] | The steps for the job that judges them |
//!
//! This file puts the steps in order, and has the notes on a workflow as a whole.

mod findings;
mod gate;
mod test_jobs;

use gpumatrix_matrix::survey::{Adoption, WORKFLOWS_FOLDER};
use gpumatrix_matrix::text::{one_line, some_of};

pub use findings::{DefaultBranch, findings};

use super::{OWN_GROUP, Starter, tier_option, yaml};
use gate::GateKind;

/// The most names in one line.
const MOST_NAMES: usize = 4;

/// A paragraph, and below it the lines to paste.
struct Step {
    text: String,
    lines: Vec<String>,
}

#[derive(Default)]
pub struct Advice {
    steps: Vec<Step>,
    notes: Vec<String>,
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
        if let Some(release) = starter.release {
            let line = format!("release: {}", yaml(release.url()));
            self.step(format!("In {config}, set:"), [line]);
        } else {
            let text = format!(
                "In {config}, set `release` to the URL of the folder with a release's files. Until then, each job needs gpumatrix on its PATH."
            );
            self.step(text, []);
        }
    }

    /// For a config that was kept, and has no rows.
    pub fn set_rows(&mut self, starter: &Starter, adoption: &Adoption) {
        let rows = starter.render("rows", serde_json::json!({"rows": adoption.rows}));
        let lines: Vec<_> = rows.lines().map(str::to_owned).collect();
        if !lines.is_empty() {
            self.step(format!("In {}, add:", starter.config), lines);
        }
    }

    pub fn finish_workflows(&mut self, starter: &Starter, lacks_runners: bool) {
        let config = starter.config;
        if lacks_runners {
            let text = format!(
                "In {config}, give every row a `runs_on`: the workflows take their runners from it."
            );
            self.step(text, []);
        } else {
            let text = format!(
                "In {config}, check the runners' labels under `rows`, and the test command under `suites`."
            );
            self.step(text, []);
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
        let rows = &adoption.rows;
        self.add_action(starter, &adoption.jobs);
        self.add_output(&adoption.jobs);
        if adoption.has_duplicate_rows {
            let text = "Two test jobs have rows with the same keys, which would count as one. Give each job's matrix a key of its own, such as:";
            self.step(text, [format!("job: [{}]", yaml(&adoption.jobs[0].id))]);
        }
        self.wrap_calls(adoption);
        if !has_when {
            self.set_suites(starter, adoption);
        }
        if let Some(gate) = adoption.gate.as_ref().filter(|gate| !gate.is_there) {
            let command = format!("gate{}", tier_option(rows.tier.as_deref()));
            let handed_over =
                rows.handed_over.as_ref().map(|rows| format!("rows: ${{{{ {rows} }}}}"));
            self.add_gate(starter, gate, &command, GateKind::PullRequest, handed_over);
            self.pass_skipped_runs(gate);
        }

        if adoption.gate.is_some() {
            self.add_triggers(adoption, default_branch);
        }
        self.separate_groups(adoption, default_branch);
        self.add_nightly(starter, adoption);
        self.note_risks(adoption);
    }

    fn add_triggers(&mut self, Adoption { entry, .. }: &Adoption, default_branch: &str) {
        if !entry.has_pull_requests {
            self.step(
                format!(
                    "In {}, add under `on`, for a comment on each pull request:",
                    short(&entry.file)
                ),
                ["pull_request:".into()],
            );
        }
        if !entry.has_default_branch {
            let text = format!(
                "{} does not run on {default_branch}, so there is no baseline to tell new failures from old. If it can run there, add under `on.push.branches`:",
                short(&entry.file)
            );
            self.step(text, [format!("- {}", yaml(default_branch))]);
        }
    }

    fn separate_groups(&mut self, adoption: &Adoption, default_branch: &str) {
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
    }

    fn note_risks(&mut self, Adoption { entry, rows, jobs, gate, other_workflows, .. }: &Adoption) {
        for job in jobs {
            let name = format!("`{}` in {}", job.id, short(&job.file));
            if job.fails_fast {
                let text = format!(
                    "{name} lacks `fail-fast: false` under `strategy`, so one failure cancels the other rows."
                );
                self.note(text);
            }
            if job.is_ambiguous {
                let text = format!(
                    "{name} is called more than once. Give each call its own rows, with the action's input `row`."
                );
                self.note(text);
            }
            if let Some(expression) =
                job.continue_on_error.as_ref().filter(|_| rows.optional.is_none())
            {
                let text = format!(
                    "{name} has `continue-on-error: {expression}`. Its rows vote, unless `optional` under `rows` names them."
                );
                self.note(text);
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

fn place(file: &str, line: u32) -> String {
    format!("{}:{line}", short(file))
}

/// A workflow by its file's name alone.
fn short(path: &str) -> &str {
    path.strip_prefix(WORKFLOWS_FOLDER).map_or(path, |rest| rest.trim_start_matches('/'))
}
