//! An epoch over a dataset with known row counts: follows the order, and fetches ahead of it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::batch::Batch;
use super::cache::Cache;
use super::fetch::{PendingFetch, Prefetcher};
use super::schedule::Schedule;
use super::steps::Steps;
use crate::exec::{Split, Step};
use crate::source::cache_home;
use crate::{Monitor, Result};

const BATCHES_AHEAD: u64 = 8;

pub(super) struct Indexed {
    schedule: Arc<Schedule>,
    fetcher: Prefetcher,
    steps: Steps,
    /// How many steps of other DataLoader workers to skip before the next own one.
    others: u64,
    /// For each lane, the chunks of its present and its coming window.
    held: Vec<BTreeMap<(usize, usize), Arc<PendingFetch>>>,
    started: bool,
}

impl Indexed {
    pub fn start(schedule: Schedule) -> Result<Self> {
        let schedule = Arc::new(schedule);
        let Schedule { index, epoch, order, steps, .. } = &*schedule;
        let (planned, names) = (schedule.clone(), std::sync::OnceLock::<Vec<_>>::new());
        let next_use = move || {
            let name = |chunk| planned.index.name(chunk).unwrap_or_default();
            planned.forecast(names.get_or_init(|| planned.index.chunks.iter().map(name).collect()))
        };
        let root = epoch.options.cache_dir.clone().unwrap_or_else(cache_home);
        let cache = Cache::new(&root, epoch.options.cache_limit, Box::new(next_use));
        let (worker, workers) = epoch.topology.worker_info();
        let others = if epoch.state.worker.is_some() { workers - 1 } else { worker };
        let fetcher = Prefetcher::start(index.clone(), cache, epoch)?;
        let (steps, held) = (*steps, vec![BTreeMap::new(); order.lanes()]);
        Ok(Self { schedule, fetcher, steps, others, held, started: false })
    }

    /// The memory for the batches that are made ahead.
    pub fn bytes_ahead(&self) -> u64 {
        self.schedule.index.mean_row_bytes().saturating_mul(BATCHES_AHEAD * self.steps.batch_size)
    }

    fn hold(&mut self, lane: usize, window: usize, chunk: usize) -> Arc<PendingFetch> {
        self.held[lane]
            .entry((window, chunk))
            .or_insert_with(|| self.fetcher.request(chunk))
            .clone()
    }

    /// A window that began before a resumed epoch did may have chunks that are not needed again.
    fn fetch_ahead(&mut self, lane: usize, index: usize) {
        let schedule = self.schedule.clone();
        let Schedule { order, steps, .. } = &*schedule;
        if let Some(window) = order.windows(lane).get(index)
            && (steps.next..steps.end).contains(&order.position(lane, window.offsets.start))
        {
            order.chunks(window).for_each(|chunk| drop(self.hold(lane, index, chunk)));
        }
    }

    /// Moves a lane on to `offset`, which is in the window at `index`.
    fn advance(&mut self, lane: usize, index: usize, offset: u64) {
        let held = &mut self.held[lane];
        while held.first_key_value().is_some_and(|((window, _), _)| *window < index) {
            held.pop_first();
        }
        let is_ahead = held.last_key_value().is_some_and(|((window, _), _)| *window > index);
        // An eighth into a window, running batches have released the one before it.
        let Range { start, end } = self.schedule.order.windows(lane)[index].offsets;
        if !is_ahead && offset >= start + (end - start) / 8 {
            self.fetch_ahead(lane, index + 1);
        }
    }
}

impl Split<Batch> for Indexed {
    fn step(&mut self, monitor: &dyn Monitor) -> Result<Step<Batch>> {
        let schedule = self.schedule.clone();
        let (order, topology) = (&schedule.order, &schedule.epoch.topology);
        let Some(positions) = self.steps.nth(self.others as usize) else { return Ok(Step::Done) };
        self.others = topology.worker_info().1 - 1;
        schedule.position.store(positions.start, Relaxed);

        let (own, end) = (topology.rank..topology.rank + 1, positions.end);
        let slice = self.steps.slice(&positions, own.clone());
        let (mut rows, mut reached) =
            (Vec::with_capacity((slice.end - slice.start) as usize), Vec::new());
        for (lane, offsets) in order.lane_ranges(positions, slice) {
            let (windows, mut index) = (order.windows(lane), order.window_at(lane, offsets.start));
            for offset in offsets.clone() {
                index += usize::from(offset == windows[index].offsets.end);
                let row = order.row(&windows[index], offset);
                rows.push((row, self.hold(lane, index, row.chunk)));
            }
            reached.push((lane, index, offsets.end));
        }
        // Prefetching comes after the requests for this batch's own chunks.
        if !std::mem::replace(&mut self.started, true) {
            schedule.lanes(own).into_iter().for_each(|lane| self.fetch_ahead(lane, 0));
        }
        reached.into_iter().for_each(|(lane, index, offset)| self.advance(lane, index, offset));
        rows.iter().try_for_each(|(_, fetch)| self.fetcher.wait(fetch, monitor))?;

        Ok(Step::work(move || {
            let index = &schedule.index;
            let rows = rows
                .iter()
                .map(|(row, fetch)| Ok((&index.chunks[row.chunk], fetch.loaded()?, row.row)));
            Batch::new(&index.assemble(&rows.collect::<Result<Vec<_>>>()?)?, end)
        }))
    }
}
