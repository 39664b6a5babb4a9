//! Sends each operation to the file system or to a remote store.

use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use crate::error::Attempt;
use crate::process::Task;
use crate::remote::Remote;
use crate::{Condition, Descend, Stat, Visit, local};

#[derive(Clone)]
pub(crate) enum Place {
    /// Absolute, and valid UTF-8.
    Local(PathBuf),
    Remote(Remote),
}

impl Place {
    pub(crate) fn join(&self, relative: &str) -> Self {
        match self {
            _ if relative.is_empty() => self.clone(),
            Self::Local(path) => Self::Local(path.join(relative)),
            Self::Remote(remote) => Self::Remote(remote.join(relative)),
        }
    }

    pub(crate) fn parent(&self) -> Option<Self> {
        match self {
            Self::Local(path) => Some(Self::Local(path.parent()?.to_owned())),
            Self::Remote(remote) => remote.parent().map(Self::Remote),
        }
    }

    pub(crate) fn name(&self) -> &str {
        match self {
            Self::Local(path) => path.file_name().and_then(|name| name.to_str()).unwrap_or(""),
            Self::Remote(remote) => remote.name(),
        }
    }

    pub(crate) fn url(&self) -> String {
        match self {
            Self::Local(path) => path.to_string_lossy().into_owned(),
            Self::Remote(remote) => remote.url(),
        }
    }

    pub(crate) async fn stat(&self) -> Attempt<Option<Stat>> {
        match self {
            Self::Local(path) => on_disk(path, local::stat).await,
            Self::Remote(remote) => remote.stat().await,
        }
    }

    pub(crate) async fn list(&self, descend: Descend<'_>, visit: Visit<'_>) -> Attempt<()> {
        match self {
            Self::Local(path) => local::list(path, descend, visit).await,
            Self::Remote(remote) => remote.list(descend, visit).await,
        }
    }

    pub(crate) async fn read(&self) -> Attempt<(Bytes, Stat)> {
        match self {
            Self::Local(path) => on_disk(path, local::read).await,
            Self::Remote(remote) => remote.read().await.map(|(bytes, head)| (bytes, head.stat)),
        }
    }

    pub(crate) async fn read_range(&self, stat: Stat, range: Range<u64>) -> Attempt<Bytes> {
        match self {
            Self::Local(path) => {
                on_disk(path, move |path| local::Pinned::open(path, stat)?.read(range)).await
            }
            Self::Remote(remote) => remote.read_range(stat, range).await,
        }
    }

    pub(crate) async fn put(&self, parts: Vec<Bytes>, condition: Condition) -> Attempt<Stat> {
        match self {
            Self::Local(path) => local::Writer::new(path, condition).finish(parts).await,
            Self::Remote(remote) => remote.put(parts, condition).await,
        }
    }

    pub(crate) async fn delete(&self) -> Attempt<()> {
        match self {
            Self::Local(path) => on_disk(path, local::delete).await,
            Self::Remote(remote) => remote.delete().await,
        }
    }

    pub(crate) async fn remove_folder(&self) -> Attempt<()> {
        match self {
            Self::Local(path) => on_disk(path, local::remove_folder).await,
            Self::Remote(remote) => remote.remove_folder().await,
        }
    }
}

/// A mount can block for seconds, which the runtime's workers must not.
async fn on_disk<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce(&Path) -> Attempt<T> + Send + 'static,
) -> Attempt<T> {
    let path = path.to_owned();
    Task::blocking(move || work(&path)).join().await
}
