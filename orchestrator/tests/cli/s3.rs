//! Which credentials a bucket's history is read with. A server on loopback notes who signed each request.

use std::sync::{Arc, Mutex};

use tiny_http::{Response, Server};

use crate::fixtures::fleet::passed;
use crate::support::Project;

/// An empty bucket, and an EC2 metadata service that has no role.
struct Aws {
    url: String,
    /// For each request to the bucket, its key and region.
    signers: Arc<Mutex<Vec<String>>>,
}

impl Aws {
    /// Points `project` at it, and gives the project a home of its own.
    fn start(project: &mut Project) -> Self {
        let server = Server::http("127.0.0.1:0").unwrap();
        let aws = Self { url: format!("http://{}", server.server_addr()), signers: Arc::default() };
        let signers = aws.signers.clone();
        std::thread::spawn(move || {
            for request in server.incoming_requests() {
                let header =
                    request.headers().iter().find(|header| header.field.equiv("authorization"));
                let scope =
                    header.and_then(|header| header.value.as_str().split_once("Credential="));
                let response = if let Some((_, scope)) = scope {
                    let parts: Vec<_> = scope.split('/').collect();
                    signers.lock().unwrap().push(format!("{} {}", parts[0], parts[2]));
                    Response::from_string("<ListBucketResult></ListBucketResult>")
                } else {
                    Response::from_string("").with_status_code(404)
                };
                request.respond(response).unwrap();
            }
        });
        let home = project.path("");
        project.env("HOME", home).env("AWS_ENDPOINT_URL", &aws.url);
        project.env("AWS_EC2_METADATA_SERVICE_ENDPOINT", &aws.url);
        aws
    }

    #[track_caller]
    fn signer(&self, project: &Project) -> String {
        project.gpumatrix("prune s3://bucket --keep 1").exits(0);
        self.signers.lock().unwrap().pop().unwrap()
    }
}

const CREDENTIALS: &str = "
[default]
aws_access_key_id = usual
aws_secret_access_key = test-secret

# Profiles differ in case, and keys do not.
[Lab]
AWS_ACCESS_KEY_ID=lab
AWS_SECRET_ACCESS_KEY=test-secret
";

#[test]
fn variables_come_before_the_profile_and_empty_ones_are_not_set() {
    let mut project = Project::new();
    let aws = Aws::start(&mut project);
    project.write(".aws/credentials", CREDENTIALS);
    project.write(".aws/config", "[profile Lab]\ns3 =\n  region = nested\nregion = eu-west-1\n");
    assert_eq!(aws.signer(&project), "usual us-east-1");
    assert_eq!(aws.signer(project.env("AWS_PROFILE", "Lab")), "lab eu-west-1");
    project.env("AWS_ACCESS_KEY_ID", "").env("AWS_SECRET_ACCESS_KEY", "").env("AWS_REGION", "");
    assert_eq!(aws.signer(&project), "lab eu-west-1");
    project.env("AWS_ACCESS_KEY_ID", "given").env("AWS_SECRET_ACCESS_KEY", "test-secret");
    assert_eq!(aws.signer(project.env("AWS_REGION", "us-west-2")), "given us-west-2");
}

#[test]
fn a_profile_names_its_endpoint() {
    let mut project = Project::new();
    let aws = Aws::start(&mut project);
    // If the endpoint were ignored, the request would go to AWS. This keeps it on loopback.
    project.unset("AWS_ENDPOINT_URL").env("HTTPS_PROXY", "http://127.0.0.1:1");
    project.write("keys", CREDENTIALS).write(
        "settings",
        format!(
            "[default]\nendpoint_url = {0}\n\
             [profile Lab]\nendpoint_url = http://127.0.0.1:1\nservices = own\n\
             [services own]\ns3 =\n  endpoint_url = {0}\n",
            aws.url
        ),
    );
    project.env("AWS_SHARED_CREDENTIALS_FILE", "~/keys").env("AWS_CONFIG_FILE", "settings");
    assert_eq!(aws.signer(&project), "usual us-east-1");
    assert_eq!(aws.signer(project.env("AWS_PROFILE", "Lab")), "lab us-east-1");
}

#[test]
fn a_credential_process_is_asked_again_only_when_its_keys_expire() {
    let mut project = Project::new();
    let aws = Aws::start(&mut project);
    project.write(".aws/config", "[default]\ncredential_process = sh -c 'echo >>asked; cat keys'");
    project.matrix_of("a", &[("test_a", passed())]);
    for (expiration, is_fresh) in
        [("2999-01-01T00:00:00+00:00", true), ("2001-01-01T00:00:00Z", false)]
    {
        let keys = serde_json::json!({"Version": 1, "AccessKeyId": "issued", "SecretAccessKey": "test-secret", "Expiration": expiration});
        project.write("keys", keys.to_string()).write("asked", "");
        project.gpumatrix("merge reports --history s3://bucket");
        let signers = std::mem::take(&mut *aws.signers.lock().unwrap());
        assert!(
            signers.len() > 1 && signers.iter().all(|signer| signer == "issued us-east-1"),
            "{signers:?}"
        );
        assert_eq!(project.read("asked").len(), if is_fresh { 1 } else { signers.len() });
    }
}

#[test]
fn what_cannot_be_used_is_named_and_nobody_else_signs() {
    let mut project = Project::new();
    let aws = Aws::start(&mut project);
    project.write(
        ".aws/config",
        "[profile sso]\nsso_session = corp\n\
         [profile role]\nrole_arn = arn:aws:iam::1:role/ci\nsource_profile = default\n\
         [profile half]\naws_access_key_id = half\n\
         [profile broken]\ncredential_process = echo test-secret\n",
    );
    let prune = |project: &Project| project.gpumatrix("prune s3://bucket --keep 1").exits(2);
    prune(&project).says("no AWS credentials").says("404");
    project.env("AWS_EC2_METADATA_DISABLED", "true");
    prune(&project).says("no AWS credentials").says("AWS_EC2_METADATA_DISABLED");

    project.write(".aws/credentials", CREDENTIALS);
    for (profile, cause) in [
        ("sso", "aws configure export-credentials --profile sso"),
        ("role", "role_arn"),
        ("half", "no aws_secret_access_key"),
        ("broken", "printed no JSON"),
        ("lab", "`lab` is in neither"),
    ] {
        let refused = prune(project.env("AWS_PROFILE", profile)).says(cause);
        assert!(!refused.stderr.contains("test-secret"));
    }
    prune(project.write(".aws/config", "[default")).says("config").says("line 1");
    assert!(aws.signers.lock().unwrap().is_empty());
}

#[test]
fn a_lack_of_credentials_loses_no_result() {
    let mut project = Project::new();
    let _aws = Aws::start(&mut project);
    project.env("AWS_PROFILE", "absent").matrix_of("a", &[("test_a", passed())]);
    project.gpumatrix("merge reports --history s3://bucket -o kept.gmx").exits(4).says("`absent`");
    project.gpumatrix("show kept.gmx").exits(4).prints("the baseline cannot be read");
}
