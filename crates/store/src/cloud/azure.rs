//! Azure Blob Storage and Data Lake Storage.

use std::sync::Arc;

use async_trait::async_trait;
use http::header::AUTHORIZATION;
use object_store::azure::{
    AzureAccessKey, AzureAuthorizer, AzureConfigKey as Key, AzureCredential, MicrosoftAzure,
    MicrosoftAzureBuilder,
};
use object_store::client::{HttpClient, HttpRequest, HttpResponse};

use super::exchange::{Connector, Signer, Unsigned, client_options, execute, no_retries};
use super::{Api, Cloud, Kind, misconfigured};
use crate::error::{Attempt, Fault};
use crate::settings::{self, Settings, env, header_safe, label};

const USUAL: &str = "account_name, account_key, sas_token, connection_string, tenant_id, client_id, \
                     client_secret, use_azure_cli, endpoint and anonymous";
const REMEDY: &str = "set AZURE_STORAGE_ACCOUNT_KEY, or pass the storage option account_key, sas_token, \
                      use_azure_cli=true or anonymous=true";

type Pairs = Vec<(Key, String)>;

#[async_trait]
impl Api for MicrosoftAzure {
    async fn authenticate(&self) -> object_store::Result<()> {
        self.credentials().get_credential().await.map(drop)
    }
}

/// `authority` is `CONTAINER` or `CONTAINER@ACCOUNT.dfs.core.windows.net`.
pub(crate) fn open(authority: &str, mut settings: Settings) -> Attempt<Cloud> {
    let anonymous = settings.anonymous()?;
    let (container, host) = authority.split_once('@').unwrap_or((authority, ""));
    let mut given =
        connection_string(settings.take(&["connection_string", "azure_storage_connection_string"]));
    given.extend(settings.rest(USUAL, key)?);

    // Later pairs win. A credential given for this location hides all those of the environment.
    let mut pairs = ambient();
    let has_own = given.iter().any(|(key, _)| is_credential(key));
    pairs.retain(|(key, _)| !(has_own && is_credential(key)));
    pairs.extend(given);
    if let Some((account, service)) = host.split_once('.') {
        pairs.insert(
            0,
            (Key::Endpoint, format!("{account}.{}", service.replacen("dfs.", "blob.", 1))),
        );
    }
    let last =
        |wanted| pairs.iter().rev().find(|(key, _)| *key == wanted).map(|(_, value)| value.clone());
    let account = host.split('.').next().filter(|account| !account.is_empty()).map(str::to_owned);
    let account = account.or(last(Key::AccountName)).ok_or_else(|| {
        Fault::invalid(
            "no storage account is named; set AZURE_STORAGE_ACCOUNT_NAME, or pass the storage \
             option account_name",
        )
    })?;
    let account = label("account", &account)?;
    last(Key::Token).map(|token| header_safe("token", token)).transpose()?;

    let connector = Connector(match last(Key::AccessKey) {
        Some(key) => {
            let wrong =
                |_| Fault::invalid("the account key is not base64; check how it was copied");
            let key = AzureCredential::AccessKey(AzureAccessKey::try_new(&key).map_err(wrong)?);
            Arc::new(SharedKey { account: account.clone(), key })
        }
        None => Arc::new(Unsigned),
    });
    let endpoint = last(Key::Endpoint).map(|text| settings::endpoint(&text)).transpose()?;
    pairs.extend(endpoint.map(|endpoint| (Key::Endpoint, endpoint)));
    let builder = MicrosoftAzureBuilder::new().with_client_options(client_options());
    let builder =
        (pairs.into_iter().fold(builder, |builder, (key, value)| builder.with_config(key, value)))
            .with_account(account)
            .with_container_name(label("container", container)?)
            .with_skip_signature(anonymous)
            .with_retry(no_retries())
            .with_http_connector(connector);
    let cloud = Cloud::built(Kind::Azure, move || builder.clone().build().map_err(misconfigured))?;
    Ok(Cloud { credentials_remedy: (!anonymous).then_some(REMEDY), ..cloud })
}

fn key(name: &str) -> Option<Key> {
    let is_ours =
        |key: &Key| matches!(key, Key::ContainerName | Key::UseEmulator | Key::SkipSignature);
    name.parse().ok().filter(|key| !is_ours(key))
}

fn is_credential(key: &Key) -> bool {
    matches!(
        key,
        Key::AccessKey
            | Key::SasKey
            | Key::Token
            | Key::ClientSecret
            | Key::FederatedTokenFile
            | Key::UseAzureCli
    )
}

fn ambient() -> Pairs {
    let others = [
        (Key::AccountName, env(&["AZURE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT"])),
        (Key::AccessKey, env(&["AZURE_ACCOUNT_ACCESS_KEY", "AZURE_STORAGE_KEY"])),
        (Key::MsiEndpoint, env(&["IDENTITY_ENDPOINT"])),
    ];
    let mut pairs = connection_string(env(&["AZURE_STORAGE_CONNECTION_STRING"]));
    pairs.extend(others.into_iter().filter_map(|(key, value)| Some((key, value?))));
    pairs.extend(settings::env_keys("AZURE_", key));
    pairs
}

fn connection_string(text: Option<String>) -> Pairs {
    let text = text.unwrap_or_default();
    let field = |wanted: &str| {
        let mut fields = text.split(';').filter_map(|field| field.trim().split_once('='));
        fields
            .find(|(name, _)| name.eq_ignore_ascii_case(wanted))
            .map(|(_, value)| value.to_owned())
    };
    let composed = || Some(format!("{}.blob.{}", field("AccountName")?, field("EndpointSuffix")?));
    let pairs = [
        (Key::AccountName, field("AccountName")),
        (Key::AccessKey, field("AccountKey")),
        (Key::SasKey, field("SharedAccessSignature")),
        (Key::Endpoint, field("BlobEndpoint").or_else(composed)),
    ];
    pairs.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

/// A shared key's signature covers the checksum and the conditions, which were added after it.
struct SharedKey {
    account: String,
    key: AzureCredential,
}

#[async_trait]
impl Signer for SharedKey {
    async fn send(&self, client: &HttpClient, mut request: HttpRequest) -> Attempt<HttpResponse> {
        let signature = request.headers().get(AUTHORIZATION);
        if signature.is_some_and(|signature| signature.as_bytes().starts_with(b"SharedKey ")) {
            request.headers_mut().remove(AUTHORIZATION);
            let authorizer = AzureAuthorizer::new(&self.key, &self.account);
            authorizer.try_authorize(&mut request).map_err(misconfigured)?;
        }
        execute(client, request).await
    }
}
