//! Brings a batch to its dataset's schema, by name and without changing a value.

use std::cell::LazyCell;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions, new_null_array};
use arrow_schema::{DataType, FieldRef, Schema, SchemaRef};
use shardmill_values::{cast_field, compacted, indices_by_name, type_name};

use super::{Block, Wanted};
use crate::exec::Weigh;
use crate::retype::retyped_within;
use crate::{Error, Message, Result, Setting, message};

/// The same field, with its strings and bytes as views, also inside lists and structs.
pub(super) fn with_views(field: &FieldRef) -> FieldRef {
    use DataType::*;
    let view = |data_type| match data_type {
        Utf8 | LargeUtf8 => Utf8View,
        Binary | LargeBinary => BinaryView,
        other => other,
    };
    retyped_within(field, |outer| matches!(outer, List(_) | LargeList(_) | Struct(_)), view)
}

pub(super) fn absent_column(name: &str) -> Message {
    message!["no column {name:?}, so its rows get nulls there"]
}

/// Copies a batch that uses less than half of the `held` bytes which its buffers may keep alive.
/// The budget counts only a batch's own weight.
pub(super) fn unpinned(batch: RecordBatch, held: usize) -> Result<RecordBatch> {
    Ok(if 2 * batch.weight() < held { compacted(&batch)? } else { batch })
}

/// The same values in `schema`, whose columns may differ in their order and in how they are held.
pub(crate) fn conformed(rows: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    Ok(conform(Block::new(rows, 0), &Wanted::exactly(schema.clone()))?.data)
}

pub(crate) fn conform(mut block: Block, wanted: &Wanted) -> Result<Block> {
    let (batch, schema) = (&block.data, &wanted.schema);
    if batch.schema_ref() == schema {
        return Ok(block);
    }
    let given = batch.schema_ref().fields();
    let indices = LazyCell::new(|| indices_by_name(given));
    let (mut fields, mut arrays, mut found) = (Vec::new(), Vec::new(), 0);
    for (index, field) in schema.fields().iter().enumerate() {
        let in_place = given.get(index).is_some_and(|from| from.name() == field.name());
        let Some(index) =
            in_place.then_some(index).or_else(|| indices.get(&**field.name()).copied())
        else {
            block.tally.warnings.push(absent_column(field.name()));
            fields.push(field.clone());
            arrays.push(new_null_array(field.data_type(), batch.num_rows()));
            continue;
        };
        let from = &given[index];
        let to = Some(field).filter(|_| wanted.views).map(with_views);
        let to = to
            .filter(|views| views.data_type() == from.data_type())
            .unwrap_or_else(|| field.clone());
        arrays.push(cast_field(from, batch.column(index), &to).map_err(|error| {
            let (name, [here, there]) =
                (field.name(), [from, field].map(|f| type_name(f.data_type())));
            let cause = format!("column {name:?}: it is {here} here and {there} in the dataset");
            let remedy = match wanted.is_output {
                true => "give the column one type in all rows, those written earlier too".into(),
                false => message!["pass ", Setting::Schema, " with a type that holds both"],
            };
            Error::data(message!["{cause}, and {error}; ", remedy])
        })?);
        fields.push(to);
        found += 1;
    }
    let known = LazyCell::new(|| indices_by_name(schema.fields()));
    let unknown = || given.iter().find(|field| !known.contains_key(&**field.name()));
    if let Some(extra) = (found < given.len() && !wanted.chosen).then(unknown).flatten() {
        let cause =
            format!("column {:?}: the data that the schema was taken from lacks it", extra.name());
        if wanted.is_output {
            return Err(Error::data(format!("{cause}; give every batch the same columns")));
        }
        let infer =
            message!["{cause}; pass ", Setting::InferAll, " to take it from all the data, "];
        let select = message![Setting::Select, " to leave the column out, or "];
        return Err(Error::data(message![infer, select, Setting::Schema, " to add it"]));
    }
    let schema = match fields.iter().zip(schema.fields()).all(|(a, b)| Arc::ptr_eq(a, b)) {
        true => schema.clone(),
        false => Arc::new(Schema::new(fields)),
    };
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    let conformed = RecordBatch::try_new_with_options(schema, arrays, &options)?;
    block.data = if found < given.len() { unpinned(conformed, batch.weight())? } else { conformed };
    Ok(block)
}
