//! One loop over a mix.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::sources::Mix;
use super::state::MixState;
use crate::exec::{Pool, Split, Step, Warnings};
use crate::loader::batch::Batch;
use crate::loader::cache::Cache;
use crate::loader::draws::{Draw, draws, own_lanes};
use crate::loader::fetch::Prefetcher;
use crate::loader::forecast::{Forecast, next_use};
use crate::loader::order::sorted_lanes;
use crate::loader::order_reader::{Demand, LIGHT_SHARE, OrderReader, Reading};
use crate::loader::quota::Cursor;
use crate::loader::{LoaderOptions, Topology};
use crate::ops::Round;
use crate::{Monitor, Result};

/// Among more sources than this, all local ones count as such.
const FEW_SOURCES: usize = 16;
/// The most that such sources' windows take of a cache without a limit.
const MOST_LIGHT_BYTES: u64 = 16 << 30;

/// Each source's share of the rest of the loop, and how its shards are read. It fails if the
/// `cache_limit` is too small.
pub(super) fn demands(
    mix: &Mix,
    state: &MixState,
    options: &LoaderOptions,
    topology: &Topology,
) -> Result<Vec<(f64, Demand)>> {
    let (ranks, rows) =
        (topology.local_ranks(), (state.steps - state.step) * state.global_batch_size);
    let batch_rows = (options.batch_size * (ranks.end - ranks.start)) as f64;
    let lanes = own_lanes(&sorted_lanes(state.order().2), ranks, topology.world_size).len();
    let shares = mix
        .quota
        .shares(state.rows, state.rows + rows)
        .into_iter()
        .map(|own| own / rows.max(1) as f64);
    let (mut heavy, mut light, mut all) = (0u64, 0u64, Vec::new());
    for (source, share) in mix.sources().iter().zip(shares) {
        let is_one_of_many =
            mix.names.len() > FEW_SOURCES && !source.scan.files.manifest.is_remote();
        let is_light = (share < LIGHT_SHARE || is_one_of_many)
            && source.chunks.iter().all(|chunk| chunk.has_ranges);
        let bytes = if share > 0.0 {
            source.least_cache(lanes, (batch_rows * share).ceil() as u64)
        } else {
            0
        };
        let sum = if is_light { &mut light } else { &mut heavy };
        *sum = sum.saturating_add(bytes);
        all.push((share, is_light));
    }
    options.check_cache_limit(heavy)?;
    let room = options.cache_limit.map_or(MOST_LIGHT_BYTES, |limit| limit.0 - heavy);
    let light = if light <= room { Demand::Light } else { Demand::Uncached };
    Ok(all
        .into_iter()
        .map(|(share, is_light)| (share, if is_light { light } else { Demand::Heavy }))
        .collect())
}

struct SourceReader {
    reading: Reading,
    forecast: Arc<Forecast>,
    /// By the source's own epochs.
    readers: BTreeMap<u64, OrderReader>,
    /// Its counts at the start of the loop, and about at the end.
    counts: std::ops::Range<u64>,
    /// The epochs before this one have had their first windows asked for.
    fetched: u64,
}

pub(super) struct MixSteps {
    mix: Arc<Mix>,
    order: (bool, u64, usize),
    topology: Topology,
    sources: Vec<SourceReader>,
    sizes: Vec<u64>,
    /// All lanes, sorted, and those of this rank.
    lanes: (Vec<usize>, Vec<usize>),
    fetcher: Prefetcher,
    warnings: Arc<Warnings>,
    cursor: Cursor,
    /// The position of the next own step, and where the loop ends.
    next: u64,
    end: u64,
    batch_size: u64,
}

impl MixSteps {
    pub fn start(
        mix: Arc<Mix>,
        (state, options): (&MixState, &LoaderOptions),
        topology: Topology,
        (pool, warnings): (Pool, Arc<Warnings>),
    ) -> Result<Self> {
        let (cursor, order, global) = (state.cursor(), state.order(), state.global_batch_size);
        let (lanes, rows) = (sorted_lanes(order.2), (state.steps - state.step) * global);
        let local = own_lanes(&lanes, topology.local_ranks(), topology.world_size);
        let reader = |(source, (share, demand)): (usize, (f64, Demand))| {
            let (index, whole) = (mix.sources()[source].clone(), mix.clone());
            let order_of = move |epoch| whole.order(source, epoch, order);
            let forecast =
                Forecast::new(index.clone(), order_of, local.clone(), share.max(f64::MIN_POSITIVE));
            let (count, size) = (cursor.counts[source], index.rows.max(1));
            forecast.move_to(count / size, count % size);
            let (lanes, machines) = (local.clone().into(), topology.machines());
            let round = Round { seed: order.1, epoch: 0 };
            let reading = Reading { source, index, lanes, machines, demand, round };
            let counts = count..count + (share * rows as f64).round() as u64;
            SourceReader { reading, forecast, readers: BTreeMap::new(), counts, fetched: 0 }
        };
        let sources = Vec::from_iter(
            demands(&mix, state, options, &topology)?.into_iter().enumerate().map(reader),
        );
        let forecasts = sources.iter().map(|source| source.forecast.clone()).collect();
        let cache =
            Cache::new(options.cache_dir.as_deref(), options.cache_limit, next_use(forecasts));
        Ok(Self {
            fetcher: Prefetcher::new(
                mix.sources().into(),
                cache,
                (pool, mix.resources),
                warnings.clone(),
            ),
            sizes: mix.sources().iter().map(|source| source.rows).collect(),
            lanes: (
                lanes.clone(),
                own_lanes(&lanes, topology.rank..topology.rank + 1, topology.world_size),
            ),
            next: state.rows + topology.steps_before(state.worker.is_some()) * global,
            end: state.rows + rows,
            batch_size: options.batch_size,
            mix,
            order,
            topology,
            sources,
            warnings,
            cursor,
        })
    }

    fn reader(&mut self, source: usize, epoch: u64) -> (&mut OrderReader, &mut Prefetcher) {
        let SourceReader { reading, readers, counts, .. } = &mut self.sources[source];
        let reader = readers.entry(epoch).or_insert_with(|| {
            let size = reading.index.rows;
            let [start, end] = [counts.start, counts.end]
                .map(|count| count.saturating_sub(epoch * size).min(size));
            let reading = Reading { round: Round { epoch, ..reading.round }, ..reading.clone() };
            OrderReader::new(reading, self.mix.order(source, epoch, self.order), start..end)
        });
        (reader, &mut self.fetcher)
    }

    /// Moves a source on to its count, and fetches what it needs next.
    fn advance(&mut self, source: usize) {
        let (count, size) = (self.cursor.counts[source], self.sizes[source]);
        let (epoch, position) = (count / size, count % size);
        let (reader, fetcher) = self.reader(source, epoch);
        let last = epoch + u64::from(reader.advance(position, fetcher));
        for epoch in self.sources[source].fetched.max(epoch)..=last {
            for lane in self.lanes.1.clone() {
                let (reader, fetcher) = self.reader(source, epoch);
                reader.fetch_ahead(lane, 0, fetcher);
            }
        }
        let own = &mut self.sources[source];
        own.fetched = own.fetched.max(last + 1);
        own.readers.retain(|&other, _| other >= epoch);
        own.forecast.move_to(epoch, position);
    }
}

impl Split<Batch> for MixSteps {
    fn step(&mut self, monitor: &dyn Monitor) -> Result<Step<Batch>> {
        if self.next >= self.end {
            return Ok(Step::Done);
        }
        let (global, first) =
            (self.batch_size * self.topology.world_size, self.batch_size * self.topology.rank);
        self.mix.quota.advance(&mut self.cursor, self.next, monitor)?;
        let before = self.cursor.counts.clone();
        self.mix.quota.advance(&mut self.cursor, self.next + global, monitor)?;
        self.next += global * self.topology.worker_info().1;

        let mut picks = Vec::with_capacity(self.batch_size as usize);
        let own = draws(
            &self.sizes,
            (&before, &self.cursor.counts),
            &self.lanes.0,
            first..first + self.batch_size,
        );
        for Draw { source, epoch, lane, offsets } in own {
            let (reader, fetcher) = self.reader(source, epoch);
            reader.take(lane, offsets, fetcher, &mut picks);
        }
        for (source, before) in before.into_iter().enumerate() {
            if before < self.cursor.counts[source] {
                self.advance(source);
            }
        }
        self.fetcher.wait(picks.iter().map(|pick| &pick.fetch), monitor)?;
        let (maker, warnings, cursor) =
            (self.mix.maker.clone(), self.warnings.clone(), self.cursor.clone());
        let is_last = self.next >= self.end;
        Ok(Step::work(move || {
            let batch = maker.make(&picks, cursor.position, &warnings)?;
            Ok(Batch { is_last, cursor: Some(cursor), ..batch })
        }))
    }
}
