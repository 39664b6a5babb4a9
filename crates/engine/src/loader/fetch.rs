//! Loads chunks a few at a time, in the order in which they are asked for. One that a batch waits for
//! goes first.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError, Weak};

use super::cache::Cache;
use super::chunk::{Extent, Loaded};
use super::chunk_index::ChunkIndex;
use super::chunking::Storage;
use crate::exec::{Pool, TICK, Warnings, guard, lock, most_descriptors, waiting};
use crate::{Error, ErrorKind, Message, Monitor, Resources, Result};

const MOST_REMOTE_FETCHES: usize = 32;
/// A fetch has a connection and a few files open, and must leave most descriptors to others.
const DESCRIPTORS_FOR_A_FETCH: u64 = 16;
/// A computed chunk is streamed into the cache, whatever its size.
const COMPUTING_BYTES: u64 = 32 << 20;

/// The index of a source, that of a chunk in it, and how much of that.
type Request = (usize, usize, Extent);

/// A chunk that is loaded or being loaded. Dropping the last reference cancels or frees it.
pub(super) struct PendingFetch {
    /// Taken by the thread that loads it.
    request: Mutex<Option<Request>>,
    loaded: OnceLock<Result<Loaded>>,
}

impl PendingFetch {
    pub fn has_arrived(&self) -> bool {
        self.loaded.get().is_some()
    }

    /// The chunk, once [`Prefetcher::wait`] has returned.
    pub fn loaded(&self) -> Result<&Loaded> {
        self.loaded.get().ok_or_else(Error::interrupted)?.as_ref().map_err(Error::clone)
    }
}

pub(super) struct Prefetcher {
    pending: HashMap<Request, Weak<PendingFetch>>,
    shared: Arc<FetchQueue>,
    /// How many more threads it may start.
    unstarted: usize,
    has_threads: bool,
}

struct FetchQueue {
    sources: Vec<Arc<ChunkIndex>>,
    cache: Cache,
    /// What each thread may use.
    allowance: (Pool, usize),
    warnings: Arc<Warnings>,
    /// `None` once the prefetcher is gone.
    queue: Mutex<Option<VecDeque<Weak<PendingFetch>>>>,
    requested: Condvar,
    arrived: Condvar,
}

impl Prefetcher {
    pub fn new(
        sources: Vec<Arc<ChunkIndex>>,
        cache: Cache,
        (pool, resources): (Pool, Resources),
        warnings: Arc<Warnings>,
    ) -> Self {
        // A shard is in memory from its fetch until it is in the cache, for a moment twice over.
        let largest = sources.iter().map(|source| match source.storage {
            Storage::Computed(_) => COMPUTING_BYTES,
            _ => source.most_cached,
        });
        let largest = largest.max().unwrap_or(0);
        let is_remote = sources.iter().any(|source| source.scan.files.manifest.is_remote());
        let most = if is_remote { MOST_REMOTE_FETCHES } else { pool.threads() };
        let most = (most_descriptors() / DESCRIPTORS_FOR_A_FETCH).clamp(1, most as u64) as usize;
        let unstarted = (resources.memory() / (2 * largest as usize).max(1)).clamp(1, most);
        let (allowance, queue) =
            ((pool, resources.reading() / unstarted), Some(VecDeque::new()).into());
        let (requested, arrived) = Default::default();
        let shared = FetchQueue { sources, cache, allowance, warnings, queue, requested, arrived };
        Self { pending: HashMap::new(), shared: shared.into(), unstarted, has_threads: false }
    }

    pub fn request(&mut self, source: usize, chunk: usize, extent: Extent) -> Arc<PendingFetch> {
        let request = (source, chunk, extent);
        if let Some(fetch) = self.pending.get(&request).and_then(Weak::upgrade) {
            return fetch;
        }
        if self.pending.len() == self.pending.capacity() {
            self.pending.retain(|_, fetch| fetch.strong_count() > 0);
        }
        let fetch = PendingFetch { request: Some(request.clone()).into(), loaded: OnceLock::new() };
        let fetch = Arc::new(fetch);
        self.pending.insert(request, Arc::downgrade(&fetch));
        lock(&self.shared.queue)
            .iter_mut()
            .for_each(|queue| queue.push_back(Arc::downgrade(&fetch)));
        self.shared.requested.notify_one();
        if self.unstarted > 0 {
            let (shared, thread) = (self.shared.clone(), std::thread::Builder::new());
            self.has_threads |=
                thread.name("shardmill-fetch".into()).spawn(move || shared.work()).is_ok();
            self.unstarted -= 1;
        }
        fetch
    }

    pub fn wait<'a>(
        &self,
        fetches: impl DoubleEndedIterator<Item = &'a Arc<PendingFetch>>,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        let missing = Vec::from_iter(fetches.rev().filter(|fetch| !fetch.has_arrived()));
        if missing.is_empty() {
            return Ok(());
        } else if !self.has_threads {
            return Err(Error::new(ErrorKind::Store, "the system refused a thread"));
        }
        let FetchQueue { queue, arrived, .. } = &*self.shared;
        if let Some(queue) = &mut *lock(queue) {
            missing.iter().for_each(|fetch| queue.push_front(Arc::downgrade(fetch)));
        }
        missing.into_iter().rev().try_for_each(|fetch| {
            while !fetch.has_arrived() {
                monitor.check()?;
                waiting(|| {
                    drop(arrived.wait_timeout_while(lock(queue), TICK, |_| !fetch.has_arrived()))
                });
            }
            fetch.loaded().map(drop)
        })
    }
}

impl Drop for Prefetcher {
    fn drop(&mut self) {
        *lock(&self.shared.queue) = None;
        self.shared.requested.notify_all();
    }
}

impl FetchQueue {
    fn next(&self) -> Option<Weak<PendingFetch>> {
        let is_idle =
            |queue: &mut Option<VecDeque<_>>| queue.as_ref().is_some_and(VecDeque::is_empty);
        let queue = self.requested.wait_while(lock(&self.queue), is_idle);
        queue.unwrap_or_else(PoisonError::into_inner).as_mut()?.pop_front()
    }

    fn work(&self) {
        while let Some(fetch) = self.next() {
            let request = fetch.upgrade().and_then(|fetch| lock(&fetch.request).take());
            let Some((source, chunk, extent)) = request else { continue };
            let (monitor, index) =
                (FetchMonitor { fetch, warnings: &self.warnings }, &self.sources[source]);
            let allowance = index.scan.files.allowance(self.allowance.0.clone(), self.allowance.1);
            let loaded = guard(|| {
                index.load((&index.chunks[chunk], &extent), &self.cache, &allowance, &monitor)
            });
            if let Some(fetch) = monitor.fetch.upgrade() {
                fetch.loaded.set(loaded).ok();
                drop(lock(&self.queue));
                self.arrived.notify_all();
            }
        }
    }
}

/// Stops a load that nobody waits for any more.
struct FetchMonitor<'a> {
    fetch: Weak<PendingFetch>,
    warnings: &'a Warnings,
}

impl Monitor for FetchMonitor<'_> {
    fn check(&self) -> Result<()> {
        if self.fetch.strong_count() == 0 { Err(Error::interrupted()) } else { Ok(()) }
    }

    fn warn(&self, message: Message) {
        self.warnings.add(message);
    }
}
