//! Decodes the workspace's replies, and turns its refusals into errors.

use http::StatusCode;
use object_store::client::HttpResponse;
use object_store::{Error, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::generic;

pub(super) async fn json<T: DeserializeOwned>(response: HttpResponse, what: &str) -> Result<T> {
    let body = response.into_body().bytes().await.map_err(generic)?;
    // The parser's own message would quote the reply, which may hold a token or a signed URL.
    serde_json::from_slice(&body).map_err(|_| {
        generic(format!("the reply is not {what}; check that the host is a Databricks workspace"))
    })
}

/// The status, and the explanation that the Files API or the OAuth service gave with it.
pub(super) async fn explanation(response: HttpResponse) -> String {
    #[derive(Deserialize)]
    struct Problem {
        message: Option<String>,
        error_description: Option<String>,
    }

    let status = response.status();
    let problem = json::<Problem>(response, "an error").await.ok();
    match problem.and_then(|problem| problem.message.or(problem.error_description)) {
        Some(message) => format!("{status}: {message}"),
        None => status.to_string(),
    }
}

pub(super) async fn refusal(path: String, response: HttpResponse) -> Error {
    let status = response.status();
    let source = explanation(response).await.into();
    match status {
        StatusCode::UNAUTHORIZED => Error::Unauthenticated { path, source },
        StatusCode::FORBIDDEN => Error::PermissionDenied { path, source },
        StatusCode::NOT_FOUND => Error::NotFound { path, source },
        StatusCode::CONFLICT => Error::AlreadyExists { path, source },
        StatusCode::PRECONDITION_FAILED => Error::Precondition { path, source },
        _ => generic(format!("{path}: {source}")),
    }
}
