//! What an operator implements.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

use arrow_array::RecordBatch;
use arrow_schema::{Schema, SchemaRef};

use super::ordered::OrderedBlocks;
use crate::exec::{Allowance, Split};
use crate::source::{Block, Position, Scan};
use crate::{Error, Message, Monitor, Result};

/// Some columns by name, or `None` for all.
pub type Needed = Option<HashSet<String>>;

pub trait Operator {
    fn properties(&self) -> Properties;

    /// Its name in reports, and its arguments as a plan shows them.
    fn describe(&self) -> (&'static str, String);

    /// Finds the mistakes that need no look at the data.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Changes the columns that hold nulls from its input's to its output's.
    fn note_nulls(&self, _columns: &mut BTreeSet<String>) {}

    /// The schema of the output. It is asked only where [`Properties::has_schema`].
    fn schema(&self, input: SchemaRef) -> Result<SchemaRef> {
        Ok(input)
    }

    /// Which of the `stored` columns it needs in order to give those that are `wanted`. It may be
    /// given more.
    fn needs(&self, wanted: Needed, stored: &Schema) -> Needed;

    /// Starts one pass.
    fn kernel(&self, context: &Context) -> Kernel;
}

/// The runs of input that an index counts one by one.
#[derive(Clone, Copy, PartialEq)]
pub enum Units {
    /// Each file, or each piece of a large one.
    Portions,
    Chunks,
    /// All the input together.
    Whole,
}

#[derive(Default)]
pub struct Context<'a> {
    /// For naming in errors.
    pub files: Option<&'a Scan>,
    /// The operator's place in [`crate::source::StepCounts`].
    pub step: usize,
    /// Set before `indexed`, where no call of a function may span two of these.
    pub units: Option<Units>,
}

/// What the plan can rely on. The defaults promise nothing.
#[derive(Clone, Default)]
pub struct Properties {
    /// The numbers of the input rows that it gives, if that is all it does to rows.
    pub kept_rows: Option<Range<u64>>,
    /// Whether it makes each row from one row of its input alone.
    pub is_row_for_row: bool,
    /// Whether the rows that its [`Kernel::Map`] drops count as bad.
    pub skips_rows: bool,
    /// How much it adds to each row, if that is known and large.
    pub added_bytes: usize,
    /// Whether each value that it gives is one of its input, in the same column.
    pub keeps_values: bool,
    /// Whether each part of its input can be given to a pass of its own.
    pub is_divisible: bool,
    /// Whether it runs none of the user's code.
    pub is_native: bool,
    /// Whether passes that run side by side would share state.
    pub shares_state: bool,
    /// Whether a resumed job must give it all its input again, to restore its state.
    pub replays: bool,
    /// Whether its rows depend on where [chunks](crate::source::CHUNK_BYTES) end.
    pub needs_chunks: bool,
    /// Whether it gives the column of tokens.
    pub makes_tokens: bool,
    /// Whether a job with it reports the counts of all its steps.
    pub is_counted: bool,
}

impl Properties {
    /// Those of an operator of the engine's own that works on each row, or each chunk, alone.
    pub fn native() -> Self {
        Self { is_divisible: true, is_native: true, is_counted: true, ..Self::default() }
    }

    pub fn row_for_row() -> Self {
        Self { is_row_for_row: true, ..Self::native() }
    }

    /// Whether the output's schema follows from the input's.
    pub fn has_schema(&self) -> bool {
        self.keeps_values || self.is_native
    }
}

/// An error, and the row of the batch that is to blame if one is.
pub struct RowError(pub Error, pub Option<usize>);

impl<E: Into<Error>> From<E> for RowError {
    fn from(error: E) -> Self {
        Self(error.into(), None)
    }
}

/// Is never given a batch without columns. It may add warnings.
pub type MapBatch =
    Box<dyn Fn(RecordBatch, &mut Vec<Message>) -> Result<RecordBatch, RowError> + Send + Sync>;

type Open = dyn FnMut(&Position, Option<MapBatch>, &dyn Monitor) -> Result<OrderedBlocks> + Send;

/// What an exchange is given in the place of a pass over its input.
pub struct Input {
    /// Starts a pass at a position, and applies a function to each block on all cores.
    pub open: Box<Open>,
    /// Whether a second pass gives the same rows.
    pub is_repeatable: bool,
    /// No row is of a later chunk.
    pub last_chunk: u64,
    /// Where the exchange has to go on, and its index among that position's offsets.
    pub from: (Position, usize),
    /// What the exchange may hold, besides the blocks that it gives.
    pub allowance: Allowance,
    /// The stored size of the input, if it is files, and the options that reach them.
    pub stored_bytes: u64,
    pub storage_options: shardmill_store::Options,
}

pub enum Kernel {
    /// Works on each block alone, on the thread that made the block. It may drop or add rows.
    Map(MapBatch),
    /// Reads its input in order. Wherever it could start afresh and go on alike, it marks its next
    /// block with [`OrderedBlocks::position`].
    Ordered(Box<dyn FnOnce(OrderedBlocks) -> Box<dyn Split<Block>>>),
    /// An ordered operator whose every row may depend on all its input.
    Exchange(Box<dyn FnOnce(Input) -> Box<dyn Split<Block>>>),
}

impl Kernel {
    pub fn map(map: impl Fn(RecordBatch) -> Result<RecordBatch> + Send + Sync + 'static) -> Self {
        Self::Map(Box::new(move |batch, _| Ok(map(batch)?)))
    }
}
