//! Comments that carry a hidden marker, by which we find them again.

use serde::Deserialize;
use serde_json::json;

use super::{ApiError, GitHub};

#[derive(Deserialize)]
pub(crate) struct Comment {
    id: u64,
    body: Option<String>,
    /// `None` for an account that has been deleted.
    user: Option<User>,
}

#[derive(Deserialize)]
pub(crate) struct User {
    login: String,
}

/// The first line of something that we wrote: `<!-- gpumatrix KEY STAMP -->`.
pub(crate) struct Marker {
    /// Which of our comments it is. All workflows share one login.
    pub(crate) key: String,
    pub(crate) stamp: Stamp,
}

/// Which run wrote something.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Stamp {
    pub(crate) commit: String,
    /// The run's id, and then its attempt.
    pub(crate) run: (u64, u64),
}

impl Marker {
    pub(crate) fn mark(&self, text: &str) -> String {
        let Stamp { commit, run: (id, attempt) } = &self.stamp;
        format!("<!-- gpumatrix {} {id} {attempt} {commit} -->\n{text}", self.key)
    }

    /// The stamp and the text of `body`, if we wrote it under this key. Anyone can paste a marker.
    pub(crate) fn recognise<'b>(
        &self,
        body: Option<&'b str>,
        author: Option<&User>,
        login: &str,
    ) -> Option<(Stamp, &'b str)> {
        author.filter(|author| author.login.eq_ignore_ascii_case(login))?;
        let (first, text) = body?.split_once('\n')?;
        let ["<!--", "gpumatrix", key, id, attempt, commit, "-->"] =
            first.trim_end().split(' ').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let stamp =
            Stamp { commit: commit.to_owned(), run: (id.parse().ok()?, attempt.parse().ok()?) };
        (key == self.key).then_some((stamp, text))
    }
}

/// GitHub trims a body, and the web editor gives it CRLF.
pub(crate) fn is_same_text(a: &str, b: &str) -> bool {
    a.trim().lines().eq(b.trim().lines())
}

#[derive(Debug, PartialEq)]
pub(crate) enum Posted {
    Created,
    Edited,
    Unchanged,
    /// A later run has had its say.
    Superseded,
}

impl GitHub {
    /// Our oldest comment with that marker. A listing that fails is an error, never "no comment yet".
    async fn find_comment(
        &self,
        issue: u64,
        marker: &Marker,
    ) -> Result<Option<(u64, Stamp, String)>, ApiError> {
        let login = self.login().await?;
        let comments: Vec<Comment> =
            self.list(&self.route(format!("issues/{issue}/comments"))).await?;
        let ours = comments.iter().filter_map(|comment| {
            let (stamp, text) =
                marker.recognise(comment.body.as_deref(), comment.user.as_ref(), login)?;
            Some((comment.id, stamp, text.to_owned()))
        });
        Ok(ours.min_by_key(|&(id, ..)| id))
    }

    /// Makes `text` the one comment with that marker. `is_head` says that its commit is known to be the latest.
    pub(crate) async fn put_comment(
        &self,
        issue: u64,
        marker: &Marker,
        text: &str,
        is_head: bool,
    ) -> Result<Posted, ApiError> {
        let body = json!({"body": marker.mark(text)});
        if let Some((id, theirs, existing)) = self.find_comment(issue, marker).await? {
            let is_same_commit = theirs.commit == marker.stamp.commit;
            if theirs.run > marker.stamp.run
                && marker.stamp.run.0 > 0
                && (is_same_commit || !is_head)
            {
                return Ok(Posted::Superseded);
            } else if is_same_commit && is_same_text(&existing, text) {
                return Ok(Posted::Unchanged);
            }
            match self.patch(&self.route(format!("issues/comments/{id}")), &body).await {
                // Somebody has deleted it meanwhile.
                Err(error) if error.is(404) => {}
                edited => return edited.map(|()| Posted::Edited),
            }
        }
        let exists = async || Ok(self.find_comment(issue, marker).await?.is_some());
        self.create(&self.route(format!("issues/{issue}/comments")), &body, exists)
            .await
            .map(|()| Posted::Created)
    }
}
