//! Reads HTTP failures, the same way for every store.

use std::error::Error;
use std::time::Duration;

use chrono::{DateTime, Utc};
use futures::StreamExt;
use http::HeaderMap;
use object_store::client::{HttpError, HttpErrorKind, HttpResponse, HttpResponseBody};

use crate::ErrorKind;
use crate::error::{CHECK_PERMISSIONS, Fault, Retry};

const LONGEST_BODY: usize = 64 << 10;
const LONGEST_MESSAGE: usize = 300;

/// Refusals that say the request was spoilt on its way, or met another.
const PASSING: [&str; 7] = [
    "BadDigest",
    "Md5Mismatch",
    "IncompleteBody",
    "RequestTimeout",
    "OperationTimedOut",
    "OperationAborted",
    "ConditionalRequestConflict",
];

const WRONG_CREDENTIALS: [&str; 5] = [
    "AuthenticationFailed",
    "ExpiredToken",
    "InvalidAccessKeyId",
    "InvalidToken",
    "SignatureDoesNotMatch",
];

pub(crate) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// What a reply other than success means. The reply comes back too, for those who read it as well.
pub(crate) async fn refusal(response: HttpResponse) -> (Fault, HttpResponse) {
    let (parts, body) = response.into_parts();
    let body = start_of(body).await;
    let (code, message) = explanation(&body);
    let named = ["x-ms-error-code", "x-error-code", "x-minio-error-code"];
    let named = named.iter().find_map(|name| header(&parts.headers, name));
    let code = code.as_deref().or(named).unwrap_or("");

    let mut said = format!("the store answered {}", parts.status);
    for detail in [code, message.as_deref().unwrap_or("")] {
        let line = detail.lines().next().unwrap_or("").trim_end_matches('.');
        if !line.is_empty() {
            said += ": ";
            said.extend(line.chars().take(LONGEST_MESSAGE));
        }
    }
    // Azure's emulator has no code for a wrong checksum.
    let passes = PASSING.contains(&code) || said.contains("contentMD5");
    let with = |kind, remedy| Fault::new(kind, format!("{said}; {remedy}"));
    let fault = match (parts.status.as_u16(), code) {
        (_, "NoSuchBucket" | "ContainerNotFound" | "InvalidBucketName") => {
            with(ErrorKind::NoBucket, "check the name of the bucket, or create it")
        }
        (_, "RepoNotFound" | "RevisionNotFound") if parts.status == 404 => with(
            ErrorKind::NoBucket,
            "check the dataset and revision, and set HF_TOKEN if it is private",
        ),
        (501, _) => with(ErrorKind::Unsupported, "use a store that supports the request"),
        (status, _) if matches!(status, 408 | 429 | 500..) || passes => {
            Fault { retry: Retry::After(retry_after(&parts.headers)), ..Fault::transient(&said) }
        }
        (status, code) if status == 401 || WRONG_CREDENTIALS.contains(&code) => {
            with(ErrorKind::Denied, "check the credentials, which are missing, wrong or expired")
        }
        (403, _) => with(ErrorKind::Denied, CHECK_PERMISSIONS),
        (404 | 410, _) => Fault::not_found(),
        (409, _) => with(ErrorKind::Exists, "choose another name"),
        (304 | 412 | 416, _) => Fault::changed(),
        _ if parts.status.is_redirection() => {
            with(ErrorKind::Invalid, "check the endpoint and the region")
        }
        _ => with(ErrorKind::Invalid, "check the path and the storage options"),
    };
    (Fault { is_reply: true, ..fault }, HttpResponse::from_parts(parts, body.into()))
}

/// A request that got no reply, or a body that broke off.
pub(crate) fn broken(error: &HttpError) -> Fault {
    let cause = root_cause(error);
    match error.kind() {
        HttpErrorKind::Connect if cause.contains("InvalidContentType") => Fault::invalid(
            "the server does not answer in HTTPS; if it is a plain one, start its address with http://",
        ),
        HttpErrorKind::Connect if cause.contains("invalid peer certificate") => {
            Fault::invalid(format!(
                "cannot connect: {cause}; if the server has a private certificate authority, name \
                 its PEM file in SSL_CERT_FILE"
            ))
        }
        HttpErrorKind::Connect => Fault {
            retry: Retry::Unreachable,
            ..Fault::transient(format!("cannot connect: {cause}"))
        },
        _ => Fault::transient(format!("the connection failed: {cause}")),
    }
}

/// The outer layers of an error quote the URL, which may be signed.
pub(crate) fn root_cause(error: &(dyn Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |error| (*error).source()).last();
    root.unwrap_or(error).to_string()
}

pub(crate) async fn start_of(body: HttpResponseBody) -> String {
    let (mut chunks, mut bytes) = (body.bytes_stream(), Vec::new());
    while bytes.len() < LONGEST_BODY
        && let Some(Ok(chunk)) = chunks.next().await
    {
        bytes.extend_from_slice(&chunk);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The code and the message only: the rest of a body may repeat the key and the signature.
fn explanation(body: &str) -> (Option<String>, Option<String>) {
    if let Ok(json) = serde_json::from_str::<serde_json::Value>(body) {
        let field =
            |names: [&str; 2]| names.iter().find_map(|name| Some(json[name].as_str()?.to_owned()));
        return (field(["error_code", "error"]), field(["message", "error_description"]));
    }
    (element(body, "Code"), element(body, "Message"))
}

/// The text of the first XML element of that name.
pub(crate) fn element(body: &str, name: &str) -> Option<String> {
    let (_, rest) = body.split_once(&format!("<{name}>"))?;
    Some(rest.split('<').next()?.to_owned())
}

fn retry_after(headers: &HeaderMap) -> Duration {
    let text = header(headers, "retry-after").unwrap_or("").trim();
    let until = || (DateTime::parse_from_rfc2822(text).ok()?.to_utc() - Utc::now()).to_std().ok();
    let stated = text.parse().ok().map(Duration::from_secs).or_else(until);
    stated.or_else(|| quota_returns_in(headers)).unwrap_or_default()
}

/// Reads `RateLimit: "resolvers";r=0;t=55`, in which `r` is what is left of a quota.
fn quota_returns_in(headers: &HeaderMap) -> Option<Duration> {
    let number = |quota: &str, name| {
        quota.split(';').find_map(|item| item.trim().strip_prefix(name)?.parse::<u64>().ok())
    };
    let spent = header(headers, "ratelimit")?.split(',').filter(|it| number(it, "r=") == Some(0));
    spent.filter_map(|quota| number(quota, "t=")).max().map(Duration::from_secs)
}
