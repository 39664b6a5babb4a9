//! A pass's blocks in order, for the final consumer. It reports progress and warnings.

use arrow_array::RecordBatch;
use shardmill_store::Location;

use super::definition::Plan;
use super::execute::{Execution, Request};
use super::reporter::Reporter;
use crate::exec::{self, Weigh};
use crate::ops::{OrderedBlocks, Root};
use crate::source::{Block, Position, Scan, Totals, Wanted, conform};
use crate::{Error, Monitor, Result};

pub struct Stream<T> {
    blocks: OrderedBlocks<T>,
    scan: Option<Scan>,
    /// Whether a row's place among the rows is its place in its file.
    keeps_places: bool,
    /// The latest block's file, and the number of the first row from that file if it is known.
    file: (usize, Option<u64>),
    /// The number of the latest block's first row, and how many of its rows an earlier run wrote.
    latest: (u64, usize),
    chunk: u64,
    reporter: Reporter,
}

impl<T: Weigh + Send + 'static> Stream<T> {
    /// Starts the work. `map` runs on all cores, on each block while it is still in the cache.
    pub(super) fn start(
        plan: &Plan,
        (execution, (split, allowance)): (&Execution, Root),
        request: Request,
        map: impl Fn(RecordBatch) -> Result<T> + Send + Sync + 'static,
    ) -> Self {
        let Request { schema, views, from, .. } = request;
        let (scan, wanted) = (plan.scan().cloned(), schema.map(Wanted::exactly));
        let wanted = wanted.map(|wanted| Wanted { views, is_output: true, ..wanted });
        let split = exec::mapped(split, move |mut block: Block| {
            if let Some(wanted) = &wanted {
                if block.data.num_rows() == 0 {
                    block.data = RecordBatch::new_empty(wanted.schema.clone());
                }
                let file = block.tally.file;
                block = conform(block, wanted).map_err(|error| {
                    scan.iter().filter_map(|scan| scan.locate(file)).fold(error, Error::at)
                })?;
            }
            Ok(Block { data: map(block.data)?, tally: block.tally })
        });
        let mut blocks = execution.reader((split, allowance), plan.ops.len(), &from);
        blocks.start();

        let keeps = |op: &crate::ops::Op| op.properties().kept_rows.is_some_and(|it| it.start == 0);
        let keeps_places = plan.steps().iter().all(keeps);
        let first_row = Some(from.source.rows_before).filter(|_| keeps_places || from.is_start());
        Self {
            blocks,
            scan: plan.scan().cloned(),
            keeps_places,
            file: (from.source.file, first_row),
            latest: (0, 0),
            chunk: 0,
            reporter: Reporter::new(plan, &from),
        }
    }

    /// The next block, which may have no rows.
    pub fn next(&mut self, monitor: &dyn Monitor) -> Result<Option<T>> {
        let first_wanted = self.rows();
        let Some((Block { data, mut tally }, written)) = self.blocks.next(monitor)? else {
            return Ok(None);
        };
        (self.latest, self.chunk) = ((first_wanted - written as u64, written), tally.chunk);
        if tally.file != self.file.0 {
            self.file = (tally.file, Some(self.latest.0));
        }
        self.reporter.tell(&mut tally, self.blocks.next_row(), monitor);
        Ok(Some(data))
    }
}

impl<T> Stream<T> {
    /// The rows so far, those of earlier runs included.
    pub(crate) fn rows(&self) -> u64 {
        self.blocks.next_row()
    }

    pub(crate) fn totals(&self) -> Totals {
        self.blocks.totals()
    }

    /// The file and the chunk of the latest block, if that has rows.
    pub(crate) fn origin(&self) -> (usize, u64) {
        (self.file.0, self.chunk)
    }

    /// How many of the latest block's first rows lie before the requested position.
    pub(crate) fn rows_to_drop(&self) -> usize {
        self.latest.1
    }

    /// Where a pass must start for this row of the latest block to come first.
    pub(crate) fn position(&self, row: usize) -> Position {
        self.blocks.position(self.latest.0 + row as u64)
    }

    /// The latest block's file.
    pub(crate) fn location(&self) -> Option<Location> {
        self.scan.as_ref()?.locate(self.file.0)
    }

    /// Puts the latest block's file on an error, and one of its rows, counted from 1.
    pub(crate) fn with_place(&self, error: Error, row: Option<usize>) -> Error {
        let number =
            |(row, first): (usize, u64)| (self.latest.0 + row as u64 + 1).saturating_sub(first);
        match (self.location(), row.zip(self.file.1).map(number)) {
            (Some(file), Some(row)) if self.keeps_places => error.at(format!("{file} row {row}")),
            (Some(file), Some(row)) => error.at(format!("row {row} of those made from {file}")),
            (Some(file), None) => error.at(file),
            (None, Some(row)) => error.at(format!("row {row}")),
            (None, None) => error,
        }
    }
}
