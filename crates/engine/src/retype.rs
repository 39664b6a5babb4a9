//! Changes and checks types at every depth of a schema.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Schema};

use crate::{Error, Result};

type Change = fn(DataType) -> DataType;

/// Applies `change` at every depth, from the inside out.
pub(crate) fn retyped(field: &FieldRef, change: Change) -> FieldRef {
    retyped_within(field, |_| true, change)
}

/// Like [`retyped`], but looks only inside the types that it `enters`.
pub(crate) fn retyped_within(
    field: &FieldRef,
    enters: fn(&DataType) -> bool,
    change: Change,
) -> FieldRef {
    fn apply(data_type: &DataType, enters: fn(&DataType) -> bool, change: Change) -> DataType {
        use DataType::*;
        let inner = |field: &FieldRef| retyped_within(field, enters, change);
        change(match data_type {
            other if !enters(other) => other.clone(),
            List(item) => List(inner(item)),
            LargeList(item) => LargeList(inner(item)),
            ListView(item) => ListView(inner(item)),
            LargeListView(item) => LargeListView(inner(item)),
            FixedSizeList(item, size) => FixedSizeList(inner(item), *size),
            Map(entries, sorted) => Map(inner(entries), *sorted),
            Struct(members) => Struct(members.iter().map(inner).collect()),
            Dictionary(keys, values) => {
                Dictionary(keys.clone(), apply(values, enters, change).into())
            }
            RunEndEncoded(_, values) => return apply(values.data_type(), enters, change),
            other => other.clone(),
        })
    }
    let data_type = apply(field.data_type(), enters, change);
    if data_type == *field.data_type() {
        return field.clone();
    }
    Arc::new(Field::clone(field).with_data_type(data_type))
}

pub(crate) fn retyped_schema(schema: &Schema, change: Change) -> Schema {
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

/// Arrow's readers refuse a stored schema that nests deeper.
pub(crate) const MOST_NESTING: usize = 60;

pub(crate) fn too_deep(subject: &str) -> Error {
    Error::data(format!("{subject} nests deeper than {MOST_NESTING} levels; store it as JSON text"))
}

/// A list or a struct is one level, and a map two.
pub(crate) fn check_nesting(schema: &Schema) -> Result<()> {
    fn fits(data_type: &DataType, levels: usize) -> bool {
        use DataType::*;
        let inner = |data_type| levels > 0 && fits(data_type, levels - 1);
        match data_type {
            Struct(members) => members.iter().all(|member| inner(member.data_type())),
            Map(item, _) | RunEndEncoded(_, item) => inner(item.data_type()),
            Dictionary(_, values) => inner(values),
            other => shardmill_values::list_item(other).is_none_or(|item| inner(item.data_type())),
        }
    }
    let deep = schema.fields().iter().find(|field| !fits(field.data_type(), MOST_NESTING));
    deep.map_or(Ok(()), |field| Err(too_deep(&format!("column {:?}", field.name()))))
}
