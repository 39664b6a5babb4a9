//! Uploads in parts, which go straight to the volume's cloud storage through presigned URLs.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use chrono::{SecondsFormat, TimeDelta, Utc};
use http::header::ETAG;
use http::{Method, StatusCode};
use object_store::client::{HttpError, HttpResponse};
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use object_store::{
    Error, MultipartId, MultipartUpload, PutPayload, PutResult, Result, UploadPart,
};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Mutex;

use super::api::Call;
use super::{Volumes, generic, reply, unversioned};

const URL_LIFETIME: TimeDelta = TimeDelta::hours(1);
/// When this many fresh URLs are refused in a row, expiry is not the cause.
const URLS_PER_PART: usize = 3;

#[derive(Deserialize)]
struct PartUrl {
    url: String,
    part_number: usize,
    #[serde(default)]
    headers: Vec<Header>,
}

#[derive(Deserialize)]
struct Header {
    name: String,
    value: String,
}

#[async_trait]
impl MultipartStore for Volumes {
    /// `NotSupported` means that this workspace takes a file only as one `put`.
    async fn create_multipart(&self, path: &Path) -> Result<MultipartId> {
        #[derive(Deserialize)]
        struct Started {
            multipart_upload: Option<Session>,
        }
        #[derive(Deserialize)]
        struct Session {
            session_token: String,
        }

        let call = self.action(path, "initiate-upload").query("overwrite", "true");
        let started: Started = match self.api.send(path, call).await {
            Err(Error::NotFound { source, .. }) => return Err(Error::NotSupported { source }),
            response => reply::json(response?, "a new upload").await?,
        };
        // Workspaces on Google Cloud may offer a resumable upload instead.
        started.multipart_upload.map(|session| session.session_token).ok_or_else(|| {
            Error::NotSupported { source: "the workspace offers no multipart upload".into() }
        })
    }

    async fn put_part(
        &self,
        path: &Path,
        id: &MultipartId,
        index: usize,
        data: PutPayload,
    ) -> Result<PartId> {
        let number = index + 1;
        let mut urls_left = URLS_PER_PART;
        let response = loop {
            let target = self.part_url(path, id, number).await?;
            let response = self.send_part(target, data.clone()).await?;
            urls_left -= 1;
            if response.status() != StatusCode::FORBIDDEN || urls_left == 0 {
                break response;
            }
        };
        let status = response.status();
        if status.is_success() {
            // Azure gives a block no ETag, and the workspace then takes an empty one.
            let etag = response.headers().get(ETAG).and_then(|etag| etag.to_str().ok());
            return Ok(PartId { content_id: etag.unwrap_or_default().to_owned() });
        }
        // The body is left out, because cloud storage repeats the signature in it.
        let path = self.api.absolute(path);
        let cause = format!("the volume's cloud storage answered {status} to part {number}");
        Err(match status {
            StatusCode::FORBIDDEN => {
                let source = format!("{cause}; check that its firewall admits this machine");
                Error::PermissionDenied { path, source: source.into() }
            }
            StatusCode::NOT_FOUND => Error::NotFound { path, source: cause.into() },
            _ => generic(format!("{path}: {cause}")),
        })
    }

    async fn complete_multipart(
        &self,
        path: &Path,
        id: &MultipartId,
        parts: Vec<PartId>,
    ) -> Result<PutResult> {
        let parts: Vec<_> = (1usize..)
            .zip(parts)
            .map(|(number, part)| json!({"part_number": number, "etag": part.content_id}))
            .collect();
        let call = self.session_action(path, "complete-upload", id).json(&json!({"parts": parts}));
        self.api.send(path, call).await?;
        Ok(unversioned())
    }

    async fn abort_multipart(&self, path: &Path, id: &MultipartId) -> Result<()> {
        self.api.send(path, self.session_action(path, "abort-upload", id)).await.map(drop)
    }
}

impl Volumes {
    fn action(&self, path: &Path, action: &str) -> Call {
        Call::new(Method::POST, self.api.file_url(path)).query("action", action)
    }

    fn session_action(&self, path: &Path, action: &str, id: &str) -> Call {
        self.action(path, action).query("upload_type", "multipart").query("session_token", id)
    }

    async fn part_url(&self, path: &Path, id: &str, number: usize) -> Result<PartUrl> {
        #[derive(Deserialize)]
        struct Urls {
            upload_part_urls: Vec<PartUrl>,
        }

        let call = Call::new(Method::POST, self.api.url("create-upload-part-urls")).json(&json!({
            "path": self.api.absolute(path),
            "session_token": id,
            "start_part_number": number,
            "count": 1,
            "expire_time": (Utc::now() + URL_LIFETIME).to_rfc3339_opts(SecondsFormat::Secs, true),
        }));
        let urls: Urls = reply::json(self.api.send(path, call).await?, "a list of URLs").await?;
        let found = urls.upload_part_urls.into_iter().find(|url| url.part_number == number);
        found.ok_or_else(|| generic(format!("the workspace gave no URL for part {number}")))
    }

    /// The URL is its own credential, and the workspace's token must not reach another host.
    async fn send_part(&self, target: PartUrl, data: PutPayload) -> Result<HttpResponse> {
        let call =
            Call::new(Method::PUT, target.url.clone()).body("application/octet-stream", data);
        let call = target.headers.into_iter().fold(call, |call, h| call.header(h.name, h.value));
        let response = self.api.client.execute(call.into_request()?).await;
        response.map_err(|error| generic(without_signature(error, &target.url)))
    }
}

/// Leaves an error as it is unless it quotes the query of `url`, which holds the signature.
fn without_signature(error: HttpError, url: &str) -> HttpError {
    match url.split_once('?') {
        Some((_, query)) if format!("{error} {error:?}").contains(query) => {
            let message = error.to_string().replace(query, "...");
            HttpError::new_boxed(error.kind(), message.into())
        }
        _ => error,
    }
}

/// An upload that numbers its own parts, for `ObjectStore::put_multipart`.
pub(super) struct Upload {
    store: Volumes,
    path: Path,
    id: MultipartId,
    started: usize,
    finished: Arc<Mutex<BTreeMap<usize, PartId>>>,
}

impl Upload {
    pub(super) async fn start(store: Volumes, path: Path) -> Result<Self> {
        let id = store.create_multipart(&path).await?;
        Ok(Self { store, path, id, started: 0, finished: Arc::default() })
    }
}

impl fmt::Debug for Upload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upload").field("path", &self.path).finish_non_exhaustive()
    }
}

#[async_trait]
impl MultipartUpload for Upload {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        let (store, path, id) = (self.store.clone(), self.path.clone(), self.id.clone());
        let (index, finished) = (self.started, Arc::clone(&self.finished));
        self.started += 1;
        Box::pin(async move {
            let part = store.put_part(&path, &id, index, data).await?;
            finished.lock().await.insert(index, part);
            Ok(())
        })
    }

    async fn complete(&mut self) -> Result<PutResult> {
        let parts: Vec<_> = self.finished.lock().await.values().cloned().collect();
        if parts.len() != self.started {
            return Err(generic(format!("{}: not every part has been uploaded", self.path)));
        }
        self.store.complete_multipart(&self.path, &self.id, parts).await
    }

    async fn abort(&mut self) -> Result<()> {
        self.store.abort_multipart(&self.path, &self.id).await
    }
}
