//! What a parser is asked for and what it gives back.

use std::collections::HashSet;
use std::ops::Range;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_schema::{DataType, SchemaRef};
use shardmill_message::{Message, Setting, message};
use shardmill_values::{ValueError, excerpt};

use crate::{Chunk, Fault};

/// How many causes of skipped rows are kept.
const CAUSES: usize = 3;
/// An absent key costs no text but fills a cell, so the size of a chunk does not bound its batch.
const MAX_CELLS: usize = 1 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum BadRows {
    #[default]
    Error,
    Skip,
}

#[derive(Clone, Debug)]
pub struct Columns {
    /// The columns to build. One that a file lacks is null.
    pub schema: SchemaRef,
    /// Whether these are a selection. If not, any other column in the file is an error.
    pub selected: bool,
    /// The columns whose type the user gave, where `007` may become 7 and `1` true.
    pub declared: HashSet<String>,
    pub bad_rows: BadRows,
}

impl Columns {
    pub fn all(schema: SchemaRef) -> Self {
        Self { schema, selected: false, declared: HashSet::new(), bad_rows: BadRows::Error }
    }

    pub(crate) fn max_rows(&self) -> usize {
        MAX_CELLS.div_ceil(leaves(&DataType::Struct(self.schema.fields().clone())).max(1))
    }
}

pub struct Parsed {
    pub batch: RecordBatch,
    pub skipped_rows: u64,
    /// Why the first few of them were skipped.
    pub causes: Vec<Fault>,
    /// CSV rows without a value, which were left out although they may stand for a row of nulls.
    pub blank_rows: u64,
    /// The columns that the header lacks, and that are null for that reason.
    pub absent: Vec<String>,
    /// What the user should hear about these rows.
    pub notes: Vec<Message>,
    /// The records that did not fit one batch.
    pub rest: Option<Chunk>,
}

/// Keeps count while a chunk is parsed.
pub(crate) struct Tally<'a> {
    pub chunk: &'a Chunk,
    pub columns: &'a Columns,
    pub rows: usize,
    pub blank_rows: u64,
    pub notes: Vec<Message>,
    max_rows: usize,
    all_utf8: bool,
    skipped_rows: u64,
    causes: Vec<Fault>,
}

fn leaves(data_type: &DataType) -> usize {
    match data_type {
        DataType::Struct(fields) => fields.iter().map(|field| leaves(field.data_type())).sum(),
        DataType::FixedSizeList(item, size) => {
            leaves(item.data_type()).saturating_mul(size.unsigned_abs() as usize)
        }
        _ => 1,
    }
}

impl<'a> Tally<'a> {
    pub fn new(chunk: &'a Chunk, columns: &'a Columns) -> Self {
        Self {
            chunk,
            columns,
            rows: 0,
            blank_rows: 0,
            notes: Vec::new(),
            max_rows: columns.max_rows(),
            all_utf8: simdutf8::basic::from_utf8(&chunk.text).is_ok(),
            skipped_rows: 0,
            causes: Vec::new(),
        }
    }

    pub fn is_full(&self) -> bool {
        self.rows >= self.max_rows
    }

    /// Once the first rows have shown their size: how many times as much the whole chunk holds.
    #[inline]
    pub fn forecast(&self, record: &Range<usize>) -> Option<f64> {
        let mark = self.chunk.bytes() / 32;
        // Growing the columns once they hold most of the chunk would only copy them.
        (record.contains(&mark) && record.end < 16 * mark && self.rows > 0).then(|| {
            let by_bytes = self.chunk.bytes() as f64 / record.end as f64;
            1.05 * by_bytes.min(self.max_rows as f64 / self.rows as f64)
        })
    }

    #[inline]
    pub fn check_utf8(&self, record: &Range<usize>) -> Result<(), Fault> {
        if self.all_utf8 { Ok(()) } else { check_utf8(&self.chunk.text[record.clone()]) }
    }

    /// Fails on the record at byte `at`, or counts it as skipped.
    #[cold]
    pub fn reject(&mut self, at: usize, fault: Fault) -> Result<(), Fault> {
        if self.columns.bad_rows == BadRows::Error {
            return Err(fault.on(self.chunk.line_at(at)));
        }
        self.skipped_rows += 1;
        if self.causes.len() < CAUSES {
            self.causes.push(fault.on(self.chunk.line_at(at)));
        }
        Ok(())
    }

    /// A schema that text cannot fill.
    pub fn unbuildable(&self, error: ValueError) -> Fault {
        let remedy = |_: &Fault| message!["declare another type with ", Setting::Schema];
        Fault::new(error.cause, remedy).on(self.chunk.line)
    }

    /// `end` is the byte after the last record that was read.
    pub fn finish(
        self,
        arrays: Result<Vec<ArrayRef>, ValueError>,
        end: usize,
    ) -> Result<Parsed, Fault> {
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows));
        let schema = self.columns.schema.clone();
        let batch = arrays
            .and_then(|arrays| Ok(RecordBatch::try_new_with_options(schema, arrays, &options)?))
            .map_err(|error| self.unbuildable(error))?;
        let rest = self.is_full().then(|| self.chunk.rest(end));
        let Self { skipped_rows, causes, blank_rows, notes, .. } = self;
        Ok(Parsed { batch, skipped_rows, causes, blank_rows, absent: Vec::new(), notes, rest })
    }
}

pub(crate) fn check_utf8(record: &[u8]) -> Result<(), Fault> {
    let Err(error) = simdutf8::compat::from_utf8(record) else { return Ok(()) };
    let at = error.valid_up_to();
    let cause =
        format!("the byte {:#04x} in {:?} is not UTF-8", record[at], excerpt(&record[at..]));
    Err(Fault::new(cause, |_| {
        message!["name the file's encoding with ", Setting::TextEncoding]
            .and(message![", or pass ", Setting::SkipBadRows])
    }))
}
