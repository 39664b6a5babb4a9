//! What an operator implements.

use std::collections::HashSet;
use std::ops::Range;

use arrow_array::RecordBatch;
use arrow_schema::{Schema, SchemaRef};

use super::ordered::OrderedBlocks;
use crate::Result;
use crate::exec::Split;
use crate::source::{Block, Scan};

/// Some columns by name, or `None` for all.
pub type Needed = Option<HashSet<String>>;

pub trait Operator {
    fn properties(&self) -> Properties;

    /// The schema of the output. It is asked only of an operator that [`Properties::keeps_values`].
    fn schema(&self, input: SchemaRef) -> Result<SchemaRef> {
        Ok(input)
    }

    /// Which of the `stored` columns it needs in order to give those that are `wanted`. It may be
    /// given more.
    fn needs(&self, wanted: Needed, stored: &Schema) -> Needed;

    /// Starts one pass. `files` are for naming in errors.
    fn kernel(&self, files: Option<&Scan>) -> Kernel;
}

/// What the plan can rely on. The defaults promise nothing.
#[derive(Clone, Default)]
pub struct Properties {
    /// The numbers of the input rows that it gives, if that is all it does to rows.
    pub kept_rows: Option<Range<u64>>,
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
}

pub enum Kernel {
    /// Works on each block alone, on the thread that made the block. It may drop or add rows.
    Map(Box<dyn Fn(RecordBatch) -> Result<RecordBatch> + Send + Sync>),
    /// Reads its input in order. Wherever it could start afresh and go on alike, it marks its next
    /// block with [`OrderedBlocks::position`].
    Ordered(Box<dyn FnOnce(OrderedBlocks) -> Box<dyn Split<Block>>>),
}
