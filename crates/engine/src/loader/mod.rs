//! Batches for training: shuffled, divided among ranks, and resumable.
//!
//! Where metadata tells each row's place (`outline`), the `order` is computed, `indexed` follows
//! it, and rows come from mapped files (`piece`, `cache`). Other datasets are `mixed` in each
//! `pass` over them. Either way a pipeline makes each `batch` ahead of the trainer.

mod batch;
mod cache;
mod fetch;
mod gather;
mod indexed;
mod lock;
mod mixed;
mod order;
mod outline;
mod pass;
mod permutation;
mod piece;
mod place;
mod room;
mod route;
mod samples;
mod state;
mod steps;
mod warnings;

use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;

pub use batch::{Column, Tensor, Values};
pub use place::Place;
pub use state::State;

use crate::exec::{Allowance, Pipeline, Pool, Split};
use crate::{Dataset, Error, Monitor, Resources, Result, Size, counted};
use batch::Batch;
use indexed::Indexed;
use mixed::Mixed;
use outline::Outline;
use route::Route;
use steps::Steps;
use warnings::Warnings;

const BATCHES_AHEAD: u64 = 8;
const LEAST_BYTES_AHEAD: u64 = 8 << 20;
const MOST_LANES: usize = 1024;
const MOST_RANKS: u64 = 1 << 20;
const LARGEST_BATCH: u64 = 1 << 31;

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LoaderOptions {
    batch_size: u64,
    shuffle: bool,
    seed: u64,
    drop_last: bool,
    steps: Option<u64>,
    lanes: usize,
    cache_dir: Option<PathBuf>,
    cache_limit: Option<Size>,
}

/// One process's pass over the data.
struct Epoch {
    options: LoaderOptions,
    place: Place,
    state: State,
    pool: Pool,
    warnings: Arc<Warnings>,
}

/// Holds no thread and no position, so it can be shared and inherited over `fork`.
pub struct Loader {
    dataset: Dataset,
    options: LoaderOptions,
    outline: Option<Arc<Outline>>,
    digest: String,
}

impl Loader {
    pub fn new(dataset: Dataset, options: LoaderOptions, monitor: &dyn Monitor) -> Result<Self> {
        if !(1..=LARGEST_BATCH).contains(&options.batch_size) {
            return Err(Error::usage(format!("batch_size must be from 1 to {LARGEST_BATCH}")));
        }
        check_lanes(options.lanes)?;
        let outline = Outline::of(&dataset, monitor)?.map(Arc::new);
        let digest =
            outline.as_ref().map_or_else(|| mixed::digest(&dataset), |all| Ok(all.digest))?;
        Ok(Self { dataset, options, outline, digest: format!("{digest:032x}") })
    }

    /// Checks that the loader can run at `place` from `saved`, or else from the very beginning.
    pub fn state(
        &self,
        saved: Option<State>,
        place: &Place,
        monitor: &dyn Monitor,
    ) -> Result<State> {
        let Place { rank, world_size, .. } = *place;
        if rank >= world_size || world_size > MOST_RANKS {
            return Err(Error::usage(format!(
                "rank is {rank} and world_size is {world_size}; world_size must be from 1 to \
                 {MOST_RANKS}, and rank below it"
            )));
        }
        let LoaderOptions { batch_size, shuffle, seed, lanes, steps, .. } = self.options;
        if self.outline.is_none() && world_size > 1 && steps.is_none() {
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
            world_size: self.outline.is_none().then_some(world_size),
            worker: None,
        };
        let state =
            saved.map_or(Ok(fresh.clone()), |saved| saved.adopted(&fresh, place, monitor))?;
        if let Some(outline) = &self.outline {
            let steps = self.steps(outline, place, state.rows)?;
            if self.options.cache_limit.is_some() {
                Route::new(outline.clone(), self.epoch(state.clone(), place), steps)?;
            }
        }
        Ok(state)
    }

    /// The steps of a whole epoch, where they are known.
    pub fn length(&self, place: &Place) -> Result<Option<u64>> {
        let known = |outline| Ok(Some(self.steps(outline, place, 0)?.left()));
        self.outline.as_deref().map_or(Ok(self.options.steps), known)
    }

    fn steps(&self, outline: &Outline, place: &Place, next: u64) -> Result<Steps> {
        let LoaderOptions { batch_size, drop_last, .. } = self.options;
        let whole =
            Steps { next: 0, end: outline.rows, batch_size, ranks: place.world_size, drop_last };
        let (rows, global, most) = (counted(outline.rows, "row"), whole.global(), whole.left());
        if next > outline.rows {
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
            Some(steps) => Ok(Steps { next, end: outline.rows.min(steps * global), ..whole }),
            None => Ok(Steps { next, ..whole }),
        }
    }

    fn epoch(&self, state: State, place: &Place) -> Epoch {
        let resources = self.dataset.resources();
        let sharing = place.local_size.saturating_mul(place.turn().1);
        let threads =
            resources.threads.unwrap_or(resources.threads().div_ceil(sharing.max(1) as usize));
        let (options, pool) =
            (self.options.clone(), Pool::new(&Resources { threads: Some(threads), ..*resources }));
        Epoch { options, place: *place, state, pool, warnings: Arc::default() }
    }

    /// The rest of the epoch that `from` is in.
    pub fn batches(&self, from: State, place: &Place, monitor: &dyn Monitor) -> Result<Batches> {
        let epoch = self.epoch(self.state(Some(from), place, monitor)?, place);
        let (pool, warnings) = (epoch.pool.clone(), epoch.warnings.clone());
        let state = State { worker: place.worker, ..epoch.state.clone() };
        let (split, bytes): (Box<dyn Split<Batch>>, _) = match &self.outline {
            Some(outline) => {
                let steps = self.steps(outline, place, state.rows)?;
                if state.rows == 0 && steps.left() == 0 && steps.end > 0 {
                    monitor.warn(format!(
                        "the epoch is empty, since the dataset's {} do not fill a global batch of \
                         {}; pass drop_last=False or a smaller batch_size",
                        counted(outline.rows, "row"),
                        steps.global()
                    ).into());
                }
                let indexed = Indexed::start(Route::new(outline.clone(), epoch, steps)?)?;
                let bytes = indexed.bytes_ahead();
                (Box::new(indexed), bytes)
            }
            None => (Box::new(Mixed::start(&self.dataset, epoch, monitor)?), 4 * LEAST_BYTES_AHEAD),
        };
        let bytes = (bytes.max(LEAST_BYTES_AHEAD) as usize).min(self.dataset.resources().reading());
        let pipeline = Pipeline::new(split, Allowance { pool, bytes, waiters: 0, lead: bytes });
        Ok(Batches { pipeline, state, warnings })
    }
}

fn check_lanes(lanes: usize) -> Result<()> {
    let fits = (1..=MOST_LANES).contains(&lanes).then_some(());
    fits.ok_or_else(|| Error::usage(format!("lanes must be from 1 to {MOST_LANES}")))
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
