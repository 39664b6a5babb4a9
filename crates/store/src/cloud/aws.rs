//! Finds and renews AWS credentials, and signs requests with them.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::Region;
use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use http::{HeaderValue, Method};
use object_store::aws::{AwsAuthorizer, AwsCredential};
use object_store::client::{HttpClient, HttpRequest, HttpResponse};
use tokio::sync::{Mutex, RwLock};

use super::exchange::{Signer, execute};
use super::misconfigured;
use crate::error::{Attempt, Fault};
use crate::settings::{header_safe, label};
use crate::{ErrorKind, reply};

const RENEWAL_MARGIN: Duration = Duration::from_secs(300);
const REMEDY: &str = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, name a profile in AWS_PROFILE \
                      (after `aws sso login` if it needs that), or pass the storage option anonymous=true";

#[derive(Clone)]
pub(super) enum Access {
    Anonymous,
    Keys(Arc<AwsCredential>),
    Profile(String),
    /// Whatever the SDK finds: a profile, SSO, a web identity, a container's or a machine's role.
    Ambient,
}

pub(super) struct SigV4 {
    /// `None` for fixed keys and for anonymous access.
    provider: Option<SharedCredentialsProvider>,
    held: Mutex<Option<Held>>,
    /// The region in the addresses that object_store makes.
    assumed_region: String,
    region: RwLock<String>,
    acl: Option<HeaderValue>,
    requester_pays: bool,
}

struct Held {
    credential: Arc<AwsCredential>,
    renew_at: Option<SystemTime>,
}

impl SigV4 {
    pub(super) async fn new(
        access: Access,
        region: &str,
        acl: Option<String>,
        requester_pays: bool,
    ) -> Self {
        let sdk_region = Region::new(region.to_owned());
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
            assumed_region: region.to_owned(),
            region: RwLock::new(region.to_owned()),
            acl: acl.and_then(|acl| acl.parse().ok()),
            requester_pays,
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
                .map_err(|error| missing(&error, held.is_some()))?;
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
        region: &str,
    ) -> Attempt<HttpRequest> {
        if region != self.assumed_region {
            let host = |region| format!("s3.{region}.amazonaws.com/");
            let moved = request.uri().to_string().replacen(
                &host(self.assumed_region.as_str()),
                &host(region),
                1,
            );
            *request.uri_mut() = moved.parse().unwrap_or_else(|_| request.uri().clone());
        }
        let creates = match request.uri().query() {
            None => request.method() == Method::PUT,
            Some(query) => request.method() == Method::POST && query.starts_with("uploads"),
        };
        if let Some(acl) = self.acl.clone().filter(|_| creates) {
            request.headers_mut().insert("x-amz-acl", acl);
        }
        if let Some(credential) = credential {
            // The signature covers Content-MD5, and SHA-256 of the body would cost far more.
            let authorizer = AwsAuthorizer::new(credential, "s3", region).with_sign_payload(false);
            let authorizer = authorizer.with_request_payer(self.requester_pays);
            authorizer.try_authorize(&mut request, None).map_err(misconfigured)?;
        }
        Ok(request)
    }
}

#[async_trait]
impl Signer for SigV4 {
    async fn send(&self, client: &HttpClient, request: HttpRequest) -> Attempt<HttpResponse> {
        let (credential, region) = (self.credential(None).await?, self.region.read().await.clone());
        let response =
            execute(client, self.sign(request.clone(), credential.as_deref(), &region)?).await?;
        if !matches!(response.status().as_u16(), 301 | 307 | 400 | 403) {
            return Ok(response);
        }
        // The bucket may be in another region, or the credentials may have been replaced early.
        let named = reply::header(response.headers(), "x-amz-bucket-region");
        let actual = named.and_then(|name| label("region", name).ok()).unwrap_or(region.clone());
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
fn missing(error: &CredentialsError, has_worked: bool) -> Fault {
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
        false => Fault::new(ErrorKind::Denied, format!("no AWS credentials ({cause}); {REMEDY}")),
    }
}
