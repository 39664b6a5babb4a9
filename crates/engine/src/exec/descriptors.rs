//! Shares of the file descriptors, of which a process may have as few as 256.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::process::{Resource, getrlimit};

pub(crate) fn most_descriptors() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Counts the files that are kept open for one purpose, which can also do without.
pub(crate) struct OpenFiles(AtomicU64);

/// Gives its place back when it is dropped.
pub(crate) struct KeptOpen(&'static OpenFiles);

impl OpenFiles {
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    /// `None` once there are 256, or fewer under a low limit.
    pub fn one_more(&'static self) -> Option<KeptOpen> {
        let most = (most_descriptors().saturating_sub(256) / 3).clamp(16, 256);
        let taken = self.0.fetch_update(Relaxed, Relaxed, |open| (open < most).then_some(open + 1));
        taken.is_ok().then(|| KeptOpen(self))
    }
}

impl Drop for KeptOpen {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Relaxed);
    }
}
