//! What one machine reads in an epoch, and when, which is what its cache must know.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Epoch;
use super::order::Order;
use super::outline::Outline;
use super::room::Forecast;
use super::steps::Steps;
use crate::{Error, Result, Size};

pub(super) struct Route {
    pub outline: Arc<Outline>,
    pub epoch: Epoch,
    pub order: Order,
    pub steps: Steps,
    /// Where this rank has got to.
    pub position: AtomicU64,
}

impl Route {
    pub fn new(outline: Arc<Outline>, epoch: Epoch, steps: Steps) -> Result<Self> {
        let state = &epoch.state;
        let order = Order::new(&outline.extents(), state.key(state.epoch), state.lanes);
        let route = Self { outline, epoch, order, steps, position: AtomicU64::new(steps.next) };
        route.check_limit().map(|()| route)
    }

    /// The lanes that some ranks draw on. The pattern repeats after at most one step for each lane.
    pub fn lanes(&self, ranks: Range<u64>) -> Vec<usize> {
        let mut used = vec![false; self.order.lanes()];
        for positions in self.steps.take(used.len()) {
            let slice = self.steps.slice(&positions, ranks.clone());
            self.order.stretches(positions, slice).for_each(|(lane, _)| used[lane] = true);
        }
        (0..used.len()).filter(|&lane| used[lane]).collect()
    }

    fn check_limit(&self) -> Result<()> {
        let Some(limit) = self.epoch.options.cache_limit else { return Ok(()) };
        let (outline, ranks) = (&self.outline, self.epoch.place.neighbours());
        let all = outline.pieces.iter().map(|piece| piece.cached).fold(0, u64::saturating_add);
        let batch_rows = self.steps.batch_size * (ranks.end - ranks.start);
        let batch = (all / outline.rows.max(1)).saturating_mul(batch_rows);
        let windows = outline.window_room().saturating_mul(2 * self.lanes(ranks).len() as u64);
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

    /// The position at which this machine next needs each piece, in this epoch or the next.
    pub fn forecast(&self, names: &[String]) -> Forecast {
        let (state, now) = (&self.epoch.state, self.position.load(Relaxed));
        let next_key = state.key(state.epoch.wrapping_add(1));
        let next = Order::new(&self.outline.extents(), next_key, state.lanes);
        let mut uses = HashMap::<String, u64>::new();
        for lane in self.lanes(self.epoch.place.neighbours()) {
            for (order, shift) in [(&self.order, 0), (&next, self.outline.rows)] {
                for window in order.windows(lane) {
                    let at = |offset| shift + order.position(lane, offset);
                    for piece in order.pieces(window).filter(|_| at(window.offsets.end) > now) {
                        let soonest = uses.entry(names[piece].clone()).or_insert(u64::MAX);
                        *soonest = at(window.offsets.start).min(*soonest);
                    }
                }
            }
        }
        Box::new(move |name| uses.get(name.split('-').next()?).copied())
    }
}
