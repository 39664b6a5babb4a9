//! The numbers in pages without levels, which arrow-rs decodes in every encoding.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use arrow_array::{ArrayRef, ArrowPrimitiveType, PrimitiveArray, types};
use arrow_schema::DataType;
use parquet::basic::{Repetition, Type};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{self, DoubleType, FloatType, Int32Type, Int64Type};
use parquet::errors::{ParquetError, Result};
use parquet::schema::types::{ColumnDescriptor, Type as Node};

pub(super) trait Numbers: Send {
    /// Starts a column chunk, whose pages are to be sent before their numbers are read.
    fn start_chunk(&mut self) -> Result<Sender<Page>>;

    fn reserve(&mut self, count: usize);

    fn read(&mut self, count: usize) -> Result<()>;

    /// All that has been read since the last call.
    fn take(&mut self) -> ArrayRef;
}

/// `None` unless the items are plain numbers.
pub(super) fn decoder(stored: Type, item: &DataType) -> Option<Box<dyn Numbers>> {
    fn of<S: data_type::DataType>(finish: fn(Vec<S::T>) -> ArrayRef) -> Box<dyn Numbers> {
        Box::new(NumberDecoder::<S> { reader: None, numbers: Vec::new(), finish })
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
    reader: Option<ColumnReaderImpl<S>>,
    numbers: Vec<S::T>,
    finish: fn(Vec<S::T>) -> ArrayRef,
}

impl<S: data_type::DataType> Numbers for NumberDecoder<S> {
    fn start_chunk(&mut self) -> Result<Sender<Page>> {
        let flat = Node::primitive_type_builder("item", S::get_physical_type());
        let flat = flat.with_repetition(Repetition::REQUIRED).build()?;
        let column = ColumnDescriptor::new(flat.into(), 0, 0, "item".into());
        let (sender, pages) = channel();
        self.reader = Some(ColumnReaderImpl::new(column.into(), Box::new(PageChannel(pages))));
        Ok(sender)
    }

    fn reserve(&mut self, count: usize) {
        self.numbers.reserve_exact(count);
    }

    fn read(&mut self, count: usize) -> Result<()> {
        let Self { reader, numbers, .. } = self;
        let read = reader.as_mut().map(|reader| reader.read_records(count, None, None, numbers));
        match read.transpose()?.map_or(0, |(_, values, _)| values) == count {
            true => Ok(()),
            false => Err(ParquetError::EOF("a page holds fewer values than its levels".into())),
        }
    }

    fn take(&mut self) -> ArrayRef {
        (self.finish)(std::mem::take(&mut self.numbers))
    }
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
