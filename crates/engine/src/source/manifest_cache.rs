//! The manifests that a machine's processes share, as mapped files named by their digests.
//!
//! A file appears by rename and is never changed, so there is no lock, and a process that has it
//! mapped keeps it when it is evicted.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bytes::Bytes;
use shardmill_store::user_folders::{caches, path_variable};
use shardmill_store::{Condition, Location};

use crate::exec::wait;
use crate::{Error, ErrorKind, Result};

/// The least recently used manifests go once either is passed. The newest always stays.
const MOST_BYTES: u64 = 1 << 30;
const MOST_FILES: usize = 1024;

/// Where shardmill keeps what it can make again.
pub(crate) fn cache_home() -> PathBuf {
    path_variable("SHARDMILL_CACHE_DIR")
        .unwrap_or_else(|| caches().unwrap_or_else(std::env::temp_dir).join("shardmill"))
}

fn folder() -> PathBuf {
    cache_home().join("manifests")
}

pub(super) fn file_name(digest: &str) -> String {
    let digest: String = digest.chars().filter(char::is_ascii_hexdigit).collect();
    format!("{digest}.manifest")
}

pub(super) fn get(digest: &str) -> Option<Bytes> {
    let file = File::open(folder().join(file_name(digest))).ok()?;
    file.set_modified(SystemTime::now()).ok();
    // Read into memory, a million files would cost each worker over 50 MiB.
    #[allow(unsafe_code)]
    // SAFETY: the folder is this user's alone, and shardmill never writes to a file that is in it.
    let mapped = unsafe { memmap2::Mmap::map(&file) };
    mapped.ok().map(Bytes::from_owner)
}

pub(super) fn put(digest: &str, saved: Vec<Bytes>) -> Result<()> {
    let folder = folder();
    let failed = |error| {
        let message = format!(
            "{}: {error}; set SHARDMILL_CACHE_DIR to a folder that can be written",
            folder.display()
        );
        Error::new(ErrorKind::Store, message)
    };
    // A name may be a signed URL.
    DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(failed)?;
    let file =
        Location::parse(&folder.to_string_lossy(), &Default::default())?.join(&file_name(digest));
    wait(&(), file.put(saved, Condition::Any))??;
    evict(&folder, MOST_BYTES).map_err(failed)
}

fn evict(folder: &Path, most_bytes: u64) -> io::Result<()> {
    // Another process may be evicting too, so a file that has vanished is no error.
    let described = fs::read_dir(folder)?.flatten().filter_map(|entry| {
        let metadata = entry.metadata().ok()?;
        Some((metadata.modified().ok()?, metadata.len(), entry.path()))
    });
    let mut files: Vec<_> = described.collect();
    files.sort_unstable_by(|a, b| b.cmp(a));
    let mut bytes = 0;
    for (newer, (_, size, path)) in files.into_iter().enumerate() {
        bytes += size;
        if newer >= MOST_FILES || (newer > 0 && bytes > most_bytes) {
            fs::remove_file(path).ok();
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_least_recently_used_go_first_and_the_newest_stays() {
        let folder = tempfile::tempdir().unwrap();
        for (name, used) in [("a", 3), ("b", 1), ("c", 2)] {
            let file = File::create(folder.path().join(name)).unwrap();
            file.set_len(10).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(used)).unwrap();
        }
        let left = || ["a", "b", "c"].map(|name| folder.path().join(name).exists());
        evict(folder.path(), 25).unwrap();
        assert_eq!(left(), [true, false, true]);
        evict(folder.path(), 5).unwrap();
        assert_eq!(left(), [true, false, false]);
    }
}
