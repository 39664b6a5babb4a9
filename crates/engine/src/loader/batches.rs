//! A loop's batches, made ahead of the trainer, each with its checkpoint.

use std::sync::Arc;

use super::batch::{Batch, Column};
use super::chunk_index::ChunkIndex;
use crate::exec::{Allowance, Pipeline, Pool, Split, Warnings};
use crate::{Dataset, Monitor, Resources, Result};

const BATCHES_AHEAD: u64 = 8;
const DECODED_AHEAD: u64 = 2;
const LEAST_BYTES_AHEAD: u64 = 8 << 20;
const SHUFFLE_AHEAD: u64 = 4 * LEAST_BYTES_AHEAD;

/// Gives the JSON of the checkpoint that holds after a batch.
type Checkpoint = Box<dyn Fn(&Batch) -> serde_json::Result<String> + Send>;

pub struct Delivered {
    pub columns: Vec<Column>,
    /// What holds once the trainer has the batch.
    pub checkpoint: String,
    /// Whether this process is known to get no other batch in this loop.
    pub is_last: bool,
}

pub struct Batches {
    pipeline: Pipeline<Batch>,
    checkpoint: Checkpoint,
    warnings: Arc<Warnings>,
}

/// What making batches ahead may use. `streamed` is the dataset of a shuffle buffer.
pub(super) fn allowance(
    (sources, streamed): (&[Arc<ChunkIndex>], Option<&Dataset>),
    batch_size: u64,
    pool: Pool,
    resources: &Resources,
) -> Allowance {
    let row = sources.iter().map(|source| source.mean_row_bytes()).max();
    let mut lead = row.map_or(SHUFFLE_AHEAD, |row| row.saturating_mul(BATCHES_AHEAD * batch_size));
    let mut bytes = lead;
    let datasets = sources.iter().map(|source| &source.dataset).chain(streamed);
    if let Some(added @ 1..) = datasets.map(|it| it.plan().properties().added_bytes as u64).max() {
        // Decoding keeps every thread busy, and a batch under way is charged twice its size.
        lead = (added * DECODED_AHEAD).saturating_mul(batch_size);
        bytes = lead.saturating_mul(pool.threads() as u64 + 1);
    }
    let [bytes, lead] =
        [bytes, lead].map(|it| (it.max(LEAST_BYTES_AHEAD) as usize).min(resources.reading()));
    // A batch may wait for the ranged reads of a mix, or for files of images.
    let waits = sources
        .iter()
        .map(|source| &source.scan.files)
        .any(|files| files.manifest.is_remote() && (sources.len() > 1 || files.images.is_some()));
    Allowance { pool, bytes, waiters: if waits { BATCHES_AHEAD as usize } else { 0 }, lead }
}

impl Batches {
    pub(super) fn start(
        split: Box<dyn Split<Batch>>,
        allowance: Allowance,
        checkpoint: Checkpoint,
        warnings: Arc<Warnings>,
    ) -> Self {
        Self { pipeline: Pipeline::new(split, allowance), checkpoint, warnings }
    }

    pub fn next(&mut self, monitor: &dyn Monitor) -> Result<Option<Delivered>> {
        let batch = self.pipeline.next(monitor)?;
        self.warnings.tell(monitor);
        let Some(batch) = batch else { return Ok(None) };
        let (mappings, read) = &batch.mappings;
        mappings.iter().try_for_each(|mapping| mapping.check(*read))?;
        let checkpoint = (self.checkpoint)(&batch)?;
        Ok(Some(Delivered { columns: batch.columns, checkpoint, is_last: batch.is_last }))
    }
}
