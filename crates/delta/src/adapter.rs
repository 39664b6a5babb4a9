//! Lets the kernel read through shardmill's stores, with their credentials and retries.

use std::fmt;
use std::num::NonZero;
use std::ops::ControlFlow;
use std::sync::Arc;

use async_trait::async_trait;
use delta_kernel::object_store::path::Path;
use delta_kernel::object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload,
    ObjectMeta, ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use delta_kernel::{Engine, KernelError, KernelResult};
use delta_kernel_default_engine::DefaultEngineBuilder;
use delta_kernel_default_engine::executor::TaskExecutor;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryFutureExt};
use shardmill_store::{ErrorKind, Location, Stat, StoreError, runtime};

/// The URL under which the kernel knows every table, so that it never learns of a real host.
pub(crate) const ROOT: &str = "table:///";
const CONCURRENT_READS: NonZero<usize> = NonZero::new(32).unwrap();

#[derive(Debug)]
pub(crate) enum Adapter {
    /// Paths are below this folder.
    Folder(Location),
    /// Every path stands for this file.
    File(Location),
}

impl Adapter {
    pub fn engine(self) -> impl Engine {
        DefaultEngineBuilder::new(Arc::new(self))
            .with_task_executor(Arc::new(Executor))
            .with_buffer_size(CONCURRENT_READS)
            .build()
    }

    fn locate(&self, path: &Path) -> Location {
        match self {
            Self::Folder(folder) => folder.join(path.as_ref()),
            Self::File(file) => file.clone(),
        }
    }
}

impl fmt::Display for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (Self::Folder(location) | Self::File(location)) = self;
        location.fmt(f)
    }
}

fn failed(path: &Path, error: StoreError) -> Error {
    match error.kind() {
        ErrorKind::NotFound => Error::NotFound { path: path.to_string(), source: error.into() },
        _ => Error::Generic { store: "shardmill", source: error.into() },
    }
}

fn read_only<T>() -> Result<T> {
    Err(Error::NotSupported { source: "tables are only read".into() })
}

fn described(location: Path, size: u64) -> ObjectMeta {
    ObjectMeta { location, last_modified: Default::default(), size, e_tag: None, version: None }
}

#[async_trait]
impl ObjectStore for Adapter {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let (file, failed) = (self.locate(path), |error| failed(path, error));
        let (bytes, size, range) = if options.range.is_none() && !options.head {
            let (bytes, Stat { size, .. }) = file.read().await.map_err(failed)?;
            // The kernel would take it for a commit that changes nothing.
            if size == 0 {
                let source = format!("{path} is empty").into();
                return Err(Error::Generic { store: "log", source });
            }
            (bytes, size, 0..size)
        } else {
            let missing = || Error::NotFound { path: path.to_string(), source: "no file".into() };
            let stat = file.stat().await.map_err(failed)?.ok_or_else(missing)?;
            let range = options.range.map_or(Ok(0..0), |range| range.as_range(stat.size));
            let range = range.map_err(|it| Error::Generic { store: "range", source: it.into() })?;
            (file.read_range(stat, range.clone()).await.map_err(failed)?, stat.size, range)
        };
        Ok(GetResult {
            payload: GetResultPayload::Stream(stream::iter([Ok(bytes)]).boxed()),
            meta: described(path.clone(), size),
            range,
            attributes: Default::default(),
            extensions: Default::default(),
        })
    }

    /// Gives only the folder's own files, in order, which is what the kernel needs of a log.
    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let prefix = prefix.cloned().unwrap_or_default();
        let folder = self.locate(&prefix);
        let listing = async move {
            let mut files = Vec::new();
            let mut visit = |name: &str, stat: Stat| {
                let path = Path::parse(format!("{prefix}/{name}"));
                files.extend(path.map(|path| described(path, stat.size)));
                ControlFlow::Continue(())
            };
            folder.list(&|_| false, &mut visit).await.map_err(|error| failed(&prefix, error))?;
            files.sort_unstable_by(|a, b| a.location.cmp(&b.location));
            Ok(stream::iter(files).map(Ok))
        };
        listing.try_flatten_stream().boxed()
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> Result<ListResult> {
        read_only()
    }

    async fn put_opts(&self, _: &Path, _: PutPayload, _: PutOptions) -> Result<PutResult> {
        read_only()
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        read_only()
    }

    fn delete_stream(
        &self,
        _: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        stream::iter([read_only()]).boxed()
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        read_only()
    }
}

/// The stores' runtime, which unlike the kernel's own survives a fork.
struct Executor;

impl TaskExecutor for Executor {
    type Guard<'a> = ();

    fn block_on<T: Future>(&self, task: T) -> T::Output {
        shardmill_store::block_on(task)
    }

    fn spawn<F: Future<Output = ()> + Send + 'static>(&self, task: F) {
        runtime().spawn(task);
    }

    fn spawn_blocking<T, R>(&self, task: T) -> BoxFuture<'_, KernelResult<R>>
    where
        T: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        runtime().spawn_blocking(task).map_err(KernelError::join_failure).boxed()
    }

    fn enter(&self) {}
}
