//! One policy of retries and checks, above every remote store.

pub(crate) mod backend;
mod list;
mod markers;
mod multipart;
mod probe;
mod put;
mod read;
mod retry;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use backend::{Backend, Head};
pub(crate) use multipart::{FIRST_PART_SIZE, Writer};

use crate::error::Attempt;
use crate::{ErrorKind, Stat, child};

/// About 40 seconds of waiting in all.
const DEFAULT_ATTEMPTS: u32 = 10;

/// A URL in pieces.
pub(crate) struct Address {
    /// The URL of the bucket, volume, dataset or host.
    pub(crate) root: String,
    pub(crate) key: String,
    /// For a web address only: its query with the `?`, or an empty string.
    pub(crate) query: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Remote {
    store: Arc<Store>,
    key: String,
    query: Option<String>,
    pub(crate) attempts: u32,
}

struct Store {
    root: String,
    backend: Box<dyn Backend>,
    retries: AtomicU64,
    has_answered: AtomicBool,
    /// Set once a file proved whole although its reported MD5 was another.
    misreports_md5: AtomicBool,
    /// Set once a part has arrived, so that no firewall is in the way of the next.
    takes_parts: AtomicBool,
}

impl Remote {
    pub(crate) fn new(Address { root, key, query }: Address, backend: Box<dyn Backend>) -> Self {
        let store = Store {
            root,
            backend,
            retries: 0.into(),
            has_answered: false.into(),
            misreports_md5: false.into(),
            takes_parts: false.into(),
        };
        Self { store: Arc::new(store), key, query, attempts: DEFAULT_ATTEMPTS }
    }

    pub(crate) fn beside(&self, Address { root, key, query }: Address) -> Option<Self> {
        (root == self.store.root).then(|| Self { query, ..self.with_key(key) })
    }

    pub(crate) fn join(&self, relative: &str) -> Self {
        self.with_key(match self.query {
            Some(_) => child(&self.key, &relative.replace('?', "%3F").replace('#', "%23")),
            None => child(&self.key, relative),
        })
    }

    pub(crate) fn parent(&self) -> Option<Self> {
        (!self.key.is_empty()).then(|| self.with_key(self.split().0.to_owned()))
    }

    pub(crate) fn name(&self) -> &str {
        self.split().1
    }

    pub(crate) fn url(&self) -> String {
        child(&self.store.root, &self.target())
    }

    pub(crate) fn retries(&self) -> u64 {
        self.store.retries.load(Ordering::Relaxed)
    }

    pub(crate) async fn head(&self) -> Attempt<Option<Head>> {
        let target = self.target();
        if target.is_empty() {
            return Ok(None);
        }
        found(self.retrying(0, || self.backend().head(&target)).await)
    }

    /// Like `head`, but an empty object that only marks a folder is no file.
    pub(crate) async fn stat(&self) -> Attempt<Option<Stat>> {
        let stat = self.head().await?.map(|head| head.stat);
        if stat.is_none_or(|stat| stat.size > 0) || !self.backend().abilities().deep_listing {
            return Ok(stat);
        }
        match self.retrying(0, || self.backend().list(&self.key, false, None)).await {
            Ok(page) => Ok(stat.filter(|_| page.files.is_empty() && page.folders.is_empty())),
            // Whoever may read a file need not be allowed to list.
            Err(fault) if fault.kind != ErrorKind::Failed => Ok(stat),
            Err(fault) => Err(fault),
        }
    }

    pub(crate) async fn delete(&self) -> Attempt<()> {
        self.check_is_file()?;
        found(self.retrying(0, || self.backend().delete(&self.key)).await).map(drop)
    }

    pub(crate) async fn remove_folder(&self) -> Attempt<()> {
        found(self.retrying(0, || self.backend().remove_folder(&self.key)).await).map(drop)
    }

    /// Whoever aborts is leaving, and should not be kept by a store that is down.
    async fn abort_upload(&self, id: &str) {
        let remote = Self { attempts: self.attempts.min(4), ..self.clone() };
        let _ = remote.retrying(0, || remote.backend().abort_upload(&remote.key, id)).await;
    }

    /// A write or delete without a key would be one of the bucket itself.
    fn check_is_file(&self) -> Attempt<()> {
        match self.key.as_str() {
            "" => Err(crate::error::Fault::invalid("it is the root of a store; name a file in it")),
            _ => Ok(()),
        }
    }

    pub(crate) fn backend(&self) -> &dyn Backend {
        &*self.store.backend
    }

    /// The key to read, which on the web includes the query.
    fn target(&self) -> String {
        [&self.key, self.query.as_deref().unwrap_or("")].concat()
    }

    fn split(&self) -> (&str, &str) {
        let key = self.key.trim_end_matches('/');
        key.rsplit_once('/').unwrap_or(("", key))
    }

    fn with_key(&self, key: String) -> Self {
        Self { store: self.store.clone(), key, query: self.query.clone(), attempts: self.attempts }
    }
}

pub(crate) fn found<T>(attempt: Attempt<T>) -> Attempt<Option<T>> {
    match attempt {
        Err(fault) if fault.kind == ErrorKind::NotFound => Ok(None),
        attempt => attempt.map(Some),
    }
}
