//! Rows on their way through a pipeline, with their counts and source position.

use arrow_array::RecordBatch;
use arrow_schema::Schema;
use shardmill_values::batch_weight;

use super::position::Position;
use crate::Message;
use crate::exec::{BLOCK_BYTES, Weigh};

/// About a mebibyte of rows from one file, or what a sink has made of them.
pub struct Block<T = RecordBatch> {
    pub data: T,
    pub tally: Tally,
}

/// A block's counts. The consumer adds them up in order, so no total depends on timing.
#[derive(Debug, Clone, Default)]
pub struct Tally {
    /// The file's index in the manifest.
    pub file: usize,
    pub rows: u64,
    /// The rows that the block had when the source gave it.
    pub source_rows: u64,
    /// Set by an ordered operator: starting there gives this block first.
    pub position: Option<Box<Position>>,
    /// Rows before these that were not decoded, because the job has written them already.
    pub passed: u64,
    /// Bad rows that were left out.
    pub skipped: u64,
    /// The stored bytes that the rows stand for.
    pub input_bytes: u64,
    pub warnings: Vec<Message>,
}

impl Block {
    pub fn new(batch: RecordBatch, input_bytes: u64) -> Self {
        let rows = batch.num_rows() as u64;
        Self {
            data: batch,
            tally: Tally { rows, source_rows: rows, input_bytes, ..Tally::default() },
        }
    }

    /// A block without rows or columns, which only carries counts.
    pub fn of_counts(tally: Tally) -> Self {
        Self { data: RecordBatch::new_empty(Schema::empty().into()), tally }
    }

    pub fn without_first(self, rows: usize) -> Self {
        let rest = (rows > 0).then(|| self.data.slice(rows, self.data.num_rows() - rows));
        rest.into_iter().fold(self, Self::with_rows)
    }

    /// Replaces the rows, and keeps the other counts.
    pub fn with_rows(self, batch: RecordBatch) -> Self {
        Self { tally: Tally { rows: batch.num_rows() as u64, ..self.tally }, data: batch }
    }
}

impl<T: Weigh> Weigh for Block<T> {
    fn weight(&self) -> usize {
        self.data.weight()
    }
}

/// Takes a block's worth of rows off the front of a batch that may be much larger.
pub fn take_block(rest: &mut Option<RecordBatch>) -> Option<RecordBatch> {
    let batch = rest.take()?;
    let mut rows = batch.num_rows();
    while let weight @ 1.. = batch_weight(&batch.slice(0, rows)) / (2 * BLOCK_BYTES)
        && rows > 1
    {
        rows = rows.div_ceil(2 * weight);
    }
    *rest = (rows < batch.num_rows()).then(|| batch.slice(rows, batch.num_rows() - rows));
    Some(if rest.is_some() { batch.slice(0, rows) } else { batch })
}
