//! Keeps the cache within its limit, by evicting what will be needed last.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::exec::{FileLock, POLL, open_to_write};
use crate::{Monitor, Size};

/// A file with an upper bound on the cache's size, so that the folder is listed only when full.
const LEDGER: &str = "ledger";
/// How long to wait for running batches to release their chunks before exceeding the limit.
const RELEASE_WAIT: Duration = Duration::from_secs(2);

/// Tells how soon the entry of each name is needed: `None` for never.
pub(super) type NextUse = Box<dyn Fn(&[&str]) -> Vec<Option<u64>> + Send + Sync>;

pub(super) struct Evictor {
    folder: PathBuf,
    limit: Option<Size>,
    next_use: NextUse,
    overflowed: AtomicBool,
}

impl Evictor {
    pub fn new(folder: PathBuf, limit: Option<Size>, next_use: NextUse) -> Self {
        Self { folder, limit, next_use, overflowed: AtomicBool::new(false) }
    }

    /// Makes `file` longer by `bytes`. If the entries in use fill the cache, it exceeds the
    /// limit, since jobs that wait for each other's entries would wait for ever.
    pub fn grow(&self, file: &File, bytes: u64, monitor: &dyn Monitor) -> io::Result<()> {
        let since = Instant::now();
        loop {
            let (ledger, mut word) = (self.ledger()?, [0; 8]);
            let known = ledger.0.read_exact_at(&mut word, 0).is_ok();
            let mut used = u64::from_le_bytes(word);
            let limit = self.limit.map_or_else(|| self.disk_limit(used), |limit| Ok(limit.0))?;
            if !known || used.saturating_add(bytes) > limit {
                used = self.evict(limit.saturating_sub(bytes))?;
            }
            if let Some(limit) = self.limit.filter(|limit| used + bytes > limit.0) {
                if since.elapsed() < RELEASE_WAIT && !self.overflowed.load(Relaxed) {
                    drop(ledger);
                    std::thread::sleep(POLL);
                    continue;
                }
                self.overflowed.store(true, Relaxed);
                monitor.warn(format!(
                    "the chunks in use, with those of other jobs that share {}, take more than the \
                     cache_limit of {limit}, so the cache is over it; raise cache_limit",
                    self.folder.display()
                ).into());
            }
            ledger.0.write_all_at(&(used + bytes).to_le_bytes(), 0)?;
            return file.set_len(file.metadata()?.len() + bytes);
        }
    }

    /// Renames under the ledger's lock, because a concurrent listing could miss the file.
    pub fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let _ledger = self.ledger()?;
        fs::rename(from, to)
    }

    fn ledger(&self) -> io::Result<FileLock> {
        let file = open_to_write(&self.folder.join(LEDGER))?;
        file.lock().map(|()| FileLock(file))
    }

    /// Leaves a tenth of the disk free.
    fn disk_limit(&self, used: u64) -> io::Result<u64> {
        let disk = rustix::fs::statvfs(&self.folder)?;
        let (free, size) = (disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize);
        Ok(used.saturating_add(free).saturating_sub(size / 10))
    }

    /// Returns the size of what is left, which is over `allowed` only if that much is in use.
    fn evict(&self, allowed: u64) -> io::Result<u64> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            if let (Ok(name), Ok(metadata)) = (entry.file_name().into_string(), entry.metadata())
                && name != LEDGER
            {
                entries.push((name, metadata.len(), metadata.modified()?));
            }
        }
        let mut used = entries.iter().map(|entry| entry.1).sum();
        if used <= allowed {
            return Ok(used);
        }
        let names = Vec::from_iter(entries.iter().map(|entry| entry.0.as_str()));
        // Where everything must go, the order does not matter.
        let uses = if allowed > 0 { (self.next_use)(&names) } else { vec![None; names.len()] };
        let mut entries = Vec::from_iter(uses.into_iter().zip(entries));
        entries.sort_by_key(|(next_use, entry)| (next_use.map(std::cmp::Reverse), entry.2));
        for (_, (name, size, _)) in entries {
            // A little more than is needed goes, so that small entries do not each cost a listing.
            if used <= allowed - allowed / 32 {
                break;
            }
            let path = self.folder.join(name);
            let idle = FileLock::attempt(File::open(&path), File::try_lock)?;
            if idle.as_ref().is_some_and(|idle| idle.is_at(&path)) && fs::remove_file(&path).is_ok()
            {
                used -= size;
            }
        }
        Ok(used)
    }
}
