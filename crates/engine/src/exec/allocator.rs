//! The allocator of the command and of the Python package.
//!
//! It keeps freed memory for a second, so that the next blocks need no fresh pages from the kernel.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use mimalloc::sys::mi_option_arena_purge_min_size;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Budgets below this cannot spare the 100 MiB of freed memory that the allocator may keep.
const AMPLE_BYTES: usize = 512 << 20;
/// By default the allocator returns only whole huge pages, and keeps the smaller gaps between blocks.
const LEAST_RETURNED_KIB: std::ffi::c_long = 64;
/// Asking the system after every small step would cost more than the step.
const CHECK_EVERY: Duration = Duration::from_millis(1);

static LIMITS: AtomicUsize = AtomicUsize::new(0);
/// The least that the process has held while there were limits.
static BASELINE: AtomicUsize = AtomicUsize::new(0);

/// Lets the allocator keep freed memory only while the process is well within a budget.
pub(super) struct MemoryLimit {
    bytes: usize,
    checked: Mutex<Instant>,
}

impl MemoryLimit {
    pub fn for_budget(bytes: usize) -> Option<Self> {
        (bytes < AMPLE_BYTES).then(|| {
            if LIMITS.fetch_add(1, SeqCst) == 0 {
                mimalloc::option_set(mi_option_arena_purge_min_size, LEAST_RETURNED_KIB);
                mimalloc::collect(true);
                BASELINE.store(resident_bytes().unwrap_or(0), SeqCst);
            }
            // The rest is for what is allocated between two checks.
            Self { bytes: bytes / 3 * 2, checked: Instant::now().into() }
        })
    }

    /// Returns freed memory to the system, unless the process is known to be within the limit.
    pub fn enforce(&self) {
        match self.checked.try_lock() {
            Ok(mut checked) if checked.elapsed() >= CHECK_EVERY => *checked = Instant::now(),
            _ => return,
        }
        let is_over = |held| held > BASELINE.fetch_min(held, SeqCst) + self.bytes;
        if resident_bytes().is_none_or(is_over) {
            mimalloc::collect(true);
        }
    }
}

impl Drop for MemoryLimit {
    fn drop(&mut self) {
        if LIMITS.fetch_sub(1, SeqCst) == 1 {
            mimalloc::option_set(mi_option_arena_purge_min_size, 0);
        }
    }
}

/// Without mapped files. Only Linux tells.
fn resident_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.split_once("RssAnon:")?.1.split_whitespace().next()?;
    Some(kibibytes.parse::<usize>().ok()? << 10)
}
