//! This process's rank and DataLoader worker within a training job.

use std::ops::Range;

use serde::Deserialize;

use crate::exec::Pool;
use crate::{Error, Resources, Result};

const MOST_RANKS: u64 = 1 << 20;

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
    pub(super) fn check(&self) -> Result<()> {
        let Self { rank, world_size, .. } = *self;
        if rank < world_size && world_size <= MOST_RANKS {
            return Ok(());
        }
        Err(Error::usage(format!(
            "rank is {rank} and world_size is {world_size}; world_size must be from 1 to \
             {MOST_RANKS}, and rank below it"
        )))
    }

    /// This process's share of the machine's threads, unless their number is given.
    pub(super) fn pool(&self, resources: &Resources) -> Pool {
        let sharing = self.local_size.saturating_mul(self.worker_info().1).max(1) as usize;
        let threads = resources.threads.unwrap_or(resources.threads().div_ceil(sharing));
        Pool::new(&Resources { threads: Some(threads), ..*resources })
    }

    pub(super) fn machines(&self) -> u64 {
        self.world_size.div_ceil(self.local_size.max(1))
    }

    /// How many steps of other DataLoader workers come before this one's first.
    pub(super) fn steps_before(&self, has_delivered: bool) -> u64 {
        let (worker, workers) = self.worker_info();
        if has_delivered { workers - 1 } else { worker }
    }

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
