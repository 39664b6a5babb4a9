//! The file system, mounts included. Nothing here is tried twice: the kernel reports what it kept.

mod list;
mod write;

use std::fs::{self, Metadata};
use std::io::{self, ErrorKind as Io};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use bytes::Bytes;

pub(crate) use list::list;
pub use write::is_temporary;
pub(crate) use write::{Writer, temporary_name};

use crate::error::{Attempt, Fault};
use crate::{ErrorKind, Stat, buffer};

/// Leaves out the inode and the time of the last status change, which differ between machines.
fn stat_of(metadata: &Metadata) -> Stat {
    let time = i128::from(metadata.mtime()) * 1_000_000_000 + i128::from(metadata.mtime_nsec());
    Stat::new(metadata.len(), time.to_le_bytes())
}

fn is_missing(error: &io::Error) -> bool {
    matches!(error.kind(), Io::NotFound | Io::NotADirectory)
}

pub(crate) fn stat(path: &Path) -> Attempt<Option<Stat>> {
    match fs::metadata(path) {
        Ok(metadata) if metadata.is_file() => Ok(Some(stat_of(&metadata))),
        Ok(metadata) if metadata.is_dir() => Ok(None),
        Ok(_) => Err(Fault::new(
            ErrorKind::Unsupported,
            "it is a pipe or a device; name a regular file, or - for a standard stream",
        )),
        Err(error) if is_missing(&error) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

pub(crate) fn read(path: &Path) -> Attempt<(Bytes, Stat)> {
    // Opening a pipe would block.
    stat(path)?.ok_or_else(Fault::not_found)?;
    let file = fs::File::open(path)?;
    let stat = stat_of(&file.metadata()?);
    Ok((Pinned { file, stat }.read(0..stat.size)?, stat))
}

pub(crate) fn delete(path: &Path) -> Attempt<()> {
    match fs::remove_file(path) {
        Err(error) if !is_missing(&error) => Err(error.into()),
        _ => Ok(()),
    }
}

pub(crate) fn remove_folder(path: &Path) -> Attempt<()> {
    // A mount point is busy, and some systems say "exists" for "not empty".
    let stays = |kind| matches!(kind, Io::DirectoryNotEmpty | Io::AlreadyExists | Io::ResourceBusy);
    match fs::remove_dir(path) {
        Err(error) if !is_missing(&error) && !stays(error.kind()) => Err(error.into()),
        _ => Ok(()),
    }
}

/// An open file that must stay the version it was. Threads share it, since it never seeks.
pub(crate) struct Pinned {
    file: fs::File,
    stat: Stat,
}

impl Pinned {
    pub(crate) fn open(path: &Path, stat: Stat) -> Attempt<Self> {
        let pinned = Self { file: fs::File::open(path)?, stat };
        pinned.check()?;
        Ok(pinned)
    }

    pub(crate) fn read(&self, range: Range<u64>) -> Attempt<Bytes> {
        let mut bytes = buffer(range.end - range.start)?;
        self.read_onto(range, &mut bytes).map(|()| bytes.into())
    }

    pub(crate) fn read_onto(&self, mut range: Range<u64>, bytes: &mut Vec<u8>) -> Attempt<()> {
        while !range.is_empty() {
            match self.append(range.clone(), bytes) {
                Ok(0) => return Err(Fault::changed()),
                Ok(count) => range.start += count as u64,
                Err(error) if error.kind() == Io::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
        // Afterwards, so that a write during the read is seen too.
        self.check()
    }

    pub(crate) fn read_exact(&self, start: u64, out: &mut [u8]) -> Attempt<()> {
        let read = self.file.read_exact_at(out, start);
        self.check().and(read.map_err(Fault::from))
    }

    /// It is only a hint, so a failure is left to the read.
    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    pub(crate) fn prefetch(&self, range: Range<u64>) {
        #[cfg(target_os = "linux")]
        {
            // Linux cuts each call down to the device's read-ahead, which is often this.
            const STEP: u64 = 128 << 10;
            for start in range.clone().step_by(STEP as usize) {
                let length = std::num::NonZero::new(STEP.min(range.end - start));
                rustix::fs::fadvise(&self.file, start, length, rustix::fs::Advice::WillNeed).ok();
            }
        }
    }

    fn check(&self) -> Attempt<()> {
        let found = stat_of(&self.file.metadata()?);
        if self.stat.admits(found) { Ok(()) } else { Err(Fault::changed()) }
    }

    /// The safe `read_at` needs zeroed memory, which is a second pass over every byte of input.
    #[allow(unsafe_code)]
    fn append(&self, range: Range<u64>, bytes: &mut Vec<u8>) -> io::Result<usize> {
        // macOS refuses a read of 2 GiB.
        let (filled, length) = (bytes.len(), (range.end - range.start).min(1 << 30) as usize);
        bytes.reserve_exact(length);
        let spare = &mut bytes.spare_capacity_mut()[..length];
        let offset = range.start as libc::off_t;
        // SAFETY: `spare` is writable for its whole length, and the descriptor is open.
        let count = unsafe {
            libc::pread(self.file.as_raw_fd(), spare.as_mut_ptr().cast(), spare.len(), offset)
        };
        let count = usize::try_from(count).map_err(|_| io::Error::last_os_error())?;
        // SAFETY: the kernel has written that many bytes at the start of the spare capacity.
        unsafe { bytes.set_len(filled + count) };
        Ok(count)
    }
}
