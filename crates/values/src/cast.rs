//! Casts that keep every value. Arrow's own casts round, truncate and wrap without a word.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::*;
use arrow_buffer::OffsetBuffer;
use arrow_cast::{CastOptions, cast, cast_with_options};
use arrow_schema::{DataType, Field, FieldRef, Fields};

use crate::json::{Dialect, json_renderer};
use crate::render::unpacked;
use crate::views::short_strings;
use crate::{ByteRows, ColumnBuilder, ListRows, Result, ValueError, indices_by_name};
use crate::{excerpt, is_binary, is_json, list_item, plain_type, text_renderer, type_name};

/// The same values as `to`, or an error that names the first row that would change.
pub fn cast_exact(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if array.data_type() == to {
        return Ok(array.clone());
    }
    if array.logical_null_count() == array.len() {
        return Ok(new_null_array(to, array.len()));
    }
    if plain_type(to) != to {
        return strict(&cast_exact(array, plain_type(to))?, to);
    }
    let array = &unpacked(array)?;
    let from = array.data_type();
    let bytes = |data_type: &DataType| data_type.is_string() || is_binary(data_type);
    match (from, to) {
        _ if from == to => Ok(array.clone()),
        (DataType::Utf8View, DataType::Utf8)
            if let Some(strings) = short_strings(array.as_string_view()) =>
        {
            Ok(Arc::new(strings))
        }
        (DataType::Struct(_), DataType::Struct(fields)) => members(array.as_struct(), fields),
        (DataType::Map(..), DataType::Map(entries, sorted)) => {
            map(array.as_map(), entries, *sorted)
        }
        _ if list_item(from).is_some() && list_item(to).is_some() => list(array, to),
        _ if is_binary(from) && bytes(to) => checked(array, to, |cast| first_new_null(array, cast)),
        _ if bytes(from) && bytes(to) => strict(&strict(array, string_or_binary(to))?, to),
        _ if from.is_string() || (to.is_string() && !from.is_nested()) => through_text(array, to),
        _ if from.is_nested() || to.is_nested() || bytes(from) || bytes(to) => {
            Err(refused(from, to))
        }
        _ if from.is_integer() && to.is_integer() => {
            checked(array, to, |cast| first_new_null(array, cast))
        }
        // Adding or dropping a zone would turn a wall-clock time into an instant, or the reverse.
        (DataType::Timestamp(_, a), DataType::Timestamp(_, b)) if a.is_some() != b.is_some() => {
            Err(refused(from, to))
        }
        _ if to.is_floating() && from.is_numeric() && !from.is_floating() && !from.is_integer() => {
            decimal_to_float(array, to)
        }
        _ => checked(array, to, |cast| first_change(array, cast)),
    }
}

/// Like [`cast_exact`], and turns values into JSON text when only `to` is a JSON field.
pub fn cast_field(from: &Field, array: &ArrayRef, to: &Field) -> Result<ArrayRef> {
    if !is_json(to) || is_json(from) {
        return cast_exact(array, to.data_type());
    }
    let mut render = json_renderer(from, array, Dialect::Compact)?;
    rebuild(array, to, |row, text| render(row, text))
}

fn string_or_binary(to: &DataType) -> &DataType {
    if matches!(to, DataType::FixedSizeBinary(_)) { &DataType::Binary } else { to }
}

fn refused(from: &DataType, to: &DataType) -> ValueError {
    ValueError::new(format!("{} cannot become {}", type_name(from), type_name(to)))
}

fn strict(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

fn checked(
    array: &ArrayRef,
    to: &DataType,
    first_bad: impl Fn(&ArrayRef) -> Option<usize>,
) -> Result<ArrayRef> {
    let result = cast(array, to).map_err(|_| refused(array.data_type(), to))?;
    first_bad(&result).map_or(Ok(result), |row| Err(misfit(array, row, to)))
}

fn misfit(array: &ArrayRef, row: usize, to: &DataType) -> ValueError {
    let mut value = Vec::new();
    if let Some(rows) = ByteRows::of(array) {
        value.extend_from_slice(rows.get(row));
    } else if let Ok(mut render) = text_renderer(&unnamed(array.data_type()), array) {
        render(row, &mut value).ok();
    }
    ValueError::new(format!("{} does not fit {}", excerpt(&value), type_name(to))).at(row)
}

fn unnamed(data_type: &DataType) -> Field {
    Field::new("", data_type.clone(), true)
}

fn first_new_null(before: &ArrayRef, after: &ArrayRef) -> Option<usize> {
    let changed = after.null_count() > before.null_count();
    changed.then(|| (0..before.len()).find(|&row| after.is_null(row) && before.is_valid(row)))?
}

fn first_change(before: &ArrayRef, after: &ArrayRef) -> Option<usize> {
    let Ok(back) = cast(after, before.data_type()) else { return Some(0) };
    if &back == before {
        return None;
    }
    let number = |array: &ArrayRef| {
        let wide = cast(array, &DataType::Float64).ok().filter(|wide| wide.is_valid(0))?;
        Some(wide.as_primitive::<Float64Type>().value(0))
    };
    (0..before.len()).find(|&row| {
        let (a, b) = (before.slice(row, 1), back.slice(row, 1));
        // Equality is by bits, but zero keeps its value without its sign, and NaN without its payload.
        let same_float = || {
            number(&a).zip(number(&b)).is_some_and(|(a, b)| a == b || (a.is_nan() && b.is_nan()))
        };
        *a != *b && !(before.data_type().is_floating() && same_float())
    })
}

/// A decimal survives as a float if the float's shortest digits spell the same number.
fn decimal_to_float(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let floats = through_text(array, to)?;
    let changed = match through_text(&floats, array.data_type()) {
        Ok(back) => first_change(array, &back),
        Err(error) => Some(error.row.unwrap_or(0)),
    };
    changed.map_or(Ok(floats), |row| Err(misfit(array, row, to)))
}

fn through_text(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let mut render = text_renderer(&unnamed(array.data_type()), array)?;
    rebuild(array, &unnamed(to), |row, text| render(row, text))
}

fn rebuild(
    array: &ArrayRef,
    to: &Field,
    mut render: impl FnMut(usize, &mut Vec<u8>) -> Result<()>,
) -> Result<ArrayRef> {
    let mut builder = ColumnBuilder::new(to)?;
    let (nulls, mut text) = (array.logical_nulls(), Vec::new());
    for row in 0..array.len() {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            builder.push_null();
            continue;
        }
        text.clear();
        render(row, &mut text).and_then(|()| builder.push_text(&text)).map_err(|e| e.at(row))?;
    }
    builder.finish()
}

fn members(array: &StructArray, fields: &Fields) -> Result<ArrayRef> {
    let (given, wanted) = (indices_by_name(array.fields()), indices_by_name(fields));
    if let Some(extra) = array.fields().iter().find(|field| !wanted.contains_key(&**field.name())) {
        return Err(ValueError::new(format!("the member {:?} is not in the schema", extra.name())));
    }
    let columns = fields.iter().map(|to| match given.get(&**to.name()) {
        Some(&index) => cast_field(&array.fields()[index], array.column(index), to),
        None => Ok(new_null_array(to.data_type(), array.len())),
    });
    let (columns, nulls) = (columns.collect::<Result<_>>()?, array.nulls().cloned());
    Ok(Arc::new(StructArray::try_new_with_length(fields.clone(), columns, nulls, array.len())?))
}

fn map(array: &MapArray, entries: &FieldRef, sorted: bool) -> Result<ArrayRef> {
    let DataType::Struct(fields) = entries.data_type() else {
        return Err(refused(array.data_type(), entries.data_type()));
    };
    let pairs = array.entries().fields().iter().zip(array.entries().columns()).zip(fields);
    let columns = pairs.map(|((from, column), to)| cast_field(from, column, to));
    let columns = columns.collect::<Result<_>>().map_err(|error| ValueError::new(error.cause))?;
    let pairs = StructArray::try_new(fields.clone(), columns, None)?;
    let (offsets, nulls) = (array.offsets().clone(), array.nulls().cloned());
    Ok(Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, nulls, sorted)?))
}

fn list(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let (Some(from_item), Some(to_item)) = (list_item(array.data_type()), list_item(to)) else {
        return Err(refused(array.data_type(), to));
    };
    let large = strict(array, &DataType::LargeList(from_item.clone()))?;
    let rows = ListRows::of(&large).ok_or_else(|| refused(array.data_type(), to))?;
    let span = rows.span(0..array.len());
    let items = cast_field(from_item, &rows.values.slice(span.start, span.len()), to_item);
    let items = items.map_err(|error| {
        let holder = |item| (0..array.len()).find(|&row| rows.range(row).end > span.start + item);
        ValueError { row: error.row.and_then(holder), ..error }
    })?;
    let lengths = (0..array.len()).map(|row| rows.range(row).len());
    if let DataType::FixedSizeList(_, size) = to {
        let mut lengths = lengths.clone().enumerate();
        if let Some((row, found)) = lengths.find(|&(r, n)| n != *size as usize && array.is_valid(r))
        {
            return Err(ValueError::new(format!("the list has {found} items, not {size}")).at(row));
        }
    }
    let (offsets, nulls) = (OffsetBuffer::from_lengths(lengths), array.nulls().cloned());
    strict(&(Arc::new(LargeListArray::try_new(to_item.clone(), offsets, items, nulls)?) as _), to)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failing_row(array: impl Array + 'static, to: DataType) -> Option<usize> {
        cast_exact(&(Arc::new(array) as ArrayRef), &to).err().map(|error| error.row.unwrap())
    }

    #[test]
    fn a_cast_that_changes_a_value_names_its_row() {
        assert_eq!(failing_row(Int32Array::from(vec![1, 300]), DataType::UInt8), Some(1));
        assert_eq!(failing_row(Float64Array::from(vec![2.0, 1.5]), DataType::Int32), Some(1));
        assert_eq!(failing_row(Float64Array::from(vec![0.5, 0.1]), DataType::Float32), Some(1));
        assert_eq!(failing_row(Int64Array::from(vec![(1 << 53) + 1]), DataType::Float64), Some(0));
        assert_eq!(failing_row(Int64Array::from(vec![1, 2]), DataType::Boolean), Some(1));
        assert_eq!(failing_row(StringArray::from(vec!["1", "x"]), DataType::Int8), Some(1));
        assert_eq!(failing_row(BinaryArray::from(vec![&b"\xff"[..]]), DataType::Utf8), Some(0));
    }

    #[test]
    fn nan_and_negative_zero_keep_their_value() {
        assert_eq!(failing_row(Float64Array::from(vec![f64::NAN, -0.0]), DataType::Float32), None);
        assert_eq!(failing_row(Float64Array::from(vec![-0.0]), DataType::Int8), None);
    }
}
