//! MDS samples to Arrow batches.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::*;
use arrow_buffer::{Buffer, MutableBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use shardmill_values::{self as values, ColumnBuilder, cast_exact, is_binary, plain_type};

use crate::plan::{default_encoding, fixed_shape};
use crate::{Column, ENCODING_KEY, Encoding, MdsError, Number, Result};
use crate::{is_media, ndarray, split_sample};

/// The Arrow field for a column that no schema describes. `flat` tells whether the values of an
/// `ndarray:T` have one axis; if not, they stay encoded, as do images and pickles.
pub fn natural_field(column: &Column, flat: bool) -> Field {
    let field = |data_type| Field::new(&column.name, data_type, true);
    let item = |number: &Number| Arc::new(Field::new_list_field(number.data_type().clone(), true));
    let field = match &column.encoding {
        Encoding::Json => values::json_field(&column.name),
        Encoding::Str | Encoding::StrInt | Encoding::StrDecimal => field(DataType::Utf8),
        Encoding::StrFloat => field(DataType::Float64),
        Encoding::Int => field(DataType::Int64),
        Encoding::Number(number) => field(number.data_type().clone()),
        Encoding::NdArray { number: Some(number), shape: Some(shape) } => {
            let count = shape.iter().product::<usize>() as i32;
            let list = field(DataType::FixedSizeList(item(number), count));
            if shape.len() == 1 { list } else { values::tensor_field(list, shape) }
        }
        Encoding::NdArray { number: Some(number), .. } if flat => {
            field(DataType::List(item(number)))
        }
        Encoding::Bytes | Encoding::NdArray { .. } | Encoding::Opaque(_) => field(DataType::Binary),
    };
    if default_encoding(&field) == column.encoding {
        return field;
    }
    let metadata = field.metadata().clone().with(ENCODING_KEY, &column.spelling);
    field.with_metadata(metadata)
}

/// Turns the samples of shards with the same columns into batches of one schema.
pub struct Decoder {
    columns: Vec<Column>,
    /// The index of the first column of each name.
    indices: HashMap<String, usize>,
    schema: SchemaRef,
}

impl Decoder {
    /// Every field of `schema` must have its column, and may leave columns out.
    pub fn new(columns: Vec<Column>, schema: SchemaRef) -> Result<Self> {
        let indices =
            columns.iter().enumerate().rev().map(|(at, column)| (column.name.clone(), at));
        let decoder = Self { indices: indices.collect(), columns, schema };
        decoder.decode(std::iter::empty())?;
        Ok(decoder)
    }

    /// The schema of columns that no schema describes, judging array shapes by one sample.
    pub fn natural_schema(columns: &[Column], sample: Option<&[u8]>) -> Result<Schema> {
        let (mut flat, mut shape) = (vec![true; columns.len()], Vec::new());
        if let Some(sample) = sample {
            split_sample(columns, sample, |index, cell| {
                if let Encoding::NdArray { number, shape: None } = columns[index].encoding {
                    flat[index] =
                        ndarray::split(number, None, cell, &mut shape).is_ok() && shape.len() == 1;
                }
            })?;
        }
        let fields = columns.iter().zip(flat).map(|(column, flat)| natural_field(column, flat));
        Ok(Schema::new(fields.collect::<Vec<_>>()))
    }

    pub fn decode<'a>(
        &self,
        samples: impl ExactSizeIterator<Item = &'a [u8]>,
    ) -> Result<RecordBatch> {
        self.decode_noting(samples, &mut Vec::new())
    }

    /// Adds to `altered` each `json` column whose type has not given back its values as written.
    pub fn decode_noting<'a>(
        &self,
        samples: impl ExactSizeIterator<Item = &'a [u8]>,
        altered: &mut Vec<String>,
    ) -> Result<RecordBatch> {
        let rows = samples.len();
        let mut cells: Vec<_> = self.columns.iter().map(|_| Vec::with_capacity(rows)).collect();
        for (row, sample) in samples.enumerate() {
            split_sample(&self.columns, sample, |index, cell| cells[index].push(cell))
                .map_err(|error| error.at(row))?;
        }
        let arrays = self.schema.fields().iter().map(|field| self.array(field, &cells, altered));
        let (arrays, options) = (arrays.collect::<Result<_>>()?, RecordBatchOptions::new());
        let options = options.with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options)?)
    }

    fn array(
        &self,
        field: &Field,
        cells: &[Vec<&[u8]>],
        altered: &mut Vec<String>,
    ) -> Result<ArrayRef> {
        let name = field.name();
        let index = self.indices.get(name).copied();
        let index = index.ok_or_else(|| MdsError::new("the shard lacks it").in_column(name))?;
        let encoding = &self.columns[index].encoding;
        match field.data_type() {
            DataType::Struct(members)
                if is_media(field.data_type()) && *encoding != Encoding::Json =>
            {
                let parts = members.iter().map(|member| {
                    let suffix = if member.name() == "path" { ".path" } else { "" };
                    self.array(
                        &Field::clone(member).with_name(format!("{name}{suffix}")),
                        cells,
                        altered,
                    )
                });
                Ok(Arc::new(StructArray::try_new(
                    members.clone(),
                    parts.collect::<Result<_>>()?,
                    None,
                )?))
            }
            _ => column(field, encoding, &cells[index], altered)
                .map_err(|error| error.in_column(name)),
        }
    }
}

fn column(
    field: &Field,
    encoding: &Encoding,
    cells: &[&[u8]],
    altered: &mut Vec<String>,
) -> Result<ArrayRef> {
    let wanted = field.data_type();
    let array = match encoding {
        Encoding::Json => return parsed(field, cells, ColumnBuilder::push_document, altered),
        _ if is_binary(plain_type(wanted)) => binary(cells)?,
        Encoding::Bytes | Encoding::Opaque(_) => binary(cells)?,
        Encoding::Str | Encoding::StrInt | Encoding::StrFloat | Encoding::StrDecimal => {
            return parsed(field, cells, ColumnBuilder::push_text, altered);
        }
        Encoding::Int => numbers(&DataType::Int64, cells)?,
        Encoding::Number(number) => numbers(number.data_type(), cells)?,
        Encoding::NdArray { number: Some(number), shape: Some(shape) } => {
            let count = shape.iter().product::<usize>();
            let fits =
                fixed_shape(field).is_some_and(|(_, axes)| axes.iter().product::<usize>() == count);
            let item = Arc::new(Field::new_list_field(number.data_type().clone(), true));
            let flat = DataType::FixedSizeList(item, count as i32);
            nest(numbers(number.data_type(), cells)?, if fits { wanted } else { &flat })?
        }
        Encoding::NdArray { number: Some(number), shape: None } => lists(*number, cells)?,
        Encoding::NdArray { number: None, .. } => binary(cells)?,
    };
    Ok(cast_exact(&array, wanted)?)
}

fn parsed(
    field: &Field,
    cells: &[&[u8]],
    push: impl Fn(&mut ColumnBuilder, &[u8]) -> values::Result<()>,
    altered: &mut Vec<String>,
) -> Result<ArrayRef> {
    let mut builder = ColumnBuilder::new(field)?;
    builder.reserve_text(cells.iter().map(|cell| cell.len()).sum());
    for (row, cell) in cells.iter().enumerate() {
        push(&mut builder, cell).map_err(|error| error.at(row))?;
    }
    altered.extend(builder.has_altered().then(|| field.name().clone()));
    builder.finish().map_err(|error| {
        match cells.iter().position(|cell| simdutf8::basic::from_utf8(cell).is_err()) {
            Some(row) => MdsError::new("the text is not UTF-8").at(row),
            None => error.into(),
        }
    })
}

fn joined(cells: &[&[u8]]) -> Buffer {
    let mut buffer = MutableBuffer::new(cells.iter().map(|cell| cell.len()).sum());
    cells.iter().for_each(|cell| buffer.extend_from_slice(cell));
    buffer.into()
}

fn offsets(lengths: impl Iterator<Item = usize> + Clone) -> Result<OffsetBuffer<i32>> {
    match i32::try_from(lengths.clone().sum::<usize>()) {
        Ok(_) => Ok(OffsetBuffer::from_lengths(lengths)),
        Err(_) => Err(MdsError::new("a value of over 2 GiB does not fit an Arrow array")),
    }
}

fn binary(cells: &[&[u8]]) -> Result<ArrayRef> {
    let offsets = offsets(cells.iter().map(|cell| cell.len()))?;
    Ok(Arc::new(BinaryArray::try_new(offsets, joined(cells), None)?))
}

fn numbers(data_type: &DataType, cells: &[&[u8]]) -> Result<ArrayRef> {
    let buffer = joined(cells);
    let count = buffer.len() / data_type.primitive_width().unwrap_or(1);
    let data = new_empty_array(data_type).into_data().into_builder();
    Ok(make_array(data.len(count).buffers(vec![buffer]).build()?))
}

/// Wraps flat elements in the fixed-size lists of `data_type`.
fn nest(elements: ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    let DataType::FixedSizeList(item, size) = data_type else {
        return Ok(cast_exact(&elements, data_type)?);
    };
    let items = nest(elements, item.data_type())?;
    Ok(Arc::new(FixedSizeListArray::try_new(item.clone(), *size, items, None)?))
}

fn lists(number: Number, cells: &[&[u8]]) -> Result<ArrayRef> {
    let mut shape = Vec::new();
    let bodies = cells.iter().enumerate().map(|(row, cell)| {
        let (_, body) =
            ndarray::split(Some(number), None, cell, &mut shape).map_err(|e| e.at(row))?;
        if shape.len() != 1 {
            return Err(MdsError::new(format!(
                "an array of shape {shape:?} follows arrays of one axis; give the column the type \
                 binary in a schema, to read each array as it is stored"
            ))
            .at(row));
        }
        Ok(body)
    });
    let bodies = bodies.collect::<Result<Vec<_>>>()?;
    let offsets = offsets(bodies.iter().map(|body| body.len() / number.width()))?;
    let item = Arc::new(Field::new_list_field(number.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(item, offsets, numbers(number.data_type(), &bodies)?, None)?))
}
