//! Cuts a run of batches into batches of an exact number of rows.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::ArrowError;
use arrow_select::concat::concat_batches;
use shardmill_values::unify;

use crate::Result;
use crate::retype::{retyped_schema, with_wide_keys};
use crate::source::{Block, Wanted, conform};

pub struct Batcher {
    size: Option<usize>,
    waiting: VecDeque<RecordBatch>,
    rows: usize,
}

impl Batcher {
    /// Without a size, each batch holds whatever has been pushed since the last.
    pub fn new(size: Option<usize>) -> Self {
        Self { size, waiting: VecDeque::new(), rows: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    pub fn push(&mut self, batch: RecordBatch) {
        self.rows += batch.num_rows();
        self.waiting.extend(Some(batch).filter(|batch| batch.num_rows() > 0));
    }

    /// A full batch or, at the end, what is left. Only one that spans several is copied.
    pub fn pop(&mut self, at_end: bool) -> Result<Option<RecordBatch>> {
        let size = self.size.unwrap_or(self.rows);
        if self.is_empty() || (self.rows < size && !at_end) {
            return Ok(None);
        }
        let (mut missing, mut parts) = (size.min(self.rows), Vec::new());
        self.rows -= missing;
        while missing > 0
            && let Some(mut part) = self.waiting.pop_front()
        {
            if part.num_rows() > missing {
                self.waiting.push_front(part.slice(missing, part.num_rows() - missing));
                part = part.slice(0, missing);
            }
            missing -= part.num_rows();
            parts.push(part);
        }
        if parts.len() == 1 { Ok(parts.pop()) } else { join(parts).map(Some) }
    }
}

fn join(parts: Vec<RecordBatch>) -> Result<RecordBatch> {
    let schema = parts[0].schema();
    if parts.iter().all(|part| part.schema_ref().fields() == schema.fields()) {
        match concat_batches(&schema, &parts) {
            Err(ArrowError::DictionaryKeyOverflowError) => {}
            joined => return Ok(joined?),
        }
    }
    let parts = in_one_schema(parts)?;
    Ok(concat_batches(parts[0].schema_ref(), &parts)?)
}

/// Batches of the user's making may differ in their types, and dictionaries may outgrow their keys.
pub(super) fn in_one_schema(parts: Vec<RecordBatch>) -> Result<Vec<RecordBatch>> {
    let mut schema = parts[0].schema();
    for part in
        parts.iter().filter(|part| part.schema_ref().fields() != parts[0].schema_ref().fields())
    {
        schema = Arc::new(unify(&schema, part.schema_ref())?);
    }
    let wanted = Wanted::exactly(retyped_schema(&schema, with_wide_keys).into());
    parts.into_iter().map(|part| Ok(conform(Block::new(part, 0), &wanted)?.data)).collect()
}
