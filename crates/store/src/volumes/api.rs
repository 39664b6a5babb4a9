//! Addresses Files API calls and sends them with the workspace's credentials.

use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{Method, StatusCode};
use object_store::client::{HttpClient, HttpRequest, HttpResponse};
use object_store::path::Path;
use object_store::{PutPayload, Result};
use percent_encoding::utf8_percent_encode;

use super::auth::Auth;
use super::config::Config;
use super::{generic, reply};
use crate::parse::{ESCAPED, ESCAPED_IN_PATH};

/// A request that can be sent more than once. It may hold secrets, so it has no `Debug`.
#[derive(Clone)]
pub(super) struct Call {
    method: Method,
    url: String,
    headers: Vec<(String, String)>,
    body: PutPayload,
}

impl Call {
    pub(super) fn new(method: Method, url: String) -> Self {
        Self { method, url, headers: Vec::new(), body: PutPayload::new() }
    }

    pub(super) fn query(mut self, name: &str, value: &str) -> Self {
        let separator = if self.url.contains('?') { '&' } else { '?' };
        self.url += &format!("{separator}{name}={}", utf8_percent_encode(value, ESCAPED));
        self
    }

    /// Replaces any earlier header of that name.
    pub(super) fn header(mut self, name: impl AsRef<str>, value: impl Into<String>) -> Self {
        self.headers.retain(|(earlier, _)| !earlier.eq_ignore_ascii_case(name.as_ref()));
        self.headers.push((name.as_ref().to_owned(), value.into()));
        self
    }

    pub(super) fn body(self, content_type: &str, body: impl Into<PutPayload>) -> Self {
        Self { body: body.into(), ..self }.header(CONTENT_TYPE, content_type)
    }

    pub(super) fn json(self, value: &serde_json::Value) -> Self {
        self.body("application/json", value.to_string())
    }

    pub(super) fn into_request(mut self) -> Result<HttpRequest> {
        if matches!(self.method, Method::PUT | Method::POST) {
            // Cloud storage refuses a chunked upload, and an empty one without a length.
            let length = self.body.content_length().to_string();
            self = self.header(CONTENT_LENGTH, length);
        }
        let mut builder = http::Request::builder().method(self.method).uri(self.url);
        for (name, value) in self.headers {
            let mut value = http::HeaderValue::try_from(value).map_err(generic)?;
            value.set_sensitive(name.eq_ignore_ascii_case("authorization"));
            builder = builder.header(name, value);
        }
        builder.body(self.body.into()).map_err(generic)
    }

    /// Sends the call as it is, and returns the reply whatever its status.
    pub(super) async fn execute(self, client: &HttpClient) -> Result<HttpResponse> {
        client.execute(self.into_request()?).await.map_err(generic)
    }
}

pub(super) struct Api {
    pub(super) client: HttpClient,
    host: String,
    volume: String,
    workspace_id: Option<String>,
    auth: Auth,
}

impl Api {
    pub(super) fn new(volume: &str, config: Config, client: HttpClient) -> Self {
        let Config { host, credentials, workspace_id } = config;
        let auth = Auth::new(&host, credentials, client.clone());
        Self { client, host, volume: volume.to_owned(), workspace_id, auth }
    }

    /// The path as the workspace knows it, unescaped.
    pub(super) fn absolute(&self, path: &Path) -> String {
        match path.as_ref() {
            "" => format!("/Volumes/{}", self.volume),
            path => format!("/Volumes/{}/{path}", self.volume),
        }
    }

    pub(super) fn url(&self, endpoint: &str) -> String {
        format!("{}/api/2.0/fs/{}", self.host, utf8_percent_encode(endpoint, ESCAPED_IN_PATH))
    }

    pub(super) fn file_url(&self, path: &Path) -> String {
        self.url(&format!("files{}", self.absolute(path)))
    }

    pub(super) fn directory_url(&self, path: &Path) -> String {
        self.url(&format!("directories{}", self.absolute(path)))
    }

    /// Sends a call that concerns `path`. Any status but success is an error.
    pub(super) async fn send(&self, path: &Path, mut call: Call) -> Result<HttpResponse> {
        if let Some(id) = &self.workspace_id {
            call = call.header("x-databricks-workspace-id", id);
        }
        let send_with = |token: &str| {
            call.clone().header("authorization", format!("Bearer {token}")).execute(&self.client)
        };
        let token = self.auth.token(None).await?;
        let mut response = send_with(&token).await?;
        if response.status() == StatusCode::UNAUTHORIZED
            && let fresh = self.auth.token(Some(&token)).await?
            && fresh != token
        {
            response = send_with(&fresh).await?;
        }
        if response.status().is_success() {
            Ok(response)
        } else {
            Err(reply::refusal(self.absolute(path), response).await)
        }
    }
}
