//! Decoded chunks on disk, shared by a machine's processes through file locks alone. The system
//! drops a dead process's locks, so nothing ever needs cleaning up.
//!
//! A file is written as `NAME.part` under an exclusive lock, ends with a hash of its content, and
//! is then renamed. Its readers hold shared locks, which keep it from being evicted.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_128};

use super::evictor::{Evictor, NextUse};
use crate::exec::{FileLock, KeptOpen, OpenFiles, POLL, open_to_write};
use crate::source::cache_home;
use crate::{Error, ErrorKind, Monitor, Result, Size};

/// A lock takes a file descriptor. Entries beyond these are mapped without one: they stay readable,
/// but others may evict them.
static PINS: OpenFiles = OpenFiles::new();

pub(super) struct Cache {
    folder: PathBuf,
    evictor: Evictor,
}

struct Pinned {
    map: Bytes,
    _lock: FileLock,
    _counted: KeptOpen,
}

impl AsRef<[u8]> for Pinned {
    fn as_ref(&self) -> &[u8] {
        &self.map
    }
}

pub(super) type Append<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

impl Cache {
    /// Touches nothing on disk yet.
    pub fn new(root: Option<&Path>, limit: Option<Size>, next_use: NextUse) -> Self {
        // Eviction stays inside a folder of its own, whatever else the user keeps in `root`.
        let folder = root.map_or_else(cache_home, Path::to_owned).join("pieces-v1");
        let evictor = Evictor::new(folder.clone(), limit, next_use);
        Self { folder, evictor }
    }

    /// The content under `name`, which stays in the cache for as long as it is held. Of all the
    /// processes that miss it, one calls `fill`.
    pub fn get(
        &self,
        name: &str,
        monitor: &dyn Monitor,
        fill: impl FnOnce(Append) -> Result<()>,
    ) -> Result<Bytes> {
        let (path, draft) = (self.folder.join(name), self.folder.join(format!("{name}.part")));
        let lock = loop {
            if let Some(found) = self.here(self.read(&path))? {
                return Ok(found);
            }
            if let Some(lock) = self.here(self.claim(&path, &draft))? {
                break lock;
            }
            monitor.check()?;
            std::thread::sleep(POLL);
        };
        let mut hash = Xxh3Default::new();
        let append = |bytes: &[u8]| {
            self.here(self.evictor.grow(&lock.0, bytes.len() as u64, monitor))?;
            self.here((&lock.0).write_all(bytes))
        };
        let filled = fill(&mut |bytes| {
            monitor.check()?;
            hash.update(bytes);
            append(bytes)
        });
        if let Err(error) = filled.and_then(|()| append(&hash.digest128().to_le_bytes())) {
            fs::remove_file(&draft).ok();
            return Err(error);
        }
        let published = self.evictor.rename(&draft, &path).and_then(|()| lock.0.lock_shared());
        let whole = self.here(published.and_then(|()| self.pin(lock)))?;
        Ok(whole.slice(..whole.len() - size_of::<u128>()))
    }

    /// The content under `name`, if it is there.
    pub fn find(&self, name: &str) -> Result<Option<Bytes>> {
        self.here(self.read(&self.folder.join(name)))
    }

    /// Locks and empties `draft`, unless another process is writing `path` or has just done so.
    fn claim(&self, path: &Path, draft: &Path) -> io::Result<Option<FileLock>> {
        std::os::unix::fs::DirBuilderExt::mode(&mut fs::DirBuilder::new(), 0o700)
            .recursive(true)
            .create(&self.folder)?;
        let lock = FileLock::attempt(open_to_write(draft), File::try_lock)?;
        match lock.filter(|lock| lock.is_at(draft)) {
            Some(_lock) if path.exists() => fs::remove_file(draft).map(|()| None),
            Some(lock) => lock.0.set_len(0).map(|()| Some(lock)),
            None => Ok(None),
        }
    }

    /// Files are not synced, so one may be damaged after a power cut. It is then removed.
    fn read(&self, path: &Path) -> io::Result<Option<Bytes>> {
        let Some(lock) = FileLock::attempt(File::open(path), File::try_lock_shared)? else {
            return Ok(None);
        };
        let whole = self.pin(lock)?;
        match whole.split_last_chunk() {
            Some((content, hash)) if xxh3_128(content).to_le_bytes() == *hash => {
                Ok(Some(whole.slice(..content.len())))
            }
            _ => match fs::remove_file(path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
                _ => Ok(None),
            },
        }
    }

    fn pin(&self, lock: FileLock) -> io::Result<Bytes> {
        let map = map(&lock.0)?;
        let Some(_counted) = PINS.one_more() else { return Ok(map) };
        Ok(Bytes::from_owner(Pinned { map, _lock: lock, _counted }))
    }

    fn here<T>(&self, outcome: io::Result<T>) -> Result<T> {
        outcome.map_err(|error| {
            let message = format!(
                "the cache in {} cannot be used: {error}; pass a cache_dir on a local disk with \
                 room, or a smaller cache_limit",
                self.folder.display()
            );
            Error::new(ErrorKind::Store, message)
        })
    }
}

/// Samples are read at random, and a system call for each would cost more than its copy.
#[allow(unsafe_code)]
fn map(file: &File) -> io::Result<Bytes> {
    // SAFETY: the folder is this user's alone, and a cached file is never changed in place. It is
    // replaced or removed, which leaves a mapping as it was.
    let map = unsafe { memmap2::MmapOptions::new().populate().map(file)? };
    Ok(Bytes::from_owner(map))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Room for three entries. A higher name is needed later, and `x` never.
    fn cache(root: &Path) -> Cache {
        let next_use = |names: &[&str]| names.iter().map(|name| name.parse().ok()).collect();
        Cache::new(Some(root), Some(Size(3500)), Box::new(next_use))
    }

    /// Also tells whether it had to be fetched.
    fn get(cache: &Cache, name: &str) -> (Bytes, bool) {
        let mut fetched = false;
        let fill = |append: Append| {
            fetched = true;
            append(&name.as_bytes().repeat(1000))
        };
        let content = cache.get(name, &(), fill).unwrap();
        assert_eq!(content, name.repeat(1000));
        (content, fetched)
    }

    fn kept(cache: &Cache) -> String {
        "x123456".matches(|name: char| cache.folder.join(name.to_string()).exists()).collect()
    }

    #[test]
    fn what_is_needed_last_is_evicted_first_unless_it_is_held() {
        let root = tempfile::tempdir().unwrap();
        let cache = cache(root.path());
        let _held = get(&cache, "6");
        for (name, expected) in [("x", "x6"), ("5", "x56"), ("1", "156"), ("2", "126")] {
            get(&cache, name);
            assert_eq!(kept(&cache), expected);
        }
    }

    #[test]
    fn a_damaged_entry_and_a_dead_writers_draft_are_replaced() {
        let root = tempfile::tempdir().unwrap();
        let cache = cache(root.path());
        assert!(get(&cache, "1").1);
        assert!(!get(&cache, "1").1);
        for left in [&[][..], &[b'1'; 1016]] {
            fs::write(cache.folder.join("1"), left).unwrap();
            fs::write(cache.folder.join("1.part"), [0; 2000]).unwrap();
            assert!(get(&cache, "1").1);
        }
    }

    #[test]
    fn one_of_many_readers_fetches() {
        let root = tempfile::tempdir().unwrap();
        let fetches = std::thread::scope(|scope| {
            let readers = [(); 8].map(|()| scope.spawn(|| get(&cache(root.path()), "1").1));
            readers.map(|reader| u8::from(reader.join().unwrap()))
        });
        assert_eq!(fetches.iter().sum::<u8>(), 1);
    }
}
