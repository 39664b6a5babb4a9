//! Loads pieces in the order in which they are asked for, a few at a time.

use std::collections::HashMap;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Condvar, Mutex, OnceLock, Weak};

use super::cache::Cache;
use super::outline::Outline;
use super::piece::Loaded;
use super::warnings::Warnings;
use crate::exec::{Allowance, Pool, TICK, guard, lock, waiting};
use crate::{Error, ErrorKind, Message, Monitor, Result};

const MOST_REMOTE_FETCHES: usize = 32;

/// A piece that is loaded or on its way. It is let go when the last holder drops it.
#[derive(Default)]
pub(super) struct Wish {
    loaded: OnceLock<Result<Loaded>>,
}

impl Wish {
    /// Only after [`Fetcher::wait`].
    pub fn loaded(&self) -> Result<&Loaded> {
        self.loaded.get().ok_or_else(Error::interrupted)?.as_ref().map_err(Error::clone)
    }
}

pub(super) struct Fetcher {
    queue: Sender<(usize, Weak<Wish>)>,
    wishes: HashMap<usize, Weak<Wish>>,
    shared: Arc<Shared>,
}

struct Shared {
    outline: Arc<Outline>,
    cache: Cache,
    allowance: Allowance,
    warnings: Arc<Warnings>,
    queue: Mutex<Receiver<(usize, Weak<Wish>)>>,
    arrivals: (Mutex<()>, Condvar),
}

impl Fetcher {
    pub fn start(
        outline: Arc<Outline>,
        cache: Cache,
        pool: Pool,
        warnings: Arc<Warnings>,
    ) -> Result<Self> {
        // A shard is in memory from its fetch until it is in the cache, for a moment twice over.
        let largest = outline.pieces.iter().map(|piece| piece.cached).max().unwrap_or(0);
        let is_remote = outline.scan.files.manifest.is_remote();
        let most = if is_remote { MOST_REMOTE_FETCHES } else { pool.threads() };
        let threads = (outline.resources.memory() / (2 * largest as usize).max(1)).clamp(1, most);
        let allowance = outline.scan.files.allowance(pool, outline.resources.reading() / threads);
        let (queue, receiver) = channel();
        let (receiver, arrivals) = (Mutex::new(receiver), Default::default());
        let shared =
            Arc::new(Shared { outline, cache, allowance, warnings, queue: receiver, arrivals });
        for _ in 0..threads.min(shared.outline.pieces.len()) {
            let shared = shared.clone();
            let thread = std::thread::Builder::new().name("shardmill-fetch".into());
            thread.spawn(move || shared.work()).map_err(|error| {
                Error::new(ErrorKind::Store, format!("the system refused a thread: {error}"))
            })?;
        }
        Ok(Self { queue, wishes: HashMap::new(), shared })
    }

    pub fn request(&mut self, piece: usize) -> Arc<Wish> {
        if let Some(wish) = self.wishes.get(&piece).and_then(Weak::upgrade) {
            return wish;
        }
        if self.wishes.len() == self.wishes.capacity() {
            self.wishes.retain(|_, wish| wish.strong_count() > 0);
        }
        let wish = Arc::default();
        self.wishes.insert(piece, Arc::downgrade(&wish));
        self.queue.send((piece, Arc::downgrade(&wish))).ok();
        wish
    }

    pub fn wait(&self, wish: &Wish, monitor: &dyn Monitor) -> Result<()> {
        let (mutex, arrived) = &self.shared.arrivals;
        let is_missing = |(): &mut ()| wish.loaded.get().is_none();
        while is_missing(&mut ()) {
            monitor.check()?;
            waiting(|| drop(arrived.wait_timeout_while(lock(mutex), TICK, is_missing)));
        }
        wish.loaded().map(drop)
    }
}

impl Shared {
    fn work(&self) {
        let next = || lock(&self.queue).recv().ok();
        while let Some((piece, wish)) = next() {
            let watch = Watch { wish, warnings: &self.warnings };
            let piece = &self.outline.pieces[piece];
            let load = || self.outline.load(piece, &self.cache, &self.allowance, &watch);
            let loaded = watch.check().and_then(|()| guard(load));
            if let Some(wish) = watch.wish.upgrade() {
                wish.loaded.set(loaded).ok();
                drop(lock(&self.arrivals.0));
                self.arrivals.1.notify_all();
            }
        }
    }
}

/// Stops a load that nobody waits for any more.
struct Watch<'a> {
    wish: Weak<Wish>,
    warnings: &'a Warnings,
}

impl Monitor for Watch<'_> {
    fn check(&self) -> Result<()> {
        if self.wish.strong_count() == 0 { Err(Error::interrupted()) } else { Ok(()) }
    }

    fn warn(&self, message: Message) {
        self.warnings.add(message);
    }
}
