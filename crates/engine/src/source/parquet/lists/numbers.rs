//! The numbers in pages without levels. Dictionary keys are decoded here, and all other encodings
//! by arrow-rs.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use arrow_array::{ArrayRef, ArrowPrimitiveType, PrimitiveArray, types};
use arrow_schema::DataType;
use parquet::basic::{Encoding, Repetition, Type};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{self, DoubleType, FloatType, Int32Type, Int64Type};
use parquet::errors::{ParquetError, Result};
use parquet::schema::types::{ColumnDescriptor, Type as Node};

use super::keys::Keys;
use super::levels::without_levels;

pub(super) trait Numbers: Send {
    fn start_chunk(&mut self) -> Result<()>;

    /// Takes a chunk's dictionary, or its next data page once all of the last has been read.
    fn start_page(&mut self, page: Page) -> Result<()>;

    fn reserve(&mut self, count: usize);

    fn read(&mut self, count: usize) -> Result<()>;

    /// All that has been read since the last call.
    fn take(&mut self) -> ArrayRef;
}

/// `None` unless the items are plain numbers.
pub(super) fn decoder(stored: Type, item: &DataType) -> Option<Box<dyn Numbers>> {
    fn of<S: data_type::DataType<T: Copy>>(finish: fn(Vec<S::T>) -> ArrayRef) -> Box<dyn Numbers> {
        let (dictionary, numbers) = Default::default();
        Box::new(NumberDecoder::<S> { reader: None, dictionary, keys: None, numbers, finish })
    }
    fn array<A: ArrowPrimitiveType>(numbers: impl Iterator<Item = A::Native>) -> ArrayRef {
        Arc::new(PrimitiveArray::<A>::new(Vec::from_iter(numbers).into(), None))
    }
    macro_rules! decoder {
        ($stored:ty, $item:ident) => {
            Some(of::<$stored>(|all| array::<types::$item>(all.into_iter().map(|one| one as _))))
        };
    }
    match (stored, item) {
        (Type::INT32, DataType::Int8) => decoder!(Int32Type, Int8Type),
        (Type::INT32, DataType::Int16) => decoder!(Int32Type, Int16Type),
        (Type::INT32, DataType::Int32) => decoder!(Int32Type, Int32Type),
        (Type::INT32, DataType::UInt8) => decoder!(Int32Type, UInt8Type),
        (Type::INT32, DataType::UInt16) => decoder!(Int32Type, UInt16Type),
        (Type::INT32, DataType::UInt32) => decoder!(Int32Type, UInt32Type),
        (Type::INT64, DataType::Int64) => decoder!(Int64Type, Int64Type),
        (Type::INT64, DataType::UInt64) => decoder!(Int64Type, UInt64Type),
        (Type::FLOAT, DataType::Float32) => decoder!(FloatType, Float32Type),
        (Type::DOUBLE, DataType::Float64) => decoder!(DoubleType, Float64Type),
        _ => None,
    }
}

struct NumberDecoder<S: data_type::DataType> {
    /// For all pages that do not hold keys.
    reader: Option<(ColumnReaderImpl<S>, Sender<Page>)>,
    dictionary: Vec<S::T>,
    keys: Option<Keys>,
    numbers: Vec<S::T>,
    finish: fn(Vec<S::T>) -> ArrayRef,
}

fn too_few() -> ParquetError {
    ParquetError::EOF("a page holds fewer values than its levels".into())
}

impl<S: data_type::DataType<T: Copy>> Numbers for NumberDecoder<S> {
    fn start_chunk(&mut self) -> Result<()> {
        let flat = Node::primitive_type_builder("item", S::get_physical_type());
        let flat = flat.with_repetition(Repetition::REQUIRED).build()?;
        let column = ColumnDescriptor::new(flat.into(), 0, 0, "item".into());
        let (sender, pages) = channel();
        let reader = ColumnReaderImpl::new(column.into(), Box::new(PageChannel(pages)));
        (self.reader, self.keys) = (Some((reader, sender)), None);
        self.dictionary.clear();
        Ok(())
    }

    fn start_page(&mut self, page: Page) -> Result<()> {
        let (reader, sender) = self.reader.as_mut().ok_or_else(too_few)?;
        let (count, bytes) = (page.num_values(), page.buffer().clone());
        self.keys = None;
        match (page.is_data_page(), page.encoding()) {
            _ if count == 0 => {}
            (false, Encoding::PLAIN | Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY)
                if self.dictionary.is_empty()
                    && count as usize <= bytes.len() / size_of::<S::T>() =>
            {
                sender.send(without_levels(bytes, count, Encoding::PLAIN)).ok();
                reader.read_records(count as usize, None, None, &mut self.dictionary)?;
            }
            (false, _) => {
                return Err(ParquetError::General(
                    "a dictionary is cut short, repeated or in an unknown encoding".into(),
                ));
            }
            (true, Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY) => {
                self.keys = Some(Keys::new(bytes).ok_or_else(unsound_keys)?);
            }
            (true, _) => drop(sender.send(page)),
        }
        Ok(())
    }

    fn reserve(&mut self, count: usize) {
        self.numbers.reserve_exact(count);
    }

    fn read(&mut self, count: usize) -> Result<()> {
        let Self { reader, numbers, .. } = self;
        if let Some(keys) = &mut self.keys {
            return keys.look_up(count, &self.dictionary, numbers).ok_or_else(unsound_keys);
        }
        let read = reader.as_mut().map(|(it, _)| it.read_records(count, None, None, numbers));
        let read = read.transpose()?.map_or(0, |(_, values, _)| values);
        (read == count).then_some(()).ok_or_else(too_few)
    }

    fn take(&mut self) -> ArrayRef {
        (self.finish)(std::mem::take(&mut self.numbers))
    }
}

fn unsound_keys() -> ParquetError {
    ParquetError::General("the keys of a page end early, or lie outside their dictionary".into())
}

/// A flat column is never asked to look ahead, and nothing here skips.
struct PageChannel(Receiver<Page>);

impl PageReader for PageChannel {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        Ok(self.0.try_recv().ok())
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        Err(ParquetError::NYI("looking ahead among a list's pages".into()))
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.get_next_page().map(drop)
    }
}

impl Iterator for PageChannel {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
