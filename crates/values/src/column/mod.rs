//! Arrow arrays of any type, built from text and JSON. A value that does not fit is an error.

mod row;
mod scalar;

use std::sync::Arc;

use arrow_array::*;
use arrow_buffer::{BooleanBufferBuilder, Buffer, NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field, FieldRef, Fields};
use base64::Engine;

pub use row::RowBuilder;
use scalar::Scalars;
pub use scalar::misfit;

use crate::json::{Kind, Scanner};
use crate::{Result, ValueError, cast_exact, is_binary, is_json, list_item, plain_type, type_name};

pub struct ColumnBuilder {
    data_type: DataType,
    store: Store,
    rows: usize,
    /// Nulls are rare, so valid rows cost nothing.
    null_rows: Vec<usize>,
    scratch: Vec<u8>,
    /// Whether a JSON number may become text, and a JSON string a number.
    lenient: bool,
    /// Whether a JSON integer has become a float.
    has_widened: bool,
}

enum Store {
    Null,
    Bool(BooleanBufferBuilder),
    Scalars(Scalars),
    Bytes { content: Content, ends: Vec<i32>, data: Vec<u8> },
    List { field: FieldRef, ends: Vec<i32>, items: Box<ColumnBuilder> },
    FixedList { field: FieldRef, size: usize, items: Box<ColumnBuilder> },
    Struct(Fields, RowBuilder),
    Map { fields: Fields, ends: Vec<i32>, entries: RowBuilder },
}

#[derive(Clone, Copy, PartialEq)]
enum Content {
    Text,
    Json,
    Base64,
}

#[inline]
fn end(length: usize) -> Result<i32> {
    length.try_into().map_err(|_| ValueError::new("one batch holds over 2 GiB in this column"))
}

/// Arrow checks UTF-8 a byte at a time, which took a fifth of the time to parse documents.
#[allow(unsafe_code)]
fn strings(bytes: BinaryArray) -> Result<StringArray> {
    let (offsets, data, nulls) = bytes.into_parts();
    let whole = |text: &str| offsets.iter().all(|&end| text.is_char_boundary(end as usize));
    if !simdutf8::basic::from_utf8(&data).is_ok_and(whole) {
        return Ok(StringArray::try_new(offsets, data, nulls)?);
    }
    // SAFETY: the parts form a valid binary array, and each value is whole characters of UTF-8.
    Ok(unsafe { StringArray::new_unchecked(offsets, data, nulls) })
}

impl ColumnBuilder {
    pub fn new(field: &Field) -> Result<Self> {
        let data_type = plain_type(field.data_type());
        let bytes = |content| Store::Bytes { content, ends: vec![0], data: Vec::new() };
        let unsupported = || ValueError::new(format!("{} has no text form", type_name(data_type)));
        let store = match data_type {
            DataType::Null => Store::Null,
            DataType::Boolean => Store::Bool(BooleanBufferBuilder::new(0)),
            _ if is_json(field) => bytes(Content::Json),
            _ if data_type.is_string() => bytes(Content::Text),
            _ if is_binary(data_type) => bytes(Content::Base64),
            DataType::Struct(fields) => Store::Struct(fields.clone(), RowBuilder::new(fields)?),
            DataType::FixedSizeList(item, size) => Store::FixedList {
                field: item.clone(),
                size: usize::try_from(*size).map_err(|_| unsupported())?,
                items: Box::new(Self::new(item)?),
            },
            DataType::Map(entries, _) => match entries.data_type() {
                DataType::Struct(fields) if fields.len() == 2 => {
                    let entries = RowBuilder::new(fields)?;
                    Store::Map { fields: fields.clone(), ends: vec![0], entries }
                }
                _ => return Err(unsupported()),
            },
            _ => match list_item(data_type) {
                Some(item) => {
                    let items = Box::new(Self::new(item)?);
                    Store::List { field: item.clone(), ends: vec![0], items }
                }
                None => Store::Scalars(Scalars::new(data_type).ok_or_else(unsupported)?),
            },
        };
        let data_type = field.data_type().clone();
        let (null_rows, scratch) = Default::default();
        Ok(Self {
            data_type,
            store,
            rows: 0,
            null_rows,
            scratch,
            lenient: false,
            has_widened: false,
        })
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.rows
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    /// Whether a nested JSON value has gained a null member, or has had an integer made a float.
    pub fn has_altered(&self) -> bool {
        match &self.store {
            Store::List { items, .. } => items.has_widened || items.has_altered(),
            Store::Struct(_, members) => members.has_altered(),
            _ => false,
        }
    }

    /// Makes room for this much text, so that a long column is not copied as it grows.
    pub fn reserve_text(&mut self, bytes: usize) {
        if let Store::Bytes { data, .. } = &mut self.store {
            data.reserve(bytes);
        }
    }

    /// Makes room for `factor` times the values so far, so that they are not copied as they grow.
    pub fn reserve_times(&mut self, factor: f64) {
        let more = |length: usize| (length as f64 * (factor - 1.0)) as usize;
        match &mut self.store {
            Store::Scalars(scalars) => scalars.values.reserve(more(scalars.values.len())),
            Store::Bytes { ends, data, .. } => {
                ends.reserve_exact(more(ends.len()));
                data.reserve_exact(more(data.len()));
            }
            Store::List { items, .. } | Store::FixedList { items, .. } => {
                items.reserve_times(factor)
            }
            Store::Struct(_, members) => members.reserve_times(factor),
            _ => {}
        }
    }

    pub fn push_null(&mut self) {
        match &mut self.store {
            Store::Null => {}
            Store::Bool(values) => values.append(false),
            Store::Scalars(scalars) => scalars.values.extend_zeros(scalars.width),
            Store::Bytes { ends, .. } | Store::List { ends, .. } | Store::Map { ends, .. } => {
                ends.push(ends[self.rows]);
            }
            Store::FixedList { size, items, .. } => (0..*size).for_each(|_| items.push_null()),
            Store::Struct(_, members) => members.push_nulls(),
        }
        self.null_rows.push(self.rows);
        self.rows += 1;
    }

    /// Appends a value in the form that [`crate::text_renderer`] writes.
    #[inline]
    pub fn push_text(&mut self, text: &[u8]) -> Result<()> {
        let misfit = || misfit(text, &self.data_type);
        match &mut self.store {
            Store::Scalars(scalars) => scalars.push(text, &self.data_type)?,
            Store::Bytes { content: Content::Text, ends, data } => {
                data.extend_from_slice(text);
                ends.push(end(data.len())?);
            }
            Store::Bytes { content: Content::Base64, ends, data } => {
                base64::prelude::BASE64_STANDARD.decode_vec(text, data).map_err(|_| misfit())?;
                ends.push(end(data.len())?);
            }
            Store::Bool(values) => values.append(match text {
                b"true" | b"True" | b"TRUE" | b"1" => true,
                b"false" | b"False" | b"FALSE" | b"0" => false,
                _ => return Err(misfit()),
            }),
            Store::Null => return Err(misfit()),
            _ => return self.push_document(text),
        }
        self.rows += 1;
        Ok(())
    }

    /// Appends text that holds exactly one JSON value.
    pub fn push_document(&mut self, text: &[u8]) -> Result<()> {
        let mut scanner = Scanner::new(text);
        self.push_json(&mut scanner)?;
        scanner.end()
    }

    /// Appends the scanner's next value. After an error, [`Self::truncate`] undoes the row.
    pub fn push_json(&mut self, scanner: &mut Scanner) -> Result<()> {
        match (scanner.kind()?, &mut self.store) {
            (Kind::Number, Store::Scalars(scalars)) => {
                let number = scanner.number()?;
                self.has_widened |= scalars.is_float()
                    && number.iter().all(|byte| matches!(byte, b'-' | b'0'..=b'9'));
                scalars.push(number, &self.data_type)?;
            }
            (Kind::String, Store::Bytes { content: Content::Text, ends, data }) => {
                scanner.string(data)?;
                ends.push(end(data.len())?);
            }
            (Kind::Null, _) => return scanner.raw().map(|_| self.push_null()),
            (_, Store::Bytes { content: Content::Json, ends, data }) => {
                data.extend_from_slice(scanner.raw()?);
                ends.push(end(data.len())?);
            }
            (Kind::Bool, Store::Bool(values)) => values.append(scanner.raw()? == b"true"),
            (Kind::Number | Kind::Bool, Store::Bytes { content: Content::Text, .. })
                if self.lenient =>
            {
                return self.push_text(scanner.raw()?);
            }
            (Kind::String, Store::Scalars(scalars)) if scalars.is_quoted() || self.lenient => {
                return self.push_quoted(scanner);
            }
            (Kind::String, Store::Bytes { .. }) => return self.push_quoted(scanner),
            (Kind::Array, Store::List { ends, items, .. }) => {
                scanner.items(|scanner| items.push_json(scanner))?;
                ends.push(end(items.rows)?);
            }
            (Kind::Array, Store::FixedList { size, items, .. }) => {
                scanner.items(|scanner| items.push_json(scanner))?;
                let found = items.rows - self.rows * *size;
                if found != *size {
                    return Err(ValueError::new(format!("the list has {found} items, not {size}")));
                }
            }
            (Kind::Object, Store::Struct(_, members)) => members.push_object(scanner)?,
            (Kind::Object, Store::Map { ends, entries, .. }) => {
                scanner.members(|scanner| entries.push_member(scanner))?;
                ends.push(end(entries.rows())?);
            }
            (Kind::Array, Store::Map { ends, entries, .. }) => {
                scanner.items(|scanner| entries.push_tuple(scanner))?;
                ends.push(end(entries.rows())?);
            }
            _ => {
                let (value, name) = (crate::excerpt(scanner.raw()?), type_name(&self.data_type));
                return Err(ValueError::misfit(format!("{value} does not fit {name}")));
            }
        }
        self.rows += 1;
        Ok(())
    }

    fn push_quoted(&mut self, scanner: &mut Scanner) -> Result<()> {
        let mut text = std::mem::take(&mut self.scratch);
        text.clear();
        let pushed = scanner.string(&mut text).and_then(|()| self.push_text(&text));
        self.scratch = text;
        pushed
    }

    /// Keeps the first `rows` rows, and nothing of a row that failed half way.
    pub fn truncate(&mut self, rows: usize) {
        let cut = |ends: &mut Vec<i32>| {
            ends.truncate(rows + 1);
            ends[rows] as usize
        };
        match &mut self.store {
            Store::Null => {}
            Store::Bool(values) => values.truncate(rows),
            Store::Scalars(scalars) => scalars.values.truncate(rows * scalars.width),
            Store::Bytes { ends, data, .. } => data.truncate(cut(ends)),
            Store::List { ends, items, .. } => items.truncate(cut(ends)),
            Store::FixedList { size, items, .. } => items.truncate(rows * *size),
            Store::Struct(_, members) => members.truncate(rows),
            Store::Map { ends, entries, .. } => entries.truncate(cut(ends)),
        }
        self.null_rows.truncate(self.null_rows.partition_point(|&row| row < rows));
        self.rows = rows;
    }

    fn nulls(&self) -> Option<NullBuffer> {
        self.null_rows.first()?;
        let mut valid = BooleanBufferBuilder::new(self.rows);
        valid.append_n(self.rows, true);
        self.null_rows.iter().for_each(|&row| valid.set_bit(row, false));
        Some(NullBuffer::new(valid.finish()))
    }

    pub fn finish(self) -> Result<ArrayRef> {
        let (nulls, rows) = (self.nulls(), self.rows);
        let data_type = plain_type(&self.data_type);
        let offsets = |ends: Vec<i32>| OffsetBuffer::new(ends.into());
        let built: ArrayRef = match self.store {
            Store::Null => Arc::new(NullArray::new(rows)),
            Store::Bool(mut values) => Arc::new(BooleanArray::new(values.finish(), nulls)),
            Store::Scalars(scalars) => {
                let data = new_empty_array(data_type).into_data().into_builder();
                make_array(
                    data.len(rows).buffers(vec![scalars.values.into()]).nulls(nulls).build()?,
                )
            }
            Store::Bytes { content, ends, data } => {
                let bytes = BinaryArray::try_new(offsets(ends), Buffer::from_vec(data), nulls)?;
                if content == Content::Base64 { Arc::new(bytes) } else { Arc::new(strings(bytes)?) }
            }
            Store::List { field, ends, items } => {
                Arc::new(ListArray::try_new(field, offsets(ends), items.finish()?, nulls)?)
            }
            Store::FixedList { field, size, items } => {
                Arc::new(FixedSizeListArray::try_new_with_length(
                    field,
                    size as i32,
                    items.finish()?,
                    nulls,
                    rows,
                )?)
            }
            Store::Struct(fields, members) => {
                Arc::new(StructArray::try_new_with_length(fields, members.finish()?, nulls, rows)?)
            }
            Store::Map { fields, ends, entries } => {
                let DataType::Map(field, sorted) = data_type else {
                    unreachable!("built for a map")
                };
                let entries = StructArray::try_new(fields, entries.finish()?, None)?;
                Arc::new(MapArray::try_new(field.clone(), offsets(ends), entries, nulls, *sorted)?)
            }
        };
        cast_exact(&built, &self.data_type)
    }
}
