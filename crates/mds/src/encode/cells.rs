//! The encoded values of one column, borrowed from Arrow wherever the bytes are the same.

use std::ops::Range;

use arrow_array::{Array, ArrayRef};
use arrow_buffer::Buffer;
use arrow_schema::{DataType, Field};
use shardmill_values::json::{Dialect, json_renderer};
use shardmill_values::{self as values, ByteRows, ListRows, cast_exact, is_binary, plain_type};

use crate::{Encoding, MdsError, Opaque, Result, ndarray};

pub(super) enum Cells {
    /// Values of one width, back to back.
    Packed {
        values: Buffer,
        width: usize,
    },
    Borrowed(ByteRows),
    Rendered(Rendered),
    /// A header for each row, then a run of the elements' bytes.
    Arrays {
        headers: Rendered,
        elements: Buffer,
        runs: Vec<Range<usize>>,
    },
}

pub(super) struct Rendered {
    data: Vec<u8>,
    bounds: Vec<usize>,
}

impl Rendered {
    pub fn new<E: Into<MdsError>>(
        rows: usize,
        mut render: impl FnMut(usize, &mut Vec<u8>) -> Result<(), E>,
    ) -> Result<Self> {
        let (mut data, mut bounds) = (Vec::new(), Vec::with_capacity(rows + 1));
        bounds.push(0);
        for row in 0..rows {
            render(row, &mut data).map_err(|error| error.into().at(row))?;
            bounds.push(data.len());
        }
        Ok(Self { data, bounds })
    }

    #[inline(always)]
    fn get(&self, row: usize) -> &[u8] {
        &self.data[self.bounds[row]..self.bounds[row + 1]]
    }
}

pub(super) fn unsuited(data_type: &DataType) -> MdsError {
    MdsError::new(format!("{} values do not suit the encoding", values::type_name(data_type)))
}

/// The bytes of a primitive array's own rows.
pub(super) fn value_bytes(array: &ArrayRef, width: usize) -> Buffer {
    let data = array.to_data();
    data.buffers()[0].slice_with_length(data.offset() * width, data.len() * width)
}

impl Cells {
    pub fn new(field: &Field, array: &ArrayRef, encoding: &Encoding) -> Result<Self> {
        let array = &arrow_cast::cast(array, plain_type(array.data_type()))?;
        let (data_type, rows) = (array.data_type(), array.len());
        let rendered = |render| Ok(Self::Rendered(Rendered::new(rows, render)?));
        let scalar = !data_type.is_nested() && !is_binary(data_type);
        match (encoding, ByteRows::of(array)) {
            (Encoding::Json, _) => rendered(json_renderer(field, array, Dialect::Python)?),
            // Such a column has no rows left: its nulls have been dropped or refused.
            _ if data_type.is_null() => rendered(values::text_renderer(field, array)?),
            (Encoding::Bytes, Some(rows)) => Ok(Self::Borrowed(rows)),
            (Encoding::Str, Some(rows)) if data_type.is_string() => Ok(Self::Borrowed(rows)),
            (Encoding::Str, Some(_)) => {
                let text =
                    cast_exact(&cast_exact(array, &DataType::LargeBinary)?, &DataType::LargeUtf8)?;
                Self::new(field, &text, encoding)
            }
            (Encoding::Str, None) => rendered(values::text_renderer(field, array)?),
            (Encoding::Int, _) if scalar => Self::numbers(array, &DataType::Int64),
            (Encoding::Number(number), _) if scalar => Self::numbers(array, number.data_type()),
            (Encoding::StrFloat, _) if scalar => {
                rendered(values::text_renderer(field, &cast_exact(array, &DataType::Float64)?)?)
            }
            (Encoding::StrInt | Encoding::StrDecimal, Some(cells)) if scalar => {
                let integer = *encoding == Encoding::StrInt;
                Self::checked(cells, rows, |cell| is_numeral(cell, integer), "a number")
            }
            (Encoding::StrInt, _) if scalar => {
                let whole = cast_exact(array, &DataType::Decimal256(76, 0))?;
                rendered(values::text_renderer(field, &whole)?)
            }
            (Encoding::StrDecimal, _) if data_type.is_numeric() => {
                let decimals = values::python_decimal_renderer(array);
                rendered(decimals.map_or_else(|| values::text_renderer(field, array), Ok)?)
            }
            (Encoding::NdArray { number, shape }, Some(cells)) if is_binary(data_type) => {
                let (shape, mut found) = (shape.as_deref(), Vec::new());
                let valid = |cell: &[u8]| ndarray::split(*number, shape, cell, &mut found).is_ok();
                Self::checked(cells, rows, valid, "an encoded ndarray")
            }
            (Encoding::NdArray { number, shape }, None) => {
                super::arrays::cells(field, array, *number, shape.as_deref())
            }
            (Encoding::Opaque(kind), Some(cells)) if is_binary(data_type) => {
                let expected = match kind {
                    Opaque::Jpeg | Opaque::Png => "an image file",
                    Opaque::Pil => "raw pixels (image files take jpeg or png)",
                    _ => "in that encoding already",
                };
                Self::checked(cells, rows, |cell| kind.frames(cell), expected)
            }
            (Encoding::Opaque(kind), None) => Self::image_lists(array, *kind),
            _ => Err(unsuited(data_type)),
        }
    }

    fn numbers(array: &ArrayRef, to: &DataType) -> Result<Self> {
        let width = to.primitive_width().ok_or_else(|| unsuited(to))?;
        // A date or time becomes its count of units.
        let counts = match array.data_type().primitive_width() {
            _ if !array.data_type().is_temporal() => array.clone(),
            Some(4) => arrow_cast::cast(array, &DataType::Int32)?,
            _ => arrow_cast::cast(array, &DataType::Int64)?,
        };
        let numbers = match counts.data_type() {
            DataType::Boolean => arrow_cast::cast(&counts, to)?,
            _ => cast_exact(&counts, to)?,
        };
        Ok(Self::Packed { values: value_bytes(&numbers, width), width })
    }

    fn checked(
        cells: ByteRows,
        rows: usize,
        mut valid: impl FnMut(&[u8]) -> bool,
        expected: &str,
    ) -> Result<Self> {
        match (0..rows).find(|&row| !valid(cells.get(row))) {
            Some(row) => {
                let value = values::excerpt(cells.get(row));
                Err(MdsError::new(format!("{value:?} is not {expected}")).at(row))
            }
            None => Ok(Self::Borrowed(cells)),
        }
    }

    fn image_lists(array: &ArrayRef, kind: Opaque) -> Result<Self> {
        let parts = ListRows::of(array).and_then(|lists| {
            let images =
                ByteRows::of(&lists.values).filter(|_| is_binary(lists.values.data_type()));
            Some((images?, kind.list_header()?, lists))
        });
        let (images, words, lists) = parts.ok_or_else(|| unsuited(array.data_type()))?;
        let render = |row, out: &mut Vec<u8>| {
            let range = lists.range(row);
            if words == 1 && range.is_empty() {
                return Err(MdsError::new("the reference reader rejects an empty jpeg_array"));
            }
            if kind == Opaque::PilList
                && !range.clone().all(|at| Opaque::Pil.frames(images.get(at)))
            {
                return Err(MdsError::new("the list holds bytes that are not in the pil encoding"));
            }
            out.resize(out.len() + 4 * (words - 1), 0);
            out.extend((range.len() as u32).to_le_bytes());
            out.extend(range.clone().flat_map(|at| (images.get(at).len() as u32).to_le_bytes()));
            range.for_each(|at| out.extend_from_slice(images.get(at)));
            Ok(())
        };
        Ok(Self::Rendered(Rendered::new(array.len(), render)?))
    }

    pub fn packed(&self) -> Option<&[u8]> {
        match self {
            Self::Packed { values, .. } => Some(values),
            _ => None,
        }
    }

    /// Visits each row's value, which is a prefix and a body.
    #[inline(always)]
    pub fn each(&self, rows: Range<usize>, mut visit: impl FnMut(usize, &[u8], &[u8])) {
        match self {
            Self::Packed { values, width } => {
                rows.for_each(|row| visit(row, &[], &values[row * width..][..*width]));
            }
            Self::Borrowed(cells) => rows.for_each(|row| visit(row, &[], cells.get(row))),
            Self::Rendered(cells) => rows.for_each(|row| visit(row, &[], cells.get(row))),
            Self::Arrays { headers, elements, runs } => {
                rows.for_each(|row| visit(row, headers.get(row), &elements[runs[row].clone()]));
            }
        }
    }
}

/// Whether Python's `int` or `Decimal` would read the text.
fn is_numeral(text: &[u8], integer: bool) -> bool {
    if !integer {
        return str::from_utf8(text)
            .is_ok_and(|text| text.parse::<f64>().is_ok() || text == "sNaN");
    }
    let digits = text.strip_prefix(b"-").or_else(|| text.strip_prefix(b"+")).unwrap_or(text);
    !digits.is_empty() && digits.iter().all(u8::is_ascii_digit)
}
