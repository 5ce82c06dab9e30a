//! The parts of a GitHub workflow file that a survey needs. Whatever is missing or of another shape is left empty.

use std::path::Path;

use indexmap::IndexMap;
use serde::Serialize;

use super::triggers::Triggers;
use crate::diagnostic::line_of;
use crate::yaml::{Document, Node, Shape};

pub(super) struct Workflow {
    pub(super) path: String,
    /// What `workflow_run` knows it by: its `name`, or else its path.
    pub(super) name: String,
    pub(super) triggers: Triggers,
    /// The defaults of the inputs that it takes from a caller.
    pub(super) defaults: IndexMap<String, String>,
    /// The names of the outputs that it gives to a caller.
    pub(super) outputs: Vec<String>,
    pub(super) concurrency: Option<Concurrency>,
    pub(super) jobs: Vec<Job>,
}

pub(super) struct Job {
    pub(super) id: String,
    pub(super) needs: Vec<String>,
    /// Its `if`, without `${{ }}`.
    pub(super) condition: Option<String>,
    /// The reusable workflow that it calls in place of steps.
    pub(super) uses: Option<String>,
    /// What it gives to that workflow, by name.
    pub(super) inputs: IndexMap<String, Script>,
    /// All labels, as written.
    pub(super) runs_on: String,
    pub(super) matrix: JobMatrix,
    pub(super) fails_fast: bool,
    pub(super) continue_on_error: Option<String>,
    pub(super) container: Option<Container>,
    pub(super) concurrency: Option<Concurrency>,
    pub(super) steps: Vec<Step>,
}

#[derive(PartialEq)]
pub(super) enum JobMatrix {
    None,
    Literal,
    /// `${{ fromJSON(needs.JOB.outputs.OUTPUT) }}`, as the whole matrix or as its `include`.
    Output {
        job: String,
        output: String,
    },
    /// Any other that has an expression in it.
    Computed,
}

pub(super) struct Step {
    pub(super) line: u32,
    pub(super) condition: Option<String>,
    pub(super) uses: Option<String>,
    /// The input `args`.
    pub(super) args: Option<String>,
    /// The input `path`, which for a checkout is its folder.
    pub(super) path: Option<String>,
    pub(super) run: Option<Script>,
    /// Its own, or the default of the job or the workflow.
    pub(super) shell: Option<String>,
    pub(super) working_directory: Option<String>,
}

/// Commands, and the line of their file on which they start.
pub(super) struct Script {
    pub(super) text: String,
    pub(super) line: u32,
}

#[derive(Clone, Serialize)]
pub struct Container {
    pub image: String,
    pub options: Option<String>,
    pub env: Vec<(String, String)>,
}

pub(super) struct Concurrency {
    pub(super) group: String,
    pub(super) line: u32,
    /// Whether `cancel-in-progress` is plainly true. Even without it, a newer run replaces a pending one.
    pub(super) cancels: bool,
}

impl Workflow {
    /// `Err` says why `source` is no workflow.
    pub(super) fn parse(path: &str, source: &str) -> Result<Self, String> {
        let tree =
            Document::new(Path::new(path), source).tree().map_err(|error| error.to_string())?;
        let jobs = entries(tree.get("jobs"));
        if jobs.is_empty() {
            return Err(format!("{path}: it has no `jobs`"));
        }
        let on = tree.get("on").ok_or_else(|| format!("{path}: it has no `on`"))?;
        let outputs = entries(at(on, &["workflow_call", "outputs"]));
        let inputs = entries(at(on, &["workflow_call", "inputs"])).into_iter();
        Ok(Self {
            path: path.to_owned(),
            defaults: inputs
                .filter_map(|(name, input)| Some((name.to_owned(), text(input, &["default"])?)))
                .collect(),
            name: text(&tree, &["name"]).unwrap_or_else(|| path.to_owned()),
            triggers: Triggers::read(on),
            outputs: outputs.into_iter().map(|(name, _)| name.to_owned()).collect(),
            concurrency: Concurrency::of(&tree),
            jobs: jobs.into_iter().map(|(id, job)| Job::read(id, job, &tree, source)).collect(),
        })
    }

    pub(super) fn job(&self, id: &str) -> Option<&Job> {
        self.jobs.iter().find(|job| job.id == id)
    }
}

impl Job {
    fn read(id: &str, job: &Node, workflow: &Node, source: &str) -> Self {
        let step = |step: &Node| {
            let setting = |key| {
                let default = |level| text(level, &["defaults", "run", key]);
                text(step, &[key]).or_else(|| default(job)).or_else(|| default(workflow))
            };
            Step {
                line: step.line,
                condition: text(step, &["if"]).map(|text| bare_expression(&text)),
                uses: text(step, &["uses"]),
                args: text(step, &["with", "args"]),
                path: text(step, &["with", "path"]),
                run: step.get("run").and_then(|run| Script::read(run, source)),
                shell: setting("shell"),
                working_directory: setting("working-directory"),
            }
        };
        let expression = |key| text(job, &[key]).map(|text| bare_expression(&text));
        let inputs = entries(job.get("with")).into_iter();
        Self {
            id: id.to_owned(),
            needs: scalars(job.get("needs")),
            condition: expression("if"),
            uses: text(job, &["uses"]),
            inputs: inputs
                .filter_map(|(name, value)| Some((name.to_owned(), Script::read(value, source)?)))
                .collect(),
            runs_on: scalars(job.get("runs-on")).join(" "),
            matrix: at(job, &["strategy", "matrix"]).map_or(JobMatrix::None, JobMatrix::read),
            fails_fast: text(job, &["strategy", "fail-fast"]).is_none_or(|value| value == "true"),
            continue_on_error: expression("continue-on-error").filter(|value| value != "false"),
            container: job.get("container").and_then(Container::read),
            concurrency: Concurrency::of(job),
            steps: job.get("steps").map_or(&[][..], Node::items).iter().map(step).collect(),
        }
    }

    /// Whether its labels hint at a GPU.
    pub(super) fn may_have_gpu(&self) -> bool {
        let labels = self.runs_on.to_lowercase();
        ["gpu", "cuda", "nvidia", "self-hosted"].iter().any(|hint| labels.contains(hint))
    }

    /// Whether its id says that nobody waits for it.
    pub(super) fn is_named_optional(&self) -> bool {
        self.id.split(['-', '_']).any(|word| word == "optional")
    }

    pub(super) fn checkout(&self) -> Option<&Step> {
        let is_checkout = |action: &String| action.starts_with("actions/checkout@");
        self.steps.iter().find(|step| step.uses.as_ref().is_some_and(is_checkout))
    }

    /// Whether a step uses our action without `args`, and so gathers the job's reports.
    pub(super) fn has_action(&self) -> bool {
        self.steps.iter().any(|step| step.is_our_action() && step.args.is_none())
    }

    pub(super) fn has_gate(&self) -> bool {
        self.steps.iter().any(|step| step.runs_command("gate") || step.runs_command("publish"))
    }
}

impl Step {
    fn is_our_action(&self) -> bool {
        self.uses.as_ref().is_some_and(|action| action.contains("/gpumatrix"))
    }

    /// The input and its value, where its `if` demands `inputs.NAME == 'VALUE'`.
    pub(super) fn demanded_input(&self) -> Option<(String, String)> {
        let condition = self.condition.as_ref().filter(|condition| !condition.contains("||"))?;
        condition.split("&&").find_map(|part| {
            let (name, value) = part.trim().strip_prefix("inputs.")?.split_once("==")?;
            let value = value.trim().strip_prefix('\'')?.strip_suffix('\'')?;
            Some((name.trim().to_owned(), value.to_owned()))
        })
    }

    /// Whether it runs this command of ours, through the action or the shell.
    pub(super) fn runs_command(&self, command: &str) -> bool {
        let first_argument = self.args.as_ref().and_then(|args| args.split_whitespace().next());
        self.is_our_action() && first_argument == Some(command)
            || self
                .run
                .as_ref()
                .is_some_and(|run| run.text.contains(&format!("gpumatrix {command}")))
    }
}

impl JobMatrix {
    fn read(matrix: &Node) -> Self {
        if !scalars(Some(matrix)).iter().any(|value| value.contains("${{")) {
            return Self::Literal;
        }
        let whole = match entries(Some(matrix))[..] {
            [("include", rows)] => rows,
            _ => matrix,
        };
        let expression = bare_expression(whole.text().unwrap_or_default());
        let output = || {
            let (function, argument) = expression.strip_suffix(')')?.split_once('(')?;
            let (job, output) = argument.trim().strip_prefix("needs.")?.split_once(".outputs.")?;
            let is_name = output.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
            (function.eq_ignore_ascii_case("fromJSON") && is_name)
                .then(|| Self::Output { job: job.to_owned(), output: output.to_owned() })
        };
        output().unwrap_or(Self::Computed)
    }
}

impl Script {
    fn read(node: &Node, source: &str) -> Option<Self> {
        let text = node.text().ok()?.trim();
        // The text of a block starts below its `|`.
        let offset = source.get(node.span.start..)?.find(text.lines().next()?);
        let offset = offset.filter(|&offset| offset < node.span.len());
        let line =
            offset.map_or(node.line, |offset| line_of(source, node.span.start + offset) as u32);
        Some(Self { text: text.to_owned(), line })
    }
}

impl Container {
    fn read(node: &Node) -> Option<Self> {
        let variables = entries(node.get("env")).into_iter();
        Some(Self {
            image: text(node, &[]).or_else(|| text(node, &["image"]))?,
            options: text(node, &["options"]),
            env: variables
                .filter_map(|(name, value)| Some((name.to_owned(), text(value, &[])?)))
                .collect(),
        })
    }
}

impl Concurrency {
    fn of(workflow_or_job: &Node) -> Option<Self> {
        let node = workflow_or_job.get("concurrency")?;
        let group = node.get("group").unwrap_or(node);
        Some(Self {
            group: text(group, &[])?.trim().to_owned(),
            line: group.line,
            cancels: text(node, &["cancel-in-progress"]).as_deref() == Some("true"),
        })
    }
}

fn at<'a>(node: &'a Node, keys: &[&str]) -> Option<&'a Node> {
    keys.iter().try_fold(node, |node, key| node.get(key))
}

fn text(node: &Node, keys: &[&str]) -> Option<String> {
    at(node, keys)?.text().ok().map(str::to_owned)
}

fn entries(node: Option<&Node>) -> Vec<(&str, &Node)> {
    let entries = node.and_then(|node| node.entries().ok()).unwrap_or_default();
    entries.iter().filter_map(|(key, value)| Some((key.text().ok()?, value))).collect()
}

/// Every single value at or under `node`.
pub(super) fn scalars(node: Option<&Node>) -> Vec<String> {
    let Some(node) = node else { return Vec::new() };
    if let Ok(text) = node.text() {
        return vec![text.to_owned()];
    }
    match &node.shape {
        Shape::List(items) => items.iter().flat_map(|item| scalars(Some(item))).collect(),
        Shape::Map(entries) => entries.iter().flat_map(|(_, value)| scalars(Some(value))).collect(),
        _ => Vec::new(),
    }
}

/// An expression on one line, without the `${{ }}` that may surround it.
fn bare_expression(text: &str) -> String {
    let text = text.trim();
    let inner = text.strip_prefix("${{").and_then(|rest| rest.strip_suffix("}}")).unwrap_or(text);
    inner.lines().map(str::trim).collect::<Vec<_>>().join(" ").trim().to_owned()
}
