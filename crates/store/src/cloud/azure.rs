//! Azure Blob Storage and Data Lake Storage.

use std::sync::Arc;

use async_trait::async_trait;
use http::header::AUTHORIZATION;
use object_store::azure::{
    AzureAccessKey, AzureAuthorizer, AzureConfigKey as Key, AzureCredential, MicrosoftAzure,
    MicrosoftAzureBuilder,
};
use object_store::client::{HttpClient, HttpRequest, HttpResponse};
use url::Url;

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
    let given_string = settings.take(&["connection_string", "azure_storage_connection_string"]);
    // Later sources, and later pairs, win.
    let mut sources = [
        connection_string(env(&["AZURE_STORAGE_CONNECTION_STRING"])),
        variables(),
        connection_string(given_string),
        settings.rest(USUAL, key)?,
    ];
    let in_url = host.split('.').next().filter(|account| !account.is_empty()).map(str::to_owned);
    let account = in_url.or_else(|| sources.iter().rev().find_map(account_of));
    let account = account.ok_or_else(|| {
        Fault::invalid(
            "no storage account is named; set AZURE_STORAGE_ACCOUNT_NAME, or pass the storage \
             option account_name",
        )
    })?;
    for pairs in &mut sources {
        if account_of(pairs).is_some_and(|own| !own.eq_ignore_ascii_case(&account)) {
            pairs.retain(|(key, _)| !matches!(key, Key::Endpoint | Key::AccessKey | Key::SasKey));
        }
    }

    // A credential given for this location hides all those of the environment.
    let (mut pairs, given) = (sources[..2].concat(), sources[2..].concat());
    let has_own = given.iter().any(|(key, _)| is_credential(key));
    pairs.retain(|(key, _)| !(has_own && is_credential(key)));
    pairs.extend(given);
    if let Some((account, service)) = host.split_once('.') {
        pairs.insert(
            0,
            (Key::Endpoint, format!("{account}.{}", service.replacen("dfs.", "blob.", 1))),
        );
    }
    let last = |wanted| last(&pairs, wanted);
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
    let credential = if anonymous { "none (anonymous)" } else { kind_of_credential(&pairs) };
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
    let cloud = cloud.with_credential(credential);
    Ok(Cloud { credentials_remedy: (!anonymous).then_some(REMEDY), ..cloud })
}

fn last(pairs: &Pairs, wanted: Key) -> Option<String> {
    pairs.iter().rev().find(|(key, _)| *key == wanted).map(|(_, value)| value.clone())
}

/// The account that some settings are for. As in Azure's SDKs, an endpoint names it in its host or,
/// for an emulator, in its path.
fn account_of(pairs: &Pairs) -> Option<String> {
    last(pairs, Key::AccountName).or_else(|| {
        let url = Url::parse(&settings::endpoint(&last(pairs, Key::Endpoint)?).ok()?).ok()?;
        let name = match url.domain().map(|host| Vec::from_iter(host.split('.'))).as_deref() {
            None | Some(["localhost"]) => url.path_segments()?.next()?,
            Some([account, rest @ ..]) if rest.contains(&"blob") || rest.contains(&"dfs") => {
                account.trim_end_matches("-secondary")
            }
            Some(_) => return None,
        };
        (!name.is_empty()).then(|| name.to_owned())
    })
}

/// In the order in which object_store chooses.
fn kind_of_credential(pairs: &Pairs) -> &'static str {
    let kinds = [
        (Key::FabricSessionToken, "a session of Microsoft Fabric"),
        (Key::Token, "an access token"),
        (Key::AccessKey, "the account's key"),
        (Key::FederatedTokenFile, "a workload identity"),
        (Key::ClientSecret, "a service principal"),
        (Key::SasKey, "a shared access signature"),
        (Key::UseAzureCli, "the login of az"),
    ];
    let found =
        kinds.into_iter().find(|(key, _)| last(pairs, *key).is_some_and(|it| it != "false"));
    found.map_or("this machine's managed identity", |(_, kind)| kind)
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

fn variables() -> Pairs {
    let others = [
        (Key::AccountName, env(&["AZURE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT"])),
        (Key::AccessKey, env(&["AZURE_ACCOUNT_ACCESS_KEY", "AZURE_STORAGE_KEY"])),
        (Key::MsiEndpoint, env(&["IDENTITY_ENDPOINT"])),
    ];
    let others = others.into_iter().filter_map(|(key, value)| Some((key, value?)));
    others.chain(settings::env_keys("AZURE_", key)).collect()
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
