//! `map_batches` and `filter`: the user's function, called with batches of its input.

use std::mem;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::Schema;
use serde::ser::Error;
use serde::{Serialize, Serializer};

use super::batcher::Batcher;
use super::function::{Argument, Call, Caller, Function, Role};
use super::operator::{Context, Kernel, Needed, Operator, Properties, Units};
use super::ordered::OrderedBlocks;
use crate::exec::{Split, Step};
use crate::source::{Block, Position, Scan, Tally};
use crate::{Monitor, Result};

#[derive(Clone)]
pub struct Apply(pub Arc<dyn Function>);

impl Apply {
    fn has_state(&self) -> bool {
        matches!(self.0.role(), Role::Class | Role::Object)
    }
}

/// Fails for a function without a version, since nothing tells it from another.
impl Serialize for Apply {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let version = self.0.version().ok_or_else(|| S::Error::custom("it has no version"))?;
        (self.0.role(), self.0.batch_rows(), version).serialize(serializer)
    }
}

impl Operator for Apply {
    fn properties(&self) -> Properties {
        Properties {
            keeps_values: self.0.role() == Role::Filter,
            is_divisible: true,
            shares_state: self.0.role() == Role::Object,
            replays: self.has_state(),
            ..Properties::default()
        }
    }

    fn describe(&self) -> (&'static str, String) {
        let name = match self.0.role() {
            Role::Filter => "filter",
            Role::Reader => "read_files",
            _ => "map_batches",
        };
        (name, String::new())
    }

    fn needs(&self, wanted: Needed, stored: &Schema) -> Needed {
        let mut needed = wanted.filter(|_| self.0.role() == Role::Filter)?;
        let names = stored.fields().iter().map(|field| field.name());
        needed.extend(names.filter(|name| self.0.may_read(name)).cloned());
        Some(needed)
    }

    fn kernel(&self, context: &Context) -> Kernel {
        let (apply, scan, units) = (self.clone(), context.files.cloned(), context.units);
        Kernel::Ordered(Box::new(move |input| {
            Box::new(Calls {
                next_start: (input.position(input.next_row()), 0),
                rows_taken: input.next_row(),
                input: Some(input),
                batcher: Batcher::new(apply.0.batch_rows()),
                tally: Tally::default(),
                next_chunk: None,
                scan,
                caller: apply.0.start(),
                has_state: apply.has_state(),
                function: apply.0,
                units,
                is_fresh: true,
                ended: false,
                current: None,
            })
        }))
    }
}

/// Cuts the input into arguments, and calls the function with each.
struct Calls {
    input: Option<OrderedBlocks>,
    batcher: Batcher,
    /// The input rows that calls have been given.
    rows_taken: u64,
    /// The position and the file of the next argument's first row.
    next_start: (Position, usize),
    /// The counts of what has been read since the last call.
    tally: Tally,
    /// The first block of a chunk, which waits until the rows of the last have had their call.
    next_chunk: Option<Block>,
    scan: Option<Scan>,
    caller: Arc<dyn Caller>,
    has_state: bool,
    function: Arc<dyn Function>,
    units: Option<Units>,
    /// Whether `caller` has had no rows yet.
    is_fresh: bool,
    ended: bool,
    /// The call under way, for a function with state.
    current: Option<Call>,
}

impl Calls {
    /// Whether an index counts this chunk apart from the last, so that no state may carry over.
    fn must_flush(&self) -> bool {
        self.has_state && self.units == Some(Units::Chunks) && !self.is_fresh
    }

    fn next_argument(&mut self, monitor: &dyn Monitor) -> Result<Option<RecordBatch>> {
        let must_flush = self.must_flush();
        loop {
            let batch = self.batcher.pop(self.input.is_none() || self.next_chunk.is_some())?;
            let Some(input) = self.input.as_mut().filter(|_| batch.is_none()) else {
                return Ok(batch);
            };
            if self.next_chunk.is_some() && must_flush {
                return Ok(None);
            }
            let block =
                self.next_chunk.take().map_or_else(|| input.next_rows(monitor), |it| Ok(Some(it)));
            let Some(Block { data, mut tally }) = block? else {
                self.input = None;
                continue;
            };
            let is_apart = tally.chunk != self.tally.chunk
                || self.units == Some(Units::Portions) && tally.file != self.tally.file;
            let is_open = must_flush || !self.batcher.is_empty();
            // A block that only carries counts belongs to no chunk.
            if is_open && data.num_rows() == 0 {
                (tally.file, tally.chunk) = (self.tally.file, self.tally.chunk);
            } else if is_open && is_apart {
                self.next_chunk = Some(Block { data, tally });
                continue;
            }
            if self.batcher.is_empty() {
                self.next_start = (input.position(self.rows_taken), tally.file);
            }
            self.batcher.push(data);
            self.tally.absorb(&mut tally);
        }
    }

    fn next_call(&mut self, monitor: &dyn Monitor) -> Result<Step<Block>> {
        let batch = self.next_argument(monitor)?;
        let file = self.tally.file;
        let mut tally = self.tally.take();
        self.ended = batch.is_none() && self.next_chunk.is_none();
        if self.ended && (!self.has_state || self.is_fresh && self.units.is_some()) {
            return Ok(Step::ready(Block::of_counts(tally)));
        }
        // Whatever the batcher still holds is of the latest block.
        self.rows_taken += batch.as_ref().map_or(0, |batch| batch.num_rows() as u64);
        let next = self.input.as_ref().map(|input| input.position(self.rows_taken));
        let (position, first_file) =
            mem::replace(&mut self.next_start, (next.unwrap_or_default(), file));
        tally.position = (!self.has_state).then(|| position.into());
        self.is_fresh = batch.is_none();
        let argument = batch.map_or(Argument::Nothing, Argument::Batch);
        let files = self.scan.clone().zip(Some(first_file..=file));
        let call = Call::new(&self.caller, argument, tally, files);
        if !self.has_state {
            return Ok(Step::fork(call));
        }
        if self.is_fresh && !self.ended {
            self.caller = self.function.start();
        }
        self.current = Some(call);
        self.step(monitor)
    }
}

impl Split<Block> for Calls {
    fn step(&mut self, monitor: &dyn Monitor) -> Result<Step<Block>> {
        match self.current.as_mut().map(|call| call.step(monitor)).transpose()? {
            None | Some(Step::Done) => self.current = None,
            Some(step) => return Ok(step),
        }
        if self.ended { Ok(Step::Done) } else { self.next_call(monitor) }
    }
}
