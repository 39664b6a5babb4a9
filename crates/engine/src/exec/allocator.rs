//! The allocator of the command and of the Python package.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use mimalloc::sys::mi_option_purge_delay;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Budgets below this cannot spare the 100 MiB of freed memory that the allocator may keep.
const AMPLE_BYTES: usize = 512 << 20;
const USUAL_DELAY_MS: std::ffi::c_long = 1000;

static EAGER_PURGES: AtomicUsize = AtomicUsize::new(0);

/// A guard that returns freed memory to the system at once, at the cost of page faults.
pub(super) struct EagerPurge(());

impl EagerPurge {
    pub fn for_budget(bytes: usize) -> Option<Self> {
        (bytes < AMPLE_BYTES).then(|| {
            EAGER_PURGES.fetch_add(1, SeqCst);
            mimalloc::option_set(mi_option_purge_delay, std::env::var("SM_DELAY").map_or(0, |it| it.parse().unwrap()));
            Self(())
        })
    }
}

impl Drop for EagerPurge {
    fn drop(&mut self) {
        if EAGER_PURGES.fetch_sub(1, SeqCst) == 1 {
            mimalloc::option_set(mi_option_purge_delay, USUAL_DELAY_MS);
        }
    }
}
