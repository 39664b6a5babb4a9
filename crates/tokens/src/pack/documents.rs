//! The columns that packing reads, and those that it gives.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{
    Array, ArrayRef, FixedSizeListArray, Int32Array, Int64Array, RecordBatch, make_array,
};
use arrow_buffer::{Buffer, MutableBuffer};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use shardmill_message::{Setting, message};
use shardmill_values::{ListRows, cast_exact, list_item, type_name};

use super::Layout;
use crate::encoder::lists;
use crate::{LENGTHS, LOSS_MASK, Result, TOKENS, TokenError};

/// The rows that are to come out.
pub struct Shape {
    pub length: usize,
    pub schema: SchemaRef,
    /// For the tokens and, if there is one, the mask: its name, its type, and one value of padding.
    columns: Vec<(&'static str, DataType, Buffer)>,
}

/// One batch's documents. The tokens of the mask lie where those of the ids do.
pub struct Documents {
    rows: ListRows,
    /// Where the first of `values` lies among the list's items.
    start: usize,
    values: Vec<Buffer>,
}

fn bytes_of(array: &ArrayRef) -> Buffer {
    let (data, width) = (array.to_data(), array.data_type().primitive_width().unwrap_or(1));
    data.buffers()[0].slice_with_length(data.offset() * width, data.len() * width)
}

fn in_column(name: &str, cause: impl std::fmt::Display) -> TokenError {
    TokenError::new(format!("column {name:?}: {cause}"))
}

impl Shape {
    pub fn new(input: &Schema, length: usize, pad: i64) -> Result<Self> {
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for (name, pad) in [(TOKENS, pad), (LOSS_MASK, 0)] {
            let Ok(field) = input.field_with_name(name) else {
                if name == LOSS_MASK {
                    break;
                }
                let names =
                    Vec::from_iter(input.fields().iter().map(|field| field.name()).take(50));
                let cause = format!("there is no column {TOKENS:?} to pack among {names:?}");
                return Err(TokenError::new(message!["{cause}; make it with ", Setting::Tokenize]));
            };
            let item = match list_item(field.data_type()).map(|item| item.data_type()) {
                Some(DataType::Boolean) if name == LOSS_MASK => DataType::UInt8,
                Some(item) if item.is_integer() => item.clone(),
                _ => {
                    let found = type_name(field.data_type());
                    return Err(in_column(
                        name,
                        format!("lists of integers are packed, not {found}"),
                    ));
                }
            };
            let padding = cast_exact(&(Arc::new(Int64Array::from(vec![pad])) as ArrayRef), &item);
            let padding = padding.map_err(|error| {
                TokenError::new(message!["{error}; pass another ", Setting::Pad])
            })?;
            let row = DataType::new_fixed_size_list(item.clone(), length as i32, true);
            fields.push(Field::new(name, row, true));
            columns.push((name, item, bytes_of(&padding)));
        }
        fields.insert(1, Field::new(LENGTHS, DataType::new_list(DataType::Int32, true), true));
        Ok(Self { length, schema: Schema::new(fields).into(), columns })
    }

    pub fn row_bytes(&self) -> usize {
        self.length * self.columns.iter().map(|(.., padding)| padding.len()).sum::<usize>()
    }

    pub fn documents(&self, batch: &RecordBatch) -> Result<Documents> {
        let (mut ids, mut values) = (None::<(ListRows, usize)>, Vec::new());
        for (name, item, _) in &self.columns {
            let column = batch
                .column_by_name(name)
                .ok_or_else(|| in_column(name, "some batches lack it"))?;
            let column = match ListRows::of(column).is_some_and(|rows| rows.is_contiguous()) {
                true => column.clone(),
                false => cast_exact(column, &DataType::new_list(item.clone(), true))
                    .map_err(|it| in_column(name, it))?,
            };
            let rows = ListRows::of(&column).ok_or_else(|| in_column(name, "it holds no lists"))?;
            let span = rows.span(0..column.len());
            let items = rows.values.slice(span.start, span.len());
            if column.logical_null_count() + items.logical_null_count() > 0 {
                return Err(in_column(name, "a null cannot be packed; filter such rows out"));
            }
            values.push(bytes_of(&cast_exact(&items, item).map_err(|it| in_column(name, it))?));
            let (first, _) = ids.get_or_insert((rows.clone(), span.start));
            if (0..column.len()).any(|row| first.range(row).len() != rows.range(row).len()) {
                return Err(in_column(
                    name,
                    format!("a row has another length than in {TOKENS:?}"),
                ));
            }
        }
        let (rows, start) = ids.ok_or_else(|| in_column(TOKENS, "it is missing"))?;
        Ok(Documents { rows, start, values })
    }

    pub fn fill(&self, layout: &Layout, batches: &[Arc<Documents>]) -> Result<RecordBatch> {
        let mut arrays = Vec::<ArrayRef>::new();
        for (column, (_, item, padding)) in self.columns.iter().enumerate() {
            let (width, mut segments) = (padding.len(), layout.segments.iter());
            let mut out = MutableBuffer::with_capacity(layout.rows() * self.length * width);
            for &count in &layout.counts {
                let end = out.len() + self.length * width;
                for segment in segments.by_ref().take(count) {
                    let bytes = segment.tokens.start * width..segment.tokens.end * width;
                    out.extend_from_slice(&batches[segment.batch].values[column][bytes]);
                }
                while out.len() < end {
                    out.extend_from_slice(padding);
                }
            }
            let values = arrow_array::new_empty_array(item).into_data().into_builder();
            let values = values.len(out.len() / width).buffers(vec![out.into()]).build();
            let (field, values) =
                (Field::new_list_field(item.clone(), true), values.map_err(TokenError::new)?);
            arrays.push(Arc::new(FixedSizeListArray::new(
                field.into(),
                self.length as i32,
                make_array(values),
                None,
            )));
        }
        let lengths =
            Int32Array::from_iter_values(layout.segments.iter().map(|it| it.tokens.len() as i32));
        arrays.insert(1, lists(Arc::new(lengths), &layout.counts));
        RecordBatch::try_new(self.schema.clone(), arrays).map_err(TokenError::new)
    }
}

impl Documents {
    pub fn tokens(&self, row: usize) -> Range<usize> {
        let range = self.rows.range(row);
        range.start - self.start..range.end - self.start
    }
}
