//! A pass's blocks in order, for the final consumer. It reports progress and warnings.

use arrow_array::RecordBatch;
use shardmill_store::Location;

use super::definition::Plan;
use super::execute::Request;
use crate::exec::{self, WarningFilter, Weigh};
use crate::ops::{OrderedBlocks, Root};
use crate::source::{Block, Position, Scan, Wanted, conform};
use crate::{Error, Monitor, Progress, Result, message};

pub struct Stream<T> {
    blocks: OrderedBlocks<T>,
    scan: Option<Scan>,
    /// Whether a row's place among the rows is its place in its file.
    keeps_places: bool,
    /// The latest block's file, and the number of the first row from that file if it is known.
    file: (usize, Option<u64>),
    /// The number of the latest block's first row, and how many of its rows an earlier run wrote.
    latest: (u64, usize),
    bytes_done: u64,
    bytes_in_all: Option<u64>,
    warnings: WarningFilter,
}

impl<T: Weigh + Send + 'static> Stream<T> {
    /// Starts the work. `map` runs on all cores, on each block while it is still in the cache.
    pub(super) fn start(
        plan: &Plan,
        ((split, allowance), depth): (Root, usize),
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
        let mut blocks = OrderedBlocks::new((split, allowance), &from, depth);
        blocks.start();

        let (mut bytes_done, mut total) = (0, 0);
        for (file, share) in plan.scan().into_iter().flat_map(Scan::shares) {
            total += share.end - share.start;
            bytes_done = if file < from.source.file { total } else { bytes_done };
        }
        let keeps = |op: &crate::ops::Op| op.properties().kept_rows.is_some_and(|it| it.start == 0);
        let keeps_places = plan.steps().iter().all(keeps);
        let first_row = Some(from.source.rows_before).filter(|_| keeps_places || from.is_start());
        Self {
            blocks,
            scan: plan.scan().cloned(),
            keeps_places,
            file: (from.source.file, first_row),
            latest: (0, 0),
            bytes_done,
            bytes_in_all: plan.scan().map(|_| total),
            warnings: WarningFilter::default(),
        }
    }

    /// The next block, which may have no rows.
    pub fn next(&mut self, monitor: &dyn Monitor) -> Result<Option<T>> {
        let first_wanted = self.rows();
        let Some((Block { data, tally }, written)) = self.blocks.next(monitor)? else {
            return Ok(None);
        };
        self.latest = (first_wanted - written as u64, written);
        if tally.file != self.file.0 {
            self.file = (tally.file, Some(self.latest.0));
        }
        for warning in tally.warnings {
            if self.warnings.admits(&warning) {
                let place = self.location().map(|file| format!("{file}: ")).unwrap_or_default();
                monitor.warn(message![place, warning]);
            }
        }
        self.bytes_done += tally.input_bytes;
        let (rows, done, total) = (self.rows(), self.bytes_done, self.bytes_in_all);
        monitor.progress(Progress::Reading { rows, done, total });
        Ok(Some(data))
    }
}

impl<T> Stream<T> {
    /// The rows so far, those of earlier runs included.
    pub(crate) fn rows(&self) -> u64 {
        self.blocks.next_row()
    }

    /// The bad rows left out so far.
    pub(crate) fn skipped(&self) -> u64 {
        self.blocks.skipped()
    }

    /// How many of the latest block's first rows lie before the requested position.
    pub(crate) fn rows_to_drop(&self) -> usize {
        self.latest.1
    }

    /// Where a pass must start for this row of the latest block to come first.
    pub(crate) fn position(&self, row: usize) -> Position {
        self.blocks.position(self.latest.0 + row as u64)
    }

    fn location(&self) -> Option<Location> {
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
