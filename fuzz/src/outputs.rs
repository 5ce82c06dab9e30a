//! Puts what was read through everything that shows or stores it.

use std::sync::LazyLock;

use gpumatrix_matrix::audit::{self, AuditOptions, Evidence, Sources};
use gpumatrix_matrix::config::Config;
use gpumatrix_matrix::matrix::{Changes, Matrix};
use gpumatrix_matrix::verdict::Status;
use gpumatrix_templates::annotations::annotations;
use gpumatrix_templates::findings::Audit;
use gpumatrix_templates::markdown::{COMMENT_BYTES, Templates};
use gpumatrix_templates::{explanation, json, text};

use crate::SAMPLE;

static TEMPLATES: LazyLock<Templates> = LazyLock::new(Templates::built_in);

pub(crate) fn refusal(error: &dyn miette::Diagnostic) {
    miette::GraphicalReportHandler::new().render_report(&mut String::new(), error).unwrap();
}

pub(crate) fn stored(matrix: &Matrix) {
    let mut file = Vec::new();
    matrix.encode(&mut file).unwrap();
    assert_eq!(Matrix::decode(&file[..]).as_ref(), Ok(matrix));
}

/// Showing takes far longer than reading, so where every input gives a matrix, the fuzzer shows only some.
pub(crate) fn sampled(matrix: &Matrix, input: &[u8]) {
    if !cfg!(feature = "libfuzzer-sys")
        || input.iter().fold(0, |parity, byte| parity ^ byte) % 16 == 0
    {
        all(matrix);
    } else {
        stored(matrix);
    }
}

pub(crate) fn all(matrix: &Matrix) {
    stored(matrix);
    let changes = matrix.changes.clone().unwrap_or_else(|| Changes::between(&SAMPLE, matrix));
    let matrix = &Matrix { changes: Some(changes), ..matrix.clone() };

    let comment = TEMPLATES.comment(matrix, COMMENT_BYTES).unwrap();
    assert_eq!(comment.starts_with("## ✅"), matrix.status() == Status::Passed);
    assert!(!text::summary(matrix).is_empty());
    assert!(annotations(matrix).len() <= 50);
    let mut lines = Vec::new();
    json::write_lines(matrix, &mut lines).unwrap();
    assert_eq!(lines.split_inclusive(|&byte| byte == b'\n').count(), matrix.entries().count());

    let audit = audited(matrix);
    let (explanations, total) = audit::explain(&audit.evidence, "*", 3);
    assert_eq!(explanation::text(&explanations, total, audit.now).is_empty(), total == 0);
    assert!(TEMPLATES.issue(matrix, &audit).unwrap().len() <= COMMENT_BYTES);
    assert_eq!(TEMPLATES.page(matrix, &audit).unwrap().matches("</script>").count(), 2);
}

fn audited(matrix: &Matrix) -> Audit {
    let mut evidence = Evidence::default();
    evidence.add(SAMPLE.clone());
    evidence.add(matrix.clone());
    let evidence = evidence.sorted();
    let options = AuditOptions {
        config: &Config::default(),
        min_runs: 1,
        slice: None,
        sources: &Sources::default(),
        closed_issues: &[],
        today: "2027-01-01",
    };
    Audit { findings: audit::audit(&evidence, &options), evidence, now: 0 }
}
