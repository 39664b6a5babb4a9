//! Gathers rows until its budget is full, and makes a run of them.

use std::sync::Arc;

use arrow_array::RecordBatch;

use super::merge::{MOST_OPEN_RUNS, gathered};
use super::run::{Run, RunWriter, StoredRun, keys_of};
use super::scratch::Scratch;
use crate::exec::{self, Allowance, BLOCK_BYTES, Pipeline, Weigh};
use crate::{Monitor, Result};

/// A key, with the index of its batch and its row.
type Entry = (u128, u32, u32);

pub(crate) struct Sorter {
    allowance: Allowance,
    batches: Vec<RecordBatch>,
    rows: usize,
    /// The size of the values, and what holding and sorting them takes.
    weight: usize,
    held: usize,
}

/// Sorted rows, cut into frames.
struct Sorted {
    batches: Vec<RecordBatch>,
    order: Vec<Entry>,
    frame_rows: usize,
}

impl Sorted {
    fn frames(&self) -> std::ops::Range<usize> {
        0..self.order.len().div_ceil(self.frame_rows)
    }

    /// A frame has few rows of many batches, so only those that it draws on are passed on.
    fn frame(&self, index: usize) -> Result<RecordBatch> {
        let entries = self.order.chunks(self.frame_rows).nth(index).unwrap_or_default();
        let (mut places, mut batches) = (vec![usize::MAX; self.batches.len()], Vec::new());
        let place = |&(_, batch, row): &Entry| {
            let place = &mut places[batch as usize];
            if *place == usize::MAX {
                *place = batches.len();
                batches.push(self.batches[batch as usize].clone());
            }
            (*place, row as usize)
        };
        let rows = Vec::from_iter(entries.iter().map(place));
        gathered(&batches, &rows)
    }
}

impl Sorter {
    pub fn new(allowance: Allowance) -> Self {
        Self { allowance, batches: Vec::new(), rows: 0, weight: 0, held: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    pub fn is_full(&self) -> bool {
        self.held >= self.allowance.bytes / 8 * 7
    }

    /// The batch's last column is its keys.
    pub fn push(&mut self, mut batch: RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        // A slice keeps its whole buffer alive.
        if batch.get_array_memory_size() > batch.weight() / 2 * 3 + 4096 {
            batch = shardmill_values::compacted(&batch)?;
        }
        self.rows += batch.num_rows();
        self.weight += shardmill_values::batch_weight(&batch);
        self.held += batch.weight() + batch.num_rows() * size_of::<Entry>();
        self.batches.push(batch);
        Ok(())
    }

    fn sort(&mut self) -> Sorted {
        let Self { batches, rows, weight, allowance, .. } =
            std::mem::replace(self, Self::new(self.allowance.clone()));
        let mut order = Vec::with_capacity(rows);
        for (index, batch) in (0..).zip(&batches) {
            order.extend((0..).zip(keys_of(batch)).map(|(row, &key)| (key as u128, index, row)));
        }
        order.sort_unstable();
        // A merge holds a frame of each run.
        let frame_bytes =
            (allowance.bytes / (4 * MOST_OPEN_RUNS)).clamp(BLOCK_BYTES / 32, BLOCK_BYTES / 2);
        Sorted { batches, order, frame_rows: (frame_bytes / (weight / rows.max(1)).max(1)).max(1) }
    }

    /// Stores what it holds, and starts again.
    pub fn write(&mut self, scratch: &Scratch, monitor: &dyn Monitor) -> Result<StoredRun> {
        let (sorted, mut writer) = (self.sort(), RunWriter::new(scratch)?);
        let frames =
            exec::tasks(sorted.frames(), move |index| RunWriter::frame(&sorted.frame(index)?));
        let bytes = (self.allowance.bytes / 8).min(16 * BLOCK_BYTES);
        let allowance = Allowance { bytes, lead: bytes, waiters: 0, ..self.allowance.clone() };
        Pipeline::new(frames, allowance).for_each(monitor, |frame| writer.push(frame, monitor))?;
        writer.finish()
    }

    /// Adds a batch, and stores a temporary run if that fills the budget.
    pub(in crate::ops) fn add(
        &mut self,
        batch: RecordBatch,
        runs: &mut Vec<Run>,
        scratch: &Scratch,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        self.push(batch)?;
        if self.is_full() {
            runs.push(Run::temporary(self.write(scratch, monitor)?, scratch));
        }
        Ok(())
    }

    /// Adds the last run, which stays in memory if it is the only one.
    pub fn finish(
        mut self,
        runs: &mut Vec<Run>,
        scratch: &Scratch,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        if runs.is_empty() {
            let (rows, weight, sorted) =
                (self.rows as u64, self.weight as u64, Arc::new(self.sort()));
            let frames = move || {
                let sorted = sorted.clone();
                Box::new(sorted.frames().map(move |index| sorted.frame(index))) as _
            };
            runs.push(Run::InMemory { rows, weight, frames: Arc::new(frames) });
        } else if !self.is_empty() {
            runs.push(Run::temporary(self.write(scratch, monitor)?, scratch));
        }
        Ok(())
    }
}
