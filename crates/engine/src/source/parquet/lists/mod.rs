//! Long lists of numbers, such as tokens and embeddings.
//!
//! arrow-rs spells out two levels for each number and walks them three times, which costs more than
//! the numbers do. Here the levels stay runs, so a list costs a few steps whatever its length.
//! A pass over the benchmarks' tokens is 2.4 times as fast for that alone, on an AMD EPYC.

mod keys;
mod levels;
mod numbers;

use std::sync::Arc;

use arrow_array::{ArrayRef, LargeListArray, UInt64Array};
use arrow_buffer::{NullBuffer, NullBufferBuilder, OffsetBuffer};
use arrow_cast::CastOptions;
use arrow_schema::{DataType, FieldRef};
use parquet::basic::Encoding;
use parquet::column::page::{PageIterator, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::schema::types::ColumnDescriptor;

use levels::Levels;
use numbers::Numbers;

/// Shorter lists have few runs, and arrow-rs is the faster.
const LEAST_MEAN_LENGTH: i64 = 32;
/// The most numbers to reserve memory for before they are decoded.
const MOST_RESERVED: usize = 1 << 20;

fn item_of(field: &FieldRef) -> Option<&FieldRef> {
    match field.data_type() {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            Some(item)
        }
        _ => None,
    }
}

/// Whether [`Lists`] can read this field, whose first Parquet column is `leaf`, and gains by it.
pub(super) fn suits(metadata: &ParquetMetaData, leaf: usize, field: &FieldRef) -> bool {
    let column = metadata.file_metadata().schema_descr().column(leaf);
    let numbers = |item: &FieldRef| numbers::decoder(column.physical_type(), item.data_type());
    #[allow(deprecated)]
    let in_runs =
        |chunk: &ColumnChunkMetaData| !chunk.encodings_mask().is_set(Encoding::BIT_PACKED);
    let chunks = || metadata.row_groups().iter().map(|group| group.column(leaf));
    let values = || chunks().map(ColumnChunkMetaData::num_values).fold(0, i64::saturating_add);
    column.max_rep_level() == 1
        && column.max_def_level() <= 3
        && item_of(field).and_then(numbers).is_some()
        && chunks().all(in_runs)
        && values() / LEAST_MEAN_LENGTH >= metadata.file_metadata().num_rows()
}

pub(super) struct Lists {
    pub field: FieldRef,
    item: FieldRef,
    chunks: Box<dyn PageIterator>,
    chunk: Option<Box<dyn PageReader>>,
    repetitions: Levels,
    definitions: Levels,
    /// The definition levels of an empty list, and of an item that is not null.
    empty: u8,
    present: u8,
    numbers: Box<dyn Numbers>,
    /// How many numbers the last batch had.
    expected: usize,
}

fn broken() -> ParquetError {
    ParquetError::General("the levels of a list do not add up".into())
}

impl Lists {
    pub fn new(
        field: &FieldRef,
        column: &ColumnDescriptor,
        chunks: Box<dyn PageIterator>,
    ) -> Result<Self> {
        let item = item_of(field).ok_or_else(broken)?.clone();
        Ok(Self {
            numbers: numbers::decoder(column.physical_type(), item.data_type())
                .ok_or_else(broken)?,
            field: field.clone(),
            item,
            chunks,
            chunk: None,
            repetitions: Levels::default(),
            definitions: Levels::default(),
            empty: column.repeated_ancestor_def_level() as u8 - 1,
            present: column.max_def_level() as u8,
            expected: 0,
        })
    }

    /// The next `rows` lists, or fewer at the end.
    pub fn read(&mut self, rows: usize) -> Result<ArrayRef> {
        let (mut offsets, mut items, mut unread) = (Vec::with_capacity(rows + 1), 0, 0);
        let (mut lists, mut valid) = (NullBufferBuilder::new(rows), NullBufferBuilder::new(0));
        self.numbers.reserve(self.expected.min(MOST_RESERVED));
        loop {
            if self.repetitions.is_empty() {
                self.numbers.read(std::mem::take(&mut unread))?;
                if self.turn_page()? {
                    continue;
                }
                break;
            }
            let levels = self.repetitions.peek().zip(self.definitions.peek());
            let ((repetition, count), (definition, same)) = levels.ok_or_else(broken)?;
            let has_item = definition > self.empty;
            let count = match repetition {
                _ if definition > self.present => return Err(broken()),
                0 if offsets.len() == rows => break,
                0 => {
                    offsets.push(items as i64);
                    lists.append(definition >= self.empty);
                    1
                }
                1 if has_item && offsets.last().is_some_and(|&start| start < items as i64) => {
                    count.min(same)
                }
                _ => return Err(broken()),
            };
            self.repetitions.pass(count);
            self.definitions.pass(count);
            if definition == self.present {
                (items, unread) = (items + count, unread + count);
                valid.append_n_non_nulls(count);
            } else if has_item {
                items += count;
                valid.append_n_nulls(count);
            }
        }
        self.numbers.read(unread)?;
        offsets.push(items as i64);
        self.expected = items;

        let values = with_nulls(self.numbers.take(), valid.finish())?;
        let offsets = OffsetBuffer::new(offsets.into());
        let lists = LargeListArray::try_new(self.item.clone(), offsets, values, lists.finish())?;
        let exactly = CastOptions { safe: false, ..CastOptions::default() };
        let lists: ArrayRef = Arc::new(lists);
        Ok(arrow_cast::cast_with_options(&lists, self.field.data_type(), &exactly)?)
    }

    /// Skips `rows` lists, `batch_rows` at a time.
    pub fn skip(&mut self, rows: usize, batch_rows: usize) -> Result<()> {
        let mut starts = (0..rows).step_by(batch_rows);
        starts.try_for_each(|start| self.read(batch_rows.min(rows - start)).map(drop))
    }

    /// Goes on to the next data page, if there is one.
    fn turn_page(&mut self) -> Result<bool> {
        loop {
            if let Some(pages) = &mut self.chunk
                && let Some(mut page) = pages.get_next_page()?
            {
                let is_data = page.is_data_page();
                if is_data {
                    (self.repetitions, self.definitions, page) =
                        levels::strip(page, self.present).ok_or_else(broken)?;
                }
                self.numbers.start_page(page)?;
                if is_data {
                    return Ok(true);
                }
            } else if let Some(pages) = self.chunks.next() {
                self.chunk = Some(pages?);
                self.numbers.start_chunk()?;
            } else {
                return Ok(false);
            }
        }
    }
}

/// Spreads the numbers over the places that are not null.
fn with_nulls(numbers: ArrayRef, valid: Option<NullBuffer>) -> Result<ArrayRef> {
    let Some(valid) = valid else { return Ok(numbers) };
    let mut places = vec![0; valid.len()];
    valid.valid_indices().zip(0..).for_each(|(place, number)| places[place] = number);
    Ok(arrow_select::take::take(&numbers, &UInt64Array::new(places.into(), Some(valid)), None)?)
}
