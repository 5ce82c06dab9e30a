//! The URL of the folder that holds a release's files.

use core::net::IpAddr;
use std::str::FromStr;

use crate::diagnostic::SpanError;
use crate::yaml::{Node, Typed};

#[derive(Clone, Debug, PartialEq)]
pub struct Release(String);

impl FromStr for Release {
    type Err = &'static str;

    /// Refuses now what the action would refuse in every job.
    fn from_str(url: &str) -> Result<Self, Self::Err> {
        let (folder, fragment) =
            url.split_once('#').map_or((url, None), |(folder, fragment)| (folder, Some(fragment)));
        let place =
            folder.strip_prefix("https://").or(folder.strip_prefix("http://")).unwrap_or_default();
        let is_odd = |c: char| !c.is_ascii_graphic() || "\"'\\{}".contains(c);
        if place.is_empty() || place.starts_with('/') || url.contains(is_odd) {
            return Err(
                "expected the URL of a folder, such as https://github.com/OWNER/gpumatrix/releases/download/TAG",
            );
        }
        let is_digest =
            |digest: &str| digest.len() == 64 && digest.chars().all(|c| c.is_ascii_hexdigit());
        if fragment.is_some_and(|fragment| !fragment.strip_prefix("sha256=").is_some_and(is_digest))
        {
            return Err(
                "after `#` comes only sha256= and the 64 hexadecimal digits of SHA256SUMS's digest",
            );
        }
        let path = place.split('?').next().unwrap_or_default().to_lowercase();
        let moves = path.trim_end_matches('/').trim_end_matches("/download").ends_with("/latest");
        if moves && fragment.is_none() {
            return Err(
                "`latest` moves, so the jobs of one run could get different versions; name a version",
            );
        }
        if folder.starts_with("http://") && fragment.is_none() && !is_loopback(place) {
            return Err(
                "that is not HTTPS, so it must end in #sha256= and the digest of SHA256SUMS",
            );
        }
        if place.starts_with("github.com/") && place.contains("/releases/tag/") {
            return Err(
                "that is a release's page; its files are under /releases/download/ in place of /releases/tag/",
            );
        }
        Ok(Self(url.to_owned()))
    }
}

/// `place` is a URL without its scheme.
fn is_loopback(place: &str) -> bool {
    let authority = place.split(['/', '?']).next().unwrap_or_default();
    let server = authority.rsplit('@').next().unwrap_or_default();
    let host = match server.strip_prefix('[') {
        Some(in_brackets) => in_brackets.split(']').next(),
        None => server.split(':').next(),
    };
    let host = host.unwrap_or_default();
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

impl Typed for Release {
    fn read(node: &Node) -> Result<Self, SpanError> {
        node.text()?.trim().parse().map_err(|cause: &str| node.error(cause))
    }

    fn schema() -> serde_json::Value {
        String::schema()
    }
}

impl Release {
    pub fn url(&self) -> &str {
        &self.0
    }

    /// `OWNER/REPOSITORY@TAG`, if this is a release on GitHub.
    pub fn action(&self) -> Option<String> {
        let path = self.0.split(['#', '?']).next()?.strip_prefix("https://github.com/")?;
        let (repository, tag) = path.trim_end_matches('/').split_once("/releases/download/")?;
        Some(format!("{repository}@{tag}"))
    }
}
