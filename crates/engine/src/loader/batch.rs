//! A batch in the shapes that a trainer wants: numbers in dense tensors, wherever they fit one.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_buffer::{Buffer, MutableBuffer};
use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef};
use arrow_select::interleave::interleave_record_batch;
use shardmill_mds::{ENCODING_KEY, Encoding, Number, fixed_shape, ndarray};
use shardmill_values::{ListRows, batch_weight, is_json, list_item, plain_type};

use crate::flow::Weigh;
use crate::{Error, Result};

/// Keeps the number of tiny batches that are made ahead in bounds.
const LEAST_WEIGHT: usize = 128 << 10;

/// Nothing else refers to these bytes, so the receiver may write to them.
pub struct Tensor {
    /// `None` for booleans, of a byte each.
    pub number: Option<Number>,
    pub shape: Vec<usize>,
    pub bytes: Buffer,
}

pub enum Values {
    /// The first axis counts the rows.
    Stacked(Tensor),
    Ragged(Vec<Option<Tensor>>),
    Other(ArrayRef),
}

pub struct Column {
    pub field: FieldRef,
    pub values: Values,
}

pub struct Batch {
    pub columns: Vec<Column>,
    /// The rows of the epoch that all ranks have had after this batch.
    pub(super) end: u64,
    weight: usize,
}

impl Weigh for Batch {
    fn weight(&self) -> usize {
        self.weight
    }
}

impl Batch {
    /// The buffers of `rows` must be its own.
    pub(super) fn new(rows: &RecordBatch, end: u64) -> Result<Self> {
        let column = |(field, array): (&FieldRef, &ArrayRef)| {
            let values = values(field, array).map_err(|error| {
                Error::data(format!("column {:?}: {error}; write the dataset again", field.name()))
            })?;
            Ok(Column { field: field.clone(), values })
        };
        let columns = rows.schema_ref().fields().iter().zip(rows.columns()).map(column);
        let weight = batch_weight(rows).max(LEAST_WEIGHT);
        Ok(Self { columns: columns.collect::<Result<_>>()?, end, weight })
    }
}

impl Column {
    /// The MDS encoding that its strings or bytes are still in.
    pub fn encoding(&self) -> Option<&str> {
        encoding(&self.field)
    }
}

fn encoding(field: &Field) -> Option<&str> {
    let marked = || field.metadata().get(ENCODING_KEY).map(|text| &text[..]);
    if is_json(field) { Some("json") } else { marked().filter(|name| *name != "json") }
}

fn values(field: &Field, array: &ArrayRef) -> Result<Values> {
    if let Some(cells) = array.as_binary_opt::<i32>().filter(|cells| cells.null_count() == 0)
        && let Some(Ok(Encoding::NdArray { number, shape })) = encoding(field).map(str::parse)
    {
        return arrays(cells.iter().flatten(), number, shape.as_deref());
    }
    if let Some(mut tensor) = dense(array) {
        if let Some((_, shape)) = fixed_shape(field) {
            tensor.shape.splice(1.., shape);
        }
        return Ok(Values::Stacked(tensor));
    }
    let rows = list_rows(array).and_then(|lists| {
        let row = |row| match lists.range(row) {
            _ if array.is_null(row) => Some(None),
            range => dense(&lists.values.slice(range.start, range.len())).map(Some),
        };
        (0..array.len()).map(row).collect()
    });
    Ok(rows.map_or_else(|| Values::Other(array.clone()), Values::Ragged))
}

fn list_rows(array: &ArrayRef) -> Option<ListRows> {
    list_item(array.data_type()).and_then(|_| ListRows::of(array))
}

/// Numbers without nulls, in lists of equal length at every depth.
fn dense(array: &ArrayRef) -> Option<Tensor> {
    let (mut array, mut shape) = (array.clone(), vec![array.len()]);
    while let Some(lists) = list_rows(&array).filter(|_| array.null_count() == 0) {
        let first = if array.is_empty() { 0..0 } else { lists.range(0) };
        let start = |row| first.start + row * first.len();
        (0..array.len())
            .all(|row| lists.range(row) == (start(row)..start(row + 1)))
            .then_some(())?;
        shape.push(match array.data_type() {
            DataType::FixedSizeList(_, size) => *size as usize,
            _ => first.len(),
        });
        array = lists.values.slice(first.start, array.len() * first.len());
    }
    (array.null_count() == 0).then_some(())?;
    if let Some(flags) = array.as_boolean_opt() {
        return Some(Tensor {
            number: None,
            shape,
            bytes: flags.values().iter().map(u8::from).collect(),
        });
    }
    let number = Some(Number::of(array.data_type())?);
    Some(Tensor { number, shape, bytes: array.to_data().buffers()[0].clone() })
}

/// From `ndarray` cells, each of which may state its own type and shape.
fn arrays<'a>(
    cells: impl Iterator<Item = &'a [u8]>,
    number: Option<Number>,
    fixed: Option<&[usize]>,
) -> Result<Values> {
    let split = |cell| {
        let mut shape = Vec::new();
        let (number, bytes) = ndarray::split(number, fixed, cell, &mut shape)?;
        Ok(((Some(number), shape), bytes))
    };
    let cells = cells.map(split).collect::<Result<Vec<_>>>()?;
    let Some((form, first)) =
        cells.first().filter(|first| cells.iter().all(|cell| cell.0 == first.0))
    else {
        let tensor = |((number, shape), bytes)| {
            Some(Tensor { number, shape, bytes: Buffer::from_slice_ref(bytes) })
        };
        return Ok(Values::Ragged(cells.into_iter().map(tensor).collect()));
    };
    let mut bytes = MutableBuffer::new(cells.len() * first.len());
    cells.iter().for_each(|cell| bytes.extend_from_slice(cell.1));
    let shape = [&[cells.len()], &form.1[..]].concat();
    Ok(Values::Stacked(Tensor { number: form.0, shape, bytes: bytes.into() }))
}

/// Copies rows of blocks into a batch of their own.
pub(super) fn gather<'a>(
    schema: &SchemaRef,
    rows: impl IntoIterator<Item = (&'a RecordBatch, usize)>,
) -> Result<RecordBatch> {
    let (mut blocks, mut indices) = (Vec::new(), HashMap::new());
    let pick = |(block, row)| {
        let index = indices.entry(std::ptr::from_ref(block)).or_insert_with(|| {
            blocks.push(block);
            blocks.len() - 1
        });
        (*index, row)
    };
    let picks: Vec<_> = rows.into_iter().map(pick).collect();
    if picks.is_empty() {
        return undictionaried(RecordBatch::new_empty(schema.clone()));
    }
    Ok(interleave_record_batch(&blocks, &picks)?)
}

/// Blocks have dictionaries of their own, which together might not fit the type of their keys.
pub(super) fn undictionaried(block: RecordBatch) -> Result<RecordBatch> {
    let is_plain = |array: &ArrayRef| plain_type(array.data_type()) == array.data_type();
    if block.columns().iter().all(is_plain) {
        return Ok(block);
    }
    let (mut fields, mut arrays) = (Vec::new(), Vec::new());
    for (field, array) in block.schema_ref().fields().iter().zip(block.columns()) {
        let plain = plain_type(field.data_type());
        fields.push(Field::clone(field).with_data_type(plain.clone()).with_nullable(true));
        arrays.push(arrow_cast::cast(array, plain)?);
    }
    let options = RecordBatchOptions::new().with_row_count(Some(block.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)?)
}
