//! Changes types at every depth of a schema.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Schema};

/// Applies `change` at every depth, from the inside out.
pub(crate) fn retyped(field: &FieldRef, change: fn(DataType) -> DataType) -> FieldRef {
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

pub(crate) fn retyped_schema(schema: &Schema, change: fn(DataType) -> DataType) -> Schema {
    let fields: Vec<_> = schema.fields().iter().map(|field| retyped(field, change)).collect();
    Schema::new_with_metadata(fields, schema.metadata().clone())
}

/// Keys that suit one dictionary may be too narrow for several joined, as pandas' int8 often are.
pub(crate) fn with_wide_keys(data_type: DataType) -> DataType {
    match data_type {
        DataType::Dictionary(keys, values) if keys.primitive_width() < Some(4) => {
            DataType::Dictionary(DataType::Int32.into(), values)
        }
        other => other,
    }
}
