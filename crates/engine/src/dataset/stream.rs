//! A dataset's blocks in order, with the count of where they are in the input.

use std::collections::HashSet;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use shardmill_store::Location;

use super::Dataset;
use crate::exec::{self, Pipeline, Pool, Weigh};
use crate::source::{Block, Cursor, Scan, Wanted, conform};
use crate::{Error, Message, Monitor, Progress, Resources, Result, message};

const MOST_WARNINGS: usize = 10;

#[derive(Clone)]
pub(crate) struct Request {
    pub pool: Pool,
    /// The allowance for reading.
    pub bytes: usize,
    /// Rows of the cursor's file that lie before it may still come.
    pub from: Cursor,
    /// Whether strings and bytes may come as views, whatever the schema says.
    pub views: bool,
    /// Brings every block to this schema. Blocks from files have it anyway.
    pub schema: Option<SchemaRef>,
}

impl Request {
    pub fn reading(resources: &Resources) -> Self {
        Self {
            pool: Pool::new(resources),
            bytes: resources.reading(),
            from: Cursor::default(),
            views: false,
            schema: None,
        }
    }
}

pub struct Stream<T> {
    pipeline: Pipeline<Block<T>>,
    scan: Option<Scan>,
    rearranged: bool,
    /// Where the latest block starts.
    cursor: Cursor,
    rows: u64,
    skipped: u64,
    done: u64,
    total: Option<u64>,
    warned: HashSet<Message>,
}

impl Dataset {
    /// Starts reading. `map` runs on all cores, each block while it is still in the cache.
    pub(crate) fn stream<T: Weigh + Send + 'static>(
        &self,
        request: Request,
        monitor: &dyn Monitor,
        map: impl Fn(RecordBatch) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Stream<T>> {
        let (split, allowance) = self.root(&request, monitor)?;
        let scan = self.scan().cloned();
        let wanted = request.schema.filter(|_| !self.is_repeatable());
        let wanted =
            wanted.map(|schema| Wanted { views: request.views, ..Wanted::exactly(schema) });
        let split = exec::mapped(split, move |mut block: Block| {
            if let Some(wanted) = &wanted {
                if block.data.num_rows() == 0 {
                    block.data = RecordBatch::new_empty(wanted.schema.clone());
                }
                let file = block.tally.file;
                block = conform(block, wanted).map_err(|error| {
                    match scan.as_ref().and_then(|scan| scan.locate(file)) {
                        Some(file) => error.at(file),
                        None => error,
                    }
                })?;
            }
            Ok(Block { data: map(block.data)?, tally: block.tally })
        });
        let (mut done, mut total) = (0, 0);
        for (index, share) in self.scan().into_iter().flat_map(Scan::shares) {
            total += share.end - share.start;
            if index < request.from.file {
                done = total;
            }
        }
        Ok(Stream {
            pipeline: Pipeline::new(split, allowance),
            scan: self.scan().cloned(),
            rearranged: self.is_rearranged(),
            cursor: Cursor { row: 0, ..request.from },
            rows: request.from.rows_before,
            skipped: request.from.skipped_before,
            done,
            total: self.scan().map(|_| total),
            warned: HashSet::new(),
        })
    }
}

impl<T: Weigh + Send + 'static> Stream<T> {
    /// The next block, which may have no rows.
    pub fn next(&mut self, monitor: &dyn Monitor) -> Result<Option<T>> {
        let Some(Block { data, tally }) = self.pipeline.next(monitor)? else { return Ok(None) };
        if tally.file != self.cursor.file {
            self.cursor = Cursor {
                file: tally.file,
                row: 0,
                rows_before: self.rows,
                skipped_before: self.skipped,
            };
        }
        self.cursor.row = self.rows + tally.passed - self.cursor.rows_before;
        self.rows += tally.passed + tally.rows;
        self.skipped += tally.skipped;
        self.done += tally.input_bytes;
        for warning in tally.warnings {
            if self.warned.len() < MOST_WARNINGS && !self.warned.contains(&warning) {
                monitor.warn(
                    self.file().map_or_else(
                        || warning.clone(),
                        |file| message!["{file}: ", warning.clone()],
                    ),
                );
                self.warned.insert(warning);
            }
        }
        monitor.progress(Progress::Reading { rows: self.rows, done: self.done, total: self.total });
        Ok(Some(data))
    }
}

impl<T> Stream<T> {
    /// The place of the latest block's first row.
    pub(crate) fn cursor(&self) -> Cursor {
        self.cursor
    }

    /// The rows so far, those before the request's cursor included.
    pub(crate) fn rows(&self) -> u64 {
        self.rows
    }

    /// The bad rows left out so far.
    pub(crate) fn skipped(&self) -> u64 {
        self.skipped
    }

    fn file(&self) -> Option<Location> {
        self.scan.as_ref()?.locate(self.cursor.file)
    }

    /// Names the file of the latest block, and one of its rows, counted from 1.
    pub(crate) fn blame(&self, error: Error, row: Option<usize>) -> Error {
        match (self.file(), row.map(|row| self.cursor.row + row as u64 + 1)) {
            (Some(file), Some(row)) if self.rearranged => {
                error.at(format_args!("row {row} of those made from {file}"))
            }
            (Some(file), Some(row)) => error.at(format_args!("{file} row {row}")),
            (Some(file), None) => error.at(file),
            (None, Some(row)) => error.at(format_args!("row {row}")),
            (None, None) => error,
        }
    }
}

impl Scan {
    pub(super) fn locate(&self, file: usize) -> Option<Location> {
        let manifest = &self.files.manifest;
        (file < manifest.count()).then(|| manifest.location(file).ok())?
    }
}
