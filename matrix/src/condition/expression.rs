//! A regular expression that can be compared and stored.

use std::sync::{Arc, OnceLock};

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Every report carries every rule, and few of them ever meet a failure. So it is compiled only when it is used.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
#[schemars(with = "String", description = "A regular expression.")]
pub struct Expression {
    text: String,
    compiled: Arc<OnceLock<Option<Regex>>>,
}

impl Expression {
    /// Compiles it once, only to see that it is not too large.
    pub fn new(text: &str) -> Result<Self, String> {
        Regex::new(text).map_err(refusal)?;
        Ok(Self { text: text.to_owned(), compiled: Arc::default() })
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn is_match(&self, text: &str) -> bool {
        let compiled = self.compiled.get_or_init(|| Regex::new(&self.text).ok());
        compiled.as_ref().is_some_and(|regex| regex.is_match(text))
    }
}

fn refusal(error: impl std::fmt::Display) -> String {
    let cause = error.to_string();
    let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
    format!("not a regular expression: {cause}")
}

impl PartialEq for Expression {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl From<Expression> for String {
    fn from(expression: Expression) -> Self {
        expression.text
    }
}

impl TryFrom<String> for Expression {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        regex_syntax::parse(&text).map_err(refusal)?;
        Ok(Self { text, compiled: Arc::default() })
    }
}
