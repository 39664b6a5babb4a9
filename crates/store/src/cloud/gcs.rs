//! Google Cloud Storage.

use std::sync::Arc;

use async_trait::async_trait;
use object_store::StaticCredentialProvider;
use object_store::client::{HttpClient, HttpRequest, HttpResponse};
use object_store::gcp::{
    GcpCredential, GoogleCloudStorage, GoogleCloudStorageBuilder, GoogleConfigKey as Key,
};

use super::exchange::{
    Connector, Signer, ask_for_stored_bytes, client_options, execute, no_retries,
};
use super::{Api, Cloud, Kind, misconfigured, s3};
use crate::error::{Attempt, Fault};
use crate::settings::{self, Settings, env, header_safe, label};

const USUAL: &str = "service_account, service_account_key, application_credentials, bearer_token, \
                     base_url and anonymous";
const REMEDY: &str = "set GOOGLE_APPLICATION_CREDENTIALS, run `gcloud auth application-default login`, \
                      or pass the storage option anonymous=true";

#[async_trait]
impl Api for GoogleCloudStorage {
    async fn authenticate(&self) -> object_store::Result<()> {
        self.credentials().get_credential().await.map(drop)
    }
}

pub(crate) fn open(bucket: &str, mut settings: Settings) -> Attempt<Cloud> {
    let bucket = label("bucket", bucket)?;
    let mut anonymous = settings.anonymous()?;
    let endpoint = settings.take(&["base_url", "google_base_url", "endpoint", "endpoint_url"]);
    let endpoint = endpoint
        .or_else(|| env(&["GOOGLE_BASE_URL"]))
        .as_deref()
        .map(settings::endpoint)
        .transpose()?;
    // gcsfs wants a project, which no request here needs, and gives `token` five meanings.
    settings.take(&["project"]);
    let token = settings.take(&["token"]).and_then(|token| match token.as_str() {
        "anon" => {
            anonymous = true;
            None
        }
        "google_default" | "cloud" => None,
        json if json.starts_with('{') => Some((Key::ServiceAccountKey, token)),
        file if file.ends_with(".json") => Some((Key::ApplicationCredentials, token)),
        _ => Some((Key::BearerToken, token)),
    });
    let mut given = settings.rest(USUAL, key)?;
    given.extend(token);

    // A credential given for this location hides all those of the environment.
    let is_credential = |key: &Key| !matches!(key, Key::Client(_));
    let has_own = anonymous || given.iter().any(|(key, _)| is_credential(key));
    if let (false, Some(id), Some(secret)) = (has_own, env(&["GCS_KEY"]), env(&["GCS_SECRET"])) {
        return s3::open_google(
            bucket,
            endpoint.unwrap_or("https://storage.googleapis.com".into()),
            id,
            secret,
        );
    }
    let mut ambient = settings::env_keys("GOOGLE_", key);
    ambient.retain(|(key, _)| !(has_own && is_credential(key)));

    let mut builder = GoogleCloudStorageBuilder::new()
        .with_bucket_name(bucket)
        .with_skip_signature(anonymous)
        .with_retry(no_retries())
        .with_client_options(client_options())
        .with_http_connector(Connector(Arc::new(StoredBytes)));
    let credential = match anonymous {
        true => "none (anonymous)",
        false => kind_of_credential(&Vec::from_iter(ambient.iter().chain(&given).map(|it| it.0))),
    };
    for (key, value) in
        ambient.into_iter().chain(given).chain(endpoint.map(|url| (Key::BaseUrl, url)))
    {
        let value = if key == Key::BearerToken { header_safe("token", value)? } else { value };
        builder = builder.with_config(key, value);
    }
    if anonymous {
        // Without some credential, object_store would read gcloud's login.
        let unused = StaticCredentialProvider::new(GcpCredential { bearer: String::new() });
        builder = builder.with_credentials(Arc::new(unused));
    }
    let cloud = Cloud::built(Kind::Gcs, move || builder.clone().build().map_err(unusable))?;
    let cloud = cloud.with_credential(credential);
    Ok(Cloud { credentials_remedy: (!anonymous).then_some(REMEDY), ..cloud })
}

/// In the order in which object_store chooses.
fn kind_of_credential(keys: &[Key]) -> &'static str {
    let login = std::env::home_dir()
        .map(|home| home.join(".config/gcloud/application_default_credentials.json"));
    match |key| keys.contains(&key) {
        has if has(Key::BearerToken) => "an access token",
        has if has(Key::ServiceAccount) || has(Key::ServiceAccountKey) => "a service account's key",
        has if has(Key::ApplicationCredentials) => "a file of application credentials",
        _ if login.is_some_and(|file| file.exists()) => "the login of gcloud",
        _ => "this machine's service account",
    }
}

/// Names the type of a credentials file that object_store does not know.
fn unusable(error: object_store::Error) -> Fault {
    let text = error.to_string();
    let kind = text.split_once("unknown variant `").and_then(|(_, rest)| rest.split('`').next());
    match kind.and_then(|kind| label("type", kind).ok()) {
        Some(kind) => Fault::invalid(format!(
            "Google credentials of the type {kind} are not supported; use a service account's key \
             or a user's login, or set GOOGLE_BEARER_TOKEN to what `gcloud auth \
             application-default print-access-token` prints"
        )),
        None => misconfigured(error),
    }
}

struct StoredBytes;

#[async_trait]
impl Signer for StoredBytes {
    async fn send(&self, client: &HttpClient, mut request: HttpRequest) -> Attempt<HttpResponse> {
        ask_for_stored_bytes(&mut request);
        execute(client, request).await
    }
}

fn key(name: &str) -> Option<Key> {
    name.parse().ok().filter(|key| !matches!(key, Key::Bucket | Key::BaseUrl | Key::SkipSignature))
}
