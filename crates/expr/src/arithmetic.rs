//! Arithmetic on numbers, dates and times. Integers and decimals never wrap around.

use std::sync::Arc;

use arrow_arith::numeric;
use arrow_schema::DataType::{self, *};
use arrow_schema::{ArrowError, TimeUnit};
use shardmill_values::type_name;

use crate::cast::cast;
use crate::error::{Fault, Result};
use crate::tree::{Comparison, Operation};
use crate::value::Value;
use crate::{coerce, compare, nested};

/// JSON counts as a number here.
pub fn as_number(value: &Value) -> Result<Value> {
    if value.is_json { nested::json_as(value, &Float64) } else { Ok(value.clone()) }
}

pub fn apply(how: Operation, left: &Value, right: &Value) -> Result<Value> {
    let (left, right) = (&as_number(left)?, &as_number(right)?);
    let to = |value: &Value, data_type: &DataType| cast(value, data_type, false);
    let is_step = matches!(how, Operation::Add | Operation::Subtract);
    let is_number = |it: &DataType| it.is_numeric() || it.is_null();
    let refused = || {
        let [a, b] = [left, right].map(|value| type_name(value.data_type()));
        Fault::new(format!(
            "there is no such arithmetic for {a} and {b}; cast them, or join text with ||"
        ))
    };
    let (a, b) = match (left.data_type(), right.data_type()) {
        (Null, Null) => (to(left, &Int64)?, to(right, &Int64)?),
        (a, b) if is_number(a) && is_number(b) => match coerce::pair(left, right)? {
            (a, b) if how == Operation::Divide && !a.data_type().is_floating() => {
                (to(&a, &Float64)?, to(&b, &Float64)?)
            }
            both => both,
        },
        (Date32 | Date64, days) if days.is_integer() && is_step => {
            let start = to(&to(left, &Date32)?, &Int32)?;
            return to(&apply(how, &start, &to(right, &Int32)?)?, &Date32);
        }
        (Date32 | Date64, Date32 | Date64) if how == Operation::Subtract => {
            let days = |date| to(&to(&to(date, &Date32)?, &Int32)?, &Int64);
            (days(left)?, days(right)?)
        }
        (Date32 | Date64, Interval(_) | Duration(_)) if is_step => {
            return apply(how, &to(left, &Timestamp(TimeUnit::Microsecond, None))?, right);
        }
        (Timestamp(unit, _), Duration(_)) if is_step => {
            (left.clone(), to(right, &Duration(*unit))?)
        }
        (Timestamp(..), Interval(_)) if is_step => (left.clone(), right.clone()),
        (a, b) if a.is_temporal() && b.is_temporal() && is_step => {
            coerce::pair(left, right).map_err(|_| refused())?
        }
        _ => return Err(refused()),
    };
    let result = match how {
        Operation::Add => numeric::add(&a, &b),
        Operation::Subtract => numeric::sub(&a, &b),
        Operation::Multiply => numeric::mul(&a, &b),
        Operation::Divide => numeric::div(&a, &b),
        Operation::DivideWhole => numeric::div(&a, &without_zeros(&b)?),
        Operation::Remainder => numeric::rem(&a, &without_zeros(&b)?),
    };
    let array = result.map_err(|error| match error {
        ArrowError::InvalidArgumentError(_) => refused(),
        other => other.into(),
    })?;
    Ok(Value::new(array, a.is_constant && b.is_constant))
}

/// An integer that is divided by zero gives null.
fn without_zeros(divisor: &Value) -> Result<Value> {
    if divisor.data_type().is_floating() {
        return Ok(divisor.clone());
    }
    let zero = Value::new(Arc::new(arrow_array::Int64Array::from(vec![0])), true);
    let is_zero =
        compare::compare(Comparison::Equal, divisor, &zero)?.truth(divisor.array.len())?;
    Ok(divisor.with(arrow_select::nullif::nullif(&divisor.array, &is_zero)?))
}

pub fn negate(value: &Value) -> Result<Value> {
    let value = match as_number(value)? {
        it if it.data_type().is_unsigned_integer() || it.data_type().is_null() => {
            cast(&it, &Int64, false)?
        }
        it if it.data_type().is_numeric() || it.data_type().is_temporal() => it,
        it => return Err(crate::tree::wrong_type("a number", it.data_type())),
    };
    Ok(value.with(numeric::neg(&value.array)?))
}
