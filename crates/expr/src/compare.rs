//! Comparisons. NaN equals itself and is greater than every number, and the two zeros are equal.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_arith::boolean::or_kleene;
use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type};
use arrow_array::{Array, BooleanArray};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_ord::cmp;
use arrow_schema::DataType;
use shardmill_values::ByteRows;

use crate::coerce;
use crate::error::Result;
use crate::tree::{Comparison, wrong_type};
use crate::value::Value;

/// With more constants than this, a set is faster than a comparison for each.
const FEW_CHOICES: usize = 8;

/// Arrow orders floats by their bits, so each value must have one spelling.
fn canonical(value: Value) -> Value {
    match value.data_type() {
        DataType::Float32 => {
            let one = |it: f32| if it.is_nan() { f32::NAN } else { it + 0.0 };
            value.with(Arc::new(
                value.array.as_primitive::<Float32Type>().unary::<_, Float32Type>(one),
            ))
        }
        DataType::Float64 => {
            let one = |it: f64| if it.is_nan() { f64::NAN } else { it + 0.0 };
            value.with(Arc::new(
                value.array.as_primitive::<Float64Type>().unary::<_, Float64Type>(one),
            ))
        }
        _ => value,
    }
}

pub fn compare(how: Comparison, left: &Value, right: &Value) -> Result<Value> {
    let (left, right) = coerce::pair(left, right)?;
    if left.data_type().is_nested() {
        return Err(wrong_type("a single value, such as a field of it,", left.data_type()));
    }
    let kernel = match how {
        Comparison::Equal => cmp::eq,
        Comparison::Unequal => cmp::neq,
        Comparison::Less => cmp::lt,
        Comparison::AtMost => cmp::lt_eq,
        Comparison::Greater => cmp::gt,
        Comparison::AtLeast => cmp::gt_eq,
        Comparison::Distinct => cmp::distinct,
    };
    let is_constant = left.is_constant && right.is_constant;
    Ok(Value::new(Arc::new(kernel(&canonical(left), &canonical(right))?), is_constant))
}

/// The bytes of each row, which are equal for equal values.
fn row_bytes(value: &Value) -> Option<Box<dyn Fn(usize) -> Vec<u8>>> {
    if let Some(rows) = ByteRows::of(&value.array) {
        return Some(Box::new(move |row| rows.get(row).to_vec()));
    }
    let (width, data) = (value.data_type().primitive_width()?, value.array.to_data());
    Some(Box::new(move |row| data.buffers()[0][(data.offset() + row) * width..][..width].to_vec()))
}

/// `values` are the subject and then the choices.
pub fn is_in(values: &[Value], rows: usize) -> Result<BooleanArray> {
    let (subject, choices) = (&values[0], &values[1..]);
    if choices.len() > FEW_CHOICES
        && !subject.is_constant
        && choices.iter().all(|it| it.is_constant)
    {
        let values = Vec::from_iter(coerce::unified(values)?.into_iter().map(canonical));
        if let Some(own) = row_bytes(&values[0]) {
            let known = values[1..].iter().filter(|choice| choice.array.is_valid(0));
            let set = HashSet::<Vec<u8>>::from_iter(known.filter_map(|it| Some(row_bytes(it)?(0))));
            let found = BooleanBuffer::collect_bool(rows, |row| set.contains(&own(row)));
            let has_null = values[1..].iter().any(|choice| choice.array.is_null(0));
            let is_sure = has_null.then(|| NullBuffer::new(found.clone()));
            return Ok(BooleanArray::new(
                found,
                NullBuffer::union(values[0].array.nulls(), is_sure.as_ref()),
            ));
        }
    }
    choices.iter().try_fold(
        BooleanArray::new(BooleanBuffer::new_unset(rows), None),
        |any, choice| {
            Ok(or_kleene(&any, &compare(Comparison::Equal, subject, choice)?.truth(rows)?)?)
        },
    )
}
