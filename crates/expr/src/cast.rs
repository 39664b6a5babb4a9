//! `cast`, and the names of types.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type};
use arrow_array::{ArrayRef, StringViewArray, new_null_array};
use arrow_cast::display::FormatOptions;
use arrow_cast::{CastOptions, can_cast_types, cast_with_options};
use arrow_schema::DataType::{self, *};
use arrow_schema::TimeUnit::Microsecond;
use shardmill_values::type_name;

use crate::error::{Fault, Result};
use crate::nested;
use crate::value::Value;

/// SQL's names, and those that `shardmill info` shows. `int8` is one byte, as it is there.
pub fn type_named(sql: &sqlparser::ast::DataType) -> Result<DataType> {
    let name = sql.to_string().to_lowercase();
    let (base, arguments) = name.split_once('(').unwrap_or((&name, ""));
    let mut numbers = arguments.split([',', ')']).map(|number| number.trim().parse::<u8>().ok());
    Ok(match base {
        "boolean" | "bool" => Boolean,
        "tinyint" | "int8" => Int8,
        "smallint" | "int16" => Int16,
        "integer" | "int" | "int32" => Int32,
        "bigint" | "long" | "int64" => Int64,
        "utinyint" | "uint8" => UInt8,
        "usmallint" | "uint16" => UInt16,
        "uinteger" | "uint32" => UInt32,
        "ubigint" | "uint64" => UInt64,
        "real" | "float" | "float32" => Float32,
        "double" | "double precision" | "float64" => Float64,
        "varchar" | "text" | "string" => Utf8,
        "blob" | "binary" => Binary,
        "date" => Date32,
        "time" => Time64(Microsecond),
        "timestamp" | "datetime" => Timestamp(Microsecond, None),
        "timestamptz" | "timestamp with time zone" => Timestamp(Microsecond, Some("UTC".into())),
        "decimal" | "numeric" => match (numbers.next().flatten(), numbers.next().flatten()) {
            (None, _) => Decimal128(18, 3),
            (Some(all @ 1..=38), scale) if scale <= Some(all) => {
                Decimal128(all, scale.unwrap_or(0) as i8)
            }
            _ => {
                return Err(Fault::new(
                    "a decimal has 1 to 38 digits, those after the point included",
                ));
            }
        },
        _ => {
            return Err(Fault::new(format!(
                "{name} is no type; use boolean, tinyint, smallint, integer, bigint, float, double, \
                 decimal(P, S), varchar, blob, date, time or timestamp"
            )));
        }
    })
}

/// Arrow would cut a fraction off, and refuse a number with spaces around it.
fn prepared(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let from = array.data_type();
    Ok(if from.is_string() && !to.is_string() && !shardmill_values::is_binary(to) {
        let text = arrow_cast::cast(array, &Utf8View)?;
        Arc::new(StringViewArray::from_iter(
            text.as_string_view().iter().map(|it| it.map(str::trim)),
        ))
    } else if from.is_floating() && to.is_integer() {
        let floats = arrow_cast::cast(array, &Float64)?;
        Arc::new(floats.as_primitive::<Float64Type>().unary::<_, Float64Type>(f64::round_ties_even))
    } else if let (true, Some(scaled)) =
        (from.is_decimal(), to.is_integer().then_some(Decimal128(38, 0)))
    {
        arrow_cast::cast(array, &scaled)?
    } else {
        array.clone()
    })
}

/// With `gives_null`, a value that does not fit is null, and otherwise an error.
pub fn cast(value: &Value, to: &DataType, gives_null: bool) -> Result<Value> {
    let from = value.data_type();
    if value.is_json {
        return cast(&nested::json_as(value, &Utf8View)?, to, gives_null);
    } else if from == to {
        return Ok(value.clone());
    } else if from.is_null() {
        return Ok(value.with(new_null_array(to, value.array.len())));
    } else if !can_cast_types(from, to) {
        return Err(Fault::new(format!("{} cannot become {}", type_name(from), type_name(to))));
    } else if let (Float64, Float32) = (from, to) {
        let narrow = |wide: f64| Some(wide as f32).filter(|it| it.is_finite() == wide.is_finite());
        let wide = value.array.as_primitive::<Float64Type>();
        let too_large =
            |it: f64| Fault::new(format!("overflow: {it:e} does not fit a float; use double"));
        return Ok(value.with(Arc::new(match gives_null {
            true => wide.unary_opt::<_, Float32Type>(narrow),
            false => wide.try_unary(|it| narrow(it).ok_or_else(|| too_large(it)))?,
        })));
    }
    let format_options = FormatOptions::new().with_timestamp_format(Some("%F %T%.f"));
    let options = CastOptions { safe: gives_null, format_options };
    Ok(value.with(cast_with_options(&prepared(&value.array, to)?, to, &options)?))
}
