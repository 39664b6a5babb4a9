//! Follows one order of one source: holds the chunks of each lane's present window, fetches the next
//! window ahead, and chooses where ranged reads cost less than a whole shard.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::chunk::Extent;
use super::chunk_index::ChunkIndex;
use super::fetch::{PendingFetch, Prefetcher};
use super::order::{Order, RowId, offset_at};
use crate::ops::Round;

/// A machine with fewer chunks than this would fetch much beyond its share with those that it shares.
const FEW_CHUNKS: u64 = 12;
const MOST_LISTED_ROWS: u64 = 1 << 19;
/// The most requests that are made in the place of one for a whole shard.
const MOST_RANGES: usize = 8192;
/// Reading one sample takes about as long as this many more bytes of a whole shard.
const READ_COST: u64 = 256 << 10;

/// A source with less than this share is slow to use up a window of shards in every lane.
pub(super) const LIGHT_SHARE: f64 = 1.0 / 32.0;

pub(super) struct Pick {
    pub source: usize,
    pub id: RowId,
    pub round: Round,
    pub fetch: Arc<PendingFetch>,
}

/// How much of the shards that a lane comes to is loaded.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Demand {
    Heavy,
    /// Samples are read one by one until that has cost as much as their shard.
    Light,
    /// Samples are read one by one, because the cache has no room for the shards.
    Uncached,
}

#[derive(Clone)]
pub(super) struct Reading {
    pub source: usize,
    pub index: Arc<ChunkIndex>,
    /// The lanes that this machine's ranks take most of their rows from.
    pub lanes: Arc<[usize]>,
    pub machines: u64,
    pub demand: Demand,
    pub round: Round,
}

#[derive(Default)]
struct Held {
    chunk: Option<Arc<PendingFetch>>,
    ranged: Option<Arc<PendingFetch>>,
    reads: u64,
}

#[derive(Default)]
struct Lane {
    /// By window and chunk, for the present and the coming window.
    held: BTreeMap<(usize, usize), Held>,
    is_own: bool,
    steps: u64,
}

pub(super) struct OrderReader {
    reading: Reading,
    pub order: Order,
    /// The positions that are to be read. Nothing is fetched for others.
    wanted: Range<u64>,
    lanes: Vec<Lane>,
    /// The samples that this machine needs of the shards that it shares with others.
    shared: Option<HashMap<usize, Arc<[u64]>>>,
}

impl OrderReader {
    pub fn new(reading: Reading, order: Order, wanted: Range<u64>) -> Self {
        let mut lanes = Vec::from_iter((0..order.lanes()).map(|_| Lane::default()));
        reading.lanes.iter().for_each(|&lane| lanes[lane].is_own = true);
        // After a pass for each machine, ranges have cost as much as all the shards, which would stay.
        let has_ranges = reading.index.passes.fetch_add(1, Relaxed) < reading.machines
            && reading.machines > 1
            && reading.lanes.len() < order.lanes();
        Self { reading, order, wanted, lanes, shared: (!has_ranges).then(HashMap::new) }
    }

    fn shared_samples(&self) -> HashMap<usize, Arc<[u64]>> {
        let (Reading { index, lanes, .. }, all) = (&self.reading, self.order.lanes());
        let own = |total: u64| total / all as u64 * lanes.len() as u64;
        let are_few = (index.chunks.len() * lanes.len() / all) < FEW_CHUNKS as usize;
        let mut samples = HashMap::<_, Vec<_>>::new();
        if are_few && own(self.wanted.end.saturating_sub(self.wanted.start)) <= MOST_LISTED_ROWS {
            for &lane in lanes.iter() {
                let offsets =
                    offset_at(self.wanted.start, lane, all)..offset_at(self.wanted.end, lane, all);
                for RowId { chunk, row } in self.order.rows(lane, offsets) {
                    samples.entry(chunk).or_default().push(index.chunks[chunk].rows.start + row);
                }
            }
        }
        samples.retain(|&chunk, rows| {
            rows.sort_unstable();
            let is_small = rows.len() as u64 * 8 <= index.chunks[chunk].file_rows * 7;
            is_small && rows.chunk_by(|a, b| a + 1 == *b).count() <= MOST_RANGES
        });
        samples.into_iter().map(|(chunk, rows)| (chunk, rows.into())).collect()
    }

    fn extent(&mut self, chunk: usize) -> Extent {
        let own = &self.reading.index.chunks[chunk];
        if !own.has_ranges || own.cached == 0 {
            return Extent::Whole;
        }
        let shared = self.shared.take().unwrap_or_else(|| self.shared_samples());
        self.shared.insert(shared).get(&chunk).cloned().map_or(Extent::Whole, Extent::Samples)
    }

    /// How many of a chunk's samples are read one by one before it is loaded for this lane.
    fn single_reads(&self, lane: usize, chunk: usize) -> u64 {
        let chunk = &self.reading.index.chunks[chunk];
        let is_others = !self.lanes[lane].is_own && self.reading.machines > 1;
        match self.reading.demand {
            _ if !chunk.has_ranges => 0,
            _ if is_others && chunk.cached > 0 => u64::MAX,
            Demand::Heavy => 0,
            Demand::Uncached if chunk.cached > 0 => u64::MAX,
            Demand::Light | Demand::Uncached => chunk.bytes / READ_COST,
        }
    }

    /// Where the next sample of a chunk comes from.
    fn hold(
        &mut self,
        lane: usize,
        key: (usize, usize),
        fetcher: &mut Prefetcher,
    ) -> Arc<PendingFetch> {
        let held = self.lanes[lane].held.get(&key);
        if let Some(Held { chunk: Some(chunk), ranged: None, .. }) = held {
            return chunk.clone();
        }
        let is_due = held.map_or(0, |held| held.reads) >= self.single_reads(lane, key.1);
        let (source, extent) = (self.reading.source, is_due.then(|| self.extent(key.1)));
        let held = self.lanes[lane].held.entry(key).or_default();
        held.reads += 1;
        if let Some(extent) = extent {
            let chunk = held.chunk.get_or_insert_with(|| fetcher.request(source, key.1, extent));
            held.ranged.take_if(|_| chunk.has_arrived());
            return held.ranged.as_ref().unwrap_or(chunk).clone();
        }
        held.ranged.get_or_insert_with(|| fetcher.request(source, key.1, Extent::Nothing)).clone()
    }

    pub fn take(
        &mut self,
        lane: usize,
        offsets: Range<u64>,
        fetcher: &mut Prefetcher,
        picks: &mut Vec<Pick>,
    ) {
        let mut window = self.order.window_at(lane, offsets.start);
        for offset in offsets {
            let windows = self.order.windows(lane);
            window += usize::from(offset == windows[window].offsets.end);
            let id = self.order.row(&windows[window], offset);
            let fetch = self.hold(lane, (window, id.chunk), fetcher);
            picks.push(Pick { source: self.reading.source, id, round: self.reading.round, fetch });
        }
        self.lanes[lane].steps += 1;
    }

    /// A window that began before a resumed epoch did may have chunks that are not needed again.
    pub fn fetch_ahead(&mut self, lane: usize, index: usize, fetcher: &mut Prefetcher) {
        let Some(window) = self.order.windows(lane).get(index) else { return };
        if self.wanted.contains(&self.order.position(lane, window.offsets.start)) {
            for chunk in Vec::from_iter(self.order.chunks(window)) {
                if self.single_reads(lane, chunk) == 0 {
                    self.hold(lane, (index, chunk), fetcher);
                }
            }
        }
    }

    /// Moves on to `position`. Returns whether the lanes that are in use need nothing more fetched.
    pub fn advance(&mut self, position: u64, fetcher: &mut Prefetcher) -> bool {
        let mut is_ending = false;
        for lane in 0..self.lanes.len() {
            let Lane { held, is_own, steps } = &mut self.lanes[lane];
            if *steps == 0 {
                continue;
            }
            let offset = offset_at(position, lane, self.order.lanes());
            let (index, windows) = (self.order.window_at(lane, offset), self.order.windows(lane));
            while held.first_key_value().is_some_and(|((window, _), _)| *window < index) {
                held.pop_first();
            }
            let is_ahead = held.last_key_value().is_some_and(|((window, _), _)| *window > index);
            // An eighth into a window, running batches have released the one before it.
            let is_due = windows.get(index).is_some_and(|it| {
                offset >= it.offsets.start + (it.offsets.end - it.offsets.start) / 8
            });
            is_ending |= is_due && index + 1 == windows.len();
            if is_due && !is_ahead && (*is_own || *steps > 1) {
                self.fetch_ahead(lane, index + 1, fetcher);
            }
        }
        is_ending
    }
}
