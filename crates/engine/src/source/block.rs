//! Rows on their way through a pipeline, with their counts and source position.

use arrow_array::RecordBatch;
use serde::{Deserialize, Serialize};
use shardmill_values::batch_weight;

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
        let tally = Tally { rows: batch.num_rows() as u64, input_bytes, ..Tally::default() };
        Self { data: batch, tally }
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

/// A position in the input, from which a job can resume.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    pub file: usize,
    /// Counted from zero within the file.
    pub row: u64,
    /// The rows that earlier files gave.
    pub rows_before: u64,
    /// The bad rows in earlier files.
    pub skipped_before: u64,
}
