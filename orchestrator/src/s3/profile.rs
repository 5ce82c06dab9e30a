//! The AWS profile that `AWS_PROFILE` names, from `~/.aws/credentials` and `~/.aws/config`.

use std::path::{Path, PathBuf};

use configparser::ini::Ini;
use gpumatrix_host::environment::variable;
use gpumatrix_host::files::read_text;
use gpumatrix_matrix::diagnostic::FileError;
use object_store::aws::AwsCredential;

use super::credentials::CredentialsError;

const DEFAULT: &str = "default";

pub(super) struct Profile {
    pub(super) name: String,
    credentials: Ini,
    config: Ini,
}

impl Profile {
    pub(super) fn load() -> Result<Self, CredentialsError> {
        let name = variable("AWS_PROFILE").or_else(|| variable("AWS_DEFAULT_PROFILE"));
        Ok(Self {
            name: name.unwrap_or_else(|| DEFAULT.into()),
            credentials: read(&locate("AWS_SHARED_CREDENTIALS_FILE", "credentials"))?,
            config: read(&locate("AWS_CONFIG_FILE", "config"))?,
        })
    }

    /// The sections that make up the profile, those that win first.
    fn sections(&self) -> Vec<(&Ini, String)> {
        let mut sections = vec![
            (&self.credentials, self.name.clone()),
            (&self.config, format!("profile {}", self.name)),
        ];
        if self.name == DEFAULT {
            sections.push((&self.config, DEFAULT.into()));
        }
        sections
    }

    /// Only the default profile may be absent.
    pub(super) fn check_exists(&self) -> Result<(), CredentialsError> {
        let exists = self.sections().iter().any(|(file, name)| file.sections().contains(name));
        if exists || self.name == DEFAULT {
            Ok(())
        } else {
            Err(CredentialsError::NoSuchProfile(self.name.clone()))
        }
    }

    pub(super) fn get(&self, key: &str) -> Option<String> {
        self.sections().iter().find_map(|(file, section)| value(file, section, key))
    }

    /// The keys of the first section that has some. Those of two sections are never mixed.
    pub(super) fn keys(&self) -> Result<Option<AwsCredential>, CredentialsError> {
        for (file, section) in self.sections() {
            if let Some(key_id) = value(file, &section, "aws_access_key_id") {
                let secret_key = value(file, &section, "aws_secret_access_key")
                    .ok_or_else(|| CredentialsError::NoSecretKey(self.name.clone()))?;
                let token = value(file, &section, "aws_session_token");
                return Ok(Some(AwsCredential { key_id, secret_key, token }));
            }
        }
        Ok(None)
    }

    /// The endpoint for S3 in the profile's `services` section, or else its endpoint for all services.
    pub(super) fn s3_endpoint(&self) -> Option<String> {
        let of_services = self.get("services").and_then(|name| {
            let nested = value(&self.config, &format!("services {name}"), "s3")?;
            let mut settings = nested.lines().filter_map(|line| line.split_once('='));
            let (_, url) = settings.find(|(key, _)| key.trim() == "endpoint_url")?;
            Some(url.trim().to_owned())
        });
        of_services.or_else(|| self.get("endpoint_url"))
    }
}

fn value(file: &Ini, section: &str, key: &str) -> Option<String> {
    let settings = file.get_map_ref().get(section)?;
    // Keys may be in either case, unlike the names of profiles.
    let (_, value) = settings.iter().find(|(name, _)| name.eq_ignore_ascii_case(key))?;
    value.clone().filter(|value| !value.is_empty())
}

fn locate(variable_name: &str, usual_name: &str) -> PathBuf {
    let home = std::env::home_dir().unwrap_or_default();
    match variable(variable_name).map(PathBuf::from) {
        Some(path) => path.strip_prefix("~").map_or_else(|_| path.clone(), |rest| home.join(rest)),
        None => home.join(".aws").join(usual_name),
    }
}

/// A file that is not there is as good as empty.
fn read(path: &Path) -> Result<Ini, CredentialsError> {
    let mut file = Ini::new_cs();
    file.set_multiline(true);
    // A secret or a command may hold `#` and `;`.
    file.set_inline_comment_symbols(Some(&[]));
    if path.is_file() {
        let parsed = read_text(path)
            .and_then(|text| file.read(text).map_err(|cause| FileError::new(path, cause)));
        parsed.map_err(|error| CredentialsError::File(error.to_string()))?;
    }
    Ok(file)
}
