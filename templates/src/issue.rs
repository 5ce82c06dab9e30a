//! The morning report: the tracking issue's body, and the comment on what has changed.

use gpumatrix_matrix::matrix::Matrix;
use serde::Serialize;

use crate::findings::{Audit, AuditView};
use crate::markdown::{COMMENT_BYTES, TemplateError, Templates};
use crate::view::{View, Viewer};

#[derive(Serialize)]
struct IssueView {
    #[serde(flatten)]
    view: View,
    audit: AuditView,
}

impl Templates {
    pub fn issue(&self, matrix: &Matrix, audit: &Audit) -> Result<String, TemplateError> {
        self.fitted("issue", COMMENT_BYTES, |limits| IssueView {
            view: Viewer { matrix, limits }.view(),
            audit: audit.view(limits),
        })
    }

    pub fn news(&self, matrix: &Matrix) -> Result<String, TemplateError> {
        self.fitted("news", COMMENT_BYTES, |limits| Viewer { matrix, limits }.view())
    }
}
