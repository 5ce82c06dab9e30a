//! What the bot says.

use gpumatrix_matrix::audit::Explanation;
use serde_json::json;

use crate::explanation::views;
use crate::markdown::{COMMENT_BYTES, TemplateError, Templates};
use crate::view::{Few, line};

pub enum Reply {
    Usage,
    /// The commit that was asked for is not the pull request's head, spelled in full.
    NotHead {
        head: String,
    },
    BadCondition {
        message: String,
        help: Option<String>,
    },
    Dispatched {
        commit: String,
        rows: Vec<String>,
    },
    NoMatrix {
        commit: String,
    },
    Explained {
        asked: String,
        explanations: Vec<Explanation>,
        total: usize,
        now: u64,
    },
}

impl Templates {
    pub fn reply(&self, reply: &Reply) -> Result<String, TemplateError> {
        self.fitted("reply", COMMENT_BYTES, |limits| match reply {
            Reply::Usage => json!({"usage": true}),
            Reply::NotHead { head } => json!({"not_head": {"head": head}}),
            Reply::BadCondition { message, help } => json!({"mistake": {"message": message, "help": help}}),
            Reply::Dispatched { commit, rows } => json!({"dispatched": {"commit": commit, "rows": Few::of(rows, limits.rows, |row| line(row))}}),
            Reply::NoMatrix { commit } => json!({"no_matrix": {"commit": commit}}),
            Reply::Explained { asked, explanations, total, now } => json!({"explained": {"asked": asked, "tests": views(explanations, *total, *now, limits)}}),
        })
    }
}
