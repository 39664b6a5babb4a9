//! A batch in the shapes that a trainer wants: numbers in dense tensors, wherever they fit one.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_buffer::{Buffer, MutableBuffer};
use arrow_schema::{DataType, Field, FieldRef};
use shardmill_mds::{ENCODING_KEY, Encoding, Number, fixed_shape, ndarray};
use shardmill_values::{ListRows, batch_weight, is_json, list_item};

use crate::exec::Weigh;
use crate::{Error, Result, message};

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

pub(super) struct Batch {
    pub columns: Vec<Column>,
    /// The rows of the epoch that all ranks have had after this batch.
    pub end: u64,
    weight: usize,
}

impl Weigh for Batch {
    fn weight(&self) -> usize {
        self.weight
    }
}

impl Batch {
    /// The buffers of `rows` must be its own.
    pub fn new(rows: &RecordBatch, end: u64) -> Result<Self> {
        let column = |(field, array): (&FieldRef, &ArrayRef)| {
            let values = values(field, array).map_err(|error| {
                let (name, cause) = (field.name(), error.message().clone());
                Error::data(message!["column {name:?}: ", cause, "; write the dataset again"])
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
    if is_permuted(field) {
        return Ok(Values::Other(array.clone()));
    }
    let fixed = fixed_shape(field).map(|(_, shape)| shape);
    let shaped = |mut tensor: Tensor, outer_axes: usize| {
        if let Some(shape) = &fixed {
            tensor.shape.splice(outer_axes.., shape.iter().copied());
        }
        tensor
    };
    if let Some(tensor) = dense(array) {
        return Ok(Values::Stacked(shaped(tensor, 1)));
    }
    let rows = list_rows(array).and_then(|lists| {
        let row = |row| match lists.range(row) {
            _ if array.is_null(row) => Some(None),
            range => {
                dense(&lists.values.slice(range.start, range.len())).map(|row| Some(shaped(row, 0)))
            }
        };
        (0..array.len()).map(row).collect()
    });
    Ok(rows.map_or_else(|| Values::Other(array.clone()), Values::Ragged))
}

/// Whether these are Arrow tensors whose axes are stored in another order than they are meant in.
fn is_permuted(field: &Field) -> bool {
    let order = || {
        let mut parameters: serde_json::Value =
            serde_json::from_str(field.extension_type_metadata()?).ok()?;
        serde_json::from_value::<Vec<usize>>(parameters.get_mut("permutation")?.take()).ok()
    };
    order().is_some_and(|axes| !axes.is_sorted())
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
