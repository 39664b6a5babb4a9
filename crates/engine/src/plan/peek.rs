//! Keeps the first blocks of a pass, so that reading the schema of a pipe or of the user's code
//! does not consume them.

use std::collections::VecDeque;

use arrow_array::RecordBatch;

use crate::exec::{Pipeline, Split, Step, Weigh};
use crate::ops::Root;
use crate::source::Block;
use crate::{Monitor, Result};

const MOST_BYTES: usize = 8 << 20;

/// As a split, it gives the blocks that were looked at and then the rest.
pub(super) struct Peeked {
    seen: VecDeque<Block>,
    rest: Pipeline<Block>,
    process: u32,
}

impl Peeked {
    pub fn new((split, allowance): Root) -> Self {
        let rest = Pipeline::new(split, allowance);
        Self { seen: VecDeque::new(), rest, process: std::process::id() }
    }

    /// A forked child has none of the pipeline's threads.
    pub fn is_of_this_process(&self) -> bool {
        self.process == std::process::id()
    }

    /// The first blocks, until they hold `rows` rows or a few mebibytes.
    pub fn first(&mut self, rows: usize, monitor: &dyn Monitor) -> Result<Vec<RecordBatch>> {
        let (mut batches, mut seen_rows, mut seen_bytes) = (Vec::new(), 0, 0);
        while seen_rows < rows && (seen_bytes < MOST_BYTES || seen_rows == 0) {
            if batches.len() == self.seen.len() {
                self.seen.extend(self.rest.next(monitor)?);
            }
            let Some(block) = self.seen.get(batches.len()) else { break };
            if let Some(failure) = block.tally.failure.clone() {
                let earlier = self
                    .seen
                    .iter()
                    .take(batches.len())
                    .filter(|it| it.tally.file == block.tally.file);
                return Err(failure.with_place(Some(earlier.map(|it| it.tally.source_rows).sum())));
            }
            seen_rows += block.data.num_rows();
            seen_bytes += block.weight().max(1024);
            batches.push(block.data.clone());
        }
        batches.retain(|batch| batch.num_columns() > 0);
        Ok(batches)
    }
}

impl Split<Block> for Peeked {
    fn step(&mut self, monitor: &dyn Monitor) -> Result<Step<Block>> {
        let block = match self.seen.pop_front() {
            None => self.rest.next(monitor)?,
            seen => seen,
        };
        Ok(block.map_or(Step::Done, Step::ready))
    }
}
