//! JSON Schemas of the files and outputs that other programs read.

use gpumatrix_matrix::audit::Explanation;
use gpumatrix_matrix::cost::Cost;
use gpumatrix_matrix::facts::FactSheet;
use gpumatrix_matrix::plan::Plan;
use gpumatrix_matrix::report::Record;
use schemars::JsonSchema;
use serde_json::Value;

use crate::json::{AuditSummary, CellResult, Summary};

type Maker = fn() -> Value;

pub const ALL: [(&str, Maker); 9] = [
    ("config", gpumatrix_matrix::config::schema),
    ("facts", of::<FactSheet>),
    ("plan", of::<Plan>),
    ("report", of::<Record>),
    ("summary", of::<Summary>),
    ("cell", of::<Cell>),
    ("audit", of::<AuditSummary>),
    ("cost", of::<Cost>),
    ("explain", of::<Vec<Explanation>>),
];

pub fn named(name: &str) -> Option<Value> {
    ALL.into_iter().find(|&(known, _)| known == name).map(|(_, make)| make())
}

fn of<T: JsonSchema>() -> Value {
    schemars::schema_for!(T).into()
}

/// One test on one row.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "`write_lines` joins these parts itself, for speed")]
struct Cell<'a> {
    suite: String,
    test: String,
    row: String,
    seconds: f64,
    #[schemars(flatten)]
    finding: CellResult<'a>,
}
