//! Brings the operands of one operation to one type.

use arrow_schema::DataType::{self, *};
use arrow_schema::TimeUnit;
use shardmill_values::{cast_exact, is_binary, type_name};

use crate::error::{Fault, Result};
use crate::value::Value;
use crate::{cast, nested};

const DECIMAL_DIGITS: u8 = 38;

/// The digits before and after the point.
fn digits(data_type: &DataType) -> Option<(u8, i8)> {
    match *data_type {
        Decimal32(all, scale)
        | Decimal64(all, scale)
        | Decimal128(all, scale)
        | Decimal256(all, scale) => Some((all.saturating_add_signed(-scale), scale.max(0))),
        Int8 | UInt8 | Int16 | UInt16 | Int32 | UInt32 => Some((10, 0)),
        Int64 | UInt64 => Some((20, 0)),
        _ => None,
    }
}

fn common_integer(a: &DataType, b: &DataType) -> DataType {
    let width = |data_type: &DataType| data_type.primitive_width().unwrap_or(8);
    if a.is_signed_integer() == b.is_signed_integer() {
        return if width(a) >= width(b) { a } else { b }.clone();
    }
    let signed_width = |it: &DataType| width(it) * if it.is_signed_integer() { 1 } else { 2 };
    match signed_width(a).max(signed_width(b)) {
        2 => Int16,
        4 => Int32,
        8 => Int64,
        _ => Decimal128(20, 0),
    }
}

fn common(a: &DataType, b: &DataType) -> Option<DataType> {
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (Null, other) | (other, Null) => other.clone(),
        _ if a.is_string() && b.is_string() => Utf8View,
        _ if is_binary(a) && is_binary(b) => BinaryView,
        _ if a.is_integer() && b.is_integer() => common_integer(a, b),
        (Float64, other) | (other, Float64) if other.is_numeric() => Float64,
        (Float32, other) | (other, Float32) if other.is_numeric() => Float32,
        _ if let Some((a, b)) = digits(a).zip(digits(b)) => {
            let scale = a.1.max(b.1);
            Decimal128(a.0.max(b.0).saturating_add_signed(scale).min(DECIMAL_DIGITS), scale)
        }
        (Date32 | Date64, Date32 | Date64) => Date32,
        (Date32 | Date64, moment @ Timestamp(..)) | (moment @ Timestamp(..), Date32 | Date64) => {
            moment.clone()
        }
        (Timestamp(a, zone), Timestamp(b, other)) => {
            Timestamp(*a.max(b), zone.clone().or(other.clone()))
        }
        (Time32(_) | Time64(_), Time32(_) | Time64(_)) => Time64(TimeUnit::Nanosecond),
        (Duration(a), Duration(b)) => Duration(*a.max(b)),
        _ => return None,
    })
}

/// A constant in the type of what stands beside it, where it has no type of its own to lose.
fn adapted(constant: &Value, other: &DataType) -> Result<Value> {
    let to = |to: &DataType| cast::cast(constant, to, false);
    match (constant.data_type(), other) {
        (Utf8, Timestamp(unit, zone)) => {
            to(&Timestamp(TimeUnit::Microsecond.max(*unit), zone.clone()))
        }
        (Utf8, _) if other.is_temporal() || other.is_numeric() || *other == Boolean => to(other)
            .map_err(|_| {
                let text = arrow_cast::display::array_value_to_string(&constant.array, 0);
                Fault::new(format!("{:?} is no {}", text.unwrap_or_default(), type_name(other)))
            }),
        (Utf8, _) if is_binary(other) => to(&Binary),
        (Float64, Float32) => Ok(to(other).unwrap_or_else(|_| constant.clone())),
        (Float64, _) if other.is_decimal() => {
            let text = to(&Utf8)?.array;
            let scales = (0..=18).map(|scale| Decimal128(DECIMAL_DIGITS / 2 + scale, scale as i8));
            let exact = scales.into_iter().find_map(|to| cast_exact(&text, &to).ok());
            Ok(exact.map_or(constant.clone(), |exact| constant.with(exact)))
        }
        (Int64 | UInt64, _) if other.is_integer() => {
            Ok(cast_exact(&constant.array, other).map_or(constant.clone(), |it| constant.with(it)))
        }
        _ => Ok(constant.clone()),
    }
}

pub fn unified(values: &[Value]) -> Result<Vec<Value>> {
    let is_typed = |value: &&Value| !value.is_json && !value.data_type().is_null();
    let typed = || values.iter().filter(is_typed);
    let is_sure = |value: &&Value| !value.is_constant || *value.data_type() != Utf8;
    let model = typed().find(|value| !value.is_constant).or_else(|| typed().find(is_sure));
    let model = model.or_else(|| typed().next()).map_or(&Utf8View, Value::data_type);
    let adapt = |value: &Value| match value {
        _ if value.is_json => nested::json_as(value, model),
        _ if value.is_constant => adapted(value, model),
        _ => Ok(value.clone()),
    };
    let values = values.iter().map(adapt).collect::<Result<Vec<_>>>()?;
    let shared = values.iter().map(Value::data_type).try_fold(Null, |so_far, next| {
        common(&so_far, next).ok_or_else(|| {
            let (a, b) = (type_name(&so_far), type_name(next));
            Fault::new(format!("{a} and {b} do not go together; convert one with cast(... as ...)"))
        })
    })?;
    values.iter().map(|value| cast::cast(value, &shared, false)).collect()
}

pub fn pair(left: &Value, right: &Value) -> Result<(Value, Value)> {
    let both = unified(&[left.clone(), right.clone()])?;
    Ok((both[0].clone(), both[1].clone()))
}
