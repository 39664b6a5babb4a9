//! Which chunks one machine reads in an epoch, and when. The cache is sized and evicted by it.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Epoch;
use super::chunk_index::ChunkIndex;
use super::evictor::Forecast;
use super::order::Order;
use super::steps::Steps;
use crate::{Error, Result, Size};

pub(super) struct Schedule {
    pub index: Arc<ChunkIndex>,
    pub epoch: Epoch,
    pub order: Order,
    pub steps: Steps,
    /// This rank's current position in the epoch.
    pub position: AtomicU64,
}

impl Schedule {
    pub fn new(index: Arc<ChunkIndex>, epoch: Epoch, steps: Steps) -> Result<Self> {
        let state = &epoch.state;
        let order = Order::new(&index.sizes(), state.key(state.epoch), state.lanes);
        let schedule = Self { index, epoch, order, steps, position: AtomicU64::new(steps.next) };
        schedule.check_limit().map(|()| schedule)
    }

    /// The lanes that some ranks draw on. The pattern repeats after at most one step for each lane.
    pub fn lanes(&self, ranks: Range<u64>) -> Vec<usize> {
        let mut used = vec![false; self.order.lanes()];
        for positions in self.steps.take(used.len()) {
            let slice = self.steps.slice(&positions, ranks.clone());
            self.order.lane_ranges(positions, slice).for_each(|(lane, _)| used[lane] = true);
        }
        (0..used.len()).filter(|&lane| used[lane]).collect()
    }

    fn check_limit(&self) -> Result<()> {
        let Some(limit) = self.epoch.options.cache_limit else { return Ok(()) };
        let (index, ranks) = (&self.index, self.epoch.topology.local_ranks());
        let all = index.chunks.iter().map(|chunk| chunk.cached).fold(0, u64::saturating_add);
        let batch_rows = self.steps.batch_size * (ranks.end - ranks.start);
        let batch = (all / index.rows.max(1)).saturating_mul(batch_rows);
        let windows = index.window_bytes().saturating_mul(2 * self.lanes(ranks).len() as u64);
        let least = windows.saturating_add(batch.saturating_mul(2)).min(all);
        if limit.0 >= least {
            return Ok(());
        }
        let (unit, name) = if least > 16 << 20 { (1 << 20, "MiB") } else { (1 << 10, "KiB") };
        Err(Error::usage(format!(
            "a cache_limit of {limit} is below the {} that this machine reads from at a time; pass \
             cache_limit=\"{}{name}\" or more, or fewer lanes",
            Size(least),
            least.div_ceil(unit)
        )))
    }

    /// The position at which this machine next needs each chunk, in this epoch or the next.
    pub fn forecast(&self, names: &[String]) -> Forecast {
        let (state, now) = (&self.epoch.state, self.position.load(Relaxed));
        let next_key = state.key(state.epoch.wrapping_add(1));
        let next = Order::new(&self.index.sizes(), next_key, state.lanes);
        let mut uses = HashMap::<String, u64>::new();
        for lane in self.lanes(self.epoch.topology.local_ranks()) {
            for (order, shift) in [(&self.order, 0), (&next, self.index.rows)] {
                for window in order.windows(lane) {
                    let at = |offset| shift + order.position(lane, offset);
                    for chunk in order.chunks(window).filter(|_| at(window.offsets.end) > now) {
                        let soonest = uses.entry(names[chunk].clone()).or_insert(u64::MAX);
                        *soonest = at(window.offsets.start).min(*soonest);
                    }
                }
            }
        }
        Box::new(move |name| uses.get(name.split('-').next()?).copied())
    }
}
