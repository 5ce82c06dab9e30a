//! The artifacts of the current workflow run, through the service that upload-artifact uses.
//!
//! The runner gives every action a token for it, in a fork's pull request too, and its requests are not
//! the REST API's, which has an hourly limit. Calls are Twirp: JSON that is posted to the method's name.
//! The archives themselves go to and come from Azure's blob storage, at addresses that the service signs.

use std::fmt::Write;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use gpumatrix_host::console::say;
use gpumatrix_host::environment::variable;
use gpumatrix_matrix::text::one_line;
use miette::{bail, miette};
use reqwest::redirect::Policy;
use reqwest::{RequestBuilder, StatusCode, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::ApiError;
use super::archive::MOST_BYTES;
use super::client::{TRIES, back_off, http_client, root_cause, timeout};

const SERVICE: &str = "/twirp/github.actions.results.api.v1.ArtifactService";
/// Small enough for a slow line to send one within the time-out.
const BLOCK_BYTES: usize = 2 << 20;

pub(crate) struct ArtifactService {
    http: reqwest::Client,
    base: Url,
    token: String,
    /// The service's own ids for this run and this job.
    run: String,
    job: String,
}

/// GitHub spells these fields with underscores, and act in camel case.
#[derive(Deserialize)]
pub(crate) struct Listed {
    pub(crate) name: String,
    #[serde(alias = "workflowRunBackendId")]
    workflow_run_backend_id: String,
    #[serde(alias = "workflowJobRunBackendId")]
    workflow_job_run_backend_id: String,
    digest: Option<String>,
}

impl Listed {
    /// Two live artifacts can have one name, if different jobs or attempts made them.
    fn key(&self) -> Value {
        json!({
            "workflow_run_backend_id": self.workflow_run_backend_id,
            "workflow_job_run_backend_id": self.workflow_job_run_backend_id,
            "name": self.name,
        })
    }
}

#[derive(Deserialize)]
struct ListResponse {
    #[serde(default)]
    artifacts: Vec<Listed>,
}

#[derive(Deserialize)]
struct Signed {
    #[serde(alias = "signedUrl", alias = "signed_upload_url", alias = "signedUploadUrl")]
    signed_url: String,
}

#[derive(Deserialize)]
struct Outcome {
    #[serde(default)]
    ok: bool,
}

/// Why one try failed.
enum Failure {
    Transient(String),
    Permanent(String),
}

impl ArtifactService {
    pub(crate) fn from_environment() -> miette::Result<Self> {
        let Some(token) = variable("ACTIONS_RUNTIME_TOKEN") else {
            bail!(
                help =
                    "a `run:` step has none, so give the command to gpumatrix's action as `args`",
                "the run's artifacts need the token that the runner gives to actions"
            );
        };
        let (Some(base), Some((run, job))) = (variable("ACTIONS_RESULTS_URL"), backend_ids(&token))
        else {
            bail!(
                help = "GitHub Enterprise Server has none: there, move the reports with v3 of the artifact actions, and use `merge` and `publish`",
                "this server has no artifact service of version 4"
            );
        };
        let base = Url::parse(&base)
            .map_err(|error| miette!("ACTIONS_RESULTS_URL is not a URL: {error}"))?;
        Ok(Self { http: http_client(timeout()?, Policy::default)?, base, token, run, job })
    }

    /// Those of earlier attempts too, as far as GitHub has kept them.
    pub(crate) async fn list(&self) -> Result<Vec<Listed>, ApiError> {
        let own =
            json!({"workflow_run_backend_id": self.run, "workflow_job_run_backend_id": self.job});
        Ok(self.call::<ListResponse>("ListArtifacts", &own).await?.artifacts)
    }

    pub(crate) async fn download(&self, artifact: &Listed) -> Result<Vec<u8>, ApiError> {
        let Signed { signed_url } = self.call("GetSignedArtifactURL", &artifact.key()).await?;
        let archive = send("the download", || self.http.get(&signed_url)).await?;
        match artifact.digest.as_deref().filter(|digest| digest.starts_with("sha256:")) {
            Some(expected) if expected != digest(&archive) => {
                Err(ApiError::other("the download", "it does not have the artifact's checksum"))
            }
            _ => Ok(archive),
        }
    }

    pub(crate) async fn upload(&self, name: &str, archive: &[u8]) -> Result<(), ApiError> {
        let mut creation = self.own_key(name);
        creation["version"] = json!(4);
        let Signed { signed_url } = self.call("CreateArtifact", &creation).await?;
        self.put_blob(&signed_url, archive).await?;

        let mut closing = self.own_key(name);
        closing["size"] = json!(archive.len().to_string());
        closing["hash"] = json!(digest(archive));
        if !self.call::<Outcome>("FinalizeArtifact", &closing).await?.ok {
            return Err(ApiError::other("FinalizeArtifact", "the service did not accept it"));
        }
        Ok(())
    }

    /// Uploads in the place of those of this name, such as an earlier attempt's.
    pub(crate) async fn replace(&self, name: &str, archive: &[u8]) -> Result<(), ApiError> {
        for earlier in self.list().await?.iter().filter(|artifact| artifact.name == name) {
            // If it stays, the upload either fails and says so, or is the newer of the two.
            if let Err(error) = self.call::<Outcome>("DeleteArtifact", &earlier.key()).await {
                say(error);
            }
        }
        self.upload(name, archive).await
    }

    fn own_key(&self, name: &str) -> Value {
        json!({"workflow_run_backend_id": self.run, "workflow_job_run_backend_id": self.job, "name": name})
    }

    /// Azure's Put Block for each part, and then Put Block List. Repeating either does no harm.
    async fn put_blob(&self, address: &str, archive: &[u8]) -> Result<(), ApiError> {
        let address = Url::parse(address).map_err(|error| ApiError::other("the upload", error))?;
        let put = |query: &[(&str, &str)]| {
            let mut address = address.clone();
            address.query_pairs_mut().extend_pairs(query);
            self.http.put(address)
        };
        let mut list = String::from(r#"<?xml version="1.0" encoding="utf-8"?><BlockList>"#);
        for (number, block) in archive.chunks(BLOCK_BYTES).enumerate() {
            // The ids of one blob must all be equally long.
            let id = BASE64_STANDARD.encode(format!("{number:06}"));
            let request = || put(&[("comp", "block"), ("blockid", &id)]).body(block.to_vec());
            send("the upload", request).await?;
            let _ = write!(list, "<Latest>{id}</Latest>");
        }
        list.push_str("</BlockList>");
        let request = || {
            put(&[("comp", "blocklist")])
                .header("content-type", "application/xml")
                .header("x-ms-blob-content-type", "application/zip")
                .body(list.clone())
        };
        send("the upload", request).await.map(drop)
    }

    async fn call<T: DeserializeOwned>(&self, method: &str, body: &Value) -> Result<T, ApiError> {
        let mut address = self.base.clone();
        address.set_path(&format!("{SERVICE}/{method}"));
        let request = || self.http.post(address.clone()).bearer_auth(&self.token).json(body);
        serde_json::from_slice(&send(method, request).await?)
            .map_err(|error| ApiError::other(method, format!("the answer makes no sense: {error}")))
    }
}

/// The token is a JWT, and one of its scopes is `Actions.Results:RUN:JOB`.
fn backend_ids(token: &str) -> Option<(String, String)> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let claims: Value = serde_json::from_slice(&claims).ok()?;
    let mut scopes = claims["scp"].as_str()?.split(' ');
    let (run, job) =
        scopes.find_map(|scope| scope.strip_prefix("Actions.Results:"))?.split_once(':')?;
    Some((run.to_owned(), job.to_owned()))
}

fn digest(archive: &[u8]) -> String {
    let mut text = String::from("sha256:");
    for byte in ring::digest::digest(&ring::digest::SHA256, archive).as_ref() {
        let _ = write!(text, "{byte:02x}");
    }
    text
}

/// The body of the answer. `what` stands for the address in messages, since a signed one is a credential.
async fn send(what: &str, request: impl Fn() -> RequestBuilder) -> Result<Vec<u8>, ApiError> {
    let mut tries = 0;
    loop {
        tries += 1;
        match send_once(request()).await {
            Ok(body) => return Ok(body),
            Err(Failure::Transient(cause)) if tries < TRIES => {
                say(format_args!("{what}: {cause}; trying again"));
                tokio::time::sleep(back_off(tries)).await;
            }
            Err(Failure::Transient(cause) | Failure::Permanent(cause)) => {
                return Err(ApiError::other(what, cause));
            }
        }
    }
}

async fn send_once(request: RequestBuilder) -> Result<Vec<u8>, Failure> {
    let broken = |error: reqwest::Error| Failure::Transient(root_cause(&error.without_url()));
    let mut response = request.send().await.map_err(broken)?;
    let (status, mut body) = (response.status(), Vec::new());
    while let Some(chunk) = response.chunk().await.map_err(broken)? {
        body.extend_from_slice(&chunk);
        if body.len() > MOST_BYTES {
            return Err(Failure::Permanent(format!("it is larger than {} MiB", MOST_BYTES >> 20)));
        }
    }
    if status.is_success() {
        return Ok(body);
    }
    let complaint: Value = serde_json::from_slice(&body).unwrap_or_default();
    let cause = match complaint["msg"].as_str() {
        Some(message) => format!("{} {}", status.as_u16(), one_line(message, 300)),
        None => status.to_string(),
    };
    if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
        Err(Failure::Transient(cause))
    } else {
        Err(Failure::Permanent(cause))
    }
}
