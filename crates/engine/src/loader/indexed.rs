//! An epoch over rows whose places are known: follows the order, and fetches ahead of it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::BATCHES_AHEAD;
use super::batch::Batch;
use super::cache::Cache;
use super::fetch::{Fetcher, Wish};
use super::route::Route;
use super::steps::Steps;
use crate::exec::{Split, Step};
use crate::source::cache_home;
use crate::{Monitor, Result};

pub(super) struct Indexed {
    route: Arc<Route>,
    fetcher: Fetcher,
    steps: Steps,
    /// Steps before the next that are those of other DataLoader workers.
    others: u64,
    /// For each lane, the pieces of its present and its coming window.
    held: Vec<BTreeMap<(usize, usize), Arc<Wish>>>,
    started: bool,
}

impl Indexed {
    pub fn start(route: Route) -> Result<Self> {
        let route = Arc::new(route);
        let Route { outline, epoch, order, steps, .. } = &*route;
        let (planned, names) = (route.clone(), std::sync::OnceLock::<Vec<_>>::new());
        let next_use = move || {
            let name = |piece| planned.outline.name(piece).unwrap_or_default();
            planned
                .forecast(names.get_or_init(|| planned.outline.pieces.iter().map(name).collect()))
        };
        let root = epoch.options.cache_dir.clone().unwrap_or_else(cache_home);
        let cache = Cache::new(&root, epoch.options.cache_limit, Box::new(next_use));
        let (worker, workers) = epoch.place.turn();
        Ok(Self {
            fetcher: Fetcher::start(
                outline.clone(),
                cache,
                epoch.pool.clone(),
                epoch.warnings.clone(),
            )?,
            steps: *steps,
            others: if epoch.state.worker.is_some() { workers - 1 } else { worker },
            held: vec![BTreeMap::new(); order.lanes()],
            started: false,
            route,
        })
    }

    /// The memory for the batches that are made ahead.
    pub fn bytes_ahead(&self) -> u64 {
        self.route.outline.mean_row_bytes().saturating_mul(BATCHES_AHEAD * self.steps.batch_size)
    }

    fn hold(&mut self, lane: usize, window: usize, piece: usize) -> Arc<Wish> {
        self.held[lane]
            .entry((window, piece))
            .or_insert_with(|| self.fetcher.request(piece))
            .clone()
    }

    /// A window that began before a resumed epoch did may have pieces that are not needed again.
    fn fetch_ahead(&mut self, lane: usize, index: usize) {
        let route = self.route.clone();
        let Route { order, steps, .. } = &*route;
        if let Some(window) = order.windows(lane).get(index)
            && (steps.next..steps.end).contains(&order.position(lane, window.offsets.start))
        {
            order.pieces(window).for_each(|piece| drop(self.hold(lane, index, piece)));
        }
    }

    /// Moves a lane on to `offset`, which is in the window at `index`.
    fn advance(&mut self, lane: usize, index: usize, offset: u64) {
        let held = &mut self.held[lane];
        while held.first_key_value().is_some_and(|((window, _), _)| *window < index) {
            held.pop_first();
        }
        let is_ahead = held.last_key_value().is_some_and(|((window, _), _)| *window > index);
        // By now the batches under way have let go of the last window, so its room is free.
        let Range { start, end } = self.route.order.windows(lane)[index].offsets;
        if !is_ahead && offset >= start + (end - start) / 8 {
            self.fetch_ahead(lane, index + 1);
        }
    }
}

impl Split<Batch> for Indexed {
    fn step(&mut self, monitor: &dyn Monitor) -> Result<Step<Batch>> {
        let route = self.route.clone();
        let (order, place) = (&route.order, &route.epoch.place);
        let Some(positions) = self.steps.nth(self.others as usize) else { return Ok(Step::Done) };
        self.others = place.turn().1 - 1;
        route.position.store(positions.start, Relaxed);

        let (own, end) = (place.rank..place.rank + 1, positions.end);
        let slice = self.steps.slice(&positions, own.clone());
        let (mut rows, mut reached) =
            (Vec::with_capacity((slice.end - slice.start) as usize), Vec::new());
        for (lane, offsets) in order.stretches(positions, slice) {
            let (windows, mut index) = (order.windows(lane), order.window_at(lane, offsets.start));
            for offset in offsets.clone() {
                index += usize::from(offset == windows[index].offsets.end);
                let row = order.row(&windows[index], offset);
                rows.push((row, self.hold(lane, index, row.piece)));
            }
            reached.push((lane, index, offsets.end));
        }
        // What this batch needs has been asked for first.
        if !std::mem::replace(&mut self.started, true) {
            route.lanes(own).into_iter().for_each(|lane| self.fetch_ahead(lane, 0));
        }
        reached.into_iter().for_each(|(lane, index, offset)| self.advance(lane, index, offset));
        rows.iter().try_for_each(|(_, wish)| self.fetcher.wait(wish, monitor))?;

        Ok(Step::work(move || {
            let outline = &route.outline;
            let rows = rows
                .iter()
                .map(|(row, wish)| Ok((&outline.pieces[row.piece], wish.loaded()?, row.row)));
            Batch::new(&outline.assemble(&rows.collect::<Result<Vec<_>>>()?)?, end)
        }))
    }
}
