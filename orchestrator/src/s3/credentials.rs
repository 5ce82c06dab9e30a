//! The sources of credentials that object_store lacks, and the reasons why there may be none.

use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use object_store::CredentialProvider;
use object_store::aws::{AwsCredential, AwsCredentialProvider};
use serde::Deserialize;
use tokio::process::Command;
use tokio::sync::Mutex;

/// How long before they expire credentials are renewed.
const MARGIN: Duration = Duration::from_mins(5);

#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum CredentialsError {
    #[error(
        "no AWS credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE. \
         No EC2 role was found either: {instance}"
    )]
    NotFound { instance: String },
    #[error("the AWS profile `{0}` is in neither the credentials file nor the config file")]
    NoSuchProfile(String),
    #[error("the AWS profile `{0}` has aws_access_key_id but no aws_secret_access_key")]
    NoSecretKey(String),
    #[error(
        "the AWS profile `{profile}` signs in with {feature}, which gpumatrix cannot do. \
         Run this first: eval \"$(aws configure export-credentials --profile {profile} --format env)\""
    )]
    Unsupported { profile: String, feature: &'static str },
    #[error(
        "AWS_CONTAINER_CREDENTIALS_FULL_URI works only with AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"
    )]
    ContainerWithoutTokenFile,
    #[error("the AWS profile's credential_process {0}")]
    Process(String),
    #[error("{0}")]
    File(String),
}

#[derive(Debug)]
pub(super) enum Provider {
    Keys(Arc<AwsCredential>),
    /// A command line that prints credentials, with what it printed last.
    Process(String, Mutex<Option<Issued>>),
    /// object_store's own provider for EC2, whose failure means that there are none anywhere.
    Instance(AwsCredentialProvider),
    Unavailable(CredentialsError),
}

#[derive(Debug)]
pub(super) struct Issued {
    keys: Arc<AwsCredential>,
    expires: Option<SystemTime>,
}

impl Provider {
    pub(super) fn process(line: String) -> Self {
        Self::Process(line, Mutex::default())
    }

    async fn keys(&self) -> Result<Arc<AwsCredential>, CredentialsError> {
        match self {
            Self::Keys(keys) => Ok(keys.clone()),
            Self::Process(line, last) => {
                let mut last = last.lock().await;
                let soon = SystemTime::now() + MARGIN;
                let issued = match last.take() {
                    Some(issued) if issued.expires.is_none_or(|expires| expires > soon) => issued,
                    _ => ask_process(line).await.map_err(CredentialsError::Process)?,
                };
                Ok(last.insert(issued).keys.clone())
            }
            Self::Instance(provider) => provider
                .get_credential()
                .await
                .map_err(|error| CredentialsError::NotFound { instance: error.to_string() }),
            Self::Unavailable(error) => Err(error.clone()),
        }
    }
}

#[async_trait::async_trait]
impl CredentialProvider for Provider {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let keys = self.keys().await;
        keys.map_err(|error| object_store::Error::Generic { store: "S3", source: error.into() })
    }
}

/// What a `credential_process` prints.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ProcessOutput {
    access_key_id: String,
    secret_access_key: String,
    session_token: Option<String>,
    expiration: Option<String>,
}

/// `Err` never quotes the output, which may hold a secret.
async fn ask_process(line: &str) -> Result<Issued, String> {
    // On Windows a backslash separates folders, and escapes nothing.
    let line = if cfg!(windows) { line.replace('\\', r"\\") } else { line.to_owned() };
    let words = shlex::split(&line).unwrap_or_default();
    let (program, arguments) = words.split_first().ok_or("is not a command line")?;
    // It may ask for a second factor, so it keeps our input and standard error.
    let run = async {
        let child = Command::new(program).args(arguments).stdout(Stdio::piped()).spawn()?;
        child.wait_with_output().await
    };
    let output = run.await.map_err(|error| format!("`{program}` does not start: {error}"))?;
    if !output.status.success() {
        return Err(format!("`{program}` failed ({})", output.status));
    }
    let printed: ProcessOutput = serde_json::from_slice(&output.stdout)
        .map_err(|_| format!("`{program}` printed no JSON with AccessKeyId and SecretAccessKey"))?;
    let keys = AwsCredential {
        key_id: printed.access_key_id,
        secret_key: printed.secret_access_key,
        token: printed.session_token,
    };
    // A time that is not in UTC counts as past, so that the process is asked each time.
    let expires = printed
        .expiration
        .map(|time| humantime::parse_rfc3339(&time).unwrap_or(SystemTime::UNIX_EPOCH));
    Ok(Issued { keys: Arc::new(keys), expires })
}
