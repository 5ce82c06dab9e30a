//! Requests, with time-outs, paging, redirects and rate limits.

use std::time::Duration;

use gpumatrix_host::console::say;
use gpumatrix_host::environment::{now, variable};
use gpumatrix_matrix::config::parse_duration;
use gpumatrix_matrix::text::one_line;
use http::{HeaderMap, Method, StatusCode};
use miette::{IntoDiagnostic, miette};
use octocrab::Octocrab;
use reqwest::redirect::Policy;
use reqwest::{Certificate, Url};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use tokio::time::sleep;
use webpki_root_certs::TLS_SERVER_ROOT_CERTS;

pub(super) const TRIES: u32 = 5;
const MOST_PAGES: usize = 200;
/// A rate limit that lasts longer than this is not waited for.
const LONGEST_WAIT: Duration = Duration::from_mins(3);
const SECONDARY_LIMIT_WAIT: Duration = Duration::from_mins(1);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const ACTIONS_LOGIN: &str = "github-actions[bot]";

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
#[error("{request}: {cause}")]
pub(crate) struct ApiError {
    request: String,
    cause: String,
    /// `None` where no answer came, or it made no sense.
    status: Option<StatusCode>,
    was_rate_limited: bool,
}

impl ApiError {
    pub(super) fn other(request: impl std::fmt::Display, cause: impl std::fmt::Display) -> Self {
        Self {
            request: request.to_string(),
            cause: cause.to_string(),
            status: None,
            was_rate_limited: false,
        }
    }

    pub(crate) fn is(&self, status: u16) -> bool {
        self.status.is_some_and(|own| own == status)
    }

    /// The token may not do this, or the server has no such thing. A private resource gives 404, too.
    pub(crate) fn is_refusal(&self) -> bool {
        !self.was_rate_limited && (self.is(403) || self.is(404) || self.is(405) || self.is(410))
    }

    /// The request may or may not have taken effect.
    fn is_unsure(&self) -> bool {
        self.status.is_none_or(|status| status.is_server_error())
    }
}

/// Chooses the one implementation of TLS's cryptography that is built in.
#[expect(deprecated, reason = "ring cross-compiles with a C compiler alone")]
pub(crate) fn use_ring() {
    let _ = rustls::crypto::ring::default_provider().install_default();
}

pub(super) fn timeout() -> miette::Result<Duration> {
    let given = variable("GPUMATRIX_HTTP_TIMEOUT").map(|text| parse_duration(&text)).transpose();
    let given = given.map_err(|cause| miette!("GPUMATRIX_HTTP_TIMEOUT: {cause}"))?;
    Ok(given.unwrap_or(DEFAULT_TIMEOUT))
}

/// Trusts the system's certificates, or Mozilla's where it has none, as in a bare container.
pub(super) fn http_client(
    timeout: Duration,
    redirects: fn() -> Policy,
) -> miette::Result<reqwest::Client> {
    use_ring();
    let builder = || {
        reqwest::Client::builder()
            .redirect(redirects())
            .connect_timeout(timeout)
            .read_timeout(timeout)
            .user_agent(concat!("gpumatrix/", env!("CARGO_PKG_VERSION")))
    };
    let with_mozillas = |_| {
        let each = TLS_SERVER_ROOT_CERTS.iter().map(|root| Certificate::from_der(root));
        builder().tls_certs_only(each.collect::<Result<Vec<_>, _>>()?).build()
    };
    builder().build().or_else(with_mozillas).into_diagnostic()
}

pub(super) struct Reply {
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    body: String,
}

impl Reply {
    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// How long to wait, if this is a rate limit's refusal.
    fn rate_limit(&self, tries: u32) -> Option<Duration> {
        let number = |name| self.header(name)?.trim().parse::<u64>().ok();
        match self.status.as_u16() {
            403 | 429 if let Some(seconds) = number("retry-after") => {
                Some(Duration::from_secs(seconds))
            }
            403 | 429 if number("x-ratelimit-remaining") == Some(0) => Some(Duration::from_secs(
                number("x-ratelimit-reset").unwrap_or(0).saturating_sub(now() / 1000) + 1,
            )),
            403 if !self.body.to_lowercase().contains("rate limit") => None,
            403 | 429 => Some(SECONDARY_LIMIT_WAIT * tries),
            _ => None,
        }
    }

    fn complaint(&self) -> String {
        let body: Value = serde_json::from_str(&self.body).unwrap_or_default();
        let details =
            body["errors"].as_array().into_iter().flatten().map(|error| &error["message"]);
        let messages: Vec<_> =
            std::iter::once(&body["message"]).chain(details).filter_map(Value::as_str).collect();
        let needs = self
            .header("x-accepted-github-permissions")
            .filter(|_| self.status == 403)
            .map(|needs| format!(" (the token needs {needs})"));
        format!(
            "{} {}{}",
            self.status.as_u16(),
            one_line(&messages.join(": "), 300),
            needs.unwrap_or_default()
        )
    }
}

pub(crate) struct GitHub {
    api: Octocrab,
    /// Has no token: for the addresses that downloads are sent on to.
    pub(super) http: reqwest::Client,
    pub(super) base: Url,
    token: String,
    timeout: Duration,
    /// `owner/name`.
    pub(crate) repository: String,
    login: OnceCell<String>,
}

impl GitHub {
    /// The client that the job's environment describes, if it has a token.
    pub(crate) fn from_environment() -> miette::Result<Option<Self>> {
        let Some(token) = variable("GITHUB_TOKEN").or_else(|| variable("GH_TOKEN")) else {
            return Ok(None);
        };
        let base = variable("GITHUB_API_URL").unwrap_or_else(|| "https://api.github.com".into());
        let base = Url::parse(base.trim_end_matches('/'))
            .map_err(|error| miette!("GITHUB_API_URL is not a URL: {error}"))?;
        let timeout = timeout()?;
        let http = http_client(timeout, Policy::none)?;
        let api = Octocrab::builder()
            .base_uri(base.as_str())
            .into_diagnostic()?
            .personal_token(token.trim().to_owned());
        Ok(Some(Self {
            api: api
                .build_with_reqwest(http.clone())
                .map_err(|error| miette!("no GitHub client can be made: {}", root_cause(&error)))?,
            repository: variable("GITHUB_REPOSITORY").unwrap_or_default(),
            login: OnceCell::new(),
            http,
            base,
            token,
            timeout,
        }))
    }

    /// `None` unless the environment has both a token and a repository.
    pub(crate) fn of_repository() -> miette::Result<Option<Self>> {
        Ok(Self::from_environment()?.filter(|github| !github.repository.is_empty()))
    }

    /// The same, for a command that cannot do without.
    pub(crate) fn required() -> miette::Result<Self> {
        Self::of_repository()?.ok_or_else(|| {
            miette!(
                help = "in a workflow, add `env: { GITHUB_TOKEN: ${{ github.token }} }`",
                "GITHUB_TOKEN and GITHUB_REPOSITORY must be set"
            )
        })
    }

    /// A route of the repository.
    pub(crate) fn route(&self, path: impl std::fmt::Display) -> String {
        format!("/repos/{}/{path}", self.repository)
    }

    /// The same with a query, whose values may hold any character.
    pub(super) fn route_with(&self, path: &str, query: &[(&str, &str)]) -> String {
        let mut encoder = self.base.clone();
        encoder.query_pairs_mut().extend_pairs(query);
        self.route(format!("{path}?{}", encoder.query().unwrap_or_default()))
    }

    async fn once(
        &self,
        method: &Method,
        route: &str,
        body: Option<&Value>,
    ) -> Result<Reply, String> {
        let exchange = async {
            let builder = http::Request::builder()
                .method(method)
                .uri(route)
                .header("accept", "application/json");
            let response = self.api.execute(self.api.build_request(builder, body)?).await?;
            let (status, headers) = (response.status(), response.headers().clone());
            Ok::<_, octocrab::Error>(Reply {
                status,
                headers,
                body: self.api.body_to_string(response).await?,
            })
        };
        match tokio::time::timeout(self.timeout, exchange).await {
            Ok(reply) => reply.map_err(|error| root_cause(&error)),
            Err(_) => Err(format!("no answer in {}", humantime::format_duration(self.timeout))),
        }
    }

    /// Waits out rate limits. After a failure that leaves the outcome open, it tries again only if `is_repeatable`.
    pub(super) async fn send(
        &self,
        method: Method,
        route: &str,
        body: Option<&Value>,
        is_repeatable: bool,
    ) -> Result<Reply, ApiError> {
        let (request, mut route) = (format!("{method} {route}"), route.to_owned());
        let mut tries = 0;
        loop {
            tries += 1;
            let (error, limit) = match self.once(&method, &route, body).await {
                Ok(reply) if reply.status.is_success() => return Ok(reply),
                Ok(reply) if reply.status.is_redirection() && route.ends_with("/zip") => {
                    return Ok(reply);
                }
                // A repository that was renamed. The token goes to no other server.
                Ok(reply)
                    if let Some(moved) = reply
                        .header("location")
                        .and_then(|to| self.own_route(to))
                        .filter(|_| tries < TRIES) =>
                {
                    route = moved;
                    continue;
                }
                Ok(reply) => {
                    let limit = reply.rate_limit(tries);
                    (
                        ApiError {
                            status: Some(reply.status),
                            was_rate_limited: limit.is_some(),
                            ..ApiError::other(&request, reply.complaint())
                        },
                        limit,
                    )
                }
                Err(cause) => (ApiError::other(&request, cause), None),
            };
            let wait = limit.or((is_repeatable && error.is_unsure()).then(|| back_off(tries)));
            let Some(wait) = wait.filter(|&wait| tries < TRIES && wait <= LONGEST_WAIT) else {
                return Err(error);
            };
            say(format_args!("{error}; trying again in {}", humantime::format_duration(wait)));
            sleep(wait).await;
        }
    }

    /// The path and query of `url`, if it is on the API's own server.
    fn own_route(&self, url: &str) -> Option<String> {
        let url = self.base.join(url).ok().filter(|url| url.origin() == self.base.origin())?;
        Some(
            url.query()
                .map_or_else(|| url.path().to_owned(), |query| format!("{}?{query}", url.path())),
        )
    }

    pub(crate) async fn get<T: DeserializeOwned>(&self, route: &str) -> Result<T, ApiError> {
        parsed(route, &self.send(Method::GET, route, None, true).await?)
    }

    pub(crate) async fn patch(&self, route: &str, body: &Value) -> Result<(), ApiError> {
        self.send(Method::PATCH, route, Some(body), true).await.map(drop)
    }

    /// A POST that does no harm if it takes effect twice.
    pub(crate) async fn post(&self, route: &str, body: &Value) -> Result<(), ApiError> {
        self.send(Method::POST, route, Some(body), true).await.map(drop)
    }

    /// A POST that is never repeated on a guess.
    pub(crate) async fn post_once(&self, route: &str, body: &Value) -> Result<(), ApiError> {
        self.send(Method::POST, route, Some(body), false).await.map(drop)
    }

    /// Creates something once. GitHub may answer 500 and still have created it, so `exists` looks before a repeat.
    pub(crate) async fn create(
        &self,
        route: &str,
        body: &Value,
        exists: impl AsyncFn() -> Result<bool, ApiError>,
    ) -> Result<(), ApiError> {
        let mut tries = 0;
        loop {
            tries += 1;
            match self.post_once(route, body).await {
                Err(error) if error.is_unsure() => {
                    sleep(back_off(tries + 1)).await;
                    if exists().await? {
                        return Ok(());
                    } else if tries == TRIES {
                        return Err(error);
                    }
                }
                outcome => return outcome,
            }
        }
    }

    /// Gives each page of a list to `visit`, until that returns false.
    pub(crate) async fn pages<T: DeserializeOwned>(
        &self,
        route: &str,
        mut visit: impl FnMut(T) -> bool,
    ) -> Result<(), ApiError> {
        let mut pages = self.paged(route);
        while let Some(page) = pages.next().await? {
            if !visit(page) {
                break;
            }
        }
        Ok(())
    }

    /// A list, for a caller that asks for its pages one by one.
    pub(crate) fn paged(&self, route: &str) -> Pages<'_> {
        let first = format!("{route}{}per_page=100", if route.contains('?') { '&' } else { '?' });
        Pages { github: self, route: route.to_owned(), next: Some(first), visited: Vec::new() }
    }

    pub(crate) async fn list<T: DeserializeOwned>(&self, route: &str) -> Result<Vec<T>, ApiError> {
        let mut all = Vec::new();
        self.pages(route, |page: Vec<T>| {
            all.extend(page);
            true
        })
        .await?;
        Ok(all)
    }

    /// Whose comments are ours. An installation token may not ask the REST API who it is.
    pub(crate) async fn login(&self) -> Result<&str, ApiError> {
        let login = self.login.get_or_try_init(async || {
            if let Some(login) = variable("GPUMATRIX_LOGIN") {
                return Ok(login);
            }
            let found = match self.get::<Value>("/user").await {
                Ok(user) => user["login"].as_str().map(str::to_owned),
                Err(error) if error.is_refusal() => self.viewer().await,
                Err(error) => return Err(error),
            };
            Ok(found.unwrap_or_else(|| ACTIONS_LOGIN.into()))
        });
        login.await.map(String::as_str)
    }

    /// octocrab would put GHES's `/api/v3` in front of this address.
    async fn viewer(&self) -> Option<String> {
        let request = self
            .http
            .post(variable("GITHUB_GRAPHQL_URL")?)
            .bearer_auth(self.token.trim())
            .timeout(self.timeout);
        let reply: Value = request
            .json(&json!({"query": "{ viewer { login } }"}))
            .send()
            .await
            .ok()?
            .json()
            .await
            .ok()?;
        reply["data"]["viewer"]["login"].as_str().map(str::to_owned)
    }
}

pub(crate) struct Pages<'a> {
    github: &'a GitHub,
    route: String,
    next: Option<String>,
    visited: Vec<String>,
}

impl Pages<'_> {
    pub(crate) fn has_ended(&self) -> bool {
        self.next.is_none()
    }

    pub(crate) async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>, ApiError> {
        let Some(page) = self.next.take() else { return Ok(None) };
        let route = &self.route;
        if self.visited.len() == MOST_PAGES {
            return Err(ApiError::other(
                route,
                format!("the list has more than {MOST_PAGES} pages"),
            ));
        }
        let reply = self.github.send(Method::GET, &page, None, true).await?;
        self.visited.push(page);
        let links = reply.header("link").unwrap_or_default().split(',');
        let next = links
            .filter(|link| link.contains(r#"rel="next""#))
            .find_map(|link| Some(link.split_once('<')?.1.split_once('>')?.0));
        // Behind a proxy, a link may name another server. Its query is all that we need of it.
        let on_our_server =
            |url: &str| Some(format!("{}?{}", route.split('?').next()?, url.split_once('?')?.1));
        self.next = next
            .and_then(|url| self.github.own_route(url).or_else(|| on_our_server(url)))
            .filter(|next| !self.visited.contains(next));
        parsed(route, &reply).map(Some)
    }
}

/// One of GitHub's times, in seconds since 1970.
pub(super) fn seconds(time: &str) -> Option<u64> {
    let time = humantime::parse_rfc3339(time).ok()?;
    Some(time.duration_since(std::time::UNIX_EPOCH).ok()?.as_secs())
}

pub(super) fn back_off(tries: u32) -> Duration {
    Duration::from_millis(250) * 2_u32.pow(tries)
}

fn parsed<T: DeserializeOwned>(route: &str, reply: &Reply) -> Result<T, ApiError> {
    serde_json::from_str(&reply.body).map_err(|error| {
        ApiError::other(format!("GET {route}"), format!("the answer makes no sense: {error}"))
    })
}

pub(super) fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
