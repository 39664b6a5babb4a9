//! A batch in the shapes that a trainer wants: numbers in dense tensors, wherever they fit one.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_buffer::{Buffer, MutableBuffer};
use arrow_schema::{Field, FieldRef};
use shardmill_mds::{ENCODING_KEY, Encoding, Number, ndarray};
use shardmill_values::{batch_weight, is_json};

use super::mapping::Mapping;
use super::quota::Cursor;
use crate::exec::Weigh;
use crate::tensor::{Layout, Tensor, Tensors};
use crate::{Error, Result, message};

/// Keeps the number of tiny batches that are made ahead in bounds.
pub(super) const LEAST_WEIGHT: usize = 128 << 10;

pub enum Values {
    /// Nothing else refers to their bytes, so the receiver may write to them.
    Tensors(Tensors),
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
    /// Whether this process is known to make no other in this loop.
    pub is_last: bool,
    /// For a mix, where it then stands.
    pub cursor: Option<Cursor>,
    /// The mapped files that it was copied from, and when that was done.
    pub mappings: (Vec<Arc<Mapping>>, u64),
    pub weight: usize,
}

impl Weigh for Batch {
    fn weight(&self) -> usize {
        self.weight
    }
}

impl Batch {
    /// The buffers of `rows` must be its own. The columns named in `lists` become no tensors.
    pub fn new(rows: &RecordBatch, end: u64, lists: Option<&BTreeSet<String>>) -> Result<Self> {
        let column = |(field, array): (&FieldRef, &ArrayRef)| {
            if lists.is_some_and(|lists| lists.contains(field.name())) {
                return Ok(Column { field: field.clone(), values: Values::Other(array.clone()) });
            }
            let values = values(field, array).map_err(|error| {
                let (name, cause) = (field.name(), error.message().clone());
                Error::data(message!["column {name:?}: ", cause, "; write the dataset again"])
            })?;
            Ok(Column { field: field.clone(), values })
        };
        let columns = rows.schema_ref().fields().iter().zip(rows.columns()).map(column);
        let weight = batch_weight(rows).max(LEAST_WEIGHT);
        let columns = columns.collect::<Result<_>>()?;
        Ok(Self {
            columns,
            end,
            is_last: false,
            cursor: None,
            mappings: Default::default(),
            weight,
        })
    }
}

impl Column {
    /// The encoding of a column of [`super::RawSamples`].
    pub fn stored_encoding(&self) -> Option<&str> {
        self.field.metadata().get(ENCODING_KEY).map(|text| &text[..])
    }

    /// The MDS encoding that its strings or bytes are still in.
    pub fn encoding(&self) -> Option<&str> {
        encoding(&self.field)
    }
}

pub(super) fn encoding(field: &Field) -> Option<&str> {
    let marked = || field.metadata().get(ENCODING_KEY).map(|text| &text[..]);
    if is_json(field) { Some("json") } else { marked().filter(|name| *name != "json") }
}

fn values(field: &Field, array: &ArrayRef) -> Result<Values> {
    if let Some(cells) = array.as_binary_opt::<i32>().filter(|cells| cells.null_count() == 0)
        && let Some(Ok(Encoding::NdArray { number, shape })) = encoding(field).map(str::parse)
    {
        return arrays(cells.iter().flatten(), number, shape.as_deref()).map(Values::Tensors);
    }
    let tensors = Tensors::of(field, array, Layout::ByValues);
    Ok(tensors.map_or_else(|| Values::Other(array.clone()), Values::Tensors))
}

/// From `ndarray` cells, each of which may state its own type and shape.
pub(super) fn arrays<'a>(
    cells: impl Iterator<Item = &'a [u8]>,
    number: Option<Number>,
    fixed: Option<&[usize]>,
) -> Result<Tensors> {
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
            Some(Tensor::new(number, shape, Buffer::from_slice_ref(bytes)))
        };
        return Ok(Tensors::Rows(cells.into_iter().map(tensor).collect()));
    };
    let mut bytes = MutableBuffer::new(cells.len() * first.len());
    cells.iter().for_each(|cell| bytes.extend_from_slice(cell.1));
    let shape = [&[cells.len()], &form.1[..]].concat();
    Ok(Tensors::Stacked(Tensor::new(form.0, shape, bytes.into())))
}
