//! Where matrices are kept.

/// What the text of `history` or `--history` means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HistoryPlace<'a> {
    Folder(&'a str),
    /// `s3://BUCKET/PREFIX`.
    Bucket {
        name: &'a str,
        prefix: &'a str,
    },
    /// `artifacts:NAME`, where the name may be empty.
    Artifacts(&'a str),
    /// Of these, only `file:` can be opened.
    OtherUrl,
}

impl<'a> HistoryPlace<'a> {
    pub fn of(text: &'a str) -> Self {
        if let Some(name) = text.strip_prefix("artifacts:") {
            Self::Artifacts(name)
        } else if let Some(place) = text.strip_prefix("s3://") {
            let (name, prefix) = place.split_once('/').unwrap_or((place, ""));
            Self::Bucket { name, prefix }
        } else if text.contains("://") {
            Self::OtherUrl
        } else {
            Self::Folder(text)
        }
    }
}
