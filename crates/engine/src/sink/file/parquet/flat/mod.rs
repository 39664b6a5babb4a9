//! Columns of numbers, and of short strings that repeat: most of a table.
//!
//! arrow-rs hashes and compares every row's value. Here a string that came from an input's dictionary
//! is known by its address, so each entry is hashed about once, and compared once a page. Numbers
//! without a dictionary are copied a page at a time. Writing the benchmarks' table with zstd takes
//! 1.25 times as much CPU time through arrow-rs, on an AMD EPYC.

mod chunk;
mod keys;
mod rle;
#[cfg(test)]
mod tests;
mod value;

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BinaryViewArray, BooleanArray};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, NullBuffer, NullBufferBuilder};
use arrow_buffer::{ScalarBuffer, ToByteSlice};
use arrow_data::MAX_INLINE_VIEW_LEN;
use arrow_schema::DataType;
use bytes::Bytes;
use parquet::basic::{Compression, Type};
use parquet::errors::Result;
use parquet::file::properties::DEFAULT_DATA_PAGE_ROW_COUNT_LIMIT;
use parquet::schema::types::ColumnDescPtr;

use super::frame::ColumnChunk;
use chunk::{ChunkWriter, Summary};
use keys::Dictionary;
use value::{Value, bounds};

const PAGE_ROWS: usize = DEFAULT_DATA_PAGE_ROW_COUNT_LIMIT;

/// `None` for a column that is left to arrow-rs.
type Encoded = Result<Option<(ColumnChunk, Vec<Bytes>)>>;

pub(super) struct FlatColumn<'a> {
    pub column: ColumnDescPtr,
    pub compression: Compression,
    pub has_dictionary: bool,
    /// Its pieces, in types that Parquet can store.
    pub arrays: &'a [ArrayRef],
}

impl FlatColumn<'_> {
    pub fn encode(&self) -> Encoded {
        use DataType::*;
        let Some(first) = self.arrays.first().filter(|_| chunk::has_codec(self.compression)) else {
            return Ok(None);
        };
        match first.data_type() {
            Int8 | Int16 | UInt8 | UInt16 => self.numbers::<i32>(&Int32),
            same @ (Int32 | Date32 | Time32(_)) => self.numbers::<i32>(same),
            same @ (Int64 | Timestamp(..) | Time64(_) | Duration(_)) => self.numbers::<i64>(same),
            UInt32 => self.numbers::<u32>(&UInt32),
            UInt64 => self.numbers::<u64>(&UInt64),
            Float32 => self.numbers::<f32>(&Float32),
            Float64 => self.numbers::<f64>(&Float64),
            Utf8 | LargeUtf8 | Utf8View if self.has_dictionary => self.strings(&Utf8View),
            Binary | LargeBinary | BinaryView if self.has_dictionary => self.strings(&BinaryView),
            _ => Ok(None),
        }
    }

    /// The pieces without their nulls, and in another type.
    fn present(&self, data_type: &DataType) -> Result<Vec<ArrayRef>> {
        let present = |array: &ArrayRef| {
            let array = arrow_cast::cast(array, data_type)?;
            let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) else {
                return Ok(array);
            };
            let is_valid = BooleanArray::new(nulls.inner().clone(), None);
            Ok(arrow_select::filter::filter(&array, &is_valid)?)
        };
        self.arrays.iter().map(present).collect()
    }

    fn numbers<T: Value + ArrowNativeType>(&self, data_type: &DataType) -> Encoded {
        let buffer = |array: &ArrayRef| {
            let data = array.to_data();
            ScalarBuffer::<T>::new(data.buffers()[0].clone(), data.offset(), data.len())
        };
        let buffers = Vec::from_iter(self.present(data_type)?.iter().map(buffer));
        let nans = |all: &ScalarBuffer<T>| all.iter().filter(|one| !one.can_be_bound()).count();
        if buffers.iter().any(|all| nans(all) > 0) {
            return Ok(None);
        }
        if !self.has_dictionary {
            return self.plain(&buffers);
        }
        let identity = |number: &T| {
            let mut bytes = [0; 16];
            bytes[..size_of::<T>()].copy_from_slice(number.bytes());
            u128::from_le_bytes(bytes)
        };
        let mut dictionary = Dictionary::new(self.rows());
        let add = |all: &ScalarBuffer<T>| dictionary.extend(all.iter().map(identity), |at| all[at]);
        match buffers.iter().try_for_each(add) {
            Some(()) => self.keyed(&dictionary),
            // The keys of arrow-rs are wider.
            None if dictionary.values.len() == keys::MOST_VALUES => Ok(None),
            None => self.plain(&buffers),
        }
    }

    fn strings(&self, views: &DataType) -> Encoded {
        let arrays =
            Vec::from_iter(self.present(views)?.iter().map(
                |array| match array.as_string_view_opt() {
                    Some(strings) => strings.clone().to_binary_view(),
                    None => array.as_binary_view().clone(),
                },
            ));
        let mut dictionary = Dictionary::new(self.rows());
        for array in &arrays {
            if dictionary.extend(identities(array), |row| array.value(row)).is_none() {
                return Ok(None);
            }
        }
        self.keyed(&dictionary)
    }

    fn rows(&self) -> usize {
        self.arrays.iter().map(|array| array.len()).sum()
    }

    /// Has `values` write each page's part of the rows that are not null.
    fn write_pages<V: Value>(
        &self,
        mut writer: ChunkWriter<V>,
        mut values: impl FnMut(Range<usize>, &mut Vec<u8>) -> Summary<V>,
    ) -> Encoded {
        let mut nulls = NullBufferBuilder::new(self.rows());
        for array in self.arrays {
            match array.nulls() {
                Some(some) => nulls.append_buffer(some),
                None => nulls.append_n_non_nulls(array.len()),
            }
        }
        let (rows, nulls, mut end) = (self.rows(), nulls.finish(), 0);
        if self.column.max_def_level() == 0 && nulls.as_ref().is_some_and(|it| it.null_count() > 0)
        {
            return Ok(None);
        }
        for first_row in (0..rows).step_by(PAGE_ROWS) {
            let rows = PAGE_ROWS.min(rows - first_row);
            let nulls = nulls.as_ref().map(|nulls| nulls.slice(first_row, rows));
            let start = end;
            end += rows - nulls.as_ref().map_or(0, NullBuffer::null_count);
            writer.write_page(rows, nulls.as_ref(), |out| values(start..end, out))?;
        }
        writer.finish().map(Some)
    }

    fn plain<T: Value + ArrowNativeType>(&self, buffers: &[ScalarBuffer<T>]) -> Encoded {
        let writer = ChunkWriter::new(self.column.clone(), self.compression)?;
        let (mut buffers, mut unwritten) = (buffers.iter(), &[][..]);
        self.write_pages(writer, |range, out| {
            let (mut wanted, mut ends) = (range.len(), Vec::new());
            while wanted > 0 {
                if unwritten.is_empty() {
                    let Some(next) = buffers.next() else { break };
                    unwritten = next;
                }
                let numbers: &[T];
                (numbers, unwritten) = unwritten.split_at(wanted.min(unwritten.len()));
                out.extend_from_slice(numbers.to_byte_slice());
                ends.extend(bounds(numbers.iter().copied()).into_iter().flatten());
                wanted -= numbers.len();
            }
            Summary { bounds: bounds(ends.into_iter()), text_bytes: None }
        })
    }

    fn keyed<V: Value>(&self, dictionary: &Dictionary<V>) -> Encoded {
        let mut writer = ChunkWriter::new(self.column.clone(), self.compression)?;
        let Dictionary { values, keys, .. } = dictionary;
        writer.write_dictionary(values)?;
        let is_text = self.column.physical_type() == Type::BYTE_ARRAY;
        let mut is_used = vec![false; values.len()];
        self.write_pages(writer, |range, out| {
            let keys = || keys[range.clone()].iter().map(|key| usize::from(*key));
            rle::write_keys(&dictionary.keys[range.clone()], out);
            is_used.fill(false);
            keys().for_each(|key| is_used[key] = true);
            let used = BooleanBuffer::collect_bool(is_used.len(), |key| is_used[key]);
            Summary {
                bounds: bounds(used.set_indices().map(|key| values[key])),
                text_bytes: is_text
                    .then(|| keys().map(|key| values[key].bytes().len() as i64).sum()),
            }
        })
    }
}

/// A short string is known by its view, which holds it, and a longer one by its length and address.
fn identities(strings: &BinaryViewArray) -> impl ExactSizeIterator<Item = u128> {
    let starts = Vec::from_iter(strings.data_buffers().iter().map(|it| it.as_ptr().addr() as u64));
    strings.views().iter().map(move |&view| {
        let (length, buffer, offset) = (view as u32, (view >> 64) as u32, (view >> 96) as u64);
        if length <= MAX_INLINE_VIEW_LEN {
            return view;
        }
        u128::from(starts[buffer as usize] + offset) << 64 | u128::from(length)
    })
}
