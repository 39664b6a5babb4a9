//! Loads chunks in the order in which they are asked for, a few at a time.

use std::collections::HashMap;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Condvar, Mutex, OnceLock, Weak};

use super::Epoch;
use super::cache::Cache;
use super::chunk::Loaded;
use super::chunk_index::ChunkIndex;
use super::warnings::Warnings;
use crate::exec::{Allowance, TICK, guard, lock, waiting};
use crate::{Error, ErrorKind, Message, Monitor, Result};

const MOST_REMOTE_FETCHES: usize = 32;

/// A chunk that is loaded or being loaded. Dropping the last reference cancels or frees it.
#[derive(Default)]
pub(super) struct PendingFetch {
    loaded: OnceLock<Result<Loaded>>,
}

impl PendingFetch {
    /// The chunk, once [`Prefetcher::wait`] has returned.
    pub fn loaded(&self) -> Result<&Loaded> {
        self.loaded.get().ok_or_else(Error::interrupted)?.as_ref().map_err(Error::clone)
    }
}

pub(super) struct Prefetcher {
    queue: Sender<(usize, Weak<PendingFetch>)>,
    pending: HashMap<usize, Weak<PendingFetch>>,
    shared: Arc<FetchQueue>,
}

struct FetchQueue {
    index: Arc<ChunkIndex>,
    cache: Cache,
    allowance: Allowance,
    warnings: Arc<Warnings>,
    queue: Mutex<Receiver<(usize, Weak<PendingFetch>)>>,
    arrivals: (Mutex<()>, Condvar),
}

impl Prefetcher {
    pub fn start(index: Arc<ChunkIndex>, cache: Cache, epoch: &Epoch) -> Result<Self> {
        let (pool, warnings) = (epoch.pool.clone(), epoch.warnings.clone());
        // A shard is in memory from its fetch until it is in the cache, for a moment twice over.
        let largest = index.chunks.iter().map(|chunk| chunk.cached).max().unwrap_or(0);
        let is_remote = index.scan.files.manifest.is_remote();
        let most = if is_remote { MOST_REMOTE_FETCHES } else { pool.threads() };
        let threads = (index.resources.memory() / (2 * largest as usize).max(1)).clamp(1, most);
        let allowance = index.scan.files.allowance(pool, index.resources.reading() / threads);
        let (queue, receiver) = channel();
        let (receiver, arrivals) = (Mutex::new(receiver), Default::default());
        let shared =
            Arc::new(FetchQueue { index, cache, allowance, warnings, queue: receiver, arrivals });
        for _ in 0..threads.min(shared.index.chunks.len()) {
            let shared = shared.clone();
            let thread = std::thread::Builder::new().name("shardmill-fetch".into());
            thread.spawn(move || shared.work()).map_err(|error| {
                Error::new(ErrorKind::Store, format!("the system refused a thread: {error}"))
            })?;
        }
        Ok(Self { queue, pending: HashMap::new(), shared })
    }

    pub fn request(&mut self, chunk: usize) -> Arc<PendingFetch> {
        if let Some(fetch) = self.pending.get(&chunk).and_then(Weak::upgrade) {
            return fetch;
        }
        if self.pending.len() == self.pending.capacity() {
            self.pending.retain(|_, fetch| fetch.strong_count() > 0);
        }
        let fetch = Arc::default();
        self.pending.insert(chunk, Arc::downgrade(&fetch));
        self.queue.send((chunk, Arc::downgrade(&fetch))).ok();
        fetch
    }

    pub fn wait(&self, fetch: &PendingFetch, monitor: &dyn Monitor) -> Result<()> {
        let (mutex, arrived) = &self.shared.arrivals;
        let is_missing = |(): &mut ()| fetch.loaded.get().is_none();
        while is_missing(&mut ()) {
            monitor.check()?;
            waiting(|| drop(arrived.wait_timeout_while(lock(mutex), TICK, is_missing)));
        }
        fetch.loaded().map(drop)
    }
}

impl FetchQueue {
    fn work(&self) {
        let next = || lock(&self.queue).recv().ok();
        while let Some((chunk, fetch)) = next() {
            let monitor = FetchMonitor { fetch, warnings: &self.warnings };
            let chunk = &self.index.chunks[chunk];
            let load = || self.index.load(chunk, &self.cache, &self.allowance, &monitor);
            let loaded = monitor.check().and_then(|()| guard(load));
            if let Some(fetch) = monitor.fetch.upgrade() {
                fetch.loaded.set(loaded).ok();
                drop(lock(&self.arrivals.0));
                self.arrivals.1.notify_all();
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
