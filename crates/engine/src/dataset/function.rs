//! The user's own code as a stage of a pipeline.

use std::any::Any;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::Schema;

use super::{Batcher, Producer};
use crate::exec::{Pipeline, Split, Step, Weigh};
use crate::source::{Block, InputFile, Scan, Tally, take_block};
use crate::{Error, Monitor, Result};

/// A batch of the user's making stays in one piece up to this size.
const LARGEST_BATCH: usize = 16 << 20;

#[derive(Debug, Clone, Copy, PartialEq)]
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

fn counts_alone(tally: Tally) -> Step<Block> {
    Step::ready(Block { data: RecordBatch::new_empty(Schema::empty().into()), tally })
}

/// One call as a split.
struct Call {
    batches: Option<Box<dyn Batches>>,
    rest: Option<RecordBatch>,
    /// The counts of the input, which leave with the last block.
    tally: Tally,
    argument_bytes: usize,
    /// The files that the argument came from, first to last.
    files: Option<(Scan, usize)>,
}

impl Call {
    fn blame(&self, error: Error) -> Error {
        let Some((scan, first)) = &self.files else { return error };
        let locate = |file| scan.locate(file).map(|location| location.to_string());
        match (locate(*first), locate(self.tally.file)) {
            (Some(first), Some(last)) if first != last => error.at(format!("{first} to {last}")),
            (Some(file), _) => error.at(file),
            _ => error,
        }
    }
}

impl Split<Block> for Call {
    fn footprint(&self) -> usize {
        self.argument_bytes
    }

    fn step(&mut self, monitor: &dyn Monitor) -> Result<Step<Block>> {
        let Some(batches) = &mut self.batches else { return Ok(Step::Done) };
        let whole = match self.rest {
            Some(_) => None,
            None => {
                let Some(batch) = batches.next(monitor).map_err(|error| self.blame(error))? else {
                    self.batches = None;
                    return Ok(counts_alone(self.tally.clone()));
                };
                self.rest = Some(batch);
                self.rest.take_if(|batch| batch.weight() <= LARGEST_BATCH)
            }
        };
        let Some(batch) = whole.or_else(|| take_block(&mut self.rest)) else {
            return Ok(Step::Done);
        };
        let mut block = Block::new(batch, 0);
        block.tally.file = self.tally.file;
        Ok(Step::ready(block))
    }
}

impl Producer for Arc<dyn Function> {
    fn open(&self) -> Result<Box<dyn Split<Block>>> {
        let (batches, tally) = (Some(self.start().call(Argument::Nothing)), Tally::default());
        Ok(Box::new(Call { batches, rest: None, tally, argument_bytes: 0, files: None }))
    }

    fn function(&self) -> Option<&dyn Function> {
        Some(&**self)
    }
}

pub(super) fn reader(function: &dyn Function, scan: &Scan) -> Box<dyn Split<Block>> {
    struct Files<I>(I, Scan, Arc<dyn Caller>);

    impl<I: Iterator<Item = (usize, std::ops::Range<u64>)> + Send> Split<Block> for Files<I> {
        fn step(&mut self, _: &dyn Monitor) -> Result<Step<Block>> {
            let Self(shares, scan, caller) = self;
            let Some((index, _)) = shares.find(|(_, share)| share.start == 0) else {
                return Ok(Step::Done);
            };
            let size = scan.files.manifest.stat(index).size;
            let file = scan.files.file(index, 0..size)?;
            Ok(Step::fork(Call {
                batches: Some(caller.clone().call(Argument::File(file))),
                rest: None,
                tally: Tally { file: index, input_bytes: size, ..Tally::default() },
                argument_bytes: 0,
                files: Some((scan.clone(), index)),
            }))
        }
    }

    Box::new(Files(scan.shares(), scan.clone(), function.start()))
}

/// Cuts the blocks of `input` into arguments, and calls the function with each.
pub(super) struct Mapping {
    input: Option<Pipeline<Block>>,
    batcher: Batcher,
    /// What has been read since the last call, and the first file that the next call has rows of.
    tally: Tally,
    first_file: usize,
    scan: Option<Scan>,
    caller: Arc<dyn Caller>,
    stateful: bool,
    ended: bool,
    /// The call under way, for a function with state.
    current: Option<Call>,
}

impl Mapping {
    pub fn new(function: &dyn Function, input: Pipeline<Block>, scan: Option<Scan>) -> Self {
        Self {
            input: Some(input),
            batcher: Batcher::new(function.batch_rows()),
            tally: Tally::default(),
            first_file: 0,
            scan,
            caller: function.start(),
            stateful: matches!(function.role(), Role::Class | Role::Object),
            ended: false,
            current: None,
        }
    }

    fn next_argument(&mut self, monitor: &dyn Monitor) -> Result<Option<RecordBatch>> {
        loop {
            let batch = self.batcher.pop(self.input.is_none())?;
            let Some(input) = self.input.as_mut().filter(|_| batch.is_none()) else {
                return Ok(batch);
            };
            let Some(Block { data, mut tally }) = input.next(monitor)? else {
                self.input = None;
                continue;
            };
            if self.batcher.is_empty() {
                self.first_file = tally.file;
            }
            self.batcher.push(data);
            self.tally.file = tally.file;
            self.tally.skipped += tally.skipped;
            self.tally.input_bytes += tally.input_bytes;
            self.tally.warnings.append(&mut tally.warnings);
        }
    }
}

impl Split<Block> for Mapping {
    fn step(&mut self, monitor: &dyn Monitor) -> Result<Step<Block>> {
        loop {
            match self.current.as_mut().map(|call| call.step(monitor)).transpose()? {
                None | Some(Step::Done) => self.current = None,
                Some(step) => return Ok(step),
            }
            if self.ended {
                return Ok(Step::Done);
            }
            let batch = self.next_argument(monitor)?;
            let file = self.tally.file;
            let tally = std::mem::replace(&mut self.tally, Tally { file, ..Tally::default() });
            self.ended = batch.is_none();
            if self.ended && !self.stateful {
                return Ok(counts_alone(tally));
            }
            let call = Call {
                argument_bytes: batch.as_ref().map_or(0, Weigh::weight),
                batches: Some(
                    self.caller.clone().call(batch.map_or(Argument::Nothing, Argument::Batch)),
                ),
                rest: None,
                tally,
                files: self.scan.clone().zip(Some(std::mem::replace(&mut self.first_file, file))),
            };
            if !self.stateful {
                return Ok(Step::fork(call));
            }
            self.current = Some(call);
        }
    }
}
