//! Rows on their way through a pipeline, with their counts and source position.

use arrow_array::RecordBatch;
use arrow_schema::Schema;
use shardmill_values::batch_weight;

use super::counts::StepCounts;
use super::position::Position;
use crate::exec::{BLOCK_BYTES, Weigh};
use crate::{Error, Message};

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
    /// The index of the file's piece, and the number of the chunk: see [`super::chunks`].
    pub piece: u64,
    pub chunk: u64,
    pub rows: u64,
    /// The rows that the block had when the source gave it, and those that it pruned.
    pub source_rows: u64,
    /// Set by an ordered operator: starting there gives this block first.
    pub position: Option<Box<Position>>,
    /// Rows before these that were not decoded, because the job has written them already.
    pub passed: u64,
    /// Rows that were not decoded, because statistics show that a filter would drop them.
    pub pruned: u64,
    /// Bad rows that were left out.
    pub skipped: u64,
    /// The stored bytes that the rows stand for.
    pub input_bytes: u64,
    pub warnings: Vec<Message>,
    /// What the source and each operator have given, where a plan counts that.
    pub steps: StepCounts,
    /// An operator's error, which waits until the number of the block's first row is known.
    pub failure: Option<Box<Failure>>,
}

#[derive(Debug, Clone)]
pub struct Failure {
    pub error: Error,
    pub file: Option<String>,
    /// The row to blame, if the block still has the rows that its file gave.
    pub row: Option<usize>,
}

impl Failure {
    /// `rows_before` is how many rows the file gave before the block, if that is known.
    pub fn with_place(self, rows_before: Option<u64>) -> Error {
        let row = self
            .row
            .zip(rows_before)
            .map(|(row, before)| format!("row {}", before + row as u64 + 1));
        let place = Vec::from_iter(self.file.into_iter().chain(row)).join(" ");
        if place.is_empty() { self.error } else { self.error.at(place) }
    }
}

impl Tally {
    /// Takes over the counts of a block whose rows have gone into this one.
    pub fn absorb(&mut self, other: &mut Self) {
        (self.file, self.chunk) = (other.file, other.chunk);
        self.skipped += std::mem::take(&mut other.skipped);
        self.input_bytes += std::mem::take(&mut other.input_bytes);
        self.warnings.append(&mut other.warnings);
        self.steps.add(&std::mem::take(&mut other.steps));
    }

    /// Leaves an empty tally of the same place.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self { file: self.file, chunk: self.chunk, ..Self::default() })
    }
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

/// Whether a batch keeps far more bytes alive than its rows take, as string views do after a filter.
pub fn is_sparse(batch: &RecordBatch) -> bool {
    batch.get_array_memory_size() > 2 * batch.weight() + BLOCK_BYTES / 16
}
