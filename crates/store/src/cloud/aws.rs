//! Finds and renews AWS credentials, and signs requests with them.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use http::{HeaderValue, Method};
use object_store::aws::{AwsAuthorizer, AwsCredential};
use object_store::client::{HttpClient, HttpRequest, HttpResponse};
use tokio::sync::{Mutex, RwLock};

use super::exchange::{Signer, ask_for_stored_bytes, execute};
use super::region::{self, Region};
use super::{Facts, misconfigured};
use crate::error::{Attempt, Fault};
use crate::settings::{env, header_safe};
use crate::{ErrorKind, reply};

const RENEWAL_MARGIN: Duration = Duration::from_secs(300);
const REMEDY: &str = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, name a profile in AWS_PROFILE \
                      (after `aws sso login` if it needs that), or pass the storage option anonymous=true";
const PROFILE_REMEDY: &str = "run `aws sso login` if the profile needs that, or check that it is \
                              [profile NAME] in ~/.aws/config or [NAME] in ~/.aws/credentials, and \
                              that both files are UTF-8 without a byte order mark, with unindented \
                              lines of `name = value`";

#[derive(Clone)]
pub(super) enum Access {
    Anonymous,
    Keys(Arc<AwsCredential>),
    Profile(String),
    /// Whatever the SDK finds: a profile, SSO, a web identity, a container's or a machine's role.
    Ambient,
}

/// What requests need besides their signature.
#[derive(Clone, Default)]
pub(super) struct Extras {
    pub(super) acl: Option<HeaderValue>,
    pub(super) requester_pays: bool,
    /// The store is Google's, through S3's protocol.
    pub(super) is_google: bool,
}

pub(super) struct SigV4 {
    /// `None` for fixed keys and for anonymous access.
    provider: Option<SharedCredentialsProvider>,
    held: Mutex<Option<Held>>,
    names_profile: bool,
    /// The region in the addresses that object_store makes.
    assumed_region: String,
    region: RwLock<Region>,
    /// The path of the bucket's own address.
    bucket_path: String,
    extras: Extras,
    facts: Arc<Facts>,
}

struct Held {
    credential: Arc<AwsCredential>,
    renew_at: Option<SystemTime>,
}

impl SigV4 {
    pub(super) async fn new(
        access: Access,
        (region, bucket_path): (&str, String),
        extras: Extras,
        facts: Arc<Facts>,
    ) -> Self {
        let sdk_region = aws_config::Region::new(region.to_owned());
        if let Some(kind) = match &access {
            Access::Anonymous => Some("none (anonymous)".to_owned()),
            Access::Keys(keys) if keys.token.is_some() => Some("temporary access keys".into()),
            Access::Keys(_) => Some("access keys".into()),
            Access::Profile(_) | Access::Ambient => None,
        } {
            facts.credential.get_or_init(|| kind);
        }
        let names_profile = matches!(access, Access::Profile(_)) || env(&["AWS_PROFILE"]).is_some();
        let (provider, held) = match access {
            Access::Anonymous => (None, None),
            Access::Keys(credential) => (None, Some(Held { credential, renew_at: None })),
            Access::Profile(name) => {
                let config = ProviderConfig::without_region().with_region(Some(sdk_region));
                let profile =
                    ProfileFileCredentialsProvider::builder().configure(&config).profile_name(name);
                (Some(SharedCredentialsProvider::new(profile.build())), None)
            }
            Access::Ambient => {
                let chain = DefaultCredentialsChain::builder().region(sdk_region).build().await;
                (Some(SharedCredentialsProvider::new(chain)), None)
            }
        };
        Self {
            provider,
            held: Mutex::new(held),
            names_profile,
            assumed_region: region.to_owned(),
            region: RwLock::new(Region::named(region).await),
            bucket_path,
            extras,
            facts,
        }
    }

    async fn credential(
        &self,
        refused: Option<&Arc<AwsCredential>>,
    ) -> Attempt<Option<Arc<AwsCredential>>> {
        // Held through the renewal, so that concurrent requests share it.
        let mut held = self.held.lock().await;
        let is_good = held.as_ref().is_some_and(|held| {
            held.renew_at.is_none_or(|time| SystemTime::now() < time)
                && refused != Some(&held.credential)
        });
        if let Some(provider) = self.provider.as_ref().filter(|_| !is_good) {
            let found = provider
                .provide_credentials()
                .await
                .map_err(|error| missing(&error, held.is_some(), self.names_profile))?;
            self.facts.credential.get_or_init(|| source_of(&found));
            let token =
                found.session_token().map(|token| header_safe("session token", token.to_owned()));
            let credential = AwsCredential {
                key_id: header_safe("access key", found.access_key_id().to_owned())?,
                secret_key: found.secret_access_key().to_owned(),
                token: token.transpose()?,
            };
            let renew_at = found.expiry().map(|expiry| {
                let lifetime = expiry.duration_since(SystemTime::now()).unwrap_or_default();
                expiry - RENEWAL_MARGIN.min(lifetime / 4)
            });
            *held = Some(Held { credential: Arc::new(credential), renew_at });
        }
        Ok(held.as_ref().map(|held| held.credential.clone()))
    }

    fn sign(
        &self,
        mut request: HttpRequest,
        credential: Option<&AwsCredential>,
        region: &Region,
    ) -> Attempt<HttpRequest> {
        if let Some(moved) = region.address(request.uri(), &self.assumed_region) {
            *request.uri_mut() = moved;
        }
        let creates = match request.uri().query() {
            None => request.method() == Method::PUT,
            Some(query) => request.method() == Method::POST && query.starts_with("uploads"),
        };
        if let Some(acl) = self.extras.acl.clone().filter(|_| creates) {
            request.headers_mut().insert("x-amz-acl", acl);
        }
        if let Some(credential) = credential {
            // The signature covers Content-MD5, and SHA-256 of the body would cost far more.
            let authorizer =
                AwsAuthorizer::new(credential, "s3", &region.name).with_sign_payload(false);
            let authorizer = authorizer.with_request_payer(self.extras.requester_pays);
            authorizer.try_authorize(&mut request, None).map_err(misconfigured)?;
        }
        if self.extras.is_google {
            // After signing, since Google's front end rewrites the header.
            ask_for_stored_bytes(&mut request);
        }
        Ok(request)
    }
}

#[async_trait]
impl Signer for SigV4 {
    async fn send(&self, client: &HttpClient, request: HttpRequest) -> Attempt<HttpResponse> {
        let (credential, region) = (self.credential(None).await?, self.region.read().await.clone());
        let signed = self.sign(request.clone(), credential.as_deref(), &region)?;
        let response = execute(client, signed.clone()).await?;
        if !matches!(response.status().as_u16(), 301 | 302 | 307 | 400 | 403) {
            return Ok(response);
        }
        // The bucket may be in another region, or the credentials may have been replaced early.
        let (named, response) =
            region::of_refusal(client, (&signed, &self.bucket_path), response).await;
        let actual = Region::named(named.as_ref().unwrap_or(&region.name)).await;
        let fresh = if actual == region {
            self.credential(credential.as_ref()).await?
        } else {
            credential.clone()
        };
        if actual == region && fresh == credential {
            return Ok(response);
        }
        self.region.write().await.clone_from(&actual);
        execute(client, self.sign(request, fresh.as_deref(), &actual)?).await
    }
}

/// A source that has worked before is worth asking again.
fn missing(error: &CredentialsError, has_worked: bool, names_profile: bool) -> Fault {
    let cause = match error {
        CredentialsError::CredentialsNotLoaded(_) => "none were found".to_owned(),
        // The first line only: a parser's error goes on to quote the file.
        error => reply::root_cause(error).lines().next().unwrap_or_default().to_owned(),
    };
    match has_worked {
        true => Fault {
            kind: ErrorKind::Denied,
            ..Fault::transient(format!("cannot renew the AWS credentials: {cause}"))
        },
        false => {
            let is_in_file = names_profile || cause.contains("profile");
            let remedy = if is_in_file { PROFILE_REMEDY } else { REMEDY };
            Fault::new(ErrorKind::Denied, format!("no AWS credentials ({cause}); {remedy}"))
        }
    }
}

/// The SDK tells which of its providers gave some credentials only in their debug form.
fn source_of(credentials: &Credentials) -> String {
    let text = format!("{credentials:?}");
    let name = text.split_once("provider_name: \"").and_then(|(_, rest)| rest.split('"').next());
    match name.unwrap_or("unnamed") {
        "ProfileFile" => "an AWS profile's keys".into(),
        "CredentialProcess" => "an AWS profile's credential process".into(),
        "SSO" => "the login of aws sso".into(),
        "AssumeRoleProvider" => "an assumed role".into(),
        "WebIdentityToken" => "a web identity".into(),
        "EcsContainer" => "this container's role".into(),
        "IMDSv2" => "this machine's role".into(),
        name => format!("keys from the AWS SDK ({name})"),
    }
}
