//! The one issue that tracks a sweep.

use gpumatrix_host::{console, environment};
use gpumatrix_matrix::matrix::Matrix;
use gpumatrix_matrix::report::Digest;
use gpumatrix_matrix::verdict::{Status, Verdict};
use serde::Deserialize;
use serde_json::{Value, json};

use super::comments::{Marker, Stamp, User, is_same_text};
use super::{ApiError, GitHub};

#[derive(Deserialize)]
struct Issue {
    number: u64,
    state: String,
    body: Option<String>,
    user: Option<User>,
    /// Has a value for a pull request, which the list of issues includes.
    #[serde(default)]
    pull_request: Value,
}

pub(crate) struct MorningReport<'a> {
    pub(crate) key: &'a str,
    pub(crate) matrix: &'a Matrix,
    pub(crate) body: String,
    /// The comment, for when something has changed.
    pub(crate) news: String,
}

/// The same for two matrices in which the same things are wrong.
fn troubles(matrix: &Matrix) -> String {
    let results = matrix.entries_with(|result| result.verdict() > Verdict::Flaky).into_iter();
    let results = results.map(|entry| {
        format!(
            "{} {} {} {}",
            entry.row.id,
            entry.suite.name,
            entry.test,
            entry.result.verdict().name()
        )
    });
    let problems = matrix
        .all_problems()
        .map(|(row, problem)| format!("{:?} {:?}", row.map(|row| &row.id), problem.kind));
    format!(
        "{:x}",
        Digest::of(results.chain(problems).collect::<Vec<_>>().iter().map(String::as_str)).hash
    )
}

impl GitHub {
    async fn find_issue(
        &self,
        marker: &Marker,
    ) -> Result<Option<(Issue, Stamp, String)>, ApiError> {
        let login = self.login().await?;
        let mut found = None;
        self.pages(
            &self.route_with("issues", &[("state", "all"), ("creator", login)]),
            |page: Vec<Issue>| {
                found = page.into_iter().filter(|issue| issue.pull_request.is_null()).find_map(
                    |issue| {
                        let (stamp, text) =
                            marker.recognise(issue.body.as_deref(), issue.user.as_ref(), login)?;
                        let text = text.to_owned();
                        Some((issue, stamp, text))
                    },
                );
                found.is_none()
            },
        )
        .await?;
        Ok(found)
    }

    /// Brings the issue up to date, and says in a few words what that took.
    pub(crate) async fn put_issue(
        &self,
        MorningReport { key, matrix, body, news }: MorningReport<'_>,
    ) -> Result<String, ApiError> {
        let marker = Marker {
            key: key.to_owned(),
            stamp: Stamp { commit: troubles(matrix), run: (matrix.origin.time, 0) },
        };
        let is_well = matrix.status() == Status::Passed && matrix.planned;
        let mut fields = json!({"title": format!("{key}: {}", gpumatrix_templates::title(matrix)), "body": marker.mark(&body)});
        let Some((issue, theirs, existing)) = self.find_issue(&marker).await? else {
            if is_well {
                return Ok("all is well, so there is no issue".into());
            }
            let exists = async || Ok(self.find_issue(&marker).await?.is_some());
            return self
                .create(&self.route("issues"), &fields, exists)
                .await
                .map(|()| "opened the tracking issue".into());
        };
        let (number, is_open) = (issue.number, issue.state == "open");
        let is_same_night = theirs.run == marker.stamp.run;
        if theirs.run > marker.stamp.run
            || is_well && !is_open
            || is_same_night && is_open != is_well && is_same_text(&existing, &body)
        {
            return Ok(format!("issue {number} is left as it is"));
        }
        let has_drift =
            matrix.changes.as_ref().is_some_and(|it| it.drift.iter().any(|drift| !drift.is_known));
        if theirs.commit != marker.stamp.commit || !is_open || has_drift && !is_same_night {
            // It goes first, so that a publish which dies here is simply repeated.
            let of_tonight =
                Marker { key: format!("{key}-{}", matrix.origin.time), stamp: Stamp::default() };
            self.put_comment(number, &of_tonight, &news, true).await?;
        }
        fields["state"] = json!(if is_well { "closed" } else { "open" });
        self.patch(&self.route(format!("issues/{number}")), &fields).await?;
        Ok(format!("{} issue {number}", if is_well { "closed" } else { "updated" }))
    }

    /// Which of `urls` are issues or pull requests on this server that are closed.
    pub(crate) async fn closed_among(
        &self,
        urls: impl IntoIterator<Item = &String>,
    ) -> Vec<String> {
        let server = environment::variable("GITHUB_SERVER_URL")
            .unwrap_or_else(|| "https://github.com".into());
        let mut closed = Vec::new();
        for url in urls.into_iter().collect::<std::collections::BTreeSet<_>>() {
            let path: Vec<_> =
                url.strip_prefix(&server).unwrap_or_default().split(['/', '#']).collect();
            let ["", owner, name, "issues" | "pull", number, ..] = path[..] else { continue };
            if [owner, name, number]
                .into_iter()
                .all(|part| gpumatrix_matrix::config::check_name(part).is_ok())
            {
                match self.get::<Value>(&format!("/repos/{owner}/{name}/issues/{number}")).await {
                    Ok(issue) => closed.extend((issue["state"] == "closed").then(|| url.clone())),
                    Err(error) => {
                        console::say(format_args!("cannot tell whether {url} is closed: {error}"));
                    }
                }
            }
        }
        closed
    }
}
