//! Markdown, through handlebars templates that a project can override one by one.
//!
//! `{{value}}` is always safe: anything but a number becomes a code span, in which GitHub sees no
//! mention, link or HTML. Only our own prose is written with `{{{three braces}}}`.

use gpumatrix_matrix::matrix::Matrix;
use gpumatrix_matrix::text::{for_log, one_line, suggestion, with_commas};
use handlebars::{Context, Handlebars, Helper, HelperResult, Output, RenderContext};
use serde::Serialize;
use serde_json::Value;

use crate::view::{Limits, Viewer};

/// Fits a comment, an issue and a check run's summary, with room for a marker.
pub const COMMENT_BYTES: usize = 64_000;

macro_rules! templates {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../markdown/", $name, ".hbs")))),*]
    };
}

const BUILT_IN: &[(&str, &str)] = templates![
    "comment", "failures", "cause", "problems", "remark", "added", "rows", "grid", "fixed",
    "drift", "issue", "news", "audit", "reply", "cost"
];

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum TemplateError {
    #[error("a template cannot be rendered: {0}")]
    Render(#[from] handlebars::RenderError),
    #[error("the template `{0}` is longer than {1} bytes even with every list empty")]
    TooLong(&'static str, usize),
}

pub struct Templates(Handlebars<'static>);

impl Templates {
    pub fn built_in() -> Self {
        let mut registry = Handlebars::new();
        registry.register_escape_fn(code);
        for (name, format) in [
            ("cell", cell as fn(&Value) -> String),
            ("fence", fence),
            ("list", list),
            ("cell_list", cell_list),
            ("link", link),
            ("number", number),
        ] {
            let helper = move |helper: &Helper,
                               _: &Handlebars,
                               _: &Context,
                               _: &mut RenderContext,
                               out: &mut dyn Output|
                  -> HelperResult {
                Ok(out.write(
                    &helper.param(0).map(|parameter| format(parameter.value())).unwrap_or_default(),
                )?)
            };
            registry.register_helper(name, Box::new(helper));
        }
        for (name, source) in BUILT_IN.iter().chain(&[("page", include_str!("../html/page.hbs"))]) {
            // A checkout on Windows may have given the sources CRLF.
            registry
                .register_template_string(name, source.replace("\r\n", "\n"))
                .expect("built-in templates are valid");
        }
        Self(registry)
    }

    /// Replaces the built-in template `name`.
    pub fn replace(&mut self, name: &str, source: &str) -> Result<(), String> {
        if !self.0.has_template(name) {
            let help = suggestion(name, BUILT_IN.iter().map(|&(name, _)| name));
            return Err(format!("there is no template `{name}`: {help}"));
        }
        self.0
            .register_template_string(name, source.replace("\r\n", "\n"))
            .map_err(|error| error.to_string())
    }

    /// The PR comment, in at most `budget` bytes.
    pub fn comment(&self, matrix: &Matrix, budget: usize) -> Result<String, TemplateError> {
        self.fitted("comment", budget, |limits| Viewer { matrix, limits }.view())
    }

    pub(crate) fn render(
        &self,
        name: &str,
        view: &impl Serialize,
    ) -> Result<String, TemplateError> {
        Ok(self.0.render(name, view)?)
    }

    /// Sheds whole entries until the text fits, so that no cut lands inside a fence or `<details>`.
    pub(crate) fn fitted<V: Serialize>(
        &self,
        name: &'static str,
        budget: usize,
        view: impl Fn(Limits) -> V,
    ) -> Result<String, TemplateError> {
        for limits in Limits::LEVELS {
            let text = for_log(&self.render(name, &view(limits))?);
            if text.len() <= budget {
                return Ok(text);
            }
        }
        Err(TemplateError::TooLong(name, budget))
    }
}

fn longest_run_of_backticks(text: &str) -> usize {
    text.split(|c| c != '`').map(str::len).max().unwrap_or(0)
}

fn code(text: &str) -> String {
    if text.bytes().all(|byte| byte.is_ascii_digit()) && text.len() < 7 {
        return text.to_owned();
    }
    let text = one_line(text, 2000);
    match longest_run_of_backticks(&text) {
        _ if text.is_empty() => text,
        0 => format!("`{text}`"),
        run => format!("{0} {text} {0}", "`".repeat(run + 1)),
    }
}

fn text_of(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// In a table, a pipe splits the cell even inside a code span.
fn cell(value: &Value) -> String {
    code(text_of(value)).replace('|', "\\|")
}

fn fence(value: &Value) -> String {
    let text = gpumatrix_matrix::text::visible(text_of(value));
    format!("{0}text\n{text}\n{0}", "`".repeat(longest_run_of_backticks(&text).max(2) + 1))
}

/// A `Few` of names: `a`, `b` and 3 more.
fn list(few: &Value) -> String {
    let names: Vec<_> =
        few["shown"].as_array().into_iter().flatten().map(|name| code(text_of(name))).collect();
    match few["more"].as_u64().unwrap_or(0) {
        0 => names.join(", "),
        _ => format!("{} and {} more", names.join(", "), number(&few["more"])),
    }
}

fn cell_list(few: &Value) -> String {
    list(few).replace('|', "\\|")
}

fn number(value: &Value) -> String {
    with_commas(value.as_u64().unwrap_or(0) as usize)
}

/// Only an issue on GitHub becomes a link: a rule can come from anyone's pull request.
fn link(value: &Value) -> String {
    let is_name = |name: &str| {
        !name.starts_with('.')
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    };
    let path: Vec<_> =
        text_of(value).strip_prefix("https://github.com/").unwrap_or_default().split('/').collect();
    match path[..] {
        [owner, name, "issues" | "pull", number]
            if is_name(owner) && is_name(name) && number.parse::<u32>().is_ok() =>
        {
            format!("<{}>", text_of(value))
        }
        _ => code(text_of(value)),
    }
}
