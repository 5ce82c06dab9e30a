//! What `gpumatrix init` writes and says.
//!
//! The files come from the templates in `starter/`, and [`advice`] puts a survey into words.

pub mod advice;

use gpumatrix_matrix::config::Release;
use gpumatrix_matrix::plan::MOST_JOBS;
use gpumatrix_matrix::survey::{Container, FoundMatrix, Rows, WORKFLOWS_FOLDER};
use handlebars::{Handlebars, handlebars_helper};
use serde::Serialize;
use serde_json::json;

const CHECKOUT: &str = "actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1";
/// Where a project keeps its copy of the action.
const ACTION_FOLDER: &str = ".github/actions/gpumatrix";
/// The end of a concurrency group that no two runs of the default branch share.
const OWN_GROUP: &str =
    "${{ github.ref_name == github.event.repository.default_branch && github.run_id }}";
const NIGHTLY_OPTIONS: &str = "--name gpumatrix-nightly --artifact gpumatrix-nightly";

macro_rules! templates {
    ($($name:literal => $file:literal),*) => {
        &[$(($name, include_str!(concat!("../../starter/", $file, ".hbs")))),*]
    };
}

const TEMPLATES: &[(&str, &str)] = templates![
    "config" => "gpumatrix.yml",
    "gpumatrix.yml" => "pull-request.yml",
    "gpumatrix-forks.yml" => "forks.yml",
    "gpumatrix-bot.yml" => "bot.yml",
    "gpumatrix-dispatch.yml" => "dispatch.yml",
    "gpumatrix-nightly.yml" => "nightly.yml",
    "checkout" => "parts/checkout",
    "plan" => "parts/plan",
    "rows" => "parts/rows",
    "test" => "parts/test"
];

pub struct File {
    pub path: String,
    pub contents: String,
}

/// What all files of one project have in common.
pub struct Starter<'a> {
    /// The name of the config's file.
    pub config: &'a str,
    pub release: Option<&'a Release>,
}

/// What the generated workflows must fit.
pub struct Fit<'a> {
    pub default_branch: &'a str,
    pub has_copied_pull_requests: bool,
    pub container: Option<&'a Container>,
    /// The tier of pull requests. `None` is every row.
    pub tier: Option<&'a str>,
    pub rows: RowCounts,
}

pub struct RowCounts {
    pub all: usize,
    pub pull_request: usize,
    pub nightly: usize,
}

/// A test job, and the output of `plan` that is its matrix.
#[derive(Serialize)]
struct MatrixJob {
    job: String,
    output: String,
    rows_before: usize,
}

impl Starter<'_> {
    /// The config of a project that keeps its workflows.
    pub fn config_with(&self, rows: &Rows) -> File {
        self.config(&json!({"rows": rows}))
    }

    /// The config of the generated workflows, which must also name runners and a command.
    pub fn config_for_workflows(&self, matrix_file: Option<&FoundMatrix>) -> File {
        self.config(&json!({"matrix_file": matrix_file}))
    }

    fn config(&self, values: &serde_json::Value) -> File {
        File { path: self.config.to_owned(), contents: self.render("config", values.clone()) }
    }

    /// The copy of the action, where no repository on GitHub is known to have it.
    pub fn action_files(&self) -> Result<Vec<File>, &'static str> {
        let files = [
            ("action.yml", include_str!("../../starter/action/action.yml")),
            ("action/main.mjs", include_str!("../../starter/action/main.mjs")),
        ];
        if self.published_action().is_some() {
            return Ok(Vec::new());
        }
        // They are links, which git can check out as files that hold a path.
        if files.iter().any(|(_, contents)| contents.starts_with("../")) {
            return Err(
                "this gpumatrix was built from a checkout without symbolic links, so it has no copy of the action: give --release a release on GitHub",
            );
        }
        let file = |(name, contents): (&str, &str)| File {
            path: format!("{ACTION_FOLDER}/{name}"),
            contents: contents.to_owned(),
        };
        Ok(files.map(file).into())
    }

    pub fn workflows(&self, fit: &Fit) -> Vec<File> {
        let workflow = |name, rows| {
            self.workflow(
                name,
                json!({
                    "default_branch": fit.default_branch,
                    "has_copied_pull_requests": fit.has_copied_pull_requests,
                    "container": fit.container.map(for_linux_rows),
                    "tier": tier_option(fit.tier),
                    "matrices": matrix_jobs(rows),
                }),
            )
        };
        let mut files = vec![workflow("gpumatrix.yml", fit.rows.pull_request)];
        // A copied pull request is a branch of the repository itself, whose token can comment.
        if !fit.has_copied_pull_requests {
            files.push(self.forks_workflow("gpumatrix", fit.tier));
        }
        files.push(workflow("gpumatrix-bot.yml", 0));
        files.push(workflow("gpumatrix-dispatch.yml", fit.rows.all));
        if fit.rows.nightly > 0 {
            files.push(workflow("gpumatrix-nightly.yml", fit.rows.nightly));
        }
        files
    }

    /// The workflow that comments for forks, after each run of the workflow with the name `followed`.
    pub fn forks_workflow(&self, followed: &str, tier: Option<&str>) -> File {
        // GitHub reads the name as a pattern.
        let escape = |name: String, special| name.replace(special, &format!("\\{special}"));
        let pattern = "\\*?+[]!".chars().fold(followed.to_owned(), escape);
        self.workflow(
            "gpumatrix-forks.yml",
            json!({"followed_workflow": pattern, "tier": tier_option(tier)}),
        )
    }

    fn workflow(&self, name: &str, values: serde_json::Value) -> File {
        File { path: format!("{WORKFLOWS_FOLDER}/{name}"), contents: self.render(name, values) }
    }

    fn published_action(&self) -> Option<String> {
        self.release?.action()
    }

    /// What a step `uses`, where the project is checked out to `folder`: nothing, or a path that ends in a slash.
    fn action_in(&self, folder: &str) -> String {
        self.published_action().unwrap_or_else(|| format!("./{folder}{ACTION_FOLDER}"))
    }

    fn render(&self, name: &str, mut values: serde_json::Value) -> String {
        // Without the network, a tag cannot be turned into its commit.
        let remark = self.published_action().map_or("", |_| " # zizmor: ignore[unpinned-uses]");
        let action_in = |folder| self.action_in(folder) + remark;
        values["action"] = json!(action_in(""));
        values["default_branch_action"] = json!(action_in(".gpumatrix-default/"));
        values["checkout"] = json!(CHECKOUT);
        values["config"] = json!(self.config);
        values["nightly_options"] = json!(NIGHTLY_OPTIONS);
        values["own_group"] = json!(OWN_GROUP);
        values["release"] = json!(self.release.map(Release::url));
        values["version"] = json!(env!("CARGO_PKG_VERSION"));
        registry().render(name, &values).expect("built-in templates render")
    }
}

fn registry() -> Handlebars<'static> {
    handlebars_helper!(scalar: |text: str| yaml(text));
    handlebars_helper!(one_or_list: |texts: Vec<String>| match &texts[..] {
        [text] => yaml(text),
        _ => yaml_list(&texts),
    });
    let mut registry = Handlebars::new();
    registry.register_escape_fn(handlebars::no_escape);
    registry.register_helper("yaml", Box::new(scalar));
    registry.register_helper("yaml_one_or_list", Box::new(one_or_list));
    for (name, source) in TEMPLATES {
        // `${{` is GitHub's, and stays. A checkout on Windows may have given the sources CRLF.
        let source = source.replace("${{", "$\\{{").replace("\r\n", "\n");
        registry.register_template_string(name, source).expect("built-in templates are valid");
    }
    registry
}

/// `text` as a YAML string, in quotes unless it plainly needs none.
fn yaml(text: &str) -> String {
    let is_plain =
        text.trim_start_matches(['.', '/']).starts_with(|c: char| c.is_ascii_alphabetic())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/#=:".contains(c))
            && !text.ends_with(':')
            && !["true", "false", "null", ".inf", ".nan"].contains(&text.to_lowercase().as_str());
    if is_plain { text.to_owned() } else { json!(text).to_string() }
}

fn yaml_list(texts: &[String]) -> String {
    format!("[{}]", texts.iter().map(|text| yaml(text)).collect::<Vec<_>>().join(", "))
}

fn tier_option(tier: Option<&str>) -> String {
    match tier {
        Some(tier) if tier.contains(' ') => format!(" --tier '{tier}'"),
        Some(tier) => format!(" --tier {tier}"),
        None => String::new(),
    }
}

fn matrix_jobs(rows: usize) -> Vec<MatrixJob> {
    let job = |index| {
        let suffix = if index == 0 { String::new() } else { format!("_{}", index + 1) };
        MatrixJob {
            job: format!("test{suffix}"),
            output: format!("matrix{suffix}"),
            rows_before: index * MOST_JOBS,
        }
    };
    (0..rows.div_ceil(MOST_JOBS).max(1)).map(job).collect()
}

/// The project's container, without the settings that only its own workflow can fill in.
fn for_linux_rows(container: &Container) -> Container {
    let fits = |value: &String| {
        !["inputs.", "needs.", "secrets."].iter().any(|context| value.contains(context))
    };
    Container {
        // The runner takes an empty image for no container.
        image: format!(
            "${{{{ matrix.platform == 'linux' && '{}' || '' }}}}",
            container.image.replace('\'', "''")
        ),
        options: container.options.clone().filter(fits),
        env: container.env.iter().filter(|(_, value)| fits(value)).cloned().collect(),
    }
}
