//! An epoch over one dataset with known row counts.

use std::ops::Range;
use std::sync::Arc;

use super::Epoch;
use super::batch::Batch;
use super::batch_maker::BatchMaker;
use super::cache::Cache;
use super::chunk_index::ChunkIndex;
use super::fetch::Prefetcher;
use super::forecast::{Forecast, next_use};
use super::order::Order;
use super::order_reader::{Demand, OrderReader, Reading};
use super::steps::Steps;
use crate::exec::{Split, Step};
use crate::{Monitor, Result};

pub(super) struct Indexed {
    epoch: Epoch,
    maker: Arc<BatchMaker>,
    reader: OrderReader,
    fetcher: Prefetcher,
    forecast: Arc<Forecast>,
    steps: Steps,
    /// How many steps of other DataLoader workers to skip before the next own one.
    others: u64,
    /// This rank's lanes, until their first windows have been asked for.
    unfetched: Vec<usize>,
}

/// The lanes that some ranks draw on in full batches. The pattern repeats after at most one step for
/// each lane.
pub(super) fn lanes_of(order: &Order, steps: Steps, ranks: Range<u64>) -> Vec<usize> {
    let mut used = vec![false; order.lanes()];
    for positions in (Steps { drop_last: true, ..steps }).take(used.len()) {
        let slice = steps.slice(&positions, ranks.clone());
        order.lane_ranges(positions, slice).for_each(|(lane, _)| used[lane] = true);
    }
    (0..used.len()).filter(|&lane| used[lane]).collect()
}

impl Indexed {
    pub fn start(
        index: Arc<ChunkIndex>,
        maker: Arc<BatchMaker>,
        epoch: Epoch,
        steps: Steps,
    ) -> Self {
        let Epoch { options, topology, state, pool, warnings } = &epoch;
        let (sized, keyed) = (index.clone(), state.clone());
        let order_of = move |epoch| Order::new(&sized.sizes(), keyed.key(epoch), keyed.lanes);
        let order = order_of(state.epoch);
        let lanes = lanes_of(&order, steps, topology.local_ranks());
        let unfetched = lanes_of(&order, steps, topology.rank..topology.rank + 1);
        let forecast = Forecast::new(index.clone(), order_of, lanes.clone(), 1.0);
        let cache = Cache::new(
            options.cache_dir.as_deref(),
            options.cache_limit,
            next_use(vec![forecast.clone()]),
        );
        let fetcher = Prefetcher::new(
            vec![index.clone()],
            cache,
            (pool.clone(), *index.dataset.resources()),
            warnings.clone(),
        );
        let (lanes, machines) = (lanes.into(), topology.machines());
        let (demand, round) = (Demand::Heavy, state.round());
        let reading = Reading { source: 0, index, lanes, machines, demand, round };
        let reader = OrderReader::new(reading, order, steps.next..steps.end);
        let others = topology.steps_before(state.worker.is_some());
        Self { epoch, maker, reader, fetcher, forecast, steps, others, unfetched }
    }
}

impl Split<Batch> for Indexed {
    fn step(&mut self, monitor: &dyn Monitor) -> Result<Step<Batch>> {
        let Self { epoch: Epoch { topology, state, warnings, .. }, reader, fetcher, .. } = self;
        let Some(positions) = self.steps.nth(self.others as usize) else { return Ok(Step::Done) };
        self.others = topology.steps_before(true);
        self.forecast.move_to(state.epoch, positions.start);

        let (slice, end) =
            (self.steps.slice(&positions, topology.rank..topology.rank + 1), positions.end);
        let mut picks = Vec::with_capacity((slice.end - slice.start) as usize);
        for (lane, offsets) in Vec::from_iter(reader.order.lane_ranges(positions, slice)) {
            reader.take(lane, offsets, fetcher, &mut picks);
        }
        // Prefetching comes after the requests for this batch's own chunks.
        self.unfetched.drain(..).for_each(|lane| reader.fetch_ahead(lane, 0, fetcher));
        reader.advance(end, fetcher);
        fetcher.wait(picks.iter().map(|pick| &pick.fetch), monitor)?;
        let (maker, warnings) = (self.maker.clone(), warnings.clone());
        let is_last = self.steps.left() <= self.others;
        Ok(Step::work(move || Ok(Batch { is_last, ..maker.make(&picks, end, &warnings)? })))
    }
}
