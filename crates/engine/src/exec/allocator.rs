//! The allocator of the command and of the Python package.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use mimalloc::sys::mi_option_purge_delay;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The allocator keeps up to 100 MiB of freed memory, for which a smaller budget has no room.
const AMPLE_BYTES: usize = 512 << 20;
const USUAL_DELAY_MS: std::ffi::c_long = 1000;

static THRIFTY_JOBS: AtomicUsize = AtomicUsize::new(0);

/// While there is one, freed memory goes back to the system at once, at the cost of page faults.
pub(super) struct Thrift(());

impl Thrift {
    pub fn for_budget(bytes: usize) -> Option<Self> {
        (bytes < AMPLE_BYTES).then(|| {
            THRIFTY_JOBS.fetch_add(1, SeqCst);
            mimalloc::option_set(mi_option_purge_delay, 0);
            Self(())
        })
    }
}

impl Drop for Thrift {
    fn drop(&mut self) {
        if THRIFTY_JOBS.fetch_sub(1, SeqCst) == 1 {
            mimalloc::option_set(mi_option_purge_delay, USUAL_DELAY_MS);
        }
    }
}
