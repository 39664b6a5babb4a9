//! When this machine next needs each chunk. The cache evicts by it.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::chunk_index::ChunkIndex;
use super::evictor::NextUse;
use super::order::Order;
use crate::exec::lock;

/// By the names of the chunks, the positions between which each is read.
type Uses = HashMap<u128, Vec<Range<u64>>>;

/// For one source.
pub(super) struct Forecast {
    index: Arc<ChunkIndex>,
    order_of: Box<dyn Fn(u64) -> Order + Send + Sync>,
    /// Those of this machine.
    lanes: Vec<usize>,
    /// The source's share of all rows.
    share: f64,
    epoch: AtomicU64,
    position: AtomicU64,
    /// Made once for an epoch, and only if the cache fills up.
    uses: Mutex<Option<(u64, Uses)>>,
}

impl Forecast {
    pub fn new(
        index: Arc<ChunkIndex>,
        order_of: impl Fn(u64) -> Order + Send + Sync + 'static,
        lanes: Vec<usize>,
        share: f64,
    ) -> Arc<Self> {
        let (epoch, position, uses) = Default::default();
        Arc::new(Self { index, order_of: Box::new(order_of), lanes, share, epoch, position, uses })
    }

    pub fn move_to(&self, epoch: u64, position: u64) {
        self.epoch.store(epoch, Relaxed);
        self.position.store(position, Relaxed);
    }

    /// In this epoch and the next.
    fn uses(&self, epoch: u64) -> Uses {
        let mut uses = Uses::new();
        for (epoch, shift) in [(epoch, 0), (epoch.wrapping_add(1), self.index.rows)] {
            let order = (self.order_of)(epoch);
            for &lane in &self.lanes {
                for window in order.windows(lane) {
                    let at = |offset| shift + order.position(lane, offset);
                    let chunks = order.chunks(window).map(|chunk| &self.index.chunks[chunk]);
                    for name in chunks.filter(|it| it.cached > 0).flat_map(|it| self.index.name(it))
                    {
                        uses.entry(name)
                            .or_default()
                            .push(at(window.offsets.start)..at(window.offsets.end));
                    }
                }
            }
        }
        uses
    }

    /// Lowers each of `soonest` to the number of rows before this source needs the chunk of that name.
    fn update(&self, names: &[Option<u128>], soonest: &mut [Option<u64>]) {
        let (epoch, now, mut known) =
            (self.epoch.load(Relaxed), self.position.load(Relaxed), lock(&self.uses));
        known.take_if(|known| known.0 != epoch);
        let (_, uses) = known.get_or_insert_with(|| (epoch, self.uses(epoch)));
        for (name, soonest) in names.iter().zip(soonest) {
            let coming = name
                .and_then(|name| uses.get(&name))
                .into_iter()
                .flatten()
                .filter(|it| it.end > now);
            let rows = coming.map(|it| (it.start.saturating_sub(now) as f64 / self.share) as u64);
            *soonest = rows.chain(*soonest).min();
        }
    }
}

pub(super) fn next_use(sources: Vec<Arc<Forecast>>) -> NextUse {
    Box::new(move |names| {
        let number = |name: &&str| u128::from_str_radix(name.split('-').next()?, 16).ok();
        let (names, mut soonest) =
            (Vec::from_iter(names.iter().map(number)), vec![None; names.len()]);
        sources.iter().for_each(|source| source.update(&names, &mut soonest));
        soonest
    })
}
