//! Takes a pipeline's blocks in order, and knows from where each row could be made again.
//!
//! Ordered operators and the final consumer each read their input through one of these. A
//! [`Position`] holds the source's cursor and one [`Offset`] for each of them.

use arrow_array::RecordBatch;

use crate::exec::{Allowance, Pipeline, Split, Weigh};
use crate::source::{Block, Cursor, Offset, Position, StepCounts, Tally, Totals};
use crate::{Monitor, Result};

/// A split with what its pipeline may use.
pub type Root<T = RecordBatch> = (Box<dyn Split<Block<T>>>, Allowance);

pub struct OrderedBlocks<T = RecordBatch> {
    unstarted: Option<Root<T>>,
    pipeline: Option<Pipeline<Block<T>>>,
    /// The latest place from which the input can be started, and the first row that it then gives.
    restart: (Position, u64),
    /// What the steps before this reader had given by that place, and by now.
    counts: (StepCounts, StepCounts),
    /// The [`Offset::state`] that the pass began with.
    state: u64,
    /// The rows that the cursor's file has given in its earlier pieces, if that is known.
    earlier_rows: Option<u64>,
    /// Where the next block starts in the source, if no ordered operator stands in between.
    cursor: Option<Cursor>,
    rows: u64,
    /// The rows before this one were consumed by an earlier run.
    first_wanted: u64,
    skipped: u64,
}

impl<T: Weigh + Send + 'static> OrderedBlocks<T> {
    /// `depth` counts the ordered operators before this reader, and `root` starts at `from`.
    /// `steps` is how many steps before it are counted.
    pub(crate) fn new(root: Root<T>, from: &Position, depth: usize, steps: usize) -> Self {
        let Offset { start, next, state, .. } = from.offset(depth);
        // A step goes on where the first reader after it does.
        let mut counts = Vec::new();
        for offset in from.offsets.iter().take(depth + 1) {
            counts.extend_from_slice(offset.counts.0.get(counts.len()..).unwrap_or_default());
        }
        counts.resize(steps, Default::default());
        let offsets = (0..depth).map(|before| from.offset(before)).collect();
        Self {
            unstarted: Some(root),
            pipeline: None,
            restart: (Position { source: from.source, offsets }, start),
            counts: (StepCounts(counts.clone()), StepCounts(counts)),
            state,
            earlier_rows: (from.source.piece == 0).then_some(0),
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
            if (tally.file, tally.piece) != (cursor.file, cursor.piece) {
                let earlier = self.earlier_rows.filter(|_| tally.file == cursor.file);
                self.earlier_rows =
                    if tally.piece == 0 { Some(0) } else { earlier.map(|it| it + cursor.row) };
                let (rows_before, skipped_before) = (cursor.rows_before + cursor.row, self.skipped);
                *cursor = Cursor {
                    file: tally.file,
                    piece: tally.piece,
                    row: 0,
                    rows_before,
                    skipped_before,
                };
            }
            self.restart = (Position::at(*cursor), self.rows);
            self.counts.0.clone_from(&self.counts.1);
        } else if let Some(position) = tally.position.take() {
            self.restart = (*position, self.rows);
            self.counts.0.clone_from(&self.counts.1);
        }
        if let Some(failure) = tally.failure.take() {
            let before =
                self.cursor.zip(self.earlier_rows).map(|(cursor, earlier)| earlier + cursor.row);
            return Err(failure.with_place(before));
        }
        self.cursor.iter_mut().for_each(|cursor| cursor.row += tally.source_rows);
        self.counts.1.add(&tally.steps);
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

    /// What has been counted so far, by earlier runs too.
    pub(crate) fn totals(&self) -> Totals {
        Totals { skipped_rows: self.skipped, steps: self.counts.1.clone() }
    }

    /// The number of the latest block's first row in its file, if the block is as the file gave it.
    pub(super) fn row_in_file(&self, latest: &Tally) -> Option<u64> {
        let end = self.earlier_rows? + self.cursor?.row;
        (latest.rows == latest.source_rows).then(|| end - latest.rows)
    }

    pub(super) fn first_state(&self) -> u64 {
        self.state
    }

    /// Where to start so that `row`, which is not before the latest block, is the first to come.
    pub(crate) fn position(&self, row: u64) -> Position {
        let (mut position, start) = self.restart.clone();
        position.offsets.push(Offset { start, next: row, state: 0, counts: self.counts.0.clone() });
        position
    }
}

impl OrderedBlocks {
    /// The next block, without the rows that an earlier run has consumed.
    pub(super) fn next_rows(&mut self, monitor: &dyn Monitor) -> Result<Option<Block>> {
        Ok(self.next(monitor)?.map(|(block, consumed)| block.without_first(consumed)))
    }
}

/// Blocks whose rows each have a place that is the same however the input is divided: the number
/// of their chunk, and their own among the rows of it that get this far.
pub(crate) struct PlacedBlocks {
    pub blocks: OrderedBlocks,
    /// The current chunk, and the number of its next row.
    next: (Option<u64>, u64),
}

impl PlacedBlocks {
    pub fn new(blocks: OrderedBlocks) -> Self {
        Self { next: (None, blocks.first_state()), blocks }
    }

    /// The next block, marked with its position, and the place of its first row.
    pub fn next(&mut self, monitor: &dyn Monitor) -> Result<Option<(Block, u128)>> {
        let first = self.blocks.next_row();
        let Some(mut block) = self.blocks.next_rows(monitor)? else { return Ok(None) };
        let Tally { chunk, rows, .. } = block.tally;
        // A block without rows may be of the time before the position that the pass began at.
        if rows == 0 {
            return Ok(Some((block, 0)));
        }
        let row = if self.next.0.is_none_or(|own| own == chunk) { self.next.1 } else { 0 };
        self.next = (Some(chunk), row + rows);
        block.tally.position = Some(self.blocks.position(first).with_state(row).into());
        Ok(Some((block, u128::from(chunk) << 64 | u128::from(row))))
    }
}
