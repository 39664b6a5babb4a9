//! Spark's INT96 timestamps reach past the years that nanoseconds hold, and the decoder wraps them
//! silently. So they are decoded a second time, as seconds, and compared.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{TimestampNanosecondType, TimestampSecondType};
use arrow_array::{Array, RecordBatch, make_array};
use arrow_schema::{DataType, Field, FieldRef, Fields, Schema, TimeUnit};
use parquet::arrow::{FieldLevels, ProjectionMask, parquet_to_arrow_field_levels};
use parquet::basic::Type;
use parquet::schema::types::{SchemaDescriptor, Type as Node};
use shardmill_values::indices_by_name;

use crate::{Error, Result, Setting, message};

fn has_int96(node: &Node) -> bool {
    match node {
        Node::PrimitiveType { physical_type, .. } => *physical_type == Type::INT96,
        Node::GroupType { fields, .. } => fields.iter().any(|field| has_int96(field)),
    }
}

/// The field of column `root`, in the unit that a schema asks of an INT96 column.
pub(super) fn in_wanted_unit(
    descriptor: &SchemaDescriptor,
    root: usize,
    field: &FieldRef,
    wanted: &Schema,
) -> FieldRef {
    fn first_unit(data_type: &DataType) -> Option<TimeUnit> {
        match data_type {
            DataType::Timestamp(unit, _) => Some(*unit),
            DataType::List(item) | DataType::Map(item, _) => first_unit(item.data_type()),
            DataType::Struct(members) => {
                members.iter().find_map(|member| first_unit(member.data_type()))
            }
            _ => None,
        }
    }
    let in_place = wanted.fields().get(root).filter(|other| other.name() == field.name());
    let asked = || in_place.or_else(|| Some(wanted.fields().find(field.name())?.1));
    let is_int96 = has_int96(&descriptor.root_schema().get_fields()[root]);
    let unit = is_int96.then(|| first_unit(asked()?.data_type())).flatten();
    unit.map_or_else(|| field.clone(), |unit| in_unit(field, unit))
}

fn in_unit(field: &FieldRef, unit: TimeUnit) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Timestamp(TimeUnit::Nanosecond, zone) => DataType::Timestamp(unit, zone.clone()),
        DataType::List(item) => DataType::List(in_unit(item, unit)),
        DataType::Map(entries, sorted) => DataType::Map(in_unit(entries, unit), *sorted),
        DataType::Struct(members) => {
            DataType::Struct(members.iter().map(|member| in_unit(member, unit)).collect())
        }
        _ => return field.clone(),
    };
    Arc::new(Field::clone(field).with_data_type(data_type))
}

/// How to read the selected INT96 columns as seconds, if there are any.
pub(super) fn as_seconds(
    descriptor: &SchemaDescriptor,
    fields: &Fields,
    selected: &ProjectionMask,
) -> Result<Option<FieldLevels>> {
    let leaves = (0..descriptor.num_columns()).filter(|&leaf| {
        selected.leaf_included(leaf) && has_int96(descriptor.column(leaf).self_type())
    });
    let roots: BTreeSet<_> = leaves.map(|leaf| descriptor.get_column_root_idx(leaf)).collect();
    if roots.is_empty() {
        return Ok(None);
    }
    let fields = fields.iter().enumerate().map(|(root, field)| {
        if roots.contains(&root) { in_unit(field, TimeUnit::Second) } else { field.clone() }
    });
    let fields = fields.collect();
    let mask = ProjectionMask::roots(descriptor, roots);
    Ok(Some(parquet_to_arrow_field_levels(descriptor, mask, Some(&fields))?))
}

pub(super) fn compare(batch: &RecordBatch, seconds: &RecordBatch) -> Result<()> {
    fn agree(fine: &dyn Array, coarse: &dyn Array) -> bool {
        let pair = (
            fine.as_primitive_opt::<TimestampNanosecondType>(),
            coarse.as_primitive_opt::<TimestampSecondType>(),
        );
        if let (Some(fine), Some(coarse)) = pair {
            let close = |(fine, coarse): (i64, i64)| (fine / 1_000_000_000).abs_diff(coarse) <= 1;
            return fine
                .iter()
                .zip(coarse)
                .all(|(fine, coarse)| fine.zip(coarse).is_none_or(close));
        }
        let (fine, coarse) = (fine.to_data(), coarse.to_data());
        let mut children =
            fine.child_data().iter().cloned().zip(coarse.child_data().iter().cloned());
        children.all(|(fine, coarse)| agree(&make_array(fine), &make_array(coarse)))
    }
    let indices = indices_by_name(batch.schema_ref().fields());
    let mut columns = seconds.schema_ref().fields().iter().zip(seconds.columns());
    let wrapped = columns.find(|(field, coarse)| {
        indices.get(&**field.name()).is_some_and(|&at| !agree(batch.column(at), coarse))
    });
    let Some(name) = wrapped.map(|(field, _)| field.name()) else { return Ok(()) };
    let cause = "a timestamp lies outside the years 1678 to 2261, which nanoseconds cannot hold";
    let remedy = message!["pass ", Setting::Schema, " with the type timestamp[us] for it"];
    Err(Error::data(message!["column {name:?}: {cause}; ", remedy]))
}
