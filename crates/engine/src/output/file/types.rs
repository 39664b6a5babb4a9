//! Puts other types in the place of those that a format cannot store as they are.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::{DataType, Field, FieldRef, Schema};
use shardmill_values::{ValueError, cast_exact};

use crate::{Error, Result};

/// Applies `change` at every depth, from the inside out.
pub(super) fn retyped(field: &FieldRef, change: fn(DataType) -> DataType) -> FieldRef {
    fn apply(data_type: &DataType, change: fn(DataType) -> DataType) -> DataType {
        use DataType::*;
        change(match data_type {
            List(item) => List(retyped(item, change)),
            LargeList(item) => LargeList(retyped(item, change)),
            ListView(item) => ListView(retyped(item, change)),
            LargeListView(item) => LargeListView(retyped(item, change)),
            FixedSizeList(item, size) => FixedSizeList(retyped(item, change), *size),
            Map(entries, sorted) => Map(retyped(entries, change), *sorted),
            Struct(members) => Struct(members.iter().map(|f| retyped(f, change)).collect()),
            Dictionary(keys, values) => Dictionary(keys.clone(), apply(values, change).into()),
            RunEndEncoded(_, values) => return apply(values.data_type(), change),
            other => other.clone(),
        })
    }
    Arc::new(Field::clone(field).with_data_type(apply(field.data_type(), change)))
}

pub(super) fn retyped_schema(schema: &Schema, change: fn(DataType) -> DataType) -> Schema {
    let fields: Vec<_> = schema.fields().iter().map(|field| retyped(field, change)).collect();
    Schema::new_with_metadata(fields, schema.metadata().clone())
}

/// `first_row` is the number of the array's first row in the output.
pub(super) fn cast(array: &ArrayRef, to: &Field, first_row: u64) -> Result<ArrayRef> {
    cast_exact(array, to.data_type()).map_err(|error| blame(error, to, first_row))
}

pub(super) fn blame(error: ValueError, column: &Field, first_row: u64) -> Error {
    let named = Error::data(format!(
        "column {:?}: {error}; mend it, or pass --select to leave the column out",
        column.name()
    ));
    match error.row {
        Some(row) => named.at(format_args!("row {}", first_row + row as u64 + 1)),
        None => named,
    }
}
