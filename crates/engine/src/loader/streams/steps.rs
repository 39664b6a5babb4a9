//! One rank's batches of samples in an epoch, made ahead of the trainer.

use std::sync::Arc;

use super::epoch::{Batching, Listed, StreamEpoch};
use super::schedule::Schedule;
use super::selection;
use super::sources::Streams;
use crate::exec::{Pipeline, Pool, Relay, Split, Step, Warnings};
use crate::loader::Topology;
use crate::loader::assemble::LoadedRow;
use crate::loader::batches::allowance;
use crate::loader::cache::Cache;
use crate::loader::draws::{Draw, draws, own_lanes};
use crate::loader::fetch::Prefetcher;
use crate::loader::forecast::{Forecast, next_use};
use crate::loader::options::check_lanes;
use crate::loader::order::sorted_lanes;
use crate::loader::order_reader::{Demand, LIGHT_SHARE, OrderReader, Pick, Reading};
use crate::loader::raw_samples::RawSamples;
use crate::loader::steps::Steps;
use crate::{Error, Monitor, Result};

pub struct SampleBatches {
    pipeline: Pipeline<RawSamples>,
    warnings: Arc<Warnings>,
}

impl SampleBatches {
    /// From the position `from` to the end of the epoch.
    pub fn start(
        streams: Arc<Streams>,
        (epoch, listed): (StreamEpoch, Listed),
        from: u64,
        topology: Topology,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        topology.check().and(check_lanes(epoch.spread.0))?;
        if epoch.spread.1 == 0 {
            return Err(Error::usage("the checkpoint is damaged; pass what state_dict() returned"));
        }
        let resources = *streams.sources[0].dataset.resources();
        let (pool, warnings) = (topology.pool(&resources), Arc::<Warnings>::default());
        let allowance =
            allowance((&streams.sources, None), epoch.batch_size, pool.clone(), &resources);
        let mut schedule = Schedule::new(&epoch, listed.turns)?;
        schedule.advance(from, monitor)?;
        let steps = StreamSteps::new(
            streams,
            (epoch, listed.fractions),
            schedule,
            topology,
            (pool, warnings.clone()),
        );
        Ok(Self { pipeline: Pipeline::new(Box::new(steps), allowance), warnings })
    }

    pub fn next(&mut self, monitor: &dyn Monitor) -> Result<Option<RawSamples>> {
        let samples = self.pipeline.next(monitor)?;
        self.warnings.tell(monitor);
        Ok(samples)
    }
}

impl StreamEpoch {
    /// What each stream has given by a position.
    pub fn counts(&self, listed: Listed, position: u64, monitor: &dyn Monitor) -> Result<Vec<u64>> {
        let mut schedule = Schedule::new(self, listed.turns)?;
        schedule.advance(position, monitor).map(|()| schedule.cursor.counts)
    }

    /// Whether each rank's batch is a turn of its own, and so draws on all lanes.
    fn has_turns_for_ranks(&self) -> bool {
        matches!(self.batching, Batching::Turns(size) if size < self.batch_size * self.ranks)
    }
}

struct StreamSteps {
    streams: Arc<Streams>,
    epoch: Arc<StreamEpoch>,
    topology: Topology,
    schedule: Schedule,
    readers: Vec<OrderReader>,
    forecasts: Vec<Arc<Forecast>>,
    /// All lanes, sorted, and for each stream this rank's until their first windows are asked for.
    lanes: Vec<usize>,
    unfetched: Vec<Vec<usize>>,
    fetcher: Prefetcher,
    warnings: Arc<Warnings>,
    /// The position of the next own step.
    next: u64,
}

impl StreamSteps {
    fn new(
        streams: Arc<Streams>,
        (epoch, mut fractions): (StreamEpoch, Vec<Vec<u64>>),
        schedule: Schedule,
        topology: Topology,
        (pool, warnings): (Pool, Arc<Warnings>),
    ) -> Self {
        let epoch = Arc::new(epoch);
        let lanes = sorted_lanes(if epoch.shuffle { epoch.spread.0 } else { 1 });
        let lanes_of = |ranks| match epoch.has_turns_for_ranks() {
            true => lanes.clone(),
            false => own_lanes(&lanes, ranks, topology.world_size),
        };
        let (local, total) = (lanes_of(topology.local_ranks()), epoch.choose.iter().sum::<u64>());
        fractions.resize(streams.sources.len(), Vec::new());
        let (mut readers, mut forecasts) = (Vec::new(), Vec::new());
        for (source, (index, listed)) in streams.sources.iter().zip(fractions).enumerate() {
            let (sizes, how, choose) = (index.sizes(), epoch.clone(), epoch.choose[source]);
            let order_of = move |epoch| selection::order(&sizes, (&how, epoch), source, &listed);
            let share = choose.max(1) as f64 / total.max(1) as f64;
            // Samples that are read by range cannot be compared with their shard's hashes.
            let (demand, machines) = match share.min(choose as f64 / index.rows as f64) {
                _ if streams.validates[source] => (Demand::Heavy, 1),
                used if used < LIGHT_SHARE => (Demand::Light, topology.machines()),
                _ => (Demand::Heavy, topology.machines()),
            };
            let (index, lanes) = (index.clone(), local.clone());
            let order = order_of(epoch.epoch);
            forecasts.push(Forecast::new(index.clone(), order_of, lanes.clone(), share));
            let reading = Reading {
                source,
                index,
                lanes: lanes.into(),
                machines,
                demand,
                round: Default::default(),
            };
            readers.push(OrderReader::new(reading, order, schedule.cursor.counts[source]..choose));
        }
        let cache =
            Cache::new(streams.cache.0.as_deref(), streams.cache.1, next_use(forecasts.clone()));
        let (sources, resources) =
            (streams.sources.clone(), *streams.sources[0].dataset.resources());
        let others = topology.steps_before(false) * epoch.batch_size * epoch.ranks;
        Self {
            fetcher: Prefetcher::new(sources, cache, (pool, resources), warnings.clone()),
            unfetched: vec![lanes_of(topology.rank..topology.rank + 1); readers.len()],
            next: schedule.cursor.position + others,
            streams,
            epoch,
            topology,
            schedule,
            readers,
            forecasts,
            lanes,
            warnings,
        }
    }

    /// The positions that this rank's next batch is drawn from, and its slice of them.
    fn own(&self) -> (std::ops::Range<u64>, std::ops::Range<u64>) {
        let (StreamEpoch { batch_size, ranks, .. }, rank) = (&*self.epoch, self.topology.rank);
        let (next, end, batch_size, ranks) = (self.next, self.schedule.end, *batch_size, *ranks);
        if self.epoch.has_turns_for_ranks() {
            return (next + rank * batch_size..next + (rank + 1) * batch_size, 0..batch_size);
        }
        let positions = next..end.min(next + batch_size * ranks);
        let steps = Steps { next, end, batch_size, ranks, drop_last: false };
        // A rank that would have a sample fewer than the others repeats the one before its own.
        let stop = steps.slice(&positions, rank..rank + 1).end;
        let slice = stop - (positions.end - next).div_ceil(ranks)..stop;
        (positions, slice)
    }
}

impl Split<RawSamples> for StreamSteps {
    fn step(&mut self, monitor: &dyn Monitor) -> Result<Step<RawSamples>> {
        let global = self.epoch.batch_size * self.epoch.ranks;
        let least = if self.epoch.has_turns_for_ranks() { global } else { 1 };
        if self.next + least > self.schedule.end {
            return Ok(Step::Done);
        }
        let (positions, slice) = self.own();
        self.next += global * self.topology.worker_info().1;
        let Self { schedule, readers, fetcher, epoch, .. } = self;
        schedule.advance(positions.start, monitor)?;
        let before = schedule.cursor.counts.clone();
        schedule.advance(positions.end, monitor)?;

        let (mut picks, after) = (Vec::new(), &schedule.cursor.counts);
        for Draw { source, lane, offsets, .. } in
            draws(&epoch.choose, (&before, after), &self.lanes, slice)
        {
            readers[source].take(lane, offsets, fetcher, &mut picks);
        }
        for source in (0..before.len()).filter(|&source| before[source] < after[source]) {
            let reader = &mut readers[source];
            self.unfetched[source].drain(..).for_each(|lane| reader.fetch_ahead(lane, 0, fetcher));
            reader.advance(after[source], fetcher);
            self.forecasts[source].move_to(epoch.epoch, after[source]);
        }
        fetcher.wait(picks.iter().map(|pick| &pick.fetch), monitor)?;
        let (streams, warnings) = (self.streams.clone(), self.warnings.clone());
        Ok(Step::work(move || {
            let Streams { sources, starts, .. } = &*streams;
            let number = |pick: &Pick| starts[pick.source] + sources[pick.source].number(pick.id);
            let rows = picks.iter().map(|pick| LoadedRow::of(pick, sources));
            let (rows, numbers) = (rows.collect::<Result<Vec<_>>>()?, picks.iter().map(number));
            RawSamples::of(&rows, numbers.collect(), &Relay(&(), &warnings))
        }))
    }
}
