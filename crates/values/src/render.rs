//! Values as plain text. The type is looked at once per array, not once per row.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::{ArrowNativeType, ScalarBuffer, i256};
use arrow_schema::{DataType, Field};
use base64::Engine;

use crate::decimal::{self, Notation};
use crate::json::{Dialect, json_renderer};
use crate::temporal::Temporal;
use crate::{Result, ValueError, float, integer, is_as_written, plain_type, type_name};

/// Appends the value in a row to a buffer.
pub type Render = Box<dyn RenderRows>;

pub trait RenderRows: FnMut(usize, &mut Vec<u8>) -> Result<()> {
    /// Appends a row for each of `ends`, from `first` on, and notes there where it ends in `out`.
    fn render_rows(&mut self, first: usize, out: &mut Vec<u8>, ends: &mut [usize]) -> Result<()>;
}

impl<F: FnMut(usize, &mut Vec<u8>) -> Result<()>> RenderRows for F {
    fn render_rows(&mut self, first: usize, out: &mut Vec<u8>, ends: &mut [usize]) -> Result<()> {
        for (row, end) in (first..).zip(ends) {
            self(row, out).map_err(|error| error.at(row))?;
            *end = out.len();
        }
        Ok(())
    }
}

/// Borrows the bytes in a row of any string or binary array.
pub struct ByteRows(Rows);

enum Rows {
    Small(arrow_array::BinaryArray),
    Large(arrow_array::LargeBinaryArray),
    View(arrow_array::BinaryViewArray),
    Fixed(arrow_array::FixedSizeBinaryArray),
}

impl ByteRows {
    pub fn of(array: &dyn Array) -> Option<Self> {
        Some(Self(match array.data_type() {
            DataType::Utf8 => Rows::Small(array.as_string::<i32>().clone().into()),
            DataType::Binary => Rows::Small(array.as_binary().clone()),
            DataType::LargeUtf8 => Rows::Large(array.as_string::<i64>().clone().into()),
            DataType::LargeBinary => Rows::Large(array.as_binary().clone()),
            DataType::Utf8View => Rows::View(array.as_string_view().clone().to_binary_view()),
            DataType::BinaryView => Rows::View(array.as_binary_view().clone()),
            DataType::FixedSizeBinary(_) => Rows::Fixed(array.as_fixed_size_binary().clone()),
            _ => return None,
        }))
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> &[u8] {
        match &self.0 {
            Rows::Small(array) => array.value(row),
            Rows::Large(array) => array.value(row),
            Rows::View(array) => array.value(row),
            Rows::Fixed(array) => array.value(row),
        }
    }
}

/// The array with any dictionary or run-end encoding undone.
pub(crate) fn unpacked(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(arrow_cast::cast(array, plain_type(array.data_type()))?)
}

fn each<T: ArrowNativeType>(
    array: &dyn Array,
    write: impl Fn(T, &mut Vec<u8>) + 'static,
) -> Render {
    let data = array.to_data();
    let values = ScalarBuffer::<T>::new(data.buffers()[0].clone(), data.offset(), data.len());
    Box::new(
        #[inline(always)]
        move |row, out| {
            write(values[row], out);
            Ok(())
        },
    )
}

fn integers<T: ArrowNativeType + Into<i128>>(array: &dyn Array) -> Render {
    each(
        array,
        #[inline(always)]
        |value: T, out| integer::write(value.into(), out),
    )
}

/// Floats widened to 64 bits, as Python sees them.
pub(crate) fn doubles(array: &ArrayRef, specials: float::Specials) -> Result<Render> {
    let wide = arrow_cast::cast(array, &DataType::Float64)?;
    Ok(each(
        &wide,
        #[inline(always)]
        move |value: f64, out| float::write(value, specials, out),
    ))
}

/// Floats in the fewest digits that read back at their own width.
pub(crate) fn floats(array: &ArrayRef, specials: float::Specials) -> Result<Render> {
    match array.data_type() {
        DataType::Float32 => Ok(each(
            array,
            #[inline(always)]
            move |v: f32, out| float::write(v, specials, out),
        )),
        _ => doubles(array, specials),
    }
}

fn decimals(array: &dyn Array, notation: Notation) -> Option<Render> {
    let write =
        move |value: i256, scale: i8, out: &mut _| decimal::write(value, scale, notation, out);
    Some(match *array.data_type() {
        DataType::Decimal32(_, s) => each(array, move |v: i32, out| write(v.into(), s, out)),
        DataType::Decimal64(_, s) => each(array, move |v: i64, out| write(v.into(), s, out)),
        DataType::Decimal128(_, s) => {
            each(array, move |v: i128, out| write(i256::from_i128(v), s, out))
        }
        DataType::Decimal256(_, s) => each(array, move |v: i256, out| write(v, s, out)),
        _ => return None,
    })
}

/// Decimals as `str(decimal.Decimal)` spells them; `None` for another type.
pub fn python_decimal_renderer(array: &dyn Array) -> Option<Render> {
    decimals(array, Notation::Python)
}

/// Renders rows that are not null: strings as they are, binary as base64, nesting as JSON.
pub fn text_renderer(field: &Field, array: &ArrayRef) -> Result<Render> {
    use DataType::*;
    if is_as_written(field) {
        return json_renderer(field, array, Dialect::Compact);
    }
    let array = &unpacked(array)?;
    if let Some(render) = decimals(array, Notation::Plain) {
        return Ok(render);
    }
    if let Some(kind) = Temporal::of(array.data_type()) {
        return Ok(match array.data_type().primitive_width() {
            Some(4) => each(array, move |value: i32, out| kind.write(value.into(), out)),
            _ => each(array, move |value: i64, out| kind.write(value, out)),
        });
    }
    if let Some(rows) = ByteRows::of(array) {
        let write = if array.data_type().is_string() { write_verbatim } else { write_base64 };
        return Ok(Box::new(move |row, out| write(rows.get(row), out)));
    }
    Ok(match array.data_type() {
        Null => Box::new(|_, _| Ok(())),
        Boolean => {
            let values = array.as_boolean().values().clone();
            Box::new(move |row, out| {
                write_verbatim(if values.value(row) { b"true" } else { b"false" }, out)
            })
        }
        Int8 => integers::<i8>(array),
        Int16 => integers::<i16>(array),
        Int32 => integers::<i32>(array),
        Int64 => integers::<i64>(array),
        UInt8 => integers::<u8>(array),
        UInt16 => integers::<u16>(array),
        UInt32 => integers::<u32>(array),
        UInt64 => integers::<u64>(array),
        Float16 | Float32 | Float64 => floats(array, float::TEXT)?,
        Struct(_) | Map(..) => json_renderer(field, array, Dialect::Compact)?,
        other if crate::list_item(other).is_some() => {
            json_renderer(field, array, Dialect::Compact)?
        }
        other => return Err(ValueError::new(format!("{} has no text form", type_name(other)))),
    })
}

fn write_verbatim(bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
    out.extend_from_slice(bytes);
    Ok(())
}

fn write_base64(bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
    let start = out.len();
    out.resize(start + bytes.len().div_ceil(3) * 4, 0);
    let written = base64::prelude::BASE64_STANDARD.encode_slice(bytes, &mut out[start..]);
    written.map(drop).map_err(|error| ValueError::new(error.to_string()))
}
