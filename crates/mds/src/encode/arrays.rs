//! Lists of numbers, nested or not, as `ndarray` values.

use std::ops::Range;

use arrow_array::{Array, ArrayRef};
use arrow_schema::{DataType, Field};
use shardmill_values::{ListRows, cast_exact, list_item};

use super::cells::{Cells, Rendered, unsuited, value_bytes};
use crate::plan::fixed_shape;
use crate::{MdsError, Number, Result, ndarray};

pub(super) fn cells(
    field: &Field,
    array: &ArrayRef,
    number: Option<Number>,
    fixed: Option<&[usize]>,
) -> Result<Cells> {
    let (mut levels, mut leaves, mut span) = (Vec::new(), array.clone(), 0..array.len());
    while let Some(item) = list_item(leaves.data_type()) {
        if matches!(leaves.data_type(), DataType::ListView(_) | DataType::LargeListView(_)) {
            leaves = arrow_cast::cast(&leaves, &DataType::LargeList(item.clone()))?;
        }
        let level = ListRows::of(&leaves).ok_or_else(|| unsuited(array.data_type()))?;
        (leaves, span) = (level.values.clone(), level.span(span));
        levels.push(level);
    }
    let leaf_type = leaves.data_type();
    let stored = number.or(Number::of(leaf_type)).filter(|_| (1..64).contains(&levels.len()));
    let numeric = leaf_type.is_numeric() || matches!(leaf_type, DataType::Boolean | DataType::Null);
    let stored = stored.filter(|_| numeric).ok_or_else(|| unsuited(array.data_type()))?;

    let leaves_of = |row: usize| levels.iter().fold(row..row + 1, |rows, level| level.span(rows));
    let elements = cast_exact(&leaves.slice(span.start, span.len()), stored.data_type());
    let elements = elements.map_err(|error| {
        let holder = |leaf| (0..array.len()).find(|&row| leaves_of(row).end > span.start + leaf);
        MdsError { row: error.row.and_then(holder), ..error.into() }
    })?;

    let tensor = fixed_shape(field).map(|(_, shape)| shape);
    let (mut runs, mut shape) = (Vec::with_capacity(array.len()), Vec::new());
    let headers = Rendered::new(array.len(), |row, out| {
        let leaves = measure(&levels, row, &mut shape)?;
        let shape = tensor.as_ref().unwrap_or(&shape);
        let start = leaves.start.saturating_sub(span.start) * stored.width();
        runs.push(start..start + leaves.len() * stored.width());
        out.extend(number.is_none().then(|| stored.code()));
        match fixed {
            None => ndarray::write_shape(shape, out),
            // A flat list may fill a shape.
            Some(fixed) if fixed == shape || *shape == [fixed.iter().product::<usize>()] => {}
            Some(fixed) => {
                return Err(MdsError::new(format!("the shape is {shape:?}, not {fixed:?}")));
            }
        }
        Ok(())
    })?;
    Ok(Cells::Arrays { headers, elements: value_bytes(&elements, stored.width()), runs })
}

/// Finds a row's shape and returns where its elements lie.
fn measure(levels: &[ListRows], row: usize, shape: &mut Vec<usize>) -> Result<Range<usize>> {
    shape.clear();
    let mut rows = row..row + 1;
    for level in levels {
        let mut lengths = rows.clone().map(|row| level.range(row).len());
        let length = lengths.next().unwrap_or(0);
        if lengths.any(|other| other != length) {
            return Err(MdsError::new("the inner lists differ in length, so they are no array"));
        }
        shape.push(length);
        rows = level.span(rows);
    }
    Ok(rows)
}
