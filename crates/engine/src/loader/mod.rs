//! Batches for training: shuffled, divided among ranks, and resumable.
//!
//! Where metadata gives row counts (`chunk_index`), the `order` is computed, `indexed` follows it,
//! and rows come from mapped files (`chunk`, `cache`). Other datasets are streamed through a
//! shuffle buffer (`buffer_shuffle`, `pass`). A pipeline makes each `batch` ahead of the trainer.

mod batch;
mod buffer_shuffle;
mod cache;
mod chunk;
mod chunk_index;
mod epoch;
mod evictor;
mod fetch;
mod gather;
mod indexed;
mod lock;
mod options;
mod order;
mod pass;
mod permutation;
mod row_weights;
mod samples;
mod schedule;
mod state;
mod steps;
mod topology;
mod warnings;

use std::sync::Arc;

pub use batch::{Column, Values};
pub use options::LoaderOptions;
pub use state::State;
pub use topology::Topology;

use crate::exec::{Allowance, Pipeline, Pool, Split};
use crate::source::Consumer;
use crate::{Dataset, Error, Monitor, Resources, Result, counted};
use batch::Batch;
use buffer_shuffle::BufferShuffle;
use chunk_index::ChunkIndex;
use epoch::Epoch;
use indexed::Indexed;
use options::check_lanes;
use schedule::Schedule;
use steps::Steps;
use warnings::Warnings;

const LEAST_BYTES_AHEAD: u64 = 8 << 20;
const SHUFFLE_AHEAD: u64 = 4 * LEAST_BYTES_AHEAD;
const MOST_RANKS: u64 = 1 << 20;
const LARGEST_BATCH: u64 = 1 << 31;

/// Holds no thread and no position, so it can be shared and inherited over `fork`.
pub struct Loader {
    dataset: Dataset,
    /// The same with structs for nested JSON, if the rows may differ: see [`State::as_written`].
    typed: Option<Dataset>,
    options: LoaderOptions,
    index: Option<Arc<ChunkIndex>>,
    digest: String,
}

impl Loader {
    pub fn new(dataset: Dataset, options: LoaderOptions, monitor: &dyn Monitor) -> Result<Self> {
        if !(1..=LARGEST_BATCH).contains(&options.batch_size) {
            return Err(Error::usage(format!("batch_size must be from 1 to {LARGEST_BATCH}")));
        }
        check_lanes(options.lanes)?;
        let typed = dataset.scan().filter(|scan| scan.files.skips_json()).map(|_| dataset.clone());
        let dataset = dataset.as_written(Consumer::Loader);
        let index = ChunkIndex::of(&dataset, monitor)?.map(Arc::new);
        let digest = index
            .as_ref()
            .map_or_else(|| buffer_shuffle::digest(&dataset), |all| Ok(all.digest))?;
        Ok(Self { dataset, typed, options, index, digest: format!("{digest:032x}") })
    }

    /// Checks that the loader can run at this rank from `saved`, or else from the beginning.
    pub fn state(
        &self,
        saved: Option<State>,
        topology: &Topology,
        monitor: &dyn Monitor,
    ) -> Result<State> {
        let Topology { rank, world_size, .. } = *topology;
        if rank >= world_size || world_size > MOST_RANKS {
            return Err(Error::usage(format!(
                "rank is {rank} and world_size is {world_size}; world_size must be from 1 to \
                 {MOST_RANKS}, and rank below it"
            )));
        }
        let LoaderOptions { batch_size, shuffle, seed, lanes, steps, .. } = self.options;
        if self.index.is_none() && world_size > 1 && steps.is_none() {
            return Err(Error::usage(
                "this dataset's row counts are unknown, so one rank could run out while the others \
                 wait for it; pass steps=, the number of batches in an epoch",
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
        if let Some(index) = &self.index {
            let steps = self.steps(index, topology, state.rows)?;
            if self.options.cache_limit.is_some() {
                Schedule::new(index.clone(), self.epoch(state.clone(), topology), steps)?;
            }
        }
        Ok(state)
    }

    /// The steps of a whole epoch, where they are known.
    pub fn length(&self, topology: &Topology) -> Result<Option<u64>> {
        let known = |index| Ok(Some(self.steps(index, topology, 0)?.left()));
        self.index.as_deref().map_or(Ok(self.options.steps), known)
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
        let resources = self.dataset.resources();
        let sharing = topology.local_size.saturating_mul(topology.worker_info().1);
        let threads =
            resources.threads.unwrap_or(resources.threads().div_ceil(sharing.max(1) as usize));
        let (options, pool) =
            (self.options.clone(), Pool::new(&Resources { threads: Some(threads), ..*resources }));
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
        let (split, bytes): (Box<dyn Split<Batch>>, _) = match &self.index {
            Some(index) => {
                let steps = self.steps(index, topology, state.rows)?;
                if state.rows == 0 && steps.left() == 0 && steps.end > 0 {
                    monitor.warn(format!(
                        "the epoch is empty, since the dataset's {} do not fill a global batch of \
                         {}; pass drop_last=False or a smaller batch_size",
                        counted(index.rows, "row"),
                        steps.global()
                    ).into());
                }
                let indexed = Indexed::start(Schedule::new(index.clone(), epoch, steps)?)?;
                let bytes = indexed.bytes_ahead();
                (Box::new(indexed), bytes)
            }
            None => {
                let dataset =
                    self.typed.as_ref().filter(|_| !state.as_written).unwrap_or(&self.dataset);
                (Box::new(BufferShuffle::start(dataset, epoch, monitor)?), SHUFFLE_AHEAD)
            }
        };
        let bytes = (bytes.max(LEAST_BYTES_AHEAD) as usize).min(self.dataset.resources().reading());
        let pipeline = Pipeline::new(split, Allowance { pool, bytes, waiters: 0, lead: bytes });
        Ok(Batches { pipeline, state, warnings })
    }
}

pub struct Batches {
    pipeline: Pipeline<Batch>,
    state: State,
    warnings: Arc<Warnings>,
}

impl Batches {
    /// The next batch, and the checkpoint that holds once the trainer has it.
    pub fn next(&mut self, monitor: &dyn Monitor) -> Result<Option<(Vec<Column>, State)>> {
        let batch = self.pipeline.next(monitor)?;
        self.warnings.tell(monitor);
        Ok(batch.map(|batch| (batch.columns, State { rows: batch.end, ..self.state.clone() })))
    }
}
