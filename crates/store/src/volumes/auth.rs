//! Bearer tokens: a fixed one, or short-lived ones that are renewed.

use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::Method;
use object_store::client::HttpClient;
use object_store::{Error, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, OnceCell};

use super::api::Call;
use super::config::{Credentials, origin};
use super::{reply, runtime};
use crate::process::Task;

/// Leaves a slow upload the time to arrive while its token is still good.
const RENEWAL_MARGIN: Duration = Duration::from_secs(300);

pub(super) struct Auth {
    host: String,
    credentials: Credentials,
    client: HttpClient,
    token_endpoint: OnceCell<String>,
    grant: Mutex<Option<Grant>>,
}

struct Grant {
    token: String,
    /// `None` for a token that is used until it is refused.
    renew_at: Option<Instant>,
}

impl Grant {
    fn new(token: String, asked_at: Instant, lifetime: Duration) -> Self {
        Self { token, renew_at: asked_at.checked_add(lifetime - RENEWAL_MARGIN.min(lifetime / 4)) }
    }
}

impl Auth {
    pub(super) fn new(host: &str, credentials: Credentials, client: HttpClient) -> Self {
        let grant = match &credentials {
            Credentials::Runtime(token) => Some(Grant { token: token.clone(), renew_at: None }),
            _ => None,
        };
        let (host, token_endpoint, grant) = (host.to_owned(), OnceCell::new(), Mutex::new(grant));
        Self { host, credentials, client, token_endpoint, grant }
    }

    /// A token that is good now and, if there can be another, is not the one that was `refused`.
    pub(super) async fn token(&self, refused: Option<&str>) -> Result<String> {
        // Held through the renewal, so that concurrent requests share one new token.
        let mut grant = self.grant.lock().await;
        if let Some(Grant { token, renew_at }) = &*grant
            && renew_at.is_none_or(|time| Instant::now() < time)
            && refused != Some(token)
        {
            return Ok(token.clone());
        }
        Ok(grant.insert(self.renew().await?).token.clone())
    }

    async fn renew(&self) -> Result<Grant> {
        let asked_at = Instant::now();
        Ok(match self.credentials.clone() {
            Credentials::Token(token) => Grant { token, renew_at: None },
            Credentials::OAuth { client_id, client_secret } => {
                self.request_grant(&format!("{client_id}:{client_secret}")).await?
            }
            Credentials::Cli(cli) => {
                let (token, lifetime) = self.blocking(move || cli.token()).await?;
                Grant::new(token, asked_at, lifetime)
            }
            Credentials::Runtime(first) => {
                let login = self.blocking(runtime::sign_in).await?;
                let login = login.filter(|it| origin(&it.host).is_ok_and(|it| it.0 == self.host));
                Grant { token: login.map_or(first, |login| login.token), renew_at: None }
            }
        })
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, String> + Send + 'static,
    ) -> Result<T> {
        let done = Task::blocking(|| Ok(work())).join().await;
        done.map_err(|fault| fault.cause).flatten().map_err(|cause| self.refusal(cause))
    }

    fn refusal(&self, cause: String) -> Error {
        Error::Unauthenticated { path: self.host.clone(), source: cause.into() }
    }

    async fn discover_endpoint(&self) -> Result<String> {
        #[derive(Default, Deserialize)]
        struct Workspace {
            oidc_endpoint: Option<String>,
            account_id: Option<String>,
        }
        #[derive(Deserialize)]
        struct Server {
            token_endpoint: String,
        }

        let url = format!("{}/.well-known/databricks-config", self.host);
        let response = Call::new(Method::GET, url).execute(&self.client).await?;
        // A workspace that does not describe itself has its OAuth service at the usual place.
        let workspace = if response.status().is_success() {
            reply::json(response, "a description of a workspace").await?
        } else {
            Workspace::default()
        };
        let root = match workspace.oidc_endpoint {
            Some(root) => root.replace("{account_id}", &workspace.account_id.unwrap_or_default()),
            None => format!("{}/oidc", self.host),
        };
        let url = format!("{}/.well-known/oauth-authorization-server", root.trim_end_matches('/'));
        let server: Server =
            self.ask(Call::new(Method::GET, url), "a list of OAuth endpoints").await?;
        Ok(server.token_endpoint)
    }

    async fn request_grant(&self, client_and_secret: &str) -> Result<Grant> {
        #[derive(Deserialize)]
        struct Issued {
            access_token: String,
            expires_in: u64,
        }

        let endpoint = self.token_endpoint.get_or_try_init(|| self.discover_endpoint()).await?;
        let basic = format!("Basic {}", STANDARD.encode(client_and_secret));
        let call = Call::new(Method::POST, endpoint.clone()).header("authorization", basic).body(
            "application/x-www-form-urlencoded",
            "grant_type=client_credentials&scope=all-apis",
        );
        let asked_at = Instant::now();
        let issued: Issued = self.ask(call, "an OAuth token").await?;
        Ok(Grant::new(issued.access_token, asked_at, Duration::from_secs(issued.expires_in)))
    }

    /// Every refusal is `Unauthenticated`: a 404 here must not pass for a missing file.
    async fn ask<T: DeserializeOwned>(&self, call: Call, what: &str) -> Result<T> {
        let response = call.execute(&self.client).await?;
        if response.status().is_success() {
            return reply::json(response, what).await;
        }
        let explanation = reply::explanation(response).await;
        let source = format!(
            "asking for {what} gave {explanation}; check the host, client_id and client_secret"
        );
        Err(self.refusal(source))
    }
}
