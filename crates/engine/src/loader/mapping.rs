//! Maps a local shard, which is the user's file and may be cut or written over while it is in use.
//!
//! Reading a mapping past the end of its file raises SIGBUS. A handler puts zeros in the mapping's
//! place, and notes that. No batch is handed out before its mappings have been checked.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::{mem, ptr};

use bytes::Bytes;
use memmap2::{Mmap, MmapOptions};

use crate::{Error, ErrorKind, Result};

/// Linux lets a process have 65,530 mappings.
const MOST_MAPPINGS: usize = 1 << 15;

/// What the handler knows of a mapping. It is free while its length is 0.
struct Slot {
    start: AtomicUsize,
    length: AtomicUsize,
    has_faulted: AtomicBool,
}

static SLOTS: [Slot; MOST_MAPPINGS] = [const {
    Slot {
        start: AtomicUsize::new(0),
        length: AtomicUsize::new(0),
        has_faulted: AtomicBool::new(false),
    }
}; MOST_MAPPINGS];
/// The handler that this one has replaced.
static EARLIER: AtomicPtr<libc::sigaction> = AtomicPtr::new(ptr::null_mut());
static CLOCK: AtomicU64 = AtomicU64::new(1);

/// A number that is greater than all that it has given before.
pub(super) fn now() -> u64 {
    CLOCK.fetch_add(1, SeqCst)
}

pub(super) struct Mapping {
    map: Mmap,
    slot: &'static Slot,
    path: PathBuf,
    opened: Metadata,
    /// When the file was last seen unchanged.
    checked: AtomicU64,
}

struct Shared(Arc<Mapping>);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        &self.0.map
    }
}

impl Mapping {
    /// Samples are read at random, and a system call for each would cost more than its copy.
    #[allow(unsafe_code)]
    pub fn open(path: &Path) -> io::Result<(Arc<Self>, Bytes)> {
        let file = File::open(path)?;
        let opened = file.metadata()?;
        // SAFETY: another process may change these bytes, so they are only ever copied, through
        // checked bounds, and no copy is used before `check` has seen the file unchanged.
        let map = unsafe { MmapOptions::new().populate().map(&file)? };
        let take = |slot: &&Slot| {
            slot.length.compare_exchange(0, map.len().max(1), SeqCst, SeqCst).is_ok()
        };
        let slot = SLOTS.iter().find(take).ok_or(io::ErrorKind::OutOfMemory)?;
        slot.has_faulted.store(false, SeqCst);
        slot.start.store(map.as_ptr() as usize, SeqCst);
        install_handler();
        let mapping = Arc::new(Self { map, slot, path: path.into(), opened, checked: 0.into() });
        Ok((mapping.clone(), Bytes::from_owner(Shared(mapping))))
    }

    /// Fails if what was read before the time `read` may not have been the file that was opened. One
    /// look at the file covers all the batches that are ready.
    pub fn check(&self, read: u64) -> Result<()> {
        if self.checked.load(SeqCst) > read {
            return Ok(());
        }
        let (time, version) = (now(), |it: &Metadata| (it.len(), it.mtime(), it.mtime_nsec()));
        // A file that was replaced or removed leaves the mapping as it was.
        let same = fs::metadata(&self.path).ok().filter(|found| found.ino() == self.opened.ino());
        if self.slot.has_faulted.load(SeqCst)
            || same.is_some_and(|it| version(&it) != version(&self.opened))
        {
            let cause = format!("{}: it changed while it was being read", self.path.display());
            let remedy = "resume once nothing else writes to it";
            return Err(Error::new(ErrorKind::Store, format!("{cause}; {remedy}")));
        }
        self.checked.store(time, SeqCst);
        Ok(())
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        self.slot.start.store(0, SeqCst);
        self.slot.length.store(0, SeqCst);
    }
}

/// Runs for each mapping, since a DataLoader's worker installs a handler of its own when it starts.
#[allow(unsafe_code)]
fn install_handler() {
    let own = on_bus_error as *const () as libc::sighandler_t;
    // SAFETY: all zeros are a valid `sigaction`, and the handler does only what is safe in one.
    unsafe {
        let (mut action, mut earlier) = (mem::zeroed::<libc::sigaction>(), mem::zeroed());
        (action.sa_sigaction, action.sa_flags) = (own, libc::SA_SIGINFO | libc::SA_ONSTACK);
        if libc::sigaction(libc::SIGBUS, &action, &mut earlier) == 0 && earlier.sa_sigaction != own
        {
            EARLIER.store(Box::into_raw(Box::new(earlier)), SeqCst);
        }
    }
}

#[allow(unsafe_code)]
extern "C" fn on_bus_error(signal: libc::c_int, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    // SAFETY: the system passes a valid `siginfo_t` to a handler with `SA_SIGINFO`.
    let address = unsafe { (*info).si_addr() } as usize;
    for slot in &SLOTS {
        let (start, length) = (slot.start.load(SeqCst), slot.length.load(SeqCst));
        if start > 0 && (start..start + length).contains(&address) {
            slot.has_faulted.store(true, SeqCst);
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
            // SAFETY: the range is a mapping that the faulting thread keeps alive, and stays readable.
            if unsafe { libc::mmap(start as _, length, libc::PROT_READ, flags, -1, 0) }
                != libc::MAP_FAILED
            {
                return;
            }
        }
    }
    // The earlier handler has its turn only once, since it may pass the signal back.
    // SAFETY: the pointer is null or that of a leaked box. Both calls are safe in a handler.
    unsafe {
        let earlier = EARLIER.swap(ptr::null_mut(), SeqCst).as_ref().copied();
        libc::sigaction(signal, &earlier.unwrap_or(mem::zeroed()), ptr::null_mut());
        libc::raise(signal);
    }
}
