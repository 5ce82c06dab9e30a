//! Opens an S3 bucket with the settings that the AWS tools would use.
//!
//! object_store knows only `AWS_*` variables, so the [`profile`] is added here. Credentials come from
//! the first of these that has any:
//!
//! 1. the variables: keys, or a web identity;
//! 2. the profile: a web identity, keys, or `credential_process`;
//! 3. the container's role, or else the EC2 instance's.
//!
//! A profile that needs more, such as SSO, is an error: going on down the list would act as somebody else.

mod credentials;
mod profile;

use std::sync::Arc;
use std::time::Duration;

use gpumatrix_host::environment::variable;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::{ClientConfigKey, RetryConfig};

use credentials::{CredentialsError, Provider};
use profile::Profile;

/// The variables that hold a bucket's keys.
pub(crate) const KEY_VARIABLES: [&str; 3] =
    ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];

/// A lack of credentials shows only with the first request, so that the caller's other work is still done.
pub(crate) fn open(bucket: &str) -> object_store::Result<AmazonS3> {
    crate::github::use_ring();
    let retry = RetryConfig {
        max_retries: 4,
        retry_timeout: Duration::from_mins(1),
        ..RetryConfig::default()
    };
    let builder = from_variables().with_bucket_name(bucket).with_retry(retry);
    let configured = Profile::load()
        .and_then(|profile| with_credentials(with_location(builder.clone(), &profile), &profile));
    match configured {
        Ok(builder) => builder.build(),
        Err(error) => builder.with_credentials(Arc::new(Provider::Unavailable(error))).build(),
    }
}

/// Empty variables are left out: GitHub gives a secret that is not set as one.
fn from_variables() -> AmazonS3Builder {
    let mut builder = AmazonS3Builder::new();
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        let key = match name.as_str() {
            "AWS_EC2_METADATA_SERVICE_ENDPOINT" => Some(Key::MetadataEndpoint),
            name if name.starts_with("AWS_") => name.to_ascii_lowercase().parse().ok(),
            _ => None,
        };
        if let (Some(key), Some(value)) = (key, variable(&name)) {
            builder = builder.with_config(key, value);
        }
    }
    builder
}

/// Adds the profile's region and endpoint, where no variable gives them.
fn with_location(mut builder: AmazonS3Builder, profile: &Profile) -> AmazonS3Builder {
    if let Some(region) = profile.get("region") {
        builder = builder.with_config(Key::DefaultRegion, region);
    }
    let given =
        [Key::S3Endpoint, Key::Endpoint].iter().find_map(|key| builder.get_config_value(key));
    let Some(endpoint) = given.or_else(|| profile.s3_endpoint()) else { return builder };
    if endpoint.starts_with("http://") && variable("AWS_ALLOW_HTTP").is_none() {
        builder = builder.with_config(Key::Client(ClientConfigKey::AllowHttp), "true");
    }
    builder.with_endpoint(endpoint)
}

fn with_credentials(
    builder: AmazonS3Builder,
    profile: &Profile,
) -> Result<AmazonS3Builder, CredentialsError> {
    let has = |key| builder.get_config_value(&key).is_some();
    if has(Key::AccessKeyId)
        || has(Key::SecretAccessKey)
        || (has(Key::WebIdentityTokenFile) && has(Key::RoleArn))
    {
        return Ok(builder);
    }

    profile.check_exists()?;
    let unsupported =
        |feature| CredentialsError::Unsupported { profile: profile.name.clone(), feature };
    if let Some(role) = profile.get("role_arn") {
        let token =
            profile.get("web_identity_token_file").ok_or_else(|| unsupported("role_arn"))?;
        let builder = builder.with_config(Key::RoleArn, role);
        return Ok(builder.with_config(Key::WebIdentityTokenFile, token));
    }
    for feature in ["sso_session", "sso_start_url", "login_session"] {
        if profile.get(feature).is_some() {
            return Err(unsupported(feature));
        }
    }
    if let Some(keys) = profile.keys()? {
        return Ok(builder.with_credentials(Arc::new(Provider::Keys(Arc::new(keys)))));
    }
    if let Some(line) = profile.get("credential_process") {
        return Ok(builder.with_credentials(Arc::new(Provider::process(line))));
    }

    if has(Key::ContainerCredentialsRelativeUri)
        || (has(Key::ContainerCredentialsFullUri) && has(Key::ContainerAuthorizationTokenFile))
    {
        Ok(builder)
    } else if has(Key::ContainerCredentialsFullUri) {
        Err(CredentialsError::ContainerWithoutTokenFile)
    } else if variable("AWS_EC2_METADATA_DISABLED")
        .is_some_and(|on| on.eq_ignore_ascii_case("true"))
    {
        Err(CredentialsError::NotFound { instance: "AWS_EC2_METADATA_DISABLED is set".into() })
    } else {
        // With nothing else to go by, object_store asks the instance. A mistake in the settings shows again.
        let Ok(store) = builder.clone().build() else { return Ok(builder) };
        Ok(builder.with_credentials(Arc::new(Provider::Instance(store.credentials().clone()))))
    }
}
