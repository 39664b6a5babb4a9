//! A store in memory that fails by seed, beneath the same retries and checks as a real one.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, stream};
use md5::{Digest, Md5};

use crate::error::{Attempt, Fault};
use crate::place::Place;
use crate::remote::backend::{Abilities, Backend, Content, Download, Guard, Head, Page, Part};
use crate::remote::{Address, Remote};
use crate::{ErrorKind, Location, Stat, child};

const ROOT: &str = "flaky://store";
const PAGE_SIZE: usize = 100;

type Files = BTreeMap<String, Bytes>;
type Watcher = Box<dyn Fn(&Files) + Send + Sync>;

/// Clones share the contents. With an even seed it reports checksums, as S3 does; with an odd one
/// it reports none, as Databricks Volumes do.
#[derive(Clone)]
pub struct FlakyStore(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    random: fastrand::Rng,
    checksums: bool,
    files: Files,
    heads: BTreeMap<String, Head>,
    uploads: BTreeMap<String, BTreeMap<usize, Bytes>>,
    /// Names every version, upload and process.
    serial: u64,
    operations: u64,
    fault_rate: f64,
    full_at: Option<u64>,
    crash_at: Option<u64>,
    /// The processes up to this one have crashed.
    crashed: u64,
    protected: BTreeSet<String>,
    watcher: Option<Watcher>,
}

impl FlakyStore {
    /// Nothing fails until a fault is asked for.
    pub fn new(seed: u64) -> Self {
        let (random, checksums) = (fastrand::Rng::with_seed(seed), seed.is_multiple_of(2));
        Self(Arc::new(Mutex::new(State { random, checksums, ..State::default() })))
    }

    /// The root, as a new process that suffers the faults sees it.
    pub fn location(&self) -> Location {
        let process = self.state().next_serial();
        self.root(Some(process))
    }

    /// The root, without faults or crashes. Its operations are not counted.
    pub fn reliable(&self) -> Location {
        self.root(None)
    }

    /// The share of operations that meet an empty, truncated or altered write, a lost reply, a 429,
    /// a 503 or a cut connection.
    pub fn set_fault_rate(&self, rate: f64) {
        self.state().fault_rate = rate;
    }

    /// Damaged writes to files of this name are refused, as by a store that enforces `Content-MD5`.
    /// Those to other files are kept, and answered with success.
    pub fn refuse_damage_to(&self, name: &str) {
        self.state().protected.insert(name.to_owned());
    }

    /// After this many more operations, every write fails for good. Deletes still work.
    pub fn fill_disk_after(&self, operations: u64) {
        let mut state = self.state();
        state.full_at = Some(state.operations.saturating_add(operations));
    }

    /// After this many more operations, the processes that exist by then fail for good, even after
    /// `heal`. The first operation to fail may still take effect.
    pub fn crash_after(&self, operations: u64) {
        let mut state = self.state();
        state.crash_at = Some(state.operations.saturating_add(operations));
    }

    /// Ends the random faults, empties the disk and calls off a crash that is still to come.
    pub fn heal(&self) {
        let mut state = self.state();
        (state.fault_rate, state.full_at, state.crash_at) = (0.0, None, None);
    }

    pub fn operations(&self) -> u64 {
        self.state().operations
    }

    /// Multipart uploads that are neither finished nor aborted.
    pub fn open_uploads(&self) -> usize {
        self.state().uploads.len()
    }

    /// Every file, by its path from the root.
    pub fn snapshot(&self) -> BTreeMap<String, Bytes> {
        self.state().files.clone()
    }

    /// `watcher` sees the files after every change. It must not use the store.
    pub fn on_change(&self, watcher: impl Fn(&BTreeMap<String, Bytes>) + Send + Sync + 'static) {
        self.state().watcher = Some(Box::new(watcher));
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn root(&self, process: Option<u64>) -> Location {
        let address = Address { root: ROOT.into(), key: String::new(), query: None };
        let client = Client { store: self.clone(), process };
        Location::new(ROOT.into(), Place::Remote(Remote::new(address, Box::new(client))))
    }
}

impl State {
    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn head(&self, key: &str) -> Attempt<Head> {
        self.heads.get(key).cloned().ok_or_else(Fault::not_found)
    }

    fn store(&mut self, key: &str, bytes: Bytes, guard: &Guard) -> Attempt<u64> {
        guard.condition().check(self.heads.get(key).map(|head| head.stat))?;
        let stat = Stat { size: bytes.len() as u64, version: self.next_serial() };
        let md5 = self.checksums.then(|| Md5::digest(&bytes).into());
        self.heads.insert(key.to_owned(), Head { md5, ..stat.into() });
        self.files.insert(key.to_owned(), bytes);
        self.changed();
        Ok(stat.version)
    }

    fn changed(&self) {
        if let Some(watcher) = &self.watcher {
            watcher(&self.files);
        }
    }

    fn receive(&mut self, key: &str, content: &Content, garbled: bool) -> Attempt<Bytes> {
        let mut bytes = content.parts.concat();
        if garbled && !bytes.is_empty() {
            if self.protected.contains(key.rsplit('/').next().unwrap_or(key)) {
                return Err(Fault::transient("the store answered 400 BadDigest"));
            }
            let at = self.random.usize(..bytes.len());
            match self.random.u8(..3) {
                0 => bytes.clear(),
                1 => bytes.truncate(at),
                _ => bytes[at] ^= self.random.u8(1..),
            }
        }
        Ok(bytes.into())
    }
}

struct Client {
    store: FlakyStore,
    process: Option<u64>,
}

impl Client {
    /// `work` is told whether the bytes that it moves are to be garbled on the way.
    fn run<T>(
        &self,
        writes: bool,
        work: impl FnOnce(&mut State, bool) -> Attempt<T>,
    ) -> Attempt<T> {
        let state = &mut *self.store.state();
        let Some(process) = self.process else { return work(state, false) };
        let crash = || Err(Fault::new(ErrorKind::Failed, "the process has crashed"));
        if process <= state.crashed {
            return crash();
        }
        let now = state.operations;
        state.operations += 1;
        let full = writes && state.full_at.is_some_and(|at| now >= at);
        if state.crash_at.take_if(|at| now >= *at).is_some() {
            state.crashed = state.serial;
            if state.random.bool() && !full {
                let _ = work(state, false);
            }
            return crash();
        }
        if full {
            return Err(std::io::Error::from(std::io::ErrorKind::StorageFull).into());
        }
        if state.random.f64() >= state.fault_rate {
            return work(state, false);
        }
        match state.random.u8(..7) {
            0 => Err(Fault::transient("the store answered 429 Too Many Requests")),
            1 => Err(Fault::transient("the store answered 503 Service Unavailable")),
            2 => Err(Fault::transient("the connection was cut")),
            3 => {
                let _ = work(state, false);
                Err(Fault::transient("the reply was lost"))
            }
            _ => work(state, true),
        }
    }
}

#[async_trait]
impl Backend for Client {
    fn abilities(&self) -> Abilities {
        let checksums = self.store.state().checksums;
        let usual = Abilities::default();
        Abilities { checksums, deep_listing: true, conditions: true, simulated: true, ..usual }
    }

    async fn head(&self, key: &str) -> Attempt<Head> {
        self.run(false, |state, _| state.head(key))
    }

    async fn get(&self, key: &str, range: Option<Range<u64>>) -> Attempt<Download> {
        self.run(false, |state, cut| {
            let head = state.head(key)?;
            let Range { start, end } = range.unwrap_or(0..head.stat.size);
            if end > head.stat.size {
                return Err(Fault::changed());
            }
            let end = if cut { state.random.u64(start..=end) } else { end };
            let bytes = state.files[key].slice(start as usize..end as usize);
            Ok(Download { head, start, body: stream::iter([Ok(bytes)]).boxed() })
        })
    }

    async fn list(&self, folder: &str, deep: bool, token: Option<String>) -> Attempt<Page> {
        self.run(false, |state, _| {
            let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
            let mut page = Page::default();
            for (key, head) in state.heads.range(token.unwrap_or(prefix.clone())..) {
                let Some(name) = key.strip_prefix(&prefix) else { break };
                let inner =
                    name.split_once('/').filter(|_| !deep).map(|(inner, _)| child(folder, inner));
                if inner.is_some() && inner.as_ref() == page.folders.last() {
                    continue;
                }
                if page.files.len() + page.folders.len() == PAGE_SIZE {
                    page.next = Some(key.clone());
                    break;
                }
                match inner {
                    Some(inner) => page.folders.push(inner),
                    None => page.files.push((key.clone(), head.stat)),
                }
            }
            Ok(page)
        })
    }

    async fn put(&self, key: &str, content: &Content, guard: &Guard) -> Attempt<Option<u64>> {
        self.run(true, |state, garbled| {
            let bytes = state.receive(key, content, garbled)?;
            Ok(Some(state.store(key, bytes, guard)?).filter(|_| state.checksums))
        })
    }

    async fn delete(&self, key: &str) -> Attempt<()> {
        self.run(false, |state, _| {
            state.heads.remove(key).ok_or_else(Fault::not_found)?;
            state.files.remove(key);
            state.changed();
            Ok(())
        })
    }

    async fn start_upload(&self, key: &str) -> Attempt<Option<String>> {
        self.run(true, |state, _| {
            let id = format!("{key} {}", state.next_serial());
            state.uploads.insert(id.clone(), BTreeMap::new());
            Ok(Some(id))
        })
    }

    async fn put_part(&self, key: &str, id: &str, index: usize, part: &Content) -> Attempt<Part> {
        self.run(true, |state, garbled| {
            let bytes = state.receive(key, part, garbled)?;
            let md5 = if garbled { Some(Md5::digest(&bytes).into()) } else { part.md5 };
            state.uploads.get_mut(id).ok_or_else(Fault::not_found)?.insert(index, bytes);
            Ok(Part { id: index.to_string(), md5 })
        })
    }

    async fn finish_upload(&self, key: &str, id: &str, _: &[Part], guard: &Guard) -> Attempt<()> {
        self.run(true, |state, _| {
            let parts: Vec<_> =
                state.uploads.get(id).ok_or_else(Fault::not_found)?.values().cloned().collect();
            state.store(key, parts.concat().into(), guard)?;
            state.uploads.remove(id);
            Ok(())
        })
    }

    async fn abort_upload(&self, _: &str, id: &str) -> Attempt<()> {
        self.run(false, |state, _| state.uploads.remove(id).map(drop).ok_or_else(Fault::not_found))
    }
}
