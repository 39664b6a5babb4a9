//! The loader of one dataset.

use std::sync::Arc;

use super::batch::Batch;
use super::batch_maker::BatchMaker;
use super::batches::{Batches, allowance};
use super::buffer_shuffle::{self, BufferShuffle};
use super::chunk_index::ChunkIndex;
use super::indexed::{Indexed, lanes_of};
use super::order::Order;
use super::samples::Arrays;
use super::steps::Steps;
use super::{Epoch, LoaderOptions, State, Topology, state};
use crate::exec::Split;
use crate::plan::RowOrder;
use crate::source::Consumer;
use crate::{Dataset, Error, Monitor, Result, counted};

/// Holds no thread and no position, so it can be shared and inherited over `fork`.
pub struct Loader {
    dataset: Dataset,
    /// The same with structs for nested JSON, if the rows may differ: see [`State::as_written`].
    typed: Option<Dataset>,
    options: LoaderOptions,
    /// Where row counts are known.
    index: Option<(Arc<ChunkIndex>, Arc<BatchMaker>)>,
    digest: String,
}

impl Loader {
    pub fn new(dataset: Dataset, options: LoaderOptions, monitor: &dyn Monitor) -> Result<Self> {
        options.check()?;
        dataset.warn_of_file_order(RowOrder::of_loader(options.shuffle), monitor);
        let index =
            ChunkIndex::of(&dataset, (Consumer::Loader, Arrays::Encoded), monitor)?.map(Arc::new);
        let skips = index.is_none() && dataset.scan().is_some_and(|scan| scan.files.skips_json());
        let (typed, dataset) =
            (skips.then(|| dataset.clone()), dataset.as_written(Consumer::Loader));
        let digest = index
            .as_ref()
            .map_or_else(|| buffer_shuffle::digest(&dataset), |all| Ok(all.digest))?;
        let maker =
            index.clone().map(|index| BatchMaker::new(vec![index], None, monitor).map(Arc::new));
        let index = index.zip(maker.transpose()?);
        Ok(Self { dataset, typed, options, index, digest: format!("{digest:032x}") })
    }

    /// Checks that the loader can run at this rank from `saved`, or else from the beginning.
    pub fn state(
        &self,
        saved: Option<State>,
        topology: &Topology,
        monitor: &dyn Monitor,
    ) -> Result<State> {
        topology.check()?;
        let world_size = topology.world_size;
        let LoaderOptions { batch_size, shuffle, seed, lanes, steps, .. } = self.options;
        if self.index.is_none() && world_size > 1 && steps.is_none() {
            return Err(Error::usage(
                "this dataset's row counts are unknown, so one rank could run out while the others \
                 wait for it; pass steps=, the number of batches in an epoch, or count them with \
                 indexed()",
            ));
        }
        let fresh = State {
            version: state::VERSION,
            dataset: self.digest.clone(),
            shuffle,
            seed,
            lanes,
            epoch: 0,
            rows: 0,
            global_batch_size: batch_size * world_size,
            world_size: self.index.is_none().then_some(world_size),
            worker: None,
            as_written: self.typed.is_some(),
        };
        let state =
            saved.map_or(Ok(fresh.clone()), |saved| saved.adopted(&fresh, topology, monitor))?;
        if let Some((index, _)) = &self.index {
            let (steps, ranks) = (self.steps(index, topology, state.rows)?, topology.local_ranks());
            if self.options.cache_limit.is_some() {
                let lanes =
                    lanes_of(&Order::new(&[], state.key(0), state.lanes), steps, ranks.clone());
                let batch_rows = batch_size * (ranks.end - ranks.start);
                self.options.check_cache_limit(index.least_cache(lanes.len(), batch_rows))?;
            }
        }
        Ok(state)
    }

    /// The steps of a whole epoch, where they are known.
    pub fn length(&self, topology: &Topology) -> Result<Option<u64>> {
        let Some((index, _)) = &self.index else { return Ok(self.options.steps) };
        Ok(Some(self.steps(index, topology, 0)?.left()))
    }

    /// The checkpoint after so many steps of the epoch that `state` is in.
    pub fn at_step(&self, state: State, step: u64, topology: &Topology) -> Result<State> {
        let state = self.state(Some(state), topology, &())?;
        let rows = match &self.index {
            Some((index, _)) => {
                let mut steps = self.steps(index, topology, 0)?;
                steps.nth(step as usize).map_or(steps.next, |positions| positions.start)
            }
            None => step.saturating_mul(state.global_batch_size),
        };
        Ok(State { rows, ..state })
    }

    /// The numbers of this rank's rows at a step of an epoch, which by default is the checkpoint's.
    pub fn rows_at(
        &self,
        state: State,
        (epoch, step): (Option<u64>, u64),
        topology: &Topology,
    ) -> Result<Vec<u64>> {
        let unknown = "this dataset's row counts are unknown, so its rows have no numbers; count them with indexed()";
        let (index, _) = self.index.as_ref().ok_or_else(|| Error::usage(unknown))?;
        topology.check()?;
        let steps = self.steps(index, topology, 0)?;
        let Some(positions) = { steps }.nth(step as usize) else {
            let all = counted(steps.left(), "step");
            return Err(Error::usage(format!(
                "there is no step {step} in an epoch of {all}, counted from 0"
            )));
        };
        let order =
            Order::new(&index.sizes(), state.key(epoch.unwrap_or(state.epoch)), state.lanes);
        let slice = steps.slice(&positions, topology.rank..topology.rank + 1);
        let rows = order
            .lane_ranges(positions, slice)
            .flat_map(|(lane, offsets)| order.rows(lane, offsets));
        Ok(rows.map(|id| index.number(id)).collect())
    }

    fn steps(&self, index: &ChunkIndex, topology: &Topology, next: u64) -> Result<Steps> {
        let LoaderOptions { batch_size, drop_last, .. } = self.options;
        let whole =
            Steps { next: 0, end: index.rows, batch_size, ranks: topology.world_size, drop_last };
        let (rows, global, most) = (counted(index.rows, "row"), whole.global(), whole.left());
        if next > index.rows {
            return Err(Error::usage(format!(
                "the checkpoint counts more than the dataset's {rows}; pass what state_dict() returned"
            )));
        }
        match self.options.steps {
            Some(steps) if steps > most => Err(Error::usage(format!(
                "{rows} in global batches of {global} make an epoch of {}; pass steps={most} or \
                 fewer, and iterate again for the next epoch",
                counted(most, "step")
            ))),
            Some(steps) => Ok(Steps { next, end: index.rows.min(steps * global), ..whole }),
            None => Ok(Steps { next, ..whole }),
        }
    }

    fn epoch(&self, state: State, topology: &Topology) -> Epoch {
        let (options, pool) = (self.options.clone(), topology.pool(self.dataset.resources()));
        Epoch { options, topology: *topology, state, pool, warnings: Arc::default() }
    }

    /// The rest of the epoch that `from` is in.
    pub fn batches(
        &self,
        from: State,
        topology: &Topology,
        monitor: &dyn Monitor,
    ) -> Result<Batches> {
        let epoch = self.epoch(self.state(Some(from), topology, monitor)?, topology);
        let (pool, warnings) = (epoch.pool.clone(), epoch.warnings.clone());
        let state = State { worker: topology.worker, ..epoch.state.clone() };
        let split: Box<dyn Split<Batch>> = match &self.index {
            Some((index, maker)) => {
                let steps = self.steps(index, topology, state.rows)?;
                if state.rows == 0 && steps.left() == 0 && steps.end > 0 {
                    monitor.warn(format!(
                        "the epoch is empty, since the dataset's {} do not fill a global batch of \
                         {}; pass drop_last=False or a smaller batch_size",
                        counted(index.rows, "row"),
                        steps.global()
                    ).into());
                }
                Box::new(Indexed::start(index.clone(), maker.clone(), epoch, steps))
            }
            None => {
                let dataset =
                    self.typed.as_ref().filter(|_| !state.as_written).unwrap_or(&self.dataset);
                Box::new(BufferShuffle::start(dataset, epoch, monitor)?)
            }
        };
        let sources = self.index.as_ref().map_or(&[][..], |(_, maker)| &maker.sources);
        let rows = (sources, self.index.is_none().then_some(&self.dataset));
        let allowance = allowance(rows, self.options.batch_size, pool, self.dataset.resources());
        let checkpoint =
            move |batch: &Batch| serde_json::to_string(&State { rows: batch.end, ..state.clone() });
        Ok(Batches::start(split, allowance, Box::new(checkpoint), warnings))
    }
}
