//! A Databricks Unity Catalog volume as an object store, through the Files API.
//!
//! The API has no checksum, version, copy or rename, and reports times in whole seconds. Failed
//! requests are not repeated here: the caller has one retry policy for every store.

mod api;
mod auth;
mod cli;
mod config;
mod download;
mod list;
mod multipart;
mod reply;
mod runtime;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use http::Method;
use object_store::client::HttpClient;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

use api::{Api, Call};
pub(crate) use config::Config;
pub use runtime::{RuntimeLogin, on_databricks_runtime};

const STORE: &str = "Databricks Volumes";
const CONCURRENT_DELETES: usize = 10;

/// One volume. Object paths are relative to it and unescaped.
#[derive(Clone)]
pub(crate) struct Volumes {
    api: Arc<Api>,
}

impl Volumes {
    /// `volume` is `catalog/schema/volume`. Nothing is sent until the store is used.
    pub(crate) fn new(volume: &str, config: Config, client: HttpClient) -> Result<Self, String> {
        let volume = volume.trim_matches('/');
        if !Path::parse(volume).is_ok_and(|path| path.parts().count() == 3) {
            return Err(format!(
                "\"{volume}\" does not name a volume; write dbfs:/Volumes/CATALOG/SCHEMA/VOLUME/PATH"
            ));
        }
        Ok(Self { api: Arc::new(Api::new(volume, config, client)) })
    }

    /// Removes an empty directory. Unlike a bucket's prefixes, directories outlive their files.
    pub(crate) async fn remove_directory(&self, path: &Path) -> Result<()> {
        let call = Call::new(Method::DELETE, self.api.directory_url(path));
        self.api.send(path, call).await.map(drop)
    }
}

impl fmt::Display for Volumes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "dbfs:{}", self.api.absolute(&Path::default()))
    }
}

impl fmt::Debug for Volumes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Volumes({self})")
    }
}

#[async_trait]
impl ObjectStore for Volumes {
    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        let overwrite = match options.mode {
            PutMode::Overwrite => "true",
            PutMode::Create => "false",
            PutMode::Update(_) => return Err(not_implemented("a conditional update")),
        };
        let call = Call::new(Method::PUT, self.api.file_url(path))
            .query("overwrite", overwrite)
            .body("application/octet-stream", payload);
        self.api.send(path, call).await?;
        Ok(unversioned())
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        _options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        Ok(Box::new(multipart::Upload::start(self.clone(), path.clone()).await?))
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        download::get(&self.api, path, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let api = Arc::clone(&self.api);
        let delete = move |path: Path| {
            let api = Arc::clone(&api);
            async move {
                api.send(&path, Call::new(Method::DELETE, api.file_url(&path))).await?;
                Ok(path)
            }
        };
        paths.map_ok(delete).try_buffered(CONCURRENT_DELETES).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        list::walk(Arc::clone(&self.api), prefix.cloned().unwrap_or_default())
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        list::level(&self.api, &prefix.cloned().unwrap_or_default()).await
    }

    async fn copy_opts(&self, _from: &Path, _to: &Path, _options: CopyOptions) -> Result<()> {
        Err(not_implemented("copy"))
    }
}

fn unversioned() -> PutResult {
    PutResult { e_tag: None, version: None, extensions: Default::default() }
}

fn not_implemented(operation: &str) -> Error {
    Error::NotImplemented { operation: operation.into(), implementer: STORE.into() }
}

fn generic(source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::Generic { store: STORE, source: source.into() }
}
