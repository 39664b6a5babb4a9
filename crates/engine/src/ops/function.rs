//! The user's own code, and one call of it as a split.

use std::any::Any;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow_array::RecordBatch;
use serde::Serialize;
use shardmill_values::compacted;

use crate::exec::{Split, Step, Weigh};
use crate::source::{
    BadRows, Block, InputFile, Pieces, Portion, Scan, Tally, from_fn, is_sparse, take_block,
};
use crate::{Error, ErrorKind, Monitor, Result, counted, message};

/// A batch of the user's making stays in one piece up to this size.
const LARGEST_BATCH: usize = 16 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Called once, with [`Argument::Nothing`], for all the rows of a dataset.
    Source,
    /// Called for each file, several at once.
    Reader,
    /// Called for each batch, several at once. Its batches have the schema of its arguments.
    Filter,
    /// Called for each batch, several at once.
    Map,
    /// Called for each batch in turn, and at the end with [`Argument::Nothing`]. Each pass has a
    /// state of its own.
    Class,
    /// Called as a [`Self::Class`] is, but all passes share one state.
    Object,
}

pub enum Argument {
    Nothing,
    File(InputFile),
    Batch(RecordBatch),
}

pub trait Function: Any + Send + Sync {
    fn role(&self) -> Role;

    /// The rows in each argument but the last. `None` passes blocks as they come.
    fn batch_rows(&self) -> Option<usize>;

    /// What identifies its results, if the user vouches that the same input gives the same rows.
    fn version(&self) -> Option<&str>;

    /// Tells it from other functions of the same version.
    fn name(&self) -> &str {
        ""
    }

    /// Changes when its code does, as far as that can be seen.
    fn code_digest(&self) -> &str {
        ""
    }

    /// False only if a filter is sure not to look at the column.
    fn may_read(&self, _column: &str) -> bool {
        true
    }

    /// Starts one pass over a dataset.
    fn start(&self) -> Arc<dyn Caller>;
}

pub trait Caller: Send + Sync {
    /// Must do nothing until the first batch is asked for.
    fn call(self: Arc<Self>, argument: Argument) -> Box<dyn Batches>;
}

/// What one call gives. Dropping it early lets the code tidy up.
pub trait Batches: Send {
    fn next(&mut self, monitor: &dyn Monitor) -> Result<Option<RecordBatch>>;
}

pub(super) struct Call {
    batches: Option<Box<dyn Batches>>,
    /// The part of a large batch that has not been given yet.
    rest: Option<RecordBatch>,
    /// The input's position leaves with the first block, and its counts with the last.
    tally: Tally,
    argument_bytes: usize,
    /// The rows given so far.
    rows: u64,
    /// Whether an error of kind `Data` only ends the call, and counts as one bad row.
    skips_bad_data: bool,
    /// The files that the argument came from.
    files: Option<(Scan, RangeInclusive<usize>)>,
}

impl Call {
    pub fn new(
        caller: &Arc<dyn Caller>,
        argument: Argument,
        tally: Tally,
        files: Option<(Scan, RangeInclusive<usize>)>,
    ) -> Self {
        let argument_bytes =
            if let Argument::Batch(batch) = &argument { batch.weight() } else { 0 };
        let batches = Some(caller.clone().call(argument));
        Self { batches, rest: None, tally, argument_bytes, rows: 0, skips_bad_data: false, files }
    }

    fn skip_rest(&mut self, error: Error) -> Result<Option<RecordBatch>> {
        if !self.skips_bad_data || error.kind() != ErrorKind::Data {
            return Err(error);
        }
        let what = match self.rows {
            0 => "the file".into(),
            rows => format!("the rest of the file after {}", counted(rows, "row")),
        };
        self.tally.skipped += 1;
        self.tally.warnings.push(message!["skipped {what}: ", error.message().clone()]);
        Ok(None)
    }

    fn with_files(&self, error: Error) -> Error {
        let Some((scan, files)) = &self.files else { return error };
        let locate = |file: &usize| scan.locate(*file).map(|location| location.to_string());
        match (locate(files.start()), locate(files.end())) {
            (Some(first), Some(last)) if first != last => error.at(format!("{first} to {last}")),
            (Some(file), _) => error.at(file),
            _ => error,
        }
    }

    fn next_batch(&mut self, monitor: &dyn Monitor) -> Result<Option<RecordBatch>> {
        if let Some(batches) = self.batches.as_mut().filter(|_| self.rest.is_none()) {
            let Some(batch) = batches.next(monitor)? else { return Ok(None) };
            if self.argument_bytes > 0 && is_sparse(&batch) {
                self.rest = Some(compacted(&batch)?);
            } else {
                self.rest = Some(batch);
            }
            if let Some(whole) = self.rest.take_if(|batch| batch.weight() <= LARGEST_BATCH) {
                return Ok(Some(whole));
            }
        }
        Ok(take_block(&mut self.rest))
    }
}

impl Split<Block> for Call {
    fn footprint(&self) -> usize {
        self.argument_bytes
    }

    fn step(&mut self, monitor: &dyn Monitor) -> Result<Step<Block>> {
        if self.batches.is_none() {
            return Ok(Step::Done);
        }
        let batch = self.next_batch(monitor).or_else(|error| self.skip_rest(error));
        let Some(batch) = batch.map_err(|error| self.with_files(error))? else {
            self.batches = None;
            return Ok(Step::ready(Block::of_counts(std::mem::take(&mut self.tally))));
        };
        self.rows += batch.num_rows() as u64;
        let mut block = Block::new(batch, 0);
        (block.tally.file, block.tally.chunk) = (self.tally.file, self.tally.chunk);
        block.tally.position = self.tally.position.take();
        Ok(Step::ready(block))
    }
}

/// The rows of a [`Role::Source`].
pub fn read_source(function: &dyn Function) -> Box<dyn Split<Block>> {
    Box::new(Call::new(&function.start(), Argument::Nothing, Tally::default(), None))
}

/// What a [`Role::Reader`] gives for those of the scan's `files` that start in it.
pub fn read_files(function: &dyn Function, scan: &Scan, files: Pieces) -> Box<dyn Split<Block>> {
    let (caller, scan) = (function.start(), scan.clone());
    let mut whole = scan.portions().filter(move |it| {
        files.contains(&(it.file, 0)) && (it.share.start, it.piece.index) == (0, 0)
    });
    from_fn(0, move |_| {
        let Some(Portion { file, chunk, .. }) = whole.next() else { return Ok(Step::Done) };
        let input_bytes = scan.files.manifest.stat(file).size;
        let argument = Argument::File(scan.files.file(file, 0..input_bytes)?);
        let tally = Tally { file, chunk, input_bytes, ..Tally::default() };
        let call = Call::new(&caller, argument, tally, Some((scan.clone(), file..=file)));
        Ok(Step::fork(Call {
            skips_bad_data: scan.files.options.bad_rows == BadRows::Skip,
            ..call
        }))
    })
}
