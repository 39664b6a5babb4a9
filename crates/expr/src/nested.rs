//! The fields of structs and of JSON objects, and the items of lists.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, BooleanArray, StringViewArray, UInt64Array};
use arrow_schema::DataType;
use arrow_select::take::take;
use serde_json::value::RawValue;
use shardmill_values::{ListRows, list_item};

use crate::cast::cast;
use crate::error::Result;
use crate::tree::{Name, wrong_type};
use crate::value::Value;

/// Applies `pick` to each document. JSON's null is null.
fn within_json(
    value: &Value,
    pick: impl Fn(usize, &str) -> Option<String>,
) -> Result<StringViewArray> {
    let documents = arrow_cast::cast(&value.array, &DataType::Utf8View)?;
    let documents = documents.as_string_view().iter().enumerate();
    Ok(documents
        .map(|(row, text)| pick(row, text.map(str::trim).filter(|it| *it != "null")?))
        .collect())
}

/// JSON values in the type of what they are used with. Any number is a double.
pub fn json_as(value: &Value, other: &DataType) -> Result<Value> {
    let unquoted = |_, text: &str| serde_json::from_str(text).ok().or_else(|| Some(text.into()));
    let text = value.with(Arc::new(within_json(value, unquoted)?));
    cast(&text, if other.is_numeric() { &DataType::Float64 } else { other }, false)
}

fn json_part(value: &Value, pick: impl Fn(usize, &str) -> Option<&RawValue>) -> Result<Value> {
    let part = |row, text: &str| Some(pick(row, text)?.get().to_owned()).filter(|it| it != "null");
    Ok(Value { is_json: true, ..value.with(Arc::new(within_json(value, part)?)) })
}

pub fn member(owner: &Value, name: &Name) -> Result<Value> {
    match owner.data_type() {
        _ if owner.is_json => json_part(owner, |_, text| {
            serde_json::from_str::<HashMap<String, &RawValue>>(text).ok()?.remove(&name.text)
        }),
        DataType::Null => Ok(owner.clone()),
        DataType::Struct(fields) => {
            let (at, whole) = (name.require(fields, "field")?, owner.array.as_struct());
            let own = Value::of_field(&fields[at], whole.column(at), owner.is_constant)?;
            let Some(present) = whole.nulls().filter(|_| !own.data_type().is_null()) else {
                return Ok(own);
            };
            let is_absent = BooleanArray::new(!present.inner(), None);
            Ok(Value { array: arrow_select::nullif::nullif(&own.array, &is_absent)?, ..own })
        }
        DataType::Map(..) => {
            let (map, rows) = (owner.array.as_map(), owner.array.len());
            let keys = Value::new(map.keys().clone(), false).text()?.array;
            let (keys, ends) = (keys.as_string_view(), map.value_offsets());
            let find = |row: usize| {
                let mut entries = ends[row] as u64..ends[row + 1] as u64;
                entries.find(|&at| map.is_valid(row) && keys.value(at as usize) == name.text)
            };
            let found = take(map.values(), &UInt64Array::from_iter((0..rows).map(find)), None)?;
            Value::of_field(&map.entries().fields()[1], &found, owner.is_constant)
        }
        other => Err(wrong_type(&format!("a struct with the field {:?}", name.text), other)),
    }
}

/// Numbers count from 1, and negative ones from the end. One outside the list gives null.
pub fn item(list: &Value, number: &Value, rows: usize) -> Result<Value> {
    if !number.data_type().is_integer() {
        return Err(wrong_type(
            "an item's number, or a field's name in single quotes,",
            number.data_type(),
        ));
    }
    let numbers = cast(number, &DataType::Int64, false)?.spread(rows)?;
    let numbers = numbers.as_primitive::<Int64Type>();
    let place = |row: usize, length: usize| {
        let number = numbers.is_valid(row).then(|| numbers.value(row))?;
        let at = if number < 0 { length as i64 + number } else { number - 1 };
        usize::try_from(at).ok().filter(|&at| at < length)
    };
    let list = Value { array: list.spread(rows)?, is_constant: false, ..*list };
    if list.is_json {
        return json_part(&list, |row, text| {
            let items: Vec<&RawValue> = serde_json::from_str(text).ok()?;
            Some(items[place(row, items.len())?])
        });
    }
    let found = ListRows::of(&list.array).zip(list_item(list.data_type()));
    let (lists, field) = found.ok_or_else(|| wrong_type("a list", list.data_type()))?;
    let index = |row| {
        let range = list.array.is_valid(row).then(|| lists.range(row))?;
        Some((range.start + place(row, range.len())?) as u64)
    };
    Value::of_field(
        field,
        &take(&lists.values, &UInt64Array::from_iter((0..rows).map(index)), None)?,
        false,
    )
}

/// The characters of a JSON string, or the items of a JSON list.
pub fn json_length(value: &Value) -> Result<Value> {
    let length = |_, text: &str| match serde_json::from_str::<Vec<&RawValue>>(text) {
        Ok(items) => Some(items.len().to_string()),
        Err(_) => Some(serde_json::from_str::<String>(text).ok()?.chars().count().to_string()),
    };
    cast(&value.with(Arc::new(within_json(value, length)?)), &DataType::Int64, false)
}
