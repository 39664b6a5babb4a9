//! Bearer tokens: a fixed one, or short-lived ones that OAuth issues to a service principal.

use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::Method;
use object_store::client::HttpClient;
use object_store::{Error, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;

use super::api::Call;
use super::config::Credentials;
use super::reply;

/// Leaves a slow upload the time to arrive while its token is still good.
const RENEWAL_MARGIN: Duration = Duration::from_secs(300);

pub(super) enum Auth {
    Fixed(String),
    OAuth(ServicePrincipal),
}

impl Auth {
    pub(super) fn new(host: &str, credentials: Credentials, client: HttpClient) -> Self {
        match credentials {
            Credentials::Token(token) => Self::Fixed(token),
            Credentials::OAuth { client_id, client_secret } => Self::OAuth(ServicePrincipal {
                host: host.to_owned(),
                basic: format!("Basic {}", STANDARD.encode(format!("{client_id}:{client_secret}"))),
                client,
                grant: Mutex::default(),
            }),
        }
    }

    pub(super) async fn token(&self) -> Result<String> {
        match self {
            Self::Fixed(token) => Ok(token.clone()),
            Self::OAuth(principal) => principal.token(None).await,
        }
    }

    /// A token to use in place of one that was refused, if there can be another.
    pub(super) async fn replace(&self, refused: &str) -> Result<Option<String>> {
        match self {
            Self::Fixed(_) => Ok(None),
            Self::OAuth(principal) => principal.token(Some(refused)).await.map(Some),
        }
    }
}

pub(super) struct ServicePrincipal {
    host: String,
    basic: String,
    client: HttpClient,
    grant: Mutex<Option<Grant>>,
}

struct Grant {
    token: String,
    endpoint: String,
    asked_at: Instant,
    usable_for: Duration,
}

impl ServicePrincipal {
    async fn token(&self, refused: Option<&str>) -> Result<String> {
        // Held through the renewal, so that concurrent requests share one new token.
        let mut grant = self.grant.lock().await;
        let endpoint = match &*grant {
            Some(held)
                if held.asked_at.elapsed() < held.usable_for && refused != Some(&held.token) =>
            {
                return Ok(held.token.clone());
            }
            Some(held) => held.endpoint.clone(),
            None => self.discover_endpoint().await?,
        };
        Ok(grant.insert(self.request_grant(endpoint).await?).token.clone())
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

    async fn request_grant(&self, endpoint: String) -> Result<Grant> {
        #[derive(Deserialize)]
        struct Issued {
            access_token: String,
            expires_in: u64,
        }

        let call =
            Call::new(Method::POST, endpoint.clone()).header("authorization", &self.basic).body(
                "application/x-www-form-urlencoded",
                "grant_type=client_credentials&scope=all-apis",
            );
        let asked_at = Instant::now();
        let issued: Issued = self.ask(call, "an OAuth token").await?;
        let lifetime = Duration::from_secs(issued.expires_in);
        let usable_for = lifetime - RENEWAL_MARGIN.min(lifetime / 4);
        Ok(Grant { token: issued.access_token, endpoint, asked_at, usable_for })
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
        Err(Error::Unauthenticated { path: self.host.clone(), source: source.into() })
    }
}
