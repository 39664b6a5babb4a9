//! A mix with a loader's arguments. Each of its loops, which count as epochs, has `steps` batches.

use std::sync::Arc;

use super::sources::Mix;
use super::state::{LAST_POSITION, MixState};
use super::steps::{MixSteps, demands};
use crate::exec::Warnings;
use crate::loader::batch::Batch;
use crate::loader::batches::{Batches, allowance};
use crate::loader::draws::{Draw, draws};
use crate::loader::order::sorted_lanes;
use crate::loader::quota::Cursor;
use crate::loader::{LoaderOptions, Topology};
use crate::plan::RowOrder;
use crate::{Error, Monitor, Result};

/// Holds no thread and no position, so it can be shared and inherited over `fork`.
pub struct MixLoader {
    mix: Arc<Mix>,
    options: LoaderOptions,
    steps: u64,
}

fn too_far() -> Error {
    Error::usage(format!(
        "a mix has {LAST_POSITION} rows at most; pass fewer steps, or an earlier epoch"
    ))
}

impl MixLoader {
    pub fn new(mix: Arc<Mix>, options: LoaderOptions, monitor: &dyn Monitor) -> Result<Self> {
        options.check()?;
        for source in &mix.maker.sources {
            source.dataset.warn_of_file_order(RowOrder::of_loader(options.shuffle), monitor);
        }
        let no_end =
            || Error::usage("a mix has no end; pass steps=, the number of batches in each loop");
        Ok(Self { mix, steps: options.steps.ok_or_else(no_end)?, options })
    }

    pub fn length(&self, topology: &Topology) -> Result<u64> {
        topology.check().map(|()| self.steps)
    }

    /// Checks that the loader can run at this rank from `saved`, or else from the beginning.
    pub fn state(
        &self,
        saved: Option<MixState>,
        topology: &Topology,
        monitor: &dyn Monitor,
    ) -> Result<MixState> {
        topology.check()?;
        let LoaderOptions { batch_size, shuffle, seed, lanes, .. } = self.options;
        let global = batch_size * topology.world_size;
        self.steps.checked_mul(global).filter(|&rows| rows <= LAST_POSITION).ok_or_else(too_far)?;
        let fresh = MixState::fresh(&self.mix, (shuffle, seed, lanes), self.steps, global);
        let state = match saved {
            Some(saved) => saved.adopted(fresh, &self.mix, topology, monitor)?,
            None => fresh,
        };
        if self.options.cache_limit.is_some() {
            demands(&self.mix, &state, &self.options, topology)?;
        }
        Ok(state)
    }

    /// Where a step of some loop starts, if all loops are like the one that `state` is in.
    fn cursor(
        &self,
        state: &MixState,
        (epoch, step): (u64, u64),
        monitor: &dyn Monitor,
    ) -> Result<Cursor> {
        let number =
            |epoch: u64, step: u64| i128::from(epoch) * i128::from(self.steps) + i128::from(step);
        let steps = number(epoch, step) - number(state.epoch, state.step);
        let position =
            steps.saturating_mul(state.global_batch_size.into()).saturating_add(state.rows.into());
        if position < state.alike_from.into() {
            return Err(Error::usage(
                "that lies before a loop that was left early, or before the checkpoint at which the \
                 mix or its loops changed; ask a new loader with the arguments of that time",
            ));
        }
        let position =
            u64::try_from(position).ok().filter(|&at| at <= LAST_POSITION).ok_or_else(too_far)?;
        self.mix.quota.seek(&state.cursor(), position, monitor)
    }

    /// The start of another loop, or the end of the one whose last batch the checkpoint was saved at.
    pub fn at_epoch(
        &self,
        state: MixState,
        epoch: u64,
        topology: &Topology,
        monitor: &dyn Monitor,
    ) -> Result<MixState> {
        let mut state = self.state(Some(state), topology, &())?;
        let was_at_last_batch = std::mem::take(&mut state.is_at_last_batch);
        if was_at_last_batch && epoch + 1 == state.epoch {
            (state.epoch, state.step) = (epoch, state.steps);
            return Ok(state);
        }
        let cursor = if (epoch, state.origin) == (0, 0) {
            state.alike_from = 0;
            Cursor::new(0, vec![0; self.mix.names.len()])
        } else {
            self.cursor(&state, (epoch, 0), monitor)?
        };
        (state.epoch, state.step, state.worker) = (epoch, 0, None);
        Ok(state.at(&cursor))
    }

    /// The checkpoint after so many steps of the loop that `state` is at the start of.
    pub fn at_step(
        &self,
        state: MixState,
        step: u64,
        topology: &Topology,
        monitor: &dyn Monitor,
    ) -> Result<MixState> {
        let mut state = self.state(Some(state), topology, &())?;
        let step = step.min(state.steps);
        let cursor = self.cursor(&state, (state.epoch, step), monitor)?;
        state.step = step;
        Ok(state.at(&cursor))
    }

    /// The source and the number of each of this rank's rows at a step.
    pub fn rows_at(
        &self,
        state: MixState,
        (epoch, step): (Option<u64>, u64),
        topology: &Topology,
        monitor: &dyn Monitor,
    ) -> Result<Vec<(String, u64)>> {
        let (state, Mix { names, quota, .. }) =
            (self.state(Some(state), topology, &())?, &*self.mix);
        let own = state.epoch.saturating_sub(state.is_at_last_batch.into());
        let before = self.cursor(&state, (epoch.unwrap_or(own), step), monitor)?;
        let after = quota.seek(&before, before.position + state.global_batch_size, monitor)?;
        let sizes = Vec::from_iter(self.mix.sources().iter().map(|source| source.rows));
        let (size, lanes) = (self.options.batch_size, sorted_lanes(state.order().2));
        let own = draws(
            &sizes,
            (&before.counts, &after.counts),
            &lanes,
            size * topology.rank..size * (topology.rank + 1),
        );
        let (mut orders, mut rows) = (std::collections::HashMap::new(), Vec::new());
        for Draw { source, epoch, lane, offsets } in own {
            let order = orders
                .entry((source, epoch))
                .or_insert_with(|| self.mix.order(source, epoch, state.order()));
            let named = |id| (names[source].clone(), self.mix.sources()[source].number(id));
            rows.extend(order.rows(lane, offsets).map(named));
        }
        Ok(rows)
    }

    /// How many of its own epochs each source will have had by the end of the loop that `state` is in.
    pub fn source_epochs(
        &self,
        state: MixState,
        topology: &Topology,
    ) -> Result<Vec<(String, f64)>> {
        let state = self.state(Some(state), topology, &())?;
        let end = state.rows + (state.steps - state.step) * state.global_batch_size;
        let (counts, shares) = (state.cursor().counts, self.mix.quota.shares(state.rows, end));
        let epochs = |at: usize| {
            (counts[at] as f64 + shares[at]) / self.mix.sources()[at].rows.max(1) as f64
        };
        Ok(self.mix.names.iter().enumerate().map(|(at, name)| (name.clone(), epochs(at))).collect())
    }

    /// The rest of the loop that `from` is in.
    pub fn batches(
        &self,
        from: MixState,
        topology: &Topology,
        monitor: &dyn Monitor,
    ) -> Result<Batches> {
        let mut state = self.state(Some(from), topology, monitor)?;
        let (sources, warnings) = (self.mix.sources(), Arc::<Warnings>::default());
        let resources = &self.mix.resources;
        let pool = topology.pool(resources);
        let steps = MixSteps::start(
            self.mix.clone(),
            (&state, &self.options),
            *topology,
            (pool.clone(), warnings.clone()),
        )?;
        (state.worker, state.is_at_last_batch) = (topology.worker, false);
        let checkpoint = move |batch: &Batch| {
            let mut now = batch.cursor.iter().fold(state.clone(), MixState::at);
            now.step += (batch.end - state.rows) / state.global_batch_size;
            // The other workers of a DataLoader are still in this loop.
            if now.step == now.steps && now.worker.is_none() {
                now = now.with_loop_ended();
                now.is_at_last_batch = true;
            }
            serde_json::to_string(&now)
        };
        let allowance = allowance((sources, None), self.options.batch_size, pool, resources);
        Ok(Batches::start(Box::new(steps), allowance, Box::new(checkpoint), warnings))
    }
}
