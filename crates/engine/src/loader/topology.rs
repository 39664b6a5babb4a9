//! This process's rank and DataLoader worker within a training job.

use std::ops::Range;

use serde::Deserialize;

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Topology {
    pub(super) rank: u64,
    pub(super) world_size: u64,
    /// The ranks on each machine.
    pub(super) local_size: u64,
    /// The index and the number of this rank's DataLoader workers, inside one of them.
    pub(super) worker: Option<(u64, u64)>,
}

impl Topology {
    /// The ranks that share this machine's cache.
    pub(super) fn local_ranks(&self) -> Range<u64> {
        let first = self.rank - self.rank % self.local_size.max(1);
        first..self.world_size.min(first.saturating_add(self.local_size.max(1)))
    }

    /// The index and the number of this rank's workers. Without workers, `(0, 1)`.
    pub(super) fn worker_info(&self) -> (u64, u64) {
        self.worker.unwrap_or((0, 1))
    }

    /// The index and the number of all ranks' workers.
    pub(super) fn reader(&self) -> (u64, u64) {
        let (worker, workers) = self.worker_info();
        (self.rank * workers + worker, self.world_size * workers)
    }
}
