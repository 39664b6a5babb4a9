//! Takes a pipeline's blocks in order, and knows from where each row could be made again.
//!
//! Ordered operators and the final consumer each read their input through one of these. A
//! [`Position`] holds the source's cursor and one [`Offset`] for each of them.

use arrow_array::RecordBatch;

use crate::exec::{Allowance, Pipeline, Split, Weigh};
use crate::source::{Block, Cursor, Offset, Position};
use crate::{Monitor, Result};

/// A split with what its pipeline may use.
pub type Root<T = RecordBatch> = (Box<dyn Split<Block<T>>>, Allowance);

pub struct OrderedBlocks<T = RecordBatch> {
    unstarted: Option<Root<T>>,
    pipeline: Option<Pipeline<Block<T>>>,
    /// The latest place from which the input can be started, and the first row that it then gives.
    restart: (Position, u64),
    /// Where the next block starts in the source, if no ordered operator stands in between.
    cursor: Option<Cursor>,
    rows: u64,
    /// The rows before this one were consumed by an earlier run.
    first_wanted: u64,
    skipped: u64,
}

impl<T: Weigh + Send + 'static> OrderedBlocks<T> {
    /// `depth` counts the ordered operators before this reader, and `root` starts at `from`.
    pub(crate) fn new(root: Root<T>, from: &Position, depth: usize) -> Self {
        let Offset { start, next } = from.offset(depth);
        let offsets = (0..depth).map(|before| from.offset(before)).collect();
        Self {
            unstarted: Some(root),
            pipeline: None,
            restart: (Position { source: from.source, offsets }, start),
            cursor: (depth == 0).then_some(from.source),
            rows: start,
            first_wanted: next,
            skipped: from.source.skipped_before,
        }
    }

    /// Begins the work before the first block is asked for.
    pub(crate) fn start(&mut self) {
        if let Some((split, allowance)) = self.unstarted.take() {
            self.pipeline = Some(Pipeline::new(split, allowance));
        }
    }

    /// The next block, and how many of its first rows an earlier run has consumed.
    pub(crate) fn next(&mut self, monitor: &dyn Monitor) -> Result<Option<(Block<T>, usize)>> {
        self.start();
        let block = self.pipeline.as_mut().map(|pipeline| pipeline.next(monitor)).transpose()?;
        let Some(mut block) = block.flatten() else { return Ok(None) };
        let tally = &mut block.tally;
        if let Some(cursor) = &mut self.cursor {
            if tally.file != cursor.file {
                let (rows_before, skipped_before) = (cursor.rows_before + cursor.row, self.skipped);
                *cursor = Cursor { file: tally.file, row: 0, rows_before, skipped_before };
            }
            self.restart = (Position::at(*cursor), self.rows);
            cursor.row += tally.source_rows;
        } else if let Some(position) = tally.position.take() {
            self.restart = (*position, self.rows);
        }
        let consumed = self.first_wanted.saturating_sub(self.rows).min(tally.rows);
        self.rows += tally.rows;
        self.skipped += tally.skipped;
        Ok(Some((block, consumed as usize)))
    }
}

impl<T> OrderedBlocks<T> {
    /// The number of the next row that is wanted, counted from the start of the first run.
    pub(crate) fn next_row(&self) -> u64 {
        self.rows.max(self.first_wanted)
    }

    /// The bad rows that the source has left out so far.
    pub(crate) fn skipped(&self) -> u64 {
        self.skipped
    }

    /// Where to start so that `row`, which is not before the latest block, is the first to come.
    pub(crate) fn position(&self, row: u64) -> Position {
        let (mut position, start) = self.restart.clone();
        position.offsets.push(Offset { start, next: row });
        position
    }
}

impl OrderedBlocks {
    /// The next block, without the rows that an earlier run has consumed.
    pub(super) fn next_rows(&mut self, monitor: &dyn Monitor) -> Result<Option<Block>> {
        Ok(self.next(monitor)?.map(|(block, consumed)| block.without_first(consumed)))
    }
}
